"""Signal frames, known by the code that a handler returns to, since that often has no table."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gatorpy.arrays.table import Array
from gatorpy.symbols.unwind.code import Code, read_before
from gatorpy.symbols.unwind.expressions import Values
from gatorpy.symbols.unwind.machines import AARCH64, ARM, I386, RISCV64, X86_64, Architecture
from gatorpy.symbols.unwind.rule import Basis, Rule

_SIGINFO_BYTES = 128


class _Trampoline(NamedTuple):
    code: bytes
    at: int  # where in `code` the instruction starts
    rule: Rule


def _context(machine: Architecture, offset: int, order: Iterable[int | None]) -> Rule:
    """The registers lie in this order, from `offset` above the stack pointer."""
    saved = ((n, place * machine.word) for place, n in enumerate(order) if n is not None)
    return Rule(Basis.SIGNAL, machine.sp, offset, machine.pc, tuple(sorted(saved)))


def _each(rule: Rule, *instructions: str) -> list[_Trampoline]:
    parts = [bytes.fromhex(text) for text in instructions]
    whole = b"".join(parts)
    return [_Trampoline(whole, len(b"".join(parts[:n])), rule) for n in range(len(parts))]


def _arm(number: int, rule: Rule) -> list[_Trampoline]:
    n = f"{number:02x}"
    return [
        *_each(rule, f"{n}70a0e3", "000000ef"),
        *_each(rule, f"{n}70a0e3", f"{n}0090ef"),  # the kernel's, which also suits the old ABI
        *_each(rule, f"{n}27", "00df"),
        *_each(rule, f"4ff0{n}07", "00df"),
    ]


ARM_RULES = _context(ARM, 32, range(16)), _context(ARM, _SIGINFO_BYTES + 32, range(16))
_ARM_USER_MODE = 0x10
_ARM_FRAME_BYTES = (744, 2048)  # the least and the most
_X86_64_ORDER = (*range(8, 16), 5, 4, 6, 3, 1, 0, 2, 7, 16)
_I386_ORDER = (7, 6, 5, 4, 3, 2, 1, 0, None, None, 8)
# Each loads the number of sigreturn or rt_sigreturn, and makes the call.
_TRAMPOLINES = {
    X86_64: _each(_context(X86_64, 40, _X86_64_ORDER), "48c7c00f000000", "0f05"),
    I386: [
        *_each(_context(I386, 20, _I386_ORDER), "58b877000000cd80"),
        *_each(_context(I386, 16, _I386_ORDER), "b877000000", "cd80"),
        *_each(_context(I386, _SIGINFO_BYTES + 48, _I386_ORDER), "b8ad000000", "cd80"),
    ],
    AARCH64: _each(_context(AARCH64, _SIGINFO_BYTES + 184, range(33)), "681180d2", "010000d4"),
    ARM: [*_arm(119, ARM_RULES[0]), *_arm(173, ARM_RULES[1])],
    RISCV64: _each(
        _context(RISCV64, _SIGINFO_BYTES + 176, (32, *range(1, 32))), "9308b008", "73000000"
    ),
}
_OPENINGS = {one.code[one.at : one.at + 2] for some in _TRAMPOLINES.values() for one in some}


def signal_rule(code: Code, machine: Architecture, address: int) -> Rule | None:
    here = code.read(address, 9)
    if here[:2] not in _OPENINGS:
        return None
    around = read_before(code, address, 8) + here
    for trampoline in _TRAMPOLINES[machine]:
        if around.startswith(trampoline.code, 8 - trampoline.at):
            return trampoline.rule
    return None


def arm_signal_frames(sp: Array, load: Callable[[Array], Values]) -> list[Array]:
    """Returns where the frame of each of ARM_RULES lies at `sp`. No file holds the sigpage's
    code."""
    least, most = _ARM_FRAME_BYTES
    frames = []
    for rule in ARM_RULES:
        earlier_sp, _ = load(sp + rule.cfa_offset + 4 * ARM.sp)
        status, found = load(sp + rule.cfa_offset + 4 * (ARM.pc + 1))
        is_just_below = (earlier_sp - sp >= least) & (earlier_sp - sp <= most)
        frames.append(found & is_just_below & (status & 0x1F == _ARM_USER_MODE))
    return frames
