"""An ELF file's .gnu_debuglink, with no ELF library, since the recorder reads it."""

from __future__ import annotations

import struct
from collections.abc import Callable

_NAME = b".gnu_debuglink\0"
_MAX_TABLE_BYTES = 1 << 20
# By ELF class: where the section headers are, and the name, offset and size of each.
_LAYOUTS = {1: ("32xI10xHHH", "I12xII"), 2: ("40xQ10xHHH", "I20xQQ")}


def read_debug_link(read: Callable[[int, int], bytes]) -> tuple[bytes, int] | None:
    """The debug file's name and its CRC-32. `read(size, offset)` gives the file's bytes."""
    head = read(64, 0)
    if len(head) < 52 or not head.startswith(b"\x7fELF") or head[4] not in _LAYOUTS:
        return None
    order = "<" if head[5] == 1 else ">"
    header, section = (struct.Struct(order + layout) for layout in _LAYOUTS[head[4]])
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
