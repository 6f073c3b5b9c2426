"""Follows wake-ups, forks and exits back in time, from one thread to the one that it waited for."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache, cached_property

import numpy as np

from gatorpy.analysis.timeline.activity import Activity
from gatorpy.analysis.timeline.spans import Spans
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.arrays.table import Array, Schema, groups, latest, latest_at
from gatorpy.frozen import mutable

NOBODY = 2**31 - 1  # as a thread: where a chain goes when events were missed
_RECENT = 256
# A path returns to a thread that slept for less than this share of its own sleeps, and this long.
_SLACK_SHARE, _MOST_SLACK_NS = 0.1, 100_000_000
_LOOK_NS = 1_000_000  # of sleep, between two looks for one


class Stretches(Spans):
    """Parts of paths, or the parts that are yet to be followed, back from their ends."""

    thread: Array  # NOTHING if it is yet to be chosen


class _Hops(Schema):
    """The moments at which a path passes from a thread to another, in order. At the end of a sleep
    that no thread ended, it may."""

    time_ns: Array
    thread: Array
    to: Array
    span: Array  # a place in the activity
    sleep_ns: Array  # 0 for a hop that is always taken


class _Sleeps:
    """When each thread was not known to be awake."""

    def __init__(self, spans: Activity) -> None:
        self._spans = spans
        self._known: dict[int, tuple[list[int], list[int], list[int]]] = {}

    def between(self, thread: int, start_ns: int, end_ns: int) -> int:
        return self._until(thread, end_ns) - self._until(thread, start_ns)

    def _until(self, thread: int, time_ns: int) -> int:
        if thread not in self._known:
            places = self._places.get(thread, np.zeros(0, np.intp))
            own = self._spans[["start_ns", "end_ns", "state"]][places]
            # The moment before a birth counts as a sleep that is too long for any waiter.
            own.start_ns[own.state == State.UNBORN] -= 1
            own = own[np.argsort(own.start_ns, kind="stable")]
            lengths_ns = own.end_ns - own.start_ns
            totals_ns = np.cumsum(np.where(own.state == State.UNBORN, _MOST_SLACK_NS, lengths_ns))
            self._known[thread] = own.start_ns.tolist(), own.end_ns.tolist(), totals_ns.tolist()
        starts_ns, ends_ns, totals = self._known[thread]
        last = bisect_left(starts_ns, time_ns) - 1
        return totals[last] - max(0, ends_ns[last] - time_ns) if last >= 0 else 0

    @cached_property
    def _places(self) -> dict[int, Array]:
        some = np.flatnonzero((self._spans.state >= State.BLOCKED) | self._spans.ends_chain)
        return {thread: some[own] for thread, own in groups(self._spans.thread[some])}


@mutable
class _Waiter:
    since_ns: int
    slack_ns: int  # how long it slept, from then until the path left it
    slept_ns: int  # the path's sleeps, as it left


class Waiters:
    """The threads that one path has left, and that have hardly slept since the time it has reached.

    A busy thread now and then waits a moment for a lock, which a helper holds that a timer woke.
    That leads into the helper's sleep, though the busy thread would have been no sooner without it.
    """

    def __init__(self) -> None:
        self._waiters: dict[int, _Waiter] = {}
        self._slept_ns = self._looked_ns = 0  # the path's sleeps: in all, and by the last look

    def add(self, hops: _Hops, taken: list[int]) -> None:
        if taken:
            lasts = dict(
                zip(hops.thread[taken].tolist(), hops.time_ns[taken].tolist(), strict=True)
            )
            self._waiters |= {one: _Waiter(ns, 0, self._slept_ns) for one, ns in lasts.items()}

    def go_back(self, sleeps: _Sleeps, time_ns: int) -> None:
        for thread, waiter in list(self._waiters.items()):
            waiter.slack_ns += sleeps.between(thread, time_ns, waiter.since_ns)
            waiter.since_ns = time_ns
            if waiter.slack_ns >= _MOST_SLACK_NS:
                del self._waiters[thread]

    def instead_of(self, sleeps: _Sleeps, end_ns: int, sleep_ns: int) -> int | None:
        """Returns a thread that was at work as that sleep ended, and lost little by the path's."""
        self._slept_ns += sleep_ns
        if self._slept_ns < self._looked_ns + _LOOK_NS:
            return None
        self._looked_ns = self._slept_ns
        self.go_back(sleeps, end_ns)
        fitting = [
            (one.slack_ns, thread)
            for thread, one in self._waiters.items()
            if one.slack_ns < _SLACK_SHARE * (self._slept_ns - one.slept_ns)
            and not sleeps.between(thread, end_ns - 1, end_ns)
        ]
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
    spans: Activity, wakers: Array, ends: Stretches, waiters: list[Waiters]
) -> tuple[Stretches, Array, Array]:
    """Follows each of `ends` back to its start. `wakers` has the thread that ended each span, or
    NOTHING where the chain stays with the thread that waited. Returns the paths one after another,
    each from its end; the span that each hop followed, or NOTHING; and how many hops each took."""
    hops, sleeps = _hops_of(spans, wakers), _Sleeps(spans)
    places = np.arange(len(hops))
    earlier = latest(hops.thread, places, hops.to, places - 1).tolist()
    firsts = latest_at(hops.thread, hops.time_ns, ends.thread, ends.end_ns).tolist()
    floors = hops.time_ns.searchsorted(ends.start_ns, "right").tolist()
    sleeps_ns, by_thread = hops.sleep_ns.tolist(), cache(lambda: dict(groups(hops.thread)))
    taken, edges = list[int](), [0]
    returns: dict[int, int] = {}  # by place in `taken`
    for place, floor, start_ns, left in zip(
        firsts, floors, ends.start_ns.tolist(), waiters, strict=True
    ):
        noted = len(taken)
        while place >= floor:
            if not sleeps_ns[place]:
                taken.append(place)
                place = earlier[place]
                continue
            left.add(hops, taken[noted:])
            time_ns = int(hops.time_ns[place])
            if (thread := left.instead_of(sleeps, time_ns, sleeps_ns[place])) is None:
                place = earlier[place]
            else:
                returns[len(taken)] = thread
                taken.append(place)
                own = by_thread().get(thread, places[:0])
                place = int(own[at - 1]) if (at := own.searchsorted(place)) else -1
            noted = len(taken)
        left.add(hops, taken[noted:])
        left.go_back(sleeps, start_ns)
        edges.append(len(taken))
    path = hops[np.array(taken, np.int64)]
    path.to[list(returns)], path.span[list(returns)] = list(returns.values()), NOTHING
    stretches = Stretches(
        start_ns=np.insert(path.time_ns, edges[1:], ends.start_ns),
        end_ns=np.insert(path.time_ns, edges[:-1], ends.end_ns),
        thread=np.insert(path.to, edges[:-1], ends.thread),
    )
    return stretches, path.span, np.diff(edges)


def _hops_of(spans: Activity, wakers: Array) -> _Hops:
    is_followed = spans.ends_chain | (wakers >= 0) & (wakers != spans.thread)
    sleeps_ns = (spans.end_ns - spans.start_ns) * (~is_followed & (spans.state == State.BLOCKED))
    some = np.flatnonzero(is_followed | (sleeps_ns > 0))
    is_unknown, threads = spans.ends_chain[some], spans.thread[some]
    hops = _Hops(
        time_ns=np.where(is_unknown, spans.start_ns[some] + 1, spans.woken_ns[some]),
        thread=threads,
        to=np.where(is_unknown, NOBODY, np.where(is_followed[some], wakers[some], threads)),
        span=some,
        sleep_ns=sleeps_ns[some],
    )
    return hops[np.argsort(hops.time_ns, kind="stable")]
