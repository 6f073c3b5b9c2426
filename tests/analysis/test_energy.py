"""Energy in made-up captures: where each joule goes, and that none is lost or doubled."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatorpy
from gatorpy.analysis.energy import activity
from gatorpy.commands.report.tables import format_report
from gatorpy.read import reader
from tests.support.made_up import CODE, MadeUp, ns
from tests.support.made_up_reading import events, info
from tests.support.tiers import thorough

BY = ("function", "binary", "line", "thread", "process")


def board(cpus=(0,), **options):
    made = MadeUp(cpus, **options)
    made.workload(10)
    made.process(10, b"app", threads={11: b"worker"})
    made.process(20, b"cron")
    made.running({})
    return made


def sensor(made, readings, quantity="power", *, number=0, name="rail", **more):
    """`readings` has a value for each time."""
    more.setdefault("is_total", quantity in ("power", "energy"))
    made.add(-8, "sensor", id=number, name=name, quantity=quantity, unit="W", **more)
    for ms, value in readings.items():
        made.add(ms + 3, "measures", sensor=number, times_ns=[ns(ms)], values=[value])


def steady(made, watts, step=10):
    sensor(made, dict.fromkeys(range(0, made.length + 1, step), watts))


def counter(made, *joules, step=10):
    """That much in each interval."""
    totals = itertools.accumulate(joules, initial=1000)
    sensor(made, dict(zip(itertools.count(0, step), totals)), "energy")


def run(made, tid, start, end, function, cpu=0):
    made.slices(0, start, tid, end, 0, cpu=cpu)
    for ms in range(int(start), int(end)):
        made.sample(ms + 0.5, tid, CODE + function, CODE + 0x99, cpu=cpu)


def report(made, by="function", **options):
    """Also with the energy settled batch by batch, which must give the same."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "made-up.gpy")
        path.write_bytes(made.bytes())
        whole = gatorpy.open(path).report(by, **options)
        with mock.patch.object(reader, "BATCH_BYTES", 0):
            in_steps = gatorpy.open(path).report(by, **options)
    assert column(in_steps) == pytest.approx(column(whole))
    return whole


def column(found, field="joules"):
    rows = [row for row in found["rows"] if row["joules"]]
    key = found["by"] if found["by"] in ("function", "binary", "cpu") else "name"
    return {row.get("function", row.get(key)): row[field] for row in rows}


def warned(found, text):
    return any(text in warning for warning in found["warnings"])


def test_two_functions_of_equal_length_have_their_own_energy_and_power():
    made = board()
    run(made, 10, 0.001, 40, 1)
    run(made, 10, 60, 99.999, 2)
    made.sample(99.5, 10, CODE + 2)
    counter(made, *[0.05] * 4, 0.002, 0.002, *[0.01] * 4)
    found = report(made)
    assert column(found) == pytest.approx({"app+0x1": 0.2, "app+0x2": 0.04, "[idle]": 0.004}, 0.01)
    watts = {"app+0x1": 5, "app+0x2": 1, "[idle]": 0.2}
    assert column(found, "watts") == pytest.approx(watts, 0.01)
    assert found["energy"]["total_j"] == pytest.approx(0.244)
    assert (found["energy"]["source"], found["energy"]["gap_s"]) == ("measured", 0)
    assert not warned(found, "too slow")


def test_an_interval_is_split_by_time_on_all_cpus_and_idle_has_only_when_none_ran():
    made = board((0, 1), length=10)
    run(made, 10, 1, 7, 1)
    run(made, 20, 5, 7, 1, cpu=1)
    made.sample(3, 10, CODE + 1, weight=10**9)  # cycles have no say
    steady(made, 100)
    expected = {"[idle]": 0.4, "app+0x1": 0.45, "[other processes]": 0.15}
    assert column(report(made)) == pytest.approx(expected)
    assert column(report(made, "process", system=True)) == pytest.approx(
        {"[idle]": 0.4, "app": 0.45, "cron": 0.15}
    )
    assert column(report(made, "cpu", system=True)) == pytest.approx({0: 0.45, 1: 0.15})


def test_a_turn_with_no_sample_is_the_threads_but_no_functions():
    made = board(length=10)
    made.slices(0, 2, 11, 4, 0)
    steady(made, 100)
    assert column(report(made)) == pytest.approx({"[idle]": 0.8, "[unsampled]": 0.2})
    assert column(report(made, "thread")) == pytest.approx({"[idle]": 0.8, "worker": 0.2})


def test_samples_that_are_fewer_than_the_readings_still_get_all_of_a_threads_energy():
    made = board(length=200)
    made.header["sampling"]["rate_hz"] = 20
    made.slices(0, 0.001, 10, 199.999, 0)
    for ms in (25, 75, 125, 175):
        made.sample(ms, 10, CODE + ms // 100)
    counter(made, *[0.05] * 10, *[0.01] * 10)
    found = column(report(made))
    assert (found["app+0x0"], found["app+0x1"]) == pytest.approx((0.5, 0.1), 0.001)


def test_time_whose_switches_were_lost_is_not_idle_and_an_offline_cpu_runs_nothing():
    made = board((0, 1), length=10, offline=[1])
    made.switch(2, 0, 10)
    made.switch(3, 10, 20, lost=True)
    made.switch(6, 20, 0)
    steady(made, 100)
    assert column(report(made)) == pytest.approx({"[idle]": 0.6, "[unsampled]": 0.4})


def test_a_recording_of_the_workload_alone_calls_nothing_idle():
    made = board(length=10, scope="workload")
    run(made, 10, 2, 5, 1)
    steady(made, 100)
    found = report(made)
    assert column(found) == pytest.approx({"app+0x1": 0.3, "[unsampled]": 0.7})
    assert warned(found, "whole machine")
    assert (found["energy"]["idle_j"], found["energy"]["other_processes_j"]) == (None, None)


@pytest.mark.parametrize("scope", ["system", *thorough("workload")])
def test_a_thread_that_keeps_its_cpu_for_long_keeps_its_energy(scope):
    made = board(length=6000, scope=scope)
    made.slices(0, 100, 10, 5900, 0)
    for ms in range(150, 5900, 100):
        made.sample(ms, 10, CODE + 1)
    for ms in range(1000, 6000, 1000):
        made.reading(ms, 0, "tick")
    steady(made, 2, step=100)
    assert column(report(made))["app+0x1"] == pytest.approx(11.6)


def test_a_baseline_is_taken_out_first_and_never_more_than_there_is():
    made = board(length=20)
    run(made, 10, 0.001, 10, 1)
    counter(made, 0.05, 0.005)
    found = report(made, idle_power_w=1)
    assert column(found)["[baseline]"] == pytest.approx(0.015)
    assert column(found)["app+0x1"] == pytest.approx(0.04, 0.01)
    assert warned(found, "--idle-power")


def test_energy_is_a_weight_like_any_other():
    made = board(length=40)
    run(made, 10, 0.001, 30, 1)
    run(made, 10, 30.001, 39.999, 2)
    counter(made, 1, 1, 1, 7)
    rows = report(made, weight="energy")["rows"]
    assert [(r["function"], round(r["self_pct"]), round(r["total_pct"])) for r in rows[:2]] == [
        ("app+0x2", 70, 70),
        ("app+0x1", 30, 30),
    ]
    [caller] = [row for row in rows if row["function"] == "app+0x99"]
    assert (caller["joules"], caller["total_joules"]) == (0, pytest.approx(10, 0.01))
    with pytest.raises(gatorpy.CaptureError, match="--sensor"):
        report(board(), weight="energy")


def test_a_failed_reading_of_power_is_a_gap_and_a_counter_covers_one():
    made = board(length=40)
    sensor(made, {0: 10, 10: 10, 20: None, 30: 10, 40: 10})
    found = report(made)
    assert (found["energy"]["total_j"], found["energy"]["gap_s"]) == pytest.approx((0.2, 0.02))
    assert warned(found, "1 reading failed")
    made = board(length=40)
    sensor(made, {0: 1, 10: None, 20: 3, 30: 0, 40: 1}, "energy")
    energy = report(made)["energy"]
    assert (energy["total_j"], energy["gap_s"]) == pytest.approx((3, 0.01))


@pytest.mark.parametrize(("quantity", "value"), [("energy", 500), ("power", 0)])
def test_a_sensor_that_never_moves_gives_no_figure(quantity, value):
    made = board()
    run(made, 10, 1, 50, 1)
    sensor(made, dict.fromkeys(range(0, 101, 10), value), quantity)
    found = report(made)
    assert (found["energy"]["total_j"], found["rows"][0]["joules"]) == (None, None)
    assert warned(found, "never moved")


def test_a_counter_that_rises_once_has_all_of_that_rise():
    made = board(length=40)
    sensor(made, {-7: 1, 0: 1, 10: 1, 20: 6, 30: 6, 40: 6}, "energy")
    assert report(made)["energy"]["total_j"] == pytest.approx(5)


def test_time_when_counting_was_off_has_no_energy():
    made = board()
    made.counting(25, False)
    made.counting(65, True)
    steady(made, 10)
    assert report(made)["energy"]["total_j"] == pytest.approx(0.6)


def test_a_power_that_is_read_often_but_changes_seldom_is_too_slow():
    def board_with(period_ms):
        made = board(length=1000)
        for ms in range(0, 1000, period_ms):
            run(made, 10, ms + 1, ms + period_ms - 1, ms // period_ms % 2)
        sensor(made, {ms: 1 + ms // 250 % 2 for ms in range(0, 1001, 5)})
        return report(made)

    assert warned(board_with(50), "changed only every")
    assert not warned(board_with(250), "too slow")


def test_a_slow_sensor_is_told_whether_it_is_polled_slowly_or_functions_alternate():
    made = board(length=1000)
    run(made, 10, 1, 999, 1)
    sensor(made, {ms: ms // 250 for ms in range(0, 1001, 10)}, "energy")
    assert warned(report(made), "every 250 ms")
    made = board()
    for ms in range(1, 97, 4):
        run(made, 10, ms, ms + 3, ms // 4 % 2)
    steady(made, 1)
    assert warned(report(made), "too slow")
    assert not warned(report(made, "thread"), "too slow")


def test_sampling_on_a_timer_is_said_to_wake_idle_cpus():
    made = board()
    steady(made, 1)
    assert not warned(report(made), "idle CPUs")
    made.header["sampling"]["event"] = "cpu-clock"
    assert warned(report(made), "idle CPUs")


def test_the_model_gives_each_cpu_the_power_of_its_frequency_and_is_called_an_estimate():
    made = board((0, 1))
    little, big = [[500, 0.1], [1000, 0.4]], [[1000, 2.0]]
    domains = [{"cpus": [0], "states": little}, {"cpus": [1], "states": big}]
    made.add(-8, "energy_model", domains=domains)
    made.describe_cpu(2, 0, khz=500)
    made.describe_cpu(2, 1, khz=1000)
    made.frequency(33, 1000)
    run(made, 10, 1, 53, 1)
    run(made, 11, 20, 30, 2, cpu=1)
    found = report(made)
    assert column(found) == pytest.approx({"app+0x1": 0.032 * 0.1 + 0.02 * 0.4, "app+0x2": 0.02})
    assert found["energy"]["source"] == "estimated"
    assert warned(found, "estimate")
    assert "estimated" in format_report(found, 0, None)[1]
    assert "Est. Joules" in format_report(found, 0, None)[3]


@pytest.mark.slow
def test_throttling_is_told_with_its_times_and_causes():
    made = board(length=5000)
    fan, cooling, cap = [3] * 6, [0, 2, 1, 0, 0, 0], [9, 9, 6, 9, 6, 6]
    times = range(0, 5001, 1000)
    sensor(made, dict(zip(times, fan, strict=True)), "cooling_state", name="fan")
    assert info(made)["throttled"] is None
    for number, values, quantity, normal in (
        (1, cooling, "cooling_state", 0),
        (2, cap, "frequency_cap", 9),
    ):
        readings = dict(zip(times, values, strict=True))
        sensor(made, readings, quantity, number=number, name=f"s{number}", normal=normal)
    found = info(made)
    assert found["throttled"] == {
        "duration_s": 3,
        "periods": [{"start_s": 1, "end_s": 3}, {"start_s": 4, "end_s": 5}],
        "sensors_s": {"s1": 2, "a cap on the frequency of s2": 2},
    }
    assert warned(found, "throttled for 3.0 s (1.0 to 3.0 s, 4.0 to 5.0 s)")
    assert [e["value"] for e in events(made, "sensor") if e["name"] == "s2"] == cap


_MOMENTS = st.lists(st.integers(1, 599), unique=True, max_size=12).map(sorted)


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    switches=st.lists(_MOMENTS, min_size=1, max_size=3),
    readings=_MOMENTS,
    scope=st.sampled_from(["system", "workload"]),
    options=st.fixed_dictionaries(
        {"system": st.booleans(), "idle_power_w": st.sampled_from([None, 0.5, 50])}
    ),
    dice=st.randoms(use_true_random=False),
)
def test_the_rows_add_up_to_what_the_sensor_saw(switches, readings, scope, options, dice):
    made = board(range(len(switches)), length=60, scope=scope)
    for cpu, moments in enumerate(switches):
        tid = 0
        for moment in moments:
            following = dice.choice([0, 10, 11, 20])
            made.switch(moment / 10, tid, following, cpu=cpu, lost=dice.random() < 0.1)
            if (tid := following) and dice.random() < 0.7:
                made.sample(moment / 10 + 0.05, tid, CODE + dice.randrange(3), cpu=cpu)
    times = [0, *(moment / 10 for moment in readings), 60]
    totals = list(itertools.accumulate(dice.uniform(0.001, 0.1) for _ in times))
    sensor(made, dict(zip(times, totals, strict=True)), "energy")
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(activity, "_LAG_NS", 0):
        path = Path(folder, "made-up.gpy")
        path.write_bytes(made.bytes(every=20))
        with mock.patch.object(reader, "BATCH_BYTES", dice.choice([0, 1 << 20])):
            found = gatorpy.open(path).report(dice.choice(BY), **options)
    joules = [row["joules"] for row in found["rows"]]
    assert min(joules) >= 0
    assert sum(joules) == pytest.approx(totals[-1] - totals[0], rel=1e-6)
    assert found["energy"]["total_j"] == pytest.approx(totals[-1] - totals[0], rel=1e-6)
