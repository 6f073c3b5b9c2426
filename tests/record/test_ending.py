"""However a run ends, the capture reads and nothing is left behind."""

import os
import signal
import time
from subprocess import PIPE

import pytest

from tests.support import watching
from tests.support.cli import finish, wait_for

QUICK = ("record", "--workload-only")


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -SEGV $$", 139)])
def test_a_failing_command_gives_its_status_and_a_whole_capture(cli, script, status):
    cli("record", "--", "sh", "-c", f"ulimit -c 0; {script}", status=status)
    info = cli.json("info")
    assert info["complete"]
    assert info["workload"]["exit_code"] == status


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_too_and_leaves_a_whole_capture(cli, number):
    with cli.start(*QUICK, "--", "sh", "-c", "echo; sleep 600; :") as recorder:
        recorder.stdout.readline()
        wait_for(lambda: len(watching.session_members(recorder.pid)) == 4)
        recorder.send_signal(number)
        finish(recorder, status=128 + number)
        wait_for(lambda: not watching.session_members(recorder.pid))
    assert cli.json("info")["complete"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_recording_of_the_system_with_status_0(root_cli, number):
    with root_cli.start("record") as recorder:
        watching.await_frame(recorder, root_cli.folder)
        recorder.send_signal(number)
        finish(recorder)
    info = root_cli.json("info")
    assert (info["complete"], info["scope"], info["workload"]) == (True, "system", None)


@pytest.mark.slow
def test_a_killed_recorder_leaves_a_readable_capture_and_a_running_command(cli, program):
    script = f"{program('faulting')}; echo $$; read go; echo alive"
    exactly = ("-e", "page-faults", "-c", 1)
    with cli.start("record", *exactly, "--", "sh", "-c", script, stdin=PIPE) as recorder:
        pid = int(recorder.stdout.readline())
        done_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)

        def flushed_ns():
            frames = watching.frames(cli.folder / "capture.gpy")
            return max((body["time_ns"] for kind, body in frames if kind == "flush"), default=0)

        # By its time, since a writer that is behind still has older ones to write.
        wait_for(lambda: flushed_ns() > done_ns)
        recorder.kill()
        recorder.wait()
        wait_for(lambda: watching.session_members(recorder.pid) == [pid])
        assert finish(recorder, status=-signal.SIGKILL, input="\n").stdout == "alive\n"
    assert not cli.json("info")["complete"]
    report = cli.json("report")
    samples = {row["function"]: row["samples"] for row in report["rows"]}
    assert (samples["heavy"], samples["light"]) == (300, 100)
    assert any("cut" in warning for warning in report["warnings"])


@pytest.mark.slow
def test_duration_ends_the_commands_whole_tree_with_status_0(cli):
    with cli.start(*QUICK, "--duration", "500MS", "--", "sh", "-c", "sleep 600; :") as recorder:
        finish(recorder)
        wait_for(lambda: not watching.session_members(recorder.pid))
    info = cli.json("info")
    assert info["workload"]["exit_code"] == 128 + signal.SIGTERM
    assert info["duration_s"] >= 0.49


@pytest.mark.slow
def test_a_command_that_ignores_sigterm_is_killed(cli):
    deaf = cli.under("env", "--ignore-signal=TERM")
    assert "was killed" in deaf(*QUICK, "--duration", "100ms", "--", "sleep", 600).stderr
    assert cli.json("info")["workload"]["exit_code"] == 128 + signal.SIGKILL


@pytest.mark.slow
def test_max_size_stops_the_run_cleanly(cli, program):
    flags = ("--max-size", "2M", "--raw", "--compress", "none", "-e", "page-faults", "-c", 10)
    said = cli(*QUICK, *flags, "--", program("tally"), 10**10).stderr
    assert "--max-size" in said
    assert cli.json("info")["complete"]
    assert os.path.getsize(cli.folder / "capture.gpy") >= 2 << 20


@pytest.mark.slow
def test_a_recorder_that_can_start_no_thread_says_so_and_ends_the_command(cli):
    # A thread's stack is as large as the limit on the main one, which here can't fit.
    cramped = cli.under("prlimit", f"--stack={2 << 30}", f"--as={1 << 30}")
    with cramped.start(*QUICK, "--", "sleep", 600) as recorder:
        assert "ulimit" in finish(recorder, status=125).stderr
        assert watching.session_members(recorder.pid) == []
