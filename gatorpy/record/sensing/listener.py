"""Takes the readings that a meter's program prints, each dated by its arrival."""

from __future__ import annotations

import os
import re
import time

from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.bench import parse_reading
from gatorpy.linux.sensors.command import MeterCommand
from gatorpy.linux.sensors.sensor import ENERGY, Sensor
from gatorpy.record.sensing.feed import Feed

_FIRST_PATIENCE_NS = 3_000_000_000  # until its pace is known
_LEAST_PATIENCE_NS = 500_000_000
_LONGEST_WAIT_S = 1.2
_LINE_BYTES = 256
_LINES_AT_ONCE = 32  # of a program that prints without pause


class Listener(Feed):
    """Lines that come faster than `rate_hz` are joined: power by its mean, energy by the last."""

    def __init__(self, command: MeterCommand, rate_hz: float) -> None:
        unit = command.unit
        super().__init__([Sensor(command.name, unit.quantity, float, unit.scale)], None)
        self.patience_ns = _FIRST_PATIENCE_NS
        self._command = command
        self._is_counter = unit.quantity == ENERGY
        self._period_ns = int(1e9 / rate_hz)
        self._output = command.start()
        self._held: list[tuple[int, float]] = []
        self._due_ns = self._line_ns = 0
        self._pace_ns = 0.0

    def stop(self) -> None:
        super().stop()
        self._command.stop()

    def nudge(self) -> None:
        self._due_ns = 0

    def run(self) -> None:
        own_process.name_thread("gatorpy-sensor")
        rest = b""
        while chunk := self._receive():
            *lines, rest = re.split(b"[\r\n]", rest + chunk)
            rest = rest[:_LINE_BYTES]
            self._hear(lines[-_LINES_AT_ONCE:])
            if len(lines) > _LINES_AT_ONCE or len(chunk) > _LINE_BYTES:
                time.sleep(0.002)
        self.nudge()
        self._hear([rest])
        if not self.has_ended:
            last = f", and {self.problem}" if self.problem and not self.has_read else ""
            self.problem, self.has_ended = f"its command ended{last}", True

    def _receive(self) -> bytes:
        try:
            return os.read(self._output, 65536)
        except OSError:  # how a terminal ends
            return b""

    def _hear(self, lines: list[bytes]) -> None:
        time_ns = now_ns()
        if self._held and time_ns > self._held[-1][0] + self._period_ns:
            self._pass_on(self._held[-1][0])  # the end of an earlier burst
        readings, has_failed = self._parse(lines)
        # A counter's pace can't be told from lines that arrive together.
        for reading in readings[-1:] if self._is_counter else readings:
            if (value := self.scaled(0, time_ns, reading)) is None:
                has_failed = True
            else:
                self._held.append((time_ns, value))
        if self._held and (has_failed or time_ns >= self._due_ns):
            self._pass_on(time_ns)
        if has_failed:
            self.add_scaled(time_ns, time_ns, [None])

    def _parse(self, lines: list[bytes]) -> tuple[list[float], bool]:
        """The readings, and whether any failed. Lines before the first are headings."""
        readings, has_failed = [], False
        for line in filter(bytes.strip, lines):
            try:
                readings.append(parse_reading(line, self._command.unit))
            except ValueError as failure:
                self.note_failure(failure)
                has_failed = self.has_read or bool(readings)
        if readings and not (self.has_read or has_failed):
            self.problem = None
        return readings, has_failed

    def _pass_on(self, time_ns: int) -> None:
        held = self._held[-1:] if self._is_counter else self._held
        middle_ns = (held[0][0] + held[-1][0]) // 2
        self.add_scaled(time_ns, middle_ns, [sum(value for _, value in held) / len(held)])
        if self._line_ns:
            self._pace_ns = max(time_ns - self._line_ns, 0.8 * self._pace_ns)
            self.patience_ns = max(_LEAST_PATIENCE_NS, int(3 * self._pace_ns))
        pace_s = self._pace_ns / 1e9 if self._line_ns else 1
        self.wait_s = min(max(0.25, 1.2 * pace_s), _LONGEST_WAIT_S)
        self._held, self._line_ns = [], time_ns
        self._due_ns = max(self._due_ns, time_ns - self._period_ns // 2) + self._period_ns
