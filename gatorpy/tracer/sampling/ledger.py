"""Writes each thread's samples, so that its times add up and none is counted twice."""

from __future__ import annotations

from gatorpy.formats.stream import ticks
from gatorpy.formats.stream.ticks import NO_CONTEXT, NO_SYSCALL, Payload, StackContext, TickFlag
from gatorpy.linux import thread_files
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.thread_files import Times
from gatorpy.tracer.sampling.charging import TimeMeter
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.threads import RUNNING, Recorded, Sighting, Tracee

# Plain numbers, since arithmetic on flags is slow.
STILL, UNSEEN, PC_AND_SP = map(int, (TickFlag.STILL, TickFlag.UNSEEN, TickFlag.PC_AND_SP))
_IS_32_BIT = int(TickFlag.IS_32_BIT)


class SampleWriter:
    def __init__(self, outbox: Outbox, interval_ns: int) -> None:
        """Unless `interval_ns` is 0, threads are sampled between ticks too."""
        self.interval_ns = interval_ns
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

    def times(self, thread: Tracee, schedstat: bytes) -> Times:
        if self.has_schedstat and (times := thread_files.parse_times(schedstat)):
            return times
        stat = thread.files.stat()
        return Times(stat.cpu_ns) if stat else thread.meter.last

    def measure(self, thread: Tracee, schedstat: bytes) -> Times:
        """Returns the thread's times, and passes them to its meter."""
        return thread.meter.measure(self.times(thread, schedstat), bool(thread.call))

    def cpu_ns(self, thread: Tracee) -> int:
        """Reads the thread's CPU time. This is quicker than `times`."""
        digits = thread.files.schedstat().partition(b" ")[0]
        return int(digits) if self.has_schedstat and digits else self.times(thread, b"").cpu_ns

    def start(self, thread: Tracee) -> None:
        """Opens the account of a thread that has not yet run."""
        thread.meter = TimeMeter(None, self.interval_ns)

    def open(self, thread: Tracee, time_ns: int) -> None:
        """What it did before now is left out."""
        times = self.times(thread, thread.files.schedstat())
        thread.meter = TimeMeter(times, self.interval_ns)
        thread.account = Recorded(time_ns, times, times.slices - thread.own_slices)
        if thread.call:
            thread.call.is_sampled = False
        thread.place = thread.still_schedstat = None

    def sample(
        self,
        thread: Tracee,
        sighting: Sighting,
        flags: int,
        context: StackContext = NO_CONTEXT,
        period: int = 0,
    ) -> None:
        if flags == STILL and thread.context and thread.context[0] < self.restate_ns:
            _, flags, context = thread.context
        if flags != STILL:
            thread.context = (sighting.time_ns, flags, context)
        payload = self._advance(thread, sighting, thread.syscall, flags)
        ids = (thread.process.pid, thread.tid, sighting.time_ns)
        thread.state = sighting.state
        self._outbox.samples += 1
        self._outbox.add(thread.cpu, ticks.sample(*ids, thread.ip, period, payload, context))

    def sample_between_ticks(
        self, thread: Tracee, syscall: int, ip: int, context: StackContext, period: int
    ) -> None:
        """Writes a sample of CPU time alone. The thread's other times wait for the next tick."""
        cpu_ns, flags = thread.account.times.cpu_ns, self._flags_of(thread)
        payload = (syscall, RUNNING, flags, cpu_ns, 0, 0, 0, 0)
        ids = (thread.process.pid, thread.tid, now_ns())
        thread.place = thread.still_schedstat = None
        self._outbox.samples += 1
        self._outbox.add(thread.cpu, ticks.sample(*ids, ip, period, payload, context))

    def give_up(self, thread: Tracee) -> None:
        """Writes the pending samples without a stack, since the stop did not come."""
        thread.ip, thread.syscall, thread.place, thread.still_schedstat = 0, NO_SYSCALL, None, None
        for sighting in thread.pending:
            period = thread.meter.take_all() if sighting.state == RUNNING else 0
            self.sample(thread, sighting, UNSEEN, period=period)
        thread.pending = []

    def close(self, thread: Tracee, time_ns: int, is_readable: bool = True) -> None:
        """Writes a thread's last record. It is not `is_readable` if another thread has taken its
        id."""
        self.give_up(thread)
        times = self.measure(thread, thread.files.schedstat()) if is_readable else None
        sighting = Sighting(time_ns, thread.state, times or thread.account.times)
        payload, period = self._advance(thread, sighting, NO_SYSCALL, 0), thread.meter.close()
        record = ticks.thread_end(thread.process.pid, thread.tid, time_ns, period, payload)
        self._outbox.add(thread.cpu, record)

    def _advance(self, thread: Tracee, sighting: Sighting, syscall: int, flags: int) -> Payload:
        account, (time_ns, state, times) = thread.account, sighting
        before = account.times
        times = Times(*map(max, times, before))  # estimates of our own cost can go either way
        switches = max(0, times.slices - thread.own_slices - account.switches)
        payload = (
            syscall,
            state,
            flags | self._flags_of(thread),
            times.cpu_ns,
            time_ns - account.time_ns,
            times.cpu_ns - before.cpu_ns,
            times.runnable_ns - before.runnable_ns,
            switches,
        )
        account.time_ns, account.times = time_ns, times
        account.switches += switches
        return payload

    def _flags_of(self, thread: Tracee) -> int:
        layout = thread.process.registers
        return self._flags | (_IS_32_BIT if layout and layout.is_32_bit else 0)
