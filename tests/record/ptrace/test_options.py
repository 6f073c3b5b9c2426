"""The engine's own options, those that it shares, and its refusals."""

import os
import pwd
import shutil
import signal
import stat
from subprocess import PIPE

import pytest

import gatorpy
from tests.support import needs, watching
from tests.support.cli import finish, wait_for

PTRACE = ("record", "--engine", "ptrace")
SHOW_PLACES = (
    "for pid in $$ $PPID; do grep Cpus_allowed_list /proc/$pid/status | cut -f2;"
    " cut -d' ' -f40,41 /proc/$pid/stat; done"
)


def opened(cli):
    return gatorpy.open(cli.folder / "capture.gpy")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--engine ptrace -e cycles -- true", "-e"),
        ("--engine ptrace", "a command or -p"),
        ("--engine perf --stop-all -- true", "--stop-all"),
        ("-F 0.5 -- true", "--engine ptrace"),
        ("--interval 1ms -F 5 -- true", "--interval"),
        ("--fifo 100 -- true", "1 to 99"),
    ],
)
def test_options_that_do_not_fit_the_engine_are_bad_usage(cli, flags, named):
    assert named in cli("record", *flags.split(), status=2).stderr


@pytest.mark.slow
def test_a_fractional_rate_and_a_limit_on_samples(cli):
    said = cli("record", "--interval", "80ms", "--max-samples", 3, "--", "sleep", 600).stderr
    assert "using the ptrace engine, for --interval" in said
    capture = opened(cli)
    info = capture.info()
    assert (info["sampling"]["rate_hz"], info["samples"]) == (12.5, 3)
    assert info["ended_by"] == "max_samples"
    assert info["duration_s"] >= 0.24


@pytest.mark.slow
def test_a_baseline_has_times_but_no_stops_and_keeps_the_exit_status(cli, traced, program):
    traced("-F", 0, "--", "sh", "-c", f"{program('split')} 0.1; kill -SEGV $$", status=139)
    capture = opened(cli)
    assert (capture.info()["samples"], capture.info()["pace"]["stops"]) == (0, 0)
    rows = {row["name"]: row for row in capture.report("thread")["rows"]}
    assert rows["split"]["cpu_s"] == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
def test_time_while_paused_is_left_out(cli):
    def switches():
        return sum(kind == "counting" for kind, _ in watching.frames(cli.folder / "capture.gpy"))

    with cli.start(*PTRACE, "--paused", "--", "cat", stdin=PIPE) as recorder:
        watching.await_frame(recorder, cli.folder, "flush")
        for count in (1, 2, 3):
            recorder.send_signal(signal.SIGUSR1)
            wait_for(lambda count=count: switches() == count)
        finish(recorder)
    capture = opened(cli)
    events = list(capture.events())
    on, off, on_again, end = (event["time_ns"] for event in events if event["type"] == "counting")
    times = [event["time_ns"] for event in events if event["type"] == "sample"]
    assert times
    assert all(on < time < off or on_again < time < end for time in times)
    [row] = capture.report("thread")["rows"]
    lived_s = row["cpu_s"] + row["runnable_s"] + row["blocked_s"]
    assert 0 < lived_s <= (off - on + end - on_again) / 1e9 + 0.005


@pytest.mark.slow
def test_isolation_and_real_time_priority_reach_the_sampler_and_the_command(root_cli):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        needs.absent("a second CPU")
    if root_cli.run("chrt", "-f", 1, "true", status=None).returncode:
        needs.absent("real-time scheduling")
    two = root_cli.under("taskset", "-c", ",".join(map(str, cpus)))
    done = two("record", "--isolate", "--rr", 7, "--", "sh", "-c", SHOW_PLACES)
    assert done.stdout.split() == list(map(str, (cpus[0], 7, os.SCHED_RR, cpus[1], 8, os.SCHED_RR)))

    with two.spawn("sleep", 600) as target:
        wait_for(lambda: watching.status(target.pid, "Name") == "sleep")
        with two.start("record", "--isolate", "--fifo", 3, "-p", target.pid) as recorder:
            wait_for(lambda: os.sched_getscheduler(target.pid) == os.SCHED_FIFO)
            assert os.sched_getaffinity(target.pid) == {cpus[0]}
            recorder.terminate()
            finish(recorder)
        assert os.sched_getscheduler(target.pid) == os.SCHED_OTHER
        assert os.sched_getaffinity(target.pid) == set(cpus)


@pytest.mark.slow
def test_isolation_warns_on_a_single_core(cli):
    alone = cli.under("taskset", "-c", min(os.sched_getaffinity(0)))
    assert "single core" in alone("record", "--isolate", "--", "true").stderr


@pytest.mark.slow
def test_real_time_priority_is_refused_without_the_privilege(user_cli):
    limited = user_cli.under("prlimit", "--rtprio=0")
    said = limited("record", "--fifo", 5, "--", "touch", "ran", status=125).stderr
    assert "CAP_SYS_NICE" in said
    assert not (user_cli.folder / "ran").exists()


@pytest.mark.slow
def test_another_users_process_and_a_traced_one_are_refused(user_cli, root_cli):
    with root_cli.spawn("sleep", 600) as target:
        assert "another user's" in user_cli(*PTRACE, "-p", target.pid, status=1).stderr
        with root_cli.start(*PTRACE, "-p", target.pid, "-o", "first.gpy"):
            tracer = wait_for(lambda: int(watching.status(target.pid, "TracerPid")))
            said = root_cli(*PTRACE, "-p", target.pid, status=1).stderr
    assert "another tracer" in said
    assert f"pid {tracer}" in said
    assert not (root_cli.folder / "capture.gpy").exists()


@pytest.mark.slow
def test_a_setuid_program_is_refused_unless_root_traces_it(user_cli, root_cli, program):
    owner = pwd.getpwnam("daemon").pw_uid
    command = shutil.copy(program("inherited"), user_cli.folder / "privileged")
    os.chown(command, owner, -1)
    command.chmod(0o755 | stat.S_ISUID)
    try:
        refused = user_cli(*PTRACE, "--", command, status=125)
        indirect = user_cli(*PTRACE, "--", "env", command)
        by_root = root_cli(*PTRACE, "--user", "nobody", "--", "./privileged")
    finally:
        command.unlink()
    assert ("setuid" in refused.stderr, refused.stdout) == (True, "")
    assert f"euid {owner}\n" in indirect.stdout
    assert "would lose its privilege" in indirect.stderr
    assert f"euid {owner}\n" in by_root.stdout


@pytest.mark.slow
def test_what_neither_engine_can_do_is_refused_with_each_cause(cli, program):
    confined = cli.under(program("forbid"), "perf_event_open")
    assert "leave out -e" in confined("record", "-e", "cycles", "--", "true", status=125).stderr
    neither = confined.under(program("forbid"), "ptrace")
    said = neither("record", "--", "touch", "ran", status=125).stderr
    assert "blocks perf_event_open" in said
    assert "blocks ptrace" in said
    assert "blocks ptrace" in neither(*PTRACE, "--", "touch", "ran", status=125).stderr
    assert list(cli.folder.iterdir()) == []
