"""Where a thread's stack ends, so that a copy of it need hold nothing else."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

from gatorpy.linux.files import read_bytes

_MAP = re.compile(rb"(?m)^([0-9a-f]{1,16})-([0-9a-f]{1,16}) (...). \S+ \S+ \d+ *(\[stack\]$)?")
_START_STACK = 25  # a place in stat, after the name
FIRST_FRAME_BYTES = 64  # above a process's first sp lie only its arguments and environment


class StackRange(NamedTuple):
    """The mapping that a stack pointer is in."""

    start: int
    end: int
    # False for the heap, where goroutines and coroutines have stacks whose ends are not known.
    is_stack: bool

    def holds(self, sp: int) -> bool:
        return self.start <= sp < self.end


class StackRanges:
    """The writable maps of one process. Empty if it has exited, or is not ours to read."""

    def __init__(self, tid: int) -> None:
        self._ranges = parse_ranges(
            read_bytes(f"/proc/{tid}/maps"), read_bytes(f"/proc/{tid}/stat")
        )

    def last_stack(self) -> StackRange | None:
        """Until a program has run, that is its only one."""
        return next((one for one in reversed(self._ranges) if one.is_stack), None)

    def around(self, sp: int) -> StackRange | None:
        index = bisect_right(self._ranges, sp, key=lambda one: one.start) - 1
        return self._ranges[index] if index >= 0 and self._ranges[index].holds(sp) else None


def parse_ranges(maps: bytes, stat: bytes) -> list[StackRange]:
    fields = stat.rpartition(b")")[2].split()[_START_STACK:]
    first_sp = int(fields[0][:20]) if fields and fields[0].isdigit() else 0
    ranges, below_end, is_below_guard = [], 0, False
    for first, last, permissions, is_main in _MAP.findall(maps):
        start, end = int(first, 16), int(last, 16)
        if is_main:  # it grows down, into whatever room there is
            top = min(first_sp + FIRST_FRAME_BYTES, end) if start <= first_sp < end else end
            ranges.append(StackRange(below_end, top, True))
        elif permissions.startswith(b"rw"):  # every thread library puts a guard below a stack
            ranges.append(StackRange(start, end, is_below_guard and below_end == start))
        below_end, is_below_guard = end, permissions == b"---"
    return ranges
