"""32-bit ARM's fixed-size instructions, and the forms that Thumb shares with them."""

from __future__ import annotations

from gatorpy.formats.instructions import signed
from gatorpy.symbols.unwind.decode.effects import (
    CALL,
    LEAVE,
    STOP,
    ZERO,
    Decoded,
    Effects,
    Op,
    Read,
    assign,
    jump,
    lose,
    return_to,
    transfer,
)

IP, SP, LR, PC = 12, 13, 14, 15
_ALWAYS = 0xE
_VENEER_JUMPS = (0xE08FF00C, 0xE08CF00F)  # add pc, pc, ip; add pc, ip, pc
_VENEER_LOAD = bytes.fromhex("00c09fe5")  # ldr ip, [pc]
_CONTROL = (Op.CALL, Op.JUMP, Op.RETURN, Op.LEAVE, Op.STOP)


def decode(read: Read, address: int) -> Decoded:
    """A run of instructions on one condition, or its opposite, counts as one."""
    word = int.from_bytes(read(address, 4), "little")
    condition = word >> 28
    if word == 0:
        return Decoded(4, STOP)
    # Without the load, the same jump is a switch, as in memmove.
    if word in _VENEER_JUMPS and read(address - 4, 4) == _VENEER_LOAD:
        return Decoded(4, return_to(LR))
    if condition >= _ALWAYS:
        unconditional = CALL if word >> 25 == 0x7D else ()
        return Decoded(4, _effects(word, address) if condition == _ALWAYS else unconditional)
    ways: list[Effects] = [(), ()]
    size = 0
    while word >> 29 == condition >> 1 and size < 32:
        effects = _effects(word, address + size)
        ways[word >> 28 != condition] += effects
        size += 4
        if effects and effects[-1].op in _CONTROL:
            break
        word = int.from_bytes(read(address + size, 4), "little")
    return Decoded(size, *ways)


def branch_to(register: int) -> Effects:
    """Veneers, and the loader's resolver, leave through ip."""
    return return_to(LR) if register in (IP, LR) else LEAVE


def single(registers: list[int], base: int, offset: int, flags: int) -> Effects:
    """`flags` has the bits P, U, W and L, from the top: index first, add, write back, load."""
    offset = offset if flags & 4 else -offset
    if flags & 1 and PC in registers and base != SP:
        if base == LR:  # the PLT's first entry, which has pushed lr for the loader
            return transfer(True, [PC], SP, 0, 4, 4) + return_to(PC)
        return return_to(LR) if base in (IP, PC) else LEAVE
    moved = offset if flags & 2 or not flags & 8 else 0
    return _transfer(bool(flags & 1), registers, base, offset if flags & 8 else 0, moved)


def multiple(mask: int, base: int, flags: int) -> Effects:
    registers = [n for n in range(16) if mask >> n & 1]
    size = 4 * len(registers)
    offset = (-size + 4, 0, -size, 4)[flags >> 2]
    moved = (size if flags & 4 else -size) if flags & 2 else 0
    return _transfer(bool(flags & 1), registers, base, offset, moved)


def flags_of(word: int) -> int:
    return word >> 21 & 0xC | word >> 20 & 3


def vector_transfer(word: int) -> Effects:
    """vpush and vpop, which are the same in both instruction sets."""
    if word & 0x0E2F0E00 != 0x0C2D0A00:
        return ()
    return assign(SP, SP, (word & 0xFF) * (4 if word >> 23 & 1 else -4))


def _transfer(loads: bool, registers: list[int], base: int, offset: int, moved: int) -> Effects:
    effects = transfer(loads, registers, base, offset, 4, moved)
    return effects + return_to(PC) if loads and PC in registers else effects


def _effects(word: int, address: int) -> Effects:
    kind, base, target = word >> 25 & 7, word >> 16 & 15, word >> 12 & 15
    if kind == 5:
        return CALL if word >> 24 & 1 else jump(address + 8 + 4 * signed(word, 24))
    if word & 0x0FFFFFD0 == 0x012FFF10:
        return CALL if word & 0x20 else branch_to(word & 15)
    if kind == 4:
        return multiple(word & 0xFFFF, base, flags_of(word))
    if kind == 2 and not word >> 22 & 1:
        return single([target], base, word & 0xFFF, flags_of(word))
    if word & 0x0E5000D0 == 0x004000D0 and target < LR:  # ldrd, strd
        flags = flags_of(word) | (~word >> 5 & 1)
        return single([target, target + 1], base, word >> 4 & 0xF0 | word & 15, flags)
    if word & 0x0FF000F0 == 0x07F000F0 or word & 0x0E10F010 == 0x0610F000:  # udf; a switch
        return STOP
    if kind > 1:
        return vector_transfer(word)
    if word & 0x0FFFF010 == 0x008FF000:  # a switch: take its first case
        return jump(address + 8)
    is_arithmetic = (kind == 1 or word & 0x90 != 0x90) and word >> 23 & 3 != 2
    return _arithmetic(word, base, target) if is_arithmetic else ()


def _arithmetic(word: int, source: int, target: int) -> Effects:
    operation = word >> 21 & 0x1F  # with the bit for an immediate
    is_move = operation == 0x0D and word & 0xFF0 == 0
    if target == PC:
        return branch_to(word & 15) if is_move else STOP
    if is_move:
        return assign(target, word & 15)
    number = ((word & 0xFF) * 0x100000001 >> 2 * (word >> 8 & 15)) & 0xFFFFFFFF
    if operation in (0x12, 0x14):
        return assign(target, source, number if operation == 0x14 else -number)
    return assign(target, ZERO, number) if operation == 0x1D else lose(target)
