"""Takes the wraps out of an energy counter."""

from __future__ import annotations

import math
from collections import deque

from gatorpy.linux.sensors.sensor import Sensor

_MOST_WATTS = 10_000  # a "wrap" that would mean more than this is a reset, and a rise is rubbish
_MOST_TIMES_USUAL = 1000  # so is a rise this much steeper than the recent ones
_DOUBTS = 3  # bad readings in a row that are taken for a glitch
_BRIDGE_NS = 500_000_000  # the recent power stands in for no longer, or for a few usual steps
_USUAL_STEPS = 4
_BURST_NS = 10_000_000  # a meter's lines can arrive together
_GATHERING_NS = 1_000_000_000


class Odometer:
    """Where the counter's range is not stated, a fall is worked out from its recent pace."""

    def __init__(self, sensor: Sensor) -> None:
        self.guesses = 0  # falls whose energy is that of the readings before them
        self._scale, self._stated_range = sensor.scale, sensor.wraps_at
        self._total = self._top = 0.0
        self._last: tuple[int, float] | None = None  # when it last changed, and to what
        self._steps: deque[tuple[int, float]] = deque(maxlen=_USUAL_STEPS)
        self._before_fall: tuple[float, float] | None = None  # the counter and the total
        self._since_fall = self._spikes = 0  # readings

    def add(self, time_ns: int, value: float) -> float | None:
        """The joules so far. None where some are lost, after which they restart from 0."""
        if self._last is None:
            self._total = value
            self._last, self._top = (time_ns, value), value
        since_ns, last = self._last
        if value == last:
            return self._total * self._scale
        self._since_fall += 1
        before_fall = self._before_fall if self._since_fall <= _DOUBTS else None
        elapsed_ns = max(1, time_ns - since_ns)
        step: float | None = value - last
        if value < last:
            step = self._fall(last, value, elapsed_ns)
            if not before_fall or last > before_fall[0]:
                self._before_fall, self._since_fall = (last, 0 if step is None else self._total), 0
        elif before_fall and self._was_glitch(before_fall[0], last, value, elapsed_ns):
            step = max(0, before_fall[1] + value - before_fall[0] - self._total)
            self._before_fall = None
            step = None if self._is_spike(step, elapsed_ns * _DOUBTS) else step
        elif self._is_spike(value - last, elapsed_ns):
            self._spikes += 1
            if self._spikes <= _DOUBTS:
                return self._total * self._scale
            step = None  # it has stayed there, and what it passed over is not energy
            self._steps.clear()
        else:
            self._steps.append((elapsed_ns, value - last))
        self._last, self._spikes = (time_ns, value), 0
        self._top = max(self._top, value)
        self._total = 0 if step is None else self._total + step
        return None if step is None else self._total * self._scale

    def _is_spike(self, step: float, elapsed_ns: int) -> bool:
        # A first step can be all that a coarse counter had gathered before it was read.
        least_ns = _BURST_NS if self._steps else _GATHERING_NS
        watts = step * self._scale / max(elapsed_ns, least_ns) * 1e9
        expected = self._expected(max(elapsed_ns, _BURST_NS)) if len(self._steps) > 1 else None
        return watts > _MOST_WATTS or bool(expected and step > _MOST_TIMES_USUAL * expected)

    def _expected(self, elapsed_ns: int) -> float | None:
        length_ns, risen = map(sum, zip((0, 0.0), *self._steps, strict=True))
        is_recent = elapsed_ns <= max(_BRIDGE_NS, length_ns)
        return risen * elapsed_ns / length_ns if length_ns and is_recent else None

    def _was_glitch(self, before: float, fallen: float, value: float, elapsed_ns: int) -> bool:
        """Whether it is back where it was, as after a reading of a half-written file."""
        expected = self._expected(elapsed_ns) or 0
        if_glitch, if_real = value - before - 2 * expected, value - fallen - expected
        return value >= before and abs(if_glitch) < abs(if_real)

    def _fall(self, last: float, value: float, elapsed_ns: int) -> float | None:
        if self._stated_range:
            step = self._stated_range - last + value
            watts = step * self._scale / elapsed_ns * 1e9
            return step if step >= 0 and watts < _MOST_WATTS else None
        expected = self._expected(elapsed_ns)
        for wraps_at in _round_numbers_above(self._top):
            step = wraps_at - last + value
            if expected is None:
                tolerance = wraps_at / 100
            else:
                tolerance = max(expected / 4, min(wraps_at / 100, 10 * expected))
            if step >= 0 and abs(step - (expected or 0)) <= tolerance:
                return step
        # Whether it wrapped or was reset, it has since risen from 0 to `value`.
        if expected is None or not 0 <= value <= 10 * expected:
            return None
        self.guesses += 1
        least = self._top - last + value  # if it wrapped
        return max(expected, least if least <= 10 * expected else value)


def _round_numbers_above(top: float) -> list[float]:
    """The nearest first."""
    if top <= 0:
        return []
    decade = 10.0 ** math.floor(math.log10(top))
    return sorted((2.0 ** math.floor(math.log2(top) + 1), decade * math.floor(top / decade + 1)))
