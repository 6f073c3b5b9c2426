"""The stack that each earlier sample was unwound to, since most samples would repeat a walk.

A walk follows from how its sample starts (its space, its kernel's chain and its registers) and from
the words that it reads of the copy. Addresses of the stack count from the stack pointer, so that
threads can share a walk; and a leaf counts only for its way up, so that instructions can.
"""

from __future__ import annotations

from array import array

import numpy as np

from gatorpy.arrays.hashes import mix, salts
from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array, Table, rows_at
from gatorpy.frozen import frozen
from gatorpy.symbols.unwind.machines import ADDRESS_BITS, ARM, abi_of
from gatorpy.symbols.unwind.threads import MOST_WORDS, Footprints
from gatorpy.symbols.unwind.walk import Threads

UNSEEN = -1
_U = np.uint64
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
# For each byte of a mask, and each value that it can have: the salts of the words that it picks.
_PICKED_SALTS = (salts(MOST_WORDS).reshape(-1, 1, 8) * _BITS).reshape(-1, 8)
_CACHED_COPIES = 1024  # so many stay in a core's cache from one step to the next
# Of a stack pointer, a walk heeds only its alignment and how large addresses can be.
_HEEDED = _U(~((1 << min(ADDRESS_BITS)) - 16) % (1 << 64))


@frozen
class _Copies:
    """The stack copies of some samples of a block."""

    rows: Array
    words: Array  # the block's, in the size of the task's
    firsts: Array
    width: int
    sp: Array

    def sums(self, which: Array | slice, masks: Array, drifts: Array) -> Array:
        firsts, width = self.firsts[which], self.width
        sums: Array = np.empty(len(firsts), _U)
        for first in range(0, len(firsts), _CACHED_COPIES):
            some = slice(first, first + _CACHED_COPIES)
            words = rows_at(self.words, firsts[some], width).astype(_U, copy=False)
            sums[some] = np.einsum("ij,ij->i", words, _masked_salts(masks[some], width))
        return np.asarray(sums - drifts * self.sp[which])


class Starts:
    """`keys` has one for each sample of a block. This adds the registers of those that have any."""

    def __init__(self, keys: Array, leaves: Table, groups: list[tuple[Array, Threads]]) -> None:
        self.keys = keys
        self.copies: list[_Copies] = []
        self.is_repeatable = np.ones(len(keys), bool)
        for rows, threads in groups:
            self._add(rows, leaves[rows], threads)

    def _add(self, rows: Array, leaves: Table, threads: Threads) -> None:
        if not (abi := abi_of(threads.machine, threads.is_32_bit)):
            self.is_repeatable[rows] = False
            return
        machine, numbers = abi
        registers = [numbers.get(bit) for bit in range(64) if threads.mask >> bit & 1]
        columns = threads.registers.T.astype(f"u{machine.word}", order="C").astype(_U, copy=False)
        values = dict(zip(registers, columns, strict=True))
        sp, pc = values[machine.sp], values[machine.pc]
        # A walk won't return to where it is, and on 32-bit ARM an odd pc is Thumb code.
        is_plain = (pc == leaves.ip) & (leaves.way > 0) & (pc & _U(machine is ARM) == 0)
        if machine.has_link and machine.link in values:
            is_plain &= pc != values[machine.link]
        values[machine.pc] = np.where(is_plain, ~leaves.way.astype(_U), pc)
        keys = mix(self.keys[rows] + _U(threads.mask)) + (sp & _HEEDED)
        keys = mix(keys) + threads.stack_bytes.astype(_U)
        for register, column in values.items():
            if register in (machine.pc, machine.link):
                keys = mix(keys) + column
            elif register in machine.bases[1:]:
                keys = mix(keys) + (column - sp)
        self.keys[rows] = mix(keys)

        words = threads.memory.view(f"<u{machine.word}")
        width = min(max(int(threads.stack_bytes.max()) // machine.word, 1), MOST_WORDS, len(words))
        firsts = threads.stack_start // machine.word
        fits = firsts + width <= len(words)
        self.is_repeatable[rows[~fits]] = False
        self.copies.append(_Copies(rows, words, firsts * fits, width, sp))


class SeenWalks:
    def __init__(self) -> None:
        self._starts, self._walks = Numbering(), Numbering()
        # By start: the words that its first walk read, and what a stack pointer of 1 adds to their
        # sum. The last is for starts that are not known.
        self._masks, self._drifts = array("Q", [0]), array("Q", [0])
        self._stacks = array("q", [UNSEEN])  # by walk

    def __len__(self) -> int:
        return len(self._walks)

    def recall(self, starts: Starts) -> Array:
        """Returns, for each sample, a known stack that differs only in its leaf; or UNSEEN."""
        numbers, keys = self._starts.find(starts.keys), starts.keys.copy()
        for copies in starts.copies:
            keys[copies.rows] += copies.sums(slice(None), *self._footprints(numbers[copies.rows]))
        stacks = np.frombuffer(self._stacks, np.int64)[self._walks.find(keys)]
        return np.where(starts.is_repeatable & (numbers >= 0), stacks, UNSEEN)

    def remember(
        self, starts: Starts, rows: Array, walked: list[tuple[Array, Footprints]], stacks: Array
    ) -> None:
        """`rows` are the samples that were unwound, in order. `walked` has places among them."""
        masks, drifts = np.zeros((2, len(rows)), _U)
        is_kept = starts.is_repeatable[rows]
        for places, footprints in walked:
            code, stack = footprints.masks()
            masks[places], drifts[places] = code | stack, _masked_salts(stack).sum(axis=1)
            is_kept[places] &= footprints.is_repeatable & (code & stack == 0)
        rows, masks, drifts, stacks = (column[is_kept] for column in (rows, masks, drifts, stacks))

        numbers, new = self._starts.add(starts.keys[rows])
        _extend(self._masks, masks[new])
        _extend(self._drifts, drifts[new])
        # Later samples will be known by the words that the first walk read.
        is_alike = (np.stack(self._footprints(numbers)) == (masks, drifts)).all(axis=0)
        keys = starts.keys[rows]
        for copies in starts.copies:
            places = np.searchsorted(copies.rows, rows).clip(max=len(copies.rows) - 1)
            own = np.flatnonzero(copies.rows[places] == rows)
            keys[own] += copies.sums(places[own], masks[own], drifts[own])
        _extend(self._stacks, stacks[is_alike][self._walks.add(keys[is_alike])[1]])

    def _footprints(self, starts: Array) -> tuple[Array, Array]:
        masks, drifts = np.frombuffer(self._masks, _U), np.frombuffer(self._drifts, _U)
        return masks.take(starts), drifts.take(starts)


def _masked_salts(masks: Array, width: int = MOST_WORDS) -> Array:
    """A row for each mask, with zeros for the words that it leaves out."""
    count = -(-width // 8)
    parts = masks.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :count]
    picked = _PICKED_SALTS.take(parts + 256 * np.arange(count), 0)
    return np.asarray(picked.reshape(-1, 8 * count)[:, :width])


def _extend(column: array[int], values: Array) -> None:
    """Inserts values before a column's last item."""
    last = column.pop()
    column.frombytes(values.astype(column.typecode).tobytes())
    column.append(last)
