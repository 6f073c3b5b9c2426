"""Profiles: the number and weight of samples by stack, thread and CPU."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.counts import CountedRows, CountSums
from gatorpy.analysis.profile.off_cpu import OffCpu
from gatorpy.analysis.profile.unsampled import Unsampled, can_be_unsampled
from gatorpy.analysis.profile.weights import Weighted, is_narrowed, weighed
from gatorpy.analysis.query import Query, Subject, Time
from gatorpy.analysis.timeline.ticks import blocked_samples
from gatorpy.arrays.table import Array, Sums, Table, groups, joined
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.roles import WITH_STACKS, Role
from gatorpy.formats.stream.ticks import NO_SYSCALL, TickFlag
from gatorpy.model.metrics import formula_name
from gatorpy.model.steal import Stolen
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.tables import Samples
from gatorpy.text.cpu_list import name_cpus

_PERF_OFF_CPU = "offcpu-time"


class Weights:
    """Samples, and the sum of their weights, by some key."""

    def __init__(self) -> None:
        self.samples = Sums()
        self.weight = Sums(np.float64)
        self.squares = Sums(np.float64)  # of the weights of true samples, for the sampling error

    def add(self, keys: Array, weights: Array, samples: Array) -> None:
        squares = weights * weights * samples
        if len(keys) > keys.max(initial=0) and not (np.ptp(weights) or np.ptp(samples)):
            # Few keys and a fixed period, as by CPU: one count serves for all three sums.
            counts = np.bincount(keys)
            keys = np.arange(len(counts))
            samples, weights, squares = (counts * one[0] for one in (samples, weights, squares))
        self.samples.add(keys, samples)
        self.weight.add(keys, weights)
        self.squares.add(keys, squares)


class Profile:
    """The sums of one event's samples."""

    def __init__(self, event: str | None, workload_only: bool) -> None:
        self.event = event
        self.workload_only = workload_only  # or else only the tasks that the filters name
        self.by_stack, self.by_label, self.by_cpu = Weights(), Weights(), Weights()
        self.waits_ns: Counter[tuple[int, ...]] = Counter()  # by stack, state, syscall, is_32_bit
        self.samples = 0
        self.weight = 0.0
        self.knows_cpus = True
        self.is_exact = False  # the weights were measured, and have no sampling error
        self.counts: CountSums | None = None

    def add(self, table: Weighted) -> None:
        placed = table.cpu >= 0
        self.by_stack.add(table.stack, table.weight, table.count)
        self.by_label.add(table.label, table.weight, table.count)
        self.by_cpu.add(table.cpu[placed], table.weight[placed], table.count[placed])
        self.knows_cpus &= not table.count[~placed].any()
        self.samples += int(table.count.sum())
        self.weight += float(table.weight.sum())

    def add_waits(self, ticks: Samples | Table) -> None:
        is_32_bit = ticks.flags & TickFlag.IS_32_BIT != 0
        keys = np.column_stack((ticks.stack, ticks.state, ticks.syscall, is_32_bit))
        distinct, repeats = np.unique(keys, axis=0, return_inverse=True)
        totals = np.bincount(repeats.ravel(), ticks.seen_ns, len(distinct))
        for key, total in zip(distinct.tolist(), totals.tolist(), strict=True):
            self.waits_ns[tuple(key)] += int(total)

    def add_sums(self, rows: Weighted) -> None:
        """Blocked time of which no state or system call is known."""
        for stack, time_ns in zip(rows.stack.tolist(), rows.weight.tolist(), strict=True):
            self.waits_ns[stack, 0, NO_SYSCALL, False] += int(time_ns)

    def share(self, weight: float) -> float | None:
        return round(100 * weight / self.weight, 4) if self.weight else None

    def stacks(self, count: int, also: Array | bool = False) -> Table:
        """Returns `stack`, `samples` and `weight` for each of `count` stacks that was seen."""
        samples, weight = self.by_stack.samples.first(count), self.by_stack.weight.first(count)
        table = Table(stack=np.arange(count), samples=samples, weight=weight)
        is_seen = (samples > 0) | (weight > 0) | also
        is_seen[self.counts.stacks if self.counts else []] = True
        return table[is_seen]


class Profiles:
    """Keeps a profile for each event, since the weights of two events can't be added."""

    def __init__(self, driver: Driver, query: Query, with_unsampled: bool = True) -> None:
        self.latest: dict[str | None, Weighted] = {}  # the latest batch's rows, by event
        self._reader, self._query = (reader := driver.reader), query
        with_unsampled = with_unsampled and can_be_unsampled(reader, query)
        is_running = query.time is Time.RUNNING
        counters = reader.meta.sample_counters if is_running else []
        asked = _matching(counters, query.event) if query.event else []
        is_counter = len(asked) == 1 and asked[0] not in reader.meta.sampled_events
        self._counter = asked[0] if is_counter else None
        self._unsampled = Unsampled(driver, query, self._counter) if with_unsampled else None
        self.counted: Table | None = None  # the latest batch's
        is_of_code = query.subject is Subject.CODE
        self._counted = CountedRows(reader, query) if counters and is_of_code else None
        self._counts = CountSums(reader) if self._counted else None
        self._by_event: dict[str | None, Profile] = {}
        self._settled: Profile | None = None
        is_asked = reader.meta.off_cpu and query.time is not Time.RUNNING
        self._off_cpu = OffCpu(driver, query) if is_asked else None

    @property
    def settled_ns(self) -> int | None:
        """Rows from here on are still to come, where that is before the last batch's end."""
        return self._off_cpu.settled_ns if self._off_cpu else None

    def add(self, batch: Batch) -> None:
        self._check()
        self.latest = self._add(batch)
        if self._counted and self._counts:
            self.counted = self._counted.of(batch)
            self._counts.add(self.counted)

    def pin(self, pins: Pins) -> None:
        """`latest` becomes what the threads that are gone were owed. The sums by stack and by label
        begin again."""
        self.latest, self._counted, self._counts = {}, None, None
        if owing := self._off_cpu or self._unsampled:
            if rows := owing.settle_gone():
                self.chosen().add(rows)
                self.latest[self.chosen().event] = rows
                pins.labels(rows, "label")
                pins.stacks(rows, "stack")
            owing.pin(pins)
        for profile in self._by_event.values():
            profile.by_stack, profile.by_label, profile.counts = Weights(), Weights(), None
            profile.waits_ns.clear()

    def _add(self, batch: Batch) -> dict[str | None, Weighted]:
        reader, meta = self._reader, self._reader.meta
        if meta.is_ptrace and not meta.sampled_events:
            return {}
        if self._off_cpu:
            profile, (table, sleeps) = self.chosen(), self._off_cpu.add(batch)
            profile.is_exact = self._query.time is Time.BLOCKED
            profile.add(table)
            profile.add_waits(sleeps)
            return {profile.event: table} if len(table) else {}
        table = weighed(reader, self._query, batch, self._counter)
        if self._unsampled and (more := self._unsampled.add(batch, table)):
            table = joined([table, more])
            table = table[np.argsort(table.time_ns, kind="stable")]
        if meta.is_ptrace and self._query.time is not Time.RUNNING:
            blocked = blocked_samples(batch.samples)
            self._of(meta.sampled_events[0]).add_waits(blocked[reader.selection.samples(blocked)])
        # Each CPU has its own description of an event.
        names = self._names()
        events: list[str | None] = [*dict.fromkeys(names.values())] or [None]
        if self._counter or len(events) == 1:
            tables = {self._counter or events[0]: table} if len(table) else {}
        else:
            places = [events.index(names.get(d.name, events[0])) for d in meta.descriptions]
            by_event = groups(np.array(places, np.int64)[table.event])
            tables = {events[place]: table[indices] for place, indices in by_event}
        for event, rows in tables.items():
            self._of(event).add(rows)
            if event == _PERF_OFF_CPU:
                self._of(event).add_sums(rows)
        return tables

    def _check(self) -> None:
        """Raises if the capture can't answer the query."""
        meta = self._reader.meta
        if self._query.time is not Time.RUNNING and not (meta.has_wait_stacks or self._sums()):
            flag = "--off-cpu as root" if "no_off_cpu" in meta.notice_codes else "--off-cpu"
            times = " For the times alone, see --by thread." if meta.sees_switches else ""
            raise CaptureError(
                "this capture has no stacks of threads that were waiting.",
                f"Record with {flag}, or --engine ptrace.{times}",
            )

    def stolen(self) -> Stolen | None:
        return self._unsampled.stolen() if self._unsampled else None

    def settle(self) -> str | None:
        """Keeps to the event that is chosen now, whichever has samples later."""
        self._settled = self.chosen()
        return self._settled.event

    def chosen(self) -> Profile:
        """Returns the profile of the event that was asked for, or else of the first with
        samples."""
        if self._settled:
            return self._settled
        if self._counter:
            return self._of(self._counter)
        events, asked = list(dict.fromkeys(self._names().values())), self._query.event
        asked = self._sums() or asked
        if self._off_cpu:  # there may be no sampler
            events = events or [self._query.time.value]
        if asked is None:
            sampled = [event for event in events if self._of(event).samples]
            return self._of(next(iter(sampled or events), None))
        if len(matches := _matching(events, asked)) == 1:
            return self._of(matches[0])
        if len(matches := matches or _matching(self._reader.meta.sample_counters, asked)) > 1:
            raise CaptureError(f"{asked} could be {' or '.join(matches)}.", "Name one in full.")
        events = list(dict.fromkeys([*events, *self._reader.meta.sample_counters]))
        has = f"It has: {', '.join(events)}." if events else "It was recorded without sampling."
        raise CaptureError(f"this capture has no samples of {asked}.", has)

    def warnings(self) -> list[str]:
        if self._off_cpu:
            return self._off_cpu.warnings()
        if self._counter:
            return self._lacking_cpus(self._counter)
        shown = self.chosen().event
        others = [
            event
            for event in dict.fromkeys(self._names().values())
            if event != shown and self._of(event).samples
        ]
        if self._query.event is not None or self._sums() or not others:
            return []
        return [f"this shows only {shown}. Pick another with --event: {', '.join(others)}."]

    def _lacking_cpus(self, counter: str) -> list[str]:
        samplers = [
            d for d in self._reader.meta.descriptions if d.role in WITH_STACKS and d.cpu >= 0
        ]
        having = {d.cpu for d in samplers if counter in (d.name, *d.members)}
        lacking = {d.cpu for d in samplers if d.role == Role.SAMPLER} - having
        return [f"{counter} was not counted on {name_cpus(lacking)}."] if lacking else []

    def _names(self) -> dict[str, str]:
        """The profile that each sampled event goes into. A cluster's can still be asked for."""
        meta, asked = self._reader.meta, (self._query.event or "").strip().lower()
        wholes = meta.whole_events()
        wholes = {} if asked in map(str.lower, wholes) else wholes
        return {name: wholes.get(name, name) for name in meta.sampled_events}

    def _sums(self) -> str | None:
        """The event that holds blocked time, if that is wanted from `perf record --off-cpu`."""
        has_sums = _PERF_OFF_CPU in self._reader.meta.sampled_events
        return _PERF_OFF_CPU if has_sums and self._query.time is Time.BLOCKED else None

    def _of(self, event: str | None) -> Profile:
        if event not in self._by_event:
            self._by_event[event] = Profile(event, is_narrowed(self._reader, self._query))
            self._by_event[event].counts = self._counts
        return self._by_event[event]


def _matching(events: list[str], typed: str) -> list[str]:
    """Returns the events that match most closely."""
    for spelling in (str, str.lower, _bare, lambda event: formula_name(_bare(event))):
        if matches := [event for event in events if spelling(event) == spelling(typed.strip())]:
            return matches
    return []


def _bare(event: str) -> str:
    """Strips an event's modifiers, PMU and terms: `cpu/cycles,period=9/u` becomes `cycles`."""
    name = event.lower().split("/")[1] if "/" in event else event.lower()
    name, _, rest = name.partition(",")[0].partition(":")
    return name if set(rest) <= set("ukhigpsdwe") else f"{name}:{rest}"
