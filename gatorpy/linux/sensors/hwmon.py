"""hwmon's rails: power in µW, energy in µJ, or voltage in mV times current in mA."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial

from gatorpy.linux.files import list_directory, read_int, read_text
from gatorpy.linux.sensors.sensor import (
    ENERGY,
    POWER,
    Rail,
    Sensor,
    in_number_order,
    product_of,
    read_number,
    stated_rate,
)

_GRAPHICS = ("amdgpu", "i915", "nouveau", "radeon", "xe")
_CHANNEL = re.compile(r"(power|energy|curr|in)\d+(?=_(input|average)$)")


def chips(root: str) -> list[tuple[str, str]]:
    """Returns each device's driver name and folder."""
    top = f"{root}/sys/class/hwmon"
    folders = [f"{top}/{entry}" for entry in in_number_order(list_directory(top))]
    return [(read_text(f"{folder}/name"), folder) for folder in folders]


def find_rails(root: str) -> list[Rail]:
    found = chips(root)
    names = [name for name, _ in found]
    # The kernel mirrors each power supply here, without saying whether it is charging.
    supplies = [name.replace("-", "_") for name in list_directory(f"{root}/sys/class/power_supply")]
    rails = []
    for name, folder in found:
        channels = list(_channels(folder))
        if not channels:
            continue
        entry, own_label = os.path.basename(folder), read_text(f"{folder}/label")
        chip = name if name and names.count(name) == 1 else entry
        interval_ms = read_int(f"{folder}/update_interval")
        rate_hz = stated_rate(1000 / interval_ms) if interval_ms else None
        labels = [label for _, label, _ in channels]
        for channel, label, paths in channels:
            shown = label if label and labels.count(label) == 1 else channel
            label = label or own_label
            if len(channels) == 1:
                shown = label
            read = product_of(*paths) if len(paths) == 2 else partial(read_number, *paths)
            quantity = ENERGY if channel.startswith(ENERGY) else POWER
            sensor = Sensor(f"hwmon:{chip}/{shown}".rstrip("/"), quantity, read, 1e-6, rate_hz)
            is_automatic = name not in (*_GRAPHICS, *supplies)
            rails.append(Rail(sensor, (name, entry), (label, channel), paths, is_automatic))
    return rails


def _channels(folder: str) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Yields each channel's name, its label, and the files whose product it is."""
    # `input` comes after `average`, and so replaces it.
    files = {
        match[0]: f"{folder}/{name}"
        for name in in_number_order(list_directory(folder))
        if (match := _CHANNEL.match(name)) and read_int(f"{folder}/{match[0]}_enable") != 0
    }
    labels = {channel: read_text(f"{folder}/{channel}_label") for channel in files}
    direct = [channel for kind in (POWER, ENERGY) for channel in files if channel.startswith(kind)]
    for channel in direct:
        yield channel, labels[channel], (files[channel],)
    for current in (channel for channel in files if channel.startswith("curr") and not direct):
        if voltage := _voltage_of(current, labels, read_text(f"{folder}/name")):
            yield voltage, labels[voltage] or labels[current], (files[voltage], files[current])


def _voltage_of(current: str, labels: dict[str, str], chip: str) -> str | None:
    number, label = int(current[4:]), labels[current].lower()
    # Past its three buses, an INA3221's voltages are across the shunts, and its current is a sum.
    if chip == "ina3221" and number > 3:
        return None
    # PMBus numbers the two apart, and labels them as `vin` and `iin`.
    for channel, other in labels.items():
        if label and channel.startswith("in") and other.lower() in (label, f"v{label[1:]}"):
            return channel
    return f"in{number}" if f"in{number}" in labels else None
