"""`record --last` on the real kernel."""

import os
import signal
import sys
import time
from dataclasses import replace
from random import Random

import pytest

import gatorpy
from tests.faults.trial import Trial
from tests.support import needs, watching
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow
# As on a stalled disk, no capture can be made until there is a file called go.
STALLING = """
import os, time
from gatorpy.cli.main import run
from gatorpy.record import destination

def stalled(path, create=destination.create_private):
    while not os.path.exists("go"):
        time.sleep(0.02)
    return create(path)

destination.create_private = stalled
run()
"""


@pytest.fixture
def trial(cli, program):
    return lambda way, cli=cli: Trial(cli, program("ordeal", "-O1"), way, Random(0))


def hear(recorder, words):
    while words not in (line := recorder.stderr.readline()):
        assert line
    return line


def touches(path):
    rows = gatorpy.open(path).report(children=False, inline=False, overview=False)["rows"]
    return sum(row["samples"] for row in rows if row["function"] == "touch")


def test_each_dump_has_just_its_own_stretch_and_no_file_is_touched_until_then(cli, trial):
    needs.root()
    (cli.folder / "capture-1.gpy").write_text("earlier")
    cache = cli.folder / "cache"
    run = trial("system", cli.with_env(GATORPY_CACHE_DIR=str(cache)))
    with run.recording("--last", "500ms", "-m", "16M") as recorder:
        run.await_workload()
        run.do("touch", 1000)
        time.sleep(0.5)
        assert os.listdir(cli.folder) == ["capture-1.gpy"]
        run.note_descriptors()
        # With no more faults, a time comes when a dump has none, however slow this machine is.
        number = 1
        while number == 1 or touches(cli.folder / f"capture-{number}.gpy"):
            number += 1
            recorder.send_signal(signal.SIGUSR2)
            assert f"capture-{number}.gpy" in hear(recorder, "wrote")
        wait_for(cache.exists)
        before_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        run.do("touch", 234)
        assert "kept the last" in run.end()
    assert (cli.folder / "capture-1.gpy").read_text() == "earlier"
    for path in (cli.folder / f"capture-{number}.gpy", run.capture):
        capture = gatorpy.open(path)
        info = capture.info()
        assert info["complete"]
        assert info["duration_s"] >= 0.5
        assert any(f"the last {info['duration_s']:.2f} s of" in text for text in info["warnings"])
        for row in capture.report("cpu")["rows"]:
            total_s = row["busy_s"] + row["idle_s"] + row["unknown_s"]
            assert total_s == pytest.approx(info["duration_s"], abs=1e-6)
    start_ns = next(b["time_ns"] for kind, b in watching.frames(run.capture) if kind == "counting")
    assert touches(run.capture) == 234 or start_ns > before_ns


def test_ptrace_keeps_the_stack_of_a_thread_that_has_slept_since_long_before(cli, trial):
    run = trial("ptrace")
    with run.recording("--last", "200ms") as recorder:
        run.await_workload()

        def late_dump():
            recorder.send_signal(signal.SIGUSR2)
            capture = gatorpy.open(cli.folder / hear(recorder, "wrote").split()[-1].rstrip("."))
            return any("the last" in text for text in capture.info()["warnings"]) and capture

        capture = wait_for(late_dump)
        run.end()
    samples = [event for event in capture.events(inline=False) if event["type"] == "sample"]
    assert samples
    assert all(sample["name"] == "ordeal" and "main" in sample["stack"] for sample in samples)
    assert gatorpy.open(run.capture).info()["complete"]


def test_a_stalled_dump_holds_up_nothing_and_the_cap_is_told(cli, trial):
    run = trial("workload", replace(cli, entry=(sys.executable, "-c", STALLING)))
    with run.recording("--last", "1h", "--max-size", "1M", "--compress", "none") as recorder:
        run.await_workload()
        hear(recorder, "kill -USR2")

        def is_refused():
            recorder.send_signal(signal.SIGUSR2)
            time.sleep(0.05)
            return b"ignored SIGUSR2" in (pending(recorder.stderr) or b"")

        wait_for(is_refused)
        for _ in range(20):  # together, more than the queue and the rings hold
            run.do("touch", 10_000)
        (cli.folder / "go").touch()
        assert "Raise --max-size" in run.end()
    assert [touches(cli.folder / f"capture-{number}.gpy") for number in (1, 2)] == [0, 0]
    assert not (cli.folder / "capture-3.gpy").exists()
    info = gatorpy.open(run.capture).info()
    assert 0 < info["samples"] < run.made
    assert any("fitted in 1" in text for text in info["warnings"])


def pending(stream):
    os.set_blocking(stream.fileno(), False)
    try:
        return stream.buffer.read1()
    finally:
        os.set_blocking(stream.fileno(), True)


def test_a_dump_that_does_not_fit_leaves_the_recording_running(cli, trial):
    run = trial("ptrace")
    with run.recording("--last", "1m", under=("prlimit", "--fsize=1500")) as recorder:
        run.await_workload()
        hear(recorder, "kill -USR2")
        recorder.send_signal(signal.SIGUSR2)
        hear(recorder, "can't write capture-1.gpy")
        run.do("touch", 10)
        assert "can't write capture.gpy" in run.end(status=125)
    assert run.check(is_whole=False, path=cli.folder / "capture-1.gpy")
    assert run.check(is_whole=False)


@pytest.mark.parametrize("words", ["1ms", "30s --view", "30s --max-size 1K"])
def test_what_cannot_work_is_refused(cli, words):
    assert "--last" in cli("record", "--last", *words.split(), "--", "true", status=2).stderr
