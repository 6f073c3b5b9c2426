"""A fold over samples: their number and weight by stack, thread and CPU."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.question import Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.samples import RUNNING
from gatorpy.analysis.spaces import UNSAMPLED
from gatorpy.analysis.table import Sums, Table, groups
from gatorpy.errors import CaptureError
from gatorpy.formats.records import Array
from gatorpy.formats.ticks import TickFlag

Row = dict[str, Any]


class Weights:
    """Samples, and the sum of their weights, by some key."""

    def __init__(self) -> None:
        self.samples = Sums()
        self.weight = Sums(np.float64)

    def add(self, keys: Array, weights: Array, samples: int) -> None:
        self.samples.add(keys, samples)
        self.weight.add(keys, weights)


class Profile:
    """Of one event."""

    def __init__(self, event: str | None, workload_only: bool) -> None:
        self.event = event
        self.workload_only = workload_only
        self.by_stack, self.by_label, self.by_cpu = Weights(), Weights(), Weights()
        self.waits_ns: Counter[tuple[int, ...]] = Counter()  # by stack, state, syscall, is_32_bit
        self.samples = 0
        self.weight = 0.0
        self.knows_cpus = True

    def add(self, table: Table, weights: Array, samples: int = 1) -> None:
        """Each row counts as that many `samples`."""
        weights, placed = weights.astype(np.float64), table.cpu >= 0
        self.by_stack.add(table.stack, weights, samples)
        self.by_label.add(table.label, weights, samples)
        self.by_cpu.add(table.cpu[placed], weights[placed], samples)
        self.knows_cpus &= bool(placed.all()) or not samples
        self.samples += len(table) * samples
        self.weight += float(weights.sum())

    def add_waits(self, ticks: Table) -> None:
        is_32_bit = ticks.flags & TickFlag.IS_32_BIT != 0
        keys = np.column_stack((ticks.stack, ticks.state, ticks.syscall, is_32_bit))
        distinct, repeats = np.unique(keys, axis=0, return_inverse=True)
        totals = np.bincount(repeats.ravel(), ticks.seen_ns, len(distinct))
        for key, total in zip(distinct.tolist(), totals.tolist(), strict=True):
            self.waits_ns[tuple(key)] += int(total)

    def share(self, weight: float) -> float | None:
        return round(100 * weight / self.weight, 4) if self.weight else None

    def stacks(self, count: int, also: Array | bool = False) -> Table:
        """Of the `count` that there are, those that were seen: `stack`, `samples` and `weight`."""
        samples, weight = self.by_stack.samples.first(count), self.by_stack.weight.first(count)
        table = Table(stack=np.arange(count), samples=samples, weight=weight)
        return table[(samples > 0) | (weight > 0) | also]


class Profiles:
    """One for each event, since the weights of two can't be added."""

    def __init__(self, reader: Reader, question: Question) -> None:
        self._reader = reader
        self._question = question
        self._by_event: dict[str | None, Profile] = {}

    def add(self, batch: Batch) -> None:
        facts = self._reader.facts
        if facts.is_ptrace:
            self._add_ticks(batch)
            return
        samples = batch.samples[["event", "stack", "label", "cpu", "weight"]]
        if self._workload_only:
            samples = samples[self._reader.tasks.in_workload(samples.label)]
        for event, indices in groups(samples.event):
            self._of(facts.descriptions[event].name).add(samples[indices], samples.weight[indices])

    def chosen(self) -> Profile:
        """That of the event that was asked for, or else of the first that has samples."""
        events, asked = self._reader.facts.sampled_events, self._question.event
        if asked is None:
            sampled = [event for event in events if self._of(event).samples]
            return self._of(next(iter(sampled or events), None))
        for spelling in (str, str.lower, _bare):
            matches = [event for event in events if spelling(event) == spelling(asked.strip())]
            if len(matches) == 1:
                return self._of(matches[0])
            if matches:
                raise CaptureError(f"{asked} could be {' or '.join(matches)}.", "Name one in full.")
        has = f"It has: {', '.join(events)}." if events else "It was recorded without sampling."
        raise CaptureError(f"this capture has no samples of {asked}.", has)

    def warnings(self) -> list[str]:
        shown = self.chosen().event
        others = [
            event
            for event in self._reader.facts.sampled_events
            if event != shown and self._of(event).samples
        ]
        if self._question.event is not None or not others:
            return []
        return [f"this shows only {shown}. Pick another with --event: {', '.join(others)}."]

    @property
    def _workload_only(self) -> bool:
        return not self._question.system and self._reader.facts.workload is not None

    def _of(self, event: str | None) -> Profile:
        if event not in self._by_event:
            self._by_event[event] = Profile(event, self._workload_only)
        return self._by_event[event]

    def _add_ticks(self, batch: Batch) -> None:
        if not (events := self._reader.facts.sampled_events):
            return
        profile, time = self._of(events[0]), self._question.time
        ticks, ends = batch.samples, batch.thread_ends
        is_blocked = ticks.state != RUNNING
        if time is not Time.RUNNING:
            profile.add_waits(ticks[is_blocked])
        if time is not Time.WALL:
            ticks = ticks[is_blocked == (time is Time.BLOCKED)]
        profile.add(ticks, ticks.weight if time is Time.RUNNING else ticks.seen_ns)
        if time is Time.RUNNING:
            self._add_unsampled(profile, ends, ends.weight)
        elif time is Time.WALL:
            self._add_unsampled(profile, ends, ends.wall_ns)
            self._add_unsampled(profile, ticks, ticks.wall_ns - ticks.seen_ns)

    def _add_unsampled(self, profile: Profile, table: Table, weights: Array) -> None:
        if len(some := np.flatnonzero(weights > 0)):
            stack = np.full(len(some), self._reader.stacks.stand_in(UNSAMPLED))
            profile.add(Table(**table[["label", "cpu"]][some], stack=stack), weights[some], 0)


def _bare(event: str) -> str:
    """Without its modifiers, and without its PMU and terms: `cpu/cycles,period=9/u` is cycles."""
    name = event.lower().split("/")[1] if "/" in event else event.lower()
    name, _, rest = name.partition(",")[0].partition(":")
    return name if set(rest) <= set("ukhigpsdwe") else f"{name}:{rest}"
