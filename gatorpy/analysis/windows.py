"""The stretches of time in which counting was on."""

from __future__ import annotations

import numpy as np

from gatorpy.formats.records import Array

_FOREVER = 2**62


class Windows:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._lengths: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def turn(self, on: bool, time_ns: int) -> None:
        is_on = self._lengths[-1:] == [_FOREVER]
        if on and not is_on:
            self._starts.append(time_ns)
            self._lengths.append(_FOREVER)
        elif is_on and not on:
            self._lengths[-1] = time_ns - self._starts[-1]

    def has_begun(self, time_ns: int) -> bool:
        return bool(self._starts) and time_ns > self._starts[0]

    def counted_by(self, times_ns: Array) -> Array:
        """How long counting had been on at each time. Differences leave out every pause."""
        starts, lengths = np.array([0, *self._starts]), np.array([0, *self._lengths])
        window = (np.searchsorted(starts, times_ns, side="right") - 1).clip(min=0)
        earlier = np.cumsum(lengths) - lengths
        return np.asarray(earlier[window] + np.minimum(times_ns - starts[window], lengths[window]))

    def between(self, start_ns: int, end_ns: int) -> int:
        return int(np.diff(self.counted_by(np.array([start_ns, end_ns])))[0])
