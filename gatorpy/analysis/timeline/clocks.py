"""From the capture's clock to the boot clock and the wall clock."""

from __future__ import annotations

from array import array
from typing import TypeVar

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Spans, inside
from gatorpy.arrays.table import Array
from gatorpy.read.batches import Batch
from gatorpy.read.events import ClockReading, Suspend
from gatorpy.read.windows import Windows

_S = TypeVar("_S", bound=Spans)


class Clocks:
    """The boot clock is followed through suspends but not through NTP's slewing, so that every
    length stays the report's. The wall clock is followed from each reading to the next."""

    def __init__(self, driver: Driver) -> None:
        self._wall_since_ns, self._wall_ahead_ns = array("q"), array("q")
        self._boot_ahead_ns: int | None = None
        self._suspends: list[tuple[int, int]] = []  # when each was noticed, and its length
        self._awake = Windows()
        self._awake.switch(True, 0)
        self._converted_ns = 0

    def add(self, batch: Batch) -> None:
        for event in batch.events:
            if isinstance(event, ClockReading):
                self._wall_since_ns.append(event.time_ns)
                self._wall_ahead_ns.append(event.realtime_ns - event.time_ns)
                if self._boot_ahead_ns is None:
                    self._boot_ahead_ns = event.boottime_ns - event.time_ns
            elif isinstance(event, Suspend):
                time_ns = max(event.time_ns, self._converted_ns + 1)
                self._suspends.append((time_ns, event.duration_ns))
                self._awake.switch(False, time_ns)
                self._awake.switch(True, time_ns)

    def wall(self, times_ns: Array) -> Array | None:
        """Nanoseconds since 1970, or None if the capture doesn't tell."""
        if not self._wall_since_ns:
            return None
        since_ns = np.frombuffer(self._wall_since_ns, np.int64)
        reading = (np.searchsorted(since_ns, times_ns, side="right") - 1).clip(min=0)
        return np.asarray(times_ns + np.frombuffer(self._wall_ahead_ns, np.int64)[reading])

    def boot(self, times_ns: Array) -> Array:
        """The times as they are, if the capture doesn't tell."""
        if len(times_ns):  # what has been given out must stay true
            self._boot_ahead_ns = self._boot_ahead_ns or 0
            self._converted_ns = max(self._converted_ns, int(times_ns.max()))
        since_ns, lengths_ns = np.array([(0, 0), *self._suspends], np.int64).T
        passed = (np.searchsorted(since_ns, times_ns, side="right") - 1).clip(min=0)
        ahead_ns = (self._boot_ahead_ns or 0) + np.cumsum(lengths_ns)[passed]
        return np.asarray((times_ns + ahead_ns).clip(min=0))  # only a wrong reading goes below

    def boot_spans(self, spans: _S) -> _S:
        """Converts spans to the boot clock, and splits any that crosses a suspend."""
        spans = inside(spans, self._awake) if self._suspends else spans
        return spans.replace(
            start_ns=self.boot(spans.start_ns), end_ns=self.boot(spans.end_ns - 1) + 1
        )
