"""A linker that discards a function leaves its DWARF, moved to address 0. A long one then lies over
real code, and readers of DWARF give that code the discarded function's lines."""

from __future__ import annotations

import struct

import numpy as np

from gatorpy.symbols.elf import Elf
from gatorpy.symbols.files import Damaged, read

_LONG_FORM = 0xFFFF_FFFF
_SET_ADDRESS = 2  # an extended opcode of a line program
_FAR_AWAY = 0xF000_0000  # past any code, with room left for the function's length


def without_discarded_lines(elf: Elf) -> bytes | None:
    """The file with those functions' lines moved out of the way. None if it has none."""
    section, word = elf.section(".debug_line"), elf.word_bytes
    if not section or section.name != ".debug_line":
        return None
    opcode, lines = bytes([0, 1 + word, _SET_ADDRESS]), elf.contents(section)
    moved = lines.replace(opcode + bytes(word), opcode + _FAR_AWAY.to_bytes(word, elf.byte_order))
    if moved == lines:
        return None
    # The section may be compressed, so its header is pointed at a plain copy after the file's end.
    image = bytearray(read(elf.source, 0, elf.source.size))
    fields = f"{'<' if elf.byte_order == 'little' else '>'}4{'Q' if word == 8 else 'I'}"
    struct.pack_into(fields, image, elf.header_offset(section) + 8, 0, 0, len(image), len(moved))
    return bytes(image + moved)


def discarded_end(elf: Elf) -> int:
    """Returns the end of the longest discarded range, by .debug_aranges. 0 if none is known."""
    try:
        section = elf.section(".debug_aranges")
        data = elf.contents(section) if section else b""
    except (OSError, Damaged):
        return 0
    word = np.dtype(f"{'<' if elf.byte_order == 'little' else '>'}u{elf.word_bytes}")
    pair_bytes = 2 * elf.word_bytes
    lists, position = [], 0
    # Each unit has a length, a header that is padded to 16 bytes, and pairs of address and size.
    while (
        12 <= (length := int.from_bytes(data[position : position + 4], elf.byte_order)) < _LONG_FORM
    ):
        pairs = data[position + 16 : position + 4 + length]
        lists.append(pairs[: len(pairs) // pair_bytes * pair_bytes])
        position += 4 + length
    starts, sizes = np.frombuffer(b"".join(lists), word).reshape(-1, 2).T
    return int(sizes[starts <= 1].max(initial=0))
