"""What each sample of a batch weighs for a query, after the filters."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.timeline.counted import counted_samples
from gatorpy.arrays.table import Array, Schema, Table, joined
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.samples import RUNNING
from gatorpy.read.spaces import UNSAMPLED
from gatorpy.read.tables import Ticks


class Weighted(Schema):
    """Samples as a query weighs them."""

    time_ns: Array
    cpu: Array
    label: Array
    stack: Array
    event: Array
    weight: Array
    count: Array  # of samples: 0 for a stand-in such as [unsampled]


def is_narrowed(reader: Reader, query: Query) -> bool:
    """Whether it is about only some tasks: those that were named, or else the workload's."""
    has_workload = reader.meta.workload is not None
    has_subject = has_workload or bool(reader.selection.own_windows)
    return reader.selection.filters.by_task or (has_subject and not query.system)


def weighed(reader: Reader, query: Query, batch: Batch, counter: str | None = None) -> Weighted:
    """`counter` is one of `meta.sample_counters`, to weigh by in place of the period."""
    if counter:
        counted = counted_samples(reader.meta, batch)
        rises = counted.counts[:, reader.meta.sample_counters.index(counter)]
        table = _rows(counted[rises > 0], rises[rises > 0])
    elif reader.meta.is_ptrace:
        table = _ticks(reader, query.time, batch)
    else:
        table = _rows(batch.samples, batch.samples.weight)
    if is_narrowed(reader, query):
        table = table[reader.selection.subject(table.label)]
    return table[reader.selection.samples(table)] if reader.selection.filters else table


def _ticks(reader: Reader, time: Time, batch: Batch) -> Weighted:
    ticks, ends = batch.samples, batch.thread_ends
    if time is not Time.WALL:
        ticks = ticks[(ticks.state != RUNNING) == (time is Time.BLOCKED)]
    weights = ticks.weight if time is Time.RUNNING else ticks.seen_ns
    if time is Time.WALL:
        # Most ticks find a thread that makes many calls stopped in one, so time awake is measured.
        weights = np.where(ticks.state == RUNNING, ticks.weight + ticks.runnable_ns, weights)
    parts = [_rows(ticks, weights)]
    if time is Time.RUNNING:
        parts += _unsampled(reader, ends, ends.weight)
    elif time is Time.WALL:
        parts += _unsampled(reader, ends, ends.weight + ends.runnable_ns)
        missed_ns = np.minimum(ticks.wall_ns - ticks.seen_ns, ticks.weight + ticks.runnable_ns)
        parts += _unsampled(reader, ticks, missed_ns)
    table = joined(parts)
    return table[np.argsort(table.time_ns, kind="stable")] if len(parts) > 1 else table


def _rows(table: Schema, weights: Array, count: int = 1) -> Weighted:
    return Weighted(
        **table[["time_ns", "cpu", "label", "stack", "event"]],
        weight=weights.astype(np.float64),
        count=np.full(len(weights), count),
    )


def _unsampled(reader: Reader, table: Ticks, weights: Array) -> list[Weighted]:
    if not len(some := np.flatnonzero(weights > 0)):
        return []
    stack = np.full(len(some), reader.stacks.stand_in(UNSAMPLED))
    placed = Table(**table[["time_ns", "cpu", "label"]][some], stack=stack, event=0 * stack)
    return [_rows(placed, weights[some], 0)]
