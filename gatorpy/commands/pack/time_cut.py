"""`pack --time`: a capture of only some stretches of another.

Each stretch begins and ends as a recording does, with readings of every CPU's switches and
counters. They come from a first pass over the capture, so readers need no special case.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array, groups
from gatorpy.errors import CaptureError
from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.roles import Scope
from gatorpy.read.batches import Batch
from gatorpy.read.events import CounterReading, FrequencyReading
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import IDLE
from gatorpy.read.tracepoints.switches import NOT_COUNTED, SLEEPING_STATES

_NEAR_NS = 2_000_000_000  # a sensor's or a clock's readings this near are needed at the edges
_OF_THE_WHOLE_RUN = (Kind.COUNTING, Kind.TOTALS, Kind.PACE)
_OF_ONE_MOMENT = (Kind.READING, Kind.RUNNING, Kind.PAUSE, Kind.MISSED, Kind.OOM_KILL, Kind.USAGE)


class _Point(NamedTuple):
    """A switch or a reading, at which a CPU's totals are known."""

    time_ns: int
    sequence: int | None
    counts: dict[str, int]
    state: str  # a reading's, or "switch"
    prev_tid: int | None = None
    next_tid: int | None = None


class TimeCut:
    """Give it every batch of a reader with the time filter, and then call `finish`."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._points: dict[int, list[_Point]] = defaultdict(list)  # by CPU, those near the edges
        self._khz: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._runnable: dict[int, int] = {}  # each such thread's CPU
        self._runnable_at: dict[int, dict[int, int]] = {}  # the same at each start
        self._losses: list[tuple[int, int]] = []  # time and count
        self._spans: list[tuple[int, int]] = []

    def add(self, batch: Batch) -> None:
        reader, counters = self._reader, self._reader.meta.counters
        spans = reader.windows.spans(reader.end_ns + 1)
        edges = np.array([edge for span in spans for edge in span], np.int64)
        for one in batch.events_of(CounterReading):
            self._points[one.cpu].append(
                _Point(one.time_ns, one.switches, one.counts or {}, one.state)
            )
        for reading in batch.events_of(FrequencyReading):
            self._khz[reading.cpu].append((reading.time_ns, reading.khz))
        for cpu, rows in groups(batch.switches.cpu):
            near = batch.switches[rows[_around(batch.switches.time_ns[rows], edges)]]
            columns = (
                near[name].tolist()
                for name in ("time_ns", "sequence", "counts", "prev_tid", "next_tid")
            )
            for time_ns, sequence, values, *tids in zip(*columns, strict=True):
                counts = {
                    name: n for name, n in zip(counters, values, strict=True) if n != NOT_COUNTED
                }
                self._points[cpu].append(_Point(time_ns, sequence, counts, "switch", *tids))
        for cpu, rows in groups(batch.frequency.cpu):
            changes = batch.frequency[rows[_around(batch.frequency.time_ns[rows], edges)]]
            self._khz[cpu] += zip(changes.time_ns.tolist(), changes.khz.tolist(), strict=True)
        self._losses += zip(batch.lost.time_ns.tolist(), batch.lost.count.tolist(), strict=True)
        for start_ns, _ in spans:
            if start_ns not in self._runnable_at:
                self._follow_states(batch, start_ns)
                self._runnable_at[start_ns] = self._runnable.copy()
        self._follow_states(batch, reader.end_ns + 1)

    def finish(self) -> None:
        reader = self._reader
        self._spans = [
            (start, end) for start, end in reader.windows.spans(reader.end_ns + 1) if start < end
        ]
        if not self._spans:
            length_s = reader.counting.between(0, reader.end_ns) / 1e9
            raise CaptureError(f"--time leaves nothing of a capture that is {length_s:.3f} s long.")
        for points in self._points.values():
            points.sort(key=lambda point: point.time_ns)

    def opening(self) -> Iterator[tuple[str, Body]]:
        """The frames of every edge."""
        meta = self._reader.meta
        for start_ns, end_ns in self._spans:
            yield Kind.COUNTING.value, {"time_ns": start_ns, "on": True}
            yield Kind.COUNTING.value, {"time_ns": end_ns, "on": False}
            for cpu in self._points if meta.scope is Scope.SYSTEM else ():
                for time_ns, state in ((start_ns, "on"), (end_ns, "off")):
                    if reading := self._reading(cpu, time_ns, state):
                        yield Kind.READING.value, reading
            for cpu, changes in self._khz.items():
                if cpu in meta.cpus and (earlier := [one for one in changes if one[0] < start_ns]):
                    body = vars(meta.cpus[cpu]) | {"time_ns": start_ns, "khz": max(earlier)[1]}
                    yield Kind.CPU.value, body
            yield Kind.RUNNING.value, self._running(start_ns)
        if meta.counters and meta.scope is Scope.SYSTEM:
            text = "counts are estimates in the time slices at each edge of pack's --time."
            yield (
                Kind.NOTICE.value,
                {"time_ns": self._spans[0][0], "code": "time_cut", "text": text},
            )

    def frame(self, kind: str, body: Body) -> Body | None:
        """Returns the frame's new body, or None to leave it out."""
        time_ns, last_ns = body.get("time_ns") or 0, self._spans[-1][1]
        if kind in _OF_THE_WHOLE_RUN or (kind in _OF_ONE_MOMENT and not self._holds(time_ns)):
            return None
        if (
            kind in (Kind.FLUSH, Kind.MARK, Kind.HOTPLUG, Kind.COMMAND, Kind.CGROUP)
            and time_ns > last_ns
        ):
            return None
        if kind == Kind.CLOCK and not self._holds(time_ns, _NEAR_NS):
            return None
        if kind == Kind.CPU and not self._holds(time_ns):
            return body | {"khz": None}
        if kind == Kind.MEASURES:
            kept = [n for n, at_ns in enumerate(body["times_ns"]) if self._holds(at_ns, _NEAR_NS)]
            return body | {key: [body[key][n] for n in kept] for key in ("times_ns", "values")}
        if kind == Kind.TRAILER:
            lost = sum(count for at_ns, count in self._losses if self._holds(at_ns))
            return body | {"time_ns": last_ns, "lost": lost, "recorder_cpu_s": None, "faults": None}
        return body

    def records(self, batch: Batch) -> Array:
        """Which are kept. Earlier forks, execs and maps say what the threads are."""
        records = batch.block.records
        is_sideband = np.isin(records.type, sideband.TYPES)
        is_inside = self._reader.windows.hold(records.time_ns) & (records.type != Record.READ)
        return np.asarray(is_inside | (is_sideband & (records.time_ns < self._spans[-1][1])))

    def _holds(self, time_ns: int, margin_ns: int = 0) -> bool:
        return any(start - margin_ns <= time_ns < end + margin_ns for start, end in self._spans)

    def _follow_states(self, batch: Batch, until_ns: int) -> None:
        """Brings up to then which threads are running or waiting for a CPU."""
        switches = batch.switches[batch.switches.time_ns < until_ns]
        wakeups = batch.wakeups[batch.wakeups.time_ns < until_ns]
        stays = switches.prev_state & SLEEPING_STATES == 0
        tids = np.concatenate((switches.prev_tid, switches.next_tid, wakeups.tid))
        cpus = np.concatenate((np.where(stays, switches.cpu, -1), switches.cpu, wakeups.cpu))
        newest_first = np.argsort(np.concatenate((switches.row, switches.row, wakeups.row)))[::-1]
        last = newest_first[np.unique(tids[newest_first], return_index=True)[1]]
        for tid, cpu in zip(tids[last].tolist(), cpus[last].tolist(), strict=True):
            if tid > IDLE and cpu >= 0:
                self._runnable[tid] = cpu
            else:
                self._runnable.pop(tid, None)

    def _running(self, time_ns: int) -> Body:
        """Returns a `running` frame, as a reading of /proc would have given."""
        threads, meta = self._runnable_at[time_ns], self._reader.meta
        is_complete = meta.sees_idle and self._reader.has_every_record
        for cpu, points in self._points.items():
            switches = [point for point in points if point.state == "switch"]
            later = [point.prev_tid for point in switches if point.time_ns >= time_ns]
            if later and later[0] and later[0] > IDLE:
                threads[later[0]] = cpu
            elif not switches:  # only the first reading of /proc knows
                scan = meta.tasks.scans[0] if meta.tasks.scans else None
                threads |= dict.fromkeys(scan.tids.get(cpu, ()) if scan else (), cpu)
                is_complete &= bool(scan and scan.complete)
        pairs = [(cpu, tid) for tid, cpu in threads.items()]
        return {"time_ns": time_ns, "end_ns": time_ns, "threads": pairs, "complete": is_complete}

    def _reading(self, cpu: int, time_ns: int, state: str) -> Body | None:
        """Returns a `reading` frame, splitting the time slice's counts by time. None if the CPU was
        off."""
        before = next((p for p in reversed(self._points[cpu]) if p.time_ns < time_ns), None)
        after = next((p for p in self._points[cpu] if p.time_ns >= time_ns), None)
        if not before or before.state == "off" or not (after or state == "on"):
            return None
        sequence, counts = before.sequence, before.counts
        if after:
            part = (time_ns - before.time_ns) / (after.time_ns - before.time_ns)
            counts = {
                name: n + round(part * (after.counts.get(name, n) - n))
                for name, n in counts.items()
            }
            is_unbroken = sequence is not None and after.sequence == sequence + (
                after.state == "switch"
            )
            sequence = sequence if is_unbroken or state == "on" else None
        return {
            "time_ns": time_ns,
            "cpu": cpu,
            "state": state,
            "switches": sequence,
            "counts": counts,
        }


def _around(times_ns: Array, edges: Array) -> Array:
    """The first and the last, and those on each side of an edge."""
    later = np.searchsorted(times_ns, edges)
    return np.unique(
        np.concatenate(([0, len(times_ns)], later - 1, later)).clip(0, len(times_ns) - 1)
    )
