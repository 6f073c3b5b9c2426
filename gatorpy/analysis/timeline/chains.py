"""Follows wake-ups, forks and exits back in time, from one thread to the one that it waited for."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gatorpy.analysis.timeline.activity import Activity
from gatorpy.analysis.timeline.spans import FOREVER, Spans
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.arrays.table import Array, Schema

NOBODY = 2**31 - 1  # as a thread: where a chain goes when events were missed
_RECENT = 256
_SLEEP_PER_WAIT = 10  # a path goes over to a thread that waited this much less than it has slept
_LOOK_NS = 1_000_000  # of sleep, between two looks for one
_MOST_DUE_NS = 1_000_000_000  # a look drops those that need this much more


class Stretches(Spans):
    """Parts of paths, or the parts that are yet to be followed, back from their ends."""

    thread: Array  # NOTHING if it is yet to be chosen


class _Hops(Schema):
    """The ends of waits, in order. At each, a path passes from a thread to another; or to the same
    one, after a sleep that no thread ended."""

    time_ns: Array
    thread: Array
    to: Array
    wait_ns: Array  # FOREVER before a birth, or where events were missed
    span: Array  # a place in the activity


class Walk:
    """One path, as far back as it has got, and the threads that could have been on it instead.

    A busy thread now and then waits a moment for a helper that a timer woke, as for its lock. That
    leads into the helper's sleeps, without which the busy thread would hardly have been sooner.
    """

    def __init__(self) -> None:
        self._slept_ns = self._looked_ns = 0  # the path's sleeps: in all, and by the last look
        self._others: dict[int, int] = {}  # how long they must be for it to go over to each thread

    def through(
        self, hops: Iterable[tuple[int, ...]], thread: int, taken: list[int], goes_to: list[int]
    ) -> None:
        """Goes back through hops, each a place, two threads and a wait. Adds the places of those
        that it takes, and the thread that each leads to."""
        others = self._others
        for place, waiter, to, wait_ns in hops:
            if waiter == thread != to:
                due_ns, thread = self._slept_ns, to
                taken.append(place)
                goes_to.append(thread)
            elif waiter == thread:
                if (other := self._after_sleep(thread, wait_ns)) is not None:
                    others.pop(thread, None)
                    taken.append(place)
                    goes_to.append(thread := other)
                continue
            elif waiter in others:
                due_ns = others[waiter]
                # Work can pass from thread to thread, as a goroutine does.
                if to not in (thread, waiter, NOBODY):
                    others[to] = min(due_ns, others.get(to, due_ns))
            else:
                continue
            others[waiter] = due_ns + _SLEEP_PER_WAIT * wait_ns

    def _after_sleep(self, thread: int, sleep_ns: int) -> int | None:
        """Returns a thread that has waited little, for all that the path has slept."""
        self._slept_ns += sleep_ns
        if self._slept_ns < self._looked_ns + _LOOK_NS:
            return None
        self._looked_ns, fitting = self._slept_ns, []
        for other, due_ns in list(self._others.items()):
            if due_ns > self._slept_ns + _MOST_DUE_NS:
                del self._others[other]
            elif due_ns < self._slept_ns and other != thread:
                fitting.append((due_ns, other))
        return min(fitting)[1] if fitting else None


def last_awake(spans: Activity, times_ns: Array) -> Array:
    """Returns a thread that was awake at each time; or else the last to fall asleep, or to exit;
    or NOTHING."""
    spans = spans[np.lexsort((-spans.thread, spans.start_ns))]
    awake, asleep = spans[spans.state <= State.RUNNABLE], spans[spans.state == State.BLOCKED]
    is_record = awake.end_ns > np.append(0, np.maximum.accumulate(awake.end_ns))[:-1]
    lasting = np.append(np.maximum.accumulate(np.arange(len(awake)) * is_record), -1)
    best = lasting[awake.start_ns.searchsorted(times_ns) - 1]
    found: Array = np.append(awake.thread, NOTHING)[best]
    for place in np.flatnonzero(np.append(awake.end_ns, 0)[best] < times_ns).tolist():
        last = int(asleep.start_ns.searchsorted(times_ns[place]))
        for first in (max(0, last - _RECENT), 0):
            if len(still := np.flatnonzero(asleep.end_ns[first:last] >= times_ns[place])):
                found[place] = asleep.thread[first + still[-1]]
                break
    return found


def follow(
    spans: Activity, wakers: Array, ends: Stretches, walks: list[Walk]
) -> tuple[Stretches, Array, Array]:
    """Follows each of `ends` back to its start. `wakers` has the thread that ended each span, or
    NOTHING where the chain stays with the thread that waited. Returns the paths one after another,
    each from its end; the span that each hop followed, or NOTHING; and how many hops each took."""
    hops = _hops_of(spans, wakers)
    columns = range(len(hops)), hops.thread.tolist(), hops.to.tolist(), hops.wait_ns.tolist()
    bounds = hops.time_ns.searchsorted([ends.start_ns, ends.end_ns], "right").tolist()
    taken, goes_to, edges = list[int](), list[int](), [0]
    for walk, thread, first, end in zip(walks, ends.thread.tolist(), *bounds, strict=True):
        own = zip(*(reversed(column[first:end]) for column in columns), strict=True)
        walk.through(own, thread, taken, goes_to)
        edges.append(len(taken))
    path = hops[np.array(taken, np.int64)]
    stretches = Stretches(
        start_ns=np.insert(path.time_ns, edges[1:], ends.start_ns),
        end_ns=np.insert(path.time_ns, edges[:-1], ends.end_ns),
        thread=np.insert(np.array(goes_to, np.int64), edges[:-1], ends.thread),
    )
    return stretches, np.where(path.to == path.thread, NOTHING, path.span), np.diff(edges)


def _hops_of(spans: Activity, wakers: Array) -> _Hops:
    some = np.flatnonzero(spans.ends_chain | (wakers >= 0) | (spans.state == State.BLOCKED))
    waits = spans[["start_ns", "woken_ns", "thread", "state", "ends_chain"]][some]
    is_unknown = waits.ends_chain
    hops = _Hops(
        time_ns=np.where(is_unknown, waits.start_ns + 1, waits.woken_ns),
        thread=waits.thread,
        to=np.where(is_unknown, NOBODY, np.where(wakers[some] >= 0, wakers[some], waits.thread)),
        wait_ns=np.where(waits.state == State.BLOCKED, waits.woken_ns - waits.start_ns, FOREVER),
        span=some,
    )
    return hops[np.argsort(hops.time_ns, kind="stable")]
