"""The registers of each thread's current frame, and how a rule turns them into its caller's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.symbols.unwind.expressions import Expression, Values, evaluate
from gatorpy.symbols.unwind.rule import Basis
from gatorpy.symbols.unwind.rule_cache import RuleCache
from gatorpy.symbols.unwind.threads import Footprints, Threads


class Frames:
    """Values are int64, so that differences have a sign. `who` is always threads' indices."""

    def __init__(
        self,
        threads: Threads,
        cache: RuleCache,
        numbers: dict[int, int],
        footprints: Footprints | None,
    ) -> None:
        self._cache = cache
        self._footprints = footprints
        self._machine = machine = cache.machine
        count = len(threads.registers)
        self.values = np.zeros((machine.pc + 1, count), np.int64)
        known = 0
        bits = (bit for bit in range(64) if threads.mask >> bit & 1)
        for column, bit in enumerate(bits):
            if bit in numbers:
                self.values[numbers[bit]] = self._narrow(threads.registers[:, column])
                known |= 1 << numbers[bit]
        self.known = np.full(count, known, np.int64)  # a bit for each register

        memory = np.ascontiguousarray(threads.memory)
        self._start = threads.stack_start.astype(np.int64)
        room = np.where(self._start < 0, 0, len(memory) - self._start)
        size = np.clip(threads.stack_bytes.astype(np.int64), 0, np.maximum(room, 0))
        self._last = size * (known >> machine.sp & 1) - machine.word
        self.bottom = self.values[machine.sp].copy()
        self.top = self.bottom + self._last + machine.word
        if len(memory) < machine.word:
            memory = np.zeros(machine.word, np.uint8)
        # A word at every byte, since neither the copies nor the slots need be aligned.
        shape, kind = len(memory) - machine.word + 1, "<i8" if machine.word == 8 else "<u4"
        self._words: Array = np.ndarray((shape,), kind, memory.data, strides=(1,))
        self._aligned: Array = np.frombuffer(memory.data, kind, len(memory) // machine.word)

    def register(self, who: Array, number: int) -> Values:
        if not 0 <= number <= self._machine.pc:
            return np.zeros(len(who), np.int64), np.zeros(len(who), bool)
        return self.values[number][who], self.known[who] & 1 << number != 0

    def load(self, who: Array, addresses: Array) -> Values:
        if self._footprints:
            self._footprints.is_repeatable[who] = False
        return self._load(who, addresses)

    def state(self, who: Array, slots: int) -> Array:
        """Returns a row for each thread: the registers that calls preserve, and then that many
        words from its stack pointer up. What is not known is 0."""
        sp, word, preserved = (
            self._machine.sp,
            self._machine.word,
            np.array(self._machine.preserved),
        )
        known = self.known[who, np.newaxis]
        addresses = self.values[sp][who, np.newaxis] + word * np.arange(slots)
        words, is_inside = self._load(who[:, np.newaxis], addresses)
        registers = self.values[preserved, who[:, np.newaxis]] * (known >> preserved & 1)
        return np.hstack((registers, words * is_inside * (known >> sp & 1)))

    def _load(self, who: Array, addresses: Array) -> Values:
        offsets = addresses - self.bottom[who]
        inside = (offsets >= 0) & (offsets <= self._last[who])
        places, word = (self._start[who] + offsets) * inside, self._machine.word
        if np.bitwise_or.reduce(places, axis=None) % word:
            words = self._words[places]
        else:  # as nearly always, and numpy fetches these several times as fast
            words = self._aligned.take(places // word)
        return words.astype(np.int64, copy=False), inside

    def cfa(self, who: Array, rules: Array) -> Values:
        cache, machine = self._cache, self._machine
        base, known = cache.cfa_register[rules], self.known[who]
        if self._footprints:
            self._footprints.is_repeatable[who[cache.is_unusual[rules]]] = False
        cfa = self.values[base, who] + cache.cfa_offset[rules]
        found = known >> base & 1 != 0
        if not found.all():
            # A step by frame pointer can lose the stack pointer. A record places the frame too.
            placed = ~found & cache.has_record[rules] & (known & 1 << machine.fp != 0)
            placed &= base == machine.sp
            cfa[placed] = (self.values[machine.fp][who] - cache.record_offset[rules])[placed]
            found |= placed
        for number, rows in _groups(rules, cache.has_cfa_expression):
            expression = cache.rules[number].cfa_expression or ()
            cfa[rows], found[rows] = self._evaluate(who[rows], expression, None)
        return cfa, found

    def step(self, who: Array, rules: Array, cfa: Array) -> Values:
        """Makes the callers' registers the current ones, and gives their pc."""
        cache, machine = self._cache, self._machine
        computed = [
            (rows, register, self._evaluate(who[rows], expression, cfa[rows]))
            for number, rows in _groups(rules, cache.has_computed)
            for register, expression in cache.rules[number].computed
        ]
        counts = cache.save_count[rules]
        rows = np.repeat(np.arange(len(who)), counts)
        saves = np.arange(len(rows)) + (cache.first_save[rules] - np.cumsum(counts) + counts)[rows]
        owners, registers = who[rows], cache.saved_register[saves]
        slots = cfa[rows] + cache.saved_offset[saves]
        words, found = self._load(owners, slots)
        if self._footprints:
            self._footprints.note(
                owners[found], registers[found], (slots - self.bottom[owners])[found]
            )
        known = (self.known[who] | cache.changed[rules] | 1 << machine.sp) & ~cache.lost[rules]
        # In an epilogue, tables go on naming the slots of registers that were already popped.
        popped = slots < self.values[machine.sp][owners]
        if len(odd := np.flatnonzero(popped | ~found)):
            owner, register = owners[odd], registers[odd]
            words[odd] = self.values[register, owner]
            is_kept = popped[odd] & (self.known[owner] >> register & 1 != 0)
            is_kept &= register != machine.pc
            np.subtract.at(known, rows[odd], ~is_kept * (1 << register))
        self.values[machine.sp][who] = cfa
        self.values[registers, owners] = words
        for group, number, (values, found) in computed:
            self.values[number][who[group]] = values
            known[group] &= ~(~found * np.int64(1 << number))

        returns = cache.return_register[rules]
        pc, found = self.values[returns, who], known >> returns & 1 != 0
        found &= cache.changed[rules] >> machine.pc & 1 | (returns != machine.pc) != 0
        # The call overwrote whatever the caller had there.
        spent = (cache.basis[rules] != Basis.SIGNAL) * (1 << returns | 1 << machine.link)
        self.known[who] = known & ~spent | 1 << machine.pc
        return pc, found

    def _evaluate(self, who: Array, expression: Expression, cfa: Array | None) -> Values:
        register, load = partial(self.register, who), partial(self.load, who)
        values, found = evaluate(expression, len(who), register, load, cfa)
        return self._narrow(values), found

    def _narrow(self, values: Array) -> Array:
        return values.astype(np.int64 if self._machine.word == 8 else np.uint32).astype(np.int64)


def _groups(rules: Array, is_wanted: Array) -> Iterator[tuple[int, Array]]:
    """Yields each wanted rule that occurs, and where."""
    if len(rows := np.flatnonzero(is_wanted[rules])):
        rows = rows[np.argsort(rules[rows], kind="stable")]
        for group in np.split(rows, np.flatnonzero(np.diff(rules[rows])) + 1):
            yield int(rules[group[0]]), group
