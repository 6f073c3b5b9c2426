"""Spans of time in numbered rows, kept so that a row's share of any pixel takes one search."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gatorpy.analysis.timeline.spans import Spans
from gatorpy.arrays.table import Array, Table, joined

_LARGEST_CHUNK = 1 << 20  # merging takes a copy, so this bounds what is needed for a moment


class SpanRun(NamedTuple):
    """A run of one row's spans: in order, with no overlaps, and not empty."""

    start_ns: Array
    before_ns: Array  # the length of all before each, from any base; with one more for the end
    value: Array

    @property
    def end_ns(self) -> Array:
        return np.asarray(self.start_ns + np.diff(self.before_ns))

    def passed(self, times_ns: Array) -> tuple[Array, Array]:
        """Returns, at each time, the last span to have begun, or the first; and how much has
        passed."""
        places = self.start_ns[1:].searchsorted(times_ns, side="right")
        lengths_ns = self.before_ns[1:][places] - self.before_ns[places]
        return places, np.minimum(np.maximum(times_ns - self.start_ns[places], 0), lengths_ns)

    def pixels(self, edges_ns: Array) -> tuple[slice, Array]:
        """Returns the pixels that the run reaches into, and their edges."""
        end_ns = self.start_ns[-1] + self.before_ns[-1] - self.before_ns[-2]
        first = max(0, int(edges_ns.searchsorted(self.start_ns[0], side="right")) - 1)
        last = min(len(edges_ns) - 1, int(edges_ns.searchsorted(end_ns)))
        return slice(first, last), edges_ns[first : last + 1]


class _Chunk:
    def __init__(self, spans: Table) -> None:
        is_narrow = int(spans.row.max()) < 1 << 16  # then it is a radix sort
        spans = spans[np.argsort(spans.row.astype("u2") if is_narrow else spans.row, kind="stable")]
        is_next = spans.row[1:] == spans.row[:-1]
        if (is_next & (spans.start_ns[1:] < spans.start_ns[:-1])).any():
            spans = spans[np.lexsort((spans.start_ns, spans.row))]
        rows, starts_ns, ends_ns = spans.row, spans.start_ns, spans.end_ns
        np.minimum(ends_ns[:-1], starts_ns[1:], out=ends_ns[:-1], where=is_next)
        self._values: Array | None = spans.value if "value" in spans else None
        if self._values is None:  # then those that touch are one
            is_first = np.append(True, ~is_next | (starts_ns[1:] > ends_ns[:-1]))
            rows, starts_ns = rows[is_first], starts_ns[is_first]
            ends_ns = ends_ns[np.roll(is_first, -1)]
        self._starts_ns = starts_ns
        self._before_ns = np.append(0, np.cumsum(ends_ns - starts_ns))
        self._edges = np.append(np.flatnonzero(np.diff(rows, prepend=rows[0] - 1)), len(rows))
        self.rows = rows[self._edges[:-1]]
        self.first_ns, self.last_ns = int(starts_ns.min()), int(ends_ns.max())

    def __len__(self) -> int:
        return len(self._starts_ns)

    @property
    def lengths_ns(self) -> Array:
        """Returns the total length of each row's spans."""
        return np.asarray(np.diff(self._before_ns[self._edges]))

    def table(self) -> Table:
        return Table(
            row=np.repeat(self.rows, np.diff(self._edges)),
            start_ns=self._starts_ns,
            end_ns=self._starts_ns + np.diff(self._before_ns),
            **({} if self._values is None else {"value": self._values}),
        )

    def run(self, row: int, start_ns: int, end_ns: int) -> SpanRun | None:
        place = int(self.rows.searchsorted(row))
        if place == len(self.rows) or self.rows[place] != row:
            return None
        base, top = self._edges[place : place + 2].tolist()
        first, last = self._starts_ns[base:top].searchsorted((start_ns + 1, end_ns)).tolist()
        first, last = base + max(0, first - 1), base + last
        length_ns = self._before_ns[first + 1] - self._before_ns[first]
        first += int(self._starts_ns[first] + length_ns <= start_ns)
        if first >= last:
            return None
        values = self._starts_ns if self._values is None else self._values
        before_ns = self._before_ns[first : last + 1]
        return SpanRun(self._starts_ns[first:last], before_ns, values[first:last])


class SpanRows:
    """Takes tables of `row`, `start_ns`, `end_ns` and perhaps `value`."""

    def __init__(self) -> None:
        self._chunks: list[_Chunk] = []
        self._open: list[_Chunk] = []

    def __len__(self) -> int:
        return sum(map(len, self._chunks))

    def add(self, tables: list[Table]) -> None:
        chunks = self._chunks
        chunks += _chunks(tables)
        while len(chunks) > 1 and _should_merge(len(chunks[-2]), len(chunks[-1])):
            chunks[-2:] = _chunks([chunk.table() for chunk in chunks[-2:]])

    def settle(self) -> None:
        """Once no more will come. Each chunk that a query meets has a cost of its own."""
        chunks = self._chunks
        while len(chunks) > 1 and len(chunks[-2]) + len(chunks[-1]) <= 1.5 * _LARGEST_CHUNK:
            chunks[-2:] = _chunks([chunk.table() for chunk in chunks[-2:]])

    def show_open(self, tables: list[Table]) -> None:
        """Replaces the spans that have yet to end."""
        self._open = _chunks(tables)

    def forget(self, before_ns: int) -> None:
        kept = []
        for chunk in self._chunks:
            if chunk.first_ns >= before_ns:
                kept.append(chunk)
            elif chunk.last_ns > before_ns:
                spans = chunk.table()
                kept += _chunks([spans.replace(start_ns=spans.start_ns.clip(min=before_ns))])
        self._chunks = kept

    def runs(self, row: int, start_ns: int, end_ns: int) -> Iterator[SpanRun]:
        """Yields the row's spans that have a part between those times."""
        for chunk in (*self._chunks, *self._open):
            is_near = chunk.first_ns < end_ns and chunk.last_ns > start_ns
            if is_near and (run := chunk.run(row, start_ns, end_ns)):
                yield run

    def covered(self, row: int, edges_ns: Array) -> Array:
        """How much of each pixel the row's spans take up."""
        found = np.zeros(len(edges_ns) - 1, np.int64)
        for run in self.runs(row, int(edges_ns[0]), int(edges_ns[-1])):
            pixels, own_ns = run.pixels(edges_ns)
            places, gone_ns = run.passed(own_ns)
            so_far_ns = run.before_ns[places] + gone_ns
            found[pixels] += so_far_ns[1:] - so_far_ns[:-1]
        return found

    def totals(self, until_ns: int | None) -> tuple[Array, Array]:
        """Returns each row, and the total length of its spans."""
        chunks, none = (*self._chunks, *self._open), np.zeros(0, np.int64)
        if until_ns is not None:
            tables = (chunk.table() for chunk in chunks)
            chunks = tuple(
                _chunks([one.replace(end_ns=one.end_ns.clip(max=until_ns)) for one in tables])
            )
        rows = np.concatenate([none, *(chunk.rows for chunk in chunks)])
        distinct, repeats = np.unique(rows, return_inverse=True)
        lengths_ns = np.concatenate([none, *(chunk.lengths_ns for chunk in chunks)])
        return distinct, np.bincount(repeats, lengths_ns, len(distinct))


def in_row(spans: Spans, row: Array | int, value: Array | None = None) -> Table:
    rows = np.broadcast_to(row, len(spans)).astype(np.int64)
    values = {} if value is None else {"value": value}
    return Table(row=rows, **spans[["start_ns", "end_ns"]], **values)


def _chunks(tables: list[Table]) -> list[_Chunk]:
    if not tables:
        return []
    spans = joined(tables)
    if not (lasts := spans.end_ns > spans.start_ns).all():
        spans = spans[lasts]
    return [_Chunk(spans)] if len(spans) else []


def _should_merge(older: int, newer: int) -> bool:
    """Merges chunks as they double, so that many small batches cost no more than a few large
    ones."""
    return older <= 2 * newer and older + newer <= _LARGEST_CHUNK
