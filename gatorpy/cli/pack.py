"""`gatorpy pack`."""

from __future__ import annotations

import os
from argparse import SUPPRESS, Namespace
from typing import TYPE_CHECKING

from gatorpy.cli import arguments, reading, rotation, terminal
from gatorpy.errors import UsageError
from gatorpy.record.destination import STANDARD_OUTPUT, Destination
from gatorpy.text.words import format_size

if TYPE_CHECKING:
    from gatorpy.commands.pack.packer import Packer


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "pack", "Put names and unwound stacks into a capture, so that it needs no binaries."
    )
    parser.add_capture()
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="- for standard output")
    codecs, help_text = ("zstd", "zlib", "none"), "default: zstd where it is installed"
    add("--compress", type=arguments.word, choices=codecs, help=help_text)
    add("--drafts", type=int, help=SUPPRESS)  # for `record --rotate`, with its --keep
    add = parser.add_argument_group("what is kept").add_argument
    reading.add_time(add)
    add("--workload-only", action="store_true", help="leave out every other process")
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    if given.drafts is not None:
        return rotation.pack_drafts(given)
    from gatorpy.commands.pack.packer import Packer, plan_cuts
    from gatorpy.commands.pack.shortfalls import watch

    destination, cuts = Destination(given.output), []
    reader = reading.open_reader(given)
    if given.time or given.workload_only:
        if reader.source.is_stream:
            raise UsageError(
                "--time and --workload-only read the capture twice, so it must be a file.",
                "Pack it into one first.",
            )
        cuts = plan_cuts(reader, tuple(given.time), given.workload_only)
        reader = reading.open_reader(given)
    packer = Packer(reader, cuts)
    warnings = watch(packer, reader)
    # What is packed in place must not leave its stack copies behind, as FILE.old.
    is_in_place = not reader.source.is_stream and _is_same_file(given.capture, given.output)
    size = write(packer, destination, given.compress, keep_old=not is_in_place)
    terminal.warn(warnings())
    where = "standard output" if given.output == STANDARD_OUTPUT else given.output
    terminal.say(f"packed {format_size(size)} into {where}.")
    return 0


def write(packer: Packer, destination: Destination, codec: str | None, keep_old: bool) -> int:
    """Returns the size."""
    with destination.replacement(keep_old) as file:
        return sum(map(file.write, packer.encoded(codec)))


def _is_same_file(one: str, other: str) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)
