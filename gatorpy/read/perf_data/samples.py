"""Rewrites one event's samples in a capture's layout, many at a time."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.hashes import mix
from gatorpy.arrays.series import Series
from gatorpy.arrays.table import Array, copy_runs
from gatorpy.formats.kernel.perf_abi import Flag, Misc, Record, Sample
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import frozen
from gatorpy.read.perf_data.columns import Columns
from gatorpy.read.perf_data.events import PerfDataEvent
from gatorpy.read.records import Layout, field_spans, low_half, read_layout, record_words

_U = np.uint64
_ALWAYS = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME
_KEPT = Sample.ADDR | Sample.PERIOD | Sample.CALLCHAIN
_KEPT |= Sample.REGS_USER | Sample.STACK_USER | Sample.REGS_INTR
_OF_A_LEADER = Sample.PERIOD | Sample.READ
_READ_ID = 1 << 2
_MAX_WORDS = 0xFFFF // 8


@frozen
class RewrittenSamples:
    words: Array  # the records, end to end
    lengths: Array  # in words
    rows: Array  # which were kept
    in_kernel: int
    is_damaged: bool


class GroupRises:
    """Turns the running totals in a leader's samples into rises, as perf does."""

    def __init__(self, event: PerfDataEvent, members: int) -> None:
        self._event, self._width = event, 1 + members
        self._series = Series(self._width)

    def of(self, columns: Columns, rows: Array, starts: Array) -> Array:
        """`starts` has where each sample's counts are. Each descriptor has its own id."""
        words, (times, each) = columns.words, read_layout(self._event.read_format)
        firsts = starts + 1 + times
        totals = words.take(firsts[:, np.newaxis] + each * np.arange(self._width), mode="clip")
        keys = words.take(firsts + 1, mode="clip") * _U(bool(self._event.read_format & _READ_ID))
        if self._event.flags & Flag.INHERIT:  # each thread has counts of its own
            keys = mix(keys) + columns.task[rows].astype(_U)
        rises = self._series.rises(keys, totals.view(np.int64))[0].clip(0, 2**62 - 1)
        return np.asarray(rises * (words.take(starts, mode="clip") == self._width)[:, np.newaxis])


def rewritten_type(event: PerfDataEvent, has_members: bool, roles: list[Role]) -> int:
    added = _OF_A_LEADER if has_members else Sample.READ if Role.SWITCH in roles else 0
    return int(
        event.sample_type & _KEPT | _ALWAYS | added | Sample.RAW * (Role.TRACEPOINT in roles)
    )


def rewrite_samples(
    columns: Columns,
    rows: Array,
    times_ns: Array,
    event: PerfDataEvent,
    group: GroupRises | None,
    roles: list[Role],
    numbers: Array,
) -> RewrittenSamples:
    """A sample's id becomes its event's index. A leader's period becomes its own rise. `numbers`
    are those of switches, by row."""
    words, starts = columns.words, columns.start[rows]
    headers = words.take(starts)
    ends = starts + record_words(headers)
    spans, cursor = field_spans(words, starts, Layout(*(getattr(event, n) for n in Layout._fields)))

    def first_word(field: Sample) -> Array:
        if not event.has(field):
            return np.zeros(len(rows), _U)
        return np.asarray(words.take(spans[field][0], mode="clip"))

    misc = headers >> _U(32) & _U(0xFFFF)
    mode = misc & _U(Misc.CPUMODE_MASK)
    # A guest's addresses would get the host's names, so it keeps none.
    is_ours = ((mode == Misc.KERNEL) | (mode == Misc.USER)) & event.has(Sample.IP)
    misc = np.where(is_ours | (mode > Misc.USER), misc, _U(Misc.USER))
    out = _Pieces(words, len(rows))
    header = out.put(np.zeros(len(rows), _U))
    for value in (columns.event[rows], first_word(Sample.IP) * is_ours, columns.task[rows]):
        out.put(value)
    out.put(times_ns)
    rises = group.of(columns, rows, spans[Sample.READ][0]) if group else None
    for field in Sample:
        start, length = spans[field][0], np.asarray(spans[field][1])
        if rises is not None and field == Sample.PERIOD:
            out.put(rises[:, 0])
        elif rises is not None and field == Sample.READ:
            for values in (np.full(len(rows), rises.shape[1]), *rises.T):
                out.put(values)
        elif field == Sample.READ and Role.SWITCH in roles:
            out.put(np.ones(len(rows)))
            out.put(numbers[rows])
        elif not event.has(field):
            continue
        elif field == Sample.STACK_USER:
            later = spans[Sample.REGS_INTR][1] if event.has(Sample.REGS_INTR) else 0
            room = (_MAX_WORDS - 2 - out.lengths() - later).clip(min=0)
            used = words.take(start + length - 1, mode="clip")
            # Only the part that the kernel could fill, and no more than fits beside our id.
            used = np.minimum(used, (np.minimum(length - 2, room).clip(min=0) * 8).astype(_U))
            used = (used * is_ours).astype(np.int64)
            out.put((used + 7) // 8 * 8)
            out.copy(start + 1, (used + 7) // 8)
            out.put(used, where=used > 0)
        elif field in (Sample.CALLCHAIN, Sample.REGS_USER, Sample.REGS_INTR):
            out.put(first_word(field) * is_ours)
            out.copy(start + 1, (length - 1) * is_ours)
        elif field & _KEPT:
            out.put(first_word(field))
        elif field == Sample.RAW and Role.TRACEPOINT in roles:
            out.copy(start, length)
    lengths = out.lengths()
    header[:] = _U(Record.SAMPLE) | misc << _U(32) | lengths.astype(_U) << _U(51)
    whole = (cursor <= ends) & (lengths <= _MAX_WORDS) & (first_word(Sample.PERIOD) < _U(2**62))
    # A size that was damaged upward can hide whole records, and still lead to a header.
    spare = np.flatnonzero(cursor < ends)
    hidden = words[cursor[spare]]
    hides = (low_half(hidden) == Record.SAMPLE) & (record_words(hidden) > 0)
    return RewrittenSamples(
        out.join(whole),
        lengths[whole],
        rows[whole],
        in_kernel=int((whole & (mode == Misc.KERNEL)).sum()),
        is_damaged=bool(hides.any() or not whole.all()),
    )


class _Pieces:
    """Records built side by side, a piece of each at a time."""

    def __init__(self, words: Array, count: int) -> None:
        self._words = words
        self._ends: Array = np.zeros(count, np.int64)
        self._copies: list[tuple[Array, ...]] = []  # each piece's place, start and length
        self._values: list[tuple[Array, Array, Array | bool]] = []

    def copy(self, starts: Array, lengths: Array) -> None:
        last = self._copies[-1] if self._copies else None
        if last and (last[0] + last[2] == self._ends).all() and (last[1] + last[2] == starts).all():
            self._copies[-1] = (*last[:2], last[2] + lengths)
        else:
            self._copies.append((self._ends, starts, lengths))
        self._ends = self._ends + lengths

    def put(self, values: Array, where: Array | bool = True) -> Array:
        """Returns the words, which may be changed until `join`."""
        self._values.append((self._ends, words := values.astype(_U), where))
        self._ends = self._ends + where
        return words

    def lengths(self) -> Array:
        return self._ends

    def join(self, wanted: Array) -> Array:
        lengths = self._ends * wanted
        begins, joined = np.cumsum(lengths) - lengths, np.empty(lengths.sum(), _U)
        for places, values, where in self._values:
            rows = slice(None) if (chosen := wanted & where).all() else chosen
            joined[(begins + places)[rows]] = values[rows]
        for places, starts, counts in self._copies:
            copy_runs(joined, begins + places, self._words, starts, counts * wanted)
        return joined
