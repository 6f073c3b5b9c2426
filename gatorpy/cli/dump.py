"""`gatorpy dump`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any, BinaryIO

import msgpack

from gatorpy.cli import arguments, reading, terminal
from gatorpy.errors import UsageError


def write_events(batches: Iterable[list[dict[str, Any]]], form: str, out: BinaryIO) -> None:
    pack, encode = msgpack.Packer().pack, json.JSONEncoder().encode
    for events in batches:
        if form == "msgpack":
            out.writelines(map(pack, events))
        else:
            out.writelines(f"{encode(event)}\n".encode() for event in events)
        out.flush()


def parser() -> arguments.Parser:
    parser = arguments.Parser("dump", "Print a capture's events in time order, a map for each.")
    parser.add_capture()
    forms = ("jsonl", "msgpack")
    parser.add_argument(
        "--format", type=arguments.word, choices=forms, default="jsonl", help="default: jsonl"
    )
    reading.add_no_inline(parser)
    reading.add_weights(parser, with_system=False)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    from gatorpy.analysis.query import Time
    from gatorpy.analysis.weighing import Weighing
    from gatorpy.commands.dump.events import plain_events, weighed_events

    if given.format == "msgpack" and sys.stdout.isatty():
        raise UsageError("won't write msgpack to the terminal.", "Pipe it, or redirect it.")
    query = reading.query(given)
    reader = reading.open_reader(given, quiet=sys.stdout.isatty())
    if query.by_energy or query.event or query.time is not Time.RUNNING:
        weighing = Weighing(reader, query)
        write_events(weighed_events(weighing), given.format, sys.stdout.buffer)
        terminal.warn(weighing.warnings())
    else:
        write_events(plain_events(reader, given.inline), given.format, sys.stdout.buffer)
        terminal.warn(reader.warnings())
    return 0
