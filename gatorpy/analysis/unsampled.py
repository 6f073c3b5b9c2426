"""Compares each thread's samples with the time that it ran, or with its count of the event.

What the samples don't cover becomes rows of `[unsampled]`, so that the other shares stay true. That
comes of threads that are briefer than a period, of lost records, of a sampler that is throttled or
has no counter, and of time in the kernel where only user space may be sampled.

Chance gives one thread too many samples and another too few, so only a shortfall of all of them
together counts. It is shared among those that fall short, at the times when they ran,
once the whole capture is read.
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
_STEP_NS = 20_000_000  # rows are this far apart, or in a long capture some doubling of it
_LONGEST_STEPS = 1000  # of one time slice
_MOST_ROWS = 100_000
_STEPS = "time_ns cpu label length_ns"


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
        self._steps, self._step_ns = [empty_table(_STEPS)], _STEP_NS  # who ran when
        self._sampled = Sums(np.float64)  # by label
        self._samples = 0

    def add(self, batch: Batch, rows: Table) -> Table | None:
        """Takes the batch's rows from `weighed`, and with the last gives further ones."""
        self._sampled.add(rows.label, rows.weight)
        self._samples += len(rows)
        self._schedule.add(batch)
        if batch.block.end_ns is not None:
            return None
        self._schedule.finish()
        shortfalls = self._shortfalls() if self._samples else None
        return None if shortfalls is None else self._rows(shortfalls)

    def _note_turns(self, turns: Table) -> None:
        selection = self._reader.selection
        turns = turns[["start_ns", "end_ns", "cpu", "label"]][turns.tid != IDLE]
        counts = ((turns.end_ns - turns.start_ns) // _STEP_NS + 1).clip(1, _LONGEST_STEPS)
        steps = turns[np.repeat(np.arange(len(turns)), counts)]
        places = np.arange(len(steps)) - np.repeat(np.cumsum(counts) - counts, counts)
        each_ns = (steps.end_ns - steps.start_ns) // np.repeat(counts, counts)
        times_ns = steps.start_ns + each_ns * places + each_ns // 2
        steps = Table(time_ns=times_ns, cpu=steps.cpu, label=steps.label, length_ns=each_ns)
        is_shown = selection.times(times_ns) & selection.cpus(steps.cpu) & (each_ns > 0)
        self._steps.append(steps[is_shown])
        if sum(map(len, self._steps[1:])) > max(_MOST_ROWS, len(self._steps[0])):
            self._merge()

    def _merge(self) -> Table:
        """Leaves one row for each step, CPU and label."""
        steps = joined(self._steps)
        while len(steps):
            steps = steps[np.lexsort((steps.time_ns, steps.cpu, steps.label))]
            keys = np.column_stack((steps.label, steps.cpu, steps.time_ns // self._step_ns))
            firsts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
            lengths_ns = np.add.reduceat(steps.length_ns, firsts)
            steps = Table(**steps[["time_ns", "cpu", "label"]][firsts], length_ns=lengths_ns)
            if len(steps) <= _MOST_ROWS or self._step_ns > int(np.ptp(steps.time_ns)):
                break
            self._step_ns *= 2
        self._steps = [steps]
        return steps

    def _shortfalls(self) -> Array | None:
        """By label."""
        reader, count = self._reader, len(self._reader.tasks.labels)
        times_ns = self._schedule.cpu_ns.first(count).astype(np.float64)
        if (counted := self._counted(times_ns)) is None:
            return None
        sampling = reader.facts.sampling or {}
        if rate_hz := sampling.get("rate_hz"):
            expected = times_ns.sum() / 1e9 * rate_hz
        else:
            expected = counted.sum() / (sampling.get("period") or math.inf)
        sampled = self._sampled.first(count)
        period = sampled.sum() / self._samples
        # The whole must fall short beyond chance: by about a sample at each end of a time slice.
        slices = min(self._schedule.turns.first(count)[sampled > 0].sum(), self._samples)
        least = period * (_LEAST_PERIODS + _SIGMAS * math.sqrt(slices) / 2)
        if (counted - sampled).sum() < least or expected < _FEW_PERIODS:
            return None
        labels = np.flatnonzero(counted)
        is_ours = np.array([reader.tasks.labels[n][0].tid != IDLE for n in labels.tolist()], bool)
        if is_narrowed(reader, self._question):
            is_ours &= reader.selection.subject(labels)
        labels = labels[is_ours]
        owed = np.zeros(count)
        owed[labels] = (counted - sampled)[labels]
        if owed.sum() < max(least, _LEAST_SHARE * counted[labels].sum()):
            return None
        return np.asarray(owed.clip(min=0) * owed.sum() / owed.clip(min=0).sum())

    def _counted(self, times_ns: Array) -> Array | None:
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
        # A workload's count is known only in all.
        total = sum(value for *_, value in facts.totals.get(event, ()))
        is_whole = total and times_ns.any() and not self._reader.selection.filters
        return total * times_ns / times_ns.sum() if is_whole else None

    def _rows(self, shortfalls: Array) -> Table | None:
        steps = self._merge()
        if not len(steps := steps[shortfalls[steps.label] > 0]):
            return None
        parts = steps.length_ns / np.bincount(steps.label, steps.length_ns)[steps.label]
        stacks = np.full(len(steps), self._reader.stacks.stand_in(UNSAMPLED))
        return Table(
            **steps[["time_ns", "cpu", "label"]],
            stack=stacks,
            event=0 * stacks,
            weight=shortfalls[steps.label] * parts,
            count=0 * stacks,
        )
