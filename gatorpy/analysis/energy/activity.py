"""Who ran when, held until the energy of that time is known. All times are counted time."""

from __future__ import annotations

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.samples import RUNNING
from gatorpy.analysis.scheduling.schedule import TURN_COLUMNS, Schedule
from gatorpy.analysis.table import Table, empty_table, joined
from gatorpy.analysis.tasks import IDLE
from gatorpy.formats.records import Array, ragged
from gatorpy.formats.roles import Scope
from gatorpy.frozen import frozen

# By then each CPU has been read, and any loss has been told.
_LAG_NS = 2_500_000_000
_PERIODS_OF_REACH = 1.5
_TRACED_REACH_NS = 250_000_000
_LIGHT = 4  # a sample that weighs less than a period divided by this


@frozen
class Stretch:
    """What happened in some intervals."""

    busy: Table  # pieces of threads' turns: interval, start_ns, end_ns, cpu, label
    samples: Table  # time_ns, interval, cpu, label, stack; those near have intervals out of range
    # For each interval:
    empty_ns: Array  # in which nothing that the recording could see ran
    unknown_ns: Array  # of CPUs whose switches were lost


class Activity:
    def __init__(self, reader: Reader, schedule: Schedule) -> None:
        self.known_ns = 0  # not counted time, but the capture's
        rate_hz = (reader.facts.sampling or {}).get("rate_hz")
        # How far a sample may be from the time that it stands for.
        self.reach_ns = int(min(_PERIODS_OF_REACH * 1e9 / rate_hz, _LAG_NS)) if rate_hz else 0
        self._period_ns = max(1, int(self.reach_ns / _PERIODS_OF_REACH))
        self._light_ns = 0
        if reader.facts.is_ptrace:  # its samples follow CPU time, which a busy machine spreads out
            self.reach_ns = max(self.reach_ns, _TRACED_REACH_NS)
        self._reader = reader
        self._schedule = schedule
        self._turns = [empty_table(TURN_COLUMNS)]
        self._samples = [empty_table("time_ns cpu label stack")]
        schedule.on_turns = self._add_turns

    def add(self, batch: Batch) -> None:
        """After the schedule has had it."""
        samples, end_ns = batch.samples, batch.block.end_ns or self._reader.end_ns
        if self._reader.facts.is_ptrace:
            for ticks in (samples, batch.thread_ends):
                self._add_turns(_turns_of(ticks[ticks.cpu_ns > 0]))
            last_ns = int(samples.time_ns.max(initial=0))
            self.known_ns = max(self.known_ns, last_ns - self.reach_ns)
            samples = self._evened(samples[samples.state == RUNNING])
        else:
            self.known_ns = max(0, end_ns - _LAG_NS)
        selection, samples = self._reader.selection, samples[["time_ns", "cpu", "label", "stack"]]
        samples = samples[selection.times(samples.time_ns) & selection.cpus(samples.cpu)]
        counted = self._reader.windows.counted_by(samples.time_ns)
        self._samples.append(Table(**dict(samples) | {"time_ns": counted}))

    def forget(self, before_ns: int) -> None:
        turns, samples = joined(self._turns), joined(self._samples)
        self._turns = [turns[turns.end_ns > before_ns]]
        self._samples = [samples[samples.time_ns > before_ns - self.reach_ns]]

    def take(self, edges_ns: Array) -> Stretch:
        facts, count = self._reader.facts, len(edges_ns) - 1
        going_on = self._counted(self._schedule.open_turns(self.known_ns))
        pieces = _cut(joined([*self._turns, going_on]), edges_ns)
        samples = joined(self._samples)
        intervals = np.searchsorted(edges_ns, samples.time_ns) - 1
        samples = Table(**samples, interval=intervals)
        self.forget(int(edges_ns[-1]))

        busy, lengths_ns = pieces[pieces.tid != IDLE], np.diff(edges_ns)
        if facts.scope is not Scope.SYSTEM:
            return Stretch(busy, samples, lengths_ns - _covered(busy, 1, edges_ns), 0 * lengths_ns)
        cpus = max(1, sum(map(facts.is_recorded, facts.cpus)))
        pieces = pieces[np.isin(pieces.cpu, list(filter(facts.is_recorded, facts.cpus)))]
        known_ns = np.bincount(pieces.interval, pieces.end_ns - pieces.start_ns, count)
        empty_ns = _covered(pieces[pieces.tid == IDLE], cpus, edges_ns)
        return Stretch(busy, samples, empty_ns, (cpus * lengths_ns - known_ns).clip(min=0))

    def _evened(self, ticks: Table) -> Table:
        """Samples share energy evenly, but one in a brief call stands for next to no CPU time.
        Of those, one is kept for each period that they add up to."""
        is_light = ticks.weight < self._period_ns // _LIGHT
        sums_ns = self._light_ns + np.cumsum(np.append(0, ticks.weight * is_light))
        self._light_ns = int(sums_ns[-1])
        is_kept: Array = ~is_light | (np.diff(sums_ns // self._period_ns) > 0)
        return ticks[is_kept]

    def _add_turns(self, turns: Table) -> None:
        self._turns.append(self._counted(turns))

    def _counted(self, turns: Table) -> Table:
        counted_by = self._reader.windows.counted_by
        times = {name: counted_by(turns[name]) for name in ("start_ns", "end_ns")}
        return Table(**dict(turns) | times)[times["end_ns"] > times["start_ns"]]


def _turns_of(ticks: Table) -> Table:
    """A tick tells how long each thread ran since the one before, but not when. Those of one CPU
    took turns, so they are laid end to end."""
    ticks = ticks[np.lexsort((ticks.cpu, ticks.time_ns))]
    lengths_ns = np.minimum(ticks.cpu_ns, ticks.wall_ns)
    is_first = (np.diff(ticks.time_ns, prepend=-1) != 0) | (np.diff(ticks.cpu, prepend=-2) != 0)
    so_far_ns = np.cumsum(lengths_ns)
    back_ns = so_far_ns - np.maximum.accumulate((so_far_ns - lengths_ns) * is_first)
    start_ns = ticks.time_ns - np.minimum(back_ns, ticks.wall_ns)
    threads = Table(**ticks[["cpu", "label"]], tid=np.ones_like(start_ns))
    return Table(start_ns=start_ns, end_ns=start_ns + lengths_ns, **threads)


def _cut(turns: Table, edges_ns: Array) -> Table:
    """A piece for each interval that each turn has a part in."""
    firsts = (np.searchsorted(edges_ns, turns.start_ns, side="right") - 1).clip(min=0)
    lasts = np.searchsorted(edges_ns, turns.end_ns).clip(max=len(edges_ns) - 1)
    counts = (lasts - firsts).clip(min=0)
    pieces, intervals = turns[np.repeat(np.arange(len(turns)), counts)], ragged(firsts, counts)
    pieces.start_ns[:] = np.maximum(pieces.start_ns, edges_ns[intervals])
    pieces.end_ns[:] = np.minimum(pieces.end_ns, edges_ns[intervals + 1])
    return Table(**pieces, interval=intervals)


def _covered(pieces: Table, least: int, edges_ns: Array) -> Array:
    """For each interval, the time in which at least that many pieces overlap."""
    times_ns = np.concatenate((pieces.start_ns, pieces.end_ns, edges_ns))
    steps = np.repeat([1, -1, 0], [len(pieces), len(pieces), len(edges_ns)])
    order = np.argsort(times_ns, kind="stable")
    is_covered = np.cumsum(steps[order])[:-1] >= least
    so_far = np.append(0, np.cumsum(np.diff(times_ns[order]) * is_covered))
    return np.diff(so_far[np.searchsorted(times_ns[order], edges_ns)])
