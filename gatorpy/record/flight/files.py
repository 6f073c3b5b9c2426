"""The files of dumps, on the machine that records or at the other end of `--remote`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from gatorpy.errors import GatorpyError
from gatorpy.formats.spares import Encoder
from gatorpy.formats.stream import Body
from gatorpy.record.destination import Destination, Written, create_private, write_all, write_error

_FOR_A_PIPE = "capture.gpy"


class DumpFailed(GatorpyError):
    """Which is no reason to stop recording."""


class DumpFiles:
    """Beside capture.gpy they are capture-1.gpy and so on, passing over any that exists."""

    def __init__(self, destination: Destination) -> None:
        self._stem, self._suffix = os.path.splitext(
            destination.path if destination.is_file else _FOR_A_PIPE
        )
        self._number = 1
        self._written = destination.written

    @property
    def pattern(self) -> str:
        return f"{self._stem}-N{self._suffix}"

    def write(self, frames: Iterable[tuple[str, Body]]) -> tuple[str, int]:
        """Returns its path and size."""
        fd = None
        try:
            while fd is None:
                path = f"{self._stem}-{self._number}{self._suffix}"
                with suppress(FileExistsError):
                    fd = create_private(path)
                self._number += 1
            try:
                size = write_capture(fd, frames)
                self._written.append(Written(path, os.fstat(fd).st_ino))
                return path, size
            finally:
                os.close(fd)
        except OSError as failure:
            error = write_error(path, failure)
            left = "What was written can be read."
            with suppress(OSError):
                if fd is not None and not os.path.getsize(path):
                    os.unlink(path)
            fixes = [left] * os.path.exists(path)
            raise DumpFailed(error.cause, *fixes, "The recording goes on.") from None


def write_capture(fd: int, frames: Iterable[tuple[str, Body]]) -> int:
    size, encoder = 0, Encoder()
    for kind, body in frames:
        write_all(fd, frame := encoder.encode(kind, body))
        size += len(frame)
    return size
