"""A query's rows as a table, as CSV and as JSON."""

from __future__ import annotations

import datetime
import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from gatorpy.commands.query.tables import View
from gatorpy.commands.report.csv import csv_line
from gatorpy.text.columns import MISSING, Column, format_table


def names(reader: Any) -> list[str]:
    seen, found = Counter[str](), []
    for name in reader.schema.names:
        found.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def as_json(reader: Any) -> Iterator[str]:
    keys, separator = names(reader), " "
    yield '{"rows": ['
    for row in _values(reader):
        yield separator + json.dumps(dict(zip(keys, row, strict=True)))
        separator = ","
    yield "]}"


def as_csv(reader: Any) -> Iterator[str]:
    yield csv_line(names(reader))
    yield from map(csv_line, _values(reader))


def as_table(reader: Any, limit: int, width: int | None) -> list[str]:
    rows = list(islice(_values(reader), limit + 1 if limit else None))
    shown = rows[: limit or None]
    columns = [
        Column(name, is_text=any(isinstance(row[place], str | list | dict) for row in shown))
        for place, name in enumerate(names(reader))
    ]
    lines = format_table(columns, [list(map(_cell, row)) for row in shown], width)
    return lines + ["... and more rows; see them with --limit 0"] * (len(rows) > len(shown))


def describe(views: dict[str, View], width: int) -> Iterator[str]:
    for name, view in views.items():
        yield f"{name}: a row is {view.purpose}"
        yield from textwrap.wrap(", ".join(view.columns), width, initial_indent="    ",
                                 subsequent_indent="    ")  # fmt: skip


def _values(reader: Any) -> Iterator[tuple[Any, ...]]:
    for batch in reader:
        columns = (one.to_pylist(maps_as_pydicts="lossy") for one in batch.columns)
        yield from zip(*(map(_plain, values) for values in columns), strict=True)


def _plain(value: Any) -> Any:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case list():
            return list(map(_plain, value))
        case dict():
            return {str(key): _plain(one) for key, one in value.items()}
        case datetime.date() | datetime.time():
            return value.isoformat()
        case _:
            return value.hex() if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.1 or not value else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return (
        MISSING if value is None else json.dumps(value) if isinstance(value, dict) else str(value)
    )
