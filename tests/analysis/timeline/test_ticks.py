"""Reports of made-up captures of the ptrace engine."""

import pytest

import gatorpy
from tests.support.made_up import CODE, MadeUp, ns
from tests.support.made_up_reading import events, read, rows
from tests.support.made_up_ticks import IS_32_BIT, MS, NANOSLEEP, PC_AND_SP, READ, STACK, Ticks


@pytest.fixture
def made():
    made = Ticks()
    made.tick(10, 10, 0x10, 0x103, cpu_ms=9)
    made.tick(20, 10, 0x20, 0x103, cpu_ms=6)
    made.tick(30, 10, 0x30, 0x103, state="S", call=NANOSLEEP)
    made.end(35, 10, cpu_ms=5)
    made.tick(11, 11, 0x40, 0x203, state="D", call=READ)
    made.tick(21, 11, 0x40, state="D", call=READ)
    made.tick(31, 11, 0x40, state="D", call=READ)
    return made


def report(made, **options):
    found = read(made, lambda capture: capture.report(**options))
    return found | {"rows": {row["function"]: row for row in found["rows"]}}


def test_the_report_weighs_by_cpu_time_and_keeps_what_no_sample_saw(made):
    found = report(made)
    shares = {name: row["self_pct"] for name, row in found["rows"].items() if row["self_pct"]}
    assert shares == {"app+0x10": 45, "app+0x20": 30, "[unsampled]": 25}
    assert (found["samples"], found["weight"]) == (2, "cpu-time")


def test_off_cpu_has_the_waiting_by_stack_and_call_and_a_still_thread_keeps_its_stack(made):
    found = report(made, off_cpu=True)
    waits = [(w["blocked_s"], w["state"], w["syscall"], w["stack"][:2]) for w in found["waits"]]
    assert waits == [
        (0.03, "D", "read", ["app+0x40", "app+0x203"]),
        (0.01, "S", "nanosleep", ["app+0x30", "app+0x103"]),
    ]
    caller = found["rows"]["app+0x203"]
    assert (caller["blocked_s"], caller["syscalls"]) == (0.03, {"read": 0.03})
    assert (caller["self_pct"], caller["total_pct"]) == (0, 75)


def test_a_still_thread_repeats_its_last_tick_and_not_a_sample_between_ticks(made):
    made.tick(12, 11, 0x50, 0x303, cpu_ms=1, wall_ms=0)  # taken before the late tick at 11 was
    longest = report(made, off_cpu=True)["waits"][0]
    assert (longest["blocked_s"], longest["stack"][:2]) == (0.03, ["app+0x40", "app+0x203"])


def test_wall_has_both(made):
    caller = report(made, wall=True)["rows"]["app+0x103"]
    assert (caller["running_s"], caller["blocked_s"]) == (0.017, 0.01)  # with two waits for a CPU
    assert caller["total_pct"] == pytest.approx(100 * 27 / 63, abs=0.001)


def test_threads_have_the_schedulers_figures(made):
    assert rows(made, "thread", "cpu_s", "runnable_s", "blocked_s", "switches") == {
        10: (0.02, 0.004, 0.01, 8),
        11: (0, 0.003, 0.03, 6),
    }


def test_dump_has_each_threads_state_call_and_registers(made):
    last = events(made, "sample")[-1]
    assert (last["cpu"], last["tid"], last["pc"], last["still"]) == (None, 11, CODE + 0x40, True)
    assert (last["state"], last["syscall"], last["cpu_ns"]) == ("D", "read", 7 * MS)
    assert last["return_register"] == last["regs"]["x0"] == 42


def test_a_call_is_named_for_its_abi_and_unread_registers_are_left_out():
    made = Ticks()
    made.tick(10, 10, 0x10, 0x103, state="S", call=3, flags=IS_32_BIT | PC_AND_SP)
    [sample] = events(made, "sample")
    assert (sample["syscall"], sample["return_register"]) == ("read", None)
    assert sample["regs"] == {"sp": STACK, "pc": CODE + 0x10}


def test_a_still_thread_does_not_take_the_stack_of_another_place():
    made = Ticks()
    made.tick(10, 10, 0x10, 0x103)
    made.tick(30, 10, 0x20, state="S")  # the sample that it repeats was lost
    assert events(made, "sample")[1]["stack"] == ["app+0x20"]


def test_waiting_is_refused_for_a_capture_that_has_none():
    with pytest.raises(gatorpy.CaptureError, match="--engine ptrace"):
        report(MadeUp(), off_cpu=True)


def test_stacks_through_a_binary_that_is_not_at_hand_are_said_to_be_unsure(made):
    assert any("can skip callers: /bin/app" in text for text in report(made)["warnings"])


def test_missed_ticks_in_which_a_thread_ran_are_not_counted_as_its_next_sleep():
    made = Ticks()
    made.header["sampling"]["rate_hz"] = 100
    made.tick(90, 10, 0x30, 0x103, state="S", call=NANOSLEEP, cpu_ms=79, wall_ms=90)
    # Of the 80 ms that it was awake, 20 could lie between two ticks that were on time.
    assert report(made, off_cpu=True)["waits"][0]["blocked_s"] == 0.03
    assert report(made, wall=True)["rows"]["[unsampled]"]["running_s"] == 0.06


def test_threads_that_share_a_cpu_have_all_of_its_energy_between_them():
    made = Ticks()
    made.add(-8, "sensor", id=0, name="rail", quantity="power", unit="W", is_total=True)
    made.add(11, "measures", sensor=0, times_ns=[ns(0), ns(10)], values=[100, 100])
    made.tick(10, 10, 0x10, 0x103, cpu_ms=6)
    made.tick(10, 11, 0x20, 0x103, cpu_ms=4)
    assert rows(made, "thread", "joules") == pytest.approx({10: 0.6, 11: 0.4})


def test_wall_time_is_blocked_only_at_ticks_where_every_thread_was():
    made = Ticks()
    for ms, running in ((10, 10), (20, 11), (30, None), (40, None)):
        for tid in (10, 11):
            state, cpu_ms = ("R", 6) if tid == running else ("S", 0)
            made.tick(ms, tid, 0x10, 0x103, state=state, cpu_ms=cpu_ms)
    wall = read(made, lambda capture: capture.report()["overview"]["wall_time"])
    expected = {"running_s": 0.012, "runnable_s": 0.008, "blocked_s": 0.02, "unknown_s": 0.06}
    assert wall == pytest.approx(expected)


def test_wall_time_leaves_out_the_stops_in_which_ticks_find_a_thread():
    made = Ticks()
    for ms in (10, 20, 30):
        made.tick(ms - 5, 10, 0x10, 0x103, cpu_ms=5, wall_ms=0)  # and 1 ms of waiting, as in each
        made.tick(ms, 10, 0x20, 0x103, cpu_ms=1, wall_ms=10)
    found = report(made, wall=True)["rows"]
    assert (found["app+0x10"]["self_pct"], found["app+0x20"]["self_pct"]) == (75, 25)
