"""AArch64."""

from __future__ import annotations

from gatorpy.formats.instructions import aarch64_jump, is_aarch64_return, signed
from gatorpy.symbols.unwind.decode.effects import (
    CALL,
    LEAVE,
    STOP,
    ZERO,
    Decoded,
    Effect,
    Effects,
    Op,
    Read,
    assign,
    jump,
    lose,
    return_to,
    transfer,
)

_LR, _SP = 30, 31
_PUSH_FOR_LOADER = bytes.fromhex("f07bbfa9")  # stp x16, x30, [sp, #-16]!


def decode(read: Read, address: int) -> Decoded:
    word = int.from_bytes(read(address, 4), "little")
    if found := aarch64_jump(word):
        taken = jump(address + found[0])
        return Decoded(4, taken, ()) if found[1] else Decoded(4, taken)
    if word in (0xD61F0200, 0xD61F0220):  # br x16 or x17, as in the PLT and veneers
        is_first_entry = _PUSH_FOR_LOADER in read(max(address - 20, 0), 8)
        return Decoded(4, assign(_SP, _SP, 16 * is_first_entry) + return_to(_LR))
    if word >> 26 == 0x25 or word & 0xFEFFF000 == 0xD63F0000:
        return Decoded(4, CALL)
    if is_aarch64_return(word):
        return Decoded(4, return_to(_LR if word & 0x800 else word >> 5 & 31))
    if word >> 25 == 0x6B:
        return Decoded(4, LEAVE)
    if word >> 16 == 0 or word >> 21 == 0x6A1:  # udf, brk
        return Decoded(4, STOP)
    return Decoded(4, _memory(word) if word >> 25 & 5 == 4 else _arithmetic(word))


def _arithmetic(word: int) -> Effects:
    target, source, other = word & 31, word >> 5 & 31, word >> 16 & 31
    sign = -1 if word >> 30 & 1 else 1
    if word & 0xBF800000 == 0x91000000:  # add, sub
        return assign(target, source, sign * ((word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)))
    if word & 0xBFE0FC00 == 0x8B206000 and target == source:  # the same, by a register
        return (Effect(Op.ADD, target, other, sign),)
    if word & 0xBFE00000 == 0x8B200000 or word >> 23 == 0x124:  # others that can write sp
        return lose(target)
    if target == 31 or not (word >> 26 & 7 == 4 or word >> 25 & 7 == 5):
        return ()
    if word >> 21 == 0x694:  # movz
        return assign(target, ZERO, word >> 5 & 0xFFFF)
    if word & 0xFFE0FFE0 == 0xAA0003E0 and other != 31:  # mov
        return assign(target, other)
    return lose(target)


def _memory(word: int) -> Effects:
    first, base, is_vector, loads = word & 31, word >> 5 & 31, word >> 26 & 1, word >> 22 & 1
    if word >> 27 & 7 == 5:  # a pair
        registers, indexing = [first, word >> 10 & 31], word >> 23 & 3
        offset = signed(word >> 15, 7) * (4 << (word >> 30 if is_vector else word >> 31))
        is_whole = word >> 30 == 2
    elif word & 0x3B200000 == 0x38000000:
        registers, indexing, offset = [first], word >> 10 & 3, signed(word >> 12, 9)
        is_whole = word >> 30 == 3 and not word >> 23 & 1
    elif word >> 23 == 0x1F2:
        registers, indexing, offset, is_whole = [first], 0, 8 * (word >> 10 & 0xFFF), True
    else:
        return ()
    registers = [ZERO if n == 31 else n for n in registers] if is_whole and not is_vector else []
    return transfer(
        bool(loads), registers, base, offset * (indexing != 1), 8, offset * (indexing & 1)
    )
