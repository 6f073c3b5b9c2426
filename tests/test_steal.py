"""Time that a hypervisor steals. No test can make one do that, so /proc/stat is made up."""

import json
import time

import pytest

import gatorpy
from gatorpy.linux.sensors import steal
from tests.support.made_up import CODE, MadeUp, ns
from tests.support.made_up_reading import read

CLOCK = {"event": "cpu-clock", "rate_hz": 1000, "period": None, "call_chains": True, "precise": 0}


def frozen(ms_in_100, *, every_ms=1, is_measured=True, asleep_ms=0):
    """The workload does 600 ms of work and then sleeps, and another process runs meanwhile. The CPU
    is away for part of each 100 ms of the work, and for half of the sleep."""
    end_ms = 600 * 100 // (100 - ms_in_100)
    made = MadeUp(length=end_ms + asleep_ms + 1, sampling=CLOCK)
    made.workload(10)
    made.process(10, b"app")
    made.process(20, b"hog")
    made.running({})
    made.slices(10, end_ms, 20, made.length - 0.5, 0)
    for ms in [ms for ms in range(end_ms) if ms % 100 >= ms_in_100][::every_ms]:
        made.sample(ms + 0.5, 10, CODE, weight=1_000_000)
    for ms in range(end_ms, end_ms + asleep_ms, 2):
        made.sample(ms + 0.5, 20, CODE, weight=1_000_000)
    if is_measured:
        made.add(-8, "sensor", id=0, name="stolen", quantity="steal", unit="s", is_total=False)
        stolen_s = (end_ms - 600) / 1e3
        totals_s = {0: 0, end_ms: stolen_s, made.length: stolen_s + asleep_ms / 2e3}
        for ms, total_s in totals_s.items():
            made.add(ms, "measures", sensor=0, times_ns=[ns(ms)], values=[total_s])
    return made


def figures(made, **options):
    report = read(made, lambda capture: capture.report(**options), every=100)
    said = {one["code"]: one["text"] for one in report["overview"]["findings"]}
    return report["unsampled_pct"], report["overview"]["stolen_s"], said.get("stolen")


def test_stolen_time_is_named_and_is_no_part_of_the_profile():
    said = "The hypervisor stole about 0.20 s of its CPU time (25%)."
    assert figures(frozen(25)) == (0, 0.2, said)
    assert figures(frozen(25, is_measured=False)) == (25, None, None)
    assert figures(frozen(0)) == (0, 0, None)


def test_what_else_the_samples_miss_is_still_unsampled():
    assert figures(frozen(25, every_ms=2))[:2] == (50, 0.2)


def test_a_workload_loses_only_what_is_stolen_while_it_runs():
    made = frozen(25, asleep_ms=800)
    assert figures(made)[:2] == (0, 0.2)
    unsampled_pct, stolen_s, said = figures(made, system=True)
    assert (unsampled_pct, stolen_s) == (0, pytest.approx(0.6, abs=0.001))
    assert said.startswith("The hypervisor stole about 0.60 s of the CPU time")


def test_a_little_is_no_finding():
    assert figures(frozen(4))[1:] == (0.025, None)


@pytest.mark.parametrize(("gate", "result"), [("cost", "pass"), ("elapsed", "close")])
def test_the_same_work_does_not_fail_a_gate_for_what_was_stolen(tmp_path, gate, result):
    def compared(after):
        for name, made in (("before", frozen(0)), ("after", after)):
            (tmp_path / name).write_bytes(made.bytes(every=100))
        old, new = (gatorpy.open(tmp_path / name) for name in ("before", "after"))
        return old.diff(new, noise_pct=2, fail_above_pct=5, gate=gate)

    diff = compared(frozen(25))
    assert (diff["change_pct"], diff["gate"]["result"]) == (0, result)
    said = "after: the hypervisor stole about 25% of the CPU time, which slowed it."
    assert said in diff["warnings"]
    assert compared(frozen(25, is_measured=False))["gate"]["result"] == "fail"


def stat_line(used, stolen):
    """The used ticks are in five columns. Guests' are in the first two as well as their own."""
    return f"cpu  {used - 4} 1 1 {7 * used} {used} 1 1 {stolen} {used} 0"


@pytest.fixture
def stat(tmp_path):
    (tmp_path / "proc").mkdir()
    (path := tmp_path / "proc/stat").write_text(stat_line(1000, 10))
    return path


def test_the_sensor_adds_up_the_stolen_share_of_each_interval(tmp_path, stat, monkeypatch):
    monkeypatch.setattr(steal, "now_ns", iter(range(0, 10**10, 2 * 10**9)).__next__)
    [sensor] = steal.find_steal(str(tmp_path))
    for used, stolen, total_s in ((1300, 110, 0.5), (1300, 110, 0.5), (1390, 120, 0.7)):
        stat.write_text(stat_line(used, stolen))
        assert sensor.read() == pytest.approx(total_s)


@pytest.mark.parametrize("text", [stat_line(1000, 0), "cpu 1 2 3 4", ""])
def test_a_machine_that_never_lost_any_has_no_sensor(tmp_path, stat, text):
    stat.write_text(text)
    assert steal.find_steal(str(tmp_path)) == []


@pytest.mark.slow
@pytest.mark.parametrize(("stolen", "warnings"), [(110, 1), (12, 0)])
def test_stat_says_how_much_was_stolen(cli, stat, stolen, warnings):
    command = ("sh", "-c", f"echo {stat_line(1300, stolen)} > {stat}")
    cli = cli.with_env(GATORPY_SENSOR_ROOT=str(cli.folder))
    said = json.loads(cli("stat", "--json", "-o-", "--", *command).stdout)["warnings"]
    assert sum("the hypervisor stole" in text for text in said) == warnings
    assert sum("about 25% of the CPUs' busy time" in text for text in said) == warnings


@pytest.mark.slow
def test_a_recording_has_what_was_stolen_while_it_ran(cli, stat, program):
    script = f"{program('split')} 0.3; echo {stat_line(1300, 110)} > new; mv new {stat}"
    cli = cli.with_env(GATORPY_SENSOR_ROOT=str(cli.folder))
    started_s = time.monotonic()
    cli("record", "--workload-only", "--", "sh", "-c", script)
    took_s = time.monotonic() - started_s
    totals_s = [one["value"] for one in cli.events("sensor") if one["quantity"] == "steal"]
    assert 0 < totals_s[-1] < took_s / 4
    assert cli.json("report")["overview"]["stolen_s"] is not None
