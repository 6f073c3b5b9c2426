"""When each record happened, and up to when all of them have been seen."""

from __future__ import annotations

import numpy as np

from gatorpy.formats.perf_abi import Record
from gatorpy.formats.perf_data.columns import NO_TIME, Columns
from gatorpy.formats.perf_data.walk import Tool
from gatorpy.formats.records import Array


class Timeline:
    def __init__(self) -> None:
        self.first_ns: int | None = None  # of the records that have a time of their own
        self.last_ns = 0
        self.complete_ns = 0  # every older record has been seen
        self._latest_ns = 0
        self._round_ns = self._previous_round_ns = 0

    def advance(self, columns: Columns, spans_its_samples: bool = False) -> Array:
        """A time for each record. One that has none comes just after the one before it."""
        own = columns.time_ns
        is_timed = own > 0
        places = np.arange(len(own))
        anchors = np.maximum.accumulate(np.where(is_timed, places, -1))
        times = np.where(anchors >= 0, own[anchors], self._latest_ns) + places - anchors
        self._latest_ns = int(times[-1])
        is_timed &= (columns.type == Record.SAMPLE) | (not spans_its_samples)
        if is_timed.any():
            self.last_ns = max(self.last_ns, int(own[is_timed].max()))
            earliest_ns = int(own[is_timed].min())
            self.first_ns = min(self.first_ns or earliest_ns, earliest_ns)
        self._pass_rounds(np.where(own == 0, 0, times), columns.type == Tool.FINISHED_ROUND)
        return np.asarray(np.where(own == NO_TIME, times, own))

    def _pass_rounds(self, times_ns: Array, is_end: Array) -> None:
        """In each round perf drains every ring, so nothing after a round's end is older than the
        newest record of the round before."""
        firsts = np.append(0, np.flatnonzero(is_end) + 1)
        newest = np.maximum.reduceat(np.append(np.where(is_end, 0, times_ns), 0), firsts).tolist()
        newest[0] = max(newest[0], self._round_ns)
        *ended, self._round_ns = newest
        for newest_ns in filter(None, ended):
            # The lesser of two, so that one damaged time can't pass for all that follow.
            self.complete_ns = max(self.complete_ns, min(self._previous_round_ns, newest_ns))
            self._previous_round_ns = newest_ns
