"""Flags that perf's users type have perf's meaning."""

from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.cli import CHECKOUT, wait_for

pytestmark = pytest.mark.slow
CAPTURE = CHECKOUT / "tests/fixtures/format-1/packed.gpy"


def test_report_takes_its_input_and_its_keys(cli):
    table = cli("report", CAPTURE, "--by", "function").stdout
    assert cli("report", "-i", CAPTURE, "--stdio", "--children").stdout == table
    for keys, by in (("comm,dso,symbol", "function"), ("DSO", "binary"), ("comm", "thread")):
        assert cli.json("report", "-i", CAPTURE, "--sort", keys)["by"] == by
    assert "srcline" in cli("report", CAPTURE, "--sort", "parent", status=2).stderr


def test_record_is_quiet_and_takes_the_highest_rate(cli):
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    assert cli("record", "-q", "--raw", "-F", "max", "--workload-only", "true").stderr == ""
    assert limit / 2 <= cli.json("info")["sampling"]["rate_hz"] <= limit
    assert "not found" in cli("record", "-q", "no-such-program", status=127).stderr


def test_stat_prints_perfs_columns_and_adds_cache_events(cli):
    lines = cli("stat", "-x,", "-d", "--", "true").stderr.splitlines()
    rows = {cells[2].partition(":")[0]: cells for cells in (line.split(",") for line in lines)}
    assert all(len(cells) == 7 for cells in rows.values())
    value, unit, _, ran_ns, pct, *_ = rows["task-clock"]
    assert (float(value), unit, pct) == (
        pytest.approx(int(ran_ns) / 1e6, abs=0.1),
        "msec",
        "100.00",
    )
    assert {"L1-dcache-load-misses", "LLC-loads"} <= rows.keys()


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_one_thread_can_be_recorded_alone(cli, program, engine):
    with cli.spawn(program("stuck"), stdin=PIPE) as target:
        target.stdout.readline()
        tasks = Path(f"/proc/{target.pid}/task")

        def running():
            return [t.name for t in tasks.iterdir() if ") R " in (t / "stat").read_text()]

        [tid] = wait_for(lambda: len(found := running()) == 1 and found)
        cli("record", "--raw", "--engine", engine, "-t", tid, "--duration", 0.2)
    assert {sample["tid"] for sample in cli.events("sample")} == {int(tid)}


def test_a_running_process_can_be_the_workload_of_the_whole_system(root_cli, program):
    with root_cli.spawn("sh", "-c", f"{program('split')} 60; exit") as target:
        wait_for(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text)
        root_cli("record", "-a", "-p", target.pid, "--duration", 0.3)
    report = root_cli.json("report")
    assert (report["rows"][0]["function"], report["broken_stacks_pct"]) == ("heavy", 0)
    assert report["overview"]["others"] is not None
