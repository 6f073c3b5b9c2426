"""Who each thread was at each moment: its process, name and address space.

Ids are reused and names change, so rows refer to a *label*: one thread under one name, in
one cgroup.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

from gatorpy.arrays.table import Array, latest, ranked
from gatorpy.formats.ids import Label, Pid, Tid
from gatorpy.formats.kernel.sideband import Comm, Exit, Fork, Mapping, SideBand
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.model.cgroups import matching_patterns
from gatorpy.model.tasks import NO_PARENT, Process, TaskTable, Thread, descendants
from gatorpy.read.metadata import Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.spaces import Binaries, Space
from gatorpy.read.task_metadata import CgroupMove, CommandLine, ProcessSnapshot

# What stands in a tid column where there is no thread id to give.
IDLE = Tid(0)
UNKNOWN = Tid(-1)  # a task, but we can't tell which
OUTSIDE = Tid(-2)  # a task outside the recorder's pid namespace
UNSEEN = Tid(-3)  # idle, or a task that the recording could not see
_STAND_INS = {
    IDLE: "[idle]",
    UNKNOWN: "[unknown]",
    OUTSIDE: "[outside namespace]",
    UNSEEN: "[outside namespace or idle]",
}
IDLE_LABEL, FIRST_THREAD_LABEL = 0, len(_STAND_INS)
_LAST_MOMENTS_NS = 1_000_000_000  # a task still runs, and is sampled, after its exit record
_SILENCE_NS = 5_000_000_000  # after which one that has exited is surely gone
_KTHREADD = 2  # the parent of the kernel's threads
BEFORE = -1  # the row of whatever was so before a block began
Placed = tuple[int, SideBand]  # with its row


@frozen
class ProcSighting:
    """What holds for a process from `row` on."""

    row: int
    after_record: bool  # whether it follows the record of that row, which is its fork or exec
    pid: Pid
    parent_pid: Pid
    threads: dict[Tid, bytes]
    maps: list[Mapping]
    is_refresh: bool  # records were missed, so these maps replace those that are known
    cgroup: str | None


# /proc is read while events run, so it holds for earlier times only where no record says otherwise.
def sightings(
    snapshots: list[ProcessSnapshot], records: list[Placed], times_ns: Array
) -> list[ProcSighting]:
    """`times_ns` has the time of every row of the block."""
    by_pid: dict[int, list[Placed]] = defaultdict(list)
    for row, record in records if snapshots else ():
        by_pid[record.pid].append((row, record))
    found: list[ProcSighting] = []
    places: dict[tuple[int, int | None], tuple[int, bool]] = {}
    for snapshot in snapshots:
        since_ns = snapshot.since_ns
        raced = [
            (row, record)
            for row, record in by_pid[snapshot.pid]
            if (since_ns or 0) <= record.time_ns <= snapshot.end_ns
        ]
        place = (BEFORE, False)
        if since_ns is not None:  # no sooner than its parent, which says whose it is
            start = (int(np.searchsorted(times_ns, since_ns)), False)
            place = places.get((snapshot.parent_pid, since_ns), start)
        beginnings = [(row, record) for row, record in raced if _begins(record, snapshot)]
        if beginnings:
            place = (beginnings[-1][0], True)
            raced = [(row, record) for row, record in raced if row > place[0]]
        places[snapshot.pid, since_ns] = place
        found.append(_sighting(snapshot, place, [record for _, record in raced]))
    return found


def _begins(record: SideBand, snapshot: ProcessSnapshot) -> bool:
    """Whether the program that /proc showed began with this record, or later."""
    if isinstance(record, Comm) and snapshot.since_ns is not None:
        return record.is_exec and record.time_ns < snapshot.time_ns
    return isinstance(record, Fork) and record.pid == record.tid


def _sighting(
    snapshot: ProcessSnapshot, place: tuple[int, bool], later: list[SideBand]
) -> ProcSighting:
    is_refresh = snapshot.since_ns is not None
    changed = {record.tid for record in later if isinstance(record, Comm | Fork)}
    threads = {tid: name for tid, name in snapshot.threads.items() if tid not in changed}
    mapped = [record for record in later if isinstance(record, Mapping)]
    maps = [
        old
        for old in snapshot.maps
        if not any(new.start <= old.start and old.end <= new.end for new in mapped)
    ]
    if any(isinstance(record, Comm) and record.is_exec for record in later):
        maps, is_refresh = [], False
    family = snapshot.pid, snapshot.parent_pid
    return ProcSighting(*place, *family, threads, maps, is_refresh, snapshot.cgroup)


def public_id(task_id: int) -> int | None:
    return task_id if task_id >= 0 else None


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
        """Returns the value of `keys[place]` at each row."""
        values: Array = np.array([self.now[key] for key in keys], np.int64)[places]
        entries = [(n, *one) for n, key in enumerate(keys) for one in self._changes.get(key, ())]
        if entries:
            table = np.array(entries, np.int64)
            asked = np.flatnonzero(np.bincount(table[:, 0], minlength=len(keys))[places])
            values[asked] = table[latest(table[:, 0], table[:, 1], places[asked], rows[asked]), 2]
        return values


class Tasks:
    def __init__(self, meta: Metadata) -> None:
        self.binaries = Binaries(meta)
        self.labels: list[tuple[Thread, str]] = []
        self.cgroups: list[str | None] = []  # by label
        self.spaces = [Space()]  # of the present block; the first is empty
        self._meta = meta
        self._table = TaskTable(self._is_root)
        self._spaces_now: dict[Pid, Space] = {}
        self._labels = _History()
        self._space_changes: list[tuple[Pid, int, Space]] = []
        self._spaces_before: dict[int, Space] = {}
        self._gone: deque[tuple[int, Process]] = deque()  # each with when its maps can go
        self._in_workload = bytearray()
        self._adopted: set[Pid] = set()  # descendants that the workload had when it was attached to
        self._roots_seen: set[int] = set()
        self._ended: dict[int, int] = {}  # by tid: when each that has exited was last heard of
        self._now_ns = 0
        others = {UNKNOWN: "[other processes]"} if meta.is_workload_only else {}
        for tid, name in (_STAND_INS | others).items():
            process = Process(Pid(tid))
            self._label(process.adopt(Thread(tid, process, name.encode())), BEFORE)
        self.unknown_label = Label(self._labels.now[UNKNOWN])

    def in_workload(self, labels: Array) -> Array:
        return np.array(self._in_workload, bool)[labels]

    def argv(self, process: Process) -> list[str] | None:
        """A process's last command line. Only the workload's are known."""
        workload = self._meta.workload
        if workload and process.in_workload and process.pid == workload.pids[0]:
            return (process.argv or workload.argv).copy()
        return process.argv.copy() or None

    def is_kernel_thread(self, thread: Thread) -> bool:
        family = thread.process.pid, thread.process.parent_pid
        return _KTHREADD in family and not self._meta.pid_namespace

    def thread_now(self, tid: Tid) -> Label | None:
        """The label that `tid` has after the present block."""
        return Label(self._labels.now[tid]) if self.knows(tid) else None

    def knows(self, tid: int) -> bool:
        return tid in self._labels.now

    def spaces_now(self) -> dict[Pid, Space]:
        return {pid: self._space_of(pid) for pid in self._table.processes}

    def labels_now(self) -> Array:
        return np.fromiter(self._labels.now.values(), np.int64)

    def evict(self, pinned: Iterable[int]) -> Array:
        """Drops former names, and the threads and processes that are gone, unless their labels are
        pinned. Returns the old label of each new one."""
        gone = {tid for tid, last_ns in self._ended.items() if last_ns + _SILENCE_NS < self._now_ns}
        self._ended = {tid: last_ns for tid, last_ns in self._ended.items() if tid not in gone}
        now = {label for tid, label in self._labels.now.items() if tid not in gone}
        kept = sorted(now.union(pinned))
        ended = {thread.process for thread, _ in self.labels}
        self.labels[:] = [self.labels[label] for label in kept]
        self.cgroups = [self.cgroups[label] for label in kept]
        self._in_workload = bytearray(self._in_workload[label] for label in kept)
        self._labels = _History()
        self._labels.now = {
            self.labels[new][0].tid: new for new, old in enumerate(kept) if old in now
        }
        ended -= {thread.process for thread, _ in self.labels}
        for process in (one for one in ended if self._table.processes.get(one.pid) is one):
            del self._table.processes[process.pid]
            self._spaces_now.pop(process.pid, None)
        self.spaces, self._space_changes, self._spaces_before = [Space()], [], {}
        return np.array(kept, np.int64)

    def apply(self, block: Block, records: list[Placed]) -> None:
        """Begins a block, whose side-band records these are."""
        times_ns = block.records.time_ns
        self._now_ns = int(times_ns[-1]) if len(times_ns) else self._now_ns
        self._labels.begin_block()
        self._space_changes, self._spaces_before = [], {}
        while self._gone and len(times_ns) and self._gone[0][0] < times_ns[0]:
            process = self._gone.popleft()[1]
            if self._table.processes.get(process.pid) is process:
                self._spaces_now.pop(process.pid, None)
        found = sightings(self._meta.tasks.take_snapshots(block.end_ns), records, times_ns)
        if self._meta.workload:
            earlier = ((one.pid, one.parent_pid) for one in found if one.row == BEFORE)
            self._adopted |= descendants(self._meta.workload.pids, earlier)
        steps: list[tuple[int, int, SideBand | ProcSighting | CommandLine | CgroupMove]]
        steps = [(row, 1, record) for row, record in records]
        changes = self._meta.tasks.take_changes(block.end_ns)
        after = np.searchsorted(times_ns, [one.time_ns for one in changes], "right") - 1
        steps += [(row, 3, one) for row, one in zip(after.tolist(), changes, strict=True)]
        steps += [(one.row, 2 if one.after_record else 0, one) for one in found]
        for row, _, step in sorted(steps, key=lambda step: step[:2]):
            if step.pid <= 0:
                continue
            if isinstance(step, Mapping):
                is_ours = self._table.process(step.pid).in_workload
                self._set_space(
                    step.pid, self.binaries.mapped(self._space_of(step.pid), step, is_ours), row
                )
            elif isinstance(step, CommandLine):
                if known := self._table.processes.get(step.pid):
                    known.argv[:] = step.argv
            elif isinstance(step, CgroupMove):
                if known := self._table.processes.get(step.pid):
                    self._move(known, step.path, row)
            elif isinstance(step, ProcSighting):
                self._sight(step)
            else:
                self._follow(step, row)

    def labels_at(self, pids: Array, tids: Array, rows: Array) -> Array:
        """`pids` serves only for threads that nothing has described, and may be UNKNOWN."""
        distinct, repeats = ranked(tids)
        owners = np.full(len(distinct), UNKNOWN)
        known = np.flatnonzero(pids > 0)
        owners[repeats[known]] = pids[known]
        for tid, pid in zip(distinct.tolist(), owners.tolist(), strict=True):
            self._thread(pid, tid)
        return self._labels.at(distinct.tolist(), repeats, rows)

    def labels_of(self, tids: Array, rows: Array) -> Array:
        """`labels_at`, where the records don't say which process each thread is in."""
        return self.labels_at(np.full(len(tids), UNKNOWN), tids, rows)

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

    def _space_of(self, pid: Pid) -> Space:
        return self._spaces_now.get(pid) or Space()

    def _set_space(self, pid: Pid, space: Space, row: int) -> None:
        if space is not self._spaces_now.get(pid):
            self._spaces_before.setdefault(pid, self._space_of(pid))
            self._space_changes.append((pid, row, space))
            self._spaces_now[pid] = space

    def _is_root(self, pid: Pid, fork: Fork | None) -> bool:
        workload = self._meta.workload
        is_root = bool(workload and (pid in workload.pids or pid in self._adopted))
        if is_root := is_root and pid not in self._roots_seen:
            self._roots_seen.add(pid)  # its id may be reused once it has gone
        return is_root or self._meta.scope is Scope.WORKLOAD

    def _thread(self, pid: Pid, tid: Tid) -> Thread:
        if tid not in self._labels.now:
            unknown = Thread(tid, self.labels[self.unknown_label][0].process)
            self._label(self._table.process(pid).thread(tid) if pid > 0 else unknown, BEFORE)
        if tid in self._ended:
            self._ended[tid] = self._now_ns
        label = self._labels.now[tid]
        thread = self.labels[label][0]
        if thread.process.pid == UNKNOWN and tid > 0 and pid > 0:
            # A switch gives the process of the thread that leaves, but not of the one that comes.
            self._in_workload[label] = self._table.process(pid).adopt(thread).process.in_workload
            self.cgroups[label] = thread.process.cgroup
        return thread

    def _move(self, process: Process, cgroup: str | None, row: int) -> None:
        """A first sight of its cgroup holds for its threads' present labels too."""
        if cgroup is None or cgroup == process.cgroup:
            return
        is_first, process.cgroup, workload = process.cgroup is None, cgroup, self._meta.workload
        process.in_workload |= bool(workload and matching_patterns(cgroup, workload.cgroups))
        for thread in (one for one in process.threads.values() if self.knows(one.tid)):
            if is_first:
                label = self._labels.now[thread.tid]
                self.cgroups[label], self._in_workload[label] = cgroup, process.in_workload
            else:
                self._label(thread, row)

    def process_at(self, block: Block, pid: Pid, time_ns: int) -> Process:
        """Returns the process that had that id at a time in the present block."""
        rows = np.searchsorted(block.records.time_ns, [time_ns], "right") - 1
        return self.labels[int(self.labels_at(np.array([pid]), np.array([pid]), rows)[0])][
            0
        ].process

    def _label(self, thread: Thread, row: int) -> None:
        self._labels.set(thread.tid, row, len(self.labels), otherwise=len(self.labels))
        self.labels.append((thread, thread.name))
        if thread.exit_ns is None:
            self._ended.pop(thread.tid, None)
        self._in_workload.append(thread.process.in_workload)
        self.cgroups.append(thread.process.cgroup)

    def _follow(self, record: Fork | Comm | Exit, row: int) -> None:
        parent = None
        if not isinstance(record, Fork):
            self._thread(record.pid, record.tid)
        elif record.parent_tid > 0:
            parent = self._thread(record.parent_pid, record.parent_tid).process
        if isinstance(record, Comm) and record.is_exec:
            self._set_space(record.pid, Space(), row)
            others = self._table.process(record.pid).threads
            self._ended |= dict.fromkeys(filter(self.knows, others), self._now_ns)
        thread = self._table.apply(record)
        if isinstance(record, Fork) and record.pid == record.tid:
            space = (
                self.binaries.forked(self._space_of(parent.pid), record.pid) if parent else Space()
            )
            self._set_space(record.pid, space, row)
        if not isinstance(record, Exit):
            self._label(thread, row)
        elif record.tid > 0:
            self._ended[record.tid] = self._now_ns
            if thread.process.is_whole and not thread.process.threads:
                self._gone.append((record.time_ns + _LAST_MOMENTS_NS, thread.process))

    def _sight(self, sighting: ProcSighting) -> None:
        pid, row = sighting.pid, sighting.row
        process = self._table.process(
            pid, sighting.parent_pid if sighting.is_refresh else NO_PARENT
        )
        process.parent_pid = process.parent_pid or sighting.parent_pid
        self._move(process, sighting.cgroup, row)
        space = Space() if sighting.is_refresh else self._space_of(pid)
        for mapping in sighting.maps:
            space = self.binaries.mapped(space, mapping, process.in_workload)
        self._set_space(pid, space, row)
        for tid, comm in sighting.threads.items():
            thread = self.labels[self._labels.now.get(tid, self.unknown_label)][0]
            if thread.process is not process:
                self._label(process.adopt(Thread(tid, process, comm)), row)
            elif thread.comm != comm:
                thread.comm = comm
                self._label(thread, row)
