"""Runs a recording's trio loop, and turns its first failure into a plain exception."""

from __future__ import annotations

import errno
import os
import resource
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

import trio

from gatorpy.errors import GatorpyError

_Result = TypeVar("_Result")
TO_START = 20
TO_RUN = 12  # for the capture, and for each thread that reads or copies


def require_descriptors(count: int) -> None:
    """Reading /proc takes any failure for an exit, so too few would cost names without a word."""
    try:
        with ExitStack() as opened:
            for _ in range(count):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError:
        raise too_few_descriptors() from None


def too_few_descriptors() -> GatorpyError:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return GatorpyError(
        f"the limit on open files is {limit}, which is too low.", "Raise it with ulimit -n."
    )


def run_loop(main: Callable[[], Awaitable[_Result]]) -> _Result:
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
