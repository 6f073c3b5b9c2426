"""Who waited for whom, in programs whose chains are known by construction."""

import os
import re
import shutil
import signal
from collections import Counter
from subprocess import PIPE

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT, finish, wait_for
from tests.support.stacks import plain_bytes
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
# Each job is a sleep, so the chain does not depend on how busy the machine is.
MAKEFILE = """
link: c d ; sleep 0.31
a: ; sleep 0.12
b: ; sleep 1.6
c: a ; sleep 0.13
d: b ; sleep 0.44
"""
CHAIN = {("sleep", "1.6"), ("sleep", "0.44"), ("sleep", "0.31")}
STAGE = "import sys\nfor line in sys.stdin: sum(range({})); print(line, end='', flush=True)"


def assert_whole(report):
    assert sum(row["path_s"] for row in report["rows"]) == pytest.approx(report["duration_s"])
    for row in (row for row in report["rows"] if row["name"] != "[unknown]"):
        assert row["path_s"] == pytest.approx(
            row["running_s"] + row["runnable_s"] + row["blocked_s"]
        )


@pytest.mark.alone
def test_two_commands_find_the_slow_frame_its_wait_and_who_held_the_lock(root_cli, program):
    root_cli("record", "--time-calls", "frame", "--", program("frame_loop", "-O2"))
    slowest = ("--during", "frame", "--slowest", 1)
    text = root_cli("report", "--waits", *slowest).stdout
    assert re.search(r"futex +update_scene +indexer", text)
    assert "indexer ran most in rebuild_index" in text

    [phase] = root_cli.rows("phase")
    assert (phase["name"], phase["count"]) == ("frame", 120)
    wait = root_cli.json("report", "--waits", *slowest)["rows"][0]
    assert {"update_scene", "frame", "main"} <= set(wait["stack"])
    assert "indexer" in wait["waker_stack"]
    assert 0 <= wait["start_s"] - phase["max_start_s"] < phase["max_s"] - wait["duration_s"]
    path = root_cli.json("report", "--critical-path", *slowest)
    assert_whole(path)
    assert path["duration_s"] == pytest.approx(phase["max_s"])
    first = path["rows"][0]
    assert (first["name"], first["functions"][0]["function"]) == ("indexer", "rebuild_index")
    assert re.search(r"^Path +indexer ", root_cli("report", *slowest).stdout, re.MULTILINE)
    # The call is its own thread's, so what the other ran meanwhile is not in it.
    assert "rebuild_index" not in {row["function"] for row in root_cli.rows("function", *slowest)}
    assert "rebuild_index" in root_cli("report", "--system", *slowest).stdout


@pytest.mark.parametrize("engine", ["perf", *thorough("ptrace")])
def test_the_critical_path_of_a_build_is_its_longest_chain(each_cli, engine):
    (each_cli.folder / "Makefile").write_text(MAKEFILE)
    each_cli("record", "--engine", engine, "--", needs.program("make"), "-sj2")
    report = each_cli.json("report", "--critical-path")
    assert_whole(report)
    slept = {
        tuple(r["argv"]): r["blocked_s"]
        for r in report["rows"]
        if (r["blocked_s"] or 0) > 0.1 and r["name"] == "sleep"
    }
    assert set(slept) == CHAIN
    for (_, length), blocked_s in slept.items():
        assert blocked_s > 0.9 * float(length)
    assert any("no wake-ups" in one for one in report["warnings"]) == (
        engine == "ptrace" or not each_cli.is_root
    )

    make, *jobs = sorted(each_cli.rows("process"), key=lambda row: row["start_s"])
    assert make["argv"][1:] == ["-sj2"]
    assert len(jobs) == 5
    for job in jobs:
        assert job["parent_pid"] == make["pid"]
        assert job["end_s"] - job["start_s"] >= float(job["argv"][1])
    assert re.search(r"\d  make -sj2\n.*\d    sleep ", each_cli("report", "--by", "process").stdout)


def test_a_pipeline_blames_its_slow_stage(root_cli):
    (root_cli.folder / "slow.py").write_text(STAGE.format(150_000))
    root_cli("record", "--", "sh", "-c", "seq 400 | /usr/bin/python3 slow.py | cat > /dev/null")
    report = root_cli.json("report", "--critical-path")
    assert_whole(report)
    assert report["rows"][0]["argv"] == ["/usr/bin/python3", "slow.py"]
    assert report["rows"][0]["path_s"] > 0.8 * report["duration_s"]


def test_a_helper_that_holds_a_lock_for_a_moment_is_not_blamed(root_cli, program):
    root_cli("record", "--", program("heartbeat"))
    threads = {row["name"]: row for row in root_cli.rows("thread")}
    path = {row["name"]: row for row in root_cli.json("report", "--critical-path")["rows"]}
    assert threads["helper"]["blocked_s"] > 0.99
    assert "helper" in {wait["waker_name"] for wait in path["heartbeat"]["waits"]}
    # On a busy machine the moment can be long, and then the sleep did hold it up.
    assert path["helper"]["blocked_s"] < 0.5 or threads["heartbeat"]["blocked_s"] >= 0.1


def test_a_sender_on_loopback_is_the_waker_and_a_timer_is_named(root_cli, program):
    root_cli("record", "--", program("ping"), 50, "tcp")
    waits = Counter(
        (w["name"], w["waker_name"]) for w in root_cli.json("report", "--waits")["rows"]
    )
    assert waits["ping", "server"] >= 25
    assert waits["server", "[timer]"] >= 45
    assert not {"[network]", "[interrupt]"} & {waker for _, waker in waits}


@pytest.mark.parametrize("flags", [(), ("--workload-only",)], ids=str)
def test_attaching_records_wakeups_and_no_other_processs_stack(root_cli, program, flags):
    shutil.copy(program("napper"), root_cli.folder / "covert-job")
    with (
        root_cli.spawn("./covert-job", 99999, 1),
        root_cli.spawn(program("ping"), 50, "pipe", "wait", stdin=PIPE) as ping,
    ):
        words = ("record", *flags, "--raw", "--off-cpu", "-p", ping.pid)
        with root_cli.start(*words) as recorder:
            wait_for((root_cli.folder / "capture.gpy").exists)
            finish(ping, input="\n")
            finish(recorder)
    capture = gatorpy.open(root_cli.folder / "capture.gpy")
    waits = capture.waits()["rows"]
    assert {row["pid"] for row in capture.report("thread", system=True)["rows"]} == {ping.pid}
    assert b"covert" not in plain_bytes((root_cli.folder / "capture.gpy").read_bytes())
    if flags:
        assert not len(capture.wakeups)
        return
    answered = [one for one in waits if (one["name"], one["waker_name"]) == ("ping", "server")]
    assert len(answered) >= 25
    assert all("server" in one["waker_stack"] for one in answered[:10] if one["syscall"] == "read")
    assert len(capture.wakeups) <= len(capture.switches) / 2 + 4  # none is there twice
    [outside] = [one for one in waits if one["waker_name"] == "[unknown]"]
    assert outside["waker_tid"] == os.getpid()
    assert "write" in " ".join(outside["waker_stack"])  # in the kernel
    assert [one["waker_name"] for one in waits].count("[timer]") >= 45


def test_only_the_workloads_command_lines_are_kept(root_cli):
    loop = "while :; do sleep 0.0123454321; done"
    with root_cli.spawn("sh", "-c", loop):
        root_cli("record", "--", "sh", "-c", "sleep 0.30201; :")
    stored = plain_bytes((root_cli.folder / "capture.gpy").read_bytes())
    assert b"0.0123454321" not in stored
    rows = root_cli.rows("process", "--system")
    assert sorted(row["argv"] for row in rows if row["argv"])[1] == ["sleep", "0.30201"]
    assert sum(bool(row["argv"]) for row in rows) == 2


def test_system_calls_are_counted_as_strace_counts_them(root_cli):
    """`perf trace -s` misses a call now and then."""
    command = ("dd", "if=/dev/zero", "of=/dev/null", "count=500", "status=none")
    table = root_cli.run(needs.program("strace"), "-c", *command).stderr
    rows = re.findall(r"^ *\S+ +\S+ +\d+ +(\d+) +(\d*) +(?!total)(\w+)$", table, re.MULTILINE)
    theirs = {name: (int(count), int(errors or 0)) for count, errors, name in rows}
    root_cli("record", "--syscalls", "--", *command)
    ours = root_cli.rows("syscall")
    assert theirs["write"] == (500, 0)
    assert {row["name"]: (row["count"], row["errors"]) for row in ours} == theirs
    assert all(0 < row["median_s"] <= row["max_s"] for row in ours if row["name"] != "execve")


def test_a_fork_counts_once_and_an_error_has_its_name(root_cli):
    script = "(:); (:); sleep 0.05; cat /no/such/file; :"
    root_cli("record", "--workload-only", "--syscalls", "--", "sh", "-c", script)
    rows = {row["name"]: row for row in root_cli.rows("syscall")}
    assert sum(rows[name]["count"] for name in ("clone", "fork", "vfork") if name in rows) == 4
    assert rows["clock_nanosleep"]["max_s"] >= 0.05
    assert rows["openat"]["errnos"]["ENOENT"] >= 1


@pytest.mark.alone  # another test's burst of switches can fill the ring of stack copies
def test_timing_calls_changes_nothing_that_the_program_does(root_cli):
    source = CHECKOUT / "tests/programs/awkward_calls.cpp"
    root_cli.run(needs.program("g++"), "-O2", "-pthread", source, "-o", "app")
    names = "scene::thrower,depth_of_stack,jumps,nests,chooses"
    timed = root_cli("record", "--time-calls", names, "--", "./app")
    assert timed.stdout == root_cli.run("./app").stdout
    report = root_cli.json("report", "--by", "phase")
    rows = {row["name"]: row for row in report["rows"]}
    counts = {"scene::thrower": 5, "depth_of_stack": 1, "jumps": 7, "nests": 5, "chooses": 8}
    assert {name: row["count"] for name, row in rows.items()} == counts
    assert any("left out 5 calls" in warning for warning in report["warnings"])
    assert rows["jumps"]["median_s"] >= 0.0198  # with the function that it jumps to
    assert rows["chooses"]["max_s"] >= 0.02
    # Three threads were in it, two of them at once.
    threads = root_cli.rows("thread", "--during", "jumps")
    times_s = [row["cpu_s"] + row["runnable_s"] + row["blocked_s"] for row in threads]
    assert (len(times_s), sum(times_s)) == (3, pytest.approx(rows["jumps"]["total_s"], rel=1e-3))
    path = root_cli.json("report", "--critical-path", "--during", "jumps")
    assert path["path_s"] == pytest.approx(rows["jumps"]["total_s"])
    stream = plain_bytes((root_cli.folder / "capture.gpy").read_bytes())
    assert (
        re.search(rb"gatorpy_\d+:", stream)[0].decode() not in root_cli("list", "tracepoint").stdout
    )


@pytest.mark.parametrize("scope", [(), ("--workload-only",)], ids=str)
def test_calls_are_still_timed_after_a_thread_has_ended(root_cli, program, scope):
    built = program("joins", "-O2")
    root_cli("record", *scope, "--time-calls", f"step@{built}", "--", "sh", "-c", f"{built}; :")
    assert [row["count"] for row in root_cli.rows("phase")] == [40]


@pytest.mark.alone
@pytest.mark.parametrize(("round_trips", "counts"), [(2000, [1]), (50_000, [])])
def test_a_call_outlasts_a_loss_of_stack_copies_but_not_of_its_own_ring(
    root_cli, program, round_trips, counts
):
    """A switch takes 16 kB of the 8 MiB for stacks, and some 200 bytes of the other 4 MiB."""
    words = ("record", "-m", "4M", "--time-calls", "held", "--", program("held_call", "-O2"))
    bystander = root_cli.under("taskset", "-c", min(os.sched_getaffinity(0)))
    with root_cli.start(*words, stdin=PIPE) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGSTOP)
        bystander.run(needs.perf(), "bench", "sched", "pipe", "-l", round_trips)
        recorder.send_signal(signal.SIGCONT)
        finish(recorder, input="")
    assert root_cli.json("info")["lost"]
    assert [row["count"] for row in root_cli.rows("phase") if row["count"]] == counts


def test_a_function_of_one_instruction_is_refused(root_cli, program):
    done = root_cli(
        "record", "--time-calls", "only_jumps", "--", program("joins", "-O2"), status=125
    )
    assert "its first instruction leaves it" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--time-calls", "absent"), "there is no function absent in"),
        (("--time-calls", "main@/no/such"), "No such file"),
        (("--time-calls", "main@nowhere"), "there is no nowhere"),
        (("--syscalls", "-C", "0"), "Leave out -C"),
        (("--syscalls", "--engine", "ptrace"), "needs perf_event"),
    ],
    ids=str,
)
def test_what_cant_be_timed_is_refused_before_the_command_runs(root_cli, words, message):
    done = root_cli("record", *words, "--", "touch", "ran", status=None)
    assert done.returncode and message in done.stderr
    assert not list(root_cli.folder.iterdir())


def test_an_ordinary_user_is_told_that_it_needs_root(user_cli):
    done = user_cli("record", "--time-calls", "main", "--", "true", status=None)
    assert done.returncode and "sudo" in done.stderr


def test_a_librarys_function_is_found_without_its_path(root_cli, program):
    root_cli("record", "--time-calls", "usleep", "--", program("ping"), 20, "pipe")
    [row] = root_cli.rows("phase")
    assert row["count"] == 20
    assert row["median_s"] >= 0.00198


@pytest.mark.parametrize(
    "how",
    [
        ("sched", "record"),
        ("record", "-a", "--switch-events"),
        ("record", "--sample-cpu", "--switch-events"),
    ],
    ids=" ".join,
)
def test_perfs_own_recordings_feed_the_same_reports(root_cli, how):
    (root_cli.folder / "Makefile").write_text(MAKEFILE)
    clock = ("-e", "cpu-clock") * (how[0] == "record")
    build = ("sh", "-c", 'echo $$; exec "$0" -sj2', needs.program("make"))  # others may run one too
    # For build IDs perf opens every process's binary, and hangs on one that has become a FIFO.
    flags = (*clock, "--no-buildid", "--no-bpf-event", "-o", "perf.data")
    pid = int(root_cli.run(needs.perf(), *how, *flags, "--", *build).stdout)
    waits = root_cli.json("report", "perf.data", "--waits", "--comm", "sleep")["rows"]
    lengths_s = sorted(one["duration_s"] for one in waits)[-5:]
    assert all(
        a - b + 1e-3 >= 0 for a, b in zip(lengths_s, (0.12, 0.13, 0.31, 0.44, 1.6), strict=True)
    )
    [make] = [r for r in root_cli.rows("thread", "perf.data", "--comm", "make") if r["tid"] == pid]
    assert make["blocked_s"] > 2
    path = root_cli.json("report", "perf.data", "--critical-path", "--tid", make["tid"])
    slept = [r["blocked_s"] for r in path["rows"] if r["name"] == "sleep" and r["blocked_s"] > 0.1]
    assert len(slept) == 3
    assert min(slept) >= 0.309


def test_a_tracepoint_keeps_its_fields_from_either_recorder(root_cli):
    event = "sched:sched_process_exec"
    root_cli(
        "record", "--workload-only", "-e", f"cpu-clock,{event}", "--", "sh", "-c", "/bin/echo; :"
    )
    piped = root_cli.run(needs.perf(), "record", "-qe", event, "-o", "-", "/bin/true", text=False)
    (root_cli.folder / "perf.data").write_bytes(piped.stdout)
    for name, program in (("capture.gpy", "/bin/echo"), ("perf.data", "/bin/true")):
        events = gatorpy.open(root_cli.folder / name).events()
        assert program in [
            one["fields"]["filename"] for one in events if one["type"] == "tracepoint"
        ]
