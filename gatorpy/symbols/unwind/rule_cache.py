"""The rules met so far on one machine, as columns, so that all threads can step at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array
from gatorpy.symbols.unwind.code import Code, PagedCode, Pages
from gatorpy.symbols.unwind.expressions import LOAD, register_plus
from gatorpy.symbols.unwind.machines import ARM, Architecture
from gatorpy.symbols.unwind.rule import NO_RULE, Arrival, Basis, Rule, frame_pointer_rule
from gatorpy.symbols.unwind.signals import ARM_RULES
from gatorpy.symbols.unwind.threads import Link

if TYPE_CHECKING:
    from gatorpy.symbols.unwind.finder import RuleFinder

_OFFSET_BITS = 38
_COLUMNS = 15
_PLACES_KEPT = 1 << 17


class RuleCache:
    """Stores unwind rules in columns. A rule is known by the number of its row."""

    def __init__(
        self, machine: Architecture, code_of: Callable[[int], Code | None], damaged: dict[int, str]
    ) -> None:
        self.machine, self._code_of, self._damaged = machine, code_of, damaged
        self.rules: list[Rule] = []
        self._numbers: dict[Rule, int] = {}
        self._finders: dict[int, tuple[Code, RuleFinder]] = {}
        self._pages: Pages = {}
        self._heights: dict[tuple[int, ...], int] = {}
        self._has_code: Array = np.zeros(0, np.int8)  # by binary; -1 until it is asked for
        # Keys, each a binary, an offset and two flags; and a rule and an Arrival for each.
        self._places = Numbering()
        self._answers: Array = np.zeros(0, np.int64)
        self._table: Array = np.zeros((_COLUMNS, 0), np.int64)
        self._saves: Array = np.zeros((2, 0), np.int64)
        self._number(NO_RULE)
        self.by_frame_pointer = self._number(frame_pointer_rule(machine))
        self.by_sigpage = [self._number(rule) for rule in ARM_RULES if machine is ARM]
        self._extend_columns()

    def look_up(
        self, binaries: Array, offsets: Array, interrupted: Array, thumb: Array
    ) -> tuple[Array, Array]:
        """The rule and the Arrival of each place."""
        binaries, offsets = binaries.astype(np.int64), offsets.astype(np.int64)
        answers = np.where(binaries < 0, 0, self.by_frame_pointer << 2 | Arrival.UNSEEN)
        seen = np.flatnonzero(self._with_code(binaries) & (offsets >> _OFFSET_BITS == 0))
        keys = ((binaries << _OFFSET_BITS | offsets) << 2 | thumb << 1 | interrupted)[seen]
        rows = self._places.find(keys)
        if len(new := np.flatnonzero(rows < 0)):
            self._learn(np.array(sorted(set(keys[new].tolist()))))
            rows[new] = self._places.find(keys[new])
        answers[seen] = self._answers[rows]
        return answers >> 2, answers & 3

    def links(self, rules: Array) -> Array:
        basis, links = self.basis[rules], np.full(len(rules), Link.UNKNOWN)
        links[(basis == Basis.TABLE) | (basis == Basis.SIGNAL)] = Link.BROKEN
        links[(basis == Basis.TABLE) & self.keeps_chain[rules]] = Link.KEPT
        links[basis == Basis.ROOT] = Link.ROOT
        return links

    def heights(self, places: Array) -> Array:
        """How far above the stack pointer a register points, or -1 where that is not fixed.

        Each row is a binary, an offset, whether it is interrupted and Thumb, and the register.
        """
        distinct, inverse = np.unique(places, axis=0, return_inverse=True)
        keys = [tuple(row) for row in distinct.tolist()]
        for key in keys:
            binary, offset, is_interrupted, is_thumb, register = key
            if key not in self._heights and binary in self._finders:
                code, finder = self._finders[binary]
                [address] = code.addresses(np.array([offset]).astype(np.uint64)).tolist()
                self._heights[key] = finder.height(address, is_interrupted, is_thumb, register)
        return np.array([self._heights.get(key, -1) for key in keys])[inverse.ravel()]

    def forget(self) -> None:
        """Drops the workings behind the rules, and the places too once they are many."""
        for _, finder in self._finders.values():
            finder.forget()
        self._heights = {}
        self._pages.clear()
        if len(self._answers) > _PLACES_KEPT:
            self._places, self._answers = Numbering(), self._answers[:0]

    def renumber(self, numbers: dict[int, int]) -> None:
        """`numbers` has the new number of each binary that is kept, in their old order."""
        shift, keys = _OFFSET_BITS + 2, self._places.keys.view(np.int64)
        new = np.array([numbers.get(old, -1) for old in range(len(self._has_code))], np.int64)
        binaries = new[keys >> shift]
        kept = binaries >= 0
        self._places = Numbering()
        self._places.extend((binaries << shift | keys & (1 << shift) - 1)[kept])
        self._answers = self._answers[kept]
        self._has_code = np.append(self._has_code[:-1][new[:-1] >= 0], np.int8(0))
        self._finders = {numbers[n]: one for n, one in self._finders.items() if n in numbers}
        self.forget()

    def _with_code(self, binaries: Array) -> Array:
        # One spare place at the end, for binary -1.
        if (more := int(binaries.max(initial=0)) + 2 - len(self._has_code)) > 0:
            unasked = np.full(more + bool(len(self._has_code)), -1, np.int8)
            self._has_code = np.concatenate([self._has_code[:-1], unasked])
            self._has_code[-1] = 0
        for binary in sorted(set(binaries[self._has_code[binaries] < 0].tolist())):
            code = self._code_of(binary)
            if code is not None and code.is_found:
                from gatorpy.symbols.unwind.finder import RuleFinder

                paged, complain = PagedCode(code, self._pages), partial(self._complain, code)
                self._finders[binary] = code, RuleFinder(paged, self.machine, complain)
            self._has_code[binary] = binary in self._finders
        found: Array = self._has_code[binaries] > 0
        return found

    def _complain(self, code: Code, problem: str) -> None:
        for binary, (known, _) in self._finders.items():
            if known is code:
                self._damaged.setdefault(binary, problem)

    def _learn(self, keys: Array) -> None:
        answers = []
        # Last first, since code with no table often has the rule of the code that follows it.
        edges = np.flatnonzero(np.diff(keys[::-1] >> _OFFSET_BITS + 2)) + 1
        for group in np.split(keys[::-1], edges):
            code, finder = self._finders[int(group[0]) >> _OFFSET_BITS + 2]
            offsets = (group >> 2 & (1 << _OFFSET_BITS) - 1).astype(np.uint64)
            for key, address in zip(group.tolist(), code.addresses(offsets).tolist(), strict=True):
                rule, arrival = NO_RULE, Arrival.NEVER
                if 0 < address < 1 << 62:
                    rule, arrival = finder.find(address, bool(key & 1), bool(key & 2))
                answers.append(self._number(rule) << 2 | arrival)
        self._places.extend(keys)
        self._answers = np.append(self._answers, answers[::-1])
        self._extend_columns()

    def _number(self, rule: Rule) -> int:
        number = self._numbers.setdefault(rule, len(self.rules))
        if number == len(self.rules):
            self.rules.append(rule)
        return number

    def _extend_columns(self) -> None:
        new = self.rules[self._table.shape[1] :]
        rows = np.array([self._row(rule) for rule in new], np.int64).reshape(-1, _COLUMNS)
        saves = np.array([save for rule in new for save in rule.saved], np.int64).reshape(-1, 2)
        self._table = np.concatenate([self._table, rows.T], axis=1)
        self._saves = np.concatenate([self._saves, saves.T], axis=1)
        self.saved_register, self.saved_offset = self._saves
        self.basis, self.cfa_register, self.cfa_offset, self.return_register = self._table[:4]
        self.lost, self.changed, self.save_count, self.record_offset = self._table[4:8]
        self.base = self._table[8]
        flags = self._table[9:].astype(bool)
        self.has_record, self.is_framed, self.has_cfa_expression, self.has_computed = flags[:4]
        self.is_unusual = flags[4]  # it goes by more than `Footprints` notes
        self.keeps_chain = flags[5]
        self.first_save = np.cumsum(self.save_count) - self.save_count

    def _row(self, rule: Rule) -> tuple[int, ...]:
        """`record_offset` is where, from the CFA, the frame pointer points once it is set up."""
        machine, slots = self.machine, dict(rule.saved)
        fp_at, return_at = machine.record
        record_offset = slots.get(machine.fp, 0) - fp_at
        has_record = (
            machine.fp in slots and slots.get(rule.return_register) == record_offset + return_at
        )
        # A function that realigns its stack finds the record from the frame pointer alone.
        is_framed = (machine.fp, (*register_plus(machine.fp, fp_at), (LOAD, 0))) in rule.computed
        if has_record and rule.cfa_expression is None:
            is_framed = (rule.cfa_register, rule.cfa_offset) == (machine.fp, -record_offset)
        changed = rule.lost | sum(1 << register for register, _ in (*rule.saved, *rule.computed))
        is_usual = rule.cfa_register in machine.bases and not (rule.cfa_expression or rule.computed)
        is_usual &= rule.return_register in (machine.link, machine.pc)
        return (
            *rule[:4],
            rule.lost,
            changed,
            len(slots),
            record_offset,
            machine.fp if rule.cfa_expression else rule.cfa_register,
            has_record,
            is_framed,
            rule.cfa_expression is not None,
            bool(rule.computed),
            rule.basis > Basis.ROOT and not is_usual,
            # An AArch64 table goes on counting from the stack pointer once the record is made.
            is_framed or (has_record and (machine.has_link or rule.sets_fp)),
        )
