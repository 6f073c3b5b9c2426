"""Takes one thread's sample, with a stop only where nothing less will do."""

from __future__ import annotations

import os
import struct
from contextlib import suppress

from gatorpy.formats.kernel.perf_abi import LARGEST_COPY
from gatorpy.formats.kernel.register_sets import RegisterSet, register_sets
from gatorpy.formats.kernel.traced_calls import CallKind
from gatorpy.formats.stream import ticks
from gatorpy.formats.stream.ticks import NO_SYSCALL, StackContext
from gatorpy.linux import ptrace
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.thread_files import Blocked, ProcStat, ThreadFiles
from gatorpy.text.words import decode_name
from gatorpy.tracer.sampling.calls import Calls, Stopped
from gatorpy.tracer.sampling.charging import StopCost
from gatorpy.tracer.sampling.ledger import PC_AND_SP, STILL, SampleWriter
from gatorpy.tracer.sampling.messages import Plan
from gatorpy.tracer.sampling.metronome import NEVER
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.stacks import StackReader
from gatorpy.tracer.sampling.threads import (
    RUNNING,
    SLEEPING,
    STOPPED,
    TRACED,
    Call,
    Sighting,
    TracedProcess,
    Tracee,
    WaitSite,
)

_LONGEST_PENDING_NS = 2_000_000_000  # readers hold everything back until such a sample comes
_PROMPT_NS = 1_000_000  # a stop that is noticed later than this did not begin at the request
SPIN_NS = 100_000  # waking from a sleep would take longer than most stops take to come
_DEAD = b"XZ"
_Stack = tuple[bytes, list[int]]  # a copy, and the chain of frame pointers


class Sampler:
    def __init__(self, plan: Plan, calls: Calls, ledger: SampleWriter, outbox: Outbox) -> None:
        self.awaited: set[Tracee] = set()  # asked to stop
        self.doubted: dict[TracedProcess, Tracee] = {}  # whose maps must be read, and through whom
        self.busy_cpus: set[int | None] = set()  # where threads have lately been found running
        self.aims: dict[Tracee, int] = {}  # when each is due a sample by its CPU time
        self.soonest_ns = NEVER  # of the latest aim or deadline, while it holds
        self.may_spin = False  # we have a CPU that the workload leaves alone
        self.is_watching = True  # threads are resumed so that they stop at system calls
        self.last_call_ns = 0
        self.calls = 0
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
        self._calls, self._stop_cost = calls, StopCost()
        self._released_ns = 0

    def layout_of(self, files: ThreadFiles) -> RegisterSet | None:
        """Returns a process's register layout. A 32-bit tracer is shown only 32-bit registers."""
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

    def repeat(self, thread: Tracee, time_ns: int) -> bool:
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

    def look(self, thread: Tracee, time_ns: int, retries: int = 2) -> bool:
        """Samples a thread that may have run, or returns True if it must be stopped for that."""
        schedstat, stat = thread.files.schedstat(), thread.files.stat()
        times, layout = self._ledger.measure(thread, schedstat), thread.process.registers
        state = self._note(thread, stat, time_ns) if stat else _DEAD[0]
        is_held, blocked, is_hidden = state == TRACED, None, False
        if state not in (RUNNING, TRACED, *_DEAD):
            try:
                blocked = thread.files.blocked()
            except PermissionError:
                is_hidden = True
        was_asked = thread in self.awaited
        is_unseen = is_hidden or state in _DEAD
        if not blocked and not is_unseen:  # a sleeper that is on its way to our stop sleeps still
            state = thread.pending[0].state if thread.pending else RUNNING
            self.busy_cpus.add(thread.cpu)
        thread.pending.append(Sighting(time_ns, state, times))
        thread.still_schedstat, thread.was_roused = None, False
        if not layout or is_unseen or time_ns - thread.pending[0].time_ns > _LONGEST_PENDING_NS:
            if is_hidden:
                self._remark_hidden(thread)
            self._ledger.give_up(thread)
        elif thread.call:
            self._write_call(thread, thread.call)
            thread.still_schedstat = schedstat if blocked and not thread.pending else None
        elif blocked:
            return self._look_at_blocked(thread, layout, blocked, schedstat, retries)
        elif stat and not (was_asked or is_held or self._is_setting_out(thread)):
            thread.place = None
            if self._calls.may_interrupt(thread, layout, stat):
                return True
            self._ledger.give_up(thread)
        return False

    def _is_setting_out(self, thread: Tracee) -> bool:
        """Whether it has only just left a call. On a slow machine, stopping it now would starve
        it."""
        is_fresh = now_ns() < thread.resumed_ns + 2 * self._stop_cost.wall_ns
        return (thread.is_reentering and thread.is_watched) or (is_fresh and not thread.pending[1:])

    def warm_up(self, thread: Tracee) -> None:
        """Warms the caches after a sleep, so that this is not paid for while a thread is held."""
        if not thread.call:
            self._copy_stack(thread, thread.process.first_sp)
            ptrace.next_change(thread.tid)

    def interrupt(self, thread: Tracee) -> None:
        self.awaited.add(thread)
        thread.interrupted_ns, thread.probed_ns = now_ns(), 0
        if thread.call:
            thread.call.is_interrupted = True
        with suppress(ProcessLookupError):  # its death will be reported
            ptrace.interrupt(thread.tid)

    def forget(self, thread: Tracee) -> None:
        self.awaited.discard(thread)
        self.aims.pop(thread, None)
        self._calls.deadlines.pop(thread, None)

    def enter_call(self, thread: Tracee) -> Call:
        """Handles the stop at a call's entry. `resume` comes next."""
        layout, words = self._read_at_call(thread)
        call = thread.call = Calls.of(layout, words, self.last_call_ns)
        self._calls.enter(thread, call, thread in self.awaited)
        self.calls += 1
        self.aims.pop(thread, None)
        self.soonest_ns = call.deadline_ns or NEVER
        if thread.pending:
            self._write_call(thread, call)
        return call

    def leave_call(self, thread: Tracee) -> bool:
        """Handles the stop at a call's exit. Returns whether the call needs no more from us."""
        (layout, words), call, meter = self._read_at_call(thread), thread.call, thread.meter
        assert call
        if thread.pending:
            self._write_call(thread, call)
        if meter.end_call() and self._may_add(thread):
            period = meter.take_call(with_earlier=True)
            self._write_between_ticks(thread, layout, words, call.number, period)
        thread.call = thread.place = None
        thread.resumed_at = words[layout.pc], words[layout.sp]
        is_over = layout is not call.layout or self._calls.leave(thread, call, words)
        thread.is_reentering |= not is_over
        if self._stop_cost.is_due() and is_over and layout.signed(words[layout.result]) >= 0:
            self._ledger.measure(thread, thread.files.schedstat())
            ptrace.interrupt(thread.tid)
            thread.probed_ns = now_ns()
        return is_over

    def resume(self, thread: Tracee, status: int) -> None:
        thread.is_watched = self.is_watching or self._calls.is_changed(thread)
        ptrace.carry_on(thread.tid, status, thread.is_watched)
        time_ns = now_ns()
        thread.is_in_job_stop = ptrace.is_job_stop(status)
        thread.own_slices += 1
        self.awaited.discard(thread)
        if is_at_call := status == ptrace.AT_CALL:
            self._add_hold(self.last_call_ns - self._stop_cost.wall_ns, time_ns)
            thread.resumed_ns = time_ns
        is_bound = thread.call or thread.probed_ns or thread.is_reentering or thread.is_in_job_stop
        if is_bound or not self._ledger.is_on:
            return
        if (left_ns := thread.meter.aim(not is_at_call, self._stop_cost)) is not None:
            self.aims[thread] = self.soonest_ns = time_ns + left_ns
            if self.may_spin and left_ns < SPIN_NS // 2 + 2 * self._stop_cost.wall_ns:
                self._hit(thread)

    def _hit(self, thread: Tracee) -> None:
        """The way back to the session's loop is longer than a brief stretch of a thread's code."""
        aim_ns, self.soonest_ns = self.aims.pop(thread), NEVER
        while not ptrace.next_change(thread.tid):
            if now_ns() >= aim_ns:
                self.interrupt(thread)
                break

    def _may_add(self, thread: Tracee) -> bool:
        """A sample between ticks."""
        is_wanted = self._ledger.is_on and self._ledger.interval_ns and not self._outbox.is_full
        return bool(is_wanted and thread.process.registers)

    def release(self, thread: Tracee, status: int) -> None:
        """Handles any other stop: takes a sample if one is due, and resumes the thread."""
        noticed_ns, event, raw = now_ns(), status >> 16, ptrace.read_registers(thread.tid)
        layout, probed_ns, thread.probed_ns = self._by_size[len(raw)], thread.probed_ns, 0
        words, schedstat = layout.words.unpack(raw), thread.files.schedstat()
        if probed_ns and status == ptrace.INTERRUPTED:
            spent = thread.meter.skip(self._ledger.times(thread, schedstat))
            self._stop_cost.note(spent, noticed_ns - probed_ns)
        else:
            cpu_ns = self._ledger.times(thread, schedstat).cpu_ns
            thread.meter.advance(cpu_ns, bool(thread.call), self._stop_cost)
        times, number = self._ledger.measure(thread, schedstat), NO_SYSCALL
        is_in_call = event not in (0, ptrace.EVENT_STOP)  # a fork, an exec or an exit
        if is_in_call and not thread.call:
            thread.call = Calls.of(layout, words, noticed_ns)
            if event == ptrace.EVENT_EXEC:  # the registers are the new program's
                thread.call.number, thread.call.known = NO_SYSCALL, None
            # A 32-bit ARM kernel stops at a call's exit only if it stopped at the entry.
            ptrace.interrupt(thread.tid)
        elif thread.call and not is_in_call:
            thread.call, thread.resumed_at = None, (words[layout.pc], words[layout.sp])
        if thread.call:
            number = thread.call.number
        elif not thread.is_watched:
            stopped = Stopped(thread.tid, layout, raw, self._memory)
            number = stopped.syscall
            self._calls.first_stop(thread, status, stopped)
        elif not event:
            self._calls.note_signal(thread, os.WSTOPSIG(status))
        # A thread that has run none of its own code since a call was not at work here.
        is_at_work = (words[layout.pc], words[layout.sp]) != thread.resumed_at
        was_aimed_at = thread in self.awaited and is_at_work and thread.is_watched
        is_due = bool(thread.pending and thread.process.registers)
        is_due |= was_aimed_at and status == ptrace.INTERRUPTED and self._may_add(thread)
        stack = self._read_stack(thread, layout, words) if is_due else None
        is_running = not thread.pending or any(seen.state == RUNNING for seen in thread.pending)
        period = 0
        if stack and is_running and (thread.call or is_at_work):
            period = thread.meter.take_call() if thread.call else thread.meter.take_user()
        self.aims.pop(thread, None)
        self.resume(thread, status)
        if stack and thread.pending:
            self._count_hold(thread, noticed_ns)
            thread.pending[-1] = thread.pending[-1]._replace(times=times)
            self._write_stopped(thread, layout, words, number, stack, period)
            thread.still_schedstat = None if thread.call else schedstat
        elif stack and period:
            self._add_hold(noticed_ns - self._stop_cost.wall_ns, now_ns())
            self._write_between_ticks(thread, layout, words, NO_SYSCALL, period, stack)
        elif thread.pending:
            self._ledger.give_up(thread)
        if thread.is_in_job_stop and thread.state != STOPPED:
            thread.still_schedstat = None  # it has changed its state, and won't run to show that

    def _read_at_call(self, thread: Tracee) -> tuple[RegisterSet, tuple[int, ...]]:
        """The CPU time since its last stop was all in its own code, or all in one call."""
        self.last_call_ns, thread.probed_ns, thread.still_schedstat = now_ns(), 0, None
        raw = ptrace.read_registers(thread.tid)  # this waits until its times are final
        thread.meter.advance(self._ledger.cpu_ns(thread), thread.call is not None, self._stop_cost)
        layout = self._by_size[len(raw)]
        return layout, layout.words.unpack(raw)

    def _note(self, thread: Tracee, stat: ProcStat, time_ns: int) -> int:
        process = thread.process
        thread.cpu, process.first_sp = stat.cpu, stat.first_sp
        thread.has_new_footprint |= stat.footprint != thread.footprint
        thread.footprint = stat.footprint
        if stat.name != thread.name:
            thread.name = stat.name
            record = ticks.comm(process.pid, thread.tid, time_ns - 1, stat.name)
            self._outbox.add_sideband(record)
        return STOPPED if stat.state == TRACED and thread.is_in_job_stop else stat.state

    def _look_at_blocked(
        self, thread: Tracee, layout: RegisterSet, blocked: Blocked, schedstat: bytes, retries: int
    ) -> bool:
        sighting, is_first = thread.pending[-1], thread not in self.awaited
        self._stacks.find_end(thread, blocked.sp)
        place = WaitSite(blocked.pc, blocked.sp, self._copy_stack(thread, blocked.sp))
        if sighting.state == SLEEPING:
            thread.seen_wait = (blocked, sighting.times.slices)
        number = self._calls.true_call(thread, layout, blocked.syscall, blocked.sp)
        if number != NO_SYSCALL or place != thread.place:
            thread.syscall = number if 0 <= number < 1 << 15 else NO_SYSCALL
        # Our own stop makes a sleeper run for a moment, so schedstat alone would never settle.
        if place == thread.place and is_first:
            self._write(thread, STILL, ticks.NO_CONTEXT)
        else:
            # Before its first sample, it may have been asleep for any length of time.
            waited_ns = sighting.time_ns - thread.account.time_ns if thread.ip else float("inf")
            thread.place = place
            if is_first and (
                sighting.state == STOPPED
                or (
                    sighting.state == SLEEPING
                    and self._calls.may_stop(thread, layout, blocked, waited_ns)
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
            self._write(thread, PC_AND_SP, ticks.context(registers, place.stack))
        thread.still_schedstat = schedstat
        return False

    def _copy_stack(self, thread: Tracee, sp: int) -> bytes:
        try:
            return self._stacks.copy(thread, sp)
        except PermissionError:
            self._remark_hidden(thread)
            return b""

    def _read_stack(self, thread: Tracee, layout: RegisterSet, words: tuple[int, ...]) -> _Stack:
        copy = self._copy_stack(thread, words[layout.sp])
        return copy, self._stacks.chain(thread, layout, words, copy) if copy else []

    def _count_hold(self, thread: Tracee, noticed_ns: int) -> None:
        asked_ns, time_ns = thread.interrupted_ns, now_ns()
        began_ns = asked_ns if noticed_ns - asked_ns < _PROMPT_NS else noticed_ns
        self.stops += 1
        if thread.pending[0].state != RUNNING:
            return
        self.holds += 1
        self.thread_held_ns += time_ns - began_ns
        self._add_hold(began_ns, time_ns)

    def _add_hold(self, began_ns: int, ended_ns: int) -> None:
        if self._ledger.is_on:
            self.held_ns += ended_ns - max(began_ns, self._released_ns)
        self._released_ns = ended_ns

    def _write_call(self, thread: Tracee, call: Call) -> None:
        """Samples a thread in a call. That needs no stop, since it can't leave the call without
        us."""
        layout, is_exec = call.layout, call.known and call.known.kind is CallKind.EXECS
        if is_exec and thread.pending[-1].state == RUNNING:
            return  # its memory may be the next program's already, whose first stop will do
        is_running = any(seen.state == RUNNING for seen in thread.pending)
        period = thread.meter.take_call() if is_running else 0
        if call.is_sampled:
            self._write(thread, STILL, ticks.NO_CONTEXT, period)
        else:
            stack, thread.place = self._read_stack(thread, layout, call.words), None
            self._write_stopped(thread, layout, call.words, call.number, stack, period)
            call.is_sampled = True

    def _write_stopped(
        self,
        thread: Tracee,
        layout: RegisterSet,
        words: tuple[int, ...],
        number: int,
        stack: _Stack,
        period: int,
    ) -> None:
        thread.ip, sp = words[layout.pc], words[layout.sp]
        if thread.place and thread.place.sp == sp:
            thread.own_slices += 1
            thread.was_roused = True
            thread.place = thread.place._replace(stack=stack[0])  # with the time left in it
        else:
            thread.place = None
            thread.syscall = self._calls.true_call(thread, layout, number, sp)
        self._write(thread, 0, ticks.context(layout.for_sample(words), *stack), period)
        self._stacks.find_end(thread, sp)

    def _write_between_ticks(
        self,
        thread: Tracee,
        layout: RegisterSet,
        words: tuple[int, ...],
        number: int,
        period: int,
        stack: _Stack | None = None,
    ) -> None:
        stack = stack or self._read_stack(thread, layout, words)
        context = ticks.context(layout.for_sample(words), *stack)
        self._note_code(thread, now_ns(), words[layout.pc], True)
        self._ledger.sample_between_ticks(thread, number, words[layout.pc], context, period)
        self._stacks.find_end(thread, words[layout.sp])

    def _write(self, thread: Tracee, flags: int, context: StackContext, period: int = 0) -> None:
        """A sample for each tick that has waited for this stack."""
        if flags != STILL:
            self._note_code(thread, thread.pending[0].time_ns, thread.ip, thread.has_new_footprint)
            thread.has_new_footprint = False
        for sighting in thread.pending:
            own = period if sighting.state == RUNNING else 0
            self._ledger.sample(thread, sighting, flags, context, own)
            flags, context, period = STILL, ticks.NO_CONTEXT, period - own
        thread.pending = []

    def _note_code(self, thread: Tracee, time_ns: int, pc: int, may_have_changed: bool) -> None:
        maps = thread.process.maps
        maps.note_sample(time_ns, pc, may_have_changed)
        if maps.doubted_ns:
            self.doubted[thread.process] = thread

    def _remark_hidden(self, thread: Tracee) -> None:
        self._outbox.remark(
            "not_dumpable",
            f"{decode_name(thread.name)} has no stacks or names: it forbids the reading of its"
            " memory, or its file can't be read. Run with sudo.",
        )
