"""Pairs each exit from a function or a system call with its entry."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.coverage import CoverageGaps
from gatorpy.analysis.timeline.spans import Spans
from gatorpy.analysis.timeline.thread_events import NOTHING, FirstLabels
from gatorpy.arrays.table import Array, Table, empty_table, joined
from gatorpy.read.batches import Batch
from gatorpy.read.tracepoints.calls import function_calls, system_calls

_COLUMNS = ["time_ns", "label", "is_exit", "what", "value"]
_MOST_OPEN = 1 << 18


class CallSpans(Spans):
    label: Array
    what: Array  # see `Calls`
    value: Array


class PairedCalls:
    """A function's entry and exit have the same thread and stack pointer. So calls can nest, and
    one that an exception ends spoils no other. No pair reaches across missed events."""

    def __init__(self, driver: Driver, are_system_calls: bool) -> None:
        self.closed = CallSpans.of_rows()  # the start is NOTHING where no entry was seen
        self.entries = self.pairs = 0
        self.gaps = driver.need(CoverageGaps)
        self._reader, self._are_system_calls = driver.reader, are_system_calls
        self._threads = FirstLabels(driver.reader.tasks).of
        self._held = empty_table(" ".join(_COLUMNS))
        self._open = empty_table(" ".join([*_COLUMNS, "era"]))
        spared = sum(1 if edge.ends else -1 for edge in self.gaps.pending if edge.spares_calls)
        self._open_gaps, self._era = self.gaps.open_count - spared, 0

    def add(self, batch: Batch) -> None:
        reader, meta = self._reader, self._reader.meta
        if self._are_system_calls:
            new = system_calls(reader.tasks, batch.block)
        else:
            new = function_calls(meta, reader.tasks, batch.block)
        edges = joined([self._held, new[_COLUMNS]])
        due = int(np.searchsorted(edges.time_ns, self.gaps.settled_ns))
        edges, self._held = edges[:due], edges[due:]
        rows = joined([self._open, Table(**edges, era=self._eras(edges.time_ns))])
        keys = [self._threads(rows.label)]
        keys += [] if self._are_system_calls else [rows.what, rows.value]
        order = np.lexsort(keys)
        rows, is_first = rows[order], np.arange(len(rows)) == 0
        for key in keys:
            is_first[1:] |= np.diff(key[order]) != 0
        is_entry, is_last = rows.is_exit == 0, np.roll(is_first, -1)
        follows = np.roll(is_entry, 1) & ~is_first & (rows.era == np.roll(rows.era, 1))
        follows &= rows.era != NOTHING
        is_repeat = np.zeros(len(rows), bool)
        if not self._are_system_calls:
            is_repeat = is_entry & follows & np.array(list(meta.calls.values()), bool)[rows.what]
        began_ns = rows.time_ns[np.maximum.accumulate(np.arange(len(rows)) * ~is_repeat)]
        exits = np.flatnonzero(~is_entry)
        exits = exits[np.argsort(rows.time_ns[exits], kind="stable")]
        starts_ns, ends_ns = began_ns[exits - 1], rows.time_ns[exits]
        is_paired = follows[exits] & ~reader.damage.touch(starts_ns, ends_ns)
        self.closed = CallSpans(
            start_ns=np.where(is_paired, starts_ns, NOTHING),
            end_ns=ends_ns,
            **rows[["label", "what", "value"]][exits],
        )
        self.entries += int((is_entry & ~is_repeat).sum()) - len(self._open)
        self.pairs += int(is_paired.sum())
        still = rows.replace(time_ns=began_ns)[is_entry & is_last]
        self._open = still[np.argsort(still.time_ns, kind="stable")[-_MOST_OPEN:]]

    def _eras(self, times_ns: Array) -> Array:
        """Numbers the stretches between coverage gaps. Inside a gap it is NOTHING."""
        edges = [edge for edge in self.gaps.edges if not edge.spares_calls]
        open_gaps = self._open_gaps + np.cumsum([0, *(-1 if one.ends else 1 for one in edges)])
        passed = np.searchsorted([one.time_ns for one in edges], times_ns, "right")
        eras = np.where(open_gaps[passed] > 0, NOTHING, self._era + passed)
        self._open_gaps, self._era = int(open_gaps[-1]), self._era + len(edges)
        return eras
