"""`gatorpy top`: a picture as lines that fit a screen. Every line is made printable."""

from __future__ import annotations

import posixpath
import textwrap
from collections import defaultdict

from gatorpy.commands.top.picture import BUSY, IDLE, OFFLINE, CpuNow, Picture
from gatorpy.frozen import frozen
from gatorpy.model.tasks import Thread
from gatorpy.read.tasks import public_id
from gatorpy.text.columns import MISSING, Column, format_table, percent, whole
from gatorpy.text.cpu_list import format_cpu_list
from gatorpy.text.names import text_width
from gatorpy.text.words import count_of, printable

_BAR = 20
_ROOMY = 72  # columns; with fewer, the least telling are left out
_LEAST_ROWS = 3  # of a table, with its heading
_MOST_WARNING_LINES = 4


@frozen
class View:
    panel: str = "all"  # or "functions", "threads", "cpus" or "cgroups"
    thread: Thread | None = None  # whose functions are shown
    own_pct: float | None = None  # of a CPU, for top and its recorder
    status: str = ""


@frozen
class Line:
    text: str
    is_heading: bool = False
    is_chosen: bool = False


def draw(picture: Picture, view: View, width: int, height: int) -> list[Line]:
    """Returns at most `height` lines, none wider than `width`."""
    lines = [Line(text) for text in _header(picture, view)]
    if view.panel == "all":
        lines += _warnings(picture.warnings, width, min(height // 8, _MOST_WARNING_LINES))
    lines = lines[: max(1, height - _LEAST_ROWS)]
    room = height - len(lines)
    if view.panel == "all" and room >= 3 * (_LEAST_ROWS + 1):
        if picture.times_cpus:
            lines += [Line(""), *_cpus(picture, width, max(_LEAST_ROWS, room // 3))]
        rows = max(_LEAST_ROWS, (height - len(lines) - 2) * 2 // 5)
        lines += [Line(""), *_threads(picture, view, width, rows), Line("")]
        lines += _functions(picture, view, width, height - len(lines))
    elif view.panel == "cpus":
        lines += _cpus(picture, width, room)
    elif view.panel == "cgroups":
        lines += _cgroups(picture, width, room)
    elif view.panel == "threads" or (view.panel == "all" and not picture.event):
        lines += _threads(picture, view, width, room)
    else:
        lines += _functions(picture, view, width, room)
    return [Line(clip(one.text, width), one.is_heading, one.is_chosen) for one in lines[:height]]


def clip(text: str, width: int) -> str:
    text = printable(text)
    while text_width(text) > width:
        text = text[: min(len(text) - 1, 4 * width)]
    return text


def _header(picture: Picture, view: View) -> list[str]:
    window = picture.window
    length_s = (window.end_ns - window.start_ns) / 1e9
    span = f"the last {length_s:.3g} s"
    if window.counted_ns < 0.995 * (window.end_ns - window.start_ns):
        span = f"{window.counted_ns / 1e9:.3g} s of {span}"
    status = view.status or ("" if picture.is_counting or picture.is_last else "NOT COUNTING")
    subject = " ".join(picture.subject) or "everything"
    first = [status, f"{span}, at {picture.time_s:,.1f} s", picture.host, subject]
    second = [
        window.lost and f"{count_of(window.lost, 'record')} LOST",
        f"{count_of(window.samples, 'sample')} of {picture.event}"
        if picture.event
        else "no sampling",
        picture.watts is not None and f"{picture.watts:,.2f} W",
        picture.hottest_c is not None and f"{picture.hottest_c:.0f} C",
        view.own_pct is not None and f"top and its recorder: {view.own_pct:.1f}% of a CPU",
    ]
    return [" | ".join(str(part) for part in parts if part) for parts in (first, second)]


def _warnings(warnings: list[str], width: int, rows: int) -> list[Line]:
    """Shortens the warnings to fit. They are printed in full when top ends."""
    text = printable(" | ".join(warnings))
    if not (text and rows and width > _BAR):
        return []
    return list(map(Line, textwrap.wrap(f"warning: {text}", width, max_lines=rows)))


def _cpus(picture: Picture, width: int, rows: int) -> list[Line]:
    """A row for each cluster, if there is no room for each CPU."""
    sets: dict[int, list[CpuNow]] = defaultdict(list)
    for cpu in picture.cpus:
        sets[cpu.info.cpu if len(picture.cpus) < rows else cpu.info.cluster].append(cpu)
    # Without the whole system, a CPU's time is the workload's or else unknown.
    busy = "Busy" if picture.sees_idle or not picture.times_cpus else "Seen"
    columns = [Column("CPU", True), Column(busy), Column("Load", True), Column("Idle")]
    columns += [Column("Unknown"), Column("MHz"), Column("Cluster"), Column("Core", True)]
    table = []
    for cpus in sets.values():
        numbers = [cpu.info.cpu for cpu in cpus]
        load, offline = picture.load(numbers), [c.info.cpu for c in cpus if not c.is_online]
        core = next((cpu.info.name for cpu in cpus if cpu.info.name), "")
        if offline:
            core = f"{format_cpu_list(offline)} OFFLINE" if len(cpus) > 1 else "OFFLINE"
        cells = [format_cpu_list(numbers), percent(load[BUSY]), _bar(load), percent(load[IDLE])]
        cells += [percent(load["unknown"]), _megahertz(cpus), str(cpus[0].info.cluster), core]
        table.append(cells)
    unwanted = {"Load"} if width < _ROOMY + 8 else set()
    unwanted |= set() if any(cpu.khz for cpu in picture.cpus) else {"MHz"}
    unwanted |= set() if len({cpu.info.cluster for cpu in picture.cpus}) > 1 else {"Cluster"}
    unwanted |= set() if any(row[-1] for row in table) else {"Core"}
    return _table(columns, table, width, rows, unwanted)


def _bar(load: dict[str, float | None]) -> str:
    bar, reached = "", 0.0
    for state, mark in ((BUSY, "#"), ("unknown", "?"), (OFFLINE, "x")):
        reached += load[state] or 0
        bar = bar.ljust(min(_BAR, round(reached * _BAR / 100)), mark)
    return bar.ljust(_BAR, ".") if load["unknown"] is not None else ""


def _megahertz(cpus: list[CpuNow]) -> str:
    known = sorted({round(cpu.khz / 1000) for cpu in cpus if cpu.khz})
    ends = "-".join(map(str, dict.fromkeys(known[:1] + known[-1:])))
    return ends + ("?" if any(cpu.khz_is_doubted for cpu in cpus) else "") if known else MISSING


def _threads(picture: Picture, view: View, width: int, rows: int) -> list[Line]:
    found = picture.threads()
    place = next((n for n, row in enumerate(found) if row["thread"] is view.thread), None)
    first = max(0, (place or 0) - max(0, rows - 2))
    columns = [Column("CPU"), Column("Share"), Column("PID"), Column("TID")]
    table = [
        [
            percent(row["cpu_pct"]),
            percent(row["self_pct"]),
            *(str(public_id(n) or MISSING) for n in (row["thread"].process.pid, row["thread"].tid)),
            row["name"],
        ]
        for row in found[first : first + rows]
    ]
    unwanted = {"PID"} if width < _ROOMY // 2 + 8 else set()
    lines = _table([*columns, Column("Thread", True)], table, width - 2, rows, unwanted)
    chosen = None if place is None else place - first + 1
    return [
        Line(f"{'>' if n == chosen else ' '} {line.text}", line.is_heading, n == chosen)
        for n, line in enumerate(lines)
    ]


def _cgroups(picture: Picture, width: int, rows: int) -> list[Line]:
    columns = [
        *map(Column, ("CPU", "Share", "Watts", "Threads")),
        Column("Name", True),
        Column("Cgroup", True),
    ]
    table = [
        [
            percent(r["cpu_pct"]),
            percent(r["self_pct"]),
            MISSING if r["watts"] is None else f"{r['watts']:,.2f}",
            whole(r["threads"]),
            r["name"],
            r["cgroup"] or MISSING,
        ]
        for r in picture.cgroups()
    ]
    unwanted = {"Cgroup"} if width < _ROOMY else set()
    unwanted |= {"Watts"} if picture.watts is None else set()
    return _table(columns, table, width, rows, unwanted)


def _functions(picture: Picture, view: View, width: int, rows: int) -> list[Line]:
    title = "Function"
    if thread := view.thread:
        title = f"Function, in {picture.window.names.get(thread, thread.name)} {thread.tid}"
    columns = [Column("Self"), Column("Error"), Column("Total"), Column("Samples")]
    columns += [Column(title, True, is_name=True), Column("Binary", True)]
    table = [
        [
            percent(row["self_pct"]),
            MISSING if row["error_pct"] is None else f"±{row['error_pct']:.1f}",
            percent(row["total_pct"]),
            whole(row["samples"]),
            row["function"],
            posixpath.basename(row["binary"]),
        ]
        for row in picture.functions(thread, max(0, rows))
    ]
    unwanted = set() if picture.has_totals else {"Total"}
    unwanted |= {"Samples"} if width < _ROOMY else set()
    unwanted |= {"Error", "Binary"} if width < _ROOMY // 2 + 8 else set()
    return _table(columns, table, width, rows, unwanted)


def _table(
    columns: list[Column], table: list[list[str]], width: int, rows: int, unwanted: set[str]
) -> list[Line]:
    kept = [place for place, column in enumerate(columns) if column.title not in unwanted]
    cells = [[row[place] for place in kept] for row in table[: max(0, rows - 1)]]
    lines = format_table([columns[place] for place in kept], cells, max(1, width))
    return [Line(text, is_heading=not number) for number, text in enumerate(lines)]
