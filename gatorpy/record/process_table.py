"""The processes that are alive, kept current from side-band records."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from gatorpy.formats.sideband import Comm, Exit, Fork, Mapping, SideBand


class ProcessTable:
    def __init__(self) -> None:
        self.on_mappings: Callable[[list[Mapping]], None] = lambda _: None
        self.on_fork: Callable[[Fork], None] = lambda _: None  # of a process, not a thread
        self.on_end: Callable[[SideBand], None] = lambda _: None  # a last exit, or an exec
        self._threads: dict[int, set[int]] = {}
        self._workload: set[int] = set()
        self._tree: set[int] = set()  # the workload with its dead, which are asked about late
        self._lock = threading.Lock()  # the snapshot adds to it from its own thread

    def __len__(self) -> int:
        return len(self._threads)

    def knows(self, pid: int, tid: int) -> bool:
        return tid in self._threads.get(pid, ())

    def add(self, pid: int, tids: Iterable[int]) -> None:
        with self._lock:
            self._threads.setdefault(pid, set()).update(tids)

    def add_workload(self, pid: int) -> None:
        self.add(pid, [pid])
        self._workload.add(pid)
        self._tree.add(pid)

    def is_in_workload(self, pid: int) -> bool:
        return pid in self._tree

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
                self.on_end(record)
        if mappings:
            self.on_mappings(mappings)

    def _fork(self, fork: Fork) -> None:
        self.add(fork.pid, [fork.tid])
        if fork.parent_pid in self._workload:
            self._workload.add(fork.pid)
        if fork.pid == fork.tid:
            if fork.parent_pid in self._tree:
                self._tree.add(fork.pid)
            elif fork.pid not in self._workload:  # its number is in use again
                self._tree.discard(fork.pid)
            self.on_fork(fork)

    def _remove(self, record: Exit) -> None:
        pid = record.pid
        with self._lock:
            threads = self._threads.get(pid, set())
            threads.discard(record.tid)
            if not threads:
                self._threads.pop(pid, None)
                self._workload.discard(pid)
        if not threads:
            self.on_end(record)
