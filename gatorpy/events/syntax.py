"""Splits an event list, such as `cycles, {a,b}:u, pmu/x=1,y=2/`, into groups of names."""

from __future__ import annotations

import re

from gatorpy.errors import UsageError

# Commas separate names, except between a PMU's slashes. A breakpoint's slash has no partner.
_NAME = r"\s*mem\s*:[^,{}]*|[^,{}/]*/[^/{}]*/[^,{}]*|[^,{}]+"
_PIECE = re.compile(rf"\s*\{{([^{{}}]*)\}}\s*(?::?\s*([a-z]+))?\s*|({_NAME})|,", re.IGNORECASE)


def split_events(text: str) -> list[str | list[str]]:
    """A list for each `{group}`, and each other name on its own."""
    groups: list[str | list[str]] = []
    position = 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        if not piece:
            raise UsageError(
                f"the braces in {text!r} don't pair up.", "Write a group as {cycles,instructions}."
            )
        position = piece.end()
        members, modifiers, name = piece.groups()
        if members is not None:
            groups.append([_with_modifiers(str(m), modifiers or "") for m in split_events(members)])
        elif name and name.strip():
            groups.append(name.strip())
    if not groups:
        raise UsageError("an event list is empty.", "Name an event; `gatorpy list` shows them.")
    return groups


def _with_modifiers(name: str, modifiers: str) -> str:
    if not modifiers or re.search(r"[:/][ukp]+$|/$", name, re.IGNORECASE):
        return name + modifiers
    return f"{name}:{modifiers}"
