"""Walks the stacks of many threads at once: each round takes all of them up by one frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.machines import Architecture, abi_of, strip_authentication
from gatorpy.symbols.unwind.threads import Ending, Footprints, Link, Locate, Method, Threads, Walks

if TYPE_CHECKING:  # a packed capture is read without them
    from gatorpy.symbols.unwind.frames import Frames
    from gatorpy.symbols.unwind.rule_cache import RuleCache

__all__ = [
    "Code",
    "Ending",
    "Link",
    "Method",
    "Threads",
    "Unwinder",
    "Walks",
    "strip_authentication",
]


# Is shown each round's frames: their depth, threads, addresses, and whether each was interrupted.
Observe = Callable[["Frames", int, Array, Array, Array], None]


class Unwinder:
    """`code_of` gives a binary by its number, or None for code with no file, such as a JIT's."""

    def __init__(self, code_of: Callable[[int], Code | None]) -> None:
        self.damaged: dict[int, str] = {}  # by binary: what is wrong with its tables
        self._code_of = code_of
        self._rule_caches: dict[Architecture, RuleCache] = {}

    def walk(
        self,
        threads: Threads,
        locate: Locate,
        method: Method,
        scan: bool = False,
        max_frames: int = 1024,
        observe: Observe | None = None,
    ) -> Walks:
        """Unwinds the threads. Without a known machine and its pc, each stack is one frame at
        address 0, and cut."""
        from gatorpy.symbols.unwind.climb import Climb
        from gatorpy.symbols.unwind.frames import Frames

        count = len(threads.registers)
        abi = abi_of(threads.machine, threads.is_32_bit)
        if not abi or not any(threads.mask >> b & 1 for b, n in abi[1].items() if n == abi[0].pc):
            ones = np.ones(count, np.int64)
            cut = np.full(count, Ending.CUT, np.uint8)
            return Walks(ones, np.zeros(count, np.uint64), ones > 0, ones < 0, cut, ones * 0)
        machine, numbers = abi
        cache, method = self._cache(machine), Method.LEAF if threads.has_chain_only else method
        footprints = Footprints(count, machine) if method is Method.LEAF else None
        frames = Frames(threads, cache, numbers, footprints)
        climb = Climb(frames, cache, locate, method, scan)
        if threads.has_chain or method is Method.LEAF:
            climb.follow_chain(is_all=threads.has_chain_only)

        who: Array = np.arange(count)
        lengths = np.zeros(count, np.int64)
        rounds: list[tuple[Array, ...]] = []
        while True:
            lengths[who] += 1
            rounds.append((who, *climb.current(who)))
            if observe:
                observe(frames, len(rounds) - 1, *rounds[-1][:3])
            who = climb.up(who)
            if not len(who) or len(rounds) >= max_frames:
                break

        firsts, total = np.cumsum(lengths) - lengths, int(lengths.sum())
        columns = np.empty(total, np.uint64), np.empty(total, bool), np.empty(total, bool)
        for depth, (who, *found) in enumerate(rounds):
            places = firsts[who] + depth
            for column, values in zip(columns, found, strict=True):
                column[places] = values
        return Walks(lengths, *columns, climb.endings, climb.passed, footprints)

    def ways(self, machine: str, is_32_bit: bool, binaries: Array, offsets: Array) -> Array:
        """Classifies the places at which threads were interrupted. Those that a walk treats alike
        share a number above 0."""
        if not (abi := abi_of(machine, is_32_bit)):
            return np.ones(len(binaries), np.int64)
        yes = np.ones(len(binaries), bool)
        rules, arrivals = self._cache(abi[0]).look_up(binaries, offsets, yes, ~yes)
        return np.asarray((rules << 2 | arrivals) + 1)

    def links(
        self, machine: str, binaries: Array, offsets: Array, interrupted: Array | None = None
    ) -> Array:
        """What tables prove of the function that made each call, given by the call's last byte."""
        links = np.full(len(binaries), Link.UNKNOWN)
        if abi := abi_of(machine, False):
            cache, no = self._cache(abi[0]), np.zeros(len(binaries), bool)
            interrupted = no if interrupted is None else interrupted
            places = offsets + (~interrupted).astype(offsets.dtype)
            rules, _ = cache.look_up(binaries, places, interrupted, no)
            links = cache.links(rules)
        return links

    def look_like_starters(self, machine: str, binary: int, offsets: Array) -> list[bool]:
        """Whether each call looks like one in start-up code."""
        abi, code = abi_of(machine, False), self._code_of(binary)
        if not (abi and code):
            return [False] * len(offsets)
        from gatorpy.symbols.unwind.inference import looks_like_starter

        return [looks_like_starter(code, abi[0], at + 1) for at in code.addresses(offsets).tolist()]

    def forget(self) -> None:
        for cache in self._rule_caches.values():
            cache.forget()

    def renumber(self, numbers: dict[int, int]) -> None:
        """Keeps what is known of the binaries that `numbers` gives a new number, in their order."""
        damaged = {numbers[n]: fault for n, fault in self.damaged.items() if n in numbers}
        self.damaged.clear()
        self.damaged |= damaged
        for cache in self._rule_caches.values():
            cache.renumber(numbers)

    def _cache(self, machine: Architecture) -> RuleCache:
        if machine not in self._rule_caches:
            from gatorpy.symbols.unwind.rule_cache import RuleCache

            self._rule_caches[machine] = RuleCache(machine, self._code_of, self.damaged)
        return self._rule_caches[machine]
