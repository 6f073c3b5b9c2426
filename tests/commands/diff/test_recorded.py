"""`diff` and `annotate` on this kernel."""

import os

import pytest

import gatorpy
from tests.commands.diff.profiles import flagged
from tests.support import needs
from tests.support.cli import Cli

pytestmark = [pytest.mark.slow, pytest.mark.alone]
ROUNDS = 1500


@pytest.fixture(scope="module")
def runs(tmp_path_factory, program):
    """Two of one build, and one of a build in which `encode` does 20% more."""
    needs.perf_event(as_root=os.geteuid() == 0)
    cli = Cli(tmp_path_factory.mktemp("runs"), is_root=os.geteuid() == 0)
    builds = {"first": program("stages"), "slower": program("stages", "-DSLOWER=20")}
    builds["again"] = builds["first"]
    for name, build in builds.items():
        cli("record", "--workload-only", "-F", 4999, "-o", name, "--", build, ROUNDS)
    return {name: gatorpy.open(cli.folder / name) for name in builds}


def test_a_function_that_was_made_a_fifth_slower_is_found_and_no_other(runs):
    found = flagged(runs["first"].diff(runs["slower"]))
    assert found in ({"encode": "more"}, {"encode": "share up"})


def test_nothing_is_flagged_between_two_runs_of_one_program(runs):
    found = runs["first"].diff(runs["again"])
    assert not found["changed"]
    assert not [row for row in found["rows"] if row["changed"] or row["total_changed"]]


def test_samples_are_in_the_loop_and_a_callers_are_on_its_calls(runs):
    encode = runs["first"].annotate("encode")
    [line] = [line for line in encode["source"][0]["lines"] if line["samples"]]
    assert line["text"].startswith("STAGE(encode")
    rows = encode["instructions"]
    [back] = [row for row in rows if (row["target"] or row["address"]) < row["address"]]
    loop = [row for row in rows if back["target"] <= row["address"] <= back["address"]]
    assert sum(row["self_pct"] for row in loop) > 95
    calls = {
        r["target_name"]: r["total_pct"] for r in runs["first"].annotate("main")["instructions"]
    }
    for name, work in {"parse": 100, "check": 80, "encode": 100, "store": 60}.items():
        assert calls[name] == pytest.approx(100 * work / 340, abs=4)
