"""CPU lists as the kernel and its users write them, such as `0,2-3`, and lists of clusters."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from gatorpy.text.words import printable

MAX_CPU = 8191  # the largest NR_CPUS that Linux can be built with, less one


def format_clusters(cpus: list[dict[str, Any]]) -> list[str]:
    """A machine's cores, a line for each cluster."""
    clusters: dict[int, list[dict[str, Any]]] = {}
    for cpu in cpus:
        clusters.setdefault(cpu["cluster"], []).append(cpu)
    lines = []
    for members in clusters.values():
        name, capacity, pmu = (
            next((cpu[key] for cpu in members if cpu[key]), None)
            for key in ("name", "capacity", "pmu")
        )
        offline = [cpu["cpu"] for cpu in members if not cpu.get("online", True)]
        details = [
            name or "unknown core",
            capacity and f"capacity {capacity}",
            pmu and f"PMU {pmu}",
            offline and f"{name_cpus(offline)} offline",
        ]
        where = name_cpus(cpu["cpu"] for cpu in members)
        lines.append(printable(f"{where}: {', '.join(str(d) for d in details if d)}"))
    return lines


def parse_cpu_list(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"(?:cpu)?(\d{1,9})(?:-(?:cpu)?(\d{1,9}))?", part, re.IGNORECASE)
        if not match or not int(match[1]) <= int(match[2] or match[1]):
            raise ValueError(f"{part!r} is not a CPU or a range of CPUs, such as 0,2-3")
        first, last = int(match[1]), int(match[2] or match[1])
        if last > MAX_CPU:
            raise ValueError(f"there is no CPU {last}")
        cpus.update(range(first, last + 1))
    return frozenset(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(cpus):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def name_cpus(cpus: Iterable[int]) -> str:
    """`CPU 3` or `CPUs 0-1`."""
    listed = set(cpus)
    return f"CPU{'s' if len(listed) > 1 else ''} {format_cpu_list(listed)}"
