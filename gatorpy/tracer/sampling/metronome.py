"""When each tick is due. Deadlines are absolute, so that one late tick delays no other."""

from __future__ import annotations

import random

NEVER = 1 << 63


class Metronome:
    def __init__(self, rate_hz: float, randomize: bool) -> None:
        self.due_ns = NEVER
        self.ticks = 0
        self.missed = 0
        self._interval_ns = 1e9 / rate_hz if rate_hz else 0.0
        self._randomize = randomize
        self._start_ns = 0
        self._slot = 0  # each interval has one tick: at its end, or anywhere in it

    def start(self, time_ns: int) -> None:
        self._start_ns, self._slot = time_ns, 0
        if self._interval_ns:
            self._advance(time_ns)

    def stop(self, time_ns: int) -> None:
        if self.due_ns != NEVER:
            self.missed += max(0, self._slots_by(time_ns) - self._slot)
        self.due_ns = NEVER

    def beat(self, earliest_ns: int, was_taken: bool = True) -> None:
        """Moves on to the next tick, which must not come before `earliest_ns`."""
        self.ticks += was_taken
        self.missed += not was_taken
        self._advance(earliest_ns)

    def _advance(self, earliest_ns: int) -> None:
        slot = max(self._slot + 1, self._slots_by(earliest_ns))
        self.missed += slot - self._slot - 1
        self._slot = slot
        phase = slot - random.random() if self._randomize else slot
        self.due_ns = max(self._start_ns + round(phase * self._interval_ns), earliest_ns)

    def _slots_by(self, time_ns: int) -> int:
        return int((time_ns - self._start_ns) / self._interval_ns)
