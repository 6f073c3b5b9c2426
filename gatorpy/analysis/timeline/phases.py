"""Each occurrence of a phase: from one mark to the next, or one call of a timed function."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.calls import PairedCalls
from gatorpy.analysis.timeline.spans import Spans, inside, lengths_in
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.arrays.table import Array, Table, joined
from gatorpy.errors import CaptureError
from gatorpy.read.batches import Batch
from gatorpy.read.events import Mark
from gatorpy.read.filters import Filters
from gatorpy.read.reader import Reader
from gatorpy.read.samples import Depth
from gatorpy.text.words import count_of

MOST_SELECTED = 1_000_000
_MOST_NAMES = 1000
_REST = "[other marks]"


class PhaseSpans(Spans):
    name: Array  # a place among the names
    label: Array  # NOTHING for a mark, which is every thread's


class Occurrences:
    def __init__(self, driver: Driver, most_names: int = _MOST_NAMES) -> None:
        self.closed = PhaseSpans.of_rows()  # by the latest batch
        self._reader, self._most_names = driver.reader, most_names
        self.names = list(driver.reader.meta.calls)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._calls = driver.need(PairedCalls, are_system_calls=False) if self.names else None
        self._open: tuple[int, int] | None = None  # a mark's start and name

    def add(self, batch: Batch) -> None:
        marks, rows = batch.events_of(Mark), []
        for mark in marks + [Mark(self._reader.end_ns, None)] * batch.is_last:
            if self._open:
                start_ns, name = self._open
                rows.append((start_ns, max(start_ns, mark.time_ns), name, NOTHING))
            self._open = None if mark.name is None else (mark.time_ns, self._number(mark.name))
        self.closed = PhaseSpans.of_rows(rows)
        if self._calls:
            calls = self._calls.closed[self._calls.closed.start_ns != NOTHING]
            spans = PhaseSpans(**calls[["start_ns", "end_ns"]], name=calls.what, label=calls.label)
            self.closed = joined([self.closed, spans])

    def warnings(self) -> list[str]:
        if not (self._calls and (count := self._calls.entries - self._calls.pairs)):
            return []
        return [
            f"left out {count_of(count, 'call')} whose return was not seen, as after an exception,"
            " a loss or the recording's end."
        ]

    def _number(self, name: str) -> int:
        name = name if name in self._numbers or len(self.names) < self._most_names else _REST
        if name not in self._numbers:
            self._numbers[name] = len(self.names)
            self.names.append(name)
        return self._numbers[name]


def select_phases(reader: Reader) -> None:
    """Call it before reading. Which calls return, and which phases are the slowest, is known only
    later; so where `--during` needs that, this reads the capture once for it."""
    filters = reader.selection.filters
    if not (filters.during and (filters.slowest or reader.meta.calls)):
        return
    if reader.source.is_stream:
        flag = "--slowest" if filters.slowest else "with timed calls, --during"
        raise CaptureError(f"{flag} reads the capture twice.", "Save it to a file first.")
    scout = reader.again(replace(filters, during=(), slowest=None))
    scout.depth, driver = Depth.LEAVES, Driver(scout)
    found = driver.need(Occurrences, MOST_SELECTED)
    wanted: list[bool] = []
    parts: list[Table] = []
    for _ in driver.batches():
        wanted += map(reader.selection.is_phase, found.names[len(wanted) :])
        spans = found.closed[np.array(wanted, bool)[found.closed.name]]
        is_named = (spans.label >= 0) & scout.selection.subject(spans.label.clip(min=0))
        new = Table(**spans, length_ns=lengths_in(spans, scout.windows), is_named=is_named)
        parts.append(new[new.length_ns > 0])
        if filters.slowest:
            parts = [_slowest(joined(parts), filters)]
        if sum(map(len, parts)) > MOST_SELECTED:
            raise CaptureError(
                f"--during selects more than {MOST_SELECTED:,} phases.",
                "Add --slowest N or --time.",
            )
    chosen = joined(parts)
    # With --tid and the like, the phases are those tasks' own if they have any.
    chosen = chosen[chosen.is_named | (chosen.label < 0)] if chosen.is_named.any() else chosen
    chosen = chosen[np.argsort(-chosen.length_ns, kind="stable")[: filters.slowest]]
    pieces = inside(PhaseSpans(**chosen), scout.windows)
    tids = np.array([*(thread.tid for thread, _ in scout.tasks.labels), NOTHING])[pieces.label]
    rows = zip(pieces.start_ns.tolist(), pieces.end_ns.tolist(), tids.tolist(), strict=True)
    reader.selection.use_phases(sorted(rows))


def _slowest(spans: Table, filters: Filters) -> Table:
    """Keeps the longest of those that the filters name, and of the others."""
    spans = spans[np.argsort(-spans.length_ns, kind="stable")]
    is_named = spans.is_named
    return joined([spans[is_named][: filters.slowest], spans[~is_named][: filters.slowest]])
