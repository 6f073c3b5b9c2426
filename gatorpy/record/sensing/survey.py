"""Every sensor of power or energy, each tried once, for `list` and `doctor`."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from gatorpy.errors import GatorpyError
from gatorpy.linux.sensors import choice, rapl
from gatorpy.linux.sensors.model import read_model
from gatorpy.linux.sensors.sensor import POWER, UNITS, Meter, Sensor
from gatorpy.record.sensing.poller import Poller

Value = dict[str, Any]
_PATIENCE_S = 1.0


def survey_sensors(root: str) -> list[Value]:
    default = None
    with suppress(GatorpyError):
        default = choice.choose_automatically(root)
    sensors, rows = [rail.sensor for rail in choice.find_rails(root)], []
    try:
        if meter := rapl.find_meter(root):
            sensors += [*meter.parts, *meter.others]
    except GatorpyError as failure:
        problem = " ".join((failure.cause, *failure.fixes))
        rows.append(_row(Sensor("rapl", "energy", float), None) | {"problem": problem})
    tried = zip(sensors, _try(sensors), strict=True)
    rows = [_row(sensor, default) | outcome for sensor, outcome in tried] + rows
    with suppress(GatorpyError):
        read_model(root)
        rows.append(_row(Sensor("model", POWER, float), None) | {"source": "estimated"})
    return rows


def _row(sensor: Sensor, default: Meter | None) -> Value:
    return {
        "name": sensor.name,
        "source": "measured",
        "quantity": sensor.quantity,
        "unit": UNITS[sensor.quantity],
        "value": None,
        "rate_hz": sensor.rate_hz,
        "default": bool(default and sensor.name in (part.name for part in default.parts)),
        "problem": None,
    }


def _try(sensors: list[Sensor]) -> list[Value]:
    feeds = [Poller([sensor], rate_hz=1) for sensor in sensors]
    for feed in feeds:
        feed.start()
    deadline = time.monotonic() + _PATIENCE_S
    while not all(feed.asked_ns for feed in feeds) and time.monotonic() < deadline:
        time.sleep(0.002)
    outcomes = []
    for feed in feeds:
        value = next((values[0] for _, values in feed.take()), None)
        fix = " Run with sudo." * (feed.problem == "Permission denied")
        problem = f"{feed.problem or 'it did not answer in time'}.{fix}"
        outcomes.append({"value": value, "problem": problem if value is None else None})
        feed.stop()
    return outcomes
