"""The longest single waits, and the distribution of all waits by stack."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.activity import Activities, Activity
from gatorpy.analysis.timeline.spans import own_lengths
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.totals.critical_path import running_samples
from gatorpy.analysis.totals.distributions import Distributions
from gatorpy.arrays.spool import Spool
from gatorpy.arrays.table import Table, joined
from gatorpy.read.batches import Batch

MOST_LISTED = 1000
_IDLE_SHARE = 0.9  # of the recording


class SingleWaits:
    """A thread that sleeps through nearly all of a recording is idle, and holds nothing up. Such
    waits are kept apart, and those of the kernel's own threads are left out."""

    def __init__(self, driver: Driver, is_narrowed: bool) -> None:
        self.activities = driver.need(Activities, stacks=True)
        self._reader, self._is_narrowed = driver.reader, is_narrowed
        self.longest = self.idle = Table(**Activity.of_rows(), length_ns=np.zeros(0, np.int64))
        self.by_place = Distributions()  # by twice the stack and one, or else twice the label
        self._samples = Spool[Table]()

    def add(self, batch: Batch) -> None:
        reader, selection, spans = self._reader, self._reader.selection, self.activities.closed
        is_shown = np.array([not reader.tasks.is_kernel_thread(t) for t, _ in reader.tasks.labels])
        if self._is_narrowed:
            is_shown = selection.subject(np.arange(len(is_shown)))
        spans = spans[(spans.state == State.BLOCKED) & is_shown[spans.label]]
        new = Table(**spans, length_ns=own_lengths(spans, selection))
        waits = joined([self.idle, new[new.length_ns > 0]])
        # The recording is at least as long as up to the wait's own end.
        ends_ns = np.maximum(waits.end_ns, reader.end_ns * batch.is_last)
        whole_ns = ends_ns - (reader.counting.start_ns or 0)
        is_idle = waits.end_ns - waits.start_ns >= _IDLE_SHARE * whole_ns
        self.idle, waits = waits[is_idle], waits[~is_idle]
        keys = np.where(waits.stack >= 0, 2 * waits.stack + 1, 2 * waits.label)
        self.by_place.add(Table(key=keys, **waits[["start_ns", "length_ns", "label", "call"]]))
        self.longest = longest_first(joined([self.longest, waits]))
        self._samples.add(running_samples(reader, batch))

    def waker_weights(self, waits: Table) -> list[Counter[int]]:
        """Returns the weight of each stack that each wait's waker was sampled in meanwhile."""
        threads, found = self.activities.threads, [Counter[int]() for _ in range(len(waits))]
        wakers = threads(waits.waker.clip(min=0))
        for samples in filter(len, reversed(self._samples)):
            firsts, lasts = (samples.time_ns.searchsorted(waits[n]) for n in ("start_ns", "end_ns"))
            owners = threads(samples.label)
            for place in np.flatnonzero((waits.waker > 0) & (firsts < lasts)).tolist():
                own = firsts[place] + np.flatnonzero(
                    owners[firsts[place] : lasts[place]] == wakers[place]
                )
                stacks, repeats = np.unique(samples.stack[own], return_inverse=True)
                weights = np.bincount(repeats, samples.weight[own]).astype(np.int64)
                found[place].update(dict(zip(stacks.tolist(), weights.tolist(), strict=True)))
        return found


def longest_first(waits: Table) -> Table:
    if len(waits) > MOST_LISTED:
        waits = waits[np.argpartition(-waits.length_ns, MOST_LISTED)[:MOST_LISTED]]
    return waits[np.lexsort((waits.start_ns, -waits.length_ns))]
