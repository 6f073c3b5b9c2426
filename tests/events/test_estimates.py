"""Scaling, means and derived figures, on counts made up so that the answers are plain."""

import pytest

from gatorpy.events.estimates import (
    Estimate,
    Place,
    Status,
    estimate,
    mean_of_runs,
    sum_of_intervals,
)
from gatorpy.events.names import EventNames
from gatorpy.linux.perf.perf_event import Count
from gatorpy.record.stat.result import derive
from tests.support.sysroot import Tracepoints, two_clusters

EVERYWHERE = Place(frozenset([0, 4]))


@pytest.fixture
def event(tmp_path):
    return EventNames(two_clusters(tmp_path), Tracepoints()).one


@pytest.fixture
def row(event):
    return lambda name, value: Estimate(event(name), EVERYWHERE, Status.COUNTED, value, 100.0)


def of(event, **cells):
    counts = {int(cpu[3:]): Count(*count) for cpu, count in cells.items()}
    return estimate(event, EVERYWHERE, counts, lambda cpu: cpu // 4)


def test_each_cluster_is_scaled_by_its_own_share(event):
    result = of(event("cycles"), cpu0=(100, 1000, 250), cpu4=(3000, 1000, 1000))
    assert (result.value, result.running_pct) == (400 + 3000, 62.5)


def test_a_count_too_large_for_a_float_stays_exact(event):
    assert of(event("cycles"), cpu0=(2**60 + 1, 5, 5)).value == 2**60 + 1


def test_an_event_that_never_had_a_turn_is_not_zero(event):
    result = of(event("cycles"), cpu0=(0, 1000, 0))
    assert (result.status, result.value) == (Status.NOT_COUNTED, None)


def test_a_sleeping_workload_truly_counts_zero(event):
    assert of(event("cycles"), cpu0=(0, 0, 0)).value == 0


def test_the_scale_of_sysfs_is_applied(event):
    assert of(event("ddr/read-bytes/"), cpu0=(3 * 2**14, 9, 9)).value == 3


def test_the_total_is_the_sum_of_its_intervals_unless_one_had_no_turn(row, event):
    parts = [row("cycles", 10), row("cycles", 30)]
    assert sum_of_intervals(row("cycles", 37), parts).value == 40
    missed = of(event("cycles"), cpu0=(0, 1000, 0))
    assert sum_of_intervals(row("cycles", 60), [*parts, missed]).value == 60


def test_runs_give_a_mean_and_a_sample_deviation(row):
    mean = mean_of_runs([row("cs", value) for value in (8, 10, 12)])
    assert (mean.value, mean.stddev) == (10, 2)


def test_figures_are_derived_only_from_counts_of_the_same_thing(row):
    counts = {"task-clock": 2e9, "cycles": 3e9, "INST_RETIRED": 6e9, "instructions:u": 1e9}
    counts |= {
        "L1-dcache-loads": 200,
        "L1-dcache-load-misses": 5,
        "branch-misses": 1,
        "cycles:k": 7,
    }
    figures = derive([row(*pair) for pair in counts.items()], elapsed_s=4, is_workload=True)
    assert [(figure.of.event.text, figure.name, figure.value) for figure in figures] == [
        ("task-clock", "cpus_used", 0.5),
        ("cycles", "ghz", 1.5),
        ("INST_RETIRED", "ipc", 2),
        ("L1-dcache-load-misses", "miss_pct", 2.5),
    ]
