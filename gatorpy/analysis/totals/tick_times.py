"""Sums of the ptrace engine's ticks: each thread's times, as the scheduler kept them."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.timeline.ticks import all_ticks, blocked_samples
from gatorpy.analysis.totals.wall_time import WallTime
from gatorpy.arrays.table import Sums, distinct
from gatorpy.formats.stream.ticks import TickFlag
from gatorpy.read.batches import Batch
from gatorpy.read.samples import RUNNING
from gatorpy.read.tables import Samples

_RECENT_TICKS = 256  # at one of which each thread was last seen


class TickTimes:
    """Adds up the ptrace engine's times by label, as `CpuTimes` does for switches."""

    def __init__(self, driver: Driver) -> None:
        self.cpu_ns, self.slices, self.switches = Sums(), Sums(), Sums()
        self.knows_waits = True
        self._reader = driver.reader
        self._runnable_ns, self._blocked_ns = Sums(), Sums()
        self._wall = WallTime()

    def add(self, batch: Batch) -> None:
        selection = self._reader.selection
        ticks, blocked = all_ticks(batch), blocked_samples(batch.samples)
        ticks = ticks[selection.times(ticks.time_ns) & selection.cpus(ticks.cpu)]
        blocked = blocked[selection.times(blocked.time_ns) & selection.cpus(blocked.cpu)]
        self.knows_waits &= not (ticks.flags & TickFlag.NO_WAITS).any()
        self.slices.add(ticks.label)
        self.cpu_ns.add(ticks.label, ticks.cpu_ns)
        self.switches.add(ticks.label, ticks.switches)
        self._runnable_ns.add(ticks.label, ticks.runnable_ns)
        self._blocked_ns.add(blocked.label, blocked.seen_ns)
        if len(ours := batch.samples[selection.subject(batch.samples.label)]):
            self._add_to_wall(ours)

    def totals(self) -> tuple[Sums, ...]:
        """Runnable and blocked time, or nothing where they are not known."""
        return (self._runnable_ns, self._blocked_ns) if self.knows_waits else ()

    def wall_time(self) -> dict[str, float] | None:
        """Estimates what `Waits.wall_time` measures. A tick shows only whether a thread was awake,
        so the scheduler's figures split that time as if no two threads had run at once."""
        reader = self._reader
        if not (self.knows_waits and reader.tally["samples"]) or reader.selection.filters.cpus:
            return None
        wall = self._wall.split(reader.windows.between(0, reader.end_ns))
        ours = reader.selection.subject(np.arange(len(reader.tasks.labels)))
        left_s = wall["running_s"] + wall["unknown_s"]
        for name, sums in (("running_s", self.cpu_ns), ("runnable_s", self._runnable_ns)):
            wall[name] = min(left_s, int(sums.first(len(ours))[ours].sum()) / 1e9)
            left_s -= wall[name]
        return wall | {"unknown_s": left_s}

    def _add_to_wall(self, ticks: Samples) -> None:
        counted_by = self._reader.windows.counted_by
        ends_ns = counted_by(ticks.time_ns)
        seen_ns, starts_ns = (counted_by(ticks.time_ns - ticks[n]) for n in ("seen_ns", "wall_ns"))
        states = np.where(ticks.state == RUNNING, State.RUNNING, State.BLOCKED)
        self._wall.add(
            np.append(seen_ns, starts_ns),
            np.append(ends_ns, seen_ns),
            np.append(states, np.full(len(ticks), State.RUNNING)),
            distinct(ends_ns)[-_RECENT_TICKS:],
        )
