"""The options of `record` for readers that follow it as it runs."""

from __future__ import annotations

import argparse
import os
import stat
from contextlib import suppress

from gatorpy.cli import arguments, terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats.stream import live
from gatorpy.record.options import DEFAULT_LIVE_S, LiveOptions

_QUICKEST_S, _SLOWEST_S = 0.05, 10
_SHORTEST_TOKEN, _FEWEST_LETTERS = 16, 6
_TOKEN_FIX = "Make one with `openssl rand -hex 16`, or give none and gatorpy will."


def add_live_options(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("live readers").add_argument
    # fmt: off
    add("--listen", type=_address, metavar="ADDRESS",
        help="serve the capture at unix:PATH or tcp:[HOST:]PORT; add -o to write a file too")
    add("--live-rate", type=_delay_s, metavar="T",
        help="the longest delay before an event reaches a pipe or socket (default: 250ms)")
    # fmt: on


def settle_output(given: argparse.Namespace) -> None:
    if given.output is None:
        given.output = os.devnull if given.listen else arguments.DEFAULT_CAPTURE
    elif live.has_scheme(given.output):
        raise UsageError(
            f"-o takes a file, and {given.output} is an address.", "Use --listen for that."
        )


def live_options(given: argparse.Namespace) -> LiveOptions | None:
    """Call before anything is forked: it takes the token out of this process's environment."""
    is_tcp = isinstance(given.listen, live.TcpAddress)
    token = _token() if is_tcp else b""
    if live.TOKEN_VARIABLE in os.environ or live.TOKEN_FILE_VARIABLE in os.environ:
        from gatorpy.linux.own_process import erase

        erase(live.TOKEN_VARIABLE)
        erase(live.TOKEN_FILE_VARIABLE)
    is_piped = _is_pipe(given.output) and not (given.last or given.rotate)
    if not (given.listen or given.live_rate or is_piped):
        return None
    return LiveOptions(given.live_rate or DEFAULT_LIVE_S, given.listen or None, token)


def _is_pipe(output: str) -> bool:
    with suppress(OSError, ValueError):
        mode = os.stat(1 if output == "-" else output).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return False


def _token() -> bytes:
    name, text = live.TOKEN_VARIABLE, os.fsencode(os.environ.get(live.TOKEN_VARIABLE, ""))
    try:
        if not text:
            if not (name := os.environ.get(live.TOKEN_FILE_VARIABLE, "")):
                return b""
            with open(os.path.expanduser(name), "rb") as file:
                text, mode = file.read(2 * live.LONGEST_LINE), os.fstat(file.fileno()).st_mode
            if stat.S_ISREG(mode) and mode & stat.S_IROTH:
                terminal.say(f"anyone here can read the token in {name}.", "Try chmod 600 on it.")
        token = live.parse_token(text)
    except OSError as failure:
        raise GatorpyError(f"can't read the token in {name}: {failure.strerror}.") from None
    except ValueError as failure:
        raise UsageError(f"the token in {name} {failure}.", _TOKEN_FIX) from None
    if len(token) < _SHORTEST_TOKEN or len(set(token)) < _FEWEST_LETTERS:
        raise UsageError(
            f"the token in {name} is too weak: it needs {_SHORTEST_TOKEN} random characters.",
            _TOKEN_FIX,
        )
    return token


def _address(text: str) -> live.Address:
    try:
        return live.parse_address(text)
    except ValueError as failure:
        raise argparse.ArgumentTypeError(str(failure)) from None


def _delay_s(text: str) -> float:
    delay_s = arguments.positive_duration_s(text)
    if not _QUICKEST_S <= delay_s <= _SLOWEST_S:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time from 50ms to 10s, such as 100ms")
    return delay_s
