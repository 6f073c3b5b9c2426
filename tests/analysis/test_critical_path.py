"""Paths, waits and calls in made-up captures. `read` also checks that batches change nothing."""

import random
import re
import tracemalloc
from collections import Counter
from unittest import mock

import pytest

import gatorpy
from gatorpy.arrays import spool
from gatorpy.errors import CaptureError
from gatorpy.read import reader
from tests.support.made_up_reading import read
from tests.support.made_up_traced import NAP, READ, Calling, Traced


def path(made, **filters):
    report = read(made, lambda capture: capture.filtered(**filters).critical_path())
    assert sum(row["path_s"] for row in report["rows"]) == pytest.approx(report["path_s"])
    return {row["name"]: round(row["path_s"] * 1e3, 3) for row in report["rows"]}


def handing_over(*steps, length=100):
    """One CPU. Each step is when the thread that runs wakes the other, and falls asleep."""
    made = Traced(length=length)
    made.header["starts_late"] = True
    made.running({0: [10]})
    for number, ms in enumerate(steps):
        waker, woken = (10, 11)[:: -1 if number % 2 else 1]
        made.wake(ms, woken, by=waker)
        made.sleep(ms, waker, woken, READ)
    return made


@pytest.mark.parametrize("seed", range(5))
def test_a_relay_is_each_runners_own_time(seed):
    steps = sorted(random.Random(seed).sample(range(3, 99), 24))
    expected = Counter()
    for number, (start, end) in enumerate(zip([0, *steps], [*steps, 100], strict=True)):
        expected["worker" if number % 2 else "app"] += end - start
    assert path(handing_over(*steps)) == expected


def test_a_stretch_has_its_own_path():
    assert path(handing_over(20, 70), time=(0.01, 0.05)) == {"app": 10, "worker": 30}


def test_a_chain_ends_in_unknown_at_a_loss():
    made = handing_over(20, 40, 60, 80)
    made.sample(45, 10)
    made.lost(50, 3)
    found = path(made)
    assert found == {"app": 30, "worker": 20, "[unknown]": 50}
    assert path(made, time=(0, 0.044)) == {"app": 24, "worker": 20}


def handed_over_beside_cron():
    made = Traced(length=100)
    made.header["starts_late"] = True
    made.process(20, b"cron")
    made.running({0: [10]})
    made.wake(20, 11, by=10)
    made.sleep(20, 10, 11, READ)
    return made


def test_a_chain_goes_on_past_one_switch_that_the_kernel_left_out():
    made = handed_over_beside_cron()
    made.switch(40, 11, 20, state=0)
    made.switch(42, 11, 20, state=0)
    made.switch(43, 20, 11)
    made.wake(60, 10, by=11)
    made.sleep(60, 11, 10, READ)
    assert path(made) == {"app": 60, "worker": 38, "[unknown]": 2}


@pytest.mark.parametrize(
    ("state", "expected"),
    [(0, {"app": 30, "worker": 30, "[unknown]": 40}), (1, {"app": 10, "[unknown]": 90})],
)
def test_it_goes_past_a_long_doubt_only_if_the_thread_was_awake(state, expected):
    made = handed_over_beside_cron()
    made.switch(50, 11, 20, state=state)
    made.wake(90, 10, by=11)
    made.sleep(90, 11, 10, READ)
    assert path(made) == expected


@pytest.mark.parametrize("state", [0, 1])
def test_a_thread_whose_switch_was_left_out_runs_from_its_first_sample(state):
    made = handed_over_beside_cron()
    made.switch(30, 11, 20, state=state)
    made.sample(31, 20)
    for ms in range(32, 90, 2):
        made.sample(ms, 11)
    made.wake(90, 10, by=11)
    made.sleep(90, 11, 10, READ)
    assert path(made) == {"app": 30, "worker": 68, "[unknown]": 2}


def test_a_sample_just_after_a_thread_left_does_not_end_its_wait():
    made = handed_over_beside_cron()
    made.sample(20.01, 10)
    made.wake(90, 10, by=11)
    made.sleep(90, 11, 10, READ)
    assert path(made) == {"app": 30, "worker": 70}


def test_work_that_nobody_waited_for_is_not_on_the_path():
    made = Traced((0, 1))
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    made.sleep(30, 10, 0, NAP)
    made.wake(60, 10, by=11, cpu=1, in_interrupt=True)  # which the worker only lent its CPU to
    made.switch(61, 0, 10)
    made.sleep(90, 11, 0, READ, cpu=1)
    [row] = read(made, lambda capture: capture.critical_path())["rows"]
    assert (row["running_s"], row["runnable_s"], row["blocked_s"]) == (0.069, 0.001, 0.03)
    assert row["waits"][0]["waker_name"] == "[interrupt]"


def beside_a_helper(naps, held):
    """The app works on CPU 0 from start to end, but for one wait for the worker's lock. A timer
    ends each of the worker's naps, which are given as their starts and ends."""
    made = Traced((0, 1), length=100)
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    for start, end in naps:
        made.sleep(start, 11, 0, NAP, cpu=1)
        made.wake(end, 11, cpu=1, in_interrupt=True)
        made.switch(end, 0, 11, cpu=1)
    made.sleep(held[0], 10, 0, READ)
    made.wake(held[1], 10, by=11, cpu=1)
    made.switch(held[1] + 0.1, 0, 10)
    made.sleep(held[1] + 1, 11, 0, NAP, cpu=1)
    return made


@pytest.mark.parametrize(
    ("naps", "held", "expected"),
    [
        ([(3, 80)], (81, 82), {"app": 98, "worker": 2}),
        # The third nap from the end makes them ten times as long as the wait.
        ([(n, n + 4) for n in range(6, 80, 5)], (81, 82), {"app": 88, "worker": 12}),
        # Brief ones add up too. There is a look after each four, and the sixth finds enough.
        (
            [(n / 2, n / 2 + 0.25) for n in range(6, 160)],
            (81, 81.5),
            {"app": 86.75, "worker": 13.25},
        ),
        ([(3, 80)], (81, 90), {"app": 10, "worker": 90}),  # it lost much by that nap
        ([(3, 80)], (79, 82), {"app": 98, "worker": 2}),  # or little, though it waited for its end
    ],
)
def test_a_moments_wait_for_a_lock_does_not_blame_its_holders_sleep(naps, held, expected):
    assert path(beside_a_helper(naps, held)) == expected


def test_a_path_does_not_return_to_the_child_that_it_came_from():
    made = Traced(length=100)
    made.header["starts_late"] = True
    made.running({0: [10]})
    made.sleep(3, 10, 0, NAP)
    made.wake(80, 10, in_interrupt=True)
    made.switch(80, 0, 10)
    made.fork(81, 10, 12)
    made.sleep(82, 10, 12, READ)
    report = read(made, lambda capture: capture.critical_path())
    assert {row["tid"]: round(row["path_s"] * 1e3) for row in report["rows"]} == {10: 81, 12: 19}


def test_before_its_birth_the_busy_threads_work_was_its_parents():
    made = Traced((0, 1), length=100)
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    made.sleep(3, 11, 0, NAP, cpu=1)
    made.wake(80, 11, cpu=1, in_interrupt=True)
    made.switch(80, 0, 11, cpu=1)
    made.fork(81, 10, 12)
    made.sleep(81, 10, 12, READ)
    made.sleep(82, 12, 0, READ)
    made.wake(83, 12, by=11, cpu=1)
    made.switch(83.1, 0, 12)
    made.sleep(84, 11, 0, NAP, cpu=1)
    report = read(made, lambda capture: capture.critical_path())
    times_ms = {row["tid"]: round(row["path_s"] * 1e3) for row in report["rows"]}
    assert times_ms == {10: 80, 11: 3, 12: 17}


@pytest.mark.parametrize("tracepoints", [{}, {"tracepoints": False}], ids=str)
@pytest.mark.parametrize(("exit_ms", "expected"), [(90, "app"), (60, "worker")])
def test_a_helper_that_dies_last_is_not_why_its_process_took_so_long(
    tracepoints, exit_ms, expected
):
    made = Traced((0, 1), length=100, **tracepoints)
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    made.sleep(3, 11, 0, NAP, cpu=1)
    if not tracepoints:
        made.wake(89, 11, cpu=1, in_interrupt=True)
    made.switch(89, 0, 11, cpu=1)
    made.exit(exit_ms, 10)
    made.switch(exit_ms, 10, 0)
    made.exit(95, 11, cpu=1)
    made.switch(95, 11, 0, cpu=1)
    found = path(made)
    assert max(found, key=found.get) == expected


def test_a_pipeline_that_a_timer_paces_is_put_down_to_the_timer():
    """The app is still at one frame as the worker's timer starts the next, and waits 2 ms of 16."""
    made = Traced((0, 1), length=100)
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    made.sleep(3, 11, 0, NAP, cpu=1)
    for tick in range(10, 91, 16):
        made.wake(tick, 11, cpu=1, in_interrupt=True)
        made.switch(tick, 0, 11, cpu=1)
        made.sleep(tick + 3, 10, 0, READ)
        made.wake(tick + 5, 10, by=11, cpu=1)
        made.switch(tick + 5.1, 0, 10)
        made.sleep(tick + 5.2, 11, 0, NAP, cpu=1)
    assert path(made) == {"worker": 95, "app": 5}


def test_the_overview_marks_a_thread_that_mostly_waited_for_a_cpu(cli):
    made = handed_over_beside_cron()
    made.sample(10, 10)
    made.switch(25, 11, 20, state=0)
    made.switch(95, 20, 11)
    lines = cli("report", "-", input=made.bytes(), text=False).stdout.decode().splitlines()
    assert any(re.match(r"Path +worker 80 ms \(waiting for a CPU\)", line) for line in lines)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "app 0.10 s (blocked)"), ({"tracepoints": False}, "app 0.10 s (blocked, waker unknown)")],
)
def test_the_overview_does_not_pass_a_wait_off_as_work(cli, options, expected):
    made = Traced((0, 1), **options)
    made.header["starts_late"] = True
    made.running({0: [10], 1: [11]})
    made.sample(5, 10)
    made.sleep(10, 10, 0, READ)
    made.sleep(80, 11, 0, READ, cpu=1)
    if not options:
        made.wake(90, 10, in_interrupt=True)
    made.switch(90, 0, 10)
    lines = cli("report", "-", input=made.bytes(), text=False).stdout.decode().splitlines()
    assert [line.split(None, 1)[1] for line in lines if line.startswith("Path")] == [expected]


def test_waits_come_longest_first_and_a_thread_that_only_slept_last():
    made = handing_over(10, 40, 45, 50, 90, 92)
    made.process(12, b"sleeper", parent=10)
    report = read(made, lambda capture: capture.waits())
    rows = [(r["name"], round(r["duration_s"] * 1e3), r["waker_name"]) for r in report["rows"]]
    assert rows[:2] == [("worker", 40, "app"), ("app", 30, "worker")]
    assert rows[-1] == ("sleeper", 100, None)
    assert report["rows"][0]["syscall"] == "read"
    site = report["call_sites"][0]
    assert (site["count"], site["max_s"], site["max_start_s"]) == (6, 0.04, 0.05)
    assert site["total_s"] == pytest.approx((30 + 5 + 5 + 40 + 2 + 8) / 1e3)


def test_memory_does_not_follow_the_number_of_switches(tmp_path):
    def peak(count):
        made = handing_over(*(3 + n / 20 for n in range(count)), length=10 + count // 20)
        (tmp_path / "made.gpy").write_bytes(made.bytes(every=50))
        capture = gatorpy.open(tmp_path / "made.gpy")
        tracemalloc.start()
        capture.critical_path()
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with (
        mock.patch.object(reader, "BATCH_BYTES", 0),
        mock.patch.object(spool, "_IN_MEMORY_BYTES", 1),
    ):
        peak(100)
        assert peak(20_000) < peak(5_000) + 15_000 * 40  # a switch's spans take 100 bytes


def phases(made, **filters):
    report = read(made, lambda capture: capture.filtered(**filters).report("phase"))
    return {row["name"]: (row["count"], round(row["total_s"] * 1e3, 3)) for row in report["rows"]}


def test_calls_nest_and_one_that_never_returns_spoils_no_other():
    made = Calling()
    made.call(10, 50, 10, sp=0x900)
    made.call(20, 25, 10, sp=0x800)
    made.call(30, None, 10, sp=0x800)
    made.call(40, 42, 10, sp=0x800)
    made.call(15, 35, 11, sp=0x900)
    made.call(None, 60, 11, sp=0x700)
    assert phases(made) == {"frame": (4, 40 + 5 + 2 + 20)}
    assert phases(made, tid=11) == {"frame": (1, 20)}


def test_no_call_is_paired_across_a_loss():
    made = Calling()
    made.call(10, 12, 10)
    made.call(20, None, 10)
    made.lost(50, 2)
    made.call(None, 70, 10)
    made.call(80, 83, 10)
    assert phases(made) == {"frame": (2, 5)}


def test_a_function_that_jumps_back_to_its_start_is_one_call():
    made = Calling(loops=True)
    made.call(10, None, 10)
    made.call(25, 30, 10)
    assert phases(made) == {"frame": (1, 20)}


def test_the_slowest_calls_select_only_their_own_threads_samples():
    made = Calling()
    made.call(10, 40, 10)
    made.call(30, 50, 11)
    made.call(60, 62, 10)
    for ms, tid in ((15, 10), (20, 11), (35, 11), (45, 10), (61, 10)):
        made.sample(ms, tid)

    def sampled(**filters):
        samples = read(made, lambda capture: capture.filtered(**filters).samples.time_ns.tolist())
        return [round(ns % 10**9 / 1e6) for ns in samples]

    assert sampled(during="frame") == [15, 35, 61]
    assert sampled(during="FRAME", slowest=2) == [15, 35]


def test_the_slowest_marks_are_selected_and_a_pipe_is_told_why_it_cant(cli):
    made = Traced()
    for ms, name in ((10, "step"), (15, "step"), (45, "other"), (80, "step"), (90, None)):
        made.add(ms, "mark", name=name)
    assert phases(made) == {"step": (3, 45), "other": (1, 35)}
    assert phases(made, during="step", slowest=2) == {"step": (2, 40)}
    done = cli(
        "report", "-", "--during", "step", "--slowest", 1, input=made.bytes(), text=False, status=1
    )
    assert b"reads the capture twice" in done.stderr
    with pytest.raises(CaptureError, match="no system calls"):
        read(made, lambda capture: capture.report("syscall"))
