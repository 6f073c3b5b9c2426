"""Aligned text tables. Every cell is made printable, since most come from a capture."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence

from gatorpy.frozen import frozen
from gatorpy.text.names import cut, shorten, text_width
from gatorpy.text.words import printable

MISSING = "-"
GAP = "  "
_LEAST = 8
_AROUND_A_NAME = re.compile(r"( *)(.*?)( \((?:inlined|recursive)\))?$")


@frozen
class Column:
    title: str
    is_text: bool = False  # text is set to the left, and may be shortened; numbers never are
    is_name: bool = False  # of a function: it is shortened by its parts, and after other text


def table_width(wide: bool = False) -> int | None:
    """The terminal's, or COLUMNS, or else 80."""
    return None if wide else shutil.get_terminal_size().columns


def format_table(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], width: int | None = None
) -> list[str]:
    by_column = list(zip([column.title for column in columns], *rows, strict=True))
    shown = [{cell: printable(cell) for cell in set(cells)} for cells in by_column]
    widths = [max(map(text_width, own.values())) for own in shown]
    texts = [index for index, column in enumerate(columns) if column.is_text]
    if width:
        widths = [
            min(own, max(width, _LEAST)) if n in texts else own for n, own in enumerate(widths)
        ]
    while width and sum(widths) + len(GAP) * (len(widths) - 1) > width:
        if not (loose := [n for n in texts if widths[n] > max(_LEAST, len(columns[n].title))]):
            break
        widths[max(loose, key=lambda n: widths[n] / (1 + 2 * columns[n].is_name))] -= 1
    fitted = []
    for cells, own, room, column in zip(by_column, shown, widths, columns, strict=True):
        padded = {cell: _fit(text, room, column) for cell, text in own.items()}
        fitted.append([padded[cell] for cell in cells])
    return [GAP.join(row).rstrip() for row in zip(*fitted, strict=True)]


def whole(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%"


def seconds(value: float | None) -> str:
    return MISSING if value is None else f"{value:.3f}"


def _fit(cell: str, width: int, column: Column) -> str:
    if text_width(cell) > width:
        cell = (_shorten_name if column.is_name else cut)(cell, width)
    padding = " " * (width - text_width(cell))
    return cell + padding if column.is_text else padding + cell


def _shorten_name(cell: str, width: int) -> str:
    """Keeps what is around the name: a tree's indent before it, and a remark after it."""
    before, name, after = _AROUND_A_NAME.findall(cell)[0]
    room = width - len(before) - len(after)
    return before + shorten(name, room) + after if room >= _LEAST else cut(cell, width)
