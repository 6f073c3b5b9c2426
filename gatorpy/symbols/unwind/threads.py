"""What goes into a walk, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, IntEnum

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.frozen import frozen
from gatorpy.symbols.unwind.machines import Architecture

# From threads' indices and an address for each: the binary, or -1 where no code is mapped, and
# the offset in its file.
Locate = Callable[[Array, Array], tuple[Array, Array]]
MOST_WORDS = 64  # from the stack pointer up: a bit for each


class Footprints:
    """Records which words of the stack each walk depended on. Only return addresses and frame
    pointers are noted. The other saved registers are data, and a walk that does go by one, or by an
    expression, is not `is_repeatable`."""

    def __init__(self, count: int, machine: Architecture) -> None:
        self.is_repeatable = np.ones(count, bool)
        self._word = machine.word
        self._roles = np.zeros(machine.pc + 1, np.int64)
        self._roles[[machine.link, machine.pc]], self._roles[list(machine.bases)] = 1, 2
        self._used = np.zeros((3, count, MOST_WORDS), bool)  # by role

    def note(self, who: Array, registers: Array, offsets: Array) -> None:
        """Notes that each register was loaded from that offset in its thread's copy."""
        places, rest = np.divmod(offsets, self._word)
        is_odd = (rest != 0) | (places >= MOST_WORDS)
        self.is_repeatable[who[is_odd]] = False
        rows = self._roles[registers] * ~is_odd * len(self.is_repeatable) + who
        self._used.ravel()[rows * MOST_WORDS + (places & MOST_WORDS - 1)] = True

    def masks(self) -> tuple[Array, Array]:
        """Returns, for each walk, the words that it took for code addresses and for stack
        addresses."""
        code, stack = np.packbits(self._used[1:], axis=2, bitorder="little").view("<u8")[..., 0]
        return code, stack


@frozen
class Threads:
    """Stopped threads, all of one ABI."""

    machine: str  # the kernel's family
    is_32_bit: bool  # the task's
    mask: int  # which registers there are, as the bits of perf's sample_regs_user
    registers: Array  # uint64: a row for each thread, and a column for each bit, lowest first
    memory: Array  # uint8: holds each thread's copy of its stack, from its stack pointer up
    stack_start: Array
    stack_bytes: Array
    has_chain: bool = False  # the kernel's walk of frame pointers, to go on by
    has_chain_only: bool = False  # with no copy, and only the pc, sp and link register


class Method(Enum):
    TABLES = "tables"
    FRAME_POINTERS = "frame pointers"
    LEAF = "leaf"  # the first frames, some of which the kernel's walk by frame pointer skips


class Ending(IntEnum):
    ROOT = 0  # the outermost frame was reached
    CUT = 1
    JOINS = 2  # the kernel's return addresses come next
    GAP = 3  # they are true, but frames are missing before them


class Link(IntEnum):
    """What a function does to the chain of frame pointers."""

    UNKNOWN = 0
    KEPT = 1  # it has a frame record, so the next address is in its caller
    BROKEN = 2  # it has none
    ROOT = 3


@frozen
class Walks:
    """The middle three have an item for each frame, and the others one for each thread."""

    lengths: Array
    addresses: Array  # uint64, leaf first: the pc, then return addresses
    interrupted: Array  # an exact pc, not a return address
    guessed: Array  # found by scanning, or by way of a frame that was
    endings: Array
    passed: Array  # how many of the kernel's return addresses the frames include
    footprints: Footprints | None = None  # with LEAF
