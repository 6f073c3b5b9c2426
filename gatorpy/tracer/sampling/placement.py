"""Where the sampler and the workload run, and how urgently: `--isolate`, `--fifo` and `--rr`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from gatorpy.linux import processes
from gatorpy.linux.priority import Priority, wake_on_time
from gatorpy.tracer.sampling.messages import Plan
from gatorpy.tracer.sampling.outbox import Outbox

_URGENCY = 8  # the sampler's weight, over that of all the threads that share its CPU
_SETTLE_NS = 20_000_000  # between two moves


class _Original(NamedTuple):
    cpus: set[int]
    policy: int
    priority: os.sched_param


class Placement:
    def __init__(self, plan: Plan, outbox: Outbox) -> None:
        self._own_cpu, self._real_time = plan.own_cpu, plan.real_time
        self._outbox = outbox
        self._allowed = self._spare = os.sched_getaffinity(0)
        self._priority = Priority()
        self._moved_ns = 0
        self._originals: dict[int, _Original] = {}

    def place_sampler(self) -> None:
        wake_on_time()
        if self._own_cpu is not None:
            os.sched_setaffinity(0, {self._own_cpu})
        if real_time := self._real_time:
            os.sched_setscheduler(0, real_time.policy, os.sched_param(real_time.sampler_priority))

    def avoid(self, busy: set[int | None], time_ns: int) -> bool:
        """Keeps the sampler and the recorder off the workload's CPUs, if there are others. The
        kernel takes two tasks that keep waking each other for a pair, and puts them on one.
        Returns whether there are."""
        if not self._spare.isdisjoint(busy) and time_ns - self._moved_ns > _SETTLE_NS:
            self._moved_ns = time_ns
            self._confine_gatorpy(self._allowed - busy or self._allowed)
        return not self._allowed <= busy

    def outweigh(self, running: int) -> None:
        """Goes before the workload's threads, if they are enough to share the sampler's CPU."""
        rivals = running / len(self._allowed)
        self._priority.claim(_URGENCY * rivals if rivals >= 1 else 1)

    def _confine_gatorpy(self, cpus: set[int]) -> None:
        if cpus != self._spare:
            self._spare = cpus
            sampler = [os.getpid()] if self._own_cpu is None else []
            for tid in sampler + processes.thread_ids(os.getppid()):
                with suppress(OSError):
                    os.sched_setaffinity(tid, cpus)

    def place(self, tid: int) -> None:
        if self._own_cpu is None and not self._real_time:
            return
        try:
            cpus = os.sched_getaffinity(tid)
            original = _Original(cpus, os.sched_getscheduler(tid), os.sched_getparam(tid))
            self._originals[tid] = original
            if self._own_cpu is not None:
                os.sched_setaffinity(tid, cpus - {self._own_cpu})
            if real_time := self._real_time:
                priority = os.sched_param(real_time.workload_priority)
                os.sched_setscheduler(tid, real_time.policy, priority)
        except ProcessLookupError:
            pass
        except OSError as failure:
            self._outbox.remark(
                "not_placed",
                f"thread {tid} keeps its own CPUs or priority: {failure.strerror}. It may be tied"
                " to the sampler's CPU, or have a lower ulimit -r.",
            )

    def inherit(self, tid: int, parent_tid: int) -> None:
        if original := self._originals.get(parent_tid):
            self._originals[tid] = original

    def forget(self, tid: int) -> None:
        self._originals.pop(tid, None)

    def restore(self) -> None:
        """Except what a thread has since chosen for itself."""
        for tid, (cpus, policy, priority) in self._originals.items():
            with suppress(OSError):
                if os.sched_getaffinity(tid) == cpus - {self._own_cpu} != cpus:
                    os.sched_setaffinity(tid, cpus)
                given = self._real_time and self._real_time.workload_priority
                if os.sched_getparam(tid).sched_priority == given:
                    os.sched_setscheduler(tid, policy, priority)
        self._originals.clear()
        self._confine_gatorpy(self._allowed)
