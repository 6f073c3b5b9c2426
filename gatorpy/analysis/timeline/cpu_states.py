"""Each CPU's idle states or frequencies, as spans. There is none where the value is not known.

A loss hides the idle states of its own CPU, and the frequency of all, since any CPU can announce
another's. Each is known again from its next event, or from the next reading.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.coverage import CoverageGaps, Edge
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.arrays.table import Array, Schema, groups, joined
from gatorpy.formats.stream.roles import Role
from gatorpy.read.batches import NOT_IDLE, Batch
from gatorpy.read.events import Counting, FrequencyReading, Hotplug

_NONE = NOT_IDLE  # in no state, or in one that is not known
_AWAITED = -2  # events are on, and the value has yet to be read
_PATIENCE_NS = 5_000_000_000  # for that reading, which a machine without cpufreq never makes
_Row = tuple[int, int, int, int]


class _Changes(Schema):
    time_ns: Array
    value: Array
    is_read: Array  # not an event, so it may have held for some time
    losses: Array  # 1 as records begin to be lost, and -1 as that ends


class CpuStates:
    def __init__(self, driver: Driver, role: Role) -> None:
        """`role` is IDLE or FREQUENCY."""
        self.closed: dict[int, Levels] = {}  # by CPU: those that the latest batch made final
        self._reader, self._role, self._gaps = driver.reader, role, driver.need(CoverageGaps)
        # By CPU. The first is where the closed spans end.
        self._waiting: dict[int, _Changes] = defaultdict(
            lambda: _Changes.of_rows([(0, _NONE, 0, 0)])
        )

    @property
    def is_known(self) -> bool:
        return self._reader.meta.has_role(self._role) and self._gaps.are_known

    def add(self, batch: Batch) -> None:
        if not self._reader.meta.has_role(self._role):
            return
        events = batch.idle if self._role is Role.IDLE else batch.frequency
        values = batch.idle.state if self._role is Role.IDLE else batch.frequency.khz
        changes = _Changes(
            time_ns=events.time_ns, value=values, is_read=0 * values, losses=0 * values
        )
        by_cpu, losses = dict(groups(events.cpu)), self._gaps.losses
        for cpu in self._reader.meta.cpus:
            others = _Changes.of_rows(self._others(cpu, batch) + self._losses(cpu, losses))
            merged = _merged(self._waiting[cpu], others, changes[by_cpu.get(cpu, slice(0))])
            due = max(1, int(np.searchsorted(merged.time_ns, self._gaps.settled_ns)))
            self.closed[cpu] = self._spans(merged[:due])
            merged.losses[due - 1] = merged.losses[:due].sum()
            self._waiting[cpu] = merged[np.arange(due - 1, len(merged))]

    def open(self, cpu: int, until_ns: int) -> Levels:
        """The spans after the closed ones. A loss can undo those past `final_ns`."""
        losses = self._losses(cpu, [edge for edge in self._gaps.pending if edge.is_loss])
        changes = _merged(self._waiting[cpu], _Changes.of_rows(losses))
        changes = changes[: max(1, int(np.searchsorted(changes.time_ns, until_ns)))]
        return self._spans(_merged(changes, _Changes.of_rows([(until_ns, _NONE, 0, 0)])))

    def final_ns(self, cpu: int) -> int:
        since_ns, settled_ns = int(self._waiting[cpu].time_ns[0]), self._gaps.settled_ns
        is_awaited = self._waiting[cpu].value[0] == _AWAITED
        return since_ns if is_awaited and settled_ns < since_ns + _PATIENCE_NS else settled_ns

    def _spans(self, changes: _Changes) -> Levels:
        starts, ends = changes[:-1], changes[1:]
        # With no event before it was read, a value has held since it began to be awaited.
        was_awaited = (starts.value == _AWAITED) & (ends.is_read == 1)
        was_awaited &= ends.time_ns < starts.time_ns + _PATIENCE_NS
        values = np.where(was_awaited, ends.value, starts.value)
        is_known = (values >= 0) & (np.cumsum(starts.losses) <= 0)
        is_known &= ~self._reader.damage.touch(starts.time_ns, ends.time_ns)
        return Levels(start_ns=starts.time_ns, end_ns=ends.time_ns, value=values)[is_known]

    def _others(self, cpu: int, batch: Batch) -> list[_Row]:
        """The changes that come from no tracepoint."""
        rows = []
        for event in batch.events:
            match event:
                case Counting():
                    rows.append((event.time_ns, _AWAITED if event.on else _NONE, 0, 0))
                case Hotplug() if event.cpu == cpu:  # it can change before its events are open
                    rows.append((event.time_ns, _NONE, 0, 0))
                case FrequencyReading() if event.cpu == cpu and self._role is Role.FREQUENCY:
                    rows.append((event.time_ns, event.khz, 1, 0))
        return [*rows, (self._reader.known_end_ns, _NONE, 0, 1)] if batch.is_last else rows

    def _losses(self, cpu: int, edges: list[Edge]) -> list[_Row]:
        own = (edge for edge in edges if self._role is Role.FREQUENCY or edge.cpu == cpu)
        return [(edge.time_ns, _AWAITED, 0, -1 if edge.ends else 1) for edge in own]


def _merged(*tables: _Changes) -> _Changes:
    """The first row stays first. At one time, a loss ends before an event, and begins after it."""
    changes = joined(tables)
    changes = changes.replace(time_ns=changes.time_ns.clip(min=changes.time_ns[0]))
    return changes[np.append(0, 1 + np.lexsort((changes.losses[1:], changes.time_ns[1:])))]
