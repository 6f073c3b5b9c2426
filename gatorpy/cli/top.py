"""`gatorpy top`."""

from __future__ import annotations

import math
import os
import signal
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

from gatorpy.cli import arguments, reading
from gatorpy.errors import CaptureError, GatorpyError, UsageError

if TYPE_CHECKING:
    from gatorpy.read.reader import Reader

_VIEWS = ("all", "functions", "threads", "cpus", "cgroups")
_SHORTEST_S, _LONGEST_S, _MOST_INTERVALS = 0.1, 600, 300
_WINDOW_S = 5.0
_FOR_RECORDER = {"freq": "-F", "ring_size": "-m", "sensor": "--sensor", "engine": "--engine"}
_Cost = Callable[[], float | None]


class _Parser(arguments.Parser):
    """argparse can't tell a capture from the first word of a command."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        split = args.index("--") if "--" in args else len(args)
        given = super().parse_args(args[:split], namespace)
        given.command = args[split + 1 :]
        if split < len(args) and not given.command:
            raise UsageError("there is no command after --.", "Name one, or leave out the --.")
        return given


class _Stopped(BaseException):
    """Raised when a signal stops `top`. Its argument is the signal."""


def parser() -> arguments.Parser:
    parser = _Parser(
        "top",
        "Show the functions, threads and CPUs that are busy now, here or in a stream.",
        "gatorpy top [options] [CAPTURE | -p PID | -- COMMAND...]",
    )
    # fmt: off
    add = parser.add_argument
    add("capture", nargs="?", metavar="CAPTURE",
        help="-, unix:PATH, tcp:HOST:PORT, or a file to replay (default: record this machine)")
    add("-p", dest="attach", type=arguments.pids, action="extend", default=[], metavar="PID[,PID]",
        help="only these running processes")
    add("-d", "--delay", type=arguments.positive_duration_s, default=1.0, metavar="T",
        help="the time between updates (default: 1s)")
    add("-w", "--window", type=arguments.positive_duration_s, metavar="T",
        help=f"the time that each update covers (default: {_WINDOW_S:g}s)")
    add("-n", "--count", type=arguments.positive_count, help="stop after this many updates")
    add("-b", "--plain", action="store_true", help="print each update as plain text")
    add("--view", type=arguments.word, choices=_VIEWS, default="all", help="what to show first")
    add("--by", dest="view", type=_grouping, metavar="function|thread|cpu|cgroup",
        default="all", help="like --view, with report's keys")
    add("-g", "--children", action="store_true", help="add each function's total, with its callees")
    add("--system", action="store_true", help="everything that runs, not only the workload")
    add("-e", "--event", metavar="EVENT", help="the event to sample on, or to show")
    add = parser.add_argument_group("on this machine, as for record").add_argument
    add("-F", "--freq", metavar="HZ", help="samples a second")
    add("-m", "--ring-size", metavar="SIZE", help="the size of each CPU's ring buffer")
    add("--sensor", metavar="SPEC", help="where power is read")
    add("--engine", metavar="auto|perf|ptrace", help="how samples are taken")
    # fmt: on
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    _check(given)
    is_screen = sys.stdout.isatty() and not given.plain and os.name == "posix"
    is_screen &= os.environ.get("TERM", "dumb") != "dumb"
    try:
        with _stopping_at_signals():
            if given.capture:
                given.pid += given.attach
                _show(given, reading.open_reader(given, quiet=True), is_screen, lambda: None)
                return 0
            return _show_this_machine(given, is_screen)
    except _Stopped as stopped:  # Ctrl-C is as good a way to leave as q
        return 0 if stopped.args[0] == signal.SIGINT else 128 + int(stopped.args[0])


def _grouping(typed: str) -> str:
    views = [view for view in _VIEWS if arguments.word(typed) in (view, view[:-1])]
    if not views:
        raise ArgumentTypeError(f"{typed!r} is not function, thread, cpu or cgroup")
    return views[0]


def _check(given: Namespace) -> None:
    if given.command and (given.capture or given.attach):
        other = "-p" if given.attach else f"a capture, {given.capture},"
        raise UsageError(f"{other} and a command can't be used together.", "Leave one out.")
    for name, flag in _FOR_RECORDER.items():
        if given.capture and getattr(given, name) is not None:
            raise UsageError(f"{flag} is the recorder's.", "Give it to gatorpy record.")
    if not given.capture and sys.platform != "linux":
        raise GatorpyError("top needs Linux to record.", "Give it a stream from a Linux machine.")
    window_s = given.window or given.delay
    if not _SHORTEST_S <= given.delay <= _LONGEST_S or window_s > _LONGEST_S:
        raise UsageError(f"-d must be at least {_SHORTEST_S} s, and -d and -w at most 10m.")
    if window_s > _MOST_INTERVALS * given.delay:
        raise UsageError(f"-w can be at most {_MOST_INTERVALS} times -d.", "Lengthen -d.")


def _show_this_machine(given: Namespace, is_screen: bool) -> int:
    from gatorpy.cli.own_recorder import own_recorder
    from gatorpy.symbols.places import checked_places

    checked_places(given.sysroot, given.symbols)
    words = ["--compress", "none", "--live-rate", f"{min(given.delay, 0.25):f}"]
    # A workload's stacks are unwound only if it is Python, whose functions can't be seen otherwise.
    words += [] if given.children or given.attach or given.command else ["--call-graph", "none"]
    for name, flag in (*_FOR_RECORDER.items(), ("event", "-e")):
        words += [] if getattr(given, name) is None else [flag, getattr(given, name)]
    words += ["-p", ",".join(map(str, given.attach))] if given.attach else []
    words += ["--", *given.command] if given.command else []
    given.event = None  # the recorder has chosen, and may have had to fall back on another
    with own_recorder(words, holds_output=is_screen) as recorder:
        try:
            reader = reading.open_reader(given, recorder.path, quiet=True)
        except CaptureError:  # it has refused, and has said why
            return recorder.await_end() or 1
        if _show(given, reader, is_screen, recorder.cost_pct):
            trailer = reader.meta.trailer
            return recorder.await_end(expected=(trailer and trailer.exit_code) or 0)
    return 0


def _show(given: Namespace, reader: Reader, is_screen: bool, cost_pct: _Cost) -> bool:
    """Returns whether the capture has ended."""
    from gatorpy.analysis.query import Query
    from gatorpy.cli.top_screen import show_on_screen, show_plainly
    from gatorpy.commands.top.text import View
    from gatorpy.commands.top.window import Window

    query = Query("function", given.system, given.children, given.event)
    count = math.ceil((given.window or _WINDOW_S) / given.delay - 1e-9)
    window = Window(reader, query, round(given.delay * 1e9), count)
    pictures, is_live = window.pictures(), reader.source.is_stream
    if not (is_screen and is_live):  # only somebody who is waiting needs to see a pause
        pictures = (picture for picture in pictures if picture.is_counting or picture.is_last)
    pictures, view = islice(pictures, given.count), View(given.view)
    window.prepare_for(view.panel)
    if is_screen:
        pace_s = None if is_live else given.delay
        return show_on_screen(pictures, view, pace_s, cost_pct, window.prepare_for)
    return show_plainly(pictures, view, cost_pct)


@contextmanager
def _stopping_at_signals() -> Iterator[None]:
    """Raises at the first signal only, so that nothing interrupts restoring the terminal."""
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    usual = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}

    def stop(number: int, _: object) -> None:
        for each in usual:
            signal.signal(each, lambda *_: None)
        raise _Stopped(number)

    try:
        for number in usual:
            signal.signal(number, stop)
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
