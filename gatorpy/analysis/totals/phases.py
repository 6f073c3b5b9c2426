"""How often each phase began, and how long it lasted."""

from __future__ import annotations

from collections import Counter

from gatorpy.analysis.driver import Driver
from gatorpy.model.rows import Phase
from gatorpy.read.batches import Batch
from gatorpy.read.events import Mark

_MOST_NAMES = 1000
_REST = "[other marks]"


class Phases:
    def __init__(self, driver: Driver) -> None:
        self._reader = driver.reader
        self._counts: Counter[str] = Counter()
        self._lengths_ns: Counter[str] = Counter()
        self._name: str | None = None
        self._since_ns = 0

    def add(self, batch: Batch) -> None:
        for mark in batch.events_of(Mark):
            self._begin(mark.name, mark.time_ns)

    def rows(self) -> list[Phase]:
        """Returns a row for each phase, in the order of their first marks."""
        self._begin(None, max(self._since_ns, self._reader.end_ns))
        return [
            {"name": name, "count": count, "duration_s": self._lengths_ns[name] / 1e9}
            for name, count in self._counts.items()
        ]

    def _begin(self, name: str | None, time_ns: int) -> None:
        if self._name is not None:
            self._lengths_ns[self._name] += self._reader.windows.between(self._since_ns, time_ns)
        if name is not None:
            name = name if name in self._counts or len(self._counts) < _MOST_NAMES else _REST
            self._counts[name] += 1
        self._name, self._since_ns = name, time_ns
