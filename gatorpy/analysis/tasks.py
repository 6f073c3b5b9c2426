"""Who each thread was at each moment: its process, name and address space.

Ids are reused and names change, so rows refer to a *label*: one thread under one name.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from gatorpy.analysis.facts import Facts, ProcessSnapshot
from gatorpy.analysis.spaces import Binaries, Space
from gatorpy.analysis.table import latest
from gatorpy.formats.records import Array
from gatorpy.formats.roles import Scope
from gatorpy.formats.sideband import Comm, Exit, Fork, Mapping, SideBand
from gatorpy.formats.text import decode_name

# What stands in a tid column where there is no thread id to give.
IDLE = 0
UNKNOWN = -1  # a task, but we can't tell which
OUTSIDE = -2  # a task outside the recorder's pid namespace
UNSEEN = -3  # idle, or a task that the recording could not see
_STAND_INS = {
    IDLE: "[idle]",
    UNKNOWN: "[unknown]",
    OUTSIDE: "[outside namespace]",
    UNSEEN: "[outside namespace or idle]",
}
_BEFORE = -1  # the row of whatever was so before a block began


def public_id(task_id: int) -> int | None:
    return task_id if task_id >= 0 else None


@dataclass(eq=False)
class Process:
    pid: int
    name: str
    in_workload: bool
    space: Space = field(default_factory=Space)


@dataclass(eq=False)
class Thread:
    tid: int
    process: Process
    name: str
    first: Thread | None = None  # the ancestor that was there when recording began


class _History:
    """The value of each key at each row of the present block."""

    def __init__(self) -> None:
        self.now: dict[int, int] = {}
        self._changes: dict[int, list[tuple[int, int]]] = {}

    def begin_block(self) -> None:
        self._changes = {}

    def set(self, key: int, row: int, value: int, otherwise: int) -> None:
        changes = self._changes.setdefault(key, [(_BEFORE, self.now.get(key, otherwise))])
        changes.append((row, value))
        self.now[key] = value

    def at(self, keys: Array, rows: Array) -> Array:
        entries = [
            (key, row, value)
            for key in np.unique(keys).tolist()
            for row, value in self._changes.get(key) or [(_BEFORE, self.now.get(key, 0))]
        ]
        table = np.array(entries, np.int64).reshape(-1, 3)
        return table[:, 2][latest(table[:, 0], table[:, 1], keys, rows)]


class Tasks:
    def __init__(self, facts: Facts) -> None:
        self.binaries = Binaries(facts)
        self.labels: list[tuple[Thread, str]] = []
        self.spaces = [Space()]  # of the present block; the first is empty
        self._facts = facts
        self._processes: dict[int, Process] = {}
        self._labels = _History()
        self._space_changes: list[tuple[int, int, Space]] = []
        self._spaces_before: dict[int, Space] = {}
        self._live: dict[Process, set[int]] = defaultdict(set)
        self._in_workload = bytearray()
        self._roots_seen: set[int] = set()
        self._at_fork: dict[tuple[int, int], ProcessSnapshot] = {}
        for tid, name in _STAND_INS.items():
            self._label(Thread(tid, Process(tid, name, in_workload=False), name), _BEFORE)

    def in_workload(self, labels: Array) -> Array:
        return np.array(self._in_workload, bool)[labels]

    def thread_now(self, tid: int) -> int | None:
        """The label that `tid` has after the present block."""
        return self._labels.now.get(tid)

    def apply(self, records: list[tuple[int, SideBand]]) -> None:
        """Begins a block, whose side-band records these are, each with its row."""
        self._labels.begin_block()
        self._space_changes, self._spaces_before = [], {}
        if self._facts.processes:
            self._apply_snapshots([record for _, record in records])
        for row, record in records:
            if record.pid <= 0:
                continue
            if isinstance(record, Mapping):
                process = self._process(record.pid)
                region = self.binaries.region(record)
                self._set_space(process, process.space.with_region(region), row)
            elif isinstance(record, Fork):
                self._fork(record, row)
            elif isinstance(record, Comm):
                self._rename(record, row)
            elif isinstance(record, Exit):
                self._exit(record, row)

    def labels_at(self, pids: Array, tids: Array, rows: Array) -> Array:
        """`pids` serves only for threads that nothing has described, and may be UNKNOWN."""
        distinct, where = np.unique(tids, return_index=True)
        for tid, pid in zip(distinct.tolist(), pids[where].tolist(), strict=True):
            self._thread(pid, tid)
        return self._labels.at(tids, rows)

    def spaces_at(self, pids: Array, rows: Array) -> Array:
        """Indices into `spaces`."""
        present = np.unique(pids).tolist()
        entries = [
            (pid, _BEFORE, self._spaces_before.get(pid) or self._space_of(pid)) for pid in present
        ]
        entries += self._space_changes
        self.spaces = [space for _, _, space in entries]
        keys = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2)
        return latest(keys[:, 0], keys[:, 1], pids, rows)

    def _space_of(self, pid: int) -> Space:
        return self._processes[pid].space if pid in self._processes else Space()

    def _set_space(self, process: Process, space: Space, row: int) -> None:
        if space is not process.space:
            self._spaces_before.setdefault(process.pid, process.space)
            self._space_changes.append((process.pid, row, space))
            process.space = space

    def _process(self, pid: int) -> Process:
        return self._processes.get(pid) or self._new_process(pid, None)

    def _new_process(self, pid: int, parent: Process | None) -> Process:
        workload = self._facts.workload
        is_root = bool(workload and pid in workload.pids) and pid not in self._roots_seen
        if is_root:
            self._roots_seen.add(pid)  # its id may be reused once it has gone
        inherited = bool(parent and parent.in_workload) or self._facts.scope is Scope.WORKLOAD
        process = Process(pid, _STAND_INS[UNKNOWN], is_root or inherited, self._space_of(pid))
        self._processes[pid] = process
        return process

    def _thread(self, pid: int, tid: int) -> Thread:
        if tid not in self._labels.now:
            process = self._process(pid) if pid > 0 else self._thread(UNKNOWN, UNKNOWN).process
            self._label(Thread(tid, process, _STAND_INS[UNKNOWN]), _BEFORE)
        return self.labels[self._labels.now[tid]][0]

    def _label(self, thread: Thread, row: int) -> None:
        self._labels.set(thread.tid, row, len(self.labels), otherwise=len(self.labels))
        self.labels.append((thread, thread.name))
        self._in_workload.append(thread.process.in_workload)
        if thread.tid == thread.process.pid:
            thread.process.name = thread.name

    def _fork(self, fork: Fork, row: int) -> None:
        parent = self._thread(fork.parent_pid, fork.parent_tid) if fork.parent_tid > 0 else None
        if fork.pid == fork.tid:
            space = parent.process.space.copy() if parent else Space()
            process = self._new_process(fork.pid, parent.process if parent else None)
            self._set_space(process, space, row)
            self._live[process] = set()
        process = self._process(fork.pid)
        name = parent.name if parent else _STAND_INS[UNKNOWN]
        self._label(Thread(fork.tid, process, name, parent and (parent.first or parent)), row)
        if process in self._live:
            self._live[process].add(fork.tid)
        if snapshot := self._at_fork.pop((fork.pid, fork.time_ns), None):
            self._add_maps(process, snapshot.maps, row)

    def _rename(self, comm: Comm, row: int) -> None:
        thread = self._thread(comm.pid, comm.tid)
        thread.name = decode_name(comm.name)
        self._label(thread, row)
        if comm.is_exec:
            self._set_space(thread.process, Space(), row)
            self._live[thread.process] = {comm.tid}

    def _exit(self, record: Exit, row: int) -> None:
        """Lets go of the maps of a process that is known to have no threads left."""
        process = self._thread(record.pid, record.tid).process
        if process in self._live:
            self._live[process].discard(record.tid)
            if not self._live[process]:
                del self._live[process]
                # Samples still to come in this block are of its last moments, and need them.
                self._spaces_before.setdefault(process.pid, process.space)
                process.space = Space()

    def _add_maps(self, process: Process, maps: list[Mapping], row: int) -> None:
        for mapping in maps:
            self._set_space(process, process.space.with_region(self.binaries.region(mapping)), row)

    def _apply_snapshots(self, records: list[SideBand]) -> None:
        """/proc was read after the events began. It speaks for the time before only where no
        record says that something changed in between."""
        by_pid: dict[int, list[SideBand]] = defaultdict(list)
        for record in records:
            by_pid[record.pid].append(record)
        for snapshot in self._facts.processes:
            earlier = [r for r in by_pid[snapshot.pid] if r.time_ns <= snapshot.end_ns]
            births = [r for r in earlier if isinstance(r, Fork) and r.pid == r.tid]
            mapped = [r for r in earlier if isinstance(r, Mapping)]
            if any(isinstance(record, Comm) and record.is_exec for record in earlier):
                snapshot.maps.clear()
            snapshot.maps[:] = [
                old
                for old in snapshot.maps
                if not any(new.start <= old.start and old.end <= new.end for new in mapped)
            ]
            if births:
                self._at_fork[snapshot.pid, births[-1].time_ns] = snapshot
                continue
            process = self._process(snapshot.pid)
            self._add_maps(process, snapshot.maps, _BEFORE)
            born = {record.tid for record in earlier if isinstance(record, Fork)}
            for tid, name in snapshot.threads.items():
                if tid not in born:
                    self._label(Thread(tid, process, name), _BEFORE)
        self._facts.processes.clear()
