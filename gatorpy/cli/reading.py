"""What the commands that read a capture have in common: places, filters and weights."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from gatorpy.cli import arguments
from gatorpy.errors import UsageError

if TYPE_CHECKING:
    from gatorpy.analysis.capture import Capture
    from gatorpy.analysis.question import Filters, Question
    from gatorpy.analysis.reader import Reader
    from gatorpy.symbols.binaries import Places


def add_places(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("where binaries are").add_argument
    add("--sysroot", metavar="DIR", help="a copy of the recording machine's root")
    help_text = "a folder of binaries or debug files, at any depth; can be repeated"
    add("--symbols", action="append", default=[], metavar="DIR", help=help_text)


def add_no_inline(parser: arguments.Parser) -> None:
    parser.add_argument(
        "--no-inline", dest="inline", action="store_false", help="leave out inlined functions"
    )


def add_time(add: Callable[..., object]) -> None:
    help_text = "since counting began, as in 1.5-3, 500ms-2s or 10-"
    add(
        "--time",
        type=arguments.time_range,
        action="append",
        default=[],
        metavar="FROM-TO",
        help=help_text,
    )


def add_filters(parser: arguments.Parser) -> None:
    group = parser.add_argument_group("filters; names take lists, * and ?")
    add = group.add_argument
    # fmt: off
    add_time(add)
    add("--during", type=arguments.names, action="extend", default=[], metavar="NAME",
        help="the phases that the workload marked so")
    add("--pid", type=arguments.pids, action="extend", default=[], help="these processes")
    add("--tid", type=arguments.pids, action="extend", default=[], help="these threads")
    add("--comm", type=arguments.names, action="extend", default=[], metavar="NAME",
        help="threads of this name")
    add("-C", "--cpu", type=arguments.cpus, action="extend", default=[], metavar="LIST",
        help="these CPUs, as in 0,2-3")
    add("--binary", type=arguments.names, action="extend", default=[], metavar="NAME",
        help="samples taken in this program or library")
    add = group.add_mutually_exclusive_group().add_argument
    add("--user", "--all-user", dest="mode", action="store_const", const="user",
        help="samples taken in user space")
    add("--kernel", "--all-kernel", dest="mode", action="store_const", const="kernel",
        help="samples taken in the kernel")
    # fmt: on


def add_weights(parser: arguments.Parser, with_system: bool = True) -> None:
    group = parser.add_argument_group("what is weighed")
    add = group.add_argument
    if with_system:
        add("--system", action="store_true", help="everything that ran, not only the workload")
    add("-e", "--event", metavar="EVENT", help="which to show, where several were sampled")
    time = group.add_mutually_exclusive_group().add_argument
    help_text = "time spent blocked (from record --off-cpu, or the ptrace engine)"
    time("--off-cpu", action="store_true", help=help_text)
    time("--wall", action="store_true", help="running and blocked time together (likewise)")
    weights, help_text = ("period", "energy"), "what shares are of (default: the samples' period)"
    add("--weight", type=arguments.word, choices=weights, default="period", help=help_text)
    help_text = "take this baseline out of the energy first"
    add("--idle-power", type=arguments.watts, metavar="W", help=help_text)


def filters(given: Namespace) -> Filters:
    from gatorpy.analysis.question import Filters

    if "during" not in given:
        return Filters()
    return Filters(
        tuple(given.time),
        tuple(given.during),
        frozenset(given.pid),
        frozenset(given.tid),
        tuple(given.comm),
        frozenset(given.cpu),
        tuple(given.binary),
        given.mode,
    )


def question(given: Namespace, by: str = "function") -> Question:
    from gatorpy.analysis.question import Question, Time

    if (given.off_cpu or given.wall) and (given.weight == "energy" or given.idle_power):
        raise UsageError("energy goes to threads that run.", "Leave out --off-cpu and --wall.")
    return Question(
        by,
        system=getattr(given, "system", True),
        children=not getattr(given, "no_children", False),
        event=given.event,
        time=Time.WALL if given.wall else Time.BLOCKED if given.off_cpu else Time.RUNNING,
        inline=getattr(given, "inline", True),
        by_energy=given.weight == "energy",
        idle_power_w=given.idle_power,
    )


def open_reader(
    given: Namespace, path: str | None = None, quiet: bool = False, doing: str = "reading"
) -> Reader:
    """`quiet` is for a command that writes to the terminal while it reads."""
    from gatorpy.analysis.reader import Reader
    from gatorpy.cli.progress import progress

    reader = Reader(path or given.capture, _places(given, quiet), filters(given))
    reader.on_progress = None if quiet else progress(doing)
    return reader


def open_capture(given: Namespace, path: str | None = None) -> Capture:
    from gatorpy.analysis.capture import Capture
    from gatorpy.cli.progress import progress

    return Capture(path or given.capture, _places(given), filters(given), progress("reading"))


def _places(given: Namespace, quiet: bool = False) -> Places:
    from gatorpy.analysis.capture import checked_places
    from gatorpy.cli.progress import fetching_progress

    places = checked_places(given.sysroot, given.symbols)
    if not quiet:
        places.debuginfod.on_progress = fetching_progress()
    return places
