"""`gatorpy annotate`."""

from __future__ import annotations

import os
from argparse import Namespace

from gatorpy.cli import arguments, reading, terminal
from gatorpy.commands.annotate.text import format_annotation
from gatorpy.errors import UsageError
from gatorpy.text.columns import table_width


def parser() -> arguments.Parser:
    purpose = "Show a function's source and instructions, with their samples."
    parser = arguments.Parser("annotate", purpose)
    add = parser.add_argument
    add("function", metavar="FUNCTION", help="its name or a part of it; NAME@BINARY picks one")
    parser.add_capture()
    help_text = "where the sources are now; can be repeated"
    add("--source", action="append", default=[], metavar="DIR", help=help_text)
    add("--full", action="store_true", help="also show code that has no samples")
    add("--wide", action="store_true", help="don't shorten lines")
    parser.add_json()
    reading.add_weights(parser)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    query = reading.query(given)
    if _is_capture(given.function):
        if given.capture == arguments.DEFAULT_CAPTURE or _is_capture(given.capture):
            raise UsageError(
                f"{given.function} is a capture, and annotate needs a function too.",
                f"Try: gatorpy annotate FUNCTION {given.function}",
                f"To list them: gatorpy report {given.function}",
            )
        given.function, given.capture = given.capture, given.function

    from gatorpy.commands.annotate.annotation import make_annotation

    found = make_annotation(reading.open_reader(given), query, given.function, given.source)
    if given.json:
        terminal.show([terminal.json_text(found)])
    else:
        terminal.show(format_annotation(found, given.full, table_width(given.wide)))
    terminal.warn(found["warnings"])
    return 0


def _is_capture(word: str) -> bool:
    """Other commands take the capture first. A function may have the name of its program's file."""
    return word.endswith((".gpy", ".data")) and os.path.isfile(word)
