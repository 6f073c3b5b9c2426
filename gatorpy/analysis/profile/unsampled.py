"""Compares each thread's samples with the time that it ran, or with its count of the event.

What the samples don't cover becomes rows of `[unsampled]`, so that the other shares stay true. That
comes of threads that are briefer than a period, of lost records, of a sampler that is throttled or
has no counter, and of time in the kernel where only user space may be sampled. A clock also
takes no samples while the hypervisor has the CPU, but that time is no work of the thread's.

Chance gives one thread too many samples and another too few, so only a shortfall of all of them
together counts. It is shared among those that fall short, at the times when they do,
once the whole capture is read.
"""

from __future__ import annotations

import math

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.profile.weights import Weighted, is_narrowed
from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.timeline.slices import CountedSlices, TimeSlices
from gatorpy.analysis.timeline.spans import lengths_in
from gatorpy.analysis.timeline.steal import Steal
from gatorpy.analysis.totals.cpu_times import CpuTimes
from gatorpy.arrays.table import Array, Sums, Table, empty_table, joined, ragged
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.model.steal import Stolen
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.metadata import CLOCKS
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import UNSAMPLED
from gatorpy.read.tasks import IDLE, IDLE_LABEL

_LEAST_SHARE, _LEAST_PERIODS, _SIGMAS = 0.05, 10, 4
_FEW_PERIODS = 200  # a shorter run is too brief to judge
_STEP_NS = 20_000_000  # rows are this far apart, or in a long capture some doubling of it
_LONGEST_STEPS = 1000  # of one time slice
_MOST_ROWS = 100_000
_MOST_GHZ = 8  # a counter that seems faster has jumped, as an emulator's does
_STEPS = "time_ns cpu label due weight"  # `due` is in proportion to what its samples should weigh


def can_be_unsampled(reader: Reader, query: Query) -> bool:
    """The ptrace engine says so itself, and a filter on code leaves nothing to compare with."""
    is_of_running = query.time is Time.RUNNING and not query.by_energy
    has_sampler = reader.meta.engine == "perf" and bool(reader.meta.sampling)
    return is_of_running and has_sampler and not reader.selection.filters.by_code


class Unsampled:
    def __init__(self, driver: Driver, query: Query, counter: str | None) -> None:
        """`counter` is what the samples are weighed by, if that is not the sampled event."""
        self._reader, self._query, self._counter = driver.reader, query, counter
        self._slices, self._times = driver.need(TimeSlices), driver.need(CpuTimes)
        self._steal = driver.need(Steal)
        self._steps, self._step_ns = [empty_table(_STEPS)], _STEP_NS  # who ran when
        self._sampled, self._samples = Sums(np.float64), Sums()  # by label
        self._jumped = Sums()  # cycles that can't have been
        self._gone_ns = 0  # the time of the threads that have been settled

    def add(self, batch: Batch, rows: Weighted) -> Weighted | None:
        """Takes the batch's samples. With the last batch, returns the rows of [unsampled]."""
        reader = self._reader
        if not (reader.meta.sampled_events and reader.meta.sees_switches):
            return None
        self._sampled.add(rows.label, rows.weight)
        self._samples.add(rows.label)
        self._keep(Table(**rows[["time_ns", "cpu", "label", "weight"]], due=0 * rows.weight))
        for cpu, slices in self._slices.by_cpu.items():
            if reader.selection.has_cpu(cpu):
                self._note_slices(slices)
        return self._rows(self._shortfalls()) if batch.is_last else None

    def stolen(self) -> Stolen | None:
        """Returns the subject's time on a CPU, and the part of it that the hypervisor stole."""
        if not self._steal.is_seen:
            return Stolen(0, 0) if self._steal.is_measured else None
        labels, steps = np.arange(len(self._reader.tasks.labels)), self._merge()
        is_ours: Array = labels > IDLE_LABEL
        if is_narrowed(self._reader, self._query):
            is_ours &= self._reader.selection.subject(labels)
        if not (steps := steps[is_ours[steps.label]]).due.any():
            return None
        share = np.average(self._steal.shares(steps.time_ns), weights=steps.due)
        cpu_s = float(self._times.cpu_ns.first(len(labels))[is_ours].sum()) / 1e9
        return Stolen(float(share) * cpu_s, cpu_s)

    def settle_gone(self) -> Weighted | None:
        """Returns the rows of the threads that are gone, and of former names."""
        is_gone = np.ones(len(self._reader.tasks.labels), bool)
        is_gone[self._reader.tasks.labels_now()] = False
        rows, steps = self._rows(self._shortfalls(is_gone)), self._merge()
        self._steps = [steps[~is_gone[steps.label]]]
        self._gone_ns += int(self._times.cpu_ns.first(len(is_gone))[is_gone].sum())
        for sums in self._all_sums():
            sums.first(len(is_gone))[is_gone] = 0
        return rows

    def pin(self, pins: Pins) -> None:
        pins.labels(Table(label=self._reader.tasks.labels_now()), "label")
        pins.labels(self._steps[0], "label")

        def renumber() -> None:
            for sums in self._all_sums():
                sums.keep_only(pins.kept_labels)

        pins.afterwards.append(renumber)

    def _all_sums(self) -> list[Sums]:
        return [self._sampled, self._samples, self._jumped, *self._times.by_label()]

    def _note_slices(self, slices: CountedSlices) -> None:
        meta, windows = self._reader.meta, self._reader.windows
        event = self._counter or meta.sampled_events[0]
        slices = slices[(slices.label > IDLE_LABEL) & (lengths_in(slices, windows) > 0)]
        rates: Array = np.ones(len(slices))
        if meta.scope is Scope.SYSTEM and event in meta.counters and not event.startswith(CLOCKS):
            counts = slices.counts[:, meta.counters.index(event)].clip(min=0)
            rates = counts / (slices.end_ns - slices.start_ns)
            is_jump = (rates > _MOST_GHZ) & ("cycles" in event)
            self._jumped.add(slices.label[is_jump], counts[is_jump])
            rates[is_jump] = 0
        rated = Table(**slices[["start_ns", "end_ns", "cpu", "label"]], rate=rates)
        sizes_ns = _STEP_NS * ((rated.end_ns - rated.start_ns) // (_STEP_NS * _LONGEST_STEPS) + 1)
        firsts = rated.start_ns // sizes_ns
        pieces = rated.end_ns // sizes_ns - firsts + 1
        steps, sizes_ns = rated[np.repeat(np.arange(len(rated)), pieces)], sizes_ns.repeat(pieces)
        edges_ns = ragged(firsts, pieces) * sizes_ns
        starts_ns = windows.counted_by(np.maximum(steps.start_ns, edges_ns))
        each_ns = windows.counted_by(np.minimum(steps.end_ns, edges_ns + sizes_ns)) - starts_ns
        times_ns = windows.when(starts_ns + each_ns // 2)
        amounts = {"due": each_ns * steps.rate, "weight": np.zeros(len(steps))}
        self._keep(
            Table(time_ns=times_ns, cpu=steps.cpu, label=steps.label, **amounts)[each_ns > 0]
        )

    def _keep(self, steps: Table) -> None:
        self._steps.append(steps)
        if sum(map(len, self._steps[1:])) > max(_MOST_ROWS, len(self._steps[0])):
            self._merge()

    def _merge(self) -> Table:
        """Leaves one row for each step, CPU and label."""
        steps = joined(self._steps)
        while len(steps):
            keys = steps.time_ns // self._step_ns
            for column in (steps.cpu + 1, steps.label):
                keys = keys * (int(column.max()) + 1) + column
            order = np.argsort(keys, kind="stable")
            firsts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))
            steps = Table(
                time_ns=np.minimum.reduceat(steps.time_ns[order], firsts),
                **steps[["cpu", "label"]][order[firsts]],
                due=np.add.reduceat(steps.due[order], firsts),
                weight=np.add.reduceat(steps.weight[order], firsts),
            )
            if len(steps) <= _MOST_ROWS or self._step_ns > int(np.ptp(steps.time_ns)):
                break
            self._step_ns *= 2
        self._steps = [steps]
        return steps

    def _shortfalls(self, is_due: Array | bool = True) -> Array:
        """Returns the missing weight by label. The workload is judged separately, so that its
        result is the same with `--system`."""
        reader, count = self._reader, len(self._reader.tasks.labels)
        times_ns, shortfalls = self._times.cpu_ns.first(count), np.zeros(count)
        if (counted := self._counted(times_ns)) is None:
            return shortfalls
        sampled, samples = self._sampled.first(count), self._samples.first(count)
        # A count is read at a switch, so what came before an exec can be under the later name.
        labels = np.flatnonzero(((counted != 0) | (sampled != 0)) & is_due)
        labels = labels[[reader.tasks.labels[n][0].tid != IDLE for n in labels.tolist()]]
        if is_narrowed(reader, self._query):
            labels = labels[reader.selection.subject(labels)]
        sampling = reader.meta.sampling or {}
        if rate_hz := sampling.get("rate_hz"):
            expected = times_ns / 1e9 * rate_hz
        else:
            period = None if self._counter else sampling.get("period")
            expected = counted / (period or math.inf)
        slices = self._times.slices.first(count) * (samples > 0)
        is_workloads = reader.tasks.in_workload(labels)
        for some in (labels[is_workloads], labels[~is_workloads]):
            if not (taken := samples[some].sum()) or expected[some].sum() < _FEW_PERIODS:
                continue
            # Chance gives or takes about a sample at each end of a time slice.
            chance = _LEAST_PERIODS + _SIGMAS * math.sqrt(min(slices[some].sum(), taken)) / 2
            least = max(chance * sampled[some].sum() / taken, _LEAST_SHARE * counted[some].sum())
            if (owed := (counted - sampled)[some]).sum() >= least:
                shortfalls[some] = owed.clip(min=0) * owed.sum() / owed.clip(min=0).sum()
        return shortfalls

    def _counted(self, times_ns: Array) -> Array | None:
        """Returns, by label, what the samples should add up to."""
        meta = self._reader.meta
        event = self._counter or meta.sampled_events[0]
        if event.startswith(CLOCKS):
            samplers = (d.attr for d in meta.descriptions if d.role == Role.SAMPLER)
            excludes = any(a.flags & (Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_USER) for a in samplers)
            # Whoever asked for one mode alone wants shares of that.
            is_whole = not excludes or "no_kernel" in meta.notice_codes
            return times_ns - self._stolen_ns(len(times_ns)) if is_whole else None
        if meta.scope is Scope.SYSTEM:
            if not (counts := self._times.counts.get(event)):
                return None
            true = counts.first(len(times_ns)) - self._jumped.first(len(times_ns))
            return true.clip(min=0).astype(np.float64)
        # A workload's count is known only in all.
        total = sum(value for *_, value in meta.totals.get(event, ()))
        all_ns = times_ns.sum() + self._gone_ns
        is_possible = "cycles" not in event or total <= _MOST_GHZ * all_ns
        is_known = total and is_possible and times_ns.any() and not self._reader.selection.filters
        return total * (times_ns / all_ns) if is_known else None

    def _stolen_ns(self, count: int) -> Array | int:
        if not self._steal.is_seen:
            return 0
        steps = self._merge()
        return np.bincount(steps.label, steps.due * self._steal.shares(steps.time_ns), count)

    def _rows(self, shortfalls: Array) -> Weighted | None:
        if not shortfalls.any():
            return None
        steps = self._merge()
        steps = steps[(shortfalls[steps.label] > 0) & (steps.due > 0)]
        wholes = (self._sampled.first(len(shortfalls)) + shortfalls)[steps.label]
        owed = wholes * _parts(steps.label, steps.due) - steps.weight
        if not len(steps := steps[owed > 0]):
            return None
        parts = _parts(steps.label, owed[owed > 0])
        stacks = np.full(len(steps), self._reader.stacks.stand_in(UNSAMPLED))
        return Weighted(
            **steps[["time_ns", "cpu", "label"]],
            stack=stacks,
            event=0 * stacks,
            weight=shortfalls[steps.label] * parts,
            count=0 * stacks,
        )


def _parts(labels: Array, amounts: Array) -> Array:
    """Returns each amount as a fraction of the total for its label."""
    return np.asarray(amounts / np.bincount(labels, amounts)[labels])
