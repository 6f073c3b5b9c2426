"""The stack of each chain that has been met, since most samples repeat another's very addresses."""

from __future__ import annotations

from array import array

import numpy as np

from gatorpy.analysis.code.hashes import hash_runs, mix
from gatorpy.analysis.code.spaces import Space, editions
from gatorpy.analysis.table import Table
from gatorpy.formats.records import Array
from gatorpy.symbols.numbering import Numbering


class SeenChains:
    """Numbers the chains. Whoever is told of new ones gives their stacks before asking again."""

    def __init__(self) -> None:
        self._numbers = Numbering()
        self._stacks = array("q")

    def __len__(self) -> int:
        return len(self._numbers)

    def meet(self, words: Array, chains: Table, spaces: list[Space]) -> tuple[Array, Array]:
        """The number of each, and where each new one first stands. `chains` has all the columns
        that `Skips.mark` and `Stacks.intern` read."""
        shape = chains.unchecked_start << 32 | chains.unchecked_length << 2
        shape |= chains.is_native << 1 | chains.in_kernel
        keys = mix(chains.ip + mix(editions(spaces)[chains.space] + shape.astype(np.uint64)))
        if chains.chain_length.any():
            keys += hash_runs(words, chains.chain_start, chains.chain_length)
        return self._numbers.add(keys)

    def stacks(self, numbers: Array, of_new: Array) -> Array:
        self._stacks.frombytes(of_new.astype(np.int64).tobytes())
        return np.asarray(np.frombuffer(self._stacks, np.int64)[numbers])
