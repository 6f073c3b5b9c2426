"""Decides, frame by frame, which way up to take, whether to believe it, and how a stack ends."""

from __future__ import annotations

from functools import partial

import numpy as np

from gatorpy.formats.records import Array
from gatorpy.symbols.unwind.book import Book
from gatorpy.symbols.unwind.finder import Arrival
from gatorpy.symbols.unwind.frames import Frames
from gatorpy.symbols.unwind.machines import AARCH64, ADDRESS_BITS, ARM, strip_authentication
from gatorpy.symbols.unwind.rule import Basis
from gatorpy.symbols.unwind.signals import arm_signal_frames
from gatorpy.symbols.unwind.threads import Ending, Locate, Method

_SCAN_WORDS = 32  # looked at together
_MAX_FRAME_BYTES = 8 << 20  # the usual limit of a whole stack


class Climb:
    """`who` is always threads' indices. A stack is cut unless something better is proven."""

    def __init__(
        self, frames: Frames, book: Book, locate: Locate, method: Method, scan: bool
    ) -> None:
        self._frames, self._book, self._locate = frames, book, locate
        self._method, self._scans = method, scan
        self._machine = machine = book.machine
        self._pc, self._sp, self._fp = (
            frames.values[n] for n in (machine.pc, machine.sp, machine.fp)
        )
        count = len(self._pc)
        self.endings = np.full(count, Ending.CUT, np.uint8)
        self.passed = np.zeros(count, np.int64)
        self._next_record = self._fp.copy()  # in the kernel's chain
        self._has_record = np.zeros(count, bool)  # the current frame has that one
        self._thumb = np.zeros(count, bool)
        self._interrupted = np.ones(count, bool)
        self._guessed = np.zeros(count, bool)
        self._is_chained = np.zeros(count, bool)  # the frame pointer came from a frame record
        self._pc[:], self._rules, arrival = self._place(
            np.arange(count), self._pc, self._interrupted
        )
        if machine is ARM:
            self._notice_sigpage(np.flatnonzero(arrival == Arrival.UNSEEN))

    def current(self, who: Array) -> tuple[Array, Array, Array]:
        """Each frame's address, and whether it was interrupted and whether guessed."""
        is_trampoline = self._book.basis[self._rules[who]] == Basis.SIGNAL
        return self._pc[who], self._interrupted[who] | is_trampoline, self._guessed[who]

    def up(self, who: Array) -> Array:
        """Moves to the callers, and returns the threads that have one."""
        book = self._book
        rules = self._rules[who]
        is_root = book.basis[rules] == Basis.ROOT
        if self._method is not Method.LEAF:
            is_blind = book.basis[rules] == Basis.FRAME_POINTER
            is_root |= is_blind & self._is_chained[who] & (self._fp[who] == 0)
        if is_root.any():
            self.endings[who[is_root]] = Ending.ROOT
            who, rules = who[~is_root], rules[~is_root]
        if self._method is Method.LEAF:
            return self._up_beside_chain(who, rules)
        self._recover_bases(who, rules)

        is_forced = self._method is Method.FRAME_POINTERS and self._machine is not ARM
        if is_forced:
            # Where a function is known to keep no frame pointer, that would skip its caller.
            is_plain = book.is_framed[rules] & book.has_record[rules] & ~self._interrupted[who]
            rules = np.where(is_plain, book.by_frame_pointer, rules)
        moved, stuck = self._step(who, rules, *self._frames.cfa(who, rules))
        if is_forced and len(stuck):
            rules = np.full(len(stuck), book.by_frame_pointer)
            more, stuck = self._step(stuck, rules, *self._frames.cfa(stuck, rules))
            moved = np.concatenate([moved, more])
        if self._scans and len(stuck):
            moved = np.concatenate([moved, self._scan(stuck)])
        return moved

    def _step(self, who: Array, rules: Array, cfa: Array, has_cfa: Array) -> tuple[Array, Array]:
        """The threads that moved up, and those for which another way may be tried."""
        frames, book, machine = self._frames, self._book, self._machine
        basis, was_chained = book.basis[rules], book.has_record[rules] | book.is_framed[rules]
        sp, fp, known, old_pc = self._sp[who], self._fp[who], frames.known[who], self._pc[who]
        callers, is_good = frames.step(who, rules, cfa)
        is_signal, is_table = basis == Basis.SIGNAL, basis == Basis.TABLE
        # Only a function whose return address is still in a register can do without a frame.
        in_register = book.save_count[rules] == 0
        rises = (cfa > sp) | (
            (cfa == sp) & (self._interrupted[who] | in_register) & (callers != old_pc)
        )
        is_sound = has_cfa & (basis > Basis.ROOT) & (rises | is_signal) & (cfa % machine.word == 0)
        is_beyond = is_signal | ((cfa > frames.top[who]) & (basis != Basis.FRAME_POINTER))
        ran_out = is_sound & ~is_good & is_beyond
        is_good &= is_sound
        # Zeros are common on a stack, and on 32-bit ARM in the frame pointer too.
        is_root = is_good & (callers == 0) & (self._fp[who] == 0) & ~is_signal
        is_root &= machine is not ARM

        rows = np.flatnonzero(is_good & ~is_root)
        pc, next_rules, arrival = self._place(who[rows], callers[rows], is_signal[rows])
        is_believed = arrival > np.where(is_table[rows], Arrival.NEVER, Arrival.PLANTED)
        rows = rows[is_believed]
        moved = who[rows]
        self._thumb[moved] = callers[rows] & (machine is ARM)
        self._pc[moved], self._rules[moved] = pc[is_believed], next_rules[is_believed]
        self._interrupted[moved], self._is_chained[moved] = is_signal[rows], was_chained[rows]
        if machine is ARM:
            self._notice_sigpage(moved[arrival[is_believed] == Arrival.UNSEEN])
        if len(moved) == len(who):
            return moved, who[:0]

        self.endings[who[is_root]] = Ending.ROOT
        is_stuck = ~(is_root | ran_out)
        is_stuck[rows] = False
        stuck = who[is_stuck]
        self._sp[stuck], self._fp[stuck] = sp[is_stuck], fp[is_stuck]
        self._pc[stuck] = old_pc[is_stuck]
        frames.known[stuck] = known[is_stuck] & (1 << machine.sp | 1 << machine.fp)
        return moved, stuck

    def _notice_sigpage(self, who: Array) -> None:
        if len(who):
            frames = arm_signal_frames(self._sp[who], partial(self._frames.load, who))
            for rule, is_there in zip(self._book.by_sigpage, frames, strict=True):
                self._rules[who[is_there]] = rule

    def _up_beside_chain(self, who: Array, rules: Array) -> Array:
        """Goes as far as the copy allows, noting each record that the kernel also read."""
        frames, book, machine = self._frames, self._book, self._machine
        cfa, has_cfa = frames.cfa(who, rules)
        record, sp, basis = self._next_record[who], self._sp[who], book.basis[rules]
        fp, has_fp = frames.register(who, machine.fp)
        is_intact, above = has_fp & (fp == record), record - sp
        owns = book.has_record[rules] & has_cfa & (cfa + book.record_offset[rules] == record)
        joins = (owns & (above >= 0)) | (is_intact & book.is_framed[rules])
        endings = np.where(joins, Ending.JOINS, Ending.CUT)  # if this step is not made
        if machine is not ARM:
            # The delivery of a signal leaves the chain whole.
            is_spared = (book.changed[rules] & 1 << machine.fp == 0) | (basis == Basis.SIGNAL)
            is_true = is_intact & is_spared & (above >= 0) & (above < _MAX_FRAME_BYTES)
            endings[is_true] = Ending.GAP
            endings[is_intact & (basis == Basis.NOTHING)] = Ending.JOINS
        self.endings[who] = endings

        is_out_of_reach = record + machine.record[1] + machine.word > frames.top[who]
        is_left = (joins & is_out_of_reach) | (basis == Basis.FRAME_POINTER)
        rows = np.flatnonzero(~is_left & (basis != Basis.SIGNAL))
        self._has_record[who] = joins
        moved, _ = self._step(who[rows], rules[rows], cfa[rows], has_cfa[rows])
        self.endings[moved] = Ending.CUT
        passing = moved[self._has_record[moved]]
        self.passed[passing] += 1
        self._next_record[passing] = self._fp[passing]
        return moved

    def _recover_bases(self, who: Array, rules: Array) -> None:
        """A thread that was read without being stopped shows only its pc and stack pointer."""
        frames, book, machine = self._frames, self._book, self._machine
        known, bases = frames.known[who], book.base[rules]
        is_needed = (known >> bases & 1 == 0) & (known & 1 << machine.sp != 0)
        if is_needed.any():
            who, bases = who[is_needed], bases[is_needed]
            binaries, offsets = self._locate(who, self._pc[who].view(np.uint64))
            places = binaries, offsets, self._interrupted[who], self._thumb[who], bases
            heights = book.heights(np.stack([column.astype(np.int64) for column in places], 1))
            frames.values[bases, who] = self._sp[who] + heights
            frames.known[who] |= (heights >= 0) << bases

    def _scan(self, who: Array) -> Array:
        """Takes the next word on the stack that could be a return address."""
        frames, machine = self._frames, self._machine
        word = machine.word
        start = np.maximum(self._sp[who], frames.bottom[who]) // word * word
        moved = [who[:0]]
        while len(who):
            slots = (start[:, None] + np.arange(_SCAN_WORDS) * word).ravel()
            owners = np.repeat(who, _SCAN_WORDS)
            words, found = frames.load(owners, slots)
            rows = np.flatnonzero(found & (words != 0))
            pc, rules, arrival = self._place(owners[rows], words[rows], np.zeros(len(rows), bool))
            hits = np.flatnonzero(arrival == Arrival.EXPECTED)
            lucky, firsts = np.unique(rows[hits] // _SCAN_WORDS, return_index=True)
            hits, takers = hits[firsts], who[lucky]
            self._pc[takers], self._rules[takers] = pc[hits], rules[hits]
            self._thumb[takers] = words[rows[hits]] & (machine is ARM)
            self._resume_above(takers, slots[rows[hits]])
            moved.append(takers)
            goes_on = found[_SCAN_WORDS - 1 :: _SCAN_WORDS].copy()
            goes_on[lucky] = False
            who, start = who[goes_on], start[goes_on] + _SCAN_WORDS * word
        return np.concatenate(moved)

    def _resume_above(self, who: Array, slots: Array) -> None:
        frames, machine = self._frames, self._machine
        self._sp[who] = slots + machine.word
        self._guessed[who], self._interrupted[who], self._is_chained[who] = True, False, False
        if machine is AARCH64:  # the frame goes on above its record, by an unknown amount
            self._fp[who], found = frames.load(who, slots - machine.word)
            frames.known[who] = found * (1 << machine.fp)
        else:
            frames.known[who] |= 1 << machine.sp

    def _place(self, who: Array, pc: Array, interrupted: Array) -> tuple[Array, Array, Array]:
        """Each address without its extra bits, its rule, and its Arrival."""
        thumb = pc & int(self._machine is ARM)
        pc = strip_authentication(pc) if self._machine is AARCH64 else pc - thumb
        if not len(who):
            return pc, who, who
        binaries, offsets = self._locate(who, pc.view(np.uint64))
        if self._machine is AARCH64 and (binaries < 0).any():
            binaries, offsets = binaries.copy(), offsets.copy()
            for bits in ADDRESS_BITS[1:]:
                # Only a kernel whose addresses are this short can have put the stack there.
                fits = (self._frames.bottom[who] >> bits == 0) & (pc >> bits != 0)
                if len(rows := np.flatnonzero((binaries < 0) & fits & ~interrupted)):
                    pc[rows] &= (1 << bits) - 1
                    binaries[rows], offsets[rows] = self._locate(
                        who[rows], pc[rows].view(np.uint64)
                    )
        return pc, *self._book.look_up(binaries, offsets, interrupted, thumb)
