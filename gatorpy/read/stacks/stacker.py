"""Gives each sample its stack, and does no work twice for samples that repeat one another."""

from __future__ import annotations

from array import array

import numpy as np

from gatorpy.arrays.hashes import hash_runs, mix
from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array, Table, distinct, groups, ranked
from gatorpy.read.ordering import Block
from gatorpy.read.spaces import KERNEL, Atlas, Space, editions
from gatorpy.read.stacks.chains import Chains, leaf_words
from gatorpy.read.stacks.kernel_frames import without_switching
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.stacks.stacks import Stacks
from gatorpy.read.stacks.walk_cache import UNSEEN, SeenWalks
from gatorpy.read.tasks import Tasks

_MOST_KEPT = 1 << 22  # processes come and go, and each has chains of its own
_MANY_NEW = 5000
_LEAF = ["ip", "in_kernel", "space"]
_U = np.uint64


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


class Leaves:
    def __init__(self, chains: Chains, stacks: Stacks) -> None:
        self._chains, self._stacks = chains, stacks
        self._places = Numbering()
        self._frames, self._ways = array("q"), array("q")  # by place

    def __len__(self) -> int:
        return len(self._places)

    def of(self, samples: Table, wanted: Array, spaces: list[Space], atlas: Atlas) -> Table:
        """Returns each sample's leaf `frame`, and its `way` from `Chains.ways`, or else 0."""
        abis = np.minimum(samples.user_abi, 2) * (wanted & ~samples.in_kernel)
        shapes = (abis << 1 | samples.in_kernel).astype(_U)
        places, new = self._places.add(
            mix(mix(editions(spaces)[samples.space] + shapes) + samples.ip)
        )
        if len(new):
            binaries, offsets = atlas.locate(samples.space[new], samples.ip[new])
            self._ways.frombytes(self._chains.ways(abis[new], binaries, offsets).tobytes())
            in_kernel = samples.in_kernel[new]
            binaries[in_kernel], offsets[in_kernel] = KERNEL, samples.ip[new[in_kernel]]
            frames = self._stacks.intern_frames(binaries, offsets, np.zeros(len(new), bool))
            self._frames.frombytes(frames.tobytes())
        return Table(
            frame=np.frombuffer(self._frames, np.int64).take(places),
            way=np.frombuffer(self._ways, np.int64).take(places),
        )


class Stacker:
    """Samples have their records' fields, and space and in_kernel. Those that are not `wanted`
    keep only their leaf."""

    def __init__(self, tasks: Tasks, chains: Chains, stacks: Stacks, lookup: Lookup) -> None:
        self._tasks, self._chains, self._stacks, self._lookup = tasks, chains, stacks, lookup
        self.forget()

    def forget(self) -> None:
        """Drops the cached stack ids. Call it before stacks are renumbered."""
        self._seen_chains, self._seen_walks = SeenChains(), SeenWalks()
        self._leaves = Leaves(self._chains, self._stacks)

    def stacks(self, block: Block, samples: Table, wanted: Array) -> Array:
        if len(self._seen_chains) + len(self._seen_walks) + len(self._leaves) > _MOST_KEPT:
            self.forget()
        atlas = Atlas(self._tasks.spaces, samples.space)
        if not (self._chains.are_repeatable and wanted.any()):
            words, chains, _ = self._chains.build(block, samples, wanted, atlas)
            chains = Table(**chains, **samples[_LEAF])
            if not chains.chain_length.any():
                return self._interned(words, chains, atlas)
            leaves = self._leaves.of(samples, np.zeros_like(wanted), self._tasks.spaces, atlas)
            return self._on_trunks(words, chains, leaves.frame, atlas)
        spaces = self._tasks.spaces
        leaves = self._leaves.of(samples, wanted, spaces, atlas)
        starts = self._chains.starts(block, Table(**samples, way=leaves.way), wanted, spaces)

        def unwind(rows: Array) -> Array:
            some = samples[rows]
            words, chains, read = self._chains.build(block, some, wanted[rows], atlas)
            found = self._interned(words, Table(**chains, **some[_LEAF]), atlas)
            self._seen_walks.remember(starts, rows, read, found)
            return found

        stacks = self._seen_walks.recall(starts)
        if len(rows := np.flatnonzero(stacks == UNSEEN)) > _MANY_NEW:
            firsts = Numbering().add(starts.keys[rows])[1]
            if 2 * len(firsts) < len(rows):  # most repeat one another, so unwind one of each first
                unwind(rows[np.sort(firsts)])
                stacks = self._seen_walks.recall(starts)
        known = np.flatnonzero(stacks != UNSEEN)
        stacks[known] = self._stacks.with_leaves(stacks[known], leaves.frame[known])
        if len(rows := np.flatnonzero(stacks == UNSEEN)):
            stacks[rows] = unwind(rows)
        return stacks

    def with_chains(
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

    def dated(self, stacks: Array, times_ns: Array) -> Array:
        """Gives frames at an address that a JIT has reused the code that was there at the time."""
        interned, (kinds, kind_of) = self._stacks, ranked(stacks)
        frames, lengths = interned.frames_of(kinds)
        places = interned.places_of(known := distinct(frames))
        reused: dict[int, tuple[int, int]] = {}  # by frame: its binary and address
        for binary, rows in groups(places.binary):
            if (jit := self._lookup.own_jit_map(binary)) and jit.is_dated:
                for row in rows[jit.are_reused(places.offset[rows])].tolist():
                    reused[int(known[row])] = binary, int(places.offset[row])
        if not reused:
            return stacks
        has_one = np.logical_or.reduceat(
            np.isin(frames, list(reused)), np.cumsum(lengths) - lengths
        )
        chosen = np.flatnonzero(has_one[kind_of])

        def replace(frames: Array, owners: Array) -> Array:
            some = np.flatnonzero(np.isin(frames, list(reused)))
            new = interned.places_of(frames[some])
            for frame, rows in groups(frames[some]):
                binary, address = reused[frame]
                if jit := self._lookup.own_jit_map(binary):
                    new.offset[rows] = jit.dated(address, times_ns[chosen[owners[some[rows]]]])
            frames[some] = interned.intern_frames(new.binary, new.offset, new.guessed)
            return frames

        stacks[chosen] = interned.with_frames(stacks[chosen], replace)
        return stacks

    def _on_trunks(self, words: Array, chains: Table, leaves: Array, atlas: Atlas) -> Array:
        """Most chains differ only in their leaf, so one of each set is resolved for them all."""
        stacks, skipped = self._stacks, leaf_words(words, chains, chains.chain_length)
        binaries = stacks.binaries_of(leaves)  # since an interpreter's leaves are not shown
        trunks = chains.replace(
            chain_start=chains.chain_start + skipped,
            chain_length=chains.chain_length - skipped,
            ip=mix(4 * binaries + skipped),
        )
        found = self._interned(words, chains, atlas, known_by=trunks)
        theirs = stacks.leaves_of(found)
        return stacks.with_leaves(
            found, np.where(stacks.binaries_of(theirs) == binaries, leaves, theirs)
        )

    def _interned(
        self, words: Array, chains: Table, atlas: Atlas, known_by: Table | None = None
    ) -> Array:
        known_by = chains if known_by is None else known_by
        repeats, firsts = self._seen_chains.meet(words, known_by, self._tasks.spaces)
        words, chains = self._chains.skips.mark(words, chains[firsts], atlas)
        return self._seen_chains.stacks(repeats, self._stacks.intern(words, chains, atlas))
