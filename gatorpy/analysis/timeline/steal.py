"""How much of a running thread's time the hypervisor stole, at each moment."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.arrays.table import Array
from gatorpy.read.batches import Batch
from gatorpy.read.events import SensorReading

_MOST_READINGS = 100_000  # over a day's


class Steal:
    def __init__(self, driver: Driver) -> None:
        self._sensors = driver.reader.meta.sensors
        self._times_ns, self._totals_s = np.zeros(0, np.int64), np.zeros(0)

    @property
    def is_measured(self) -> bool:
        return len(self._times_ns) > 1

    @property
    def is_seen(self) -> bool:
        return self.is_measured and bool(np.ptp(self._totals_s))

    def add(self, batch: Batch) -> None:
        if all(sensor.quantity != "steal" for sensor in self._sensors.all.values()):
            return
        own = (one for one in batch.events_of(SensorReading) if one.sensor.quantity == "steal")
        if found := {one.time_ns: one.value for one in own if one.value is not None}:
            times_ns, places = np.unique(np.append(self._times_ns, [*found]), return_index=True)
            self._times_ns = times_ns[-_MOST_READINGS:]
            self._totals_s = np.append(self._totals_s, [*found.values()])[places][-_MOST_READINGS:]

    def shares(self, times_ns: Array) -> Array:
        """It is 0 before the first reading and after the last."""
        between = (np.diff(self._totals_s) * 1e9 / np.diff(self._times_ns)).clip(0, 1)
        places = np.searchsorted(self._times_ns, times_ns, side="right")
        return np.asarray(np.pad(between, 1)[places])
