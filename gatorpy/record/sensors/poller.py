"""Reads sensors on a timer, and whenever its bell is rung."""

from __future__ import annotations

import math
import os
import select
from collections.abc import Sequence
from contextlib import suppress

from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.sensor import Sensor
from gatorpy.record.sensors.feed import Feed

_LEAST_PATIENCE_NS = 500_000_000
_NUDGE = b"!"  # any other byte is a tick of the ptrace engine


class Poller(Feed):
    def __init__(self, sensors: Sequence[Sensor], rate_hz: float, tick_hz: float = 0) -> None:
        """Ticks are answered up to `tick_hz`, and then stand in for the timer."""
        super().__init__(sensors, max(rate_hz, tick_hz))
        self._period_ns = int(1e9 / rate_hz)
        self._tick_ns = int(1e9 / tick_hz) if tick_hz else self._period_ns
        self.patience_ns = self._usual_patience_ns = max(_LEAST_PATIENCE_NS, 3 * self._period_ns)
        self._listener, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.bell_path = f"/proc/{os.getpid()}/fd/{self._bell}"

    def nudge(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, _NUDGE)

    def stop(self) -> None:
        super().stop()
        self.nudge()

    def run(self) -> None:
        own_process.name_thread("gatorpy-sensor")
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        due_ns = tick_due_ns = now_ns()
        while not self.has_ended:
            left_ms = max(0, due_ns - now_ns()) / 1e6
            rung = os.read(self._listener, 65536) if waiting.poll(left_ms) else b""
            time_ns = now_ns()
            if rung and _NUDGE not in rung:
                if time_ns < tick_due_ns - self._tick_ns // 2:
                    continue
                tick_due_ns = max(tick_due_ns, time_ns) + self._tick_ns
                due_ns = time_ns + self._period_ns * 5 // 4  # the next tick may be a little late
            elif not rung and time_ns < due_ns:
                continue
            self._read(time_ns)
            # Every deadline is a multiple of the period, so lateness never adds up.
            if (late_ns := now_ns() - due_ns) >= 0:
                due_ns += (late_ns // self._period_ns + 1) * self._period_ns

    def _read(self, asked_ns: int) -> None:
        values = list(map(self._value_of, self.sensors))
        took_ns = now_ns() - asked_ns
        self.add(asked_ns, asked_ns + took_ns // 2, values)
        self.patience_ns = max(self._usual_patience_ns, min(3 * took_ns, 2 * self.patience_ns))

    def _value_of(self, sensor: Sensor) -> float | None:
        try:
            if math.isfinite(value := float(sensor.read())):
                return value
            self.problem = f"it read {value}"
        except Exception as failure:  # another package's sensor may raise anything
            self.note_failure(failure)
        return None
