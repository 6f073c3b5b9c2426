"""CPU lists as the kernel and its users write them: `0,2-3`."""

from __future__ import annotations

import re
from collections.abc import Iterable

MAX_CPU = 8191  # the largest NR_CPUS that Linux can be built with, less one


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
