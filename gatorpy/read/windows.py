"""Stretches of time: those in which counting was on, and those that damage may have hit."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from gatorpy.arrays.table import Array

_FOREVER = 2**62
# A marker lags the rings by less than one pass, so the second after a frame is past its records.
_MARKERS_TO_PASS = 2
_MOST_KEPT = 64


class Damage:
    """The stretches of time whose records a damaged frame may have held."""

    def __init__(self, count_faults: Callable[[], int]) -> None:
        """`count_faults` gives how many frames have been found damaged so far."""
        self._count_faults = count_faults
        self._faults = 0
        self._closed: list[tuple[int, int]] = []
        self._start_ns = 0
        self._markers_left = 0

    def marker(self, time_ns: int) -> None:
        if self._count_faults() > self._faults:
            self._faults, self._markers_left = self._count_faults(), _MARKERS_TO_PASS
        if self._markers_left == 1:
            self._closed.append((self._start_ns, time_ns))
        self._markers_left = max(0, self._markers_left - 1)
        if not self._markers_left:
            self._start_ns = time_ns

    def evict(self) -> None:
        """Joins the oldest gaps, so that more time is in doubt, never less."""
        if old := self._closed[:-_MOST_KEPT]:
            self._closed[:-_MOST_KEPT] = [(old[0][0], old[-1][1])]

    def touch(self, starts_ns: Array, ends_ns: Array) -> Array:
        """Whether each interval overlaps a gap."""
        is_open = bool(self._markers_left or self._count_faults() > self._faults)
        touched = (ends_ns > self._start_ns) & is_open
        for start_ns, end_ns in self._closed:
            touched |= (ends_ns > start_ns) & (starts_ns < end_ns)
        return np.asarray(touched)


class Windows:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._lengths: list[int] = []
        self._columns: tuple[Array, Array, Array] | None = None

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def start_ns(self) -> int | None:
        return self._starts[0] if self._starts else None

    @property
    def is_on(self) -> bool:
        return self._lengths[-1:] == [_FOREVER]

    def switch(self, on: bool, time_ns: int) -> None:
        if on and not self.is_on:
            self._starts.append(time_ns)
            self._lengths.append(_FOREVER)
            self._columns = None
        elif self.is_on and not on:
            self._lengths[-1] = time_ns - self._starts[-1]
            self._columns = None

    def evict(self, before_ns: int) -> None:
        """Joins those that ended before then into one, as long as they were together."""
        if (old := bisect_right(self._starts, before_ns) - 1) > 1:
            self._lengths[:old] = [sum(self._lengths[:old])]
            del self._starts[1:old]
            self._columns = None

    def spans(self, until_ns: int) -> list[tuple[int, int]]:
        """The start and end of each."""
        pairs = zip(self._starts, self._lengths, strict=True)
        return [
            (start, min(start + length, until_ns)) for start, length in pairs if start < until_ns
        ]

    def hold(self, times_ns: Array) -> Array:
        starts, lengths, _ = self._arrays()
        window = _latest_begun(starts, times_ns)
        return np.asarray(times_ns - starts[window] < lengths[window])

    def counted_by(self, times_ns: Array) -> Array:
        """How long counting had been on at each time. Differences leave out every pause."""
        starts, lengths, earlier = self._arrays()
        window = _latest_begun(starts, times_ns)
        return np.asarray(earlier[window] + np.minimum(times_ns - starts[window], lengths[window]))

    def when(self, counted_ns: Array) -> Array:
        """The reverse of `counted_by`."""
        starts, _, earlier = self._arrays()
        window = _latest_begun(earlier, counted_ns)
        return np.asarray(starts[window] + counted_ns - earlier[window])

    def between(self, start_ns: int, end_ns: int) -> int:
        return int(np.diff(self.counted_by(np.array([start_ns, end_ns])))[0])

    def _arrays(self) -> tuple[Array, Array, Array]:
        """Returns each window's start and length, and the total length of those before it."""
        if self._columns is None:
            starts, lengths = np.array([0, *self._starts]), np.array([0, *self._lengths])
            self._columns = starts, lengths, np.cumsum(lengths) - lengths
        return self._columns


def _latest_begun(starts_ns: Array, times_ns: Array) -> Array | int:
    """Returns the window that each time is in or after. Most often that is the last for all."""
    if np.size(times_ns) and np.min(times_ns) >= starts_ns[-1]:
        return -1
    return np.asarray((np.searchsorted(starts_ns, times_ns, side="right") - 1).clip(min=0))
