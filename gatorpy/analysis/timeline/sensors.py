"""Each sensor's readings, as spans."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.model.energy import Integrator
from gatorpy.read.batches import Batch
from gatorpy.read.events import SensorReading
from gatorpy.read.metadata import SensorInfo

# A running total says little to the eye, so these become rates.
_RATE_UNITS = {"energy": "W", "disk": "B/s", "network": "B/s"}
_Span = tuple[int, int, float | None]


def shown_unit(sensor: SensorInfo) -> str:
    return _RATE_UNITS.get(sensor.quantity, sensor.unit or "")


class SensorSpans:
    def __init__(self, driver: Driver) -> None:
        # Those that the latest batch ended. Power has no holes, and is NaN where readings failed.
        self.closed: dict[SensorInfo, Levels] = {}
        self._reader = driver.reader
        self._integrators: dict[SensorInfo, Integrator] = {}
        self._last: dict[SensorInfo, tuple[int, float | None]] = {}

    def integrator(self, sensor: SensorInfo) -> Integrator:
        if sensor not in self._integrators:
            self._integrators[sensor] = Integrator(sensor.quantity == "energy")
        return self._integrators[sensor]

    def add(self, batch: Batch) -> None:
        readings, found = batch.events_of(SensorReading), defaultdict[SensorInfo, list[_Span]](list)
        if batch.is_last:
            readings += [
                SensorReading(self._reader.end_ns, sensor, None)
                for sensor in {*self._last, *(one.sensor for one in readings)}
                if sensor.quantity not in ("power", "energy")
            ]
        for reading in readings:
            if span := self._read(reading.sensor, reading.time_ns, reading.value):
                found[reading.sensor].append(span)
        self.closed = {}
        for sensor, spans in found.items():
            starts_ns, ends_ns, values = zip(*spans, strict=True)
            known = np.array([math.nan if value is None else value for value in values], float)
            times = {"start_ns": np.array(starts_ns), "end_ns": np.array(ends_ns)}
            self.closed[sensor] = Levels(**times, value=known)

    def known(self) -> list[tuple[int, SensorInfo, Levels]]:
        """Lists each sensor's number, description and closed spans, leaving out failed readings."""
        numbers = {sensor: number for number, sensor in self._reader.meta.sensors.all.items()}
        own = ((sensor, spans) for sensor, spans in self.closed.items() if sensor in numbers)
        return [(numbers[sensor], sensor, spans[~np.isnan(spans.value)]) for sensor, spans in own]

    def _read(self, sensor: SensorInfo, time_ns: int, value: float | None) -> _Span | None:
        if sensor.quantity in ("power", "energy"):
            windows = self._reader.counting.spans(time_ns) if sensor.quantity == "energy" else []
            span = (windows[0][0], windows[-1][1]) if windows else None
            return self.integrator(sensor).add(time_ns, value, span)
        since_ns, before = self._last.get(sensor, (-1, None))
        is_total = sensor.quantity in _RATE_UNITS
        if time_ns <= since_ns or (is_total and value is None):  # its next reading covers this
            return None
        self._last[sensor] = time_ns, value
        if is_total and before is not None and value is not None:
            rate = (value - before) * 1e9 / (time_ns - since_ns)
            before = rate if rate >= 0 else None
        return None if before is None else (since_ns, time_ns, before)
