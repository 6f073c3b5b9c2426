"""Each reading of a process's memory, faults and GPU, with its process and the one before it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.model.tasks import Process
from gatorpy.read.batches import Batch
from gatorpy.read.events import SensorReading, Usage
from gatorpy.read.sensor_metadata import SensorInfo

_MOST_TRACKED = 32
_LASTING_NS, _LARGE_BYTES = 500_000_000, 32 << 20
_TRACKS = (("resident", "memory", "B"), ("GPU", "busy", "s"), ("GPU memory", "memory", "B"))


class UsageStep(NamedTuple):
    process: Process
    now: Usage
    before: Usage | None  # None if all of it is new since the process's fork


class UsageSteps:
    def __init__(self, driver: Driver) -> None:
        self.latest: list[UsageStep] = []
        self._reader = driver.reader
        self._last: dict[Process, Usage] = {}

    def add(self, batch: Batch) -> None:
        self.latest = []
        for usage in batch.events_of(Usage):
            process = self._reader.tasks.process_at(batch.block, usage.pid, usage.time_ns)
            is_new = process.fork and self._reader.counting.hold(np.array([process.born_ns]))[0]
            before = self._last.get(process) or (None if is_new else usage)
            self.latest.append(UsageStep(process, usage, before))
            self._last[process] = usage
        # A last reading follows its process's exit, but not by much.
        old_ns = (batch.block.end_ns or 0) - 10 * _LASTING_NS
        self._last = {p: one for p, one in self._last.items() if (p.exit_ns or old_ns) >= old_ns}


class UsageTracks:
    """Turns the usage of the processes that last, or are large, into readings of sensors."""

    def __init__(self, driver: Driver) -> None:
        self.latest: list[SensorReading] = []
        self.sensors: dict[tuple[Process, str], SensorInfo] = {}
        self._steps = driver.need(UsageSteps)
        self._is_open: dict[Process, bool] = {}

    def add(self, batch: Batch) -> None:
        self.latest = []
        for process, usage, _ in self._steps.latest:
            is_notable = usage.time_ns - process.born_ns >= _LASTING_NS
            is_notable |= usage.rss_bytes >= _LARGE_BYTES or usage.gpu_bytes is not None
            if is_notable and len(self._is_open) < _MOST_TRACKED:
                self._is_open.setdefault(process, True)
            if not self._is_open.get(process):
                continue
            busy_s = max(usage.gpu_ns.values()) / 1e9 if usage.gpu_ns else None
            values = usage.rss_bytes or None, busy_s, usage.gpu_bytes
            for (what, *kind), value in zip(_TRACKS, values, strict=True):
                if value is not None:
                    name = f"{process.name} ({process.pid}) {what}"
                    new = SensorInfo(name, kind[0], kind[1], None, False, None)
                    sensor = self.sensors.setdefault((process, what), new)
                    self.latest.append(SensorReading(usage.time_ns, sensor, value))
        for (process, _), sensor in self.sensors.items():
            if process.exit_ns and self._is_open[process]:
                self.latest.append(SensorReading(process.exit_ns, sensor, None))
        self._is_open = {one: not one.exit_ns for one in self._is_open}
