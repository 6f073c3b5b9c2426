"""The rest of the board: the load on its GPU, NPU, memory, disks and network.

Each source is a row of `SOURCES` or `PMU_SOURCES`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from glob import escape, glob
from typing import NamedTuple

from gatorpy.linux.files import list_directory, read_int, read_text
from gatorpy.linux.perf.pmus import read_pmus
from gatorpy.linux.sensors.sensor import Sensor, in_number_order, pmu_counter

_NUMBER = r"(?P<value>\d{1,20})"
_ALONE = rf"\A{_NUMBER}\s*\Z"
_SECTOR_BYTES = 512  # whatever the disk's own
_MOST_PARTS = 16
_PROFILING = "/sys/bus/platform/drivers/pan[ft]*/*/profiling"
PROFILING_IS_OFF = f"a Mali counts it only after 1 is written to {_PROFILING}."


class Source(NamedTuple):
    path: str  # its * is the device
    name: str  # of each sensor, with the {device} and the {part}
    quantity: str
    pattern: str = _ALONE  # has the value, and the part if one file has several
    scale: float = 1.0
    needs: str = ""  # a file beside it
    is_private: bool = False  # it reveals other people's work, so it needs the whole system


def _field(index: int) -> str:
    return rf"\A\s*(?:\d+\s+){{{index}}}{_NUMBER}"


_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Loop devices and bridges have no `device`, and their bytes are counted again below them.
_DISK = partial(Source, "sys/block/*/stat", scale=_SECTOR_BYTES, needs="device", is_private=True)
_NET = partial(Source, quantity="network", needs="../device", is_private=True)
# fmt: off
SOURCES = (
    Source("sys/class/devfreq/*/cur_freq", "{device}", "device_frequency", scale=1e-3),
    # Rockchip's kernels. Their NPU's devfreq always says 100, so it has a row of its own.
    Source("sys/class/devfreq/*/load", "{device}", "load", rf"\A{_NUMBER}@\d+Hz"),
    Source("sys/kernel/debug/rknpu/load", "NPU {part}", "load",
           r"(?:(?P<part>Core\d): *|load: *)(?P<value>\d{0,3})%"),
    Source("sys/class/devfreq/*/device/load", "{device}", "load", scale=0.1),  # a Jetson's GPU
    Source("sys/bus/platform/drivers/v3d/*/gpu_stats", "v3d {part}", "busy",
           rf"(?m)^(?P<part>bin|render|tfu|csd)\t\d+\t\d+\t{_NUMBER}", 1e-9),
    Source("proc/pressure/*", "{device} pressure", "stall", rf"\Asome .* total={_NUMBER}", 1e-6),
    Source("proc/vmstat", "swapped {part}", "swap", rf"(?m)^pswp(?P<part>in|out) {_NUMBER}",
           _PAGE_BYTES),
    _DISK("{device} read", "disk", _field(2)),
    _DISK("{device} written", "disk", _field(6)),
    _NET("sys/class/net/*/statistics/rx_bytes", "{device} received"),
    _NET("sys/class/net/*/statistics/tx_bytes", "{device} sent"),
)
# fmt: on


class PmuSource(NamedTuple):
    pmu: str
    event: str
    name: str
    size: int = 1  # of what it counts, in bytes
    chip: str = "*"  # the PMU's `identifier`
    config1: int = 0


_EVERY_MASTER = 0xFFFF << 16  # an i.MX's `axi_mask`
PMU_SOURCES = (
    PmuSource("rockchip_ddr", "read-bytes", "DDR read"),
    PmuSource("rockchip_ddr", "write-bytes", "DDR written"),
    PmuSource("meson_ddr_bw", "total_rw_bytes", "DDR read and written"),
    PmuSource("imx8_ddr0", "read-cycles", "DDR read", 16, "i.MX8M[MQ]"),
    PmuSource("imx8_ddr0", "write-cycles", "DDR written", 16, "i.MX8M[MQ]"),
    PmuSource("imx8_ddr0", "read-cycles", "DDR read", 8, "i.MX8MN"),
    PmuSource("imx8_ddr0", "write-cycles", "DDR written", 8, "i.MX8MN"),
    PmuSource("imx8_ddr0", "axid-read", "DDR read", 1, "i.MX8MP", _EVERY_MASTER),
    PmuSource("imx8_ddr0", "axid-write", "DDR written", 1, "i.MX8MP", _EVERY_MASTER),
)
_UNTRUE_LOADS = "*/devfreq/*npu/load"


def find_devices(root: str, with_private: bool) -> list[Sensor]:
    sources = [source for source in SOURCES if with_private or not source.is_private]
    found = [sensor for source in sources for sensor in _sensors(root, source)]
    return found + list(_bandwidths(root) if with_private else ())


def further_settings(root: str) -> Iterator[str]:
    """Says what is here that a setting, or more rights, would add."""
    if any(read_int(path) == 0 for path in glob(escape(root) + _PROFILING)):
        yield f"For each process's GPU time: {PROFILING_IS_OFF}"
    has_npu = glob(f"{escape(root)}/sys/class/devfreq/*npu")
    if has_npu and not os.access(f"{root}/sys/kernel/debug/rknpu/load", os.R_OK):
        yield "For the NPU's load: mount debugfs, and use sudo."
    if os.path.exists(f"{root}/proc/vmstat") and not read_text(f"{root}/proc/pressure/memory"):
        yield "For the pressure on memory, disks and CPUs: boot with psi=1."


def _sensors(root: str, source: Source) -> Iterator[Sensor]:
    before, _, after = f"{root}/{source.path}".rpartition("*")
    names = in_number_order(list_directory(before)) if "*" in source.path else [""]
    for device in names:
        path = f"{before}{device}{after}" if device else f"{root}/{source.path}"
        is_there = os.path.exists(path) and os.path.exists(
            f"{os.path.dirname(path)}/{source.needs}"
        )
        if not is_there or fnmatchcase(path, _UNTRUE_LOADS):
            continue
        if source.quantity == "swap" and "\n" not in read_text(f"{root}/proc/swaps"):
            continue
        parts = list(_values(read_text(path), source.pattern))[:_MOST_PARTS]
        # One that has no value is kept only if `doctor` can name it, and so say what is wrong.
        for part in parts or [""] * (source.quantity in ("load", "busy")):
            name = source.name.format(device=device, part=part).strip()
            yield Sensor(name, source.quantity, partial(_read, path, source, part), source.scale)


def _values(text: str, pattern: str) -> dict[str, int]:
    found = (match.groupdict("") for match in re.finditer(pattern, text))
    return {one.get("part", ""): int(one["value"] or 0) for one in found}


def _read(path: str, source: Source, part: str) -> float:
    with open(path, "rb", buffering=0) as file:
        values = _values(file.read(1 << 16).decode(errors="replace"), source.pattern)
    if part not in values or (source.quantity == "load" and values[part] * source.scale > 100):
        raise ValueError("its file is not in the form that its driver is known to write")
    return values[part]


def _bandwidths(root: str) -> Iterator[Sensor]:
    there = list_directory(f"{root}/sys/bus/event_source/devices")
    if rows := [row for row in PMU_SOURCES if row.pmu in there]:
        pmus = {pmu.name: pmu for pmu in read_pmus(root)}
        for row in rows:
            with suppress(OSError, KeyError, ValueError):
                if fnmatchcase(read_text(f"{(pmu := pmus[row.pmu]).path}/identifier"), row.chip):
                    read = pmu_counter(pmu, row.event, min(pmu.cpus), row.config1)
                    yield Sensor(row.name, "bandwidth", read, row.size)
