"""What the machine draws from a battery: power in µW, or voltage in µV times current in µA."""

from __future__ import annotations

import math
import os
from functools import partial

from gatorpy.linux.files import list_directory, read_text
from gatorpy.linux.sensors.sensor import POWER, Rail, Sensor, read_number

_RATE_HZ = 10  # gauges state none. They refresh about once a second, and are costly to ask


def find_rails(root: str) -> list[Rail]:
    """Lists the batteries, those that are discharging first."""
    top, rails = f"{root}/sys/class/power_supply", []
    for name in list_directory(top):
        folder = f"{top}/{name}"
        if read_text(f"{folder}/type") != "Battery" or read_text(f"{folder}/present") == "0":
            continue
        if read_text(f"{folder}/scope") == "Device":  # that of a mouse or the like
            continue
        for files, scale in ((("power_now",), 1e-6), (("voltage_now", "current_now"), 1e-12)):
            paths = tuple(f"{folder}/{file}" for file in files)
            if all(map(os.path.exists, paths)):
                read = partial(_draw, folder, paths)
                sensor = Sensor(f"battery:{name}", POWER, read, scale, _RATE_HZ)
                in_use = read_text(f"{folder}/status") == "Discharging"
                rails.append(Rail(sensor, (name,), (), paths, in_use))
                break
    return sorted(rails, key=lambda rail: not rail.is_automatic)


def _draw(folder: str, paths: tuple[str, ...]) -> float:
    # The kernel documents a discharge as negative, but many drivers give no sign.
    status, value = read_text(f"{folder}/status"), math.prod(map(read_number, paths))
    if status == "Discharging" or (status in ("", "Unknown") and value < 0):
        return abs(value)
    raise ValueError(f"its status is {status or 'Unknown'}, so the charger feeds the machine")
