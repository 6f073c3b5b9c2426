"""What each stack, thread or CPU of one capture cost, and how surely that is known."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.query import Subject, Time
from gatorpy.analysis.weighing import TaskSamples, Weighing
from gatorpy.arrays.table import Array, Sums, Table, groups
from gatorpy.read.tasks import IDLE

_MOST_SLICES = 32
_LATE = 1.5  # of the sampler's interval: a sample that comes later has not followed the last
_SHORTEST_TICK_NS = 1e6


class Costs:
    """Reads the capture to its end. A key is a stack, a label, or a CPU's number plus one."""

    def __init__(self, weighing: Weighing) -> None:
        self.weighing, self.reader = weighing, weighing.reader
        self.samples, self.weight = 0, 0.0
        self.squares = 0.0
        # A sampler with a steady beat measures a stretch of running to within one sample, however
        # long it is. So the total's variance is at most that of one sample for each stretch.
        self.variance = 0.0
        self._by_key = {name: Sums(np.float64) for name in ("samples", "weight", "squares")}
        self._by_stack = Sums(np.float64)
        self._slices: list[Sums] = []  # of equally many samples, in the order that they were taken
        self._slice_samples = 1
        self._key_count = self._place_count = 0
        self._last_ns: dict[int, int] = {}
        for _, table in weighing:
            if len(table):
                self._add(table)
        self.counts = weighing.finish().counts

    def keys(self) -> Table:
        """`key`, `samples`, `weight` and `squares`, of those that were seen."""
        counted = self.counts.stacks if self.counts else np.zeros(0, np.int64)
        count = max(self._key_count, int(counted.max(initial=-1)) + 1)
        table = Table(key=np.arange(count), **{n: s.first(count) for n, s in self._by_key.items()})
        return table[(table.samples > 0) | (table.weight > 0) | np.isin(table.key, counted)]

    def stacks(self) -> Table:
        weights = self._by_stack.first(len(self.reader.stacks))
        return Table(stack=np.flatnonzero(weights), weight=weights[weights > 0])

    def over_time(self, keys: Array, rows: Array, count: int) -> Array:
        """Samples by slice and row, given the row of each key."""
        places, firsts = np.unique(self._places(keys), return_index=True)
        size = int(places.max(initial=0)) + 1
        found = [np.bincount(rows[firsts], one.first(size)[places], count) for one in self._slices]
        return np.array(found, np.float64).reshape(len(found), count)

    def _add(self, table: TaskSamples) -> None:
        query, meta = self.weighing.query, self.reader.meta
        if self.weighing.unit == "nanoseconds":  # a clock samples idle CPUs too, which is no cost
            table = table[table.tid != IDLE]
        keys = table.cpu + 1
        if query.subject is not Subject.CPU:
            keys = table.stack if query.subject is Subject.CODE else table.label
        self._key_count = max(self._key_count, int(keys.max(initial=0)) + 1)
        grains = table.weight * table.count
        if query.time is not Time.RUNNING and not meta.is_ptrace:
            # A wait is timed exactly, yet varies between runs. It counts as if it were sampled.
            grains = grains.clip(max=max(self._interval_ns(), _SHORTEST_TICK_NS))
        squares = table.weight * grains
        for sums, amounts in zip(
            self._by_key.values(), (table.count, table.weight, squares), strict=True
        ):
            sums.add(keys, amounts)
        self._by_stack.add(table.stack, table.weight)
        self.weight += float(table.weight.sum())
        self.squares += float(squares.sum())
        is_sample = table.count > 0
        self.variance += float(squares[is_sample][self._begin_stretches(table[is_sample])].sum())
        self._slice(self._places(keys[is_sample]))

    def _begin_stretches(self, samples: TaskSamples) -> Array:
        begins: Array = np.ones(len(samples), bool)
        by_thread = self.reader.meta.is_ptrace or bool((samples.cpu < 0).any())
        longest_ns = _LATE * self._interval_ns()
        for lane, indices in groups(samples.label if by_thread else samples.cpu):
            times_ns = samples.time_ns[indices]
            gaps_ns = np.diff(times_ns, prepend=self._last_ns.get(lane, -(2**62)))
            begins[indices] = gaps_ns >= longest_ns
            self._last_ns[lane] = int(times_ns[-1])
        return begins

    def _interval_ns(self) -> float:
        """0 where samples come by a count of events, and so at no known pace."""
        sampling = self.reader.meta.sampling or {}
        if sampling.get("rate_hz"):
            return 1e9 / float(sampling["rate_hz"])
        return float(sampling.get("period") or 0) if self.weighing.unit == "nanoseconds" else 0.0

    def _slice(self, places: Array) -> None:
        while self.samples + len(places) > _MOST_SLICES * self._slice_samples:
            self._slice_samples *= 2
            for kept, merged in zip(self._slices[::2], self._slices[1::2], strict=False):
                kept.first(self._place_count)[:] += merged.first(self._place_count)
            del self._slices[1::2]
        self._place_count = max(self._place_count, int(places.max(initial=0)) + 1)
        ordinals = self.samples + np.arange(len(places))
        for number, indices in groups(ordinals // self._slice_samples):
            self._slices += [Sums(np.int32)] * (number == len(self._slices))
            self._slices[number].add(places[indices])
        self.samples += len(places)

    def _places(self, keys: Array) -> Array:
        """Stacks are too many to follow through time, so their leaves stand for them."""
        return (
            self.reader.stacks.leaves_of(keys)
            if self.weighing.query.subject is Subject.CODE
            else keys
        )
