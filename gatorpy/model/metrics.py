"""Which counters are cycles and instructions, and the figures that follow from them."""

from __future__ import annotations

from collections.abc import Mapping

_SPELLINGS = {"cpu-cycles": "cycles", "cpu_cycles": "cycles", "inst_retired": "instructions"}


def generic_name(event: str) -> str:
    return _SPELLINGS.get(event, event)


def ipc(counts: Mapping[str, int | None]) -> float | None:
    """Instructions per cycle, from two counters that count in the same modes."""
    known = {meaning(name): count for name, count in counts.items() if count is not None}
    for (event, modes), cycles in known.items():
        if event == "cycles" and cycles and ("instructions", modes) in known:
            return round(known["instructions", modes] / cycles, 4)
    return None


def meaning(name: str) -> tuple[str, str]:
    """Returns the generic name of an event, and which of user and kernel it counts."""
    event, _, modifiers = name.strip().lower().partition(":")
    modes = "".join(mode for mode in "uk" if mode in modifiers or not set(modifiers) & set("ukh"))
    return generic_name(event), modes
