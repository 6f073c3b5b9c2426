"""The statistics alone, on simulated runs whose true costs are known."""

import math

import numpy as np
import pytest

from gatorpy.commands.diff.noise import Noise, Side, Verdict
from gatorpy.commands.diff.over_time import course

pytestmark = pytest.mark.slow
SLICES = 24
LONG_TAIL = 1 / np.arange(1, 301) / sum(1 / np.arange(1, 301))
FOUR = np.full(4, 0.25)


def run(random, costs, grain=1, wander=0):
    """Samples fall independently, which is the worst that a sampler does."""
    pace = np.exp(wander * random.standard_normal((3, len(costs)))).repeat(SLICES // 3, axis=0)
    slices = random.poisson(costs * pace / grain / SLICES)
    counts = slices.sum(axis=0).astype(float)
    squares = counts * grain**2
    whole = counts.sum() * grain, squares.sum(), squares.sum()
    return Side(counts * grain, squares, *whole), slices


def judge(before, after, floor_pct=5):
    return Noise(before[0], after[0], course(before[1], after[1]), floor_pct)


def rate(trials, trial):
    random = np.random.default_rng(9)
    return sum(bool(trial(random)) for _ in range(trials)) / trials


def any_change(noise):
    return any(verdict.is_change for verdict in noise.rows.verdicts)


@pytest.mark.parametrize(
    ("shares", "samples", "grain"),
    [(LONG_TAIL, 3000, 1), (LONG_TAIL, 20_000, 10), (FOUR, 40, 1), (FOUR, 4000, 1)],
    ids=["300 rows", "a tenth of the rate", "few samples", "many samples"],
)
def test_sampling_alone_rarely_gets_any_row_flagged_even_with_no_floor(shares, samples, grain):
    def trial(random):
        before, after = (run(random, shares * samples, one) for one in (1, grain))
        return any_change(judge(before, after, floor_pct=0))

    assert rate(400, trial) <= 0.02  # 1% is promised, and 8 in 400 is within chance of that


def test_a_machine_whose_pace_differs_by_a_tenth_rarely_gets_a_row_flagged():
    def trial(random):
        costs, pace = LONG_TAIL * 20_000, math.exp(random.choice((-0.1, 0.1)))
        noise = judge(run(random, costs), run(random, costs * pace))
        return any_change(noise) or noise.of_whole()[0].is_change

    assert rate(300, trial) <= 0.02


def test_a_fifth_more_in_one_row_is_found_whichever_way_the_pace_went():
    def trial(random):
        costs, pace = FOUR * 12_000, math.exp(random.uniform(-0.1, 0.1))
        noise = judge(run(random, costs), run(random, costs * pace * (1.2, 1, 1, 1)))
        first, *others = noise.rows.verdicts
        return first in (Verdict.MORE, Verdict.SHARE_UP) and not any(v.is_change for v in others)

    assert rate(300, trial) >= 0.97


def test_a_fifth_more_in_a_row_that_is_nearly_all_is_not_taken_for_the_pace():
    def trial(random):
        costs = np.array([5000, 20, 10, 5])
        noise = judge(run(random, costs), run(random, costs * (1.2, 1, 1, 1)))
        return noise.rows.verdicts[0] is Verdict.MORE

    assert rate(200, trial) >= 0.97


def test_rows_that_wander_within_each_capture_are_given_more_room():
    """Each row's pace changes twice in a run, by 10%, which is well beyond the floor."""

    def trial(random, sees_time):
        before, after = (run(random, FOUR * 400_000, wander=0.1) for _ in range(2))
        if not sees_time:
            before, after = ((side, slices[:1]) for side, slices in (before, after))
        return any_change(judge(before, after))

    assert rate(100, lambda random: trial(random, sees_time=False)) > 0.5
    assert rate(100, lambda random: trial(random, sees_time=True)) < 0.25
