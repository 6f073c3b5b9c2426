"""The columns of counts and metrics, for rows of code."""

from __future__ import annotations

from collections.abc import Sequence

from gatorpy.commands.report.fields import Fields, TableField, number
from gatorpy.model.metrics import METRICS, format_value, meaning
from gatorpy.text.columns import Column, whole
from gatorpy.text.names import cut

_BLURRED = (
    "~ marks a ratio that is blurred with other code, which alternates with it faster than the"
    " samples. record --sample-each avoids that."
)
_BESIDE_SHARES = 2  # columns, besides IPC
_LONGEST_TITLE = 32


def count_names(rows: Sequence[Fields], weight: str | None) -> tuple[list[str], list[str]]:
    """Returns the few metrics or events that go beside a row's shares, and the others."""
    present = {name for row in rows for name in row.get("metrics", ())}
    metrics = [name for name in METRICS if name in present]
    counted = (name for row in rows for name, n in row.get("counts", {}).items() if n is not None)
    used = {event for name in metrics for one in METRICS[name].formulas for event in one.events}
    events = [n for n in dict.fromkeys(counted) if n != weight and meaning(n)[0] not in used]
    names, first = metrics + events, ("ipc" in metrics) + _BESIDE_SHARES
    return names[:first], names[first:]


def count_fields(
    rows: Sequence[Fields], weight: str | None
) -> tuple[list[TableField], list[TableField]]:
    beside, others = count_names(rows, weight)
    return list(map(count_field, beside)), list(map(count_field, others))


def count_field(name: str) -> TableField:
    if name not in METRICS:
        return number(cut(name, _LONGEST_TITLE), whole, "counts", name)

    def shown(row: Fields) -> str | None:
        value = row.get("metrics", {}).get(name)
        return None if value is None else "~" * bool(row["blurred"]) + format_value(name, value)

    title = "IPC" if name == "ipc" else name.replace("_cache", "").removesuffix("_cycles")
    return TableField(Column(title), shown, str)


def blur_note(rows: Sequence[Fields]) -> str | None:
    return _BLURRED if any(row.get("blurred") for row in rows) else None
