"""What a report is asked for: how rows are grouped, and what a sample weighs."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from gatorpy.frozen import frozen


class Subject(Enum):
    """What the rows of a table are made from."""

    CODE = "code"  # the frames of stacks
    TASK = "task"  # thread labels
    CPU = "cpu"


class Grouping(NamedTuple):
    subject: Subject
    heading: tuple[str, ...]  # the fields that identify a row


# The keys of `--by`. To add one, list it here and give its headings in its subject's module in
# commands/report/: code_rows.py, task_rows.py or cpu_rows.py.
GROUPINGS = {
    "function": Grouping(Subject.CODE, ("function", "binary")),
    "binary": Grouping(Subject.CODE, ("binary",)),
    "line": Grouping(Subject.CODE, ("file", "line", "function", "binary")),
    "thread": Grouping(Subject.TASK, ("pid", "tid", "name")),
    "process": Grouping(Subject.TASK, ("pid", "name")),
    "cgroup": Grouping(Subject.TASK, ("cgroup", "name")),
    "cpu": Grouping(Subject.CPU, ("cpu", "name", "cluster")),
    "cluster": Grouping(Subject.CPU, ("cluster", "name", "pmu", "cpus")),
}


class Timing(Enum):
    """The reports of measured times, in commands/report/timings.py."""

    PHASE = "phase"
    SYSCALL = "syscall"
    CRITICAL_PATH = "critical-path"
    WAITS = "waits"


TIMED_GROUPINGS = (Timing.PHASE.value, Timing.SYSCALL.value)  # further keys of `report --by`
FLOOR_PCT = 5.0  # the least change that `diff` takes for more than noise


class Time(Enum):
    """What a sample weighs. Only the ptrace engine samples threads that are not running."""

    RUNNING = "running"  # its period
    BLOCKED = "blocked-time"
    WALL = "wall-time"


@frozen
class Query:
    by: str
    system: bool = False
    children: bool = True
    event: str | None = None
    time: Time = Time.RUNNING
    inline: bool = True
    by_energy: bool = False  # shares are of the energy, not of the samples' weight
    idle_power_w: float | None = None

    @property
    def subject(self) -> Subject:
        return GROUPINGS[self.by].subject

    @property
    def heading(self) -> tuple[str, ...]:
        return GROUPINGS[self.by].heading
