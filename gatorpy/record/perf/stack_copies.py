"""Takes the samples that carry registers or a copy of the stack, and keeps only what is needed.

The kernel copies the stack of whichever process it interrupts, into a record of a fixed size. Here
the workload's copies are cut to the bytes in use, which end below its environment. Other processes
lose theirs, their data registers, and what in their call chains can't be code, before anything
reaches the writer: so no file, socket or flight recording can have them.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Iterable
from contextlib import suppress

import trio

from gatorpy.events.plan import Planned
from gatorpy.formats.kernel.perf_abi import LARGEST_COPY, Context, Record, Sample
from gatorpy.formats.kernel.registers import chain_mask, register_names
from gatorpy.formats.kernel.sideband import HEADER
from gatorpy.formats.stream.roles import Role
from gatorpy.linux import processes
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.stack_ranges import StackRange, StackRanges, below_strings, vector_end
from gatorpy.record.perf.copy_sizes import CopySizes, Demand
from gatorpy.record.process_table import ProcessTable

_WORD, _SIZE, _TID = struct.Struct("=Q"), struct.Struct("=I"), struct.Struct("=i")
_NONE = bytes(8)  # as the size of a copy, or the ABI of registers
_SAMPLE, _USER = int(Record.SAMPLE), int(Context.USER)
_START = struct.Struct("=IH2xQ")  # a record's type and flags, and a sample's event id
_TASK = struct.Struct("=24xIIQ")  # the pid, tid and time of a sample that has an ip
_FIXED = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME | Sample.ADDR | Sample.PERIOD
_LEAST_REST_S, _REST_PER_COST = 0.01, 20  # between two readings of /proc
_MOST_THREADS = 4096  # of a process, since no record tells that a thread's stack has gone
_REGION_BITS = 30
_LOWEST_CODE, _CODE_END = 4096, 1 << 48  # in a process
_Pieces = list[bytes | memoryview]
_Job = tuple[dict[int, StackRange], dict[int, int]]  # by tid: what is known, and what is asked


class _Layout:
    """The layout of one event's samples, in bytes."""

    def __init__(self, planned: Planned, machine: str) -> None:
        attr, names = planned.attr, register_names(machine)
        # The stack at a wake-up shares its size with that at a sleep, and can be any task's.
        self.is_anyones = planned.role is Role.WAKER
        self.role = Role.SLEEP if self.is_anyones and attr.stack_user else planned.role
        fields = planned.tracepoint.fields if planned.tracepoint and planned.is_screened else {}
        # From the payload's size: a wake-up's thread, and where a switch names the next.
        self.woken_at, self.next_at = (
            4 + fields[name].offset if name in fields else 0 for name in ("pid", "next_comm")
        )
        self.fixed_end = 8 + 8 * int(attr.sample_type & _FIXED).bit_count()
        self.has_group = bool(attr.sample_type & Sample.READ)
        self.has_chain = bool(attr.sample_type & Sample.CALLCHAIN)
        self.has_payload = bool(attr.sample_type & Sample.RAW)
        self.has_stack = bool(attr.sample_type & Sample.STACK_USER)
        self.has_interrupt_registers = bool(attr.sample_type & Sample.REGS_INTR)
        self.is_always_edited = self.has_interrupt_registers or bool(self.next_at)
        bits = [bit for bit in names if attr.regs_user >> bit & 1]
        self.has_registers = bool(bits)
        self.sp_at = 8 + 8 * next((n for n, bit in enumerate(bits) if names[bit] == "sp"), 0)
        # The ABI and the registers that hold addresses of code and stack, with zeros between.
        kept = (chain_mask(machine) >> bit & 1 for bit in bits)
        self.public = struct.Struct("=Q" + "".join("Q" if is_kept else "8x" for is_kept in kept))
        self.nothing_after = _NONE * (self.has_stack + self.has_interrupt_registers)

    def payload(self, record: memoryview) -> int:
        """Returns where a sample's payload is, or would be."""
        at = self.fixed_end
        if self.has_group:
            at += 8 + 8 * _WORD.unpack_from(record, at)[0]
        if self.has_chain:
            at += 8 + 8 * _WORD.unpack_from(record, at)[0]
        return at

    def user_state(self, record: memoryview) -> tuple[int, int, int]:
        """Returns where a sample's user registers and its stack are, and the room for the copy."""
        at = stack_at = self.payload(record)
        if self.has_payload:
            at = stack_at = at + (_SIZE.unpack_from(record, at)[0] + 11 & ~7)
        if self.has_registers:
            stack_at += self.public.size if _WORD.unpack_from(record, at)[0] else 8
        return at, stack_at, _WORD.unpack_from(record, stack_at)[0] if self.has_stack else 0

    def without_data(self, record: memoryview, at: int, stack_at: int, is_own: bool) -> _Pieces:
        """Returns what may be stored of another process's sample, after its header."""
        if stack_at - at <= 8:  # it has no user registers
            return [record[8:stack_at], self.nothing_after]
        registers = self.public.pack(*self.public.unpack_from(record, at))
        return [self._without_strays(record, at, is_own), registers, self.nothing_after]

    def _without_strays(self, record: memoryview, at: int, is_own: bool) -> bytes | memoryview:
        """Without frame pointers, the kernel's walk takes data for return addresses. This zeroes
        them from the first that can't be one. The recorder's own data is everyone's stacks, so it
        keeps none. Returns the sample from its header to `at`."""
        end = self.payload(record)
        words = record[self.fixed_end : end].cast("Q").tolist()  # no count is as high as a marker
        if _USER in words:
            for place in range(words.index(_USER) + 2, len(words)):
                if is_own or not _LOWEST_CODE <= words[place] < _CODE_END:
                    size = 8 * (len(words) - place)
                    return b"".join((record[8 : end - size], bytes(size), record[end:at]))
        return record[8:at]

    def without_next(self, record: memoryview, piece: bytes | memoryview) -> bytes:
        """Blanks the task that a switch goes to. `piece` begins after the record's header."""
        at = self.payload(record)
        start, end = at - 8 + self.next_at, at - 4 + _SIZE.unpack_from(record, at)[0]
        return b"".join((piece[:start], bytes(end - start), piece[end:]))


class StackCopies:
    def __init__(
        self, machine: str, table: ProcessTable, sizes: CopySizes, keeps_everyone: bool
    ) -> None:
        """`keeps_everyone` is for where only the workload is sampled, or the user asked for all."""
        self._machine, self._table, self.sizes = machine, table, sizes
        self._keeps_everyone, self._pid = keeps_everyone, os.getpid()
        self._layouts: dict[int, _Layout] = {}  # by event id
        # By pid and tid. A thread can have one in the heap too, which is under its negated id.
        self._ranges: dict[int, dict[int, StackRange]] = {}
        self._unplaced: dict[int, dict[int, int]] = {}  # likewise: stack pointers to look up
        self._has_unplaced = trio.Event()
        self._heaps: set[int] = set()  # regions with such stacks, which Go's processes all share
        table.on_end.append(lambda record: self._forget(record.pid))

    def expect(self, planned: Planned, ids: list[int]) -> None:
        self._layouts |= dict.fromkeys(ids, _Layout(planned, self._machine))

    def place_first(self, pid: int) -> None:
        """Finds the stack of a command that is held at its exec, while that costs it nothing."""
        if self._can_place and (found := StackRanges(pid).last_stack()):
            self._ranges[pid] = {pid: found}

    @property
    def _can_place(self) -> bool:
        return processes.proc_is_ours() and self.sizes.are_ours

    def cut(self, records: Iterable[memoryview]) -> tuple[bytes, dict[Role, Demand]]:
        """The records as they may be stored, and what their samples ask of the copies' size."""
        pieces: _Pieces = []
        demands: dict[Role, Demand] = {}
        for record in records:  # every sample of every CPU, so calls and slices are few
            kind, flags, event_id = _START.unpack_from(record)
            if kind != _SAMPLE:
                pieces.append(record)
                continue
            if not (layout := self._layouts.get(event_id)):
                continue
            pid, tid, time_ns = _TASK.unpack_from(record)
            if layout.woken_at and not self._wakes_ours(record, layout, time_ns):
                continue
            if not (demand := demands.get(layout.role)):
                demand = demands[layout.role] = Demand(time_ns)
            demand.samples += 1
            demand.last_ns = time_ns

            at, stack_at, room = layout.user_state(record)
            if not (room or stack_at - at > 8 or layout.is_always_edited):
                pieces.append(record)  # as of an idle CPU, with nothing to take out
                continue
            is_kept = self._keeps_everyone and not layout.is_anyones
            if not (is_kept or self._table.was_in_workload(pid, time_ns)):
                rest = layout.without_data(record, at, stack_at, is_own=pid == self._pid)
            elif room:
                start, used_at = stack_at + 8, stack_at + 8 + room
                # The rest of the room has earlier records' bytes in it.
                copy = record[start : start + _WORD.unpack_from(record, used_at)[0]]
                (sp,) = _WORD.unpack_from(record, at + layout.sp_at)
                used = self._bytes_in_use(pid, tid, sp, copy, room, demand)
                if used == room and not layout.next_at:
                    pieces.append(record)
                    continue
                size = _WORD.pack(used)
                after = record[used_at + 8 :]
                rest = [record[8:stack_at], size, copy[:used], size if used else b"", after]
            else:
                rest = [record[8:]]
            if layout.next_at:
                rest[0] = layout.without_next(record, rest[0])
            pieces.append(HEADER.pack(kind, flags, 8 + sum(map(len, rest))))
            pieces += rest
        return b"".join(pieces), demands

    async def run(self) -> None:
        """Finds where stacks end. That reads /proc, which can block."""
        if self._can_place:
            await self._has_unplaced.wait()
            with suppress(RuntimeError):  # as when no thread can be started
                await trio.to_thread.run_sync(
                    self._find_ends, thread_name="gatorpy-stacks", abandon_on_cancel=True
                )

    def _find_ends(self) -> None:
        memory, cost_s = RemoteMemory(), None
        while True:
            jobs = trio.from_thread.run(self._next_jobs, cost_s)  # raises once the run has ended
            began_s = time.monotonic()
            heaps = {sp >> _REGION_BITS for sp in _look_up(jobs, memory)}
            self._heaps = heaps | self._heaps if len(self._heaps) < _MOST_THREADS else heaps
            cost_s = time.monotonic() - began_s

    async def _next_jobs(self, last_cost_s: float | None) -> list[_Job]:
        self._ranges = {pid: known for pid, known in self._ranges.items() if known}
        if last_cost_s is not None:
            await trio.sleep(min(max(_LEAST_REST_S, _REST_PER_COST * last_cost_s), 1))
        await self._has_unplaced.wait()
        asked, self._unplaced, self._has_unplaced = self._unplaced, {}, trio.Event()
        return [(self._ranges.setdefault(pid, {}), sps) for pid, sps in asked.items()]

    def _wakes_ours(self, record: memoryview, layout: _Layout, time_ns: int) -> bool:
        (tid,) = _TID.unpack_from(record, layout.payload(record) + layout.woken_at)
        return self._table.was_workloads_thread(tid, time_ns)

    def _bytes_in_use(
        self, pid: int, tid: int, sp: int, copy: memoryview, room: int, demand: Demand
    ) -> int:
        """Returns the copy's useful size, in whole words."""
        known, copied = self._ranges.get(pid), len(copy)
        around = known and known.get(tid)
        if known and not (around and around.holds(sp)):
            around = known.get(-tid)
            around = around if around and around.holds(sp) else None
        if around:
            depth = around.end - sp if around.is_stack else 0
            is_placed = copied == room or copied >= depth  # or else it met an untouched page
            copied = min(copied, depth + 7) if depth else copied
        else:
            is_placed, is_in_heap = False, sp >> _REGION_BITS in self._heaps
            end = vector_end(copy)
            # In a heap a copy runs on past the stack, however shallow that is.
            depth = end or (0 if is_in_heap else copied + (copied == room))
            copied = end or below_strings(copy)
        if not is_placed and copy and self.sizes.are_ours and len(self._unplaced) < _MOST_THREADS:
            self._unplaced.setdefault(pid, {})[tid] = sp
            self._has_unplaced.set()
        if depth > demand.deepest:
            demand.deepest = depth
        return copied & ~7

    def _forget(self, pid: int) -> None:
        self._ranges.pop(pid, None)
        self._unplaced.pop(pid, None)


def _look_up(jobs: list[_Job], memory: RemoteMemory) -> list[int]:
    """Returns the stack pointers that are in a heap."""
    in_heap = []
    for known, pointers in jobs:
        if len(known) > _MOST_THREADS:
            known.clear()
        ranges = StackRanges(next(reversed(pointers)))
        for tid, sp in pointers.items():
            if found := ranges.around(sp):
                known[tid if found.is_stack else -tid] = found
                in_heap += [] if found.is_stack else [sp]
            # The kernel's copy stops at a page that was never touched, as in a large buffer that is
            # mostly unused. Reading it maps the shared page of zeros, which takes no memory.
            if found and found.is_stack:
                with suppress(PermissionError):
                    start = min(sp, max(found.start, found.end - LARGEST_COPY))
                    memory.read(tid, start, min(found.end - start, LARGEST_COPY))
    return in_heap
