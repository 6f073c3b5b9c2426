"""Sums of time slices: each thread's time and counts, and what each CPU was doing."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import field

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.slices import NO_SWITCH, OFFLINE, CountedSlices, TimeSlices
from gatorpy.analysis.timeline.spans import lengths_in, own_lengths
from gatorpy.arrays.table import Array, Sums
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import mutable
from gatorpy.model.tasks import Thread
from gatorpy.read.batches import Batch
from gatorpy.read.tables import Switches
from gatorpy.read.tasks import IDLE_LABEL, UNSEEN
from gatorpy.read.tracepoints.switches import NOT_COUNTED


class ExitCounts:
    """Each thread's counts in a recording of a workload alone, where no switch reads the counters.
    A thread that inherited its events reports its own count as it exits. The rest of each total is
    that of the thread that the event was opened on, and of any descendants still alive at the
    end."""

    def __init__(self, driver: Driver) -> None:
        self._reader = driver.reader
        self._own: dict[str, Counter[Thread]] = defaultdict(Counter)
        self._reports: dict[str, Counter[Thread]] = defaultdict(Counter)  # one from each CPU

    def add(self, batch: Batch) -> None:
        meta, table = self._reader.meta, batch.exit_counts
        columns = (table[name].tolist() for name in ("label", "event", "value"))
        for label, event, value in zip(*columns, strict=True):
            name, thread = meta.descriptions[event].name, self._reader.tasks.labels[label][0]
            self._own[name][thread] += value
            self._reports[name][thread] += 1

    def shares(self, name: str) -> list[tuple[set[Thread], int]]:
        """Sets of threads, each with its count. Most hold one thread; a larger can't be split."""
        totals: Counter[int] = Counter()
        events: Counter[int] = Counter()
        for tid, _, value in self._reader.meta.totals.get(name, ()):
            totals[tid or 0] += value
            events[tid or 0] += 1
        families: dict[int, set[Thread]] = defaultdict(set)
        for thread, _ in self._reader.tasks.labels:
            opened_on = thread if thread.tid in totals else thread.first or thread
            families[opened_on.tid].add(thread)
        shares = []
        for tid, total in totals.items():
            done = {t for t in families[tid] if self._reports[name][t] == events[tid]}
            shares += [({thread}, self._own[name][thread]) for thread in done]
            shares.append((families[tid] - done, total - sum(self._own[name][t] for t in done)))
        return shares


@mutable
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


class CpuTimes:
    """Adds up time slices by thread and by CPU. It stays empty for a capture with no switches."""

    def __init__(self, driver: Driver) -> None:
        self._reader, self._slices = driver.reader, driver.need(TimeSlices)
        self.cpus: dict[int, CpuTotals] = defaultdict(CpuTotals)
        self.shared_ns = 0  # in slices that cross an edge of the filters' times
        # By label:
        self.cpu_ns, self.slices, self.switches = Sums(), Sums(), Sums()
        self.counts = {name: Sums() for name in self._reader.meta.counters}
        self.uncounted = {name: Sums() for name in self.counts}  # slices without that counter

    def add(self, batch: Batch) -> None:
        reader = self._reader
        for cpu, slices in self._slices.by_cpu.items() if reader.meta.sees_switches else ():
            if reader.selection.has_cpu(cpu):
                self._add_switches(self.cpus[cpu], batch.switches, slices)
                self._add_slices(self.cpus[cpu], slices)

    def by_label(self) -> list[Sums]:
        own = self.cpu_ns, self.slices, self.switches
        return [*own, *self.counts.values(), *self.uncounted.values()]

    def _add_switches(self, totals: CpuTotals, switches: Switches, slices: CountedSlices) -> None:
        is_shown = (slices.switch != NO_SWITCH) & self._reader.selection.times(slices.end_ns)
        places = slices.switch[is_shown]
        left = switches.prev_label[places[switches.prev_tid[places] != UNSEEN]]
        self.switches.add(left)
        totals.switches += len(places if self._reader.meta.scope is Scope.SYSTEM else left)

    def _add_slices(self, totals: CpuTotals, slices: CountedSlices) -> None:
        reader, all_ns = self._reader, lengths_in(slices, self._reader.windows)
        if (is_offline := slices.label == OFFLINE).any():
            totals.offline_ns += int(all_ns[is_offline].sum())
            slices, all_ns = slices[~is_offline], all_ns[~is_offline]
        owned, shares = slices.label >= 0, None
        if reader.selection.filters.by_time:
            # The counters are not read at an edge, so a slice that crosses one is shared by time.
            shares = all_ns / lengths_in(slices, reader.counting).clip(min=1)
            self.shared_ns += int(all_ns[(slices.label > IDLE_LABEL) & (shares < 1)].sum())
            owned &= all_ns > 0
        labels, lengths_ns = slices.label[owned], all_ns[owned]
        ours, is_busy = reader.selection.subject(labels), labels != IDLE_LABEL
        is_by_thread = len(reader.selection.own_windows) > 1
        own_ns = own_lengths(slices[owned], reader.selection) if is_by_thread else lengths_ns
        self.cpu_ns.add(labels, own_ns)
        self.slices.add(labels)
        totals.idle_ns += int(lengths_ns[~is_busy].sum())
        totals.busy_ns += int(lengths_ns[is_busy].sum())
        totals.workload_ns += int(lengths_ns[ours].sum())
        for name, rises in zip(self.counts, slices.counts.T, strict=True):
            counted = rises != NOT_COUNTED
            self.uncounted[name].add(labels[~counted[owned]])
            if not counted.all():
                totals.uncounted.add(name)
            if not counted[owned][ours].all():
                totals.workload_uncounted.add(name)
            if counted.any():
                steps: Array = rises.clip(min=0)
                steps = steps if shares is None else np.rint(steps * shares).astype(np.int64)
                own = steps[owned]
                parts = np.rint(own * (own_ns / lengths_ns)).astype(int) if is_by_thread else own
                self.counts[name].add(labels, parts)
                for sums, some in (
                    (totals.counts, steps),
                    (totals.busy_counts, own[is_busy]),
                    (totals.workload_counts, own[ours]),
                ):
                    sums[name] = sums.get(name, 0) + int(some.sum())
