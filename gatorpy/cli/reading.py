"""What the commands that name addresses have in common."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from gatorpy.cli import arguments

if TYPE_CHECKING:
    from gatorpy.analysis.reader import Reader


def add_places(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("where binaries are").add_argument
    add("--sysroot", metavar="DIR", help="a copy of the recording machine's root")
    help_text = "a folder of binaries or debug files, at any depth; can be repeated"
    add("--symbols", action="append", default=[], metavar="DIR", help=help_text)


def add_no_inline(parser: arguments.Parser) -> None:
    parser.add_argument(
        "--no-inline", dest="inline", action="store_false", help="leave out inlined functions"
    )


def open_reader(given: Namespace) -> Reader:
    from gatorpy.analysis.capture import checked_places
    from gatorpy.analysis.reader import Reader

    return Reader(given.capture, checked_places(given.sysroot, given.symbols))
