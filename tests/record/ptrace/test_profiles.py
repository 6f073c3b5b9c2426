"""Programs whose profile is known by construction."""

import os
import re
import signal
from collections import Counter

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import finish

pytestmark = pytest.mark.slow


def opened(cli):
    return gatorpy.open(cli.folder / "capture.gpy")


def functions(capture, **options):
    return {row["function"]: row for row in capture.report("function", **options)["rows"]}


def events(capture, kind):
    return [event for event in capture.events() if event["type"] == kind]


def test_with_perf_event_blocked_an_ordinary_user_still_gets_the_profile(user_cli, program):
    confined = user_cli.under(program("forbid"), "perf_event_open")
    said = confined("record", "--", program("quarters"), 0.6).stderr
    assert re.search("using the ptrace engine.*seccomp", said)
    assert re.search(r"997 Hz asked, [\d,.]+ Hz reached; [\d,]+ ticks taken, [\d,]+ missed", said)
    assert re.search(r"held [\d,]+ µs per sample.* ms in all; its run time without", said)
    capture = opened(user_cli)
    rows, info = functions(capture), capture.info()
    assert rows["heavy"]["total_pct"] == pytest.approx(75, abs=5)
    assert rows["light"]["total_pct"] == pytest.approx(25, abs=5)
    assert rows["main"]["total_pct"] > 95
    assert (info["engine"], info["complete"]) == ("ptrace", True)
    assert f"{info['samples']:,} samples" in said
    pace = info["pace"]
    assert pace["ticks"] + pace["missed_ticks"] == pytest.approx(997 * info["duration_s"], abs=2)
    assert 0 < pace["held_ns"] == pace["run_ns"] - pace["run_without_holds_ns"]


@pytest.mark.parametrize("flags", [(), ("--stop-all", "--randomize", "--call-graph", "fp")])
def test_sleep_is_shown_in_its_function_and_call_and_is_charged_no_cpu(cli, traced, program, flags):
    cpu_s, slept_s = map(float, traced(*flags, "--", program("napper"), 6).stdout.split())
    capture = opened(cli)
    assert functions(capture)["work"]["total_pct"] > 95
    waiting = functions(capture, off_cpu=True)
    leaf = max(waiting.values(), key=lambda row: row["self_pct"])
    assert list(leaf["syscalls"]) == ["clock_nanosleep"]  # and not restart_syscall
    assert waiting["clock_nanosleep" if flags else "nap"]["blocked_s"] == pytest.approx(
        slept_s, rel=0.15
    )
    [thread] = capture.report("thread")["rows"]
    assert thread["cpu_s"] == pytest.approx(cpu_s, abs=0.02)


def test_a_thread_that_waits_for_a_cpu_is_not_charged_where_it_waits(root_cli, program):
    one_cpu = root_cli.under("taskset", "-c", min(os.sched_getaffinity(0)))
    one_cpu("record", "--engine", "ptrace", "--", program("rally"), 200)
    assert functions(opened(root_cli))["work"]["total_pct"] > 85


def test_every_thread_child_program_and_library_has_its_own_name(cli, traced, program):
    libraries = [program("lineage", "-shared", "-fPIC", f"-DPLUGIN=in_{x}") for x in "ab"]
    done = traced("--", program("lineage"), *libraries, status=7)
    assert len(set(done.stdout.split())) == 1  # the second library took the first's place
    capture = opened(cli)
    rows = functions(capture)
    for name in ("in_vforked", "in_forked", "in_a", "in_b", "in_thread", "after_exec"):
        assert rows[name]["total_pct"] == pytest.approx(100 / 6, abs=4), name
    assert sum(row["cpu_s"] for row in capture.report("process")["rows"]) == pytest.approx(
        0.6, abs=0.1
    )
    # A parent can't be stopped until its vforked child lets go.
    held = [sample for sample in events(capture, "sample") if sample["state"] == "D"]
    assert "vfork" in {sample["syscall"] for sample in held}


def test_short_lived_processes_carry_their_own_names(cli, traced, program):
    traced("--", "sh", "-c", f"for i in $(seq 60); do {program('split')} 0.005; done")
    capture = opened(cli)
    assert [row["name"] for row in capture.report("process")["rows"]].count("split") == 60
    samples = [sample for sample in events(capture, "sample") if sample["name"] == "split"]
    assert sum("heavy" in sample["stack"] for sample in samples) > 20
    assert not [sample for sample in samples if sample["stack"][0] == "[unknown]"]


def test_idle_threads_are_sampled_at_every_tick_but_stopped_only_once(cli, traced, program):
    limited = cli.under("prlimit", "--nofile=100")  # too few to keep each thread's files open
    flags = ("--engine", "ptrace", "-F", 100, "--paused", "--max-samples", 50 * 66)
    with limited.start("record", *flags, "--", program("crowd"), 64) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        recorder.send_signal(signal.SIGUSR1)
        finish(recorder)
    capture = opened(cli)
    pace, samples = capture.info()["pace"], events(capture, "sample")
    tick_ns = samples[-67]["time_ns"]  # the very last tick can be cut short
    last = [sample for sample in samples if sample["time_ns"] == tick_ns]
    assert sum("idle" in sample["stack"] for sample in last) == 64
    assert len(last) == 66
    assert pace["stops"] <= pace["ticks"] + 2 * 65 < len(samples) / 2
    # The last ticks have no stack if the thread got no CPU, to stop on, before the end.
    spinner = next(sample["tid"] for sample in samples if "busy" in sample["stack"])
    while samples[-1]["tid"] != spinner or samples[-1]["stack"] == ["[unknown]"]:
        samples.pop()
    in_busy = sum(sample["weight"] for sample in samples if "busy" in sample["stack"])
    assert in_busy > 0.9 * sum(sample["weight"] for sample in samples)


def test_odd_thread_names_confuse_nothing(cli, traced, program):
    traced("--", program("named"), "a) R (b", "two\nlines")
    rows = {row["name"]: row for row in opened(cli).report("thread")["rows"]}
    for name in ("a) R (b", "two\nlines"):
        assert rows[name]["cpu_s"] == pytest.approx(0.1, abs=0.02)


def test_a_32_bit_program_has_its_own_registers_and_system_calls(cli, traced, program):
    if os.uname().machine != "x86_64":
        needs.absent("an x86-64 machine")
    traced("--", program("bare32", "-m32", "-nostdlib", "-static", "-fno-pie"))
    samples = events(opened(cli), "sample")
    assert ["work", "_start"] in [sample["stack"][:2] for sample in samples]
    asleep = [sample for sample in samples if sample["state"] == "S"]
    assert {(sample["syscall"], *sample["stack"][:3]) for sample in asleep} == {
        ("nanosleep", "call", "nap", "_start")
    }


@pytest.mark.alone
def test_frequent_brief_calls_get_no_more_than_their_time(cli, traced, program):
    """These shares are measured, so one stall of the machine inside a call can swing a run. A
    rival for the CPU would have each call begin with cold caches."""
    runs = []
    for _ in range(3):
        traced("--duration", 1.5, "--", program("tiny_writes", "-O2"))
        rows = functions(opened(cli))
        runs.append(Counter({name: row["self_pct"] for name, row in rows.items()}))
        del runs[-1]["[unsampled]"]
    shares = sorted(runs, key=lambda run: run["write"] / run.total())[1]
    assert shares["compute"] > 0.85 * shares.total()
    assert shares["write"] < 0.12 * shares.total()
