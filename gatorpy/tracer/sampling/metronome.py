"""When each tick is due. Deadlines are absolute, so that one late tick delays no other."""

from __future__ import annotations

import random

NEVER = 1 << 63
_EARLIEST, _LATEST = -1.5, 0.5  # of a random tick, in intervals from its regular time


class Metronome:
    def __init__(self, rate_hz: float, randomize: bool) -> None:
        self.due_ns = NEVER
        self.ticks = 0
        self.missed = 0
        self._interval_ns = 1e9 / rate_hz if rate_hz else 0.0
        self._randomize = randomize
        self._start_ns = 0
        self._slot = 0  # each interval has one tick
        self._skipped = 0  # slots, to reach that one
        self._offset = 0.0  # of the tick from its interval's end, in intervals

    def start(self, time_ns: int) -> None:
        self._start_ns, self._slot = time_ns, 0
        if self._interval_ns:
            self._advance(time_ns)

    def stop(self, time_ns: int) -> None:
        if self.due_ns != NEVER:
            # The next tick may be overdue, or have been put off past ticks that are not yet due.
            self.missed += max(-self._skipped, self._slots_by(time_ns) - self._slot + 1)
        self.due_ns = NEVER

    def beat(self, earliest_ns: int, was_taken: bool = True) -> None:
        """Moves on to the next tick, which must not come before `earliest_ns`."""
        self.ticks += was_taken
        self.missed += not was_taken
        self._advance(earliest_ns)

    def _advance(self, earliest_ns: int) -> None:
        if self._randomize:
            self._offset = _wander(self._offset)
        slot = max(self._slot + 1, self._slots_by(earliest_ns))
        self._skipped = slot - self._slot - 1
        self.missed += self._skipped
        self._slot = slot
        due_ns = self._start_ns + round((slot + self._offset) * self._interval_ns)
        self.due_ns = max(due_ns, earliest_ns)

    def _slots_by(self, time_ns: int) -> int:
        return int((time_ns - self._start_ns) / self._interval_ns - self._offset)


def _wander(offset: float) -> float:
    """Takes a step of a bounded random walk. A sample weighs the time since the one before, so
    offsets that were drawn afresh would favour the late part of work that has the ticks' period."""
    offset += random.uniform(-0.5, 0.5)
    return max(min(offset, 2 * _LATEST - offset), 2 * _EARLIEST - offset)
