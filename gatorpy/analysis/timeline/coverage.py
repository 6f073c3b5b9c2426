"""Coverage gaps: the stretches of time in which some of a CPU's events may have been missed."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import FOREVER
from gatorpy.arrays.table import Array, Table, groups
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.batches import Batch
from gatorpy.read.events import CounterReading, Counting, Hotplug, MissedSpan, SideEvent
from gatorpy.read.tables import Records

EVERY_CPU = -1
_LAG_NS = (
    2_500_000_000  # by then a loss has been reported, unless its CPU had nothing more to write
)
_NOTICED_NS = 500_000_000  # the longest that a CPU is online before the recorder knows it
_IN_OTHER_RINGS = (Role.SIDEBAND, Role.COUNTER)
_OF_CALLS = (Role.CALL, Role.RETURN, Role.SYSCALL, Role.SYSCALL_RETURN)


class Edge(NamedTuple):
    time_ns: int
    ends: bool  # so that at one time, beginnings sort first
    cpu: int
    is_loss: bool  # or else events were not yet open, or were off
    spares_calls: bool = False  # the loss was in a ring that has no call's entry or exit


class CoverageGaps:
    """The kernel reports lost records only when the ring has room again. So what follows from the
    absence of a loss is not final until `settled_ns` has passed it. A capture begins in a gap of
    EVERY_CPU, and ends in one."""

    def __init__(self, driver: Driver) -> None:
        self.edges: list[Edge] = []  # those that the latest batch settled, in order
        self.pending: list[Edge] = []
        self.settled_ns = 0
        self.open_count = 1  # of the gaps, at that time
        self.read_ns = 0  # the end of the latest batch
        self._reader = driver.reader
        self._is_late = False
        self._is_counting = False
        self._batch_ends: deque[int] = deque()
        self._missed_ns: list[int] = []  # when this reader of a socket was left out
        # By CPU:
        self._last_record_ns: dict[int, int] = {}
        self._last_plain_ns: dict[int, int] = {}  # of those outside the stack ring
        self._last_switch: dict[int, tuple[int, int]] = {}  # its time and number
        self._last_loss_ns: dict[int, int] = {}
        self._last_reading_ns: dict[int, int] = {}
        self._offline_ns: dict[int, int] = {}
        self._unwatched: set[int] = set()

    @property
    def are_known(self) -> bool:
        return not (self._is_late or self._reader.has_damaged_records)

    @property
    def losses(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.is_loss]

    def add(self, batch: Batch) -> None:
        self._missed_ns += [event.time_ns for event in batch.events_of(MissedSpan)]
        self._losses(batch)
        if not self._reader.meta.has_role(Role.SWITCH_RECORDS):
            self._skipped_switches(batch)
        for event in batch.events:
            self._follow(event)
        if batch.block.end_ns is None:
            self._finish()
        else:
            self._settle(batch.block.end_ns)
        self.edges = sorted(edge for edge in self.pending if edge.time_ns < self.settled_ns)
        self.pending = [edge for edge in self.pending if edge.time_ns >= self.settled_ns]
        self.open_count += sum(-1 if edge.ends else 1 for edge in self.edges)
        self.read_ns = batch.block.end_ns or self._reader.end_ns

    def _begin(
        self, time_ns: int, cpu: int, is_loss: bool = False, spares_calls: bool = False
    ) -> None:
        self._is_late |= time_ns < self.settled_ns
        self.pending.append(Edge(max(time_ns, self.settled_ns), False, cpu, is_loss, spares_calls))

    def _end(
        self, time_ns: int, cpu: int, is_loss: bool = False, spares_calls: bool = False
    ) -> None:
        self.pending.append(Edge(max(time_ns, self.settled_ns), True, cpu, is_loss, spares_calls))

    def _lose(self, start_ns: int, end_ns: int, cpu: int, spares_calls: bool = False) -> None:
        self._begin(min(start_ns, end_ns), cpu, is_loss=True, spares_calls=spares_calls)
        self._end(end_ns, cpu, is_loss=True, spares_calls=spares_calls)

    def _losses(self, batch: Batch) -> None:
        block, lost = batch.block, batch.block.of_type(Record.LOST)
        described = block.descriptions
        is_data = np.array([d.role not in _IN_OTHER_RINGS for d in described], bool)
        in_stacks = np.array([d.is_in_stack_ring for d in described], bool)
        are_calls_apart = not any(d.is_in_stack_ring for d in described if d.role in _OF_CALLS)
        records = block.records[["cpu", "time_ns", "start", "event"]]
        records = records[is_data[records.event] & (block.records.type != Record.LOST)]
        for cpu, indices in groups(lost.cpu):
            # In the ring's order, since a loss has the time of the record that follows it.
            own, losses = records[records.cpu == cpu], lost[indices]
            own = own[np.argsort(own.start)]
            starts_ns = _times_before(own, losses, self._last_record_ns.get(cpu, 0))
            # The stack ring goes on taking records while the data ring is full.
            plain, last_ns = own[~in_stacks[own.event]], self._last_plain_ns.get(cpu, 0)
            plain_ns = _times_before(plain, losses, last_ns)
            earlier_ns = np.minimum(starts_ns, plain_ns.clip(min=self.settled_ns))
            of_stacks = in_stacks[losses.event]
            starts_ns = np.where(of_stacks | (plain_ns == 0), starts_ns, earlier_ns)
            columns = starts_ns, losses.time_ns, of_stacks & are_calls_apart
            for start_ns, end_ns, spares_calls in zip(*(c.tolist() for c in columns), strict=True):
                self._lose(start_ns, end_ns, cpu, spares_calls)
                self._last_loss_ns[cpu] = end_ns
        for cpu, indices in groups(records.cpu):
            self._last_record_ns[cpu] = int(records.time_ns[indices[-1]])
            if len(rows := indices[~in_stacks[records.event[indices]]]):
                self._last_plain_ns[cpu] = int(records.time_ns[rows[-1]])

    def _skipped_switches(self, batch: Batch) -> None:
        """Adds gaps for switches that the kernel counted, but neither wrote nor reported as
        lost."""
        for cpu, indices in groups(batch.switches.cpu):
            times_ns, numbers = batch.switches.time_ns[indices], batch.switches.sequence[indices]
            before_ns, number = self._last_switch.get(cpu, (0, int(numbers[0])))
            self._last_switch[cpu] = int(times_ns[-1]), int(numbers[-1])
            starts_ns = np.append(before_ns, times_ns[:-1])
            skips = np.diff(numbers, prepend=number) > 1
            skips &= starts_ns > self._last_loss_ns.get(cpu, -1)
            passed = np.searchsorted(self._missed_ns, np.append(before_ns, times_ns), "right")
            skips &= np.diff(passed) == 0
            for start_ns, end_ns in np.column_stack((starts_ns, times_ns))[skips].tolist():
                self._lose(start_ns, end_ns, cpu)

    def _follow(self, event: SideEvent) -> None:
        time_ns, is_system = event.time_ns, self._reader.meta.scope is Scope.SYSTEM
        match event:
            case Counting(on=on) if on != self._is_counting:
                self._is_counting = on
                (self._end if on else self._begin)(time_ns, EVERY_CPU)
            case CounterReading(cpu=cpu):
                if event.state == "off" and event.switches is None:  # its group had died
                    self._unwatch(self._last_reading_ns.get(cpu, time_ns), cpu)
                elif event.state == "on":
                    self._watch(time_ns, cpu)
                self._last_reading_ns[cpu] = time_ns
            case Hotplug(cpu=cpu, online=True) if is_system:
                earliest_ns = self._offline_ns.pop(cpu, 0), time_ns - _NOTICED_NS, self.settled_ns
                self._unwatch(max(earliest_ns), cpu)
                if self._last_reading_ns.get(cpu, 0) >= time_ns:
                    self._watch(time_ns, cpu)
            case Hotplug(cpu=cpu) if is_system:
                self._offline_ns[cpu] = time_ns
                self._watch(time_ns, cpu)

    def _unwatch(self, time_ns: int, cpu: int) -> None:
        if cpu not in self._unwatched and self._reader.meta.is_recorded(cpu):
            self._unwatched.add(cpu)
            self._begin(time_ns, cpu)

    def _watch(self, time_ns: int, cpu: int) -> None:
        if cpu in self._unwatched:
            self._unwatched.remove(cpu)
            self._end(time_ns, cpu)

    def _settle(self, end_ns: int) -> None:
        # Not simply the lag before now: a recorder that was held up writes one long batch.
        self._batch_ends.append(end_ns)
        while self._batch_ends[0] <= end_ns - _LAG_NS:
            self.settled_ns = max(self.settled_ns, self._batch_ends.popleft())
        written_ns = (self._last_record_ns.get(cpu, 0) for cpu in self._reader.meta.cpus)
        self.settled_ns = max(self.settled_ns, min(written_ns, default=0))

    def _finish(self) -> None:
        reader = self._reader
        if reader.lost > reader.tally["lost"] or "loss_uncounted" in reader.meta.notice_codes:
            for cpu in reader.meta.cpus:  # a ring was full as it closed
                last_ns = max(self._last_record_ns.get(cpu, 0), self.settled_ns)
                self._begin(last_ns, cpu, is_loss=True)
        self._begin(max(reader.known_end_ns, self.settled_ns), EVERY_CPU)
        self.settled_ns = FOREVER


def _times_before(records: Table, losses: Records, last_ns: int) -> Array:
    """Returns the time of the record before each loss, or `last_ns` where there is none."""
    return np.asarray(np.append(last_ns, records.time_ns)[records.start.searchsorted(losses.start)])
