"""Who ran when, held until the energy of that time is known. All times are counted time."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.query import Query
from gatorpy.analysis.timeline.slices import Slices, TimeSlices
from gatorpy.analysis.timeline.spans import Spans, counted, cut
from gatorpy.arrays.table import Array, Table, empty_table, joined
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.samples import RUNNING
from gatorpy.read.tables import Samples
from gatorpy.read.tasks import IDLE_LABEL

# By then each CPU has been read, and any loss has been reported.
_LAG_NS = 2_500_000_000
_PERIODS_OF_REACH = 1.5
_TRACED_REACH_NS = 250_000_000
_LIGHT = 4  # a sample that weighs less than a period divided by this


class Pieces(Slices):
    interval: Array


@frozen
class Stretch:
    """What happened in some intervals."""

    busy: Pieces  # of threads' time slices
    samples: Table  # time_ns, interval, cpu, label, stack; those near have intervals out of range
    # For each interval:
    empty_ns: Array  # in which nothing that the recording could see ran
    unknown_ns: Array  # of CPUs whose switches were lost


class Activity:
    def __init__(self, driver: Driver, query: Query) -> None:
        """Each query needs its own instance, since a ledger consumes the pieces."""
        self._reader, self._slices = (reader := driver.reader), driver.need(TimeSlices)
        self.known_ns = 0  # not counted time, but the capture's
        rate_hz = (reader.meta.sampling or {}).get("rate_hz")
        # How far a sample may be from the time that it stands for.
        self.reach_ns = int(min(_PERIODS_OF_REACH * 1e9 / rate_hz, _LAG_NS)) if rate_hz else 0
        self._period_ns = max(1, int(self.reach_ns / _PERIODS_OF_REACH))
        self._light_ns = 0
        if reader.meta.is_ptrace:  # its samples follow CPU time, which a busy machine spreads out
            self.reach_ns = max(self.reach_ns, _TRACED_REACH_NS)
        self._closed = [Slices.of_rows()]
        self._samples = [empty_table("time_ns cpu label stack")]

    def add(self, batch: Batch) -> None:
        self._closed.append(self._counted(self._slices.closed()))
        samples, end_ns = batch.samples, batch.block.end_ns or self._reader.end_ns
        if self._reader.meta.is_ptrace:
            last_ns = int(samples.time_ns.max(initial=0))
            self.known_ns = max(self.known_ns, last_ns - self.reach_ns)
            samples = self._evened(samples[samples.state == RUNNING])
        else:
            self.known_ns = max(0, end_ns - _LAG_NS)
        selection, kept = self._reader.selection, samples[["time_ns", "cpu", "label", "stack"]]
        kept = kept[selection.times(kept.time_ns) & selection.cpus(kept.cpu)]
        self._samples.append(kept.replace(time_ns=self._reader.windows.counted_by(kept.time_ns)))

    def pin(self, pins: Pins) -> None:
        slices, samples = joined(self._closed), joined(self._samples)
        self._closed, self._samples = [slices], [samples]
        pins.labels(slices, "label")
        pins.labels(samples, "label")
        pins.stacks(samples, "stack")

    def forget(self, before_ns: int) -> None:
        slices, samples = joined(self._closed), joined(self._samples)
        self._closed = [slices[slices.end_ns > before_ns]]
        self._samples = [samples[samples.time_ns > before_ns - self.reach_ns]]

    def take(self, edges_ns: Array) -> Stretch:
        meta, count = self._reader.meta, len(edges_ns) - 1
        still_open = self._counted(self._slices.open(self.known_ns, vouched_only=True))
        by = Spans(start_ns=edges_ns[:-1], end_ns=edges_ns[1:])
        slices, places = cut(joined([*self._closed, still_open]), by)
        pieces = Pieces(**slices, interval=places)
        samples = joined(self._samples)
        intervals = np.searchsorted(edges_ns, samples.time_ns) - 1
        samples = Table(**samples, interval=intervals)
        self.forget(int(edges_ns[-1]))

        busy, lengths_ns = pieces[pieces.label > IDLE_LABEL], np.diff(edges_ns)
        if meta.scope is not Scope.SYSTEM:
            return Stretch(busy, samples, lengths_ns - _covered(busy, 1, edges_ns), 0 * lengths_ns)
        cpus = max(1, sum(map(meta.is_recorded, meta.cpus)))
        pieces = pieces[np.isin(pieces.cpu, list(filter(meta.is_recorded, meta.cpus)))]
        known_ns = np.bincount(pieces.interval, pieces.end_ns - pieces.start_ns, count)
        empty_ns = _covered(pieces[pieces.label <= IDLE_LABEL], cpus, edges_ns)
        return Stretch(busy, samples, empty_ns, (cpus * lengths_ns - known_ns).clip(min=0))

    def _evened(self, ticks: Samples) -> Samples:
        """Samples share energy evenly, but one in a brief call stands for next to no CPU time.
        Of those, one is kept for each period that they add up to."""
        is_light = ticks.weight < self._period_ns // _LIGHT
        sums_ns = self._light_ns + np.cumsum(np.append(0, ticks.weight * is_light))
        self._light_ns = int(sums_ns[-1])
        is_kept: Array = ~is_light | (np.diff(sums_ns // self._period_ns) > 0)
        return ticks[is_kept]

    def _counted(self, slices: Slices) -> Slices:
        slices = counted(slices, self._reader.windows)
        return slices[slices.end_ns > slices.start_ns]


def _covered(pieces: Pieces, least: int, edges_ns: Array) -> Array:
    """Returns, for each interval, the time in which at least `least` pieces overlap."""
    times_ns = np.concatenate((pieces.start_ns, pieces.end_ns, edges_ns))
    steps = np.repeat([1, -1, 0], [len(pieces), len(pieces), len(edges_ns)])
    order = np.argsort(times_ns, kind="stable")
    is_covered = np.cumsum(steps[order])[:-1] >= least
    so_far = np.append(0, np.cumsum(np.diff(times_ns[order]) * is_covered))
    return np.diff(so_far[np.searchsorted(times_ns[order], edges_ns)])
