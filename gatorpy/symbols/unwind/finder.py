"""Chooses the rule for an address in one binary, from its tables or else from its code."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property

from gatorpy.symbols.unwind.calls import follows_call
from gatorpy.symbols.unwind.cfi import CallFrames
from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.exidx import ExceptionIndex
from gatorpy.symbols.unwind.inference import Inference
from gatorpy.symbols.unwind.machines import ARM, RISCV64, Machine
from gatorpy.symbols.unwind.rule import NO_RULE, ROOT_RULE, Basis, Rule, frame_pointer_rule
from gatorpy.symbols.unwind.signals import signal_rule

_ARM_SYSTEM_CALL, _THUMB_SYSTEM_CALL = b"\0\0\0\xef", b"\0\xdf"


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
        if is_interrupted or follows_call(self._code, self._machine, address, is_thumb):
            return self._rule(address, is_interrupted, is_thumb), Arrival.EXPECTED
        rule = self._from_dwarf(address - 1)
        if rule and rule.basis is Basis.SIGNAL:
            return rule, Arrival.EXPECTED
        start = self._code.function_start(address)
        if start is not None and address - start <= 4:
            return self._from_dwarf(address) or NO_RULE, Arrival.PLANTED
        return NO_RULE, Arrival.NEVER

    def height(self, address: int, is_interrupted: bool, is_thumb: bool, register: int) -> int:
        """How far above the stack pointer the register points, or -1 where that is not fixed."""
        if not 0 < address < 1 << 62:
            return -1
        inside = address - (not is_interrupted)
        address = self._with_mode(address, is_interrupted, is_thumb)
        return self._inference.height(address, register, self._start_of(inside, address))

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
        if table and not (is_interrupted and machine.fp in dict(table.computed)):
            return table
        address = self._with_mode(address, is_interrupted, is_thumb)
        if table:
            # GCC's entry for a realigned frame goes on using the frame pointer after it is popped.
            rule = self._inference.rule(address, is_interrupted)
            is_popped = rule and machine.fp not in dict((*rule.saved, *rule.computed))
            return rule if rule and is_popped else table
        if self._inference.is_outermost(address, is_interrupted):
            return ROOT_RULE
        if machine is ARM and (entry := self._exidx.entry(inside)):
            # The linker merges entries, and may let one run on over functions that have none.
            start, table = entry
            function = self._code.function_start(inside)
            if not is_interrupted and (function is None or function & ~1 == start):
                return table
        return self._inference.rule(address, is_interrupted) or table or frame_pointer_rule(machine)

    def _with_mode(self, address: int, is_interrupted: bool, is_thumb: bool) -> int:
        if self._machine is ARM:
            return address | (is_thumb or (is_interrupted and self._looks_like_thumb(address)))
        return address

    def _looks_like_thumb(self, address: int) -> bool:
        """A sample does not say. Most ARM instructions start with 0xE, for "always"."""
        if address % 4:
            return True
        if (start := self._code.function_start(address)) is not None:
            return bool(start & 1)
        around = read_before(self._code, address, 8) + self._code.read(address, 24)
        if around[4:8] == _ARM_SYSTEM_CALL:
            return False
        tops = [byte >> 4 for byte in around[3::4]]
        return around[6:8] == _THUMB_SYSTEM_CALL or (tops.count(0xE) < 4 and tops[2:4] != [0xE] * 2)

    def _from_dwarf(self, address: int) -> Rule | None:
        return self._eh_frame.rule(address) or self._debug_frame.rule(address)

    @cached_property
    def _exidx(self) -> ExceptionIndex:
        return ExceptionIndex(self._code, self._complain)

    @cached_property
    def _eh_frame(self) -> CallFrames:
        return CallFrames(self._code, ".eh_frame", self._machine, self._complain)

    @cached_property
    def _debug_frame(self) -> CallFrames:
        return CallFrames(self._code, ".debug_frame", self._machine, self._complain)
