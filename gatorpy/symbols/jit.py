"""Names from a JIT's map, /tmp/perf-PID.map: lines of a start, a size and a name."""

from __future__ import annotations

import re
from array import array

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.text.words import decode_name

_NUMBER = rb"(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+"
_LINE = re.compile(rb"^[ \t]*" + _NUMBER + _NUMBER + rb"([^\s\0][^\n\0]*)$", re.MULTILINE)


class JitSymbols:
    """A JIT may put new code where old code was, and its map does not say when. So an address
    that entries with different names cover has no name."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}  # of each name
        self._entries = array("Q")  # start, end, the name's number
        self._edges: tuple[_Edges, _Edges, list[bytes]] | None = None

    def add(self, lines: bytes) -> None:
        self._edges = None
        for line in _LINE.finditer(lines):
            start, size = int(line[1], 16), int(line[2], 16)
            if size and start + size < 1 << 64:
                number = self._numbers.setdefault(line[3].rstrip(), len(self._numbers))
                self._entries.extend((start, start + size, number))

    def names(self, addresses: Array) -> list[str | None]:
        if not self._edges:
            starts, ends, numbers = np.array(self._entries, np.uint64).reshape(-1, 3).T
            self._edges = _Edges(starts, numbers), _Edges(ends, numbers), list(self._numbers)
        begun, ended, names = self._edges
        addresses = np.asarray(addresses, np.uint64)
        # Over the entries that cover each address. Their numbers agree if they have no variance.
        count, total, squares = begun.sums_up_to(addresses) - ended.sums_up_to(addresses)
        mean = total // np.maximum(count, np.uint64(1))
        agree = (count > 0) & (total == count * mean) & (squares == total * mean)
        return [
            decode_name(names[number]) if is_known else None
            for number, is_known in zip(mean.tolist(), agree.tolist(), strict=True)
        ]


class _Edges:
    """The entries' starts, or their ends, with running sums of 1, the number and its square."""

    def __init__(self, addresses: Array, numbers: Array) -> None:
        order = np.argsort(addresses)
        self._addresses, numbers = addresses[order], numbers[order]
        self._sums = np.zeros((3, len(order) + 1), np.uint64)
        np.cumsum([np.ones_like(numbers), numbers, numbers * numbers], 1, out=self._sums[:, 1:])

    def sums_up_to(self, addresses: Array) -> Array:
        return self._sums[:, np.searchsorted(self._addresses, addresses, side="right")]
