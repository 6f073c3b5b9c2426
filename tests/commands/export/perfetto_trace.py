"""A trace as Perfetto's trace_processor reads it, and its packets for what has no table there."""

from collections import Counter, defaultdict
from typing import NamedTuple

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

from tests.commands.export.trace_processor import trace_processor
from tests.support.made_up import START_NS

NOT_IDLE = 0xFFFFFFFF


class Slice(NamedTuple):
    start_ns: int
    end_ns: int
    tid: int
    name: str
    state: str


def ms(time_ns):
    return round((time_ns - START_NS) / 1e6, 3)


class Trace:
    def __init__(self, path):
        self._path, data = path, path.read_bytes()
        trace = protos.Trace.FromString(data)
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == len(data), "it has fields that Perfetto doesn't know"
        self.packets = list(trace.packet)
        errors = self.query("select name, value from stats where severity = 'error' and value > 0")
        assert not errors

    def query(self, sql):
        return trace_processor().query(self._path, sql)

    def of(self, kind):
        found = [(p.timestamp, getattr(p, kind)) for p in self.packets if p.HasField(kind)]
        return sorted(found, key=lambda pair: pair[0])

    def kernel(self, kind):
        """The CPU, event and payload of each."""
        bundles = [bundle for _, bundle in self.of("ftrace_events")]
        found = [(b.cpu, e, getattr(e, kind)) for b in bundles for e in b.event if e.HasField(kind)]
        return sorted(found, key=lambda entry: entry[1].timestamp)

    def slices(self, cpu):
        """But the last, which stays open."""
        rows = self.query(
            "select ts, ts + dur, tid, name, end_state from sched join thread using (utid)"
            f" where cpu = {cpu} order by ts"
        )
        assert not rows or rows[-1][3] == "[not recorded]"
        return [Slice(*row) for row in rows[:-1]]

    def named_slices(self, cpu):
        return [
            (ms(one.start_ns), ms(one.end_ns), one.name if one.tid else "[idle]")
            for one in self.slices(cpu)
        ]

    def states(self, cpu):
        return [one.state.rstrip("+") for one in self.slices(cpu)]

    def changes(self, kind, cpu):
        rows = self.query(
            "select ts, value from counter join cpu_counter_track t on track_id = t.id"
            f" where name = '{kind.replace('_frequency', 'freq').replace('_', '')}'"
            f" and cpu = {cpu} order by ts"
        )
        return [(ms(time_ns), int(value)) for time_ns, value in rows]

    def threads(self):
        """By tid: its process's name and its own."""
        rows = self.query(
            "select tid, p.name as process, t.name from thread t join process p using (upid)"
            " order by utid"
        )
        return {tid: (process, name) for tid, process, name in rows}

    def tracks(self):
        """By path: (ms, value) for a counter, (start, end, name) for slices."""
        paths, found = {}, defaultdict(list)
        for track, parent, name in self.query("select id, parent_id, name from track order by id"):
            paths[track] = name if parent is None else f"{paths[parent]}/{name}"
        for track, time_ns, value in self.query(
            "select track_id, ts, value from counter order by ts"
        ):
            found[paths[track]].append((ms(time_ns), round(value, 6)))
        for track, time_ns, length_ns, name in self.query(
            "select track_id, ts, dur, name from slice order by ts"
        ):
            assert length_ns >= 0
            found[paths[track]].append((ms(time_ns), ms(time_ns + length_ns), name))
        return dict(found)

    def samples(self):
        """Each one's packet, with its stack of (function, binary), from the root."""
        stacks = {None: []}
        for site, parent, *frame in self.query(
            "select c.id, parent_id, f.name, m.name as binary from stack_profile_callsite c"
            " join stack_profile_frame f on frame_id = f.id"
            " join stack_profile_mapping m on mapping = m.id order by c.id"
        ):
            stacks[site] = [*stacks[parent], tuple(frame)]
        rows = self.query("select callsite_id from perf_sample order by id")
        packets = (sample for _, sample in self.of("perf_sample"))
        return [(packet, stacks[site]) for packet, (site,) in zip(packets, rows, strict=True)]

    def shares(self):
        counts = Counter(stack[-1][0] for _, stack in self.samples())
        return {name: 100 * count / counts.total() for name, count in counts.items()}
