"""A capture's samples one by one, filtered and weighed as `report` would, for the exports."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.energy.summary import energy_warnings, has_energy
from gatorpy.analysis.profile import Profile, Profiles
from gatorpy.analysis.question import Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.reporting.quality import Quality, why_no_samples
from gatorpy.analysis.samples import Depth
from gatorpy.analysis.scheduling.schedule import Schedule
from gatorpy.analysis.table import Table, empty_table, joined
from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.weights import CLOCKS
from gatorpy.errors import CaptureError
from gatorpy.formats.roles import CallGraph

_COLUMNS = "time_ns cpu label stack weight count"


class Weighing:
    """Iterates once, giving each batch with a table of time_ns, cpu, pid, tid, label, stack,
    weight and count. Energy and sleeps are known only seconds later, and come with a later batch.
    """

    def __init__(self, reader: Reader, question: Question) -> None:
        self.reader, self.question = reader, question
        self.notes: list[str] = []  # a writer's own warnings
        self.settled_ns: int | None = None  # rows from here on are still to come; None if none are
        if not (question.system or reader.selection.filters.by_task):
            reader.depth = Depth.WORKLOAD
        self.clocks = Clocks()
        self._profiles = Profiles(reader, question)
        self._ledger: Ledger | None = None
        self._steps = self._by_energy() if question.by_energy else self._by_samples()

    def __iter__(self) -> Iterator[tuple[Batch, Table]]:
        for batch, table in self._steps:
            if not self.clocks.first:  # enough to date its start
                self.clocks.add(batch)
            yield batch, self._with_tasks(table)

    def finish(self) -> Profile:
        for _ in self._steps:
            pass
        return self._profiles.chosen()

    @property
    def name(self) -> str:
        """Of the weight. Where several events were sampled, it is settled by the first sample."""
        if self.question.by_energy:
            return "energy"
        if self.question.time is not Time.RUNNING:
            return str(self.question.time.value)
        return self._profiles.chosen().event or "samples"

    @property
    def unit(self) -> str:
        if self.question.by_energy:
            return "joules"
        is_time = self.question.time is not Time.RUNNING or self.name.startswith(CLOCKS)
        return "nanoseconds" if is_time else "count"

    def warnings(self) -> list[str]:
        reader, quality = self.reader, Quality(self.reader, profile := self.finish())
        found = reader.warnings() + self._profiles.warnings() + quality.name_warnings()
        if reader.facts.stacks.call_graph is not CallGraph.NONE:
            found += quality.stack_warnings()
        if self._ledger:
            found += energy_warnings(reader, self._ledger, self.question)
        if not profile.weight:
            found += why_no_samples(reader, profile, self.question.time)
        return found + self.notes

    def _by_samples(self) -> Iterator[tuple[Batch, Table]]:
        for batch in self.reader.batches():
            self._profiles.check()
            tables = self._profiles.add(batch)
            event = self._profiles.settle() if tables else None
            self.settled_ns = self._profiles.settled_ns if batch.block.end_ns else None
            yield batch, tables.get(event, empty_table(_COLUMNS))

    def _by_energy(self) -> Iterator[tuple[Batch, Table]]:
        reader, schedule, shares = self.reader, Schedule(self.reader), [empty_table(_COLUMNS)]

        def taken() -> Table:
            table = joined(shares)
            shares[:] = [empty_table(_COLUMNS)]
            return table[np.argsort(table.time_ns, kind="stable")]

        for batch in reader.batches():
            if not (reader.facts.sensors.total or reader.facts.sensors.model):
                raise CaptureError("this capture has no energy.", "Record with --sensor.")
            ledger = self._ledger = self._ledger or Ledger(reader, schedule, self.question)
            ledger.on_shares = shares.append
            self._profiles.add(batch)
            if not reader.facts.is_ptrace:
                schedule.add(batch)
            ledger.add(batch)
            self.settled_ns = ledger.settled_ns
            if batch.block.end_ns is None:
                schedule.finish()
                ledger.finish()
                if not has_energy(ledger):
                    cause = energy_warnings(reader, ledger, self.question)[-1]
                    raise CaptureError(cause, "Record with another --sensor.")
                ledger.weigh(self._profiles.chosen())
                self.settled_ns = None
            yield batch, taken()

    def _with_tasks(self, table: Table) -> Table:
        distinct, repeats = np.unique(table.label, return_inverse=True)
        threads = [self.reader.tasks.labels[label][0] for label in distinct.tolist()]
        return Table(
            **table[["time_ns", "cpu", "label", "stack", "count"]],
            weight=table.weight.astype(np.float64, copy=False),
            pid=np.array([thread.process.pid for thread in threads], np.int64)[repeats],
            tid=np.array([thread.tid for thread in threads], np.int64)[repeats],
        )
