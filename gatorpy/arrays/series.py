"""Differences and running sums of rows, kept apart by key and carried from batch to batch."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array


class Series:
    """Use one for `rises` or for `totals`. Each key's rows come in order, and it starts at 0."""

    def __init__(self, width: int) -> None:
        self._numbers = Numbering()
        self._last: Array = np.zeros((0, width), np.int64)

    def rises(self, keys: Array, totals: Array) -> tuple[Array, Array]:
        """Returns each row less the one before it, and whether it is its key's first."""
        numbers, order, starts, firsts = self._sorted(keys)
        totals = totals[order]
        before = np.roll(totals, 1, axis=0)
        before[starts] = self._last[numbers[starts]]
        self._last[numbers[starts]] = totals[np.roll(starts, -1) - 1]
        rises, is_first = np.empty_like(totals), np.zeros(len(keys), bool)
        rises[order], is_first[firsts] = totals - before, True
        return rises, is_first

    def totals(self, keys: Array, rises: Array) -> Array:
        numbers, order, starts, _ = self._sorted(keys)
        sums = np.cumsum(rises[order], axis=0)
        bases = self._last[numbers[starts]] - (sums - rises[order])[starts]
        sums += np.repeat(bases, np.diff(starts, append=len(keys)), axis=0)
        self._last[numbers[starts]] = sums[np.roll(starts, -1) - 1]
        totals = np.empty_like(sums)
        totals[order] = sums
        return totals

    def _sorted(self, keys: Array) -> tuple[Array, Array, Array, Array]:
        """Returns the keys' numbers in order, that order, where each begins, and the new ones."""
        numbers, firsts = self._numbers.add(keys)
        if len(self._numbers) > len(self._last):
            room = np.zeros((len(self._numbers), self._last.shape[1]), np.int64)
            self._last = np.concatenate((self._last, room))
        order = np.argsort(numbers, kind="stable")
        numbers = numbers[order]
        return numbers, order, np.flatnonzero(np.diff(numbers, prepend=-1)), firsts
