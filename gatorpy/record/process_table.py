"""The processes that are alive, kept current from side-band records."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable

import trio

from gatorpy.formats.sideband import Comm, Exit, Fork, Mapping, SideBand
from gatorpy.linux.clocks import now_ns


class ProcessTable:
    def __init__(self) -> None:
        self.on_mappings: Callable[[list[Mapping]], None] = lambda _: None
        self.on_fork: Callable[[Fork], None] = lambda _: None  # of a process, not a thread
        self.on_end: list[Callable[[SideBand], None]] = []  # a last exit, or an exec
        self.exits = 0  # of threads
        self._has_exit = trio.Event()
        self._threads: dict[int, set[int]] = {}
        self._workload: set[int] = set()
        # The workload with its dead, which are asked about late: each one's fork and exit.
        self._tree: dict[int, tuple[int, float]] = {}
        self._roots_ns: dict[int, int] = {}  # when each was added, which is after its fork
        self._lock = threading.Lock()  # the snapshot adds to it from its own thread

    def __len__(self) -> int:
        return len(self._threads)

    async def await_exit(self) -> None:
        await self._has_exit.wait()
        self._has_exit = trio.Event()

    def knows(self, pid: int, tid: int) -> bool:
        return tid in self._threads.get(pid, ())

    def add(self, pid: int, tids: Iterable[int]) -> None:
        with self._lock:
            self._threads.setdefault(pid, set()).update(tids)

    def add_workload(self, pid: int) -> None:
        self.add(pid, [pid])
        self._workload.add(pid)
        self._tree[pid] = 0, math.inf
        self._roots_ns[pid] = now_ns()

    def is_in_workload(self, pid: int) -> bool:
        return pid in self._tree

    def was_in_workload(self, pid: int, time_ns: int) -> bool:
        """Strictly, since another process can have had its id before, or been given it since."""
        forked_ns, exited_ns = self._tree.get(pid, (0, -1))
        return forked_ns <= time_ns <= exited_ns

    def workload_threads(self) -> list[int]:
        with self._lock:
            return [tid for pid in self._workload for tid in self._threads.get(pid, ())]

    def apply(self, records: list[SideBand]) -> None:
        mappings: list[Mapping] = []
        for record in records:
            if record.pid <= 0:  # outside our pid namespace
                continue
            if isinstance(record, Mapping):
                mappings.append(record)
                continue
            if mappings:  # now, so that listeners hear of things in order
                self.on_mappings(mappings)
                mappings = []
            if isinstance(record, Fork):
                self._fork(record)
            elif isinstance(record, Exit):
                self._remove(record)
            elif isinstance(record, Comm) and record.is_exec:
                self._exec(record)
        if mappings:
            self.on_mappings(mappings)

    def _fork(self, fork: Fork) -> None:
        self.add(fork.pid, [fork.tid])
        if fork.parent_pid in self._workload:
            self._workload.add(fork.pid)
        if fork.pid == fork.tid:
            if fork.parent_pid in self._tree:
                self._tree[fork.pid] = fork.time_ns, math.inf
            elif fork.time_ns > self._roots_ns.get(fork.pid, 0):  # its number is in use again
                self._workload.discard(fork.pid)
                self._tree.pop(fork.pid, None)
            self.on_fork(fork)

    def _exec(self, comm: Comm) -> None:
        """Any thread can exec. It takes the first one's id, and its own ends with no record."""
        with self._lock:
            self._threads[comm.pid] = {comm.tid}
        self._tell_end(comm)

    def _remove(self, record: Exit) -> None:
        pid, self.exits = record.pid, self.exits + 1
        self._has_exit.set()
        with self._lock:
            threads = self._threads.get(pid, set())
            threads.discard(record.tid)
            if not threads:
                self._threads.pop(pid, None)
                if pid in self._workload:
                    self._workload.remove(pid)
                    self._tree[pid] = self._tree.get(pid, (0, 0))[0], record.time_ns
        if not threads:
            self._tell_end(record)

    def _tell_end(self, record: SideBand) -> None:
        for listener in self.on_end:
            listener(record)
