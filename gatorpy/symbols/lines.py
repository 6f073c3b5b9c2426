"""Source lines and inlined functions, from DWARF."""

from __future__ import annotations

from typing import NamedTuple


class Source(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
