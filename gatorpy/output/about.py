"""What a page says of the capture that it shows."""

from __future__ import annotations

import time
from collections import Counter

from gatorpy.analysis.facts import Facts
from gatorpy.analysis.marks import Mark
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.weights import CLOCKS
from gatorpy.formats.text import count_of, printable
from gatorpy.output.heading import format_command

_TITLES = {"cpu": "CPU time", "blocked": "Blocked time", "energy": "Energy"}
_LAST_YEAR_S = 2**35


def about(reader: Reader, clock: Mark | None) -> list[tuple[str, str]]:
    """Headings and their values. `clock` is a reading of the wall clock."""
    facts, wall_s = reader.facts, clock.fields["realtime_ns"] // 10**9 if clock else 0
    when = 0 < wall_s < _LAST_YEAR_S and time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(wall_s))
    length_s = (
        "no_times" not in facts.notice_codes and reader.windows.between(0, reader.end_ns) / 1e9
    )
    samples = ", ".join(f"{count:,} of {event}" for event, count in reader.samples_by_event.items())
    fields = [
        ("Command", facts.workload and format_command(facts.workload.argv)),
        ("Machine", machine(facts)),
        ("Kernel", facts.host["kernel"] and f"Linux {facts.host['kernel']}"),
        ("Recorded", when),
        ("Duration", length_s and f"{length_s:.3f} s"),
        ("Scope", "the whole system" if facts.scope.value == "system" else "the workload alone"),
        ("Engine", facts.engine),
        ("Samples", samples or "none"),
        ("Stacks", facts.sampling and facts.sampling["call_graph"]),
        ("Lost", reader.lost and count_of(reader.lost, "record")),
    ]
    return [(name, printable(str(value))) for name, value in fields if value]


def machine(facts: Facts) -> str:
    cores = Counter(facts.cpus[cpu].name or "CPU" for cpu in sorted(facts.cpus))
    kinds = " + ".join(f"{count}\u00d7 {name}" for name, count in cores.items())
    parts = [*(facts.host[key] for key in ("hostname", "model", "machine")), kinds]
    return printable(", ".join(str(part) for part in parts if part))


def weight_title(weight: str, event: str | None) -> str:
    return printable(event) if weight == "cpu" and event and not is_time(event) else _TITLES[weight]


def is_time(event: str | None) -> bool:
    return (event or "").startswith(CLOCKS)
