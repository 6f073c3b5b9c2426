"""A fold over switches and wake-ups: how long each thread was runnable, and how long blocked."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.table import Sums, Table, empty_table, joined
from gatorpy.analysis.tasks import UNKNOWN, Thread
from gatorpy.formats.records import Array
from gatorpy.formats.roles import Role

# A thread's events. `_UNSEEN` stands before its first, and `_BORN` does if it is new.
_UNSEEN, _BORN, _CAME_IN, _PREEMPTED, _SLEPT, _WOKEN = range(6)
_SLEEPING_STATES = 0xFF  # of prev_state; a higher bit, which varies by kernel, marks preemption


class Waits:
    """A wait is told by the two events around it. A wake-up can overtake the switch that it
    answers, so whatever ends with coming in was runnable, even after a sleep."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # All by a thread's first label.
        self._runnable_ns, self._blocked_ns = Sums(), Sums()
        self._first_labels: dict[Thread, int] = {}
        self._of_label: Array = np.zeros(0, np.int64)
        self._last = empty_table("kind time_ns")
        self._has_gap = False

    def add(self, batch: Batch) -> None:
        # A CPU runs for a moment before its events can be opened.
        self._has_gap |= any(m.type == "hotplug" and m.fields["online"] for m in batch.marks)
        if not self._is_measured():
            return
        switches, wakeups = batch.switches, batch.wakeups
        no_pids = np.full(len(wakeups), UNKNOWN)
        woken = self._reader.tasks.labels_at(no_pids, wakeups.tid, wakeups.row)
        self._meet_new_threads()
        left = np.where(switches.prev_state & _SLEEPING_STATES, _SLEPT, _PREEMPTED)
        events = joined(
            [
                self._events(switches, switches.prev_label, left),
                self._events(switches, switches.next_label, np.full(len(switches), _CAME_IN)),
                self._events(wakeups, woken, np.full(len(wakeups), _WOKEN)),
            ]
        )
        if len(events):
            events = events[np.argsort((events.thread << 32) + events.row, kind="stable")]
            self._fold(events[~self._wakes_a_running_thread(events)])

    def totals(self) -> tuple[Sums, ...]:
        """Runnable and blocked time by label, or nothing where they are not known. Call once."""
        reader = self._reader
        if not self._is_measured():
            return ()
        self._meet_new_threads()
        living = [label for thread, label in self._first_labels.items() if not thread.exited]
        threads = np.array(living, np.int64)
        last = self._last[threads]
        end_ns = reader.end_ns if reader.facts.trailer else reader.flushed_ns
        lengths_ns = self._lengths(last.time_ns, np.maximum(last.time_ns, end_ns))
        self._runnable_ns.add(threads, lengths_ns * np.isin(last.kind, (_PREEMPTED, _WOKEN)))
        # A thread with no event at all slept throughout, unless it had a CPU to itself.
        running = {tid for scan in reader.facts.scans for ids in scan.tids.values() for tid in ids}
        asleep = np.array([reader.tasks.labels[n][0].tid not in running for n in living], bool)
        blocked = (last.kind == _SLEPT) | (last.kind == _UNSEEN) & asleep
        self._blocked_ns.add(threads, lengths_ns * blocked)
        return self._runnable_ns, self._blocked_ns

    def _is_measured(self) -> bool:
        """It takes every switch and wake-up, without a break, and under ids that we know."""
        reader, facts = self._reader, self._reader.facts
        everywhere = all(map(facts.is_recorded, facts.cpus))
        traced = facts.has_role(Role.WAKEUP) and not facts.has_role(Role.SWITCH_RECORDS)
        unbroken = reader.has_every_record and len(reader.windows) <= 1 and not self._has_gap
        return everywhere and traced and unbroken and facts.sees_idle and not facts.pid_namespace

    def _meet_new_threads(self) -> None:
        known = len(self._of_label)
        threads = [thread for thread, _ in self._reader.tasks.labels[known:]]
        firsts = [self._first_labels.setdefault(t, n) for n, t in enumerate(threads, known)]
        self._of_label = np.append(self._of_label, np.array(firsts, np.int64))
        kinds = np.array([_BORN if thread.forked else _UNSEEN for thread in threads], np.int64)
        self._last = joined([self._last, Table(kind=kinds, time_ns=np.zeros_like(kinds))])

    def _events(self, table: Table, labels: Array, kinds: Array) -> Table:
        return Table(**table[["row", "time_ns"]], thread=self._of_label[labels], kind=kinds)

    def _wakes_a_running_thread(self, events: Table) -> Array:
        """Such a wake-up ends no wait. `events` is in order of thread, then time."""
        places = np.arange(len(events))
        switch = np.maximum.accumulate(np.where(events.kind != _WOKEN, places, 0))
        is_own = (events.thread[switch] == events.thread) & (events.kind[switch] != _WOKEN)
        state = np.where(is_own, events.kind[switch], self._last.kind[events.thread])
        return np.asarray((events.kind == _WOKEN) & (state == _CAME_IN))

    def _fold(self, events: Table) -> None:
        is_first = np.diff(events.thread, prepend=-1) != 0
        last = self._last[events.thread]
        before = np.where(is_first, last.kind, np.roll(events.kind, 1))
        since_ns = np.where(is_first, last.time_ns, np.roll(events.time_ns, 1))
        lengths_ns = self._lengths(since_ns, events.time_ns)
        came_in = (events.kind == _CAME_IN) & (before != _BORN) & (before != _CAME_IN)
        woken = events.kind == _WOKEN
        runnable = came_in | woken & ((before == _PREEMPTED) | (before == _WOKEN))
        self._runnable_ns.add(events.thread, lengths_ns * runnable)
        blocked = woken & ((before == _SLEPT) | (before == _UNSEEN))
        self._blocked_ns.add(events.thread, lengths_ns * blocked)
        final = events[np.roll(is_first, -1)]
        self._last.kind[final.thread], self._last.time_ns[final.thread] = final.kind, final.time_ns

    def _lengths(self, starts_ns: Array, ends_ns: Array) -> Array:
        windows = self._reader.windows
        return np.asarray(windows.counted_by(ends_ns) - windows.counted_by(starts_ns))
