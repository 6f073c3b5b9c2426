"""IIO's rails. (raw + offset) times scale is in mW, in J, or in mV and mA."""

from __future__ import annotations

import re
from collections.abc import Callable

from gatorpy.linux.files import list_directory, read_text
from gatorpy.linux.sensors.sensor import (
    ENERGY,
    POWER,
    Rail,
    Sensor,
    in_number_order,
    read_number,
    stated_rate,
)

_CHANNEL = re.compile(r"in_(power|energy|current|voltage)(\d*)_(raw|input)")
_SCALES = {POWER: 1e-3, ENERGY: 1.0, "current": 1e-6}
_Channel = tuple[str, str]  # its type and its number


def find_rails(root: str) -> list[Rail]:
    top = f"{root}/sys/bus/iio/devices"
    names = {e: read_text(f"{top}/{e}/name") for e in in_number_order(list_directory(top))}
    rails = []
    for entry, name in names.items():
        folder = f"{top}/{entry}"
        matches = filter(None, map(_CHANNEL.fullmatch, in_number_order(list_directory(folder))))
        files: dict[_Channel, str] = {}
        for match in matches:  # `input`, which needs no scaling, comes first
            files.setdefault((match[1], match[2]), f"{folder}/{match[0]}")
        channels = [c for kind in (POWER, ENERGY) for c in files if c[0] == kind]
        channels = channels or [
            c for c in files if c[0] == "current" and ("voltage", c[1]) in files
        ]
        is_unique = name and list(names.values()).count(name) == 1
        chip = name if is_unique else entry.removeprefix("iio:")
        for kind, number in channels:
            factors = [(kind, number), *[("voltage", number)] * (kind == "current")]
            # NVIDIA's kernels name their rails in a file of their own.
            label_files = [*(f"in_{k}{n}_label" for k, n in factors), f"rail_name_{number}"]
            label = next(filter(None, (read_text(f"{folder}/{f}") for f in label_files)), "")
            shown = label or (f"{kind}{number}" if len(channels) > 1 else "")
            rate_hz = _setting(folder, (kind, number), "sampling_frequency", 0)
            sensor = Sensor(
                f"iio:{chip}/{shown}".rstrip("/"),
                ENERGY if kind == ENERGY else POWER,
                _reader(folder, {factor: files[factor] for factor in factors}),
                _SCALES[kind],
                stated_rate(rate_hz),
            )
            chip_names = (name, entry, entry.removeprefix("iio:"))
            paths = tuple(files[factor] for factor in factors)
            # An ADC's voltage and current may be of two things, and a pedometer counts energy.
            rails.append(Rail(sensor, chip_names, (label, f"{kind}{number}"), paths, kind == POWER))
    return rails


def _reader(folder: str, files: dict[_Channel, str]) -> Callable[[], float]:
    factors = [
        (path, _setting(folder, channel, "offset", 0), _setting(folder, channel, "scale", 1))
        if path.endswith("_raw")
        else (path, 0, 1)
        for channel, path in files.items()
    ]

    def read() -> float:
        product = 1.0
        for path, offset, scale in factors:
            product *= (read_number(path) + offset) * scale
        return product

    return read


def _setting(folder: str, channel: _Channel, name: str, default: float) -> float:
    """The channel's own, or one that it shares with its type, the inputs or the whole device."""
    kind, number = channel
    for prefix in (f"in_{kind}{number}_", f"in_{kind}_", "in_", ""):
        try:
            return read_number(f"{folder}/{prefix}{name}")
        except (OSError, ValueError):
            continue
    return default
