"""Reads a thread's stack: a copy of the bytes in use, and the chain of its frame pointers."""

from __future__ import annotations

import struct
import time

from gatorpy.formats.kernel.perf_abi import USUAL_CHAIN_FRAMES, USUAL_COPY
from gatorpy.formats.kernel.register_sets import RegisterSet
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.stack_ranges import FIRST_FRAME_BYTES, StackRanges, below_environment
from gatorpy.tracer.sampling.threads import Tracee

_RECORDS = {4: struct.Struct("=II"), 8: struct.Struct("=QQ")}  # a frame pointer, a return address
_REST = 20  # after reading a process's maps, this many times what that cost
_MAIN_STACK_BYTES = 8 << 20


class StackReader:
    """Reads stacks. It raises PermissionError for a process that forbids that."""

    def __init__(self, memory: RemoteMemory, most_bytes: int, follows_program: bool) -> None:
        """`follows_program` takes less than `most_bytes` where a stack's end can't be found."""
        self._memory, self._most_bytes = memory, most_bytes
        self._heap_bytes = min(most_bytes, USUAL_COPY) if follows_program else most_bytes

    def copy(self, thread: Tracee, sp: int) -> bytes:
        size, around, is_placed = self._most_bytes, thread.stack_range, True
        if _is_on_main_stack(thread, sp):
            size = min(size, thread.process.first_sp + FIRST_FRAME_BYTES - sp)
        elif around and around.holds(sp):
            size = min(size, around.end - sp) if around.is_stack else self._heap_bytes
        else:
            is_placed = False
        stack = self._memory.read(thread.tid, sp, size) if size else b""
        stack = stack if is_placed else stack[: below_environment(stack)]
        # A 32-bit stack can end on half of the capture's word.
        return stack + bytes(-len(stack) % 8)

    def chain(
        self, thread: Tracee, layout: RegisterSet, words: tuple[int, ...], stack: bytes
    ) -> list[int]:
        """The pc and the return addresses, as the kernel would find them. They can lead out of the
        copy: past its end, or to another stack, as from Go's system stack to a goroutine's."""
        if layout.fp is None or not self._most_bytes:
            return []
        word = layout.abi.word_bytes
        record, sp, fp = _RECORDS[word], words[layout.sp], words[layout.fp]
        chain, last = [words[layout.pc]], len(stack) - record.size
        while fp and not fp % word and len(chain) < USUAL_CHAIN_FRAMES:
            if 0 <= fp - sp <= last:
                following, address = record.unpack_from(stack, fp - sp)
            elif len(data := self._memory.read(thread.tid, fp, record.size)) == record.size:
                following, address = record.unpack(data)
            else:
                break
            chain.append(address)
            fp = 0 if following == fp else following
        return chain

    def find_end(self, thread: Tracee, sp: int) -> None:
        """Finds the stack's end for later copies. It can read /proc, so don't hold the thread."""
        process, around = thread.process, thread.stack_range
        if not self._most_bytes or _is_on_main_stack(thread, sp) or (around and around.holds(sp)):
            return
        # A new thread's stack can be where another, of another size, used to be.
        is_fresh = process.ranges and process.ranges_ns > thread.met_ns
        found = process.ranges.around(sp) if process.ranges and is_fresh else None
        if not found and now_ns() >= process.ranges_due_ns:
            process.ranges_ns, began_ns = now_ns(), time.thread_time_ns()
            process.ranges = StackRanges(thread.tid)
            process.ranges_due_ns = now_ns() + _REST * (time.thread_time_ns() - began_ns)
            found = process.ranges.around(sp)
        thread.stack_range = found


def _is_on_main_stack(thread: Tracee, sp: int) -> bool:
    return 0 <= thread.process.first_sp - sp < _MAIN_STACK_BYTES
