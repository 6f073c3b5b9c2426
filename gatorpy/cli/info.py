"""`gatorpy info`."""

from __future__ import annotations

from argparse import Namespace

from gatorpy.cli import arguments, reading, terminal
from gatorpy.commands.info.text import format_info


def parser() -> arguments.Parser:
    parser = arguments.Parser("info", "Describe a capture: its machine, contents and quality.")
    parser.add_capture()
    parser.add_json()
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    info = reading.open_capture(given).info()
    terminal.show([terminal.json_text(info)] if given.json else format_info(info))
    terminal.warn(info["warnings"])
    return 0
