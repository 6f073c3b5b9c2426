"""Chooses the rule for an address in one binary, from its tables or else from its code."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from functools import cached_property

from gatorpy.formats.instructions import operand_size
from gatorpy.symbols.go_table import GoFunction, GoTable, read_go_table
from gatorpy.symbols.unwind.cfi import CallFrames
from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.exidx import ExceptionIndex
from gatorpy.symbols.unwind.expressions import plus
from gatorpy.symbols.unwind.inference import Inference, looks_like_starter
from gatorpy.symbols.unwind.machines import AARCH64, ARM, RISCV64, X86_64, Architecture
from gatorpy.symbols.unwind.modes import looks_like_thumb
from gatorpy.symbols.unwind.rule import (
    MAX_OFFSET,
    NO_RULE,
    ROOT_RULE,
    Arrival,
    Basis,
    Rule,
    frame_pointer_rule,
)
from gatorpy.symbols.unwind.signals import signal_rule

# These leave a goroutine for the scheduler's stack and never return. It may be running elsewhere.
_LEAVERS = ("runtime.mcall", "runtime.morestack")
# The prologue saves the frame pointer and sets it: by a push since Go 1.21, and before by a store.
_SAVES_BP = re.compile(
    rb"(?s)(\x55|\x48\x89\x6c\x24.|\x48\x89\xac\x24.{4})(?=\x48\x89\xe5|\x48\x8d[\x2c\x6c\xac]\x24)|(\x48\x89\x2c\x24)(?=\x48\x8d\x2c\x24)"
)
_PROLOGUE_BYTES = 64


def is_root(function: GoFunction, is_interrupted: bool) -> bool:
    # A signal's trampoline is a top frame only to Go's own traceback.
    is_top = function.is_top_frame and function.name != "runtime.sigtramp"
    return is_top or (function.name in _LEAVERS and not is_interrupted)


def go_rule(
    code: Code, machine: Architecture, table: GoTable, function: GoFunction, address: int
) -> Rule:
    """`address` is inside the instruction that the function is at."""
    if function.writes_sp:
        return frame_pointer_rule(machine) if machine in (X86_64, AARCH64) else NO_RULE
    size, word = table.frame_bytes(function, address), machine.word
    if not 0 <= size < MAX_OFFSET:
        return NO_RULE
    lost = sum(1 << register for register in machine.preserved if register != machine.fp)
    if machine.has_link:
        rule = Rule(Basis.TABLE, machine.sp, size, machine.link, (), lost)
        if not size:
            return rule
        if machine is not AARCH64:
            return rule._replace(saved=((machine.link, -size),))
        # The frame pointer is saved just below the stack pointer, where no copy reaches. But the
        # caller's points just below the caller's stack pointer, too.
        saved = ((machine.fp, -size - word), (machine.link, -size))
        return rule._replace(saved=saved, computed=((machine.fp, plus(-word)),))
    rule = Rule(Basis.TABLE, machine.sp, size + word, machine.pc, ((machine.pc, -word),), lost)
    prologue = code.read(function.start, min(_PROLOGUE_BYTES, function.end - function.start))
    saving = _SAVES_BP.search(prologue) if machine is X86_64 and size else None
    if saving and address >= function.start + saving.end():
        return rule._replace(saved=((machine.fp, -2 * word), *rule.saved), sets_fp=True)
    return rule


def follows_call(code: Code, machine: Architecture, address: int, is_thumb: bool) -> bool:
    before = read_before(code, address, 8)
    earlier, last = struct.unpack("<II", before)
    first_half, half = last & 0xFFFF, last >> 16
    if machine is AARCH64:  # bl; blr, with or without authentication
        return address % 4 == 0 and (last >> 26 == 0x25 or last & 0xFEFFF000 == 0xD63F0000)
    if machine is RISCV64:  # jal or jalr that links ra; c.jalr
        return bool(last & 0xFFF in (0x0EF, 0x0E7) or half & 0xF07F == 0x9002)
    if machine is ARM and is_thumb:  # bl or blx to a label; blx to a register
        return bool((first_half >> 11 == 0x1E and half >> 14 == 3) or half & 0xFF87 == 0x4780)
    if machine is ARM:  # the same, and `mov lr, pc` before a jump
        is_call = last >> 24 & 0xF == 0xB or last >> 25 == 0x7D or last & 0xFFFFFF0 == 0x12FFF30
        return address % 4 == 0 and (is_call or earlier & 0xFFFFFFF == 0x1A0E00F)
    return before[-5] == 0xE8 or any(_is_indirect_call(before[-n:]) for n in (2, 3, 4, 6, 7))


def _is_indirect_call(x86: bytes) -> bool:
    return x86[0] == 0xFF and x86[1] >> 3 & 7 == 2 and 1 + operand_size(x86[1:]) == len(x86)


class RuleFinder:
    def __init__(self, code: Code, machine: Architecture, complain: Callable[[str], None]) -> None:
        self._code, self._machine, self._complain = code, machine, complain
        self._inference = Inference(code, machine)

    def find(self, address: int, is_interrupted: bool, is_thumb: bool) -> tuple[Rule, Arrival]:
        if rule := signal_rule(self._code, self._machine, address):
            return rule, Arrival.EXPECTED
        inside = address - (not is_interrupted)
        function = self._go and self._go.function(inside)
        if function and is_root(function, is_interrupted):  # goexit is planted, with no call
            return ROOT_RULE, Arrival.EXPECTED
        if is_interrupted or follows_call(self._code, self._machine, address, is_thumb):
            if self._go and function:
                rule = go_rule(self._code, self._machine, self._go, function, inside)
                return rule, Arrival.EXPECTED
            return self._rule(address, is_interrupted, is_thumb), Arrival.EXPECTED
        rule = self._from_dwarf(address - 1)
        if rule and rule.basis is Basis.SIGNAL:
            return rule, Arrival.EXPECTED
        start = self._code.function_start(address)
        if start is not None and address - start <= 4:
            return self._from_dwarf(address) or NO_RULE, Arrival.PLANTED
        return NO_RULE, Arrival.NEVER

    def forget(self) -> None:
        """Drops what it has worked out for each function, and keeps the tables' indexes."""
        self._inference = Inference(self._code, self._machine)
        for table in vars(self).values():
            if isinstance(table, CallFrames):
                table.forget()

    def extent(self, address: int) -> tuple[int, int] | None:
        """Returns the range of the function that an unwind entry describes there."""
        return self._eh_frame.extent(address) or self._debug_frame.extent(address)

    def start_by_code(self, address: int) -> int | None:
        """Finds a function's start from its instructions. On 32-bit ARM most functions have no
        entry, and the linker merges those that do. There a function starts at the last push of lr,
        or entry, from which its code leads here."""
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
        if table and machine is AARCH64 and (repaired := self._in_resolver(table, inside)):
            return repaired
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
        """Sets bit 0 of an address in Thumb code. Returns None if the mode is not known."""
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
