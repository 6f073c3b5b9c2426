"""Merges the rings into one order of time, holding back only what may yet be overtaken."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gatorpy.analysis.facts import Description, Facts
from gatorpy.analysis.table import Table, groups
from gatorpy.formats.perf_abi import Record, Sample
from gatorpy.formats.records import (
    Array,
    SampleFields,
    decode_samples,
    find_records,
    high_half,
    low_half,
    ragged,
    record_words,
)

_SMALLEST_WORDS = 4  # a header, and the task, time and id that every record has


@dataclass(frozen=True)
class Block:
    """Records in time order. Their columns: row, start, type, misc, event, time_ns, cpu, pid, tid.

    `pid` and `tid` are those of the task that was running, and `event` indexes `descriptions`.
    """

    words: Array
    records: Table
    descriptions: list[Description]
    end_ns: int | None  # where the next block begins; None for the last

    def of_type(self, *types: Record) -> Table:
        return self.records[np.flatnonzero(np.isin(self.records.type, types))]

    def samples(self, role: str) -> Iterator[tuple[Description, Table, SampleFields]]:
        """The samples of the events that have `role`, an event at a time."""
        has_role = np.array([d.role == role for d in self.descriptions], bool)
        rows = np.flatnonzero(has_role[self.records.event] & (self.records.type == Record.SAMPLE))
        for event, indices in groups(self.records.event[rows]):
            description, records = self.descriptions[event], self.records[rows[indices]]
            fields = decode_samples(self.words, records.start, description.attr)
            if not fields.whole.all():
                records = records[fields.whole]
                fields = decode_samples(self.words, records.start, description.attr)
            yield description, records, fields

    def record_bytes(self, start: int) -> bytes:
        return self.words[start : start + (int(self.words[start]) >> 51)].tobytes()


class Sorter:
    def __init__(self, facts: Facts) -> None:
        self.new_bytes = 0
        self.undecodable = False
        self._facts = facts
        self._held: list[tuple[Array, Array, Array]] = []  # words, starts and CPUs
        self._unwalked: dict[int, list[bytes]] = {}
        self._floor_ns = 0

    def add(self, cpu: int, data: bytes) -> None:
        self._unwalked.setdefault(cpu, []).append(data)
        self.new_bytes += len(data)

    def take(self, before_ns: int | None) -> Block:
        """Everything older than `before_ns`, or everything."""
        words, starts, cpus = self._gather()
        headers = words[starts]
        ends = starts + record_words(headers)
        types = low_half(headers)
        is_sample = types == Record.SAMPLE
        events = self._events(words.take(np.where(is_sample, starts + 1, ends - 1), mode="clip"))
        known = (events >= 0) & (ends - starts >= _SMALLEST_WORDS)
        self.undecodable |= not known.all()
        has_ip = [bool(d.attr.sample_type & Sample.IP) for d in self._facts.descriptions]
        task_at = np.where(is_sample, starts + 2 + np.array([*has_ip, False])[events], ends - 3)
        times = words.take(task_at + 1, mode="clip").view(np.int64)

        due = known if before_ns is None else known & (times < before_ns)
        later = np.flatnonzero(known & ~due)
        lengths = (ends - starts)[later]
        kept = words[ragged(starts[later], lengths)]
        self._held = [(kept, np.cumsum(lengths) - lengths, cpus[later])]

        # Two CPUs can write at the same tick of the clock. The lower comes first, in any batch.
        order = np.flatnonzero(due)
        order = order[np.argsort(cpus[order].astype(np.uint16), kind="stable")]
        order = order[np.argsort(times[order], kind="stable")]
        tasks = words[task_at[order]]
        records = Table(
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
        return Block(words, records, self._facts.descriptions, before_ns)

    def _gather(self) -> tuple[Array, Array, Array]:
        parts = self._held or [(np.zeros(0, np.uint64), np.zeros(0, int), np.zeros(0, np.int32))]
        for cpu, pieces in self._unwalked.items():
            # All of a CPU's pieces at once, unless one is malformed, which must cost only itself.
            whole, is_sound = _walk(cpu, b"".join(pieces))
            parts += [whole] if is_sound else [_walk(cpu, piece)[0] for piece in pieces]
            self.undecodable |= not is_sound
        self._unwalked, self.new_bytes = {}, 0
        words, starts, cpus = zip(*parts, strict=True)
        offsets = np.cumsum([0, *map(len, words[:-1])])
        moved = [part + offset for part, offset in zip(starts, offsets, strict=True)]
        return np.concatenate(words), np.concatenate(moved), np.concatenate(cpus)

    def _events(self, ids: Array) -> Array:
        known = sorted(self._facts.ids.items())
        if not known:
            return np.full(len(ids), -1)
        table = np.array(known, np.uint64)
        place = np.searchsorted(table[:, 0].copy(), ids).clip(max=len(known) - 1)
        return np.where(table[place, 0] == ids, table[:, 1].astype(np.int64)[place], -1)


def _walk(cpu: int, data: bytes) -> tuple[tuple[Array, Array, Array], bool]:
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    starts, is_sound = find_records(words)
    return (words, starts, np.full(len(starts), cpu, np.int32)), is_sound and not len(data) % 8
