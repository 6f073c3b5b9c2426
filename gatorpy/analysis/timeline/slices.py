"""Who had each CPU. Every figure of busy time comes from here.

The time between two switches of a CPU belongs to the thread that leaves at the second, provided
that no switch was lost between them. Otherwise it is nobody's, and never idle. A reading of the
counters also counts the switches, so it vouches for the time since the last one.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Spans
from gatorpy.analysis.timeline.ticks import Queues, all_ticks, sample_periods_ns
from gatorpy.arrays.table import Array, groups, joined, union
from gatorpy.formats.ids import Tid
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.frozen import mutable
from gatorpy.read.batches import Batch
from gatorpy.read.events import CounterReading, Counting, Hotplug, SideEvent
from gatorpy.read.tables import Switches
from gatorpy.read.tasks import IDLE, UNSEEN
from gatorpy.read.tracepoints.switches import NOT_COUNTED

# In place of a label, for time that is no thread's:
NOT_RECORDED, LOST, OFFLINE, FILTERED_OUT = range(-1, -5, -1)
UNREAD = -2  # as a count: the last moments of a CPU that went offline can't be read
NO_SWITCH = -1
_COLUMNS = ["start_ns", "end_ns", "cpu", "label"]
_STATES = {True: "on", False: "off"}


class Slices(Spans):
    cpu: Array
    label: Array


class CountedSlices(Slices):
    switch: Array  # the index, in the batch, of the switch that ended it; or NO_SWITCH
    counts: Array  # how far each counter rose; or NOT_COUNTED, or UNREAD


@mutable
class _Open:
    """A time slice that has not ended. It holds no label, since eviction changes those."""

    start_ns: int
    sequence: int | None
    counts: Array
    tid: Tid | None = None  # None until the CPU's first switch
    sampled: Tid | None = None  # until then, the thread that was first sampled there
    vouched: CounterReading | None = None  # the last reading that counted no further switch
    ahead: CounterReading | None = None  # the last, if it counted more than have come
    is_doubted: bool = False


class TimeSlices:
    def __init__(self, driver: Driver) -> None:
        # Those that the latest batch ended, with the time between switches that is nobody's:
        self.by_cpu: dict[int, CountedSlices] = {}
        self._reader, self._meta = driver.reader, driver.reader.meta
        self._is_system = self._meta.scope is Scope.SYSTEM
        self._open: dict[int, _Open] = {}
        self._offline_since: dict[int, int] = {}
        # For a workload alone, no reading vouches for the time up to a pause. So such a slice
        # waits for its CPU's next record, which may report a loss.
        self._paused: dict[int, list[tuple[_Open, CounterReading]]] = defaultdict(list)
        self._switched: set[Tid] = set()
        self._queues = Queues()
        self._ended: list[CountedSlices] = []

    def closed(self) -> Slices:
        """The latest batch's slices of threads, of idle and of offline CPUs."""
        parts = (Slices(**one[_COLUMNS]) for one in self.by_cpu.values())
        return _known(joined([Slices.of_rows(), *parts]))

    def open(self, until_ns: int, vouched_only: bool = False) -> Slices:
        """The slices that have not ended. Unless `vouched_only`, a later loss can undo them."""
        rows = [(since_ns, until_ns, cpu, OFFLINE) for cpu, since_ns in self._offline_since.items()]
        ends = [(cpu, one, end.time_ns) for cpu, some in self._paused.items() for one, end in some]
        for cpu, one in self._open.items():
            if self._is_system and cpu in self._offline_since:
                continue
            if not (one.is_doubted or (vouched_only and self._is_system)):
                ends.append((cpu, one, until_ns))
            elif one.vouched:
                ends.append((cpu, one, one.vouched.time_ns))
        rows += [(one.start_ns, ns, cpu, self._runner(cpu, one, ns)) for cpu, one, ns in ends]
        slices = _known(Slices.of_rows(rows))
        return slices[~self._is_damaged(slices)]

    def open_since_ns(self, cpu: int) -> int | None:
        """Returns the start of a CPU's earliest open slice."""
        first = self._paused[cpu][0][0] if self._paused[cpu] else self._open.get(cpu)
        return first.start_ns if first else None

    def add(self, batch: Batch) -> None:
        if not self._meta.sees_switches:
            self._estimate(batch)
            return
        self.by_cpu, steps = {}, self._steps(batch)
        switched, none = dict(groups(batch.switches.cpu)), np.zeros(0, np.int64)
        if not self._is_system:
            tids = union(batch.switches.prev_tid, batch.switches.next_tid).tolist()
            self._switched = {*filter(self._reader.tasks.knows, self._switched), *tids}
        for cpu in sorted({*switched, *steps, *self._open, *self._offline_since, *self._paused}):
            self._ended, places, done = [], switched.get(cpu, none), 0
            switches = batch.switches[places]
            for step in steps[cpu]:
                due = max(done, int(np.searchsorted(switches.time_ns, step.time_ns, side="right")))
                self._advance(cpu, switches[done:due], places[done:due])
                self._note_sample(cpu, batch, step.time_ns)
                self._follow(cpu, step)
                done = due
            self._advance(cpu, switches[done:], places[done:])
            self._note_sample(cpu, batch, self._reader.end_ns)
            if batch.is_last:
                self._finish(cpu)
            if self._ended:
                self.by_cpu[cpu] = joined(self._ended)

    def _estimate(self, batch: Batch) -> None:
        if self._meta.is_ptrace:
            ticks = all_ticks(batch)
            ticks = ticks[ticks.cpu_ns > 0]
            spans = self._queues.lay(ticks, ticks.cpu_ns, ticks.cpu, ticks.wall_ns)
        else:
            ticks, periods_ns = batch.samples, sample_periods_ns(self._meta, batch.samples)
            spans = Spans(start_ns=ticks.time_ns - periods_ns, end_ns=ticks.time_ns)
        slices = CountedSlices(
            **spans,
            **ticks[["cpu", "label"]],
            switch=np.full(len(ticks), NO_SWITCH),
            counts=np.full((len(ticks), len(self._meta.counters)), NOT_COUNTED),
        )
        self.by_cpu = {cpu: slices[own] for cpu, own in groups(slices.cpu)}

    def _steps(self, batch: Batch) -> dict[int, list[SideEvent]]:
        """What happened to each CPU, besides switches. A bare event stands for a loss."""
        steps: dict[int, list[SideEvent]] = defaultdict(list)
        for event in batch.events:
            if isinstance(event, Hotplug | CounterReading):
                steps[event.cpu].append(event)
            elif isinstance(event, Counting) and not self._is_system:
                for cpu in self._meta.cpus:
                    steps[cpu].append(CounterReading(event.time_ns, cpu, _STATES[event.on]))
        for cpu, own in groups(batch.lost.cpu):
            steps[cpu] += map(SideEvent, batch.lost.time_ns[own].tolist())
            steps[cpu].sort(key=lambda step: step.time_ns)
        return steps

    def _advance(self, cpu: int, switches: Switches, places: Array) -> None:
        if not len(switches):
            return
        self._end_paused(cpu)
        if not (one := self._open.get(cpu)):
            return
        before = switches.sequence[0] - 1 - one.is_doubted if one.sequence is None else one.sequence
        is_unbroken = np.diff(switches.sequence, prepend=before) == 1
        if not is_unbroken[0]:
            one = self._end_vouched(cpu, one)
        is_known = switches.prev_tid != UNSEEN
        if not self._is_system:
            came_in = switches.prev_tid[0] if one.tid is None else one.tid
            is_known &= np.append(came_in, switches.next_tid[:-1]) == switches.prev_tid
        labels = np.where(is_unbroken, np.where(is_known, switches.prev_label, NOT_RECORDED), LOST)
        self._end(cpu, one, switches.time_ns, labels, switches.counts, places)
        time_ns, sequence = int(switches.time_ns[-1]), int(switches.sequence[-1])
        self._open[cpu] = _Open(
            time_ns, sequence, switches.counts[-1], switches.next_tid[-1].item()
        )

    def _note_sample(self, cpu: int, batch: Batch, until_ns: int) -> None:
        if (one := self._open.get(cpu)) and one.tid is None and one.sampled is None:
            first, last = np.searchsorted(batch.samples.time_ns, (one.start_ns, until_ns))
            tids = batch.samples.tid[first:last][batch.samples.cpu[first:last] == cpu]
            one.sampled = next(iter(tids[tids != UNSEEN][:1].tolist()), None)

    def _follow(self, cpu: int, step: SideEvent) -> None:
        one = self._open.get(cpu)
        match step:
            case Hotplug(online=False):
                self._end_paused(cpu)
                self._offline_since.setdefault(cpu, step.time_ns)
            case Hotplug():
                self._end_offline(cpu, step.time_ns)
            case CounterReading(state="on"):
                self._open[cpu] = _Open(step.time_ns, step.switches, self._counts(step))
            case CounterReading(state="off") if one:
                del self._open[cpu]
                if self._is_system:
                    self._end_at(cpu, one, step)
                elif not one.is_doubted:
                    self._paused[cpu].append((one, step))
            case CounterReading() if one:
                self._read(cpu, one, step)
            case CounterReading():
                pass
            case _:
                self._paused[cpu] = []
                if one:
                    one.is_doubted = True

    def _read(self, cpu: int, one: _Open, reading: CounterReading) -> None:
        if reading.switches == one.sequence:
            one.vouched, one.ahead, one.is_doubted = reading, None, False
        elif (earlier := one.ahead) and earlier.switches == reading.switches:
            # Switches were lost, but there has been none since the earlier reading.
            self._end_at(cpu, one, earlier)
            counts = self._counts(earlier)
            self._open[cpu] = _Open(earlier.time_ns, earlier.switches, counts, vouched=reading)
        elif (reading.switches or 0) > (one.sequence or 0):
            one.ahead, one.is_doubted = reading, True

    def _finish(self, cpu: int) -> None:
        """Ends a CPU's open slices. In a capture that is cut short, a CPU is known up to its last
        reading or marker."""
        if not self._is_system:
            self._follow(cpu, CounterReading(self._reader.flushed_ns, cpu, "off"))
        elif one := self._open.pop(cpu, None):
            self._end_vouched(cpu, one)
        self._end_paused(cpu)
        self._end_offline(cpu, self._reader.end_ns)

    def _end_offline(self, cpu: int, time_ns: int) -> None:
        if (since_ns := self._offline_since.pop(cpu, None)) is not None:
            if self._is_system:
                # No group outlives an unplug, but one opened meanwhile has its "off" dated first.
                self._open.pop(cpu, None)
            unread = np.full(len(self._meta.counters), UNREAD)
            self._end_one(cpu, _Open(since_ns, None, unread), time_ns, OFFLINE, unread)

    def _end_paused(self, cpu: int) -> None:
        for one, reading in self._paused.pop(cpu, ()):
            self._end_at(cpu, one, reading)

    def _end_vouched(self, cpu: int, one: _Open) -> _Open:
        """Ends the part of a slice that a reading has vouched for, and returns the rest."""
        if not (reading := one.vouched):
            return one
        self._end_at(cpu, one, reading)
        return replace(one, start_ns=reading.time_ns, counts=self._counts(reading), vouched=None)

    def _end_at(self, cpu: int, one: _Open, reading: CounterReading) -> None:
        if self._is_system and reading.switches != one.sequence:
            one, label = self._end_vouched(cpu, one), LOST if reading.switches else NOT_RECORDED
        else:
            label = self._runner(cpu, one, reading.time_ns)
        counts = self._counts(reading)
        if self._is_system and reading.counts is None:
            counts[:] = UNREAD
        self._end_one(cpu, one, max(reading.time_ns, one.start_ns), label, counts)

    def _end_one(self, cpu: int, one: _Open, end_ns: int, label: int, counts: Array) -> None:
        ends_ns, labels, places = np.array([[end_ns], [label], [NO_SWITCH]])
        self._end(cpu, one, ends_ns, labels, counts[np.newaxis], places)

    def _end(
        self, cpu: int, one: _Open, ends_ns: Array, labels: Array, totals: Array, places: Array
    ) -> None:
        """Records consecutive slices. Each slice begins where the one before it ended. `totals` has
        the counts at its end."""
        before = np.concatenate((one.counts[np.newaxis], totals[:-1]))
        rises = np.where((before >= 0) & (totals >= before), totals - before, NOT_COUNTED)
        slices = CountedSlices(
            start_ns=np.append(one.start_ns, ends_ns[:-1]),
            end_ns=ends_ns,
            cpu=np.full(len(ends_ns), cpu),
            label=labels,
            switch=places,
            counts=np.where((totals == UNREAD) & (before != NOT_COUNTED), UNREAD, rises),
        )
        slices.label[self._is_damaged(slices)] = NOT_RECORDED
        self._ended.append(slices)

    def _is_damaged(self, slices: Slices) -> Array:
        """A workload's own switches carry no numbers that would show a missing frame."""
        if self._is_system:
            return np.zeros(len(slices), bool)
        touched = self._reader.damage.touch(slices.start_ns, slices.end_ns)
        return np.asarray(touched & (slices.label >= 0))

    def _counts(self, reading: CounterReading) -> Array:
        counts = reading.counts or {}
        if not self._is_system:  # the counts come as threads exit; zeros show which a CPU has
            own = (one for one in self._meta.descriptions if one.cpu == reading.cpu)
            counts = {one.name: 0 for one in own if one.role == Role.COUNTER}
        return np.array([counts.get(name, NOT_COUNTED) for name in self._meta.counters], np.int64)

    def _runner(self, cpu: int, one: _Open, end_ns: int) -> int:
        """The label of the thread that has had the CPU since the slice began."""
        tid = one.sampled if one.tid is None else one.tid
        if tid is None:
            tid = self._scanned(cpu, one.start_ns, end_ns)
            if self._is_system and tid != UNSEEN:
                one.sampled = tid  # the scan may be evicted
        label = self._reader.tasks.thread_now(tid)
        label = self._reader.tasks.unknown_label if label is None else label
        return NOT_RECORDED if tid == UNSEEN else label

    def _scanned(self, cpu: int, start_ns: int, end_ns: int) -> Tid:
        """Who had a CPU that never switched, if /proc was read meanwhile."""
        for scan in self._meta.tasks.scans if self._meta.is_recorded(cpu) else ():
            if start_ns <= scan.time_ns and scan.end_ns <= end_ns:
                tids = scan.tids.get(cpu, [IDLE] if scan.complete else [])
                # /proc also lists a thread that only waited there, and then ran elsewhere.
                if len(tids) == 1 and tids[0] not in self._switched:
                    return tids[0]
        return UNSEEN


def _known(slices: Slices) -> Slices:
    return slices[(slices.label >= 0) | np.equal(slices.label, OFFLINE)]
