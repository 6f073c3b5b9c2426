"""Finds the Python functions that samples were in, but no poll was.

A large program runs thousands of functions briefly, and polls meet few of them. But a sample's
registers or stack point into the bytecode that it was running, and that outlasts the call.
"""

from __future__ import annotations

import struct
import time
from collections import deque
from collections.abc import Callable

from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.cpython import Code, Interpreter

_SAMPLE = struct.Struct("=I20xi")  # its type and pid
_SAMPLE_BYTES = 6 << 10  # the innermost call of the evaluation loop is mostly within these
_WAITING_BYTES = 2 << 20
_MOST_TRIED = 1 << 14
_REGION_BITS = 24
# The share of a CPU that it may take, if one is spare and if none is.
_SHARE, _BUSY_SHARE = 0.5, 0.005
_LONGEST_SAVING_S = 0.25
_UNPOLLED_S = 0.005


class Finder:
    """Tries the words of one process's samples."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.is_looking = False
        self._interpreter = interpreter
        self._regions: set[int] = set()  # of memory near known code. No other is touched
        self._tried: set[int] = set()

    def note_code(self, code: Code) -> None:
        region = code.address >> _REGION_BITS
        self._regions.update((region - 1, region, region + 1))

    def look(self, sample: bytes) -> None:
        interpreter, regions = self._interpreter, self._regions
        if len(self._tried) > _MOST_TRIED:
            self._tried.clear()
        words = memoryview(sample)[:_SAMPLE_BYTES].cast("Q" if interpreter.word == 8 else "I")
        fresh = set(words) - self._tried
        self._tried |= fresh
        # Most words point to objects, which are aligned as few instructions are.
        low_bits, time_ns = 2 * interpreter.word - 1, now_ns()
        self.is_looking = True
        for word in fresh:
            if word & low_bits and not word & 1 and word >> _REGION_BITS in regions:
                interpreter.find_code(word, time_ns)
        self.is_looking = False


class Search:
    """Goes through the latest samples, as far as its credit of CPU time allows."""

    def __init__(self, poll: Callable[[int], None]) -> None:
        """`poll` reads the stacks of the process with that pid."""
        self._poll = poll
        self._batches: deque[bytes] = deque()
        self._credit_s = self._credited_s = 0.0
        self._unpolled_s = _UNPOLLED_S  # how much longer it may go on without a poll

    def offer(self, records: bytes) -> None:
        """Takes samples that have an ip, from any thread."""
        if (room := _WAITING_BYTES - sum(map(len, self._batches.copy()))) > 0:
            self._batches.append(records[:room])

    def run(self, finder_of: Callable[[int], Finder | None], has_spare_cpu: bool) -> None:
        before_s, self._credited_s = self._credited_s, time.monotonic()
        share = _SHARE if has_spare_cpu else _BUSY_SHARE
        credit_s = self._credit_s + (self._credited_s - before_s) * share
        until_s = time.thread_time() + min(credit_s, _LONGEST_SAVING_S * share)
        for _ in range(len(self._batches)):
            for record in sideband.split(self._batches.popleft()):
                if (began_s := time.thread_time()) > until_s:
                    break
                kind, pid = _SAMPLE.unpack_from(record) if len(record) > _SAMPLE.size else (0, 0)
                if kind == Record.SAMPLE and (finder := finder_of(pid)):
                    finder.look(record)
                    self._share_with_polls(pid, began_s)
        self._credit_s = until_s - time.thread_time()

    def _share_with_polls(self, pid: int, began_s: float) -> None:
        """Only a poll finds a function's callers, and a slow CPU has few but these."""
        looked_s = time.thread_time()
        self._unpolled_s -= looked_s - began_s
        if self._unpolled_s <= 0:
            self._poll(pid)
            self._unpolled_s = max(_UNPOLLED_S, 2 * (time.thread_time() - looked_s))
