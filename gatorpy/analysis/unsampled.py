"""Compares each thread's samples with the time that it ran, or with its count of the event.

What the samples don't cover becomes rows of `[unsampled]`, so that the other shares stay true. That
comes of threads that are briefer than a period, of lost records, of a sampler that is throttled or
has no counter, and of time in the kernel where only user space may be sampled.

Chance gives one thread too many samples and another too few, so only a shortfall of all of them
together counts. It is shared among those that fall short, at the times when they ran.
"""

from __future__ import annotations

import math

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.code.spaces import UNSAMPLED
from gatorpy.analysis.question import Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.scheduling.schedule import Schedule
from gatorpy.analysis.table import Sums, Table, empty_table, joined
from gatorpy.analysis.tasks import IDLE
from gatorpy.analysis.weights import CLOCKS, is_narrowed
from gatorpy.formats.perf_abi import Flag
from gatorpy.formats.records import Array
from gatorpy.formats.roles import Role, Scope

_LEAST_SHARE, _LEAST_PERIODS, _SIGMAS = 0.02, 10, 4
_FEW_PERIODS = 200  # a shorter run is too brief to judge
_STEP_NS = 20_000_000  # rows are this far apart
_LONGEST_STEPS = 1000  # of one time slice
_TURNS = "start_ns end_ns cpu label"


def can_be_unsampled(reader: Reader, question: Question) -> bool:
    """The ptrace engine says so itself, and a filter on code leaves nothing to compare with."""
    is_of_running = question.time is Time.RUNNING and not question.by_energy
    has_sampler = reader.facts.engine == "perf" and bool(reader.facts.sampling)
    return is_of_running and has_sampler and not reader.selection.filters.by_code


class Unsampled:
    def __init__(self, reader: Reader, question: Question) -> None:
        self._reader, self._question = reader, question
        self._schedule = Schedule(reader)
        self._schedule.listeners.append(self._note_turns)
        self._turns = [empty_table(_TURNS)]  # of the present batch
        self._sampled, self._added = Sums(np.float64), Sums(np.float64)  # by label
        self._samples = 0

    def add(self, batch: Batch, rows: Table) -> Table | None:
        """Takes the batch's rows from `weighed`, and gives further ones."""
        self._sampled.add(rows.label, rows.weight)
        self._samples += len(rows)
        self._schedule.add(batch)
        if batch.block.end_ns is None:
            self._schedule.finish()
        turns, self._turns = joined(self._turns), [empty_table(_TURNS)]
        shortfalls = self._shortfalls(batch.block.end_ns is None) if self._samples else None
        return None if shortfalls is None else self._rows(turns, shortfalls)

    def _note_turns(self, turns: Table) -> None:
        self._turns.append(turns[_TURNS.split()][turns.tid != IDLE])

    def _shortfalls(self, is_last: bool) -> Array | None:
        """By label, of those not yet given as rows."""
        reader, count = self._reader, len(self._reader.tasks.labels)
        times_ns = self._schedule.cpu_ns.first(count).astype(np.float64)
        if (counted := self._counted(times_ns, is_last)) is None:
            return None
        sampled, added = self._sampled.first(count), self._added.first(count)
        period = sampled.sum() / self._samples
        # The whole must fall short beyond chance: by about a sample at each end of a time slice.
        slices = min(self._schedule.turns.first(count)[sampled > 0].sum(), self._samples)
        least = period * (_LEAST_PERIODS + _SIGMAS * math.sqrt(slices) / 2)
        if (counted - sampled).sum() < least or counted.sum() < _FEW_PERIODS * period:
            return None
        labels = np.flatnonzero(counted)
        is_ours = np.array([reader.tasks.labels[n][0].tid != IDLE for n in labels.tolist()], bool)
        if is_narrowed(reader, self._question):
            is_ours &= reader.selection.subject(labels)
        labels = labels[is_ours]
        owed = np.zeros(count)
        owed[labels] = (counted - sampled - added)[labels]
        whole = (counted - sampled)[labels].sum()
        if owed.sum() <= 0 or whole < max(least, _LEAST_SHARE * counted[labels].sum()):
            return None
        return np.asarray(owed.clip(min=0) * owed.sum() / owed.clip(min=0).sum())

    def _counted(self, times_ns: Array, is_last: bool) -> Array | None:
        """By label, what its samples should add up to."""
        facts = self._reader.facts
        event = facts.sampled_events[0]
        if event.startswith(CLOCKS):
            samplers = (d.attr for d in facts.descriptions if d.role == Role.SAMPLER)
            excludes = any(a.flags & (Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_USER) for a in samplers)
            # Whoever asked for one mode alone wants shares of that.
            return None if excludes and "no_kernel" not in facts.notice_codes else times_ns
        if facts.scope is Scope.SYSTEM:
            counts = self._schedule.counts.get(event)
            return counts.first(len(times_ns)).astype(np.float64) if counts else None
        # A workload's count is known only in all, and at the end.
        total = sum(value for *_, value in facts.totals.get(event, ()))
        is_whole = is_last and total and times_ns.any() and not self._reader.selection.filters
        return total * times_ns / times_ns.sum() if is_whole else None

    def _rows(self, turns: Table, shortfalls: Array) -> Table | None:
        reader = self._reader
        turns = turns[(shortfalls[turns.label] > 0) & reader.selection.cpus(turns.cpu)]
        counts = ((turns.end_ns - turns.start_ns) // _STEP_NS + 1).clip(max=_LONGEST_STEPS)
        steps = turns[np.repeat(np.arange(len(turns)), counts)]
        places = np.arange(len(steps)) - np.repeat(np.cumsum(counts) - counts, counts)
        each_ns = (steps.end_ns - steps.start_ns) // np.repeat(counts, counts)
        times_ns = steps.start_ns + each_ns * places + each_ns // 2
        is_shown = reader.selection.times(times_ns) & (each_ns > 0)
        steps, times_ns, each_ns = steps[is_shown], times_ns[is_shown], each_ns[is_shown]
        if not len(steps):
            return None
        keys = np.column_stack((times_ns // _STEP_NS, steps.cpu, steps.label))
        _, firsts, repeats = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        lengths_ns, labels = np.bincount(repeats.ravel(), each_ns), steps.label[firsts]
        weights = shortfalls[labels] * lengths_ns / np.bincount(labels, lengths_ns)[labels]
        self._added.add(labels, weights)
        stacks = np.full(len(labels), reader.stacks.stand_in(UNSAMPLED))
        return Table(
            time_ns=times_ns[firsts],
            cpu=steps.cpu[firsts],
            label=labels,
            stack=stacks,
            event=0 * stacks,
            weight=weights,
            count=0 * stacks,
        )
