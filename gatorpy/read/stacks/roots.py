"""Gives all of a thread's stacks one root, however far each was followed into the start-up code.

The C library's code that calls `main`, or a thread's function, seldom keeps a frame pointer. So
the kernel's chain ends in it, while unwinding goes on to `_start`. Where whole stacks are unwound,
a chain gets the rest from one of those, and so does a walk whose copy ends in that code. Where only
the top is unwound, the walk is cut back to the chain's.
"""

from __future__ import annotations

import re

import numpy as np

from gatorpy.arrays.hashes import hash_runs
from gatorpy.arrays.table import Array, among, groups
from gatorpy.read.spaces import Atlas
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.symbols.unwind.walk import Ending, Link, Unwinder, Walks

_U = np.uint64
_STARTERS = re.compile(
    r"main|_?start|call_init|\w*_start_(call_)?main(_impl|_stage2)?"
    r"|start_thread|thread_start|__pthread_start|(__GI_)?_*clone3?|__start_context"
)
_MOST_ABOVE = 3  # frames above main
_MOST_KEPT = 1 << 14
_Tail = tuple[tuple[int, int, int], ...]  # each frame's address, binary and offset


class Roots:
    def __init__(self, family: str, unwinder: Unwinder, lookup: Lookup) -> None:
        self._family, self._unwinder, self._lookup = family, unwinder, lookup
        self._tails: dict[int, set[_Tail]] = {}  # by the return address below them

    def are_starters(self, binaries: Array, offsets: Array, may_be_unnamed: Array) -> Array:
        """Whether each call is in start-up code. A call is given by its last byte."""
        found = np.zeros(len(binaries), bool)
        for binary, indices in groups(binaries):
            distinct, repeats = np.unique(offsets[indices], return_inverse=True)
            names = self._lookup.names(binary, distinct)
            named = np.array([bool(name and _STARTERS.fullmatch(name)) for name in names])
            unnamed = np.array([not name for name in names])
            unnamed[unnamed] = self._unwinder.look_like_starters(
                self._family, binary, distinct[unnamed]
            )
            found[indices] = named[repeats] | (unnamed[repeats] & may_be_unnamed[indices])
        return found

    def surplus(self, walks: Walks, spaces: Array, atlas: Atlas) -> Array:
        """How many frames each walk has above the one in which the kernel's chain would end, or -1
        if it has not got that far."""
        extra, ends = np.full(len(spaces), -1), np.cumsum(walks.lengths) - 1
        for count in range(_MOST_ABOVE + 1):
            rows = np.flatnonzero(walks.lengths > count)
            is_interrupted = walks.interrupted[ends[rows] - count]
            addresses = walks.addresses[ends[rows] - count] - (~is_interrupted).astype(_U)
            binaries, offsets = atlas.locate(spaces[rows], addresses)
            links = self._unwinder.links(self._family, binaries, offsets, is_interrupted)
            some = np.flatnonzero(links == Link.BROKEN)
            starts = self.are_starters(binaries[some], offsets[some], ~is_interrupted[some])
            extra[rows[some[starts]]] = count
        return extra

    def learn(self, walks: Walks, spaces: Array, atlas: Atlas) -> None:
        rows = np.flatnonzero(walks.endings == Ending.ROOT)
        ends, counts = (
            np.cumsum(walks.lengths)[rows],
            np.minimum(walks.lengths[rows], _MOST_ABOVE + 1),
        )
        firsts = np.unique(hash_runs(walks.addresses, ends - counts, counts), return_index=True)[1]
        if len(self._tails) > _MOST_KEPT:
            self._tails.clear()
        for row, end, count in zip(rows[firsts], ends[firsts], counts[firsts], strict=True):
            addresses = walks.addresses[end - count : end].tolist()
            if any(address not in self._tails for address in addresses[1:-1] or addresses[:1]):
                placed = _placed(addresses, int(spaces[row]), atlas)
                for place, address in enumerate(addresses[:-1]):
                    self._tails.setdefault(address, set()).add(placed[place + 1 :])

    def ended_in_starters(self, walks: Walks, is_cut: Array, spaces: Array, atlas: Atlas) -> Array:
        """Returns the rows of the cut walks that had got as far as the start-up code."""
        rows = np.flatnonzero(is_cut & (walks.lengths > 0))
        lasts = np.cumsum(walks.lengths)[rows] - 1
        is_likely = ~walks.interrupted[lasts] & ~walks.guessed[lasts]
        is_likely &= among(walks.addresses[lasts], np.array(list(self._tails), _U))
        rows, lasts = rows[is_likely], lasts[is_likely]
        binaries, offsets = atlas.locate(spaces[rows], walks.addresses[lasts] - _U(1))
        return np.asarray(rows[self.are_starters(binaries, offsets, np.zeros(len(rows), bool))])

    def tails(self, addresses: Array, spaces: Array, atlas: Atlas) -> tuple[Array, Array]:
        """Returns the callers of these calls in start-up code, end to end; and each one's count."""
        pairs = list(zip(addresses.tolist(), spaces.tolist(), strict=True))
        known = {pair: self._above(*pair, atlas) for pair in set(pairs)}
        tails = [known[pair] for pair in pairs]
        words = np.array([address for tail in tails for address in tail], _U)
        return words, np.array(list(map(len, tails)), np.int64)

    def _above(self, address: int, space: int, atlas: Atlas) -> list[int]:
        """The callers that were seen, if that space has the same code there."""
        for tail in self._tails.get(address, ()):
            addresses = [frame[0] for frame in tail]
            if _placed(addresses, space, atlas) == tail:
                return addresses
        return []


def _placed(addresses: list[int], space: int, atlas: Atlas) -> _Tail:
    found = atlas.locate(np.full(len(addresses), space), np.array(addresses, _U) - _U(1))
    return tuple(zip(addresses, *(column.tolist() for column in found), strict=True))
