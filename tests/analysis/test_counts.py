"""Counts and metrics by function, in captures where they are known by construction."""

import random

import numpy as np
import pytest

import gatorpy
from gatorpy.arrays.series import Series
from gatorpy.cli.main import main
from tests.support.made_up_counts import Counting
from tests.support.made_up_reading import events, read
from tests.viewer.asking import saved, viewing

SLOW, FAST = "app+0x10", "app+0x20"
SCOPES = pytest.mark.parametrize("scope", ["system", "workload"])
CACHE = (("instructions", "l2d_cache_refill"),)


def functions(made, every=1, **options):
    found = read(made, lambda capture: capture.report(**options), every=every)
    return {row["function"]: row for row in found["rows"]}


def phases(length=100, **options):
    """The slow one has an IPC of 0.3, and 40 misses in a thousand instructions."""
    made = Counting(members=CACHE, **options)
    for _ in range(length):
        made.run(10, 0x10, instructions=300, l2d_cache_refill=12)
    made.run(10, 0x20, instructions=1000, l2d_cache_refill=7)  # partly the slow one's
    for _ in range(length - 1):
        made.run(10, 0x20, instructions=2000, l2d_cache_refill=2)
    return made


@SCOPES
@pytest.mark.parametrize("every", [0.1, 100])
def test_counts_add_up_and_ratios_leave_out_the_samples_at_the_edges(scope, every):
    rows = functions(phases(scope=scope), every)
    assert rows[SLOW]["counts"] == {
        "cycles": 100_000,
        "instructions": 30_000,
        "l2d_cache_refill": 1200,
    }
    assert rows[FAST]["counts"]["instructions"] == 199_000
    assert rows[SLOW]["metrics"] == {"ipc": 0.3, "l2_cache_mpki": 40}
    assert (rows[FAST]["ipc"], rows[FAST]["blurred"]) == (2, False)


def test_the_overview_says_what_a_function_is_bound_by():
    findings = read(phases(), lambda capture: capture.report()["overview"]["findings"])
    [text] = [one["text"] for one in findings if one["code"].endswith("bound")]
    assert text == f"{SLOW} is bound by memory: IPC 0.3, 40 L2 misses per thousand instructions."


def test_few_samples_give_counts_and_no_ratio():
    row = functions(phases(19))[SLOW]
    assert (row["counts"]["instructions"], row["ipc"], row["metrics"]) == (5700, None, {})


def test_functions_that_alternate_quickly_are_marked_and_get_no_finding(tmp_path, capsys):
    made, chance = Counting(members=CACHE), random.Random(1)
    for _ in range(400):
        made.run(10, chance.choice((0x10, 0x20)), instructions=400, l2d_cache_refill=30)
    assert [row["blurred"] for row in functions(made).values()] == [True, True]
    assert main(["report", str(saved(made, tmp_path))]) == 0
    said = capsys.readouterr().out
    assert "~0.40" in said
    assert "--sample-each" in said
    assert "bound by" not in said


@SCOPES
def test_a_thread_gets_nothing_of_those_that_ran_between_its_samples(scope):
    made = Counting(scope=scope)
    made.run(10, 0x30, instructions=1)
    for _ in range(50):
        for tid, offset, instructions in ((10, 0x10, 100), (11, 0x20, 900)):
            made.run(tid, offset, cycles=500, instructions=instructions)
            if scope == "system":
                made.run(tid, None, cycles=500, instructions=instructions)
                made.run(20, None, cycles=10**6, instructions=10**7)
    rows = functions(made)
    assert (rows[SLOW]["ipc"], rows[FAST]["ipc"]) == (0.2, 1.8)
    assert rows[SLOW]["counts"]["instructions"] == 100 * (99 if scope == "system" else 50)


def test_a_rise_over_a_lost_switch_or_many_lost_samples_goes_to_no_function():
    made = Counting()
    made.run(10, 0x10, instructions=5)
    made.run(20, None, instructions=10**6)
    made._timed.pop()
    made.run(10, 0x10, instructions=5)
    made.run(10, 0x10, cycles=10**7, instructions=10**6)
    made.run(10, 0x10, instructions=5)
    assert functions(made)[SLOW]["counts"]["instructions"] == 10


def test_a_count_that_one_cluster_lacks_is_not_given_for_what_ran_on_both():
    made = Counting((0, 1), members=(("instructions",), *CACHE), clusters={0: 0, 1: 1})
    for _ in range(50):
        made.run(10, 0x10, cpu=0, instructions=500)
        made.run(10, 0x10, cpu=1, instructions=1500, l2d_cache_refill=3)
        made.run(11, 0x20, cpu=1, instructions=1000, l2d_cache_refill=3)
    rows = functions(made)
    assert (rows[SLOW]["counts"]["l2d_cache_refill"], rows[SLOW]["metrics"]) == (None, {"ipc": 1})
    assert rows[FAST]["metrics"] == {"ipc": 1, "l2_cache_mpki": 3}
    warnings = read(made, lambda capture: capture.report(event="l2d_cache_refill")["warnings"])
    assert "l2d_cache_refill was not counted on CPU 0." in warnings


def test_any_counted_event_is_a_weight(tmp_path):
    rows = functions(phases(), event="L2D_CACHE_REFILL")
    assert rows[SLOW]["self_pct"] == pytest.approx(100 * 1200 / 1405, abs=0.001)
    path, out = saved(phases(), tmp_path), tmp_path / "out"
    assert main(["export", str(path), "--to", "folded", "-e", "instructions", "-o", str(out)]) == 0
    weights = {line.split(";")[-1] for line in out.read_text().splitlines()}
    assert weights == {f"{SLOW} 30000", f"{FAST} 199000"}
    with pytest.raises(gatorpy.CaptureError) as refusal:
        functions(phases(), event="branches")
    assert "instructions" in refusal.value.fixes[0]


def test_dump_annotate_and_diff_have_them(tmp_path, capsys):
    assert events(phases(), "sample")[1]["counts"]["instructions"] == 300
    before = gatorpy.open(path := saved(phases(), tmp_path))
    annotation = before.annotate(SLOW)
    assert (annotation["ipc"], annotation["instructions"][0]["counts"]["l2d_cache_refill"]) == (
        0.3,
        1200,
    )
    for runs in ((), (before,)):
        [row] = before.diff(before, "binary", with_runs=runs)["rows"]
        assert row["before"]["counts"]["instructions"] == 229_000
        assert row["after"]["ipc"] == pytest.approx(1.15, abs=0.01)
    assert (
        main(["diff", str(path), str(path), "--by", "binary"])
        == main(["annotate", SLOW, str(path)])
        == 0
    )
    said = capsys.readouterr().out
    assert "1.15 > 1.15" in said
    assert "IPC 0.30" in said


@SCOPES
def test_the_viewer_has_columns_colours_and_tracks(tmp_path, scope):
    with viewing(saved(phases(scope=scope), tmp_path)) as ask:
        table = ask("functions", sort="count0")
        assert table["columns"] == ["IPC", "l2_mpki"]
        assert [row["cells"] for row in table["rows"]] == [["2.00", "1.0"], ["0.30", "40.0"]]
        boxes = {box["function"]: box["ipc"] for box in ask("flame")["boxes"]}
        assert boxes == {"all": 1.145, SLOW: 0.3, FAST: 1.99}
        ids = {track["title"]: track["id"] for track in ask("capture")["tracks"]}
        lanes = ask(
            "timeline", start=0, end=0.1, width=1, tracks=f"{ids['IPC']},{ids['l2d_cache_refill']}"
        )
        means = {lane["id"]: lane["mean"][0] for lane in lanes["tracks"]}
        assert means[ids["IPC"]] == pytest.approx(1.145, rel=0.01)
        assert means[ids["l2d_cache_refill"]] == pytest.approx(14_050, rel=0.01)


def test_series_agree_with_a_loop_however_they_are_batched():
    chance = np.random.default_rng(3)
    keys, amounts = chance.integers(0, 9, 500), chance.integers(0, 99, (500, 2))
    expected = np.array(
        [amounts[: n + 1][keys[: n + 1] == key].sum(0) for n, key in enumerate(keys)]
    )
    adding, subtracting = Series(2), Series(2)
    for rows in np.split(np.arange(500), [0, 1, 40, 40, 300]):
        assert (adding.totals(keys[rows], amounts[rows]) == expected[rows]).all()
        assert (subtracting.rises(keys[rows], expected[rows])[0] == amounts[rows]).all()
