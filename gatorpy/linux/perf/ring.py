"""A perf_event ring buffer, emptied by a bulk copy or record by record."""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from gatorpy.linux.perf.ordering import memory_order

PAGE_BYTES = mmap.PAGESIZE
HEAD_OFFSET = 1024
TAIL_OFFSET = 1032
# A 32-bit kernel's head wraps here. Rings are smaller, so only the low half ever matters.
_WRAP = 1 << 32
_HEAD = struct.Struct("=Q")
_SIZE = struct.Struct("=6xH")  # in a record's header


class Ring(AbstractContextManager["Ring"]):
    def __init__(self, fd: int, size: int) -> None:
        self.size = size
        self._order = memory_order()
        self._map = mmap.mmap(fd, PAGE_BYTES + size)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self._tail = 0
        self.least_room = size  # how near to full it came up to the end of the last `take`

    def __exit__(self, *_: object) -> None:
        with suppress(BufferError):  # a failure's traceback holds a record, and must be heard
            self._map.close()

    def is_empty(self) -> bool:
        """Checks for records without a barrier, which can be a system call. No read relies on
        this."""
        return not (_HEAD.unpack_from(self._map, HEAD_OFFSET)[0] - self._tail) % _WRAP

    def take(self) -> bytes:
        """Every whole record written since the last call."""
        if self.is_empty():
            return b""
        with self._reading() as (view, start, end):
            return self._copy(view, start, end)

    @contextmanager
    def records(self) -> Iterator[Iterator[memoryview]]:
        """The same, one by one and in place. They are valid only inside the block."""
        with self._reading() as (view, start, end):
            yield self._walk(view, start, end)

    @contextmanager
    def _reading(self) -> Iterator[tuple[memoryview, int, int]]:
        """The ring, and the places in it to read from and to. The second can be past its end."""
        head = self._order.load_acquire(self._address + HEAD_OFFSET)
        start = self._tail % self.size
        with memoryview(self._map) as whole, whole[PAGE_BYTES:] as view:
            yield view, start, start + (head - self._tail) % _WRAP
        self._order.store_release(self._address + TAIL_OFFSET, head)
        # The kernel went on writing meanwhile, when the room was not yet given back.
        latest = self._order.load_acquire(self._address + HEAD_OFFSET)
        self.least_room = self.size - (latest - self._tail) % _WRAP
        self._tail = head

    def _copy(self, view: memoryview, start: int, end: int) -> bytes:
        return b"".join((view[start:end], view[: max(0, end - self.size)]))

    def _walk(self, view: memoryview, position: int, end: int) -> Iterator[memoryview]:
        while position < end:
            start = position % self.size
            if start + _SIZE.size <= self.size:
                (size,) = _SIZE.unpack_from(view, start)
            else:  # after a record of an odd size
                (size,) = _SIZE.unpack(self._copy(view, start, start + _SIZE.size))
            size = size or end - position
            wraps = start + size > self.size
            yield (
                memoryview(self._copy(view, start, start + size))
                if wraps
                else view[start : start + size]
            )
            position += size
