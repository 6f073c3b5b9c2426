"""Sampling on any event: periods, registers, addresses, and pausing in place of losing."""

import os
import platform
import re
import signal
import subprocess
from pathlib import Path

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow

COUNTER = {"x86_64": "r12", "aarch64": "x19"}.get(platform.machine())
CPU = max(os.sched_getaffinity(0))


@pytest.fixture
def writes(program):
    """The program, and the address that it writes to."""
    if not (COUNTER and Path("/sys/bus/event_source/devices/breakpoint").exists()):
        needs.absent("hardware breakpoints on x86-64 or AArch64")
    # A breakpoint on a whole CPU counts any process's writes there, so the address is our own.
    binary = program("writes", "-no-pie", f"-Wl,-Tdata={(1 << 26) + (os.getpid() % 4096 << 12):#x}")
    symbols = subprocess.run(["nm", binary], capture_output=True, text=True, check=True).stdout
    return binary, int(re.search(r"(\w+) D watched", symbols)[1], 16)


def test_every_hundredth_write_is_sampled_with_its_registers(each_cli, writes):
    binary, address = writes
    words = ("--sample", f"mem:{address:#x}/8:w", "-c", 100, "--regs", COUNTER, "--data-address")
    # Pinned, since each CPU counts its own hundreds.
    said = each_cli("record", *words, "--pin", CPU, "--", binary, 100_000).stderr
    samples = each_cli.events("sample")
    assert [sample["regs"] for sample in samples] == [
        {COUNTER: n} for n in range(100, 100_001, 100)
    ]
    assert {(s["data_address"], s["weight"], s["stack"][0]) for s in samples} == {
        (address, 100, "work")
    }
    assert re.search(rf"CPU {CPU}: ≈1,000 samples, \d+ wake-up", said)


def test_a_tracepoint_is_sampled_and_recorded_each_time(root_cli, program):
    event = "syscalls:sys_enter_getppid"
    root_cli("record", "--workload-only", "-e", event, "--", program("calls"), 250)
    assert root_cli.json("info")["samples"] == 250
    assert [fired["event"] for fired in root_cli.events("tracepoint")] == [event] * 250


def test_a_lower_watermark_wakes_the_drain_more_often(root_cli, writes):
    binary, address = writes

    def wakeups(watermark):
        words = ("--workload-only", "-e", f"mem:{address:#x}:w", "-c", 1, "--watermark", watermark)
        said = root_cli("record", *words, "--pin", CPU, "--", binary, 5000).stderr
        assert root_cli.json("info")["samples"] == 5000  # what never reached it is drained too
        return int(re.search(rf"CPU {CPU}: .* ([\d,]+) wake-up", said)[1].replace(",", ""))

    assert wakeups("2M") == 0 < wakeups("4K")


def test_precision_is_never_claimed_for_a_timer(each_cli):
    said = each_cli("record", "--sample", "cpu-clock:P", "--", "true").stderr
    assert "without precision" in said
    assert each_cli.json("info")["sampling"]["precise"] == 0


@pytest.mark.parametrize(
    ("threads", "processes"), [(3, 2), pytest.param(1, 1, marks=pytest.mark.thorough)]
)
def test_a_flood_loses_samples_with_drop_and_none_with_block(each_cli, writes, threads, processes):
    binary, address = writes
    each = 6000 // (threads * processes)
    flood = ("--sample", f"mem:{address:#x}/8:w", "-c", 1, "-m", "4K", "--regs", "--pin", CPU)
    workload = ("--", binary, each, threads, processes)

    each_cli("record", *flood, "--workload-only", *workload)
    dropped = each_cli.json("info")
    assert dropped["samples"] < 6000 <= dropped["samples"] + dropped["lost"]

    each_cli("record", *flood, "--on-full", "block", *workload)
    blocked = each_cli.json("info")
    assert (blocked["samples"], blocked["lost"], blocked["scope"]) == (6000, 0, "workload")
    assert blocked["pauses"] > 0
    tids = gatorpy.open(each_cli.folder / "capture.gpy").samples["tid"].tolist()
    assert [tids.count(tid) for tid in set(tids)] == [each] * (threads * processes)


def test_block_hands_on_the_workloads_own_signals(each_cli):
    script = "trap 'echo mine' WINCH; kill -WINCH $$; head -c 1 /dev/zero >/dev/null; kill -TERM $$"
    words = ("--sample", "page-faults", "-c", 1, "-m", "4K", "--on-full", "block")
    assert each_cli("record", *words, "sh", "-c", script, status=143).stdout == "mine\n"
    assert each_cli.json("info")["pauses"] > 0


def test_a_blocked_workload_runs_on_when_the_recorder_is_killed(root_cli, writes, tmp_path):
    binary, address = writes
    words = ("--sample", f"mem:{address:#x}/8:w", "-c", 1, "-m", "4K", "--on-full", "block")
    script = f"touch began; {binary} 200000 2 && touch ended"
    with root_cli.start("record", *words, "sh", "-c", script) as recorder:
        wait_for((tmp_path / "began").exists)
        recorder.send_signal(signal.SIGKILL)
        wait_for((tmp_path / "ended").exists)
        assert recorder.wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--on-full", "block", "true"], "needs -c"),
        (["--on-full", "block", "-c", "9", "-a", "true"], "-a"),
        (["--on-full", "block", "-c", "9"], "a command"),
        (["--regs", "xyz", "--", "true"], "not a register"),
        (["-F", "99", "-c", "9", "true"], "both"),
    ],
)
def test_options_that_make_no_sense_are_refused(cli, words, message):
    assert message in cli("record", *words, status=2).stderr
