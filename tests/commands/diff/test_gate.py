"""What `diff` can't tell, its gate, and its command line."""

import csv
import io
import json
import os
from xml.etree import ElementTree

import pytest

import gatorpy
from gatorpy.cli.main import main
from tests.commands.diff.profiles import (
    MS,
    PID,
    SLOWER,
    USUAL,
    by_name,
    flagged,
    program,
    saved,
    times,
)
from tests.support.cli import CHECKOUT, Cli, finish

pytestmark = pytest.mark.slow


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(before, after, *words):
        for name, one in (("a.gpy", before), ("b.gpy", after)):
            saved(tmp_path / name, program(one) if isinstance(one, dict) else one)
        return main(["diff", "a.gpy", "b.gpy", *words]), *capsys.readouterr()

    return run


# What can't be told


def stopped(made):
    made.trailer |= {"reason": "duration", "exit_code": None}
    return made


def test_the_gate_names_the_cause_that_can_be_mended(diff):
    few = times(USUAL, 0.02)
    cut = program(few).bytes(every=5, cut=15)
    assert "cut short" in diff(few, cut, fail_above_pct=5)["gate"]["reason"]
    assert "raise --noise" in diff(USUAL, times(USUAL, 1.18), fail_above_pct=5)["gate"]["reason"]
    assert "--noise" not in diff(USUAL, SLOWER, fail_above_pct=5)["gate"]["reason"]


def with_loss(counts, lost):
    made = program(counts)
    made.lost(5, lost)
    return made


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (lambda: program(USUAL, event="cycles", weight=1), "cpu-clock before, and cycles after"),
        (lambda: program(USUAL, sampler={"flags": 1 << 5}), "and user code after"),
        (lambda: program(USUAL, recorded_cpus=[1]), "every CPU before"),
        (lambda: program({}), "no samples after"),
        (lambda: program({}, sampling=None), "no samples after"),
        (lambda: program(USUAL).bytes(cut=500), "cut short"),
        (lambda: stopped(program(times(USUAL, 0.5))), "stopped before"),
        (lambda: with_loss(times(USUAL, 0.5), 700), "lost"),
    ],
)
def test_a_capture_that_only_looks_cheaper_gets_no_verdict_and_passes_no_gate(diff, after, cause):
    found = diff(USUAL, after(), fail_above_pct=10)
    assert (found["verdict"], found["gate"]["result"]) == ("unknown", "unknown")
    assert {row[key] for row in found["rows"] for key in ("verdict", "total_verdict")} == {
        "unknown"
    }
    assert cause in found["gate"]["reason"]
    assert [text for text in found["warnings"] if cause in text]


def test_growth_is_certain_when_only_the_later_capture_is_cut(diff):
    cut = program(times(SLOWER, 1.1)).bytes(cut=1400)
    found = diff(USUAL, cut, fail_above_pct=10)
    assert (flagged(found), found["gate"]["result"]) == ({"encode": "more"}, "fail")
    found = diff(program(USUAL).bytes(cut=500), USUAL, fail_above_pct=10)
    assert (flagged(found), found["gate"]["result"]) == ({}, "unknown")


def test_a_small_loss_or_throttle_costs_no_verdict(diff):
    before = with_loss(USUAL, 3)
    before.throttle(50)
    assert flagged(diff(before, SLOWER)) == {"encode": "more"}
    assert diff(USUAL, before, fail_above_pct=10)["gate"]["result"] == "pass"


def test_recordings_of_different_lengths_are_compared_by_the_second(diff):
    found = diff(stopped(program(USUAL)), stopped(program(times(USUAL, 2))))
    assert found["per_second"] and flagged(found) == {}
    assert found["change_pct"] == pytest.approx(0, abs=0.2)


def test_totals_are_not_judged_when_one_build_has_no_frame_pointers(diff):
    found = diff({"leaf<main": 300}, {"leaf": 300})
    assert by_name(found, "total_verdict") == {"leaf": "unknown", "main": "unknown"}


def test_a_workload_that_failed_early_passes_no_gate(diff):
    after = program(times(USUAL, 0.5))
    after.trailer["exit_code"] = 3
    gate = diff(USUAL, after, fail_above_pct=10)["gate"]
    assert (gate["result"], gate["reason"]) == (
        "unknown",
        "the workload returned 0 before and 3 after",
    )


def test_scattered_samples_measure_the_total_less_well_than_a_stretch_of_them(diff):
    steady, scattered = program({"main": 100}), program({"main": 100}, every_ms=5, weight=MS)
    scattered.header["sampling"]["rate_hz"] = 1000
    assert diff(steady, steady, fail_above_pct=10)["gate"]["result"] == "pass"
    assert "too few samples" in diff(scattered, scattered, fail_above_pct=10)["gate"]["reason"]


@pytest.mark.parametrize("name", ["ptrace", "packed", "big-little", "exact"])
def test_a_boards_capture_does_not_differ_from_itself(name):
    capture = gatorpy.open(CHECKOUT / f"tests/fixtures/format-1/{name}.gpy")
    for by in ("line", "thread"):
        found = capture.diff(capture, by)
        assert not flagged(found, "name" if by == "thread" else "line")
        assert found["before"]["samples"] == capture.report()["samples"]


def test_waiting_and_filters_apply_to_both(command):
    capture = gatorpy.open(CHECKOUT / "tests/fixtures/format-1/ptrace.gpy")
    assert capture.diff(capture, wall=True)["after"]["weight"] == "wall-time"
    found = json.loads(command(USUAL, SLOWER, "--json", "--time", "0-100ms", "--pid", str(PID))[1])
    assert found["before"]["samples"] == found["after"]["samples"] == 99


# The command


@pytest.mark.parametrize(
    ("limit", "status", "said"),
    [("20", 1, "failed: "), (" 38 % ", 0, "not for certain"), ("50,5", 0, "passed: ")],
)
def test_the_gate_fails_only_above_its_limit_beyond_noise(command, limit, status, said):
    returned, out, errors = command(USUAL, SLOWER, "--fail-above", limit, "--json")
    assert returned == status and said in errors.splitlines()[-1]
    assert json.loads(out)["change_pct"] == 40


def test_with_no_samples_the_gate_fails_and_a_plain_diff_does_not(command):
    status, _, errors = command({}, {}, "--fail-above", "5")
    assert status == 1 and "can't tell: there are no samples before or after" in errors
    assert command({}, {})[0] == command({}, {"main": 3}, "-o", "a.svg")[0] == 0


def test_a_closed_pipe_does_not_open_the_gate(tmp_path):
    saved(tmp_path / "a", program({"main": 100}))
    saved(tmp_path / "b", program({"main": 200}))
    closed, end = os.pipe()
    os.close(closed)
    with Cli(tmp_path, False).start("diff", "a", "b", "--fail-above=5", stdout=end) as process:
        os.close(end)
        assert "failed: " in finish(process, 1).stderr


@pytest.mark.parametrize("words", [["--fail-above=-5"], ["--noise", "nan"], ["-o", "a.gpy"]])
def test_bad_usage_returns_2(command, words):
    assert command({}, {}, *words)[:2] == (2, "")


def test_names_stay_text_and_tables_fit(command, tmp_path):
    odd = "=cmd()\x1b[2J" + "::".join(["a_long_namespace"] * 9)
    before, after = USUAL | {f"{odd}<main": 100}, USUAL | {f"{odd}<main": 400}
    _, out, _ = command(before, after, "-o", "change.SVG")
    assert "\x1b" not in out and max(map(len, out.splitlines())) <= 80
    assert out.splitlines()[5].split()[:3] == ["100.0", "400.0", "+300%"]
    assert "With their callees" in out and "runs differ by 5%" in " ".join(out.split())
    picture = "".join(ElementTree.parse(tmp_path / "change.SVG").getroot().itertext())
    assert "100 ms before, 400 ms after (+300.0%)" in picture
    first = next(csv.DictReader(io.StringIO(command(before, after, "--csv")[1])))
    assert first["function"].startswith("'=cmd()\\x1b")
    assert (first["before.samples"], first["verdict"]) == ("100", "more")


def test_unlike_weights_are_shown_and_drawn_as_shares(command, tmp_path):
    _, out, _ = command(USUAL, program(SLOWER, event="cycles", weight=7), "-o", "a.svg")
    assert "Costs can't be compared." in out
    assert out.splitlines()[5].split() == ["40.0%", "57.1%", "encode"]
    assert "40 percent before, 57.14 percent after" in (tmp_path / "a.svg").read_text()
