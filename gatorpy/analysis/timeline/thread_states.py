"""Each thread's life, cut into spans in which it ran, waited for a CPU or was blocked."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.coverage import CoverageGaps
from gatorpy.analysis.timeline.spans import FOREVER, Spans
from gatorpy.analysis.timeline.thread_events import (
    NOTHING,
    STATE_BITS,
    FirstLabels,
    ThreadEvent,
    lifetimes,
    sees_wakeups,
    thread_events,
    why_no_states,
)
from gatorpy.arrays.table import Array, Table, empty_table, joined, union
from gatorpy.formats.kernel.sideband import Exit, Fork
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins

_LAST = ["time_ns", "label", "kind", "cpu", "waker", "sleep"]
_LINGERING_NS = 5_000_000_000  # for which a thread can still switch after its exit record
_ARRIVALS = (ThreadEvent.CAME_IN, ThreadEvent.FOUND)
_ON_A_CPU = (ThreadEvent.FOUND, ThreadEvent.PREEMPTED, ThreadEvent.SLEPT, ThreadEvent.SAMPLED)
_AWAKE = (*_ARRIVALS, ThreadEvent.PREEMPTED, ThreadEvent.WOKEN)


class State(IntEnum):
    RUNNING = 0
    RUNNABLE = 1
    UNKNOWN = 2
    BLOCKED = 3
    UNBORN = 4


class StateSpans(Spans):
    label: Array
    state: Array


class ThreadSpans(StateSpans):
    """The last six columns can be NOTHING."""

    thread: Array  # its first label
    before: Array  # the event that began the span
    after: Array
    cpu: Array  # the last that it had
    next_cpu: Array  # where it then came in
    waker: Array
    woken_by: Array  # the waker that ended it
    sleep: Array
    sample: Array


class ThreadStates:
    """Tracks whether each thread is running, runnable or blocked. It can start in the middle of a
    stream, where every thread's state is unknown."""

    def __init__(self, driver: Driver, sleeps: bool = False, samples: bool = False) -> None:
        """`sleeps` and `samples` say whether to fill the columns of those names."""
        self.closed = ThreadSpans.of_rows()  # those that the latest batch settled, in order
        self.gaps = driver.need(CoverageGaps)
        self._reader = driver.reader
        self._wanted = sleeps, samples
        self._held = empty_table("time_ns cpu label kind value")
        self._open_gaps = self.gaps.open_count
        self._since_ns = self.gaps.read_ns  # when the last gap began or ended
        self._firsts = FirstLabels(driver.reader.tasks)
        self._threads = empty_table(" ".join([*_LAST, "tid", "born_ns", "exit_ns"]))

    def why_not(self) -> str | None:
        """Says why there are no spans, or why those given so far are not to be believed."""
        if not self.gaps.are_known:
            return "records are missing, and there is no telling from when"
        return why_no_states(self._reader.meta)

    def add(self, batch: Batch) -> None:
        reader, spans = self._reader, [ThreadSpans.of_rows()]
        if why_no_states(reader.meta):
            return
        events = joined([self._held, thread_events(reader, batch, *self._wanted)])
        self._meet(lifetimes(reader, batch, Fork), lifetimes(reader, batch, Exit))
        for time_ns, ends, *_ in self.gaps.edges:
            time_ns = max(time_ns, self._since_ns)
            due = int(np.searchsorted(events.time_ns, time_ns, "left" if ends else "right"))
            if not self._open_gaps:
                spans += [self._spans(events[:due]), self._close(time_ns)]
                self._since_ns = time_ns
            elif ends and self._open_gaps == 1:
                spans.append(self._reopen(time_ns))
            self._open_gaps += -1 if ends else 1
            events = events[due:]
        due = int(np.searchsorted(events.time_ns, self.gaps.settled_ns))
        if not self._open_gaps:
            spans.append(self._spans(events[:due]))
        elif batch.is_last:
            spans.append(self._reopen(max(reader.end_ns, self._since_ns)))
        self._held = events[due:]
        self.closed = joined(spans)

    def open(self, until_ns: int) -> ThreadSpans:
        """The spans that have not ended, as far as they are settled."""
        if self._open_gaps or why_no_states(self._reader.meta):
            return ThreadSpans.of_rows()
        return self._close(min(self.gaps.settled_ns, until_ns))

    def open_since_ns(self) -> Array:
        """The times, up to `gaps.settled_ns`, at which a span that is yet to come can begin."""
        threads = self._threads
        is_open = (threads.exit_ns > threads.time_ns) | np.isin(threads.kind, _AWAKE)
        times_ns = np.concatenate(([self._since_ns], threads.time_ns[is_open], threads.born_ns))
        return np.asarray(times_ns[times_ns >= self._since_ns] if self._open_gaps else times_ns)

    def lasting(self) -> Array:
        """Returns the first label of each thread that can have further spans."""
        self._meet(*[empty_table("label time_ns")] * 2)
        known = self._firsts.of(self._reader.tasks.labels_now())
        is_alive = self._threads.exit_ns[known] >= self.gaps.settled_ns - _LINGERING_NS
        return union(known[is_alive], self._firsts.of(self._held.label))

    def pin(self, pins: Pins) -> None:
        tasks, held, kept = self._reader.tasks, self._held, self.lasting()
        threads = Table(**self._threads[kept], thread=kept)
        pins.labels(threads, "thread", "label", "waker")
        pins.stacks(threads, "sleep", shift=STATE_BITS)
        pins.labels(held, "label")
        pins.labels(held, "value", where=held.kind == ThreadEvent.WOKEN)
        pins.stacks(held, "value", held.kind == ThreadEvent.STACK, STATE_BITS)
        pins.stacks(held, "value", held.kind == ThreadEvent.SAMPLED)

        def restore() -> None:
            self.closed, self._firsts = ThreadSpans.of_rows(), FirstLabels(tasks)
            self._threads = self._unseen(len(tasks.labels))
            for name in self._threads:
                self._threads[name][threads.thread] = threads[name]

        pins.afterwards.append(restore)

    def _unseen(self, count: int) -> Table:
        """Returns rows that are as yet no thread's."""
        starting = {"time_ns": self._since_ns, "kind": ThreadEvent.UNSEEN, "born_ns": 0}
        return Table(**{n: np.full(count, starting.get(n, NOTHING)) for n in self._threads})

    def _meet(self, births: Table, exits: Table) -> None:
        known, tasks, first = len(self._threads), self._reader.tasks, self._firsts.of
        threads = [thread for thread, _ in tasks.labels[known:]]
        labels, new = np.arange(known, known + len(threads)), self._unseen(len(threads))
        new.tid[:] = [thread.tid for thread in threads]
        is_thread = (new.tid > 0) & (labels == first(labels))
        if self._reader.meta.scope is Scope.WORKLOAD:  # others are seen only as wakers
            is_thread &= tasks.in_workload(labels)
        new.exit_ns[is_thread] = FOREVER
        self._threads = all_threads = joined([self._threads, new])
        all_threads.label[first(labels)] = labels
        all_threads.born_ns[first(births.label)] = births.time_ns
        all_threads.exit_ns[first(exits.label)] = exits.time_ns

    def _spans(self, events: Table) -> ThreadSpans:
        """Turns events that have no coverage gap among them into spans."""
        if not len(events):
            return ThreadSpans.of_rows()
        threads = self._firsts.of(events.label)
        present = np.flatnonzero(np.bincount(threads))
        last = Table(**self._threads[_LAST][present], thread=present, sample=0 * present + NOTHING)
        own = {
            "waker": ThreadEvent.WOKEN,
            "sleep": ThreadEvent.STACK,
            "sample": ThreadEvent.SAMPLED,
        }
        values = {
            n: np.where(events.kind == kind, events.value, NOTHING) for n, kind in own.items()
        }
        rows = joined([last, Table(**events, **values, thread=threads)])
        narrow = rows.thread.astype(np.uint16) if present[-1] < 1 << 16 else rows.thread
        rows = rows[np.argsort(narrow, kind="stable")]
        places, kinds = np.arange(len(rows)), rows.kind
        is_first = np.diff(rows.thread, prepend=-1) != 0

        def latest(*wanted: ThreadEvent) -> Array:
            is_wanted = np.isin(np.arange(len(ThreadEvent)), wanted)[kinds]
            return np.maximum.accumulate(places * (is_wanted | is_first))

        kept = np.flatnonzero(is_first | self._changes_state(kinds, is_first))
        held = Table(
            cpu=rows.cpu[latest(ThreadEvent.CAME_IN, *_ON_A_CPU)],
            waker=rows.waker[latest(*_ARRIVALS, ThreadEvent.WOKEN)],
            sleep=rows.sleep[latest(*_ARRIVALS, ThreadEvent.STACK)],
        )
        ends, starts = kept[~is_first[kept]], kept[:-1][~is_first[kept[1:]]]
        spans = Table(
            start_ns=rows.time_ns[starts],
            end_ns=rows.time_ns[ends],
            **rows[["thread", "label", "sample"]][ends],
            before=kinds[starts],
            after=kinds[ends],
            next_cpu=np.where(kinds[ends] == ThreadEvent.CAME_IN, rows.cpu[ends], NOTHING),
            woken_by=rows.waker[ends],
            **held[ends - 1],
        )
        final = Table(
            **rows[["time_ns", "label", "kind"]][kept[np.roll(is_first[kept], -1)]],
            **held[np.roll(is_first, -1)],
        )
        for name in _LAST:
            self._threads[name][present] = final[name]
        return self._with_states(spans)

    def _changes_state(self, kinds: Array, is_first: Array) -> Array:
        """A thread can be woken before it has slept, and sampled just after it has left."""
        places = np.arange(len(kinds))

        def previous(counts: Array) -> Array:
            return np.roll(kinds[np.maximum.accumulate(places * (counts | is_first))], 1)

        is_switch, is_woken = kinds < ThreadEvent.WOKEN, kinds == ThreadEvent.WOKEN
        is_sampled = kinds == ThreadEvent.SAMPLED
        if is_sampled.any():
            may_run = (*_ARRIVALS, ThreadEvent.UNSEEN, ThreadEvent.SAMPLED)
            is_switch |= is_sampled & np.isin(previous(is_switch), may_run)
        may_sleep = (ThreadEvent.SLEPT, ThreadEvent.UNSEEN, ThreadEvent.BORN)
        return np.asarray(is_switch | is_woken & np.isin(previous(is_switch | is_woken), may_sleep))

    def _close(self, time_ns: int) -> ThreadSpans:
        threads = self._threads
        # A thread goes on for a moment after its exit record.
        is_alive = (threads.exit_ns > time_ns) | np.isin(
            threads.kind, (*_AWAKE, ThreadEvent.SAMPLED)
        )
        spans = self._until(time_ns, np.flatnonzero(is_alive & (threads.born_ns <= time_ns)))
        return self._with_states(spans)

    def _reopen(self, time_ns: int) -> ThreadSpans:
        """Resets every thread's state to unknown, after a coverage gap."""
        threads = self._threads
        threads.time_ns[:] = np.maximum(threads.born_ns, self._since_ns)
        threads.kind[:], threads.waker[:], threads.sleep[:] = ThreadEvent.UNSEEN, NOTHING, NOTHING
        alive = np.flatnonzero(np.minimum(threads.exit_ns, time_ns) > threads.time_ns)
        spans = self._until(time_ns, alive)
        spans.end_ns[:] = np.minimum(time_ns, threads.exit_ns[alive])
        threads.time_ns[:] = self._since_ns = time_ns
        return ThreadSpans(**spans, state=np.full(len(spans), State.UNKNOWN))

    def _until(self, time_ns: int, threads: Array) -> Table:
        last, nothing = self._threads[threads], np.full(len(threads), NOTHING)
        return Table(
            start_ns=last.time_ns,
            end_ns=np.maximum(last.time_ns, time_ns),
            thread=threads,
            before=last.kind,
            after=np.full(len(threads), ThreadEvent.END),
            next_cpu=nothing,
            woken_by=nothing,
            sample=nothing,
            **last[["label", "cpu", "waker", "sleep"]],
        )

    def _with_states(self, spans: Table) -> ThreadSpans:
        meta = self._reader.meta
        # There, a tracepoint's id for a thread is learnt only as the thread leaves a CPU.
        misses_firsts = meta.pid_namespace and not meta.has_role(Role.SWITCH_RECORDS)
        states = _rules(misses_firsts)[spans.before, spans.after]
        came_in = spans.after == ThreadEvent.CAME_IN
        # A wake-up can overtake the switch that it answers.
        states[came_in & (spans.before == ThreadEvent.SLEPT) & (spans.waker != NOTHING)] = (
            State.RUNNABLE
        )
        unseen = (spans.before == ThreadEvent.UNSEEN) & (came_in | (spans.after == ThreadEvent.END))
        unseen = np.flatnonzero(unseen)
        if len(unseen) and not misses_firsts:
            states[unseen] = self._as_scanned(spans[unseen])
        states[self._is_held(spans)] = State.UNBORN
        is_damaged = self._reader.damage.touch(spans.start_ns, spans.end_ns)
        states[is_damaged & (states != State.UNBORN)] = State.UNKNOWN
        stated, is_alive = ThreadSpans(**spans, state=states), states != State.UNBORN
        return stated if is_alive.all() else stated[is_alive]

    def _is_held(self, spans: Table) -> Array:
        """The recorder keeps a command stopped at its exec until counting is on."""
        meta, start_ns = self._reader.meta, self._reader.counting.start_ns
        if meta.starts_late or not (meta.workload and meta.workload.exact_start):
            return np.zeros(len(spans), bool)
        is_first = (spans.before == ThreadEvent.UNSEEN) & (spans.start_ns == start_ns)
        is_resumed = spans.after == (
            ThreadEvent.WOKEN if sees_wakeups(meta) else ThreadEvent.CAME_IN
        )
        is_root = self._threads.tid[spans.thread] == meta.workload.pids[0]
        return np.asarray(is_first & is_resumed & is_root)

    def _as_scanned(self, spans: Table) -> Array:
        """/proc is read after each coverage gap: whoever is not running or runnable is asleep."""
        reader = self._reader
        scans = [scan for scan in reader.meta.tasks.scans if self._since_ns <= scan.time_ns][:1]
        queues = [tids for scan in scans for tids in scan.tids.values()]
        tids = self._threads.tid[spans.thread]
        is_awake = np.isin(tids, [tid for queue in queues for tid in queue])
        is_alone = np.isin(tids, [queue[0] for queue in queues if len(queue) == 1])
        awake = np.where(is_alone, State.RUNNING, State.UNKNOWN)
        awake = np.where(spans.after == ThreadEvent.CAME_IN, State.RUNNABLE, awake)
        is_scanned = spans.end_ns >= (scans[0].end_ns if scans else FOREVER)
        was_queued = ~is_scanned & (spans.after == ThreadEvent.CAME_IN) & sees_wakeups(reader.meta)
        # As counting begins, the reading follows at once.
        is_scanned |= any(
            start_ns == self._since_ns for start_ns, _ in reader.counting.spans(FOREVER)
        )
        states = np.where(is_scanned, np.where(is_awake, awake, State.BLOCKED), State.UNKNOWN)
        return np.where(was_queued, State.RUNNABLE, states)


def _rules(misses_firsts: bool) -> Array:
    """The state between two events. Those that can't follow each other have lost one between."""
    rules = np.full((len(ThreadEvent), len(ThreadEvent)), State.UNKNOWN, np.int64)
    for before in (*_ARRIVALS, ThreadEvent.SAMPLED):
        rules[before, [*_ON_A_CPU, ThreadEvent.END]] = State.RUNNING
    for before in (ThreadEvent.PREEMPTED, ThreadEvent.WOKEN):
        rules[before, [ThreadEvent.CAME_IN, ThreadEvent.END]] = State.RUNNABLE
    rules[ThreadEvent.SLEPT, [ThreadEvent.WOKEN, ThreadEvent.CAME_IN, ThreadEvent.END]] = (
        State.BLOCKED
    )
    rules[ThreadEvent.UNSEEN, ThreadEvent.WOKEN] = State.BLOCKED
    if not misses_firsts:
        rules[ThreadEvent.UNSEEN, list(_ON_A_CPU)] = State.RUNNING
        rules[ThreadEvent.BORN, [ThreadEvent.CAME_IN, ThreadEvent.END]] = State.RUNNABLE
    rules[:, ThreadEvent.BORN] = rules[ThreadEvent.BORN, ThreadEvent.WOKEN] = State.UNBORN
    return rules
