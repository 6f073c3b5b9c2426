"""The meter that `--sensor` chose, as a feed of the machine's power or energy."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import trio

from gatorpy.errors import GatorpyError
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors import choice
from gatorpy.linux.sensors.bench import parse_reading
from gatorpy.linux.sensors.command import MeterCommand
from gatorpy.linux.sensors.sensor import ENERGY, Meter, Sensor
from gatorpy.record.control import Switchable
from gatorpy.record.notices import Notices
from gatorpy.record.options import AUTO, DEFAULT_SENSOR_HZ, MODEL, NONE, SensorOptions
from gatorpy.record.sensors.feed import Feed, Row
from gatorpy.record.sensors.poller import Poller
from gatorpy.text.words import count_of

log = logging.getLogger(__name__)
_FIRST_LINE_S = 3.0
_LOOK_S = 0.0005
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


class PowerSource:
    """`feed` has the parts of the total, and `others` the rails that are only recorded."""

    def __init__(self, name: str, feed: Feed, others: Feed | None = None) -> None:
        self.name, self.feed, self.others = name, feed, others
        self.pace: Callable[[], str | None] = lambda: None
        self.quantity = feed.sensors[0].quantity

    def report_problems(self, notices: Notices) -> None:
        feed = self.feed
        if feed.problem or not feed.has_read:
            what = "failed at times" if feed.has_read else "gave no reading"
            why = feed.problem or "it did not answer in time"
            notices.add("sensor_failed", f"the sensor {self.name} {what}: {why}.")
        if pace := self.pace():
            notices.add("sensor_pace", pace)
        if guesses := sum(odometer.guesses for odometer in feed.odometers if odometer):
            notices.add(
                "sensor_wrapped",
                f"the sensor {self.name} wrapped or was reset {count_of(guesses, 'time')}, at no"
                " known range. Each such reading is worked out from the power just before it.",
            )


def total_of(row: Row) -> float | None:
    known = [value for value in row[1] if value is not None]
    return sum(known) if len(known) == len(row[1]) else None


def open_source(
    options: SensorOptions, notices: Notices, resources: ExitStack, tick_hz: float = 0
) -> PowerSource | None:
    """Call it before any thread is started, or any priority raised. A meter's program is heard
    from at once, and the other feeds are left for the caller to start."""
    if options.spec in (NONE, MODEL):
        return None
    rate_hz = options.rate_hz or DEFAULT_SENSOR_HZ
    kind, _, argument = options.spec.partition(":")
    if kind.strip().lower() == "cmd":
        return _open_command(argument, rate_hz, resources)
    if not (meter := _choose(options.spec, notices)):
        return None
    if meter.remark:
        notices.add("sensor_choice", meter.remark)
    tick_hz = min(tick_hz, options.rate_hz or tick_hz)
    feed = Poller(meter.parts, _limited(rate_hz, meter.parts), _limited(tick_hz, meter.parts))
    log.info("reading %s at %g Hz", meter.name, feed.rate_hz)
    others = Poller(meter.others, _limited(rate_hz, meter.others)) if meter.others else None
    source = PowerSource(meter.name, feed, others)
    source.pace = meter.pace
    return source


def _limited(rate_hz: float, sensors: Sequence[Sensor]) -> float:
    return min(rate_hz, max(sensor.rate_hz or rate_hz for sensor in sensors))


def _choose(spec: str, notices: Notices) -> Meter | None:
    if spec != AUTO:
        return choice.choose(spec, choice.machine_root())
    try:
        return choice.choose_automatically(choice.machine_root())
    except GatorpyError as failure:
        text = " ".join(("not measuring energy:", failure.cause, *failure.fixes))
        notices.add("sensor_denied", text)
        return None


def _open_command(text: str, rate_hz: float, resources: ExitStack) -> PowerSource:
    from gatorpy.linux.sensors.command import MeterCommand

    command = MeterCommand(text)
    feed = Listener(command, rate_hz)
    resources.callback(feed.stop)
    feed.start()
    deadline = time.monotonic() + _FIRST_LINE_S
    while not (feed.has_read or feed.has_ended) and time.monotonic() < deadline:
        time.sleep(10 * _LOOK_S)
    if feed.has_ended and not feed.has_read:
        raise GatorpyError(
            f"the sensor {command.name} gave no reading: {feed.problem}.",
            "It must print one number a line, for as long as it runs.",
        )
    return PowerSource(command.name, feed)


async def read_now(*feeds: Feed) -> None:
    """Waits briefly for a reading that is begun after this call."""
    asked_ns = now_ns()
    for feed in feeds:
        feed.nudge()
    with trio.move_on_after(max((feed.wait_s for feed in feeds), default=0)):
        while any(f.asked_ns < asked_ns and not f.is_silent for f in feeds):  # noqa: ASYNC110
            await trio.sleep(_LOOK_S)


class Announced:
    """A `Switchable` that also tells of each switch."""

    def __init__(self, events: Switchable, on_switch: Callable[[bool], None]) -> None:
        self._events, self._on_switch = events, on_switch

    def enable(self) -> None:
        self._on_switch(True)
        self._events.enable()

    def disable(self) -> None:
        self._events.disable()
        self._on_switch(False)

    def insist(self) -> bool:
        return self._events.insist()
