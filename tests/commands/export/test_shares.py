"""Each consumer of stacks finds the shares that `report` gives, and the names as text."""

import json
from pathlib import Path
from unittest import mock

import pytest

from gatorpy.cli.main import main
from gatorpy.read import reader
from tests.commands.export.captures import ODD_FUNCTIONS, SHAPES, shapes
from tests.commands.export.consumers import SHARES

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", SHARES)]
BOARD = Path(__file__).parents[2] / "fixtures/format-1"


def assert_same(found, expected):
    for function in found | expected:
        pair = pytest.approx(expected.get(function, (0, 0)), abs=0.02)
        assert found.get(function, (0, 0)) == pair, function


def reported(capsys, capture, *flags):
    capsys.readouterr()
    assert main(["report", str(capture), "--json", *flags]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    return {row["function"]: (row["self_pct"], row["total_pct"]) for row in rows}


def test_the_75_25_program_has_the_shares_of_its_report(name, export, split_capture, capsys):
    found = SHARES[name](export(split_capture, name, "--no-inline"))
    expected = reported(capsys, split_capture, "--no-inline")
    # Not all: a name such as clock_gettime can be in two binaries, and so have two rows.
    for function in ("main", "heavy", "light"):
        assert found[function] == pytest.approx(expected[function], abs=0.05)
    assert found["heavy"][1] > found["light"][1] > 0


def test_periods_count_and_recursion_counts_once_over_many_batches(name, export, tmp_path):
    capture = shapes(length=4).save(tmp_path / "capture.gpy", every=0.02)
    with mock.patch.object(reader, "BATCH_BYTES", 0):
        found = SHARES[name](export(capture, name, "--no-inline"))
    assert_same(found, SHAPES | {"inner": (0, 0)})


def test_an_inlined_function_is_a_frame_with_its_own_lines_as_self(name, export, shapes_capture):
    found = SHARES[name](export(shapes_capture, name))
    assert_same(found, SHAPES | {"outer": (10, 30), "inner": (20, 20)})


def test_names_stay_text(name, export, odd_capture):
    spelt = [one.replace("\n", r"\n").replace("\x1b", r"\x1b") for one in ODD_FUNCTIONS]
    if name == "folded":
        spelt = [one.replace(";", r"\x3b").replace(" 7", r"\x207") for one in spelt]
        spelt = [one.replace("<", "(").replace(">", ")") for one in spelt]  # flamegraph.pl does
    whole = sum(range(len(spelt) + 1))
    expected = {one: (100 * weight / whole,) * 2 for weight, one in enumerate(spelt, 1)}
    assert_same(SHARES[name](export(odd_capture, name)), expected | {"main": (0, 100)})


def test_filters_apply(name, export, shapes_capture):
    found = SHARES[name](export(shapes_capture, name, "--comm", "worker"))
    assert_same(found, {"work": (25, 100), "do_syscall": (75, 75)})


@pytest.mark.parametrize(
    ("capture", "flag"), [("ptrace", "--off-cpu"), ("packed", "--weight=energy")]
)
def test_other_weights_are_those_of_the_report(name, export, capsys, capture, flag):
    capture, flags = BOARD / f"{capture}.gpy", (flag, "--no-inline")
    expected = reported(capsys, capture, *flags)
    found = SHARES[name](export(capture, name, *flags))
    assert max(total for _, total in expected.values()) > 20
    assert_same(found, expected)
