"""`record --last`: its options, and the dumps that come among a remote recorder's bytes."""

from __future__ import annotations

import itertools
import signal
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from gatorpy.cli import arguments, terminal
from gatorpy.errors import UsageError
from gatorpy.record.options import DEFAULT_FLIGHT_BYTES, FlightOptions
from gatorpy.text.words import format_size

if TYPE_CHECKING:
    from gatorpy.formats.stream.framing import Body, Frame
    from gatorpy.record.destination import Destination

_SHORTEST_S, _LONGEST_S = 0.1, 7 * 86_400
_LEAST_BYTES = 256 << 10


def check(given: Namespace) -> None:
    if not given.last:
        return
    if not _SHORTEST_S <= given.last <= _LONGEST_S:
        raise UsageError("--last must be from 100ms to 168h.")
    if (given.max_size or _LEAST_BYTES) < _LEAST_BYTES:
        raise UsageError("with --last, --max-size is the memory to use, and must be 256K or more.")
    if given.view:
        raise UsageError(
            "--view follows a file as it grows, and --last writes none until it is asked.",
            "Add --listen unix:PATH instead, and run: gatorpy view unix:PATH",
        )
    if given.output is None:
        given.output = arguments.DEFAULT_CAPTURE


def flight_options(given: Namespace) -> FlightOptions | None:
    """Call once the helper is forked, so that the command gets its own mask of signals."""
    if not given.last:
        return None
    # It waits for the loop, where it would otherwise kill us.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    is_board = "shown_output" in given
    return FlightOptions(given.last, given.max_size or DEFAULT_FLIGHT_BYTES, dumps_inline=is_board)


def without_dumps(
    pieces: Iterable[bytes], beside: Destination, on_dump: Callable[[str], None]
) -> Iterator[bytes]:
    """Gives the last of a remote recorder's captures, and writes each earlier one to a file."""
    from gatorpy.formats.stream import framing
    from gatorpy.record.flight.recorder import DumpFailed, DumpFiles

    decoder, files = framing.Decoder(), DumpFiles(beside)
    frames = (frame for piece in pieces for frame in decoder.feed(piece))
    for frame in frames:
        if frame.kind != framing.Kind.HEADER:  # its greeting, or the rest of a dump that failed
            continue
        if not frame.body.get("dump"):
            for one in itertools.chain([frame], frames):
                yield framing.encode(one.kind, one.sequence, one.body)
            return
        try:
            path, size = files.write(_dump(frame, frames))
        except DumpFailed as failure:
            terminal.say(failure.cause, *failure.fixes)
            continue
        on_dump(path)
        terminal.say(f"wrote {format_size(size)} to {path}.")


def _dump(header: Frame, frames: Iterator[Frame]) -> Iterator[tuple[str, Body]]:
    for frame in itertools.chain([header], frames):
        yield frame.kind, frame.body
        if frame.kind == "trailer":
            return
