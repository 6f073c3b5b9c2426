"""The kernel's energy model: what a busy CPU draws, at the frequencies that were recorded."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.table import Table, groups
from gatorpy.analysis.windows import Windows
from gatorpy.formats.records import Array


class Model:
    def __init__(self, states: dict[int, list[tuple[int, float]]], windows: Windows) -> None:
        self._states = states
        self._windows = windows
        self._changes: dict[int, list[tuple[int, int]]] = defaultdict(list)  # time and kHz, by CPU

    def add(self, batch: Batch) -> None:
        table = batch.frequency
        for cpu, *change in np.column_stack((table.cpu, table.time_ns, table.khz)).tolist():
            self._changes[cpu].append(tuple(change))
        for mark in batch.marks:
            if mark.type == "frequency":
                self._changes[mark.fields["cpu"]].append((mark.time_ns, mark.fields["khz"]))

    def joules(self, pieces: Table) -> Array:
        """Of each stretch of a CPU's time. NaN where its frequency or its power is not known."""
        joules = np.full(len(pieces), np.nan)
        for cpu, rows in groups(pieces.cpu):
            if cpu not in self._states or not self._changes[cpu]:
                continue
            self._changes[cpu].sort()
            times_ns, khz = np.array(self._changes[cpu], np.int64).T
            steps, powers = np.array(self._states[cpu]).T
            watts = powers[np.searchsorted(steps, khz).clip(max=len(steps) - 1)]
            # The starting frequency is read a moment after counting begins.
            since_ns = np.append(0, self._windows.counted_by(times_ns[1:]))
            used = np.append(0, np.cumsum(watts[:-1] * np.diff(since_ns)))
            ends_ns = np.stack((pieces.start_ns[rows], pieces.end_ns[rows]))
            held = np.searchsorted(since_ns, ends_ns, side="right") - 1
            totals = used[held] + watts[held] * (ends_ns - since_ns[held])
            joules[rows] = (totals[1] - totals[0]) / 1e9
            del self._changes[cpu][: int(held.max())]
        return joules
