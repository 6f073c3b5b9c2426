"""`diff` with several captures on a side, whose spread shows how far runs differ.

Captures are compared in pairs, for their rows. The costs of each row in every run are then judged
by Yuen's test, on their logarithms. A busy machine only ever slows a run, so it is the slowest runs
that are trimmed.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from gatorpy.analysis.query import Query
from gatorpy.arrays.table import Array
from gatorpy.commands.diff.caveats import SIDES
from gatorpy.commands.diff.comparison import (
    Comparison,
    change_pct,
    cost_fields,
    gate_outcome,
    to_pct,
    verdict_fields,
)
from gatorpy.commands.diff.noise import FALSE_ALARMS, Verdict
from gatorpy.model.rows import Heading, Json
from gatorpy.read.reader import Reader

FLOOR_PCT = 2.0  # one batch of runs can be this much slower than the next, all through
GATE_ALARMS = 0.025
_TRIMMED = 0.4
Opener = Callable[[], Reader]


def compare_runs(
    sides: Sequence[Sequence[Opener]],
    query: Query,
    floor_pct: float | None,
    fail_above_pct: float | None,
    gate: str,
) -> Json:
    """Returns what `Comparison.result` does. Costs are the means of the runs not trimmed."""
    counts = [len(side) for side in sides]
    if counts == [1, 1]:
        return Comparison(sides[0][0](), sides[1][0](), query, floor_pct).result(
            fail_above_pct, gate
        )
    pairs = [
        Comparison(sides[0][n % counts[0]](), sides[1][n % counts[1]](), query).result(0, gate)
        for n in range(max(counts))
    ]
    floor_pct = FLOOR_PCT if floor_pct is None else floor_pct
    runs = _Runs(pairs, counts, math.log1p(floor_pct / 100))
    if unlike := next((pair for pair in pairs if pair["change_pct"] is None), None):
        found = unlike
    else:
        found = pairs[0] | runs.whole() | {"rows": runs.rows(), "drift_pct": None}
    warnings = (text for pair in pairs for text in pair["warnings"] if "moved unevenly" not in text)
    for name, count in zip(SIDES, counts, strict=True):
        found[name]["runs"] = count
    return found | {
        "floor_pct": floor_pct,
        "gate": None if fail_above_pct is None else runs.gate(fail_above_pct, gate),
        "warnings": list({re.sub(r"[\d.]+%", "", text): text for text in warnings}.values()),
    }


class _Runs:
    def __init__(self, pairs: list[Json], counts: list[int], floor: float) -> None:
        self._pairs, self._counts, self._floor = pairs, counts, floor

    def whole(self) -> Json:
        costs, times = (self._values(self._pairs, key) for key in ("cost", "duration_s"))
        old, new = map(_centre, costs)
        margin = self._margin(costs, FALSE_ALARMS / 2)
        is_unknown = any(pair["verdict"] == Verdict.UNKNOWN.value for pair in self._pairs)
        verdict = Verdict.UNKNOWN if is_unknown else verdict_of(old, new, margin)
        has_times = all(pair["elapsed_change_pct"] is not None for pair in self._pairs)
        samples = self._values(self._pairs, "samples")
        return {
            **{
                name: self._pairs[0][name]
                | {"cost": _centre(costs[place]), "samples": int(samples[place].sum())}
                | {"duration_s": _centre(times[place]) or None}
                for place, name in enumerate(SIDES)
            },
            "change_pct": change_pct(old, new),
            "elapsed_change_pct": change_pct(*map(_centre, times)) if has_times else None,
            "noise_pct": to_pct(margin),
            "verdict": verdict.value,
            "changed": verdict.is_change,
        }

    def rows(self) -> list[Json]:
        by_heading: dict[tuple[object, ...], list[Json | None]] = {}
        for number, pair in enumerate(self._pairs):
            for row in pair["rows"]:
                heading = tuple(row.get(key) for key in Heading.__annotations__)
                by_heading.setdefault(heading, [None] * len(self._pairs))[number] = row
        wholes = self._values(self._pairs, "cost")
        samples = self._values(self._pairs, "samples")
        grain = max(float(w.sum() / s.sum()) for w, s in zip(wholes, samples, strict=True))
        rows = [self._row(found, wholes, grain) for found in by_heading.values()]

        def moved(row: Json) -> float:
            return float(abs(row["after"]["self_cost"] - row["before"]["self_cost"]))

        return sorted(rows, key=lambda row: (not row["changed"], -moved(row)))

    def gate(self, limit_pct: float, gate: str) -> Json:
        """Whatever keeps one pair from being judged, other than noise, holds for them all."""
        for pair in self._pairs:
            if pair["gate"]["result"] == "unknown" and "too few" not in pair["gate"]["reason"]:
                return gate_outcome(limit_pct, "unknown", pair["gate"]["reason"])
        values = self._values(self._pairs, "cost" if gate == "cost" else "duration_s")
        change = math.log(_centre(values[1]) / _centre(values[0]))
        what = "the total cost" if gate == "cost" else "the elapsed time"
        return judged_gate(what, change, self._margin(values, GATE_ALARMS), limit_pct)

    def _row(self, found: list[Json | None], wholes: list[Array], grain: float) -> Json:
        first = next(filter(None, found))
        row: Json = first | {name: {} for name in SIDES}
        for place, samples in enumerate(self._values(found, "samples")):
            row[SIDES[place]]["samples"] = int(samples.sum())
            sides = [one[SIDES[place]] for one in found[: self._counts[place]] if one]
            row[SIDES[place]] |= _mean_counts(sides, self._counts[place])
        for kind, prefix in (("self", ""), ("total", "total_")):
            if first["before"].get(f"{kind}_cost") is None:
                for name in SIDES if f"{kind}_cost" in first["before"] else ():
                    row[name] |= cost_fields(kind, None, None)
                continue
            costs = self._values(found, f"{kind}_cost")
            old, new = map(_centre, costs)
            shares = [float(c.sum() / w.sum()) for c, w in zip(costs, wholes, strict=True)]
            for name, cost, share in zip(SIDES, (old, new), shares, strict=True):
                row[name] |= cost_fields(kind, cost, round(100 * share, 4))
            # Each row gets a part of the chance of a false alarm, by its share. A few runs can
            # happen to agree, so a row never varies by less than its samples would.
            chance = max(FALSE_ALARMS * min(1, sum(shares) / 2), 1e-9) / 2
            least = math.sqrt(grain / max(min(old, new), grain / 2))
            margin = self._margin([c.clip(min=grain / 2) for c in costs], chance, least)
            verdicts = {one[f"{prefix}verdict"] for one in filter(None, found)}
            verdict = verdict_of(max(old, grain / 2), max(new, grain / 2), margin)
            if verdict.is_change and not (old and new):
                verdict = Verdict.NEW if new else Verdict.GONE
            if Verdict.UNKNOWN.value in verdicts:
                row |= verdict_fields(kind, Verdict.UNKNOWN)
            else:
                noise_pct = to_pct(margin) if old and new else None
                row |= verdict_fields(kind, verdict, change_pct(old, new), noise_pct)
        return row

    def _values(self, found: Sequence[Json | None], key: str) -> list[Array]:
        """Returns a field of each run on each side. Runs that were used twice count once."""
        return [
            np.array([(one and one[name][key]) or 0 for one in found[:count]], np.float64)
            for name, count in zip(SIDES, self._counts, strict=True)
        ]

    def _margin(self, values: list[Array], chance: float, least_spread: float = 0) -> float:
        """How far the logarithm of the ratio goes by that chance. The sides are taken to spread
        alike, so one of them may be a single run."""
        squares, freedom, weight = 0.0, 0, 0.0
        for side in values:
            kept = np.log(_kept(side))
            winsorized = np.append(kept, [kept[-1]] * (len(side) - len(kept)))
            squares += float(((winsorized - winsorized.mean()) ** 2).sum())
            freedom, weight = freedom + len(kept) - 1, weight + 1 / len(kept)
        spread = max(math.sqrt(squares / freedom), least_spread)
        return math.hypot(student(chance, freedom) * spread * math.sqrt(weight), self._floor)


def judged_gate(what: str, change: float, margin: float, limit_pct: float) -> Json:
    """`change` and `margin` are logarithms."""
    ends, limit = (change - margin, change + margin), math.log1p(limit_pct / 100)
    said = f"{what} changed by {to_pct(change):+.1f}%"
    if ends[0] > limit:
        result, reason = "fail", f"{said}, which is above {limit_pct:g}% beyond noise"
    elif ends[1] <= limit:
        result, reason = "pass", f"{said}, which is not above {limit_pct:g}%"
    else:
        result, reason = "close", f"{said}, but noise could hide up to {to_pct(ends[1]):+.1f}%"
    return gate_outcome(limit_pct, result, reason, ends)


def _kept(values: Array) -> Array:
    """Three or more are kept."""
    return np.sort(values)[: max(3, len(values) - int(_TRIMMED * len(values)))]


def _centre(values: Array) -> float:
    return float(_kept(values).mean())


def verdict_of(old: float, new: float, margin: float) -> Verdict:
    if abs(math.log(new / old)) <= margin:
        return Verdict.NOISE
    return Verdict.MORE if new > old else Verdict.LESS


def student(chance: float, freedom: int) -> float:
    """The value that Student's t exceeds by that chance, by inverting Wallace's approximation."""
    sigmas = -NormalDist().inv_cdf(chance) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(sigmas**2 / freedom))


def _mean_counts(sides: list[Json], runs: int) -> Json:
    """A metric is the mean of the runs that had enough samples for it."""
    if not (sides := [side for side in sides if "counts" in side]):
        return {}
    counts: dict[str, list[int]] = defaultdict(list)
    metrics: dict[str, list[float]] = defaultdict(list)
    for side in sides:
        for values, key in ((counts, "counts"), (metrics, "metrics")):
            for name, value in side[key].items():
                values[name] += [] if value is None else [value]
    means = {name: round(sum(some) / len(some), 4) for name, some in metrics.items()}
    return {
        "counts": {
            name: round(sum(some) / runs) if some else None for name, some in counts.items()
        },
        "ipc": means.get("ipc"),
        "metrics": means,
        "blurred": any(side["blurred"] for side in sides) if means else None,
    }
