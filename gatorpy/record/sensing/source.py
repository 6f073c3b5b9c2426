"""The meter that `--sensor` chose, as a feed of the machine's power or energy."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.text import count_of
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors import choice
from gatorpy.linux.sensors.sensor import Meter, Sensor
from gatorpy.record.control import Switchable
from gatorpy.record.notices import Notices
from gatorpy.record.sensing.feed import Feed, Row
from gatorpy.record.sensing.options import AUTO, DEFAULT_SENSOR_HZ, MODEL, NONE, SensorOptions
from gatorpy.record.sensing.poller import Poller

log = logging.getLogger(__name__)
_FIRST_LINE_S = 3.0
_LOOK_S = 0.0005


class Source:
    """`feed` has the parts of the total, and `others` the rails that are only recorded."""

    def __init__(self, name: str, feed: Feed, others: Feed | None = None) -> None:
        self.name, self.feed, self.others = name, feed, others
        self.quantity = feed.sensors[0].quantity

    def tell_problems(self, notices: Notices) -> None:
        feed = self.feed
        if feed.problem or not feed.has_read:
            what = "failed at times" if feed.has_read else "gave no reading"
            why = feed.problem or "it did not answer in time"
            notices.add("sensor_failed", f"the sensor {self.name} {what}: {why}.")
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
) -> Source | None:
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
    return Source(meter.name, feed, others)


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


def _open_command(text: str, rate_hz: float, resources: ExitStack) -> Source:
    from gatorpy.linux.sensors.command import MeterCommand
    from gatorpy.record.sensing.listener import Listener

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
    return Source(command.name, feed)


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

    def insist(self) -> None:
        self._events.insist()
