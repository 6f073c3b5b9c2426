"""Thumb and Thumb-2. Their addresses are odd, as they are in a register."""

from __future__ import annotations

from gatorpy.formats.instructions import signed
from gatorpy.symbols.unwind.decode.arm import (
    IP,
    LR,
    PC,
    SP,
    branch_to,
    flags_of,
    multiple,
    single,
    vector_transfer,
)
from gatorpy.symbols.unwind.decode.effects import (
    CALL,
    STOP,
    Decoded,
    Effects,
    Read,
    assign,
    jump,
    lose,
    transfer,
)

_PUSH, _POP = 0b1010, 0b0111  # as flags


def decode(read: Read, address: int) -> Decoded:
    """An IT block counts as one instruction."""
    half = int.from_bytes(read(address - 1, 2), "little")
    mask = half & 15
    if half >> 8 != 0xBF or not mask:
        return _one(read, address)
    ways: list[Effects] = [(), ()]
    size, is_opposite = 2, False
    while mask:
        instruction = _one(read, address + size)
        ways[is_opposite] += instruction.effects
        size += instruction.size
        is_opposite, mask = mask >> 3 != half >> 4 & 1, mask << 1 & 15
    return Decoded(size, *ways)


def _one(read: Read, address: int) -> Decoded:
    data = read(address - 1, 4)
    half, second = int.from_bytes(data[:2], "little"), int.from_bytes(data[2:], "little")
    if half >> 11 == 0x1E and second >> 15:
        return _long_branch(half, second, address + 4)
    if half == 0xE8DF and second >> 5 == 0x780:  # a switch: take its first case
        first = read(address + 3, 2 if second & 0x10 else 1)
        return Decoded(4, jump(address + 4 + 2 * int.from_bytes(first, "little")))
    if half >= 0xE800:
        return Decoded(4, _long(half, second))
    if half >> 11 == 0x1C:
        return Decoded(2, jump(address + 4 + 2 * signed(half, 11)))
    if 0xD000 <= half < 0xDE00:
        return Decoded(2, jump(address + 4 + 2 * signed(half, 8)), ())
    if half & 0xF500 == 0xB100:  # cbz
        return Decoded(2, jump(address + 4 + (half >> 3 & 0x40 | half >> 2 & 0x3E)), ())
    if half == 0x4778:  # bx pc: on to ARM code
        return Decoded(2, jump(address + 3 & ~3))
    return Decoded(2, _short(half))


def _short(half: int) -> Effects:
    top, byte, low, middle = half >> 8, half & 0xFF, half & 7, half >> 8 & 7
    if half == 0 or top == 0xDE:
        return STOP
    if top & 0xFE == 0xB4:
        return multiple(byte | (top & 1) << LR, SP, _PUSH)
    if top & 0xFE == 0xBC:
        return multiple(byte | (top & 1) << PC, SP, _POP)
    if top == 0xB0:
        return assign(SP, SP, (byte & 0x7F) * (-4 if byte >> 7 else 4))
    if top == 0x47:
        return CALL if byte >> 7 else branch_to(half >> 3 & 15)
    if top in (0x44, 0x46):  # add and mov, with any registers
        target, source = half >> 4 & 8 | low, half >> 3 & 15
        if target == PC:  # division jumps into the unrolled loop that follows
            return branch_to(source) if source >= IP else ()
        return assign(target, source) if top == 0x46 else lose(target)
    if top >> 3 == 0x15:
        return assign(middle, SP, 4 * byte)
    if top >> 4 == 0x9:
        return transfer(bool(top & 8), [middle], SP, 4 * byte, 4)
    if top >> 4 == 0x3:
        return assign(middle, middle, -byte if top & 8 else byte)
    if top >> 2 == 0x7:
        return assign(low, half >> 3 & 7, (half >> 6 & 7) * (-1 if top & 2 else 1))
    if top >> 3 in (0x04, 0x09):  # a constant
        return lose(middle)
    return lose(low) if top < 0x1C or top >> 3 == 0x0D else ()


def _long_branch(half: int, second: int, after: int) -> Decoded:
    if second & 0x4000:
        return Decoded(4, CALL)
    sign, j1, j2, low = half >> 10 & 1, second >> 13 & 1, second >> 11 & 1, second & 0x7FF
    if second & 0x1000:
        high = sign << 12 | (j1 == sign) << 11 | (j2 == sign) << 10 | half & 0x3FF
        return Decoded(4, jump(after + 2 * signed(high << 11 | low, 24)))
    if half >> 7 & 7 == 7:  # barriers and hints, and udf
        return Decoded(4, STOP if half >> 4 == 0xF7F else ())
    high = sign << 8 | j2 << 7 | j1 << 6 | half & 0x3F
    return Decoded(4, jump(after + 2 * signed(high << 11 | low, 20)), ())


def _long(half: int, second: int) -> Effects:
    word, base, first, target = half << 16 | second, half & 15, second >> 12, second >> 8 & 15
    if half & 0xFE40 == 0xE800:
        return multiple(second, base, flags_of(word))
    if half & 0xFE40 == 0xE840 and half & 0x120:  # ldrd, strd
        return single([first, target], base, 4 * (second & 0xFF), flags_of(word))
    if word & 0xFFF0FFE0 == 0xE8D0F000:  # a switch
        return STOP
    if half & 0xFFE0 == 0xF8C0 or half == 0xF85F:
        return single([first], base, second & 0xFFF, 0b1100 | half >> 4 & 1)
    if half & 0xFFE0 == 0xF840:
        if second & 0x800:
            return single([first], base, second & 0xFF, second >> 7 & 0xE | half >> 4 & 1)
        return () if not half & 0x10 else STOP if first == PC else lose(first)
    if half >> 11 != 0x1E and half >> 9 != 0x75:
        return vector_transfer(word)
    if target == PC:  # a comparison
        return ()
    if half == 0xEA4F and second & 0x70F0 == 0:
        return assign(target, second & 15)
    number = half << 1 & 0x800 | second >> 4 & 0x700 | second & 0xFF
    sign = -1 if half & 0x80 else 1
    if half & 0xFBF0 in (0xF200, 0xF2A0):
        return assign(target, base, sign * number)
    if half & 0xFBE0 in (0xF100, 0xF1A0):
        return assign(target, base, sign * _expand(number))
    return lose(target)


def _expand(number: int) -> int:
    """A modified immediate: a byte that is repeated, or rotated."""
    if number >> 10 == 0:
        return (number & 0xFF) * (1, 0x10001, 0x1000100, 0x1010101)[number >> 8]
    return (0x80 | number & 0x7F) << 32 - (number >> 7)
