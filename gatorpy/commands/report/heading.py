"""The lines that say what a report is of."""

from __future__ import annotations

import re

from gatorpy.commands.report.fields import Fields, amount
from gatorpy.model.rows import Report
from gatorpy.text.names import cut, text_width
from gatorpy.text.words import count_of, format_command, printable

_SHORTEST_SUBJECT = 20
_TIMES = {"blocked-time": "time spent blocked", "wall-time": "wall time", "energy": "energy"}
_WORD = re.compile(r"\S*\d (?:m?s|MHz)\b\S*|\S+")  # a figure keeps its unit
_CLOCKS = ("cpu-clock", "task-clock", "cpu-time")


def heading(report: Report, width: int | None) -> list[str]:
    lines = [title(report, width), *wrapped(energy_line(report), width)]
    return lines + (wrapped(legend(report), width) or [""]) * bool(report["rows"])


def title(report: Fields, width: int | None, what: str | None = None) -> str:
    """`what` is for a report that is not of samples."""
    subject = "The whole system" if report["scope"] == "system" else "The workload"
    if report["scope"] == "workload" and report["workload"]:
        subject = format_command(report["workload"]["argv"])
    samples = "no sampling"
    if what:
        samples = what
    elif report["weight"] == "energy":
        samples = f"shares of energy, from {count_of(report['samples'], 'sample')}"
    elif report["weight"] == "blocked-time" and report["effective_samples"] is None:
        samples = f"blocked time, from {count_of(report['samples'], 'wait')}"
    elif report["weight"]:
        samples = f"{count_of(report['samples'], 'sample')} of {printable(report['weight'])}"
    length = "" if report["duration_s"] is None else f" in {report['duration_s']:.3f} s"
    filters = printable(f" ({' '.join(report['filters'])})") if report["filters"] else ""
    conditions = f" ({', '.join(report['conditions'])})" if report["conditions"] else ""
    length += f" of {count_of(report['captures'], 'capture')}" if "captures" in report else ""
    rest = f"{filters}: {samples}{length}{conditions}"
    if not width:
        return subject + rest
    return cut(cut(subject, max(width - text_width(rest), _SHORTEST_SUBJECT)) + rest, width)


def legend(report: Report) -> str:
    weight = report["weight"]
    if not weight or not any(row["self_pct"] is not None for row in report["rows"]):
        return ""
    what = "CPU time" if weight.startswith(_CLOCKS) else f"{printable(weight)}, not of time"
    keys = ("self_low_pct", "total_low_pct")
    has_error = any(row.get(key) is not None for row in report["rows"] for key in keys)
    error = "; ± is the sampling error, at 95%" if has_error else ""
    return f"Shares of {_TIMES.get(weight, what)}{error}."


def energy_line(report: Report) -> str:
    energy = report.get("energy")
    if not energy or energy["total_j"] is None:
        return ""
    how = "estimated by the kernel's model"
    if energy["source"] == "measured":
        how = f"measured by {printable(energy['sensor'])}"
    power = "" if energy["mean_w"] is None else f" at {amount(energy['mean_w'])} W"
    return f"{amount(energy['total_j'])} J{power}, {how}"


def wrapped(text: str, width: int | None, first: str = "", later: str = "") -> list[str]:
    """Wraps text at spaces, by its width on the screen."""
    lines: list[str] = []
    for word in _WORD.findall(printable(text)):
        if lines and (not width or text_width(f"{lines[-1]} {word}") <= width):
            lines[-1] += f" {word}"
        else:
            line = (later if lines else first) + word
            lines.append(cut(line, width) if width else line)
    return lines
