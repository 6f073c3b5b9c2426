"""Small numbers for many keys at once: a hash table in numpy, where a dict would need a loop."""

from __future__ import annotations

import os

import numpy as np

from gatorpy.arrays.table import Array

_U = np.uint64
_LEAST_SLOTS = 1 << 10
_SLOTS_PER_KEY = 3  # at least, so that few keys need a second look
_ROOMY_SLOTS, _ROOMY_SLOTS_PER_KEY = 1 << 21, 10  # fewer still, while that costs little memory


class Numbering:
    """Numbers distinct 64-bit keys from 0 up."""

    def __init__(self) -> None:
        # Unknown to whoever made the keys, so that they can't all be aimed at one slot.
        self._factor = _U(int.from_bytes(os.urandom(8), "little") | 1)
        self._count = 0
        self._keys: Array = np.zeros(0, _U)  # by number
        self._make_room(0)

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Array:
        """Returns the keys, in the order of their numbers."""
        return self._keys[: self._count]

    def find(self, keys: Array) -> Array:
        """The number of each, or -1."""
        keys = keys.view(_U)
        slots = self._first_slots(keys)
        numbers: Array = self._slots.take(slots).astype(np.int64)
        rest = np.flatnonzero((self._keys.take(numbers) != keys) & (numbers >= 0))
        while len(rest):
            slots[rest] += 1
            numbers[rest] = found = self._slots.take(slots[rest], mode="wrap")
            rest = rest[(self._keys.take(found) != keys[rest]) & (found >= 0)]
        return numbers

    def add(self, keys: Array) -> tuple[Array, Array]:
        """The number of each, and where each new key first stands, in the order of numbering."""
        numbers = self.find(keys)
        unknown = np.flatnonzero(numbers < 0)
        if not len(unknown):
            return numbers, unknown
        # As np.unique, which would pay for a stable sort.
        unknown = unknown.take(keys.take(unknown).argsort())
        ordered = keys.take(unknown)
        is_new = np.append(True, ordered[1:] != ordered[:-1])
        numbers[unknown] = np.cumsum(is_new) + (self._count - 1)
        firsts = np.minimum.reduceat(unknown, np.flatnonzero(is_new))
        self.extend(keys.take(firsts))
        return numbers, firsts

    def extend(self, keys: Array) -> None:
        """Numbers distinct keys that are all new, in their order."""
        first, end = self._count, self._count + len(keys)
        if end > len(self._keys):
            self._make_room(end)
        self._keys[first:end] = keys.view(_U)
        self._count = end
        self._place(np.arange(first, end))

    def _make_room(self, count: int) -> None:
        is_small = _ROOMY_SLOTS_PER_KEY * count < _ROOMY_SLOTS
        per_key = _ROOMY_SLOTS_PER_KEY if is_small else _SLOTS_PER_KEY
        bits = max(_LEAST_SLOTS, per_key * count).bit_length()
        self._shift = _U(64 - bits)
        self._slots: Array = np.full(1 << bits, -1, np.int32)
        room = np.zeros(len(self._slots) // per_key - self._count, _U)
        self._keys = np.concatenate((self.keys, room))
        self._place(np.arange(self._count))

    def _place(self, numbers: Array) -> None:
        """Inserts keys into the hash table. Where several want one free slot, one gets it, and the
        others try the next."""
        slots = self._first_slots(self._keys.take(numbers))
        while len(numbers):
            holders = self._slots.take(slots)
            self._slots[slots] = np.where(holders < 0, numbers, holders)
            left = np.flatnonzero(self._slots.take(slots) != numbers)
            numbers, slots = numbers[left], (slots[left] + 1) % len(self._slots)

    def _first_slots(self, keys: Array) -> Array:
        mixed = keys * self._factor
        mixed ^= mixed >> _U(32)  # a product alone leaves evenly spaced keys in clumps
        mixed *= self._factor
        mixed >>= self._shift
        return np.asarray(mixed.view(np.int64))
