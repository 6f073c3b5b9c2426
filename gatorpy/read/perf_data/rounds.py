"""perf's rounds, in each of which it drains every ring, as a capture's flush markers."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.framing import Kind
from gatorpy.frozen import mutable
from gatorpy.read.perf_data.columns import NO_CPU, NO_TIME, Columns
from gatorpy.read.perf_data.descriptions import Draft
from gatorpy.read.perf_data.walk import Tool

_MARKER_BYTES = 4 << 20
_MOST_BYTES = 1 << 30  # more goes straight to the reader, which has a limit of its own


class RecordTimes:
    def __init__(self) -> None:
        self.first_ns: int | None = None  # of the records that have a time of their own
        self.last_ns = 0
        self.complete_ns = 0  # every older record has been seen
        self._latest_ns = 0
        self._round_ns = self._previous_round_ns = 0

    def advance(self, columns: Columns, spans_its_samples: bool = False) -> Array:
        """A time for each record. One that has none comes just after the one before it."""
        own = columns.time_ns
        is_timed = own > 0
        places = np.arange(len(own))
        anchors = np.maximum.accumulate(np.where(is_timed, places, -1))
        times = np.where(anchors >= 0, own[anchors], self._latest_ns) + places - anchors
        self._latest_ns = int(times[-1])
        is_timed &= (columns.type == Record.SAMPLE) | (not spans_its_samples)
        if is_timed.any():
            self.last_ns = max(self.last_ns, int(own[is_timed].max()))
            earliest_ns = int(own[is_timed].min())
            self.first_ns = min(self.first_ns or earliest_ns, earliest_ns)
        self._pass_rounds(np.where(own == 0, 0, times), columns.type == Tool.FINISHED_ROUND)
        return np.asarray(np.where(own == NO_TIME, times, own))

    def _pass_rounds(self, times_ns: Array, is_end: Array) -> None:
        """Advances the flush time. In each round perf drains every ring, so nothing after a round's
        end is older than the newest record of the round before."""
        firsts = np.append(0, np.flatnonzero(is_end) + 1)
        newest = np.maximum.reduceat(np.append(np.where(is_end, 0, times_ns), 0), firsts).tolist()
        newest[0] = max(newest[0], self._round_ns)
        *ended, self._round_ns = newest
        for newest_ns in filter(None, ended):
            # The lesser of two, so that one damaged time can't pass for all that follow.
            self.complete_ns = max(self.complete_ns, min(self._previous_round_ns, newest_ns))
            self._previous_round_ns = newest_ns


@mutable
class _Piece:
    earliest_ns: int  # of its own records, and of all that follow from its CPU
    cpu: int
    data: bytes
    starts: Array  # of its records, in words


class Backlog:
    """Records that wait for a round to end. Large rings make a round of hundreds of MB, which would
    all be one batch. So they are passed on oldest first, with further markers between them."""

    def __init__(self) -> None:
        self.flushed_ns = 0
        self._pieces: dict[int, list[_Piece]] = {}  # by CPU
        self._waiting_bytes = 0

    def add(self, cpu: int, earliest_ns: int, data: bytes, starts: Array) -> Iterator[Draft]:
        own = self._pieces.setdefault(cpu, [])
        for piece in reversed(own):
            if piece.earliest_ns <= earliest_ns:
                break
            piece.earliest_ns = earliest_ns
        own.append(_Piece(earliest_ns, cpu, data, starts))
        self._waiting_bytes += len(data)
        if self._waiting_bytes > _MOST_BYTES:
            yield from self.release_all(self.flushed_ns)

    def flush(self, complete_ns: int) -> Iterator[Draft]:
        """No record that is older is still to come."""
        yield from self._release(complete_ns, complete_ns)
        self._waiting_bytes = sum(len(one.data) for own in self._pieces.values() for one in own)
        yield self._marker(complete_ns)

    def release_all(self, complete_ns: int) -> Iterator[Draft]:
        return self._release(1 << 63, complete_ns)

    def _release(self, before_ns: int, complete_ns: int) -> Iterator[Draft]:
        due = [one for own in self._pieces.values() for one in own if one.earliest_ns < before_ns]
        for own in self._pieces.values():
            own[:] = [one for one in own if one.earliest_ns >= before_ns]
        due.sort(key=attrgetter("earliest_ns"))
        due.reverse()  # so that each is freed as it goes
        unmarked_bytes = 0
        while due:
            piece = due.pop()
            if unmarked_bytes > _MARKER_BYTES and self.flushed_ns < piece.earliest_ns < complete_ns:
                unmarked_bytes = 0
                yield self._marker(piece.earliest_ns)
            unmarked_bytes += len(piece.data)
            body = {"cpu": None if piece.cpu == NO_CPU else piece.cpu, "ring": "data"}
            yield Kind.DATA, body | {"codec": "none", "data": piece.data, "starts": piece.starts}

    def _marker(self, time_ns: int) -> Draft:
        self.flushed_ns = time_ns
        return Kind.FLUSH, {"time_ns": time_ns}
