"""Tells a change from noise. Changes are logarithms of ratios, so that up and down are alike.

Four things can move a cost when the code has not changed: which instants were sampled; the pace of
the machine, which moves all rows together; what a row's own share does within each capture; and
the floor, for whatever two captures can't show.
"""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Enum
from statistics import NormalDist

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.commands.diff.over_time import Course
from gatorpy.frozen import frozen

FALSE_ALARMS = 0.01  # the chance that sampling gets any row flagged, among however many
_FLOORS_OF_DRIFT = 5  # a greater change in all rows is taken to be the program's
_PACE_IN_FLOORS = 2 / 3  # the standard deviation of the pace, until other rows tell of it
_INTERRUPTS_IN_FLOORS = 0.4  # of the whole cost
_MUCH_MISSING = 0.1
_STEADY_SIGMAS = 3
_WITNESS_SAMPLES = 50
_TINY = 1e-300


class Verdict(Enum):
    MORE = "more"
    LESS = "less"
    NEW = "new"
    GONE = "gone"
    SHARE_UP = "share up"  # against rows that moved together; its own cost is within noise
    SHARE_DOWN = "share down"
    DRIFT = "drift"  # it moved, but no more than the others
    NOISE = "noise"
    UNKNOWN = "unknown"

    @property
    def is_change(self) -> bool:
        return self in (*_UP, *_DOWN)


_UP = (Verdict.MORE, Verdict.NEW, Verdict.SHARE_UP)
_DOWN = (Verdict.LESS, Verdict.GONE, Verdict.SHARE_DOWN)


@frozen
class Side:
    """The rows of one capture, and its whole."""

    costs: Array
    row_squares: Array  # of the weights of each row's samples
    cost: float
    squares: float
    variance: float  # of `cost`
    missing: float = 0.0  # the most that can have gone unrecorded, which may be infinite

    @property
    def grain(self) -> float:
        """What a sample weighs, or 1 where there are none."""
        return self.squares / self.cost if self.squares else 1.0

    @property
    def grains(self) -> Array:
        """The same for each row. Light samples, such as a sampler's first, earn no more trust."""
        return np.asarray((self.row_squares / self.costs.clip(min=_TINY)).clip(min=self.grain))

    def whole(self) -> Side:
        return replace(self, costs=np.array([self.cost]), row_squares=np.array([self.squares]))


@frozen
class Judgement:
    verdicts: list[Verdict]
    margins: Array  # how far a row must move from the drift to be flagged


class Noise:
    """Judges `before` and `after`, whose rows are alike and don't overlap."""

    def __init__(
        self,
        before: Side,
        after: Side,
        course: Course,
        floor_pct: float,
        in_kernel: Array | bool = False,
        is_pace_known: bool = True,
    ) -> None:
        """Unless the pace is known, a change that it could explain needs rows that stood still."""
        self._is_pace_known = is_pace_known
        self._before, self._after = before, after
        # Interrupts are charged to whatever they interrupt, and come from the rest of the machine.
        self._foreign = in_kernel * _INTERRUPTS_IN_FLOORS * floor_pct / 100 * before.cost
        self.floor = math.log1p(floor_pct / 100)
        self._limit = pace_limit(floor_pct)
        self._course = course
        self._is_whole = not (before.missing or after.missing)
        self._witnesses = self._steady_rows()
        self.rows = self._judge(before, after, course)
        self._witnesses &= np.array([not one.is_change for one in self.rows.verdicts], bool)

    @property
    def unsteadiness(self) -> float:
        """Returns how much the total varied during the captures."""
        shares = (_shares(self._before) + _shares(self._after)) / 2
        return float(
            np.sqrt(((shares * self._course.unsteadiness.clip(max=self._limit)) ** 2).sum())
        )

    def drift(self) -> float | None:
        """What the rows that did not change have in common, if they are enough to tell."""
        if self._strong_witnesses().sum() < 2:
            return None
        before, after = (side.costs[self._witnesses].sum() for side in (self._before, self._after))
        return math.log(after / before)

    def possible_pace(self) -> float:
        """How much of a rise in the whole may be the machine's, beyond the floor."""
        if self._is_pace_known:
            return 0
        if (drift := self.drift()) is not None:
            return min(max(drift, 0), self._limit - self.floor)
        has_risen_alone = any(verdict in _UP for verdict in self.rows.verdicts)
        return 0 if has_risen_alone else self._limit - self.floor

    def of_totals(self, before: Side, after: Side, unsteadiness: Array) -> Judgement:
        """Judges the same rows with their callees included."""
        return self._judge(before, after, Course(unsteadiness, np.ones(len(unsteadiness))))

    def of_whole(self) -> tuple[Verdict, float, float]:
        """Returns the total's verdict, its margin, and the part of that which is sampling error."""
        before, after = self._before, self._after
        variance = sum(side.variance / side.cost**2 for side in (before, after))
        sampling = -NormalDist().inv_cdf(FALSE_ALARMS / 2) * math.sqrt(variance)
        margin = math.hypot(sampling, self.floor, self.unsteadiness)
        low, high = (float(end[0]) for end in _ends(before.whole(), after.whole()))
        if max(low, -high) <= margin:
            return Verdict.UNKNOWN if high - low > margin else Verdict.NOISE, margin, sampling
        # The rows must bear it out, or else it may be no more than the machine's pace.
        kinds = _UP if low > 0 else _DOWN
        is_borne_out = max(low, -high) > self._limit or any(v in kinds for v in self.rows.verdicts)
        return kinds[0] if is_borne_out else Verdict.DRIFT, margin, sampling

    def _judge(self, before: Side, after: Side, course: Course) -> Judgement:
        loose = _variances(before, after) * course.scatter
        # Where the whole is known well, so is a row that is most of it.
        shares = (_shares(before) + _shares(after)) / 2
        exactness = max(side.variance / (side.squares or 1) for side in (before, after))
        tight = loose * (1 - shares * (1 - exactness)).clip(min=0)
        # Each row gets a part of the chance of a false alarm, by its share. A thousand rows of
        # one sample then take little from the few that matter.
        sigmas = _sigmas(FALSE_ALARMS * shares / max(float(shares.sum()), _TINY))
        drift, trust, doubt = self._drift_of_others()
        unsteadiness = course.unsteadiness.clip(max=self._limit)
        foreign = self._foreign / _logarithmic_means(before, after)
        alone = np.sqrt(sigmas**2 * tight + self.floor**2 + unsteadiness**2 + foreign**2)
        margins = np.sqrt(alone**2 + sigmas**2 * (doubt + trust * (loose - tight)))
        low, high = _ends(before, after)
        rose, fell = low - drift > margins, drift - high > margins
        strong = self._strong_witnesses()
        has_witnesses = (strong.sum() - strong >= 2) & self._is_whole
        # With no other row to go by, any change that the pace can make may be the pace's.
        is_alone = (strong.sum() - strong == 0) & (shares > 0.5) & (not self._is_pace_known)
        is_pace = is_alone & (np.maximum(low, -high) <= self._limit)
        rose, fell = rose & ~is_pace, fell & ~is_pace
        lacks_much = any(side.missing > _MUCH_MISSING * side.cost for side in (before, after))
        cases = {
            Verdict.NEW: rose & (low > alone) & (before.costs == 0),
            Verdict.GONE: fell & (-high > alone) & (after.costs == 0),
            Verdict.MORE: rose & (low > alone),
            Verdict.LESS: fell & (-high > alone),
            Verdict.SHARE_UP: rose & has_witnesses,
            Verdict.SHARE_DOWN: fell & has_witnesses,
            Verdict.DRIFT: np.maximum(low, -high) > alone,
            Verdict.UNKNOWN: (high - low > margins) | lacks_much,
            Verdict.NOISE: np.ones(len(low), bool),
        }
        cases[Verdict.DRIFT] &= is_pace | (np.abs(drift) > self.floor / 2)
        verdicts = list(cases)
        firsts = np.argmax(list(cases.values()), axis=0).tolist()
        return Judgement([verdicts[first] for first in firsts], margins)

    def _steady_rows(self) -> Array:
        """Selects the rows that moved as most did. Without a clear majority, those that did not
        move."""
        before, after = self._before, self._after
        is_shared: Array = (before.costs > 0) & (after.costs > 0)
        if not is_shared.any() or math.inf in (before.missing, after.missing):
            return np.zeros(len(is_shared), bool)
        changes, variances = _changes(before, after), _variances(before, after)
        # By precision, one hot function would outvote all the others.
        votes = np.where(is_shared, 1 / np.sqrt(variances), 0)
        votes = np.minimum(votes, votes**2 / math.sqrt(_WITNESS_SAMPLES / 2))
        order = np.argsort(changes)
        middle = np.searchsorted(np.cumsum(votes[order]), np.array([0.4, 0.6]) * votes.sum())
        centre = np.clip(0, *changes[order[middle]])
        reach = np.sqrt(_STEADY_SIGMAS**2 * variances * self._course.scatter + self.floor**2)
        return np.asarray(is_shared & (np.abs(changes - centre) <= reach))

    def _strong_witnesses(self) -> Array:
        fewest = np.minimum(*(side.costs / side.grains for side in (self._before, self._after)))
        return np.asarray(self._witnesses & (fewest >= _WITNESS_SAMPLES))

    def _drift_of_others(self) -> tuple[Array, Array, Array]:
        """Returns, for each row: the drift of the other steady rows, shrunk towards 0 if they are
        few; the trust in that; and the variance that is left."""
        costs, variance = [], np.zeros(len(self._witnesses))
        for side in (self._before, self._after):
            own = side.costs * self._witnesses
            squares = own * side.grains * self._course.scatter
            costs.append((own.sum() - own).clip(min=side.grain / 100))
            variance += (squares.sum() - squares).clip(min=side.grain**2) / costs[-1] ** 2
        seen = np.log(costs[1] / costs[0])
        # A few samples can show any drift by chance, which must not hide a hot row's change.
        shown = (seen**2 - 2 * variance) * (variance < (self._limit / _STEADY_SIGMAS) ** 2)
        likely = shown.clip((_PACE_IN_FLOORS * self.floor) ** 2, self._limit**2)
        trust = likely / (likely + variance)
        return (trust * seen).clip(-self._limit, self._limit), trust, trust * variance


def pace_limit(floor_pct: float) -> float:
    """The most that the machine's pace is taken to differ between two runs."""
    return math.log1p(_FLOORS_OF_DRIFT * floor_pct / 100)


def _shares(side: Side) -> Array:
    return np.asarray(side.costs / side.cost)


def _changes(before: Side, after: Side, more_before: float = 0, more_after: float = 0) -> Array:
    """A row that one side lacks is given half of the lighter sample there."""
    least = np.minimum(before.grains, after.grains) / 2
    old, new = (
        np.log(np.where(side.costs + more > 0, side.costs + more, np.minimum(least, other / 2)))
        for side, more, other in (
            (before, more_before, after.costs.clip(min=_TINY)),
            (after, more_after, before.costs.clip(min=_TINY)),
        )
    )
    return np.asarray(new - old)


def _logarithmic_means(before: Side, after: Side) -> Array:
    """What a row's change must be multiplied by to give the difference of its costs."""
    changes = _changes(before, after)
    is_flat = np.abs(changes) < 1e-9
    means = np.where(is_flat, before.costs, after.costs - before.costs) / np.where(
        is_flat, 1, changes
    )
    return np.asarray(np.maximum(means, before.grain * 1e-9))


def _ends(before: Side, after: Side) -> tuple[Array, Array]:
    """The least and the most that each row can have changed, given what is missing."""
    return _changes(before, after, before.missing, 0), _changes(before, after, 0, after.missing)


def _variances(before: Side, after: Side) -> Array:
    """Returns the variance of each change, for independent samples. With few samples a change is
    far from normal, so this is the variance that gives the sigmas of a likelihood-ratio test."""
    old, new = before.costs / before.grains, after.costs / after.grains
    both = (old + new).clip(min=_TINY)
    due = both * before.grains / (before.grains + after.grains)  # to `after`, with no change
    nearer = new - (new - due).clip(-0.5, 0.5)
    squared_sigmas = 2 * sum(
        seen * np.log(seen.clip(min=_TINY) / expected.clip(min=_TINY))
        for seen, expected in ((nearer, due), (both - nearer, both - due))
    )
    plain = 1 / due.clip(min=1e-9) + 1 / (both - due).clip(min=1e-9)
    tested = _changes(before, after) ** 2 / np.maximum(squared_sigmas, 1)
    return np.asarray(np.maximum(plain, tested))


def _sigmas(chances: Array) -> Array:
    """How far out, on either side, a normal variable lies with each chance."""
    known = np.geomspace(1e-15, 1, 61)
    sigmas = [-NormalDist().inv_cdf(chance / 2) for chance in known]
    return np.asarray(np.interp(np.log(chances.clip(min=_TINY)), np.log(known), sigmas))
