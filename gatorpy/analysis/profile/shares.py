"""Shares of a profile, each with its sampling error."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.query import Query, Time
from gatorpy.arrays.table import Array, Sums, Table
from gatorpy.model.rows import Row
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import public_id

# Of any part of a profile: its weight, how much of that was sampled and not measured, and the
# sum of the squares of those samples' weights.
AMOUNTS = ["weight", "sampled", "squares"]
_Z = 1.959964  # for 95%
_ROUNDING = 1e-9


class Share(NamedTuple):
    """A percentage, with the ends of its 95% interval."""

    pct: float | None
    low_pct: float | None
    high_pct: float | None

    def as_self(self, with_error: bool = True) -> Row:
        low, high = self[1:] if with_error else (None, None)
        return {"self_pct": self.pct, "self_low_pct": low, "self_high_pct": high}

    def as_total(self, with_error: bool = True) -> Row:
        low, high = self[1:] if with_error else (None, None)
        return {"total_pct": self.pct, "total_low_pct": low, "total_high_pct": high}


NO_SHARE = Share(None, None, None)


class Shares:
    def __init__(
        self, reader: Reader, profile: Profile, query: Query, joules: Sums | None = None
    ) -> None:
        """A stack that has any of `joules` is listed, even with no samples."""
        self._reader, self._profile, self._query = reader, profile, query
        count = len(reader.stacks)
        seen = profile.stacks(count, joules.first(count) > 0 if joules else False)
        squares: Array = profile.by_stack.squares.first(count)[seen.stack]
        if query.by_energy:
            squares = np.where(seen.samples > 0, seen.weight**2 / seen.samples.clip(min=1), 0)
        elif not reader.meta.is_ptrace:  # where each wait is timed, and none is sampled
            squares[np.isin(seen.stack, [stack for stack, *_ in profile.waits_ns])] = 0
        self.stacks = Table(
            **seen[["stack", "samples", "weight"]],
            sampled=seen.weight * (squares > 0),
            squares=squares,
        )
        self._sampled, self._squares = float(self.stacks.sampled.sum()), float(squares.sum())

    @property
    def effective_samples(self) -> float | None:
        """How many samples of equal weight would be as precise."""
        return round(self._sampled**2 / self._squares, 1) if self._squares else None

    def of(self, parts: Table) -> list[Share]:
        """Returns the share of each part. `parts` has the columns in `AMOUNTS`."""
        values = np.full((3, len(parts)), np.nan)
        values[0] = parts.weight
        if whole := self._sampled:
            ends = interval(
                parts.sampled / whole, parts.squares / whole**2, self._squares / whole**2
            )
            is_measured = (parts.sampled == 0) & (parts.weight > 0)
            values[1:] = np.where(is_measured, np.nan, np.stack(ends) * whole)
            values[1:] += parts.weight - parts.sampled
        values = (100 * values / (self._profile.weight or np.nan)).round(4)
        shown = values.astype(object)
        shown[np.isnan(values)] = None
        return list(map(Share._make, shown.T.tolist()))

    def add_to_tasks(self, rows: list[Row]) -> None:
        tasks, key = self._reader.tasks, {"thread": "tid", "cgroup": "cgroup"}.get(self._query.by)
        squares: Counter[object] = Counter()
        of_labels = self._profile.by_label.squares.first(len(tasks.labels)).tolist()
        for (thread, _), cgroup, own in zip(tasks.labels, tasks.cgroups, of_labels, strict=True):
            number = public_id(thread.tid if key == "tid" else thread.process.pid)
            squares[cgroup if key == "cgroup" else number] += own
        # The ptrace engine reads each thread's own clocks.
        is_measured = self._reader.meta.is_ptrace and self._query.time is not Time.BLOCKED
        self._add(rows, [squares[row.get(key or "pid")] for row in rows], is_measured)

    def add_to_cpus(self, rows: list[Row]) -> None:
        of_cpus = self._profile.by_cpu.squares.first(max(self._reader.meta.cpus, default=0) + 1)
        squares = [float(of_cpus[row.get("cpus") or [row["cpu"]]].sum()) for row in rows]
        self._add(rows, squares, is_measured=False)

    def _add(self, rows: list[Row], squares: list[float], is_measured: bool) -> None:
        """Energy goes to threads and CPUs by their time slices, not by samples."""
        for row in rows:
            row["self_low_pct"] = row["self_high_pct"] = None
        if is_measured or self._query.by_energy or not self._squares:
            return
        weights = np.array([row["self_pct"] or 0 for row in rows]) / 100 * self._profile.weight
        # Where some weight was measured, each row is taken to have its due part of that.
        sampled = weights * self._sampled / self._profile.weight
        own = np.array(squares, np.float64)
        if self._sampled < self._profile.weight * (1 - _ROUNDING):
            own = sampled / self._sampled * self._squares
        parts = Table(weight=weights, sampled=sampled, squares=own)
        for row, share in zip(rows, self.of(parts), strict=True):
            if row["self_pct"] is not None:
                row |= share._replace(pct=row["self_pct"]).as_self()


def interval(shares: Array, squares: Array, all_squares: float) -> tuple[Array, Array]:
    """Wilson's, with its correction for continuity, for weights that add up to 1.

    The number of samples is Kish's effective one, or fewer where a share's own variance says so,
    as when it rests on a few heavy samples."""
    shares = shares.clip(0, 1)
    variance = (1 - shares) ** 2 * squares + shares**2 * (all_squares - squares).clip(min=0)
    binomial = shares * (1 - shares)
    own = np.where(binomial > _ROUNDING, variance / binomial.clip(min=_ROUNDING), 0)
    each = np.maximum(all_squares, own)  # one over the number of samples

    def end(sign: int) -> Array:
        near = (shares + sign * each / 2).clip(0, 1)
        reach = _Z * np.sqrt(near * (1 - near) * each + (_Z * each / 2) ** 2)
        return np.asarray((near + _Z**2 * each / 2 + sign * reach) / (1 + _Z**2 * each)).clip(0, 1)

    return end(-1), end(1)
