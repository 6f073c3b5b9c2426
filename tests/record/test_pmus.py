"""The recorder, `stat` and `doctor` on modelled PMUs, on which every event counts nanoseconds."""

import json
import os
import re
import sys
from dataclasses import replace

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.support.tiers import thorough

pytestmark = pytest.mark.slow
SCOPES = pytest.mark.parametrize("scope", ["-a", "--workload-only"])
FOUR = "cycles,instructions,branches,branch-misses"


@pytest.fixture
def on(root_cli):
    def modelled(name):
        entry = (sys.executable, "-m", "tests.support.modelled_pmu", name)
        return replace(root_cli, entry=entry).with_env(PYTHONPATH=str(CHECKOUT))

    return modelled


def recorded(cli, program, *flags):
    """What was said before the command ran, the event that was sampled, and the process's row."""
    command = f"echo started >&2; exec {program('split')} 0.3"
    said = cli("record", "--raw", *flags, "--", "sh", "-c", command).stderr
    assert "had a counter for only" not in said
    capture = gatorpy.open(cli.folder / "capture.gpy")
    report = capture.report("process")
    assert report["samples"] > 200
    return said.partition("started")[0], report["weight"], report["rows"][0]


def assert_counted(row, names):
    """The time between its switches has what a hypervisor stole, as the modelled events do."""
    assert row["cpu_s"] > 0.29
    counted = {name: count for name, count in row["counts"].items() if count}
    assert counted == pytest.approx(dict.fromkeys(names.split(","), row["cpu_s"] * 1e9), rel=0.1)


@SCOPES
@pytest.mark.parametrize("model", ["armv7", "pmuv3", "apple"])
def test_the_default_events_are_sampled_and_counted(on, program, model, scope):
    said, event, row = recorded(on(model), program, scope)
    assert (said, event) == ("", "cycles")
    assert_counted(row, "cycles,instructions")


@SCOPES
def test_the_sampler_comes_first_where_the_watchdog_holds_a_counter(on, program, scope):
    said, event, row = recorded(on("watchdog"), program, scope, "-e", FOUR)
    assert event == "cycles"
    assert_counted(row, "cycles,instructions")
    assert "not counting branches: another program holds" in said
    assert "not counting branch-misses" in said


@SCOPES
def test_one_event_too_many_is_left_out_and_said_at_the_start(on, program, scope):
    said, _, row = recorded(on("armv7"), program, scope, "-e", f"{FOUR},cache-misses")
    assert_counted(row, FOUR)
    assert said.splitlines() == [
        f"gatorpy: {what}: there are more events than counters."
        for what in (
            "not counting cache-misses",
            "functions get no instructions, branches, branch-misses",
        )
    ]


@SCOPES
def test_a_precise_sampler_on_ibs_leaves_the_counters_alone(on, program, scope):
    if os.uname().machine != "x86_64":
        needs.absent("an x86-64 machine")
    said, event, row = recorded(on("amd"), program, scope, "-e", "cycles:p,instructions")
    assert (said, event) == ("", "cycles:p")
    assert_counted(row, "cycles:p,instructions")


def test_a_pmu_that_never_interrupts_is_found_and_the_clock_used(on, program):
    said, event, row = recorded(on("silent"), program)
    assert "cpu-clock instead of cycles: the PMU counts but never interrupts" in said
    assert event == "cpu-clock"
    assert_counted(row, "cycles,instructions")
    checks = {check["name"]: check["ok"] for check in on("silent").json("doctor")["checks"]}
    assert (checks["cycles"], checks["sampling on cycles"]) == (True, False)


def test_blocking_works_on_apples_pmu(on, program):
    flags = ("--on-full", "block", "-c", 1_000_000, "-m", "64K", "-g")
    said, _, _ = recorded(on("apple"), program, *flags)
    info = gatorpy.open(on("apple").folder / "capture.gpy").info()
    assert info["pauses"] > 0
    assert not [text for text in (said, *info["warnings"]) if "can't be paused" in text]


@SCOPES
def test_stat_scales_events_that_rotate(on, program, scope):
    flags = ("--json", "-o", "-", scope, "-e", f"cpu-clock,{FOUR}")
    done = on("watchdog")("stat", *flags, "--", program("split"), 0.1)
    clock, *counts = json.loads(done.stdout)["counts"]
    assert [count["running_pct"] for count in counts] == [75] * 4
    assert all(count["value"] == pytest.approx(clock["value"], rel=0.1) for count in counts)


def test_the_self_test_agrees_on_this_machine(cli):
    results = {one["name"]: one for one in cli.json("doctor", "--self-test")["self_test"]}
    assert results["page faults"]["agrees"]
    [share] = [one for name, one in results.items() if name.startswith("share")]
    assert share["agrees"] and share["expected"] == pytest.approx(75, abs=10)


def test_the_self_test_finds_a_counter_that_counts_something_else(on):
    said = on("pmuv3")("doctor", "--self-test", status=1).stdout
    assert re.search(r"^NO  CPU \d+, instructions: ", said, re.MULTILINE)


@pytest.mark.parametrize("model", ["pmuv3", "held"])
@pytest.mark.parametrize("cores", ["Neoverse N2", "Cortex-A53,Cortex-A76"])
def test_stat_counts_every_metric_that_a_core_has(on, program, model, cores):
    """The watchdog of `held` has the cycle counter."""
    on_each = (
        f"taskset -c {cpu} {program('split')} 0.1 >&2"
        for cpu in sorted(os.sched_getaffinity(0))[:2]
    )
    words = (
        "--topdown",
        "-M",
        "cache,tlb,branch",
        "--json",
        "-o-",
        "--",
        "sh",
        "-c",
        ";".join(on_each),
    )
    result = json.loads(on(f"{model}@{cores}")("stat", *words).stdout)
    assert {one["cause"] for one in result["metrics"]} == {None, "this core lacks the events"}
    assert {one["cluster"] for one in result["metrics"]} == set(range(len(cores.split(","))))
    rates = [one for one in result["metrics"] if one["name"].endswith("mpki") and not one["cause"]]
    assert [one["value"] for one in rates] == pytest.approx([1000] * len(rates), rel=0.02)
    assert min(one["running_pct"] for one in rates) < 100
    assert re.fullmatch(r"On the .* cores, .* Next: .*", result["summary"])


@SCOPES
@pytest.mark.parametrize("model", ["pmuv3", "armv7", *thorough("amd")])
def test_by_default_each_function_has_its_ipc(on, program, scope, model):
    cli = on(model)
    cli("record", scope, "--", program("split"), 0.6)
    assert cli.rows("function")[0]["ipc"] == pytest.approx(1, abs=0.1)
    assert re.search(r"IPC +Function.*\n.* ~?[01]\.\d\d +heavy", cli("report").stdout)


@SCOPES
def test_record_gives_metrics_the_counters_first_and_names_those_left_out(on, program, scope):
    cli = on("pmuv3@Cortex-A76")
    said = cli("record", scope, "-M", "cache", "--", program("split"), 0.6).stderr
    report = cli.json("report")
    assert report["rows"][0]["metrics"]["l2_cache_mpki"] == pytest.approx(1000, rel=0.1)
    assert report["overview"]["ipc"] == pytest.approx(1, abs=0.1)
    assert re.search("functions get no .*miss_ratio", said)
