"""RAPL's energy counters, from powercap in µJ or else from the perf `power` PMU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial

from gatorpy.errors import GatorpyError
from gatorpy.linux.files import list_directory, read_int, read_text
from gatorpy.linux.perf.pmus import read_pmus
from gatorpy.linux.sensors.sensor import (
    ENERGY,
    Meter,
    Sensor,
    in_number_order,
    pmu_counter,
    read_number,
)

# Not intel-rapl-mmio, which shows the same packages again.
_ZONE = re.compile(r"intel-rapl(:\d+)+")
_PMU_DOMAINS = {"pkg": "package", "ram": "dram", "cores": "core", "gpu": "uncore"}


def find_meter(root: str) -> Meter | None:
    zones = dict(_zones(f"{root}/sys/class/powercap"))
    is_denied = not all(os.access(f"{folder}/energy_uj", os.R_OK) for folder in zones.values())
    sensors = [] if is_denied else [_zone_sensor(zone, zones) for zone in zones]
    try:
        sensors = sensors or list(_pmu_sensors(root))
    except PermissionError:
        is_denied = True
    except OSError:
        sensors = []
    if is_denied and not sensors:
        raise GatorpyError("only root may read RAPL's energy counters.", "Run with sudo.")
    return _combined(sensors) if sensors else None


def _combined(sensors: list[Sensor]) -> Meter:
    """psys holds everything. A package holds its core and uncore, but not its dram."""

    def domains(*names: str) -> tuple[Sensor, ...]:
        return tuple(s for s in sensors if re.split("[:/]", s.name)[-1].startswith(names))

    parts = domains("psys")[:1] or domains("package", "dram") or (sensors[0],)
    others = tuple(sensor for sensor in sensors if sensor not in parts)
    return Meter("rapl" if len(parts) > 1 else parts[0].name, parts, others)


def _zones(folder: str, parent: str = "") -> Iterator[tuple[str, str]]:
    for entry in in_number_order(list_directory(folder)):
        if _ZONE.fullmatch(entry) and entry.startswith(parent):
            if os.path.exists(f"{folder}/{entry}/energy_uj"):
                yield entry, f"{folder}/{entry}"
            yield from _zones(f"{folder}/{entry}", f"{entry}:")


def _zone_sensor(zone: str, zones: dict[str, str]) -> Sensor:
    lineage = (zones.get(zone.rpartition(":")[0]), zones[zone])
    name = "/".join(read_text(f"{folder}/name") for folder in lineage if folder)
    read = partial(read_number, f"{zones[zone]}/energy_uj")
    wraps_at = read_int(f"{zones[zone]}/max_energy_range_uj")
    return Sensor(f"rapl:{name}", ENERGY, read, 1e-6, wraps_at=wraps_at)


def _pmu_sensors(root: str) -> Iterator[Sensor]:
    if not os.path.exists(f"{root}/sys/bus/event_source/devices/power"):
        return
    for pmu in (pmu for pmu in read_pmus(root) if pmu.name == "power"):
        for name, event in pmu.events.items():
            if not re.fullmatch(r"event=0x[0-9a-f]+", event.terms) or event.unit != "Joules":
                continue
            domain = name.removeprefix("energy-")
            domain = _PMU_DOMAINS.get(domain, domain)
            for package, cpu in enumerate(sorted(pmu.cpus)[: 1 if domain == "psys" else None]):
                shown = {"psys": "psys", "package": f"package-{package}"}
                title = shown.get(domain, f"package-{package}/{domain}")
                yield Sensor(f"rapl:{title}", ENERGY, pmu_counter(pmu, name, cpu), event.scale)
