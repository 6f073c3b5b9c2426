"""32-bit ARM's exception tables. They describe a function's body, not its first or last steps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gatorpy.formats.instructions import signed
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.cursor import Cursor, DamagedTable
from gatorpy.symbols.unwind.machines import ARM
from gatorpy.symbols.unwind.rule import MAX_OFFSET, Basis, Rule

_CANT_UNWIND = 1
_FINISH = 0xB0


class ExceptionIndex:
    def __init__(self, code: Code, complain: Callable[[str], None]) -> None:
        self._code, self._complain = code, complain
        address, data = code.section(".ARM.exidx") or (0, b"")
        self._address = address & 0xFFFFFFFF
        words = np.frombuffer(data, "<u4", len(data) // 8 * 2).astype(np.int64)
        offsets = (words[::2] & 0x3FFFFFFF) - (words[::2] & 0x40000000)
        self._starts = (self._address + 8 * np.arange(len(offsets)) + offsets) & ~1
        self._contents = words[1::2]
        if (np.diff(self._starts) < 0).any():
            complain("in .ARM.exidx, the entries are out of order")
            self._starts = self._starts[:0]

    def entry(self, address: int) -> tuple[int, Rule] | None:
        """Returns the start and rule of the entry for an address. An entry lasts until the next
        one."""
        index = int(self._starts.searchsorted(address, "right")) - 1
        if index < 0 or self._contents[index] == _CANT_UNWIND:
            return None
        try:
            rule = _run(self._instructions(index))
        except DamagedTable as damage:
            self._complain(f"in .ARM.exidx, {damage}")
            return None
        return rule and (int(self._starts[index]), rule)

    def _instructions(self, index: int) -> bytes:
        word, at = int(self._contents[index]), self._address + 8 * index + 4
        if not word >> 31:
            at += signed(word, 31)
            word = self._word(at)
        if (
            not word >> 31
        ):  # a personality routine, whose data starts the same way in every language
            at += 4
            more, *first = self._word(at).to_bytes(4, "big")
        elif word >> 24 == 0x80:
            more, first = 0, list(word.to_bytes(4, "big")[1:])
        elif word >> 24 <= 0x82:
            more, *first = word.to_bytes(4, "big")[1:]
        else:
            raise DamagedTable("an entry has an unknown personality")
        rest = (self._word(at + 4 + 4 * n).to_bytes(4, "big") for n in range(more))
        return bytes(first) + b"".join(rest)

    def _word(self, address: int) -> int:
        if address < 0 or len(data := self._code.read(address, 4)) < 4:
            raise DamagedTable("an entry points outside the file")
        return int.from_bytes(data, "little")


def _run(instructions: bytes) -> Rule | None:
    """Interprets an entry. None if it refuses to unwind, or switches to a loaded stack pointer."""
    program = Cursor(instructions, 0, len(instructions), 4)
    base, offset = ARM.sp, 0
    slots: dict[int, int] = {}
    while program.at < program.end and (code := program.byte()) != _FINISH:
        mask = 0
        if code < 0x80:
            offset += ((code & 0x3F) + 1) * (-4 if code & 0x40 else 4)
        elif code < 0x90:
            mask = (code & 15) << 12 | program.byte() << 4
            if not mask or mask >> ARM.sp & 1:
                return None
        elif code < 0xA0:
            if slots:
                return None
            base, offset = code & 15, 0
        elif code < 0xB0:
            mask = (2 << (code & 7)) - 1 << 4 | (code >> 3 & 1) << ARM.link
        elif code == 0xB1:
            mask = program.byte() & 15
        else:
            offset += _skipped_bytes(code, program)
        for register in range(16):
            if mask >> register & 1:
                slots[register] = offset
                offset += 4
    if offset >= MAX_OFFSET:
        raise DamagedTable("an entry describes a frame of gigabytes")
    saved = tuple((register, slot - offset) for register, slot in sorted(slots.items()))
    return Rule(Basis.TABLE, base, offset, ARM.pc if ARM.pc in slots else ARM.link, saved)


def _skipped_bytes(code: int, program: Cursor) -> int:
    """A large frame, or a coprocessor's registers."""
    if code == 0xB2:
        return 0x204 + 4 * program.leb()
    if code in (0xB3, 0xC6, 0xC8, 0xC9):
        return 8 * (program.byte() & 15) + 8 + 4 * (code == 0xB3)
    if code == 0xC7:
        return 4 * (program.byte() & 15).bit_count()
    if code >> 3 in (0x17, 0x18, 0x1A):
        return 8 * (code & 7) + 8 + 4 * (code < 0xC0)
    raise DamagedTable("an entry has an unknown instruction")
