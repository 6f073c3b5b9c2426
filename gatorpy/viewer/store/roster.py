"""A number for each thread that outlasts its labels and is never used again."""

from __future__ import annotations

from itertools import count

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.model.cgroups import cgroup_name
from gatorpy.model.rows import Json
from gatorpy.model.tasks import Thread
from gatorpy.read.tasks import Tasks, public_id
from gatorpy.text.words import format_command

_LONGEST_COMMAND = 400


class Roster:
    def __init__(self, tasks: Tasks) -> None:
        self.threads: dict[int, Thread] = {}
        self._tasks = tasks
        self._numbers: dict[Thread, int] = {}
        self._unused = count()
        self._of_label: Array = np.zeros(0, np.int32)

    def numbers(self, labels: Array) -> Array:
        if new := [self._number(one) for one, _ in self._tasks.labels[len(self._of_label) :]]:
            self._of_label = np.append(self._of_label, np.array(new, np.int32))
        return np.asarray(self._of_label[labels])

    def keep_only(self, numbers: Array) -> None:
        """Forgets all threads but these and those that the reader still knows."""
        kept = {*numbers.tolist(), *(self._number(one) for one, _ in self._tasks.labels)}
        self.threads = {number: one for number, one in self.threads.items() if number in kept}
        self._numbers = {one: number for number, one in self.threads.items()}
        self._of_label = self._of_label[:0]

    def described(self, number: int) -> Json:
        if not (thread := self.threads.get(number)):
            unknown = dict.fromkeys(("tid", "pid", "command", "cgroup", "cgroup_name"))
            return unknown | {"name": "[unknown]", "process": "", "workload": False}
        argv = self._tasks.argv(thread.process)
        return {
            "name": thread.name,
            "tid": public_id(thread.tid),
            "pid": public_id(thread.process.pid),
            "process": thread.process.name,
            "command": argv and format_command(argv)[:_LONGEST_COMMAND],
            "cgroup": thread.process.cgroup,
            "cgroup_name": thread.process.cgroup and cgroup_name(thread.process.cgroup),
            "workload": thread.process.in_workload,
        }

    def _number(self, thread: Thread) -> int:
        if thread not in self._numbers:
            self._numbers[thread] = number = next(self._unused)
            self.threads[number] = thread
        return self._numbers[thread]
