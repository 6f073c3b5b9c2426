"""Counts of events by code, and the metrics that follow from them.

A sample gets what its thread counted since its previous one, whatever ran meanwhile. So ratios are
taken only from samples that follow one in the same function, and are marked if those are few.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np

from gatorpy.analysis.profile.weights import is_narrowed
from gatorpy.analysis.query import Query
from gatorpy.analysis.timeline.counted import counted_samples
from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.series import Series
from gatorpy.arrays.table import Array, Table, distinct, groups
from gatorpy.model.metrics import METRICS, Formula, Metric, comparable, design_of
from gatorpy.model.rows import Counts
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader

_FEWEST_READ, _FEWEST_OWN = 20, 100  # samples, for a ratio: that read a group; of each event
_STEADY = 0.85  # of a row's samples, for it not to be blurred
_SLIGHT = 0.02  # of a row's samples, which may be on clusters that lack an event
_CLUSTER_BITS = 14


def no_counts(reader: Reader) -> Counts:
    return {"counts": dict.fromkeys(reader.meta.asked), "ipc": None, "metrics": {}, "blurred": None}


class CountedRows:
    """Gives each batch's samples that pass the filters, with `counts` and `is_steady`."""

    def __init__(self, reader: Reader, query: Query) -> None:
        self._reader, self._query = reader, query
        self._places = Series(1)

    def of(self, batch: Batch) -> Table:
        reader = self._reader
        rows = counted_samples(reader.meta, batch)
        if is_narrowed(reader, self._query):
            rows = rows[reader.selection.subject(rows.label)]
        leaves = reader.stacks.leaves_of(rows.stack)
        if self._query.by == "binary":
            places = reader.stacks.places_of(leaves).binary
        else:
            places = reader.names.functions_of(leaves)
        threads = rows.tid.astype(np.int64) << 16 | rows.cpu & 0xFFFF
        moves, is_first = self._places.rises(threads, places[:, np.newaxis])
        table = Table(**rows, is_steady=(moves[:, 0] == 0) & ~is_first)
        return table[reader.selection.samples(table)] if reader.selection.filters else table


class CountSums:
    """Adds up the rows of `CountedRows`, in a cell for each stack, cluster and steadiness."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._names = reader, reader.meta.sample_counters
        self._cells = Numbering()
        # For each cell: the sum of each event, and the number of samples that have it.
        self._sums: Array = np.zeros((0, 2, len(self._names)))

    def add(self, rows: Table) -> None:
        cpus = self._reader.meta.cpus
        clusters = np.zeros(max(max(cpus, default=0), int(rows.cpu.max(initial=0))) + 2, np.int64)
        clusters[list(cpus)] = [cpu.cluster + 1 for cpu in cpus.values()]  # 0 where not known
        keys = rows.stack.astype(np.int64) << _CLUSTER_BITS | clusters[rows.cpu]
        cells = self._cells.add(keys << 1 | rows.is_steady)[0]
        if len(self._cells) > len(self._sums):
            room = np.zeros((len(self._cells), *self._sums.shape[1:]))
            self._sums = np.concatenate((self._sums, room))
        for place, column in enumerate(rows.counts.T):
            for side, amounts in enumerate((column.clip(min=0), column >= 0)):
                self._sums[:, side, place] += np.bincount(cells, amounts, len(self._sums))

    @property
    def stacks(self) -> Array:
        """Each cell's."""
        return self._cells.keys.view(np.int64) >> _CLUSTER_BITS + 1

    def whole(self) -> Counts:
        stacks = distinct(self.stacks)
        return self.rows(stacks, 0 * stacks, 1, by_steady=False)[0]

    def for_ipc(self, stacks: Array) -> Array | None:
        """Returns four rows for some sorted stacks: their instructions and cycles, and the samples
        of each, as a multiple of the fewest that a ratio needs."""
        sums, places = self._sums[: len(self._cells)], np.searchsorted(stacks, self.stacks)
        for names in comparable(self._names):
            if formula := METRICS["ipc"].formula(None, names):
                own = sums[:, :, [self._names.index(names[event]) for event in formula.events]]
                if self._reads_groups:
                    own[own[:, 1].min(axis=1) == 0] = 0
                columns = (*own[:, 0].T, *own[:, 1].T / self._fewest)
                return np.array([np.bincount(places, one, len(stacks)) for one in columns])
        return None

    def rows(
        self,
        stacks: Array,
        numbers: Array,
        count: int,
        are_lines: bool = False,
        by_steady: bool = True,
    ) -> list[Counts]:
        """`numbers` has the row of each of some sorted stacks. Other stacks are left out."""
        keys, sums = self._cells.keys.view(np.int64), self._sums[: len(self._cells)]
        clusters, is_steady = keys >> 1 & (1 << _CLUSTER_BITS) - 1, keys & 1 > 0
        formulas = {
            cluster: self._formulas(cluster, sums[own, 0].sum(axis=0))
            for cluster, own in groups(clusters)
        }
        places = np.searchsorted(stacks, self.stacks)
        cells = np.flatnonzero(np.append(stacks, -1)[places] == self.stacks)
        rows, samples = numbers[places[cells]], sums[:, 1].max(axis=1, initial=0)
        totals = np.zeros((count, len(self._names)))
        np.add.at(totals, rows, sums[cells, 0])
        found = [no_counts(self._reader) for _ in range(count)]
        # A count would be too low where a row also ran on a cluster that lacks the event.
        lacks = np.zeros(sums[:, 1].shape, bool)
        for _, own in groups(clusters):
            lacks[own] = sums[own, 1].sum(axis=0) == 0
        missed = np.zeros(totals.shape)
        np.add.at(missed, rows, (lacks * samples[:, np.newaxis])[cells])
        taken = np.bincount(rows, samples[cells], count)
        is_counted = (missed <= _SLIGHT * taken[:, np.newaxis]) & (sums[:, 1].sum(axis=0) > 0)
        for row, counts, flags in zip(found, totals.tolist(), is_counted.tolist(), strict=True):
            pairs = zip(self._names, counts, flags, strict=True)
            row["counts"] |= {name: round(total) if has else None for name, total, has in pairs}
        kept = np.flatnonzero(taken[rows] >= self._fewest)
        wholes = self._function_samples(samples) if are_lines else None
        for number, some in groups(rows[kept]) if any(formulas.values()) else ():
            own, row = cells[kept[some]], found[number]
            steady = own[is_steady[own]]
            whole = taken[number] if wholes is None else max(taken[number], wholes[own].max())
            is_blurred = self._reads_groups and samples[steady].sum() < _STEADY * whole
            if by_steady and self._reads_groups and samples[steady].sum() >= self._fewest:
                own = steady
            parts = {cluster: sums[own[at]].sum(axis=0) for cluster, at in groups(clusters[own])}
            row["metrics"] = self._metrics(parts, formulas)
            row["ipc"] = row["metrics"].get("ipc")
            row["blurred"] = bool(is_blurred) if row["metrics"] else None
        return found

    @cached_property
    def _reads_groups(self) -> bool:
        return any(one.group is not None or one.has_rises for one in self._reader.meta.descriptions)

    @property
    def _fewest(self) -> int:
        return _FEWEST_READ if self._reads_groups else _FEWEST_OWN

    def _function_samples(self, samples: Array) -> Array:
        """Returns, for each cell, the samples of its whole function."""
        functions = self._reader.names.functions_of(self._reader.stacks.leaves_of(self.stacks))
        return np.asarray(np.bincount(functions, samples)[functions])

    def _formulas(self, cluster: int, totals: Array) -> dict[Metric, tuple[Formula, list[int]]]:
        """Returns each formula with its events' columns. An event that never counted at all is
        taken to be absent, as under an emulator."""
        cpus = (cpu for cpu in self._reader.meta.cpus.values() if cpu.cluster + 1 == cluster)
        design, found = next((design_of(cpu.name, cpu.revision) for cpu in cpus), None), {}
        for names in comparable(n for n, total in zip(self._names, totals, strict=True) if total):
            for metric in METRICS.values():
                if metric not in found and (formula := metric.formula(design, names)):
                    found[metric] = formula, [self._names.index(names[e]) for e in formula.events]
        return found

    def _metrics(
        self, parts: dict[int, Array], formulas: dict[int, dict[Metric, tuple[Formula, list[int]]]]
    ) -> dict[str, float]:
        """Clusters can have different formulas, so their values are weighed by what they are of."""
        terms: dict[str, list[tuple[float, float, float, float]]] = defaultdict(list)
        for cluster, (totals, samples) in parts.items():
            for metric, (formula, columns) in formulas[cluster].items():
                counts = dict(zip(formula.events, totals[columns].tolist(), strict=True))
                if (value := metric.value(formula, counts)) is not None:
                    base = counts[formula.base]
                    terms[metric.name].append(
                        (value * base, base, samples[columns].min(), samples.max())
                    )
        every, fewest = sum(samples.max() for _, samples in parts.values()), self._fewest
        summed = {name: np.sum(terms[name], axis=0).tolist() for name in METRICS if name in terms}
        return {
            name: round(amount / base, 4)
            for name, (amount, base, scarcest, covered) in summed.items()
            if scarcest >= fewest and covered >= (1 - _SLIGHT) * every
        }
