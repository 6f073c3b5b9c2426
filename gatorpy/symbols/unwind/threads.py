"""What goes into a walk, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, IntEnum

from gatorpy.formats.records import Array
from gatorpy.frozen import frozen
from gatorpy.symbols.unwind.footprints import Footprints

# From threads' indices and an address for each: the binary, or -1 where no code is mapped, and
# the offset in its file.
Locate = Callable[[Array, Array], tuple[Array, Array]]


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
