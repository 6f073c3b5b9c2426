"""How long each CPU spent in each idle state, or at each frequency, by what it was doing."""

from __future__ import annotations

from collections import Counter, defaultdict
from enum import IntEnum

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.slices import TimeSlices
from gatorpy.analysis.timeline.spans import Levels, cut, lengths_in
from gatorpy.arrays.table import Array, groups, joined
from gatorpy.formats.stream.roles import Role
from gatorpy.read.batches import Batch
from gatorpy.read.tasks import IDLE_LABEL


class Use(IntEnum):
    ANY = 0
    IDLE = 1
    BUSY = 2
    OURS = 3  # busy with the workload


class Residency:
    def __init__(self, driver: Driver, role: Role) -> None:
        self._reader = driver.reader
        self._states, self._slices = driver.need(CpuStates, role), driver.need(TimeSlices)
        self._totals_ns: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)  # by CPU, use
        # By CPU: the states and the slices that each wait for the other. A slice's value is a use.
        self._levels: dict[int, Levels] = defaultdict(Levels.of_rows)
        self._uses: dict[int, Levels] = defaultdict(Levels.of_rows)

    def times_ns(self, cpus: list[int], use: Use = Use.ANY) -> Counter[int] | None:
        """Returns the time in each idle state or at each kHz, or None if that was not recorded."""
        uses = (use, Use.OURS) if use is Use.BUSY else (use,)
        totals = sum((self._totals_ns[cpu, one] for cpu in cpus for one in uses), Counter[int]())
        return totals if self._states.is_known else None

    def add(self, batch: Batch) -> None:
        reader = self._reader
        for cpu, closed in self._states.closed.items():
            self._count(cpu, closed, np.full(len(closed), Use.ANY))
            levels, uses = joined([self._levels[cpu], closed]), self._new_uses(cpu)
            final_ns = self._states.final_ns(cpu)
            known = levels if batch.is_last else joined([levels, self._states.open(cpu, final_ns)])
            is_due = uses.end_ns <= final_ns
            pieces, places = cut(uses[is_due], known)
            self._count(cpu, pieces.replace(value=known.value[places]), pieces.value)
            self._uses[cpu] = uses = uses[~is_due]
            needed_ns = uses.start_ns.min(initial=self._slices.open_since_ns(cpu) or reader.end_ns)
            self._levels[cpu] = levels[levels.end_ns > needed_ns]

    def _new_uses(self, cpu: int) -> Levels:
        slices = self._slices.by_cpu.get(cpu)
        if not (slices and self._reader.meta.sees_switches):
            return self._uses[cpu]
        own = slices[["start_ns", "end_ns", "label"]][slices.label >= 0]
        uses = np.where(self._reader.selection.subject(own.label), Use.OURS, Use.BUSY)
        uses[own.label == IDLE_LABEL] = Use.IDLE
        return joined([self._uses[cpu], Levels(**own[["start_ns", "end_ns"]], value=uses)])

    def _count(self, cpu: int, levels: Levels, uses: Array) -> None:
        lengths_ns = lengths_in(levels, self._reader.windows)
        for key, own in groups(levels.value * len(Use) + uses):
            value, use = divmod(key, len(Use))
            self._totals_ns[cpu, use][value] += int(lengths_ns[own].sum())
