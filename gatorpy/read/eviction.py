"""Keeps a reader's memory bounded on an endless stream, by dropping what no later record needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import numpy as np

from gatorpy.arrays.table import Array, Schema, distinct
from gatorpy.formats.stream.roles import Scope
from gatorpy.read.batches import BatchMaker
from gatorpy.read.metadata import Metadata

SLACK_BYTES = 8 << 20  # how much may gather before the next clearing out
SLACK_BINARIES = 64  # fewer are kept, so that a program which is run often is not read each time
_LATE_NS = 10_000_000_000  # longer than any record trails its marker
_REOPENINGS = 8  # after so many, an event of a CPU that came and went is long closed
_SCANS = 8
# Rough sizes. A binary's stands for its symbols, and a batch's for whatever grows with time.
_STACK, _CALL, _FRAME, _LABEL, _BINARY, _EVENT, _BATCH = 128, 8, 512, 1024, 64 << 10, 1024, 512
_Column = tuple[Schema, str, Array, int]


class Pins:
    """The labels and stacks that must outlast an eviction, which then gives them their new ids."""

    def __init__(self) -> None:
        self.kept_labels: Array = np.zeros(0, np.int64)  # afterwards, the old label of each
        self.afterwards: list[Callable[[], None]] = []
        self._labels: list[_Column] = []
        self._stacks: list[_Column] = []

    def labels(self, table: Schema, *names: str, where: Array | bool = True) -> None:
        """The table gets new columns. Negative values are no ids, and stay."""
        self._labels += [(table, name, where & (table[name] >= 0), 0) for name in names]

    def stacks(self, table: Schema, name: str, where: Array | bool = True, shift: int = 0) -> None:
        """`shift` is the number of other bits below each id."""
        self._stacks.append((table, name, where & (table[name] >= 0), shift))

    def all_labels(self) -> Array:
        return _ids(self._labels)

    def all_stacks(self) -> Array:
        return _ids(self._stacks)

    def renumber(self, kept_labels: Array, stacks: Array) -> None:
        """`stacks` has the new id of each of `all_stacks`."""
        self.kept_labels = kept_labels
        for columns, old, new in (
            (self._labels, kept_labels, np.arange(len(kept_labels))),
            (self._stacks, self.all_stacks(), stacks),
        ):
            for table, name, is_id, shift in columns:
                column = table[name].copy()
                ids = column[is_id] >> shift
                column[is_id] += new[np.searchsorted(old, ids)] - ids << shift
                setattr(table, name, column)
        for callback in self.afterwards:
            callback()


def _ids(columns: list[_Column]) -> Array:
    ids = (distinct(table[name][is_id] >> shift) for table, name, is_id, shift in columns)
    return distinct(np.concatenate([np.zeros(0, np.int64), *ids]))


class Eviction:
    def __init__(self, meta: Metadata, maker: BatchMaker) -> None:
        self._meta = meta
        self._maker = maker
        self._batches = 0
        self._kept_bytes = 0
        self._kept_binaries = 0
        self._settled_events = 0  # those described before the last clearing out

    def is_due(self) -> bool:
        """Call once for each batch."""
        self._batches += 1
        return self._bytes() - self._kept_bytes >= SLACK_BYTES

    def clear_out(self, now_ns: int, pins: Pins) -> None:
        meta, tasks, samples = self._meta, self._maker.tasks, self._maker.samples
        kept_labels = tasks.evict(pins.all_labels().tolist())
        stacks = samples.evict(pins.all_stacks())
        self._maker.counts.evict()
        self._maker.switches.evict(tasks.knows)
        binaries, spaces = tasks.binaries, tasks.spaces_now()
        if len(binaries.all) - self._kept_binaries >= SLACK_BINARIES:
            samples.chains.evict()
            numbers = binaries.keep_only(spaces.values(), samples.stacks.frame_binaries)
            samples.stacks.renumber_binaries(numbers)
            samples.lookup.renumber(numbers)
            samples.chains.renumber(numbers)
            self._kept_binaries = len(numbers)
        held = {binaries.all[number].pid for number in set(samples.stacks.frame_binaries)}
        pids = {forebear for pid in {*spaces, *held} for forebear in binaries.lineage(pid)}
        binaries.parents = {pid: one for pid, one in binaries.parents.items() if pid in pids}
        if not meta.is_from_perf:  # which tells of all its code at the start
            meta.code.evict(pids, now_ns - _LATE_NS)
        if meta.engine == "perf" and meta.scope is Scope.SYSTEM:
            self._drop_closed_events()
        del meta.tasks.scans[:-_SCANS]
        pins.renumber(kept_labels, stacks)
        self._kept_bytes = self._bytes()

    def _drop_closed_events(self) -> None:
        """A CPU gets new ones each time that it comes online."""
        meta, later = self._meta, Counter[tuple[int, str, str]]()
        closed = set()
        for number in reversed(range(self._settled_events)):
            event = meta.descriptions[number]
            later[event.cpu, event.role, event.name] += 1
            if later[event.cpu, event.role, event.name] > _REOPENINGS:
                closed.add(number)
        kept = [number for number in range(len(meta.descriptions)) if number not in closed]
        numbers = {old: new for new, old in enumerate(kept)}
        meta.descriptions = [meta.descriptions[number] for number in kept]
        meta.ids = {key: numbers[old] for key, old in meta.ids.items() if old in numbers}
        self._settled_events = len(kept)

    def _bytes(self) -> int:
        stacks, tasks = self._maker.samples.stacks, self._maker.tasks
        return (
            _STACK * len(stacks)
            + _CALL * len(stacks.frames)
            + _FRAME * len(stacks.frame_offsets)
            + _LABEL * len(tasks.labels)
            + _BINARY * len(tasks.binaries.all)
            + _EVENT * len(self._meta.descriptions)
            + _BATCH * self._batches
            + self._meta.code.bytes_read
            + self._meta.code.python.bytes_read
        )
