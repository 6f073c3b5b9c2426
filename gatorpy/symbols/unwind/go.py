"""Rules for Go code. Its DWARF lacks the frame pointer, and is wrong at a change of stack."""

from __future__ import annotations

import re

from gatorpy.symbols.go_table import GoFunction, GoTable
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.expressions import plus
from gatorpy.symbols.unwind.machines import AARCH64, X86_64, Machine
from gatorpy.symbols.unwind.rule import (
    MAX_OFFSET,
    NO_RULE,
    Basis,
    Rule,
    frame_pointer_rule,
)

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
    code: Code, machine: Machine, table: GoTable, function: GoFunction, address: int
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
