"""`diff`, as the JSON value that its `--json` prints."""

from __future__ import annotations

import math
from functools import partial
from typing import cast

import numpy as np

from gatorpy.analysis.query import FLOOR_PCT, Query
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array
from gatorpy.commands.diff.builds import is_kernel
from gatorpy.commands.diff.caveats import (
    SIDES,
    Caveats,
    duration_s,
    has_callers,
    ran_to_its_end,
    scope,
)
from gatorpy.commands.diff.costs import Costs
from gatorpy.commands.diff.matching import Stacks, match, named_stacks
from gatorpy.commands.diff.noise import FALSE_ALARMS, Judgement, Noise, Side, Verdict, pace_limit
from gatorpy.commands.diff.over_time import course
from gatorpy.model.rows import DiffRow, Json, RowCost
from gatorpy.read.reader import Reader

_VAGUE_PCT = 10.0  # a gate whose total is known no better than this, or its limit, has not passed
_START_AND_END_S = 0.005  # by which the recorder's own moments around a workload can differ
_ONE_PAIR = (
    "but one pair of runs can't tell that from the machine's pace. Compare runs from record"
    " --repeat 5, or lower or raise --noise to what you have measured"
)


class Comparison:
    """Reads both captures to their ends."""

    def __init__(
        self, before: Reader, after: Reader, query: Query, floor_pct: float | None = None
    ) -> None:
        """`floor_pct` is how far two runs differ, if the user has said."""
        self._query, self._floor_pct = query, FLOOR_PCT if floor_pct is None else floor_pct
        self._is_floor_given = floor_pct is not None
        for reader in (before, after):
            reader.lookup.has_plain_aliases = before.meta.is_from_perf != after.meta.is_from_perf
        self._costs = costs = [Costs(Weighing(reader, query)) for reader in (before, after)]
        self._caveats = caveats = Caveats(*costs)
        self._keys = [side.keys() for side in costs]
        self._matching = match(costs, self._keys)
        self._count = len(self._matching.headings)
        self._scales = [
            (1e-9 if side.weighing.unit == "nanoseconds" else 1)
            / ((duration_s(side) or 1) if caveats.per_second else 1)
            for side in costs
        ]
        self._own = [self._side(place, with_callees=False) for place in (0, 1)]
        self._totals: list[Side] | None = None
        if all(map(has_callers, costs)):
            self._totals = [self._side(place, with_callees=True) for place in (0, 1)]
        self._noise: Noise | None = None
        if not caveats.unlike:
            slices = (
                side.over_time(keys.key, rows, self._count)
                for side, keys, rows in zip(costs, self._keys, self._matching.rows, strict=True)
            )
            self._course = course(*slices)
            binaries = (heading.get("binary", "") for heading in self._matching.headings)
            in_kernel = np.array(list(map(is_kernel, binaries)), bool)
            is_pace_known = self._is_floor_given or not _follows_pace(costs[0])
            before_side, after_side = self._own
            self._noise = Noise(
                before_side, after_side, self._course, self._floor_pct, in_kernel, is_pace_known
            )

    def result(self, fail_above_pct: float | None = None, gate: str = "cost") -> Json:
        noise, (before, after) = self._noise, self._own
        verdict, margin, _ = noise.of_whole() if noise else (Verdict.UNKNOWN, None, None)
        drift = noise.drift() if noise else None
        judge = self._gate if gate == "cost" else self._gate_elapsed
        return {
            "by": self._query.by,
            "filters": self._costs[0].reader.selection.filters.typed(),
            **{name: self._describe(place) for place, name in enumerate(SIDES)},
            "per_second": self._caveats.per_second,
            "change_pct": change_pct(before.cost, after.cost) if noise else None,
            "elapsed_change_pct": change_pct(*self._elapsed_s()),
            "noise_pct": _noise_pct(margin, before.cost, after.cost),
            "verdict": verdict.value,
            "changed": verdict.is_change,
            "drift_pct": to_pct(drift),
            "floor_pct": self._floor_pct,
            "confidence_pct": 100 * (1 - FALSE_ALARMS),
            "gate": None if fail_above_pct is None else judge(fail_above_pct),
            "rows": self._rows(),
            "warnings": self._warnings(),
        }

    def stacks(self) -> tuple[Stacks, Stacks, str]:
        """Returns both sides' stacks and their unit, for a flame graph. If costs can't be compared,
        they are shares."""
        found, scales, unit = named_stacks(self._costs), self._scales, self._unit(1)
        if self._caveats.unlike:
            scales, unit = [100 / (side.weight or 1) for side in self._costs], "percent"
        before, after = (
            {names: weight * scale for names, weight in stacks.items()}
            for stacks, scale in zip(found, scales, strict=True)
        )
        return before, after, unit

    def _sum(self, place: int, amounts: Array, with_callees: bool) -> Array:
        """Adds up amounts by key into amounts by row."""
        if with_callees and self._matching.paths:
            paths = self._matching.paths[place]
            once = paths.outermost()
            return np.bincount(paths.steps[once], amounts[paths.owners[once]], self._count)
        return np.bincount(self._matching.rows[place], amounts, self._count)

    def _side(self, place: int, with_callees: bool) -> Side:
        costs, keys, scale = self._costs[place], self._keys[place], self._scales[place]
        return Side(
            self._sum(place, keys.weight, with_callees) * scale,
            self._sum(place, keys.squares, with_callees) * scale**2,
            costs.weight * scale,
            costs.squares * scale**2,
            costs.variance * scale**2,
            self._caveats.missing[place] * scale,
        )

    def _judge_totals(self) -> Judgement | None:
        if not (self._noise and self._totals) or self._caveats.unlike_stacks:
            return None
        # A total is as unsteady as the rows that it is made of.
        own = self._course.unsteadiness
        weighted = sum(
            self._sum(n, self._keys[n].weight * own[rows], True) * self._scales[n]
            for n, rows in enumerate(self._matching.rows)
        )
        before, after = self._totals
        both = before.costs + after.costs
        return self._noise.of_totals(before, after, weighted / np.where(both > 0, both, 1))

    def _rows(self) -> list[DiffRow]:
        rows = [one | {"before": {}, "after": {}} for one in self._matching.headings]
        for place, name in enumerate(SIDES):
            samples = self._sum(place, self._keys[place].samples, False).tolist()
            for row, count in zip(rows, samples, strict=True):
                row[name]["samples"] = int(count)
            if sums := self._costs[place].counts:
                stacks, numbers = self._keys[place].key, self._matching.rows[place]
                counts = sums.rows(stacks, numbers, self._count, self._query.by == "line")
                for row, own_counts in zip(rows, counts, strict=True):
                    row[name] |= cast(RowCost, own_counts)
        self._fill(rows, "self", self._own, self._noise.rows if self._noise else None)
        if self._matching.paths:
            self._fill(rows, "total", self._totals, self._judge_totals())

        def moved(sides: list[Side]) -> list[float]:
            old, new = (s.costs if self._noise else s.costs / (s.cost or 1) for s in sides)
            return list((np.abs(new - old) / (old.sum() + new.sum() or 1)).round(9).tolist())

        own, totals = moved(self._own), moved(self._totals or self._own)
        is_seen = sum(side.costs for side in (*self._own, *(self._totals or ()))) > 0
        order = sorted(
            np.flatnonzero(is_seen).tolist(),
            key=lambda n: (not rows[n]["changed"], -own[n], -totals[n], str(rows[n])),
        )
        return [rows[number] for number in order]

    def _fill(
        self, rows: list[DiffRow], kind: str, sides: list[Side] | None, judged: Judgement | None
    ) -> None:
        nothing = [None] * len(rows)
        for place, name in enumerate(SIDES):
            side = sides[place] if sides and sides[place].cost else None
            costs = side.costs.tolist() if side else nothing
            shares = (100 * side.costs / side.cost).round(4).tolist() if side else nothing
            for row, cost, share in zip(rows, costs, shares, strict=True):
                row[name] |= cost_fields(kind, cost, share)
        margins = judged.margins.tolist() if judged else nothing
        for number, (row, margin) in enumerate(zip(rows, margins, strict=True)):
            is_judged = judged and number not in self._matching.unsure
            verdict = judged.verdicts[number] if judged and is_judged else Verdict.UNKNOWN
            old, new = (
                row[name]["self_cost" if kind == "self" else "total_cost"] for name in SIDES
            )
            figures = (change_pct(old, new), _noise_pct(margin, old, new)) if is_judged else ()
            row |= verdict_fields(kind, verdict, *figures)

    def _describe(self, place: int) -> Json:
        side = self._costs[place]
        workload = side.reader.meta.workload
        return {
            "runs": 1,
            "argv": workload.argv if workload else None,
            "scope": scope(side).value,
            "duration_s": duration_s(side),
            "weight": side.weighing.name,
            "unit": self._unit(place),
            "samples": side.samples,
            "cost": self._own[place].cost or None,
        }

    def _unit(self, place: int) -> str:
        return self._costs[place].weighing.unit.removeprefix("nano")

    def _elapsed_s(self) -> tuple[float | None, float | None]:
        """A recording that was stopped or cut short did not time its workload."""
        old, new = (duration_s(side) if ran_to_its_end(side) else None for side in self._costs)
        return old, new

    def _gate_elapsed(self, limit_pct: float) -> Json:
        outcome, (old, new) = partial(gate_outcome, limit_pct), self._elapsed_s()
        if not (old and new):
            return outcome("unknown", "a recording did not last until its workload ended")
        margin = pace_limit(self._floor_pct)
        margin = math.log1p(self._floor_pct / 100) if self._is_floor_given else margin
        margin = math.hypot(margin, _START_AND_END_S / min(old, new))
        # Either run could have been quicker by all that was stolen from it.
        least_old, least_new = (
            time_s * max(1 - share, 0.01)
            for time_s, share in zip((old, new), self._caveats.stolen, strict=True)
        )
        ends = math.log(least_new / old) - margin, math.log(new / least_old) + margin
        change, limit = f"the elapsed time changed by {change_pct(old, new):+.1f}%", limit_pct / 100
        if ends[0] > math.log1p(limit):
            return outcome("fail", f"{change}, which is above {limit_pct:g}% beyond noise", ends)
        if doubt := self._caveats.doubt():
            return outcome("unknown", doubt, ends)
        if ends[1] <= math.log1p(limit):
            return outcome("pass", f"{change}, which is not above {limit_pct:g}%", ends)
        return outcome("close", f"{change}, {_ONE_PAIR}", ends)

    def _gate(self, limit_pct: float) -> Json:
        outcome = partial(gate_outcome, limit_pct)
        caveats, (before, after) = self._caveats, self._own
        if not self._noise:
            return outcome("unknown", str(caveats.unlike))
        verdict, margin, sampling = self._noise.of_whole()
        least = math.log(after.cost) - math.log(before.cost + before.missing)
        most = math.log(after.cost + after.missing) - math.log(before.cost)
        ends, limit = (least - margin, most + margin), math.log1p(limit_pct / 100)
        change = f"the total cost changed by {change_pct(before.cost, after.cost):+.1f}%"
        if ends[0] - self._noise.possible_pace() <= limit < ends[0]:
            return outcome("close", f"{change}, {_ONE_PAIR}", ends)
        if ends[0] > limit:
            reason = f"{change}, which is above {limit_pct:g}% beyond noise"
            hint = "; no row stands out, so if the machine's pace varies, raise --noise"
            return outcome("fail", reason + hint * (verdict is Verdict.DRIFT), ends)
        if doubt := caveats.doubt():
            return outcome("unknown", doubt, ends)
        if ends[1] <= limit:
            return outcome("pass", f"{change}, which is not above {limit_pct:g}%", ends)
        vague = max(limit, math.log1p(_VAGUE_PCT / 100))
        if sampling > vague and math.isfinite(most - least):
            return outcome("unknown", "there are too few samples; record longer, or raise -F", ends)
        if sampling + most - least > vague:
            gaps = (f"{name}: {gap}" for name, gap in zip(SIDES, caveats.gaps, strict=True) if gap)
            return outcome("unknown", f"too much may be missing ({'; '.join(gaps)})", ends)
        return outcome(
            "close", f"{change}, but noise could hide up to {to_pct(ends[1]):+.1f}%", ends
        )

    def _warnings(self) -> list[str]:
        old, new = (side.weighing.warnings() for side in self._costs)
        found = [f"{'both' if text in new else 'before'}: {text}" for text in old]
        found += [f"after: {text}" for text in new if text not in old]
        found += self._caveats.warnings() + self._matching.warnings
        if self._noise and self._noise.unsteadiness > max(self._noise.floor, 0.01):
            found.append(
                "shares moved unevenly within the captures, so the machine may be noisier than"
                " is allowed for. To see, compare runs from record --repeat 5."
            )
        return found


def cost_fields(kind: str, cost: float | None, pct: float | None) -> RowCost:
    if kind == "self":
        return {"self_cost": cost, "self_pct": pct}
    return {"total_cost": cost, "total_pct": pct}


def verdict_fields(
    kind: str, verdict: Verdict, change: float | None = None, noise: float | None = None
) -> DiffRow:
    found: Json = {"change_pct": change, "noise_pct": noise}
    found |= {"verdict": verdict.value, "changed": verdict.is_change}
    return cast(DiffRow, found if kind == "self" else {f"total_{k}": v for k, v in found.items()})


def gate_outcome(
    limit_pct: float, result: str, reason: str, ends: tuple[float, ...] = (math.inf,) * 2
) -> Json:
    low, high = (to_pct(end) if math.isfinite(end) else None for end in ends)
    bounds = {"low_pct": low, "high_pct": high}
    return {"limit_pct": limit_pct, "result": result, **bounds, "reason": reason}


def _follows_pace(side: Costs) -> bool:
    """Time, energy and cycles vary with the machine's state. A count of instructions doesn't."""
    return side.weighing.unit != "count" or "cycles" in side.weighing.name.lower()


def change_pct(before: float | None, after: float | None) -> float | None:
    return round(100 * (after / before - 1), 2) if before and after is not None else None


def _noise_pct(margin: float | None, before: float | None, after: float | None) -> float | None:
    """Returns the noise in the direction of the change: what doubles one way halves the other."""
    if margin is None or not (before and after):
        return None
    return abs(to_pct(math.copysign(margin, after - before)) or 0)


def to_pct(logarithm: float | None) -> float | None:
    return None if logarithm is None else round(100 * math.expm1(min(logarithm, 20)), 2)
