"""Rules for code that has no table: from what it does before it returns, or did since it began."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.decode import x86
from gatorpy.symbols.unwind.decode.effects import ZERO
from gatorpy.symbols.unwind.expressions import LOAD, Expression, plus, register_plus
from gatorpy.symbols.unwind.machines import AARCH64, ARM, I386, THUMB_FP, X86_64, Architecture
from gatorpy.symbols.unwind.paths import CodePaths, PathState, Value, Visit
from gatorpy.symbols.unwind.rule import MAX_OFFSET, Basis, Rule

_HEADERS = (0, 0x10000, 0x200000, 0x400000, 0x8048000)  # where linkers put the ELF header
_ENTRY_BYTES = 256
_FUNCTION_INSTRUCTIONS, _SEARCHES_KEPT = 20_000, 16
_MAX_NESTING = 4
# How a function begins its frame, by the machine and whether it is Thumb.
_PUSHES = {
    (X86_64, 0): re.compile(rb"\x55\x48\x89\xe5"),
    (I386, 0): re.compile(rb"\x55\x89\xe5"),
    (ARM, 0): re.compile(rb"(?s)(?=.[\x40-\x5f]\x2d\xe9|\x04\xe0\x2d\xe5)"),
    (ARM, 1): re.compile(rb"(?s)(?=.\xb5|\x2d\xe9.[\x40-\x5f])"),
    (AARCH64, 0): re.compile(rb"(?s)(?=[\xe0-\xff](.[\xa0-\xbf]\xa9|.[\x10-\x1f]\xf8)|\xff..\xd1)"),
}
_PUSH_SEARCH_BYTES, _EPILOGUE_BYTES = 4096, 16
_AROUND = 16  # bytes on each side of a return address


class _Search(NamedTuple):
    """The progress of a search through one function, from its start."""

    visits: Iterator[Visit]
    rules: dict[int, Rule | None]
    dispatches: set[Rule]  # the rules at its jumps through a register, with its frame in place


class Inference:
    """Infers unwind rules from instructions. On 32-bit ARM, an odd address is Thumb code."""

    def __init__(self, code: Code, machine: Architecture) -> None:
        self._code, self._machine = code, machine
        self._paths = CodePaths(code, machine)
        self._search_from = lru_cache(_SEARCHES_KEPT)(self._start_search)
        self._returning: dict[int | None, bool] = {}
        self._nesting = 0
        self._settled: dict[int, Rule] = {}  # found so far, with the return address in a slot

    def rule(self, address: int, is_interrupted: bool) -> Rule | None:
        start = self._code.function_start(address - (0 if is_interrupted else 2))
        # A call may never return, and then what comes after it means nothing.
        if not is_interrupted and start is not None and (rule := self._since(start, address)):
            return rule
        if rule := self._until_return(address, is_interrupted):
            return rule
        if is_interrupted and (rule := self._in_tail_call(address)):
            return rule
        if start is not None:
            return self._since(start, address) or self._dispatched(start, address, True)
        if (start := self.last_push(address)) is None:
            return None
        return self._since(start, address) or self._dispatched(start, address, not is_interrupted)

    def height(self, address: int, register: int, start: int | None) -> int:
        """How far above the stack pointer the register points, or -1 where that is not fixed."""
        sp, here, at_calls = self._machine.sp, None, set()
        for at, size, state in self._paths.follow(start or -1, self._first_state()):
            top, base = state.registers.get(sp), state.registers.get(register)
            if not top:
                return -1  # there is an alloca, on this path or another
            height = base.offset - top.offset if base and base.base == top.base else -1
            if size and at == address:
                here = height
            elif size and height >= 0 and self._paths.is_call(at):
                at_calls.add(height)
        if here is None:  # it is reached only through a switch
            here = at_calls.pop() if len(at_calls) == 1 else -1
        return here if here < MAX_OFFSET else -1

    def sets_up_frame(self, address: int) -> bool:
        """Whether the function points the frame pointer at a record, on any path."""
        fp, start = self._machine.fp, self._code.function_start(address)
        for at, size, state in self._paths.follow(start or -1, self._first_state(), 0, 100):
            record = state.registers.get(fp)
            if size and record and state.slots.get(record) == Value(fp):
                return self._code.function_start(at) == start
        return False

    def last_push(self, address: int) -> int | None:
        """Finds where a stripped function may start. A path from there must prove it."""
        is_thumb = address & (self._machine is ARM)
        end, size = address - is_thumb, 4 >> is_thumb if self._machine.has_link else 1
        text = read_before(self._code, end, _PUSH_SEARCH_BYTES) + self._code.read(end, 4)
        pushes = _PUSHES.get((self._machine, is_thumb))
        places = [push.start() for push in pushes.finditer(text)] if pushes else []
        places = [at for at in places if at <= _PUSH_SEARCH_BYTES and at % size == 0]
        return address - _PUSH_SEARCH_BYTES + places[-1] if places else None

    def leads_to(self, start: int, address: int) -> bool:
        """Whether a path from one instruction reaches the other."""
        self._since(start, address)
        return address in self._search_from(start).rules

    def is_outermost(self, address: int, is_interrupted: bool) -> bool:
        if is_in_clone(self._code, self._machine, address & ~(self._machine is ARM)):
            return True
        if not (self._entry and 0 <= address - self._entry < _ENTRY_BYTES):
            return False
        calls, first_return = None, 0
        for at, size, state in self._paths.follow(self._entry, self._first_state(), 2):
            if not size and not state.calls:
                return False  # a library's entry point may be any function
            if size and at == address:
                calls, first_return = state.calls, state.first_return
        if calls is None or calls <= (not is_interrupted):
            return calls is not None
        # The loader goes on after its first call, where it has a label. A program's entry point
        # runs into the next function.
        is_inside = self._code.function_start(address) in (None, self._entry, first_return)
        return is_inside and not self.rule(address, is_interrupted)

    @cached_property
    def _entry(self) -> int:
        for address in _HEADERS:
            if (header := self._code.read(address, 32)).startswith(b"\x7fELF"):
                return int.from_bytes(header[24 : 24 + self._machine.word], "little")
        return 0

    def _first_state(self) -> PathState:
        return PathState({n: Value(n) for n in range(self._machine.pc)})

    def _until_return(self, address: int, is_interrupted: bool) -> Rule | None:
        machine, state = self._machine, self._first_state()
        if not is_interrupted:
            kept = {n: Value(n) for n in (machine.sp, *machine.preserved)}
            state = PathState(kept, calls=1, first_call=Value(machine.sp), first_return=address)
        for at, size, end in self._paths.follow(address, state):
            if size == 0 and self._is_return(end, at):
                rule = self._rule_at_return(end, end.registers[at])
            elif size and at in self._settled and self._still_holds(self._settled[at], end):
                rule = self._settled[at]
            else:
                continue
            if machine.link in dict(rule.saved) and not (rule.computed or rule.cfa_expression):
                self._settled[address] = rule
            return rule
        return None

    def _still_holds(self, rule: Rule, state: PathState) -> bool:
        """Whether a later instruction's rule is also right before the path that led to it."""
        machine, slots = self._machine, dict(rule.saved)
        unsaved = (n for n in (rule.cfa_register, *machine.preserved) if n not in slots)
        places = [Value(rule.cfa_register, rule.cfa_offset + at) for at in slots.values()]
        return (
            (machine.has_link or state.first_call not in places)  # as at a return
            and all(state.registers.get(n) == Value(n) for n in (rule.cfa_register, *unsaved))
            and not any(slot in state.slots for slot in places)
        )

    def _is_return(self, state: PathState, register: int) -> bool:
        machine = self._machine
        cfa, target = state.registers.get(machine.sp), state.registers.get(register)
        if not (cfa and target) or target.offset or abs(cfa.offset) >= MAX_OFFSET:
            return False
        if not isinstance(slot := target.base, Value):
            return slot == machine.link and cfa.base in (machine.sp, *machine.preserved)
        if slot.base not in (cfa.base, machine.sp, machine.fp) or cfa.base == ZERO:
            return False
        # Running on into the next function would return through the word on top at the call.
        return machine.has_link or slot != state.first_call or self._needs_no_frame(state)

    def _needs_no_frame(self, state: PathState) -> bool:
        """GCC calls an x86 function of the same file with no frame, if that one needs no alignment.

        Unlike the calls that never return, such a call is direct, and is seen to come back.
        """
        target = x86.local_callee(self._code.read, state.first_return - 5)
        if target is not None and target not in self._returning and self._nesting < _MAX_NESTING:
            self._returning[target] = False
            self._nesting += 1
            self._returning[target] = self._until_return(target, True) is not None
            self._nesting -= 1
        return self._returning.get(target, False)

    def _rule_at_return(self, state: PathState, target: Value) -> Rule:
        machine, cfa = self._machine, state.registers[self._machine.sp]
        values = {n: state.registers.get(n) for n in machine.preserved} | {machine.link: target}
        saved, computed, lost = [], [], 0
        for register, value in values.items():
            slot = value.base if value and not value.offset else None
            if isinstance(slot, Value) and slot.base == cfa.base and abs(slot.offset) < MAX_OFFSET:
                saved.append((register, slot.offset - cfa.offset))
            elif value is None or value.base == ZERO:
                lost |= 1 << register
            elif value != Value(register):
                computed.append((register, _expression(value)))
        base, expression = (
            (0, _expression(cfa)) if isinstance(cfa.base, Value) else (cfa.base, None)
        )
        return Rule(
            Basis.CODE, base, cfa.offset, machine.link, (*saved,), lost, expression, (*computed,)
        )

    def _since(self, start: int, address: int) -> Rule | None:
        """Goes on with the function's one search, as far as is needed."""
        visits, rules, dispatches = self._search_from(start)
        while address not in rules and (visit := next(visits, None)):
            at, size, state = visit
            if size:
                # An IT block counts as one instruction.
                places = range(at, at + size, 2) if self._machine is ARM else (at,)
                rules.update(dict.fromkeys(places, rule := self._rule_in_body(state)))
                if rule and rule.cfa_offset > 0 and self._is_dispatch(at, state):
                    dispatches.add(rule)
        return rules.get(address)

    def _dispatched(self, start: int, address: int, is_inside: bool) -> Rule | None:
        """Infers the rule for code that only a computed goto reaches, as in an interpreter. It has
        the frame that the function has at those jumps, if it goes on to another jump with the same
        frame. Unless it `is_inside` the function, it must make a call, which needs a frame."""
        search = self._search_from(start)
        if address in search.rules or len(search.dispatches) != 1:
            return None
        [rule] = search.dispatches
        base = Value(rule.cfa_register)
        for at, size, state in self._paths.follow(address, self._first_state()):
            if state.registers.get(rule.cfa_register) != base or not (is_inside or state.calls):
                continue
            if size and (search.rules.get(at) == rule or self._is_dispatch(at, state)):
                return rule
        return None

    def _in_tail_call(self, address: int) -> Rule | None:
        """Infers the rule between the fetch of the return address and an indirect jump. Only the
        instructions before it show that this jump leaves the function."""
        machine, size = self._machine, 4 >> (address & 1)
        for start in range(address - size, address - _EPILOGUE_BYTES, -size):
            here = None
            for at, length, state in self._paths.follow(start, self._first_state(), 0, 16):
                link, sp = state.registers.get(machine.link), state.registers.get(machine.sp)
                if not (machine.has_link and link and sp and isinstance(link.base, Value)):
                    continue
                restored = [state.registers.get(n) for n in (machine.link, *machine.preserved)]
                if length and at == address:
                    here = sp, restored
                elif not length and here and here[1] == restored and self._is_return(state, at):
                    return Rule(Basis.CODE, machine.sp, sp.offset - here[0].offset, machine.link)
        return None

    def _is_dispatch(self, address: int, state: PathState) -> bool:
        """A tail call through a pointer differs in having fetched its return address again."""
        link = state.registers.get(self._machine.link)
        is_fetched = link and isinstance(link.base, Value)
        return self._machine.has_link and not is_fetched and self._paths.is_computed_jump(address)

    def _start_search(self, start: int) -> _Search:
        visits = self._paths.follow(start, self._first_state(), limit=_FUNCTION_INSTRUCTIONS)
        return _Search(visits, {}, set())

    def _rule_in_body(self, state: PathState) -> Rule | None:
        machine = self._machine
        top = 0 if machine.has_link else machine.word  # the CFA, from the first stack pointer
        bases = [machine.sp, machine.fp, *([THUMB_FP] if machine is ARM else [])]
        if (fp := state.registers.get(machine.fp)) and state.slots.get(fp) == Value(machine.fp):
            bases.reverse()  # on another path, alloca may have moved the stack pointer
        places = [
            (n, v.offset) for n in bases if (v := state.registers.get(n)) and v.base == machine.sp
        ]
        if not places or abs(places[0][1]) >= MAX_OFFSET:
            return None
        slots = {} if machine.has_link else {machine.pc: -top}
        kept = (*machine.preserved, machine.link)
        for slot, value in state.slots.items():
            is_save = value and value.base in kept and not value.offset and slot.base == machine.sp
            if value and is_save and isinstance(value.base, int) and -MAX_OFFSET < slot.offset < 0:
                slots.setdefault(value.base, slot.offset - top)
        base, offset = places[0]
        if state.calls and (base, offset) == (machine.sp, 0):
            return None  # a caller has a frame, so this is a part that was split off a function
        if machine.link not in slots and state.registers.get(machine.link) != Value(machine.link):
            return None
        return Rule(Basis.CODE, base, top - offset, machine.link, tuple(sorted(slots.items())))


def _expression(value: Value) -> Expression:
    if isinstance(value.base, Value):
        return (*_expression(value.base), (LOAD, 0), *plus(value.offset))
    return register_plus(value.base, value.offset)


def _at_return(before: bytes, after: bytes) -> bytes:
    return rb"(?<=%b)(?:%b)" % (before, after)


# How clone calls a new thread's function: glibc's on ARM, and musl's, which then makes an exit.
_CLONES = {
    X86_64: [_at_return(rb"\x41\xff\xd1", rb"\x89\xc7\x31\xc0\xb0\x3c\x0f\x05")],
    AARCH64: [_at_return(rb"\x3f\xd6", rb"\xa8\x0b\x80\xd2\x01\0\0\xd4")],
    ARM: [
        _at_return(rb"\x01\x98\x5d\xf8\x08\xcb\xe0\x47|\x08\xc0\x9d\xe4\x3c\xff\x2f\xe1", b""),
        _at_return(rb".", rb"\x01\x70\xa0\xe3\0\0\0\xef|\x01\x27\0\xdf|\x4f\xf0\x01\x07\0\xdf"),
    ],
}
# A call through a pointer, whose result goes straight to exit or pthread_exit; or, in glibc's
# start_thread, through the thread's descriptor, where the result is then stored.
_STARTERS = {
    X86_64: [
        _at_return(rb"\xff[\x10-\x13\xd0-\xd7]", rb"(?:\x89\xc7|\x48\x89\xc7|\x48\x63\xf8)\xe8"),
        _at_return(rb"\xff[\x90-\x97].[\x04-\x06]\0\0", rb".{0,3}\x64\x48\x89.\x25|[\xe9\xeb]"),
    ],
    AARCH64: [_at_return(rb"\x3f\xd6", rb"(?:\0\x7c\x40\x93)?...[\x94-\x97]")],
}


def is_in_clone(code: Code, machine: Architecture, return_address: int) -> bool:
    return _matches(code, _CLONES.get(machine, []), return_address)


def looks_like_starter(code: Code, machine: Architecture, return_address: int) -> bool:
    """Whether it could be the call of `main`, or of a thread's function. Other code can look the
    same, so this only says why a stack that ends here does."""
    return _matches(code, _STARTERS.get(machine, []), return_address)


def _matches(code: Code, patterns: list[bytes], address: int) -> bool:
    if len(around := code.read(address - _AROUND, 2 * _AROUND)) < 2 * _AROUND:  # at a segment's end
        around = read_before(code, address, _AROUND) + code.read(address, _AROUND)
    return bool(patterns and _any_of(*patterns).match(around, _AROUND))


@cache
def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)
