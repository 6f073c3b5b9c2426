"""Checks for the values in a frame. Each raises if the value is malformed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gatorpy.formats.ids import Pid, as_pid
from gatorpy.formats.stream.limits import MAX_NUMBER
from gatorpy.text.cpu_list import MAX_CPU

_Value = TypeVar("_Value")
NO_CPU = -1  # in a cpu column, where the capture does not say which


def number(value: object, limit: int = MAX_NUMBER) -> int:
    if type(value) is not int or not 0 <= value <= limit:
        raise ValueError(f"{value!r} is out of range")
    return value


def amount(value: Any) -> float:
    """A whole number stays one."""
    if type(value) not in (int, float) or not 0 <= value <= MAX_NUMBER:
        raise ValueError(f"{value!r} is out of range")
    return value  # type: ignore[no-any-return]


def optional(convert: Callable[[Any], _Value], value: object) -> _Value | None:
    return None if value is None else convert(value)


def binary_value(value: Any) -> bytes:
    return bytes(memoryview(value))


def task_id(value: object) -> Pid:
    return as_pid(number(value, 2**31 - 1))


def sensor_value(value: Any) -> float | None:
    """Validates a reading. None if it failed, or is so large that a sum could overflow."""
    return value if value is not None and abs(value) < 1e30 else None


def cpu_number(value: object) -> int:
    return number(value, MAX_CPU)


def cpu_if_known(value: object) -> int:
    return NO_CPU if value is None else cpu_number(value)


def word(value: object) -> int:
    return number(value, 2**64 - 1)
