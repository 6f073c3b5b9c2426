"""Whether 32-bit ARM code is Thumb. A sample does not say, nor does a stripped file."""

from __future__ import annotations

import struct
from itertools import dropwhile

from gatorpy.symbols.unwind.code import Code, read_before

_WORDS = 12  # looked at on each side
_MAX_TRANSFERS = 64  # VFP loads and stores that are looked past, as in an unrolled loop
_FADE = 0.85  # for each word of distance, since the next function may be of the other kind
_ENOUGH = 4.0
_ARM_CALL, _THUMB_CALL = b"\0\0\0\xef", b"\0\xdf"  # svc
_VFP_MASK, _VFP_TRANSFER = 0xFF00_0E00, 0xED00_0A00
_WIDE_THUMB = 0xE800  # from here up, a half-word begins a 32-bit instruction
_RUNS = [[condition] * 4 for condition in (1, 2, 3)]  # as hand-written ARM code has them
# How much a word's top byte speaks for Thumb. In ARM code it starts with the condition, which is
# mostly 0xE for "always". In Thumb it starts an instruction, or the second half of one.
_EVIDENCE = (
    dict.fromkeys(range(256), 1.0)
    | dict.fromkeys((*range(0x20), 0xE8, 0xE9, 0xEA, 0xEB, 0xEC, 0xED, 0xEE, 0xF2, 0xF3), 0.0)
    | dict.fromkeys(b"\x44\x46\x47\x4b\x60\x68\xb0\xb5\xbd\xbf\xd0\xd1\xe7\xf0\xf7\xf8", 3.0)
    | dict.fromkeys(b"\x0a\x1a\x2a\x3a\x14\x15\xe0\xf4\xf5", -1.0)
    | dict.fromkeys(b"\xe1\xe2\xe3\xe4\xe5", -4.0)
)


def looks_like_thumb(code: Code, address: int) -> bool | None:
    """Guesses whether code is Thumb. None if the evidence is weak, as between two kinds."""
    if address % 4:
        return True
    if (start := code.function_start(address)) is not None:
        return bool(start & 1)
    before = read_before(code, address, 4 * _WORDS)
    if before.endswith((_ARM_CALL, _THUMB_CALL)):
        return before.endswith(_THUMB_CALL)
    # The word at the address is surely code of the right kind, and the one before may not be.
    earlier = struct.unpack(f"<{_WORDS}I", before)[::-1]
    # memcpy is mostly VFP loads and stores, which are the same in Thumb with their halves swapped.
    # Read as Thumb, though, the address would lie in the middle of one.
    if _is_transfer(earlier[0]) and earlier[0] & 0xFFFF < _WIDE_THUMB:
        return False
    after = code.read(address, 4 * (_MAX_TRANSFERS + _WORDS))
    later = dropwhile(_is_transfer, struct.unpack_from(f"<{len(after) // 4}I", after))
    total = _weigh(tuple(later)[:_WORDS]) + _weigh(earlier) / 2
    return total > 0 if abs(total) >= _ENOUGH else None


def _is_transfer(word: int) -> bool:
    return word & _VFP_MASK == _VFP_TRANSFER


def _weigh(words: tuple[int, ...]) -> float:
    total = 0.0
    for n, word in enumerate(words):
        evidence = _EVIDENCE[word >> 24]
        if word & 0xE800F800 == 0xE800F000 and ~word >> 16 & 0xFE:
            evidence = 6.0  # a whole call
        elif [later >> 28 for later in words[n : n + 4]] in _RUNS:
            evidence = -2.0
        total += evidence * _FADE**n
    return total
