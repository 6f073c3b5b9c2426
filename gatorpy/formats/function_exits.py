"""Finds the instructions at which a call of a function ends.

The kernel's own return probes replace the return address on the stack. That aborts a C++ program
whose exception passes by, and cuts every stack that is unwound there. So calls are timed with plain
probes, on each `ret`. Whatever a function jumps to has its part in the call, and is searched too.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import field
from enum import Enum
from typing import NamedTuple

from gatorpy.formats import instructions
from gatorpy.formats.elf import AARCH64, ElfFunctions
from gatorpy.frozen import mutable

MOST_EXITS = 128
_MOST_PIECES, _LONGEST_PIECE = 64, 1 << 20
_TRAPS = (0xCC, 0xF4, 0x10B)  # int3, hlt and ud2, which have no operand
_ADDS = (0x01, 0x03)


class Way(Enum):
    ON = "on"  # to the next instruction, or by a table to one nearby
    RETURN = "return"
    JUMP = "jump"
    BRANCH = "branch"  # a jump on some condition
    AWAY = "away"  # a jump through a pointer


class Step(NamedTuple):
    address: int
    way: Way
    target: int = 0


@mutable
class Exits:
    addresses: set[int] = field(default_factory=set)
    loops: bool = False  # it can jump back to its first instruction
    leaves: bool = False  # it can end in a jump that can't be followed, where its timing then ends


def find_exits(elf: ElfFunctions, entry: int) -> Exits:
    """Raises ValueError unless all of the code is understood: a probe inside an instruction would
    corrupt it."""
    if not (first := elf.extent(entry)):
        raise ValueError("its size is not known")
    found, pieces = Exits(), [first]
    for piece in pieces:
        steps = list(steps_of(elf, piece))
        starts = {step.address for step in steps}
        for address, way, target in steps:
            is_direct = way in (Way.JUMP, Way.BRANCH)
            found.loops |= is_direct and target == entry
            if is_direct and target in piece and target not in starts:
                raise ValueError(f"it jumps into an instruction at {target:#x}")
            if is_direct and (other := piece if target in piece else elf.extent(target)):
                pieces += [other] * (other not in pieces)
            elif way is not Way.ON:
                found.addresses.add(target if way is Way.BRANCH else address)
                found.leaves |= way is not Way.RETURN
        if len(pieces) > _MOST_PIECES or len(found.addresses) > MOST_EXITS:
            raise ValueError(f"it has more than {MOST_EXITS} ways to end")
    return found


def steps_of(elf: ElfFunctions, piece: range) -> Iterator[Step]:
    if piece.stop - piece.start > _LONGEST_PIECE:
        raise ValueError("it is too long")
    code = elf.code(piece)
    return (_aarch64 if elf.machine == AARCH64 else _x86_64)(code, piece.start)


def _x86_64(code: bytes, start: int) -> Iterator[Step]:
    at, has_added = 0, False
    while at < len(code):
        one = instructions.split_x86(code[at : at + instructions.LONGEST_X86], is_64_bit=True)
        if not (one.is_ordinary or one.opcode in _TRAPS):
            raise ValueError(f"the instruction at {start + at:#x} is unusual")
        way = Way.RETURN if one.is_return else Way.ON
        if one.is_jump or one.is_conditional_jump:
            way = Way.JUMP if one.is_jump else Way.BRANCH
        elif one.is_indirect_jump:
            is_indexed = one.operand[0] == 0x24 and one.operand[1] & 0xC7 == 0xC5
            is_switch = is_indexed or code[at] == 0x3E or (has_added and one.operand[0] >= 0xC0)
            way = Way.ON if is_switch else Way.AWAY
        yield Step(start + at, way, start + at + one.size + one.number)
        at, has_added = at + one.size, one.opcode in _ADDS


def _aarch64(code: bytes, start: int) -> Iterator[Step]:
    summed = None  # the register that the instruction before has added two others into
    for place, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        address = start + 4 * place
        if jump := instructions.aarch64_jump(word):
            yield Step(address, Way.BRANCH if jump[1] else Way.JUMP, address + jump[0])
        elif word & 0xFFFFFC1F == 0xD61F0000 and word >> 5 & 31 != summed:  # br
            yield Step(address, Way.AWAY)
        else:
            yield Step(address, Way.RETURN if instructions.is_aarch64_return(word) else Way.ON)
        summed = word & 31 if word >> 24 == 0x8B else None
