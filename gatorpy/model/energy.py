"""Turns a sensor's readings into power over time. Every figure in joules comes from here."""

from __future__ import annotations

from typing import NamedTuple

_JUMP_NS = 50_000_000


class PowerSpan(NamedTuple):
    start_ns: int
    end_ns: int
    watts: float | None  # the mean; None where readings failed


class Integrator:
    """Power runs straight from one reading to the next. An energy counter's rise is spread evenly
    over the time since it last rose, since many counters are updated less often than they are read.
    """

    def __init__(self, is_counter: bool) -> None:
        self.readings = self.failures = 0
        self.first: float | None = None  # of the readings that did not fail
        self.has_moved = self.was_negative = False
        self._is_counter = is_counter
        self.heard_ns = -1
        self._last: tuple[int, float | None] | None = None

    def add(
        self, time_ns: int, value: float | None, counted: tuple[int, int] | None
    ) -> PowerSpan | None:
        """Returns the span that this reading ends, if any. `counted` has the first and the latest
        moment of counting. Before that, a counter that stands still delays its span's start."""
        heard_ns, self.heard_ns = self.heard_ns, time_ns
        if value is not None and value < 0 and not self._is_counter:
            value, self.was_negative = None, True  # no machine makes power
        self.failures += value is None
        if value is not None:
            self.readings += 1
            self.first = value if self.first is None else self.first
            self.has_moved |= value != self.first
        since_ns, before = self._last or (-1, None)
        # A counter's next reading covers one that failed.
        is_stale = self._is_counter and (value is None or (counted and value == before))
        if is_stale or time_ns <= since_ns:
            return None
        # A counter that stood still, and jumps just as counting ends, tells of the time before.
        is_jump = self._is_counter and since_ns < heard_ns and time_ns - heard_ns < _JUMP_NS
        if is_jump and counted and heard_ns < counted[1] < time_ns:
            since_ns, time_ns = max(since_ns, counted[0]) if since_ns >= 0 else -1, counted[1]
        self._last = time_ns, value
        if value is None or before is None:
            return PowerSpan(since_ns, time_ns, None) if since_ns >= 0 else None
        rate = (value - before) / (time_ns - since_ns) * 1e9
        watts = rate if self._is_counter else (value + before) / 2
        return PowerSpan(since_ns, time_ns, watts if watts >= 0 else None)
