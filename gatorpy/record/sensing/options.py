"""What the user asked of the sensors."""

from __future__ import annotations

from dataclasses import dataclass

AUTO, NONE, MODEL = "auto", "none", "model"
DEFAULT_SENSOR_HZ = 100


@dataclass(frozen=True)
class SensorOptions:
    spec: str = AUTO
    rate_hz: float | None = None  # None where it was not typed
