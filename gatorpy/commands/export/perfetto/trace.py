"""A trace for Perfetto: a timeline of each CPU and thread, on the boot clock."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import call_paths
from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.episodes import Episode
from gatorpy.analysis.timeline.scenes import Timeline, Track
from gatorpy.analysis.timeline.spans import Edges, Levels
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Table, groups
from gatorpy.commands.export import captions
from gatorpy.commands.export.captions import whole_unit, whole_weights, worst_miscount
from gatorpy.commands.export.perfetto.packets import Packets, fields, protos
from gatorpy.commands.export.perfetto.threads import ThreadWriter
from gatorpy.commands.export.sample_sums import Spool, spooled
from gatorpy.errors import CaptureError
from gatorpy.read.events import ClockReading
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import KERNEL
from gatorpy.text.cpu_list import name_cpus

_RATE_STEP_NS = 1_000_000
_MOST_CPUS = 1024  # Perfetto takes a higher number for damage
_CLOCKS = {
    "boottime_ns": protos.BUILTIN_CLOCK_BOOTTIME,
    "realtime_ns": protos.BUILTIN_CLOCK_REALTIME,
    "monotonic_ns": protos.BUILTIN_CLOCK_MONOTONIC,
    "time_ns": protos.BUILTIN_CLOCK_MONOTONIC_RAW,
}
_STACKS_AT_ONCE = 1 << 12
# The kernel's event for each, its message, and what stands for a value that is not known.
_KERNELS = {
    "idle": ("cpu_idle", "CpuIdleFtraceEvent", 0xFFFFFFFF),
    "frequency": ("cpu_frequency", "CpuFrequencyFtraceEvent", 0),
}
_GROUPS = {"counter": "Counters", "sensor": "Sensors"}
_EPISODES = {
    "mark": "Marks",
    "lost": "Lost records",
    "offline": "Offline",
    "pause": "Pauses",
    "suspend": "Suspends",
}
_NO_REAL_KHZ = 1  # at 0, the bar that idle is drawn on would have no height


class TrackWriter:
    def __init__(self, clocks: Clocks, packets: Packets) -> None:
        self._clocks, self._packets = clocks, packets
        self._edges: dict[Track, Edges] = {}
        self._first_ns: dict[Track, int] = {}
        self._uuids: dict[object, int] = {}

    def add_series(self, track: Track, spans: Levels) -> None:
        spans = self._clocks.boot_spans(spans)
        self._first_ns.setdefault(track, int(spans.start_ns[0]))
        edges = self._edges.setdefault(track, Edges(Table(value=np.array([np.nan])))).add(spans)
        if track.kind == "sensor":
            # A counter track can't be empty, and 0 would pass for a reading.
            for gap in np.flatnonzero(np.isnan(edges.value)).tolist():
                uuid = self._track(f"{track.title}: no reading", _GROUPS[track.kind], track.number)
                self._slice(uuid, "no reading", *edges.time_ns[gap : gap + 2].tolist())
            edges = edges[~np.isnan(edges.value)]
        self._change(track, edges)

    def add_episode(self, episode: Episode) -> None:
        times_ns = self._clocks.boot(np.array([episode.start_ns, episode.end_ns - 1]))
        start_ns, end_ns = int(times_ns[0]), int(times_ns[1]) + 1
        if episode.kind == "suspend":
            start_ns, end_ns = end_ns, start_ns
        title = _EPISODES[episode.kind]
        if episode.cpu is not None:
            uuid = self._track(f"CPU {episode.cpu}", title)
        elif episode.kind == "pause":  # two threads' can overlap
            uuid = self._track(episode.name, title)
        else:
            uuid = self._track(title)
        self._slice(uuid, episode.name, start_ns, end_ns)
        if episode.kind == "lost":
            self._packets.one(ftrace_events={"cpu": max(episode.cpu or 0, 0), "lost_events": True})

    def add_warnings(self, warnings: list[str], start_ns: int, end_ns: int) -> None:
        for number, warning in enumerate(warnings, 1):
            self._slice(self._track(f"Warning {number}", "Warnings"), warning, start_ns, end_ns)

    def finish(self, end_ns: int) -> list[str]:
        """Returns notes for the user."""
        for track, edges in self._edges.items():
            last = edges.last()
            if track.kind != "sensor":
                self._change(track, last)
            elif last.time_ns[0] < end_ns:
                uuid = self._track(f"{track.title}: no reading", _GROUPS[track.kind], track.number)
                self._slice(uuid, "no reading", int(last.time_ns[0]), end_ns)
        with_frequency = {track.cpu for track in self._edges if track.kind == "frequency"}
        bare = [t for t in self._edges if t.kind == "idle" and t.cpu not in with_frequency]
        for track in bare:
            start = Table(time_ns=np.array([self._first_ns[track]]), value=np.array([_NO_REAL_KHZ]))
            self._change(track._replace(kind="frequency"), start)
        if not bare:
            return []
        return [
            f"the frequency of {name_cpus({track.cpu or 0 for track in bare})} is not known. It"
            f" shows as {_NO_REAL_KHZ} kHz, since Perfetto draws idle states only on a frequency."
        ]

    def _change(self, track: Track, edges: Table) -> None:
        if track.kind in _KERNELS:
            (event, message, unknown), cpu = _KERNELS[track.kind], track.cpu or 0
            states = np.nan_to_num(edges.value, nan=unknown).astype(np.int64)
            change = fields(message, state=states, cpu_id=cpu)
            self._packets.kernel_events(cpu, edges.time_ns, 0, event, change)
            return
        title = f"{track.title} ({track.unit})" if track.unit else track.title
        counter = {"unit_name": track.unit} if track.unit else {}
        change = fields(
            "TrackEvent",
            type=protos.TrackEvent.TYPE_COUNTER,
            track_uuid=self._track(title, _GROUPS[track.kind], track.number, counter=counter),
            double_counter_value=np.nan_to_num(edges.value),
        )
        self._packets.many(edges.time_ns, "track_event", change)

    def _track(self, name: str, group: str | None = None, number: int = 0, **more: Any) -> int:
        key = name, group, number
        if key not in self._uuids:
            more |= {"parent_uuid": self._track(group)} if group else {}
            self._uuids[key] = len(self._uuids) + 1
            self._packets.one(track_descriptor={"uuid": self._uuids[key], "name": name, **more})
        return self._uuids[key]

    def _slice(self, uuid: int, name: str, start_ns: int, end_ns: int) -> None:
        begin = {"type": "TYPE_SLICE_BEGIN", "track_uuid": uuid, "name": name}
        self._packets.one(timestamp=start_ns, track_event=begin)
        end = {"type": "TYPE_SLICE_END", "track_uuid": uuid}
        self._packets.one(timestamp=end_ns, track_event=end)


def write_samples(
    weighing: Weighing, spool: Spool, clocks: Clocks, threads: ThreadWriter, packets: Packets
) -> None:
    stacks = weighing.finish().stacks(len(weighing.reader.stacks))
    if miscount := worst_miscount(weighing):
        weighing.notes.append(
            f"Perfetto counts all samples alike, so its shares are not the report's: {miscount}."
            " For shares, use --to svg."
        )
    if not stacks.samples.any():
        return
    timebase = {"name": f"{weighing.name} ({whole_unit(weighing)})"}
    packets.one(trace_packet_defaults={"perf_sample_defaults": {"timebase": timebase}})
    _write_stacks(weighing, stacks[stacks.samples > 0], packets)
    known, totals = weighing.reader.stacks, defaultdict[int, int](int)
    for table in spool:
        table = table[table.count > 0]
        for cpu, indices in groups(table.cpu):
            samples = table[indices]
            times_ns = clocks.boot(samples.time_ns)
            who, _ = threads.identify(samples.label, cpu, times_ns)
            in_kernel = known.places_of(known.leaves_of(samples.stack)).binary == KERNEL
            so_far = totals[cpu] + np.cumsum(whole_weights(weighing, samples.weight))
            totals[cpu] = int(so_far[-1])
            modes = protos.Profiling.MODE_KERNEL, protos.Profiling.MODE_USER
            sample = fields(
                "PerfSample",
                cpu=cpu,
                pid=who.pid,
                tid=who.tid,
                cpu_mode=np.where(in_kernel, *modes),
                timebase_count=so_far,
                callstack_iid=samples.stack + 1,
            )
            packets.many(times_ns, "perf_sample", sample)


def _write_stacks(weighing: Weighing, stacks: Table, packets: Packets) -> None:
    binaries: dict[str, int] = {}
    frames: dict[tuple[str, str], int] = {}
    for first in range(0, len(stacks), _STACKS_AT_ONCE):
        some = stacks.stack[first : first + _STACKS_AT_ONCE]
        sites, paths = call_paths(weighing.reader, some, weighing.query.inline)
        new: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for function, binary in dict.fromkeys(site[:2] for site in sites):
            if binary not in binaries:
                binaries[binary] = iid = len(binaries) + 1
                new["mapping_paths"].append({"iid": iid, "str": binary.encode()})
                new["mappings"].append({"iid": iid, "path_string_ids": [iid]})
            if (function, binary) not in frames:
                frames[function, binary] = iid = len(frames) + 1
                new["function_names"].append({"iid": iid, "str": function.encode()})
                frame = {"iid": iid, "function_name_id": iid, "mapping_id": binaries[binary]}
                new["frames"].append(frame)
        paths = paths.renumbered(np.array([frames[site[:2]] for site in sites]))
        pairs = zip(some.tolist(), paths, strict=True)
        new["callstacks"] = [{"iid": stack + 1, "frame_ids": path} for stack, path in pairs]
        packets.one(interned_data=new)


def write(weighing: Weighing, out: BinaryIO) -> None:
    reader, packets = weighing.reader, Packets(out)
    timeline = weighing.driver.need(Timeline, _RATE_STEP_NS)
    clocks = timeline.clocks
    threads, tracks = ThreadWriter(reader, clocks, packets), TrackWriter(clocks, packets)
    _write_kernel(reader, packets)
    had_clocks = False
    with spooled() as spool:
        for batch, samples in weighing:
            spool.add(samples)
            if reader.first_clock and not had_clocks:
                had_clocks = True
                _write_clocks(reader.first_clock, packets)
            if max(timeline.slices.by_cpu, default=0) >= _MOST_CPUS:
                fix = f"Choose some with -C 0-{_MOST_CPUS - 1}."
                raise CaptureError(f"Perfetto reads only the first {_MOST_CPUS} CPUs.", fix)
            threads.add_forks(batch)
            for cpu, slices in timeline.slices.by_cpu.items():
                threads.add_slices(cpu, slices)
            threads.add_wakeups(timeline.wakeups)
            for track, spans in timeline.series.items():
                tracks.add_series(track, spans)
            for episode in timeline.episodes.closed:
                tracks.add_episode(episode)
        write_samples(weighing, spool, clocks, threads, packets)
    shown = reader.windows.spans(reader.end_ns) or [(reader.end_ns, reader.end_ns + 1)]
    start_ns, last_ns = clocks.boot(np.array([shown[0][0], shown[-1][1] - 1])).tolist()
    threads.finish(last_ns + 1)
    weighing.notes += tracks.finish(last_ns + 1)
    tracks.add_warnings(captions.warnings(weighing), start_ns, last_ns + 1)
    _write_cpus(reader, packets)


def _write_kernel(reader: Reader, packets: Packets) -> None:
    """Perfetto reads a thread's state by the kernel's version, and ours are as since 4.14."""
    host = reader.meta.host
    release = str(host["kernel"])
    if tuple(map(int, re.findall(r"[0-9]{1,4}", release)[:2])) < (4, 14):
        release = f"4.14 for its states; recorded on {release}"
    names = {"sysname": "Linux", "release": release, "machine": host["machine"]}
    packets.one(
        sequence_flags=protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED,
        first_packet_on_sequence=True,
        system_info={"utsname": names},
    )


def _write_clocks(clock: ClockReading, packets: Packets) -> None:
    """Lets Perfetto show the time of day."""
    readings = [{"clock_id": _CLOCKS[name], "timestamp": getattr(clock, name)} for name in _CLOCKS]
    boot = protos.BUILTIN_CLOCK_BOOTTIME
    packets.one(clock_snapshot={"clocks": readings, "primary_trace_clock": boot})


def _write_cpus(reader: Reader, packets: Packets) -> None:
    """Perfetto numbers them by their places in the list."""
    known = reader.meta.cpus
    if known and sorted(known) == list(range(len(known))) and len(known) <= _MOST_CPUS:
        cpus = [{"processor": known[n].name, "capacity": known[n].capacity} for n in sorted(known)]
        packets.one(cpu_info={"cpus": cpus})
