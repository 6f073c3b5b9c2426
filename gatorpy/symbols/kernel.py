"""The kernel's function names, from the kallsyms that a capture holds."""

from __future__ import annotations

import re

import numpy as np

from gatorpy.formats.records import Array
from gatorpy.formats.text import decode_name
from gatorpy.symbols.demangle import demangle
from gatorpy.symbols.table import find_ranges, first_at_each_address

KERNEL = "[kernel]"
# A module's symbols can include ARM's marks for code and data, and the assembler's own labels.
_LINE = re.compile(rb"^([0-9a-f]{1,16}) (\w) (?!\$|\.L)(\S+)(?:\t(\S+))?", re.MULTILINE)
_END_OF_CODE = (b"_etext", b"_einittext", b"__exittext_end")
_START_OF_CODE = (b"_text", b"_stext", b"_sinittext")
# kallsyms gives no sizes. A symbol runs to the next, but no function is longer than this.
_LONGEST_FUNCTION = np.uint64(128 << 10)


class KernelSymbols:
    def __init__(self, kallsyms: bytes, modules: dict[str, tuple[int, int]]) -> None:
        lines = _LINE.findall(kallsyms)
        addresses = np.array([int(line[0], 16) for line in lines], np.uint64)
        is_border = np.array([_is_border(line[2]) for line in lines], bool)
        is_local = np.array([line[1] != b"T" for line in lines], bool)
        best = first_at_each_address(addresses, is_border, is_local)
        best = best[addresses[best] > 0]
        self._lines = [lines[index] for index in best.tolist()]
        self._starts = addresses[best]
        self._modules = modules

    def names(self, addresses: Array) -> list[tuple[str, str]]:
        """The function and binary of each address."""
        found = find_ranges(self._starts, self._starts + _LONGEST_FUNCTION, addresses)
        return list(map(self._name, found.tolist(), addresses.tolist()))

    def _name(self, index: int, address: int) -> tuple[str, str]:
        if index < 0 or self._lines[index][2] in _END_OF_CODE:
            return KERNEL, KERNEL
        _, _, name, module = self._lines[index]
        binary = decode_name(module) or KERNEL
        start, size = self._modules.get(binary.strip("[]"), (0, 0))
        if module and start and not start <= address < start + size:
            return KERNEL, KERNEL
        return demangle(decode_name(name)), binary


def _is_border(name: bytes) -> bool:
    """A linker's label for a section, which shares its address with a real function."""
    return name in _START_OF_CODE or name.endswith((b"_text_start", b"_text_end", b"_etext"))
