"""The readings of some sensors, made on a thread and taken from another."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Sequence

from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.sensor import ENERGY, Sensor

Row = tuple[int, list[float | None]]  # a time, and a value for each sensor
_MOST_WATTS = 10_000  # a "wrap" that would mean more than this is a reset, and a rise is rubbish
_MOST_TIMES_USUAL = 1000  # so is a rise this much steeper than the recent ones
_DOUBTS = 3  # bad readings in a row that are taken for a glitch
_BRIDGE_NS = 500_000_000  # the recent power stands in for no longer, or for a few usual steps
_USUAL_STEPS = 4
_BURST_NS = 10_000_000  # a meter's lines can arrive together
_GATHERING_NS = 1_000_000_000


class Odometer:
    """Unwraps an energy counter. If its range is not stated, a wrap is inferred from its rate."""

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


class Feed:
    """A subclass's `run` calls `add`."""

    def __init__(self, sensors: Sequence[Sensor], rate_hz: float | None) -> None:
        self.sensors = sensors
        self.rate_hz = rate_hz
        self.problem: str | None = None  # why the last failed reading did
        self.bell_path: str | None = None  # where another process can ask for a reading
        self.has_read = False
        self.has_ended = False
        self.asked_ns = 0  # when the latest reading was begun
        self.patience_ns = 0  # after which the next is overdue
        self.wait_s = 0.25  # what a reading is worth at the start or end of a run
        self.odometers = [Odometer(s) if s.quantity == ENERGY else None for s in sensors]
        self._has_started = False
        self._rows: list[Row] = []
        self._heard_ns = self._last_ns = now_ns()
        self._lock = threading.Lock()

    def start(self) -> None:
        """Starts the readings. Further calls do nothing."""
        if self._has_started:
            return
        self._has_started, self._heard_ns = True, now_ns()
        try:
            # A daemon, since a read that hangs can't be called off.
            threading.Thread(target=self.run, name="gatorpy-sensor", daemon=True).start()
        except RuntimeError as failure:
            self.problem, self.has_ended = str(failure), True

    def run(self) -> None:
        """Each kind of feed has its own loop, which runs on that thread."""
        raise NotImplementedError

    def nudge(self) -> None:
        """Asks for a reading now, where that is possible."""

    def stop(self) -> None:
        self.has_ended = True

    @property
    def is_silent(self) -> bool:
        return self.has_ended or now_ns() > self._heard_ns + self.patience_ns

    def take(self) -> list[Row]:
        with self._lock:
            if self.is_silent:
                self._fail(now_ns())
            rows, self._rows = self._rows, []
        return rows

    def add(self, asked_ns: int, time_ns: int, values: list[float | None]) -> None:
        """The values are in the sensors' own units, with no wraps taken out."""
        scaled = [self.scaled(index, time_ns, value) for index, value in enumerate(values)]
        self.add_scaled(asked_ns, time_ns, scaled)

    def scaled(self, index: int, time_ns: int, value: float | None) -> float | None:
        if value is None:
            return None
        if not (odometer := self.odometers[index]):
            return value * self.sensors[index].scale
        joules = odometer.add(time_ns, value)
        if joules is None:
            self.problem = "its counter fell, by an amount that fits no wrap"
        return joules

    def add_scaled(self, asked_ns: int, time_ns: int, values: list[float | None]) -> None:
        with self._lock:
            if time_ns > self._heard_ns + self.patience_ns:
                self._fail(time_ns - 1)
            self._append(time_ns, values)
            self._heard_ns, self.asked_ns = now_ns(), asked_ns
            self.has_read |= any(value is not None for value in values)

    def note_failure(self, failure: Exception) -> None:
        cause = failure.strerror if isinstance(failure, OSError) else None
        self.problem = cause or str(failure) or type(failure).__name__

    def _fail(self, time_ns: int) -> None:
        if not self.has_ended:
            self.problem = self.problem or "it did not answer in time"
        self._append(time_ns, [None] * len(self.sensors))

    def _append(self, time_ns: int, values: list[float | None]) -> None:
        self._last_ns = max(time_ns, self._last_ns + 1)
        self._rows.append((self._last_ns, values))
