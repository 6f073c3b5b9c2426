"""What the recorder itself needs, and how it shows to others."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import watching
from tests.support.cli import finish, wait_for

ONLY_THE_ESSENTIALS = """
import sys
ALLOWED = {"gatorpy", "trio", "pyudev", "msgpack", *sys.stdlib_module_names}
ALLOWED |= {"attr", "attrs", "outcome", "sniffio", "sortedcontainers", "idna"}
ALLOWED |= {"exceptiongroup", "typing_extensions"}

class Blocker:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in ALLOWED and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Blocker())
from gatorpy.cli.main import run
run()
"""
AMONG = """
import os
from gatorpy.cli.main import run
from gatorpy.linux import processes

def logged(which, tid, nice, real=os.setpriority):
    real(which, tid, nice)
    with open("nice", "a") as log:
        print(nice, file=log)

os.setpriority = logged
processes.running_threads = lambda: {}
run()
"""


@pytest.mark.slow
def test_recording_needs_only_trio_pyudev_and_msgpack(cli, program):
    bare = replace(cli, entry=(sys.executable, "-c", ONLY_THE_ESSENTIALS))
    bare = bare.with_env(MSGPACK_PUREPYTHON="1")
    said = bare("record", "--", program("split"), 0.2).stderr
    assert "left raw" in said and "numpy" in said and "holds bytes" in said
    assert bare.json("doctor")["checks"]
    assert "pip install numpy" in bare("report", status=1).stderr
    assert cli.rows("function")[0]["function"] == "heavy"


def nice_values(pid):
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):  # the cache's threads come and go
            name = (task / "comm").read_text().strip()
            found[name] = os.getpriority(os.PRIO_PROCESS, int(task.name))
    return found


def among(cli, threads_per_cpu):
    """Other tests run on this machine, so its count of running threads is made up."""
    script = AMONG.format(threads_per_cpu * os.cpu_count())
    return replace(cli, entry=(sys.executable, "-c", script))


@pytest.mark.slow
@pytest.mark.parametrize(("threads_per_cpu", "rise"), [(4, 0), (40, 10)])
def test_all_threads_are_named_and_favoured_only_in_a_crowd(root_cli, threads_per_cpu, rise):
    """Ten steps of nice are about ten times the weight."""
    expected = {os.nice(0) - rise}
    words = ("record", "--workload-only", "--", "cat")
    with among(root_cli, threads_per_cpu).start(*words, stdin=PIPE) as recorder:
        watching.await_frame(recorder, root_cli.folder, "flush")
        nice = nice_values(recorder.pid)
        finish(recorder)
    assert {"gatorpy", "gatorpy-writer", "gatorpy-snap"} <= set(nice)
    assert all(name.startswith("gatorpy") for name in nice)
    assert set(nice.values()) == expected


@pytest.mark.slow
def test_many_new_threads_raise_the_priority_for_a_while(root_cli, program):
    words = ("record", "--workload-only", "--", program("crowd"), 200 * os.cpu_count())
    (log := root_cli.folder / "nice").touch()
    with among(root_cli, 1).start(*words) as recorder:
        wait_for(lambda: log.read_text().split()[-1:] == [str(os.nice(0))])
        recorder.terminate()
        finish(recorder, status=None)
    assert min(map(int, log.read_text().split())) < os.nice(0)


@pytest.mark.slow
def test_a_ring_that_fills_raises_the_priority_fully(root_cli, program):
    flags = ("--workload-only", "-m", "4K", "-e", "page-faults", "-c", 1)
    command = ("sh", "-c", f"echo; read go; {program('tally')} 5000")
    with among(root_cli, 1).start("record", *flags, "--", *command, stdin=PIPE) as recorder:
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGSTOP)
        print(file=recorder.stdin, flush=True)
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGCONT)
        finish(recorder)
    nice = list(map(int, (root_cli.folder / "nice").read_text().split()))
    assert (nice[0], nice[-1]) == (os.nice(0) - 20, os.nice(0))


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_ptrace_sampler_is_favoured_only_on_a_cpu_of_the_workloads(root_cli, is_shared):
    script = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; read s < /proc/$PPID/stat; echo $s"
    cli = root_cli.under("taskset", "-c", min(os.sched_getaffinity(0))) if is_shared else root_cli
    stat = cli("record", "--raw", "--engine", "ptrace", "--", "sh", "-c", script).stdout
    assert int(stat.split()[18]) == os.nice(0) - 9 * (
        is_shared or len(os.sched_getaffinity(0)) == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--off-cpu"], ["-e", "page-faults", "-c", 10]])
def test_stacks_that_can_come_in_bursts_are_drained_early(root_cli, flags):
    said = root_cli("record", "--raw", "-v", "-m", "8M", *flags, "--", "true").stderr
    assert "stacks ring of 8 MiB waking at 1 MiB" in said


@pytest.mark.slow
def test_on_one_cpu_a_file_is_written_less_often_but_still_as_the_workload_runs(root_cli):
    pinned = root_cli.under("taskset", "-c", min(os.sched_getaffinity(0)))
    capture = root_cli.folder / "capture.gpy"
    with pinned.start("record", "--raw", "--", "cat", stdin=PIPE) as recorder:
        wait_for(lambda: capture.exists() and capture.read_bytes().count(b"\xa5flush") > 4)
        finish(recorder)
    frames = watching.frames(capture)
    times_ns = [body["time_ns"] for kind, body in frames if kind in ("clock", "trailer")]
    flushes = [kind for kind, _ in frames if kind == "flush"]
    assert len(flushes) <= (max(times_ns) - min(times_ns)) / 0.8e9 + 2


@pytest.mark.slow
def test_recording_mounts_nothing(root_cli):
    script = "cat /proc/self/mounts"
    before = root_cli.run("sh", "-c", f"{script} | grep -c tracefs", status=None).stdout
    during = root_cli("record", "--", "sh", "-c", f"{script} | grep -c tracefs; :").stdout
    assert during == before


def test_a_command_is_spared_a_tracepoint_that_nothing_can_fire(root_cli):
    has_driver = any(Path("/sys/devices/system/cpu").glob("cpu*/cpufreq"))
    root_cli("record", "--", "true")
    assert (root_cli.json("info")["frequency_events"] is not None) == has_driver
    root_cli("record", "--duration", 0.1)
    assert root_cli.json("info")["frequency_events"] is not None
