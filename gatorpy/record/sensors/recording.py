"""The sensors of a capture, whichever engine makes it."""

from __future__ import annotations

import itertools
import logging
from contextlib import ExitStack
from dataclasses import replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.linux.sensors import devices, health, steal
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.linux.sensors.sensor import UNITS, Sensor
from gatorpy.record.control import Switchable
from gatorpy.record.notices import Notices
from gatorpy.record.sensors.feed import Feed
from gatorpy.record.sensors.poller import Poller
from gatorpy.record.sensors.source import Announced, PowerSource, read_now, total_of
from gatorpy.record.writer import Writer

log = logging.getLogger(__name__)
_HEALTH_HZ, _LOAD_HZ = 1.0, 10.0
_QUICK = ("load", "busy", "bandwidth")
_OF_OTHERS = ("stall", "swap")
_WRITE_S = 0.1  # sooner than the flush that passes them, as a rule


def energy_model(sees_idle_and_frequency: bool) -> Body:
    from gatorpy.linux.sensors.model import read_model

    domains = [domain._asdict() for domain in read_model(machine_root())]
    if not sees_idle_and_frequency:
        raise GatorpyError(
            "--sensor model needs every CPU's switches and frequencies, from tracepoints.",
            "Record the whole system, with sudo, and without --workload-only or -p.",
        )
    log.info("the energy model, in kHz and W: %s", domains)
    return {"domains": domains}


class Sensing:
    """Make it after the header is written. Call `begin` just before counting starts, then `run`,
    and `finish` just after it stops."""

    def __init__(
        self,
        source: PowerSource | None,
        is_system: bool,
        is_workload_only: bool,
        writer: Writer,
        resources: ExitStack,
        laziness: int,
    ) -> None:
        """`is_workload_only` is for where that was asked for, and not just all that is allowed."""
        self._source, self._writer, self._laziness = source, writer, laziness
        self._ids = itertools.count()
        self._feeds: dict[Feed, list[int]] = {}
        self._sum_id: int | None = None
        self._is_over = False
        if source:
            self._add(source.feed, is_total=len(source.feed.sensors) == 1)
            if len(source.feed.sensors) > 1:
                whole = replace(source.feed.sensors[0], name=source.name)
                self._sum_id = self._describe(whole, source.feed, is_total=True)
            if source.others:
                self._add(source.others)
        root = machine_root()
        found = health.find_throttles(root) + (health.find_memory(root) if is_system else [])
        found += devices.find_devices(root, is_system) + steal.find_steal(root)
        found = [one for one in found if not (is_workload_only and one.quantity in _OF_OTHERS)]
        for is_quick, rate_hz in ((False, _HEALTH_HZ), (True, _LOAD_HZ)):
            if sensors := [one for one in found if (one.quantity in _QUICK) == is_quick]:
                self._add(Poller(sensors, rate_hz / laziness))
        for feed in self._feeds:
            resources.callback(feed.stop)

    def around(self, events: Switchable) -> Switchable:
        """Wraps the events, so that each pause and resumption gets a reading."""
        if not (feed := self._total):
            return events
        return Announced(events, lambda _: feed.nudge())

    async def begin(self) -> None:
        for feed in self._feeds:
            feed.start()
        if isinstance(self._total, Poller):
            await read_now(self._total)

    async def run(self, pass_s: float | None = None) -> None:
        while self._feeds and not self._is_over:
            self._write()
            usual_s = _WRITE_S if self._source else 1 / _HEALTH_HZ
            await trio.sleep(pass_s or usual_s * self._laziness)

    async def finish(self, notices: Notices) -> None:
        await read_now(*self._feeds)
        self._write()
        self._is_over = True
        if self._source:
            self._source.report_problems(notices)

    def describe_quota(self, cgroup: str, number: int | None) -> int:
        """Describes a sensor of what a cgroup's quota takes. Any thread may call it."""
        return self._describe(Sensor(cgroup, "throttled", float), None, False, number)

    @property
    def _total(self) -> Feed | None:
        return self._source.feed if self._source else None

    def _add(self, feed: Feed, is_total: bool = False) -> None:
        self._feeds[feed] = [self._describe(sensor, feed, is_total) for sensor in feed.sensors]

    def _describe(
        self, sensor: Sensor, feed: Feed | None, is_total: bool, number: int | None = None
    ) -> int:
        number = next(self._ids) if number is None else number
        body = {
            "id": number,
            "name": sensor.name.encode(errors="backslashreplace").decode(),
            "quantity": sensor.quantity,
            "unit": UNITS[sensor.quantity],
            "rate_hz": feed and feed.rate_hz,
            "is_total": is_total,
            "normal": sensor.normal,
        }
        self._writer.put(Kind.SENSOR, body)
        return number

    def _write(self) -> None:
        for feed, ids in self._feeds.items():
            if not (rows := feed.take()):
                continue
            series = {n: [values[index] for _, values in rows] for index, n in enumerate(ids)}
            if feed is self._total and self._sum_id is not None:
                series[self._sum_id] = list(map(total_of, rows))
            times_ns = [time_ns for time_ns, _ in rows]
            for number, values in series.items():
                body = {"sensor": number, "times_ns": times_ns, "values": values}
                self._writer.put(Kind.MEASURES, body)
