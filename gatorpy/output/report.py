"""`gatorpy report` as text."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Callable
from typing import Any

from gatorpy.formats.cpu_list import format_cpu_list
from gatorpy.formats.text import count_of, printable
from gatorpy.output.columns import MISSING, Column, format_table, percent, seconds, whole

Row = dict[str, Any]
_Field = tuple[str, Column, Callable[[Any], str]]
_TITLE_BYTES = 60


def _text(value: object) -> str:
    return MISSING if value is None else str(value)


def _file_name(path: str) -> str:
    return posixpath.basename(path) or path


_SELF: _Field = ("self_pct", Column("Self"), percent)
_SHARE: _Field = ("self_pct", Column("Share"), percent)
_TOTAL: _Field = ("total_pct", Column("Total"), percent)
_SAMPLES: _Field = ("samples", Column("Samples"), whole)
_PID: _Field = ("pid", Column("PID"), _text)
_NAME: _Field = ("name", Column("Name", is_text=True), _text)
_CORE: _Field = ("name", Column("Core", is_text=True), _text)
_TASK: list[_Field] = [
    ("cpu_s", Column("CPU s"), seconds),
    ("runnable_s", Column("Runnable s"), seconds),
    ("blocked_s", Column("Blocked s"), seconds),
    ("switches", Column("Switches"), whole),
]
_FUNCTION: list[_Field] = [
    ("function", Column("Function", is_text=True), _text),
    ("binary", Column("Binary", is_text=True), _file_name),
]
_CODE: list[_Field] = [
    _SELF,
    _TOTAL,
    ("guessed_pct", Column("Guessed"), percent),
    _SAMPLES,
    ("running_s", Column("Running s"), seconds),
    ("blocked_s", Column("Blocked s"), seconds),
]
_WAIT_COLUMNS = [
    Column("Blocked s"),
    Column("State", is_text=True),
    Column("System call", is_text=True),
    Column("Stack, leaf first", is_text=True),
]
_TIMES: list[_Field] = [
    (f"{name.lower()}_s", Column(f"{name} s"), seconds)
    for name in ("Busy", "Idle", "Offline", "Unknown")
]
# The fields before the counts, and those after them.
_LAYOUTS: dict[str, tuple[list[_Field], list[_Field]]] = {
    "function": (_CODE, _FUNCTION),
    "binary": (_CODE, [("binary", Column("Binary", is_text=True), _text)]),
    "line": (_CODE, [("line", Column("Line", is_text=True), _text), *_FUNCTION]),
    "thread": ([_SHARE, _SAMPLES, *_TASK], [_PID, ("tid", Column("TID"), _text), _NAME]),
    "process": ([_SHARE, _SAMPLES, *_TASK], [_PID, _NAME]),
    "cpu": ([("cpu", Column("CPU"), _text), _SHARE, _SAMPLES, *_TIMES], [_CORE]),
    "cluster": ([("cpu", Column("CPUs"), _text), _SHARE, _SAMPLES, *_TIMES], [_CORE]),
}


def format_report(report: Row, limit: int | None, width: int | None) -> list[str]:
    rows, hidden = report["rows"], 0
    if "total" in report:
        rows = [row | {"cpu": format_cpu_list(row.get("cpus") or [row["cpu"]])} for row in rows]
        rows.sort(key=lambda row: int(row["cpu"].replace("-", ",").split(",")[0]))
        rows += [report["total"] | {"cpu": "all", "name": ""}] * (len(rows) > 1)
    elif limit:
        # These have no samples, so they come last, but they can have most of the energy.
        apart = [
            row
            for row in rows[limit:]
            if row.get("joules") and not (row["samples"] or row.get("pid"))
        ]
        rows, hidden = rows[:limit] + apart, len(rows[limit:]) - len(apart)
    if not rows:
        return _heading(report)
    rows = list(map(_with_remarks, rows))
    rows = [row | {(name,): n for name, n in row.get("counts", {}).items()} for row in rows]
    energy = _energy_fields(report)
    counts = [((name,), Column(name), whole) for name in rows[0].get("counts", ())]
    before, after = _LAYOUTS[report["by"]]
    # A column with nothing measured in it is left out; the warnings say why.
    fields = [
        f
        for f in (*before, *energy, *counts, *after)
        if any(row.get(f[0]) is not None for row in rows)
    ]
    cells = [[show(row[key]) for key, _, show in fields] for row in rows]
    lines = [*_heading(report), "", *format_table([field[1] for field in fields], cells, width)]
    if hidden:
        lines.append(f"... and {count_of(hidden, 'more row')}; see them with --limit 0")
    return lines + _waits(report.get("waits", []), limit, width)


def _heading(report: Row) -> list[str]:
    energy = report.get("energy")
    if not energy or energy["total_j"] is None:
        return [_title(report)]
    how = "estimated by the kernel's model"
    if energy["source"] == "measured":
        how = f"measured by {printable(energy['sensor'])}"
    return [
        _title(report),
        f"{_amount(energy['total_j'])} J at {_amount(energy['mean_w'])} W, {how}",
    ]


def _energy_fields(report: Row) -> list[_Field]:
    mark = "Est. " if report.get("energy", {}).get("source") == "estimated" else ""
    return [
        ("joules", Column(f"{mark}Joules"), _amount),
        ("watts", Column(f"{mark}Watts"), _amount),
    ]


def _amount(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.3f}"


def _with_remarks(row: Row) -> Row:
    if row.get("inlined"):
        return row | {"function": f"{row['function']} (inlined)"}
    if row.get("line") is not None:
        return row | {"line": f"{_file_name(row['file'] or '?')}:{row['line']}"}
    return row


def _waits(waits: list[Row], limit: int | None, width: int | None) -> list[str]:
    shown = waits[: limit or None]
    cells = [
        [seconds(w["blocked_s"]), w["state"], _text(w["syscall"]), " < ".join(w["stack"])]
        for w in shown
    ]
    more = [f"... and {count_of(len(waits) - len(shown), 'more stack')}"] * (shown != waits)
    return ["", *format_table(_WAIT_COLUMNS, cells, width), *more] if waits else []


def format_command(argv: list[str]) -> str:
    return printable(shlex.join(argv))


def _title(report: Row) -> str:
    subject = "The whole system" if report["scope"] == "system" else "The workload"
    if report["scope"] == "workload" and report["workload"]:
        subject = format_command(report["workload"]["argv"])
        if len(subject) > _TITLE_BYTES:
            subject = subject[: _TITLE_BYTES - 3] + "..."
    samples = "no sampling"
    if report["weight"] == "energy":
        samples = f"shares of energy, from {count_of(report['samples'], 'sample')}"
    elif report["weight"]:
        samples = f"{count_of(report['samples'], 'sample')} of {printable(report['weight'])}"
    length = "" if report["duration_s"] is None else f" in {report['duration_s']:.3f} s"
    return f"{subject}: {samples}{length}"
