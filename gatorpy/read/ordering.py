"""Merges the rings into one order of time, holding back only what may yet be overtaken."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array, groups
from gatorpy.formats.kernel.perf_abi import Attr, Record, Sample
from gatorpy.formats.stream.limits import MAX_HELD_BYTES, MAX_NUMBER, over_limit
from gatorpy.formats.stream.roles import WITH_STACKS
from gatorpy.frozen import frozen
from gatorpy.read.metadata import EventInfo, Metadata
from gatorpy.read.records import (
    SampleFields,
    decode_samples,
    find_records,
    high_half,
    low_half,
    record_words,
    runs_at,
)
from gatorpy.read.tables import Records

_SMALLEST_WORDS = 4  # a header, and the task, time and id that every record has


class EventIndex:
    """An event is a place among the descriptions."""

    def __init__(self, meta: Metadata) -> None:
        self._descriptions = described = meta.descriptions
        self._sizes = len(described), len(meta.ids)
        self._ids = Numbering()
        self._ids.extend(np.array(list(meta.ids), np.uint64))
        # The last of each of these answers for -1.
        self._events = np.array([*meta.ids.values(), -1])
        self.has_ip = np.array([*(bool(d.attr.sample_type & Sample.IP) for d in described), False])
        firsts: dict[Attr, int] = {}
        self.first_alike = np.array([firsts.setdefault(d.attr, n) for n, d in enumerate(described)])
        self._roles: dict[str, Array] = {}

    def is_stale(self, meta: Metadata) -> bool:
        sizes = len(meta.descriptions), len(meta.ids)
        return meta.descriptions is not self._descriptions or sizes != self._sizes

    def events(self, ids: Array) -> Array:
        """-1 for an id that nothing describes."""
        return np.asarray(self._events[self._ids.find(ids)])

    def has_role(self, role: str) -> Array:
        """Returns, for each event, whether it has that role."""
        if role not in self._roles:
            self._roles[role] = np.array([d.has_role(role) for d in self._descriptions], bool)
        return self._roles[role]


@frozen
class Block:
    """Records in time order."""

    words: Array
    records: Records
    descriptions: list[EventInfo]
    end_ns: int | None  # where the next block begins; None for the last
    note_damage: Callable[[], None]
    index: EventIndex

    def of_type(self, *types: Record) -> Records:
        """Selects the records of some types. For samples, see `samples`."""
        others, present, none = self._others
        found = [kind for kind in present if kind in types]
        return others[(others.type[:, None] == found).any(axis=1)] if found else none

    @cached_property
    def _others(self) -> tuple[Records, list[int], Records]:
        """Returns the records that are not samples, their types, and an empty table of records."""
        is_other: Array = self.records.type != Record.SAMPLE
        others = self.records[is_other]
        return others, np.flatnonzero(np.bincount(others.type)).tolist(), others[:0]

    def samples(
        self, role: str, by_layout: bool = False
    ) -> Iterator[tuple[EventInfo, Records, SampleFields]]:
        """The samples of the events that have `role`, an event at a time. `by_layout` takes those
        of one `attr` together, under the first one's description."""
        has_role = self.index.has_role(role)
        if not has_role.any():
            return
        rows = np.flatnonzero(has_role[self.records.event] & (self.records.type == Record.SAMPLE))
        events = self.records.event[rows]
        for event, indices in groups(self.index.first_alike[events] if by_layout else events):
            description, own = self.descriptions[event], rows[indices]
            kept = self._shared.get(event)
            if not (kept and np.array_equal(kept[0].row, own)):
                kept = self._decode(self.records[own], description.attr)
                self._shared.update({event: kept} if description.also else {})
            yield description, *kept

    @cached_property
    def _shared(self) -> dict[int, tuple[Records, SampleFields]]:
        """The decoded samples of each event that has several roles."""
        return {}

    def _decode(self, records: Records, attr: Attr) -> tuple[Records, SampleFields]:
        fields = decode_samples(self.words, records.start, attr)
        if fields.whole.all():
            return records, fields
        self.note_damage()
        records = records[fields.whole]
        return records, decode_samples(self.words, records.start, attr)

    def holds_stack_bytes(self) -> bool:
        found = (self.samples(role, by_layout=True) for role in WITH_STACKS)
        return any(fields.stack_bytes.any() for some in found for _, _, fields in some)

    def record_bytes(self, start: int) -> bytes:
        return self.words[start : start + (int(self.words[start]) >> 51)].tobytes()


class Sorter:
    def __init__(self, meta: Metadata) -> None:
        self.new_bytes = 0
        self.undecodable = False
        self._meta = meta
        self._index = EventIndex(meta)
        # Words, starts and CPUs:
        self._held: list[Array] = [np.zeros(0, kind) for kind in (np.uint64, np.int64, np.int32)]
        self._new: dict[int, list[tuple[Array, Array | None]]] = {}  # by CPU, as `add` has them
        self._is_ragged = False
        self._floor_ns = 0

    def add(self, cpu: int, data: bytes, likely: Array | None = None) -> None:
        """`likely` has its `likely_starts`, if they are known."""
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        self._new.setdefault(cpu, []).append((words, likely))
        self._is_ragged |= words.nbytes != len(data)
        self.new_bytes += len(data)
        if self.new_bytes + self._held[0].nbytes > MAX_HELD_BYTES:
            raise over_limit(f"more than {MAX_HELD_BYTES >> 20:,} MiB of records await a marker")

    def take(self, before_ns: int | None) -> Block:
        """Everything older than `before_ns`, or everything."""
        if self._index.is_stale(self._meta):
            self._index = EventIndex(self._meta)
        index = self._index
        words, starts, cpus = self._gather()
        headers = words[starts]
        ends = starts + record_words(headers)
        types = low_half(headers)
        is_sample = types == Record.SAMPLE
        events = index.events(words.take(np.where(is_sample, starts + 1, ends - 1), mode="clip"))
        known = (events >= 0) & (ends - starts >= _SMALLEST_WORDS)
        task_at = np.where(is_sample, starts + 2 + index.has_ip[events], ends - 3)
        tasks = words.take(task_at, mode="clip")
        times = words.take(task_at + 1, mode="clip").view(np.int64)
        known &= (times >= 0) & (times <= MAX_NUMBER)
        self.undecodable |= not known.all()
        # The kernel can date a loss just after the record that follows it, and it must come first.
        lost = np.flatnonzero(types[:-1] == Record.LOST)
        lost = lost[known[lost + 1] & (events[lost + 1] == events[lost])]
        times[lost] = np.minimum(times[lost], times[lost + 1])

        due = known if before_ns is None else known & (times < before_ns)
        later = np.flatnonzero(known & ~due)
        lengths = (ends - starts)[later]
        kept = runs_at(words, starts[later], lengths)
        self._held = [kept, np.cumsum(lengths) - lengths, cpus[later]]

        # Two CPUs can write at the same tick of the clock. The lower comes first, in any batch.
        order = np.flatnonzero(due)
        order = order[np.argsort(cpus[order].astype(np.uint16), kind="stable")]
        order = order[np.argsort(times[order], kind="stable")]
        tasks = tasks.take(order)
        records = Records(
            row=np.arange(len(order)),
            start=starts[order],
            type=types[order],
            misc=high_half(headers[order]) & 0xFFFF,
            event=events[order],
            # A record later than its marker promised must not make time run backwards.
            time_ns=np.maximum(times[order], self._floor_ns),
            cpu=cpus[order],
            pid=low_half(tasks),
            tid=high_half(tasks),
        )
        self._floor_ns = max(self._floor_ns, before_ns or 0)
        return Block(words, records, self._meta.descriptions, before_ns, self._note_damage, index)

    def _note_damage(self) -> None:
        self.undecodable = True

    def _gather(self) -> tuple[Array, Array, Array]:
        """The words of everything held and new, and each record's start and CPU."""
        held, *found = self._held
        words = np.concatenate([held, *(part for some in self._new.values() for part, _ in some)])
        starts, cpus, end = found[:1], found[1:], len(held)
        for cpu, pieces in self._new.items():
            edges = np.cumsum([0, *(len(part) for part, _ in pieces)]).tolist()
            own = self._walk(words[end : end + edges[-1]], edges, [one for _, one in pieces])
            starts.append(end + own)
            cpus.append(np.full(len(own), cpu, np.int32))
            end += edges[-1]
        self.undecodable |= self._is_ragged
        self._new, self.new_bytes = {}, 0
        return words, np.concatenate(starts), np.concatenate(cpus)

    def _walk(self, words: Array, edges: list[int], known: list[Array | None]) -> Array:
        """Finds the records in all of a CPU's pieces at once. A malformed piece costs only
        itself."""
        likely = [edge + one for edge, one in zip(edges, known, strict=False) if one is not None]
        is_searched = len(likely) == len(known)
        starts, is_sound = find_records(words, np.concatenate(likely) if is_searched else None)
        if is_sound:
            return starts
        self.undecodable = True
        return np.concatenate([a + find_records(words[a:b])[0] for a, b in pairwise(edges)])
