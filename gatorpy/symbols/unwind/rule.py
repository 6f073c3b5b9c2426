"""How to get from one frame to its caller's, whichever table or code it was learned from."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gatorpy.symbols.unwind.expressions import Expression
from gatorpy.symbols.unwind.machines import AARCH64, ARM, Architecture


class Basis(IntEnum):
    NOTHING = 0  # there is no way on
    ROOT = 1  # there is no caller
    TABLE = 2
    CODE = 3  # from following the instructions
    SIGNAL = 4  # the kernel's record of the interrupted registers
    FRAME_POINTER = 5  # nothing is known of the function, so it is taken to keep one


class Arrival(IntEnum):
    """How believable it is that a function returns to an address."""

    NEVER = 0
    PLANTED = 1  # a function's start, which makecontext and Go put at the bottom of new stacks
    UNSEEN = 2  # mapped code that is not available
    EXPECTED = 3  # after a call, or a signal's trampoline


class Rule(NamedTuple):
    """The CFA is the caller's stack pointer. A register not named here keeps its value."""

    basis: Basis
    cfa_register: int = 0
    cfa_offset: int = 0
    return_register: int = 0
    saved: tuple[tuple[int, int], ...] = ()  # each register, and its slot's offset from the CFA
    lost: int = 0  # a bit for each register that can't be recovered
    cfa_expression: Expression | None = None  # in place of the register and offset
    computed: tuple[tuple[int, Expression], ...] = ()  # each starts with the CFA on its stack
    sets_fp: bool = False  # to its record, although the CFA is not found from that


NO_RULE = Rule(Basis.NOTHING)
ROOT_RULE = Rule(Basis.ROOT)
MAX_OFFSET = 1 << 31


def frame_pointer_rule(machine: Architecture) -> Rule:
    if machine is ARM:
        return NO_RULE  # GCC, Clang and Thumb each have a layout, and nothing tells which
    fp_at, return_at = machine.record
    top = return_at + machine.word
    saved = ((machine.fp, fp_at - top), (machine.link, return_at - top))
    lost = sum(1 << register for register in machine.preserved if register != machine.fp)
    if machine is AARCH64:
        lost |= 1 << machine.sp  # the record may lie anywhere in the frame
    return Rule(Basis.FRAME_POINTER, machine.fp, top, machine.link, saved, lost)
