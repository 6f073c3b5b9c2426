"""x86-64 and i386."""

from __future__ import annotations

from gatorpy.formats.instructions import LONGEST_X86, split_x86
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
from gatorpy.symbols.unwind.machines import X86_64, Architecture

_LANDING_PAD = b"\xf3\x0f\x1e\xfa"
_NUMBERS_64 = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))


def decode(machine: Architecture, read: Read, address: int) -> Decoded:
    found = split_x86(read(address, LONGEST_X86), machine is X86_64)
    size, opcode, rex, operand, number, is_ordinary = found
    if not is_ordinary:
        return Decoded(1, STOP)
    if found.is_conditional_jump:
        return Decoded(size, jump(address + size + number), ())
    if found.is_jump:
        return Decoded(size, jump(address + size + number))
    if found.is_indirect_jump:
        return Decoded(size, _indirect_jump(machine, operand, read(max(address - 6, 0), 2)))
    if found.is_return:
        return Decoded(size, _return(machine))
    if operand:
        return Decoded(size, _with_operand(machine, opcode, rex, operand, number))
    return Decoded(size, _without_operand(machine, opcode, rex, number))


def local_callee(read: Read, address: int) -> int | None:
    """The target of a direct call that does not go through the PLT."""
    call = read(address, 5)
    if call[:1] != b"\xe8":
        return None
    target = address + 5 + int.from_bytes(call[1:], "little", signed=True)
    first = read(target, 8).removeprefix(_LANDING_PAD).removeprefix(b"\xf2")
    return None if first[:2] in (b"\xff\x25", b"\xff\xa3") else target


def _register(machine: Architecture, low: int, high: int) -> int:
    return _NUMBERS_64[low & 7 | bool(high) << 3] if machine is X86_64 else low & 7


def _push(machine: Architecture, register: int) -> Effects:
    return transfer(False, [register], machine.sp, -machine.word, machine.word, -machine.word)


def _pop(machine: Architecture, register: int) -> Effects:
    moved = 0 if register == machine.sp else machine.word
    return transfer(True, [register], machine.sp, 0, machine.word, moved)


def _return(machine: Architecture) -> Effects:
    return _pop(machine, machine.pc) + return_to(machine.pc)


def _indirect_jump(machine: Architecture, operand: bytes, earlier: bytes) -> Effects:
    if operand[0] != 0x25 and (machine is X86_64 or operand[0] != 0xA3):
        return LEAVE
    # Through the GOT. The PLT's first entry has just pushed the second of two words for the loader.
    pushed = 2 * machine.word * (earlier in (b"\xff\x35", b"\xff\xb3"))
    return assign(machine.sp, machine.sp, pushed) + _return(machine)


def _without_operand(machine: Architecture, opcode: int, rex: int, number: int) -> Effects:
    register = _register(machine, opcode, rex & 1)
    if 0x50 <= opcode < 0x60:
        return (_push if opcode < 0x58 else _pop)(machine, register)
    if opcode in (0x68, 0x6A, 0x9C) or (opcode == 0xE8 and number == 0):
        return _push(machine, ZERO)
    if opcode == 0x9D:
        return assign(machine.sp, machine.sp, machine.word)
    if opcode == 0xC9:
        return assign(machine.sp, machine.fp) + _pop(machine, machine.fp)
    if 0xB8 <= opcode < 0xC0:
        return lose(register)
    return CALL if opcode == 0xE8 else ()


def _with_operand(
    machine: Architecture, opcode: int, rex: int, operand: bytes, number: int
) -> Effects:
    extension, is_direct = operand[0] >> 3 & 7, operand[0] >= 0xC0
    register, other = (
        _register(machine, extension, rex & 4),
        _register(machine, operand[0], rex & 1),
    )
    is_whole = machine is not X86_64 or bool(rex & 8)
    if opcode == 0xFF:
        return {2: CALL, 6: _push(machine, ZERO)}.get(extension, ())
    if opcode == 0x8F:
        return assign(machine.sp, machine.sp, machine.word)
    if opcode in (0x81, 0x83) and is_direct and extension != 7:
        if is_whole and extension in (0, 5):
            return assign(other, other, -number if extension else number)
        return lose(other)
    if opcode in (0x89, 0x8B) and is_direct and is_whole:
        return assign(other, register) if opcode == 0x89 else assign(register, other)
    if opcode in (0x89, 0x8B, 0x8D) and is_whole and (slot := _slot(machine, rex, operand)):
        return (Effect({0x89: Op.STORE, 0x8B: Op.LOAD, 0x8D: Op.SET}[opcode], register, *slot),)
    if opcode in (0x8B, 0x8D) or (opcode < 0x38 and opcode & 7 == 3):
        return lose(register)
    if is_direct and (opcode == 0x89 or (opcode < 0x38 and opcode & 7 == 1)):
        return lose(other)
    return ()


def _slot(machine: Architecture, rex: int, operand: bytes) -> tuple[int, int] | None:
    """The base and displacement of an operand that has nothing else."""
    mode, base, rest = operand[0] >> 6, operand[0] & 7, operand[1:]
    if base == 4 and mode != 3:
        if rest[0] >> 3 & 7 != 4 or rex & 2:
            return None
        base, rest = rest[0] & 7, rest[1:]
    if mode == 3 or (mode == 0 and base == 5):
        return None
    return _register(machine, base, rex & 1), int.from_bytes(rest, "little", signed=True)
