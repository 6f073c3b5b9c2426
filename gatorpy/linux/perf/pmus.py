"""The PMUs that sysfs describes, with their events and the layout of their configs."""

from __future__ import annotations

import math
import os
from dataclasses import field
from functools import cached_property

from gatorpy.frozen import frozen
from gatorpy.linux.files import list_directory, read_cpus, read_int, read_text


@frozen
class PmuEvent:
    terms: str  # as in `event=0x11,umask=1`
    scale: float = 1.0
    unit: str = ""


@frozen
class Pmu:
    name: str
    type: int
    is_core: bool = False
    # The CPUs that it serves or, outside the cores, those that read it. Empty for all.
    cpus: frozenset[int] = frozenset()
    path: str = field(default="", compare=False)

    @property
    def is_uncore(self) -> bool:
        return bool(self.cpus) and not self.is_core

    # Read when asked for: a server has thousands of these files, and most runs need none.
    @cached_property
    def events(self) -> dict[str, PmuEvent]:
        folder = f"{self.path}/events"
        return {
            name: PmuEvent(
                read_text(f"{folder}/{name}"),
                _scale(f"{folder}/{name}.scale"),
                read_text(f"{folder}/{name}.unit"),
            )
            for name in list_directory(folder)
            if not name.endswith((".scale", ".unit", ".per-pkg", ".snapshot"))
        }

    @cached_property
    def formats(self) -> dict[str, str]:
        """Returns the bits that each term sets, as in `config:0-7,32-35`."""
        folder = f"{self.path}/format"
        return {name: read_text(f"{folder}/{name}") for name in list_directory(folder)}

    @cached_property
    def max_precise(self) -> int | None:
        return read_int(f"{self.path}/caps/max_precise")


def _scale(path: str) -> float:
    """NaN where the driver's file makes no sense, so that only that event is refused."""
    try:
        return float(read_text(path) or 1)
    except ValueError:
        return math.nan


def read_pmus(root: str = "") -> tuple[Pmu, ...]:
    pmus = []
    folder = f"{root}/sys/bus/event_source/devices"
    for name in list_directory(folder):
        path = f"{folder}/{name}"
        number = read_int(f"{path}/type")
        if number is not None:
            is_core = name == "cpu" or os.path.exists(f"{path}/cpus")
            cpus = read_cpus(f"{path}/cpus" if is_core else f"{path}/cpumask")
            pmus.append(Pmu(name, number, is_core, cpus, path))
    return tuple(pmus)
