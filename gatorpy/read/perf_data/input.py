"""A perf.data's records and metadata, in either form, from a file or a pipe."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

from gatorpy.errors import CaptureError
from gatorpy.read.perf_data.magic import PIPED_START, directory_refusal
from gatorpy.read.perf_data.metadata import PerfMetadata
from gatorpy.read.perf_data.sections import read_sections
from gatorpy.read.perf_data.walk import Item, Unpacker

_READ_BYTES = 1 << 20


class PerfInput:
    def __init__(self, name: str) -> None:
        self.name = name
        self.metadata = PerfMetadata()
        self.written_ns: int | None = None  # when, if it is a file
        self.is_finished = True
        self.is_cut = False
        self.is_damaged = False
        self._descriptor = -1
        self._origin = self._size = 0  # of the perf.data in that file
        self._data = range(0)
        self._live: Iterator[bytes] | None = None

    @property
    def is_live(self) -> bool:
        """Whether the records can be read only once, and may be slow to come."""
        return self._live is not None

    @contextmanager
    def opened(self, descriptor: int, start: bytes, rest: Iterator[bytes]) -> Iterator[None]:
        """`start` has been read from `descriptor`, and `rest` reads on."""
        with ExitStack() as stack:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                self.written_ns = status.st_mtime_ns
                self._origin = os.lseek(descriptor, 0, os.SEEK_CUR) - len(start)
                self._descriptor, self._size = descriptor, status.st_size - self._origin
            elif start.startswith(PIPED_START):
                self._live = chain([start[len(PIPED_START) :]], rest)
            else:  # the file form, whose end explains its beginning
                spool = stack.enter_context(tempfile.TemporaryFile())
                spool.writelines(chain([start], rest))
                spool.flush()
                self._descriptor, self._size = spool.fileno(), spool.tell()
            if start.startswith(PIPED_START):
                self._data = range(len(PIPED_START), self._size)
            else:
                self._read_sections()
            yield

    def items(self) -> Iterator[Item | None]:
        """Yields the file's items from its start, and None wherever a pipe may keep us waiting."""
        unpacker = Unpacker()
        for piece in self._live or self._pieces():
            yield from unpacker.feed(piece)
            if self.is_live:
                yield None
        yield from unpacker.feed(b"", is_last=True)
        self.is_damaged |= unpacker.is_damaged
        if self._data.stop < self._size:
            self.is_damaged |= unpacker.is_inside_record
        else:
            self.is_cut |= unpacker.is_inside_record

    def _read_sections(self) -> None:
        try:
            sections = read_sections(self._read, self._size, self.metadata)
        except ValueError as reason:
            raise CaptureError(
                f"{self.name} is a perf.data file that can't be read: {reason}.", "Record it again."
            ) from None
        if sections.is_directory:
            raise directory_refusal(self.name)
        self._data = range(sections.data_start, sections.data_end)
        self.is_finished, self.is_cut = sections.is_finished, sections.is_cut

    def _pieces(self) -> Iterator[bytes]:
        for offset in self._data[::_READ_BYTES]:
            yield self._read(min(_READ_BYTES, self._data.stop - offset), offset)

    def _read(self, size: int, offset: int) -> bytes:
        if offset >= self._size:
            return b""
        os.lseek(self._descriptor, self._origin + offset, os.SEEK_SET)
        return os.read(self._descriptor, min(size, self._size - offset))
