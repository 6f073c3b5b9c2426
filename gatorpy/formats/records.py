"""perf's ring records, found and decoded many at a time. For the reading side: it needs numpy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatorpy.formats.limits import MAX_NUMBER
from gatorpy.formats.perf_abi import Attr, Sample

Array = NDArray[Any]
_NOT_A_HEADER = np.uint64(0x0007_0000_FFFF_FF80)  # a type is small, and a size is whole words
_SMALLEST = np.uint64(8 << 48)
_TYPES = 128
_ONLY_THE_TYPE = 1  # of a word's two halves is that small
_RECORDS_PER_STEP = 64  # a step by hand costs as much as a further look at so many
_WORDS_PER_STRETCH = 200  # a slice costs as much as fetching so many one by one
_TOO_LONG = np.uint64(1 << 16)  # for any field of a record


def record_words(headers: Array) -> Array:
    return (headers >> np.uint64(51)).astype(np.int64)


def likely_starts(words: Array) -> Array:
    """Every record's start, and a few other places."""
    halves = np.ascontiguousarray(words).view(np.uint32)
    return np.flatnonzero((halves < _TYPES).view(np.uint16) == _ONLY_THE_TYPE)


def find_records(words: Array, likely: Array | None = None) -> tuple[Array, bool]:
    """Where each record starts, and whether they fill `words` exactly.

    Each header says where the next is, which would take a loop. But few other words look like a
    header, so take all that do, and step by hand only where one does not lead to the next.
    """
    starts = likely_starts(words) if likely is None else likely
    headers = words.take(starts)
    sound = np.flatnonzero((headers & _NOT_A_HEADER == 0) & (headers >= _SMALLEST))
    starts = starts.take(sound)
    if not len(starts) or starts[0]:
        return starts[:0], not len(words)
    ends = starts + record_words(headers.take(sound))
    breaks = np.flatnonzero(ends != np.append(starts[1:], -1))
    if len(breaks) * _RECORDS_PER_STEP > len(starts):
        # A name in a tracepoint can look like a header in every record, but nothing leads to it.
        is_reached: Array = np.zeros(len(words) + 1, bool)
        is_reached[0] = is_reached[np.minimum(ends, len(words))] = True
        reached = np.flatnonzero(is_reached[starts])
        starts, ends = starts[reached], ends[reached]
        breaks = np.flatnonzero(ends != np.append(starts[1:], -1))
    targets = np.searchsorted(starts, ends[breaks]).clip(max=len(starts) - 1)
    lands = starts[targets] == ends[breaks]
    # For each break: where its run of true records ends, where the next begins, and which break
    # ends that one.
    steps = np.column_stack((breaks, targets, np.searchsorted(breaks, targets), lands)).tolist()
    edges = np.zeros(len(starts) + 1, np.int8)
    first = step = 0
    while True:
        last, target, step, landed = steps[step]
        edges[first] += 1
        edges[last + 1] -= 1
        if not landed:
            break
        first = target
    true = np.cumsum(edges[:-1], dtype=np.int8).view(bool) & (ends <= len(words))
    return starts[true], bool(ends[last] == len(words))


def ragged(starts: Array, lengths: Array) -> Array:
    """The indices `start, start + 1, …` of each run, one run after another."""
    before = np.cumsum(lengths) - lengths
    indices = np.repeat(starts - before, lengths)
    indices += np.arange(len(indices))
    return indices


def runs_at(words: Array, starts: Array, lengths: Array) -> Array:
    """A copy of the runs, one after another. Where many adjoin, whole stretches are copied."""
    ends = starts + lengths
    breaks = np.flatnonzero(starts[1:] != ends[:-1])
    if (len(breaks) + 1) * _WORDS_PER_STRETCH > lengths.sum():
        return np.asarray(words[ragged(starts, lengths)])
    bounds = starts[np.append(0, breaks + 1)].tolist(), ends[np.append(breaks, -1)].tolist()
    return np.concatenate([words[start:end] for start, end in zip(*bounds, strict=True)])


def rows_at(words: Array, starts: Array, length: int) -> Array:
    """A copy of the `length` words from each start on, as a matrix."""
    size = words.itemsize  # a row is one item, which numpy copies in one go
    every: Array = np.ndarray(len(words) - length + 1, f"V{length * size}", words.data, 0, (size,))
    return np.asarray(every[starts].view(words.dtype).reshape(-1, length))


def low_half(words: Array) -> Array:
    return words.astype(np.uint32).view(np.int32)


def high_half(words: Array) -> Array:
    return low_half(words >> np.uint64(32))


@dataclass
class SampleFields:
    """Values, or for the parts that vary in length, where they lie among the words."""

    whole: Array  # False where the fields don't fit in the record, or its period is absurd
    ip: Array
    address: Array
    period: Array
    group_start: Array
    group_length: Array
    chain_start: Array
    chain_length: Array
    raw_start: Array  # in bytes
    raw_length: Array
    user_abi: Array  # as `registers_abi`
    user_start: Array
    stack_start: Array  # in bytes
    stack_bytes: Array
    registers_abi: Array  # 0 for none, 1 for a 32-bit task, 2 for a 64-bit one
    registers_start: Array


def decode_samples(words: Array, starts: Array, attr: Attr) -> SampleFields:
    ends = starts + record_words(words[starts])
    cursor = starts + 1
    absent: Array = np.zeros(len(starts), np.int64)

    def take(field: Sample) -> Array:
        nonlocal cursor
        if not attr.sample_type & field:
            return absent.view(np.uint64)
        cursor = cursor + 1
        return np.asarray(words.take(cursor - 1, mode="clip"))

    def take_list(field: Sample) -> tuple[Array, Array]:
        nonlocal cursor
        length = np.minimum(take(field), _TOO_LONG).astype(np.int64)
        cursor = cursor + length
        return cursor - length, length

    def take_registers(field: Sample, mask: int) -> tuple[Array, Array]:
        nonlocal cursor
        abi, start = take(field).astype(np.int64), cursor
        cursor = cursor + (abi != 0) * mask.bit_count()
        return abi, start

    def skip(fields: Sample) -> None:
        nonlocal cursor
        cursor = cursor + int(attr.sample_type & fields).bit_count()

    skip(Sample.IDENTIFIER)
    ip = take(Sample.IP)
    skip(Sample.TID | Sample.TIME)
    address = take(Sample.ADDR)
    skip(Sample.ID | Sample.STREAM_ID | Sample.CPU)
    period = take(Sample.PERIOD)
    if not attr.sample_type & Sample.PERIOD:
        period = np.full(len(starts), attr.period, np.uint64)
    group = take_list(Sample.READ)  # only ever a group of bare values
    chain = take_list(Sample.CALLCHAIN)
    raw_start = raw_length = absent
    if attr.sample_type & Sample.RAW:
        raw_length = words.take(cursor, mode="clip").astype(np.uint32).astype(np.int64)
        raw_start = cursor * 8 + 4
        cursor = cursor + (raw_length + 11) // 8
    user = take_registers(Sample.REGS_USER, attr.regs_user)
    stack_start = stack_bytes = absent
    if attr.sample_type & Sample.STACK_USER:
        room = np.minimum(take(Sample.STACK_USER), _TOO_LONG).astype(np.int64)
        stack_start = cursor * 8
        cursor = cursor + room // 8 + (room > 0)  # how much of the room is used comes last
        stack_bytes = np.minimum(words.take(cursor - 1, mode="clip"), _TOO_LONG).astype(np.int64)
        stack_bytes = np.minimum(stack_bytes, room)
    registers = take_registers(Sample.REGS_INTR, attr.regs_intr)
    varying = (*group, *chain, raw_start, raw_length, *user, stack_start, stack_bytes, *registers)
    return SampleFields(
        (cursor <= ends) & (period <= np.uint64(MAX_NUMBER)), ip, address, period, *varying
    )


def raw_integers(words: Array, starts: Array, size: int, signed: bool) -> Array:
    """A tracepoint field of each record, from byte offsets that need not be aligned."""
    kind = np.dtype(f"<{'i' if signed else 'u'}{size}")
    at_every_byte: Array = np.ndarray(
        (max(0, words.nbytes - size + 1),), kind, words.data, strides=(1,)
    )
    return np.asarray(at_every_byte[starts.clip(0, len(at_every_byte) - 1)], np.int64)
