"""Shares of a profile, each with its sampling error."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.profile import Profile, Row
from gatorpy.analysis.question import Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.table import Table
from gatorpy.analysis.tasks import public_id
from gatorpy.formats.records import Array

# Of any part of a profile: its weight, how much of that was sampled and not measured, and the
# sum of the squares of those samples' weights.
AMOUNTS = ["weight", "sampled", "squares"]
_Z = 1.959964  # for 95%
_ROUNDING = 1e-9


class Shares:
    def __init__(
        self, reader: Reader, profile: Profile, question: Question, ledger: Ledger | None = None
    ) -> None:
        self._reader, self._profile, self._question = reader, profile, question
        count = len(reader.stacks)
        seen = profile.stacks(count, ledger.by_stack.joules.first(count) > 0 if ledger else False)
        squares: Array = profile.by_stack.squares.first(count)[seen.stack]
        if question.by_energy:
            squares = np.where(seen.samples > 0, seen.weight**2 / seen.samples.clip(min=1), 0)
        elif not reader.facts.is_ptrace:  # where each wait is timed, and none is sampled
            squares[np.isin(seen.stack, [stack for stack, *_ in profile.waits_ns])] = 0
        self.stacks = Table(
            **seen[["stack", "samples", "weight"]],
            sampled=seen.weight * (squares > 0),
            squares=squares,
        )
        self._sampled, self._squares = float(self.stacks.sampled.sum()), float(squares.sum())

    @property
    def effective_samples(self) -> float | None:
        """How many samples of equal weight would tell as much."""
        return round(self._sampled**2 / self._squares, 1) if self._squares else None

    def fields(self, name: str, parts: Table) -> list[Row]:
        """`NAME_pct`, `NAME_low_pct` and `NAME_high_pct`, of parts that have the `AMOUNTS`."""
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
        keys = (f"{name}_pct", f"{name}_low_pct", f"{name}_high_pct")
        return [dict(zip(keys, three, strict=True)) for three in shown.T.tolist()]

    def add_to_tasks(self, rows: list[Row]) -> None:
        labels, by_thread = self._reader.tasks.labels, self._question.by == "thread"
        squares: Counter[int | None] = Counter()
        of_labels = self._profile.by_label.squares.first(len(labels)).tolist()
        for (thread, _), own in zip(labels, of_labels, strict=True):
            squares[public_id(thread.tid if by_thread else thread.process.pid)] += own
        # The ptrace engine reads each thread's own clocks.
        is_measured = self._reader.facts.is_ptrace and self._question.time is not Time.BLOCKED
        self._add(rows, [squares[row["tid" if by_thread else "pid"]] for row in rows], is_measured)

    def add_to_cpus(self, rows: list[Row]) -> None:
        of_cpus = self._profile.by_cpu.squares.first(max(self._reader.facts.cpus, default=0) + 1)
        squares = [float(of_cpus[row.get("cpus") or [row["cpu"]]].sum()) for row in rows]
        self._add(rows, squares, is_measured=False)

    def _add(self, rows: list[Row], squares: list[float], is_measured: bool) -> None:
        """Energy goes to threads and CPUs by their turns, not by samples."""
        for row in rows:
            without_error(row, "self")
        if is_measured or self._question.by_energy or not self._squares:
            return
        weights = np.array([row["self_pct"] or 0 for row in rows]) / 100 * self._profile.weight
        # Where some weight was measured, each row is taken to have its due part of that.
        sampled = weights * self._sampled / self._profile.weight
        own = np.array(squares, np.float64)
        if self._sampled < self._profile.weight * (1 - _ROUNDING):
            own = sampled / self._sampled * self._squares
        parts = Table(weight=weights, sampled=sampled, squares=own)
        for row, found in zip(rows, self.fields("self", parts), strict=True):
            row |= {} if row["self_pct"] is None else found | {"self_pct": row["self_pct"]}


def without_error(row: Row, name: str) -> None:
    row[f"{name}_low_pct"] = row[f"{name}_high_pct"] = None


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
