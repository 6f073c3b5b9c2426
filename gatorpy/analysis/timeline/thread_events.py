"""What happened to each thread, in one table whatever the source."""

from __future__ import annotations

import re
from enum import IntEnum

import numpy as np

from gatorpy.arrays.table import Array, Schema, Table, merged
from gatorpy.formats.kernel.sideband import Exit, Fork
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.model.tasks import Thread
from gatorpy.read.batches import Batch
from gatorpy.read.metadata import Metadata
from gatorpy.read.reader import Reader
from gatorpy.read.stacks.kernel_frames import Source
from gatorpy.read.tasks import Tasks
from gatorpy.read.tracepoints.switches import SLEEPING_STATES, state_letters

NOTHING = -1
STATE_BITS = 8  # a sleep is a stack, shifted by these, and the letter of its state
_TELLS_PREEMPTION = (4, 17)


class ThreadEvent(IntEnum):
    UNSEEN = 0  # stands before a thread's first, and again after each coverage gap
    BORN = 1
    CAME_IN = 2
    FOUND = 3  # by a sample, on a CPU to which the kernel left out its switch
    PREEMPTED = 4
    SLEPT = 5
    WOKEN = 6  # its value is the waker's label
    SAMPLED = 7  # its value is the stack
    STACK = 8  # its value is the sleep
    END = 9  # of what is seen


def sees_wakeups(meta: Metadata) -> bool:
    has_switches = meta.scope is Scope.WORKLOAD or not meta.has_role(Role.SWITCH_RECORDS)
    return meta.has_role(Role.WAKEUP) and has_switches


def source_of(waker: int) -> Source | None:
    """A waker is a label, or NOTHING less the kind of interrupt."""
    return None if waker == NOTHING else Source(max(0, NOTHING - waker))


class FirstLabels:
    """A thread gets a new label when its name changes, and is known by its first."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._firsts: dict[Thread, int] = {}
        self._of_label: Array = np.zeros(0, np.int64)

    def of(self, labels: Array) -> Array:
        known = len(self._of_label)
        if new := self._tasks.labels[known:]:
            firsts = [self._firsts.setdefault(one, n) for n, (one, _) in enumerate(new, known)]
            self._of_label = np.append(self._of_label, firsts)
        return np.asarray(self._of_label[labels])


def why_no_states(meta: Metadata) -> str | None:
    """Why the switches of a capture can't tell what each thread was doing."""
    if not all(map(meta.is_recorded, meta.cpus)):
        return "only some CPUs were recorded"
    version = tuple(map(int, re.findall(r"\d{1,9}", str(meta.host["kernel"]))[:2]))
    if meta.has_role(Role.SWITCH_RECORDS):
        is_old = version < _TELLS_PREEMPTION
        return "before Linux 4.17, only tracepoints tell a preemption" if is_old else None
    return None if meta.has_role(Role.WAKEUP) else "there are no wake-ups"


def thread_events(reader: Reader, batch: Batch, sleeps: bool, samples: bool) -> Table:
    """time_ns, cpu, label, kind and value, in order."""
    switches, wakeups, births = batch.switches, batch.wakeups, lifetimes(reader, batch, Fork)
    woken = reader.tasks.labels_of(wakeups.tid, wakeups.row)
    wakers = reader.tasks.labels_of(wakeups.waker_tid, wakeups.row)
    wakers = np.where(wakeups.by_interrupt, NOTHING - wakeups.by_interrupt, wakers)
    left = np.where(switches.prev_state & SLEEPING_STATES, ThreadEvent.SLEPT, ThreadEvent.PREEMPTED)
    found = batch.samples[reader.switches.unannounced(batch.samples)]
    # A tracepoint can fire in the very switch, however long that takes.
    is_traced = [one.has_role(Role.TRACEPOINT) for one in reader.meta.descriptions]
    found = found[~np.array(is_traced, bool)[found.event]]
    tables = [
        _events(switches, switches.prev_tid, switches.prev_label, left),
        _events(switches, switches.next_tid, switches.next_label, ThreadEvent.CAME_IN),
        _events(wakeups, wakeups.tid, woken, ThreadEvent.WOKEN, wakers),
        _events(births, births.tid, births.label, ThreadEvent.BORN),
        _events(found, found.tid, found.label, ThreadEvent.FOUND),
    ]
    if sleeps:
        taken = batch.sleeps()[0]
        values = taken.stack << STATE_BITS | state_letters(taken.prev_state)
        tables.append(_events(taken, taken.tid, taken.label, ThreadEvent.STACK, values))
    if samples:
        taken = batch.samples
        tables.append(_events(taken, taken.tid, taken.label, ThreadEvent.SAMPLED, taken.stack))
    return merged(tables)[["time_ns", "cpu", "label", "kind", "value"]]


def lifetimes(reader: Reader, batch: Batch, kind: type[Fork | Exit]) -> Table:
    """The batch's forks or exits: row, time_ns, cpu, tid and label."""
    found = [(row, r.pid, r.tid) for row, r in batch.tasks if isinstance(r, kind) and r.pid > 0]
    rows, pids, tids = np.array(found, np.int64).reshape(-1, 3).T
    records = batch.block.records[["row", "time_ns", "cpu"]][rows]
    return Table(**records, tid=tids, label=reader.tasks.labels_at(pids, tids, rows))


def _events(
    table: Schema, tids: Array, labels: Array, kinds: Array | int, values: Array | int = NOTHING
) -> Table:
    events = Table(
        **table[["row", "time_ns", "cpu"]],
        label=labels,
        kind=np.full(len(table), kinds, np.int8),
        value=np.full(len(table), values, np.int64),
    )
    return events[tids > 0]
