"""Each sample's call chain in its final form: the kernel's, joined to what unwinding finds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gatorpy.arrays.hashes import hash_runs, mix
from gatorpy.arrays.table import Array, Table, groups, ragged, rows_at
from gatorpy.formats.kernel.perf_abi import Context
from gatorpy.formats.kernel.registers import chain_mask, kernel_family, pc_and_sp_mask
from gatorpy.formats.stream.roles import CallGraph, ChainMark
from gatorpy.read.metadata import MOST_FRAMES, Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.spaces import UNMAPPED, Atlas, Space, editions
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.stacks.python import PythonFrames, Splice
from gatorpy.read.stacks.roots import Roots
from gatorpy.read.stacks.walk_cache import Starts
from gatorpy.symbols.unwind.threads import Footprints
from gatorpy.symbols.unwind.walk import (
    Ending,
    Link,
    Method,
    Threads,
    Unwinder,
    Walks,
    strip_authentication,
)

_U = np.uint64
# A chain is these runs of words, one after another. Any of them can be empty.
_KERNEL, _WALKED, _TAIL, _GAP, _CALLERS, _CUT = range(6)
_WARNINGS_KEPT = 100
_LINK_REGISTER = 1 << 30  # of AArch64
_SOME_SP = 1 << 20  # with no copy, a stack pointer serves only to count from


class Skips:
    """Checks the kernel's walk, which skips the caller of a function with no frame pointer."""

    def __init__(self, family: str, unwinder: Unwinder, roots: Roots) -> None:
        self._family, self._unwinder, self._roots = family, unwinder, roots

    def mark(self, words: Array, chains: Table, atlas: Atlas) -> tuple[Array, Table]:
        """Marks where frames are missing, and drops what follows a root or is no address.

        `chains` has space, chain_start and chain_length; `unchecked_start` and `unchecked_length`,
        the part that the kernel's walk gave; and `is_native`, whether tables can be asked about it.
        """
        lengths, counts = chains.chain_length, chains.unchecked_length
        if not counts.any():
            return words, chains
        entries, begins = words[ragged(chains.chain_start, lengths)], np.cumsum(lengths) - lengths
        places = ragged(begins + chains.unchecked_start, counts)
        owners = np.repeat(np.arange(len(chains)), counts)

        def after(flags: Array) -> Array:
            """Whether a flag is set before each place, in its own chain."""
            before = np.cumsum(flags) - flags
            return np.asarray(before > before[(np.cumsum(counts) - counts)[owners]])

        returns = entries[places]
        returns = strip_authentication(returns) if self._family == "aarch64" else returns
        binaries, offsets = atlas.locate(chains.space[owners], returns - _U(1))
        is_true = (binaries != UNMAPPED) & ~after(binaries == UNMAPPED)
        is_last = is_true & ~np.append(is_true[1:] & (owners[1:] == owners[:-1]), False)
        links = np.full(len(places), Link.UNKNOWN)
        asked = np.flatnonzero(is_true & chains.is_native[owners])
        links[asked] = self._unwinder.links(self._family, binaries[asked], offsets[asked])

        # The chain can't go on from a function with no record, and should from one that has one.
        is_broken = (links == Link.BROKEN) | (is_last & (links == Link.KEPT))
        some, is_starter = np.flatnonzero(is_broken), np.zeros(len(places), bool)
        is_starter[some] = self._roots.are_starters(binaries[some], offsets[some], is_last[some])
        is_end = is_starter | (links == Link.ROOT)
        is_true &= ~after(is_end)
        is_kept: Array = np.ones(len(entries), bool)
        is_kept[places] = is_true
        # A chain that fills the kernel's limit ends in a mark already.
        lasts = (begins + lengths - 1).clip(min=0)
        is_marked = (entries[lasts] == _U(ChainMark.CUT))[owners]
        is_kept[lasts[owners[is_true & is_end & is_marked]]] = False

        marked = np.flatnonzero(is_true & is_broken & ~is_end & ~(is_last & is_marked))
        marks = np.where(is_last[marked], _U(ChainMark.CUT), _U(ChainMark.GAP))
        ending = np.flatnonzero(is_true & is_starter)
        tails, tail_lengths = self._roots.tails(
            returns[ending], chains.space[owners[ending]], atlas
        )
        added = np.append(marked, np.repeat(ending, tail_lengths))
        entries = np.insert(entries, places[added] + 1, np.append(marks, tails))
        entries = entries[np.insert(is_kept, places[added] + 1, True)]
        dropped = np.repeat(np.arange(len(chains)), lengths)[~is_kept]
        lengths = lengths + np.bincount(owners[added], minlength=len(chains))
        lengths -= np.bincount(dropped, minlength=len(chains))
        changed = {"chain_start": np.cumsum(lengths) - lengths, "chain_length": lengths}
        return entries, Table(**dict(chains) | changed)


class Chains:
    def __init__(self, meta: Metadata, lookup: Lookup) -> None:
        self._meta = meta
        self._lookup = lookup
        self._family = kernel_family(meta.machine)
        self._unwinder = Unwinder(lookup.code)
        self._method = Method.TABLES
        if meta.stacks.call_graph is CallGraph.FP:
            self._method = Method.FRAME_POINTERS if meta.is_ptrace else Method.LEAF
        self._roots = Roots(self._family, self._unwinder, lookup)
        self.skips = Skips(self._family, self._unwinder, self._roots)
        self.python = PythonFrames(meta.code.python, lookup)
        self._earlier_warnings: list[str] = []

    def warnings(self) -> list[str]:
        found = [
            f"the unwind tables of {self._lookup.binary(number).name} are damaged, so stacks"
            f" through it may be cut: {fault}."
            for number, fault in self._unwinder.damaged.items()
        ]
        return list(dict.fromkeys(self._earlier_warnings + found + self.python.warnings()))

    def evict(self) -> None:
        """Drops cached chains. Call it before binaries are dropped, since warnings name them."""
        self._earlier_warnings = self.warnings()[:_WARNINGS_KEPT]

    def forget(self) -> None:
        self._unwinder.forget()

    def renumber(self, numbers: dict[int, int]) -> None:
        self._unwinder.renumber(numbers)

    @property
    def are_repeatable(self) -> bool:
        """Whether walks are short enough to be known again by what they read."""
        return self._method is Method.LEAF and not self._meta.is_packed

    def ways(self, abis: Array, binaries: Array, offsets: Array) -> Array:
        """A number above 0 for how a thread that was stopped at each place gets to its caller."""
        ways: Array = np.zeros(len(abis), np.int64)
        binaries = np.where(binaries == UNMAPPED, -1, binaries)
        for abi, rows in groups(abis):
            if abi and self._meta.stacks.call_graph is not CallGraph.NONE:
                ways[rows] = self._unwinder.ways(
                    self._family, abi == 1, binaries[rows], offsets[rows]
                )
        return ways

    def starts(self, block: Block, samples: Table, wanted: Array, spaces: list[Space]) -> Starts:
        """Collects what `build` needs, except the stack copies and the leaves. The samples must
        have their `way`."""
        lengths = samples.chain_length * wanted
        leaves = leaf_words(block.words, samples, lengths)
        shapes = self._limits(block)[samples.event] << 8 | np.minimum(samples.user_abi, 3) << 4
        shapes |= leaves << 2 | wanted << 1 | samples.in_kernel
        keys = mix(editions(spaces)[samples.space] + shapes.astype(_U))
        keys += hash_runs(block.words, samples.chain_start + leaves, lengths - leaves)
        return Starts(keys, samples[["ip", "way"]], list(self._threads(block, samples, wanted)))

    def build(
        self, block: Block, samples: Table, wanted: Array, atlas: Atlas
    ) -> tuple[Array, Table, list[tuple[Array, Footprints]]]:
        """Words, and each sample's `chain_start` and `chain_length` in them. Also its
        other columns that `Skips` takes; and what the walks read."""
        lengths = samples.chain_length * wanted
        if self._meta.is_packed or not wanted.any():
            none = np.zeros_like(lengths)
            return block.words, _chains(samples.chain_start, lengths, none, none, none > 0), []
        entries = block.words[ragged(samples.chain_start, lengths)]
        pool = [np.array([ChainMark.GAP, ChainMark.CUT], _U), entries]
        starts, counts = np.zeros((2, len(samples), _CUT + 1), np.int64)
        starts[:, _CUT] = 1
        starts[:, _KERNEL], counts[:, _KERNEL] = 2 + np.cumsum(lengths) - lengths, lengths
        counts[:, _CUT] = self._fills_the_limit(block, samples, entries, lengths)
        # The kernel's user part is a marker, the pc, and then the return addresses.
        user_at = _first_in_each(entries == _U(Context.USER), lengths)
        counts[:, _KERNEL] = np.minimum(lengths, user_at + 2)
        starts[:, _CALLERS] = starts[:, _KERNEL] + user_at + 2
        counts[:, _CALLERS] = lengths - counts[:, _KERNEL]

        padded = np.append(entries, _U(0))
        found = self._walks(block, samples, wanted, atlas)
        for rows, walks, splice in found:
            words, walked = _as_chains(splice.into(walks) if splice else walks)
            starts[rows, _WALKED] = sum(map(len, pool)) + np.cumsum(walked) - walked
            counts[rows, _KERNEL], counts[rows, _WALKED] = user_at[rows], walked
            pool.append(words)
            starts[rows, _CALLERS] += walks.passed
            callers, spaces = (
                (counts[rows, _CALLERS] - walks.passed).clip(min=0),
                samples.space[rows],
            )
            following = padded.take(starts[rows, _CALLERS] - 2, mode="clip")
            following = strip_authentication(following) if self._family == "aarch64" else following
            joins = np.isin(walks.endings, (Ending.JOINS, Ending.GAP)) & (callers > 0)
            joins &= atlas.locate(spaces, following)[0] != UNMAPPED
            is_whole = walks.endings == Ending.ROOT
            if walks.footprints:  # it saw only the top of the stack
                surplus = self._roots.surplus(walks, spaces, atlas)
                counts[rows, _WALKED] -= surplus.clip(min=0)
                is_whole |= surplus >= 0
            else:
                self._roots.learn(walks, spaces, atlas)
                ended = self._roots.ended_in_starters(walks, ~is_whole & ~joins, spaces, atlas)
                lasts = walks.addresses[np.cumsum(walks.lengths)[ended] - 1]
                tails, sizes = self._roots.tails(lasts, spaces[ended], atlas)
                starts[rows[ended], _TAIL] = sum(map(len, pool)) + np.cumsum(sizes) - sizes
                counts[rows[ended], _TAIL], is_whole[ended] = sizes, sizes > 0
                pool.append(tails)
            joins &= ~is_whole
            room = self._deepest - walks.lengths
            counts[rows, _CALLERS] = np.minimum(callers, room) * joins
            counts[rows, _GAP] = joins & (walks.endings == Ending.GAP)
            counts[rows, _CUT] = np.where(joins, counts[rows, _CUT] | (callers > room), ~is_whole)

        totals = counts.sum(axis=1)
        words = np.concatenate(pool)[ragged(starts.ravel(), counts.ravel())]
        # The tables that tell a function with no frame are those of the kernel's own word size.
        is_native = (samples.user_abi == 2) | (self._family == "i386")
        unchecked = counts[:, :_CALLERS].sum(axis=1), counts[:, _CALLERS], is_native
        read = [(rows, walks.footprints) for rows, walks, _ in found if walks.footprints]
        return words, _chains(np.cumsum(totals) - totals, totals, *unchecked), read

    @property
    def _deepest(self) -> int:
        return min(self._meta.stacks.max_frames, MOST_FRAMES)

    def _limits(self, block: Block) -> Array:
        """Returns the most frames that each event's chains can have."""
        usual = self._meta.stacks.max_stack
        return np.array([d.attr.max_stack or usual for d in block.descriptions], np.int64)

    def _fills_the_limit(
        self, block: Block, samples: Table, entries: Array, lengths: Array
    ) -> Array:
        frames = np.append(0, np.cumsum(entries < _U(Context.MAX)))
        ends = np.cumsum(lengths)
        return np.asarray(
            frames[ends] - frames[ends - lengths] >= self._limits(block)[samples.event]
        )

    def _walks(
        self, block: Block, samples: Table, wanted: Array, atlas: Atlas
    ) -> list[tuple[Array, Walks, Splice | None]]:
        """Unwinds the samples. Returns the rows and stacks of each set with one register layout."""
        stacks = self._meta.stacks
        if stacks.call_graph is CallGraph.NONE:
            return []
        found = []
        for rows, threads in self._threads(block, samples, wanted):

            def locate(
                which: Array, addresses: Array, spaces: Array = samples.space[rows]
            ) -> tuple[Array, Array]:
                binaries, offsets = atlas.locate(spaces[which], addresses)
                return np.where(binaries == UNMAPPED, -1, binaries), offsets

            splice = None
            if self.python.are_in_python(samples.pid[rows]).any():
                splice = Splice(self.python, samples[["pid", "tid", "time_ns"]][rows], locate)
            how = self._method, stacks.scan, self._deepest, splice.observe if splice else None
            found.append((rows, self._unwinder.walk(threads, locate, *how), splice))
        return found

    def _threads(
        self, block: Block, samples: Table, wanted: Array
    ) -> Iterator[tuple[Array, Threads]]:
        masks, layouts = np.unique(
            np.array([d.attr.regs_user for d in block.descriptions], _U), return_inverse=True
        )
        least, memory = pc_and_sp_mask(self._meta.machine), block.words.view(np.uint8)
        with_registers = np.flatnonzero(wanted & (samples.user_abi != 0))
        has_chain_only = (samples.stack_bytes == 0) & (not self._meta.is_ptrace)
        kinds = 8 * layouts[samples.event] + 4 * has_chain_only + 2 * samples.unstopped
        for kind, indices in groups((kinds + (samples.user_abi == 1))[with_registers]):
            rows, stored = with_registers[indices], int(masks[kind // 8])
            if not stored:
                continue
            registers = rows_at(block.words, samples.user_start[rows], stored.bit_count())
            if self._family == "aarch64" and kind & 4 and stored == _LINK_REGISTER:
                rows, registers = _with_sp_and_pc(block, samples, rows, registers)
                stored |= least
            if not least or stored & least != least or not len(rows):
                continue
            mask = stored & chain_mask(self._meta.machine) if kind & 4 else stored
            mask = least if kind & 2 else mask
            places = [(stored & (1 << n) - 1).bit_count() for n in range(64) if mask >> n & 1]
            registers = registers if mask == stored else registers[:, places]
            has_chain = bool(kind & 4 or samples.chain_length[rows].any())
            stack = memory, samples.stack_start[rows], samples.stack_bytes[rows]
            yield (
                rows,
                Threads(
                    self._family, bool(kind & 1), mask, registers, *stack, has_chain, bool(kind & 4)
                ),
            )


def leaf_words(words: Array, samples: Table, lengths: Array) -> Array:
    """Returns 2 for each chain that begins with a marker and the sample's own ip, or else 0."""
    contexts = np.where(samples.in_kernel, _U(Context.KERNEL), _U(Context.USER))
    firsts, seconds = (words.take(samples.chain_start + n, mode="clip") for n in (0, 1))
    return np.asarray(2 * ((lengths > 1) & (firsts == contexts) & (seconds < _U(Context.MAX))))


def _with_sp_and_pc(block: Block, samples: Table, rows: Array, links: Array) -> tuple[Array, Array]:
    """Fills in sp and pc. On AArch64 `perf record -g` keeps only the link register."""
    starts, lengths = samples.chain_start[rows], samples.chain_length[rows]
    user_at = _first_in_each(block.words[ragged(starts, lengths)] == _U(Context.USER), lengths)
    known = user_at + 1 < lengths
    pcs = block.words[(starts + user_at + 1)[known]]
    return rows[known], np.column_stack((links[known], np.full_like(pcs, _SOME_SP), pcs))


def _chains(*columns: Array) -> Table:
    names = ("chain_start", "chain_length", "unchecked_start", "unchecked_length", "is_native")
    return Table(**dict(zip(names, columns, strict=True)))


def _first_in_each(flags: Array, lengths: Array) -> Array:
    """Returns the place of the first set flag in each run, or the run's length."""
    begins = np.cumsum(lengths) - lengths
    set_at = np.append(np.flatnonzero(flags), len(flags))
    return np.asarray(np.minimum(set_at[np.searchsorted(set_at, begins)] - begins, lengths))


def _as_chains(walks: Walks) -> tuple[Array, Array]:
    """Encodes walks as call chains: their words, with markers, and how many each has."""
    first_guesses = walks.guessed & ~np.roll(walks.guessed, 1)
    ends = np.cumsum(1 + first_guesses + walks.interrupted)  # of each frame, after its markers
    words = np.full(ends[-1], ChainMark.GUESSES, _U)
    words[ends - 1], words[ends[walks.interrupted] - 2] = walks.addresses, Context.USER
    return words, np.diff(ends[np.cumsum(walks.lengths) - 1], prepend=0)
