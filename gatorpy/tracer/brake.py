"""`--on-full block`: holds each thread of the workload before its samples can fill a ring.

Each thread gets a second event, of a multiple of the sampler's period, that signals that thread
when it overflows. We stay attached, so the signal stops the thread; we have the rings drained, and
swallow it. The signal is one that is ignored by default, so if we die the workload just runs on.
"""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from gatorpy.linux import own_process, ptrace
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.perf.perf_event import PerfEvent
from gatorpy.tracer.messages import Brake, Paused

# A program's own comes from a terminal or from kill, so it never merges with ours, in the thread's
# own queue, and its siginfo tells it apart.
_SIGNAL = signal.SIGWINCH
_FROM_A_DESCRIPTOR = range(1, 7)  # si_code, POLL_IN to POLL_HUP
# A signal makes the kernel retry the fault or system call that raised it. If that one event could
# signal again, the thread would never get past it.
_FEWEST_SAMPLES = 2


class Brakes(AbstractContextManager["Brakes"]):
    def __init__(self, brake: Brake, drain: Callable[[Paused], object]) -> None:
        self._brake = brake
        self._drain = drain
        self._events: dict[int, list[PerfEvent]] = {}
        self._period = 0

    def __exit__(self, *_: object) -> None:
        for tid in list(self._events):
            self._release(tid)

    def follow(self, root: int) -> tuple[int, resource.struct_rusage]:
        """Traces `root` from its stop at exec until it exits. Returns its status and usage."""
        own_process.raise_soft_limits()
        with suppress(ProcessLookupError):
            ptrace.follow_children(root)
            self._fit(root)
            ptrace.resume(root)
        while True:
            tid, status, usage = os.wait4(-1, ptrace.ALL_TASKS)
            if os.WIFSTOPPED(status):
                with suppress(ProcessLookupError):  # killed while it was stopped
                    self._stopped(tid, status)
            elif tid == root:
                return status, usage
            else:
                self._release(tid)

    def _stopped(self, tid: int, status: int) -> None:
        stopped_ns, event = now_ns(), status >> 16
        if event == ptrace.EVENT_EXEC and (former := ptrace.event_message(tid)) != tid:
            self._release(former)  # a thread that execs takes over its leader's id
            self._release(tid)
        is_ours = not event and os.WSTOPSIG(status) == _SIGNAL
        is_ours = is_ours and ptrace.signal_code(tid) in _FROM_A_DESCRIPTOR
        # Drain for a new thread too, or many short ones could fill a ring between them.
        if is_ours or tid not in self._events:
            is_braked = self._fit(tid)
            self._drain(Paused(tid, stopped_ns, is_braked))
        if is_ours:
            ptrace.resume(tid)
        else:
            ptrace.carry_on(tid, status)

    def _fit(self, tid: int) -> bool:
        """Returns whether the thread has a brake. All of them share the room in one ring."""
        threads = 1 << len(self._events.keys() - {tid}).bit_length()  # rounded up, to seldom change
        period = self._brake.period * max(_FEWEST_SAMPLES, self._brake.samples // threads)
        if period != self._period:
            self._period = period
            for event in (event for events in self._events.values() for event in events):
                event.set_period(period)
        if tid not in self._events:
            self._events[tid] = events = []
            for cpu, attr in self._brake.attrs.items():
                with suppress(OSError):
                    events.append(PerfEvent(replace(attr, period=period), tid, cpu))
                    events[-1].signal_on_overflow(tid, _SIGNAL)
        return len(self._events[tid]) == len(self._brake.attrs)

    def _release(self, tid: int) -> None:
        for event in self._events.pop(tid, ()):
            event.close()
