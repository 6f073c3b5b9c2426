"""Takes one thread's sample, with a stop only where nothing less will do."""

from __future__ import annotations

import os
import struct
from contextlib import suppress

from gatorpy.formats import tick_records
from gatorpy.formats.perf_abi import LARGEST_COPY
from gatorpy.formats.register_sets import RegisterSet, register_sets
from gatorpy.formats.text import decode_name
from gatorpy.formats.tick_records import Context
from gatorpy.formats.ticks import NO_SYSCALL
from gatorpy.linux import ptrace
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.thread_files import Blocked, Stat, ThreadFiles, Times
from gatorpy.tracer.sampling import charging
from gatorpy.tracer.sampling.ledger import PC_AND_SP, STILL, Ledger
from gatorpy.tracer.sampling.messages import Plan
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.restarts import Restarts, Stopped
from gatorpy.tracer.sampling.stacks import StackReader
from gatorpy.tracer.sampling.threads import (
    NO_WAKE,
    RUNNING,
    SLEEPING,
    STOPPED,
    TRACED,
    Place,
    Process,
    Sighting,
    Thread,
)

_LONGEST_PENDING_NS = 2_000_000_000  # readers hold everything back until such a sample comes
_PROMPT_NS = 1_000_000  # a stop that is noticed later than this did not begin at the request
_DEAD = b"XZ"
_Stack = tuple[bytes, list[int]]  # a copy, and the chain of frame pointers


class Sampler:
    def __init__(self, plan: Plan, ledger: Ledger, outbox: Outbox) -> None:
        self.awaited: set[Thread] = set()  # asked to stop
        self.doubted: dict[Process, Thread] = {}  # whose maps must be read, and through whom
        self.busy_cpus: set[int | None] = set()  # where threads have lately been found running
        self.wake = NO_WAKE
        self.stops = 0
        self.holds = 0  # the stops of running threads. That of a sleeper delays nothing
        self.held_ns = 0  # while any such thread was held
        self.thread_held_ns = 0  # added up over threads
        self._ledger = ledger
        self._outbox = outbox
        self._layouts = register_sets(os.uname().machine)
        self._by_size = {layout.words.size: layout for layout in self._layouts}
        self._memory = RemoteMemory()
        most_bytes = min(plan.stack_bytes, LARGEST_COPY)
        self._stacks = StackReader(self._memory, most_bytes, plan.follows_program)
        self._restarts = Restarts(self._layouts)
        self._released_ns = 0

    def layout_of(self, files: ThreadFiles) -> RegisterSet | None:
        """For a process's program. A 32-bit tracer is shown only 32-bit registers."""
        are_we_32_bit, is_32_bit = struct.calcsize("P") == 4, files.is_32_bit()
        is_32_bit = are_we_32_bit if is_32_bit is None else is_32_bit
        fitting = [layout for layout in self._layouts if layout.is_32_bit == is_32_bit]
        if fitting and (is_32_bit or not are_we_32_bit):
            return fitting[0]
        self._outbox.remark(
            "foreign_abi",
            "a program has no stacks, since its word size can't be traced from this Python."
            " A 64-bit program needs a 64-bit Python.",
        )
        return None

    def repeat(self, thread: Thread, time_ns: int) -> bool:
        """Samples a thread that has not run since its last sample. False for any other."""
        # schedstat stands still for milliseconds on end while a thread runs. But this text was
        # read while it had no CPU, and getting one changes it.
        still = self._ledger.has_schedstat and thread.still_schedstat
        if not still or thread.files.schedstat() != still:
            return False
        is_queued = not thread.was_roused and thread.files.is_running()
        state = RUNNING if is_queued else thread.state
        self._ledger.sample(thread, Sighting(time_ns, state, thread.account.times), STILL)
        return True

    def look(self, thread: Thread, time_ns: int, retries: int = 2) -> bool:
        """Samples a thread that may have run, or returns True if it must be stopped for that."""
        schedstat, stat = thread.files.schedstat(), thread.files.stat()
        times, layout = self._ledger.times(thread, schedstat), thread.process.registers
        state = self._note(thread, stat, time_ns) if stat else _DEAD[0]
        blocked, is_hidden = None, False
        if state not in (RUNNING, TRACED, *_DEAD):
            try:
                blocked = thread.files.blocked()
            except PermissionError:
                is_hidden = True
        was_asked = bool(thread.pending)
        is_unseen = is_hidden or state in _DEAD
        if not blocked and not is_unseen:  # a sleeper that is on its way to our stop sleeps still
            state = thread.pending[0].state if was_asked else RUNNING
        thread.pending.append(Sighting(time_ns, state, times))
        thread.still_schedstat, thread.was_roused = None, False
        if not layout or is_unseen or time_ns - thread.pending[0].time_ns > _LONGEST_PENDING_NS:
            if is_hidden:
                self._remark_hidden(thread)
            self.awaited.discard(thread)
            self._ledger.give_up(thread)
        elif blocked:
            return self._look_at_blocked(thread, layout, blocked, schedstat, retries)
        elif thread.place and not was_asked and self._restarts.is_still_writing(thread):
            self._write(thread, STILL, tick_records.NO_CONTEXT, True)
        elif not was_asked:
            thread.place = None
        return bool(thread.pending) and not was_asked

    def warm_up(self, thread: Thread) -> None:
        """After a sleep the caches are cold. Better to pay for that before a thread is held."""
        self._copy_stack(thread, thread.process.first_sp)
        ptrace.next_change(thread.tid)
        with suppress(ProcessLookupError):  # as it is not stopped
            ptrace.read_registers(thread.tid)

    def interrupt(self, thread: Thread) -> None:
        self.awaited.add(thread)
        thread.interrupted_ns, thread.sampler_wake = now_ns(), self.wake
        with suppress(ProcessLookupError):  # its death will be reported
            ptrace.interrupt(thread.tid)

    def snatch(self, thread: Thread) -> bool:
        """`release` for the usual case, with the least done while the thread is held: it was
        running, and has stopped at once for us alone. False if there is more to do than that."""
        layout, seen = thread.process.registers, thread.pending[0]
        raw = ptrace.read_registers(thread.tid)
        if not layout or seen.state != RUNNING or len(raw) != layout.words.size:
            return False
        words = layout.words.unpack(raw)
        if self._restarts.call(layout, words[layout.syscall]):
            return False
        stack = self._read_stack(thread, layout, words)
        ptrace.resume(thread.tid)
        self._count_hold(thread, thread.interrupted_ns)
        schedstat = thread.files.schedstat()
        times = self._ledger.times(thread, schedstat)
        stopped = Stopped(thread.tid, layout, raw, self._memory)
        self._write_stopped(thread, stopped, stack, times, is_at_work=True)
        thread.still_schedstat = schedstat if times.slices == seen.times.slices else None
        thread.own_slices += 1
        thread.is_in_job_stop = thread.is_owed = False
        self.awaited.discard(thread)
        return True

    def release(self, thread: Thread, status: int) -> None:
        """Lets a stopped thread go on, with its sample taken if one is due."""
        noticed_ns, event = now_ns(), status >> 16
        is_interruption = event in (0, ptrace.EVENT_STOP)
        stopped = self._read(thread) if thread.pending or is_interruption else None
        if stopped and thread.pending:
            stack = self._read_stack(thread, stopped.layout, stopped.words)
            schedstat = thread.files.schedstat()
        if stopped and is_interruption:
            self._restarts.mend(thread, status, stopped)
        ptrace.carry_on(thread.tid, status)
        thread.is_in_job_stop = ptrace.is_job_stop(status)
        if stopped and thread.pending:
            self._count_hold(thread, noticed_ns)
            times = self._ledger.times(thread, schedstat)
            is_at_work = charging.is_at_work(thread, stopped, times, noticed_ns)
            self._write_stopped(thread, stopped, stack, times, is_at_work)
            thread.still_schedstat = schedstat
        elif thread.pending:
            self._ledger.give_up(thread)
        if thread.is_in_job_stop and thread.state != STOPPED:
            thread.still_schedstat = None  # it has changed its state, and won't run to show that
        thread.own_slices += 1
        self.awaited.discard(thread)

    def _note(self, thread: Thread, stat: Stat, time_ns: int) -> int:
        process = thread.process
        thread.cpu, process.first_sp = stat.cpu, stat.first_sp
        thread.has_new_footprint |= stat.footprint != thread.footprint
        thread.footprint = stat.footprint
        if stat.name != thread.name:
            thread.name = stat.name
            record = tick_records.comm(process.pid, thread.tid, time_ns - 1, stat.name)
            self._outbox.add_sideband(record)
        return STOPPED if stat.state == TRACED and thread.is_in_job_stop else stat.state

    def _look_at_blocked(
        self, thread: Thread, layout: RegisterSet, blocked: Blocked, schedstat: bytes, retries: int
    ) -> bool:
        sighting, is_first = thread.pending[-1], thread not in self.awaited
        self._stacks.find_end(thread, blocked.sp)
        place = Place(blocked.pc, blocked.sp, self._copy_stack(thread, blocked.sp))
        if sighting.state == SLEEPING:
            thread.waits.seen = (blocked, sighting.times.slices)
            thread.waits.signalled_at.discard(blocked.sp)
        number = self._restarts.true_call(thread, layout, blocked.syscall, blocked.sp)
        if number != NO_SYSCALL or place != thread.place:
            thread.syscall = number if 0 <= number < 1 << 15 else NO_SYSCALL
        # Our own stop makes a sleeper run for a moment, so schedstat alone would never settle.
        if place == thread.place and is_first:
            if thread.waits.finished_writes:
                thread.waits.finished_writes = thread.files.finished_writes()
            self._write(thread, STILL, tick_records.NO_CONTEXT, False)
        else:
            # Before its first sample, it may have been asleep for any length of time.
            waited_ns = sighting.time_ns - thread.account.time_ns if thread.ip else float("inf")
            thread.place, thread.waits.restarts, thread.waits.finished_writes = place, 0, b""
            if is_first and (
                sighting.state == STOPPED
                or (
                    sighting.state == SLEEPING
                    and self._restarts.may_stop(thread, layout, blocked, waited_ns)
                )
            ):
                return True
            if is_first and thread.files.schedstat() != schedstat:
                # It has run since, so the copy may be of two different stacks.
                thread.place, place = None, place._replace(stack=b"")
                if retries:
                    return self.look(thread, thread.pending.pop().time_ns, retries - 1)
            thread.ip = blocked.pc
            registers = layout.for_sample(layout.only(blocked.pc, blocked.sp))
            self._write(thread, PC_AND_SP, tick_records.context(registers, place.stack), False)
        thread.still_schedstat = schedstat
        self.awaited.discard(thread)
        return False

    def _read(self, thread: Thread) -> Stopped | None:
        raw = ptrace.read_registers(thread.tid)
        layout = thread.process.registers and self._by_size.get(len(raw))
        return Stopped(thread.tid, layout, raw, self._memory) if layout else None

    def _copy_stack(self, thread: Thread, sp: int) -> bytes:
        try:
            return self._stacks.copy(thread, sp)
        except PermissionError:
            self._remark_hidden(thread)
            return b""

    def _read_stack(self, thread: Thread, layout: RegisterSet, words: tuple[int, ...]) -> _Stack:
        copy = self._copy_stack(thread, words[layout.sp])
        return copy, self._stacks.chain(thread, layout, words, copy) if copy else []

    def _count_hold(self, thread: Thread, noticed_ns: int) -> None:
        asked_ns, time_ns = thread.interrupted_ns, now_ns()
        began_ns = asked_ns if noticed_ns - asked_ns < _PROMPT_NS else noticed_ns
        self.stops += 1
        if thread.pending[0].state != RUNNING:
            return
        self.holds += 1
        self.busy_cpus.add(thread.cpu)
        self.thread_held_ns += time_ns - began_ns
        self.held_ns += time_ns - max(began_ns, self._released_ns)
        self._released_ns = time_ns

    def _write_stopped(
        self, thread: Thread, stopped: Stopped, stack: _Stack, times: Times, is_at_work: bool
    ) -> None:
        layout, (time_ns, state, _) = stopped.layout, thread.pending[-1]
        thread.pending[-1] = Sighting(time_ns, state, times)
        thread.ip = stopped.pc
        if thread.place and thread.place.sp == stopped.sp:
            thread.own_slices += 1
            thread.was_roused = True
            thread.place = thread.place._replace(stack=stack[0])  # with the time left in it
        else:
            thread.place, thread.waits.restarts = None, 0
            thread.syscall = self._restarts.true_call(thread, layout, stopped.syscall, stopped.sp)
        context = tick_records.context(layout.for_sample(stopped.words), *stack)
        self._write(thread, 0, context, is_at_work)
        self._stacks.find_end(thread, stopped.sp)

    def _write(self, thread: Thread, flags: int, context: Context, is_at_work: bool) -> None:
        """A sample for each tick that has waited for this stack."""
        maps = thread.process.maps
        if flags != STILL:
            maps.note_sample(thread.pending[0].time_ns, thread.ip, thread.has_new_footprint)
            thread.has_new_footprint = False
            if maps.doubted_ns:
                self.doubted[thread.process] = thread
        for sighting in thread.pending:
            is_working = is_at_work and sighting.state == RUNNING
            self._ledger.sample(thread, sighting, flags, context, is_working)
            flags, context = STILL, tick_records.NO_CONTEXT
        thread.pending = []

    def _remark_hidden(self, thread: Thread) -> None:
        self._outbox.remark(
            "not_dumpable",
            f"{decode_name(thread.name)} has no stacks or names: it forbids the reading of its"
            " memory, or its file can't be read. Run with sudo.",
        )
