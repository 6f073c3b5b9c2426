"""x86-64 and i386."""

from __future__ import annotations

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

_LONGEST = 15
_LANDING_PAD = b"\xf3\x0f\x1e\xfa"
_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
_NUMBERS_64 = (0, 2, 1, 3, 7, 6, 4, 5, *range(8, 16))
# What follows each opcode. m: ModRM; b, w: 1 or 2 bytes; z: 2 or 4; B, Z: ModRM and then b or z;
# a: an address; !: not an instruction that compiled code has.
_ONE_BYTE = (
    "mmmmbz!!mmmmbz!!" "mmmmbz!!mmmmbz!!" "mmmmbz!!mmmmbz!!" "mmmmbz!!mmmmbz!!"
    "................" "................" "!!!m!!!!zZbB!!!!" "bbbbbbbbbbbbbbbb"
    "BZ!Bmmmmmmmmmmmm" "..........!....." "aaaa....bz......" "bbbbbbbbzzzzzzzz"
    "BBw.!!BZ!.!!!b!!" "mmmm!!!.mmmmmmmm" "bbbb!!!!zz!b!!!!" "!!!!!.mm..!!..mm"
)  # fmt: skip
_TWO_BYTES = (
    "mmmm!.!!!!!!!m!!" "mmmmmmmmmmmmmmmm" "!!!!!!!!mmmmmmmm" "!.!..!!!!!!!!!!!"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
    "zzzzzzzzzzzzzzzz" "mmmmmmmmmmmmmmmm" "!!.mBm!!!!!mBmmm" "mmmmmmmmm!Bmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmm!"
)  # fmt: skip
_VECTOR = 0x1000  # added to the opcode of anything that can't touch the frame


def operand_size(data: bytes) -> int:
    """Returns the size of the ModRM byte at the start of `data`, with its index and
    displacement."""
    mode, base = data[0] >> 6, data[0] & 7
    if mode == 3:
        return 1
    has_index = base == 4
    if has_index and len(data) > 1:
        base = data[1] & 7
    return 1 + has_index + (4 * (base == 5), 1, 4)[mode]


def decode(machine: Architecture, read: Read, address: int) -> Decoded:
    found = read(address, _LONGEST)
    data, at, rex = found.ljust(2 * _LONGEST, b"\0"), 0, 0
    while data[at] in _PREFIXES:
        at += 1
    is_short = 0x66 in data[:at]
    if machine is X86_64 and data[at] >> 4 == 4:
        rex, at = data[at], at + 1
    opcode, form, at = _opcode(data, at, machine)
    operand = data[at : at + operand_size(data[at:])] if form in "mBZ" else b""
    at += len(operand)
    if opcode in (0xF6, 0xF7) and operand[0] >> 3 & 7 < 2:
        form = "bz"[opcode & 1]
    full = 8 if rex & 8 and 0xB8 <= opcode < 0xC0 else 2 if is_short and not rex & 8 else 4
    size = {"b": 1, "w": 2, "z": full, "a": machine.word}.get(form.lower(), 0)
    number = int.from_bytes(data[at : at + size], "little", signed=True)
    size += at
    if form == "!" or size > len(found):
        return Decoded(1, STOP)
    if 0x70 <= opcode < 0x80 or 0xE0 <= opcode < 0xE4 or 0x180 <= opcode < 0x190:
        return Decoded(size, jump(address + size + number), ())
    if opcode in (0xE9, 0xEB):
        return Decoded(size, jump(address + size + number))
    if opcode == 0xFF and operand[0] >> 3 & 7 == 4:
        return Decoded(size, _indirect_jump(machine, operand, read(max(address - 6, 0), 2)))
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


def _opcode(data: bytes, at: int, machine: Architecture) -> tuple[int, str, int]:
    """The opcode, with 0x100 for an escape; what follows it; and where."""
    first, second = data[at : at + 2]
    if first in (0xC4, 0xC5, 0x62) and (machine is X86_64 or second >= 0xC0):  # VEX, EVEX
        page = 1 if first == 0xC5 else second & 7
        at += {0xC5: 2, 0xC4: 3, 0x62: 4}[first]
        return _VECTOR, {1: _TWO_BYTES[data[at]], 3: "B"}.get(page, "m"), at + 1
    if first != 0x0F:
        return first, _ONE_BYTE[first], at + 1
    if second in (0x38, 0x3A):
        return _VECTOR, "m" if second == 0x38 else "B", at + 3
    return 0x100 + second, _TWO_BYTES[second], at + 2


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
    if opcode in (0xC2, 0xC3):
        return _return(machine)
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
