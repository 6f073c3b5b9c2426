"""The task table: which processes and threads there are, as side-band records change that.

The recorder, its checkpoints and the reader each keep one, and each decides for how long it keeps
the processes that have ended.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gatorpy.formats.ids import Pid, Tid, as_pid
from gatorpy.formats.kernel.sideband import Comm, Exit, Fork
from gatorpy.text.words import decode_name

NO_PARENT = as_pid(0)
_UNNAMED = "[unknown]"


@dataclass(eq=False, slots=True)
class Process:
    pid: Pid
    parent_pid: Pid = NO_PARENT
    in_workload: bool = False
    fork: Fork | None = None  # None if it began before the recording did
    leader: Thread | None = None  # its first thread, even once that has exited
    threads: dict[Tid, Thread] = field(default_factory=dict)  # those that are alive
    is_whole: bool = False  # its fork or an exec was seen, so all of its threads are known
    exit_ns: int | None = None
    # Empty if it is not known. A child shares the list until its exec, since it can be read late.
    argv: list[str] = field(default_factory=list)
    cgroup: str | None = None

    @property
    def name(self) -> str:
        return self.leader.name if self.leader else _UNNAMED

    @property
    def born_ns(self) -> int:
        return self.fork.time_ns if self.fork else 0

    def thread(self, tid: Tid) -> Thread:
        """Returns the thread that has that id, which is added if it is new."""
        known = self.threads.get(tid) or (self.leader if tid == self.pid else None)
        return known or self.adopt(Thread(tid, self))

    def adopt(self, thread: Thread) -> Thread:
        thread.process, self.threads[thread.tid] = self, thread
        if thread.tid == self.pid:
            self.leader = thread
        return thread

    def end(self, thread: Thread, time_ns: int) -> None:
        thread.exit_ns = time_ns
        self.threads.pop(thread.tid, None)
        self.exit_ns = None if self.threads else time_ns


@dataclass(eq=False, slots=True)
class Thread:
    tid: Tid
    process: Process
    comm: bytes | None = None
    first: Thread | None = None  # the ancestor that was there when recording began
    exit_ns: int | None = None

    @property
    def name(self) -> str:
        return _UNNAMED if self.comm is None else decode_name(self.comm)


class TaskTable:
    def __init__(self, is_root: Callable[[Pid, Fork | None], bool]) -> None:
        """`is_root` says whether a new process is in the workload, whoever its parent is."""
        self.processes: dict[Pid, Process] = {}
        self._is_root = is_root

    def process(self, pid: Pid, parent_pid: Pid = NO_PARENT) -> Process:
        """Returns the process that has that id, which is added if it is new."""
        return self.processes.get(pid) or self._add(pid, parent_pid, None)

    def apply(self, record: Fork | Comm | Exit) -> Thread:
        """Returns the thread that the record is about."""
        if isinstance(record, Fork):
            return self._fork(record)
        process = self.process(record.pid)
        thread = process.thread(record.tid)
        if isinstance(record, Exit):
            process.end(thread, record.time_ns)
            return thread
        thread.comm = record.name
        if record.is_exec:
            # Any thread can exec. It takes the first one's id, and its own ends with no record.
            for other in list(process.threads.values()):
                process.end(other, record.time_ns)
            process.adopt(thread).exit_ns = process.exit_ns = None
            process.is_whole, process.argv = True, []
        return thread

    def _fork(self, fork: Fork) -> Thread:
        family = self.processes.get(fork.parent_pid)
        parent = family.threads.get(fork.parent_tid) if family else None
        if fork.pid == fork.tid:
            self._add(fork.pid, fork.parent_pid, fork).argv = family.argv if family else []
        process = self.process(fork.pid)
        if not parent:
            return process.adopt(Thread(fork.tid, process))
        return process.adopt(Thread(fork.tid, process, parent.comm, parent.first or parent))

    def _add(self, pid: Pid, parent_pid: Pid, fork: Fork | None) -> Process:
        parent = self.processes.get(parent_pid)
        in_workload = self._is_root(pid, fork) or bool(parent and parent.in_workload)
        process = Process(pid, parent_pid, in_workload, fork, is_whole=bool(fork))
        process.cgroup = parent.cgroup if parent and fork else None
        self.processes[pid] = process
        return process


def descendants(roots: Iterable[Pid], parents: Iterable[tuple[Pid, Pid]]) -> set[Pid]:
    """Returns the roots' children, theirs, and so on. `parents` has each pid with its parent's."""
    children = defaultdict(list)
    for pid, parent_pid in parents:
        children[parent_pid].append(pid)
    family, pending = set(), list(roots)
    while pending:
        family.update(young := children.pop(pending.pop(), []))
        pending += young
    return family


def overlap(maps: list[Any], start: int, end: int) -> slice:
    """Finds the maps that have a part in a range. Each is a tuple that begins with its own."""
    first = bisect_right(maps, start, key=lambda known: known[1])
    return slice(first, bisect_left(maps, end, key=lambda known: known[0]))


def put_map(maps: list[Any], new: tuple[Any, ...]) -> None:
    """Lays a map over sorted ones, as mmap does. What is left of those keeps its other fields."""
    start, end, *_ = new
    pieces, covered = [new], maps[place := overlap(maps, start, end)]
    if covered and covered[0][0] < start:
        pieces.insert(0, (covered[0][0], start, *covered[0][2:]))
    if covered and covered[-1][1] > end:
        pieces.append((end, *covered[-1][1:]))
    if start < end:
        maps[place] = pieces
