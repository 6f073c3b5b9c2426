"""The count, median, 99th percentile and worst of lengths of time, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array, Sums, Table, groups, joined
from gatorpy.model.rows import Lengths

_RATIO = 1.02  # of a bucket's bounds, so that its middle is within 1% of all that it holds
_BUCKETS = 1 << 12


class Distribution(NamedTuple):
    number: int
    total_ns: int
    median_ns: int
    p99_ns: int
    worst: dict[str, int]  # its columns

    def fields(self, origin_ns: int | None) -> Lengths:
        return {
            "count": self.number,
            "total_s": self.total_ns / 1e9,
            "median_s": self.median_ns / 1e9,
            "p99_s": self.p99_ns / 1e9,
            "max_s": self.worst["length_ns"] / 1e9,
            "max_start_s": (self.worst["start_ns"] - (origin_ns or 0)) / 1e9,
        }


class Distributions:
    def __init__(self) -> None:
        self._cells: Array = np.zeros(0, np.int64)  # of a key and a bucket
        self._counts: Array = np.zeros(0, np.int64)
        self._totals_ns = Sums()
        self.worst: Table | None = None  # of each key, in order

    @property
    def keys(self) -> Array:
        return np.zeros(0, np.int64) if self.worst is None else self.worst.key

    def add(self, spans: Table) -> None:
        """`spans` has `key`, a small whole number; `start_ns` and `length_ns`; and any columns that
        are wanted of the worst."""
        if not len(spans):
            return
        buckets = (np.log(spans.length_ns.clip(min=1)) / math.log(_RATIO)).astype(np.int64)
        cells = np.append(self._cells, spans.key * _BUCKETS + buckets)
        self._cells, repeats = np.unique(cells, return_inverse=True)
        counts = np.append(self._counts, np.ones(len(spans), np.int64))
        self._counts = np.bincount(repeats, counts).astype(np.int64)
        self._totals_ns.add(spans.key, spans.length_ns)
        worst = spans if self.worst is None else joined([self.worst, spans])
        worst = worst[np.lexsort((-worst.length_ns, worst.key))]
        self.worst = worst[np.diff(worst.key, prepend=-1) != 0]

    def summaries(self, owners: Array | None = None) -> Iterator[tuple[int, Distribution]]:
        """Yields one for each key; or for each owner, if `owners` has one for each of `keys`."""
        if self.worst is None:
            return
        keys = self.worst.key
        owners = keys if owners is None else owners
        worsts, totals_ns = dict(groups(owners)), self._totals_ns.first(int(keys[-1]) + 1)
        for owner, indices in groups(owners[keys.searchsorted(self._cells // _BUCKETS)]):
            indices = indices[np.argsort(self._cells[indices] % _BUCKETS)]
            so_far, worst = np.cumsum(self._counts[indices]), self.worst[worsts[owner]]
            count, first = int(so_far[-1]), np.lexsort((worst.start_ns, -worst.length_ns))[0]
            worst_ns, quantiles_ns = int(worst.length_ns[first]), []
            for percent in (50, 99):
                rank = -(-count * percent // 100)
                bucket = int(self._cells[indices[np.searchsorted(so_far, rank)]]) % _BUCKETS
                middle_ns = min(round(_RATIO ** (bucket + 0.5)), worst_ns)
                quantiles_ns.append(worst_ns if rank == count else middle_ns)
            median_ns, p99_ns = quantiles_ns
            columns = {name: int(worst[name][first]) for name in worst}
            total_ns = int(totals_ns[worst.key].sum())
            yield owner, Distribution(count, total_ns, median_ns, p99_ns, columns)
