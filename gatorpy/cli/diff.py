"""`gatorpy diff`."""

from __future__ import annotations

import glob
import os
import sys
from argparse import SUPPRESS, Namespace
from contextlib import nullcontext
from functools import partial
from typing import Any

from gatorpy.analysis.query import GROUPINGS
from gatorpy.cli import arguments, reading, terminal
from gatorpy.commands.diff.text import format_diff, summary
from gatorpy.commands.report.csv import format_csv
from gatorpy.errors import UsageError
from gatorpy.record.destination import Destination
from gatorpy.text.columns import table_width


def parser() -> arguments.Parser:
    parser = arguments.Parser("diff", "Show what changed between two captures, beyond noise.")
    add = parser.add_argument
    help_text = "a capture, - for standard input, or a folder or 'pattern' of several runs"
    add("before", metavar="BEFORE", help=help_text)
    add("after", metavar="AFTER", help="a capture or runs of the same work, to compare with")
    add("more", nargs="*", help=SUPPRESS)
    add(
        "--by", type=arguments.word, choices=GROUPINGS, default="function", help="default: function"
    )
    help_text = "return 1 if the total grew by more than this, beyond noise, or if it can't tell"
    add("--fail-above", type=arguments.percent, metavar="PCT", help=help_text)
    help_text = "what --fail-above judges (default: cost)"
    add("--gate", type=arguments.word, choices=("cost", "elapsed"), help=help_text)
    help_text = "how far two runs of one build can differ (default: 5; 2 with several runs)"
    add("--noise", type=arguments.percent, metavar="PCT", help=help_text)
    add("-o", "--output", metavar="FILE.svg", help="also draw a differential flame graph")
    reading.add_no_inline(parser)
    add("--limit", type=arguments.count, default=20, metavar="N", help="rows to show; 0 for all")
    parser.add_forms()
    reading.add_weights(parser)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    if given.before == given.after == "-":
        raise UsageError("only one capture can come from standard input.", "Save one to a file.")
    if given.more:
        raise UsageError(
            "diff takes two sides, and can't tell where the first ends.",
            "Give two folders, or two patterns in quotes: gatorpy diff 'old*.gpy' 'new*.gpy'",
        )
    if given.gate and given.fail_above is None:
        raise UsageError("--gate needs a limit.", "Add: --fail-above PCT")
    paths = [_runs(side) for side in (given.before, given.after)]
    if "-" in (given.before, given.after) and sum(map(len, paths)) > 2:
        raise UsageError("standard input can't be compared with several runs.", "Save it first.")
    if given.output is not None:
        _check_picture(given.output, [*paths[0], *paths[1]])
    query, gate = reading.query(given, given.by), given.gate or "cost"

    from gatorpy.commands.diff.comparison import Comparison
    from gatorpy.commands.diff.runs import compare_runs

    opened = given.output and Destination(given.output).replacement(keep_old=False)
    with opened or nullcontext() as picture:
        sides = [[partial(reading.open_reader, given, path) for path in side] for side in paths]
        is_one_pair = sum(map(len, paths)) == 2
        if is_one_pair or picture:  # which is of the first run on each side
            before, after = (side[0]() for side in sides)
            comparison = Comparison(before, after, query, given.noise)
            diff = comparison.result(given.fail_above, gate)
        if not is_one_pair:
            diff = compare_runs(sides, query, given.noise, given.fail_above, gate)
        if picture:
            from gatorpy.commands.export.svg import write_differential

            old, new, unit = comparison.stacks()
            title = f"From {before.source.name} to {after.source.name}"
            write_differential(old, new, title, unit, picture, [summary(diff), *diff["warnings"]])
    try:
        _show(given, diff)
    except BrokenPipeError:  # which would pass for success, and so must not get past a gate
        if not diff["gate"]:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    terminal.warn(diff["warnings"])
    return _tell_gate(diff["gate"]) if diff["gate"] else 0


def _runs(side: str) -> list[str]:
    if os.path.isdir(side) and not os.path.exists(os.path.join(side, "data")):  # unless perf's
        if not (found := glob.glob(os.path.join(glob.escape(side), "*.gpy"))):
            raise UsageError(
                f"{side} has no captures.", f"Try: gatorpy record --repeat 5 -o {side}"
            )
        return sorted(found)
    return [side] if os.path.lexists(side) else sorted(glob.glob(side)) or [side]


def _check_picture(path: str, captures: list[str]) -> None:
    if not path.lower().endswith(".svg"):
        raise UsageError(
            f"-o draws a flame graph, and {path} does not end in .svg.",
            "For the table, --json or --csv, redirect standard output.",
        )
    if os.path.realpath(path) in map(os.path.realpath, captures):
        raise UsageError(f"{path} is one of the captures.", "Choose another name with -o.")


def _show(given: Namespace, diff: dict[str, Any]) -> None:
    if given.json:
        terminal.show([terminal.json_text(diff)])
    elif given.csv:
        terminal.show(format_csv(diff["rows"], ["verdict"]))
    else:
        terminal.show(format_diff(diff, given.limit, table_width(given.wide)))


def _tell_gate(gate: dict[str, Any]) -> int:
    opening, status = {
        "pass": ("passed", 0),
        "close": ("passed, though not for certain", 0),
        "fail": ("failed", 1),
        "unknown": ("failed, since it can't tell", 1),
    }[gate["result"]]
    (terminal.complain if status else terminal.say)(f"{opening}: {gate['reason']}.")
    return status
