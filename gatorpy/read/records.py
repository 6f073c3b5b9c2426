"""perf's ring records, found and decoded many at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array, ragged
from gatorpy.formats.kernel.perf_abi import Attr, Sample
from gatorpy.formats.stream.framing import Frame
from gatorpy.formats.stream.limits import MAX_NUMBER
from gatorpy.frozen import frozen, mutable

_NOT_A_HEADER = np.uint64(0x0007_0000_FFFF_FF80)  # a type is small, and a size is whole words
_SMALLEST = np.uint64(8 << 48)
_TYPES = 128
_ONLY_THE_TYPE = 1  # of a word's two halves is that small
_RECORDS_PER_STEP = 64  # a step by hand costs as much as a further look at so many
_WORDS_PER_STRETCH = 200  # a slice costs as much as fetching so many one by one
_READ_TIMES, _READ_EACH, READ_GROUP = 0b00011, 0b10100, 0b01000
_BRANCH_HW_INDEX, _BRANCH_COUNTERS = 1 << 17, 1 << 19
_LISTS = Sample.READ | Sample.CALLCHAIN | Sample.RAW | Sample.BRANCH_STACK | Sample.AUX
_VARYING = int(_LISTS | Sample.REGS_USER | Sample.STACK_USER | Sample.REGS_INTR)


@frozen  # as `Frame` is
class SearchedFrame(Frame):
    likely: Array  # the `likely_starts` of its records, or just the true ones


def record_words(headers: Array) -> Array:
    return (headers >> np.uint64(51)).astype(np.int64)


def likely_starts(words: Array) -> Array:
    """Every record's start, and a few other places."""
    halves = np.ascontiguousarray(words).view(np.uint32)
    return np.flatnonzero((halves < _TYPES).view(np.uint16) == _ONLY_THE_TYPE)


def find_records(words: Array, likely: Array | None = None) -> tuple[Array, bool]:
    """Returns where each record starts, and whether they fill `words` exactly. Following the sizes
    in the headers would take a loop. But few other words look like a header, so take all that do,
    and step one by one only where a header does not lead to the next."""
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


def runs_at(words: Array, starts: Array, lengths: Array) -> Array:
    """A copy of the runs, one after another. Where many adjoin, whole stretches are copied."""
    ends = starts + lengths
    breaks = np.flatnonzero(starts[1:] != ends[:-1])
    if (len(breaks) + 1) * _WORDS_PER_STRETCH > lengths.sum():
        return np.asarray(words[ragged(starts, lengths)])
    bounds = starts[np.append(0, breaks + 1)].tolist(), ends[np.append(breaks, -1)].tolist()
    return np.concatenate([words[start:end] for start, end in zip(*bounds, strict=True)])


def low_half(words: Array) -> Array:
    return words.astype(np.uint32).view(np.int32)


def high_half(words: Array) -> Array:
    return low_half(words >> np.uint64(32))


class Layout(NamedTuple):
    """The parts of an event's attributes that say how its samples are laid out."""

    sample_type: int
    regs_user: int
    regs_intr: int
    read_format: int = READ_GROUP  # in a capture, only ever a group of bare values
    branch_sample_type: int = 0


def field_spans(
    words: Array, starts: Array, event: Layout
) -> tuple[dict[Sample, tuple[Array, Array | int]], Array]:
    """Returns the start and length in words of each field of some samples, and where the last ends.
    A field that they lack has no length."""
    spans, cursor = {}, starts + 1
    for field in Sample:
        length: Array | int = int(bool(field.value & event.sample_type))
        if is_present := bool(length):
            is_fixed = not field.value & _VARYING
            length = 1 if is_fixed else _length(field, words.take(cursor, mode="clip"), event)
        spans[field], cursor = (cursor, length), cursor + length if is_present else cursor
    return spans, cursor


def read_layout(read_format: int) -> tuple[int, int]:
    """Returns the words that a reading has for its times, and for each of its values."""
    return (read_format & _READ_TIMES).bit_count(), 1 + (read_format & _READ_EACH).bit_count()


def _length(field: Sample, first: Array, event: Layout) -> Array | int:
    """Returns the length in words of a field that varies, given its first word."""
    count = np.minimum(first.astype(np.uint32) if field == Sample.RAW else first, 1 << 20)
    count = count.astype(np.int64)
    length: Array | int = 1
    if field == Sample.READ:
        times, each = read_layout(event.read_format)
        length = times + (1 + count * each if event.read_format & READ_GROUP else each)
    elif field == Sample.CALLCHAIN:
        length = 1 + count
    elif field == Sample.RAW:
        length = (count + 11) // 8
    elif field == Sample.BRANCH_STACK:
        each = 3 + bool(event.branch_sample_type & _BRANCH_COUNTERS)
        length = 1 + bool(event.branch_sample_type & _BRANCH_HW_INDEX) + count * each
    elif field in (Sample.REGS_USER, Sample.REGS_INTR):
        mask = event.regs_user if field == Sample.REGS_USER else event.regs_intr
        length = 1 + (count != 0) * mask.bit_count()
    elif field == Sample.STACK_USER:
        length = 1 + (count + 7) // 8 + (count != 0)
    elif field == Sample.AUX:
        length = 1 + (count + 7) // 8
    return length


@mutable
class SampleFields:
    """Values, or for the parts that vary in length, where they lie among the words."""

    spans: dict[Sample, tuple[Array, Array | int]]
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
    layout = Layout(int(attr.sample_type), attr.regs_user, attr.regs_intr)
    spans, ends = field_spans(words, starts, layout)
    absent: Array = np.zeros(len(starts), np.int64)

    def first(field: Sample) -> Array:
        is_there = layout.sample_type & field.value
        return words.take(spans[field][0], mode="clip") if is_there else absent.view(np.uint64)

    def rest(field: Sample) -> tuple[Array, Array]:
        """The start and length of what follows the field's first word."""
        start, length = spans[field]
        return (start + 1, length - 1) if isinstance(length, np.ndarray) else (start, absent)

    period = first(Sample.PERIOD)
    if not attr.sample_type & Sample.PERIOD:
        period = np.full(len(starts), attr.period, np.uint64)
    raw = stack = absent, absent
    if attr.sample_type & Sample.RAW:
        raw = spans[Sample.RAW][0] * 8 + 4, first(Sample.RAW).astype(np.uint32).astype(np.int64)
    if attr.sample_type & Sample.STACK_USER:  # how much of the room is used comes last
        start, length = rest(Sample.STACK_USER)
        used = np.minimum(words.take(start + length - 1, mode="clip"), first(Sample.STACK_USER))
        stack = start * 8, np.minimum(used, np.uint64(1 << 16)).astype(np.int64)
    user, interrupted = (
        (first(field).astype(np.int64), rest(field)[0])
        for field in (Sample.REGS_USER, Sample.REGS_INTR)
    )
    whole = (ends <= starts + record_words(words[starts])) & (period <= np.uint64(MAX_NUMBER))
    lists = (*rest(Sample.READ), *rest(Sample.CALLCHAIN), *raw, *user, *stack, *interrupted)
    return SampleFields(spans, whole, first(Sample.IP), first(Sample.ADDR), period, *lists)


def raw_integers(words: Array, starts: Array, size: int, signed: bool) -> Array:
    """A tracepoint field of each record, from byte offsets that need not be aligned."""
    kind = np.dtype(f"<{'i' if signed else 'u'}{size}")
    if len(words) and not np.bitwise_or.reduce(starts) % size:  # several times as fast
        return np.asarray(words.view(kind).take(starts // size, mode="clip"), np.int64)
    at_every_byte: Array = np.ndarray(
        (max(0, words.nbytes - size + 1),), kind, words.data, strides=(1,)
    )
    return np.asarray(at_every_byte[starts.clip(0, len(at_every_byte) - 1)], np.int64)
