"""`gatorpy report`."""

from __future__ import annotations

import shutil
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any, cast

from gatorpy.analysis.query import GROUPINGS, TIMED_GROUPINGS
from gatorpy.cli import arguments, reading, terminal
from gatorpy.errors import UsageError
from gatorpy.folders import captures_in, is_folder

if TYPE_CHECKING:
    from gatorpy.api import Capture
    from gatorpy.commands.report.call_tree import TreeQuery
    from gatorpy.model.rows import Report

# perf's keys. Of several, the first here decides, since its rows show the most of the others.
_SORT_KEYS = {"srcline": "line", "symbol": "function", "sym": "function", "dso": "binary"}
_SORT_KEYS |= {"tid": "thread", "pid": "thread", "comm": "thread", "cpu": "cpu"}
_ROWS, _PERCENT_LIMIT = 30, 0.5
_NARROWEST, _LOWEST = 40, 24


def parser() -> arguments.Parser:
    parser = arguments.Parser("report", "Show where the time went: with no flags, on one screen.")
    parser.add_capture()
    view = parser.add_mutually_exclusive_group().add_argument
    view(
        "--by",
        type=arguments.word,
        choices=(*GROUPINGS, *TIMED_GROUPINGS),
        help="print a table with a row for each of these",
    )
    view(
        "-s",
        "--sort",
        dest="by",
        type=_sort_keys,
        metavar="KEYS",
        help="like --by, with perf's keys: symbol, dso, srcline",
    )
    view("--tree", action="store_true", help="the call graph, from the top down")
    view("--callers", metavar="FUNCTION", help="the call graph above this function")
    view("--callees", metavar="FUNCTION", help="the call graph below this function")
    view("--critical-path", action="store_true", help="the threads that made up the time")
    view("--waits", action="store_true", help="the longest single waits, and who ended them")
    add = parser.add_argument
    add("--no-children", action="store_true", help="self shares only, which is faster")
    add("--children", dest="no_children", action="store_false", default=False, help=SUPPRESS)
    add("--stdio", action="store_true", help="a table, as from perf report --stdio")
    reading.add_no_inline(parser)
    help_text = f"rows to show; 0 for all (default in a table: {_ROWS})"
    add("--limit", type=arguments.count, metavar="N", help=help_text)
    help_text = f"leave out a call graph's branches below this share (default: {_PERCENT_LIMIT})"
    add("--percent-limit", type=arguments.share, metavar="PCT", help=help_text)
    parser.add_forms()
    reading.add_weights(parser)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    is_tree = given.tree or given.callers is not None or given.callees is not None
    if is_tree and given.no_children:
        raise UsageError("a call graph needs the callers.", "Leave out --no-children.")
    if not is_tree and given.percent_limit is not None:
        raise UsageError("--percent-limit is for --tree, --callers and --callees.", "Try --limit.")
    reading.query(given)  # for its refusals, before a pipe is touched
    is_timed = given.critical_path or given.waits or given.by in TIMED_GROUPINGS
    if is_timed and (given.event or given.wall or given.weight == "energy" or given.idle_power):
        raise UsageError(
            "this report is of measured times.", "Leave out -e, --wall and the energy."
        )
    if is_folder(given.capture):
        report = _merged(given, is_tree)
    else:
        capture = reading.open_capture(given)
        report = _tree(capture, given, _graph(given)) if is_tree else _report(capture, given)
    warnings = report["warnings"]
    try:
        if given.json:
            terminal.show([terminal.json_text(report)])
        elif given.csv:
            from gatorpy.commands.report.csv import format_csv

            weight = {} if is_timed else {"weight": report["weight"]}
            terminal.show(format_csv((row | weight for row in report["rows"]), [report["by"]]))
        elif is_timed:
            from gatorpy.commands.report.timings_text import format_timings

            terminal.show(format_timings(report, given.limit, _width(given)))
        else:
            lines, warnings = _text(cast("Report", report), given, is_tree)
            terminal.show(lines)
    finally:  # `| head` must not hide them
        terminal.warn(warnings)
    return 0


def _sort_keys(typed: str) -> str:
    keys = set(map(arguments.word, arguments.names(typed))) - {"overhead"}
    known = _SORT_KEYS | {by: by for by in GROUPINGS}
    if not keys or keys - known.keys():
        raise ArgumentTypeError(f"{typed!r} is not a list of {', '.join(_SORT_KEYS)}")
    return next(by for key, by in known.items() if key in keys)


def _report(capture: Capture, given: Namespace) -> dict[str, Any]:
    if given.critical_path:
        return capture.critical_path(system=given.system)
    if given.waits:
        return capture.waits(system=given.system, inline=given.inline)
    is_table = given.by or given.stdio or given.csv or given.wide or given.limit is not None
    return capture.report(
        given.by or "function",
        children=not given.no_children,
        overview=given.json or not is_table,
        **_weights(given),
    )


def _graph(given: Namespace) -> TreeQuery:
    from gatorpy.commands.report.call_tree import TreeQuery

    least = given.percent_limit
    if least is None:
        least = 0 if given.json or given.csv or given.limit == 0 else _PERCENT_LIMIT
    return TreeQuery(given.callers, given.callees, least)


def _tree(capture: Capture, given: Namespace, graph: TreeQuery) -> dict[str, Any]:
    return capture.call_tree(**vars(graph), **_weights(given))


def table_of(given: Namespace, path: str) -> dict[str, Any]:
    children = not getattr(given, "no_children", False)
    capture = reading.open_capture(given, path)
    return capture.report(
        given.by or "function", children=children, overview=False, **_weights(given)
    )


def check_can_merge(given: Namespace) -> None:
    from gatorpy.commands.report.merged import MERGED_GROUPINGS

    is_timed = getattr(given, "waits", False) or getattr(given, "critical_path", False)
    if is_timed or (given.by or "function") not in MERGED_GROUPINGS:
        raise UsageError(
            f"a folder is merged by {', '.join(MERGED_GROUPINGS)}, and this is of one capture.",
            "Name a file in it, or ask the folder in SQL: gatorpy query",
        )


def _merged(given: Namespace, is_tree: bool) -> dict[str, Any]:
    from gatorpy.commands.many import Warnings
    from gatorpy.commands.report.merged import merge, merge_graphs

    def report_of(path: str, graph: TreeQuery | None = None) -> dict[str, Any]:
        if graph:
            return _tree(reading.open_capture(given, path), given, graph)
        return table_of(given, path)

    check_can_merge(given)
    paths, warnings = captures_in(given.capture), Warnings()
    if is_tree:
        return dict(merge_graphs(paths, report_of, _graph(given)))
    return dict(merge(paths, report_of, warnings).report(None, warnings.texts()))


def _weights(given: Namespace) -> dict[str, Any]:
    names = ("system", "event", "off_cpu", "wall", "inline", "weight")
    return {name: getattr(given, name) for name in names} | {"idle_power_w": given.idle_power}


def _width(given: Namespace) -> int | None:
    return None if given.wide else max(shutil.get_terminal_size().columns, _NARROWEST)


def _text(report: Report, given: Namespace, is_tree: bool) -> tuple[list[str], list[str]]:
    """Returns the lines to print, and the warnings."""
    from gatorpy.commands.report.overview_text import format_overview
    from gatorpy.commands.report.tables import format_call_tree, format_report
    from gatorpy.commands.report.timings_text import process_tree

    if (width := _width(given)) and report.get("overview"):
        return format_overview(report, width, max(shutil.get_terminal_size().lines, _LOWEST))
    if is_tree:
        return format_call_tree(report, given.limit, width), report["warnings"]
    limit = _ROWS if given.limit is None else given.limit
    lines = format_report(report, limit, width)
    if report["by"] == "process" and "captures" not in report:
        lines += process_tree(report["rows"], limit or len(report["rows"]), width)
    return lines, report["warnings"]
