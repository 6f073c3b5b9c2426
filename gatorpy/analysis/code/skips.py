"""Checks the part of each chain that came from the kernel's walk of frame pointers.

A function that keeps no frame pointer is on the chain, but its caller is not: the next address is
from further up, or is no address at all but a word of the process's data.
"""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.code.roots import Roots
from gatorpy.analysis.code.spaces import UNMAPPED, Atlas
from gatorpy.analysis.table import Table
from gatorpy.formats.chain_marks import ChainMark
from gatorpy.formats.records import Array, ragged
from gatorpy.symbols.unwind.walk import Link, Unwinder, strip_authentication

_U = np.uint64


class Skips:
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
        tails, tail_lengths = self._tails(returns[ending], chains.space[owners[ending]], atlas)
        added = np.append(marked, np.repeat(ending, tail_lengths))
        entries = np.insert(entries, places[added] + 1, np.append(marks, tails))
        entries = entries[np.insert(is_kept, places[added] + 1, True)]
        dropped = np.repeat(np.arange(len(chains)), lengths)[~is_kept]
        lengths = lengths + np.bincount(owners[added], minlength=len(chains))
        lengths -= np.bincount(dropped, minlength=len(chains))
        changed = {"chain_start": np.cumsum(lengths) - lengths, "chain_length": lengths}
        return entries, Table(**dict(chains) | changed)

    def _tails(self, addresses: Array, spaces: Array, atlas: Atlas) -> tuple[Array, Array]:
        pairs = list(zip(addresses.tolist(), spaces.tolist(), strict=True))
        known = {pair: self._roots.above(*pair, atlas) for pair in set(pairs)}
        tails = [known[pair] for pair in pairs]
        words = np.array([address for tail in tails for address in tail], _U)
        return words, np.array(list(map(len, tails)), np.int64)
