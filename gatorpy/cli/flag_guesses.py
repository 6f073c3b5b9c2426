"""Which flag was meant by one that a command does not have."""

from __future__ import annotations

from difflib import get_close_matches

# What other tools call the same thing. A command that has several of ours offers the first.
_OTHER_WORDS = {
    "from to since until start end begin range": ("--time",),
    "time timeout seconds": ("--duration",),
    "top head rows lines": ("--limit",),
    "thread": ("--tid",),
    "process name": ("--comm", "--pid"),
    "dso library module": ("--binary",),
    "rate hz frequency": ("--freq",),
    "format": ("--to", "--json"),
    "outfile": ("--output",),
}
_LIKENESS = 0.75  # two swapped letters in a word of four


def meant(typed: str, flags: list[str]) -> list[str]:
    """Returns the likely ones among `flags`. No guess is better than a wrong one."""
    name = typed.lstrip("-").lower().replace("_", "-")
    by_name = {flag[2:]: flag for flag in flags if flag.startswith("--")}
    if name in by_name:
        return [by_name[name]]
    for words, ours in _OTHER_WORDS.items():
        if name in words.split() and (found := [flag for flag in ours if flag in flags]):
            return found[:1]
    begun = [flag for one, flag in by_name.items() if len(name) > 2 and one.startswith(name)]
    return begun or [by_name[one] for one in get_close_matches(name[:80], by_name, 1, _LIKENESS)]
