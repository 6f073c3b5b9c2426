"""The rate of each CPU's counters over time, from its switches and the readings between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.arrays.table import Array, Schema, groups, joined
from gatorpy.formats.stream.roles import Scope
from gatorpy.read.batches import Batch
from gatorpy.read.events import CounterReading
from gatorpy.read.switches import NOT_COUNTED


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
