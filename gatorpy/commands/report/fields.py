"""A report's rows as tables: which fields go in which, so that each fits the width."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from gatorpy.frozen import frozen
from gatorpy.model.rows import Report
from gatorpy.text.columns import GAP, MISSING, Column, format_table, percent, seconds, whole
from gatorpy.text.names import text_width
from gatorpy.text.words import printable

Fields = Mapping[str, Any]  # a row of any kind, whose fields a table looks up by name
_ROOM_FOR_NAME, _ROOM_FOR_TEXT = 26, 12


@frozen
class TableField:
    column: Column
    value: Callable[[Fields], Any]
    show: Callable[[Any], str]
    is_spare: bool = False  # left out where the others need its room

    def cell(self, row: Fields) -> str:
        value = self.value(row)
        return MISSING * bool(self.column.title) if value is None else self.show(value)


def number(
    title: str, show: Callable[[Any], str], *keys: str, is_spare: bool = False
) -> TableField:
    """`keys` lead to the value, through any maps."""
    return TableField(Column(title), lambda row: _at(row, keys), show, is_spare)


def text(title: str, *keys: str) -> TableField:
    return TableField(Column(title, is_text=True), lambda row: _at(row, keys), str)


def share(title: str, name: str) -> list[TableField]:
    error = TableField(Column(""), lambda row: margin(row, name), str)
    return [number(title, percent, f"{name}_pct"), error]


def margin(row: Fields, name: str) -> str | None:
    """The wider side of a share's interval, in points."""
    if row.get(f"{name}_low_pct") is None:
        return None
    value = row[f"{name}_pct"]
    points = max(value - row[f"{name}_low_pct"], row[f"{name}_high_pct"] - value, 0.1)
    return f"±{points:.{int(points < 9.95)}f}"


def file_name(path: str) -> str:
    return posixpath.basename(path) or path


def amount(value: float) -> str:
    return f"{value:,.3f}"


def _function(row: Fields) -> str:
    remark = " (inlined)" if row.get("inlined") else " (recursive)" * row.get("recursive", False)
    return f"{row.get('indent', '')}{row['function']}{remark}"


SAMPLES = number("Samples", whole, "samples", is_spare=True)
FUNCTION = TableField(Column("Function", is_text=True, is_name=True), _function, str)
BINARY = TableField(
    Column("Binary", is_text=True), lambda row: row["binary"], file_name, is_spare=True
)
RUNNING, BLOCKED = (number(f"{t} s", seconds, f"{t.lower()}_s") for t in ("Running", "Blocked"))


def energy_fields(report: Report, joules: str = "joules") -> list[TableField]:
    mark = "Est. " if report.get("energy", {}).get("source") == "estimated" else ""
    return [number(f"{mark}Joules", amount, joules), number(f"{mark}Watts", amount, "watts")]


def one_table(fields: Sequence[TableField], rows: Sequence[Fields], width: int | None) -> list[str]:
    """Spare fields give way, the first of them first."""
    fields, cells = measured(fields, rows), _Cells(rows, width)
    for spare in [field for field in fields if field.is_spare]:
        if cells.fit(fields):
            break
        fields.remove(spare)
    return cells.table(fields)


def tables(
    before: Sequence[TableField],
    groups: Sequence[Sequence[TableField]],
    after: Sequence[TableField],
    rows: Sequence[Fields],
    width: int | None,
) -> list[str]:
    """Splits fields over as many tables as it takes, each with `before` and `after`. A group shares
    a table with the previous one only if all of it fits there."""
    before, after = measured(before, rows), measured(after, rows)
    packed, cells = list[list[TableField]](), _Cells(rows, width)
    for group in filter(None, (measured(group, rows) for group in groups)):
        if not (packed and cells.fit([*before, *packed[-1], *group, *after])):
            packed.append([])
        for field in group:
            if packed[-1] and not cells.fit([*before, *packed[-1], field, *after]):
                packed.append([])
            packed[-1].append(field)
    lines: list[str] = []
    for some in packed:
        known = [row for row in rows if any(field.value(row) is not None for field in some)]
        lines += ["", *(_Cells(known, width) if lines else cells).table([*before, *some, *after])]
    return lines[1:]


def measured(fields: Sequence[TableField], rows: Sequence[Fields]) -> list[TableField]:
    """A column with nothing measured in it is left out; the warnings say why."""
    return [field for field in fields if any(field.value(row) is not None for row in rows)]


class _Cells:
    """Works out each field's text once, however many layouts are tried."""

    def __init__(self, rows: Sequence[Fields], width: int | None) -> None:
        self._rows, self._width = rows, width
        self._of = cache(lambda field: list(map(field.cell, rows)))
        self._room = cache(self._measure)

    def fit(self, fields: Sequence[TableField]) -> bool:
        gaps = len(GAP) * (len(fields) - 1)
        return not self._width or sum(map(self._room, fields)) + gaps <= self._width

    def table(self, fields: Sequence[TableField]) -> list[str]:
        cells = list(zip(*map(self._of, fields), strict=True))
        return format_table([field.column for field in fields], cells, self._width)

    def _measure(self, field: TableField) -> int:
        column = field.column
        widest = max(text_width(printable(cell)) for cell in {column.title, *self._of(field)})
        if column.is_name:
            indent = max((len(row.get("indent", "")) for row in self._rows), default=0)
            return min(widest, _ROOM_FOR_NAME + indent)
        return min(widest, _ROOM_FOR_TEXT) if column.is_text else widest


def _at(row: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        row = row.get(key) if row else None
    return row
