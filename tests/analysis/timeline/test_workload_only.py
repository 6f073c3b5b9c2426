"""A capture of a workload alone sees only its own side of each switch, and counts at exits."""

import pytest

from tests.support.made_up import MadeUp
from tests.support.made_up_reading import info, report, rows


def alone(**options):
    made = MadeUp((0, 1), scope="workload", rates={"cycles": 0}, **options)
    made.workload(10)
    made.process(10, b"app")
    return made


def family(**options):
    made = alone(**options)
    made.slices(0, 1, 10, 30, 0, 80, 10)
    made.fork(5, 10, 11)
    made.slices(0, 20, 11, cpu=1)
    made.exit(60, 11, cpu=1)
    made.exit(90, 10)
    return made


def test_a_thread_runs_from_coming_in_to_leaving_or_exiting():
    made = family()
    assert rows(made, "thread", "cpu_s", "switches") == {10: (0.039, 2), 11: (0.04, 1)}
    assert info(made)["switches"] == 3


def test_what_the_rest_of_the_machine_did_is_unknown():
    made = family()
    assert rows(made, "cpu", "busy_s", "idle_s", "unknown_s")[1] == (0.04, None, 0.06)
    assert rows(made, "thread", "wakeup_latency")[10] is None
    assert any("only the workload" in w for w in report(made, "thread", system=True)["warnings"])


def test_a_child_reports_its_own_count_and_the_rest_is_its_parents():
    made = family()
    made.exit_count(60.1, 11, "cycles", 0, cpu=0)
    made.exit_count(60.2, 11, "cycles", 700, cpu=1)
    made.add(101, "totals", name="cycles", values=[(10, 0, 300), (10, 1, 700)])
    assert rows(made, "process", "counts") == {10: {"cycles": 300}, 11: {"cycles": 700}}
    assert rows(made, "cpu", "counts") == {0: {"cycles": 300}, 1: {"cycles": 700}}


def test_threads_alive_at_the_end_share_a_count_that_only_their_process_is_given():
    made = alone()
    made.fork(5, 10, 11, as_thread=True)
    made.slices(10, 20, 11)
    made.add(101, "totals", name="cycles", values=[(10, 0, 1000), (10, 1, 0)])
    assert rows(made, "thread", "counts") == {10: {"cycles": None}, 11: {"cycles": None}}
    assert rows(made, "process", "counts") == {10: {"cycles": 1000}}
    assert not any("cycles" in warning for warning in report(made, "process")["warnings"])


def test_a_kernel_that_reports_no_counts_at_exit_leaves_the_total_and_a_warning():
    made = family()
    made.add(101, "totals", name="cycles", values=[(10, 0, 300), (10, 1, 700)])
    assert rows(made, "process", "counts") == {10: {"cycles": None}, 11: {"cycles": None}}
    assert "--by cluster" in report(made, "process")["warnings"][0]
    assert rows(made, "cluster", "counts") == {0: {"cycles": 1000}}


def test_a_count_is_null_for_a_thread_that_ran_on_a_cpu_without_it():
    made = family(lacking=[(1, "cycles")])
    made.exit_count(60.1, 11, "cycles", 0, cpu=0)
    made.add(101, "totals", name="cycles", values=[(10, 0, 300)])
    assert rows(made, "process", "counts") == {10: {"cycles": 300}, 11: {"cycles": None}}
    assert report(made, "cpu")["total"]["counts"] == {"cycles": None}


@pytest.mark.parametrize(("ms", "late_ms"), [(70, 0), (71, 0.001)])
def test_a_turn_with_a_loss_inside_it_is_not_credited(ms, late_ms):
    made = alone()
    made.slices(0, 10, 10, 20, 0, 30, 10)
    made.lost(ms, 2, late_ms=late_ms)
    made.slices(10, 71, 0)
    assert rows(made, "thread", "cpu_s") == {10: 0.01}


def test_the_last_turn_is_not_credited_if_a_loss_comes_out_after_the_end():
    made = alone(length=95)
    made.slices(0, 10, 10, 20, 0, 30, 10)
    made.lost(105, 1)
    assert rows(made, "thread", "cpu_s") == {10: 0.01}


def test_a_thread_that_never_leaves_its_cpu_has_the_whole_time():
    made = alone()
    made.running({1: [10]}, complete=False)
    assert rows(made, "thread", "cpu_s") == {10: 0.1}


def test_a_thread_that_waited_on_one_cpu_and_ran_on_another_is_credited_once():
    made = alone()
    made.running({1: [10]}, complete=False)
    made.slices(0, 2, 10)
    assert rows(made, "thread", "cpu_s") == {10: 0.098}


def test_an_exit_on_a_cpu_that_is_not_recorded_is_no_turn():
    made = alone(recorded_cpus=[0])
    made.slices(0, 10, 10, 20, 0)
    made.exit(90, 10, cpu=1)
    assert rows(made, "thread", "cpu_s", "switches") == {10: (0.01, 1)}


def test_a_cut_capture_credits_the_running_thread_up_to_the_last_marker():
    made = alone()
    made.slices(0, 2, 10)
    assert rows(made, "thread", "cpu_s", "counts", cut=65) == {10: (0.058, {"cycles": None})}
