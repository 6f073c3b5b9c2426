"""`gatorpy diff`."""

from __future__ import annotations

import glob
import os
import sys
from argparse import SUPPRESS, Namespace
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from gatorpy.analysis.query import GROUPINGS
from gatorpy.cli import arguments, reading, report, terminal
from gatorpy.commands.diff.text import format_diff, summary
from gatorpy.commands.report.csv import format_csv
from gatorpy.errors import CaptureError, UsageError
from gatorpy.folders import captures_in, is_folder
from gatorpy.record.destination import Destination
from gatorpy.text.columns import table_width

if TYPE_CHECKING:
    from gatorpy.commands.export.svg import Stacks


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
    opened = given.output and Destination(given.output).replacement(keep_old=False)
    with opened or nullcontext() as picture:
        is_rotated = sum(map(len, paths)) > 2 and any(map(_is_rotated, paths))
        diff = (_of_stretches if is_rotated else _of_runs)(given, paths, picture or None)
    try:
        _show(given, diff)
    except BrokenPipeError:  # which would pass for success, and so must not get past a gate
        if not diff["gate"]:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    terminal.warn(diff["warnings"])
    return _tell_gate(diff["gate"]) if diff["gate"] else 0


def _of_runs(given: Namespace, paths: list[list[str]], picture: BinaryIO | None) -> dict[str, Any]:
    query, gate = reading.query(given, given.by), given.gate or "cost"

    from gatorpy.commands.diff.comparison import Comparison
    from gatorpy.commands.diff.runs import compare_runs

    sides = [[partial(reading.open_reader, given, path) for path in side] for side in paths]
    is_one_pair = sum(map(len, paths)) == 2
    if is_one_pair or picture:  # which is of the first run on each side
        before, after = (side[0]() for side in sides)
        comparison = Comparison(before, after, query, given.noise)
        diff = comparison.result(given.fail_above, gate)
    if not is_one_pair:
        diff = compare_runs(sides, query, given.noise, given.fail_above, gate)
    if picture:
        names = before.source.name, after.source.name
        _draw(*comparison.stacks(), names, diff, picture)
    return diff


def _of_stretches(
    given: Namespace, paths: list[list[str]], picture: BinaryIO | None
) -> dict[str, Any]:
    from gatorpy.commands.diff.stretches import Stretches
    from gatorpy.commands.export.merged import MergedStacks
    from gatorpy.commands.many import Warnings
    from gatorpy.commands.report.merged import merge

    report.check_can_merge(given)
    if given.gate == "elapsed":
        raise UsageError("rotated captures time no run.", "Leave out --gate elapsed.")
    warnings, table_of = [Warnings(), Warnings()], partial(report.table_of, given)
    before, after = map(merge, paths, [table_of] * 2, warnings)
    texts = warnings[0].texts() + warnings[1].texts()
    diff = Stretches(before, after, given.noise).result(given.fail_above, texts)
    if picture:
        sides = [MergedStacks(one, partial(reading.weighing, given), Warnings()) for one in paths]
        old, new = (side.by_name(1 / side.duration_s) for side in sides)
        _draw(old, new, sides[0].unit, (given.before, given.after), diff, picture)
    return diff


def _draw(
    old: Stacks, new: Stacks, unit: str, names: tuple[str, str], diff: dict[str, Any], out: BinaryIO
) -> None:
    from gatorpy.commands.export.svg import write_differential

    title = "From {} to {}".format(*names)
    write_differential(old, new, title, unit, out, [summary(diff), *diff["warnings"]])


def _is_rotated(paths: list[str]) -> bool:
    from gatorpy.read.source.source import Source

    for path in filter(os.path.isfile, paths):
        with suppress(CaptureError):
            return "rotation" in next(Source(path).frames()).body
    return False


def _runs(side: str) -> list[str]:
    if is_folder(side):
        try:
            return captures_in(side)
        except CaptureError as error:
            raise UsageError(error.cause, f"Try: gatorpy record --repeat 5 -o {side}") from None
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
