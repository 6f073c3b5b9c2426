"""The options of `gatorpy record --remote`."""

from __future__ import annotations

import re
import sys
from argparse import Namespace

from gatorpy.cli import arguments
from gatorpy.errors import GatorpyError, UsageError

SSH_VARIABLE = "GATORPY_SSH_COMMAND"
DEFAULT_TIMEOUT_S = 30
_SHORTEST_S, _LONGEST_S = 2, 86_400
ONLY_WITH_REMOTE = ("sudo", "ssh", "remote_python", "remote_timeout")


def add_remote_options(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("on another machine").add_argument
    # fmt: off
    add("--remote", type=str.strip, metavar="SSH_TARGET",
        help="record there, over ssh, and fetch the binaries; it needs only Python")
    add("--sudo", action="store_true", help="record under sudo on that machine")
    add("--ssh", metavar="COMMAND",
        help=f"ssh and its options, as in 'ssh -p 2222' (default: ${SSH_VARIABLE}, or ssh)")
    add("--remote-python", metavar="PATH", help="that machine's Python, if it is not on its PATH")
    add("--remote-timeout", type=arguments.positive_duration_s, metavar="T",
        help=f"both ends give up after this long a silence (default: {DEFAULT_TIMEOUT_S}s)")
    # fmt: on


def is_asked(given: Namespace) -> bool:
    """Refuses what would make no sense either way."""
    if given.remote is not None:
        return True
    for name in ONLY_WITH_REMOTE:
        if getattr(given, name):
            here = ["On this machine, use: sudo gatorpy record …"] * (name == "sudo")
            raise UsageError(f"--{name.replace('_', '-')} needs --remote.", *here)
    if sys.platform != "linux":
        raise GatorpyError("record needs Linux.", "To record on a board, add --remote USER@BOARD.")
    return False


def check(given: Namespace) -> None:
    if not re.fullmatch(r"[^-\s]\S*", given.remote):
        raise UsageError(
            f"--remote {given.remote!r} is not a host, user@host or ssh://user@host:port.",
            "Give ssh its options with --ssh, as in: --ssh 'ssh -p 2222'",
        )
    if given.listen:  # a reader that joins late needs a fresh start, which only an engine can make
        raise UsageError(
            "--listen can't go with --remote.",
            "For one live reader, use -o - and a pipe.",
            "For several, run the bundle there with --listen, and forward that with ssh -L.",
        )
    if not _SHORTEST_S <= (given.remote_timeout or DEFAULT_TIMEOUT_S) <= _LONGEST_S:
        raise UsageError("--remote-timeout must be from 2s to 24h.")
