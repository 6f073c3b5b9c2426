"""Runs the call frame instructions of one function, which give a rule for each address in it."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import field

from gatorpy.frozen import mutable
from gatorpy.symbols.unwind import expressions
from gatorpy.symbols.unwind.cursor import Cursor, DamagedTable
from gatorpy.symbols.unwind.expressions import LOAD, Expression, plus, register_plus
from gatorpy.symbols.unwind.machines import Architecture
from gatorpy.symbols.unwind.rule import MAX_OFFSET, NO_RULE, ROOT_RULE, Basis, Rule

# A register is in the slot at an offset from the CFA, or is computed, or is undefined.
_Registers = dict[int, int | Expression | None]
_Cfa = tuple[int, int, Expression | None]
_Row = tuple[_Cfa, _Registers]


@mutable
class Common:
    """A CIE: what the entries of many functions share."""

    code_factor: int
    data_factor: int
    return_register: int
    encoding: int = 0
    has_data: bool = False
    is_signal: bool = False
    first_row: _Row = ((-1, 0, None), {})
    rules: dict[tuple[object, ...], Rule] = field(default_factory=dict)  # most functions' are alike


class CfiRows:
    def __init__(self, machine: Architecture, common: Common, program: Cursor, start: int) -> None:
        self._machine, self._common = machine, common
        self._starts = [start]
        self._rows: list[_Row] = []
        self._rules: dict[int, Rule] = {}
        # Rows share a dict of registers, so a change makes a new one.
        self._cfa, self._registers = common.first_row
        self._remembered: list[_Row] = []
        data, at, end = program.data, program.at, program.end
        starts, rows, factor = self._starts, self._rows, common.code_factor
        while at < end:
            code = data[at]
            at += 1
            if code >> 6 == 1:  # these two are most of a program
                rows.append((self._cfa, self._registers))
                starts.append(starts[-1] + (code & 0x3F) * factor)
            elif code == 0x0E and at < end and data[at] < 0x80:
                self._cfa = self._cfa[0], data[at], None
                at += 1
            elif code:
                program.at = at
                self._run(code, program)
                at = program.at
        self.last = (self._cfa, self._registers)
        self._rows.append(self.last)

    def rule(self, address: int) -> Rule:
        index = bisect_right(self._starts, address) - 1
        if index not in self._rules:
            cfa, registers = self._rows[index]
            key, shared = (cfa, *registers.items()), self._common.rules
            self._rules[index] = shared[key] = shared.get(key) or self._rule_of(cfa, registers)
        return self._rules[index]

    def _run(self, code: int, program: Cursor) -> None:
        common = self._common
        if code >= 0xC0:
            self._restore(code & 0x3F)
        elif code >= 0x80:
            self._set(code & 0x3F, program.leb() * common.data_factor)
        elif code == 0x0A:
            self._remembered.append((self._cfa, self._registers))
        elif code == 0x0B:
            if not self._remembered:
                raise DamagedTable("an entry restores a state that it never saved")
            self._cfa, self._registers = self._remembered.pop()
        elif code == 0x01:
            self._advance(program.pointer(common.encoding))
        elif code <= 0x04:
            self._advance(self._starts[-1] + program.fixed(1 << code - 2) * common.code_factor)
        elif code in (0x0C, 0x0D, 0x0E, 0x0F, 0x12, 0x13):
            self._define_cfa(code, program)
        elif code == 0x2E:  # the size of the arguments
            program.leb()
        elif code not in (0x2C, 0x2D):  # negate_ra_state: signed or not, addresses are stripped
            self._define_register(code, program.leb(), program)

    def _define_cfa(self, code: int, program: Cursor) -> None:
        register, offset, _ = self._cfa
        if code == 0x0F:
            self._cfa = register, offset, _expression(program)
            return
        if code in (0x0C, 0x0D, 0x12):
            register = program.leb()
        if code in (0x0C, 0x0E):
            offset = program.leb()
        elif code != 0x0D:
            offset = program.leb(signed=True) * self._common.data_factor
        self._cfa = register, offset, None

    def _define_register(self, code: int, register: int, program: Cursor) -> None:
        factor = self._common.data_factor
        if code in (0x05, 0x11):
            self._set(register, program.leb(signed=code == 0x11) * factor)
        elif code == 0x2F:
            self._set(register, -program.leb() * factor)
        elif code == 0x06:
            self._restore(register)
        elif code == 0x07:
            self._set(register, None)
        elif code == 0x08:
            self._unset(register)
        elif code == 0x09:
            self._set(register, register_plus(program.leb()))
        elif code == 0x10:
            self._set(register, (*_expression(program), (LOAD, 0)))
        elif code == 0x16:
            self._set(register, _expression(program))
        elif code in (0x14, 0x15):
            self._set(register, plus(program.leb(signed=code == 0x15) * factor))
        else:
            raise DamagedTable("an entry has an unknown instruction")

    def _set(self, register: int, where: int | Expression | None) -> None:
        if register <= self._machine.pc:
            self._registers = {**self._registers, register: where}

    def _unset(self, register: int) -> None:
        self._registers = self._registers.copy()
        self._registers.pop(register, None)

    def _restore(self, register: int) -> None:
        first = self._common.first_row[1]
        if register in first:
            self._set(register, first[register])
        else:
            self._unset(register)

    def _advance(self, address: int) -> None:
        if address < self._starts[-1]:
            raise DamagedTable("an entry runs backwards")
        self._rows.append((self._cfa, self._registers))
        self._starts.append(address)

    def _rule_of(self, cfa: _Cfa, registers: _Registers) -> Rule:
        register, offset, expression = cfa if cfa[2] is None else (0, 0, cfa[2])
        returns = self._common.return_register
        if registers.get(returns, 0) is None:
            return ROOT_RULE
        if not (0 <= register <= self._machine.pc and returns <= self._machine.pc):
            return NO_RULE
        ordered = sorted(registers.items())
        saved = tuple((n, where) for n, where in ordered if isinstance(where, int))
        if abs(offset) >= MAX_OFFSET or any(abs(slot) >= MAX_OFFSET for _, slot in saved):
            raise DamagedTable("an entry describes a frame of gigabytes")
        return Rule(
            Basis.SIGNAL if self._common.is_signal else Basis.TABLE,
            register,
            offset,
            returns,
            saved,
            sum(1 << n for n, where in ordered if where is None),
            expression,
            tuple((n, where) for n, where in ordered if isinstance(where, tuple)),
        )


def _expression(program: Cursor) -> Expression:
    return expressions.parse(program.take(program.leb()), program.word)
