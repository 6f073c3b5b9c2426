"""`gatorpy view`."""

from __future__ import annotations

import argparse
import os
import signal
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from gatorpy.cli import arguments, reading, terminal
from gatorpy.errors import CaptureError, UsageError
from gatorpy.formats.stream import live

if TYPE_CHECKING:
    from gatorpy.viewer.address import Address

_LONGEST_WINDOW_S = 600
_LOOK_S = 0.1


def parser() -> arguments.Parser:
    parser = arguments.Parser("view", "Show a capture in the browser, stored or live.")
    parser.add_capture()
    # fmt: off
    add = parser.add_argument
    add("--no-browser", action="store_true", help="only print the URL")
    add("--port", type=arguments.count, default=0, help="on 127.0.0.1 (default: any that is free)")
    add("--source", action="append", default=[], metavar="DIR",
        help="the folder whose sources may be shown; can be repeated (default: this one)")
    add("-w", "--window", type=arguments.positive_duration_s, default=300.0, metavar="T",
        help="how much of a stream is kept (default: 5m)")
    add("-e", "--event", metavar="EVENT", help="the event to show, if several were sampled")
    # fmt: on
    add("--follow", type=int, help=argparse.SUPPRESS)  # see `record_view`
    add("--by", type=arguments.word, choices=("process", "cgroup"), help="how threads are grouped")
    reading.add_cgroups(add)
    reading.add_phases(add)
    reading.add_frames(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    from gatorpy.viewer.address import listen

    _check(given)
    if given.window > _LONGEST_WINDOW_S:
        raise UsageError("-w can be at most 10m.", "To see more, record to a file and view that.")
    is_stream = given.capture == "-" or live.has_scheme(given.capture) or given.follow is not None
    if not (is_stream or os.path.exists(given.capture)):
        fix = "Name one, or make one with: gatorpy record -- COMMAND"
        raise CaptureError(f"there is no capture at {given.capture}.", fix)
    address = listen(given.port)
    _end_at_signals()
    with suppress(KeyboardInterrupt):  # which is the way to leave
        terminal.show([address.url])
        _serve(given, address)
    return 0


def _check(given: Namespace) -> None:
    if given.port > 65535:
        raise UsageError(f"there is no port {given.port}.", "Choose one up to 65535.")
    given.source = [os.path.abspath(os.path.expanduser(one)) for one in given.source]
    for folder in given.source:
        if not os.path.isdir(folder):
            raise UsageError(f"--source: there is no folder {folder}.", "Check its name.")


def _end_at_signals() -> None:
    """Raises at the first signal only, so that nothing interrupts the clean-up."""
    others = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [signal.SIGINT, *(n for n in others if signal.getsignal(n) != signal.SIG_IGN)]

    def end(*_: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, end)


def _serve(given: Namespace, address: Address) -> None:
    from gatorpy.symbols.places import checked_places
    from gatorpy.viewer.address import open_page, why_no_browser
    from gatorpy.viewer.following import follow
    from gatorpy.viewer.session import Options, ViewerSession
    from gatorpy.viewer.store.store import Limits

    places, limits = checked_places(given.sysroot, given.symbols), Limits(round(given.window * 1e9))
    path = given.capture if given.follow is None else follow(given.capture, given.follow)
    shown = given.event, given.capture, limits, reading.filters(given), given.by == "cgroup"
    session = ViewerSession(path, Options(places, given.source, *shown))

    from gatorpy.viewer.server import Server

    server = Server(address, session)
    while not session.opened.wait(_LOOK_S):
        pass
    if session.failure:
        raise session.failure
    with ExitStack() as forwarding:
        if not given.no_browser and (why := why_no_browser()):
            port = address.listener.getsockname()[1]
            tunnel = f"From another machine: ssh -L {port}:127.0.0.1:{port} THIS-MACHINE"
            terminal.say(f"open that URL yourself, since {why}.", tunnel)
        elif not given.no_browser:
            forwarding.enter_context(open_page(address.url))
        while session.summary["state"] != "failed":
            if server.visited.is_set():
                forwarding.close()
            time.sleep(_LOOK_S)
    terminal.say(session.summary["message"], "What was read can still be viewed.")
    while True:
        time.sleep(_LOOK_S)
