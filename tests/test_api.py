"""`gatorpy.open`, as docs/python.md describes it."""

import os
import subprocess
import sys

import pytest

import gatorpy
from tests.support.cli import CHECKOUT
from tests.support.made_up import ns
from tests.support.made_up_reading import EVERY_BY, busy_board, read

TABLES = ("samples", "switches", "idle", "frequency", "wakeups")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "capture.gpy").write_bytes(busy_board().bytes())
    return tmp_path / "capture.gpy"


def piped(path):
    """The whole capture fits in a pipe's buffer."""
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb") as file:
        file.write(path.read_bytes())
        file.flush()
        return gatorpy.open(f"/dev/fd/{reading}")


def test_info_describes_the_capture(path):
    info = gatorpy.open(path).info()
    assert [(cpu["cpu"], cpu["name"], cpu["pmu"]) for cpu in info.pop("cpus")] == [
        (0, "Cortex-A53", "a53"),
        (1, "Cortex-A72", "a72"),
    ]
    expected = {"format_version": 1, "complete": True, "engine": "perf", "scope": "system"}
    expected |= {"duration_s": 0.04, "samples": 6, "switches": 5, "lost": 0, "wakeups": 1}
    expected |= {"recorder_cpu_s": 0.25, "ended_by": "exit", "counters": ["cycles"]}
    assert {key: info[key] for key in expected} == expected
    assert [info["workload"][key] for key in ("argv", "pid", "exit_code")] == [["./app"], 10, 0]
    assert "the rings are small." in info["notes"]


def test_columns_hold_everything_that_ran_in_time_order():
    def columns(capture):
        tables = {name: getattr(capture, name) for name in TABLES}
        found = {name: {c: table[c].tolist() for c in table} for name, table in tables.items()}
        found["samples"]["stack"] = [capture.stack(n)[0] for n in capture.samples.stack]
        return found

    def times(*moments):
        return list(map(ns, moments))

    assert read(busy_board(), columns) == {
        "samples": {
            "time_ns": times(2, 7, 11, 14, 24, 26),
            "cpu": [0, 0, 1, 0, 0, 0],
            "pid": [10, 10, 20, 11, 10, 10],
            "tid": [10, 10, 21, 11, 10, 10],
            "weight": [2, 7, 1, 14, 24, 3],
            "event": [0] * 6,
            "stack": ["app+0x2", "app+0x7", "daemon+0x0", "child+0xe", "app+0x18", "do_syscall"],
        },
        "switches": {
            "time_ns": times(12, 15, 18, 23, 31),
            "cpu": [0, 1, 1, 0, 0],
            "prev_tid": [10, 21, 20, 11, 10],
            "next_tid": [11, 20, 0, 10, 0],
        },
        "idle": {"time_ns": times(32), "cpu": [0], "state": [0]},
        "frequency": {"time_ns": times(1, 25), "cpu": [0, 0], "khz": [600_000, 1_400_000]},
        "wakeups": {"time_ns": times(6), "cpu": [0], "tid": [11], "waker_tid": [10]},
    }


def test_a_table_is_filtered_by_a_mask_and_turns_into_a_dict(path):
    samples = gatorpy.open(path).samples
    assert dict(samples[samples.cpu == 1])["tid"].tolist() == [21]
    assert len(samples) == 6


def test_the_example_in_the_docs_runs(path, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    exec((CHECKOUT / "docs/python.md").read_text().split("```")[1].removeprefix("python"), {})
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "48.0 app+0x18"
    assert lines[-1] == "5 samples on CPU 0; the first is in ['app+0x2', 'app+0x101']"


def test_misuse_raises_the_usual_errors(path):
    capture = gatorpy.open(path)
    with pytest.raises(ValueError, match="function, binary"):
        capture.report("colour")
    with pytest.raises(IndexError):
        capture.stack(-1)
    with pytest.raises(AttributeError, match="time_ns"):
        _ = capture.samples.time


@pytest.mark.parametrize("by", EVERY_BY)
def test_a_pipe_gives_the_same_report_as_a_file(path, by):
    assert piped(path).report(by, system=True) == gatorpy.open(path).report(by, system=True)


def test_a_pipe_is_read_once_and_then_still_has_its_warnings(path):
    capture = piped(path)
    capture.report()
    assert capture.warnings == gatorpy.open(path).warnings
    with pytest.raises(gatorpy.CaptureError, match="only once"):
        capture.info()


def test_reading_needs_nothing_of_the_recording_side(path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["gatorpy.linux", "gatorpy.record", "trio", "pyudev", "fcntl"]))
from gatorpy.cli.main import main
sys.exit(main(["info"]) or main(["report"]) or main(["dump", "-"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=path.parent,
        input=path.read_bytes(),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b"do_syscall") == 2
