"""Gives each sample its stack, and does no work twice for samples that repeat one another."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.code.chains import Chains
from gatorpy.analysis.code.kernel_frames import without_switching
from gatorpy.analysis.code.leaves import Leaves
from gatorpy.analysis.code.lookup import Lookup
from gatorpy.analysis.code.seen_chains import SeenChains
from gatorpy.analysis.code.seen_walks import UNSEEN, SeenWalks
from gatorpy.analysis.code.spaces import Atlas
from gatorpy.analysis.code.stacks import Stacks
from gatorpy.analysis.ordering import Block
from gatorpy.analysis.table import Table
from gatorpy.analysis.tasks import Tasks
from gatorpy.formats.records import Array

_MOST_KEPT = 1 << 22  # processes come and go, and each has chains of its own
_LEAF = ["ip", "in_kernel", "space"]


class Stacker:
    """Samples have their records' fields, and space and in_kernel. Those that are not `wanted`
    keep only their leaf."""

    def __init__(self, tasks: Tasks, chains: Chains, stacks: Stacks, lookup: Lookup) -> None:
        self._tasks, self._chains, self._stacks, self._lookup = tasks, chains, stacks, lookup
        self.forget()

    def forget(self) -> None:
        """Before stacks get new ids."""
        self._seen_chains, self._seen_walks = SeenChains(), SeenWalks()
        self._leaves = Leaves(self._chains, self._stacks)

    def stacks(self, block: Block, samples: Table, wanted: Array) -> Array:
        if len(self._seen_chains) + len(self._seen_walks) + len(self._leaves) > _MOST_KEPT:
            self.forget()
        atlas = Atlas(self._tasks.spaces, samples.space)
        if not (self._chains.are_repeatable and wanted.any()):
            words, chains, _ = self._chains.build(block, samples, wanted, atlas)
            return self._interned(words, Table(**chains, **samples[_LEAF]), atlas)
        spaces = self._tasks.spaces
        leaves = self._leaves.of(samples, wanted, spaces, atlas)
        starts = self._chains.starts(block, Table(**samples, way=leaves.way), wanted, spaces)
        stacks = self._seen_walks.recall(starts)
        known = np.flatnonzero(stacks != UNSEEN)
        stacks[known] = self._stacks.with_leaves(stacks[known], leaves.frame[known])
        if len(rows := np.flatnonzero(stacks == UNSEEN)):
            samples = samples[rows]
            words, chains, read = self._chains.build(block, samples, wanted[rows], atlas)
            stacks[rows] = self._interned(words, Table(**chains, **samples[_LEAF]), atlas)
            self._seen_walks.remember(starts, rows, read, stacks[rows])
        return stacks

    def spell(
        self, block: Block, samples: Table, wanted: Array, are_sleeps: bool
    ) -> tuple[Array, Table]:
        """Words, and each sample's stack, and its chain_start and chain_length in them."""
        atlas = Atlas(self._tasks.spaces, samples.space)
        words, chains, _ = self._chains.build(block, samples, wanted, atlas)
        chains = Table(**chains, **samples[_LEAF])
        repeats, firsts = SeenChains().meet(words, chains, self._tasks.spaces)
        words, chains = self._chains.skips.mark(words, chains[firsts], atlas)
        if are_sleeps:
            words, chains = without_switching(words, chains, self._lookup)
        stacks = self._stacks.intern(words, chains, atlas)
        return words, Table(**chains[["chain_start", "chain_length"]], stack=stacks)[repeats]

    def _interned(self, words: Array, chains: Table, atlas: Atlas) -> Array:
        repeats, firsts = self._seen_chains.meet(words, chains, self._tasks.spaces)
        words, chains = self._chains.skips.mark(words, chains[firsts], atlas)
        return self._seen_chains.stacks(repeats, self._stacks.intern(words, chains, atlas))
