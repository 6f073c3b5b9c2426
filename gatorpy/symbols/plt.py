"""Names for PLT stubs. Their order proves nothing, so each is decoded to find its GOT slot."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gatorpy.arrays.table import Array, among
from gatorpy.symbols.elf import AARCH64, ARM, DYNSYM, I386, RELA, X86_64, Elf, Section
from gatorpy.symbols.symtab import SymbolTable, read_table
from gatorpy.symbols.table import find_ranges

_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt")
_LARGEST_PLT = 16 << 20
_RELOCATIONS = [f".{kind}.{part}" for kind in ("rel", "rela") for part in ("dyn", "plt", "iplt")]
# GLOB_DAT and JUMP_SLOT name a symbol. IRELATIVE gives the address of an ifunc's resolver.
_TYPES = {X86_64: (6, 7, 37), I386: (6, 7, 42), AARCH64: (1025, 1026, 1032), ARM: (21, 22, 160)}

# endbr, the bnd prefix, a jump through memory, and the push of a stub that binds lazily
_X86_STUB = re.compile(rb"(\xf3\x0f\x1e[\xfa\xfb])?\xf2?\xff([\x25\xa3])(....)(\x68)?", re.DOTALL)
_BTI_C, _BR_X17 = 0xD503245F, 0xD61F0220
_BX_PC = 0x4778  # how a Thumb caller enters
_ARM_LONG_STUB = (0xE59FC004, 0xE08CC00F, 0xE59CF000)  # lld's: ldr ip; add ip, pc; ldr pc, [ip]

Stub = tuple[int, int, int]  # start, end and GOT slot


class Plt:
    def __init__(self, elf: Elf, ifunc_at: Callable[[int], str | None]) -> None:
        self._elf = elf
        self._ifunc_at = ifunc_at
        found = (elf.section(name) for name in _SECTIONS if elf.machine in _TYPES)
        self._sections = [s for s in found if s and s.address + _LARGEST_PLT < 1 << 63]

    def holds(self, addresses: Array) -> Array:
        held = np.zeros(len(addresses), bool)
        for section in self._sections:
            held |= addresses - np.uint64(section.address) < np.uint64(section.size)
        return held

    def names(self, addresses: Array) -> list[str | None]:
        starts, ends, slots = self._stubs
        found = find_ranges(starts, ends, addresses).tolist()
        targets = {index: self._target(int(slots[index])) for index in set(found) if index >= 0}
        return [f"{name}@plt" if (name := targets.get(index)) else None for index in found]

    @cached_property
    def _stubs(self) -> Array:
        stubs = sorted(stub for section in self._sections for stub in self._decode(section))
        mask = (1 << 8 * self._elf.word_bytes) - 1
        rows = [(start, end, slot & mask) for start, end, slot in stubs]
        return np.array(rows, np.uint64).reshape(-1, 3).T.copy()

    def _decode(self, section: Section) -> Iterator[Stub]:
        elf = self._elf
        code = elf.contents(section)[:_LARGEST_PLT]
        if elf.machine in (X86_64, I386):
            got = elf.section(".got.plt") or elf.section(".got")
            return _x86(code, section.address, elf.machine == X86_64, got.address if got else 0)
        words = struct.unpack_from(f"<{len(code) // 4}I", code)
        return (_aarch64 if elf.machine == AARCH64 else _arm)(words, section.address)

    @cached_property
    def _relocations(self) -> dict[int, tuple[int, int | None]]:
        """Returns, by slot, the symbol and type in one word, and the addend if it is not in the
        slot."""
        found = {}
        for section in filter(None, map(self._elf.section, _RELOCATIONS)):
            fields = "slot:w info:w" + (" addend:w" if section.type == RELA else "")
            rows = self._elf.table(self._elf.contents(section), fields)
            for slot, info, *addend in rows[among(rows["slot"], self._stubs[2])].tolist():
                found[slot] = (info, addend[0] if addend else None)
        return found

    @cached_property
    def _imports(self) -> SymbolTable | None:
        return read_table(self._elf, DYNSYM)

    def _target(self, slot: int) -> str | None:
        elf = self._elf
        info, addend = self._relocations.get(slot, (0, None))
        symbol, kind = divmod(info, 1 << (32 if elf.word_bytes == 8 else 8))
        *by_name, by_resolver = _TYPES[elf.machine]
        if kind in by_name and self._imports and symbol < len(self._imports.entries):
            return self._imports.name(symbol)
        if kind != by_resolver:
            return None
        if addend is None:
            addend = int.from_bytes(elf.loaded(slot, elf.word_bytes), elf.byte_order)
        return self._ifunc_at(addend)


def _x86(code: bytes, address: int, is_64_bit: bool, got: int) -> Iterator[Stub]:
    at = 0
    while at < len(code):
        size = 16
        if stub := _X86_STUB.match(code, at):
            size = 16 if stub[1] or stub[4] else 8
            from_ebx = stub[2] == b"\xa3"
            base = address + stub.end(3) if is_64_bit else got if from_ebx else 0
            slot = base + int.from_bytes(stub[3], "little", signed=True)
            if not (from_ebx and is_64_bit):
                yield address + at, address + at + size, slot
        at += size


def _aarch64(words: tuple[int, ...], address: int) -> Iterator[Stub]:
    """[bti c]; adrp x16, page; ldr x17, [x16, offset]; add; [authenticate]; br x17"""
    for at in range(len(words) - 3):
        adrp, ldr, *rest = words[at : at + 5]
        if adrp & 0x9F00001F == 0x90000010 and ldr & 0xFFC003FF == 0xF9400211 and _BR_X17 in rest:
            pages = (adrp >> 3 & 0x1FFFFC | adrp >> 29 & 3) - (adrp >> 2 & 0x200000)
            here = address + 4 * at
            slot = ((here >> 12) + pages << 12) + (ldr >> 10 & 0xFFF) * 8
            start = here - 4 * (at > 0 and words[at - 1] == _BTI_C)
            yield start, here + 12 + 4 * rest.index(_BR_X17), slot


def _arm(words: tuple[int, ...], address: int) -> Iterator[Stub]:
    """[bx pc]; add ip, pc, n; add ip, ip, n, once or twice; ldr pc, [ip, n]!"""
    for at in range(len(words) - 2):
        here, stub = address + 4 * at, words[at : at + 4]
        start = here - 4 * (at > 0 and words[at - 1] & 0xFFFF == _BX_PC)
        kinds = [word >> 12 for word in stub]
        if stub[:-1] == _ARM_LONG_STUB:
            yield start, here + 16, here + 12 + stub[-1]
        elif kinds[:2] == [0xE28FC, 0xE28CC]:
            adds = 3 if kinds[2] == 0xE28CC else 2
            if kinds[adds : adds + 1] == [0xE5BCF]:
                slot = here + 8 + sum(map(_arm_immediate, stub[:adds])) + (stub[adds] & 0xFFF)
                yield start, here + 4 * adds + 4, slot


def _arm_immediate(word: int) -> int:
    """Eight bits, rotated right by twice the four above them."""
    return (word & 0xFF) * 0x1_0000_0001 >> (word >> 8 & 15) * 2 & 0xFFFF_FFFF
