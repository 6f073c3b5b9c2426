"""`gatorpy report`."""

from __future__ import annotations

from argparse import Namespace

import gatorpy
from gatorpy.cli import arguments, reading, terminal
from gatorpy.errors import UsageError
from gatorpy.output.report import format_report

_BY = ("function", "binary", "line", "thread", "process", "cpu", "cluster")


def parser() -> arguments.Parser:
    parser = arguments.Parser("report", "Show where the time went.")
    parser.add_capture()
    add = parser.add_argument
    add("--by", type=arguments.word, choices=_BY, default="function", help="default: function")
    add("--system", action="store_true", help="everything that ran, not only the workload")
    add("--no-children", action="store_true", help="self shares only, which is faster")
    add("-e", "--event", metavar="EVENT", help="which to show, where several were sampled")
    time = parser.add_mutually_exclusive_group().add_argument
    time("--off-cpu", action="store_true", help="where threads waited (from --engine ptrace)")
    time("--wall", action="store_true", help="running and waiting together (likewise)")
    weights, help_text = ("period", "energy"), "what shares are of (default: the samples' period)"
    add("--weight", type=arguments.word, choices=weights, default="period", help=help_text)
    help_text = "take this baseline out of the energy first"
    add("--idle-power", type=arguments.watts, metavar="W", help=help_text)
    reading.add_no_inline(parser)
    add("--limit", type=arguments.count, default=30, metavar="N", help="rows to show; 0 for all")
    parser.add_json()
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    if (given.off_cpu or given.wall) and (given.weight == "energy" or given.idle_power):
        raise UsageError("energy goes to threads that run.", "Leave out --off-cpu and --wall.")
    capture = gatorpy.open(given.capture, sysroot=given.sysroot, symbols=given.symbols)
    report = capture.report(
        given.by,
        system=given.system,
        children=not given.no_children,
        event=given.event,
        off_cpu=given.off_cpu,
        wall=given.wall,
        inline=given.inline,
        weight=given.weight,
        idle_power_w=given.idle_power,
    )
    if given.json:
        terminal.show([terminal.json_text(report)])
    else:
        terminal.show(format_report(report, given.limit, terminal.output_width()))
    terminal.warn(report["warnings"])
    return 0
