"""`gatorpy report` as tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gatorpy.analysis.profile.call_sites import distance
from gatorpy.analysis.query import GROUPINGS, Subject
from gatorpy.commands.report.count_fields import blur_note, count_fields
from gatorpy.commands.report.fields import (
    BINARY,
    BLOCKED,
    FUNCTION,
    RUNNING,
    SAMPLES,
    Fields,
    TableField,
    energy_fields,
    file_name,
    number,
    one_table,
    share,
    tables,
    text,
)
from gatorpy.commands.report.heading import heading, wrapped
from gatorpy.model.rows import Report, Row
from gatorpy.text.columns import GAP, MISSING, Column, format_table, percent, seconds, whole
from gatorpy.text.cpu_list import format_cpu_list
from gatorpy.text.names import cut, shorten, text_width
from gatorpy.text.words import count_of, format_size

_LINES_OF_A_STACK = 3
_STEP = " < "
_WAIT_COLUMNS = [
    Column("Blocked s"),
    Column("State", is_text=True),
    Column("System call", is_text=True),
    Column("Stack, leaf first", is_text=True, is_name=True),
]
_MOST_INDENT = 20
_HOW = {
    "tree": "Callees are indented under their callers.",
    "callees": "Callees are indented under their callers.",
    "callers": "Callers are indented under the functions that they call.",
}
_LONGEST_TITLE = 32
_SHARE = [*share("Share", "self"), number("Samples", whole, "samples")]
_SWITCHES = number("Switches", whole, "switches")
_PID = number("PID", str, "pid")


def _read(title: str, show: Callable[[int], str], key: str) -> TableField:
    """A figure that can have grown since its last reading, unless the exit gave it."""

    def value(row: Fields) -> str | None:
        found = row.get(key)
        return None if found is None else f"{'' if row['peak_is_final'] else '≥'}{show(found)}"

    return TableField(Column(title), value, str)


_USAGE = [
    _read("Peak RSS", format_size, "peak_rss_bytes"),
    *(_read(f"{kind} faults", whole, f"{kind.lower()}_faults") for kind in ("Minor", "Major")),
    number("GPU s", seconds, "gpu_s"),
    number("GPU memory", format_size, "gpu_peak_bytes"),
]


def task_tables(
    report: Report, rows: Sequence[Fields], energy: Sequence[TableField], width: int | None
) -> list[str]:
    by_thread = report["by"] == "thread"
    who = [number("TID", str, "tid") if by_thread else _PID, text("Name", "name")]
    times = [*_seconds("CPU", "Runnable", "Quota"), BLOCKED]
    times += _seconds("Unknown") * any((row.get("unknown_s") or 0) >= 0.0005 for row in rows)
    moves = [_SWITCHES, number("Migrations", whole, "migrations"), *[_PID] * by_thread]
    lines = tables([], [_SHARE + times, energy, _counts(rows), moves, _USAGE], who, rows, width)
    if report["by"] == "cgroup":
        lines += ["", *one_table([text("Name", "name"), text("Cgroup", "cgroup")], rows, width)]
    if woken := [row for row in rows if row.get("wakeup_latency")]:
        lines += ["", "From wake-up to running, in ms, and the worst case's time and waker:"]
        lines += one_table([*_latencies(report["start_ns"] or 0), *who], woken, width)
    return lines


def cpu_tables(
    report: Report, energy: Sequence[TableField], limit: int | None, width: int | None
) -> list[str]:
    ordered = sorted(report["rows"], key=_cpus)
    rows: list[Fields] = [{**row, "cpu": format_cpu_list(_cpus(row))} for row in ordered]
    each = rows.copy()
    if len(rows) > 1:
        rows.append({**report["total"], "cpu": "all", "name": ""})
    where = number("CPU" if report["by"] == "cpu" else "CPUs", str, "cpu")
    speeds = [number(f"{t} MHz", _mhz, f"{t.lower()}_khz") for t in ("Announced", "True")]
    groups = [
        _SHARE + _seconds("Busy", "Idle", "Offline", "Unknown"),
        energy,
        _counts(rows),
        [*speeds, _SWITCHES, *_seconds("Workload", "IRQ", "Softirq")],
    ]
    lines = tables([where], groups, [text("Core", "name")], rows, width)
    states = dict.fromkeys(name for row in rows for name in row["idle_states_s"] or ())
    titles = {name: cut(name, _LONGEST_TITLE) for name in states}
    caption = "Seconds in each idle state:"
    lines += _residency(caption, "idle_states_s", titles, "idle_unknown_s", where, rows, width)
    speeds_khz = sorted({khz for row in rows for khz in row["frequency_s"] or ()}, key=int)
    titles = {khz: _mhz(int(khz)) for khz in speeds_khz}
    caption = "Seconds at each frequency that was announced, in MHz:"
    lines += _residency(caption, "frequency_s", titles, "frequency_unknown_s", where, rows, width)
    return lines + _interrupts(where, each, limit, width)


def _cpus(row: Row) -> list[int]:
    return row.get("cpus") or [row["cpu"]]


def _seconds(*titles: str) -> list[TableField]:
    return [number(f"{title} s", seconds, f"{title.lower()}_s") for title in titles]


def _counts(rows: Sequence[Fields]) -> list[TableField]:
    names = rows[0]["counts"]
    counts = [number(cut(name, _LONGEST_TITLE), whole, "counts", name) for name in names]
    return [*counts, number("IPC", "{:.2f}".format, "ipc")]


def _mhz(khz: float) -> str:
    return f"{khz / 1000:,.0f}"


def _latencies(start_ns: int) -> list[TableField]:
    key, titles = "wakeup_latency", {"Median": "median_s", "99%": "p99_s", "Worst": "worst_s"}
    return [
        number("Count", whole, key, "count", is_spare=True),
        *(number(t, lambda s: f"{s * 1e3:.3f}", key, name) for t, name in titles.items()),
        number("At s", lambda ns: seconds((ns - start_ns) / 1e9), key, "worst_time_ns"),
        text("Waker", key, "worst_waker_name"),
    ]


def _residency(
    caption: str,
    key: str,
    titles: dict[str, str],
    unknown: str,
    where: TableField,
    rows: Sequence[Fields],
    width: int | None,
) -> list[str]:
    def in_state(name: str, title: str) -> TableField:
        return TableField(Column(title), lambda row: row[key] and row[key].get(name, 0.0), seconds)

    if not titles:
        return []
    fields = [in_state(*state) for state in titles.items()] + [number("Unknown", seconds, unknown)]
    return ["", caption, *tables([where], [fields], [], rows, width)]


def _interrupts(
    where: TableField, rows: list[Fields], limit: int | None, width: int | None
) -> list[str]:
    found = [one | {"cpu": row["cpu"]} for row in rows for one in row.get("interrupts") or ()]
    if not found:
        return []
    shown = sorted(found, key=lambda one: -one["time_s"])[: limit or None]
    fields = [where, number("Time ms", lambda s: f"{s * 1e3:,.3f}", "time_s")]
    fields += [number("Count", whole, "count"), text("Kind", "kind"), text("Interrupt", "name")]
    return ["", *one_table(fields, shown, width), *more_rows(len(found) - len(shown))]


def more_rows(count: int, noun: str = "row") -> list[str]:
    return [f"... and {count_of(count, f'more {noun}')}; see them with --limit 0"] * (count > 0)


def format_call_tree(tree: Report, limit: int | None, width: int | None) -> list[str]:
    rows, lines = tree["rows"][: limit or None], heading(tree, width)
    if rows:
        deepest = max(row["depth"] for row in rows)
        step = 2 if 2 * deepest <= _MOST_INDENT or not width else 1
        is_too_deep = bool(width) and deepest > _MOST_INDENT
        # Past the deepest indent, it starts again at the left, and a column gives the depth.
        levels = _MOST_INDENT + 1 if width else deepest + 1
        indented = [{**row, "indent": " " * step * (row["depth"] % levels)} for row in rows]
        fields = [
            *share("Total", "total"),
            *(share("Self", "self") if tree["by"] != "callers" else ()),
            *(BLOCKED, number("Wall s", seconds, "wall_s")),
            *energy_fields(tree, "total_joules"),
            *[number("Depth", str, "depth")] * is_too_deep,
            *(FUNCTION, BINARY),
        ]
        lines += [*wrapped(_HOW[tree["by"]], width), *one_table(fields, indented, width)]
    if hidden := len(tree["rows"]) - len(rows) + tree["pruned"]:
        flags = ["--limit 0"] * (len(rows) < len(tree["rows"]))
        flags += ["--percent-limit 0"] * bool(tree["pruned"])
        lines.append(f"... and {count_of(hidden, 'more row')}; see them with {' '.join(flags)}")
    return lines


def _line(row: Fields) -> str | None:
    return None if row["line"] is None else f"{file_name(row['file'] or '?')}:{row['line']}"


_LINE = TableField(Column("Line", is_text=True, is_name=True), _line, str)
_COLUMNS = {"line": _LINE, "function": FUNCTION, "binary": BINARY}  # by field of the heading


def format_report(report: Report, limit: int | None, width: int | None) -> list[str]:
    rows, lines = report["rows"], heading(report, width)
    if not rows:
        return lines
    energy = energy_fields(report)
    if "total" in report:
        return lines + cpu_tables(report, energy, limit, width)
    if limit:
        # These have no samples, so they come last, but they can have most of the energy.
        rows = rows[:limit] + [
            row
            for row in rows[limit:]
            if row.get("joules") and not (row["samples"] or row.get("pid"))
        ]
    if (grouping := GROUPINGS[report["by"]]).subject is Subject.CODE:
        names = [_COLUMNS[field] for field in grouping.heading if field in _COLUMNS]
        names = [text("Binary", "binary")] if names == [BINARY] else names  # the whole path
        shares = [*share("Self", "self"), *share("Total", "total")]
        amounts = [number("Guessed", percent, "guessed_pct"), SAMPLES, RUNNING, BLOCKED, *energy]
        beside, others = count_fields(rows, report["weight"])
        lines += one_table([*shares, *amounts, *beside, *names], rows, width)
        lines += ["", *tables([], [others], names[:1], rows, width)] if others else []
        lines += wrapped(note, width) if (note := blur_note(rows)) else []
    else:
        lines += task_tables(report, rows, energy, width)
    return lines + more_rows(len(report["rows"]) - len(rows)) + _waits(report, limit, width)


def _waits(report: Report, limit: int | None, width: int | None) -> list[str]:
    if not (waits := report.get("waits")):
        return []
    shown = waits[: limit or None]
    starts = [
        [seconds(w["blocked_s"]), w["state"] or MISSING, w["syscall"] or MISSING] for w in shown
    ]
    used = max(map(text_width, format_table(_WAIT_COLUMNS[:3], starts))) + len(GAP)
    distances = {row.get("function"): distance(row["binary"]) for row in report["rows"]}
    cells = []
    for start, wait in zip(starts, shown, strict=True):
        far = [distances.get(name, 0) for name in wait["stack"]]
        own = far.index(0) if 0 in far else far.index(min(far)) + 1 if far else 0
        lines = stack_lines(wait["stack"], own, width and max(width - used, 20))
        cells += [[*start, lines[0]], *(["", "", "", line] for line in lines[1:])]
    more = more_rows(len(waits) - len(shown), "stack")
    return ["", *format_table(_WAIT_COLUMNS, cells, width), *more]


def stack_lines(names: list[str], own: int, width: int | None) -> list[str]:
    """Wraps a stack. It skips from the leaf to the call that the function at `own` made, to leave
    room for those."""
    if not width:
        return [_STEP.join(names)]
    if own > 3:
        names = [names[0], "...", *names[own - 1 :]]
    more = f"{_STEP}..."
    lines: list[str] = []
    for name in (shorten(name, width - len(more) - 2) for name in names):
        if lines and text_width(lines[-1] + _STEP + name + more) <= width:
            lines[-1] += _STEP + name
        elif len(lines) == _LINES_OF_A_STACK:
            lines[-1] += more
            break
        else:
            lines.append(f"< {name}" if lines else name)
    return lines
