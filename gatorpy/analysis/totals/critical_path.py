"""The chain of threads whose running and waiting made up a stretch of time.

A path is known only from its end. So each batch's activity is put aside, and then read back from
the last to the first, a window of time for each.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.activity import Activities, Activity, activity
from gatorpy.analysis.timeline.chains import NOBODY, Stretches, Walk, follow, last_awake
from gatorpy.analysis.timeline.spans import FOREVER, Spans, overlaps
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.arrays.spool import Spool
from gatorpy.arrays.table import Array, Sums, Table, distinct, empty_table, groups, joined
from gatorpy.formats.stream.roles import Role
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.samples import RUNNING

_DYING_NS = 20_000_000
_NARROW = {"label": "i4", "thread": "i4", "waker": "i4", "stack": "i4", "state": "i1"}
_KEPT = ["start_ns", "end_ns", "woken_ns", "ends_chain", *_NARROW]


class PathWait(NamedTuple):
    thread: int
    stack: int
    waker: int
    is_followed: bool  # so its time is the waker's, and not this thread's


def running_samples(reader: Reader, batch: Batch) -> Table:
    """time_ns, label, stack and weight, of the first event's samples of threads that ran."""
    samples, meta = batch.samples, reader.meta
    if meta.is_ptrace:
        samples = samples[samples.state == RUNNING]
    elif len(events := meta.sampled_events) > 1 or meta.is_from_perf:
        wanted = meta.samplers_of(meta.whole_events().get(events[0], events[0]))
        is_wanted = [d in wanted and not d.has_role(Role.TRACEPOINT) for d in meta.descriptions]
        samples = samples[np.array(is_wanted, bool)[samples.event]]
    return samples[["time_ns", "label", "stack", "weight"]]


def are_followed(reader: Reader, is_of_all: bool) -> Array:
    """By label. A path that went on into the kernel's threads would end in their long sleeps."""
    tasks, labels = reader.tasks, np.arange(len(reader.tasks.labels))
    is_real = [one.process.pid > 0 and not tasks.is_kernel_thread(one) for one, _ in tasks.labels]
    return np.asarray(np.array(is_real, bool) & (tasks.in_workload(labels) | is_of_all))


class CriticalPath:
    def __init__(self, driver: Driver, system: bool, stacks: bool) -> None:
        self._reader, self._system = driver.reader, system
        self.activities = driver.need(Activities, stacks=stacks)
        self._windows = Spool[tuple[int, Table, Table]]()  # each with its start
        self._samples = empty_table("time_ns label stack weight")
        self._reached_ns = 0
        self._life_ns = FOREVER, 0  # from the first span of a command's own process to its last
        # What `finish` finds, by thread:
        self.state_ns = [Sums() for _ in State]
        self.weights: Counter[tuple[int, int]] = Counter()  # by thread and stack
        self.waits_ns: Counter[PathWait] = Counter()
        self.wait_counts: Counter[PathWait] = Counter()
        self.total_ns = 0

    def add(self, batch: Batch) -> None:
        closed, is_followed = self.activities.closed, self._are_followed()
        spans = closed[_KEPT][is_followed[closed.label]]
        own = spans[np.isin(spans.label, list(self._commands_threads()))]
        first_ns, last_ns = self._life_ns
        self._life_ns = (
            int(own.start_ns.min(initial=first_ns)),
            int(own.end_ns.max(initial=last_ns)),
        )
        new = running_samples(self._reader, batch)
        samples = joined([self._samples, new[is_followed[new.label]]])
        until_ns = int(spans.end_ns.max(initial=self._reached_ns))
        due = len(samples) if batch.is_last else int(samples.time_ns.searchsorted(until_ns))
        narrow = spans.replace(**{name: spans[name].astype(kind) for name, kind in _NARROW.items()})
        self._windows.add((self._reached_ns, narrow, samples[:due]))
        self._samples, self._reached_ns = samples[due:], until_ns

    def finish(self) -> None:
        selection, is_followed = self._reader.selection, self._are_followed()
        labels = np.arange(len(is_followed))
        has_subject = selection.filters.by_task or self._reader.meta.workload
        may_end = selection.subject(labels) if has_subject else is_followed
        threads = np.append(
            np.where(is_followed, self.activities.threads(labels), NOTHING), NOTHING
        )
        ends, later = self._ends(), self._exits()[_KEPT]
        self.total_ns = int((ends.end_ns - ends.start_ns).sum())
        walks = [Walk() for _ in range(len(ends))]
        for floor_ns, own, samples in reversed(self._windows):
            spans = Activity(**joined([own, later]))
            later = spans[_KEPT][spans.start_ns <= floor_ns]
            if not len(some := np.flatnonzero(ends.end_ns > np.maximum(ends.start_ns, floor_ns))):
                continue
            if len(unchosen := some[ends.thread[some] == NOTHING]):
                ends.thread[unchosen] = last_awake(
                    spans[may_end[spans.label]], ends.end_ns[unchosen]
                )
            wakers = threads[spans.waker.clip(min=NOTHING)]
            here = ends[some].replace(start_ns=ends.start_ns[some].clip(min=floor_ns))
            paths, taken, counts = follow(spans, wakers, here, [walks[n] for n in some.tolist()])
            since_ns = np.repeat(ends.start_ns[some], counts)
            self._note_waits(spans[taken[taken >= 0]], since_ns[taken >= 0])
            ends.thread[some] = paths.thread[np.cumsum(counts + 1) - 1]
            ends.end_ns[some] = floor_ns
            going_on = ends.thread[some[ends.start_ns[some] < floor_ns]]
            is_first = (spans.start_ns >= floor_ns) | ~np.isin(spans.thread, going_on)
            paths = paths[(paths.thread >= 0) & (paths.thread != NOBODY)]
            self._share_out(paths, spans.replace(is_first=is_first), samples)

    def held_ns(self) -> int:
        """The recorder holds a command at its exec, and takes a moment to notice its exit."""
        reader, exits_ns = self._reader, self._commands_threads().values()
        if reader.selection.own_windows or not (exits_ns and self._life_ns[1]):
            return 0
        after_ns = reader.windows.between(self._life_ns[1], reader.end_ns) * (
            FOREVER not in exits_ns
        )
        return after_ns + reader.windows.between(0, self._life_ns[0]) * (
            not reader.meta.starts_late
        )

    def _commands_threads(self) -> dict[int, int]:
        """When each label of a launched command's own process exited, unless tasks are named."""
        reader, workload = self._reader, self._reader.meta.workload
        if not (workload and workload.launched) or reader.selection.filters.by_task:
            return {}
        return {
            label: one.exit_ns or FOREVER
            for label, (one, _) in enumerate(reader.tasks.labels)
            if one.process.pid == workload.pids[0] and one.process.in_workload
        }

    def _are_followed(self) -> Array:
        reader = self._reader
        is_of_all = self._system or not reader.meta.workload or reader.selection.filters.by_task
        return are_followed(reader, is_of_all)

    def _ends(self) -> Stretches:
        """A call's path ends in its own thread, and a command's in its first process."""
        reader, selection = self._reader, self._reader.selection
        labels = reader.tasks.labels
        if selection.own_windows:
            firsts = self.activities.threads(np.arange(len(labels))).tolist()
            threads = {int(one.tid): first for (one, _), first in zip(labels, firsts, strict=True)}
            return Stretches.of_rows(
                [
                    (*span, threads.get(tid, NOBODY))
                    for tid, windows in selection.own_windows.items()
                    for span in windows.spans(FOREVER)
                ]
            )
        ends = Stretches.of_rows([(*one, NOTHING) for one in reader.windows.spans(reader.end_ns)])
        if exits_ns := self._commands_threads():
            exit_ns, label = max((exit_ns, label) for label, exit_ns in exits_ns.items())
            ends.thread[ends.end_ns >= exit_ns] = self.activities.threads(np.array(label))
        return ends

    def _exits(self) -> Activity:
        """As a process exits, chance decides which of its threads is the last. That may be a helper
        that slept throughout, so each that just outlives the first thread is taken to follow it."""
        labels = {one: label for label, (one, _) in enumerate(self._reader.tasks.labels)}
        rows = [
            (leader.exit_ns, label, labels[leader])
            for one, label in labels.items()
            if (leader := one.process.leader) and leader is not one and leader in labels
            if leader.exit_ns and one.exit_ns and 0 <= one.exit_ns - leader.exit_ns < _DYING_NS
        ]
        times_ns, last, first = np.array(rows, np.int64).reshape(-1, 3).T
        spans = Table(start_ns=times_ns, end_ns=times_ns, label=last, state=0 * last + State.UNBORN)
        return activity(Table(**spans, thread=self.activities.threads(last)), waker=first)

    def _note_waits(self, spans: Activity, since_ns: Array) -> None:
        is_wait = spans.state == State.BLOCKED
        lengths_ns = spans.woken_ns - np.maximum(spans.start_ns, since_ns)
        self._add_waits(spans[is_wait], lengths_ns[is_wait], is_wait[is_wait], is_followed=True)

    def _add_waits(
        self, spans: Activity, lengths_ns: Array, counts: Array, is_followed: bool
    ) -> None:
        order = np.lexsort(keys := (spans.thread, spans.stack, spans.waker))
        rows = np.column_stack(keys)[order]
        firsts = np.flatnonzero(np.diff(rows, axis=0, prepend=NOBODY).any(axis=1))
        sums = (
            np.add.reduceat(one[order].astype(int), firsts).tolist() for one in (lengths_ns, counts)
        )
        for (thread, stack, waker), time_ns, count in zip(
            rows[firsts].tolist(), *sums, strict=True
        ):
            key = PathWait(thread, stack, waker, is_followed)
            self.waits_ns[key] += time_ns
            self.wait_counts[key] += count

    def _share_out(self, paths: Stretches, spans: Activity, samples: Table) -> None:
        """Adds up what the threads did while the paths were theirs. A span `is_first` unless an
        earlier window will count it."""
        if not len(paths):
            return
        threads, first_ns = distinct(paths.thread), int(paths.start_ns.min())
        length_ns = int(paths.end_ns.max()) - first_ns

        def apart(owners: Array, times_ns: Array) -> Array:
            """Lays the threads' times end to end, so that one search serves for all."""
            own_ns = (times_ns - first_ns).clip(0, length_ns)
            return np.asarray(threads.searchsorted(owners) * (length_ns + 2) + own_ns)

        laid = Spans(**{name: apart(paths.thread, paths[name]) for name in ("start_ns", "end_ns")})
        spans = spans[np.isin(spans.thread, threads)]
        starts_ns, ends_ns = (apart(spans.thread, one) for one in (spans.start_ns, spans.end_ns))
        shared_ns = overlaps(laid, starts_ns, ends_ns)
        for state, some in groups(spans.state):
            self.state_ns[state].add(spans.thread[some], shared_ns[some])
        some = np.flatnonzero((spans.state == State.BLOCKED) & (shared_ns > 0))
        self._add_waits(spans[some], shared_ns[some], spans["is_first"][some], False)

        samples = Table(**samples, thread=self.activities.threads(samples.label))
        samples = samples[np.isin(samples.thread, threads) & (samples.time_ns >= first_ns)]
        at_ns = apart(samples.thread, samples.time_ns)
        weights = samples.weight * overlaps(laid, at_ns, at_ns + 1)
        keys, repeats = np.unique(samples.thread << 32 | samples.stack, return_inverse=True)
        for key, weight in zip(keys.tolist(), np.bincount(repeats, weights).tolist(), strict=True):
            self.weights[divmod(key, 1 << 32)] += int(weight)
