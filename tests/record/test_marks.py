"""A workload names its phases, and reports keep to them."""

import signal

import pytest

import gatorpy
from gatorpy.record.marks import MarkLines
from tests.support.cli import wait_for


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_a_phase_shows_only_its_own_function(user_cli, program, engine):
    run = user_cli("record", "--engine", engine, "--marks", "--", program("marked"))
    capture = gatorpy.open(user_cli.folder / "capture.gpy")
    lengths = {mark["name"]: mark["duration_s"] for mark in capture.info()["marks"]}
    assert list(lengths) == ["load", "solve it"]
    assert lengths["solve it"] == pytest.approx(float(run.stdout), abs=1e-6)
    for phase, function in (("load", "load"), ("solve it", "solve")):
        rows = capture.filtered(during=phase, binary="marked").report()["rows"]
        assert rows[0]["function"] == function
        assert rows[0]["self_pct"] > 90


@pytest.mark.slow
def test_a_shell_can_mark_and_is_told_of_marks_that_could_not_be_timed(cli):
    script = 'printf "a\\r\\n=b\\n" >&$GATORPY_MARK_FD; printf c > /dev/fd/$GATORPY_MARK_FD'
    run = cli("record", "--workload-only", "--marks", "--", "sh", "-c", script)
    events = gatorpy.open(cli.folder / "capture.gpy").events()
    assert [event["name"] for event in events if event["type"] == "mark"] == ["a", "=b", "c"]
    assert "came too fast" in run.stderr


@pytest.mark.slow
def test_marking_neither_kills_nor_blocks_a_workload_whose_recorder_has_gone(cli):
    script = """touch began; until [ -e go ]; do sleep 0.02; done
        head -c 3M /dev/zero >&$GATORPY_MARK_FD; echo $? > status"""
    with cli.start("record", "--workload-only", "--marks", "--", "sh", "-c", script) as recorder:
        wait_for((cli.folder / "began").exists)
        recorder.send_signal(signal.SIGKILL)
        recorder.wait()
        (cli.folder / "go").touch()
        status = cli.folder / "status"
        assert wait_for(lambda: status.exists() and status.read_text()) == "1\n"


def test_lines_are_the_same_whole_or_byte_by_byte():
    text = b"\xef\xbb\xbf load \r\n\n@5000000000 timed\n@7 wrong clock\n" + b"x" * 999 + b"\n\xff"
    for size in (1, len(text)):
        lines, found = MarkLines(), []
        for start in range(0, len(text), size):
            found += lines.feed(5_000_000_100, text[start : start + size])
        found += lines.finish()
        names = ["load", None, "timed", "wrong clock", "x" * 256, "\\xff"]
        assert [line.name for line in found] == names
        assert [line.name for line in found if line.is_exact] == ["timed"]
        assert {line.time_ns for line in found} == {5_000_000_100}  # none runs backwards
        assert lines.cut == 1


@pytest.mark.slow
def test_dash_can_write_marks_with_six_inherited_descriptors(cli):
    crowded = cli.under("sh", "-c", 'exec "$@" 3<&0 4<&0 5<&0 6<&0 7<&0 9<&0', "sh")
    crowded("record", "--marks", "--", "sh", "-c", "echo load >&$GATORPY_MARK_FD; sleep 0.05")
    assert [mark["name"] for mark in cli.json("info")["marks"]] == ["load"]
