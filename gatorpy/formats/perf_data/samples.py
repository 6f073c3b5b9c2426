"""Rewrites one event's samples in a capture's layout, many at a time."""

from __future__ import annotations

import numpy as np

from gatorpy.formats.perf_abi import Misc, Record
from gatorpy.formats.perf_data.columns import Columns
from gatorpy.formats.perf_data.events import Event, Field
from gatorpy.formats.records import Array, low_half, ragged, record_words
from gatorpy.frozen import frozen

_U = np.uint64
_ALWAYS = Field.IDENTIFIER | Field.IP | Field.TID | Field.TIME
_KEPT = Field.ADDR | Field.PERIOD | Field.CALLCHAIN
_KEPT |= Field.REGS_USER | Field.STACK_USER | Field.REGS_INTR
_MAX_WORDS = 0xFFFF // 8
_READ_TIMES, _READ_EACH, READ_GROUP = 0b00011, 0b10100, 0b01000
_BRANCH_HW_INDEX, _BRANCH_COUNTERS = 1 << 17, 1 << 19


@frozen
class Samples:
    words: Array  # the records, end to end
    lengths: Array  # in words
    rows: Array  # which were kept
    in_kernel: int
    is_damaged: bool


def rewritten_type(event: Event) -> int:
    return event.sample_type & _KEPT | _ALWAYS


def rewrite_samples(columns: Columns, rows: Array, times_ns: Array, event: Event) -> Samples:
    """A sample's id becomes its event's index."""
    words, starts = columns.words, columns.start[rows]
    ends = starts + record_words(words[starts])
    spans, cursor = _spans(words, starts, event)

    def first_word(field: Field) -> Array:
        if not event.has(field):
            return np.zeros(len(rows), _U)
        return np.asarray(words.take(spans[field][0], mode="clip"))

    misc = words[starts] >> _U(32) & _U(0xFFFF)
    mode = misc & _U(Misc.CPUMODE_MASK)
    # A guest's addresses would get the host's names, so it keeps none.
    is_ours = ((mode == Misc.KERNEL) | (mode == Misc.USER)) & event.has(Field.IP)
    misc = np.where(is_ours | (mode > Misc.USER), misc, _U(Misc.USER))
    out = _Pieces(words, len(rows))
    header = out.put(np.zeros(len(rows), _U))
    for value in (columns.event[rows], first_word(Field.IP) * is_ours, columns.task[rows]):
        out.put(value)
    out.put(times_ns)
    for field, (start, length) in spans.items():
        if field == Field.STACK_USER:
            later = spans[Field.REGS_INTR][1] if event.has(Field.REGS_INTR) else 0
            room = (_MAX_WORDS - 2 - out.lengths() - later).clip(min=0)
            used = words.take(start + length - 1, mode="clip")
            # Only the part that the kernel could fill, and no more than fits beside our id.
            used = np.minimum(used, (np.minimum(length - 2, room).clip(min=0) * 8).astype(_U))
            used = (used * is_ours).astype(np.int64)
            out.put((used + 7) // 8 * 8)
            out.copy(start + 1, (used + 7) // 8)
            out.put(used, where=used > 0)
        elif field in (Field.CALLCHAIN, Field.REGS_USER, Field.REGS_INTR):
            out.put(first_word(field) * is_ours)
            out.copy(start + 1, (length - 1) * is_ours)
        elif field & _KEPT:
            out.copy(start, length)
    lengths = out.lengths()
    header[:] = _U(Record.SAMPLE) | misc << _U(32) | lengths.astype(_U) << _U(51)
    whole = (cursor <= ends) & (lengths <= _MAX_WORDS) & (first_word(Field.PERIOD) < _U(2**62))
    # A size that was damaged upward can hide whole records, and still lead to a header.
    spare = np.flatnonzero(cursor < ends)
    hidden = words[cursor[spare]]
    hides = (low_half(hidden) == Record.SAMPLE) & (record_words(hidden) > 0)
    return Samples(
        out.join(whole),
        lengths[whole],
        rows[whole],
        in_kernel=int((whole & (mode == Misc.KERNEL)).sum()),
        is_damaged=bool(hides.any() or not whole.all()),
    )


def _spans(
    words: Array, starts: Array, event: Event
) -> tuple[dict[Field, tuple[Array, Array]], Array]:
    """The start and length of each field, and where the last ends."""
    spans, cursor = {}, starts + 1
    for field in filter(event.has, Field):
        length = _length(field, words.take(cursor, mode="clip"), event)
        spans[field] = cursor, np.broadcast_to(length, len(starts))
        cursor = cursor + length
    return spans, cursor


def _length(field: Field, first: Array, event: Event) -> Array | int:
    """In words, given the field's first."""
    count = np.minimum(first.astype(np.uint32) if field == Field.RAW else first, 1 << 20)
    count = count.astype(np.int64)
    length: Array | int = 1
    if field == Field.READ:
        times = (event.read_format & _READ_TIMES).bit_count()
        each = 1 + (event.read_format & _READ_EACH).bit_count()
        length = times + (1 + count * each if event.read_format & READ_GROUP else each)
    elif field == Field.CALLCHAIN:
        length = 1 + count
    elif field == Field.RAW:
        length = (count + 11) // 8
    elif field == Field.BRANCH_STACK:
        each = 3 + bool(event.branch_sample_type & _BRANCH_COUNTERS)
        length = 1 + bool(event.branch_sample_type & _BRANCH_HW_INDEX) + count * each
    elif field in (Field.REGS_USER, Field.REGS_INTR):
        mask = event.regs_user if field == Field.REGS_USER else event.regs_intr
        length = 1 + (count != 0) * mask.bit_count()
    elif field == Field.STACK_USER:
        length = 1 + (count + 7) // 8 + (count != 0)
    elif field == Field.AUX:
        length = 1 + (count + 7) // 8
    return length


class _Pieces:
    """Records built side by side, a piece of each at a time, and gathered in one step."""

    def __init__(self, words: Array, count: int) -> None:
        self._words, self._count = words, count
        self._values: list[Array] = []
        self._starts: list[Array] = []
        self._lengths: list[Array] = []

    def copy(self, starts: Array, lengths: Array) -> None:
        self._starts.append(starts)
        self._lengths.append(lengths)

    def put(self, values: Array, where: Array | bool = True) -> Array:
        """Returns the words, which may be changed until `join`."""
        first = len(self._words) + len(self._values) * self._count
        self.copy(first + np.arange(self._count), np.ones(self._count, np.int64) * where)
        self._values.append(values.astype(_U))
        return self._values[-1]

    def lengths(self) -> Array:
        return np.asarray(np.sum(self._lengths, axis=0))

    def join(self, wanted: Array) -> Array:
        starts, lengths = (
            np.column_stack(c)[wanted].ravel() for c in (self._starts, self._lengths)
        )
        places = ragged(starts, lengths)
        joined = self._words.take(places, mode="clip")
        put = np.flatnonzero(places >= len(self._words))
        joined[put] = np.concatenate(self._values)[places[put] - len(self._words)]
        return np.asarray(joined)
