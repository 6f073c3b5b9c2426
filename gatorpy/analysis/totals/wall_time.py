"""The wall time of many threads together, by the most active state that any of them was in."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.timeline.spans import Spans, covered_by, united
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.arrays.table import Array, union


class WallTime:
    """A span is known only when it ends, and may have begun long before. So time is kept in cells
    whose edges are the beginnings of the spans still open: each will cover whole cells."""

    def __init__(self) -> None:
        self._edges_ns: Array = np.zeros(1, np.int64)
        # For each state and edge: the time before it with a thread in that state, or a more active.
        self._covered_ns: Array = np.zeros((State.UNBORN, 1))

    def add(self, starts_ns: Array, ends_ns: Array, states: Array, open_ns: Array) -> None:
        """Adds spans, in counted time. Later spans begin at one of `open_ns`, or after them all."""
        order = np.argsort(starts_ns, kind="stable")  # which gains from each thread's order
        spans, states = Spans(start_ns=starts_ns, end_ns=ends_ns)[order], states[order]
        last_ns = int(ends_ns.max(initial=self._edges_ns[-1]))
        kept_ns, covered = union(open_ns, [0, last_ns]), []
        for state, before_ns in enumerate(self._covered_ns):
            busy = united(spans[states <= state])
            edges_ns = union(kept_ns, np.concatenate((self._edges_ns, busy.start_ns, busy.end_ns)))
            old_ns = np.diff(np.interp(edges_ns, self._edges_ns, before_ns))
            cells_ns = np.maximum(np.diff(covered_by(busy, edges_ns)), old_ns)
            covered.append(np.append(0, np.cumsum(cells_ns))[edges_ns.searchsorted(kept_ns)])
        self._edges_ns, self._covered_ns = kept_ns, np.array(covered)

    @property
    def life_ns(self) -> int:
        """The time with any thread in any state."""
        return round(float(self._covered_ns[-1, -1]))

    def split(self, length_ns: int) -> dict[str, float]:
        """Splits the wall time by state. It counts as blocked only if every thread is known to
        be."""
        running, awake, doubtful, alive = map(round, self._covered_ns[:, -1].tolist())
        return {
            "running_s": running / 1e9,
            "runnable_s": (awake - running) / 1e9,
            "blocked_s": (alive - doubtful) / 1e9,
            "unknown_s": max(0, length_ns - awake - (alive - doubtful)) / 1e9,
        }
