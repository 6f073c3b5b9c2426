"""Aligned text tables. Every cell is made printable, since most come from a capture."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from gatorpy.formats.text import printable

MISSING = "-"
_GAP = "  "
_NARROWEST = 16


@dataclass(frozen=True)
class Column:
    title: str
    is_text: bool = False  # text is set to the left, and may be shortened; numbers never are


def format_table(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int | None = None
) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in ([c.title for c in columns], *rows)]
    widths = [max(_width(row[index]) for row in cells) for index in range(len(columns))]
    texts = [index for index, column in enumerate(columns) if column.is_text]
    while width and texts and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] = min(widths[widest] - 1, width)
    return [_GAP.join(map(_fit, row, widths, columns)).rstrip() for row in cells]


def whole(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%"


def seconds(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def _fit(cell: str, width: int, column: Column) -> str:
    if _width(cell) > width:  # from the middle: both ends of a name tell it from its neighbours
        head, tail = cell[: (width - 3) // 2], cell[-((width - 2) // 2) :]
        while _width(head + tail) > width - 3:
            head, tail = head[:-1], tail[1:]
        cell = f"{head}...{tail}"
    padding = " " * (width - _width(cell))
    return cell + padding if column.is_text else padding + cell


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
