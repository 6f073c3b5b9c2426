"""The processes that are alive, kept current from side-band records."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from gatorpy.formats.sideband import Exit, Fork, Mapping, SideBand


class ProcessTable:
    def __init__(self) -> None:
        self.on_mappings: Callable[[list[Mapping]], None] = lambda _: None
        self._threads: dict[int, set[int]] = {}
        self._workload: set[int] = set()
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

    def workload_threads(self) -> list[int]:
        with self._lock:
            return [tid for pid in self._workload for tid in self._threads.get(pid, ())]

    def apply(self, records: list[SideBand]) -> None:
        mappings = []
        for record in records:
            if record.pid <= 0:  # outside our pid namespace
                continue
            if isinstance(record, Fork):
                self.add(record.pid, [record.tid])
                if record.parent_pid in self._workload:
                    self._workload.add(record.pid)
            elif isinstance(record, Exit):
                self._remove(record.pid, record.tid)
            elif isinstance(record, Mapping) and record.is_file:
                mappings.append(record)
        if mappings:
            self.on_mappings(mappings)

    def _remove(self, pid: int, tid: int) -> None:
        with self._lock:
            threads = self._threads.get(pid, set())
            threads.discard(tid)
            if not threads:
                self._threads.pop(pid, None)
                self._workload.discard(pid)
