"""When a cooling device or a cap on frequency held the machine back."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from gatorpy.analysis.marks import Mark
from gatorpy.analysis.sensor_facts import Sensor
from gatorpy.analysis.windows import Windows

_PERIODS_TOLD = 3


class Throttling:
    """A reading holds until that sensor's next."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._edges_ns: dict[Sensor, list[int]] = defaultdict(list)  # starts and ends, by turns

    def add(self, mark: Mark) -> None:
        sensor, value = mark.source, mark.fields["value"]
        if isinstance(sensor, Sensor) and sensor.normal is not None and value is not None:
            is_cap = sensor.quantity == "frequency_cap"
            is_throttled = value < sensor.normal if is_cap else value != sensor.normal
            edges = self._edges_ns[sensor]
            if is_throttled != len(edges) % 2:
                edges.append(mark.time_ns)

    def summary(self, end_ns: int) -> dict[str, Any] | None:
        """Times are from the start of counting. None if no sensor could have told."""
        if not self._edges_ns:
            return None
        sensors: dict[str, float] = {}
        spans = []
        for sensor, edges in self._edges_ns.items():
            times_ns = np.array(edges + [end_ns] * (len(edges) % 2), np.int64).clip(max=end_ns)
            own = self._windows.counted_by(times_ns).reshape(-1, 2).tolist()
            if length_ns := sum(end - start for start, end in own):
                sensors[_cause(sensor)] = length_ns / 1e9
                spans += [span for span in own if span[1] > span[0]]
        joined: list[list[int]] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1]:
                joined[-1][1] = max(joined[-1][1], end)
            else:
                joined.append([start, end])
        return {
            "duration_s": sum(end - start for start, end in joined) / 1e9,
            "periods": [{"start_s": start / 1e9, "end_s": end / 1e9} for start, end in joined],
            "sensors_s": sensors,
        }

    def warnings(self, end_ns: int) -> list[str]:
        summary = self.summary(end_ns)
        if not (summary and summary["duration_s"]):
            return []
        periods = [f"{p['start_s']:.1f} to {p['end_s']:.1f} s" for p in summary["periods"]]
        if len(periods) > _PERIODS_TOLD + 1:
            periods[_PERIODS_TOLD:] = [f"{len(periods) - _PERIODS_TOLD} more times"]
        return [
            f"the machine was throttled for {summary['duration_s']:.1f} s ({', '.join(periods)}),"
            f" by {', '.join(summary['sensors_s'])}. These times are good to about a second."
        ]


def _cause(sensor: Sensor) -> str:
    is_cap = sensor.quantity == "frequency_cap"
    return f"a cap on the frequency of {sensor.name}" if is_cap else sensor.name
