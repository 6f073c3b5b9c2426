"""What each thread did, and who ended each of its waits, in one table for both engines."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import FOREVER, Spans
from gatorpy.analysis.timeline.thread_events import (
    NOTHING,
    STATE_BITS,
    FirstLabels,
    ThreadEvent,
    lifetimes,
    sees_wakeups,
    source_of,
)
from gatorpy.analysis.timeline.thread_states import State, StateSpans, ThreadSpans, ThreadStates
from gatorpy.analysis.timeline.ticks import all_ticks
from gatorpy.arrays.table import Array, Table, empty_table, joined, latest_at, merged
from gatorpy.formats.kernel.sideband import Exit, Fork
from gatorpy.formats.stream.ticks import NO_SYSCALL, TickFlag
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.samples import RUNNING
from gatorpy.read.stacks.kernel_frames import Source
from gatorpy.read.tasks import public_id

_AFTER_EXIT_NS = 200_000_000  # by when whoever waited for a thread's exit is running
_BRIEF_NS = 20_000_000
_TICKS = "row time_ns label thread awake_ns is_blocked stack call since_ns"


class Activity(StateSpans):
    """A thread's birth is a span of no length, which its parent ends. All but the first of these
    columns can be NOTHING."""

    thread: Array  # its first label
    waker: Array  # of a wait or a birth; see `source_of`
    woken_ns: Array  # before its end, where the waker is known only from an exit
    stack: Array
    waker_stack: Array
    call: Array  # twice the system call's number, and one more in a 32-bit task
    is_cut: Array  # its start or its end was not seen
    ends_chain: Array  # the thread may have waited in it, for who knows whom


def waker_of(reader: Reader, waker: int) -> tuple[int | None, str | None]:
    """Returns a waker's tid and name."""
    if (source := source_of(waker)) is not Source.TASK:
        return None, f"[{source.name.lower()}]" if source else None
    thread, name = reader.tasks.labels[waker]
    return public_id(thread.tid), name


class Activities:
    def __init__(self, driver: Driver, stacks: bool) -> None:
        """`stacks` says whether to fill the columns of stacks."""
        self.closed = Activity.of_rows()  # by the latest batch
        self._reader = reader = driver.reader
        self._has_stacks = stacks and reader.meta.has_wait_stacks
        self._with_wakers = stacks
        self._states: ThreadStates | None = None
        if self._has_stacks and not reader.meta.is_ptrace:
            self._states = driver.need(ThreadStates, sleeps=True, samples=False)
        elif not reader.meta.is_ptrace:
            self._states = driver.need(ThreadStates)
        self.threads = FirstLabels(reader.tasks).of
        self._parents: dict[int, int] = {}  # by thread, until its first span
        self._exits = empty_table("time_ns label pid")  # that of the process that may wait for it
        self._waker_stacks = empty_table("time_ns thread stack")
        self._last_ticks = empty_table(_TICKS)

    def why_not(self) -> str | None:
        if self._states and not self._reader.meta.sees_switches:
            return "this capture has no context switches"
        return self._states.why_not() if self._states else None

    def add(self, batch: Batch) -> None:
        reader = self._reader
        if self._states:
            spans = self._of_states(self._states, batch)
            endings = Spans(start_ns=spans.end_ns, end_ns=spans.end_ns)
        else:
            spans, endings = self._of_ticks(batch)
        if not sees_wakeups(reader.meta):
            self._follow_exits(spans, endings, batch)
        forks = [(row, one) for row, one in batch.tasks if isinstance(one, Fork) and one.pid > 0]
        rows, tids = np.array([(row, one.parent_tid) for row, one in forks], int).reshape(-1, 2).T
        born = self.threads(lifetimes(reader, batch, Fork).label)
        parents = np.where(tids > 0, reader.tasks.labels_of(tids, rows), NOTHING)
        self._parents.update(zip(born.tolist(), parents.tolist(), strict=True))
        self.closed = joined([self._births(spans), spans])

    def _births(self, spans: Activity) -> Activity:
        firsts = spans[np.isin(spans.thread, list(self._parents))] if self._parents else spans[:0]
        firsts = firsts[np.argsort(firsts.start_ns, kind="stable")]
        firsts = firsts[np.unique(firsts.thread, return_index=True)[1]]
        parents = np.array([self._parents.pop(one) for one in firsts.thread.tolist()], np.int64)
        born = firsts.replace(end_ns=firsts.start_ns, state=0 * parents + State.UNBORN)
        return activity(born[["start_ns", "end_ns", "label", "state", "thread"]], waker=parents)

    def _of_states(self, states: ThreadStates, batch: Batch) -> Activity:
        closed = states.closed
        is_blocked = closed.state == State.BLOCKED
        is_cut = (closed.before == ThreadEvent.UNSEEN) | (closed.after == ThreadEvent.END)
        spans = activity(
            closed[["start_ns", "end_ns", "label", "state", "thread"]],
            waker=np.where(is_blocked, closed.woken_by, NOTHING),
            stack=np.where(is_blocked, closed.sleep >> STATE_BITS, NOTHING),
            is_cut=is_cut,
            ends_chain=self._end_chains(closed, is_cut),
        )
        if not self._with_wakers:
            return spans
        wakeups, taken = batch.wakeups[batch.wakeups.stack_row >= 0], batch.wakers()[0]
        wakeups = wakeups[np.isin(wakeups.stack_row, taken.row)]
        new = Table(
            time_ns=wakeups.time_ns,
            thread=self.threads(self._reader.tasks.labels_of(wakeups.tid, wakeups.row)),
            stack=taken.stack[np.searchsorted(taken.row, wakeups.stack_row)],
        )
        held, some = joined([self._waker_stacks, new]), np.flatnonzero(spans.waker != NOTHING)
        found = latest_at(held.thread, held.time_ns, spans.thread[some], spans.end_ns[some])
        is_own = np.append(held.time_ns, NOTHING)[found] == spans.end_ns[some]
        spans.waker_stack[some[is_own]] = held.stack[found[is_own]]
        self._waker_stacks = held[held.time_ns >= states.gaps.settled_ns]
        return spans

    def _end_chains(self, spans: ThreadSpans, is_cut: Array) -> Array:
        """A kernel can leave out the odd switch. A chain goes on past that if the thread was awake
        on both sides of it, or if little time is in doubt."""
        ends = spans.state == State.UNKNOWN
        doubted = spans[ends]
        was_awake = np.isin(doubted.before, (ThreadEvent.PREEMPTED, ThreadEvent.WOKEN))
        was_awake &= np.isin(
            doubted.after, (ThreadEvent.FOUND, ThreadEvent.PREEMPTED, ThreadEvent.SLEPT)
        )
        was_awake &= ~self._reader.damage.touch(doubted.start_ns, doubted.end_ns)
        ends[ends] = ~was_awake & (doubted.end_ns - doubted.start_ns > _BRIEF_NS * ~is_cut[ends])
        return np.asarray(ends)

    def _of_ticks(self, batch: Batch) -> tuple[Activity, Spans]:
        """A tick says how long a thread was awake since its last, but not when. That time is put
        last, so a wait seldom ends before whatever ended it. Also returns, for each span, the times
        between which it really ended."""
        ticks, samples = all_ticks(batch), batch.samples
        stacks = np.full(len(ticks), NOTHING)
        if self._has_stacks:
            stacks[np.searchsorted(ticks.row, samples.row)] = samples.stack
        calls = 2 * ticks.syscall + (ticks.flags & TickFlag.IS_32_BIT != 0)
        new = Table(
            **ticks[["row", "time_ns", "label"]],
            thread=self.threads(ticks.label),
            awake_ns=ticks.cpu_ns + ticks.runnable_ns,
            is_blocked=(ticks.state != RUNNING) & np.isin(ticks.row, samples.row),
            stack=stacks,
            call=np.where(ticks.syscall == NO_SYSCALL, NOTHING, calls),
            since_ns=ticks.time_ns - ticks.wall_ns,
        )
        ran_ns = np.append(0 * self._last_ticks.row, ticks.cpu_ns)
        rows = Table(**merged([self._last_ticks, new]), ran_ns=ran_ns)
        rows = rows[np.argsort(rows.thread, kind="stable")]
        is_first, is_old = np.diff(rows.thread, prepend=-1) != 0, rows.row < 0
        is_last, was_blocked = np.roll(is_first, -1), np.roll(rows.is_blocked > 0, 1) & ~is_first
        before_ns = np.where(is_first, rows.since_ns, np.roll(rows.time_ns, 1))
        has_run = ~is_old & ((rows.awake_ns > 0) | (rows.is_blocked == 0))
        woken_ns = np.where(was_blocked, (rows.time_ns - rows.awake_ns).clip(before_ns), before_ns)
        # When each row's thread was last awake:
        marked = np.maximum.accumulate(np.arange(len(rows)) * (has_run | is_first))
        since_ns = np.where(has_run, rows.time_ns, rows.since_ns)[marked]
        ready_ns = np.maximum(woken_ns, rows.time_ns - rows.ran_ns)  # held, or waiting for a CPU

        def spans(places: Array, state: State, starts: Array, ends: Array, cut: bool) -> Activity:
            base = Table(start_ns=starts, end_ns=ends, **rows[["label", "thread"]][places])
            waits = rows[["stack", "call"] * (state is State.BLOCKED)][places - (not cut)]
            return activity(
                Table(**base, state=0 * places + state), **waits, is_cut=0 * places + cut
            )

        ran, woke = np.flatnonzero(has_run), np.flatnonzero(has_run & was_blocked)
        left = np.flatnonzero(is_last & (rows.is_blocked > 0) & batch.is_last)
        found = joined(
            [
                spans(woke, State.BLOCKED, since_ns[woke - 1], woken_ns[woke], False),
                spans(ran, State.RUNNABLE, woken_ns[ran], ready_ns[ran], False),
                spans(ran, State.RUNNING, ready_ns[ran], rows.time_ns[ran], False),
                spans(left, State.BLOCKED, since_ns[left], rows.time_ns[left], True),
            ]
        )
        last = rows.replace(since_ns=since_ns, row=0 * since_ns - 1)[_TICKS.split()]
        self._last_ticks = last[is_last & ~np.isin(rows.row, batch.thread_ends.row)]
        endings = Spans(start_ns=found.end_ns.copy(), end_ns=found.end_ns.copy())
        endings.start_ns[: len(woke)] = before_ns[woke]
        endings.end_ns[: len(woke)] = np.maximum(rows.time_ns[woke], woken_ns[woke])
        kept = np.flatnonzero((found.end_ns > found.start_ns) | (found.state == State.BLOCKED))
        return found[kept], endings[kept]

    def _follow_exits(self, spans: Activity, endings: Spans, batch: Batch) -> None:
        """Without wake-ups, a wait is put down to the child or the sibling that exited just before
        it ended."""
        reader, labels = self._reader, self._reader.tasks.labels
        exits = lifetimes(reader, batch, Exit)
        threads = [labels[label][0] for label in exits.label.tolist()]
        pids = [t.process.parent_pid if t.tid == t.process.pid else t.process.pid for t in threads]
        new = Table(**exits[["time_ns", "label"]], pid=np.array(pids, np.int64).clip(min=0))
        exits = joined([self._exits, new])
        settled_ns = self._states.gaps.settled_ns if self._states else batch.block.end_ns or FOREVER
        self._exits = exits[exits.time_ns >= settled_ns - 2 * _AFTER_EXIT_NS]
        if not len(exits):
            return
        some = np.flatnonzero((spans.state == State.BLOCKED) & (spans.is_cut == 0))
        waits, of_label = spans[some], np.array([one.process.pid for one, _ in labels]).clip(min=0)
        found = latest_at(exits.pid, exits.time_ns, of_label[waits.label], endings.end_ns[some])
        earliest_ns = np.maximum(waits.start_ns - 1, endings.start_ns[some] - _AFTER_EXIT_NS)
        is_cause = (found >= 0) & (exits.time_ns[found] > earliest_ns)
        is_cause &= self.threads(exits.label[found]) != waits.thread
        spans.waker[some[is_cause]] = exits.label[found[is_cause]]
        spans.woken_ns[some[is_cause]] = np.minimum(exits.time_ns[found], waits.end_ns)[is_cause]


def activity(spans: Table, **known: Array) -> Activity:
    rest = {
        name: np.full(len(spans), NOTHING) for name in ("waker", "stack", "waker_stack", "call")
    }
    rest |= {"woken_ns": spans.end_ns.copy()}
    rest |= {name: np.zeros(len(spans), bool) for name in ("is_cut", "ends_chain")}
    return Activity(**spans, **rest | known)
