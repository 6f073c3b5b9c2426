"""Blocked time and wall time by stack, from the stacks that were taken at the switches."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.weights import Weighted, is_narrowed
from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.timeline.spans import own_lengths
from gatorpy.analysis.timeline.thread_events import NOTHING, STATE_BITS, ThreadEvent, sees_wakeups
from gatorpy.analysis.timeline.thread_states import State, ThreadStates
from gatorpy.analysis.totals.waits import NO_WAKEUPS
from gatorpy.arrays.table import Array, Table, empty_table, joined
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.spaces import UNSAMPLED
from gatorpy.read.stacks.kernel_frames import system_calls

_OWED = "end_ns thread label cpu sample weight"
_WORTH_A_WARNING = 0.05


class OffCpu:
    """Weighs the stacks from `record --off-cpu` by time. As with the ptrace engine, a row stands
    for time that ended at its `time_ns`, and a thread that waits for a CPU counts as running."""

    def __init__(self, driver: Driver, query: Query) -> None:
        self._reader = driver.reader
        self._query = query
        self._states = driver.need(ThreadStates, sleeps=True, samples=query.time is Time.WALL)
        self._owed = empty_table(_OWED)  # each thread's running time since its last sample
        self._unknown_ns = self._blocked_ns = self._unsampled_ns = 0

    @property
    def settled_ns(self) -> int:
        return self._states.gaps.settled_ns

    def add(self, batch: Batch) -> tuple[Weighted, Table]:
        """Returns the rows, and of those the sleeps, as `Profile.add_waits` takes them."""
        reader, closed = self._reader, self._states.closed
        spans = Table(**closed, weight=own_lengths(closed, reader.selection))
        if is_narrowed(reader, self._query):
            spans = spans[reader.selection.subject(spans.label)]
        self._unknown_ns += int(spans.weight[spans.state == State.UNKNOWN].sum())

        asleep = spans[spans.state == State.BLOCKED]
        sleeps = self._rows(asleep, asleep.sleep >> STATE_BITS, count=1)
        self._blocked_ns += int(sleeps.weight.sum())
        self._unsampled_ns += int(sleeps.weight[sleeps.count == 0].sum())
        parts = [sleeps]
        if self._query.time is Time.WALL:
            parts += self._awake(spans[spans.state <= State.RUNNABLE], batch.is_last)
        rows = Weighted(**joined(parts)[Weighted.of_rows().keys()])
        calls = system_calls(sleeps.stack, reader.stacks, reader.lookup, reader.meta.machine)
        waits = Table(**sleeps, syscall=calls, seen_ns=sleeps.weight, flags=0 * calls)
        return rows[np.argsort(rows.time_ns, kind="stable")], waits

    def settle_gone(self) -> Weighted:
        """Returns the last running time of the threads that are gone."""
        is_gone = ~np.isin(self._owed.thread, self._states.lasting())
        gone, self._owed = self._owed[is_gone], self._owed[~is_gone]
        rows = self._rows(Table(**gone, sleep=0 * gone.sample), gone.sample, count=1)
        return Weighted(**rows[Weighted.of_rows().keys()])

    def pin(self, pins: Pins) -> None:
        pins.labels(self._owed, "thread", "label")

    def warnings(self) -> list[str]:
        if not self._reader.meta.sees_switches:  # it was cut before its events were described
            return []
        found = [] if sees_wakeups(self._reader.meta) else [NO_WAKEUPS]
        if cause := self._states.why_not():
            found.append(f"blocked time may be wrong or missing: {cause}.")
        if self._unsampled_ns > _WORTH_A_WARNING * self._blocked_ns:
            found.append(
                f"{self._unsampled_ns / self._blocked_ns:.0%} of the blocked time is [unsampled]:"
                " those threads fell asleep before recording began, or while events were missed."
                " The ptrace engine can see where."
            )
        if self._unknown_ns > _WORTH_A_WARNING * self._blocked_ns:
            found.append(
                f"{self._unknown_ns / 1e9:.3f} s of threads' time is left out, since the events"
                " that would tell what they were doing were missed."
            )
        return found

    def _awake(self, spans: Table, is_last: bool) -> list[Table]:
        """A thread that was woken is still where it slept. For the rest of its time, its next
        sample stands."""
        was_woken = np.isin(spans.before, (ThreadEvent.WOKEN, ThreadEvent.SLEPT)) & (
            spans.sleep != NOTHING
        )
        woken = spans[was_woken]
        spans = joined([self._owed, spans[_OWED.split()][~was_woken]])
        spans = spans[np.argsort(spans.thread, kind="stable")]
        is_sampled = spans.sample != NOTHING
        lasts = np.flatnonzero(is_sampled | (np.diff(spans.thread, append=-1) != 0))
        weights = np.diff(np.cumsum(spans.weight)[lasts], prepend=0)
        spans = spans[lasts].replace(weight=weights)
        is_due = is_sampled[lasts] | is_last
        self._owed, spans = spans[~is_due], spans[is_due]
        stacks = np.where(self._reader.selection.times(spans.end_ns), spans.sample, NOTHING)
        return [
            self._rows(woken, woken.sleep >> STATE_BITS, count=0),
            self._rows(Table(**spans, sleep=0 * stacks), stacks, count=1),
        ]

    def _rows(self, spans: Table, stacks: Array, count: int) -> Table:
        """`stacks` is NOTHING where none was taken."""
        reader, some = self._reader, spans.weight > 0
        spans, stacks, windows = spans[some], stacks[some], reader.windows
        times_ns = spans.end_ns
        if reader.selection.filters.by_time:  # the last moment of it that is looked at
            inside_ns = windows.when(windows.counted_by(times_ns) - 1)
            times_ns = np.where(windows.hold(times_ns), times_ns, inside_ns)
        for own, places in reader.selection.by_owner(spans.label):
            times_ns[places] = own.when(own.counted_by(spans.end_ns[places]) - 1)
        is_taken = stacks != NOTHING
        if not is_taken.all():
            stacks = np.where(is_taken, stacks, reader.stacks.stand_in(UNSAMPLED))
        rows = Table(
            time_ns=times_ns,
            **spans[["cpu", "label"]],
            stack=stacks,
            event=0 * stacks,
            weight=spans.weight.astype(np.float64),
            count=is_taken * count,
            state=is_taken * (spans.sleep & (1 << STATE_BITS) - 1),
        )
        return rows[reader.selection.samples(rows)] if reader.selection.filters else rows
