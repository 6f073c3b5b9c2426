"""`diff` of rotated captures, which are stretches of time and not runs.

Each side is merged, and its costs are for each second recorded. Nothing is trimmed, since a rare
slow minute is what such recordings are for. Noise is from the spread among a side's captures.
"""

from __future__ import annotations

import math
from statistics import NormalDist

from gatorpy.commands.diff.caveats import SIDES
from gatorpy.commands.diff.comparison import change_pct, cost_fields, to_pct, verdict_fields
from gatorpy.commands.diff.noise import FALSE_ALARMS, Verdict
from gatorpy.commands.diff.runs import FLOOR_PCT, GATE_ALARMS, judged_gate, student, verdict_of
from gatorpy.commands.report.merged import KINDS, Amount, Merged, unit_of
from gatorpy.errors import CaptureError
from gatorpy.model.rows import Heading, Json


class Stretches:
    def __init__(self, before: Merged, after: Merged, floor_pct: float | None) -> None:
        self._sides = before, after
        self._floor_pct = FLOOR_PCT if floor_pct is None else floor_pct
        weights = [
            side.first["weight"] if side.whole.weight else "no samples" for side in self._sides
        ]
        if weights[0] != weights[1] or not (before.samples and after.samples):
            raise CaptureError(f"can't compare {weights[0]} with {weights[1]}.")
        self._unit = unit_of(weights[0])
        self._scale = 1e-9 if self._unit == "seconds" else 1

    def result(self, fail_above_pct: float | None, warnings: list[str]) -> Json:
        wholes = [side.whole for side in self._sides]
        old, new = self._rates(wholes)
        margin = self._margin(wholes, FALSE_ALARMS / 2)
        verdict, gate = verdict_of(old, new, margin), None
        if fail_above_pct is not None:
            ends = math.log(new / old), self._margin(wholes, GATE_ALARMS)
            gate = judged_gate("the cost for each second", *ends, fail_above_pct)
        rows = [self._row(key) for key in self._sides[0].rows | self._sides[1].rows]

        def moved(row: Json) -> float:
            return float(abs(row["after"]["self_cost"] - row["before"]["self_cost"]))

        first = self._sides[0].first
        return {
            "by": first["by"],
            "filters": first["filters"],
            **{name: self._describe(n, (old, new)[n]) for n, name in enumerate(SIDES)},
            "per_second": True,
            "merged": True,
            "change_pct": change_pct(old, new),
            "elapsed_change_pct": None,
            "noise_pct": to_pct(margin),
            "verdict": verdict.value,
            "changed": verdict.is_change,
            "drift_pct": None,
            "floor_pct": self._floor_pct,
            "confidence_pct": 100 * (1 - FALSE_ALARMS),
            "gate": gate,
            "rows": sorted(rows, key=lambda row: (not row["changed"], -moved(row))),
            "warnings": warnings,
        }

    def _describe(self, place: int, cost: float) -> Json:
        side = self._sides[place]
        return {
            "runs": len(side.paths),
            "argv": (side.first["workload"] or {}).get("argv"),
            "scope": side.first["scope"],
            "duration_s": side.seconds.weight,
            "weight": side.first["weight"],
            "unit": self._unit,
            "samples": side.samples,
            "cost": cost,
        }

    def _row(self, key: object) -> Json:
        found = [side.rows.get(key) for side in self._sides]
        fields = next(filter(None, found)).fields
        row = {name: fields[name] for name in Heading.__annotations__ if name in fields}
        for name, one in zip(SIDES, found, strict=True):
            row[name] = {"samples": (one and one.fields["samples"]) or 0}
        # Code with no name is known by its address, which another build moves.
        is_unsure = "+0x" in fields.get("function", "") and None in found
        for kind in KINDS[: 1 + all(one is None or "total" in one.amounts for one in found)]:
            amounts = [(one and one.amounts.get(kind)) or Amount() for one in found]
            old, new = self._rates(amounts)
            shares = [a.weight / s.whole.weight for a, s in zip(amounts, self._sides, strict=True)]
            for name, cost, share in zip(SIDES, (old, new), shares, strict=True):
                row[name] |= cost_fields(kind, cost, round(100 * share, 4))
            amounts = [self._at_least_half_a_sample(n, one) for n, one in enumerate(amounts)]
            margin = self._margin(amounts, max(FALSE_ALARMS * min(1, sum(shares) / 2), 1e-9) / 2)
            verdict = verdict_of(*self._rates(amounts), margin)
            if verdict.is_change and not (old and new):
                verdict = Verdict.UNKNOWN if is_unsure else Verdict.NEW if new else Verdict.GONE
            noise_pct = to_pct(margin) if old and new else None
            row |= verdict_fields(kind, verdict, change_pct(old, new), noise_pct)
        return row

    def _rates(self, amounts: list[Amount]) -> tuple[float, float]:
        pairs = zip(amounts, self._sides, strict=True)
        old, new = (self._scale * one.weight / (side.seconds.weight or 1) for one, side in pairs)
        return old, new

    def _at_least_half_a_sample(self, place: int, amount: Amount) -> Amount:
        side = self._sides[place]
        return amount if amount.weight else Amount(side.whole.weight / side.samples / 2)

    def _margin(self, amounts: list[Amount], chance: float) -> float:
        """How far the logarithm of the ratio goes by that chance: by the captures' spread, or by
        sampling if that is more."""
        freedom = max(sum(len(side.paths) - 1 for side in self._sides), 2)
        by_spread, by_sampling = student(chance, freedom), -NormalDist().inv_cdf(chance)
        parts = [math.log1p(self._floor_pct / 100)]
        for amount, side in zip(amounts, self._sides, strict=True):
            count, seconds = len(side.paths), side.seconds
            rate = amount.weight / (seconds.weight or 1)
            squares = amount.squares - 2 * rate * amount.times_seconds + rate**2 * seconds.squares
            spread = squares * count / max(count - 1, 1) / amount.weight**2
            sampling = side.sample_squares / side.whole.weight / amount.weight
            parts.append(max(by_spread * max(spread, 0) ** 0.5, by_sampling * sampling**0.5))
        return math.hypot(*parts)
