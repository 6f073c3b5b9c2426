"""A fold with a sliding window: a picture at the end of each interval, in constant memory.

Intervals are of the capture's own time, so a stream and a file give the same pictures. Each batch
is named at once, and the reader is then free to let go.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.energy.meter import Meter
from gatorpy.analysis.graphs.call_paths import Paths
from gatorpy.analysis.marks import Mark
from gatorpy.analysis.profile import Profiles
from gatorpy.analysis.question import Question
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.samples import Depth
from gatorpy.analysis.table import Table, groups
from gatorpy.analysis.tasks import IDLE, Thread
from gatorpy.analysis.top import picture
from gatorpy.analysis.top.picture import CpuNow, Interval, Picture
from gatorpy.analysis.top.recent_turns import OFFLINE, RecentTurns
from gatorpy.analysis.weights import is_narrowed, weighed
from gatorpy.formats.records import Array
from gatorpy.formats.roles import CallGraph, Role

_NEVER = 2**62


class Recent:
    """The window is `count` intervals long."""

    def __init__(self, reader: Reader, question: Question, interval_ns: int, count: int) -> None:
        self._reader, self._question = reader, question
        self._interval_ns, self._count = interval_ns, count
        self._has_totals = (
            question.children and reader.facts.stacks.call_graph is not CallGraph.NONE
        )
        reader.depth = Depth.WHOLE if self._has_totals else Depth.LEAVES
        self._intervals: deque[Interval] = deque()  # the last is being filled
        self._turns = RecentTurns(reader)
        self._event: str | None = None
        self._meter: Meter | None = None
        self._khz: dict[int, tuple[int, int]] = {}  # by CPU, each with its time
        self._last_loss_ns = 0
        self._celsius: dict[str, float | None] = {}

    def pictures(self) -> Iterator[Picture]:
        """The last is of whatever the capture ends with."""
        reader = self._reader
        for step in reader.steps(eagerly=True, catching_up=True):
            if isinstance(step, Batch):
                yield from self._take(step)
                if self._intervals:
                    reader.wanted_ns = self._intervals[-1].end_ns + 1
                reader.let_go()

    def _take(self, batch: Batch) -> Iterator[Picture]:
        reader, is_last = self._reader, batch.block.end_ns is None
        samples, end_ns = self._samples(batch), batch.block.end_ns or reader.end_ns
        if is_last and reader.facts.trailer is None:  # after its last marker, some CPUs are missing
            end_ns = reader.flushed_ns or end_ns
        # The window waits while counting is off, so that the last picture is of the last work.
        is_off = not reader.counting.is_on
        if is_off and (spans := reader.counting.spans(end_ns)):
            end_ns = spans[-1][1]
        if not self._intervals and (reader.counting.start_ns is not None or is_last):
            start_ns = reader.counting.start_ns or end_ns
            self._intervals.append(Interval(start_ns, start_ns + self._interval_ns))
        marked_ns = np.array([mark.time_ns for mark in batch.marks], np.int64)
        times_ns = np.sort(np.append(batch.block.records.time_ns, marked_ns))
        done_ns = -1
        while self._intervals and (edge_ns := self._intervals[-1].end_ns) < end_ns:
            self._add(batch, samples, done_ns, edge_ns)
            yield self._picture(edge_ns)
            done_ns, later = edge_ns, times_ns[np.searchsorted(times_ns, edge_ns) :]
            self._move_on(min(int(later[0]), end_ns) if len(later) else end_ns)
        self._add(batch, samples, done_ns, _NEVER)
        if self._intervals and (is_last or is_off):
            last = self._picture(max(end_ns, self._intervals[-1].start_ns))
            yield replace(last, is_last=is_last, is_counting=False)

    def _move_on(self, next_event_ns: int) -> None:
        """Begins the next interval, or a later one if nothing at all is told of a long stretch."""
        start_ns, length_ns = self._intervals[-1].end_ns, self._interval_ns
        empty = (next_event_ns - start_ns) // length_ns
        start_ns += length_ns * empty if empty > max(self._count, 5e9 / length_ns) else 0
        self._intervals.append(Interval(start_ns, start_ns + length_ns))
        while self._intervals[0].start_ns <= start_ns - self._count * length_ns:
            self._intervals.popleft()

    def _samples(self, batch: Batch) -> Table:
        """Filtered, and of one event."""
        reader = self._reader
        table = weighed(reader, self._question, batch)
        if self._event is None and (len(table) or batch.block.end_ns is None):
            profiles = Profiles(reader, self._question, is_whole=False)
            profiles.add(batch)
            self._event = profiles.chosen().event
        if len(reader.facts.sampled_events) > 1:
            samplers = reader.facts.samplers_of(self._event)
            is_ours = np.array([one in samplers for one in batch.block.descriptions])
            table = table[is_ours[table.event]]
        return table

    def _add(self, batch: Batch, samples: Table, start_ns: int, end_ns: int) -> None:
        def part(table: Table) -> Table:
            first, last = np.searchsorted(table.time_ns, (start_ns, end_ns))
            return table[first:last]

        marks, lost = [m for m in batch.marks if start_ns <= m.time_ns < end_ns], part(batch.lost)
        seen = part(batch.samples[["time_ns", "cpu", "tid"]])
        turns = self._turns.add(part(batch.switches), seen, lost, marks)
        self._follow(marks, part(batch.frequency), lost)
        if not self._intervals:
            return
        for interval in reversed(self._intervals):
            if len(turns := turns[turns.start_ns < turns.end_ns]):
                self._add_turns(interval, turns[turns.end_ns > interval.start_ns])
                turns = turns[turns.start_ns < interval.start_ns]
        now = self._intervals[-1]
        now.lost += int(lost.count.sum())
        self._add_samples(now, part(samples))
        if self._meter:
            edges_ns, joules = self._meter.take(end_ns, self._reader.windows)
            now.joules += float(np.nansum(joules))
            now.metered_ns += int(np.diff(edges_ns)[~np.isnan(joules)].sum())

    def _follow(self, marks: list[Mark], frequency: Table, lost: Table) -> None:
        """Keeps the newest of each reading."""
        reader, columns = self._reader, (frequency[name].tolist() for name in ("time_ns", "cpu"))
        changes = list(zip(*columns, frequency.khz.tolist(), strict=True))
        for mark in marks:
            if mark.type == "frequency":
                changes.append((mark.time_ns, mark.fields["cpu"], mark.fields["khz"]))
            elif mark.type == "missed":
                self._last_loss_ns = mark.time_ns
            elif mark.type == "sensor" and mark.fields["quantity"] == "temperature":
                self._celsius[mark.fields["name"]] = mark.fields["value"]
            elif (total := reader.facts.sensors.total) and mark.source is total:
                self._meter = self._meter or Meter(total)
                has_begun = reader.counting.has_begun(mark.time_ns)
                self._meter.add(mark.time_ns, mark.fields["value"], has_begun)
        self._khz |= {cpu: (khz, time_ns) for time_ns, cpu, khz in sorted(changes)}
        self._last_loss_ns = int(lost.time_ns.max(initial=self._last_loss_ns))

    def _add_turns(self, interval: Interval, turns: Table) -> None:
        reader = self._reader
        edges = np.stack((turns.start_ns, turns.end_ns)).clip(interval.start_ns, interval.end_ns)
        lengths_ns = np.diff(reader.windows.counted_by(edges), axis=0)[0]
        states = (turns.tid == IDLE) + 2 * (turns.tid == OFFLINE)
        for key, indices in groups(3 * turns.cpu + states):
            state = (picture.BUSY, picture.IDLE, picture.OFFLINE)[key % 3]
            interval.cpu_ns[key // 3, state] += int(lengths_ns[indices].sum())
        shown = (states == 0) & reader.selection.cpus(turns.cpu)
        if is_narrowed(reader, self._question):
            shown &= reader.selection.subject(turns.label)
        self._add_times(interval, turns.label[shown], lengths_ns[shown])

    def _add_times(self, interval: Interval, labels: Array, lengths_ns: Array) -> None:
        distinct, repeats = np.unique(labels, return_inverse=True)
        totals_ns = np.bincount(repeats, lengths_ns, len(distinct)).tolist()
        for label, total_ns in zip(distinct.tolist(), totals_ns, strict=True):
            interval.thread_ns[self._thread(interval, label)] += round(total_ns)

    def _add_samples(self, interval: Interval, samples: Table) -> None:
        reader = self._reader
        if reader.facts.is_ptrace:  # whose samples weigh the very time that each thread ran
            self._add_times(interval, samples.label, samples.weight)
        # cpu-clock also samples a CPU that does nothing.
        samples = samples[samples.label != reader.tasks.thread_now(IDLE)]
        if not len(samples):
            return
        interval.samples += int(samples.count.sum())
        kinds, kind_of = np.unique(samples.label << 32 | samples.stack, return_inverse=True)
        columns = samples.count, samples.weight, samples.weight**2 * samples.count
        own = np.stack([np.bincount(kind_of, column) for column in columns], axis=1)
        frames, lengths = reader.stacks.frames_of(kinds & 0xFFFF_FFFF)
        paths = Paths(reader.names.functions_of(frames), lengths)  # leaf first
        places = paths.outermost() if self._has_totals else paths.starts
        owners = paths.owners[places]
        is_leaf = (places == paths.starts[owners])[:, np.newaxis]
        keys, key_of = np.unique(kinds[owners] >> 32 << 32 | paths.steps[places], False, True)
        sums = np.zeros((len(keys), 4))
        np.add.at(sums, key_of, np.hstack((own[owners] * is_leaf, own[owners, 1:2])))
        for key, some in zip(keys.tolist(), sums, strict=True):
            function = reader.names.functions[key & 0xFFFF_FFFF]
            interval.add_code((self._thread(interval, key >> 32), function), some)

    def _thread(self, interval: Interval, label: int) -> Thread:
        thread, name = self._reader.tasks.labels[label]
        interval.names[thread] = name
        return thread

    def _picture(self, end_ns: int) -> Picture:
        reader, facts, now = self._reader, self._reader.facts, self._intervals[-1]
        now.counted_ns = reader.windows.between(now.start_ns, end_ns)
        window = Interval(self._intervals[0].start_ns, end_ns)
        self._add_turns(window, self._turns.going_on(end_ns))
        for interval in self._intervals:
            window.add(interval)
        cpus = []
        for cpu in filter(reader.selection.has_cpu, filter(facts.is_recorded, sorted(facts.cpus))):
            khz, since_ns = self._khz.get(cpu, (None, 0))
            now_is = CpuNow(facts.cpus[cpu], not self._turns.is_offline(cpu), None, False)
            if now_is.is_online and facts.has_role(Role.FREQUENCY):
                now_is = replace(now_is, khz=khz, khz_is_doubted=since_ns < self._last_loss_ns)
            cpus.append(now_is)
        filters, subject = reader.selection.filters, []
        if facts.workload and is_narrowed(reader, self._question) and not filters.by_task:
            pids = ",".join(map(str, facts.workload.pids))
            subject = [" ".join(facts.workload.argv) if facts.workload.launched else f"-p {pids}"]
        is_stuck = self._meter and self._meter.readings > 1 and not self._meter.has_moved
        window.metered_ns *= not (is_stuck and not window.joules)
        return Picture(
            window,
            time_s=(end_ns - (reader.counting.start_ns or end_ns)) / 1e9,
            is_counting=now.counted_ns > 0,
            is_last=False,
            host=str(facts.host["hostname"] or ""),
            subject=filters.typed() + subject,
            event=self._event or next(iter(facts.sampled_events), None),
            has_totals=self._has_totals,
            times_threads=facts.sees_switches or facts.is_ptrace,
            times_cpus=facts.sees_switches,
            sees_idle=facts.sees_idle,
            cpus=cpus,
            hottest_c=max((c for c in self._celsius.values() if c is not None), default=None),
            warnings=reader.warnings(),
        )
