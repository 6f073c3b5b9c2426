"""Each sensor's readings, as spans."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.analysis.timeline.usage import UsageTracks
from gatorpy.model.cgroups import cgroup_name
from gatorpy.model.energy import Integrator
from gatorpy.read.batches import Batch
from gatorpy.read.events import SensorReading
from gatorpy.read.sensor_metadata import SensorInfo

# A running total says little to the eye, so these become rates.
_RATE_UNITS = {"energy": "W", **dict.fromkeys(("disk", "network", "swap", "bandwidth"), "B/s")}
_RATE_UNITS |= dict.fromkeys(("busy", "stall", "throttled", "steal"), "%")
_FIRST_OF_PROCESSES = 1 << 20  # as a sensor's number
_Span = tuple[int, int, float | None]


def shown_unit(sensor: SensorInfo) -> str:
    return _RATE_UNITS.get(sensor.quantity, sensor.unit or "")


def shown_name(sensor: SensorInfo) -> str:
    if sensor.quantity == "throttled":
        return f"{cgroup_name(sensor.name)} held by its quota"
    return (
        f"{sensor.name} {sensor.quantity}" if sensor.quantity in ("load", "busy") else sensor.name
    )


class SensorSpans:
    def __init__(self, driver: Driver) -> None:
        # Those that the latest batch ended. Power has no holes, and is NaN where readings failed.
        self.closed: dict[SensorInfo, Levels] = {}
        self._reader, self._usage = driver.reader, driver.need(UsageTracks)
        self._integrators: dict[SensorInfo, Integrator] = {}
        self._last: dict[SensorInfo, tuple[int, float | None]] = {}

    @property
    def sensors(self) -> dict[int, SensorInfo]:
        """The capture's, and those of the workload's processes, by number."""
        own = enumerate(self._usage.sensors.values(), _FIRST_OF_PROCESSES)
        return self._reader.meta.sensors.all | dict(own)

    def integrator(self, sensor: SensorInfo) -> Integrator:
        if sensor not in self._integrators:
            self._integrators[sensor] = Integrator(sensor.quantity == "energy")
        return self._integrators[sensor]

    def add(self, batch: Batch) -> None:
        readings, found = batch.events_of(SensorReading), defaultdict[SensorInfo, list[_Span]](list)
        readings += self._usage.latest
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
        numbers = {sensor: number for number, sensor in self.sensors.items()}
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
            rate *= 100 if _RATE_UNITS[sensor.quantity] == "%" else 1
            before = rate if rate >= 0 else None
        return None if before is None else (since_ns, time_ns, before)
