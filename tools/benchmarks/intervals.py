"""How often a share's 95% interval holds the truth, for tight loops."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator

from .bench import Bench
from .figures import Figure
from .recording_sides import OURS

_LOOPS_A_RUN, _TRUE_PCT = 40, 75


def tight_loops(bench: Bench) -> Iterator[Figure]:
    """a share of 75% in loops of random but constant lengths, which can keep step with a sampler"""
    loops, dice = bench.build("loops", "-fno-optimize-sibling-calls"), random.Random(1)
    held, errors = [], []
    for _ in range(_LOOPS_A_RUN * bench.runs):
        bench.gatorpy("record", "-o", OURS, "--", loops, dice.randrange(10_000, 100_000))
        rows = json.loads(bench.gatorpy("report", OURS, "--by", "function", "--json"))["rows"]
        [heavy] = [row for row in rows if row["function"] == "heavy"]
        held.append(heavy["total_low_pct"] <= _TRUE_PCT <= heavy["total_high_pct"])
        errors.append(abs(heavy["total_pct"] - _TRUE_PCT))
    yield Figure(f"held, of {len(held)} intervals", "%", [100 * sum(held) / len(held)], at_least=92)
    yield Figure("error", "pts", errors)
