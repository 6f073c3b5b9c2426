"""`record -p` follows running processes."""

import signal
from subprocess import PIPE

import pytest

from tests.support import watching
from tests.support.cli import finish
from tests.support.tiers import thorough

MEMBERS = ("present_thread", "present_child", "future_thread", "future_child")


@pytest.mark.slow
def test_present_and_future_threads_and_children_are_each_sampled_once(each_cli, program):
    with each_cli.spawn(program("family"), stdin=PIPE) as target:
        target.stdout.readline()
        with each_cli.start("record", "-p", target.pid) as recorder:
            watching.await_frame(recorder, each_cli.folder, "snapshot_end")
            finish(target)
            finish(recorder)  # by itself, since its process has gone
    shares = {row["function"]: row["self_pct"] for row in each_cli.rows("function")}
    assert {name: shares[name] for name in MEMBERS} == pytest.approx(
        dict.fromkeys(MEMBERS, 25), abs=5
    )


@pytest.mark.slow
@pytest.mark.parametrize("descriptors", ["256:256", *thorough("1024:")])
def test_the_busy_one_of_2000_threads_is_found_whatever_the_limit_on_files(
    each_cli, program, descriptors
):
    limited = each_cli.under("prlimit", f"--nofile={descriptors}")
    with each_cli.spawn(program("crowd"), 2000) as target:
        assert target.stdout.readline() == "ready\n"
        said = limited("record", "-p", target.pid, "--duration", "500ms").stderr
    assert each_cli.rows("function")[0]["function"] == "busy"
    if descriptors == "256:256":
        assert "ulimit -n" in said


@pytest.mark.slow
def test_several_processes_are_followed_and_left_running(cli, program):
    with cli.spawn(program("crowd"), 0) as first, cli.spawn(program("crowd"), 0) as second:
        for target in (first, second):
            target.stdout.readline()
        with cli.start("record", "-p", f"{first.pid}, {second.pid}") as recorder:
            watching.await_frame(recorder, cli.folder, "flush")
            recorder.send_signal(signal.SIGINT)
            finish(recorder)
        assert (first.poll(), second.poll()) == (None, None)
    assert {row["pid"] for row in cli.rows("process") if row["samples"]} == {first.pid, second.pid}


@pytest.mark.slow
def test_a_shell_is_followed_without_the_recorder_that_it_started(cli):
    cli.under("sh", "-c", '"$@" -p $$; :', "sh")("record", "--duration", "300ms")
    assert not [row for row in cli.rows("thread") if row["samples"]]


def test_another_users_process_is_refused_with_the_fix(user_cli, root_cli):
    with root_cli.spawn("sleep", 600) as target:
        said = user_cli("record", "-p", target.pid, status=1).stderr
    assert "another user's" in said
    assert "sudo" in said


@pytest.mark.slow
def test_a_process_whose_first_thread_has_exited_is_followed_to_its_last(cli, program):
    with cli.spawn(program("relay"), stdin=PIPE) as target:
        target.stdout.readline()
        with cli.start("record", "-p", target.pid, "-e", "page-faults", "-c", 1) as recorder:
            watching.await_frame(recorder, cli.folder, "snapshot_end")
            finish(target)
            finish(recorder)
    samples = [row["samples"] for row in cli.rows("thread") if row["name"] == "last"]
    assert samples == pytest.approx([1000] * 8, abs=50)
