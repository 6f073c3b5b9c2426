"""Who ran when, in a capture with no switches, as far as its ticks or samples show."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.spans import Spans
from gatorpy.analysis.timeline.thread_states import State, StateSpans
from gatorpy.arrays.table import Array, groups, joined
from gatorpy.read.batches import Batch
from gatorpy.read.metadata import CLOCKS, Metadata
from gatorpy.read.samples import RUNNING
from gatorpy.read.tables import Samples, Ticks

_LONGEST_PERIOD_NS = 100_000_000


def all_ticks(batch: Batch) -> Ticks:
    """The ptrace engine's samples and its last records of threads, in time order."""
    ticks = joined([Ticks(**batch.samples[batch.thread_ends.keys()]), batch.thread_ends])
    return ticks[np.argsort(ticks.row, kind="stable")]


class Queues:
    """A tick says how long each thread ran or waited since the one before, but not when. So the
    times of one CPU, or of one thread, are laid end to end. The kernel adds to these times in
    steps, so they can pass the tick's own moment a little; none is cut."""

    def __init__(self) -> None:
        self._reached_ns: dict[int, int] = defaultdict(int)

    def lay(self, ticks: Ticks, lengths_ns: Array, keys: Array, back_ns: Array) -> Spans:
        """Places the spans. Each begins at least `back_ns` before its tick, if there is room."""
        ends_ns = np.zeros(len(ticks), np.int64)
        for key, own in groups(keys):
            times_ns, so_far_ns = ticks.time_ns[own], np.cumsum(lengths_ns[own])
            before_ns = so_far_ns - lengths_ns[own]
            left_ns = so_far_ns[np.searchsorted(times_ns, times_ns, "right") - 1] - before_ns
            earliest_ns = times_ns - np.maximum(back_ns[own], left_ns)
            idle_ns = (earliest_ns - before_ns).clip(min=self._reached_ns[key])
            ends_ns[own] = so_far_ns + np.maximum.accumulate(idle_ns)
            self._reached_ns[key] = int(ends_ns[own[-1]])
        return Spans(start_ns=ends_ns - lengths_ns, end_ns=ends_ns)


class TickStates:
    """The ptrace engine's counterpart of `ThreadStates`. A thread's whole life is UNKNOWN, and its
    other states lie over that. Its running is in `TimeSlices`."""

    def __init__(self, driver: Driver) -> None:
        self.closed = StateSpans.of_rows()
        self._queues = Queues()

    def add(self, batch: Batch) -> None:
        ticks, blocked = all_ticks(batch), blocked_samples(batch.samples)
        waited = ticks[ticks.runnable_ns > 0]  # the kernel counts a wait once it is over
        back_ns = waited.runnable_ns + waited.cpu_ns
        waits = self._queues.lay(waited, waited.runnable_ns, waited.label, back_ns)
        parts = (
            (State.UNKNOWN, ticks.label, ticks.time_ns - ticks.wall_ns, ticks.time_ns),
            (State.RUNNABLE, waited.label, waits.start_ns, waits.end_ns),
            (State.BLOCKED, blocked.label, blocked.time_ns - blocked.seen_ns, blocked.time_ns),
        )
        self.closed = joined(
            [
                StateSpans(start_ns=starts, end_ns=ends, label=labels, state=0 * labels + state)
                for state, labels, starts, ends in parts
            ]
        )


def blocked_samples(samples: Samples) -> Samples:
    """Selects the samples of blocked threads. Their `seen_ns` is the blocked time, which leaves out
    the time for which the sampler held the thread."""
    return samples[np.not_equal(samples.state, RUNNING)]


def sample_periods_ns(meta: Metadata, samples: Samples) -> Array | int:
    """Estimates the time before each sample that it stands for."""
    events, rate_hz = meta.sampled_events, (meta.sampling or {}).get("rate_hz")
    if len(events) == 1 and events[0].startswith(CLOCKS):
        return np.asarray(samples.weight.clip(1, _LONGEST_PERIOD_NS))
    if rate_hz:
        return int(min(1e9 / rate_hz, _LONGEST_PERIOD_NS))
    order = np.argsort(samples.label, kind="stable")
    gaps_ns = np.diff(samples.time_ns[order])[np.diff(samples.label[order]) == 0]
    return int(np.median(gaps_ns).clip(1, _LONGEST_PERIOD_NS)) if len(gaps_ns) else 1
