"""Function names from an ELF file's symbol tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

import numpy as np
from elftools.elf.elffile import ELFFile

from gatorpy.formats.records import Array
from gatorpy.formats.text import decode_name
from gatorpy.symbols.demangle import demangle
from gatorpy.symbols.table import find_ranges, first_at_each_address

_SYMBOL = {
    32: "name:u4 value:u4 size:u4 info:u1 other:u1 section:u2",
    64: "name:u4 info:u1 other:u1 section:u2 value:u8 size:u8",
}
_NOTYPE, _FUNC, _IFUNC = 0, 2, 10
_LOCAL, _GLOBAL = 0, 1
_EXECUTABLE_SECTION, _EXECUTABLE_SEGMENT = 4, 1


@dataclass(frozen=True)
class ElfSymbols:
    starts: Array
    ends: Array
    name_offsets: Array
    strings: bytes
    is_full: bool  # from .symtab; .dynsym has only what is exported

    def names(self, addresses: Array) -> list[str | None]:
        found = find_ranges(self.starts, self.ends, addresses).tolist()
        names = {index: self._name(index) if index >= 0 else None for index in set(found)}
        return [names[index] for index in found]

    def _name(self, index: int) -> str:
        start = int(self.name_offsets[index])
        return demangle(decode_name(self.strings[start : self.strings.find(b"\0", start)]))


class Elf:
    """Raises one of many kinds of exception if the file is damaged."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._elf = elf = ELFFile(file)
        self._size = file.seek(0, 2)
        self._sections = [section.header for section in elf.iter_sections()]
        self._code = [
            (segment["p_offset"], segment["p_filesz"], segment["p_vaddr"])
            for segment in elf.iter_segments("PT_LOAD")
            if segment["p_flags"] & _EXECUTABLE_SEGMENT
        ]

    def addresses(self, offsets: Array) -> Array:
        """From offsets in the file to the addresses that symbols have. 0 outside the code."""
        addresses = np.zeros_like(offsets)
        for offset, size, address in self._code:
            within = offsets - np.uint64(offset)
            addresses = np.where(within < np.uint64(size), within + np.uint64(address), addresses)
        return addresses

    def symbols(self) -> ElfSymbols | None:
        tables = {section["sh_type"]: section for section in self._sections}
        table = tables.get("SHT_SYMTAB") or tables.get("SHT_DYNSYM")
        if not table:
            return None
        order = "<" if self._elf.little_endian else ">"
        fields = (field.split(":") for field in _SYMBOL[self._elf.elfclass].split())
        layout = np.dtype([(name, order + kind) for name, kind in fields])
        data = self._read(table["sh_offset"], table["sh_size"])
        linked = self._sections[table["sh_link"]]
        strings = self._read(linked["sh_offset"], linked["sh_size"]) + b"\0"
        entries = np.frombuffer(data, layout, len(data) // layout.itemsize)
        return self._functions(entries, strings, table["sh_type"] == "SHT_SYMTAB")

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(min(offset, self._size))
        return self._file.read(min(size, self._size))

    def _functions(self, entries: Array, strings: bytes, is_full: bool) -> ElfSymbols:
        section_ends = np.zeros(1 << 16, np.uint64)  # of the sections that hold code
        for index, section in enumerate(self._sections[:0xFF00]):
            if section["sh_flags"] & _EXECUTABLE_SECTION:
                section_ends[index] = section["sh_addr"] + section["sh_size"]
        initial = np.frombuffer(strings, np.uint8).take(entries["name"], mode="clip")
        keep = np.isin(entries["info"] & 15, (_NOTYPE, _FUNC, _IFUNC))
        keep &= (section_ends[entries["section"]] > 0) & ((entries["size"] > 0) | is_full)
        keep &= (initial != 0) & (initial != ord("$"))  # ARM marks its code and data with $x, $d
        entries, initial = entries[keep], initial[keep]

        starts, sizes = entries["value"].astype(np.uint64), entries["size"].astype(np.uint64)
        if self._elf["e_machine"] == "EM_ARM":
            starts &= ~np.uint64(1)  # the low bit says Thumb
        binding = entries["info"] >> 4
        worse = (sizes == 0, binding == _LOCAL, initial == ord("_"), binding != _GLOBAL)
        best = first_at_each_address(starts, *worse)
        # A label from assembly has no size. Inside a function it is dropped; elsewhere it runs to
        # the next symbol, which is safe because a full table leaves none out.
        covered_to = np.maximum.accumulate(starts[best] + sizes[best])
        best = best[(sizes[best] > 0) | (covered_to <= starts[best])]
        entries, starts, sizes = entries[best], starts[best], sizes[best]
        ends = np.where(sizes > 0, starts + sizes, section_ends[entries["section"]])
        return ElfSymbols(starts, ends, entries["name"], strings, is_full)
