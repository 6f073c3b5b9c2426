"""The readings of some sensors, made on a thread and taken from another."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.sensor import ENERGY, Sensor
from gatorpy.record.sensing.odometer import Odometer

Row = tuple[int, list[float | None]]  # a time, and a value for each sensor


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
        """Only the first call counts."""
        if self._has_started:
            return
        self._has_started, self._heard_ns = True, now_ns()
        try:
            # A daemon, since a read that hangs can't be called off.
            threading.Thread(target=self.run, name="gatorpy-sensor", daemon=True).start()
        except RuntimeError as failure:
            self.problem, self.has_ended = str(failure), True

    def run(self) -> None:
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
