"""Tables of spans of time, and the ways to cut and combine them."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from gatorpy.arrays.table import Array, Schema, Table, ragged
from gatorpy.read.selection import Selection
from gatorpy.read.windows import Windows

FOREVER = 2**62


class Spans(Schema):
    start_ns: Array
    end_ns: Array


class Levels(Spans):
    value: Array  # it held throughout the span


_S = TypeVar("_S", bound=Spans)


def cut(spans: _S, by: Spans) -> tuple[_S, Array]:
    """Returns a piece for each overlap of a span with one of `by`, and the index of that one.
    `by` is in order, and has no overlaps of its own."""
    firsts = np.searchsorted(by.end_ns, spans.start_ns, side="right")
    counts = (np.searchsorted(by.start_ns, spans.end_ns) - firsts).clip(min=0)
    pieces, places = spans[np.repeat(np.arange(len(spans)), counts)], ragged(firsts, counts)
    pieces.start_ns = np.maximum(pieces.start_ns, by.start_ns[places])
    pieces.end_ns = np.minimum(pieces.end_ns, by.end_ns[places])
    return pieces, places


def inside(spans: _S, windows: Windows) -> _S:
    """Returns the parts of the spans that lie in the windows."""
    pieces, _ = cut(spans, Spans.of_rows(windows.spans(FOREVER)))
    return pieces[pieces.end_ns > pieces.start_ns]


def counted(spans: _S, windows: Windows) -> _S:
    """Moves spans to counted time, which stands still outside the windows."""
    starts_ns, ends_ns = windows.counted_by(spans.start_ns), windows.counted_by(spans.end_ns)
    return spans.replace(start_ns=starts_ns, end_ns=ends_ns)


def lengths_in(spans: Spans, windows: Windows) -> Array:
    return np.asarray(windows.counted_by(spans.end_ns) - windows.counted_by(spans.start_ns))


def own_lengths(spans: Spans, selection: Selection) -> Array:
    """How much of each span is looked at. They have a `label`: a thread whose calls are selected
    counts only inside its own."""
    lengths_ns = lengths_in(spans, selection.windows)
    for windows, places in selection.by_owner(spans["label"]):
        lengths_ns[places] = lengths_in(spans[places], windows)
    return lengths_ns


def united(spans: Spans) -> Spans:
    """Joins those that overlap or touch. They are in order of their starts."""
    reached_ns = np.maximum.accumulate(spans.end_ns)
    is_first: Array = np.ones(len(spans), bool)
    is_first[1:] = spans.start_ns[1:] > reached_ns[:-1]
    return Spans(start_ns=spans.start_ns[is_first], end_ns=reached_ns[np.roll(is_first, -1)])


def covered_by(spans: Spans, times_ns: Array) -> Array:
    """Returns how long the spans had lasted in all, at each time."""
    edges_ns = np.concatenate(([0], spans.start_ns, spans.end_ns))
    order = np.argsort(edges_ns, kind="stable")  # which gains from the runs that are in order
    edges_ns = edges_ns[order]
    levels = np.cumsum(np.repeat([0, 1, -1], [1, len(spans), len(spans)])[order])
    before_ns = np.append(0, np.cumsum(levels[:-1] * np.diff(edges_ns)))
    last = (edges_ns.searchsorted(times_ns, "right") - 1).clip(min=0)
    return np.asarray(before_ns[last] + levels[last] * (times_ns - edges_ns[last]))


def overlaps(spans: Spans, starts_ns: Array, ends_ns: Array) -> Array:
    """Returns how long the spans last in all, between each start and its end."""
    before_ns, after_ns = covered_by(spans, np.array((starts_ns, ends_ns)))
    return np.asarray(after_ns - before_ns)


class Edges:
    """Turns one row of spans into changes, for a format in which a value holds until the next."""

    def __init__(self, between: Table) -> None:
        """`between` is one row, with the columns that are to hold where no span is."""
        self._between = between
        self._end_ns: int | None = None

    def add(self, spans: Spans) -> Table:
        """`time_ns`, and those columns. The spans are in order, and there is at least one."""
        ends_ns = np.append(self._end_ns or spans.start_ns[0], spans.end_ns[:-1])
        gaps = np.flatnonzero(spans.start_ns > ends_ns)
        self._end_ns = int(spans.end_ns[-1])
        return Table(
            time_ns=np.insert(spans.start_ns, gaps, ends_ns[gaps]),
            **{name: np.insert(spans[name], gaps, self._between[name]) for name in self._between},
        )

    def last(self) -> Table:
        return Table(time_ns=np.array([self._end_ns]), **self._between)
