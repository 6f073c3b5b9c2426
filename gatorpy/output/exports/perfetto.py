"""A trace for Perfetto: a timeline of each CPU and thread, on the boot clock."""

from __future__ import annotations

import re
from typing import BinaryIO

import numpy as np

from gatorpy.analysis.reader import Reader
from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.scenes import Timeline
from gatorpy.analysis.weighing import Weighing
from gatorpy.errors import CaptureError
from gatorpy.output.exports import captions
from gatorpy.output.exports.perfetto_packets import Packets, protos
from gatorpy.output.exports.perfetto_samples import write_samples
from gatorpy.output.exports.perfetto_threads import Threads
from gatorpy.output.exports.perfetto_tracks import Tracks
from gatorpy.output.exports.spool import spooled

_RATE_STEP_NS = 1_000_000
_MOST_CPUS = 1024  # Perfetto takes a higher number for damage
_CLOCKS = {
    "boottime_ns": protos.BUILTIN_CLOCK_BOOTTIME,
    "realtime_ns": protos.BUILTIN_CLOCK_REALTIME,
    "monotonic_ns": protos.BUILTIN_CLOCK_MONOTONIC,
    "time_ns": protos.BUILTIN_CLOCK_MONOTONIC_RAW,
}


def write(weighing: Weighing, out: BinaryIO) -> None:
    reader, packets = weighing.reader, Packets(out)
    timeline = Timeline(reader, _RATE_STEP_NS)
    clocks = timeline.clocks
    threads, tracks = Threads(reader, clocks, packets), Tracks(clocks, packets)
    _write_kernel(reader, packets)
    with spooled() as spool:
        for batch, samples in weighing:
            spool.add(samples)
            had_clocks, scene = bool(clocks.first), timeline.add(batch)
            if not had_clocks:
                _write_clocks(clocks, packets)
            if max(scene.turns, default=0) >= _MOST_CPUS:
                fix = f"Choose some with -C 0-{_MOST_CPUS - 1}."
                raise CaptureError(f"Perfetto reads only the first {_MOST_CPUS} CPUs.", fix)
            threads.add_forks(batch)
            for cpu, turns in scene.turns.items():
                threads.add_turns(cpu, turns)
            threads.add_wakeups(scene.wakeups)
            for track, spans in scene.series.items():
                tracks.add_series(track, spans)
            for episode in scene.episodes:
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
    host = reader.facts.host
    release = str(host["kernel"])
    if tuple(map(int, re.findall(r"[0-9]{1,4}", release)[:2])) < (4, 14):
        release = f"4.14 for its states; recorded on {release}"
    names = {"sysname": "Linux", "release": release, "machine": host["machine"]}
    packets.one(
        sequence_flags=protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED,
        first_packet_on_sequence=True,
        system_info={"utsname": names},
    )


def _write_clocks(clocks: Clocks, packets: Packets) -> None:
    """So that Perfetto can show the time of day."""
    if clocks.first:
        times_ns = {"time_ns": clocks.first.time_ns, **clocks.first.fields}
        readings = [{"clock_id": _CLOCKS[name], "timestamp": times_ns[name]} for name in _CLOCKS]
        boot = protos.BUILTIN_CLOCK_BOOTTIME
        packets.one(clock_snapshot={"clocks": readings, "primary_trace_clock": boot})


def _write_cpus(reader: Reader, packets: Packets) -> None:
    """Perfetto numbers them by their places in the list."""
    known = reader.facts.cpus
    if known and sorted(known) == list(range(len(known))) and len(known) <= _MOST_CPUS:
        cpus = [{"processor": known[n].name, "capacity": known[n].capacity} for n in sorted(known)]
        packets.one(cpu_info={"cpus": cpus})
