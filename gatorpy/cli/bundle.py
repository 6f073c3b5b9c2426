"""`gatorpy bundle`."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from contextlib import suppress

from gatorpy.cli import arguments, terminal
from gatorpy.cli.overwriting import check_is_no_capture
from gatorpy.record.destination import STANDARD_OUTPUT, Destination
from gatorpy.text.words import format_size

_DEFAULT = "gatorpy.pyz"


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "bundle", "Make record, stat, doctor and list into one file that needs only Python."
    )
    help_text = f"- for standard output (default: {_DEFAULT})"
    parser.add_argument("-o", "--output", default=_DEFAULT, metavar="FILE", help=help_text)
    return parser


def run(given: Namespace) -> int:
    from gatorpy.remote import bundle

    check_is_no_capture(given.output)
    destination, content = Destination(given.output), bundle.build()
    with destination.replacement(keep_old=False) as file:
        file.write(content)
    if destination.is_file:
        with suppress(OSError):  # some file systems have no modes
            os.chmod(given.output, 0o755)
    where = "standard output" if given.output == STANDARD_OUTPUT else given.output
    name = os.path.basename(given.output) if destination.is_file else _DEFAULT
    terminal.say(
        f"bundled {format_size(len(content))} into {where}.",
        "On a board with Python {}.{} or newer: ".format(*bundle.least_python())
        + f"python3 {shlex.quote(name)} record -- ./app",
    )
    return 0
