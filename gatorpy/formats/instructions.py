"""Where x86 and AArch64 instructions end and where they jump, for the unwinder and for uprobes."""

from __future__ import annotations

from typing import NamedTuple

LONGEST_X86 = 15
_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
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


class X86(NamedTuple):
    size: int
    opcode: int  # with 0x100 for an escape
    rex: int
    operand: bytes  # the ModRM byte and what it calls for
    number: int  # the immediate, or a jump's distance from the next instruction
    is_ordinary: bool  # or else its size is not known

    @property
    def is_conditional_jump(self) -> bool:
        opcode = self.opcode
        return 0x70 <= opcode < 0x80 or 0xE0 <= opcode < 0xE4 or 0x180 <= opcode < 0x190

    @property
    def is_jump(self) -> bool:
        return self.opcode in (0xE9, 0xEB)

    @property
    def is_indirect_jump(self) -> bool:
        return self.opcode == 0xFF and self.operand[0] >> 3 & 7 == 4

    @property
    def is_return(self) -> bool:
        return self.opcode in (0xC2, 0xC3)


def split_x86(code: bytes, is_64_bit: bool) -> X86:
    """Splits the instruction at the start of `code`, which has at most `LONGEST_X86` bytes."""
    data, at, rex = code.ljust(2 * LONGEST_X86, b"\0"), 0, 0
    while data[at] in _PREFIXES:
        at += 1
    is_short = 0x66 in data[:at]
    if is_64_bit and data[at] >> 4 == 4:
        rex, at = data[at], at + 1
    opcode, form, at = _opcode(data, at, is_64_bit)
    operand = data[at : at + operand_size(data[at:])] if form in "mBZ" else b""
    at += len(operand)
    if opcode in (0xF6, 0xF7) and operand[0] >> 3 & 7 < 2:
        form = "bz"[opcode & 1]
    full = 8 if rex & 8 and 0xB8 <= opcode < 0xC0 else 2 if is_short and not rex & 8 else 4
    size = {"b": 1, "w": 2, "z": full, "a": 4 << is_64_bit}.get(form.lower(), 0)
    number = int.from_bytes(data[at : at + size], "little", signed=True)
    return X86(at + size, opcode, rex, operand, number, form != "!" and at + size <= len(code))


def _opcode(data: bytes, at: int, is_64_bit: bool) -> tuple[int, str, int]:
    """The opcode; what follows it; and where."""
    first, second = data[at : at + 2]
    if first in (0xC4, 0xC5, 0x62) and (is_64_bit or second >= 0xC0):  # VEX, EVEX
        page = 1 if first == 0xC5 else second & 7
        at += {0xC5: 2, 0xC4: 3, 0x62: 4}[first]
        return _VECTOR, {1: _TWO_BYTES[data[at]], 3: "B"}.get(page, "m"), at + 1
    if first != 0x0F:
        return first, _ONE_BYTE[first], at + 1
    if second in (0x38, 0x3A):
        return _VECTOR, "m" if second == 0x38 else "B", at + 3
    return 0x100 + second, _TWO_BYTES[second], at + 2


def signed(value: int, bits: int) -> int:
    """Returns the lowest `bits` of `value`, as a signed number."""
    return (value & (1 << bits - 1) - 1) - (value & 1 << bits - 1)


def aarch64_jump(word: int) -> tuple[int, bool] | None:
    """Returns a direct jump's distance, and whether it is conditional."""
    if word >> 26 == 0x05:
        return 4 * signed(word, 26), False
    if word >> 24 == 0x54 or word >> 25 & 0x3F == 0x1A:  # b.cond, cbz
        return 4 * signed(word >> 5, 19), True
    return (4 * signed(word >> 5, 14), True) if word >> 25 & 0x3F == 0x1B else None  # tbz


def is_aarch64_return(word: int) -> bool:
    return word & 0xFFFFF000 == 0xD65F0000
