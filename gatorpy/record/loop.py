"""Runs a trio program, and hands its first failure on as a plain exception."""

from __future__ import annotations

import errno
import gc
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from gatorpy.linux.syscalls import reuse_memory
from gatorpy.record.descriptors import too_few_descriptors

_Result = TypeVar("_Result")


def run_loop(main: Callable[[], Awaitable[_Result]]) -> _Result:
    # What the imports made lasts to the end, so no collection need look at it, not even at exit.
    gc.freeze()
    reuse_memory(block_bytes=2 << 20, kept_bytes=4 << 20)
    gc.set_threshold(2000)
    try:
        return trio.run(main)
    except BaseException as failure:
        first = failure
        while members := getattr(first, "exceptions", None):  # a nursery's group, maybe nested
            first = members[0]
        if isinstance(first, OSError) and first.errno == errno.EMFILE:
            raise too_few_descriptors() from None
        if first is failure:
            raise
        raise first from None
