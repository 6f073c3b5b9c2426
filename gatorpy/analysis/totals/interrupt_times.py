"""How often each interrupt handler ran on each CPU, and for how long."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.coverage import CoverageGaps
from gatorpy.arrays.table import Array, Sums, Table, empty_table, groups, joined
from gatorpy.formats.stream.roles import Role
from gatorpy.model.rows import Interrupt, Row
from gatorpy.read.batches import Batch
from gatorpy.read.events import Hotplug
from gatorpy.read.tracepoints.interrupts import NO_HANDLER

_HARD, _SOFT, _SWITCH, _BREAK = range(4)  # the first two as in `is_soft`
_COLUMNS = ["time_ns", "cpu", "is_soft", "handler"]


class InterruptTimes:
    """A hard interrupt can come in the middle of a softirq, and then the time is its own."""

    def __init__(self, driver: Driver) -> None:
        self._reader, self._gaps = driver.reader, driver.need(CoverageGaps)
        self._handlers: list[tuple[str, str]] = []
        self._held = empty_table(" ".join(_COLUMNS))
        self._last: dict[int, Table] = {}  # by CPU: its state at each level, as two events
        # By CPU, then handler:
        self._counts: dict[int, Sums] = defaultdict(Sums)
        self._times_ns: dict[int, Sums] = defaultdict(Sums)

    def add(self, batch: Batch) -> None:
        meta, switches = self._reader.meta, batch.switches
        if not meta.has_role(Role.INTERRUPT):
            return
        self._handlers = batch.handlers
        breaks = [
            (edge.time_ns, cpu)
            for edge in self._gaps.edges
            for cpu in (meta.cpus if edge.cpu < 0 else [edge.cpu])
            if not edge.ends
        ]
        breaks += [(event.time_ns, event.cpu) for event in batch.events_of(Hotplug)]
        broken_ns, broken_cpus = np.array(breaks, np.int64).reshape(-1, 2).T
        events = joined(
            [
                self._held,
                batch.interrupts[_COLUMNS],
                # A real-time kernel can preempt a softirq.
                _events(switches.time_ns, switches.cpu, _SWITCH),
                _events(broken_ns, broken_cpus, _BREAK),
            ]
        )
        is_due = events.time_ns < self._gaps.settled_ns
        self._held, events = events[~is_due], events[is_due]
        events = events[np.argsort(events.time_ns, kind="stable")]
        for cpu, indices in groups(events.cpu):
            self._add_cpu(cpu, events[indices])

    def fields(self, cpus: list[int]) -> Row:
        if not self._reader.meta.has_role(Role.INTERRUPT):
            return {"irq_s": None, "softirq_s": None, "interrupts": None}
        counts, times_ns = np.zeros((2, len(self._handlers)), np.int64)
        for cpu in cpus:
            counts += self._counts[cpu].first(len(counts))
            times_ns += self._times_ns[cpu].first(len(counts))
        rows: list[Interrupt] = []
        by_kind = Counter[str]()
        for number in np.flatnonzero(counts + times_ns).tolist():
            (kind, name), time_ns = self._handlers[number], int(times_ns[number])
            by_kind[kind] += time_ns
            count = int(counts[number])
            rows.append({"kind": kind, "name": name, "count": count, "time_s": time_ns / 1e9})
        rows.sort(key=lambda row: (-row["time_s"], row["name"], row["kind"]))
        irq_s, softirq_s = by_kind["irq"] / 1e9, by_kind["softirq"] / 1e9
        return {"irq_s": irq_s, "softirq_s": softirq_s, "interrupts": rows}

    def _add_cpu(self, cpu: int, events: Table) -> None:
        reader = self._reader
        is_entry = (events.handler != NO_HANDLER) & reader.windows.hold(events.time_ns)
        self._counts[cpu].add(events.handler[is_entry])
        events = joined([self._last.get(cpu, events[:0]), events])
        places, handlers = np.arange(len(events)), np.append(events.handler, NO_HANDLER)
        hard, soft = (
            handlers[np.maximum.accumulate(np.where(events.is_soft != other, places, -1))]
            for other in (_SOFT, _HARD)
        )
        running = np.where(hard != NO_HANDLER, hard, soft)[:-1]
        lengths_ns = np.diff(reader.windows.counted_by(events.time_ns))
        is_timed = (running != NO_HANDLER) & (events.is_soft[1:] != _BREAK)
        is_timed &= ~reader.damage.touch(events.time_ns[:-1], events.time_ns[1:])
        self._times_ns[cpu].add(running[is_timed], lengths_ns[is_timed])
        last = self._last[cpu] = events[np.array([-1, -1])]
        last.is_soft[:], last.handler[:] = (_HARD, _SOFT), (hard[-1], soft[-1])


def _events(times_ns: Array, cpus: Array, level: int) -> Table:
    levels, handlers = (np.full(len(cpus), value) for value in (level, NO_HANDLER))
    return Table(time_ns=times_ns, cpu=cpus, is_soft=levels, handler=handlers)
