"""`gatorpy stat` and `list` on this machine's kernel."""

import csv
import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.cli import finish, wait_for

pytestmark = pytest.mark.slow

GETPPID = "syscalls:sys_enter_getppid"
CPUS = sorted(os.sched_getaffinity(0))


def stat(cli, *words, **options):
    return json.loads(cli("stat", "--json", *words, **options).stderr)


def values(result):
    return [count["value"] for count in result["counts"]]


def is_counting(process):
    """Its interval lines show that: they are the first thing that it prints."""
    return wait_for(lambda: process.stderr.readline().startswith("time_s"))


def test_n_calls_count_as_n_across_the_whole_tree(root_cli, program):
    calls = program("calls")
    assert values(stat(root_cli, "-e", GETPPID, "--", calls, 12345)) == [12345]
    script = f"{calls} 100 & {calls} 20; wait"
    own = values(stat(root_cli, "-e", GETPPID, "--", "sh", "-c", "true"))[0]
    assert values(stat(root_cli, "-e", GETPPID, "--", "sh", "-c", script)) == [120 + own]


def test_counting_starts_after_exec_was_called(root_cli):
    events = "syscalls:sys_enter_execve,syscalls:sys_enter_exit_g*"
    assert values(stat(root_cli, "-e", events, "--", "true")) == [0, 1]


def test_per_cpu_rows_put_a_pinned_command_on_its_cpu(root_cli, program):
    words = ("-e", GETPPID, "--per-cpu", "--pin", CPUS[-1], "--", program("calls"), 77)
    counts = {count["cpu"]: count["value"] for count in stat(root_cli, *words)["counts"]}
    assert counts.pop(CPUS[-1]) == 77
    assert set(counts.values()) <= {0}


def test_the_system_on_one_cpu_includes_what_runs_there(root_cli, program):
    words = ("-a", "-C", CPUS[0], "--pin", CPUS[0], "-e", f"{GETPPID},cpu-clock")
    result = stat(root_cli, *words, "--", program("calls"), 50000)
    assert result["scope"] == "system"
    assert [count["cpus"] for count in result["counts"]] == [[CPUS[0]]] * 2
    assert values(result)[0] >= 50000
    assert 0 < values(result)[1] / 1e9 <= result["elapsed_s"]


def test_page_faults_agree_with_perf(each_cli, program):
    cli, command = each_cli.under("setarch", "-R"), (program("split"), "0.01")
    theirs = cli.run(needs.perf(), "stat", "-x,", "-e", "page-faults:u", *command).stderr
    ours = values(stat(cli, "-e", "page-faults:u", "--", *command))[0]
    assert ours == pytest.approx(int(theirs.split(",")[0]), abs=5)


def test_sigusr1_toggles_a_paused_count_of_a_running_process(root_cli, program):
    with root_cli.spawn(program("calls"), 1000, "each-line", stdin=subprocess.PIPE) as target:

        def call():
            print(file=target.stdin, flush=True)
            assert target.stdout.readline() == "done\n"

        words = ("-p", target.pid, "--paused", "-e", GETPPID, "-I", "20ms", "--csv")
        with root_cli.start("stat", *words) as counting:

            def toggle_until(status):
                counting.send_signal(signal.SIGUSR1)
                wait_for(lambda: f",{status}," in counting.stderr.readline())

            is_counting(counting)
            call()
            toggle_until("counted")
            call()
            call()
            toggle_until("not counted")
            call()
            counting.terminate()
            total = counting.stderr.read().splitlines()[-1]
            assert counting.wait() == 0
    assert total.split(",")[:5] == ["", GETPPID, "", "", "2000"]


def test_intervals_add_up_to_the_total_and_keep_to_their_grid(root_cli, program):
    result = stat(
        root_cli, "-e", f"{GETPPID},task-clock", "-I", "20ms", "--", program("calls"), 3000000
    )
    intervals = result["intervals"]
    assert len(intervals) > 2
    assert [sum(column) for column in zip(*map(values, intervals), strict=True)] == values(result)
    assert values(result)[0] == 3000000
    assert sum(interval["elapsed_s"] for interval in intervals) == pytest.approx(
        result["elapsed_s"]
    )
    slots = [int(interval["time_s"] / 0.02) for interval in intervals[:-1]]
    assert slots == sorted(set(slots))


@pytest.mark.slow
def test_a_run_that_ends_with_an_interval_adds_no_empty_one(root_cli):
    for _ in range(3):  # either may be noticed first
        result = stat(root_cli, "-e", "task-clock", "-I20ms", "--duration=60ms", "--", "sleep", 9)
        assert all(interval["elapsed_s"] > 0 for interval in result["intervals"])


def test_repeat_gives_the_mean_and_the_spread(root_cli, program, tmp_path):
    (tmp_path / "n").write_text("800")
    script = f"read n < n; echo $((n + 200)) > n; exec {program('calls')} $n"
    own = values(stat(root_cli, "-e", GETPPID, "--", "sh", "-c", "true"))[0]
    result = stat(root_cli, "-r", 3, "-e", GETPPID, "--", "sh", "-c", script)
    assert result["runs"] == 3
    assert (values(result)[0] - own, result["counts"][0]["stddev"]) == (1000, 200)


@pytest.mark.parametrize("flag", ["-a", "--by cgroup"])
def test_a_refusal_of_the_whole_system_names_the_flag_that_was_typed(user_cli, flag):
    if needs.paranoid_level() < 1:
        pytest.skip("any user may count the whole system here")
    assert f"leave out {flag}." in user_cli("stat", *flag.split(), "true", status=125).stderr


def test_what_was_not_measured_is_never_zero(user_cli):
    result = stat(user_cli, "-e", "cs,page-faults,software/config=999/", "--", "true")
    switches, faults, nonsense = result["counts"]
    assert faults["value"] > 0
    assert (nonsense["value"], nonsense["status"]) == (None, "not supported")
    if needs.paranoid_level() > 1:  # a switch happens only in the kernel
        assert (switches["value"], switches["status"]) == (None, "not counted")
    assert "<not supported>" in user_cli("stat", "-e", "software/config=999/", "true").stderr


def test_it_warns_of_a_command_that_failed_or_ended_before_the_delay(each_cli):
    result = stat(each_cli, "-e", "faults", "--delay", "1m", "--", "sh", "-c", "exit 3", status=3)
    assert values(result) == [None]
    assert [w for w in result["warnings"] if "before --delay" in w]
    assert [w for w in result["warnings"] if "exited with status 3" in w]


def test_it_says_when_it_began_and_why_it_ended(each_cli):
    before = datetime.now(timezone.utc).replace(microsecond=0)
    result = stat(each_cli, "--duration", "50ms", "--", "sleep", "100")
    assert before <= datetime.fromisoformat(result["started"]) <= datetime.now(timezone.utc)
    assert result["ended_by"] == "duration"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_still_prints_the_counts(each_cli, number):
    script = "echo up; exec sleep 100"
    with each_cli.start("stat", "-e", "faults", "--", "sh", "-c", script) as counting:
        assert counting.stdout.readline() == "up\n"
        counting.send_signal(number)
        said = finish(counting, 128 + number).stderr
    assert re.search(r"[1-9][\d,]* +faults", said)
    assert f"ended because of {number.name}" in said


@pytest.mark.parametrize("command", ["stat", "record"])
def test_enter_on_a_terminal_ends_it(root_cli, command):
    keyboard, terminal = pty.openpty()
    with root_cli.under("setsid", "-wc").start(command, stdin=terminal) as process:
        os.write(keyboard, b"\n")
        said = finish(process).stderr
    os.close(keyboard)
    os.close(terminal)
    assert "ENTER was pressed" in said or root_cli.json("info")["ended_by"] == "enter"


@pytest.mark.parametrize("command", ["stat", "record"])
def test_pin_quiet_command_and_rusage(each_cli, tmp_path, command):
    script = "echo noise; echo noise >&2; grep Cpus_allowed_list /proc/self/status > allowed"
    done = each_cli(command, "--pin", CPUS[-1], "--quiet-command", "--rusage", "sh", "-c", script)
    assert (tmp_path / "allowed").read_text().split()[-1] == str(CPUS[-1])
    assert "noise" not in [*done.stdout.split(), *done.stderr.splitlines()]
    assert "page faults:" in done.stderr


def test_rusage_leaves_out_what_came_before_exec(root_cli, program):
    result = stat(root_cli, "--rusage", "-e", "page-faults", "--", program("split"), "0.01")
    assert result["rusage"]["minor_faults"] == pytest.approx(values(result)[0], abs=30)
    assert result["rusage"]["max_rss_kib"] is None  # far less than the process had before exec
    big = stat(
        root_cli,
        "--rusage",
        "--",
        "dd",
        "if=/dev/zero",
        "bs=64M",
        "count=1",
        "of=/dev/null",
        "status=none",
    )
    assert 64 << 10 < big["rusage"]["max_rss_kib"] < 72 << 10


def test_csv_goes_to_a_file_and_the_command_keeps_its_output(root_cli, program, tmp_path):
    script = f"echo mine; exec {program('calls')} 9"
    done = root_cli(
        "stat",
        "--csv",
        "-o",
        "out.csv",
        "-e",
        "software/config=2,config1=0/,cs",
        "sh",
        "-c",
        script,
    )
    assert done.stdout == "mine\n"
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row["event"] for row in csv.DictReader(file)] == [
            "software/config=2,config1=0/",
            "cs",
        ]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["-e", "cycels", "true"], 2, "Did you mean cycles"),
        (["-I", "1000", "true"], 2, "1000ms"),
        (["-r", "0", "true"], 2, "above zero"),
        (["-r", "2", "-I", "1", "true"], 2, "together"),
        (["--csv", "--json", "true"], 2, "not allowed"),
        (["-C", "4000", "true"], 2, "no CPU 4000"),
        (["--pin", "4000", "true"], 2, "CPU 4000"),
        (["-o", "kept", "no-such-command"], 127, "not found"),
        (["-o", "no/folder", "true"], 125, "can't write"),
        (["-p", "4194304"], 1, "no process"),
    ],
)
def test_bad_input_gets_one_message_and_destroys_nothing(cli, tmp_path, words, status, message):
    (tmp_path / "kept").write_text("earlier results")
    assert message in cli("stat", *words, status=status).stderr
    assert (tmp_path / "kept").read_text() == "earlier results"


def test_everything_listed_can_be_counted(root_cli):
    events = root_cli.json("list")["events"]
    names = [event["name"] for event in events if event["kind"] in ("software", "pmu")]
    assert {"page-faults", "task-clock"} <= set(names)
    assert None not in values(stat(root_cli, "-a", "-e", ",".join(names), "true"))
    assert [e["name"] for e in root_cli.json("list", "SCHED_SWITCH")["events"]] == [
        "sched:sched_switch"
    ]


def test_an_interrupted_run_is_left_out_of_the_mean(cli):
    script = "test -e once && kill -INT $$; touch once"
    result = stat(cli, "-r", 5, "-e", "faults", "--", "sh", "-c", script, status=130)
    assert (result["runs"], result["ended_by"]) == (1, "signal")


def test_a_failure_in_any_run_is_the_status_and_is_in_the_json(cli):
    script = "test -e once && exit 0; touch once; exit 3"
    result = stat(cli, "-r", 2, "-e", "faults", "--", "sh", "-c", script, status=3)
    assert result["workload"]["exit_code"] == 3


def test_modifiers_that_would_mislead_are_called_out(root_cli):
    result = stat(root_cli, "-e", "cs:u,task-clock:k", "--", "true")
    assert result["counts"][0]["status"] == "not counted"
    assert any("task-clock:k is all of the time" in line for line in result["warnings"])


def test_a_child_that_outlives_the_command_is_ended_too(cli):
    # A shell's background jobs ignore SIGINT.
    script = "sh -c 'echo $$; exec sleep 100' & wait"
    with cli.start("stat", "--rusage", "-e", "faults", "--", "sh", "-c", script) as counting:
        child = int(counting.stdout.readline())
        counting.send_signal(signal.SIGINT)
        said = finish(counting, 130).stderr
        with suppress(FileNotFoundError):
            assert "State:\tZ" in Path(f"/proc/{child}/status").read_text()
    assert "--rusage leaves out the children" in said


def test_a_stalled_reader_does_not_hold_up_the_end_of_the_run(cli, tmp_path):
    script = "trap 'touch ended; exit' TERM; sleep 100 & wait"
    events = ",".join(["faults"] * 100)
    words = ("-I", "10ms", "--duration", 1, "-e", events, "-o", "-", "--", "sh", "-c", script)
    with cli.start("stat", *words) as counting:
        wait_for((tmp_path / "ended").exists)
        assert len(finish(counting).stdout) > 1 << 16  # more than the pipe held
