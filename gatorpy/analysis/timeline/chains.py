"""Follows wake-ups, forks and exits back in time, from one thread to the one that it waited for."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.timeline.activity import Activity
from gatorpy.analysis.timeline.spans import Spans
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.arrays.table import Array, Schema, latest, latest_at

NOBODY = 2**31 - 1  # as a thread: where a chain goes when events were missed
_RECENT = 256


class Stretches(Spans):
    """Parts of paths, or the parts that are yet to be followed, back from their ends."""

    thread: Array  # NOTHING if it is yet to be chosen


class Hops(Schema):
    """The moments at which a path passes from a thread to another, in order."""

    time_ns: Array
    thread: Array
    to: Array
    span: Array  # a place in the activity


def hops_of(spans: Activity, wakers: Array) -> Hops:
    """`wakers` has the thread that ended each span, or NOTHING where the chain stays with the
    thread that waited."""
    some = np.flatnonzero(spans.ends_chain | (wakers >= 0) & (wakers != spans.thread))
    is_unknown = spans.ends_chain[some]
    hops = Hops(
        time_ns=np.where(is_unknown, spans.start_ns[some] + 1, spans.woken_ns[some]),
        thread=spans.thread[some],
        to=np.where(is_unknown, NOBODY, wakers[some]),
        span=some,
    )
    return hops[np.argsort(hops.time_ns, kind="stable")]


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


def follow(hops: Hops, ends: Stretches) -> tuple[Stretches, Array, Array]:
    """Follows each of `ends` back to its start. Returns the paths one after another, each from its
    end; the hops that they took; and how many each took."""
    places = np.arange(len(hops))
    earlier = latest(hops.thread, places, hops.to, places - 1).tolist()
    firsts = latest_at(hops.thread, hops.time_ns, ends.thread, ends.end_ns).tolist()
    floors = hops.time_ns.searchsorted(ends.start_ns, "right").tolist()
    taken, edges = [], [0]
    for place, floor in zip(firsts, floors, strict=True):
        while place >= floor:
            taken.append(place)
            place = earlier[place]
        edges.append(len(taken))
    path = hops[np.array(taken, np.int64)]
    stretches = Stretches(
        start_ns=np.insert(path.time_ns, edges[1:], ends.start_ns),
        end_ns=np.insert(path.time_ns, edges[:-1], ends.end_ns),
        thread=np.insert(path.to, edges[:-1], ends.thread),
    )
    return stretches, path.span, np.diff(edges)
