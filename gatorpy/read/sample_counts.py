"""What each counter rose by for a sample's thread, since its previous sample on that CPU.

A workload's own counters belong to one thread each. A CPU's are read at every switch too, so that
each rise goes to the thread that ran.
"""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.hashes import mix
from gatorpy.arrays.series import Series
from gatorpy.arrays.table import Array, Table, merged
from gatorpy.formats.kernel.perf_abi import EventType
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.metadata import EventInfo, Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import SampleFields
from gatorpy.read.tables import Records, Samples
from gatorpy.read.tracepoints.switches import NOT_COUNTED

# A rise of more periods than this spans samples that are missing, and so unknown code.
_MOST_PERIODS, _MOST_AT_FIRST = 50, 4
_SKID = 100_000  # of a hardware event
_EXACT = (EventType.SOFTWARE, EventType.TRACEPOINT, EventType.BREAKPOINT)


class SampleCountDecoder:
    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        self.evict()

    def evict(self) -> None:
        """Costs each thread the counts of one sample."""
        width = len(self._meta.sample_counters)
        self._groups, self._threads, self._sampled = Series(width + 1), Series(width), Series(width)

    def decode(self, block: Block, samples: Samples) -> Array:
        """Returns a row for each sample, and a column for each of `meta.sample_counters`."""
        counts = np.full((len(samples), len(self._meta.sample_counters)), NOT_COUNTED)
        roles = (Role.SAMPLER, Role.SAMPLER_SWITCH) if self._meta.sample_counters else ()
        found = [self._readings(block, *one) for role in roles for one in block.samples(role)]
        if not found:
            return counts
        readings = merged(found)
        rises = readings.counts[:, :-1]
        if len(rows := np.flatnonzero(readings.is_total)):
            rises[rows] = self._rises(readings[rows])
        rises = np.where(readings.is_counted, rises, NOT_COUNTED)
        rows = np.searchsorted(samples.row, readings.row[readings.is_sample])
        counts[rows] = rises[readings.is_sample]
        return counts

    def _rises(self, readings: Table) -> Array:
        is_system, is_sample = self._meta.scope is Scope.SYSTEM, readings.is_sample
        tids = readings.tid.astype(np.uint32).astype(np.uint64)
        keys = readings.group if is_system else mix(readings.group) + tids
        rises, is_first = self._groups.rises(keys, readings.counts)
        is_sound = (rises >= 0).all(axis=1) & (rises[:, -1] == ~is_sample)
        most = readings.period * np.where(is_first, _MOST_AT_FIRST, _MOST_PERIODS) + readings.skid
        is_sound &= np.where(is_sample, rises[:, 0] <= most, ~is_first)
        rises = rises[:, :-1] * is_sound[:, np.newaxis]
        if is_system:
            threads = tids << np.uint64(16) | readings.cpu.astype(np.uint16)
            totals = self._threads.totals(threads, rises)
            rises[is_sample] = self._sampled.rises(threads[is_sample], totals[is_sample])[0]
        return np.asarray(rises)

    def _readings(
        self, block: Block, event: EventInfo, records: Records, fields: SampleFields
    ) -> Table:
        """`counts` has a last column for the CPU's switches."""
        names, size = self._meta.sample_counters, len(records)
        counts, is_counted = np.zeros((size, len(names) + 1), np.int64), np.zeros(len(names), bool)
        is_total, is_sample = event.group is not None, event.role == Role.SAMPLER
        if is_total or event.has_rises:
            members = [event.name if event.has_rises else names[0], *event.members]
            places = [names.index(name) if name in names else None for name in members]
            places += [-1] * (is_total and self._meta.scope is Scope.SYSTEM)
            is_whole = fields.group_length == len(places)
            for offset, place in enumerate(places):
                if place is not None:
                    values = block.words.take(fields.group_start + offset, mode="clip")
                    counts[:, place] = values.view(np.int64).clip(min=0) * is_whole
            is_counted[[place for place in places if place not in (None, -1)]] = True
        elif event.name in names:
            counts[:, names.index(event.name)] = fields.period
            is_counted[names.index(event.name)] = True
        return Table(
            **records[["row", "cpu", "tid"]],
            counts=counts,
            is_counted=np.tile(is_counted, (size, 1)),
            is_total=np.full(size, is_total),
            is_sample=np.full(size, is_sample),
            group=np.full(size, event.group or 0, np.uint64),
            period=fields.period.astype(np.float64),
            skid=np.full(size, _SKID * (event.attr.type not in _EXACT)),
        )
