"""Writes each thread's samples, so that its times add up and none is told twice."""

from __future__ import annotations

from gatorpy.formats import tick_records
from gatorpy.formats.tick_records import NO_CONTEXT, Context, Payload
from gatorpy.formats.ticks import NO_SYSCALL, TickFlag
from gatorpy.linux import thread_files
from gatorpy.linux.thread_files import Times
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.threads import RUNNING, Account, Sighting, Thread

# Plain numbers, since arithmetic on flags is slow.
STILL, UNSEEN, PC_AND_SP = map(int, (TickFlag.STILL, TickFlag.UNSEEN, TickFlag.PC_AND_SP))
_IS_32_BIT = int(TickFlag.IS_32_BIT)


class Ledger:
    def __init__(self, outbox: Outbox) -> None:
        self.is_on = False
        self.restate_ns = 0  # a reader may have nothing from before this
        self.has_schedstat = thread_files.has_schedstat()
        self._outbox = outbox
        self._flags = 0 if self.has_schedstat else int(TickFlag.NO_WAITS)
        if not self.has_schedstat:
            outbox.remark(
                "no_schedstat",
                "CPU times are in steps of 10 ms, and waits for a CPU are unknown: this kernel has"
                " no /proc/PID/schedstat. Use one built with CONFIG_SCHED_INFO.",
            )

    def times(self, thread: Thread, schedstat: bytes) -> Times:
        if self.has_schedstat and (times := thread_files.parse_times(schedstat)):
            return times
        stat = thread.files.stat()
        return Times(stat.cpu_ns) if stat else thread.account.times

    def open(self, thread: Thread, time_ns: int) -> None:
        """What it did before now is left out."""
        times = self.times(thread, thread.files.schedstat())
        thread.account = Account(time_ns, times, times.cpu_ns, times.slices - thread.own_slices)
        thread.place = thread.still_schedstat = None

    def sample(
        self,
        thread: Thread,
        sighting: Sighting,
        flags: int,
        context: Context = NO_CONTEXT,
        is_working: bool = False,
    ) -> None:
        """`is_working` charges it with all of its CPU time since the last sample that was."""
        if flags == STILL and thread.context and thread.context[0] < self.restate_ns:
            _, flags, context = thread.context
        if flags != STILL:
            thread.context = (sighting.time_ns, flags, context)
        period, payload = self._advance(thread, sighting, thread.syscall, flags, is_working)
        ids = (thread.process.pid, thread.tid, sighting.time_ns)
        thread.state = sighting.state
        self._outbox.samples += 1
        self._outbox.add(thread.cpu, tick_records.sample(*ids, thread.ip, period, payload, context))

    def give_up(self, thread: Thread) -> None:
        """On the stop that it was asked for."""
        thread.ip, thread.syscall, thread.place, thread.still_schedstat = 0, NO_SYSCALL, None, None
        for sighting in thread.pending:
            self.sample(thread, sighting, UNSEEN, is_working=sighting.state == RUNNING)
        thread.pending = []

    def close(self, thread: Thread, time_ns: int, is_readable: bool = True) -> None:
        """Not `is_readable` where another thread has taken over its id."""
        self.give_up(thread)
        times = self.times(thread, thread.files.schedstat()) if is_readable else None
        sighting = Sighting(time_ns, thread.state, times or thread.account.times)
        period, payload = self._advance(thread, sighting, NO_SYSCALL, 0, True)
        record = tick_records.thread_end(thread.process.pid, thread.tid, time_ns, period, payload)
        self._outbox.add(thread.cpu, record)

    def _advance(
        self, thread: Thread, sighting: Sighting, syscall: int, flags: int, is_working: bool
    ) -> tuple[int, Payload]:
        account, (time_ns, state, times) = thread.account, sighting
        before = account.times if times.cpu_ns >= account.times.cpu_ns else times
        period = max(0, times.cpu_ns - account.charged_ns) if is_working else 0
        switches = max(0, times.slices - thread.own_slices - account.switches)
        layout = thread.process.registers
        flags |= self._flags | (_IS_32_BIT if layout and layout.is_32_bit else 0)
        payload = (
            syscall,
            state,
            flags,
            times.cpu_ns,
            time_ns - account.time_ns,
            times.cpu_ns - before.cpu_ns,
            times.runnable_ns - before.runnable_ns,
            switches,
        )
        account.time_ns, account.times = time_ns, times
        account.charged_ns += period
        account.switches += switches
        return period, payload
