"""A fold over switches: each thread's time and counts, and what each CPU was doing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.marks import Mark
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.switches import NOT_COUNTED
from gatorpy.analysis.table import Sums, Table, groups
from gatorpy.analysis.tasks import IDLE, UNSEEN
from gatorpy.formats.records import Array
from gatorpy.formats.roles import Scope

TURN_COLUMNS = "start_ns end_ns cpu label tid"  # an offline CPU has the tid of idle
_ANY = -(2**62)  # a sequence number that is not known


@dataclass
class CpuTotals:
    busy_ns: int = 0
    idle_ns: int = 0
    offline_ns: int = 0
    workload_ns: int = 0
    switches: int = 0
    # By counter. A name is missing where it was never counted.
    counts: dict[str, int] = field(default_factory=dict)
    busy_counts: dict[str, int] = field(default_factory=dict)
    workload_counts: dict[str, int] = field(default_factory=dict)
    # The counters that were missing for part of the time, or of the workload's time.
    uncounted: set[str] = field(default_factory=set)
    workload_uncounted: set[str] = field(default_factory=set)


@dataclass
class _Position:
    """The last thing known of a CPU that is being counted."""

    time_ns: int
    sequence: int
    counts: Array
    tid: int | None = None  # None until its first switch
    label: int = 0
    tick: Mark | None = None


class Schedule:
    """The time between two switches of a CPU belongs to the thread that leaves at the second,
    provided that none was lost between them. Otherwise it is nobody's, and never idle."""

    def __init__(self, reader: Reader) -> None:
        self.cpus: dict[int, CpuTotals] = defaultdict(CpuTotals)
        self.on_turns: Callable[[Table], None] | None = None  # told of each that is known
        self.listeners: list[Callable[[Table], None]] = []  # likewise
        self.on_counts: dict[str, Callable[[Table, Array], None]] = {}  # of turns, by counter
        self.shared_ns = 0  # in turns that cross an edge of the filters' times
        # By label:
        self.cpu_ns = Sums()
        self.turns = Sums()  # those that were timed
        self.switches = Sums()
        self.counts = {name: Sums() for name in reader.facts.counters}
        self.uncounted = {name: Sums() for name in reader.facts.counters}  # turns without it
        self._reader = reader
        self._positions: dict[int, _Position] = {}
        self._offline_since: dict[int, int] = {}
        self._system = reader.facts.scope is Scope.SYSTEM
        # For a workload alone, where no reading vouches for the time after a CPU's last switch:
        self._endings: list[tuple[int, _Position, Mark]] = []
        self._last_loss_ns: dict[int, int] = {}
        self._switched: set[int] = set()

    def add(self, batch: Batch) -> None:
        marks: dict[int, list[Mark]] = defaultdict(list)
        for mark in batch.marks:
            if mark.type in ("hotplug", "counter"):
                marks[mark.fields["cpu"]].append(mark)
            elif mark.type == "counting" and not self._system:
                fields = {"state": "on" if mark.fields["on"] else "off"}
                for cpu in self._reader.facts.cpus:
                    marks[cpu].append(Mark(mark.time_ns, "counter", fields))
        if not self._system:
            lost = batch.lost
            self._last_loss_ns.update(zip(lost.cpu.tolist(), lost.time_ns.tolist(), strict=True))
        by_cpu = dict(groups(batch.switches.cpu))
        for cpu in {*by_cpu, *marks}:
            switches = batch.switches[by_cpu.get(cpu, np.zeros(0, np.int64))]
            for mark in marks[cpu]:
                split = int(np.searchsorted(switches.time_ns, mark.time_ns, side="right"))
                self._advance(cpu, switches[:split])
                if mark.type == "hotplug":
                    self._hotplug(cpu, mark.fields["online"], mark.time_ns)
                else:
                    self._read(cpu, mark)
                switches = switches[split:]
            self._advance(cpu, switches)

    def finish(self) -> None:
        """In a capture that is cut short, each CPU is known up to its last reading or marker."""
        for cpu, position in self._positions.items():
            if not self._system:
                self._endings.append((cpu, position, Mark(self._reader.flushed_ns, "counter", {})))
            elif position.tick:
                self._close(cpu, position, position.tick)
        for cpu, position, mark in self._endings:
            # The kernel tells of a loss only with the next record that fits, however late.
            if self._last_loss_ns.get(cpu, 0) <= position.time_ns:
                self._close(cpu, position, mark)
        for cpu in list(self._offline_since):
            self._hotplug(cpu, True, self._reader.end_ns)
        self._positions, self._endings = {}, []

    def open_turns(self, until_ns: int) -> Table:
        """Those that `on_turns` has not been told of, as far as they are known to have lasted."""
        rows = [(since_ns, until_ns, cpu, 0, IDLE) for cpu, since_ns in self._offline_since.items()]
        going_on = [(cpu, position, None) for cpu, position in self._positions.items()]
        for cpu, position, ending in (*going_on, *self._endings):
            end_ns = ending.time_ns if ending else until_ns
            if self._system:
                end_ns = position.tick.time_ns if position.tick else position.time_ns
            tid, label = self._runner(cpu, position, end_ns)
            if tid != UNSEEN and self._last_loss_ns.get(cpu, 0) <= position.time_ns:
                rows.append((position.time_ns, end_ns, cpu, label, tid))
        return _turns(np.array(rows, np.int64).reshape(-1, 5).T)

    def _hotplug(self, cpu: int, online: bool, time_ns: int) -> None:
        if not online:
            self._offline_since.setdefault(cpu, time_ns)
        elif cpu in self._offline_since:
            since_ns = self._offline_since.pop(cpu)
            if self._system:
                # No group outlives an unplug, but one opened meanwhile has its "off" dated first.
                self._positions.pop(cpu, None)
            self.cpus[cpu].offline_ns += self._reader.windows.between(since_ns, time_ns)
            self._tell(_turns(np.array([[since_ns, time_ns, cpu, 0, IDLE]]).T))

    def _tell(self, turns: Table) -> None:
        for listener in filter(None, (self.on_turns, *self.listeners)):
            listener(turns)

    def _read(self, cpu: int, mark: Mark) -> None:
        state, sequence = mark.fields["state"], mark.fields.get("switches")
        if state == "on":
            start = _ANY if sequence is None else sequence
            self._positions[cpu] = _Position(mark.time_ns, start, self._counts_of(cpu, mark))
        elif cpu in self._positions and state == "off" and self._system:
            self._close(cpu, self._positions.pop(cpu), mark)
        elif cpu in self._positions and state == "off":
            self._endings.append((cpu, self._positions.pop(cpu), mark))
        elif cpu in self._positions and sequence == self._positions[cpu].sequence:
            self._positions[cpu].tick = mark

    def _counts_of(self, cpu: int, mark: Mark) -> Array:
        facts = self._reader.facts
        counts = mark.fields.get("counts") or {}
        if not self._system:
            counts = {d.name: 0 for d in facts.descriptions if d.cpu == cpu and d.role == "counter"}
        return np.array([counts.get(name, NOT_COUNTED) for name in facts.counters], np.int64)

    def _advance(self, cpu: int, switches: Table) -> None:
        position = self._positions.get(cpu)
        if not position or not len(switches):
            return
        first = switches.sequence[0] - 1 if position.sequence == _ANY else position.sequence
        unbroken = np.diff(switches.sequence, prepend=first) == 1
        if not self._system:
            self._switched.update(np.union1d(switches.prev_tid, switches.next_tid).tolist())
            came_in = switches.prev_tid[0] if position.tid is None else position.tid
            unbroken &= np.append(came_in, switches.next_tid[:-1]) == switches.prev_tid
        self._credit(cpu, position, switches, unbroken)
        shown = self._reader.selection.times(switches.time_ns)
        left = switches.prev_label[shown & (switches.prev_tid != UNSEEN)]
        if self._reader.selection.has_cpu(cpu):
            self.switches.add(left)
        self.cpus[cpu].switches += int(shown.sum()) if self._system else len(left)
        self._positions[cpu] = _Position(
            int(switches.time_ns[-1]),
            int(switches.sequence[-1]),
            switches.counts[-1],
            int(switches.next_tid[-1]),
            int(switches.next_label[-1]),
        )

    def _close(self, cpu: int, position: _Position, mark: Mark) -> None:
        tid, label = self._runner(cpu, position, mark.time_ns)
        # The last moments of a CPU that went offline can't be read, and add nothing.
        unread = self._system and mark.fields.get("counts") is None
        last = Table(
            time_ns=np.array([max(mark.time_ns, position.time_ns)]),
            prev_tid=np.array([tid]),
            prev_label=np.array([label]),
            counts=(position.counts if unread else self._counts_of(cpu, mark))[np.newaxis],
        )
        unbroken = not self._system or mark.fields.get("switches") == position.sequence
        self._credit(cpu, position, last, np.array([unbroken]))

    def _runner(self, cpu: int, position: _Position, end_ns: int) -> tuple[int, int]:
        """The tid and label of the thread that has had the CPU since `position`."""
        if position.tid is not None:
            return position.tid, position.label
        tid = self._sole_runner(cpu, position.time_ns, end_ns)
        found = self._reader.tasks.thread_now(tid)
        return tid, self._reader.tasks.unknown_label if found is None else found

    def _sole_runner(self, cpu: int, start_ns: int, end_ns: int) -> int:
        """Who had a CPU that never switched, if /proc was read meanwhile."""
        for scan in self._reader.facts.scans:
            if start_ns <= scan.time_ns and scan.end_ns <= end_ns:
                tids = scan.tids.get(cpu, [IDLE] if scan.complete else [])
                # /proc also lists a thread that only waited there, and then ran elsewhere.
                if len(tids) == 1 and tids[0] not in self._switched:
                    return tids[0] if self._reader.facts.is_recorded(cpu) else UNSEEN
        return UNSEEN

    def _credit(self, cpu: int, position: _Position, turns: Table, unbroken: Array) -> None:
        """Each of `turns` ends at its `time_ns`, and begins where the one before it ended."""
        totals = self.cpus[cpu]
        times_ns = np.append(position.time_ns, turns.time_ns)
        lengths_ns = shown_ns = np.diff(self._reader.windows.counted_by(times_ns))
        owned = unbroken & (turns.prev_tid != UNSEEN)
        if not self._system:  # its switches carry no numbers that would show the gap
            owned &= ~self._reader.gaps.touch(times_ns[:-1], times_ns[1:])
        labels, tids, lengths_ns = turns.prev_label[owned], turns.prev_tid[owned], lengths_ns[owned]
        if self.on_turns or self.listeners:
            spans = times_ns[:-1][owned], times_ns[1:][owned]
            self._tell(_turns((*spans, np.full(len(tids), cpu), labels, tids)))
        selection, shown = self._reader.selection, None
        if not selection.has_cpu(cpu):
            return
        if selection.filters.by_time:
            # The counters are not read at an edge, so a turn that crosses one is shared by time.
            shown = shown_ns / np.diff(self._reader.counting.counted_by(times_ns)).clip(min=1)
            self.shared_ns += int(shown_ns[owned & (shown < 1) & (turns.prev_tid != IDLE)].sum())
            inside = lengths_ns > 0
            labels, tids, lengths_ns = labels[inside], tids[inside], lengths_ns[inside]
            owned &= shown_ns > 0
        ours = selection.subject(labels)
        self.cpu_ns.add(labels, lengths_ns)
        self.turns.add(labels)
        totals.idle_ns += int(lengths_ns[tids == IDLE].sum())
        totals.busy_ns += int(lengths_ns[tids != IDLE].sum())
        totals.workload_ns += int(lengths_ns[ours].sum())
        readings = np.concatenate((position.counts[np.newaxis], turns.counts))
        for name, values in zip(self._reader.facts.counters, readings.T, strict=True):
            counted = (values[1:] != NOT_COUNTED) & (values[:-1] != NOT_COUNTED)
            self.uncounted[name].add(labels[~counted[owned]])
            if not counted.all():
                totals.uncounted.add(name)
            if not counted[owned][ours].all():
                totals.workload_uncounted.add(name)
            if counted.any():
                steps = np.diff(values) * counted
                if listener := self.on_counts.get(name):
                    spans = times_ns[:-1][owned], times_ns[1:][owned]
                    listener(_turns((*spans, np.full(len(tids), cpu), labels, tids)), steps[owned])
                steps = steps if shown is None else np.rint(steps * shown).astype(np.int64)
                self.counts[name].add(labels, steps[owned])
                totals.counts[name] = totals.counts.get(name, 0) + int(steps.sum())
                for sums, some in (
                    (totals.busy_counts, tids != IDLE),
                    (totals.workload_counts, ours),
                ):
                    sums[name] = sums.get(name, 0) + int(steps[owned][some].sum())


def _turns(columns: Iterable[Array]) -> Table:
    return Table(**dict(zip(TURN_COLUMNS.split(), columns, strict=True)))
