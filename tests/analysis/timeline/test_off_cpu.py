"""Blocked time by stack, from stacks taken at the switches."""

import pytest

import gatorpy
from tests.support.made_up import CODE, PREEMPTED, encode
from tests.support.made_up_reading import events, info, read
from tests.support.made_up_traced import KERNEL, NAP, READ, Traced

UNSAMPLED, UNINTERRUPTIBLE = "[unsampled]", 2


def sleeper(stack_first=True, **options):
    """Thread 10 naps from 10 to 40, is preempted from 50 to 55, and reads from 80 to the end."""
    made = Traced(**options)
    made.slices(0, 0, 10)
    made.sleep(10, 10, 0, NAP, stack_first=stack_first)
    if options.get("scope") != "workload":
        made.wake(40, 10)
    made.slices(0, 44, 10)
    made.switch(50, 10, 0, state=PREEMPTED)
    made.slices(0, 55, 10)
    made.sleep(80, 10, 0, READ, state=UNINTERRUPTIBLE, stack_first=stack_first)
    return made


def asked(made, by="function", wall=False, **filters):
    return read(made, lambda c: c.filtered(**filters).report(by, off_cpu=not wall, wall=wall))


def waits(made, **filters):
    found = asked(made, **filters)["waits"]
    return [(w["stack"][0], w["syscall"], w["state"], w["blocked_s"]) for w in found]


@pytest.mark.parametrize("stack_first", [True, False])
def test_a_sleep_lasts_to_its_wake_up_or_the_end_and_one_from_before_has_no_stack(stack_first):
    assert waits(sleeper(stack_first)) == [
        (UNSAMPLED, None, None, 0.1),
        ("do_nanosleep", "clock_nanosleep", "S", 0.03),
        ("io_schedule", "read", "D", 0.02),
    ]


def test_a_function_has_its_callees_time_and_the_schedulers_own_are_left_off():
    report = asked(sleeper(), tid=10)
    functions = {row["function"]: row for row in report["rows"]}
    assert set(functions) == {*NAP, *READ, "app+0x10"}
    assert functions["el0_svc"]["blocked_s"] == 0.05
    assert functions["el0_svc"]["syscalls"] == {"clock_nanosleep": 0.03, "read": 0.02}
    assert functions["do_nanosleep"]["self_pct"] == 60
    assert (report["weight"], report["samples"]) == ("blocked-time", 2)


def test_without_wake_ups_a_sleep_lasts_until_the_thread_runs_and_that_is_said():
    made = sleeper(scope="workload")
    assert waits(made, tid=10) == [
        ("do_nanosleep", "clock_nanosleep", None, 0.034),
        ("io_schedule", "read", None, 0.02),
    ]
    assert any("no wake-ups" in warning for warning in asked(made)["warnings"])


def test_a_sleep_is_clipped_to_the_time_that_is_asked_for():
    found = waits(sleeper(), tid=10, time=(0.02, 0.035))
    assert found == [("do_nanosleep", "clock_nanosleep", "S", 0.015)]


def test_a_sleep_does_not_keep_its_stack_through_a_loss():
    made = sleeper(cpus=(0, 1))
    made.sample(15, 0, cpu=1)
    made.lost(32, 3, cpu=1)
    assert {name: time_s for name, _, _, time_s in waits(made, tid=10)} == {
        "io_schedule": 0.02,
        UNSAMPLED: 0.008,
        "do_nanosleep": 0.005,
    }
    assert any("0.017 s" in warning for warning in asked(made, tid=10)["warnings"])


def test_a_sleep_through_a_damaged_frame_is_left_out():
    frames = sleeper().frames(every=5)
    data = bytearray(encode(frames))
    sleeps = [place for place, (kind, _) in enumerate(frames) if kind == "data"]
    data[len(encode(frames[: sleeps[2] + 1])) - 1] ^= 1  # the one with the wake-up
    assert waits(bytes(data), tid=10) == [("io_schedule", "read", "D", 0.02)]


def test_wall_time_gives_each_sample_the_running_time_since_the_last():
    made = sleeper()
    made.sample(6, 10, CODE + 0x20, weight=999)
    made.sample(70, 10, KERNEL["compute"], weight=1)
    found = asked(made, wall=True, tid=10)["rows"]
    assert {r["function"]: (r["running_s"], r["blocked_s"]) for r in found if r["self_pct"]} == {
        "app+0x20": (0.006, 0),
        "compute": (0.03, 0),  # 6 to 10, and 44 to 70
        "do_nanosleep": (0.004, 0.03),  # woken, and waiting for the CPU
        "io_schedule": (0, 0.02),
        UNSAMPLED: (0.01, 0),
    }


def test_threads_are_weighed_by_their_blocked_time():
    found = asked(sleeper(), "thread")["rows"]
    shares = [(row["tid"], row["self_pct"], row["blocked_s"]) for row in found]
    assert shares == [(11, 66.6667, 0.1), (10, 33.3333, 0.05)]


def test_the_stacks_are_events_of_their_own_and_no_profile_samples():
    made = sleeper()
    assert info(made)["samples"] == 0
    assert [(e["tid"], e["state"], e["stack"]) for e in events(made, "sleep")] == [
        (10, "S", [*NAP, "app+0x10"]),
        (10, "D", [*READ, "app+0x10"]),
    ]


def test_a_capture_without_a_sampler_has_callers_too():
    rows = asked(sleeper(sampling=None), tid=10)["rows"]
    assert {row["function"]: row["total_pct"] for row in rows}["el0_svc"] == 100


def test_a_capture_without_them_says_how_to_get_them():
    made = sleeper()
    del made.header["off_cpu"]
    with pytest.raises(gatorpy.CaptureError) as refusal:
        asked(made)
    assert "Record with --off-cpu" in str(refusal.value)
