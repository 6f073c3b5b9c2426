"""The living processes, with their threads' names and their maps, as a reader would know them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gatorpy.formats.ids import Pid, Tid
from gatorpy.formats.kernel.sideband import Comm, Exit, Fork, Mapping, SideBand
from gatorpy.formats.stream import ticks
from gatorpy.formats.stream.framing import Body
from gatorpy.model.tasks import NO_PARENT, Process, TaskTable, Thread, descendants, put_map
from gatorpy.text.words import decode_name

_MOST_PROCESSES = 1 << 16  # one whose exit was lost would otherwise stay for ever
_Map = tuple[int, int, int, int, bytes]  # start, end, offset less start, inode, path
Census = list[tuple[Process, list[Thread]]]


@dataclass(slots=True)
class _State:
    maps: list[_Map] = field(default_factory=list)  # sorted, and none overlapping
    seen_ns: int = 0  # in /proc
    changed_ns: int = 0


class LivingTasks:
    def __init__(self) -> None:
        self._table = TaskTable(self._is_root)
        self._processes = self._table.processes
        self._states: dict[Pid, _State] = defaultdict(_State)
        self._roots: list[Pid] = []
        self._roots_ns = 0

    def __contains__(self, pid: object) -> bool:
        return pid in self._processes

    def mapped_files(self) -> Iterator[tuple[bytes, int]]:
        for state in self._states.values():
            yield from ((path, inode) for *_, inode, path in state.maps)

    def begin(self, workload: Body | None, snapshot: list[Body], early: list[SideBand]) -> None:
        """/proc was read while `early` records came, and those are then applied over it."""
        if workload:
            self._roots, self._roots_ns = list(workload["pids"]), workload["time_ns"]
        first_exec_ns: dict[int, int] = {}
        for record in sorted(early, key=lambda record: record.time_ns):
            if isinstance(record, Comm) and record.is_exec:
                first_exec_ns.setdefault(record.pid, record.time_ns)
        for body in snapshot:
            is_later_program = first_exec_ns.get(body["pid"], body["end_ns"]) < body["end_ns"]
            self.refresh(body | {"maps": []} if is_later_program else body)
        family = descendants(self._roots, ((body["pid"], body["parent_pid"]) for body in snapshot))
        for pid in self._processes.keys() & {*self._roots, *family}:
            self._processes[pid].in_workload = True

    def refresh(self, body: Body) -> None:
        process = self._table.process(body["pid"], body["parent_pid"])
        self.move(body["pid"], body.get("cgroup"), body["time_ns"])
        for tid, name in body["threads"]:
            process.thread(tid).comm = name
        maps = [(start, end, offset - start, *rest) for start, end, offset, *rest in body["maps"]]
        self._states[process.pid] = _State(sorted(maps), body["end_ns"], body["time_ns"])
        self._keep_to_limit()

    def move(self, pid: Pid, cgroup: bytes | None, time_ns: int) -> None:
        if cgroup and (process := self._processes.get(pid)):
            process.cgroup, self._states[pid].changed_ns = decode_name(cgroup), time_ns

    def apply(self, record: SideBand) -> None:
        if record.pid <= 0:  # outside our pid namespace
            return
        known, state = self._processes.get(record.pid), self._states[record.pid]
        if isinstance(record, Mapping):
            self._table.process(record.pid)
            shift = record.offset - record.start
            put_map(state.maps, (record.start, record.end, shift, record.inode, record.path))
        elif isinstance(record, Fork) and record.pid == record.tid:
            self._forked(record, known if state.seen_ns >= record.time_ns else None)
        elif not (isinstance(record, Fork) and known and record.tid in known.threads):
            self._table.apply(record)
            if isinstance(record, Comm) and record.is_exec:
                state.maps = []
        if not isinstance(record, Exit):
            self._states[record.pid].changed_ns = record.time_ns
            self._keep_to_limit()
        elif not self._processes[record.pid].threads:
            self._drop(record.pid)

    def census(self) -> Census:
        return [(process, list(process.threads.values())) for process in self._processes.values()]

    def frames(self, time_ns: int, since_ns: int | None) -> Iterator[Body]:
        """Yields a `process` frame for each, or refreshes of those that changed from `since_ns`
        on."""
        times = {"time_ns": time_ns, "end_ns": time_ns}
        times |= {} if since_ns is None else {"since_ns": time_ns}
        for pid, process in self._processes.items():
            if (state := self._states[pid]).changed_ns >= (since_ns or 0):
                threads = dict.fromkeys(filter(None, (process.leader, *process.threads.values())))
                yield times | {
                    "pid": pid,
                    "parent_pid": self._parent_pid(process),
                    "cgroup": process.cgroup and process.cgroup.encode(),
                    "threads": [(one.tid, one.comm) for one in threads if one.comm is not None],
                    "maps": [
                        (a, b, (a + shift) % 2**64, *rest) for a, b, shift, *rest in state.maps
                    ],
                }

    def turnover(self, census: Census, since_ns: int) -> Iterator[bytes]:
        """The records that a refresh can't stand for: the exits of threads in the census, and the
        forks of the living, whose ids may have been others'."""
        for process, threads in census:
            gone = {one.tid: one.exit_ns for one in threads if one.exit_ns}
            # The last exit that a reader knows of would end the process for it.
            if len(gone) < len(threads) or not process.threads:
                for tid, exit_ns in gone.items():
                    yield ticks.leave(process.pid, tid, exit_ns, process.parent_pid)
        for pid, process in self._processes.items():
            if (fork := process.fork) and fork.time_ns >= since_ns:
                parent_pid = self._parent_pid(process)
                parent_tid: Tid = parent_pid
                parent = self._processes.get(parent_pid)
                if parent and fork.parent_tid in parent.threads:
                    parent_tid = fork.parent_tid
                yield ticks.fork(pid, pid, fork.time_ns, parent_pid, parent_tid)

    def _parent_pid(self, process: Process) -> Pid:
        """A reader finds the workload by descent, so its orphans are given to its root."""
        parent = self._processes.get(process.parent_pid)
        if parent and parent.born_ns <= process.born_ns:
            return parent.pid
        return (
            self._roots[0] if process.in_workload and process.pid not in self._roots else NO_PARENT
        )

    def _is_root(self, pid: Pid, fork: Fork | None) -> bool:
        return bool(fork and pid in self._roots and fork.time_ns <= self._roots_ns)

    def _forked(self, fork: Fork, seen: Process | None) -> None:
        """`seen` is the same process, if /proc showed it after this fork."""
        process = self._table.apply(fork).process
        process.cgroup = seen.cgroup if seen else process.cgroup
        for thread in seen.threads.values() if seen else ():
            process.adopt(thread)
        if not seen:
            parent = self._states.get(fork.parent_pid)
            self._states[fork.pid] = _State(parent.maps.copy() if parent else [])

    def _keep_to_limit(self) -> None:
        if len(self._processes) > _MOST_PROCESSES:
            ages = [
                (not p.fork, self._states[p.pid].changed_ns, p.pid)
                for p in self._processes.values()
            ]
            for *_, pid in sorted(ages)[: _MOST_PROCESSES // 4]:
                self._drop(pid)

    def _drop(self, pid: Pid) -> None:
        process = self._processes.pop(pid)
        process.leader, process.threads = None, {}  # frees it without the cycle collector
        del self._states[pid]
