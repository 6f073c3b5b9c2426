"""Sums of thread states: time runnable and blocked, migrations, and wake-up latency."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.activity import waker_of
from gatorpy.analysis.timeline.slices import Slices, TimeSlices
from gatorpy.analysis.timeline.spans import Spans, counted, overlaps, own_lengths
from gatorpy.analysis.timeline.thread_events import NOTHING, ThreadEvent, sees_wakeups
from gatorpy.analysis.timeline.thread_states import State, ThreadStates
from gatorpy.analysis.totals.distributions import Distributions
from gatorpy.analysis.totals.wall_time import WallTime
from gatorpy.arrays.table import Array, Sums, Table, groups, joined
from gatorpy.model.rows import Latency
from gatorpy.read.batches import Batch

NO_WAKEUPS = (
    "this capture has no wake-ups, so blocked time includes the wait for a CPU that follows each."
    " To tell them apart, record the whole system, as root."
)
# How many of each CPU's slices are kept from before the waits that have not ended, and in all. The
# part of a wait that is older goes to nobody.
_EARLIER_SLICES, _MOST_SLICES = 1 << 10, 1 << 18


class Rivals:
    """A wait is taken to be for the CPU that the thread got in the end."""

    def __init__(self, driver: Driver) -> None:
        self.waited_ns = Sums()  # by the label that ran meanwhile
        self._reader = driver.reader
        self._slices, self._states = driver.need(TimeSlices), driver.need(ThreadStates)
        self._kept: dict[int, Slices] = {}

    def add(self, batch: Batch) -> None:
        reader, spans, closed = self._reader, self._states.closed, self._slices.closed()
        is_wait = (spans.state == State.RUNNABLE) & reader.selection.subject(spans.label)
        waits, cpus = (
            Spans(**spans[["start_ns", "end_ns"]][is_wait]),
            spans.next_cpu[is_wait],
        )
        for cpu, own in groups(closed.cpu):
            self._kept[cpu] = joined([self._kept.get(cpu, closed[:0]), closed[own]])
        for cpu, slices in self._kept.items():
            if len(there := counted(waits[cpus == cpu], reader.windows)):
                ran = counted(slices, reader.windows)
                waited_ns = overlaps(there, ran.start_ns, ran.end_ns)
                self.waited_ns.add(slices.label.clip(min=0), waited_ns)  # offline is as idle
            first = int((slices.end_ns < self._states.gaps.settled_ns).sum()) - _EARLIER_SLICES
            first = max(0, first, len(slices) - _MOST_SLICES)
            self._kept[cpu] = slices[np.arange(first, len(slices))]


class Waits:
    def __init__(self, driver: Driver) -> None:
        self._latencies = Distributions()
        # By label:
        self.life_ns, self.migrations = Sums(), Sums()
        self._runnable_ns, self._blocked_ns = Sums(), Sums()
        self._reader, self._states = driver.reader, driver.need(ThreadStates)
        self._wall = WallTime()

    @property
    def is_measured(self) -> bool:
        """A wait belongs to no CPU, so it can't be filtered by one."""
        reader = self._reader
        has_cpus = all(map(reader.selection.has_cpu, reader.meta.cpus))
        return reader.meta.sees_switches and has_cpus and not self._states.why_not()

    def add(self, batch: Batch) -> None:
        reader, spans = self._reader, self._states.closed
        if not self.is_measured:
            return
        counted_by, selection = reader.windows.counted_by, reader.selection
        starts_ns, ends_ns = counted_by(spans.start_ns), counted_by(spans.end_ns)
        lengths_ns, is_runnable = own_lengths(spans, selection), spans.state == State.RUNNABLE
        self.life_ns.add(spans.label, lengths_ns)
        self._runnable_ns.add(spans.label, lengths_ns * is_runnable)
        self._blocked_ns.add(spans.label, lengths_ns * (spans.state == State.BLOCKED))

        came_in = (spans.next_cpu >= 0) & selection.times(spans.end_ns)
        self.migrations.add(spans.label[came_in & (spans.cpu >= 0) & (spans.cpu != spans.next_cpu)])
        was_woken = (spans.before == ThreadEvent.WOKEN) | (spans.before == ThreadEvent.SLEPT)
        woken = spans[["start_ns", "end_ns", "label", "waker"]][came_in & is_runnable & was_woken]
        self._latencies.add(
            Table(**woken, key=woken.label, length_ns=woken.end_ns - woken.start_ns)
        )

        ours = selection.subject(spans.label) & (lengths_ns > 0)
        settled_ns = self._states.gaps.settled_ns
        open_ns = np.append(self._states.open_since_ns(), settled_ns)
        open_ns = counted_by(open_ns.clip(max=min(settled_ns, reader.end_ns)))
        self._wall.add(starts_ns[ours], ends_ns[ours], spans.state[ours], open_ns)

    def latencies(self, owners: Array) -> Iterator[tuple[int, Latency]]:
        """Yields the time from a wake-up to running, for each owner that was woken. `owners` has a
        number for each label."""
        for owner, found in self._latencies.summaries(owners[self._latencies.keys]):
            tid, name = waker_of(self._reader, waker := found.worst["waker"])
            latency: Latency = {
                "count": found.number,
                "median_s": found.median_ns / 1e9,
                "p99_s": found.p99_ns / 1e9,
                "worst_s": found.worst["length_ns"] / 1e9,
                "worst_time_ns": found.worst["start_ns"],
                "worst_waker_tid": tid,
                "worst_waker_name": "[interrupt]" if waker < NOTHING else name,
            }
            yield owner, latency

    def totals(self) -> tuple[Sums, ...]:
        """Runnable and blocked time by label, or nothing where they are not known."""
        return (self._runnable_ns, self._blocked_ns) if self.is_measured else ()

    def wall_time(self) -> dict[str, float] | None:
        """Splits the wall time of the tasks that the filters name, or else of the workload."""
        reader = self._reader
        if not (self.is_measured and (reader.meta.workload or reader.selection.filters.by_task)):
            return None
        return self._wall.split(reader.windows.between(0, reader.end_ns))

    def life_s(self) -> float | None:
        """The part of the wall time in which any of those tasks was alive, and not held at exec."""
        return self._wall.life_ns / 1e9 if self.wall_time() else None

    def warnings(self) -> list[str]:
        meta = self._reader.meta
        if not meta.sees_switches:
            return []
        if cause := self._states.why_not():
            return [f"time runnable and time blocked are not known: {cause}."]
        return [NO_WAKEUPS] if self.is_measured and not sees_wakeups(meta) else []
