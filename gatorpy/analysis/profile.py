"""A fold over samples, and the report's rows by function and by binary."""

from __future__ import annotations

from typing import Any

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.table import Sums
from gatorpy.formats.records import Array, ragged

Row = dict[str, Any]
_BINARIES_NAMED = 5


class Weights:
    """Samples, and the sum of their periods, by some key."""

    def __init__(self) -> None:
        self.samples = Sums()
        self.weight = Sums(np.float64)

    def add(self, keys: Array, weights: Array) -> None:
        self.samples.add(keys)
        self.weight.add(keys, weights)


class Profile:
    def __init__(self, reader: Reader, workload_only: bool) -> None:
        self.by_stack, self.by_label, self.by_cpu = Weights(), Weights(), Weights()
        self.samples = 0
        self.weight = 0.0
        self._reader = reader
        self._workload_only = workload_only

    @property
    def workload_only(self) -> bool:
        return self._workload_only and self._reader.facts.workload is not None

    def add(self, batch: Batch) -> None:
        samples = batch.samples[["stack", "label", "cpu", "weight"]]
        if self.workload_only:
            samples = samples[self._reader.tasks.in_workload(samples.label)]
        weights = samples.weight.astype(np.float64)
        self.by_stack.add(samples.stack, weights)
        self.by_label.add(samples.label, weights)
        self.by_cpu.add(samples.cpu, weights)
        self.samples += len(samples)
        self.weight += float(weights.sum())

    def share(self, weight: float) -> float | None:
        return round(100 * weight / self.weight, 4) if self.weight else None

    def code_rows(self, by_function: bool, children: bool) -> list[Row]:
        stacks, frames, lengths = self._sampled_stacks()
        keys, names = self._reader.names.functions_of(frames), self._reader.names.functions
        headings = [{"function": function, "binary": binary} for function, binary in names]
        if not by_function:
            numbers: dict[str, int] = {}
            of_function = [numbers.setdefault(binary, len(numbers)) for _, binary in names]
            keys = np.array(of_function, np.int64)[keys]
            headings = [{"binary": binary} for binary in numbers]
        count = len(headings)
        weights = self.by_stack.weight.first(len(self._reader.stacks))[stacks]
        leaves = keys[np.cumsum(lengths) - lengths]
        own = np.bincount(leaves, weights, count)
        samples = np.bincount(
            leaves, self.by_stack.samples.first(len(self._reader.stacks))[stacks], count
        )
        # Once for each stack, however often a function recurs in it.
        pairs = np.unique(np.repeat(np.arange(len(stacks)), lengths) * count + keys)
        totals = np.bincount(pairs % max(count, 1), weights[pairs // max(count, 1)], count)
        order = sorted(range(count), key=lambda k: (-own[k], -totals[k], *headings[k].values()))
        return [
            headings[key]
            | {
                "samples": int(samples[key]),
                "self_pct": self.share(float(own[key])),
                "total_pct": self.share(float(totals[key])) if children else None,
            }
            for key in order
        ]

    def name_warnings(self) -> list[str]:
        """Call after `code_rows`."""
        stacks, frames, lengths = self._sampled_stacks()
        binaries = np.array(self._reader.stacks.frame_binaries, np.int64)[frames]
        known = self._reader.tasks.binaries.all
        weights = self.by_stack.weight.first(len(self._reader.stacks))[stacks]
        own = np.bincount(binaries[np.cumsum(lengths) - lengths], weights, len(known))
        warnings = [
            f"no names for {known[binary].name}"
            f" ({self.share(own[binary]) or 0:.1f}% of the samples): {problem}."
            for binary in np.argsort(-own, kind="stable").tolist()
            if own[binary] and (problem := self._reader.names.problem(binary))
        ]
        if len(warnings) > _BINARIES_NAMED + 1:
            more = len(warnings) - _BINARIES_NAMED
            warnings[_BINARIES_NAMED:] = [f"no names for {more} more binaries with fewer samples."]
        return warnings

    def _sampled_stacks(self) -> tuple[Array, Array, Array]:
        """Those with samples: their ids, all their frames, and their lengths."""
        interned = self._reader.stacks
        stacks = np.flatnonzero(self.by_stack.samples.first(len(interned)))
        starts = np.array(interned.starts, np.int64)
        lengths = np.diff(starts)[stacks]
        return stacks, np.array(interned.frames, np.int64)[ragged(starts[stacks], lengths)], lengths
