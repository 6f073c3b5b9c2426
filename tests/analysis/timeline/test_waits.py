"""Time runnable and time blocked."""

import pytest

from tests.support.made_up import PREEMPTED, MadeUp
from tests.support.made_up_reading import rows
from tests.support.made_up_records import Tracepoints

FIELDS = ("cpu_s", "runnable_s", "blocked_s")


def contended(cpus=(0,), **options):
    made = MadeUp(cpus, **options)
    made.process(10, b"app", threads={11: b"worker", 12: b"sleeper"})
    made.wake(5, 11)
    made.switch(15, 10, 11, state=PREEMPTED)
    made.switch(35, 11, 10)
    made.switch(60, 10, 0)
    made.wake(88, 10)
    made.switch(90, 0, 10)
    return made


@pytest.mark.parametrize("long_bytes", [4, 8])
def test_running_runnable_and_blocked_fill_a_threads_time(long_bytes):
    made = contended(tracepoints=Tracepoints(12, long_bytes))
    assert rows(made, "thread", *FIELDS) == {
        10: (0.05, 0.022, 0.028),
        11: (0.02, 0.01, 0.07),
        0: (0.03, None, None),
    }


def test_a_process_sums_its_threads_with_those_that_never_woke():
    assert rows(contended(), "process", *FIELDS)[10] == (0.07, 0.032, 0.198)


def test_a_thread_waits_only_between_its_birth_and_its_exit():
    made = MadeUp()
    made.process(10, b"app")
    made.fork(20, 10, 11)
    made.wake(20.001, 11)
    made.switch(25.001, 10, 11, state=PREEMPTED)
    made.exit(40, 11)
    made.switch(40.001, 11, 10)
    assert rows(made, "thread", *FIELDS)[11] == (0.015, 0.005, 0)


def test_a_wake_up_that_overtakes_its_switch_leaves_the_thread_runnable():
    made = MadeUp()
    made.process(10, b"app")
    made.switch(1, 0, 10)
    made.wake(19, 10)
    made.slices(10, 20, 0, 30, 10)
    made.wake(50, 10)
    assert rows(made, "thread", *FIELDS)[10] == (0.089, 0.011, 0)


def test_a_loss_hides_only_the_time_since_its_cpus_last_record():
    made = contended((0, 1))
    made.sample(40, 0, cpu=1)
    made.lost(45, 1, cpu=1)
    made.running({}, ms=70)
    assert rows(made, "thread", *FIELDS, "unknown_s") == {
        10: (0.05, 0.022, 0.028, 0),
        11: (0.02, 0.01, 0.065, 0.005),
        0: (0.13, None, None, None),
    }


def test_a_thread_that_is_not_heard_of_after_a_loss_is_not_taken_to_sleep():
    made = contended()
    made.lost(95, 1)
    assert rows(made, "thread", *FIELDS, "unknown_s")[11] == (0.02, 0.01, 0.06, 0.01)


def test_a_turn_that_a_loss_hides_is_not_counted_as_part_of_a_sleep():
    made = MadeUp((0, 1))
    made.process(10, b"app")
    made.slices(10, 10, 0)
    made.sample(20, 0, cpu=1)
    made.switch(30, 0, 10, cpu=1, lost=True)
    made.switch(50, 10, 0, cpu=1, lost=True)
    made.wake(55, 99)
    made.lost(60, 2, cpu=1)
    made.wake(80, 10)
    made.slices(0, 81, 10)
    assert rows(made, "thread", *FIELDS, "unknown_s")[10] == (0.029, 0.001, 0.03, 0.04)


def test_a_pause_in_counting_is_left_out():
    made = contended()
    made.counting(92, on=False)
    made.counting(96, on=True)
    assert rows(made, "thread", *FIELDS, "unknown_s")[11] == (0.02, 0.01, 0.066, 0)


def test_a_cpu_may_have_run_threads_before_it_was_noticed_to_be_online():
    made = contended((0, 1))
    made.hotplug(62, 1, online=False)
    made.hotplug(70, 1, online=True)
    assert rows(made, "thread", *FIELDS, "unknown_s")[10] == (0.05, 0.022, 0.02, 0.008)


def test_waits_are_null_where_only_some_cpus_were_recorded():
    made = contended((0, 1), recorded_cpus=[0])
    assert rows(made, "thread", *FIELDS, "migrations")[11] == (0.02, None, None, None)
