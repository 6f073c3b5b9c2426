"""On this machine's kernel, against what programs and /proc say of themselves."""

import os
import signal
from collections import Counter
from subprocess import PIPE

import pytest

import gatorpy
from gatorpy.commands.report.overview_text import format_overview
from tests.support import needs, watching
from tests.support.cli import Cli, finish, wait_for

pytestmark = pytest.mark.slow
COUNTS = "cat /proc/softirqs /proc/interrupts"


@pytest.fixture(scope="module")
def system(tmp_path_factory, program):
    """One recording of the whole system. /proc is read on both sides of each of its ends."""
    needs.root()
    needs.perf_event(as_root=True)
    cli = Cli(tmp_path_factory.mktemp("scheduling"), is_root=True)
    work = f"{program('rivals')} 0.4 > rivals; {program('napper')} 3 200 > napper"
    cli.run("sh", "-c", f"{COUNTS} > 0")
    cli("record", "--off-cpu", "--irq", "--", "sh", "-c", f"{COUNTS} > 1; {work}; {COUNTS} > 2")
    cli.run("sh", "-c", f"{COUNTS} > 3")
    return cli, gatorpy.open(cli.folder / "capture.gpy")


def assert_rivals(capture, printed):
    threads = {row["tid"]: row for row in capture.report("thread")["rows"]}
    spinners = [list(map(float, line.split())) for line in printed.splitlines()]
    assert len(spinners) == 2
    for tid, cpu_s, queued_s, stolen_s in spinners:
        row = threads[tid]
        assert row["cpu_s"] - stolen_s == pytest.approx(cpu_s, rel=0.02)
        # Each waits for as long as the other runs, and for whatever else the machine is doing.
        assert row["runnable_s"] > 0.8 * cpu_s
        # Some kernels keep a few tasks' switches from perf_event.
        assert row["runnable_s"] + row["unknown_s"] == pytest.approx(queued_s, rel=0.1)
        assert row["migrations"] == 0


def assert_naps(capture, asked_s, has_wakeups):
    report = capture.report(off_cpu=True)
    functions = {row["function"]: row for row in report["rows"]}
    # While others flood the ring, less of a stack is copied, so the naps can be in several rows.
    waits = [wait for wait in report["waits"] if (wait["syscall"] or "").endswith("nanosleep")]
    waits = [wait for wait in waits if "nap" in wait["stack"]]
    for wait in waits:
        assert "main" in wait["stack"]
        assert "schedule" not in wait["stack"][0]
    blocked_s = sum(wait["blocked_s"] for wait in waits)
    # A timer is set just before the thread leaves. A busy machine then keeps it waiting.
    assert 0.97 * asked_s < blocked_s <= functions["nap"]["blocked_s"] + 1e-9
    assert not has_wakeups or blocked_s < 1.1 * asked_s
    assert functions.get("work", {"blocked_s": 0})["blocked_s"] < 0.05 * asked_s


@pytest.mark.alone
def test_two_spinners_on_one_cpu_each_run_by_their_own_clock_and_wait_for_the_other(system):
    cli, capture = system
    assert_rivals(capture, (cli.folder / "rivals").read_text())


@pytest.mark.alone
def test_an_ordinary_user_gets_the_same_and_is_told_what_the_flags_lack(user_cli, program):
    done = user_cli("record", "--workload-only", "--off-cpu", "--irq", program("rivals"), 0.4)
    capture = gatorpy.open(user_cli.folder / "capture.gpy")
    assert_rivals(capture, done.stdout)
    assert "--irq has no effect" in done.stderr
    assert ("--off-cpu has no stacks" in done.stderr) == (needs.paranoid_level() > 1)
    lines, _ = format_overview(capture.report(), 80, 24)
    assert ("user space only" in lines[0]) == (needs.paranoid_level() > 1)


@pytest.mark.alone
def test_a_program_that_mostly_sleeps_shows_that_in_the_right_function(system):
    cli, capture = system
    asked_s = float((cli.folder / "napper").read_text().split()[1])
    assert_naps(capture, asked_s, has_wakeups=True)
    [row] = [row for row in capture.report("thread")["rows"] if row["name"] == "napper"]
    nap = next(row for row in capture.report(wall=True)["rows"] if row["function"] == "nap")
    assert nap["blocked_s"] / (nap["blocked_s"] + row["cpu_s"]) == pytest.approx(0.6, abs=0.03)
    assert row["wakeup_latency"]["count"] >= 2
    assert capture.report()["overview"]["wall_time"]["blocked_s"] > 0.97 * asked_s


@pytest.mark.alone
def test_every_cpus_time_adds_up(system):
    report = system[1].report("cpu")
    for row in report["rows"]:
        times_s = [row[f"{name}_s"] for name in ("busy", "idle", "offline", "unknown")]
        assert sum(times_s) == pytest.approx(report["duration_s"])
        assert 0 < row["irq_s"] + row["softirq_s"] < report["duration_s"]


@pytest.mark.alone
def test_interrupts_are_counted_as_proc_counts_them(system):
    cli, capture = system

    def counts(number):
        found = Counter()
        for line in (cli.folder / str(number)).read_text().splitlines():
            label, _, rest = line.partition(":")
            numbers, names = rest.split()[: os.cpu_count()], rest.split()[-1:]
            name = names[0] if label.strip().isdigit() else label.strip()
            found[name.replace("LOC", "local_timer")] += sum(map(int, filter(str.isdigit, numbers)))
        return found

    before, first, last, after = map(counts, range(4))
    ours = {row["name"]: row["count"] for row in capture.report("cpu")["total"]["interrupts"]}
    timers = {"local_timer", "arch_timer"} & set(last - first)
    assert timers
    for name in set(ours) & set(after):
        assert ours[name] <= after[name] - before[name], name
    for name in (*timers, "TIMER"):  # less any that come upon a task that perf_event may not see
        assert ours[name] >= 0.9 * (last[name] - first[name]), name


def test_a_workload_alone_is_unwound_by_tables_and_keeps_its_sleeps_when_packed(root_cli, program):
    napper = program("napper", "-O2", "-fomit-frame-pointer")
    flags = ("--workload-only", "--off-cpu", "--call-graph", "dwarf", "-F", 0)
    asked_s = float(root_cli("record", *flags, napper, 2).stdout.split()[1])
    capture = gatorpy.open(root_cli.folder / "capture.gpy")
    assert_naps(capture, asked_s, has_wakeups=False)
    assert capture.info()["samples"] == 0

    root_cli("pack", "-o", "packed.gpy")
    packed = gatorpy.open(root_cli.folder / "packed.gpy")
    assert packed.report(off_cpu=True)["waits"] == capture.report(off_cpu=True)["waits"]
    lines = root_cli("export", "packed.gpy", "--off-cpu", "--to", "folded", "-o", "-").stdout
    assert any(";main;nap;" in line for line in lines.splitlines())


def test_without_tracepoints_the_stacks_come_from_the_software_event(root_cli, program):
    needs.namespace("mount")
    script = 'umount -a -t tracefs; exec setpriv --bounding-set=-sys_admin "$@"'
    limited = root_cli.under("unshare", "--mount", "--propagation=private", "sh", "-c", script, "-")
    done = limited("record", "--workload-only", "--off-cpu", program("napper"), 2)
    capture = gatorpy.open(root_cli.folder / "capture.gpy")
    assert_naps(capture, float(done.stdout.split()[1]), has_wakeups=False)
    assert {wait["state"] for wait in capture.report(off_cpu=True)["waits"]} == {None}


def test_who_is_running_is_read_again_after_a_loss(cli, program):
    def written(kind):
        return sum(found == kind for found, _ in watching.frames(cli.folder / "capture.gpy"))

    def prod():
        """The kernel tells of a loss only with the next record that fits that CPU's ring."""
        print(file=recorder.stdin, flush=True)
        pid = int(recorder.stdout.readline())
        wait_for(lambda: watching.status(pid, "State").startswith("S"))

    script = f"echo; read go; {program('tally')} 5000 >&2; echo $$; while read go; do echo $$; done"
    # From before its exec: a ring that it filled and then left would hide the rest of the run.
    pinned = cli.under("taskset", "-c", min(os.sched_getaffinity(0)))
    flags = ("--workload-only", "-m", "4K", "-e", "page-faults", "-c", 1)
    with pinned.start("record", *flags, "--", "sh", "-c", script, stdin=PIPE) as recorder:
        recorder.stdout.readline()  # until then, the recorder may still hold it at its exec
        watching.await_frame(recorder, cli.folder)
        recorder.send_signal(signal.SIGSTOP)  # so that the ring overflows
        prod()
        readings, flushes = written("running"), written("flush")
        recorder.send_signal(signal.SIGCONT)
        wait_for(lambda: written("flush") > flushes + 2)  # the ring has room again
        prod()
        wait_for(lambda: written("running") > readings)
        finish(recorder)
    [shell] = [row for row in cli.rows("thread") if row["name"] == "sh"]
    assert shell["blocked_s"] > 0 and shell["unknown_s"] > 0


@pytest.mark.parametrize("flags", [("-C", 0), ("--call-graph", "none")])
def test_off_cpu_is_refused_where_it_could_tell_nothing(cli, flags):
    said = cli("record", "--off-cpu", *flags, "true", status=2).stderr
    assert f"Leave out {flags[0]}" in said
