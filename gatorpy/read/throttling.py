"""When a cooling device or a cap on frequency held the machine back."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from gatorpy.read.events import SensorReading
from gatorpy.read.sensor_metadata import SensorInfo
from gatorpy.read.windows import Windows

_PERIODS_LISTED = 3


class Throttling:
    """A reading holds until that sensor's next."""

    def __init__(self, windows: Windows, counting: Windows) -> None:
        """`windows` is the part of `counting` that is looked at."""
        self._windows, self._counting = windows, counting
        self._edges_ns: dict[SensorInfo, list[int]] = defaultdict(
            list
        )  # starts and ends, alternating
        # What is left of those that were evicted:
        self._earlier: dict[str, Any] = {"duration_s": 0, "periods": [], "sensors_s": {}}
        self._unlisted = 0

    def add(self, reading: SensorReading) -> None:
        sensor, value = reading.sensor, reading.value
        if sensor.normal is not None and value is not None:
            is_cap = sensor.quantity == "frequency_cap"
            is_throttled = value < sensor.normal if is_cap else value != sensor.normal
            edges = self._edges_ns[sensor]
            if is_throttled != len(edges) % 2:
                edges.append(reading.time_ns)

    def evict(self, end_ns: int) -> None:
        """The totals stay whole, but only the first periods are listed."""
        if past := self.summary(end_ns):
            self._unlisted += len(past["periods"][_PERIODS_LISTED:-1])
            del past["periods"][_PERIODS_LISTED:-1]  # the last may go on
            self._earlier = past
            for edges in self._edges_ns.values():
                edges[:] = [end_ns] * (len(edges) % 2)

    def summary(self, end_ns: int) -> dict[str, Any] | None:
        """Times are from the start of counting. None if no sensor could have told."""
        if not self._edges_ns:
            return None
        sensors: dict[str, float] = self._earlier["sensors_s"].copy()
        spans = []
        for sensor, edges in self._edges_ns.items():
            times_ns = np.array(edges + [end_ns] * (len(edges) % 2), np.int64).clip(max=end_ns)
            own = self._windows.counted_by(times_ns).reshape(-1, 2).tolist()
            if length_ns := sum(end - start for start, end in own):
                sensors[_cause(sensor)] = sensors.get(_cause(sensor), 0) + length_ns / 1e9
                spans += [span for span in own if span[1] > span[0]]
        joined: list[list[int]] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], end)
            else:
                joined.append([start, end])
        # An end belongs to the window that it closes, and not to the next.
        edges_ns = self._windows.when(np.array(joined, np.int64).reshape(-1, 2) - (0, 1))
        edges_s = (self._counting.counted_by(edges_ns) + np.array([0, 1])) / 1e9
        periods = self._earlier["periods"].copy()
        for start_s, end_s in edges_s.tolist():
            if periods and periods[-1]["end_s"] == start_s:
                start_s = periods.pop()["start_s"]
            periods.append({"start_s": start_s, "end_s": end_s})
        return {
            "duration_s": self._earlier["duration_s"] + sum(b - a for a, b in joined) / 1e9,
            "periods": periods,
            "sensors_s": sensors,
        }

    def warnings(self, end_ns: int) -> list[str]:
        summary = self.summary(end_ns)
        if not (summary and summary["duration_s"]):
            return []
        periods = [f"{p['start_s']:.1f} to {p['end_s']:.1f} s" for p in summary["periods"]]
        if (more := len(periods) + self._unlisted - _PERIODS_LISTED) > 1:
            periods[_PERIODS_LISTED:] = [f"{more} more times"]
        return [
            f"the machine was throttled for {summary['duration_s']:.1f} s ({', '.join(periods)}),"
            f" by {', '.join(summary['sensors_s'])}. These times are good to about a second."
        ]


def _cause(sensor: SensorInfo) -> str:
    is_cap = sensor.quantity == "frequency_cap"
    return f"a cap on the frequency of {sensor.name}" if is_cap else sensor.name
