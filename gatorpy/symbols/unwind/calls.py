"""Whether a call comes just before an address, as one does before every return address."""

from __future__ import annotations

import struct

from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.decode.x86 import operand_size
from gatorpy.symbols.unwind.machines import AARCH64, ARM, RISCV64, Machine


def follows_call(code: Code, machine: Machine, address: int, is_thumb: bool) -> bool:
    before = read_before(code, address, 8)
    earlier, last = struct.unpack("<II", before)
    first_half, half = last & 0xFFFF, last >> 16
    if machine is AARCH64:  # bl; blr, with or without authentication
        return address % 4 == 0 and (last >> 26 == 0x25 or last & 0xFEFFF000 == 0xD63F0000)
    if machine is RISCV64:  # jal or jalr that links ra; c.jalr
        return bool(last & 0xFFF in (0x0EF, 0x0E7) or half & 0xF07F == 0x9002)
    if machine is ARM and is_thumb:  # bl or blx to a label; blx to a register
        return bool((first_half >> 11 == 0x1E and half >> 14 == 3) or half & 0xFF87 == 0x4780)
    if machine is ARM:  # the same, and `mov lr, pc` before a jump
        is_call = last >> 24 & 0xF == 0xB or last >> 25 == 0x7D or last & 0xFFFFFF0 == 0x12FFF30
        return address % 4 == 0 and (is_call or earlier & 0xFFFFFFF == 0x1A0E00F)
    return before[-5] == 0xE8 or any(_is_indirect_call(before[-n:]) for n in (2, 3, 4, 6, 7))


def _is_indirect_call(x86: bytes) -> bool:
    return x86[0] == 0xFF and x86[1] >> 3 & 7 == 2 and 1 + operand_size(x86[1:]) == len(x86)
