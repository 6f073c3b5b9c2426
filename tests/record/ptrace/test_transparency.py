"""The target behaves as it would untraced, whatever happens to it or to gatorpy."""

import os
import signal
from contextlib import contextmanager
from subprocess import PIPE

import pytest

import gatorpy
from tests.support import watching
from tests.support.cli import finish, wait_for

pytestmark = pytest.mark.slow
PTRACE = ("record", "--engine", "ptrace")


def threads(pid, field):
    return [watching.status(int(tid), field) for tid in os.listdir(f"/proc/{pid}/task")]


def states(pid):
    return sorted(state[0] for state in threads(pid, "State"))


@contextmanager
def stuck(cli, program):
    """On the way out it must be untraced and running, and none of its waits may have returned."""
    with cli.spawn(program("stuck"), stdin=PIPE) as target:
        target.stdout.readline()
        wait_for(lambda: states(target.pid) == list("RSSSSS"))
        yield target.pid
        wait_for(lambda: set(threads(target.pid, "TracerPid")) == {"0"})
        wait_for(lambda: states(target.pid) == list("RSSSSS"))
        finish(target, status=0)


def test_no_wait_returns_early(traced, program):
    lines = traced("--", program("impatient"), 1).stdout.splitlines()
    counts = {name: (int(made), int(early)) for name, made, early in map(str.split, lines)}
    assert len(counts) == 9
    assert all(made > 5 for made, _ in counts.values()), counts
    assert {name: early for name, (_, early) in counts.items() if early} == {}


def test_signals_and_job_control_work_as_they_do_untraced(cli, traced, program):
    done = traced("--", program("signalled"), 100)
    assert done.stdout == cli.run(program("signalled"), 100).stdout
    assert "traps 200, others 100\nalarms 100, waits ended 100" in done.stdout
    for passed in ("200 SIGTRAP", "100 SIGUSR2", "100 SIGALRM", "1 SIGSTOP", "1 SIGCONT"):
        assert passed in done.stderr
    samples = [e for e in gatorpy.open(cli.folder / "capture.gpy").events() if "state" in e]
    assert any(sample["state"] == "T" and "main" in sample["stack"] for sample in samples)


def test_a_command_inherits_what_it_would_alone(cli, traced, program):
    assert traced("--", program("inherited")).stdout == cli.run(program("inherited")).stdout


def test_attaching_shows_where_each_thread_is_stuck_and_leaves_it_there(cli, traced, program):
    with stuck(cli, program) as pid:
        traced("-p", pid, "--duration", 0.3, "--call-graph", "dwarf,4K")
    capture = gatorpy.open(cli.folder / "capture.gpy")
    samples = [event for event in capture.events() if event["type"] == "sample"]
    found = {(sample["syscall"], name) for sample in samples for name in sample["stack"]}
    assert found >= {("write", "in_write"), ("read", "main"), (None, "spinning")}
    assert ("clock_nanosleep", "in_sleep") in found
    assert {name for call, name in found if "epoll" in (call or "")} >= {
        "in_timed_epoll",
        "in_endless_epoll",
    }


def test_attaching_follows_present_and_future_threads_and_children(cli, program):
    with cli.spawn(program("family"), stdin=PIPE) as target:
        target.stdout.readline()
        with cli.start(*PTRACE, "-p", target.pid) as recorder:
            watching.await_frame(recorder, cli.folder)
            finish(target)
            finish(recorder)
    rows = {row["function"]: row for row in cli.rows("function")}
    for name in ("present_thread", "present_child", "future_thread", "future_child"):
        assert rows[name]["total_pct"] == pytest.approx(25, abs=5)
    assert [row["self_pct"] for row in cli.rows("thread")[:4]] == pytest.approx([25] * 4, abs=5)


@pytest.mark.parametrize("victim", ["recorder", "sampler"])
def test_an_attached_process_runs_on_when_gatorpy_is_killed_in_a_sample(cli, program, victim):
    with stuck(cli, program) as pid, cli.start(*PTRACE, "-p", pid, "-F", 20000) as recorder:
        watching.await_frame(recorder, cli.folder, "flush")
        sampler = int(watching.status(pid, "TracerPid"))

        def is_frozen_in_a_sample():
            os.kill(sampler, signal.SIGCONT)
            wait_for(lambda: "T" not in states(sampler))
            os.kill(sampler, signal.SIGSTOP)
            wait_for(lambda: "T" in states(sampler))
            return "t" in states(pid)

        wait_for(is_frozen_in_a_sample)
        os.kill(sampler if victim == "sampler" else recorder.pid, signal.SIGKILL)
        said = finish(recorder, status=1 if victim == "sampler" else -signal.SIGKILL).stderr
    assert ("was killed" in said) == (victim == "sampler")
    assert gatorpy.open(cli.folder / "capture.gpy").info()["samples"] > 0


@pytest.mark.parametrize("rate", [100, 10_000])  # at the second, a tick is due at once
def test_a_stopped_process_stays_stopped(cli, traced, rate):
    with cli.spawn("sleep", 600) as target:
        target.send_signal(signal.SIGSTOP)
        wait_for(lambda: states(target.pid) == ["T"])
        traced("-p", target.pid, "-F", rate, "--max-samples", 5)
        wait_for(lambda: states(target.pid) == ["T"])
        target.send_signal(signal.SIGCONT)
        wait_for(lambda: states(target.pid) == ["S"])
    assert [sample["state"] for sample in cli.events("sample")] == ["T"] * 5


def test_an_output_that_nobody_reads_costs_ticks_and_never_holds_the_command(cli, program):
    flags = ("-o", "-", "--compress", "none", "-F", 5000, "--call-graph", "dwarf,64K")
    with cli.start(*PTRACE, *flags, "--", program("hoard"), stdin=PIPE, text=False) as recorder:
        assert b"output is too slow" in recorder.stderr.readline()
        recorder.stdin.write(b"x")
        recorder.stdin.flush()
        assert recorder.stderr.readline() == b"done\n"
        (cli.folder / "capture.gpy").write_bytes(finish(recorder).stdout)
    assert gatorpy.open(cli.folder / "capture.gpy").info()["complete"]
