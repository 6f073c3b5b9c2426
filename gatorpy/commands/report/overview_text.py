"""`gatorpy report` with no flags: one screen, with its warnings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from gatorpy.analysis.totals.waits import NO_WAKEUPS
from gatorpy.commands.report.count_fields import count_fields
from gatorpy.commands.report.fields import (
    BINARY,
    FUNCTION,
    SAMPLES,
    energy_fields,
    margin,
    one_table,
    share,
)
from gatorpy.commands.report.findings import brief_time, lived
from gatorpy.commands.report.heading import energy_line, legend, title, wrapped
from gatorpy.commands.report.timings_text import operands
from gatorpy.model.rows import ClusterUse, DeviceUse, MemoryUse, OverviewRow, Report
from gatorpy.text.cpu_list import name_cpus
from gatorpy.text.names import cut, shorten, text_width
from gatorpy.text.words import count_of, format_size, printable

_LABEL = 9
_FEWEST_FUNCTIONS, _MOST_FUNCTIONS = 3, 10
_LINES_FOR_FINDINGS = 4  # of which only grave warnings take any, and only half
_MOST_CLUSTERS = 3
_LEAST_BROKEN_PCT = 2  # less is within a total's sampling error
_STRAY_SAMPLES = 3  # any program can have so many cut, as it starts
_WARNING = "gatorpy: warning: "
# Where there is no room for all, these warnings are shown first, and the slight ones not at all.
_GRAVE = re.compile(
    r"^lost |cut short|are damaged|stacks (are broken|have callers)|no sample|ever found|shows only"
    r"|user space only|^-"  # the last is a filter that matches nothing
)
_SLIGHT = re.compile(r"^no names for .* \([0-4]\.\d% of|^the machine was throttled|pass through")
_BRIEF_NO_WAKEUPS = "(no wake-ups recorded: blocked includes the wait for a CPU after each)"
_MORE = "More: --by function|thread|cpu, --tree, --callers FUNCTION"


def format_overview(report: Report, width: int, height: int) -> tuple[list[str], list[str]]:
    """Returns the lines, and the warnings that fit. One line is left for the prompt."""
    top = [title(report, width), *_figures(report, width)]
    findings = [
        wrapped(finding["text"], width, "* ", "  ") for finding in report["overview"]["findings"]
    ]
    rows = [row for row in report["rows"] if row["samples"] and row["self_pct"]]
    heading = 3 * bool(rows)  # an empty line, the legend, and the columns' titles
    room = height - 1 - len(top) - heading - min(len(rows), _FEWEST_FUNCTIONS) - 2

    grave = [_lines(warning, width) for warning in filter(_GRAVE.search, report["warnings"])]
    least = min(_LINES_FOR_FINDINGS // 2, max(0, room - sum(grave[:1]) - 1))
    spare = max(room - sum(grave) - 1, least)
    kept = min(sum(map(len, findings)), _LINES_FOR_FINDINGS, spare)
    warnings = _warnings(report["warnings"], room - kept, width)
    room -= sum(_lines(warning, width) for warning in warnings)
    shown_findings: list[str] = []
    while findings and len(shown_findings) + len(findings[0]) <= max(room, kept):
        shown_findings += findings.pop(0)
    more = f"{_MORE}; findings in --json" if findings else _MORE
    rows = rows[: min(_FEWEST_FUNCTIONS + max(0, room - len(shown_findings)), _MOST_FUNCTIONS)]
    fields = [*share("Self", "self"), *share("Total", "total"), SAMPLES]
    fields += [energy_fields(report)[0], *count_fields(rows, report["weight"])[0], FUNCTION, BINARY]
    table = ["", cut(legend(report), width), *one_table(fields, rows, width)] if rows else []
    return [*top, *table, "", *shown_findings, cut(more, width)], warnings


def _warnings(warnings: list[str], room: int, width: int) -> list[str]:
    """Picks the warnings that fit. One that is too long keeps its first sentence. The first
    grave one is shown even where it does not fit."""
    if sum(_lines(warning, width) for warning in warnings) <= room:
        return warnings
    shown: list[str] = []
    room -= 1
    for warning in sorted(
        filterfalse(_SLIGHT.search, warnings), key=lambda w: not _GRAVE.search(w)
    ):
        brief = warning.partition(". ")[0].rstrip(".") + "."
        for text in (warning, brief):
            if _lines(text, width) <= room or (text is brief and _GRAVE.search(text) and not shown):
                shown.append(text)
                room -= _lines(text, width)
                break
    rest = sum(warning not in shown for warning in warnings)
    return [*shown, f"{rest} {'more' if shown else 'in all'}; see them with --by function."]


def _lines(warning: str, width: int) -> int:
    return -(-text_width(_WARNING + printable(warning)) // width)


def _figures(report: Report, width: int) -> Iterator[str]:
    overview, room = report["overview"], width - _LABEL
    clusters = [_cluster(one, report) for one in overview["clusters"][:_MOST_CLUSTERS]]
    notes = [
        line
        for note in overview["wall_time_notes"]
        for line in wrapped(_BRIEF_NO_WAKEUPS if note == NO_WAKEUPS else note, room)
    ]
    # A phase outside the chosen time has no length here, which would read as "took no time".
    phases = [one for one in overview["marks"] if one["duration_s"]]
    lines = {
        "Time": [*_wall_time(report, room), *notes],
        "Machine" if overview["subject"] == "machine" else "": _machine(overview),
        "CPU": _listed(_work(overview, lived(report)[0]), room),
        "Path": _listed(_path(overview), room),
        "Cores": [_listed(parts, room) for parts in clusters if parts],
        "Memory": _listed(_memory(overview["memory"]), room),
        "Devices": _listed(map(_device, overview["devices"]), room),
        "Busiest" if overview["subject"] == "machine" else "Others": _others(overview, room),
        "Phases": _listed((f"{p['name']} {brief_time(p['duration_s'])}" for p in phases), room),
        "Energy": energy_line(report),
        "Capture": _listed(_quality(report), room),
    }
    lines.pop("", None)
    for label, found in lines.items():
        for place, line in enumerate(filter(None, [found] if isinstance(found, str) else found)):
            yield f"{label * (place == 0):<{_LABEL}}{cut(printable(line), room)}"


def _wall_time(report: Report, room: int) -> list[str]:
    times, (length_s, unknown_s) = report["overview"]["wall_time"], lived(report)
    if not (times and length_s):
        return []
    if unknown_s >= 0.995 * length_s:
        return ["unknown"]
    times = times | {"unknown_s": unknown_s}
    names = {"running_s": "running", "runnable_s": "waiting for a CPU", "blocked_s": "blocked"}
    names |= {"quota_s": "out of CPU quota"} if "quota_s" in times else {}
    names |= {"unknown_s": "unknown"} if unknown_s >= 0.005 * length_s else {}
    known = {name: times[key] for key, name in names.items() if times[key] is not None}
    brief = [f"{time_s / length_s:.0%} {name}" for name, time_s in known.items()]
    full = [
        f"{part} ({brief_time(time_s)})" for part, time_s in zip(brief, known.values(), strict=True)
    ]
    whole = [f"(of the {brief_time(length_s)} for which it was alive)"]
    is_part = length_s < 0.98 * (report["duration_s"] or 0)
    return [", ".join(full if len(", ".join(full)) <= room else brief), *whole * is_part]


def _machine(overview: OverviewRow) -> str:
    machine = overview["machine"] or {}
    times = {k[:-2]: s for k, s in machine.items() if k.endswith("_s") and s is not None}
    if not (whole_s := sum(times.values())):
        return ""
    parts = [
        f"{time_s / whole_s:.0%} {name}"
        for name, time_s in times.items()
        if name in ("busy", "idle") or time_s >= 0.005 * whole_s
    ]
    return f"{count_of(machine['cpus'], 'CPU')}: {', '.join(parts)}"


def _work(overview: OverviewRow, length_s: float) -> Iterator[str]:
    if (threads := overview["threads"]) and (cpu_s := threads["cpu_s"]) is not None:
        at_once = f" ({cpu_s / length_s:.1f} CPUs)" if length_s and cpu_s > 1.05 * length_s else ""
        yield f"{brief_time(cpu_s)} in {count_of(threads['count'], 'thread')}{at_once}"
    if overview["ipc"] is not None:
        yield f"IPC {overview['ipc']:.2f}"
    if overview["kernel_pct"] is not None:
        yield f"{overview['kernel_pct']:.0f}% {margin(overview, 'kernel')} in the kernel"
        if (idle_pct := overview["idle_samples_pct"] or 0) >= 0.5:
            yield f"besides {idle_pct:.0f}% in its idle loop"


def _memory(memory: MemoryUse) -> Iterator[str]:
    if peak := memory["peak_rss_bytes"]:
        least, mark = ("", "") if memory["peak_is_final"] else ("at least ", "≥")
        yield f"peak {least}{format_size(peak)} ({cut(memory['largest'] or '', 20)})"
        yield f"{mark}{memory['minor_faults']:,} minor faults"
        yield f"{mark}{memory['major_faults']:,} major"


def _device(device: DeviceUse) -> str:
    mean = f"{device['mean']:.0f}%" if device["unit"] == "%" else f"{format_size(device['mean'])}/s"
    return f"{cut(device['name'], 24)} {mean}"


def _path(overview: OverviewRow) -> Iterator[str]:
    rows = overview["critical_path"] or []
    least_s, names = 0.02 * sum(row["path_s"] for row in rows), [row["name"] for row in rows]
    for row in (row for row in rows if row["path_s"] >= least_s):
        # Of processes that have one name, the file that each was given tells most.
        files = operands(row["argv"] or []) * (names.count(row["name"]) > 1)
        own = f" {cut(files[0], 16)}" if files else ""
        doing = ""
        if row["tid"] is not None and (row["blocked_s"] or 0) > row["path_s"] / 2:
            # With no waker to follow, the path stays with a thread that waits for another's work.
            waker = next((one["waker_name"] for one in row["waits"] if not one["followed"]), None)
            doing = " (blocked)" if waker else " (blocked, waker unknown)"
        elif (row["runnable_s"] or 0) > row["path_s"] / 2 and not overview["quality"]["held_s"]:
            doing = " (waiting for a CPU)"  # which with ptrace may be the time that it was held
        elif row["functions"] and (row["running_s"] or 0) > row["path_s"] / 2 and not own:
            doing = f" ({shorten(row['functions'][0]['function'], 20)})"
        yield f"{row['name']}{own} {brief_time(row['path_s'])}{doing}"


def _cluster(cluster: ClusterUse, report: Report) -> list[str]:
    pct, of = cluster["time_pct"], ""
    if pct is None:
        pct, of = cluster["self_pct"], f" of {report['weight']}"
    if pct and cluster["cpu_s"] is None and (error := margin(cluster, "self")):
        of = f" {error}{of}"
    if len(report["overview"]["clusters"]) == 1:
        of = ""
    if not pct:
        return []
    size = f"{cluster['size']} " if cluster["size"] else ""
    where = f"{'<1' if pct < 0.5 else round(pct)}%{of} on {size}{name_cpus(cluster['cpus'])}"
    true, announced = cluster["true_khz"], cluster["announced_khz"]
    if khz := true or announced:
        where += f" at {khz / 1e3:,.0f} MHz"
    if announced and (not true or abs(true - announced) > 0.02 * announced):
        where += f" ({announced / 1e3:,.0f} announced)" if true else " (announced)"
    return [where, *filter(None, [cluster["name"]])]


def _others(overview: OverviewRow, room: int) -> str:
    if overview["others"] is None:
        return "not recorded" if overview["subject"] == "tasks" else ""
    parts = [
        f"{cut(one['name'], 20)} "
        + (f"{one['self_pct']:.0f}%" if one["cpu_s"] is None else brief_time(one["cpu_s"]))
        for one in overview["others"]
        if one["cpu_s"] or (one["self_pct"] or 0) >= 0.5
    ]
    machine, idle = overview["machine"] or {}, ""
    if overview["subject"] == "tasks" and machine.get("idle_s") is not None:
        whole_s = machine["busy_s"] + machine["idle_s"] + machine["unknown_s"]
        idle = f"; the CPUs were {machine['idle_s'] / whole_s:.0%} idle" if whole_s else ""
    return (_listed(parts, room - len(idle)) or "none seen") + idle


def _quality(report: Report) -> Iterator[str]:
    """The gravest first, since a narrow terminal loses the last."""
    quality = report["overview"]["quality"]
    yield "complete" if quality["complete"] else "INCOMPLETE"
    if (lost := quality["lost"]) is not None:
        yield f"{count_of(lost, 'record')} LOST" if lost else "0 lost"
    if (unnamed_pct := sum(one["self_pct"] or 0 for one in report["unnamed"])) >= 0.5:
        yield f"{unnamed_pct:.0f}% unnamed"
    broken_pct = report["broken_stacks_pct"] or 0
    if broken_pct >= _LEAST_BROKEN_PCT and broken_pct * report["samples"] > 100 * _STRAY_SAMPLES:
        yield f"{broken_pct:.0f}% broken stacks"
    if (report["unsampled_pct"] or 0) >= 0.5:
        yield f"{report['unsampled_pct']:.0f}% unsampled"
    if count := len(report["warnings"]):
        yield count_of(count, "warning")
    if quality["recorder_cpu_s"] is not None:
        yield f"recorder used {brief_time(quality['recorder_cpu_s'])} of CPU"


def _listed(parts: Iterable[str], room: int) -> str:
    """Joins as many parts as fit, and always the first."""
    text = ""
    for part in map(printable, parts):
        if text and text_width(f"{text}, {part}") > room:
            break
        text += f", {part}" if text else part
    return text
