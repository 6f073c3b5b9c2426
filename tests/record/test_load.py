"""Heavy load is recorded whole, and what can't be kept is counted."""

import re
import signal
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import needs, watching
from tests.support.cli import finish, wait_for

EVERY_FAULT = ("-e", "page-faults", "-c", 1)


def peak_bytes_besides_rings(recorder):
    peak_kib = rings_kib = 0

    def has_ended():
        nonlocal peak_kib, rings_kib
        peak_kib = max(peak_kib, int((watching.status(recorder.pid, "VmHWM") or "0").split()[0]))
        if not rings_kib:
            with suppress(OSError):
                maps = Path(f"/proc/{recorder.pid}/smaps").read_text()
                rings = re.findall(r"\[perf_event\]\n(?:.*\n)*?Rss: +(\d+)", maps)
                rings_kib = sum(map(int, rings))
        return recorder.poll() is not None

    wait_for(has_ended)
    return (peak_kib - rings_kib) * 1024


@pytest.mark.slow
@pytest.mark.alone
def test_the_pipe_benchmark_is_recorded_whole_in_under_60_mb(root_cli, program):
    benchmark = (needs.perf(), "bench", "sched", "pipe", "-l", 200_000)
    with root_cli.start("record", "--raw", "--", program("switches"), *benchmark) as recorder:
        watching.await_frame(recorder, root_cli.folder)
        peak_bytes = peak_bytes_besides_rings(recorder)
        by_the_kernel = int(finish(recorder).stdout.split()[-1])
    rows = root_cli.rows("process")
    recorded = sum(row["switches"] for row in rows if row["name"] != "switches")
    print(f"{recorded} switches, {by_the_kernel} by the kernel, {peak_bytes / 1e6:.1f} MB")
    assert root_cli.json("info")["lost"] == 0
    assert by_the_kernel > 100_000
    # A parent can collect a child's usage before the child's last switches.
    assert recorded == pytest.approx(by_the_kernel, abs=10)
    assert 0 < peak_bytes < 60e6


@pytest.mark.slow
def test_a_ring_too_small_reports_its_loss_everywhere_with_the_flag_that_helps(each_cli, program):
    faults = 5000
    script = f"echo; read go; {program('tally')} {faults}"
    flags = ("--workload-only", "-m", "4K", *EVERY_FAULT)
    with each_cli.start("record", *flags, "--", "sh", "-c", script, stdin=PIPE) as recorder:
        recorder.stdout.readline()  # until then, the recorder may still hold it at its exec
        recorder.send_signal(signal.SIGSTOP)  # so that the ring overflows on any machine
        print(file=recorder.stdin, flush=True)
        recorder.stdout.readline()
        recorder.send_signal(signal.SIGCONT)
        summary = finish(recorder).stderr
    info = each_cli.json("info")
    assert faults - 1000 < info["lost"]
    assert faults <= info["samples"] + info["lost"] < faults + 2000  # the shell's, and switches
    report = each_cli("report")
    text = each_cli("info")
    for said in (summary, text.stdout + text.stderr, report.stderr):
        assert f"{info['lost']:,}" in said
        assert re.search(r"[ (]-m\b", said)
    assert recorder.pid not in [row["pid"] for row in each_cli.rows("thread")]
