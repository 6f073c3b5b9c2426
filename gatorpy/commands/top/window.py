"""A sliding window over a stream: a picture at the end of each interval, in constant memory.

Intervals are of the capture's own time, so a stream and a file give the same pictures, except that
a file can reveal a loss sooner. Each batch is named at once, so the reader can evict its ids.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.call_paths import Paths
from gatorpy.analysis.profile.profiles import Profiles
from gatorpy.analysis.profile.weights import Weighted, is_narrowed, weighed
from gatorpy.analysis.query import Query
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.sensors import SensorSpans
from gatorpy.analysis.timeline.slices import OFFLINE, Slices, TimeSlices
from gatorpy.analysis.timeline.spans import FOREVER, Spans, cut, lengths_in
from gatorpy.arrays.table import Array, groups, joined
from gatorpy.commands.top import picture
from gatorpy.commands.top.energy import ThreadEnergy
from gatorpy.commands.top.picture import CpuNow, Interval, Picture
from gatorpy.formats.stream.roles import CallGraph, Role
from gatorpy.model.tasks import Thread
from gatorpy.read.batches import Batch
from gatorpy.read.events import Hotplug, SensorReading
from gatorpy.read.reader import Reader
from gatorpy.read.samples import Depth
from gatorpy.read.tasks import IDLE_LABEL

_S = TypeVar("_S", bound=Spans)


class Window:
    """The window is `count` intervals long."""

    def __init__(self, reader: Reader, query: Query, interval_ns: int, count: int) -> None:
        self._reader, self._query = reader, query
        self._interval_ns, self._count = interval_ns, count
        self._has_totals = query.children and reader.meta.stacks.call_graph is not CallGraph.NONE
        reader.depth = Depth.WHOLE if self._has_totals else Depth.LEAVES
        self._intervals: deque[Interval] = deque()  # the last is being filled
        self._driver = driver = Driver(reader)
        self._slices, self._sensors = driver.need(TimeSlices), driver.need(SensorSpans)
        self._frequency = driver.need(CpuStates, Role.FREQUENCY)
        self._energy = ThreadEnergy(driver, query, interval_ns, count)
        self._shares_energy = False
        self._closed = Slices.of_rows()  # by the latest batch
        self._event: str | None = None
        self._khz: dict[int, tuple[int, int]] = {}  # by CPU: the last known, and until when
        self._offline: set[int] = set()
        self._celsius: dict[str, float | None] = {}

    def prepare_for(self, panel: str) -> None:
        """Sharing out energy costs enough to be left until it is first shown."""
        self._shares_energy |= panel == "cgroups"

    def pictures(self) -> Iterator[Picture]:
        """The last is of whatever the capture ends with."""
        reader = self._reader
        for step in reader.steps(eagerly=True, catching_up=True):
            if isinstance(step, Batch):
                yield from self._take(step)
                if self._intervals:
                    reader.wanted_ns = self._intervals[-1].end_ns + 1
                reader.evict(self._energy.pin)

    def _take(self, batch: Batch) -> Iterator[Picture]:
        reader, is_last = self._reader, batch.is_last
        self._driver.add(batch)
        self._closed = self._slices.closed()
        self._energy.add(batch, self._shares_energy)
        for interval in self._intervals:
            self._add_slices(interval, self._closed)
        for interval in self._energy.intervals:
            self._add_energy(interval)
        samples, end_ns = self._samples(batch), batch.block.end_ns or reader.end_ns
        if is_last and reader.meta.trailer is None:  # after its last marker, some CPUs are missing
            end_ns = reader.flushed_ns or end_ns
        # The window waits while counting is off, so that the last picture is of the last work.
        is_off = not reader.counting.is_on
        if is_off and (spans := reader.counting.spans(end_ns)):
            end_ns = spans[-1][1]
        if not self._intervals and (reader.counting.start_ns is not None or is_last):
            start_ns = reader.counting.start_ns or end_ns
            self._begin(start_ns)
        marked_ns = np.array([event.time_ns for event in batch.events], np.int64)
        times_ns = np.sort(np.append(batch.block.records.time_ns, marked_ns))
        done_ns = -1
        while self._intervals and (edge_ns := self._intervals[-1].end_ns) < end_ns:
            self._add(batch, samples, done_ns, edge_ns)
            yield self._picture(edge_ns)
            done_ns, later = edge_ns, times_ns[np.searchsorted(times_ns, edge_ns) :]
            self._move_on(min(int(later[0]), end_ns) if len(later) else end_ns)
        self._add(batch, samples, done_ns, FOREVER)
        if self._intervals and (is_last or is_off):
            last = self._picture(max(end_ns, self._intervals[-1].start_ns))
            yield replace(last, is_last=is_last, is_counting=False)

    def _move_on(self, next_event_ns: int) -> None:
        """Begins the next interval, or a later one if nothing at all is known of a long stretch."""
        start_ns, length_ns = self._intervals[-1].end_ns, self._interval_ns
        empty = (next_event_ns - start_ns) // length_ns
        start_ns += length_ns * empty if empty > max(self._count, 5e9 / length_ns) else 0
        self._begin(start_ns)

    def _begin(self, start_ns: int) -> None:
        self._intervals.append(new := Interval(start_ns, start_ns + self._interval_ns))
        self._energy.keep(new)
        self._add_slices(new, self._closed)
        self._add_energy(new)
        while self._intervals[0].start_ns <= start_ns - self._count * self._interval_ns:
            self._intervals.popleft()

    def _samples(self, batch: Batch) -> Weighted:
        """Returns the samples of one event that pass the filters."""
        reader = self._reader
        table = weighed(reader, self._query, batch)
        if self._event is None and (len(table) or batch.is_last):
            profiles = Profiles(self._driver, self._query, with_unsampled=False)
            profiles.add(batch)
            self._event = profiles.chosen().event
        if len(reader.meta.sampled_events) > 1:
            samplers = reader.meta.samplers_of(self._event)
            is_ours = np.array([one in samplers for one in batch.block.descriptions])
            table = table[is_ours[table.event]]
        return table

    def _add(self, batch: Batch, samples: Weighted, start_ns: int, end_ns: int) -> None:
        """Takes the batch's samples and readings from between those times."""
        for event in (one for one in batch.events if start_ns <= one.time_ns < end_ns):
            if isinstance(event, Hotplug):
                (self._offline.discard if event.online else self._offline.add)(event.cpu)
            elif isinstance(event, SensorReading) and event.sensor.quantity == "temperature":
                self._celsius[event.sensor.name] = event.value
        changes = batch.frequency[batch.frequency.time_ns < end_ns]
        for cpu, own in groups(changes.cpu):  # a change during a loss begins no span
            self._khz[cpu] = int(changes.khz[own[-1]]), int(changes.time_ns[own[-1]])
        for cpu, closed in self._frequency.closed.items():
            spans = joined([closed, self._frequency.open(cpu, self._reader.end_ns)])
            _, known_ns = self._khz.get(cpu, (0, 0))
            if len(spans := spans[(spans.start_ns < end_ns) & (spans.end_ns >= known_ns)]):
                self._khz[cpu] = int(spans.value[-1]), int(spans.end_ns[-1])
        if self._intervals:
            first, last = np.searchsorted(batch.lost.time_ns, (start_ns, end_ns))
            self._intervals[-1].lost += int(batch.lost.count[first:last].sum())
            first, last = np.searchsorted(samples.time_ns, (start_ns, end_ns))
            self._add_samples(self._intervals[-1], samples[first:last])

    def _add_energy(self, interval: Interval) -> None:
        """Gives an interval its part of the readings that the latest batch ended."""
        self._energy.give(interval)
        if (sensor := self._reader.meta.sensors.total) and sensor in self._sensors.closed:
            power = self._sensors.closed[sensor]
            power, lengths_ns = self._parts(interval, power[~np.isnan(power.value)])
            interval.joules += float(power.value @ lengths_ns) / 1e9
            interval.metered_ns += int(lengths_ns.sum())

    def _parts(self, interval: Interval, spans: _S) -> tuple[_S, Array]:
        """The spans that reach into an interval, and their counted time there."""
        parts, _ = cut(spans, Spans.of_rows([(interval.start_ns, interval.end_ns)]))
        return parts, lengths_in(parts, self._reader.windows)

    def _add_slices(self, interval: Interval, slices: Slices) -> None:
        reader, (slices, lengths_ns) = self._reader, self._parts(interval, slices)
        states = (slices.label == IDLE_LABEL) + 2 * (slices.label == OFFLINE)
        for key, indices in groups(3 * slices.cpu + states):
            state = (picture.BUSY, picture.IDLE, picture.OFFLINE)[key % 3]
            interval.cpu_ns[key // 3, state] += int(lengths_ns[indices].sum())
        shown = (states == 0) & reader.selection.cpus(slices.cpu)
        if is_narrowed(reader, self._query):
            shown[shown] = reader.selection.subject(slices.label[shown])
        labels, repeats = np.unique(slices.label[shown], return_inverse=True)
        totals_ns = np.bincount(repeats, lengths_ns[shown], len(labels)).tolist()
        for label, total_ns in zip(labels.tolist(), totals_ns, strict=True):
            interval.thread_ns[self._thread(interval, label)] += round(total_ns)

    def _add_samples(self, interval: Interval, samples: Weighted) -> None:
        reader = self._reader
        # cpu-clock also samples a CPU that does nothing.
        samples = samples[samples.label != IDLE_LABEL]
        if not len(samples):
            return
        interval.samples += int(samples.count.sum())
        kinds, kind_of = np.unique(samples.label << 32 | samples.stack, return_inverse=True)
        columns = samples.count, samples.weight, samples.weight**2 * samples.count
        own = np.stack([np.bincount(kind_of, column) for column in columns], axis=1)
        frames, lengths = reader.stacks.frames_of(kinds & 0xFFFF_FFFF)
        paths = Paths(reader.names.functions_of(frames), lengths)  # leaf first
        places = paths.outermost() if self._has_totals else paths.starts
        owners = paths.owners[places]
        is_leaf = (places == paths.starts[owners])[:, np.newaxis]
        keys, key_of = np.unique(kinds[owners] >> 32 << 32 | paths.steps[places], False, True)
        sums = np.zeros((len(keys), 4))
        np.add.at(sums, key_of, np.hstack((own[owners] * is_leaf, own[owners, 1:2])))
        for key, some in zip(keys.tolist(), sums, strict=True):
            function = reader.names.functions[key & 0xFFFF_FFFF]
            interval.add_code((self._thread(interval, key >> 32), function), some)

    def _thread(self, interval: Interval, label: int) -> Thread:
        thread, name = self._reader.tasks.labels[label]
        interval.names[thread] = name
        return thread

    def _picture(self, end_ns: int) -> Picture:
        reader, meta, now = self._reader, self._reader.meta, self._intervals[-1]
        now.counted_ns = reader.windows.between(now.start_ns, end_ns)
        window = Interval(self._intervals[0].start_ns, end_ns)
        self._add_slices(window, self._slices.open(end_ns))
        for interval in self._intervals:
            window.add(interval)
        cpus = []
        for cpu in filter(reader.selection.has_cpu, filter(meta.is_recorded, sorted(meta.cpus))):
            khz, until_ns = (
                (None, end_ns) if cpu in self._offline else self._khz.get(cpu, (None, end_ns))
            )
            cpus.append(CpuNow(meta.cpus[cpu], cpu not in self._offline, khz, until_ns < end_ns))
        filters, subject = reader.selection.filters, []
        if meta.workload and is_narrowed(reader, self._query) and not filters.by_task:
            pids = ",".join(map(str, meta.workload.pids))
            subject = [" ".join(meta.workload.argv) if meta.workload.launched else f"-p {pids}"]
        meter = self._sensors.integrator(meta.sensors.total) if meta.sensors.total else None
        is_stuck = meter and meter.readings > 1 and not meter.has_moved
        window.metered_ns *= not (is_stuck and not window.joules)
        return Picture(
            window,
            time_s=(end_ns - (reader.counting.start_ns or end_ns)) / 1e9,
            is_counting=now.counted_ns > 0,
            is_last=False,
            host=str(meta.host["hostname"] or ""),
            subject=filters.typed() + subject,
            event=self._event or next(iter(meta.sampled_events), None),
            has_totals=self._has_totals,
            times_threads=meta.sees_switches or meta.is_ptrace,
            times_cpus=meta.sees_switches,
            sees_idle=meta.sees_idle,
            cpus=cpus,
            hottest_c=max((c for c in self._celsius.values() if c is not None), default=None),
            warnings=reader.warnings(),
            cgroup_watts=self._energy.cgroup_watts(end_ns),
        )
