"""What a page says of the capture that it shows."""

from __future__ import annotations

import time
from collections import Counter

from gatorpy.read.metadata import CLOCKS, Metadata
from gatorpy.read.reader import Reader
from gatorpy.text.words import count_of, format_command, printable

_TITLES = {"cpu": "CPU time", "blocked": "Blocked time", "energy": "Energy"}
_LAST_YEAR_S = 2**35


def about(reader: Reader) -> list[tuple[str, str]]:
    """Returns headings and their values."""
    clock = reader.first_clock
    meta, wall_s = reader.meta, clock.realtime_ns // 10**9 if clock else 0
    when = 0 < wall_s < _LAST_YEAR_S and time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(wall_s))
    length_s = (
        "no_times" not in meta.notice_codes and reader.windows.between(0, reader.end_ns) / 1e9
    )
    samples = ", ".join(f"{count:,} of {event}" for event, count in reader.samples_by_event.items())
    fields = [
        ("Command", meta.workload and format_command(meta.workload.argv)),
        ("Machine", machine(meta)),
        ("Kernel", meta.host["kernel"] and f"Linux {meta.host['kernel']}"),
        ("Recorded", when),
        ("Duration", length_s and f"{length_s:.3f} s"),
        ("Scope", "the whole system" if meta.scope.value == "system" else "the workload alone"),
        ("Engine", meta.engine),
        ("Samples", samples or "none"),
        ("Stacks", meta.sampling and meta.sampling["call_graph"]),
        ("Lost", reader.lost and count_of(reader.lost, "record")),
    ]
    return [(name, printable(str(value))) for name, value in fields if value]


def machine(meta: Metadata) -> str:
    cores = Counter(meta.cpus[cpu].name or "CPU" for cpu in sorted(meta.cpus))
    kinds = " + ".join(f"{count}\u00d7 {name}" for name, count in cores.items())
    parts = [*(meta.host[key] for key in ("hostname", "model", "machine")), kinds]
    return printable(", ".join(str(part) for part in parts if part))


def weight_title(weight: str, event: str | None) -> str:
    return printable(event) if weight == "cpu" and event and not is_time(event) else _TITLES[weight]


def is_time(event: str | None) -> bool:
    return (event or "").startswith(CLOCKS)
