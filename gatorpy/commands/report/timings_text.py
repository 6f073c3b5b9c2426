"""The reports of measured times, and the tree of processes, as tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gatorpy.analysis.query import Timing
from gatorpy.commands.report.fields import Fields, TableField, file_name, number, one_table, text
from gatorpy.commands.report.findings import brief_time
from gatorpy.commands.report.heading import title, wrapped
from gatorpy.commands.report.tables import more_rows, stack_lines
from gatorpy.model.rows import Json
from gatorpy.text.columns import Column, seconds, whole
from gatorpy.text.words import count_of, printable

_WAITS, _STACKED = 10, 3  # rows, and those of them whose stacks are shown
_NOTABLE_SHARE = 0.01
_FILE = re.compile(r"(?:\S*/)?[^-./\s][^/\s]*\.[A-Za-z]\w*")


def format_timings(report: Json, limit: int | None, width: int | None) -> list[str]:
    """`limit` is None if it was not typed, and 0 for all."""
    timing, every = Timing(report["by"]), report["rows"]
    rows = every[: (_WAITS if timing is Timing.WAITS else 30) if limit is None else limit or None]
    count = sum(row.get("count", 0) for row in report.get("call_sites") or every)
    nouns = {Timing.PHASE: "phase", Timing.SYSCALL: "system call", Timing.WAITS: "wait"}
    what = count_of(count, nouns[timing]) if timing in nouns else "the critical path"
    lines, more = [title(report, width, what)], more_rows(len(every) - len(rows))
    if not rows:
        return lines
    if timing is Timing.CRITICAL_PATH:
        return lines + _path(report, rows, width) + more
    if timing is Timing.WAITS:
        return lines + _waits(report, rows, limit, width)
    name = text("Phase" if timing is Timing.PHASE else "System call", "name")
    errnos = TableField(Column("Errors", is_text=True), _errnos, str)
    return [*lines, "", *one_table([*_LENGTHS, name, errnos], rows, width), *more]


def _ms(time_s: float) -> str:
    return f"{time_s * 1e3:,.3f}"


_LENGTHS = [
    number("Count", whole, "count"),
    number("Total s", seconds, "total_s"),
    *(number(f"{t} ms", _ms, k) for t, k in (("Median", "median_s"), ("99%", "p99_s"))),
    number("Max ms", _ms, "max_s"),
    number("At s", seconds, "max_start_s", is_spare=True),
]


def _errnos(row: Fields) -> str | None:
    return ", ".join(f"{n:,} {name}" for name, n in row.get("errnos", {}).items()) or None


def _path(report: Json, rows: Sequence[Fields], width: int | None) -> list[str]:
    times = ("Path", "Running", "Runnable", "Blocked")
    fields = [number(f"{one} s", seconds, f"{one.lower()}_s") for one in times]
    fields += [
        number("TID", str, "tid"),
        TableField(Column("Thread", is_text=True), partial(_who, width=width), str),
    ]
    lines = ["", *one_table(fields, rows, width)]
    least_s = _NOTABLE_SHARE * report["path_s"]
    for row in rows:
        hot = [f"{one['function']} {one['self_pct']:.0f}%" for one in row["functions"][:3]]
        notes = [f"ran {', '.join(hot)}"] * bool(hot and row["running_s"] >= least_s)
        notes += [_path_wait(one) for one in row["waits"] if one["blocked_s"] >= least_s]
        if notes:
            lines += ["", printable(f"{row['name']} ({row['tid']})")]
            lines += [line for note in notes for line in wrapped(note, width, "  ", "    ")]
    return lines


def _path_wait(wait: Fields) -> str:
    where = f" in {wait['call_site']}" if wait["call_site"] else ""
    often = f" ({wait['count']:,} times)" * (wait["count"] > 1)
    until = f" for {wait['waker_name']}" if wait["waker_name"] else ""
    goes_on = ", where the path goes on" * wait["followed"]
    return f"waited {brief_time(wait['blocked_s'])}{often}{where}{until}{goes_on}"


def operands(argv: list[str]) -> list[str]:
    """Returns the arguments that look like files, which tell most about a long command."""
    return list(dict.fromkeys(file_name(word) for word in argv[1:] if _FILE.fullmatch(word)))


def _who(row: Fields, width: int | None) -> str:
    """A process's first thread is told by its command line, with the program's folder left out."""
    if not (argv := row["argv"]) or row.get("tid", row["pid"]) != row["pid"]:
        return str(row["name"])
    whole = " ".join([program := file_name(argv[0]), *argv[1:]])
    is_long = width and len(whole) > width // 2 and operands(argv)
    return " ... ".join([program, *operands(argv)[:2]]) if is_long else whole


def _waits(report: Json, rows: Sequence[Fields], limit: int | None, width: int | None) -> list[str]:
    site, call = TableField(Column("Call site", True, True), _site, str), text("Call", "syscall")
    fields = [number("Wait ms", _ms, "duration_s"), number("At s", seconds, "start_s")]
    fields += [number("TID", str, "tid", is_spare=True), text("Thread", "name"), call, site]
    lines = ["", *one_table([*fields, text("Ended by", "waker_name")], rows, width)]
    lines += more_rows(len(report["rows"]) - len(rows))
    for row in rows[: _STACKED if limit is None else None]:
        if not (row["stack"] or row["waker_function"]):
            continue
        lines += [
            "",
            printable(f"{row['name']}, {brief_time(row['duration_s'])} at {row['start_s']:.3f} s"),
        ]
        for label, side in (("in", ""), ("woken from", "waker_")):
            names, own = row[f"{side}stack"] or [], row[f"{side}call_site"]
            first = names.index(own) if own in names else 0
            found = stack_lines(names, first, width and max(width - 14, 20)) if names else []
            lines += [f"  {label * (not n):<12}{printable(one)}" for n, one in enumerate(found)]
        if row["waker_function"]:
            meanwhile = f"{row['waker_name']} ran most in {row['waker_function']}"
            lines += wrapped(meanwhile, width, f"  {'meanwhile':<12}", " " * 14)
    sites = report["call_sites"][: _WAITS if limit is None else limit or None]
    where = [
        call,
        site,
        replace(text("Thread", "name"), is_spare=all(one["call_site"] for one in sites)),
    ]
    return [*lines, "", *one_table([*_LENGTHS, *where], sites, width)] if sites else lines


def _site(row: Fields) -> str | None:
    return " ".join(filter(None, (row["call_site"], "(idle)" * row.get("idle", False)))) or None


def process_tree(every: Sequence[Fields], shown: int, width: int | None) -> list[str]:
    """Draws the first `shown` of the workload's processes, under their forebears."""
    by_pid: dict[int, list[int]] = defaultdict(list)
    order = sorted(range(len(every)), key=lambda n: every[n]["start_s"] or -1)
    parents: dict[int, int | None] = {}
    for place in order:  # a pid can be used again
        parents[place] = next(reversed(by_pid[every[place]["parent_pid"]]), None)
        by_pid[every[place]["pid"]].append(place)
    wanted: set[int | None] = {None}
    ours: set[int | None] = set()
    for place in order:
        ours |= {place} if every[place]["argv"] or parents[place] in ours else set()
    for first in filter(ours.__contains__, range(shown)):
        at: int | None = first
        while at is not None and at in ours and at not in wanted:
            wanted.add(at)
            at = parents[at]
    children: dict[int | None, list[int]] = defaultdict(list)
    for place in filter(wanted.__contains__, order):
        children[parents[place] if parents[place] in wanted else None].append(place)
    rows, pending = [], [(place, 0) for place in reversed(children[None])]
    while pending:
        place, depth = pending.pop()
        rows.append({**every[place], "command": "  " * min(depth, 12) + _who(every[place], width)})
        pending += [(child, depth + 1) for child in reversed(children[place])]
    fields = [number(f"{t} s", seconds, f"{t.lower()}_s") for t in ("Start", "End", "CPU")]
    fields += [number("PID", str, "pid"), text("Command", "command")]
    return ["", *one_table(fields, rows, width)] if rows else []
