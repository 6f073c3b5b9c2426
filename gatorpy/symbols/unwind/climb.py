"""Decides, frame by frame, which way up to take, whether to believe it, and how a stack ends."""

from __future__ import annotations

from functools import partial

import numpy as np

from gatorpy.arrays.table import Array, ragged
from gatorpy.symbols.unwind.frames import Frames
from gatorpy.symbols.unwind.machines import AARCH64, ADDRESS_BITS, ARM, strip_authentication
from gatorpy.symbols.unwind.rule import Arrival, Basis
from gatorpy.symbols.unwind.rule_cache import RuleCache
from gatorpy.symbols.unwind.signals import arm_signal_frames
from gatorpy.symbols.unwind.threads import Ending, Locate, Method

_SCAN_WORDS = 32  # looked at together
_UNKNOWN_FRAME_WORDS = 64  # the most that are searched for a caller that would be skipped
_MAX_FRAME_BYTES = 8 << 20  # the usual limit of a whole stack


class Climb:
    """`who` is always threads' indices. A stack is cut unless something better is proven."""

    def __init__(
        self, frames: Frames, cache: RuleCache, locate: Locate, method: Method, scan: bool
    ) -> None:
        self._frames, self._cache, self._locate = frames, cache, locate
        self._method, self._scans = method, scan
        self._machine = machine = cache.machine
        self._pc, self._sp, self._fp = (
            frames.values[n] for n in (machine.pc, machine.sp, machine.fp)
        )
        count = len(self._pc)
        self.endings = np.full(count, Ending.CUT, np.uint8)
        self.passed = np.zeros(count, np.int64)
        self._next_record = self._fp.copy()  # in the kernel's chain
        self._has_record = np.zeros(count, bool)  # the current frame has that one
        self._has_chain = self._has_chain_only = False
        self._thumb = np.zeros(count, bool)
        self._interrupted = np.ones(count, bool)
        self._guessed = np.zeros(count, bool)
        self._is_chained = np.zeros(count, bool)  # the frame pointer came from a frame record
        self._pc[:], self._rules, arrival = self._place(
            np.arange(count), self._pc, self._interrupted
        )
        if machine is ARM:
            self._notice_sigpage(np.flatnonzero(arrival == Arrival.UNSEEN))

    def follow_chain(self, is_all: bool) -> None:
        """Has each stack end where the kernel's chain can take over. Where the chain `is_all` that
        there is, the frame pointer is not known, and is taken to point out of reach."""
        self._has_chain, self._has_chain_only = True, is_all
        if is_all:
            self._fp[:] = self._next_record[:] = self._sp + _MAX_FRAME_BYTES // 2
            self._frames.known |= 1 << self._machine.fp

    def current(self, who: Array) -> tuple[Array, Array, Array]:
        """Returns each frame's address, whether it was interrupted, and whether it was guessed."""
        is_trampoline = self._cache.basis[self._rules[who]] == Basis.SIGNAL
        return self._pc[who], self._interrupted[who] | is_trampoline, self._guessed[who]

    def up(self, who: Array) -> Array:
        """Moves to the callers, and returns the threads that have one."""
        cache = self._cache
        rules = self._rules[who]
        is_root = cache.basis[rules] == Basis.ROOT
        if self._method is not Method.LEAF:
            is_blind = cache.basis[rules] == Basis.FRAME_POINTER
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
            is_plain = cache.is_framed[rules] & cache.has_record[rules] & ~self._interrupted[who]
            rules = np.where(is_plain, cache.by_frame_pointer, rules)
        cfa, has_cfa = self._frames.cfa(who, rules)
        if self._has_chain:
            self._meet_chain(who, rules, cfa, has_cfa)
        moved, stuck = self._step(who, rules, cfa, has_cfa)
        if len(stuck) and self._machine is not ARM:
            may_try = np.ones(len(stuck), bool) if is_forced else self._skip_no_caller(stuck)
            more, still = self._step_by_frame_pointer(stuck[may_try])
            moved, stuck = np.concatenate([moved, more]), np.concatenate([stuck[~may_try], still])
        self._pass_records(moved)
        if self._scans and len(stuck):
            guessed = self._scan(stuck)
            self.endings[guessed], self._next_record[guessed] = Ending.CUT, -1
            moved = np.concatenate([moved, guessed])
        return moved

    def _step_by_frame_pointer(self, who: Array) -> tuple[Array, Array]:
        rules = np.full(len(who), self._cache.by_frame_pointer)
        self._has_record[who] = self._fp[who] == self._next_record[who]
        return self._step(who, rules, *self._frames.cfa(who, rules))

    def _skip_no_caller(self, who: Array) -> Array:
        """Whether the frame pointer leads to the direct caller, for frames with no table, as in
        V8's builtins. It does if no return address lies below its record."""
        frames, machine = self._frames, self._machine
        sp, (fp, has_fp) = self._sp[who], frames.register(who, machine.fp)
        counts = (fp + machine.record[0] - sp) // machine.word
        is_unknown = np.isin(self._cache.basis[self._rules[who]], (Basis.NOTHING, Basis.CODE))
        is_record = is_unknown & has_fp & (counts >= 0) & (fp - sp < _MAX_FRAME_BYTES)
        is_next = is_record & (counts <= _UNKNOWN_FRAME_WORDS)
        if machine.has_link:  # or else the caller may be known only to the link register
            link, has_link = frames.register(who, machine.link)
            saved = frames.load(who, fp + machine.record[1])[0]
            is_next &= ~self._interrupted[who] | (has_link & (link == saved))
        counts *= is_next
        rows = np.repeat(np.arange(len(who)), counts)
        slots = sp[rows] + ragged(np.zeros_like(counts), counts) * machine.word
        words, found = frames.load(who[rows], slots)
        arrivals = self._place(who[rows], words, np.zeros(len(rows), bool))[2]
        is_next[rows[~found | (arrivals > Arrival.PLANTED)]] = False
        is_intact = is_record & (fp == self._next_record[who]) & self._has_chain
        self.endings[who[is_intact]] = np.where(is_next, Ending.JOINS, Ending.GAP)[is_intact]
        # An interrupted function can be anywhere, even with its return address in a register.
        return np.asarray(is_next & ~self._interrupted[who])

    def _step(self, who: Array, rules: Array, cfa: Array, has_cfa: Array) -> tuple[Array, Array]:
        """The threads that moved up, and those for which another way may be tried."""
        frames, cache, machine = self._frames, self._cache, self._machine
        basis, was_chained = cache.basis[rules], cache.has_record[rules] | cache.is_framed[rules]
        sp, fp, known, old_pc = self._sp[who], self._fp[who], frames.known[who], self._pc[who]
        callers, is_good = frames.step(who, rules, cfa)
        is_signal, is_table = basis == Basis.SIGNAL, basis == Basis.TABLE
        # Only a function whose return address is still in a register can do without a frame.
        in_register = cache.save_count[rules] == 0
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
            for rule, is_there in zip(self._cache.by_sigpage, frames, strict=True):
                self._rules[who[is_there]] = rule

    def _up_beside_chain(self, who: Array, rules: Array) -> Array:
        """Goes as far as the copy allows, and leaves to the kernel's chain all that it can."""
        frames, machine, basis = self._frames, self._machine, self._cache.basis[rules]
        cfa, has_cfa = frames.cfa(who, rules)
        self._meet_chain(who, rules, cfa, has_cfa)
        record_end = self._next_record[who] + machine.record[1] + machine.word
        is_left = self._has_record[who] & (record_end > frames.top[who])
        rows = np.flatnonzero(~is_left & (basis != Basis.FRAME_POINTER) & (basis != Basis.SIGNAL))
        moved, _ = self._step(who[rows], rules[rows], cfa[rows], has_cfa[rows])
        self._pass_records(moved)
        return moved

    def _meet_chain(self, who: Array, rules: Array, cfa: Array, has_cfa: Array) -> None:
        """Notes whether each frame has the record that the kernel read next, and so how its stack
        ends if no step is made from here."""
        cache, machine = self._cache, self._machine
        record, sp, basis = self._next_record[who], self._sp[who], cache.basis[rules]
        if (
            not machine.has_link
            and (
                is_extra := has_cfa
                & cache.keeps_chain[rules]
                & ~cache.is_framed[rules]
                & (record == sp - 2 * machine.word)
            ).any()
        ):
            # Around its calls of duffzero and duffcopy, Go puts a further record below the frame.
            record[is_extra] = (cfa + cache.record_offset[rules])[is_extra]
            self._next_record[who] = record
            self.passed[who] += is_extra
        fp, has_fp = self._frames.register(who, machine.fp)
        is_intact, above = has_fp & (fp == record), record - sp
        owns = cache.has_record[rules] & has_cfa & (cfa + cache.record_offset[rules] == record)
        owns &= above >= -machine.word * machine.has_link  # Go's lies just below the frame
        is_framed = cache.keeps_chain if self._has_chain_only else cache.is_framed
        joins = owns | (is_intact & is_framed[rules])
        endings = np.where(joins, Ending.JOINS, Ending.CUT)
        if machine is not ARM:
            # The delivery of a signal leaves the chain whole.
            is_spared = (cache.changed[rules] & 1 << machine.fp == 0) | (basis == Basis.SIGNAL)
            is_true = is_intact & is_spared & (above >= 0) & (above < _MAX_FRAME_BYTES)
            endings[is_true] = Ending.GAP
            if self._method is Method.LEAF:
                endings[is_intact & (basis == Basis.NOTHING)] = Ending.JOINS
        self.endings[who], self._has_record[who] = endings, joins

    def _pass_records(self, moved: Array) -> None:
        self.endings[moved] = Ending.CUT
        passing = moved[self._has_record[moved]]
        self.passed[passing] += 1
        self._next_record[passing] = self._fp[passing]

    def _recover_bases(self, who: Array, rules: Array) -> None:
        """A thread that was read without being stopped shows only its pc and stack pointer."""
        frames, cache, machine = self._frames, self._cache, self._machine
        known, bases = frames.known[who], cache.base[rules]
        is_needed = (known >> bases & 1 == 0) & (known & 1 << machine.sp != 0)
        if is_needed.any():
            who, bases = who[is_needed], bases[is_needed]
            binaries, offsets = self._locate(who, self._pc[who].view(np.uint64))
            places = binaries, offsets, self._interrupted[who], self._thumb[who], bases
            heights = cache.heights(np.stack([column.astype(np.int64) for column in places], 1))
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
        """Returns each address without its extra bits, its rule, and its Arrival."""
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
        return pc, *self._cache.look_up(binaries, offsets, interrupted, thumb)
