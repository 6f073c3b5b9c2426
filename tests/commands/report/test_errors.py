"""Each share's sampling error."""

import csv

import numpy as np
import pytest

from gatorpy.analysis.profile.shares import interval
from tests.analysis.test_energy import board, run, steady
from tests.commands.report.named import with_stacks
from tests.support.made_up import MadeUp
from tests.support.made_up_ticks import Ticks


def ends(row, name="self"):
    return row[f"{name}_low_pct"], row[f"{name}_high_pct"]


@pytest.mark.parametrize(
    ("count", "of", "low", "high"),
    # Newcombe, Statistics in Medicine 17 (1998), table I: the score method, corrected.
    [(81, 263, 25.35, 36.82), (15, 148, 5.98, 16.44), (0, 20, 0, 20.05), (1, 29, 0.18, 19.63)],
)
def test_equal_weights_give_the_published_intervals(report, count, of, low, high):
    made = with_stacks((["f"], count, 7), (["f", "g"], of - count, 7))
    [row] = [row for row in report(made, "--json")["rows"] if row["function"] == "f"]
    assert ends(row) == pytest.approx((low, high), abs=0.006)
    assert row["total_low_pct"] < row["total_high_pct"] == 100


@pytest.mark.parametrize("samples", [12, 100, 600])
@pytest.mark.parametrize("chance", [0.005, 0.3, 0.99])
@pytest.mark.parametrize("heavier", [0.25, 1, 4])
def test_the_interval_holds_the_true_share_95_times_in_100(samples, chance, heavier):
    """Weights vary, and those in the function are heavier or lighter, as on another core."""
    random = np.random.default_rng(samples)
    inside = random.random((1000, samples)) < chance
    weights = random.uniform(0.5, 1.5, inside.shape) * np.where(inside, heavier, 1)
    weights /= weights.sum(axis=1, keepdims=True)
    shares, squares = (weights * inside).sum(axis=1), (weights**2 * inside).sum(axis=1)
    low, high = interval(shares, squares, (weights**2).sum(axis=1))
    truth = chance * heavier / (chance * heavier + 1 - chance)
    covered = ((low <= truth) & (truth <= high)).mean()
    # Heavy samples that were never drawn can't be allowed for.
    assert covered >= (0.93 if heavier == 1 or chance == 0.3 else 0.85)
    if (samples, chance, heavier) == (600, 0.3, 1):
        assert covered <= 0.98  # and it is not simply wide


def test_few_samples_do_not_read_like_many(report):
    few, many = (with_stacks((["f"], 3 * n), (["g"], n)) for n in (3, 300))
    for flags in ((), ("--by", "function"), ("--tree",)):
        assert "75.0%  ±32" in report(few, *flags).out
        assert "75.0%  ±2.6" in report(many, *flags).out
    [row, _] = csv.DictReader(report(few, "--csv").out.splitlines())
    assert (row["weight"], round(float(row["self_low_pct"]))) == ("cycles", 43)


def test_samples_are_weighted_by_period_and_heavy_ones_count_for_fewer(report):
    found = report(with_stacks((["heavy"], 10, 90), (["light"], 100)), "--json")
    assert [row["self_pct"] for row in found["rows"]] == [90, 10]
    assert found["effective_samples"] == round(1000**2 / (10 * 90**2 + 100), 1)


@pytest.mark.parametrize("by", ["thread", "process", "cpu", "cluster"])
def test_threads_and_cpus_have_it_too(report, by):
    made = MadeUp((0, 1), clusters={1: 1})
    for n in range(29):
        made.sample(n + 1, 10 + (n == 0), cpu=int(n == 0))
    assert ends(report(made, "--by", by, "--json")["rows"][1]) == pytest.approx((0.18, 19.63), 0.01)


def test_what_was_measured_has_none(report):
    made = board()
    steady(made, 2.0)
    run(made, 10, 10, 40, 1)
    run(made, 11, 50, 60, 2)
    rows = {r["function"]: r for r in report(made, "--weight", "energy", "--json")["rows"]}
    assert ends(rows["[idle]"]) == ends(rows["[idle]"], "total") == (None, None)
    assert 20 < rows["app+0x1"]["self_low_pct"] < 30 < rows["app+0x1"]["self_high_pct"] < 40
    assert "±" not in report(made, "--weight", "energy", "--by", "thread").out

    ticks = Ticks()
    ticks.tick(10, 10, 1, 2, cpu_ms=10)
    assert ends(report(ticks, "--by", "thread", "--json")["rows"][0]) == (None, None)


def test_a_report_says_when_its_weight_is_not_time(report):
    assert "Shares of cycles, not of time" in report(with_stacks((["f"], 1))).out
