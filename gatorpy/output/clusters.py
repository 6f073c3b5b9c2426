"""A machine's cores, a line for each cluster."""

from __future__ import annotations

from typing import Any

from gatorpy.formats.cpu_list import name_cpus
from gatorpy.formats.text import printable


def format_clusters(cpus: list[dict[str, Any]]) -> list[str]:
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
