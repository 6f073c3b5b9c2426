"""Where a thread's stack ends, so that a copy of it need hold nothing else."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from typing import NamedTuple

from gatorpy.linux.files import parse_int, read_bytes

_MAP = re.compile(rb"(?m)^([0-9a-f]{1,16})-([0-9a-f]{1,16}) (...). \S+ \S+ \d+ *(\[stack\]$)?")
_START_STACK, _ARG_START = 25, 45  # places in stat, after the name
FIRST_FRAME_BYTES = 64  # above a process's first sp lie only its arguments and environment
_AT_PHDR, _AT_PHENT, _AT_CLKTCK, _USER_HZ = 3, 4, 17, 100
# Entries that follow each other in every auxiliary vector, for a 64-bit and a 32-bit task.
_AUXILIARY = re.compile(
    b"|".join(
        re.escape(struct.pack(f"=3{word}", _AT_CLKTCK, _USER_HZ, _AT_PHDR))
        + b"(?s:.{%d})" % struct.calcsize(f"={word}")
        + re.escape(struct.pack(f"={word}", _AT_PHENT))
        for word in "QI"
    )
)
_VARIABLE, _LEAST_TEXT_BYTES = re.compile(rb"\0\w+="), 16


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


def below_environment(copy: bytes | memoryview) -> int:
    """Returns how much of a stack's copy comes before its process's arguments and environment."""
    return vector_end(copy) or below_strings(copy)


def vector_end(copy: bytes | memoryview) -> int:
    """The strings lie just above the auxiliary vector, so this needs no /proc, which a brief
    process has left. A program can have a copy of that vector in a frame, so the last one counts.
    Returns 0 if there is none."""
    end = 0
    while found := _AUXILIARY.search(copy, end):
        end = found.end()
    return end


def below_strings(copy: bytes | memoryview) -> int:
    """Inside exec, the old stack pointer can point into the new stack, which has only its strings
    so far. Frames have many pairs of NULs, and strings have none."""
    text = bytes(copy).rstrip(b"\0")
    strings = text.rpartition(b"\0\0")[2]
    is_text = len(strings) >= _LEAST_TEXT_BYTES and (strings.isascii() or _VARIABLE.search(strings))
    return len(text) - len(strings) if is_text else len(copy)


def parse_ranges(maps: bytes, stat: bytes) -> list[StackRange]:
    fields = dict(enumerate(stat.rpartition(b")")[2].split()))
    first_sp, arguments = (parse_int(fields.get(n, b"")) or 0 for n in (_START_STACK, _ARG_START))
    top = first_sp + FIRST_FRAME_BYTES
    ranges, below_end, is_below_guard = [], 0, False
    for first, last, permissions, is_main in _MAP.findall(maps):
        start, end = int(first, 16), int(last, 16)
        if is_main:  # it grows down, into whatever room there is
            if start <= first_sp and top <= min(arguments, end):  # or else an exec is under way
                ranges.append(StackRange(below_end, top, True))
        elif permissions.startswith(b"rw"):  # every thread library puts a guard below a stack
            ranges.append(StackRange(start, end, is_below_guard and below_end == start))
        below_end, is_below_guard = end, permissions == b"---"
    return ranges
