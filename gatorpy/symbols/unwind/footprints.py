"""The words of its stack that each walk went by. Where those are the same, so is the walk."""

from __future__ import annotations

import numpy as np

from gatorpy.formats.records import Array
from gatorpy.symbols.unwind.machines import Machine

MOST_WORDS = 64  # from the stack pointer up: a bit for each


class Footprints:
    """Only return addresses and frame pointers are noted. The other saved registers are data, and
    a walk that does go by one, or by an expression, is not `is_repeatable`."""

    def __init__(self, count: int, machine: Machine) -> None:
        self.is_repeatable = np.ones(count, bool)
        self._word = machine.word
        self._roles = np.zeros(machine.pc + 1, np.int64)
        self._roles[[machine.link, machine.pc]], self._roles[list(machine.bases)] = 1, 2
        self._used = np.zeros((3, count, MOST_WORDS), bool)  # by role

    def note(self, who: Array, registers: Array, offsets: Array) -> None:
        """That each register was loaded from so many bytes up its thread's copy."""
        places, rest = np.divmod(offsets, self._word)
        is_odd = (rest != 0) | (places >= MOST_WORDS)
        self.is_repeatable[who[is_odd]] = False
        rows = self._roles[registers] * ~is_odd * len(self.is_repeatable) + who
        self._used.ravel()[rows * MOST_WORDS + (places & MOST_WORDS - 1)] = True

    def masks(self) -> tuple[Array, Array]:
        """For each walk, the words that it took as addresses of code, and of the stack."""
        code, stack = np.packbits(self._used[1:], axis=2, bitorder="little").view("<u8")[..., 0]
        return code, stack
