"""The frames of a capture or a perf.data, from a file, pipe or socket, and what was wrong."""

from __future__ import annotations

import os
import select
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from gatorpy.errors import CaptureError
from gatorpy.formats.stream import live
from gatorpy.formats.stream.framing import (
    FORMAT_NAME,
    FORMAT_VERSION,
    FRAME_START,
    Body,
    Decoder,
    Frame,
    Kind,
)
from gatorpy.formats.stream.spares import SYMBOLS, Lost, Repairer
from gatorpy.read.perf_data.magic import MAGIC, PIPED_START, directory_refusal
from gatorpy.read.source import interruption
from gatorpy.read.source.read_ahead import SearchedData, read_ahead
from gatorpy.read.values import number

if TYPE_CHECKING:
    from gatorpy.read.perf_data.input import PerfInput

_READ_BYTES = 1 << 20
_AHEAD_BYTES = 4 << 20  # a smaller file is read before a thread would pay
_LOOK_S = 0.1  # for Ctrl-C
_ENDING_S = 2.0  # a pipe's writer has most likely had the same Ctrl-C, and has its ending to write
_STARTS = (FRAME_START, PIPED_START)
_FOREIGN = {
    MAGIC[::-1]: "It is a big-endian machine's perf.data, which only perf can read.",
    b"PERFFILE": "It is a perf.data from before Linux 3.4, which only perf can read.",
    b"\x7fELF": "It is a program. To profile it: gatorpy record -- {path}",
}
_Pieces = Generator[bytes, None, None]
_LISTED = 5


def is_address(text: str) -> bool:
    """A file that happens to have such a name stays a file."""
    return live.has_scheme(text) and not os.path.isfile(text)


class Missed:
    def __init__(self) -> None:
        self._start_ns: int | None = None  # of this reader's counting
        self._late_ns: int | None = None
        self._spans: list[tuple[int, int]] = []  # the first few
        self._gaps = self._gaps_ns = 0

    def read_counting(self, body: Body) -> None:
        self._start_ns = self._start_ns or number(body["time_ns"])

    def read_missed(self, body: Body) -> None:
        time_ns, duration_ns = number(body["time_ns"]), number(body["duration_ns"])
        if body["cause"] == "late":
            self._late_ns = duration_ns
            return
        self._gaps += 1
        self._gaps_ns += duration_ns
        self._start_ns = self._start_ns or time_ns
        if len(self._spans) < _LISTED:
            self._spans.append((time_ns - self._start_ns, time_ns + duration_ns - self._start_ns))

    def warnings(self) -> list[str]:
        found = []
        if self._late_ns is not None:
            found.append(
                f"this reader joined {self._late_ns / 1e9:.2f} s into the recording, and has only"
                " what came after."
            )
        if self._gaps:
            spans = [f"{start / 1e9:.2f} to {end / 1e9:.2f} s" for start, end in self._spans]
            more = f" and {self._gaps - _LISTED:,} more" if self._gaps > _LISTED else ""
            found.append(
                f"this reader fell behind and missed {self._gaps_ns / 1e9:.2f} s"
                f" ({', '.join(spans)}{more}). What happened then is unknown, and all totals leave"
                " that time out. Record less, as with a lower -F, or add -o FILE and read that."
            )
        return found


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "standard input" if path == "-" else path
        self.is_stream = path == "-" or not os.path.isfile(path)
        self.missing_frames = 0  # which may have held anything
        self.missing_data = self.missing_symbols = 0  # frames that are known to have held just that
        self.repaired_frames = 0  # damaged, and read from their spare copies
        self.fraction_read: float | None = None  # of a stored capture
        self.was_interrupted = False
        self.has_later_flush = False  # of a stream: it has come already, so its reader is behind
        self._missed = Missed()
        self._damaged_bytes = 0
        self._perf: PerfInput | None = None

    @property
    def has_unknown_damage(self) -> bool:
        if self._perf:
            return self._perf.is_damaged or self._perf.metadata.is_damaged
        is_explained = self.repaired_frames or self.missing_data or self.missing_symbols
        return bool(self.missing_frames or (self._damaged_bytes and not is_explained))

    @property
    def damaged(self) -> bool:
        return self.has_unknown_damage or bool(self.missing_data or self.missing_symbols)

    def warnings(self) -> list[str]:
        """Warns of what was recorded, but is not read here."""
        stopped = ["Ctrl-C ended the reading, so this is the recording up to then."]
        return self._missed.warnings() + stopped * self.was_interrupted

    def frames(self) -> Iterator[Frame]:
        """The first is a header that this version can read. Data may come decompressed."""
        expected = 0
        for frame in self._decoded():
            if not expected:
                self._check_header(frame)
            elif frame.sequence < expected:  # as in two captures joined end to end
                self.missing_frames += 1
                return
            self.missing_frames += frame.sequence - expected
            expected = frame.sequence + 1
            if isinstance(frame, Lost):
                self._count(frame)
                continue
            if frame.kind in (Kind.COUNTING, Kind.MISSED):
                with suppress(KeyError, TypeError, ValueError):  # the reader counts it as damage
                    getattr(self._missed, f"read_{frame.kind}")(frame.body)
            yield frame
        if not expected:
            raise CaptureError(f"{self.name} is cut off inside its header.", "Record it again.")

    def _count(self, lost: Lost) -> None:
        if lost.kind == Kind.DATA:
            self.missing_data += 1
        elif lost.kind in SYMBOLS:
            self.missing_symbols += 1
        else:
            self.missing_frames += 1

    def _decoded(self) -> Iterator[Frame]:
        opened = self._connected() if is_address(self.path) else self._opened()
        with opened as (descriptor, pieces), closing(pieces):
            start = b""
            for piece in pieces:
                start += piece
                if not any(len(start) < len(one) and one.startswith(start) for one in _STARTS):
                    break
            if self.was_interrupted and not start:
                raise KeyboardInterrupt
            if not start:
                raise CaptureError(f"{self.name} is empty.", "Make a capture with gatorpy record.")
            size = 0 if self.is_stream else os.fstat(descriptor).st_size
            if start.startswith(MAGIC):
                from gatorpy.read.perf_data.frames import PerfFrames
                from gatorpy.read.perf_data.input import PerfInput

                self._perf = PerfInput(self.name)
                with self._perf.opened(descriptor, start, pieces):
                    frames = PerfFrames(self._perf).frames()
                    found = (SearchedData(frame, 0, 0, 0) for frame in frames)
                    with closing(read_ahead(found) if size > _AHEAD_BYTES else found) as translated:
                        yield from (one.frame for one in translated)
                return
            # A capture whose start is damaged is known by its later frames.
            is_ours = FRAME_START in start and not start.startswith(tuple(_FOREIGN))
            if not (is_ours or FRAME_START.startswith(start)):
                raise self._foreign(start)
            decoder = Decoder()
            found = self._found(decoder, chain([start], pieces))
            if size > _AHEAD_BYTES:
                found = read_ahead(found)
            with closing(found):
                for frame, end, self._damaged_bytes, self.repaired_frames in found:
                    self.fraction_read = min(end / size, 1) if size else None
                    yield frame
            self._damaged_bytes = decoder.damaged_bytes

    def _found(
        self, decoder: Decoder, pieces: Iterator[bytes]
    ) -> Generator[SearchedData, None, None]:
        end, repairer = 0, Repairer()

        def repaired(frames: Iterator[Frame]) -> Iterator[Frame]:
            for frame in frames:
                yield from repairer.feed(frame, decoder.newest_start)

        for piece in pieces:
            end += len(piece)
            frames = repaired(decoder.feed(piece))
            for frame in self._noting_backlog(list(frames)) if self.is_stream else frames:
                yield SearchedData(frame, end, decoder.damaged_bytes, repairer.repaired)
        for frame in [*repaired(decoder.finish()), *repairer.finish()]:
            yield SearchedData(frame, end, decoder.damaged_bytes, repairer.repaired)

    def _noting_backlog(self, frames: list[Frame]) -> Iterator[Frame]:
        last = max((n for n, frame in enumerate(frames) if frame.kind == Kind.FLUSH), default=0)
        for place, frame in enumerate(frames):
            self.has_later_flush = place < last
            yield frame

    def _pieces(self, descriptor: int, read: Callable[[], bytes], ending_s: float) -> _Pieces:
        """Ends `ending_s` after Ctrl-C."""
        can_wait = sys.platform != "win32" or is_address(self.path)
        with interruption.catching() if self.is_stream and can_wait else nullcontext() as caught:
            while not (caught and caught.at_s and time.monotonic() >= caught.at_s + ending_s):
                if caught and not select.select([descriptor], [], [], _LOOK_S)[0]:
                    continue
                if not (piece := read()):
                    return
                yield piece
            self.was_interrupted = True

    @contextmanager
    def _connected(self) -> Iterator[tuple[int, _Pieces]]:
        from gatorpy.read.source.connection import connect

        def receive() -> bytes:
            with suppress(OSError):  # a connection that breaks is a capture cut short
                return connection.recv(_READ_BYTES)
            return b""

        with connect(self.path) as connection:
            yield connection.fileno(), self._pieces(connection.fileno(), receive, ending_s=0)

    @contextmanager
    def _opened(self) -> Iterator[tuple[int, _Pieces]]:
        if self.path == "-" and (not sys.stdin or sys.stdin.isatty()):
            raise CaptureError("no capture is piped to standard input.", "Name a file instead.")
        if self.path != "-" and os.path.isfile(os.path.join(self.path, "data")):
            raise directory_refusal(self.name)
        try:
            with nullcontext(sys.stdin) if self.path == "-" else open(self.path, "rb") as file:
                read = partial(os.read, file.fileno(), _READ_BYTES)
                yield file.fileno(), self._pieces(file.fileno(), read, _ENDING_S)
        except FileNotFoundError:
            fix = "Name one, or make one with: gatorpy record -- COMMAND"
            raise CaptureError(f"there is no capture at {self.name}.", fix) from None
        except PermissionError:
            fix = f"A capture is private to whoever made it. Try: sudo chown $USER {self.name}"
            raise CaptureError(f"can't read {self.name}: permission denied.", fix) from None
        except OSError as failure:
            fix = "Name a capture in it. Only report, diff, export and query take a folder."
            fixes = [fix] * os.path.isdir(self.path)
            raise CaptureError(f"can't read {self.name}: {failure.strerror}.", *fixes) from None

    def _foreign(self, start: bytes) -> CaptureError:
        hints = [hint for magic, hint in _FOREIGN.items() if start.startswith(magic)]
        hint = (hints or ["Make one with gatorpy record."])[0].replace("{path}", self.path)
        return CaptureError(f"{self.name} is not a gatorpy capture.", hint)

    def _check_header(self, frame: Frame) -> None:
        version = frame.body.get("version")
        is_ours = frame.kind == Kind.HEADER and frame.body.get("format") == FORMAT_NAME
        if not is_ours or not isinstance(version, int):
            raise CaptureError(f"the header of {self.name} is damaged.", "Record it again.")
        if version > FORMAT_VERSION:
            raise CaptureError(
                f"{self.name} has format version {version}, and this gatorpy reads up to"
                f" {FORMAT_VERSION}.",
                "Upgrade gatorpy.",
            )
        if frame.body.get("byte_order") != sys.byteorder:
            raise CaptureError(f"{self.name} comes from a machine with another byte order.")
