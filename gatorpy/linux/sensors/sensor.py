"""What every source gives. `Sensor` is also the interface for other packages' sources."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gatorpy.formats.kernel.perf_abi import TIMES, Attr
from gatorpy.frozen import frozen

if TYPE_CHECKING:
    from gatorpy.linux.perf.pmus import Pmu

POWER, ENERGY = "power", "energy"
UNITS = {
    POWER: "W",
    ENERGY: "J",
    "temperature": "C",
    "cooling_state": None,
    "frequency_cap": "kHz",
    "device_frequency": "kHz",
    "memory": "B",
    "disk": "B",
    "network": "B",
    "swap": "B",
    "bandwidth": "B",
    "load": "%",
    "busy": "s",
    "stall": "s",
    "throttled": "s",
    "steal": "s",
}
_SLOWEST_HZ, _FASTEST_HZ = 1e-3, 1e9


@dataclass(frozen=True)  # public, so other packages' frozen dataclasses may derive from it
class Sensor:
    name: str
    quantity: str  # a key of UNITS
    read: Callable[[], float]  # may block; raises where the reading fails
    scale: float = 1.0  # from what `read` returns to the quantity's unit
    rate_hz: float | None = None  # its own, where that is known
    wraps_at: float | None = None  # for a counter, before scaling
    normal: float | None = None  # for a sensor of throttling, its value when there is none


@frozen
class Rail:
    """A sensor of power or energy that the kernel offers."""

    sensor: Sensor
    chip: tuple[str, ...]  # the names of its device
    labels: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # the files that it reads
    is_automatic: bool = True  # false if it is unlikely to feed the CPUs


@frozen
class Meter:
    """What `--sensor` chose."""

    name: str
    parts: tuple[Sensor, ...]  # known to be disjoint, so that their sum is the total
    others: tuple[Sensor, ...] = ()  # recorded, and never added to anything
    remark: str | None = None
    pace: Callable[[], str | None] = field(default=lambda: None)  # says how fast it really was


def read_number(path: str) -> float:
    fd = os.open(path, os.O_RDONLY)
    try:
        return float(os.read(fd, 64))
    finally:
        os.close(fd)


def pmu_counter(pmu: Pmu, event: str, cpu: int, config1: int = 0) -> Callable[[], float]:
    """Opens an uncore event, which stays open until we exit. The kernel extends it to 64 bits."""
    # Only here, since `Sensor` is imported on any system.
    from gatorpy.linux.perf.perf_event import ANY, PerfEvent

    code = int(pmu.events[event].terms.removeprefix("event="), 0)
    counter = PerfEvent(Attr(pmu.type, code, read_format=TIMES, config1=config1), ANY, cpu)

    def read() -> float:
        if (count := counter.read_count()).running_ns < 0.99 * count.enabled_ns:
            raise ValueError("other events have taken its PMU's counters")
        return count.value

    return read


def stated_rate(rate_hz: float) -> float | None:
    """Returns a chip's rate, or None if it is implausible. The default rate is then used."""
    return rate_hz if _SLOWEST_HZ <= rate_hz <= _FASTEST_HZ else None


def product_of(first: str, second: str) -> Callable[[], float]:
    return lambda: read_number(first) * read_number(second)


def in_number_order(names: list[str]) -> list[str]:
    """hwmon2 before hwmon10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(9), name))
