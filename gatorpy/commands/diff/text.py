"""`gatorpy diff` as text."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Callable

from gatorpy.commands.report.count_fields import blur_note, count_fields
from gatorpy.commands.report.fields import file_name
from gatorpy.model.rows import Json
from gatorpy.text.columns import MISSING, Column, format_table, percent
from gatorpy.text.names import cut
from gatorpy.text.words import count_of, printable

_SIDES = ("before", "after")
_PROSE_WIDTH = 80
_MOST_TOTALS = 10
_LEAST_SHOWN_PCT = 1
_WIDEST_PCT = 999
_SUMMARIES = {
    "more": "more than noise explains",
    "less": "more than noise explains",
    "drift": "but no row stands out, so it may be the machine",
    "noise": "which is within noise",
    "unknown": "but too much may be missing to tell",
}


def _line(row: Json) -> str:
    return f"{file_name(row['file'] or '?')}:{row['line']}" if row["line"] else MISSING


def _field(key: str) -> Callable[[Json], str]:
    return lambda row: MISSING if row[key] is None else str(row[key])


_FUNCTION = (Column("Function", is_text=True, is_name=True), _field("function"))
_BINARY = (Column("Binary", is_text=True), lambda row: file_name(row["binary"] or "?"))
_HEADINGS: dict[str, list[tuple[Column, Callable[[Json], str]]]] = {
    "function": [_FUNCTION, _BINARY],
    "binary": [(Column("Binary", is_text=True), _field("binary"))],
    "line": [(Column("Line", is_text=True), _line), _FUNCTION],
    "thread": [(Column("Thread", is_text=True), _field("name"))],
    "process": [(Column("Process", is_text=True), _field("name"))],
    "cgroup": [(Column("Cgroup", is_text=True), _field("name"))],
    "cpu": [(Column("CPU"), _field("cpu"))],
    "cluster": [(Column("Cluster"), _field("cluster")), (Column("Core", True), _field("name"))],
}


def format_diff(diff: Json, limit: int, width: int | None) -> list[str]:
    """Returns the lines to print. With a `limit`, small unchanged rows are left out too."""
    rows = [row for row in diff["rows"] if any(row[side]["self_cost"] for side in _SIDES)]
    shown = [row for row in rows if row["changed"] or not limit or _is_large(row)][: limit or None]
    lines = [*(_describe(diff, side, width) for side in _SIDES), *_prose(summary(diff))]
    if shown:
        lines += ["", *_table(diff, shown, "self", width), *_counts(diff, shown, width)]
    if len(rows) > len(shown):
        lines.append(f"... and {count_of(len(rows) - len(shown), 'more row')}; see --limit 0")
    if callers := _callers(diff):
        most = min(limit, _MOST_TOTALS) or len(callers)
        lines += ["", "With their callees:", *_table(diff, callers[:most], "total", width)]
        lines += [f"... and {count_of(len(callers) - most, 'more row')}"] * (len(callers) > most)
    closing = [*_prose(_elapsed(diff))]
    closing += _prose(_assumptions(diff)) if diff["change_pct"] is not None else []
    return lines + ["", *closing] * bool(closing)


def summary(diff: Json) -> str:
    if diff["change_pct"] is None:
        return "Costs can't be compared."
    change = f"{diff['change_pct']:+,.1f}% (noise {diff['noise_pct']:,.1f}%)"
    filters = f" with {printable(' '.join(diff['filters']))}" if diff["filters"] else ""
    return f"In all{filters}: {change}, {_SUMMARIES[diff['verdict']]}."


def _elapsed(diff: Json) -> str:
    if diff["elapsed_change_pct"] is None:
        return ""
    old, new = (diff[side]["duration_s"] for side in _SIDES)
    return f"Elapsed: {old:,.3f} s, then {new:,.3f} s ({diff['elapsed_change_pct']:+,.1f}%)."


def _describe(diff: Json, side: str, width: int | None) -> str:
    one, noun = diff[side], "captures" if diff.get("merged") else "runs"
    cost = "no samples"
    if one["cost"]:
        scale, unit = _unit([one])
        per = " a second" if diff["per_second"] else ""
        cost = f"{_amount(one['cost'] / scale)} {unit}".strip()
        cost += f" of {printable(one['weight'])}{per}, {count_of(one['samples'], 'sample')}"
        cost += f" in {one['runs']} {noun}" if one["runs"] > 1 else ""
    subject = "the whole system" if one["scope"] == "system" else shlex.join(one["argv"] or [])
    text = f"{side.title() + ':':<8}{cost}"
    if not subject:
        return text
    subject = printable(subject)
    return f"{text}: {cut(subject, max(width - len(text) - 2, 8)) if width else subject}"


def _table(diff: Json, rows: list[Json], kind: str, width: int | None) -> list[str]:
    prefix = "total_" if kind == "total" else ""
    scale, unit = _unit([diff[side] for side in _SIDES])

    def numbers(row: Json) -> list[str]:
        shares = [row[side][f"{kind}_pct"] for side in _SIDES]
        if diff["change_pct"] is None:
            return list(map(percent, shares))
        verdict = row[f"{prefix}verdict"]
        return [
            *(_amount(row[side][f"{kind}_cost"] / scale) for side in _SIDES),
            _bounded(row[f"{prefix}change_pct"], "+"),
            _bounded(row[f"{prefix}noise_pct"], ""),
            ">".join(f"{share:.0f}" for share in shares) + "%",
            "" if verdict == "noise" else verdict,
        ]

    columns = [Column("Before"), Column("After")]
    if diff["change_pct"] is not None:
        columns = [Column(f"{side.title()} {unit}".strip()) for side in _SIDES]
        columns += [Column("Change"), Column("Noise"), Column("Share"), Column("Verdict")]
    headings = _HEADINGS[diff["by"]]
    if len({row.get("binary") for row in rows}) == 1:
        headings = [heading for heading in headings if heading is not _BINARY]
    cells = [numbers(row) + [show(row) for _, show in headings] for row in rows]
    return format_table(columns + [column for column, _ in headings], cells, width)


def _counts(diff: Json, rows: list[Json], width: int | None) -> list[str]:
    """Returns a table of each row's counts or metrics, before and after."""
    sides = [row[side] for row in rows for side in _SIDES]
    if not (fields := count_fields(sides, diff["before"]["weight"])[0]):
        return []
    column, name = _HEADINGS[diff["by"]][0]
    cells = [
        [*(" > ".join(field.cell(row[side]) for side in _SIDES) for field in fields), name(row)]
        for row in rows
        if any(field.value(row[side]) for field in fields for side in _SIDES)
    ]
    table = format_table([*(field.column for field in fields), column], cells, width)
    return ["", *table, *_prose(blur_note(sides) or "")] if cells else []


def _assumptions(diff: Json) -> str:
    if diff.get("merged"):
        return (
            "Costs are for each second recorded. Noise is from the spread of the captures"
            f" ({diff['confidence_pct']:g}% sure over all rows), plus {diff['floor_pct']:g}%."
        )
    if any(diff[side]["runs"] > 1 for side in _SIDES):
        return (
            "Costs are the means of the faster runs. Noise is from the spread of the runs"
            f" ({diff['confidence_pct']:g}% sure over all rows), plus {diff['floor_pct']:g}%."
        )
    drift = ""
    if diff["drift_pct"] is not None and abs(diff["drift_pct"]) >= 1:
        drift = f" Rows are judged against the {diff['drift_pct']:+.1f}% that most of them share."
    return (
        f"Noise allows for sampling ({diff['confidence_pct']:g}% sure over all rows) and assumes"
        f" that runs differ by {diff['floor_pct']:g}% (--noise).{drift}"
    )


def _unit(sides: list[Json]) -> tuple[float, str]:
    """Picks a unit in which the greater cost has at most four digits before the point."""
    cost, unit = max(side["cost"] or 0 for side in sides), sides[0]["unit"]
    scales = [(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")]
    if unit != "count":
        symbol = "s" if unit == "seconds" else "J"
        scales = [(1e-3, f"m{symbol}"), (1.0, symbol)]
    return next((scale for scale in scales if cost < 1e4 * scale[0]), scales[-1])


def _amount(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 or not value else 1 if value >= 1 else 3}f}"


def _bounded(pct: float | None, sign: str) -> str:
    if pct is None:
        return MISSING
    if pct > _WIDEST_PCT:
        return f"{1 + pct / 100:,.0f}x" if sign else f">{_WIDEST_PCT}%"
    return f"{pct:{sign}.{int(bool(sign) and abs(pct) < 100)}f}%"


def _is_large(row: Json) -> bool:
    return any((row[side]["self_pct"] or 0) >= _LEAST_SHOWN_PCT for side in _SIDES)


def _callers(diff: Json) -> list[Json]:
    """Returns the rows whose totals changed. In a chain that changed alike, innermost first."""

    def rank(row: Json) -> tuple[bool, float, float]:
        old, new = (row[side]["total_cost"] for side in _SIDES)
        return row["binary"] == "[kernel]", -float(f"{abs(new - old):.2g}"), old

    return sorted(
        (row for row in diff["rows"] if row.get("total_changed") and _calls_much(row)), key=rank
    )


def _calls_much(row: Json) -> bool:
    """Whether a row's total says more than its self cost does."""
    return any(row[side]["total_cost"] > 1.1 * row[side]["self_cost"] for side in _SIDES)


def _prose(text: str) -> list[str]:
    return textwrap.wrap(text, _PROSE_WIDTH, break_on_hyphens=False)
