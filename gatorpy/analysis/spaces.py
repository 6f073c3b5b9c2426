"""A process's executable memory: which binary lies at each address."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from gatorpy.analysis.facts import Facts
from gatorpy.formats.records import Array
from gatorpy.formats.sideband import Mapping
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.table import find_ranges

KERNEL, UNMAPPED, ANONYMOUS = 0, 1, 2
_WORD = 2**64
_MOST_COPIED = 256  # a JIT can map tens of thousands of regions, one by one
# start, end, what to add to an address to get its offset in the binary, and the binary
Region = tuple[int, int, int, int]


class Binaries:
    """Every binary that was mapped, by number. A rebuilt one is another binary."""

    def __init__(self, facts: Facts) -> None:
        self.all = [Binary(b"[kernel]"), Binary(b"[unknown]"), Binary(b"[anon]")]
        self._numbers: dict[Binary, int] = {}
        self._facts = facts

    def region(self, mapping: Mapping) -> Region:
        if mapping.is_file:
            shift = mapping.offset - mapping.start
            versions = self._facts.files.get((mapping.path, mapping.inode), [])
            begun = [binary for since_ns, binary in versions if since_ns <= mapping.time_ns]
            binary = begun[-1] if begun else versions[0][1] if versions else Binary(mapping.path)
        elif mapping.path == b"[vdso]":
            # The capture has the recorder's own, which a process of another word size lacks.
            same = (mapping.start >= 1 << 32) == (self._facts.host["word_bytes"] == 8)
            shift, binary = (
                -mapping.start,
                Binary(b"[vdso]", image=(same and self._facts.vdso) or None),
            )
        else:
            return mapping.start, mapping.end, 0, ANONYMOUS
        if binary not in self._numbers:
            self._numbers[binary] = len(self.all)
            self.all.append(binary)
        return mapping.start, mapping.end, shift % _WORD, self._numbers[binary]


class Space:
    def __init__(self, regions: list[Region] | None = None) -> None:
        self._regions = regions or []  # sorted, and none overlapping

    def copy(self) -> Space:
        return Space(self._regions.copy())

    def with_region(self, region: Region) -> Space:
        """A copy, so that earlier samples keep what they saw. Only a large space is changed in
        place, and only if no address that it knows changes meaning."""
        start, end, *meaning = region
        first = bisect_right(self._regions, start, key=lambda known: known[1])
        last = bisect_left(self._regions, end, key=lambda known: known[0])
        overlapped = self._regions[first:last]
        agrees = all(list(known[2:]) == meaning for known in overlapped)
        space = self if agrees and len(self._regions) > _MOST_COPIED else self.copy()
        pieces = [region]
        if overlapped and overlapped[0][0] < start:
            pieces.insert(0, (overlapped[0][0], start, *overlapped[0][2:]))
        if overlapped and overlapped[-1][1] > end:
            pieces.append((end, *overlapped[-1][1:]))
        if start < end:
            space._regions[first:last] = pieces
        return space

    def locate(self, addresses: Array) -> tuple[Array, Array]:
        """The binary of each address, and its offset there."""
        table = np.array([*self._regions, (0, 0, 0, UNMAPPED)], np.uint64)
        found = find_ranges(table[:-1, 0], table[:-1, 1], addresses)
        offsets = np.where(found >= 0, addresses + table[found, 2], np.uint64(0))
        return table[found, 3].astype(np.int64), offsets
