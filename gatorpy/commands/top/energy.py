"""Each thread's energy in a sliding window. It is known some seconds after the rest."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.query import Query
from gatorpy.analysis.timeline.spans import FOREVER
from gatorpy.arrays.table import groups
from gatorpy.commands.top.picture import Interval
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins

_LONGEST_LAG_NS = 10 * 10**9


class ThreadEnergy:
    def __init__(self, timeline: Driver, query: Query, interval_ns: int, count: int) -> None:
        # The window's, and those before it that may still be given energy.
        self.intervals: deque[Interval] = deque()
        self._most_kept = count + _LONGEST_LAG_NS // interval_ns + 1
        self._timeline, self._query, self._count = timeline, query, count
        self._driver: Driver | None = None
        self._since_ns = self._settled_ns = self._seen_ns = 0

    def add(self, batch: Batch, is_wanted: bool) -> None:
        reader = self._timeline.reader
        if is_wanted and reader.meta.sensors.total and not self._driver:
            self._driver, self._since_ns = Driver(reader, self._timeline), self._seen_ns
            self._ledger = self._driver.need(Ledger, self._query)
        self._seen_ns = reader.end_ns
        if self._driver:
            self._driver.add(batch)
            self._settled_ns = FOREVER if batch.is_last else self._ledger.settled_ns

    def keep(self, interval: Interval) -> None:
        self.intervals.append(interval)
        while len(self.intervals) > (self._most_kept if self._driver else self._count):
            self.intervals.popleft()

    def give(self, interval: Interval) -> None:
        """Gives an interval its part of what the latest batch shared out."""
        labels = self._timeline.reader.tasks.labels
        for shares in self._ledger.shares if self._driver else ():
            own = shares[(shares.time_ns >= interval.start_ns) & (shares.time_ns < interval.end_ns)]
            for label, places in groups(own.label):
                interval.thread_j[labels[label][0]] += float(np.sum(own.weight[places]))

    def pin(self, pins: Pins) -> None:
        if self._driver:
            self._driver.pin(pins)

    def cgroup_watts(self, end_ns: int) -> dict[str | None, float] | None:
        """Returns the means of the latest window whose energy has all been shared out."""
        whole = (one for one in self.intervals if one.start_ns >= self._since_ns)
        window = [one for one in whole if min(one.end_ns, end_ns) <= self._settled_ns]
        window = window[-self._count :]
        if not (metered_s := sum(one.metered_ns for one in window) / 1e9):
            return None
        watts: dict[str | None, float] = defaultdict(float)
        for thread, joules in (pair for one in window for pair in one.thread_j.items()):
            watts[thread.process.cgroup] += joules / metered_s
        return watts
