"""Every sample under each weight, and a profile of any selection of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.ledger import NO_THREADS, Ledger
from gatorpy.analysis.energy.summary import energy_warnings, has_energy
from gatorpy.analysis.profile.counts import CountSums
from gatorpy.analysis.profile.profiles import Profile, Profiles
from gatorpy.analysis.profile.weights import Weighted
from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.timeline.activity import Activities
from gatorpy.analysis.timeline.spans import FOREVER
from gatorpy.arrays.table import Array, Sums, Table, joined
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.spaces import OTHERS
from gatorpy.viewer.store.roster import Roster
from gatorpy.viewer.store.waits import STACKS, StoredWaits

WEIGHTS = ("cpu", "blocked", "energy")
_COUNTS = "counts"
_LARGEST_CHUNK = 1 << 18
_KEPT = ("time_ns", "weight", "length_ns", "counts", "is_steady")
_RESTARTED = (
    "blocked time is too low: to stay within its memory, the viewer dropped the sleeps that were"
    " under way at one time. View the file for all of them."
)


@frozen
class Choice:
    """What is selected. Empty sets leave nothing out."""

    start_ns: int | None = None
    end_ns: int | None = None
    threads: frozenset[int] = frozenset()
    cpus: frozenset[int] = frozenset()
    system: bool = False
    weight: str = "cpu"


class StoredSamples:
    """A row that has a `length_ns` stands for so much counted time, up to its `time_ns`."""

    def __init__(self, timeline: Driver, roster: Roster, event: str | None) -> None:
        self._timeline, self._reader, self._roster = timeline, timeline.reader, roster
        self._query = Query("function", system=True, event=event)
        self._chunks: dict[str, list[Table]] = {kind: [] for kind in (*WEIGHTS, _COUNTS)}
        self._ledger: Ledger | None = None
        self._had_energy = False
        self.waits = StoredWaits(timeline.reader, roster)
        self._restarted_ns: int | None = None  # the last, while that moment is kept
        self._start()

    def __len__(self) -> int:
        return len(self.waits) + sum(len(one) for some in self._chunks.values() for one in some)

    @property
    def event(self) -> str | None:
        return self._running.chosen().event if self._reader.meta.sampled_events else None

    @property
    def lacks_cpus(self) -> bool:
        chunks = self._chunks["cpu"]
        return bool(chunks) and all(chunk.cpu.max() < 0 for chunk in chunks)

    def why_not(self, weight: str) -> str | None:
        """What it would take for the capture to have that weight."""
        meta = self._reader.meta
        if weight == "cpu":
            return None if meta.sampling else "This was recorded with -F 0, so it has no samples."
        if weight == "blocked":
            return None if meta.has_wait_stacks else "Record with --off-cpu."
        if self._had_energy:
            return None
        return "The sensor has given no energy." if self._ledger else "Record with --sensor."

    def warnings(self, weight: str) -> list[str]:
        if weight == "energy":
            ledger = self._ledger
            return energy_warnings(self._reader, ledger, self._query) if ledger else []
        if weight == "cpu":
            return self._running.warnings()
        is_short = self._reader.meta.off_cpu and self._restarted_ns is not None
        whose = "over the whole system, " if self._reader.meta.scope is Scope.SYSTEM else ""
        texts = self._blocked.warnings() if self._blocked else []
        found = [whose * text[:1].isdigit() + text for text in texts]
        return found + [_RESTARTED] * is_short

    def add(self, batch: Batch) -> None:
        meta = self._reader.meta
        if (meta.sensors.total or meta.sensors.model) and not self._ledger:
            self._ledger = self._driver.need(Ledger, self._query)
        self._driver.add(batch)
        if tables := self._running.latest:
            self._query = replace(self._query, event=self._running.settle())
            self._keep("cpu", tables.get(self._query.event))
        self._keep(_COUNTS, self._running.counted)
        for table in self._blocked.latest.values() if self._blocked else ():
            lengths = {"length_ns": table.weight.astype(np.int64)} if meta.off_cpu else {}
            self._keep("blocked", Table(**table, **lengths))
        self._keep_energy()
        self.waits.add(self._activities.closed)

    def forget(self, before_ns: int) -> None:
        self.waits.forget(before_ns)
        if (self._restarted_ns or 0) < before_ns:
            self._restarted_ns = None
        for chunks in self._chunks.values():
            kept = (c if c.time_ns[0] >= before_ns else c[c.time_ns >= before_ns] for c in chunks)
            chunks[:] = filter(len, kept)

    def evict(self) -> None:
        """Has the reader evict all but the stacks that are kept here."""
        if self._ledger:
            self._ledger.settle(self._reader.end_ns)
            self._keep_energy()
        self._restarted_ns = self._reader.end_ns
        self._reader.evict(self._pin)
        self._start()

    def _pin(self, pins: Pins) -> None:
        for chunk in (chunk for some in self._chunks.values() for chunk in some):
            pins.stacks(chunk, "stack")
        for chunk in self.waits.chunks:
            for name in STACKS:
                pins.stacks(chunk, name)

    def profile(self, choice: Choice) -> Profile:
        """Builds the profile that `report` would, with the same filters."""
        reader = self._reader
        is_narrowed = bool(choice.threads or (reader.meta.workload and not choice.system))
        profile = Profile(self.event, is_narrowed)
        for chunk in self._chunks[choice.weight]:
            rows = self._in_time(chunk, choice)
            is_chosen = _chosen(rows, choice)
            stacks, weights, counts = rows.stack, rows.weight, rows.count.astype(np.int64)
            if choice.weight == "energy":  # whose shares are always of all that the machine used
                is_chosen |= rows.cpu == NO_THREADS
                stacks = np.where(is_chosen, stacks, reader.stacks.stand_in(OTHERS))
                counts = counts * is_chosen
            elif not is_chosen.all():
                stacks, weights, counts = stacks[is_chosen], weights[is_chosen], counts[is_chosen]
            profile.by_stack.add(stacks, weights, counts)
            profile.samples += int(counts.sum())
            profile.weight += float(weights.sum())
        if choice.weight == "cpu" and self._chunks[_COUNTS]:
            profile.counts = CountSums(reader)
            for rows in (self._in_time(chunk, choice) for chunk in self._chunks[_COUNTS]):
                profile.counts.add(rows[_chosen(rows, choice)])
        if choice.weight == "blocked" and reader.meta.off_cpu:  # each wait was timed
            profile.by_stack.squares, profile.is_exact = Sums(np.float64), True
        return profile

    def _start(self) -> None:
        self._driver = driver = Driver(self._reader, self._timeline)
        self._running, blocked = (
            driver.need(Profiles, self._query),
            replace(self._query, time=Time.BLOCKED),
        )
        self._blocked = (
            driver.need(Profiles, blocked) if self._reader.meta.has_wait_stacks else None
        )
        self._activities = driver.need(Activities, stacks=True)
        self._ledger = None

    def _keep_energy(self) -> None:
        if ledger := self._ledger:
            instants = [Table(**one, length_ns=0 * one.time_ns) for one in ledger.shares]
            for tables in filter(None, (instants, ledger.shares_apart)):
                self._keep("energy", joined(tables))
            ledger.shares, ledger.shares_apart = [], []
            self._had_energy |= has_energy(ledger)

    def _keep(self, weight: str, table: Table | Weighted | None) -> None:
        if table is None or not len(table):
            return
        reader, chunks = self._reader, self._chunks[weight]
        rows = Table(
            **table[[name for name in _KEPT if name in table]],
            thread=self._roster.numbers(table.label),
            is_workloads=reader.tasks.in_workload(table.label) | (not reader.meta.workload),
            cpu=table.cpu.astype(np.int32),
            stack=table.stack.astype(np.int32),
        )
        if "count" in table:
            rows = Table(**rows, count=table.count.astype(np.int8))
        while chunks and len(chunks[-1]) <= min(2 * len(rows), _LARGEST_CHUNK - len(rows)):
            rows = joined([chunks.pop(), rows])
        chunks.append(rows[np.argsort(rows.time_ns, kind="stable")])

    def _in_time(self, chunk: Table, choice: Choice) -> Table:
        """A row that lasts has the part of its weight that lies in the range."""
        if choice.start_ns is None and choice.end_ns is None:
            return chunk
        counting = self._reader.counting
        range_ns = np.array([choice.start_ns or 0, choice.end_ns or FOREVER])
        first, last = np.searchsorted(chunk.time_ns, range_ns).tolist()
        if "length_ns" not in chunk:
            rows = chunk[first:last]
            return rows[counting.hold(rows.time_ns)]
        rows, (start_ns, end_ns) = chunk[first:], counting.counted_by(range_ns)
        ends_ns = counting.counted_by(rows.time_ns)
        inside_ns = ends_ns.clip(max=end_ns) - (ends_ns - rows.length_ns).clip(min=start_ns)
        parts = inside_ns / rows.length_ns.clip(min=1)
        shares: Array = np.where(rows.length_ns > 0, parts, rows.time_ns < range_ns[1])
        return rows.replace(weight=rows.weight * shares)[shares > 0]


def _chosen(rows: Table, choice: Choice) -> Array:
    is_chosen = rows.is_workloads | choice.system
    if choice.threads:
        is_chosen = np.isin(rows.thread, list(choice.threads))
    if choice.cpus:
        is_chosen &= np.isin(rows.cpu, list(choice.cpus))
    return np.asarray(is_chosen)
