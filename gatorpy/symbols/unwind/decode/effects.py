"""The few effects that all instructions are reduced to. Registers have their DWARF numbers."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

Read = Callable[[int, int], bytes]  # by address and size
ZERO = -1  # a register that holds 0


class Op(Enum):
    SET = auto()  # register = source + number
    ADD = auto()  # register += source * number
    LOAD = auto()  # register = [source + number]
    STORE = auto()  # [source + number] = register
    LOSE = auto()  # register = something else
    CALL = auto()
    JUMP = auto()  # to number
    RETURN = auto()  # to register; also a tail call, which comes to the same
    LEAVE = auto()  # to a computed address: a tail call, or a switch
    STOP = auto()


class Effect(NamedTuple):
    op: Op
    register: int = ZERO
    source: int = ZERO
    number: int = 0


Effects = tuple[Effect, ...]
CALL, LEAVE, STOP = ((Effect(op),) for op in (Op.CALL, Op.LEAVE, Op.STOP))


class Decoded(NamedTuple):
    size: int
    effects: Effects = ()
    otherwise: Effects | None = None  # what a conditional one may do instead


def assign(register: int, source: int, number: int = 0) -> Effects:
    return (Effect(Op.SET, register, source, number),)


def lose(register: int) -> Effects:
    return (Effect(Op.LOSE, register),)


def jump(target: int) -> Effects:
    return (Effect(Op.JUMP, number=target),)


def return_to(register: int) -> Effects:
    return (Effect(Op.RETURN, register),)


def transfer(
    loads: bool, registers: list[int], base: int, offset: int, word: int, moved: int = 0
) -> Effects:
    """Describes a load or store of consecutive slots from `offset`, after which `base` is
    `moved`."""
    op = Op.LOAD if loads else Op.STORE
    effects = [Effect(op, n, base, offset + place * word) for place, n in enumerate(registers)]
    effects.sort(key=lambda effect: effect.register == base)  # the others need its old value
    return (*effects, *(assign(base, base, moved) if moved else ()))
