"""The bodies of x86-64's vDSO functions, where all that is exported is a jump to each."""

from __future__ import annotations

import re
import struct
from collections import Counter

from gatorpy.formats.records import Array
from gatorpy.symbols.elf import X86_64, Elf

# endbr64, a frame that is made and dropped, and a long or short jump
_ONLY_A_JUMP = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?(?:\x55\x48\x89\xe5\x5d)?(?:\xe9(....)|\xeb(.))", re.DOTALL
)
_LONGEST_JUMP = 14
_MOST_FUNCTIONS = 1000
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # version 1, with 32-bit entries relative to its own start


def with_bodies(elf: Elf, functions: Array) -> Array:
    """Each such symbol again, over the code that it jumps to, as far as its unwind entry goes."""
    sizes = _unwound_ranges(elf) if elf.machine == X86_64 else {}
    ranges = functions[["start", "size"]][:_MOST_FUNCTIONS].tolist()
    targets = {}
    for start, size in set(ranges):
        if size <= _LONGEST_JUMP and (jump := _ONLY_A_JUMP.fullmatch(elf.loaded(start, size))):
            target = start + size + int.from_bytes(jump[1] or jump[2], "little", signed=True)
            if target in sizes and not any(at <= target < at + length for at, length in ranges):
                targets[start] = target
    callers = Counter(targets.values())  # a body that two functions share is neither's
    jumps = [at for at, (start, _) in enumerate(ranges) if callers[targets.get(start, -1)] == 1]
    result: Array = functions[[*range(len(functions)), *jumps]]
    for body in result[len(functions) :]:
        target = targets[int(body["start"])]
        body["start"], body["size"] = target, sizes[target]
    return result


def _unwound_ranges(elf: Elf) -> dict[int, int]:
    section = elf.section(".eh_frame_hdr")
    index = elf.contents(section) if section else b""
    if not section or not index.startswith(_USUAL_INDEX):
        return {}
    sizes = {}
    count = min((len(index) - 12) // 8, _MOST_FUNCTIONS)
    for start, entry in struct.iter_unpack("<ii", index[12:][: 8 * count]):
        fields = elf.loaded(section.address + entry + 8, 8)
        relative, size = struct.unpack("<iI", fields.ljust(8, b"\0"))
        # That the entry gives the same start shows that it too has the usual encoding.
        if size and entry + 8 + relative == start and 0 < section.address + start < 1 << 63:
            sizes[section.address + start] = size
    return sizes
