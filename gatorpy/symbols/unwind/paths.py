"""Follows the paths through some code, with registers and slots in terms of those at the start."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import field
from typing import NamedTuple

from gatorpy.frozen import mutable
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.decode import aarch64, arm, thumb, x86
from gatorpy.symbols.unwind.decode.effects import CALL, LEAVE, ZERO, Decoded, Effects, Op
from gatorpy.symbols.unwind.machines import AARCH64, ARM, Architecture

_MAX_KEPT = 200_000
_MAX_SLOTS = 64  # the saves come first


class Value(NamedTuple):
    """A register's first value, or the first contents of a slot, plus a number."""

    base: int | Value
    offset: int = 0


@mutable
class PathState:
    registers: dict[int, Value]  # those that are known
    slots: dict[Value, Value | None] = field(default_factory=dict)  # those that were written
    calls: int = 0
    first_call: Value | None = None  # the stack pointer then
    first_return: int = 0  # the address after it

    def copy(self) -> PathState:
        registers, slots = dict(self.registers), dict(self.slots)
        return PathState(registers, slots, self.calls, self.first_call, self.first_return)

    def sum(self, register: int, number: int) -> Value | None:
        value = Value(ZERO) if register == ZERO else self.registers.get(register)
        return value and Value(value.base, value.offset + number)


class Visit(NamedTuple):
    address: int
    size: int  # 0 for a return, whose `address` is the register that it goes through
    state: PathState  # valid until the next visit


class CodePaths:
    def __init__(self, code: Code, machine: Architecture) -> None:
        self._code, self._machine = code, machine
        self._instructions: dict[int, Decoded] = {}

    def follow(
        self, start: int, state: PathState, max_calls: int = 1 << 30, limit: int = 2000
    ) -> Iterator[Visit]:
        """Visits up to `limit` instructions, once each, and each return.

        Paths with the fewest calls come first, since what follows a call that never returns
        is not a path at all.
        """
        waiting, seen = deque([(start, state)]), set[int]()
        while waiting and len(seen) < limit:
            address, state = waiting.popleft()
            if address in seen or address < 0 or state.calls > max_calls:
                continue
            seen.add(address)
            size, effects, otherwise = self._instructions.get(address) or self._decode(address)
            yield Visit(address, size, state)
            ways = [(effects, state)]
            if otherwise is not None:
                ways.append((otherwise, state.copy()))
            for effects, state in ways:
                op, number = self._apply(effects, state)
                if op is Op.RETURN:
                    yield Visit(number, 0, state)
                elif op is Op.CALL:
                    state.first_return = state.first_return or address + size
                    waiting.append((address + size, state))
                elif op is not Op.STOP:
                    waiting.appendleft((number if op is Op.JUMP else address + size, state))

    def is_call(self, address: int) -> bool:
        return (self._instructions.get(address) or self._decode(address)).effects == CALL

    def is_computed_jump(self, address: int) -> bool:
        return (self._instructions.get(address) or self._decode(address)).effects == LEAVE

    def _apply(self, effects: Effects, state: PathState) -> tuple[Op | None, int]:
        """How the path goes on, and to which address or register."""
        machine, registers = self._machine, state.registers
        for op, register, source, number in effects:
            value = state.sum(source, number)
            if op is Op.STORE:
                if value and (len(state.slots) < _MAX_SLOTS or value in state.slots):
                    state.slots[value] = registers.get(register)
                continue
            if op is Op.LOAD:
                value = state.slots.get(value, Value(value)) if value and _is_near(value) else None
            elif op is Op.ADD:
                amount = state.sum(source, 0)
                is_constant = amount and amount.base == ZERO
                value = (
                    state.sum(register, amount.offset * number) if amount and is_constant else None
                )
            elif op is Op.LOSE:
                value = None
            elif op is Op.CALL:
                state.first_call = state.first_call if state.calls else registers.get(machine.sp)
                state.calls += 1
                kept = (machine.sp, *machine.preserved)
                state.registers = {n: registers[n] for n in kept if n in registers}
                return op, 0
            elif op is Op.LEAVE:
                # Only an epilogue fetches the return address, so then this is a tail call.
                link = registers.get(machine.link)
                return Op.RETURN if link and isinstance(link.base, Value) else Op.STOP, machine.link
            elif op is not Op.SET:
                return op, register if op is Op.RETURN else number
            if value is None:
                registers.pop(register, None)
            else:
                registers[register] = value
        return None, 0

    def _decode(self, address: int) -> Decoded:
        if len(self._instructions) > _MAX_KEPT:
            self._instructions.clear()
        if self._machine is AARCH64:
            instruction = aarch64.decode(self._code.read, address)
        elif self._machine is ARM:
            instruction = (thumb if address & 1 else arm).decode(self._code.read, address)
        else:
            instruction = x86.decode(self._machine, self._code.read, address)
        self._instructions[address] = instruction
        return instruction


def _is_near(address: Value) -> bool:
    """A realigned frame is found through one slot. Longer chains of pointers are data."""
    return not (isinstance(address.base, Value) and isinstance(address.base.base, Value))
