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
    made.turns(10, 20, 0, 30, 10)
    made.wake(50, 10)
    assert rows(made, "thread", *FIELDS)[10] == (0.089, 0.011, 0)


@pytest.mark.parametrize(
    "flaw",
    [
        lambda made: made.lost(95, 1),
        lambda made: (made.counting(92, on=False), made.counting(96, on=True)),
        lambda made: (made.hotplug(20, 1, online=False), made.hotplug(50, 1, online=True)),
        lambda made: made.header.update(recorded_cpus=[0]),
    ],
    ids=["lost records", "counting paused", "a CPU came online", "some CPUs only"],
)
def test_waits_are_null_where_an_event_may_have_been_missed(flaw):
    made = contended((0, 1))
    flaw(made)
    assert rows(made, "thread", *FIELDS)[11] == (0.02, None, None)
