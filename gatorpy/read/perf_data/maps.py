"""The two kinds of mmap record, as one."""

from __future__ import annotations

import struct

from gatorpy.formats.kernel.perf_abi import Misc, Record
from gatorpy.frozen import frozen
from gatorpy.read.perf_data.walk import HEADER

MMAP = 1
_NOT_CODE = 1 << 13
_HAS_BUILD_ID = 1 << 14
_RANGE = struct.Struct("<iiQQQ")
_INODE = struct.Struct("<IIQQ")
_IDENTITY_BYTES = _INODE.size + 8  # with the protection and flags


@frozen
class MappedFile:
    """Numbers that the record lacks are 0."""

    path: bytes
    build_id: bytes | None = None
    device: tuple[int, int] = (0, 0)
    inode: int = 0
    generation: int = 0

    @property
    def is_file(self) -> bool:
        return self.path.startswith(b"/") and not self.path.startswith(b"//")


@frozen
class Map:
    pid: int
    tid: int
    start: int
    length: int
    offset: int  # for the kernel, the address of the symbol that ends its path
    file: MappedFile
    in_kernel: bool

    def record_body(self, inode: int) -> bytes:
        """Encodes the map as the body of a capture's MMAP2 record."""
        place = _RANGE.pack(self.pid, self.tid, self.start, self.length, self.offset)
        return place + _INODE.pack(0, 0, inode, 0) + bytes(8) + self.file.path + b"\0"


def decode_map(record: bytes) -> Map | None:
    """Decodes a map. None for data or a guest's memory. Raises ValueError if it is damaged."""
    kind, misc, _ = HEADER.unpack_from(record)
    mode = misc & Misc.CPUMODE_MASK
    if misc & _NOT_CODE or mode > Misc.USER:
        return None
    rest = record[HEADER.size + _RANGE.size :]
    path, ended, _ = rest[_IDENTITY_BYTES * (kind == Record.MMAP2) :].partition(b"\0")
    if not ended:
        raise ValueError("the path has no end")
    if kind == MMAP:
        file = MappedFile(path)
    elif misc & _HAS_BUILD_ID:
        file = MappedFile(path, rest[4 : 4 + min(rest[0], 20)] or None)
    else:
        major, minor, inode, generation = _INODE.unpack_from(rest)
        file = MappedFile(path, None, (major, minor), inode, generation)
    pid, tid, start, length, offset = _RANGE.unpack_from(record, HEADER.size)
    return Map(pid, tid, start, length, offset, file, in_kernel=mode == Misc.KERNEL)
