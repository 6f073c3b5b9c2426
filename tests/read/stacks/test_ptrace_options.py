"""The ptrace engine's options that decide how its stacks are unwound."""

import pytest

from tests.support.cli import Cli

pytestmark = pytest.mark.slow


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path, is_root=False)


def samples_in(cli, function):
    found = [event for event in cli.events("sample") if event["stack"][0] == function]
    assert len(found) > 5
    return found


def test_a_stack_that_cannot_be_followed_is_cut_and_a_scan_marks_its_guesses(cli, program):
    cli("record", "--engine", "ptrace", "--", program("lost"))
    assert {tuple(event["stack"]) for event in samples_in(cli, "trackless")[1:-1]} >= {
        ("trackless", "[cut]")
    }
    assert "--scan-stack" in cli("report").stderr

    cli("record", "--scan-stack", "--pack", "--", program("lost"))
    guesses = [event for event in samples_in(cli, "trackless") if "guessed" in event]
    assert {(*event["stack"][:3], *event["guessed"][:2]) for event in guesses} == {
        ("trackless", "caller", "main", 1, 2)
    }
    report = cli.json("report")
    rows = {row["function"]: row for row in report["rows"]}
    assert rows["trackless"]["guessed_pct"] == 0
    assert rows["main"]["guessed_pct"] > 80
    assert any("guesses" in warning for warning in report["warnings"])


def test_max_frames_cuts_a_stack_and_says_so(cli, program):
    cli("record", "--max-frames", 3, "--", program("callback"), 0.2, "deep")
    stacks = {tuple(event["stack"]) for event in samples_in(cli, "bottom")}
    assert stacks == {("bottom", "descend", "descend", "[cut]")}
    assert "limit of 3 frames" in cli("report").stderr


def test_frame_pointers_alone_keep_the_caller_of_a_leaf_the_plt_and_the_vdso(cli, program):
    built = program("callback", "-O2", "-momit-leaf-frame-pointer")
    cli("record", "--engine", "ptrace", "--call-graph", "fp", "--", built, 0.2, "leaf", "clocks")
    assert {tuple(event["stack"][1:3]) for event in samples_in(cli, "frameless")} == {
        ("leaf", "main")
    }
    stacks = [event["stack"] for event in cli.events("sample")]
    in_clocks = [stack for stack in stacks if "clock_gettime" in stack]
    assert len(in_clocks) > 5
    assert all(stack[stack.index("main") - 1] in ("leaf", "clocks") for stack in in_clocks)
