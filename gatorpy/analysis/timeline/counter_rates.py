"""The rate of each CPU's counters over time, from its switches and the readings between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.counted import Counted, counted_samples
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.arrays.table import Array, Schema, distinct, groups, joined
from gatorpy.formats.stream.roles import Scope
from gatorpy.read.batches import Batch
from gatorpy.read.events import CounterReading
from gatorpy.read.tracepoints.switches import NOT_COUNTED


class _Readings(Schema):
    time_ns: Array
    counts: Array
    is_start: Array  # of counting


class CounterRates:
    def __init__(self, driver: Driver, step_ns: int) -> None:
        """Rates are averaged over about `step_ns`."""
        self.closed: list[tuple[int, int, Levels]] = []  # a CPU, a counter, and its rate a second
        self._meta, self._step_ns = driver.reader.meta, step_ns
        self._last: dict[int, _Readings] = {}

    def add(self, batch: Batch) -> None:
        counters, self.closed = self._meta.counters, []
        if not counters or self._meta.scope is not Scope.SYSTEM:
            return
        parts = defaultdict[int, list[_Readings]](list, {n: [t] for n, t in self._last.items()})
        for cpu, own in groups(batch.switches.cpu):
            switches = batch.switches[["time_ns", "counts"]][own]
            parts[cpu].append(_Readings(**switches, is_start=np.zeros(len(own), bool)))
        for one in batch.events_of(CounterReading):
            counts = np.array([[(one.counts or {}).get(name, NOT_COUNTED) for name in counters]])
            time_ns, is_start = np.array([one.time_ns]), np.array([one.state == "on"])
            parts[one.cpu].append(_Readings(time_ns=time_ns, counts=counts, is_start=is_start))
        for cpu, some in parts.items():
            readings = joined(some)
            readings = readings[np.argsort(readings.time_ns, kind="stable")]
            self._last[cpu] = readings[np.array([-1])]
            self.closed += [(cpu, n, spans) for n, spans in enumerate(self._rates(readings))]

    def _rates(self, readings: _Readings) -> Iterator[Levels]:
        # Both ends of a long span are kept, or a burst would be spread over the sleep after it.
        is_break = (np.diff(readings.time_ns) >= self._step_ns) | readings.is_start[1:]
        is_break |= np.diff(readings.counts == NOT_COUNTED, axis=0).any(axis=1)
        begins_step = np.diff(readings.time_ns // self._step_ns) != 0
        readings = readings[np.append(True, is_break | begins_step) | np.append(is_break, True)]
        starts, ends = readings[:-1], readings[1:]
        lengths_ns = ends.time_ns - starts.time_ns
        for before, after in zip(starts.counts.T, ends.counts.T, strict=True):
            is_known = (
                ~ends.is_start & (lengths_ns > 0) & (before != NOT_COUNTED) & (after >= before)
            )
            rates = (after - before).astype(float) * 1e9 / lengths_ns.clip(min=1)
            yield Levels(start_ns=starts.time_ns, end_ns=ends.time_ns, value=rates)[is_known]


class SampledRates:
    """The same for the counters that only samples carry. Their rates are in whole steps."""

    def __init__(self, driver: Driver, step_ns: int) -> None:
        self.closed: list[tuple[int, str, Levels]] = []
        self._reader, self._step_ns = driver.reader, step_ns
        self._waiting: list[Counted] = []  # of the step that has not ended
        self._done: int | None = None
        self._counted: set[tuple[int, int]] = set()  # CPUs, and the counters that they have

    def add(self, batch: Batch) -> None:
        meta, self.closed = self._reader.meta, []
        of_cpus = meta.counters if meta.scope is Scope.SYSTEM else []
        names = {at: name for at, name in enumerate(meta.sample_counters) if name not in of_cpus}
        if not names or self._reader.counting.start_ns is None:
            return
        rows = joined([*self._waiting, counted_samples(meta, batch)])
        first = (
            self._reader.counting.start_ns // self._step_ns if self._done is None else self._done
        )
        end_ns = batch.block.end_ns or self._reader.end_ns + self._step_ns
        self._done = last = max(first, end_ns // self._step_ns)
        is_due = rows.time_ns // self._step_ns < last
        self._waiting, rows = [rows[~is_due]], rows[is_due]
        for cpu, own in groups(rows.cpu):
            self._counted |= {(cpu, at) for at in names if rows.counts[own, at].max() >= 0}
        for cpu, place in sorted(self._counted):
            own = np.flatnonzero(rows.cpu == cpu)
            steps = (rows.time_ns[own] // self._step_ns).clip(min=first)
            edges = distinct(np.concatenate(([first, last], steps, steps + 1)))
            rises = rows.counts[own, place].clip(min=0)
            rates = np.bincount(np.searchsorted(edges, steps), rises, len(edges))[:-1] * 1e9
            edges_ns = edges * self._step_ns
            spans = Levels(start_ns=edges_ns[:-1], end_ns=edges_ns[1:], value=rates / self._step_ns)
            self.closed.append((cpu, names[place], spans))
