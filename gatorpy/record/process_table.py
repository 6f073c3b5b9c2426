"""The processes that are alive, kept current from side-band records."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable

import trio

from gatorpy.formats.ids import Pid, Tid, as_pid
from gatorpy.formats.kernel.sideband import Comm, Exit, Fork, Mapping, SideBand
from gatorpy.linux.clocks import now_ns
from gatorpy.model.tasks import TaskTable

_KEPT_DEAD_NS = 10_000_000_000  # for the threads that identify their files


class ProcessTable:
    def __init__(self) -> None:
        self.on_mappings: Callable[[list[Mapping]], None] = lambda _: None
        self.on_fork: list[Callable[[Fork], None]] = []  # of a process, not a thread
        self.on_end: list[Callable[[SideBand], None]] = []  # a last exit, or an exec
        self.changed_ns = 0  # when a process of the workload last forked or called exec
        self.exits = 0  # of threads
        self._has_exit = trio.Event()
        self._table = TaskTable(self._is_root)
        self._dead: deque[Exit] = deque()  # of the workload, kept since samples are judged late
        self._living: set[Pid] = set()
        self._roots_ns: dict[Pid, int] = {}  # when each was added, which is after its fork
        self._exits_ns: dict[int, int | None] = {}  # of the workload's threads; None while alive
        self._lock = threading.Lock()  # the snapshot adds to it from its own thread

    def __len__(self) -> int:
        return len(self._living)

    async def await_exit(self) -> None:
        await self._has_exit.wait()
        self._has_exit = trio.Event()

    def knows(self, pid: int, tid: int) -> bool:
        return bool((process := self._table.processes.get(as_pid(pid))) and tid in process.threads)

    def add(self, pid: Pid, tids: Iterable[Tid]) -> None:
        with self._lock:
            self._living.add(self._table.process(pid).pid)
            for tid in tids:
                self._table.process(pid).thread(tid)

    def add_workload(self, pid: Pid, tids: Iterable[int] = ()) -> None:
        self._roots_ns[pid] = now_ns()
        self._exits_ns |= dict.fromkeys((pid, *tids))
        self.add(pid, [pid])
        self._table.process(pid).in_workload = True

    def is_in_workload(self, pid: Pid) -> bool:
        return bool((process := self._table.processes.get(pid)) and process.in_workload)

    def was_in_workload(self, pid: Pid, time_ns: int) -> bool:
        """Strictly, since another process can have had its id before, or been given it since."""
        if not ((process := self._table.processes.get(pid)) and process.in_workload):
            return False
        return process.born_ns <= time_ns <= (process.exit_ns or time_ns)

    def was_workloads_thread(self, tid: int, time_ns: int) -> bool:
        return time_ns <= (self._exits_ns.get(tid, -1) or time_ns)

    def workload_processes(self) -> list[Pid]:
        with self._lock:
            return list(filter(self.is_in_workload, self._living))

    def workload_threads(self) -> list[Tid]:
        with self._lock:
            ours = filter(self.is_in_workload, self._living)
            return [tid for pid in ours for tid in self._table.processes[pid].threads]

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
            self._follow(record)
        if mappings:
            self.on_mappings(mappings)

    def forget_dead(self, flushed_ns: int) -> None:
        """Call it once every record up to then has been written."""
        processes = self._table.processes
        while self._dead and self._dead[0].time_ns < flushed_ns - _KEPT_DEAD_NS:
            ended = self._dead.popleft()
            if self._exits_ns.get(ended.tid) == ended.time_ns:  # or else its id is in use again
                del self._exits_ns[ended.tid]
            with self._lock:
                process = processes.get(ended.pid)
                is_over = process and process.exit_ns == ended.time_ns and not process.threads
                if process and is_over and process.is_whole:
                    del processes[ended.pid]
                    process.leader = None  # a cycle, which the collector is slow to find

    def _follow(self, record: Fork | Comm | Exit) -> None:
        if isinstance(record, Comm) and not record.is_exec:
            return
        with self._lock:
            process = self._table.apply(record).process
            (self._living.add if process.threads else self._living.discard)(record.pid)
            if not (process.threads or process.in_workload):
                del self._table.processes[record.pid]
        if process.in_workload:
            self._exits_ns[record.tid] = record.time_ns if isinstance(record, Exit) else None
        if process.in_workload and record.pid == record.tid and not isinstance(record, Exit):
            self.changed_ns = record.time_ns
        if isinstance(record, Exit):
            self._dead += [record] * process.in_workload
            self.exits += 1
            self._has_exit.set()
        if isinstance(record, Fork):
            for on_fork in self.on_fork if record.pid == record.tid else ():
                on_fork(record)
        elif isinstance(record, Comm) or not process.threads:
            for listener in self.on_end:
                listener(record)

    def _is_root(self, pid: Pid, fork: Fork | None) -> bool:
        return bool(fork and fork.time_ns <= self._roots_ns.get(pid, 0))
