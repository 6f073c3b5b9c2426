"""What the recorder read of processes in /proc, kept until the records of that time are read."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import field
from itertools import filterfalse

from gatorpy.formats.ids import Pid, Tid
from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.formats.stream.framing import Body
from gatorpy.frozen import frozen, mutable
from gatorpy.read.values import binary_value, cpu_number, number, optional, task_id, word
from gatorpy.text.words import decode_name

_LONGEST_PATH = 4096


@frozen
class ProcessSnapshot:
    time_ns: int
    end_ns: int
    pid: Pid
    parent_pid: Pid
    threads: dict[Tid, bytes]
    maps: list[Mapping]
    since_ns: int | None  # for a refresh, when records began to be missed
    cgroup: str | None = None


@frozen
class CommandLine:
    time_ns: int
    pid: Pid
    argv: list[str]


@frozen
class CgroupMove:
    time_ns: int
    pid: Pid
    path: str


@frozen
class RunningScan:
    time_ns: int
    end_ns: int
    tids: dict[int, list[Tid]]  # by CPU
    complete: bool


@mutable
class TaskMetadata:
    """Each `read_…` method takes the body of that kind of frame, and raises if it is malformed."""

    snapshots: list[ProcessSnapshot] = field(default_factory=list)
    changes: list[CommandLine | CgroupMove] = field(default_factory=list)  # until a batch is made
    scans: list[RunningScan] = field(default_factory=list)

    def splits_snapshot(self, time_ns: int) -> bool:
        """Whether a reading of /proc must be matched with records on both sides of that time."""
        spans = ((one.since_ns or 0, one.end_ns) for one in self.snapshots)
        return any(start_ns < time_ns <= end_ns for start_ns, end_ns in spans)

    def take_snapshots(self, before_ns: int | None) -> list[ProcessSnapshot]:
        def is_due(snapshot: ProcessSnapshot) -> bool:
            return before_ns is None or snapshot.end_ns < before_ns

        due = list(filter(is_due, self.snapshots))
        self.snapshots = list(filterfalse(is_due, self.snapshots))
        return due

    def take_changes(self, before_ns: int | None) -> list[CommandLine | CgroupMove]:
        self.changes.sort(key=lambda change: change.time_ns)
        count = sum(before_ns is None or one.time_ns < before_ns for one in self.changes)
        due, self.changes = self.changes[:count], self.changes[count:]
        return due

    def read_process(self, body: Body) -> None:
        time_ns, pid = number(body["time_ns"]), task_id(body["pid"])
        threads: dict[Tid, bytes] = {
            task_id(tid): binary_value(name) for tid, name in body["threads"]
        }
        maps = [
            Mapping(
                time_ns, pid, word(start), word(end), word(offset), word(inode), binary_value(p)
            )
            for start, end, offset, inode, p in body["maps"]
        ]
        end_ns, parent_pid = number(body["end_ns"]), task_id(body["parent_pid"])
        since_ns = optional(number, body.get("since_ns"))
        rest = threads, maps, since_ns, optional(_cgroup_path, body.get("cgroup"))
        self.snapshots.append(ProcessSnapshot(time_ns, end_ns, pid, parent_pid, *rest))

    def read_cgroup(self, body: Body) -> None:
        path = _cgroup_path(body["path"])
        self.changes.append(CgroupMove(number(body["time_ns"]), task_id(body["pid"]), path))

    def read_command(self, body: Body) -> None:
        argv = [decode_name(argument) for argument in body["argv"]]
        self.changes.append(CommandLine(number(body["time_ns"]), task_id(body["pid"]), argv))

    def read_running(self, body: Body) -> None:
        tids: dict[int, list[Tid]] = defaultdict(list)
        for cpu, tid in body["threads"]:
            tids[cpu_number(cpu)].append(task_id(tid))
        times = number(body["time_ns"]), number(body["end_ns"])
        self.scans.append(RunningScan(*times, dict(tids), bool(body["complete"])))


def _cgroup_path(value: bytes) -> str:
    return decode_name(value[:_LONGEST_PATH])
