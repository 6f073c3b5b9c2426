"""`--tree`, `--callers` and `--callees`."""

import pytest

from tests.analysis.test_energy import board, run, steady
from tests.commands.report.named import with_stacks
from tests.support.made_up import CODE


def shape(tree):
    return [(r["depth"], r["function"], r["total_pct"], r["self_pct"]) for r in tree["rows"]]


def shared():
    return with_stacks(
        (["main", "parse", "copy"], 5),
        (["main", "parse"], 1),
        (["main", "draw", "copy", "fault"], 1, 3),
        (["other"], 1),
    )


def test_the_tree_has_each_path_from_the_top_with_the_costliest_first(report):
    tree = report(shared(), "--tree", "--json")
    assert shape(tree) == [
        (0, "main", 90, 0),
        (1, "parse", 60, 10),
        (2, "copy", 50, 50),
        (1, "draw", 30, 0),
        (2, "copy", 30, 0),
        (3, "fault", 30, 30),
        (0, "other", 10, 10),
    ]
    assert [row["parent"] for row in tree["rows"]] == [None, 0, 1, 0, 3, 4, None]
    assert [row["total_samples"] for row in tree["rows"]] == [7, 6, 5, 1, 1, 1, 1]


def test_callers_and_callees_split_a_functions_total(report):
    assert shape(report(shared(), "--callers", "COPY", "--json")) == [
        (0, "copy", 80, 50),
        (1, "parse", 50, 50),
        (2, "main", 50, 50),
        (1, "draw", 30, 0),
        (2, "main", 30, 0),
    ]
    assert shape(report(shared(), "--callees", "copy", "--json")) == [
        (0, "copy", 80, 50),
        (1, "fault", 30, 30),
    ]


def test_a_recursive_function_counts_once_and_keeps_its_caller(report):
    made = with_stacks(*((["main", *["fib"] * depth], 1) for depth in (1, 2, 3, 9)))
    assert {row["total_pct"] for row in report(made, "--json")["rows"]} == {100}
    assert shape(report(made, "--tree", "--json")) == [(0, "main", 100, 0), (1, "fib", 100, 100)]
    lines = report(made, "--callers", "fib").out.splitlines()
    assert [line.split()[2:-1] for line in lines[-2:]] == [["fib", "(recursive)"], ["main"]]


def test_mutual_recursion_loses_no_caller_and_no_callee(report):
    made = with_stacks((["main", "a", "b", "a", "leaf"], 1), (["main", "a"], 1))
    assert [row[:3] for row in shape(report(made, "--callers", "a", "--json"))] == [
        *((0, "a", 100), (1, "b", 50), (2, "a", 50), (3, "main", 50), (1, "main", 50))
    ]
    assert [row[:3] for row in shape(report(made, "--callees", "a", "--json"))] == [
        *((0, "a", 100), (1, "b", 50), (2, "a", 50), (3, "leaf", 50))
    ]


def test_text_leaves_out_slight_branches_and_says_so(report):
    made = with_stacks((["main", "hot"], 1, 999), (["main", "cold", "colder"], 1))
    text = report(made, "--tree").out
    assert "cold" not in text
    assert "2 more rows; see them with --percent-limit 0" in text
    assert "colder" in report(made, "--tree", "--percent-limit", "0.1%").out
    assert "colder" in report(made, "--callees", "cold").out  # the limit is of the tree's total


@pytest.mark.slow
def test_a_stack_deeper_than_pythons_is_shown_within_the_width(report):
    made = with_stacks((["ping", "pong"] * 600, 1))
    assert report(made, "--tree", "--json")["rows"][-1]["depth"] == 1200  # under [cut]
    lines = report(made, "--tree").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[-1].split()[4:6] == ["1200", "pong"]


def test_a_deep_trees_names_have_room_before_the_binary_does(report):
    leaf = "a_name_of_twenty_six_bytes"
    made = with_stacks(([*(f"step{n}" for n in range(20)), leaf], 1))
    assert leaf in report(made, "--tree").out


def test_a_tree_follows_filters_and_energy(report):
    made = board()
    steady(made, 2.0)
    run(made, 10, 10, 40, 1)
    run(made, 11, 50, 60, 2)
    rows = report(made, "--callees", "app+0x99", "--weight", "energy", "--json")["rows"]
    assert [row["total_joules"] for row in rows] == pytest.approx([0.08, 0.06, 0.02])
    assert [row["total_pct"] for row in rows] == pytest.approx([40, 30, 10])
    assert shape(report(made, "--tree", "--comm", "worker", "--json"))[:2] == [
        (0, "app+0x99", 100, 0),
        (1, "app+0x2", 100, 100),
    ]


def test_a_capture_without_stacks_or_samples_says_so(report):
    made = with_stacks()
    assert "no samples" in report(made, "--tree").err
    assert "no samples have a function" in report(made, "--callers", "x", status=1).err
    made.header["sampling"]["call_chains"] = False
    made.sample(5, 10, CODE)
    assert "--call-graph" in report(made, "--tree").err


@pytest.mark.parametrize(
    "words",
    ["--tree --no-children", "--tree --by cpu", "--percent-limit 1", "--tree --percent-limit nan"],
)
def test_flags_that_make_no_sense_together_are_refused(report, words):
    assert words.split("--")[-1].split()[0] in report("none", *words.split(), status=2).err
