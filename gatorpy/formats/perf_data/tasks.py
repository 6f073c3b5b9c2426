"""Rewrites the records that are not samples, one by one, since they are few."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

from gatorpy.formats.perf_abi import Misc, Record
from gatorpy.formats.perf_data.maps import MMAP, Map
from gatorpy.formats.perf_data.walk import HEADER
from gatorpy.formats.stream import Body

MAPS = (MMAP, Record.MMAP2)
# The others that a capture has, with the length of their fixed fields.
_FIXED_BYTES: dict[int, int] = {
    Record.LOST: 16,
    Record.COMM: 8,
    Record.EXIT: 24,
    Record.FORK: 24,
    Record.THROTTLE: 24,
    Record.LOST_SAMPLES: 8,
}
TYPES = (*MAPS, *_FIXED_BYTES)
_TRAILER = struct.Struct("<QQQ")
_IDS = struct.Struct("<ii")
_MADE_UP_FORK = 1 << 13
_FILTERED = 1 << 15  # samples that a BPF filter dropped, as it was asked to
_LONGEST_BODY = 8192  # a path has at most 4096 bytes


def own_fields(record: bytes) -> bytes | None:
    """Of any of `TYPES` but a map. None if the record is not about the host's real events.
    Raises ValueError if it is damaged."""
    kind, misc, _ = HEADER.unpack_from(record)
    end = HEADER.size + _FIXED_BYTES[kind]
    if kind == Record.COMM:
        end = record.index(b"\0", end) + 1
    if len(record) < end:
        raise ValueError("the record is too short")
    fields = record[HEADER.size : end]
    # perf makes up a fork for each task that it finds running, which would bring the wrong maps.
    is_made_up = kind == Record.FORK and (misc & _MADE_UP_FORK or not any(fields[16:]))
    is_filtered = kind == Record.LOST_SAMPLES and misc & _FILTERED
    return None if is_made_up or is_filtered or misc & Misc.CPUMODE_MASK > Misc.USER else fields


def lost_count(fields: bytes) -> int:
    count = int.from_bytes(fields[-8:], "little")
    if count >= 2**40:
        raise ValueError("no recording loses so much")
    return count


def capture_record(kind: int, misc: int, fields: bytes, trailer: tuple[int, int, int]) -> bytes:
    """`trailer` is the task, the time and the event's id."""
    if len(fields) > _LONGEST_BODY:
        raise ValueError("the record is too long")
    body = fields + bytes(-len(fields) % 8) + _TRAILER.pack(*trailer)
    return HEADER.pack(kind, misc, HEADER.size + len(body)) + body


@dataclass
class Found:
    """The processes that perf found in /proc as it began, as `process` frames."""

    _bodies: dict[int, Body] = field(default_factory=dict)

    def add_name(self, fields: bytes) -> None:
        pid, tid = _IDS.unpack_from(fields)
        if pid > 0 and tid > 0:
            self._body(pid)["threads"].append([tid, fields[_IDS.size : -1]])

    def add_map(self, mapped: Map, inode: int) -> None:
        end = min(mapped.start + mapped.length, 2**64 - 1)
        if mapped.pid > 0:
            entry = [mapped.start, end, mapped.offset, inode, mapped.file.path]
            self._body(mapped.pid)["maps"].append(entry)

    def take(self) -> list[Body]:
        bodies, self._bodies = self._bodies, {}
        return list(bodies.values())

    def _body(self, pid: int) -> Body:
        empty = {"time_ns": 0, "end_ns": 0, "pid": pid, "parent_pid": 0, "threads": [], "maps": []}
        return self._bodies.setdefault(pid, empty)
