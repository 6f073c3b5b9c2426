"""A whole timeline for an export, a batch at a time, with the filters applied."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.counter_rates import CounterRates
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.episodes import Episodes
from gatorpy.analysis.timeline.sensors import SensorSpans, shown_name, shown_unit
from gatorpy.analysis.timeline.spans import Levels, inside
from gatorpy.analysis.timeline.tiling import Tiling
from gatorpy.arrays.table import Array, Schema
from gatorpy.formats.stream.roles import Role
from gatorpy.read.batches import Batch


class Track(NamedTuple):
    kind: str  # idle, frequency, counter or sensor
    name: str
    unit: str
    cpu: int | None = None
    number: int = 0  # tells apart sensors of one name

    @property
    def title(self) -> str:
        return self.name if self.cpu is None else f"CPU {self.cpu} {self.name}"


class Woken(Schema):
    time_ns: Array
    cpu: Array
    label: Array
    waker: Array  # a label


class Timeline:
    """The spans of one CPU or track come in order, and none overlap. Filters on threads apply to
    slices and wake-ups, and not to the tracks."""

    def __init__(self, driver: Driver, rate_step_ns: int | None) -> None:
        """Counters' rates are averaged over about `rate_step_ns`; without it, there are none."""
        self.clocks, self.episodes = driver.need(Clocks), driver.need(Episodes)
        self.slices, self.wakeups = driver.need(Tiling), Woken.of_rows()
        self.series: dict[Track, Levels] = {}
        self._reader, self._sensors = driver.reader, driver.need(SensorSpans)
        self._idle = driver.need(CpuStates, Role.IDLE)
        self._frequency = driver.need(CpuStates, Role.FREQUENCY)
        self._rates = driver.need(CounterRates, rate_step_ns) if rate_step_ns else None

    def add(self, batch: Batch) -> None:
        reader, meta, wakeups, self.series = self._reader, self._reader.meta, batch.wakeups, {}
        for track, spans in self._series():
            is_asked = track.cpu is None or reader.selection.has_cpu(track.cpu)
            if is_asked and len(spans := inside(spans, reader.windows)):
                self.series[track] = spans.replace(value=spans.value.astype(float))
        # A thread that is woken, and then runs out of sight, would seem to wait for ever.
        sees_all = all(meta.is_recorded(n) and reader.selection.has_cpu(n) for n in meta.cpus)
        wakeups = wakeups[reader.windows.hold(wakeups.time_ns) & (wakeups.tid > 0) & sees_all]
        woken = Woken(
            **wakeups[["time_ns", "cpu"]],
            label=reader.tasks.labels_of(wakeups.tid, wakeups.row),
            waker=reader.tasks.labels_of(wakeups.waker_tid, wakeups.row),
        )
        self.wakeups = woken[reader.selection.labels(woken.label)]

    def _series(self) -> Iterator[tuple[Track, Levels]]:
        for cpu, spans in self._idle.closed.items():
            yield Track("idle", "idle state", "", cpu), spans
        for cpu, spans in self._frequency.closed.items():
            yield Track("frequency", "frequency", "kHz", cpu), spans
        for cpu, counter, spans in self._rates.closed if self._rates else ():
            yield Track("counter", self._reader.meta.counters[counter], "/s", cpu), spans
        for number, sensor, spans in self._sensors.known():
            yield Track("sensor", shown_name(sensor), shown_unit(sensor), None, number), spans
