"""The records that describe tasks and their maps. They are few, so they are decoded one by one."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import field

from gatorpy.formats.ids import Pid, Tid
from gatorpy.formats.kernel.perf_abi import Misc, Record
from gatorpy.frozen import frozen

HEADER = struct.Struct("=IHH")
TRAILER_BYTES = 24  # pid and tid, time, event id
# How the kernel names memory that no plain file backs. A JIT can put its code in any of them.
ANONYMOUS = (
    *(b"//anon", b"[anon", b"[heap]", b"[stack"),
    *(b"/memfd:", b"/dev/zero", b"/anon_hugepage", b"/SYSV"),
)
_IDS = struct.Struct("=ii")
_FAMILY = struct.Struct("=iiii")
_MAP = struct.Struct("=iiQQQIIQ16x")
_TIME = struct.Struct("=Q")


@frozen
class Comm:
    time_ns: int
    pid: Pid
    tid: Tid
    name: bytes
    is_exec: bool


@frozen
class Fork:
    time_ns: int
    pid: Pid
    tid: Tid
    parent_pid: Pid
    parent_tid: Tid


@frozen
class Exit:
    time_ns: int
    pid: Pid
    tid: Tid


@frozen
class Mapping:
    """Executable memory, from an mmap record or from /proc."""

    time_ns: int
    pid: Pid
    start: int
    end: int
    offset: int
    inode: int
    path: bytes
    device: tuple[int, int] | None = field(default=None, compare=False)  # major and minor

    @property
    def is_file(self) -> bool:
        return self.path.startswith(b"/") and not self.path.startswith(b"//")


SideBand = Comm | Fork | Exit | Mapping
TYPES = (Record.COMM, Record.FORK, Record.EXIT, Record.MMAP2)


def decode(record: bytes) -> SideBand | None:
    """Decodes one whole record. Returns None if it is of another type, or too short."""
    kind, misc, size = HEADER.unpack_from(record)
    body = record[HEADER.size : size - TRAILER_BYTES]
    try:
        (time_ns,) = _TIME.unpack_from(record, size - 16)
        if kind == Record.MMAP2:
            pid, _, start, length, offset, major, minor, inode = _MAP.unpack_from(body)
            end = min(start + length, 2**64 - 1)
            path = _text(body[_MAP.size :])
            return Mapping(time_ns, pid, start, end, offset, inode, path, (major, minor))
        if kind == Record.COMM:
            pid, tid = _IDS.unpack_from(body)
            return Comm(time_ns, pid, tid, _text(body[_IDS.size :]), bool(misc & Misc.COMM_EXEC))
        if kind in (Record.FORK, Record.EXIT):
            pid, parent_pid, tid, parent_tid = _FAMILY.unpack_from(body)
            if kind == Record.EXIT:
                return Exit(time_ns, pid, tid)
            return Fork(time_ns, pid, tid, parent_pid, parent_tid)
    except struct.error:
        pass
    return None


def decode_all(data: bytes) -> Iterator[SideBand]:
    return filter(None, map(decode, split(data)))


def split(data: bytes) -> Iterator[bytes]:
    """Yields each whole record, of any type."""
    position = 0
    while position + HEADER.size <= len(data):
        size = HEADER.unpack_from(data, position)[2]
        if size < HEADER.size or position + size > len(data):
            return
        yield data[position : position + size]
        position += size


def _text(padded: bytes) -> bytes:
    return padded.partition(b"\0")[0]
