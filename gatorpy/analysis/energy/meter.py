"""A sensor's readings, as the energy of each interval between two of them."""

from __future__ import annotations

import math

import numpy as np

from gatorpy.analysis.sensor_facts import Sensor
from gatorpy.analysis.windows import Windows
from gatorpy.formats.records import Array


class Meter:
    def __init__(self, sensor: Sensor) -> None:
        self.readings = self.failures = 0
        self.first: float | None = None  # of the readings that did not fail
        self.has_moved = False
        self._is_counter = sensor.quantity == "energy"
        self._times_ns: list[int] = []
        self._values: list[float] = []

    def add(self, time_ns: int, value: float | None, has_begun: bool) -> None:
        """`has_begun` says whether counting had."""
        if value is not None and value < 0 and not self._is_counter:
            value = None  # no machine makes power
        self.failures += value is None
        if value is not None:
            self.readings += 1
            self.first = value if self.first is None else self.first
            self.has_moved |= value != self.first
        # A counter's next reading covers one that failed. And if it has not risen, it has not yet
        # been updated: the interval runs on until it is.
        is_stale = has_begun and [value] == self._values[-1:]
        adds_nothing = self._is_counter and (value is None or is_stale)
        if not adds_nothing and time_ns > (self._times_ns or [-1])[-1]:
            self._times_ns.append(time_ns)
            self._values.append(math.nan if value is None else value)

    def take(self, before_ns: int, windows: Windows) -> tuple[Array, Array]:
        """The intervals that have ended: their edges in counted time, and their joules, which are
        NaN in a gap."""
        count = int(np.searchsorted(self._times_ns, before_ns, side="right"))
        times_ns, values = (
            np.array(self._times_ns[:count], np.int64),
            np.array(self._values[:count]),
        )
        del self._times_ns[: max(0, count - 1)], self._values[: max(0, count - 1)]
        if self._is_counter:
            watts = np.diff(values) / np.diff(times_ns) * 1e9
        else:
            watts = (values[1:] + values[:-1]) / 2
        edges_ns = windows.counted_by(times_ns)
        return edges_ns, np.where(watts >= 0, watts * np.diff(edges_ns) / 1e9, np.nan)
