"""The engine's loop: ticks on time and, between them, whatever the threads or the recorder ask."""

from __future__ import annotations

import fcntl
import os
import pickle
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from gatorpy.linux import own_process, ptrace
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.syscalls import current_cpu
from gatorpy.tracer.messages import MAX_BYTES, Exited
from gatorpy.tracer.sampling.calls import Calls
from gatorpy.tracer.sampling.ledger import SampleWriter
from gatorpy.tracer.sampling.messages import (
    Finished,
    Pace,
    Plan,
    Restate,
    Restating,
    SampleLimitReached,
    Switch,
    Switched,
)
from gatorpy.tracer.sampling.metronome import NEVER, Metronome
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.placement import Placement
from gatorpy.tracer.sampling.sampler import SPIN_NS, Sampler
from gatorpy.tracer.sampling.threads import RUNNING, Tracee
from gatorpy.tracer.sampling.tracees import Tracees

_FLUSH_NS = 200_000_000
_GATHER_NS = 50_000_000  # how long all threads are held for one that is slow to stop
_STALL_NS = 10_000_000  # between two looks at an output that is full
_SETTLING_NS = 1_000_000_000  # at the end, for calls that we have changed to be as they were
_LEAST_BURST = 16  # stops that are served in the kernel's order, which favours the first threads
_WAKE_UPS = (signal.SIGCHLD, signal.SIGIO, signal.SIGCONT)  # blocked, as every signal is here


class Session:
    """One tracing session, which ends when our process exits. The kernel then detaches from every
    thread without waking it, where a request to detach would need each one stopped."""

    def __init__(self, recorder: socket.socket, plan: Plan) -> None:
        own_process.raise_soft_limits()
        # To die with the recorder would leave calls half done. This even ends a stop.
        own_process.signal_at_parents_death(signal.SIGCONT)
        self._recorder, self._plan, self._parent = recorder, plan, os.getppid()
        self._outbox = outbox = Outbox(recorder)
        # Samples between ticks would overrun a limit on their number.
        is_aiming = plan.rate_hz and plan.max_samples is None
        self._ledger = SampleWriter(outbox, round(1e9 / plan.rate_hz) if is_aiming else 0)
        self._calls = Calls()
        self._sampler = Sampler(plan, self._calls, self._ledger, outbox)
        self._placement = Placement(plan, outbox)
        self._metronome = Metronome(plan.rate_hz, plan.randomize)
        self._tracees = Tracees(self._sampler, self._calls, self._ledger, outbox, self._placement)
        self._samples_left = plan.max_samples
        self._flush_ns = self._on_since_ns = self._run_ns = self._cost_ns = 0
        self._served = 0
        self._is_finishing = False
        self._bell: int | None = None
        if plan.bell_path:
            with suppress(OSError):  # the sensor is then read on its timer alone
                self._bell = os.open(plan.bell_path, os.O_WRONLY | os.O_NONBLOCK)
        # A tick is followed by a rest of this many times its usual cost, so that no rate and no
        # number of threads can starve the workload.
        self._rest = 1 if len(os.sched_getaffinity(0)) > 1 else 3
        self._placement.place_sampler()
        fcntl.fcntl(recorder, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(recorder, fcntl.F_SETFL, os.O_ASYNC)

    def run_attached(self, pids_by_tid: dict[int, int]) -> NoReturn:
        for tid, pid in pids_by_tid.items():
            self._tracees.add_running(pid, tid)
        self._switch(self._plan.is_on)
        # A stopped job says so when it is seized. A tick before that would take it for running.
        self._serve(now_ns() + _GATHER_NS)
        self._follow()
        self._finish()

    def run_launched(
        self, pid: int, describe: Callable[[tuple[int, resource.struct_rusage]], Exited]
    ) -> NoReturn:
        """Samples a command from its stop at exec to its exit."""
        self._tracees.add_launched(pid)
        self._switch(self._plan.is_on)
        with suppress(ProcessLookupError):
            ptrace.follow_for_life(pid)
            self._sampler.release(self._tracees.threads[pid], ptrace.EVENT_EXEC << 16)
        self._follow()
        if self._tracees.ending:
            self._outbox.post(describe(self._tracees.ending))
        self._finish()

    def _follow(self) -> None:
        metronome, tracees = self._metronome, self._tracees
        self._obey()
        while not (self._is_finishing or tracees.ending):
            if now_ns() >= metronome.due_ns:
                self._beat()
            is_idle = self._serve(self._next_ns())
            self._act_on_timers()
            # These take time, which must not be that of a thread about to stop.
            if not self._sampler.awaited or now_ns() >= self._flush_ns:
                self._tidy()
            if is_idle and not tracees.ending:
                self._sleep(self._next_ns())

    def _next_ns(self) -> int:
        timers = (*self._sampler.aims.values(), *self._calls.deadlines.values())
        return min(self._metronome.due_ns, self._flush_ns, *timers)

    def _act_on_timers(self) -> None:
        time_ns, sampler = now_ns(), self._sampler
        sampler.soonest_ns = NEVER
        for timers in (sampler.aims, self._calls.deadlines):
            for thread in [thread for thread, due_ns in timers.items() if due_ns <= time_ns]:
                del timers[thread]
                if not ptrace.next_change(thread.tid):
                    sampler.interrupt(thread)

    def _serve(self, until_ns: int) -> bool:
        """Handles the threads that have stopped or died. False if more may be waiting."""
        sampler, tracees = self._sampler, self._tracees
        while True:
            if change := ptrace.next_change():
                tracees.handle(*change)
                self._served += 1
                if self._served >= _LEAST_BURST and self._served >= len(tracees.threads) > 1:
                    self._served = 0
                    for change in filter(None, map(ptrace.next_change, list(tracees.threads))):
                        tracees.handle(*change)
            time_ns = now_ns()
            # Just after a system call, the next stop is often too near to be worth a sleep.
            if not (change or (sampler.may_spin and time_ns < sampler.last_call_ns + SPIN_NS)):
                self._served = 0
                return True
            if time_ns >= until_ns or time_ns >= sampler.soonest_ns:
                return False

    def _sleep(self, until_ns: int) -> None:
        woken = signal.sigtimedwait(_WAKE_UPS, max(0, until_ns - now_ns()) / 1e9)
        if woken and woken.si_signo != signal.SIGCHLD:
            self._obey()

    def _tidy(self) -> None:
        time_ns, sampler = now_ns(), self._sampler
        if sampler.busy_cpus:
            sampler.may_spin = self._placement.avoid(sampler.busy_cpus, time_ns)
            sampler.busy_cpus = set()
        if sampler.doubted:
            self._tracees.refresh_maps(time_ns)
        if time_ns >= self._flush_ns:
            self._flush_ns = time_ns + min(self._plan.flush_ns, _FLUSH_NS)
            threads = self._tracees.threads.values()
            owed = [thread.pending[0].time_ns for thread in threads if thread.pending]
            owed += [process.maps.doubted_ns or time_ns for process in sampler.doubted]
            if not self._outbox.is_full:
                self._outbox.seal(min([time_ns, *owed]) - 3)  # an exec and its maps come earlier
            self._obey()
        if self._outbox.backlog_bytes:
            self._outbox.send()

    def _obey(self) -> None:
        self._is_finishing |= self._outbox.is_closed or os.getppid() != self._parent
        with suppress(BlockingIOError):
            while not self._is_finishing:
                try:
                    request = pickle.loads(self._recorder.recv(MAX_BYTES, socket.MSG_DONTWAIT))
                except (EOFError, ConnectionError):
                    request = None
                if isinstance(request, Switch):
                    self._switch(request.is_on)
                elif isinstance(request, Restate):
                    self._ledger.restate_ns = now_ns()
                    self._outbox.post(Restating(self._ledger.restate_ns))
                else:
                    self._is_finishing = True

    def _switch(self, is_on: bool) -> None:
        if is_on == self._ledger.is_on or (is_on and self._samples_left == 0):
            return
        if not is_on:
            self._collect(now_ns() + _GATHER_NS)
        time_ns, self._ledger.is_on = now_ns(), is_on
        for thread in self._tracees.threads.values():
            (self._ledger.open if is_on else self._ledger.close)(thread, time_ns)
        if is_on:
            self._on_since_ns = time_ns
            self._metronome.start(time_ns)
        else:
            self._run_ns += time_ns - self._on_since_ns
            self._metronome.stop(time_ns)
            self._sampler.aims.clear()
            self._tracees.refresh_maps()
        self._outbox.post(Switched(time_ns if is_on else time_ns + 1, is_on))

    def _beat(self) -> None:
        if self._outbox.is_full:
            self._metronome.beat(now_ns() + _STALL_NS, was_taken=False)
            return
        self._tidy()
        if self._ledger.is_on:
            began_ns = now_ns()
            self._tick(began_ns)
            before_ns, self._cost_ns = self._cost_ns, now_ns() - began_ns
            self._metronome.beat(now_ns() + self._rest * min(before_ns, self._cost_ns))
        if self._samples_left == 0:
            self._switch(False)
            self._outbox.post(SampleLimitReached())

    def _tick(self, time_ns: int) -> None:
        sampler, threads = self._sampler, list(self._tracees.threads.values())
        if self._samples_left is not None:
            threads = threads[: self._samples_left]
            self._samples_left -= len(threads)
        moved = [thread for thread in threads if not sampler.repeat(thread, time_ns)]
        self._placement.outweigh(sum(thread.state == RUNNING for thread in threads))
        if self._plan.stop_all:
            self._gather([thread for thread in moved if sampler.look(thread, time_ns)])
        if self._bell is not None:  # every thread is now held or asleep
            with suppress(OSError):  # it is full, since the sensor has hung
                os.write(self._bell, b".")
        if self._plan.stop_all:
            self._release_stopped()
        else:
            self._sample_each(moved, time_ns)

    def _sample_each(self, threads: list[Tracee], time_ns: int) -> None:
        sampler, own_cpu = self._sampler, current_cpu()
        if threads and threads[0].cpu != own_cpu:
            sampler.warm_up(threads[0])
        for count, thread in enumerate(threads, 1):
            if sampler.look(thread, time_ns):
                sampler.interrupt(thread)
                if thread.cpu != own_cpu:  # or it can't stop until we sleep
                    self._spin_for(thread)
            # Less often as they grow in number, or a tick's cost would grow as its square.
            if sampler.awaited and count % len(sampler.awaited) == 0 and count < len(threads):
                self._release_stopped()

    def _spin_for(self, thread: Tracee) -> None:
        until_ns = thread.interrupted_ns + SPIN_NS
        while not (change := ptrace.next_change(thread.tid)):
            if now_ns() > until_ns:
                return
        self._release(thread, change[1])

    def _release_stopped(self) -> None:
        for thread in list(self._sampler.awaited):
            if change := ptrace.next_change(thread.tid):
                self._release(thread, change[1])

    def _release(self, thread: Tracee, status: int | None) -> None:
        # Other stops change the list of threads, so they wait until the tick is over.
        if status and status >> 16 == ptrace.EVENT_STOP and not thread.is_unwanted:
            self._tracees.handle(thread.tid, status)

    def _gather(self, threads: list[Tracee]) -> None:
        for thread in threads:
            self._sampler.interrupt(thread)
        until_ns = now_ns() + _GATHER_NS
        for thread in threads:
            while not ptrace.next_change(thread.tid) and (left_ns := until_ns - now_ns()) > 0:
                signal.sigtimedwait([signal.SIGCHLD], left_ns / 1e9)

    def _collect(self, until_ns: int) -> None:
        """Gives the stops that have been asked for a moment to come."""
        while self._sampler.awaited and now_ns() < until_ns:
            if self._serve(until_ns) and self._sampler.awaited:
                signal.sigtimedwait([signal.SIGCHLD], 0.001)

    def _settle(self) -> None:
        """Our exit wakes each thread that is stopped as a signal would, which would cut short a
        call that it is entering. So first no thread may stop at an entry again."""
        calls, threads, began_ns = self._calls, self._tracees.threads, now_ns()
        self._sampler.is_watching = False
        while (waited_ns := now_ns() - began_ns) < _SETTLING_NS:
            calls.is_hurried = waited_ns > _SETTLING_NS // 2
            left = [thread for thread in threads.values() if not calls.is_settled(thread)]
            if not left:
                return
            for thread in left:
                if thread not in self._sampler.awaited and (calls.is_hurried or not thread.call):
                    self._sampler.interrupt(thread)
            signal.sigtimedwait([signal.SIGCHLD], 0.001)
            self._serve(began_ns + _SETTLING_NS)

    def _finish(self) -> NoReturn:
        self._is_finishing = True
        self._switch(False)
        self._settle()
        self._placement.restore()
        self._outbox.seal()
        self._outbox.post(Finished(self._pace(), own_process.cpu_seconds()))
        self._outbox.send()
        while self._outbox.backlog_bytes and not self._outbox.is_closed:
            if self._serve(now_ns() + _FLUSH_NS):
                self._sleep(now_ns() + _FLUSH_NS)
            self._outbox.send()
        os._exit(0)

    def _pace(self) -> Pace:
        metronome, sampler, run_ns = self._metronome, self._sampler, self._run_ns
        return Pace(
            asked_hz=self._plan.rate_hz,
            reached_hz=metronome.ticks * 1e9 / run_ns if run_ns else None,
            ticks=metronome.ticks,
            missed_ticks=metronome.missed,
            stops=sampler.stops,
            calls=sampler.calls,
            held_ns=sampler.held_ns,
            held_per_sample_ns=sampler.thread_held_ns // sampler.holds if sampler.holds else None,
            run_ns=run_ns,
            run_without_holds_ns=run_ns - sampler.held_ns,
            signals=dict(self._tracees.signals),
        )
