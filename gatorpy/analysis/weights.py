"""What each sample of a batch weighs for a question, after the filters."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.code.spaces import UNSAMPLED
from gatorpy.analysis.question import Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.samples import RUNNING
from gatorpy.analysis.table import Table, joined
from gatorpy.formats.records import Array

CLOCKS = ("cpu-clock", "task-clock", "cpu-time")  # the events whose weight is time


def is_narrowed(reader: Reader, question: Question) -> bool:
    """Whether it is about only some tasks: those that were named, or else the workload's."""
    has_workload = reader.facts.workload is not None
    return reader.selection.filters.by_task or (has_workload and not question.system)


def weighed(reader: Reader, question: Question, batch: Batch) -> Table:
    """time_ns, cpu, label, stack, event, weight, and count, which is 0 for a stand-in."""
    if reader.facts.is_ptrace:
        table = _ticks(reader, question.time, batch)
    else:
        table = _rows(batch.samples, batch.samples.weight)
    if is_narrowed(reader, question):
        table = table[reader.selection.subject(table.label)]
    return table[reader.selection.samples(table)] if reader.selection.filters else table


def _ticks(reader: Reader, time: Time, batch: Batch) -> Table:
    ticks, ends = batch.samples, batch.thread_ends
    if time is not Time.WALL:
        ticks = ticks[(ticks.state != RUNNING) == (time is Time.BLOCKED)]
    parts = [_rows(ticks, ticks.weight if time is Time.RUNNING else ticks.seen_ns)]
    if time is Time.RUNNING:
        parts += _unsampled(reader, ends, ends.weight)
    elif time is Time.WALL:
        parts += _unsampled(reader, ends, ends.wall_ns)
        parts += _unsampled(reader, ticks, ticks.wall_ns - ticks.seen_ns)
    table = joined(parts)
    return table[np.argsort(table.time_ns, kind="stable")] if len(parts) > 1 else table


def _rows(table: Table, weights: Array, count: int = 1) -> Table:
    return Table(
        **table[["time_ns", "cpu", "label", "stack", "event"]],
        weight=weights.astype(np.float64),
        count=np.full(len(weights), count),
    )


def _unsampled(reader: Reader, table: Table, weights: Array) -> list[Table]:
    if not len(some := np.flatnonzero(weights > 0)):
        return []
    stack = np.full(len(some), reader.stacks.stand_in(UNSAMPLED))
    placed = Table(**table[["time_ns", "cpu", "label"]][some], stack=stack, event=0 * stack)
    return [_rows(placed, weights[some], 0)]
