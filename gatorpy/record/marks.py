"""`--marks`: the workload's own names for its phases, put into the stream as they come."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import trio

from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import own_process
from gatorpy.linux.mark_pipe import MarkPipe, pieces
from gatorpy.record.notices import Notices
from gatorpy.record.writer import Writer
from gatorpy.text.words import count_of, decode_name
from gatorpy.tracer.command import Command

_PATIENCE_S = 2
LONGEST_LINE = 256
_TIMED = re.compile(rb"@(\d{1,19})(?:\s+(.*))?", re.DOTALL)


class MarkLine(NamedTuple):
    time_ns: int
    name: str | None
    is_exact: bool  # the workload gave the time


class MarkLines:
    """Times never run backwards."""

    def __init__(self) -> None:
        self.cut = 0
        self._rest = b""
        self._rest_ns = self._last_ns = 0

    def feed(self, time_ns: int, piece: bytes) -> Iterator[MarkLine]:
        *lines, rest = (self._rest + piece).split(b"\n")
        self._rest, self._rest_ns = rest[: LONGEST_LINE + 1], time_ns if piece else self._rest_ns
        return (self._line(time_ns, line) for line in lines)

    def finish(self) -> Iterator[MarkLine]:
        """A last line may lack its end."""
        return self.feed(self._rest_ns, b"\n" if self._rest else b"")

    def _line(self, time_ns: int, line: bytes) -> MarkLine:
        self.cut += len(line) > LONGEST_LINE
        line = line[:LONGEST_LINE].removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\0")
        is_exact = False
        if timed := _TIMED.fullmatch(line):
            # Any other clock than CLOCK_MONOTONIC_RAW is likely to be far off.
            is_exact = -1_000_000_000 < int(timed[1]) - time_ns < 10_000_000
            time_ns, line = int(timed[1]) if is_exact else time_ns, timed[2] or b""
        self._last_ns = max(self._last_ns, time_ns)
        return MarkLine(self._last_ns, decode_name(line) or None, is_exact)


class Marks:
    """Does nothing for a run without them."""

    def __init__(self, command: Command | None, writer: Writer, notices: Notices) -> None:
        self._pipe = command.marks if command else None
        self._writer, self._notices = writer, notices
        self._lines = MarkLines()
        self._count = self._bunched = 0
        self._thread: threading.Thread | None = None
        self._stop = -1

    def start(self) -> None:
        """Starts reading marks. Call it before the workload runs."""
        if self._pipe:
            self._stop = os.eventfd(0)
            self._thread = threading.Thread(target=self._read, args=(self._pipe,), daemon=True)
            self._thread.start()

    async def finish(self) -> None:
        if not self._thread:
            return
        os.eventfd_write(self._stop, 1)
        await trio.to_thread.run_sync(self._thread.join, _PATIENCE_S)
        if self._thread.is_alive():
            text = "the last marks are missing: they came faster than they could be written."
            self._notices.add("marks_late", text)
            return
        os.close(self._stop)
        if not self._count:
            text = "the workload wrote no marks. Write a line to the descriptor in GATORPY_MARK_FD."
            self._notices.add("no_marks", text)
        if self._bunched:
            self._notices.add(
                "marks_bunched",
                f"{count_of(self._bunched, 'mark')} came too fast to be timed apart, so some phases"
                " seem to have no length. Begin each with @ and its CLOCK_MONOTONIC_RAW in ns.",
            )
        if self._lines.cut:
            text = f"cut {count_of(self._lines.cut, 'mark')} to {LONGEST_LINE} bytes."
            self._notices.add("marks_cut", text)

    def _read(self, pipe: MarkPipe) -> None:
        own_process.name_thread("gatorpy-marks")
        for time_ns, piece in pieces(pipe, self._stop):
            self._put(self._lines.feed(time_ns, piece))
        self._put(self._lines.finish())

    def _put(self, lines: Iterable[MarkLine]) -> None:
        is_in_phase = False
        for line in lines:
            while self._writer.room <= 0 and not self._writer.failure:
                time.sleep(0.01)
            self._count += 1
            self._bunched += is_in_phase and not line.is_exact
            is_in_phase = line.name is not None
            self._writer.put(Kind.MARK, {"time_ns": line.time_ns, "name": line.name})
