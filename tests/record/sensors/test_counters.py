"""Wraps, resets and gaps, in made-up series of readings."""

import itertools
import random

import pytest

from gatorpy.linux.sensors.sensor import Sensor
from gatorpy.record.sensors.feed import Odometer
from gatorpy.record.stat.metering import Account, CgroupShares

MS = 1_000_000


def unwrapped(values, wraps_at=None, times_ns=None):
    odometer = Odometer(Sensor("counter", "energy", float, 1e-6, wraps_at=wraps_at))
    times_ns = times_ns or itertools.count(0, 10 * MS)
    return [odometer.add(time_ns, value) for time_ns, value in zip(times_ns, values, strict=False)]


@pytest.mark.parametrize(
    ("wraps_at", "is_stated", "error"),
    [
        (777_777, True, 1e-9),
        (2**32, False, 1e-9),
        (1_000_000, False, 0.005),
        (777_777, False, 0.02),
        (262_143_328_850, False, 0.005),
    ],
)
@pytest.mark.parametrize("update_ms", [1, 7, 25])
def test_a_wrapping_counter_gives_its_energy(wraps_at, is_stated, error, update_ms):
    jitter = random.Random(0)
    times_ms = [10 * poll + jitter.randrange(5) for poll in range(400)]
    updated_ms = [time_ms - time_ms % update_ms for time_ms in times_ms]
    true_uj = [5000 * min(t, 2000) + 1000 * max(0, t - 2000) for t in updated_ms]
    shown = [(uj - 600_000) % wraps_at for uj in true_uj]
    joules = unwrapped(shown, wraps_at if is_stated else None, [t * MS for t in times_ms])
    assert joules == sorted(joules)
    assert joules[-1] - joules[0] == pytest.approx((true_uj[-1] - true_uj[0]) / 1e6, rel=error)


def test_a_reset_is_not_taken_for_a_wrap():
    values = [5_000_000, 5_050_000, 5_100_000, 20_000, 70_000]
    assert unwrapped(values)[-1] == pytest.approx(5.2)
    assert unwrapped(values, wraps_at=262_143_328_850)[2:] == pytest.approx([5.1, None, 0.05])


def test_a_fall_that_nothing_explains_is_a_gap():
    values = [7_000_000, 7_050_000, 3_000_000, 3_050_000]
    assert unwrapped(values) == pytest.approx([7, 7.05, None, 0.05])


@pytest.mark.parametrize("torn", [[71], [0, 0]])
def test_a_half_written_reading_adds_nothing(torn):
    joules = unwrapped([7_000_000, 7_050_000, *torn, 7_200_000, 7_250_000])
    assert joules[-1] == pytest.approx(7.25)


def account(quantity, readings, on_ms, off_ms):
    made = Account(quantity)
    made.switch(True, on_ms * MS)
    made.switch(False, off_ms * MS)
    energy = made.cut(off_ms * MS)
    for time_ms, value in readings.items():
        made.add(time_ms * MS, value)
    return pytest.approx(energy.joules), (energy.counted_ns - energy.measured_ns) / MS


@pytest.mark.parametrize("is_meter_late", [False, True])
def test_cgroups_share_the_power_of_the_moments_in_which_they_ran(is_meter_late):
    """/a/in runs alone at 5 W, then /b at 1 W for half of the time, then both and one more."""
    totals_s = dict.fromkeys(("/", "/a", "/a/in", "/b"), 7.0)
    made = Account("energy", CgroupShares(["/a", "/a/in", "/b", "/unreadable"], totals_s.get))
    seconds = [({"/a": 1, "/a/in": 1, "/": 1}, 5), ({"/b": 0.5, "/": 0.5}, 6)]
    seconds.append(({"/a": 1, "/b": 1, "/": 3}, 15))
    made.switch(True, 0)
    made.add(0, 0)
    for second, (ran_s, joules) in enumerate(seconds, 1):
        totals_s.update({path: totals_s[path] + time_s for path, time_s in ran_s.items()})
        if not is_meter_late:
            made.add(second * 1000 * MS, joules)
        made.split(second * 1000 * MS)
    made.switch(False, 3000 * MS)
    energy = made.cut(3000 * MS)
    for second, (_, joules) in enumerate(seconds * is_meter_late, 1):
        made.add(second * 1000 * MS, joules)
    assert energy.joules == pytest.approx(15)
    assert energy.by_cgroup == pytest.approx({"/a": 5 + 3, "/a/in": 5, "/b": 0.5 + 3})
    assert "/unreadable" not in made.shares.paths


def test_a_failed_reading_of_power_is_a_gap():
    readings = {0: 2, 1000: 2, 2000: None, 3000: 4, 4000: 6, 5000: 6}
    assert account("power", readings, 500, 4500) == (1 + 5 + 3, 2000)


def test_a_counter_covers_a_failed_reading_but_not_a_restart():
    readings = {0: 10, 1000: None, 2000: 14, 3000: None, 4000: 1, 5000: 3}
    assert account("energy", readings, 500, 4500) == (3 + 1, 2000)


def test_a_counter_that_jumps_as_the_command_ends_is_all_counted():
    assert account("energy", {0: 1, 10: 1, 20: 7}, 1, 15) == (6, 0)


@pytest.mark.parametrize(
    "bad", [{50: 88_000_000_000}, {50: 7_300, 51: 7_301}], ids=["doubled digit", "two cut lines"]
)
def test_bad_lines_add_no_energy(bad):
    odometer, step = Odometer(Sensor("meter", "energy", float, scale=1e-6)), 50_000
    true = [7_300_000_000 + step * n for n in range(100)]
    totals = [odometer.add(n * 10_000_000, bad.get(n, value)) for n, value in enumerate(true)]
    known = [total for total in totals if total is not None]
    risen = sum(max(0, after - before) for before, after in itertools.pairwise(known))
    assert risen == pytest.approx(99 * 0.05, abs=3 * 0.05)


def test_the_time_since_a_counter_last_rose_is_a_gap():
    made = Account("energy")
    made.switch(True, 0)
    made.switch(False, 10**9)
    energy = made.cut(10**9)
    for tenth in range(11):
        made.add(tenth * 10**8, 0.5 * min(tenth, 4))
    assert (energy.joules, energy.measured_ns) == (pytest.approx(2), 4 * 10**8)
