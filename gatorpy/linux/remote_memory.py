"""Reads the memory of a thread that we may trace, in bulk."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from contextlib import suppress

from gatorpy.linux.syscalls import prepared

_LARGEST = 1 << 16
MOST_RANGES = 256


class RemoteMemory:
    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_LARGEST)
        self._view = memoryview(self._buffer)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _LARGEST)
        self._remote = (ctypes.c_size_t * 2)()
        self._vectors = (ctypes.addressof(self._local), 1, ctypes.addressof(self._remote), 1, 0)
        self._read = prepared("process_vm_readv", 6)
        self._has_call = True
        self._many = (ctypes.c_size_t * (2 * MOST_RANGES))()

    def read(self, tid: int, address: int, size: int) -> bytes:
        """Reads up to the first unreadable page. Raises PermissionError if reading is forbidden."""
        if not self._has_call:
            return _read_file(tid, address, size)
        self._remote[0], self._remote[1] = address, size
        try:
            return self._view[: self._read(tid, *self._vectors)].tobytes()
        except OSError as failure:
            if failure.errno not in (errno.ENOSYS, errno.EPERM):
                return b""
        # Small kernels leave the call out, and seccomp profiles can forbid it.
        data = _read_file(tid, address, size)
        self._has_call = not data
        return data

    def read_together(self, tid: int, ranges: list[int]) -> bytes:
        """Reads several ranges within microseconds of each other, and joins them. `ranges` has an
        address and a size for each. The result ends at the first page that can't be read."""
        if self._has_call:
            struct.pack_into(f"{len(ranges)}N", self._many, 0, *ranges)
            vectors = (ctypes.addressof(self._many), len(ranges) // 2, 0)
            with suppress(OSError):
                return self._view[: self._read(tid, *self._vectors[:2], *vectors)].tobytes()
            return b""
        data = b""
        for address, size in zip(ranges[::2], ranges[1::2], strict=True):
            data += (piece := _read_file(tid, address, size))
            if len(piece) < size:
                break
        return data


def _read_file(tid: int, address: int, size: int) -> bytes:
    try:
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)
    except PermissionError:
        raise
    except (OSError, OverflowError):
        return b""
