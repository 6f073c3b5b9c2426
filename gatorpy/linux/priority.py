"""The recorder's priority: the user's own, unless it would then fall behind.

A high priority is not free. The kernel shares the weight of a cgroup or a session among the CPUs by
its threads' loads, and a thread at nice -20 has 87 times the load. So it takes most of that weight
to its own CPU, and the workload, on another, loses its turns to every other program.
"""

from __future__ import annotations

import math
import os
import struct
import threading
from contextlib import AbstractContextManager, suppress

from gatorpy.linux.clocks import now_ns
from gatorpy.linux.syscalls import syscall

MOST_WEIGHT = 87  # that of nice -20
_STEP = 1.25  # the kernel's factor between the weights of two nice values
_KEEP_NS = 1_000_000_000
_PR_SET_TIMERSLACK = 29
_SCHED_ATTR = struct.Struct("=IIQiIQQQ")
_SHORT_SLICE_NS = 300_000


def wake_first() -> None:
    """Lets this thread, and those that it starts, run as soon as they wake. From Linux 6.12, a
    short slice goes first."""
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            fields = (os.SCHED_OTHER, 0, os.nice(0), 0, _SHORT_SLICE_NS, 0, 0)
            syscall("sched_setattr", 0, _SCHED_ATTR.pack(_SCHED_ATTR.size, *fields), 0)


def wake_on_time() -> None:
    """Makes this thread's timed waits exact. By default one may end 50 µs late."""
    with suppress(OSError):
        syscall("prctl", _PR_SET_TIMERSLACK, 1, 0, 0, 0)
    wake_first()


class Priority(AbstractContextManager["Priority"]):
    """Applies to all our threads, since any of them can hold the GIL while it waits for a CPU."""

    def __init__(self) -> None:
        self._usual = self._nice = os.nice(0)
        self._needed_ns = 0

    def __exit__(self, *_: object) -> None:
        self._set(self._usual)

    def claim(self, weight: float) -> None:
        """Asks to weigh as much as so many usual threads. It rises at once, and falls once no such
        claim has been made for a while."""
        steps = math.log(min(max(1, weight), MOST_WEIGHT), _STEP)
        nice, time_ns = self._usual - round(steps), now_ns()
        if nice <= self._nice or time_ns > self._needed_ns + _KEEP_NS:
            self._needed_ns = time_ns
            self._set(nice)

    def _set(self, nice: int) -> None:
        if nice != self._nice:
            self._nice = nice
            own = threading.current_thread()  # after a fork, its `native_id` is the parent's
            for thread in threading.enumerate():
                tid = 0 if thread is own else thread.native_id or 0
                with suppress(OSError):  # it needs CAP_SYS_NICE
                    os.setpriority(os.PRIO_PROCESS, tid, nice)
