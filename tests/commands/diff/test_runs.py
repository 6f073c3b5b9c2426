"""What one pair of runs can show, and what several runs on each side can."""

import json
import random

import pytest

import gatorpy
from gatorpy.cli.main import main
from tests.commands.diff.profiles import MS, SLOWER, USUAL, by_name, flagged, program, saved, times

pytestmark = pytest.mark.slow
SMALL = times(USUAL, 0.3)


@pytest.fixture
def runs(tmp_path):
    def save(name, counts, paces):
        (tmp_path / name).mkdir()
        made = (program(times(counts, pace)) for pace in paces)
        paths = [saved(tmp_path / name / f"{n}.gpy", one) for n, one in enumerate(made)]
        return [gatorpy.open(path) for path in paths]

    return save


def compared(before, after, **options):
    return before[0].diff(after, with_runs=before[1:], **options)


@pytest.mark.parametrize("counts", [USUAL, {"deflate<main": 1000}])
def test_one_pair_does_not_blame_the_program_for_what_the_machines_pace_can_do(diff, counts):
    found = diff(counts, times(counts, 1.18), fail_above_pct=5)
    assert (found["gate"]["result"], found["changed"]) == ("close", False)
    assert not flagged(found) and "--repeat" in found["gate"]["reason"]
    assert (
        diff(counts, times(counts, 1.18), fail_above_pct=5, noise_pct=2)["gate"]["result"] == "fail"
    )
    assert diff(counts, times(counts, 1.5), fail_above_pct=5)["gate"]["result"] == "fail"


def test_steady_runs_show_a_change_that_one_pair_can_not(runs):
    before = runs("a", SMALL, [1, 1.01, 0.99, 1.02, 1.3])
    found = compared(before, runs("b", SMALL, [1.18, 1.2, 1.21, 1.19, 1.2]), fail_above_pct=5)
    assert (found["gate"]["result"], found["verdict"]) == ("fail", "more")
    assert found["change_pct"] == pytest.approx(19, abs=1)
    assert (found["before"]["runs"], found["before"]["samples"]) == (5, pytest.approx(1596, abs=5))


def test_runs_that_differ_widely_show_nothing(runs):
    before = runs("a", SMALL, [0.8, 1, 1.2, 1.4, 0.9])
    found = compared(before, runs("b", SMALL, [1, 1.2, 1.5, 1.1, 1.3]), fail_above_pct=5)
    assert (found["gate"]["result"], found["verdict"], flagged(found)) == ("close", "noise", {})


def test_the_function_that_changed_is_found_with_sides_of_unlike_size(runs):
    paces = random.Random(1)
    before = runs("a", USUAL, [paces.uniform(0.97, 1.03) for _ in range(5)])
    found = compared(before, runs("b", SLOWER, [1, 1.02, 0.99]))
    assert flagged(found) == {"encode": "more"}
    assert by_name(found, "total_verdict")["main"] == "more"


def test_a_slower_run_that_only_sleeps_is_shown_and_can_fail_the_gate(tmp_path, capsys):
    sleepy = program(SMALL, every_ms=4, weight=MS)
    paths = [str(saved(tmp_path / n, one)) for n, one in (("a", program(SMALL)), ("b", sleepy))]
    assert main(["diff", *paths]) == 0
    assert "Elapsed: 0.302 s, then 1.202 s (+298.0%)" in " ".join(capsys.readouterr().out.split())
    assert main(["diff", *paths, "--fail-above", "30", "--gate", "elapsed", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["elapsed_change_pct"], found["change_pct"]) == (pytest.approx(298, abs=1), 0)


def test_repeat_makes_a_folder_that_diff_takes(cli, program):
    """Of faults, since a neighbour that keeps waking adds a tenth to the clock's samples."""
    (cli.folder / "new").mkdir()
    (cli.folder / "new/run-7.gpy").write_text("of an earlier build")
    for name, faults in (("old", 4000), ("new", 8000)):
        flags = ("--raw", "--workload-only", "-g", "-e", "page-faults:u", "-c", 10)
        cli("record", *flags, "--repeat", 3, "-o", name, "--", program("tally"), faults)
    found = json.loads(
        cli("diff", "old", "new/*.gpy", "--fail-above", 5, "--json", status=1).stdout
    )
    assert (found["after"]["runs"], flagged(found)["touch"]) == (3, "more")
    assert found["change_pct"] == pytest.approx(100, abs=5)  # its start takes some 70 more
    assert "in 3 runs" in cli("diff", "old", "new").stdout
    assert "two folders" in cli("diff", "a", "b", "c", status=2).stderr
