"""Shares out the energy, so that every joule is in exactly one place."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.activity import Activity, Pieces, Stretch
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.profile.weights import Weighted, is_narrowed
from gatorpy.analysis.query import Query
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.sensors import SensorSpans
from gatorpy.analysis.timeline.slices import Slices
from gatorpy.analysis.timeline.spans import Levels, counted, cut
from gatorpy.arrays.table import Array, Sums, Table, distinct, groups, joined
from gatorpy.formats.stream.roles import Role
from gatorpy.model.rows import Row
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.spaces import BASELINE, IDLE_TIME, OTHERS, UNSAMPLED
from gatorpy.read.values import NO_CPU

APART = (IDLE_TIME, OTHERS, UNSAMPLED, BASELINE)
NO_THREADS = -2  # as the CPU of energy that is no thread's
_PLACE = ["time_ns", "cpu", "label", "stack"]
_MODEL_INTERVAL_NS = 10_000_000
_MOST_MODEL_INTERVALS = 1 << 16  # at once; a longer stretch gets longer ones
_LONGEST_WAIT_NS = 120_000_000_000  # for a reading; what ran before that is dropped


class Model:
    def __init__(self, driver: Driver) -> None:
        self._reader, self._frequency = driver.reader, driver.need(CpuStates, Role.FREQUENCY)
        self._khz: dict[int, Levels] = defaultdict(Levels.of_rows)  # by CPU, in counted time

    def add(self, batch: Batch) -> None:
        for cpu, spans in self._frequency.closed.items():
            self._khz[cpu] = joined([self._khz[cpu], counted(spans, self._reader.windows)])

    def joules(self, slices: Slices, until_ns: int) -> Array:
        """Estimates each slice's energy, or gives NaN where its frequency or power is not known.
        Times are counted ones, and later slices begin at `until_ns` or after."""
        reader, joules = self._reader, np.full(len(slices), np.nan)
        for cpu, own in groups(slices.cpu):
            if cpu in reader.meta.sensors.model:
                still_open = counted(self._frequency.open(cpu, reader.end_ns), reader.windows)
                khz = joined([self._khz[cpu], still_open])
                steps, powers = np.array(reader.meta.sensors.model[cpu]).T
                watts = powers[np.searchsorted(steps, khz.value).clip(max=len(steps) - 1)]
                whole = Levels(**slices[["start_ns", "end_ns"]][own], value=np.arange(len(own)))
                pieces, places = cut(whole, khz)
                lengths_ns = pieces.end_ns - pieces.start_ns
                known_ns = np.bincount(pieces.value, lengths_ns, len(own))
                used = np.bincount(pieces.value, watts[places] * lengths_ns / 1e9, len(own))
                joules[own] = np.where(known_ns == whole.end_ns - whole.start_ns, used, np.nan)
        for cpu, spans in self._khz.items():
            self._khz[cpu] = spans[spans.end_ns > until_ns]
        return joules


def energy_fields(joules: float, seconds: float) -> Row:
    return {"joules": joules, "watts": joules / seconds if seconds else None}


class EnergySums:
    """Joules by some key, and the time in which they were used."""

    def __init__(self) -> None:
        self.joules, self.seconds = Sums(np.float64), Sums(np.float64)

    def add(self, keys: Array, joules: Array, lengths_ns: Array) -> None:
        self.joules.add(keys, joules)
        self.seconds.add(keys, lengths_ns / 1e9)

    def of(self, keys: list[int]) -> tuple[float, float]:
        """Returns the total joules and seconds of those keys."""
        count = max(keys, default=0) + 1
        return float(self.joules.first(count)[keys].sum()), float(
            self.seconds.first(count)[keys].sum()
        )


class Ledger:
    """`by_stack` has it all. So have `by_label` and `apart` together."""

    def __init__(self, driver: Driver, query: Query) -> None:
        self._reader, self._query = (reader := driver.reader), query
        self.by_stack, self.by_label, self.by_cpu = EnergySums(), EnergySums(), EnergySums()
        self.apart = EnergySums()  # what is no thread's, by its stand-in from `APART`
        # What the latest batch shared out: to stacks, and apart, with the time that each is for.
        self.shares: list[Weighted] = []
        self.shares_apart: list[Table] = []
        self.settled_ns = 0  # what lies before this moment has been shared out
        self.total_j = 0.0
        self.measured_ns = 0
        self.intervals = 0
        # A sensor may give each value many times over. Of the stretches in which it held one:
        self.holds = self.held_samples = 0
        self.held_unmixed = 0  # the samples of the main function of each thread and stretch
        self._last_power = math.nan
        self.unsampled_j = 0.0  # of threads that had no sample near
        self.sampled_j = 0.0
        self.unmixed_j = 0.0  # of that, the part of the main function of each thread and interval
        self._sensor, self._sensors = reader.meta.sensors.total, driver.need(SensorSpans)
        self.meter = self._sensors.integrator(self._sensor) if self._sensor else None
        self._model = None if self.meter else driver.need(Model)
        self._activity = driver.need(Activity, query)
        self._power = Levels.of_rows()  # not yet shared out
        self._edges_ns: Array = np.zeros(1, np.int64)  # of the intervals being shared out
        self._estimated_ns = 0

    @property
    def sees_all(self) -> bool:
        """Whether every CPU was recorded. Only then can we know that nothing ran anywhere."""
        meta = self._reader.meta
        return meta.sees_idle and all(map(meta.is_recorded, meta.cpus))

    def add(self, batch: Batch) -> None:
        self.shares, self.shares_apart = [], []
        if self._sensor in self._sensors.closed:
            self._power = joined([self._power, self._sensors.closed[self._sensor]])
        self.settle(self._activity.known_ns)
        self._activity.forget(self._counted(self._activity.known_ns) - _LONGEST_WAIT_NS)
        if batch.is_last:
            self.settle(self._reader.end_ns)
            for stand_in, joules, seconds in self._all_apart():
                stack = np.array([self._reader.stacks.stand_in(stand_in)])
                self.by_stack.add(stack, np.array([joules]), np.array([seconds * 1e9]))

    def pin(self, _: Pins) -> None:
        """The sums by stack and by label begin again."""
        self.by_stack, self.by_label, self.shares = EnergySums(), EnergySums(), []

    def rows_apart(self) -> Weighted:
        """A row for each kind of energy that is no thread's, dated at the capture's end."""
        reader, found = self._reader, self._all_apart()
        end_ns = reader.windows.when(np.array([self._counted(reader.end_ns)]))[0]
        stacks = [reader.stacks.stand_in(stand_in) for stand_in, *_ in found]
        rows = [(end_ns, NO_CPU, reader.tasks.unknown_label, stack, 0, 0, 0) for stack in stacks]
        return Weighted.of_rows(rows).replace(weight=np.array([joules for _, joules, _ in found]))

    def _all_apart(self) -> list[tuple[int, float, float]]:
        found = [(stand_in, *self.apart.of([stand_in])) for stand_in in APART]
        return [one for one in found if one[1]]

    def weigh(self, profile: Profile) -> None:
        """Makes energy the profile's weight."""
        profile.weight = self.total_j
        profile.by_stack.weight = self.by_stack.joules
        profile.by_label.weight = self.by_label.joules
        profile.by_cpu.weight = self.by_cpu.joules

    def _counted(self, time_ns: int) -> int:
        return self._reader.windows.between(0, time_ns)

    def settle(self, before_ns: int) -> None:
        """Shares out the energy of each interval that ended by then."""
        if due := int(np.searchsorted(self._power.end_ns, before_ns, side="right")):
            power, self._power, windows = self._power[:due], self._power[due:], self._reader.windows
            self._edges_ns = edges_ns = windows.counted_by(
                np.append(power.start_ns[0], power.end_ns)
            )
            self.settled_ns, lengths_ns = int(windows.when(edges_ns[-1:])[0]), np.diff(edges_ns)
            self._share(self._activity.take(edges_ns), lengths_ns, power.value * lengths_ns / 1e9)
        elif self._model and (end_ns := self._counted(before_ns)) > self._estimated_ns:
            step_ns = max(
                _MODEL_INTERVAL_NS, (end_ns - self._estimated_ns) // _MOST_MODEL_INTERVALS
            )
            edges_ns = np.append(np.arange(self._estimated_ns, end_ns, step_ns), end_ns)
            self._estimated_ns, self.settled_ns = end_ns, before_ns
            self._estimate(self._model, self._activity.take(edges_ns), np.diff(edges_ns))

    def _share(self, stretch: Stretch, lengths_ns: Array, joules: Array) -> None:
        is_measured = ~np.isnan(joules) & (lengths_ns > 0)
        joules = np.where(is_measured, joules, 0)
        self.total_j += float(joules.sum())
        self.measured_ns += int(lengths_ns[is_measured].sum())
        self.intervals += int(is_measured.sum())
        self._note_changes(joules / lengths_ns.clip(min=1), is_measured, stretch.samples)
        baseline_j = np.minimum(joules, (self._query.idle_power_w or 0) * lengths_ns / 1e9)
        joules = joules - baseline_j
        self._set_apart(BASELINE, baseline_j, lengths_ns * is_measured)

        busy = stretch.busy[is_measured[stretch.busy.interval]]
        busy_ns = busy.end_ns - busy.start_ns
        running_ns = np.bincount(busy.interval, busy_ns, len(joules)) + stretch.unknown_ns
        empty_j = np.where(
            running_ns > 0, joules * stretch.empty_ns / lengths_ns.clip(min=1), joules
        )
        self._set_apart(
            IDLE_TIME if self.sees_all else UNSAMPLED, empty_j, stretch.empty_ns * is_measured
        )
        per_ns = (joules - empty_j) / running_ns.clip(min=1)
        self._set_apart(UNSAMPLED, per_ns * stretch.unknown_ns, stretch.unknown_ns * is_measured)
        self._credit(busy, per_ns[busy.interval] * busy_ns, stretch.samples)

    def _note_changes(self, powers: Array, is_measured: Array, samples: Table) -> None:
        is_new = ~np.isclose(powers, np.append(self._last_power, powers[:-1]), rtol=1e-9, atol=0)
        self.holds += int((is_new & is_measured).sum())
        self._last_power, reader = float(powers[-1]), self._reader
        samples = samples[(samples.interval >= 0) & (samples.interval < len(powers))]
        if is_narrowed(reader, self._query):
            samples = samples[reader.selection.subject(samples.label)]
        keys = (np.cumsum(is_new)[samples.interval] << 32) + samples.label
        keys, owners = np.unique(keys, return_inverse=True)
        self.held_samples += len(samples)
        self.held_unmixed += int(self._most_alike(owners, samples.stack, len(keys)).sum())

    def _most_alike(self, owners: Array, stacks: Array, count: int) -> Array:
        """Returns, for each of `count` owners of samples, how many are in its main function."""
        functions = self._reader.names.functions_of(self._reader.stacks.leaves_of(stacks))
        pairs, alike = np.unique((owners << 32) + functions, return_counts=True)
        most = np.zeros(count, np.int64)
        np.maximum.at(most, pairs >> 32, alike)
        return most

    def _estimate(self, model: Model, stretch: Stretch, lengths_ns: Array) -> None:
        """Adds the model's energy. Each piece has its own CPU's power, so little cores cost
        less."""
        busy, joules = stretch.busy, model.joules(stretch.busy, self._estimated_ns)
        is_known = ~np.isnan(joules)
        unknown_ns = stretch.unknown_ns.sum() + (busy.end_ns - busy.start_ns)[~is_known].sum()
        self.total_j += float(joules[is_known].sum())
        self.measured_ns += int(lengths_ns.sum() - unknown_ns / max(1, len(self._reader.meta.cpus)))
        self._credit(busy[is_known], joules[is_known], stretch.samples)

    def _set_apart(self, stand_in: int, joules: Array, lengths_ns: Array) -> None:
        self.apart.add(
            np.array([stand_in]), joules.sum(keepdims=True), lengths_ns.sum(keepdims=True)
        )
        if stand_in != OTHERS and len(some := np.flatnonzero(joules)):  # one for each interval
            reader, edges_ns = self._reader, self._edges_ns
            same = {"cpu": NO_THREADS, "label": reader.tasks.unknown_label, "count": 0}
            same["stack"] = reader.stacks.stand_in(stand_in)
            rows = Table(
                time_ns=reader.windows.when(edges_ns[some + 1]),
                length_ns=np.diff(edges_ns)[some],
                weight=joules[some],
                **{name: np.full(len(some), value) for name, value in same.items()},
            )
            self.shares_apart.append(rows)

    def _credit(self, busy: Pieces, joules: Array, samples: Table) -> None:
        """A thread's joules in an interval go evenly to its samples in that interval, or else
        to its nearest sample, if that is near."""
        reader, busy_ns = self._reader, busy.end_ns - busy.start_ns
        ours = reader.selection.cpus(busy.cpu)
        if is_narrowed(reader, self._query):
            ours &= reader.selection.subject(busy.label)
        self._set_apart(OTHERS, joules[~ours], busy_ns[~ours])
        busy, joules, busy_ns = busy[ours], joules[ours], busy_ns[ours]
        if not len(busy):
            return
        if not reader.selection.filters.by_code:
            self._credit_threads(busy, joules, busy_ns)

        keys, repeats = np.unique((busy.interval << 32) + busy.label, return_inverse=True)
        middles_ns, cpus = np.zeros((2, len(keys)), np.int64)
        middles_ns[repeats], cpus[repeats] = (busy.start_ns + busy.end_ns) // 2, busy.cpu
        joules, busy_ns = np.bincount(repeats, joules), np.bincount(repeats, busy_ns)
        wanted = (samples.interval << 32) + samples.label
        owners = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        owned, owners = samples[keys[owners] == wanted], owners[keys[owners] == wanted]
        counts = np.bincount(owners, minlength=len(keys))
        self._credit_code(
            owned, joules[owners] / counts[owners], busy_ns[owners] / counts[owners], 1
        )
        if (bare := counts == 0).any():
            labels = keys[bare] & 0xFFFF_FFFF
            near = self._nearest(samples, labels, middles_ns[bare])
            if (lost := near < 0).any():
                near[lost] = reader.stacks.stand_in(UNSAMPLED)
                self.unsampled_j += float(joules[bare][lost].sum())
            places = Table(time_ns=middles_ns[bare], cpu=cpus[bare], label=labels, stack=near)
            self._credit_code(places, joules[bare], busy_ns[bare], 0)

        most = self._most_alike(owners, owned.stack, len(keys))
        self.sampled_j += float(joules[~bare].sum())
        self.unmixed_j += float((joules * most / counts.clip(min=1)).sum())

    def _credit_threads(self, places: Table | Pieces, joules: Array, lengths_ns: Array) -> None:
        placed = places.cpu >= 0
        self.by_cpu.add(places.cpu[placed], joules[placed], lengths_ns[placed])
        self.by_label.add(places.label, joules, lengths_ns)

    def _credit_code(self, places: Table, joules: Array, lengths_ns: Array, count: int) -> None:
        if self._reader.selection.filters.by_code:
            kept = self._reader.selection.code(places.stack)
            self._set_apart(OTHERS, joules[~kept], lengths_ns[~kept])
            places, joules, lengths_ns = places[kept], joules[kept], lengths_ns[kept]
            self._credit_threads(places, joules, lengths_ns)
        self.by_stack.add(places.stack, joules, lengths_ns)
        dated = places[_PLACE].replace(time_ns=self._reader.windows.when(places.time_ns))
        counts = np.full(len(joules), count)
        self.shares.append(Weighted(**dated, event=0 * counts, weight=joules, count=counts))

    def _nearest(self, samples: Table, labels: Array, times_ns: Array) -> Array:
        """The stack of each thread's nearest sample within reach, or -1."""
        if not len(samples):
            return np.full(len(labels), -1)
        samples = samples[np.lexsort((samples.time_ns, samples.label))]
        moments = distinct(np.append(samples.time_ns, times_ns))
        known = (samples.label << 32) + np.searchsorted(moments, samples.time_ns)
        after = np.searchsorted(known, (labels << 32) + np.searchsorted(moments, times_ns))
        sides = np.stack((after - 1, after)).clip(0, len(samples) - 1)
        away_ns = np.where(
            samples.label[sides] == labels, abs(samples.time_ns[sides] - times_ns), np.inf
        )
        nearest = sides[away_ns.argmin(axis=0), np.arange(len(labels))]
        return np.where(away_ns.min(axis=0) <= self._activity.reach_ns, samples.stack[nearest], -1)
