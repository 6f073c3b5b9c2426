"""Migrations, IPC, wake-up latency, and the wall time of a whole workload."""

import random
from collections import Counter

import pytest

from tests.support.made_up import PREEMPTED, ns
from tests.support.made_up_reading import read, report, rows
from tests.support.made_up_traced import Traced

TIMES = ("cpu_s", "runnable_s", "blocked_s", "unknown_s")


def wall_time(made, **options):
    return report(made, **options)["overview"]["wall_time"]


def test_a_migration_is_coming_in_on_another_cpu_than_the_last():
    made = Traced((0, 1))
    made.slices(0, 5, 10, 10, 0, 20, 10, 30, 0, 60, 10, 70, 11)
    made.slices(0, 40, 10, 50, 0, cpu=1)
    assert rows(made, "thread", "migrations") == {10: 2, 11: 0}
    assert rows(made, "process", "migrations") == {10: 2}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("cycles", "instructions"), 2.5),
        (("cpu-cycles:u", "INSTRUCTIONS:u"), 2.5),
        (("cycles", "instructions:u"), None),
    ],
)
def test_ipc_is_of_counters_that_count_the_same_modes(names, expected):
    made = Traced(rates=dict(zip(names, (1000, 2500), strict=True)))
    made.slices(0, 5, 10, 30, 0)
    assert rows(made, "thread", "ipc")[10] == rows(made, "cpu", "ipc")[0] == expected


@pytest.mark.slow
def test_latencies_have_their_quantiles_and_the_worst_its_time_and_waker():
    made, waits_us = Traced((0, 1), length=410), list(range(5, 1005, 5))
    random.Random(1).shuffle(waits_us)
    made.process(20, b"daemon")
    for turn, wait_us in enumerate(waits_us, 1):
        made.wake(2 * turn, 11, by=20 if wait_us == 1000 else 10, cpu=1)
        made.slices(0, 2 * turn + wait_us / 1000, 11, 2 * turn + 1.5, 0)
    assert rows(made, "thread", "wakeup_latency", every=100)[11] == {
        "count": 200,
        "median_s": pytest.approx(500e-6, rel=0.01),
        "p99_s": pytest.approx(990e-6, rel=0.01),
        "worst_s": 0.001,
        "worst_time_ns": ns(2 * waits_us.index(1000) + 2),
        "worst_waker_tid": 20,
        "worst_waker_name": "daemon",
    }


def test_a_preemption_is_no_wake_up_and_an_interrupt_is_not_the_thread_that_it_came_upon():
    made = Traced()
    made.wake(5, 11, by=10, in_interrupt=True)
    made.switch(8, 10, 11, state=PREEMPTED)
    made.slices(11, 50, 10)
    latencies = rows(made, "thread", "wakeup_latency")
    assert latencies[10] is None
    worst = [latencies[11][f"worst_{name}"] for name in ("s", "waker_tid", "waker_name")]
    assert worst == [0.003, None, "[interrupt]"]


def test_a_sleep_whose_wake_up_was_not_seen_is_no_wait_for_a_cpu():
    made = Traced()
    made.slices(10, 10, 0, 70, 10)
    assert rows(made, "thread", *TIMES, "wakeup_latency")[10] == (0.04, 0, 0.06, 0, None)


@pytest.mark.parametrize("options", [{"scope": "workload"}, {"tracepoints": False}])
def test_switch_records_tell_a_preemption_from_a_sleep(options):
    made = Traced(starts_late=True, **options)
    made.switch(1, 0, 10)
    made.switch(20, 10, 0, state=PREEMPTED)
    made.slices(0, 30, 10, 50, 0, 90, 10)
    assert rows(made, "thread", *TIMES) == {10: (0.049, 0.01, 0.041, 0), 11: (0, 0, 0.1, 0)}
    assert any("no wake-ups" in warning for warning in report(made, "thread")["warnings"])


def test_switch_records_of_a_kernel_that_marks_no_preemption_tell_no_waits():
    made = Traced(scope="workload", kernel="4.14.180-odroid")
    made.slices(0, 1, 10, 20, 0, 30, 10)
    assert rows(made, "thread", *TIMES)[10] == (0.089, None, None, None)


@pytest.mark.parametrize(("starts_late", "blocked_s"), [(False, 0), (True, 0.03)])
def test_the_recorders_own_hold_at_exec_is_not_the_commands_sleep(starts_late, blocked_s):
    made = Traced(starts_late=starts_late)
    made.wake(30, 10)
    made.slices(0, 31, 10)
    assert rows(made, "thread", *TIMES)[10] == (0.069, 0.001, blocked_s, 0)


def test_wall_time_goes_to_the_most_active_of_the_workloads_threads():
    made = Traced((0, 1))
    made.slices(10, 20, 0, 80, 10)
    made.wake(10, 11)
    made.slices(0, 15, 11, 40, 0, cpu=1)
    made.wake(70, 10)
    assert wall_time(made) == {
        "running_s": 0.06,
        "runnable_s": 0.01,
        "blocked_s": 0.03,
        "unknown_s": 0,
    }


def simulated(seed, lose):
    """Three threads on two CPUs for 6 s. Also each one's state in every step of 10 ms."""
    chance, made = random.Random(seed), Traced((0, 1), length=6000, starts_late=True)
    made.fork(-1, 10, 12)
    states, running, history = dict.fromkeys((10, 11, 12), "blocked_s"), [0, 0], []
    losses = [(start, start + 200) for start in (1000, 4500)] * lose
    for ms in range(0, 6000, 10):
        tid, cpu = chance.choice(list(states)), chance.randrange(2)
        is_lost = cpu == 1 and any(start <= ms < end for start, end in losses)
        if any(ms == end for _, end in losses):
            made.lost(ms - 1, 1, cpu=1)
        if chance.random() < 0.2 and ms:
            if states[tid] == "blocked_s":
                states[tid] = "runnable_s"
                if not is_lost:
                    made.wake(ms, tid, cpu=cpu)
        elif chance.random() < 0.4 and ms:
            following, sleeps = tid * (states[tid] == "runnable_s"), chance.random() < 0.7
            if following != running[cpu]:
                state = 1 if sleeps else PREEMPTED
                made.switch(ms, running[cpu], following, cpu=cpu, state=state, lost=is_lost)
                states |= {running[cpu]: "blocked_s" if sleeps else "runnable_s"}
                states |= {following: "cpu_s"}
                states.pop(0, None)
                running[cpu] = following
        history.append(dict(states))
    return made, history


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "lose"), [(1, False), (2, True), (3, True)])
def test_what_is_told_of_a_random_schedule_is_true_and_the_rest_is_unknown(seed, lose):
    made, history = simulated(seed, lose)
    threads, overview = read(
        made, lambda c: (c.report("thread")["rows"], c.report()["overview"]), every=500
    )
    order = ["cpu_s", "runnable_s", "blocked_s"]
    wall = overview["wall_time"] | {"cpu_s": overview["wall_time"]["running_s"]}
    pairs = [(row, Counter(step[row["tid"]] for step in history)) for row in threads]
    pairs.append((wall, Counter(min(step.values(), key=order.index) for step in history)))
    assert len(pairs) == 4
    for told, steps in pairs:
        assert sum(told[name] for name in TIMES) == pytest.approx(6)
        assert 0.2 < told["unknown_s"] < 1.5 if lose else told["unknown_s"] == 0
        for name in order:
            assert told[name] <= steps[name] / 100 + 1e-9
