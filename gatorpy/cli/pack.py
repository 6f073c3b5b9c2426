"""`gatorpy pack`, and the packing that `record --pack` ends with."""

from __future__ import annotations

import os
from argparse import Namespace
from importlib.util import find_spec

from gatorpy.cli import arguments, reading, terminal
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.formats import compression
from gatorpy.formats.text import format_size
from gatorpy.record.destination import STANDARD_OUTPUT, Destination


def parser() -> arguments.Parser:
    parser = arguments.Parser(
        "pack", "Put names and unwound stacks into a capture, so that it needs no binaries."
    )
    parser.add_capture()
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="- for standard output")
    codecs, help_text = ("zstd", "zlib", "none"), "default: zstd where it is installed"
    add("--compress", type=arguments.word, choices=codecs, help=help_text)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    _pack(given, keep_old=True)
    return 0


def check_recording(output: str) -> None:
    """Before the run, so that none is wasted."""
    if not Destination(output).is_file:
        raise UsageError(
            "--pack rewrites a file, and this output is none.",
            "Use a pipe instead: gatorpy record -o - … | gatorpy pack - -o -",
        )
    if not find_spec("numpy"):
        raise GatorpyError(
            "--pack needs numpy, which is not installed.",
            "Leave it out, and pack on another machine with --sysroot or --symbols.",
        )


def after_recording(output: str, codec: str | None) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    given = Namespace(capture=output, output=output, compress=codec, sysroot=None, symbols=[])
    try:
        _pack(given, keep_old=False)
    except GatorpyError as error:
        raise GatorpyError(
            error.cause, *error.fixes, f"{output} is whole, but not packed."
        ) from None


def _pack(given: Namespace, keep_old: bool) -> None:
    from gatorpy.analysis.packing import Packer
    from gatorpy.formats.spares import Encoder

    destination = Destination(given.output)
    codec = given.compress or compression.best_codec()
    compress = compression.compressor(codec)
    packer, encoder, size = Packer(reading.open_reader(given)), Encoder(), 0
    with destination.replacement(keep_old) as file:
        for frame in packer.frames():
            body = frame.body
            if body.get("codec") == "none":
                body = body | {"codec": codec, "data": compress(body["data"])}
            size += file.write(encoder.encode(frame.kind, body, frame.sequence))
    terminal.warn(packer.warnings())
    where = "standard output" if given.output == STANDARD_OUTPUT else given.output
    terminal.say(f"packed {format_size(size)} into {where}.")
