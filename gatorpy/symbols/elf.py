"""An ELF file's headers and contents. No count or size in it is trusted."""

from __future__ import annotations

import zlib
from typing import Any, Literal, NamedTuple

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.elf import find_note
from gatorpy.formats.stream.compression import zstd_module
from gatorpy.symbols.files import Damaged, File, Image, read

I386, ARM, X86_64, AARCH64 = 3, 40, 62, 183
SYMTAB, RELA, NOTE, NOBITS, DYNSYM = 2, 4, 7, 8, 11
_ALLOCATED, _EXECUTABLE_SECTION, _COMPRESSED = 2, 4, 0x800
_LOAD, _NOTE_SEGMENT = 1, 4
_EXECUTABLE_SEGMENT, _WRITABLE_SEGMENT = 1, 2
_UNWIND_SEGMENTS = {0x6474E550: ".eh_frame_hdr", 0x70000001: ".ARM.exidx"}
_ZLIB, _ZSTD = 1, 2

LONGEST_STRING = 1 << 16
_LARGEST_SECTION = 512 << 20
_MOST_SEGMENTS, _MOST_SECTIONS, _LONGEST_SECTION_NAME, _LARGEST_NOTES = 256, 0xFF00, 64, 1 << 16

# Each field's size in bytes, or `w` for a word. Where the two classes differ, 32 bits is first.
_HEADER = (
    "type:2 machine:2 version:4 entry:w segments_at:w sections_at:w flags:4 size:2"
    " segment_size:2 segments:2 section_size:2 sections:2 names:2"
)
_SECTION = "name:4 type:4 flags:w address:w offset:w size:w link:4 info:4 align:w entry_size:w"
_SEGMENT = (
    "type:4 offset:4 address:4 physical:4 size:4 memory_size:4 flags:4 align:4",
    "type:4 flags:4 offset:8 address:8 physical:8 size:8 memory_size:8 align:8",
)
_COMPRESSION = ("type:4 size:4 align:4", "type:4 reserved:4 size:8 align:8")


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _EXECUTABLE_SECTION)


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int
    memory_size: int
    align: int


class Elf:
    """Raises Damaged or OSError, here or in any method that reads."""

    def __init__(self, source: File | Image) -> None:
        self.source = source
        head = read(source, 0, 64).ljust(64, b"\0")
        if not head.startswith(b"\x7fELF") or head[4] not in (1, 2) or head[5] not in (1, 2):
            raise Damaged("not an ELF file")
        self.word_bytes = 4 * head[4]
        self.byte_order: Literal["little", "big"] = "little" if head[5] == 1 else "big"
        self._order = "<" if head[5] == 1 else ">"
        self._header = header = self.table(head[16:], _HEADER)[0]
        self.machine = int(header["machine"])
        count = min(int(header["segments"]), _MOST_SEGMENTS)
        rows = self._table_at(int(header["segments_at"]), count, _SEGMENT)
        self._segments = [Segment(*row) for row in rows[list(Segment._fields)].tolist()]
        self.loads = [segment for segment in self._segments if segment.type == _LOAD]
        self.sections = self._read_sections()
        self._by_name = {s.name: s for s in self.sections if s.type != NOBITS and s.size}
        if not self.sections:
            self._by_name = {s.name: s for s in self._sections_from_segments()}
        self.build_id = self._read_build_id()
        # A debug file keeps the sections of code, but empty.
        self.is_debug_file = any(s.is_code and s.type == NOBITS for s in self.sections)
        self.is_damaged = bool(header["sections_at"] and not self.sections) or any(
            s.type != NOBITS and s.offset + s.size > source.size for s in self.sections[1:]
        )

    def table(self, data: bytes, fields: str | tuple[str, str]) -> Array:
        layout = self._layout(fields)
        return np.frombuffer(data, layout, len(data) // layout.itemsize)

    def section(self, name: str) -> Section | None:
        """Finds a section that has contents in this file."""
        return self._by_name.get(name) or self._by_name.get(name.replace(".debug_", ".zdebug_"))

    def header_offset(self, section: Section) -> int:
        size = self._layout(_SECTION).itemsize
        return int(self._header["sections_at"]) + size * self.sections.index(section)

    def contents(self, section: Section) -> bytes:
        if section.type == NOBITS:
            return b""
        if section.size > min(_LARGEST_SECTION, self.source.size - section.offset):
            raise Damaged(f"{section.name} is too large")
        data = read(self.source, section.offset, section.size)
        if section.flags & _COMPRESSED:
            header = self.table(data[:24].ljust(24, b"\0"), _COMPRESSION)[0]
            return _expand(int(header["type"]), data[header.itemsize :], int(header["size"]))
        if section.name.startswith(".zdebug_"):
            return _expand(_ZLIB, data[12:], int.from_bytes(data[4:12], "big"))
        return data

    def loaded(self, address: int, size: int) -> bytes:
        for segment in self.loads:
            if 0 <= (within := address - segment.address) < segment.size:
                return read(self.source, segment.offset + within, min(size, segment.size - within))
        return b""

    def code(self) -> list[Segment]:
        """The executable segments, as they lie in the binary that ran."""
        loads = self._binarys_loads() if self.is_debug_file else self.loads
        return [segment for segment in loads if segment.flags & _EXECUTABLE_SEGMENT]

    def _binarys_loads(self) -> list[Segment]:
        """A debug file keeps each segment's address, but objcopy rewrites its offset.

        Linkers put the first segment at offset 0, and each later one at the first offset that
        agrees with its address modulo the alignment. This stops at any sign of another layout.
        """
        header = self._header
        headers_size = int(header["size"]) + int(header["segments"]) * int(header["segment_size"])
        first = min((s.address for s in self.sections if s.flags & _ALLOCATED), default=0)
        if not self.loads or first - self.loads[0].address < headers_size:
            return []
        loads, offset, end = [], 0, self.loads[0].address
        for segment in self.loads:
            align = max(segment.align, 1)
            pages, padding = divmod(segment.address - end, align)
            # lld skips a page of addresses, so that segments can share a page of the file.
            is_usual = pages == 0 or (pages == 1 and segment.address % align)
            if not is_usual or segment.flags & _WRITABLE_SEGMENT or offset + padding >= 1 << 63:
                break
            loads.append(segment._replace(offset=offset + padding, size=segment.memory_size))
            offset += padding + segment.memory_size
            end = segment.address + segment.memory_size
        return loads

    def _layout(self, fields: str | tuple[str, str]) -> np.dtype[Any]:
        text = fields if isinstance(fields, str) else fields[self.word_bytes == 8]
        pairs = (field.split(":") for field in text.replace(":w", f":{self.word_bytes}").split())
        return np.dtype([(name, f"{self._order}u{size}") for name, size in pairs])

    def _table_at(self, offset: int, count: int, fields: str | tuple[str, str]) -> Array:
        return self.table(read(self.source, offset, count * self._layout(fields).itemsize), fields)

    def _read_sections(self) -> list[Section]:
        count, names_index = int(self._header["sections"]), int(self._header["names"])
        rows = self._table_at(
            int(self._header["sections_at"]), min(count, _MOST_SECTIONS), _SECTION
        )
        if len(rows) != count or names_index >= count:
            return []
        place = rows[names_index]
        names = read(self.source, int(place["offset"]), min(int(place["size"]), 1 << 24))
        return [
            Section(string_at(names, name, _LONGEST_SECTION_NAME).decode("latin-1"), *rest)
            for name, *rest in rows.tolist()
        ]

    def _sections_from_segments(self) -> list[Section]:
        """sstrip removes the section headers, but the unwind tables have segments too."""
        return [
            Section(
                _UNWIND_SEGMENTS[s.type], 1, _ALLOCATED, s.address, s.offset, s.size, 0, 0, 0, 0
            )
            for s in self._segments
            if s.type in _UNWIND_SEGMENTS
        ]

    def _read_build_id(self) -> bytes | None:
        # Sections come first, since a debug file's segments can point anywhere.
        notes: list[Section | Segment] = [s for s in self.sections if s.type == NOTE]
        notes = notes or [s for s in self._segments if s.type == _NOTE_SEGMENT]
        for note in notes[:32]:
            data = read(self.source, note.offset, min(note.size, _LARGEST_NOTES))
            if found := find_note(data, self._order, 8 if note.align == 8 else 4):
                return found
        return None


def string_at(strings: bytes, start: int, longest: int = LONGEST_STRING) -> bytes:
    end = strings.find(b"\0", start, start + longest)
    return strings[start : end if end >= 0 else start + longest]


def most_expanded(compressed: bytes) -> int:
    """Real tables shrink to a fifth or a tenth, so what grows past this is a bomb."""
    return min(_LARGEST_SECTION, (1 << 20) + 100 * len(compressed))


def _expand(method: int, data: bytes, size: int) -> bytes:
    if not 0 < size <= most_expanded(data):
        raise Damaged("a compressed section is too large")
    try:
        if method == _ZSTD:
            expanded = zstd_module().ZstdDecompressor().decompress(data, size)
        else:
            expanded = zlib.decompressobj().decompress(data, size)
    except Exception as error:  # each has its own kind, and zstd may be missing
        raise Damaged("a compressed section can't be expanded") from error
    if len(expanded) != size:
        raise Damaged("a compressed section is cut short")
    return bytes(expanded)
