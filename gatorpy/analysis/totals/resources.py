"""What was used besides the CPUs: memory, devices and CPU quotas."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import field

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.activity import Activities
from gatorpy.analysis.timeline.sensors import SensorSpans
from gatorpy.analysis.timeline.spans import Spans, counted, covered_by, lengths_in
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.timeline.usage import UsageSteps
from gatorpy.arrays.table import Array, Sums
from gatorpy.frozen import mutable
from gatorpy.model.cgroups import lineage
from gatorpy.model.tasks import Process
from gatorpy.read.batches import Batch
from gatorpy.read.events import OomKill, Usage
from gatorpy.read.sensor_metadata import SensorInfo

DEVICES = ("load", "busy")
_TOTALLED = (*DEVICES, "bandwidth", "swap", "stall", "throttled")
_SATURATED_PCT = 90
_BIN_NS, _MOST_BINS = 20_000_000, 1 << 22
_MOST_KILLS = 100


@mutable
class Used:
    peak_rss_bytes: int = 0
    is_final: bool = False  # its exit gave these, so they lack nothing
    minor_faults: int = 0
    major_faults: int = 0
    gpu_peak_bytes: int | None = None
    gpu_ns: dict[str, int] = field(default_factory=dict)  # by engine


class Resources:
    def __init__(self, driver: Driver) -> None:
        self.used: dict[Process, Used] = defaultdict(Used)
        self.oom_kills: list[OomKill] = []
        # By sensor: the sum of its shown value times seconds, and those seconds.
        self.areas: dict[SensorInfo, float] = defaultdict(float)
        self.known_s: dict[SensorInfo, float] = defaultdict(float)
        self._reader = driver.reader
        self._steps, self._sensors = driver.need(UsageSteps), driver.need(SensorSpans)

    def add(self, batch: Batch) -> None:
        reader, selection = self._reader, self._reader.selection
        self.oom_kills = [*self.oom_kills, *batch.events_of(OomKill)][:_MOST_KILLS]
        for process, now, before in self._steps.latest:
            since_ns = before.time_ns if before else process.born_ns
            if not selection.times(np.array([now.time_ns]))[0] or self._is_paused(since_ns, now):
                continue
            used = self.used[process]
            # A mark that has not moved is from before the time that is looked at.
            has_moved = not before or now.peak_rss_bytes != before.peak_rss_bytes
            used.peak_rss_bytes = max(
                used.peak_rss_bytes, now.rss_bytes, now.peak_rss_bytes * has_moved
            )
            used.is_final = now.is_final and not selection.filters.by_time
            used.minor_faults += max(0, now.minor_faults - (before.minor_faults if before else 0))
            used.major_faults += max(0, now.major_faults - (before.major_faults if before else 0))
            if now.gpu_bytes is not None:
                used.gpu_peak_bytes = max(used.gpu_peak_bytes or 0, now.gpu_bytes)
            earlier_ns = Counter(before.gpu_ns if before else None)
            for engine, time_ns in (now.gpu_ns or {}).items():
                rise_ns = max(0, time_ns - earlier_ns[engine])
                used.gpu_ns[engine] = used.gpu_ns.get(engine, 0) + rise_ns
        for number, sensor, spans in self._sensors.known():
            if sensor.quantity in _TOTALLED and number in reader.meta.sensors.all:
                lengths_s = lengths_in(spans, reader.windows) / 1e9
                self.areas[sensor] += float(spans.value @ lengths_s)
                self.known_s[sensor] += float(lengths_s.sum())

    def _is_paused(self, since_ns: int, now: Usage) -> bool:
        """Processes are read while counting is off too. So is a command at its exec, but it is held
        there until counting is on."""
        counting, meta = self._reader.counting, self._reader.meta
        is_held = not meta.starts_late and now.time_ns <= (counting.start_ns or now.time_ns)
        return not (is_held or counting.between(since_ns, now.time_ns + 1))

    def totals(self, quantity: str) -> dict[str, float]:
        """Returns how far each running total of that kind rose, by name."""
        totals: dict[str, float] = defaultdict(float)
        for sensor, area in self.areas.items():
            if sensor.quantity == quantity:
                totals[sensor.name] += area / (100 if sensor.unit == "s" else 1)
        return totals

    def quota_ns(self, runnable_ns: Array) -> Array | None:
        """Finds how much of each label's wait for a CPU was a wait for its cgroup's quota."""
        if not (throttled_s := self.totals("throttled")):
            return None
        return share_quotas(throttled_s, self._reader.tasks.cgroups, runnable_ns)


def share_quotas(
    throttled_s: dict[str, float], paths: Sequence[str | None], runnable_ns: Array
) -> Array:
    """The kernel gives only each cgroup's total, so its threads share that by their waits."""
    left_ns = runnable_ns.astype(np.float64)
    for cgroup in sorted(throttled_s, key=len, reverse=True):
        inside = {path: cgroup in lineage(path or "") for path in set(paths)}
        own = np.flatnonzero([inside[path] for path in paths])
        if waited_ns := left_ns[own].sum():
            left_ns[own] *= max(0, 1 - throttled_s[cgroup] * 1e9 / waited_ns)
    return np.asarray(runnable_ns - left_ns.astype(np.int64))


class Saturation:
    """For how long each device was saturated while every thread of the subject was blocked."""

    def __init__(self, driver: Driver) -> None:
        self._reader, self._sensors = driver.reader, driver.need(SensorSpans)
        self._activities = driver.need(Activities, stacks=False)
        self._awake_ns = Sums()  # by bin of counted time
        self._saturated_ns: dict[SensorInfo, Sums] = defaultdict(Sums)

    def add(self, batch: Batch) -> None:
        spans = self._activities.closed
        is_awake = (spans.state != State.BLOCKED) & self._reader.selection.subject(spans.label)
        self._bin(self._awake_ns, Spans(**spans[["start_ns", "end_ns"]][is_awake]))
        for _, sensor, levels in self._sensors.known():
            if sensor.quantity in DEVICES:
                self._bin(self._saturated_ns[sensor], levels[levels.value >= _SATURATED_PCT])

    def blocked_s(self, sensor: SensorInfo) -> float | None:
        """It is a lower bound, since only the sums within each bin are known."""
        if self._activities.why_not():
            return None
        count = min(self._reader.windows.between(0, self._reader.end_ns) // _BIN_NS + 1, _MOST_BINS)
        both_ns = self._saturated_ns[sensor].first(count) - self._awake_ns.first(count)
        return int(both_ns.clip(min=0).sum()) / 1e9

    def _bin(self, sums: Sums, spans: Spans) -> None:
        if len(spans := counted(spans, self._reader.windows)):
            last = min(int(spans.end_ns.max()) // _BIN_NS + 1, _MOST_BINS)
            bins = np.arange(int(spans.start_ns.min()) // _BIN_NS, last + 1)
            sums.add(bins[:-1], np.diff(covered_by(spans, bins * _BIN_NS)))
