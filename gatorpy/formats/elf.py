"""An ELF file's build ID, debug link and functions, read with no library, for the recorder."""

from __future__ import annotations

import posixpath
import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, reduce
from typing import NamedTuple

_PT_NOTE = 4
_NT_GNU_BUILD_ID = 3
_MAX_NOTE_BYTES = 1 << 16
# By ELF class: where the program headers are, and the type, offset, size and alignment of each.
_SEGMENTS = {1: ("28xI10xHH", "II8xI8xI"), 2: ("32xQ14xHH", "I4xQ16xQ8xQ")}
_NAME = b".gnu_debuglink\0"
_MAX_TABLE_BYTES = 1 << 20
# By ELF class: where the section headers are, and the name, offset and size of each.
_SECTIONS = {1: ("32xI10xHHH", "I12xII"), 2: ("40xQ10xHHH", "I20xQQ")}
_GNU_HASH, _PT_LOAD, _EXECUTABLE = 0x6FFFFFF6, 1, 1
_MOST_CHAINED = 256
# By ELF class: a section's type, offset and link; a symbol's name, value and section; and a
# segment's type, flags, offset and address.
_LINKED = {1: "4xI8xI4xI", 2: "4xI16xQ8xI"}
_SYMBOL = {1: ("II6xH", (0, 1, 2)), 2: ("I2xHQ8x", (0, 2, 1))}
_LOADED = {1: ("III12xI", (0, 3, 1, 2)), 2: ("IIQQ", (0, 1, 2, 3))}
_SYSTEM = b"/usr/lib/debug"
X86_64, AARCH64 = 62, 183
_SECTION_64, _SYMBOL_64 = struct.Struct("<IIQQQQI20x"), struct.Struct("<IBxHQQ")
_SYMBOL_TABLES, _NO_BITS, _CODE, _FUNCTION = (2, 11), 8, 4, 2
_MOST_SYMBOL_BYTES = 1 << 30
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # of .eh_frame_hdr: version 1, with 32-bit offsets


def debug_paths(
    path: bytes, build_id: bytes | None, link_name: bytes | None, with_system: bool
) -> list[bytes]:
    """`link_name` is from its .gnu_debuglink. `with_system` adds where packages put them."""
    folder, paths = posixpath.dirname(path), []
    if link_name:
        folders = [folder, posixpath.join(folder, b".debug"), *[_SYSTEM + folder] * with_system]
        paths += [posixpath.join(near, link_name) for near in folders]
    if build_id and with_system:
        digits = build_id.hex().encode()
        paths.append(b"%b/.build-id/%b/%b.debug" % (_SYSTEM, digits[:2], digits[2:]))
    return paths


def read_debug_link(read: Callable[[int, int], bytes]) -> tuple[bytes, int] | None:
    """The debug file's name and its CRC-32. `read(size, offset)` gives the file's bytes."""
    if not (found := _layouts(head := read(64, 0), _SECTIONS)):
        return None
    order, header, section = found
    try:
        table_offset, entry_size, count, names_index = header.unpack_from(head)
        table = read(min(entry_size * count, _MAX_TABLE_BYTES), table_offset)
        _, offset, size = section.unpack_from(table, names_index * entry_size)
        names = read(min(size, _MAX_TABLE_BYTES), offset)
        for index in range(count):
            name_offset, offset, size = section.unpack_from(table, index * entry_size)
            if names.startswith(_NAME, name_offset):
                link = read(min(size, 4096), offset)
                name = link.partition(b"\0")[0]
                (crc,) = struct.unpack_from(order + "I", link, len(name) // 4 * 4 + 4)
                return (name, crc) if name and b"/" not in name else None
    except (struct.error, OverflowError):
        pass
    return None


def read_build_id(read: Callable[[int, int], bytes]) -> bytes | None:
    """`read(size, offset)` gives the file's bytes. None if it is not ELF or has no build ID."""
    if not (found := _layouts(head := read(64, 0), _SEGMENTS)):
        return None
    order, header, segment = found
    try:
        table_offset, entry_size, count = header.unpack_from(head)
        table = read(min(entry_size * count, _MAX_NOTE_BYTES), table_offset)
        for index in range(min(count, 256)):
            kind, offset, size, align = segment.unpack_from(table, index * entry_size)
            if kind == _PT_NOTE:
                notes = read(min(size, _MAX_NOTE_BYTES), offset)
                if build_id := find_note(notes, order, 8 if align == 8 else 4):
                    return build_id
    except (struct.error, OverflowError):
        pass
    return None


def read_exports(read: Callable[[int, int], bytes], names: Iterable[bytes]) -> dict[bytes, int]:
    """Returns the linked address of each of `names` that the file's GNU hash table defines."""
    if not (found := _layouts(head := read(64, 0), _SECTIONS)):
        return {}
    (order, header, _), (fields, places) = found, _SYMBOL[head[4]]
    linked, symbol = (struct.Struct(order + one) for one in (_LINKED[head[4]], fields))
    exports = {}
    with suppress(struct.error, OverflowError, StopIteration, IndexError, ZeroDivisionError):
        table_offset, entry_size, count, _ = header.unpack_from(head)
        table = read(min(entry_size * count, _MAX_TABLE_BYTES), table_offset)
        sections = [linked.unpack_from(table, index * entry_size) for index in range(count)]
        _, hashes_at, link = next(one for one in sections if one[0] == _GNU_HASH)
        _, symbols_at, link = sections[link]
        buckets, first, filter_words = struct.unpack(order + "III", read(12, hashes_at))
        buckets_at = hashes_at + 16 + filter_words * 4 * head[4]
        for name in names:
            key = reduce(lambda key, byte: (key * 33 + byte) & 0xFFFFFFFF, name, 5381)
            (start,) = struct.unpack(order + "I", read(4, buckets_at + 4 * (key % buckets)))
            for index in range(start, start + _MOST_CHAINED) if start >= max(first, 1) else ():
                chained_at = buckets_at + 4 * (buckets + index - first)
                (chained,) = struct.unpack(order + "I", read(4, chained_at))
                if chained | 1 == key | 1:
                    values = symbol.unpack(read(symbol.size, symbols_at + index * symbol.size))
                    name_at, address, section = (values[place] for place in places)
                    if section and read(len(name) + 1, sections[link][1] + name_at) == name + b"\0":
                        exports[name] = address
                if chained & 1:
                    break
    return exports


def read_code_shift(read: Callable[[int, int], bytes]) -> int | None:
    """Returns what to add to the file offset of code to get its linked address."""
    if not (found := _layouts(head := read(64, 0), _SEGMENTS)):
        return None
    (order, header, _), (fields, places) = found, _LOADED[head[4]]
    with suppress(struct.error, OverflowError):
        table_offset, entry_size, count = header.unpack_from(head)
        table = read(min(entry_size * count, _MAX_NOTE_BYTES), table_offset)
        for index in range(min(count, 256)):
            values = struct.unpack_from(order + fields, table, index * entry_size)
            kind, flags, offset, address = (values[place] for place in places)
            if kind == _PT_LOAD and flags & _EXECUTABLE:
                return int(address - offset)
    return None


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class ElfFunctions:
    """The functions of a 64-bit, little-endian file. Raises ValueError for any other."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read, head = read, read(64, 0)
        if len(head) < 64 or not head.startswith(b"\x7fELF\x02\x01"):
            raise ValueError("it is not a 64-bit ELF file")
        self.machine, offset, count, names = struct.unpack("<18xH20xQ12xHH", head)
        table = self._bytes(offset, count * _SECTION_64.size, _SECTION_64.size)
        self._sections = list(map(_Section._make, _SECTION_64.iter_unpack(table)))
        titles = self._contents(names)
        self._named = {_text(titles, one.name): one for one in self._sections}
        self.symbols: list[tuple[bytes, range]] = []  # of functions, with their addresses
        for place in (n for n, one in enumerate(self._sections) if one.type in _SYMBOL_TABLES):
            texts, table = self._contents(self._sections[place].link), self._contents(place, 24)
            self.symbols += [
                (_text(texts, name), range(start, start + size))
                for name, kind, section, start, size in _SYMBOL_64.iter_unpack(table)
                if kind & 15 == _FUNCTION and section and size
            ]

    @property
    def is_go(self) -> bool:
        return b".go.buildinfo" in self._named or b".gopclntab" in self._named

    def find(self, name: bytes) -> set[int]:
        """Returns the address of a function, its overloads and its clones. It can be a C++ or
        Rust name such as `Scene::update`."""
        parts = b"".join(b"%d%b" % (len(part), re.escape(part)) for part in name.split(b"::"))
        mangled = rb"_ZL?%b[^.]*|_ZN[^.]*?(?<![0-9])%b(?:17h\w{16})?[EIB][^.]*" % (parts, parts)
        clone = rb"(?:\.(?:isra|constprop|lto_priv|llvm)\.\d+)*(?:@.*)?"
        pattern = re.compile(rb"(?:%b|%b)%b" % (re.escape(name), mangled, clone))
        last = name.rpartition(b"::")[2]
        return {at.start for one, at in self.symbols if last in one and pattern.fullmatch(one)}

    def extent(self, address: int) -> range | None:
        """The function that has that address, by its symbol or its unwind table; never the PLT."""
        stubs = (one for name, one in self._named.items() if name.startswith((b".plt", b".iplt")))
        if any(0 <= address - one.address < one.size for one in stubs):
            return None
        named = next((at for _, at in self.symbols if address in at), None)
        if named or not (place := bisect_right(self._unwound, (address, 1 << 64))):
            return named
        start, entry = self._unwound[place - 1]
        size = int.from_bytes(self._bytes(self.offset(entry + 12, is_code=False), 4), "little")
        return range(start, start + size) if address < start + size else None

    def offset(self, address: int, is_code: bool = True) -> int:
        for one in self._sections:
            is_wanted = one.address and one.type != _NO_BITS and (one.flags & _CODE or not is_code)
            if is_wanted and 0 <= address - one.address < one.size:
                return one.offset + address - one.address
        raise ValueError(f"the file has nothing at {address:#x}")

    def code(self, piece: range) -> bytes:
        return self._bytes(self.offset(piece.start), piece.stop - piece.start)

    @cached_property
    def _unwound(self) -> list[tuple[int, int]]:
        """The start of each function that can be unwound, and the address of its entry."""
        index = self._named.get(b".eh_frame_hdr")
        if not index or self._bytes(index.offset, 4) != _USUAL_INDEX:
            return []
        pairs = struct.iter_unpack("<ii", self._bytes(index.offset + 12, index.size - 12, 8))
        return [(index.address + start, index.address + entry) for start, entry in pairs]

    def _contents(self, place: int, unit: int = 1) -> bytes:
        if place >= len(self._sections) or self._sections[place].type == _NO_BITS:
            return b""
        return self._bytes(self._sections[place].offset, self._sections[place].size, unit)

    def _bytes(self, offset: int, size: int, unit: int = 1) -> bytes:
        if not (offset < 1 << 62 and 0 <= size <= _MOST_SYMBOL_BYTES):
            raise ValueError("it is damaged")
        data = self._read(size, offset)
        return data[: len(data) // unit * unit]


def _text(table: bytes, start: int) -> bytes:
    return table[start : table.find(b"\0", start)]


def _layouts(
    head: bytes, by_class: dict[int, tuple[str, str]]
) -> tuple[str, struct.Struct, struct.Struct] | None:
    if len(head) < 52 or not head.startswith(b"\x7fELF") or head[4] not in by_class:
        return None
    order, (header, entry) = "<" if head[5] == 1 else ">", by_class[head[4]]
    return order, struct.Struct(order + header), struct.Struct(order + entry)


def find_note(notes: bytes, order: str, align: int) -> bytes | None:
    position = 0
    while position + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from(order + "III", notes, position)
        start = -(-(position + 12 + name_size) // align) * align
        if kind == _NT_GNU_BUILD_ID and notes[position + 12 : position + 16] == b"GNU\0":
            return notes[start : start + size]
        position = -(-(start + size) // align) * align
    return None
