"""Who each thread was at each moment: its process, name and address space.

Ids are reused and names change, so rows refer to a *label*: one thread under one name.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from gatorpy.analysis.code.spaces import Binaries, Space
from gatorpy.analysis.facts import Facts
from gatorpy.analysis.ordering import Block
from gatorpy.analysis.snapshots import BEFORE, Placed, Sighting, descendants, sightings
from gatorpy.analysis.table import latest, ranked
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
_LAST_MOMENTS_NS = 1_000_000_000  # a task still runs, and is sampled, after its exit record
_SILENCE_NS = 5_000_000_000  # after which one that has exited is surely gone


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
    forked: bool = False  # while recording
    exited: bool = False


class _History:
    """The value of each key at each row of the present block."""

    def __init__(self) -> None:
        self.now: dict[int, int] = {}
        self._changes: dict[int, list[tuple[int, int]]] = {}

    def begin_block(self) -> None:
        self._changes = {}

    def set(self, key: int, row: int, value: int, otherwise: int) -> None:
        changes = self._changes.setdefault(key, [(BEFORE, self.now.get(key, otherwise))])
        changes.append((row, value))
        self.now[key] = value

    def at(self, keys: list[int], places: Array, rows: Array) -> Array:
        """Of `keys[place]` at each row."""
        values: Array = np.array([self.now[key] for key in keys], np.int64)[places]
        entries = [(n, *one) for n, key in enumerate(keys) for one in self._changes.get(key, ())]
        if entries:
            table = np.array(entries, np.int64)
            asked = np.flatnonzero(np.bincount(table[:, 0], minlength=len(keys))[places])
            values[asked] = table[latest(table[:, 0], table[:, 1], places[asked], rows[asked]), 2]
        return values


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
        self._gone: deque[tuple[int, Process]] = deque()  # each with when its maps can go
        self._in_workload = bytearray()
        self._adopted: set[int] = set()  # descendants that the workload had when it was attached to
        self._roots_seen: set[int] = set()
        self._ended: dict[int, int] = {}  # by tid: when each that has exited was last heard of
        self._now_ns = 0
        others = {UNKNOWN: "[other processes]"} if facts.is_workload_only else {}
        for tid, name in (_STAND_INS | others).items():
            self._label(Thread(tid, Process(tid, name, in_workload=False), name), BEFORE)
        self.unknown_label = self._labels.now[UNKNOWN]

    def in_workload(self, labels: Array) -> Array:
        return np.array(self._in_workload, bool)[labels]

    def thread_now(self, tid: int) -> int | None:
        """The label that `tid` has after the present block."""
        return self._labels.now.get(tid)

    def knows(self, tid: int) -> bool:
        return tid in self._labels.now

    def spaces_now(self) -> dict[int, Space]:
        return {pid: process.space for pid, process in self._processes.items()}

    def let_go(self) -> None:
        """Of former names, and of the threads and processes that are gone. Labels change."""
        gone = {tid for tid, last_ns in self._ended.items() if last_ns + _SILENCE_NS < self._now_ns}
        self._ended = {tid: last_ns for tid, last_ns in self._ended.items() if tid not in gone}
        kept = sorted(label for tid, label in self._labels.now.items() if tid not in gone)
        ended = {thread.process for thread, _ in self.labels}
        self.labels[:] = [self.labels[label] for label in kept]
        self._in_workload = bytearray(self._in_workload[label] for label in kept)
        self._labels = _History()
        self._labels.now = {thread.tid: label for label, (thread, _) in enumerate(self.labels)}
        ended -= {thread.process for thread, _ in self.labels}
        self._processes = {pid: one for pid, one in self._processes.items() if one not in ended}
        for process in [one for one in self._live if self._processes.get(one.pid) is not one]:
            del self._live[process]
        self.spaces, self._space_changes, self._spaces_before = [Space()], [], {}

    def apply(self, block: Block, records: list[Placed]) -> None:
        """Begins a block, whose side-band records these are."""
        times_ns = block.records.time_ns
        self._now_ns = int(times_ns[-1]) if len(times_ns) else self._now_ns
        self._labels.begin_block()
        self._space_changes, self._spaces_before = [], {}
        while self._gone and len(times_ns) and self._gone[0][0] < times_ns[0]:
            self._gone.popleft()[1].space = Space()
        found = sightings(self._facts.take_snapshots(block.end_ns), records, times_ns)
        if self._facts.workload:
            self._adopted |= descendants(self._facts.workload.pids, found)
        steps: list[tuple[int, int, SideBand | Sighting]] = [(row, 1, r) for row, r in records]
        steps += [(one.row, 2 if one.after_record else 0, one) for one in found]
        for row, _, step in sorted(steps, key=lambda step: step[:2]):
            if step.pid <= 0:
                continue
            if isinstance(step, Mapping):
                process = self._process(step.pid)
                space = self.binaries.mapped(process.space, step, process.in_workload)
                self._set_space(process, space, row)
            elif isinstance(step, Fork):
                self._fork(step, row)
            elif isinstance(step, Comm):
                self._rename(step, row)
            elif isinstance(step, Exit):
                self._exit(step)
            else:
                self._sight(step)

    def labels_at(self, pids: Array, tids: Array, rows: Array) -> Array:
        """`pids` serves only for threads that nothing has described, and may be UNKNOWN."""
        distinct, repeats = ranked(tids)
        owners = np.full(len(distinct), UNKNOWN)
        told = np.flatnonzero(pids > 0)
        owners[repeats[told]] = pids[told]
        for tid, pid in zip(distinct.tolist(), owners.tolist(), strict=True):
            self._thread(pid, tid)
        return self._labels.at(distinct.tolist(), repeats, rows)

    def spaces_at(self, pids: Array, rows: Array) -> Array:
        """Indices into `spaces`."""
        present, places = ranked(pids)
        entries = [
            (pid, BEFORE, self._spaces_before.get(pid) or self._space_of(pid))
            for pid in present.tolist()
        ]
        entries += self._space_changes
        self.spaces = [space for _, _, space in entries]
        keys = np.array([entry[:2] for entry in entries], np.int64).reshape(-1, 2)
        return latest(keys[:, 0], keys[:, 1], pids, rows) if self._space_changes else places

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
        is_root = bool(workload and (pid in workload.pids or pid in self._adopted))
        is_root &= pid not in self._roots_seen
        if is_root:
            self._roots_seen.add(pid)  # its id may be reused once it has gone
        inherited = bool(parent and parent.in_workload) or self._facts.scope is Scope.WORKLOAD
        process = Process(pid, _STAND_INS[UNKNOWN], is_root or inherited, self._space_of(pid))
        self._processes[pid] = process
        return process

    def _thread(self, pid: int, tid: int) -> Thread:
        if tid not in self._labels.now:
            process = self._process(pid) if pid > 0 else self._thread(UNKNOWN, UNKNOWN).process
            self._label(Thread(tid, process, _STAND_INS[UNKNOWN]), BEFORE)
        if tid in self._ended:
            self._ended[tid] = self._now_ns
        label = self._labels.now[tid]
        thread = self.labels[label][0]
        if thread.process.pid == UNKNOWN and tid > 0 and pid > 0:
            # A switch gives the process of the thread that leaves, but not of the one that comes.
            thread.process = self._process(pid)
            self._in_workload[label] = thread.process.in_workload
        return thread

    def _label(self, thread: Thread, row: int) -> None:
        self._labels.set(thread.tid, row, len(self.labels), otherwise=len(self.labels))
        self.labels.append((thread, thread.name))
        if not thread.exited:
            self._ended.pop(thread.tid, None)
        self._in_workload.append(thread.process.in_workload)
        if thread.tid == thread.process.pid:
            thread.process.name = thread.name

    def _fork(self, fork: Fork, row: int) -> None:
        parent = self._thread(fork.parent_pid, fork.parent_tid) if fork.parent_tid > 0 else None
        if fork.pid == fork.tid:
            space = self.binaries.forked(parent.process.space, fork.pid) if parent else Space()
            process = self._new_process(fork.pid, parent.process if parent else None)
            self._set_space(process, space, row)
            self._live[process] = set()
        process = self._process(fork.pid)
        name = parent.name if parent else _STAND_INS[UNKNOWN]
        first = parent and (parent.first or parent)
        self._label(Thread(fork.tid, process, name, first, forked=True), row)
        if process in self._live:
            self._live[process].add(fork.tid)

    def _rename(self, comm: Comm, row: int) -> None:
        thread = self._thread(comm.pid, comm.tid)
        thread.name = decode_name(comm.name)
        self._label(thread, row)
        if comm.is_exec:
            self._set_space(thread.process, Space(), row)
            # Any thread can exec. It takes the id of the first, and its own ends with no record.
            for tid in filter(self.knows, self._live[thread.process]):
                if self.labels[self._labels.now[tid]][0].process is thread.process:
                    self._ended[tid] = self._now_ns
            self._ended.pop(comm.tid, None)
            self._live[thread.process] = {comm.tid}

    def _exit(self, record: Exit) -> None:
        """Lets go of the maps of a process that is known to have no threads left."""
        thread = self._thread(record.pid, record.tid)
        thread.exited, process = True, thread.process
        if record.tid > 0:
            self._ended[record.tid] = self._now_ns
        if process in self._live:
            self._live[process].discard(record.tid)
            if not self._live[process]:
                del self._live[process]
                self._gone.append((record.time_ns + _LAST_MOMENTS_NS, process))

    def _sight(self, sighting: Sighting) -> None:
        pid, row = sighting.pid, sighting.row
        parent = self._processes.get(sighting.parent_pid) if sighting.is_refresh else None
        process = self._processes.get(pid) or self._new_process(pid, parent)
        space = Space() if sighting.is_refresh else process.space
        for mapping in sighting.maps:
            space = self.binaries.mapped(space, mapping, process.in_workload)
        self._set_space(process, space, row)
        for tid, name in sighting.threads.items():
            thread = self.labels[self._labels.now.get(tid, self.unknown_label)][0]
            if thread.process is not process:
                self._label(Thread(tid, process, name), row)
            elif thread.name != name:
                thread.name = name
                self._label(thread, row)
        if process in self._live:
            self._live[process].update(sighting.threads)
