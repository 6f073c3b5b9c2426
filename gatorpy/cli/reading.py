"""What the commands that read a capture have in common: places, filters and weights."""

from __future__ import annotations

import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gatorpy.cli import arguments
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.text.words import printable

if TYPE_CHECKING:
    from gatorpy.analysis.query import Query
    from gatorpy.analysis.weighing import Weighing
    from gatorpy.api import Capture
    from gatorpy.commands.query.converted import Conversion
    from gatorpy.read.filters import Filters
    from gatorpy.read.reader import Reader
    from gatorpy.symbols.binaries import Places

_PATIENCE_S = 0.7  # a shorter reading shows nothing
_REFRESH_S = 0.1


def progress(doing: str) -> Callable[[Reader | None], None] | None:
    """Returns a callback that takes the reader after each batch, and None at the end."""
    line = _Line(_PATIENCE_S)

    def show(reader: Reader | None) -> None:
        if not reader:
            return line.show(None)
        fraction = reader.source.fraction_read
        so_far = f"{reader.counting.between(0, reader.end_ns) / 1e9:.1f} s"
        return line.show(f"{doing}, {so_far if fraction is None else f'{fraction:.0%}'}")

    return show if _has_terminal() else None


def fetching_progress() -> Callable[[str | None], None]:
    """Returns a callback that shows downloads at once, since a server can be silent for seconds."""
    return _Line(0).show if _has_terminal() else lambda _: None


def counting_progress() -> Callable[[str | None], None]:
    return _Line(_PATIENCE_S).show if _has_terminal() else lambda _: None


def require(what: str, *packages: str) -> None:
    """Raises unless those packages of an extra are installed."""
    for package in packages:
        with suppress(ImportError):
            if find_spec(package):
                continue
        extra = "spark" if package == "pyspark" else "all"
        raise GatorpyError(
            f"{what} needs {package.rpartition('.')[2]}, which is not installed.",
            f"The extra `{extra}` has it. In gatorpy's checkout: pip install '.[{extra}]'",
        )


def _has_terminal() -> bool:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return bool(sys.stderr and sys.stderr.isatty() and not is_plain)


class _Line:
    def __init__(self, patience_s: float) -> None:
        self._due = time.monotonic() + patience_s
        self._is_shown = False

    def show(self, text: str | None) -> None:
        if text and time.monotonic() >= self._due:
            self._due, self._is_shown = time.monotonic() + _REFRESH_S, True
            _write(f"gatorpy: {printable(text)}"[: shutil.get_terminal_size().columns - 1])
        elif self._is_shown and not text:
            self._due, self._is_shown = 0, False
            _write("")


def _write(text: str) -> None:
    """The cursor is left at the line's start, for an error that comes before the reading ends."""
    with suppress(OSError):
        sys.stderr.write(f"\r{text}\x1b[K\r")
        sys.stderr.flush()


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


def add_phases(add: Callable[..., object]) -> None:
    # fmt: off
    add("--during", type=arguments.names, action="extend", default=[], metavar="NAME",
        help="the workload's phases of this name")
    add("--slowest", type=arguments.positive_count, metavar="N",
        help="with --during, only its N longest occurrences")
    # fmt: on


def add_cgroups(add: Callable[..., object]) -> None:
    add("--cgroup", type=arguments.names, action="extend", default=[], metavar="PATTERN",
        help="this container, service or cgroup")  # fmt: skip


def add_filters(parser: arguments.Parser) -> None:
    group = parser.add_argument_group("filters; names take lists, * and ?")
    add = group.add_argument
    # fmt: off
    add_time(add)
    add_phases(add)
    add("--pid", type=arguments.pids, action="extend", default=[], help="these processes")
    add("--tid", type=arguments.pids, action="extend", default=[], help="these threads")
    add("--comm", type=arguments.names, action="extend", default=[], metavar="NAME",
        help="threads of this name")
    add_cgroups(add)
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
    add_frames(parser)


def add_frames(parser: arguments.Parser) -> None:
    parser.add_argument(
        "--frames",
        type=arguments.word,
        choices=("mixed", "native", "python"),
        default="mixed",
        help="show Python's functions with native code (the default), or only one kind",
    )


def add_weights(parser: arguments.Parser, with_system: bool = True) -> None:
    group = parser.add_argument_group("what is weighed")
    add = group.add_argument
    if with_system:
        add("--system", action="store_true", help="everything that ran, not only the workload")
    add("-e", "--event", metavar="EVENT", help="the event to show, if several were sampled")
    time = group.add_mutually_exclusive_group().add_argument
    help_text = "time spent blocked (from record --off-cpu, or the ptrace engine)"
    time("--off-cpu", action="store_true", help=help_text)
    time(
        "--wall",
        action="store_true",
        help="running and blocked time together (needs the same recording)",
    )
    weights, help_text = (
        ("period", "energy"),
        "what the shares measure (default: the samples' period)",
    )
    add("--weight", type=arguments.word, choices=weights, default="period", help=help_text)
    help_text = "take this baseline out of the energy first"
    add("--idle-power", type=arguments.watts, metavar="W", help=help_text)


def filters(given: Namespace) -> Filters:
    from gatorpy.read.filters import Filters, ShownFrames

    frames = ShownFrames(getattr(given, "frames", "mixed"))
    slowest, during = getattr(given, "slowest", None), tuple(getattr(given, "during", ()))
    cgroups = tuple(getattr(given, "cgroup", ()))
    if "mode" not in given:
        return Filters(during=during, frames=frames, slowest=slowest, cgroups=cgroups)
    if slowest and not during:
        raise UsageError("--slowest needs a phase.", "Add --during NAME; see report --by phase.")
    if given.mode and frames is ShownFrames.PYTHON:
        raise UsageError(f"--{given.mode} needs native frames.", "Leave out --frames python.")
    return Filters(
        tuple(given.time),
        during,
        frozenset(given.pid),
        frozenset(given.tid),
        tuple(given.comm),
        frozenset(given.cpu),
        tuple(given.binary),
        given.mode,
        frames,
        slowest,
        cgroups,
    )


def query(given: Namespace, by: str = "function") -> Query:
    from gatorpy.analysis.query import Query, Time

    if (given.off_cpu or given.wall) and (given.weight == "energy" or given.idle_power):
        raise UsageError("energy goes to threads that run.", "Leave out --off-cpu and --wall.")
    return Query(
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
    from gatorpy.analysis.timeline.phases import select_phases
    from gatorpy.read.reader import Reader

    reader = Reader(path or given.capture, _places(given, quiet), filters(given))
    reader.on_progress = None if quiet else progress(doing)
    select_phases(reader)
    return reader


def weighing(given: Namespace, path: str) -> Weighing:
    from gatorpy.analysis.weighing import Weighing

    return Weighing(open_reader(given, path, quiet=True), query(given))


def conversion(given: Namespace) -> Conversion:
    """Its settings come from the flags alone, so that a cached query need not load numpy."""
    from gatorpy.commands.query.converted import Conversion

    query(given)  # for its refusals
    parser = arguments.Parser("", "")
    for add in (add_no_inline, add_weights, add_filters, add_places):
        add(parser)
    plain = vars(parser.parse_args([]))
    names = [name for name in plain if name not in ("quiet", "verbose")]
    changed = {name: getattr(given, name) for name in names if getattr(given, name) != plain[name]}
    return Conversion(partial(weighing, given), ascii(changed))


def open_capture(given: Namespace, one_of_many: str | None = None) -> Capture:
    from gatorpy.api import Capture

    how = _places(given), filters(given), progress("reading")
    return Capture(one_of_many or given.capture, *how, is_one_of_many=bool(one_of_many))


def _places(given: Namespace, quiet: bool = False) -> Places:
    from gatorpy.symbols.places import checked_places

    places = checked_places(given.sysroot, given.symbols)
    if not quiet:
        places.debuginfod.on_progress = fetching_progress()
    return places
