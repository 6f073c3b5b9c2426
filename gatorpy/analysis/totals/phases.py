"""How often each phase and each system call happened, and how long it lasted."""

from __future__ import annotations

import errno
import sys
from collections import Counter

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.calls import PairedCalls
from gatorpy.analysis.timeline.phases import Occurrences
from gatorpy.analysis.timeline.spans import lengths_in, own_lengths
from gatorpy.analysis.timeline.thread_events import NOTHING, lifetimes
from gatorpy.analysis.totals.distributions import Distributions
from gatorpy.arrays.table import Sums, Table
from gatorpy.formats.kernel.sideband import Fork
from gatorpy.formats.kernel.syscall_names import syscall_name
from gatorpy.model.rows import NO_LENGTHS, Phase, PhaseRow, SyscallRow
from gatorpy.read.batches import Batch

_MOST_ERRNO = 4095
_MOST_CALLS = 1 << 12


class Phases:
    def __init__(self, driver: Driver) -> None:
        self.occurrences = driver.need(Occurrences)
        self._reader = driver.reader
        self._counts, self._totals_ns, self._lengths = Sums(), Sums(), Distributions()

    def add(self, batch: Batch) -> None:
        spans, selection = self.occurrences.closed, self._reader.selection
        if not len(spans):
            return
        if selection.filters.by_task:
            spans = spans[(spans.label < 0) | selection.labels(spans.label.clip(min=0))]
        lengths = Table(
            key=spans.name, start_ns=spans.start_ns, length_ns=own_lengths(spans, selection)
        )
        self._counts.add(spans.name)
        self._totals_ns.add(spans.name, lengths.length_ns)
        self._lengths.add(lengths[(lengths.length_ns > 0) | selection.times(spans.start_ns)])

    def totals(self) -> list[Phase]:
        """Returns a row for each phase: timed calls, and then marks in the order of their first."""
        names = self.occurrences.names
        sums = (one.first(len(names)).tolist() for one in (self._counts, self._totals_ns))
        return [
            {"name": name, "count": count, "duration_s": total_ns / 1e9}
            for name, count, total_ns in zip(names, *sums, strict=True)
            if count
        ]

    def rows(self) -> list[PhaseRow]:
        names, origin_ns = self.occurrences.names, self._reader.counting.start_ns
        rows: list[PhaseRow] = [
            {"name": names[key], **found.fields(origin_ns)}
            for key, found in self._lengths.summaries()
        ]
        return sorted(rows, key=lambda row: -(row["total_s"] or 0))


class SystemCalls:
    """A call counts as it returns. So `exit` never does, and a new thread's return from its
    parent's `clone` is left out."""

    def __init__(self, driver: Driver, is_narrowed: bool) -> None:
        self._reader, self._is_narrowed = driver.reader, is_narrowed
        self._calls = driver.need(PairedCalls, are_system_calls=True)
        self._keys: dict[str, int] = {}  # by name
        self._counts, self._lengths = Sums(), Distributions()
        self._errors: Counter[tuple[int, int]] = Counter()  # by key and errno
        self._newborn: set[int] = set()  # labels

    def add(self, batch: Batch) -> None:
        reader, calls = self._reader, self._calls.closed
        self._newborn.update(lifetimes(reader, batch, Fork).label.tolist())
        labels, firsts = np.unique(calls.label, return_index=True)
        firsts = firsts[np.isin(labels, list(self._newborn))]
        self._newborn.difference_update(labels.tolist())
        is_kept = (calls.what >= 0) & reader.selection.times(calls.end_ns)
        is_kept[firsts[(calls.start_ns[firsts] == NOTHING) & (calls.value[firsts] == 0)]] = False
        for windows, places in reader.selection.by_owner(calls.label):
            is_kept[places] &= windows.hold(calls.end_ns[places])
        calls = calls[is_kept & (reader.selection.subject(calls.label) | (not self._is_narrowed))]
        kinds, repeats = np.unique(calls.what, return_inverse=True)
        keys = np.array([self._key(what) for what in kinds.tolist()], np.int64)[repeats]
        self._counts.add(keys)
        failed = (calls.value < 0) & (calls.value >= -_MOST_ERRNO)
        errors, counts = np.unique(keys[failed] << 12 | -calls.value[failed], return_counts=True)
        for error, count in zip(errors.tolist(), counts.tolist(), strict=True):
            self._errors[divmod(error, 1 << 12)] += count
        timed, keys = calls[calls.start_ns != NOTHING], keys[calls.start_ns != NOTHING]
        lengths_ns = lengths_in(timed, reader.counting)
        self._lengths.add(Table(key=keys, start_ns=timed.start_ns, length_ns=lengths_ns))

    def rows(self) -> list[SyscallRow]:
        timed, origin_ns = dict(self._lengths.summaries()), self._reader.counting.start_ns
        counts, rows = self._counts.first(len(self._keys)).tolist(), []
        for name, key in self._keys.items():
            errors = {_errno(n): count for (k, n), count in self._errors.most_common() if k == key}
            row: SyscallRow = {
                "name": name,
                **(timed[key].fields(origin_ns) if key in timed else NO_LENGTHS),
                "count": counts[key],
                "errors": sum(errors.values()),
                "errnos": errors,
            }
            rows.append(row)
        return sorted(rows, key=lambda row: -(row["total_s"] or 0))

    def _key(self, what: int) -> int:
        name = syscall_name(self._reader.meta.machine, bool(what & 1), what >> 1) or ""
        is_new = name not in self._keys and len(self._keys) >= _MOST_CALLS
        return self._keys.setdefault("[other calls]" if is_new else name, len(self._keys))


def _errno(number: int) -> str:
    """Only Linux has Linux's names for the numbers."""
    return (errno.errorcode if sys.platform == "linux" else {}).get(number, str(number))
