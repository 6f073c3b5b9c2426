"""A linker that drops a function leaves its DWARF, moved to address 0. A long one then lies over
real code, and every reader of DWARF gives that code the dropped function's lines."""

from __future__ import annotations

import numpy as np

from gatorpy.symbols.elf import Elf
from gatorpy.symbols.files import Damaged

_LONG_FORM = 0xFFFF_FFFF


def ghosts_end(elf: Elf) -> int:
    """Where the longest ends, by .debug_aranges. 0 if there is none, or no way to tell."""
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
