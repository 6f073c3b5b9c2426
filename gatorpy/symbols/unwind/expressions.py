"""DWARF expressions: parsed once, then evaluated for many threads at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.instructions import signed
from gatorpy.symbols.unwind.cursor import Cursor, DamagedTable

Expression = tuple[tuple[int, int], ...]  # each operation, and its operand
Values = tuple[Array, Array]  # int64 values, and which of them are known

LOAD, CONSTANT, PICK, DROP, SWAP, ROTATE = 0x06, 0x11, 0x15, 0x13, 0x16, 0x17
AND, MINUS, PLUS, SHIFT_LEFT, LESS, REGISTER = 0x1A, 0x1C, 0x22, 0x24, 0x2D, 0x92
UNKNOWN: Expression = ((REGISTER, -1),)
_MAX_BYTES = 256

_UNARY: dict[int, Callable[[Array], Array]] = {0x19: np.abs, 0x1F: np.negative, 0x20: np.invert}
_BINARY: dict[int, Callable[[Array, Array], Array]] = {
    AND: np.bitwise_and,
    MINUS: np.subtract,
    0x1E: np.multiply,
    0x21: np.bitwise_or,
    PLUS: np.add,
    SHIFT_LEFT: np.left_shift,
    0x25: lambda a, b: (a.view(np.uint64) >> b.view(np.uint64)).view(np.int64),
    0x26: np.right_shift,
    0x27: np.bitwise_xor,
    0x29: np.equal,
    0x2A: np.greater_equal,
    0x2B: np.greater,
    0x2C: np.less_equal,
    LESS: np.less,
    0x2E: np.not_equal,
}


def plus(offset: int) -> Expression:
    return ((CONSTANT, signed(offset, 64)), (PLUS, 0)) if offset else ()


def register_plus(register: int, offset: int = 0) -> Expression:
    return ((REGISTER, register), *plus(offset))


def parse(block: bytes, word: int) -> Expression:
    """UNKNOWN for one that branches or divides, as no compiler's unwind table does."""
    if len(block) > _MAX_BYTES:
        raise DamagedTable("an expression is too long")
    cursor = Cursor(block, 0, len(block), word)
    steps: list[tuple[int, int]] = []
    while cursor.at < cursor.end:
        code = cursor.byte()
        if 0x30 <= code < 0x50:
            steps.append((CONSTANT, code - 0x30))
        elif 0x70 <= code < 0x90 or code == REGISTER:
            register = cursor.leb() if code == REGISTER else code - 0x70
            steps += register_plus(register, cursor.leb(signed=True))
        elif 0x08 <= code < 0x10:
            value = cursor.fixed(1 << (code - 0x08) // 2, signed=bool(code & 1))
            steps.append((CONSTANT, signed(value, 64)))
        elif code in (0x10, CONSTANT):
            steps.append((CONSTANT, signed(cursor.leb(signed=code == CONSTANT), 64)))
        elif code == 0x23:
            steps += plus(cursor.leb())
        elif code in (0x12, 0x14, PICK):
            steps.append((PICK, cursor.byte() if code == PICK else (code - 0x12) // 2))
        elif code in (LOAD, DROP, SWAP, ROTATE) or code in _UNARY or code in _BINARY:
            steps.append((code, 0))
        elif code != 0x96:  # nop
            return UNKNOWN
    return tuple(steps)


def evaluate(
    expression: Expression,
    count: int,
    register: Callable[[int], Values],
    load: Callable[[Array], Values],
    cfa: Array | None = None,
) -> Values:
    stack = [] if cfa is None else [cfa]
    known = np.ones(count, bool)
    try:
        for code, operand in expression:
            if code in (REGISTER, LOAD):
                values, found = register(operand) if code == REGISTER else load(stack.pop())
                stack.append(values)
                known &= found
            elif code == CONSTANT:
                stack.append(np.full(count, operand, np.int64))
            elif code == PICK:
                stack.append(stack[-1 - operand])
            elif code == DROP:
                stack.pop()
            elif code == SWAP:
                stack.append(stack.pop(-2))
            elif code == ROTATE:
                stack[-3:] = stack[-1], stack[-3], stack[-2]
            elif code in _UNARY:
                stack.append(_UNARY[code](stack.pop()))
            else:
                stack.append(_BINARY[code](stack.pop(-2), stack.pop()).astype(np.int64))
        return stack[-1], known
    except IndexError:
        return np.zeros(count, np.int64), np.zeros(count, bool)
