"""An ELF file's build ID, with no ELF library, since the recorder reads it too."""

from __future__ import annotations

import struct
from collections.abc import Callable

_PT_NOTE = 4
_NT_GNU_BUILD_ID = 3
_MAX_NOTE_BYTES = 1 << 16
# By ELF class: where the program headers are, and the type, offset, size and alignment of each.
_LAYOUTS = {1: ("28xI10xHH", "II8xI8xI"), 2: ("32xQ14xHH", "I4xQ16xQ8xQ")}


def read_build_id(read: Callable[[int, int], bytes]) -> bytes | None:
    """`read(size, offset)` gives the file's bytes. None if it is not ELF or has no build ID."""
    head = read(64, 0)
    if len(head) < 52 or not head.startswith(b"\x7fELF") or head[4] not in _LAYOUTS:
        return None
    order = "<" if head[5] == 1 else ">"
    header, segment = (struct.Struct(order + layout) for layout in _LAYOUTS[head[4]])
    try:
        table_offset, entry_size, count = header.unpack_from(head)
        table = read(min(entry_size * count, _MAX_NOTE_BYTES), table_offset)
        for index in range(min(count, 256)):
            kind, offset, size, align = segment.unpack_from(table, index * entry_size)
            if kind == _PT_NOTE:
                notes = read(min(size, _MAX_NOTE_BYTES), offset)
                if found := find_note(notes, order, 8 if align == 8 else 4):
                    return found
    except (struct.error, OverflowError):
        pass
    return None


def find_note(notes: bytes, order: str, align: int) -> bytes | None:
    position = 0
    while position + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from(order + "III", notes, position)
        start = -(-(position + 12 + name_size) // align) * align
        if kind == _NT_GNU_BUILD_ID and notes[position + 12 : position + 16] == b"GNU\0":
            return notes[start : start + size]
        position = -(-(start + size) // align) * align
    return None
