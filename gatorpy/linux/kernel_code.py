"""What names the kernel's own code: kallsyms, modules and the vDSO."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator

from gatorpy.linux.files import read_text
from gatorpy.linux.processes import read_maps

_PIECE_BYTES = 256 << 10
_CODE_SYMBOL = re.compile(rb"^[0-9a-f]+ [tTwW] (?!__pfx_|\$).*\n", re.MULTILINE)


def kallsyms_visible() -> bool:
    """Where addresses are hidden, the file is there, and full of zeros."""
    try:
        with open("/proc/kallsyms", "rb") as file:
            # Per-CPU offsets come first on x86, and the first of those is truly zero.
            return any(line.split()[0].strip(b"0") for line in file.readlines(4096))
    except OSError:
        return False


def read_kallsyms() -> Iterator[bytes]:
    """The lines for code, in pieces small enough that no step holds the GIL for long."""
    with open("/proc/kallsyms", "rb") as file:
        while piece := file.read(_PIECE_BYTES) + file.readline():
            yield b"".join(_CODE_SYMBOL.findall(piece))


def read_modules() -> list[tuple[str, int, int]]:
    """Each module's name, address and size."""
    rows = (line.split() for line in read_text("/proc/modules").splitlines())
    return [(row[0], int(row[5], 16), int(row[1])) for row in rows if len(row) > 5]


def read_vdso() -> bytes:
    """Ours, which is every process's that has the same word size."""
    for mapping in read_maps(int(os.readlink("/proc/self")), 0):
        if mapping.path == b"[vdso]":
            return ctypes.string_at(mapping.start, mapping.end - mapping.start)
    return b""
