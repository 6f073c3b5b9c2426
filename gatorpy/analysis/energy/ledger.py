"""A fold that puts every joule in exactly one place."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.energy.activity import Activity, Stretch
from gatorpy.analysis.energy.meter import Meter
from gatorpy.analysis.energy.model import Model
from gatorpy.analysis.profile import Profile
from gatorpy.analysis.question import Question
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.schedule import Schedule
from gatorpy.analysis.spaces import BASELINE, IDLE_TIME, OTHERS, UNSAMPLED
from gatorpy.analysis.table import Sums, Table
from gatorpy.formats.records import Array

APART = (IDLE_TIME, OTHERS, UNSAMPLED, BASELINE)
_MODEL_INTERVAL_NS = 10_000_000
_MOST_MODEL_INTERVALS = 1 << 16  # at once; a longer stretch gets longer ones
_LONGEST_WAIT_NS = 120_000_000_000  # for a reading; what ran before that is let go


def energy_fields(joules: float, seconds: float) -> dict[str, float | None]:
    return {"joules": joules, "watts": joules / seconds if seconds else None}


class Account:
    """Joules by some key, and the time in which they were used."""

    def __init__(self) -> None:
        self.joules, self.seconds = Sums(np.float64), Sums(np.float64)

    def add(self, keys: Array, joules: Array, lengths_ns: Array) -> None:
        self.joules.add(keys, joules)
        self.seconds.add(keys, lengths_ns / 1e9)

    def of(self, keys: list[int]) -> tuple[float, float]:
        """Their joules and seconds together."""
        count = max(keys, default=0) + 1
        return float(self.joules.first(count)[keys].sum()), float(
            self.seconds.first(count)[keys].sum()
        )


class Ledger:
    """`by_stack` has it all. So have `by_label` and `apart` together."""

    def __init__(self, reader: Reader, schedule: Schedule, question: Question) -> None:
        self.by_stack, self.by_label, self.by_cpu = Account(), Account(), Account()
        self.apart = Account()  # what is no thread's, by its stand-in from `APART`
        self.total_j = 0.0
        self.measured_ns = 0
        self.intervals = 0
        self.unsampled_j = 0.0  # of threads that had no sample near
        self.sampled_j = 0.0
        self.unmixed_j = 0.0  # of that, the part of the main function of each thread and interval
        sensors = reader.facts.sensors
        self.meter = Meter(sensors.total) if sensors.total else None
        self._model = None if self.meter else Model(sensors.model, reader.windows)
        self._reader = reader
        self._question = question
        self._activity = Activity(reader, schedule)
        self._settled_ns = 0

    @property
    def sees_all(self) -> bool:
        """Only a recording of every CPU can tell that nothing ran anywhere."""
        facts = self._reader.facts
        return facts.sees_idle and all(map(facts.is_recorded, facts.cpus))

    def add(self, batch: Batch) -> None:
        """After the schedule has had it."""
        self._activity.add(batch)
        if self._model:
            self._model.add(batch)
        for mark in batch.marks:
            if self.meter and mark.source is self._reader.facts.sensors.total:
                has_begun = self._reader.windows.has_begun(mark.time_ns)
                self.meter.add(mark.time_ns, mark.fields["value"], has_begun)
        self._settle(self._activity.known_ns)
        self._activity.forget(self._counted(self._activity.known_ns) - _LONGEST_WAIT_NS)

    def finish(self) -> None:
        """After the schedule's."""
        self._settle(self._reader.end_ns)
        for stand_in in APART:
            joules, seconds = self.apart.of([stand_in])
            if joules:
                stack = np.array([self._reader.stacks.stand_in(stand_in)])
                self.by_stack.add(stack, np.array([joules]), np.array([seconds * 1e9]))

    def weigh(self, profile: Profile) -> None:
        """Makes energy the profile's weight."""
        profile.weight = self.total_j
        profile.by_stack.weight = self.by_stack.joules
        profile.by_label.weight = self.by_label.joules
        profile.by_cpu.weight = self.by_cpu.joules

    def _counted(self, time_ns: int) -> int:
        return self._reader.windows.between(0, time_ns)

    def _settle(self, before_ns: int) -> None:
        if self.meter:
            edges_ns, joules = self.meter.take(before_ns, self._reader.windows)
            if len(joules):
                self._share(self._activity.take(edges_ns), np.diff(edges_ns), joules)
        elif self._model and (end_ns := self._counted(before_ns)) > self._settled_ns:
            step_ns = max(_MODEL_INTERVAL_NS, (end_ns - self._settled_ns) // _MOST_MODEL_INTERVALS)
            edges_ns = np.append(np.arange(self._settled_ns, end_ns, step_ns), end_ns)
            self._settled_ns = end_ns
            self._estimate(self._model, self._activity.take(edges_ns), np.diff(edges_ns))

    def _share(self, stretch: Stretch, lengths_ns: Array, joules: Array) -> None:
        is_measured = ~np.isnan(joules) & (lengths_ns > 0)
        joules = np.where(is_measured, joules, 0)
        self.total_j += float(joules.sum())
        self.measured_ns += int(lengths_ns[is_measured].sum())
        self.intervals += int(is_measured.sum())
        baseline_j = np.minimum(joules, (self._question.idle_power_w or 0) * lengths_ns / 1e9)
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

    def _estimate(self, model: Model, stretch: Stretch, lengths_ns: Array) -> None:
        """Each piece has the power of its own CPU, so a little core's work is not a big one's."""
        busy, joules = stretch.busy, model.joules(stretch.busy)
        is_known = ~np.isnan(joules)
        unknown_ns = stretch.unknown_ns.sum() + (busy.end_ns - busy.start_ns)[~is_known].sum()
        self.total_j += float(joules[is_known].sum())
        self.measured_ns += int(
            lengths_ns.sum() - unknown_ns / max(1, len(self._reader.facts.cpus))
        )
        self._credit(busy[is_known], joules[is_known], stretch.samples)

    def _set_apart(self, stand_in: int, joules: Array, lengths_ns: Array) -> None:
        self.apart.add(
            np.array([stand_in]), joules.sum(keepdims=True), lengths_ns.sum(keepdims=True)
        )

    def _credit(self, busy: Table, joules: Array, samples: Table) -> None:
        """A thread's joules in an interval go evenly to its samples in that interval, or else
        to its nearest sample, if that is near."""
        reader, busy_ns = self._reader, busy.end_ns - busy.start_ns
        if not self._question.system and reader.facts.workload:
            ours = reader.tasks.in_workload(busy.label)
            self._set_apart(OTHERS, joules[~ours], busy_ns[~ours])
            busy, joules, busy_ns = busy[ours], joules[ours], busy_ns[ours]
        if not len(busy):
            return
        placed = busy.cpu >= 0
        self.by_cpu.add(busy.cpu[placed], joules[placed], busy_ns[placed])
        self.by_label.add(busy.label, joules, busy_ns)

        keys, repeats = np.unique((busy.interval << 32) + busy.label, return_inverse=True)
        middles_ns = np.zeros(len(keys), np.int64)
        middles_ns[repeats] = (busy.start_ns + busy.end_ns) // 2
        joules, busy_ns = np.bincount(repeats, joules), np.bincount(repeats, busy_ns)
        wanted = (samples.interval << 32) + samples.label
        owners = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        stacks, owners = samples.stack[keys[owners] == wanted], owners[keys[owners] == wanted]
        counts = np.bincount(owners, minlength=len(keys))
        self.by_stack.add(
            stacks, (joules / counts.clip(min=1))[owners], (busy_ns / counts.clip(min=1))[owners]
        )
        if (bare := counts == 0).any():
            near = self._nearest(samples, keys[bare] & 0xFFFF_FFFF, middles_ns[bare])
            if (lost := near < 0).any():
                near[lost] = reader.stacks.stand_in(UNSAMPLED)
                self.unsampled_j += float(joules[bare][lost].sum())
            self.by_stack.add(near, joules[bare], busy_ns[bare])

        functions = reader.names.functions_of(reader.stacks.leaves_of(stacks))
        pairs, alike = np.unique((owners << 32) + functions, return_counts=True)
        most = np.zeros(len(keys), np.int64)
        np.maximum.at(most, pairs >> 32, alike)
        self.sampled_j += float(joules[~bare].sum())
        self.unmixed_j += float((joules * most / counts.clip(min=1)).sum())

    def _nearest(self, samples: Table, labels: Array, times_ns: Array) -> Array:
        """The stack of each thread's nearest sample within reach, or -1."""
        if not len(samples):
            return np.full(len(labels), -1)
        samples = samples[np.lexsort((samples.time_ns, samples.label))]
        moments = np.unique(np.append(samples.time_ns, times_ns))
        known = (samples.label << 32) + np.searchsorted(moments, samples.time_ns)
        after = np.searchsorted(known, (labels << 32) + np.searchsorted(moments, times_ns))
        sides = np.stack((after - 1, after)).clip(0, len(samples) - 1)
        away_ns = np.where(
            samples.label[sides] == labels, abs(samples.time_ns[sides] - times_ns), np.inf
        )
        nearest = sides[away_ns.argmin(axis=0), np.arange(len(labels))]
        return np.where(away_ns.min(axis=0) <= self._activity.reach_ns, samples.stack[nearest], -1)
