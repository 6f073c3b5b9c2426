"""What a process has used so far: memory, page faults and the GPU; and whom the OOM killer took."""

from __future__ import annotations

import os
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gatorpy.linux.files import list_directory, read_bytes, read_text

_SIZES = re.compile(rb"\nVmHWM:\s*(\d{1,15}) kB\nVmRSS:\s*(\d{1,15}) kB")
_FAULTS = re.compile(rb" \S(?: \S+){6} (\d{1,19}) \S+ (\d{1,19}) ")  # in stat, after the name
_DRM_FIELD = re.compile(r"(?m)^drm-([^\s:]+):[ \t]*(\S+)[ \t]*(\w*)")
_BYTES = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
_VICTIM = re.compile(rb"(?m)^[^;\n]*;[^\n]*?: Killed process (\d{1,9}) \(([^\n]*)\) total-vm")
_MOST_DESCRIPTORS = 1024


class Memory(NamedTuple):
    rss_bytes: int
    peak_rss_bytes: int
    minor_faults: int
    major_faults: int


def parse_memory(status: bytes, stat: bytes) -> Memory | None:
    sizes, faults = _SIZES.search(status), _FAULTS.match(stat.rpartition(b")")[2])
    if not (sizes and faults):  # as once it has exited
        return None
    return Memory(int(sizes[2]) << 10, int(sizes[1]) << 10, int(faults[1]), int(faults[2]))


def read_memory(pid: int) -> Memory | None:
    return parse_memory(read_bytes(f"/proc/{pid}/status"), read_bytes(f"/proc/{pid}/stat"))


class GpuClient(NamedTuple):
    """One opening of a DRM device, which several descriptors and processes can share."""

    driver: str
    key: tuple[str, ...]
    engines_ns: Counter[str]  # each divided by how many engines of its kind there are
    resident_bytes: int


def parse_fdinfo(text: str) -> GpuClient | None:
    """Reads the keys of the kernel's drm-usage-stats."""
    fields = {key: (value, unit) for key, value, unit in _DRM_FIELD.findall(text)}
    if not {"driver", "client-id"} <= fields.keys():
        return None
    numbers = {k: (int(n), u) for k, (n, u) in fields.items() if re.fullmatch(r"[0-9]{1,18}", n)}
    engines, regions = Counter[str](), dict[str, int]()
    for key, (number, unit) in numbers.items():
        kind, _, name = key.partition("-")
        if kind == "engine" and unit == "ns":
            engines[name] = number // (numbers.get(f"engine-capacity-{name}", (1,))[0] or 1)
        elif kind in ("resident", "memory"):  # the second is amdgpu's older name for the first
            regions[name] = min(number * _BYTES.get(unit, 0), 1 << 50)
    identity = tuple(fields.get(name, ("",))[0] for name in ("driver", "pdev", "client-id"))
    return GpuClient(identity[0], identity, engines, sum(regions.values()))


def has_gpu(root: str) -> bool:
    return any(os.path.isdir(f"{root}/dev/{name}") for name in ("dri", "accel"))


def gpu_descriptors(root: str, pid: int) -> list[str]:
    """Returns the fdinfo files of a process's DRM devices."""
    found = []
    for fd in list_directory(f"{root}/proc/{pid}/fd")[:_MOST_DESCRIPTORS]:
        with suppress(OSError):
            if os.readlink(f"{root}/proc/{pid}/fd/{fd}").startswith(("/dev/dri/", "/dev/accel/")):
                found.append(f"{root}/proc/{pid}/fdinfo/{fd}")
    return found


def oom_kills(root: str) -> int:
    found = re.search(r"\noom_kill (\d{1,9})", read_text(f"{root}/proc/vmstat"))
    return int(found[1]) if found else 0


def last_oom_victims(count: int) -> list[tuple[int, bytes]]:
    """Returns their pids and names from the kernel's log, which usually needs root."""
    victims: list[tuple[int, bytes]] = []
    with suppress(OSError), open(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as log:
        while line := log.read(8192):
            victims += [(int(pid), name) for pid, name in _VICTIM.findall(line)]
    return victims[-count:]
