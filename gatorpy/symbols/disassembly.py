"""A stretch of a binary as instructions, by capstone."""

from __future__ import annotations

import re
from bisect import bisect_right, insort
from collections.abc import Iterator
from typing import NamedTuple

import capstone
import numpy as np

from gatorpy.symbols.binaries import BinarySymbols
from gatorpy.symbols.elf import AARCH64, ARM, I386, X86_64
from gatorpy.symbols.unwind.modes import looks_like_thumb

_RISCV = 243
_CODE, _ARM, _THUMB, _DATA = b"xatd"  # as mapping symbols spell them
_CONDITION = "(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al)?"
_X86_BRANCH = r"(\w+ )?(j[a-z]+|call[a-z]?|loop[a-z]*|xbegin)"
_BRANCHES = {
    X86_64: _X86_BRANCH,
    I386: _X86_BRANCH,
    AARCH64: r"bl?|bc?\.\w+|[ct]bn?z",
    ARM: rf"(b|bl|blx){_CONDITION}(\.w)?|cbn?z",
    _RISCV: r"(c\.)?(j|jal|b(eq|ne|lt|ge|gt|le)[uz]?)",
}
_LAST_NUMBER = re.compile(r"(?:^|(?<=, ))#?(-?(?:0x[0-9a-f]+|\d+))$")
_DATA_WORDS = {4: ".word", 2: ".short", 1: ".byte"}
_LONGEST = 16
_AT_ONCE = 4096  # bytes; capstone decodes all that it is given before it returns any


class Instruction(NamedTuple):
    address: int
    size: int
    text: str
    target: int | None = None  # of a direct call or branch


class Disassembler:
    def __init__(self, code: BinarySymbols) -> None:
        self._code = code
        self._machine, self._word_bytes = code.machine or (0, 0)
        self.is_supported = self._machine in _BRANCHES
        self._branch = re.compile(_BRANCHES.get(self._machine, ""))
        self._is_x86 = self._machine in (X86_64, I386)
        self._marks = None if self._is_x86 else code.marks()
        self.may_mistake_data = self._machine == ARM and self._marks is None
        self._engines: dict[int, capstone.Cs] = {}

    def between(self, start: int, end: int, known: list[int]) -> Iterator[Instruction]:
        """`known` has addresses that were executed, where it resumes after what it can't decode."""
        resumes = sorted({*known, end})
        for low, high, kind in self._stretches(start, end):
            data = self._code.read(low, high - low)
            yield from _data(data, low) if kind == _DATA else self._decode(data, low, kind, resumes)

    def at(self, address: int) -> Instruction | None:
        """Decodes one executed address that is in no known function."""
        _, _, kind = self._stretches(address, address + 1)[0]
        if kind == _DATA:
            return None
        return next(
            self._decode(self._code.read(address, _LONGEST), address, kind, [address + 1]), None
        )

    def _stretches(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """Splits a range into code and data. Where the kind is not known, it is taken for data."""
        kind = _CODE
        if self._machine == ARM:
            is_thumb = looks_like_thumb(self._code, start)
            kind = _DATA if is_thumb is None else _THUMB if is_thumb else _ARM
        starts, kinds = [start], [kind]
        if self._marks:
            addresses, letters = self._marks
            first = int(np.searchsorted(addresses, np.uint64(start), side="right"))
            last = int(np.searchsorted(addresses, np.uint64(end)))
            if first and addresses[first - 1] == start:
                kinds[0] = int(letters[first - 1])
            starts += addresses[first:last].tolist()
            kinds += letters[first:last].tolist()
        return list(zip(starts, [*starts[1:], end], kinds, strict=True))

    def _decode(
        self, data: bytes, start: int, kind: int, resumes: list[int]
    ) -> Iterator[Instruction]:
        at, engine = 0, self._engine(kind)
        while at < len(data):
            # Thumb goes whole, since an IT block must be decoded in one call.
            piece, before = data[at:] if kind == _THUMB else data[at : at + _AT_ONCE], at
            for address, size, mnemonic, operands in engine.disasm_lite(piece, start + at):
                one = self._instruction(address, size, mnemonic, operands)
                if self._is_x86 and one.target and address < one.target < resumes[-1]:
                    insort(resumes, one.target)
                at += size
                yield one
                if kind != _THUMB and at - before > _AT_ONCE - _LONGEST:  # the next may be cut
                    break
            if at == before:
                size = min(self._undecodable(data, start, at, kind, resumes), len(data) - at)
                yield Instruction(start + at, size, f"(unknown) {data[at : at + size][:8].hex()}")
                at += size

    def _undecodable(self, data: bytes, start: int, at: int, kind: int, resumes: list[int]) -> int:
        if self._is_x86:  # its length is not known, and a guess would decode the rest as nonsense
            return (
                resumes[min(bisect_right(resumes, start + at), len(resumes) - 1)] - start - at or 1
            )
        half = int.from_bytes(data[at : at + 2], "little")
        is_short = half < 0xE800 if kind == _THUMB else self._machine == _RISCV and half & 3 != 3
        return 2 if is_short else 4

    def _instruction(self, address: int, size: int, mnemonic: str, operands: str) -> Instruction:
        target = None
        if self._branch.fullmatch(mnemonic) and (found := _LAST_NUMBER.search(operands)):
            target = int(found[1], 0) + address * (self._machine == _RISCV)
            target %= 1 << 8 * self._word_bytes
            operands = f"{operands[: found.start()]}{target:x}"
        return Instruction(address, size, f"{mnemonic} {operands}".rstrip(), target)

    def _engine(self, kind: int) -> capstone.Cs:
        if kind not in self._engines:
            is_wide = self._word_bytes == 8
            riscv = capstone.CS_MODE_RISCV64 if is_wide else capstone.CS_MODE_RISCV32
            arm = capstone.CS_MODE_THUMB if kind == _THUMB else capstone.CS_MODE_ARM
            aarch64 = getattr(capstone, "CS_ARCH_AARCH64", None) or capstone.CS_ARCH_ARM64
            self._engines[kind] = engine = capstone.Cs(
                *{
                    X86_64: (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
                    I386: (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
                    AARCH64: (aarch64, 0),
                    ARM: (capstone.CS_ARCH_ARM, arm | capstone.CS_MODE_V8),
                    _RISCV: (capstone.CS_ARCH_RISCV, riscv | capstone.CS_MODE_RISCVC),
                }[self._machine]
            )
            if self._is_x86:
                engine.syntax = capstone.CS_OPT_SYNTAX_ATT  # as objdump, gdb and perf show it
        return self._engines[kind]


def _data(data: bytes, start: int) -> Iterator[Instruction]:
    at = 0
    while at < len(data):
        size = next(n for n in _DATA_WORDS if (start + at) % n == 0 and at + n <= len(data))
        value = int.from_bytes(data[at : at + size], "little")
        yield Instruction(start + at, size, f"{_DATA_WORDS[size]} {value:#0{2 + 2 * size}x}")
        at += size
