"""An ELF file's build ID, debug link and exports, read with no library, for the recorder."""

from __future__ import annotations

import posixpath
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import reduce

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
