"""Chooses the rule for an address in one binary, from its tables or else from its code."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property

from gatorpy.symbols.go_table import GoTable, read_go_table
from gatorpy.symbols.unwind import go
from gatorpy.symbols.unwind.calls import follows_call
from gatorpy.symbols.unwind.cfi import CallFrames
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.exidx import ExceptionIndex
from gatorpy.symbols.unwind.inference import Inference
from gatorpy.symbols.unwind.machines import AARCH64, ARM, RISCV64, Machine
from gatorpy.symbols.unwind.modes import looks_like_thumb
from gatorpy.symbols.unwind.rule import NO_RULE, ROOT_RULE, Basis, Rule, frame_pointer_rule
from gatorpy.symbols.unwind.signals import signal_rule
from gatorpy.symbols.unwind.starters import looks_like_starter


class Arrival(IntEnum):
    """How believable it is that a function returns to an address."""

    NEVER = 0
    PLANTED = 1  # a function's start, which makecontext and Go put at the bottom of new stacks
    UNSEEN = 2  # mapped code that is not at hand
    EXPECTED = 3  # after a call, or a signal's trampoline


class Finder:
    def __init__(self, code: Code, machine: Machine, complain: Callable[[str], None]) -> None:
        self._code, self._machine, self._complain = code, machine, complain
        self._inference = Inference(code, machine)

    def find(self, address: int, is_interrupted: bool, is_thumb: bool) -> tuple[Rule, Arrival]:
        if rule := signal_rule(self._code, self._machine, address):
            return rule, Arrival.EXPECTED
        inside = address - (not is_interrupted)
        function = self._go and self._go.function(inside)
        if function and go.is_root(function, is_interrupted):  # goexit is planted, with no call
            return ROOT_RULE, Arrival.EXPECTED
        if is_interrupted or follows_call(self._code, self._machine, address, is_thumb):
            if self._go and function:
                rule = go.go_rule(self._code, self._machine, self._go, function, inside)
                return rule, Arrival.EXPECTED
            return self._rule(address, is_interrupted, is_thumb), Arrival.EXPECTED
        rule = self._from_dwarf(address - 1)
        if rule and rule.basis is Basis.SIGNAL:
            return rule, Arrival.EXPECTED
        start = self._code.function_start(address)
        if start is not None and address - start <= 4:
            return self._from_dwarf(address) or NO_RULE, Arrival.PLANTED
        return NO_RULE, Arrival.NEVER

    def extent(self, address: int) -> tuple[int, int] | None:
        """Of the function that an unwind entry describes there."""
        return self._eh_frame.extent(address) or self._debug_frame.extent(address)

    def start_by_code(self, address: int) -> int | None:
        """On 32-bit ARM most functions have no entry, and the linker merges those that do. There a
        function starts at the last push of lr, or entry, from which its code leads here."""
        if self._machine is not ARM:
            return None
        entry = self._exidx.entry(address)
        for exact in (address | 1, address & ~3):
            push = self._inference.last_push(exact)
            starts = [at for at in (push, entry and entry[0] | exact & 1) if at is not None]
            for start in sorted(starts, reverse=True):
                if self._inference.leads_to(start, exact):
                    return start & ~1
        return None

    def height(self, address: int, is_interrupted: bool, is_thumb: bool, register: int) -> int:
        """How far above the stack pointer the register points, or -1 where that is not fixed."""
        if not 0 < address < 1 << 62:
            return -1
        inside = address - (not is_interrupted)
        if (exact := self._with_mode(address, is_interrupted, is_thumb)) is None:
            return -1
        return self._inference.height(exact, register, self._start_of(inside, exact))

    def _start_of(self, inside: int, address: int) -> int | None:
        start = self._code.function_start(inside) or self._eh_frame.function_start(inside)
        if start is None and self._machine is ARM:
            return self._inference.last_push(address)
        return start

    def _rule(self, address: int, is_interrupted: bool, is_thumb: bool) -> Rule:
        machine = self._machine
        # A call that never returns may be the last instruction of its function.
        inside = address - (not is_interrupted)
        table = self._from_dwarf(inside)
        if machine is RISCV64:
            return table or frame_pointer_rule(machine)
        if (exact := self._with_mode(address, is_interrupted, is_thumb)) is None:
            return table or self._in_either_mode(address)
        address = exact
        if table is not ROOT_RULE and self._inference.is_outermost(address, is_interrupted):
            return ROOT_RULE
        if table and machine is AARCH64 and (mended := self._in_resolver(table, inside)):
            return mended
        if table and not (is_interrupted and machine.fp in dict(table.computed)):
            return table
        if table:
            # GCC's entry for a realigned frame goes on using the frame pointer after it is popped.
            rule = self._inference.rule(address, is_interrupted)
            is_popped = rule and machine.fp not in dict((*rule.saved, *rule.computed))
            return rule if rule and is_popped else table
        if machine is ARM and (entry := self._exidx.entry(inside)):
            # The linker merges entries, and may let one run on over functions that have none.
            start, table = entry
            function = self._code.function_start(inside)
            if not is_interrupted and (function is None or function & ~1 == start):
                return table
        if rule := self._inference.rule(address, is_interrupted) or table:
            return rule
        if not is_interrupted and looks_like_starter(self._code, machine, address):
            return ROOT_RULE  # musl's has no table, and no return to be followed to
        # In a function that keeps none, the frame pointer is some caller's, or is data.
        return frame_pointer_rule(machine) if self._inference.sets_up_frame(inside) else NO_RULE

    def _in_resolver(self, table: Rule, address: int) -> Rule | None:
        """glibc's entry for its AArch64 resolver long left out the two words that the PLT pushes.

        It then has the return address above the CFA, from its second instruction on.
        """
        rule = table if table.saved else self._from_dwarf(address + 4)
        if not rule or (AARCH64.link, 8) not in rule.saved:
            return None
        saved = tuple((register, offset - 16) for register, offset in rule.saved)
        return rule._replace(cfa_offset=rule.cfa_offset + 16, saved=saved)

    def _with_mode(self, address: int, is_interrupted: bool, is_thumb: bool) -> int | None:
        """With bit 0 set for Thumb. None if it may be either."""
        if self._machine is not ARM or is_thumb or not is_interrupted:
            return address | is_thumb
        mode = looks_like_thumb(self._code, address)
        return None if mode is None else address | mode

    def _in_either_mode(self, address: int) -> Rule:
        """Code that is read as the wrong kind seldom returns. If it does, nothing is sure."""
        if any(self._inference.is_outermost(address | mode, True) for mode in (0, 1)):
            return ROOT_RULE
        rules = {self._inference.rule(address | mode, True) for mode in (0, 1)} - {None}
        return (len(rules) == 1 and rules.pop()) or NO_RULE

    def _from_dwarf(self, address: int) -> Rule | None:
        return self._eh_frame.rule(address) or self._debug_frame.rule(address)

    @cached_property
    def _go(self) -> GoTable | None:
        return read_go_table(self._code)

    @cached_property
    def _exidx(self) -> ExceptionIndex:
        return ExceptionIndex(self._code, self._complain)

    @cached_property
    def _eh_frame(self) -> CallFrames:
        return CallFrames(self._code, ".eh_frame", self._machine, self._complain)

    @cached_property
    def _debug_frame(self) -> CallFrames:
        return CallFrames(self._code, ".debug_frame", self._machine, self._complain)
