"""Reads files that a capture names, which by now may be anything: a pipe, a device, a new build."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from gatorpy.frozen import frozen

_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_SMALLEST_ELF = 52


class Damaged(Exception):
    pass


class NotRegular(OSError):
    pass


class Changed(OSError):
    pass


@frozen
class File:
    """A regular file as it was when first seen. It is opened anew for each use."""

    path: str
    size: int
    mtime_ns: int | None  # None in the cache, where each use sets it and nothing is rewritten
    inode: tuple[int, int]  # with its device

    @classmethod
    def at(cls, path: str) -> File:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise NotRegular(path)
        return cls(path, status.st_size, status.st_mtime_ns, (status.st_dev, status.st_ino))

    def check(self) -> None:
        self._check(os.stat(self.path))

    @contextmanager
    def open(self, least_bytes: int = _SMALLEST_ELF) -> Iterator[IO[bytes]]:
        if self.size < least_bytes:  # as are the files in /proc that block, or are used up
            raise Damaged(self.path)
        with open(self._descriptor(), "rb") as file:
            self._check(os.fstat(file.fileno()))
            yield file
            self._check(os.fstat(file.fileno()))

    def _descriptor(self) -> int:
        # Opening a pipe can block, and opening a device can do anything. O_PATH pins whatever has
        # the name now without opening it, so nothing can be swapped in after the check.
        if pin := getattr(os, "O_PATH", 0):
            pinned = os.open(self.path, pin)
            try:
                self._check(os.fstat(pinned))
                with suppress(FileNotFoundError):
                    return os.open(f"/proc/self/fd/{pinned}", _FLAGS)
            finally:
                os.close(pinned)
        self.check()
        return os.open(self.path, _FLAGS)

    def _check(self, status: os.stat_result) -> None:
        same = (status.st_size, (status.st_dev, status.st_ino)) == (self.size, self.inode)
        if not (
            same and stat.S_ISREG(status.st_mode) and self.mtime_ns in (None, status.st_mtime_ns)
        ):
            raise Changed(self.path)


@frozen
class Image:
    """A file that is held in memory."""

    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.data)


def read(source: File | Image, offset: int, size: int) -> bytes:
    """Shorter where the file ends."""
    size = min(size, source.size - offset)
    if size <= 0:
        return b""
    with source.open() as file:
        file.seek(offset)
        return file.read(size)
