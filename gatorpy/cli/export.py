"""`gatorpy export`."""

from __future__ import annotations

import importlib
import os
import sys
from argparse import Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import BinaryIO, cast

from gatorpy.cli import arguments, reading, terminal
from gatorpy.cli.overwriting import check_is_no_capture
from gatorpy.commands.export.formats import FORMATS
from gatorpy.commands.many import Warnings
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.folders import captures_in, is_folder
from gatorpy.formats.stream.roles import Scope
from gatorpy.record.destination import STANDARD_OUTPUT, Destination
from gatorpy.text.words import count_of, format_size

_CHOICES = f"Choose with --to: {', '.join(FORMATS)}."


def parser() -> arguments.Parser:
    parser = arguments.Parser("export", "Write a capture for another visualiser.")
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = "formats:\n" + "\n".join(
        f"  {name:<12}{one.endings[0]:<18}{one.purpose}" for name, one in FORMATS.items()
    )
    parser.add_capture()
    add, help_text = parser.add_argument, "one of those below (default: by the ending of FILE)"
    add("--to", type=arguments.word, choices=list(FORMATS), metavar="FORMAT", help=help_text)
    help_text = "- for standard output (default: the capture's name, with the format's ending)"
    add("-o", "--output", metavar="FILE", help=help_text)
    reading.add_no_inline(parser)
    reading.add_weights(parser)
    reading.add_filters(parser)
    reading.add_places(parser)
    return parser


def run(given: Namespace) -> int:
    name = given.to or _format_of(given.output)
    path = _default_path(given.capture, name) if given.output is None else given.output
    query = reading.query(given)
    if query.idle_power_w and not query.by_energy:
        raise UsageError("--idle-power changes only the energy.", "Add --weight energy.")
    reading.require(name, *FORMATS[name].packages)
    check_is_no_capture(path)
    if is_folder(given.capture):
        return _export_folder(given, name, path)

    import gzip

    from gatorpy.analysis.weighing import Weighing

    module = importlib.import_module(f"gatorpy.commands.export.{FORMATS[name].writer or name}")
    with _opened(path) as out:
        if FORMATS[name].is_binary and out.isatty():
            raise UsageError(
                f"won't write {name} to the terminal, since it is binary.",
                "Pipe it, or use -o FILE.",
            )
        weighing = Weighing(reading.open_reader(given), query)
        if query.system and weighing.reader.meta.scope is Scope.WORKLOAD:
            weighing.notes.append("only the workload was recorded, so --system shows no more.")
        sampling = weighing.reader.meta.sampling
        if sampling and not sampling.get("call_chains"):
            weighing.notes.append("the samples have no stacks, so no total takes in callees.")
        is_zipped = path.lower().endswith(".gz") and name != "pprof"  # which always is
        with gzip.GzipFile("", "wb", 6, out, mtime=0) if is_zipped else nullcontext(out) as file:
            module.write(weighing, cast(BinaryIO, file))
    terminal.warn(weighing.warnings())
    if path != STANDARD_OUTPUT and os.path.isfile(path):
        terminal.say(f"wrote {path} ({format_size(os.path.getsize(path))}).")
    return 0


def _export_folder(given: Namespace, name: str, path: str) -> int:
    if name not in ("svg", "folded", "parquet"):
        raise UsageError(
            f"{name} is of one capture, and {given.capture} is a folder.",
            "A folder can go to svg, folded or parquet.",
        )
    captures, warnings = captures_in(given.capture), Warnings()
    if name == "parquet":
        from gatorpy.commands.query.data_set import write_data_set

        if path == STANDARD_OUTPUT or os.path.isfile(path):
            raise UsageError("a folder of captures becomes a folder.", "Name one with -o.")
        how = reading.conversion(given), warnings, reading.counting_progress()
        added, known = write_data_set(captures, path, *how)
        said = f"added {count_of(added, 'capture')} to {path}, which had {known:,} of them."
    else:
        from gatorpy.commands.export.merged import MergedStacks

        with _opened(path) as out:
            stacks = MergedStacks(captures, partial(reading.weighing, given), warnings)
            (stacks.write_svg if name == "svg" else stacks.write_folded)(out)
        said = f"merged {count_of(stacks.captures, 'capture')}, in {stacks.whole_unit}."
    terminal.warn(warnings.texts())
    terminal.say(said)
    return 0


def _format_of(path: str | None) -> str:
    if path in (None, STANDARD_OUTPUT):
        raise UsageError("no format is named.", _CHOICES, "Or name a file, as in -o flames.svg.")
    file_name = os.path.basename(path or "").lower()
    for name, one in FORMATS.items():
        if any(f".{n}".endswith(one.endings) for n in (file_name, file_name.removesuffix(".gz"))):
            return name
    if file_name.startswith("callgrind.out"):  # valgrind's own, which KCachegrind looks for
        return "callgrind"
    raise UsageError(f"can't tell the format from the name {path}.", _CHOICES)


def _default_path(capture: str, name: str) -> str:
    """Returns a name in the working folder, since the capture's folder may be someone else's."""
    is_named = os.path.isfile(capture) or is_folder(capture)
    file_name = (
        os.path.basename(os.path.abspath(capture)) if is_named else arguments.DEFAULT_CAPTURE
    )
    return file_name.removesuffix(".gpy").removesuffix(".data") + FORMATS[name].endings[0]


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    if path != STANDARD_OUTPUT:
        with Destination(path).replacement(keep_old=False) as file:
            yield file
    elif sys.stdout:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        raise GatorpyError("can't write standard output: it is closed.", "Use -o FILE.")
