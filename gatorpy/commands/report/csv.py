"""Rows as CSV that is safe to open in a spreadsheet, and to print."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gatorpy.text.words import printable

# A cell begins a text, and where the locale splits at semicolons, follows each of those too.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def format_csv(rows: Iterable[dict[str, Any]], empty: Iterable[str] = ()) -> Iterator[str]:
    """A header, which is `empty` if there are no rows, and a line for each row. A map becomes
    columns such as `counts.cycles`, a list is JSON, and what was not measured is left empty."""
    flat = [dict(_flattened(row, "")) for row in rows]
    families: dict[str, dict[str, None]] = {}  # so that a map's columns stay together
    for row in flat:
        for name in row:
            families.setdefault(name.partition(".")[0], {})[name] = None
    names = [n for key, own in families.items() for n in own if n != key or len(own) == 1]
    yield csv_line(names or empty)
    for row in flat:
        yield csv_line(map(row.get, names))


def csv_line(values: Iterable[object]) -> str:
    return ",".join(map(_cell, values))


def _flattened(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    text = _FORMULA.sub("'", printable(value if isinstance(value, str) else json.dumps(value)))
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;]', text) else text
