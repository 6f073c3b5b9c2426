"""`stat`'s energy: readings folded, as they come, into the stretches that were counted."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from gatorpy.linux.sensors.sensor import ENERGY

_OPEN = 2**63
_JUMP_NS = 50_000_000


@dataclass
class Energy:
    """That of one interval or run. It is whole once readings have passed its end."""

    joules: float = 0.0
    measured_ns: int = 0
    counted_ns: int = 0
    end_ns: int = _OPEN

    def __add__(self, other: Energy) -> Energy:
        return Energy(
            self.joules + other.joules,
            self.measured_ns + other.measured_ns,
            self.counted_ns + other.counted_ns,
        )


@dataclass
class _Stretch:
    start_ns: int
    energy: Energy
    end_ns: int = _OPEN


class Account:
    """By the same rules as a report: power runs straight from one reading to the next, and a
    counter's next reading covers one that failed."""

    def __init__(self, quantity: str) -> None:
        self.first: float | None = None
        self.has_moved = self.was_negative = False
        self.heard_ns = 0
        self.longest_step_ns = 0  # that a counter stood still for, before it rose
        self._stuck: list[tuple[Energy, int]] = []  # the time since it last rose, and whose it is
        self._is_counter = quantity == ENERGY
        self._energy = Energy()
        self._stretches: deque[_Stretch] = deque()
        self._is_on = False
        self._was_still = True
        self._last: tuple[int, float] | None = None

    def switch(self, is_on: bool, time_ns: int) -> None:
        if is_on:
            self._stretches.append(_Stretch(time_ns, self._energy))
        else:
            self._stretches[-1].end_ns = time_ns
            self._energy.counted_ns += time_ns - self._stretches[-1].start_ns
        self._is_on = is_on

    def cut(self, time_ns: int) -> Energy:
        """Ends an interval, and begins the next."""
        if was_on := self._is_on:
            self.switch(False, time_ns)
        ended, self._energy = self._energy, Energy()
        ended.end_ns = time_ns
        if was_on:
            self.switch(True, time_ns)
        return ended

    def add(self, time_ns: int, value: float | None) -> None:
        self.heard_ns = time_ns
        if value is not None and value < 0 and not self._is_counter:
            value, self.was_negative = None, True
        if value is None:
            self._last = self._last if self._is_counter else None
            return
        self.first = value if self.first is None else self.first
        self.has_moved |= value != self.first
        if self._last:
            since_ns, last = self._last
            mean_j = (value + last) / 2 * (time_ns - since_ns) / 1e9
            joules = value - last if self._is_counter else mean_j
            if joules >= 0:
                self._share(since_ns, time_ns, joules)
        self._last = (time_ns, value)
        while self._stretches and self._stretches[0].end_ns <= time_ns:
            self._stretches.popleft()

    def close(self) -> None:
        """A counter has told nothing of the time since it last rose."""
        for energy, length_ns in self._stuck if self.has_moved else ():
            energy.measured_ns -= length_ns
        self._stuck = []

    def _share(self, start_ns: int, end_ns: int, joules: float) -> None:
        # A counter that stood still and then jumped tells of the time before, not of this moment,
        # so none of the jump belongs past the end of counting.
        is_jump = self._is_counter and self._was_still and end_ns - start_ns < _JUMP_NS
        self._was_still = not joules
        if joules:
            self.longest_step_ns = max(self.longest_step_ns, sum(ns for _, ns in self._stuck))
            self._stuck = []
        for stretch in self._stretches:
            if (shared_ns := min(end_ns, stretch.end_ns) - max(start_ns, stretch.start_ns)) > 0:
                stretch.energy.measured_ns += shared_ns
                if self._is_counter and self._was_still:
                    is_same = self._stuck and self._stuck[-1][0] is stretch.energy
                    earlier_ns = self._stuck.pop()[1] if is_same else 0
                    self._stuck.append((stretch.energy, earlier_ns + shared_ns))
                stretch.energy.joules += joules * (
                    1 if is_jump else shared_ns / (end_ns - start_ns)
                )
                joules = 0 if is_jump else joules
