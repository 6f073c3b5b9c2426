"""A capture's samples one by one, filtered and weighed as `report` would, for the exports."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.energy.summary import energy_warnings, has_energy
from gatorpy.analysis.profile.profiles import Profile, Profiles
from gatorpy.analysis.profile.quality import Quality, why_no_samples
from gatorpy.analysis.profile.weights import Weighted
from gatorpy.analysis.query import Query, Time
from gatorpy.arrays.table import Array, joined
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.model.steal import Stolen
from gatorpy.read.batches import Batch
from gatorpy.read.metadata import CLOCKS
from gatorpy.read.reader import Reader
from gatorpy.read.samples import Depth


class TaskSamples(Weighted):
    pid: Array
    tid: Array


class Weighing:
    """Iterates once, giving each batch with its samples. Energy and sleeps are known only seconds
    later, and come with a later batch. Further analyses can be added to its `driver` first."""

    def __init__(self, reader: Reader, query: Query) -> None:
        self.reader, self.query = reader, query
        self.notes: list[str] = []  # a writer's own warnings
        self.settled_ns: int | None = None  # rows from here on are still to come; None if none are
        if not (query.system or reader.selection.filters.by_task):
            reader.depth = Depth.WORKLOAD
        self.driver = Driver(reader)
        self._profiles = self.driver.need(Profiles, query)
        self._ledger: Ledger | None = None
        self._steps, self._has_evicted = self._weigh(), False
        if query.by_energy:
            self.driver.on_start.append(self._need_energy)

    def __iter__(self) -> Iterator[tuple[Batch, TaskSamples]]:
        for batch, table in self._steps:
            yield batch, self._with_tasks(table)

    def evict(self) -> TaskSamples | None:
        """Call it after each batch, as `Reader.evict`. If that evicted, returns the samples that
        the threads which are gone were still owed."""
        if not self.reader.evict(self.driver.pin):
            return None
        self._has_evicted = True
        return self._with_tasks(Weighted.of_rows() if self._ledger else self._latest())

    def finish(self) -> Profile:
        for _ in self._steps:
            pass
        return self._profiles.chosen()

    @property
    def name(self) -> str:
        """The weight's name. Where several events were sampled, the first sample decides."""
        if self.query.by_energy:
            return "energy"
        if self.query.time is not Time.RUNNING:
            return str(self.query.time.value)
        return self._profiles.chosen().event or "samples"

    @property
    def unit(self) -> str:
        if self.query.by_energy:
            return "joules"
        is_time = self.query.time is not Time.RUNNING or self.name.startswith(CLOCKS)
        return "nanoseconds" if is_time else "count"

    def stolen(self) -> Stolen | None:
        return self._profiles.stolen()

    def warnings(self) -> list[str]:
        reader, quality = self.reader, Quality(self.reader, profile := self.finish())
        found = reader.warnings() + self._profiles.warnings()
        if not self._has_evicted:  # these are shares of all the stacks
            found += quality.name_warnings()
            if reader.meta.stacks.call_graph is not CallGraph.NONE:
                found += quality.stack_warnings()
        if self._ledger:
            found += energy_warnings(reader, self._ledger, self.query)
        if not profile.weight:
            found += why_no_samples(reader, profile, self.query.time)
        return found + self.notes

    def _need_energy(self) -> None:
        if not (self.reader.meta.sensors.total or self.reader.meta.sensors.model):
            raise CaptureError("this capture has no energy.", "Record with --sensor.")
        self._ledger = self.driver.need(Ledger, self.query)

    def _weigh(self) -> Iterator[tuple[Batch, Weighted]]:
        for batch in self.driver.batches():
            settled_ns = (self._ledger or self._profiles).settled_ns
            self.settled_ns = None if batch.is_last else settled_ns
            if self._ledger:
                yield batch, self._energy(self._ledger, batch.is_last)
            else:
                yield batch, self._latest()

    def _latest(self) -> Weighted:
        event = self._profiles.settle() if self._profiles.latest else None
        return self._profiles.latest.get(event, Weighted.of_rows())

    def _energy(self, ledger: Ledger, is_last: bool) -> Weighted:
        parts = [Weighted.of_rows(), *ledger.shares]
        if is_last:
            if not has_energy(ledger):
                cause = energy_warnings(self.reader, ledger, self.query)[-1]
                raise CaptureError(cause, "Record with another --sensor.")
            ledger.weigh(self._profiles.chosen())
            parts.append(ledger.rows_apart())
        table = joined(parts)
        return table[np.argsort(table.time_ns, kind="stable")]

    def _with_tasks(self, table: Weighted) -> TaskSamples:
        distinct, repeats = np.unique(table.label, return_inverse=True)
        threads = [self.reader.tasks.labels[label][0] for label in distinct.tolist()]
        return TaskSamples(
            **table[["time_ns", "cpu", "label", "stack", "event", "count"]],
            weight=table.weight.astype(np.float64, copy=False),
            pid=np.array([thread.process.pid for thread in threads], np.int64)[repeats],
            tid=np.array([thread.tid for thread in threads], np.int64)[repeats],
        )
