"""Runs a trio program, and hands its first failure on as a plain exception."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

_Result = TypeVar("_Result")


def run_loop(main: Callable[[], Awaitable[_Result]]) -> _Result:
    try:
        return trio.run(main)
    except BaseException as failure:
        first = failure
        while members := getattr(first, "exceptions", None):  # a nursery's group, maybe nested
            first = members[0]
        if first is failure:
            raise
        raise first from None
