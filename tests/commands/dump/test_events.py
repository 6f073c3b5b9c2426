"""The plain events that `dump` prints."""

import pytest

from tests.support import made_up_records as perf
from tests.support.made_up import MadeUp, encode, ns
from tests.support.made_up_reading import busy_board, events, info


def without_time(found):
    return [{key: value for key, value in event.items() if key != "time_ns"} for event in found]


def test_every_event_comes_in_time_order_whichever_ring_held_it():
    found = events(busy_board())
    assert [event["time_ns"] for event in found] == sorted(event["time_ns"] for event in found)
    switches = [(e["time_ns"], e["cpu"], e["next_tid"]) for e in found if e["type"] == "switch"]
    expected = [(12, 0, 11), (15, 1, 20), (18, 1, 0), (23, 0, 10), (31, 0, 0)]
    assert switches == [(ns(ms), cpu, tid) for ms, cpu, tid in expected]


def test_records_of_the_same_moment_come_in_order_of_cpu():
    made = MadeUp((0, 1))
    made.sample(5, 10)
    for cpu in (0, 1):
        made.sample(15, 10, cpu=cpu)
    assert [event["cpu"] for event in events(made, "sample")] == [0, 0, 1]


def test_a_tasks_life_is_told_in_plain_events():
    made = MadeUp(rates={"cycles": 1000})
    made.process(10, b"app")
    made.fork(5, 10, 11)
    made.wake(6, 11, by=10)
    made.switch(7, 10, 11)
    made.exec(8, 11, b"next")
    made.rename(9, 11, b"last")
    made.exit(15, 11)
    assert without_time(events(made, "fork", "wakeup", "switch", "exec", "rename", "exit")) == [
        {"type": "fork", "pid": 11, "tid": 11, "parent_tid": 10},
        {"type": "wakeup", "cpu": 0, "tid": 11, "waker_tid": 10},
        {"type": "switch", "cpu": 0, "prev_tid": 10, "next_tid": 11, "counts": {"cycles": 7000}}
        | {"prev_name": "app", "next_name": "app"},
        {"type": "exec", "pid": 11, "tid": 11, "name": "next"},
        {"type": "rename", "pid": 11, "tid": 11, "name": "last"},
        {"type": "exit", "pid": 11, "tid": 11},
    ]


@pytest.mark.parametrize("common_bytes", [8, 12])
def test_a_tracepoints_fields_are_read_where_its_format_says(common_bytes):
    made = MadeUp(tracepoints=perf.Tracepoints(common_bytes))
    path = 5 << 16 | common_bytes + 11
    made.fire(5, "tracepoint", path, -2, b"\1\2\xff", tid=10, tail=b"/a\xff\n\0")
    made.idle(6, 2)
    assert without_time(events(made, "tracepoint", "idle")) == [
        {"type": "tracepoint", "cpu": 0, "event": "app:open", "pid": 10, "tid": 10}
        | {"fields": {"path": "/a\\xff\n", "flags": -2, "key": "0102ff"}},
        {"type": "idle", "cpu": 0, "state": 2},
    ]


@pytest.mark.parametrize(
    ("machine", "abi", "bits", "names"),
    [
        ("x86_64", 2, (0, 7, 8, 16, 23), ("ax", "sp", "ip", "r8", "r15")),
        ("aarch64", 2, (0, 29, 30, 31, 32), ("x0", "x29", "lr", "sp", "pc")),
        ("aarch64", 1, (0, 11, 20, 30, 31, 32), ("r0", "fp", None, "lr", "sp", "pc")),
        ("armv7l", 1, (0, 11, 13, 14, 15), ("r0", "fp", "sp", "lr", "pc")),
    ],
)
def test_registers_and_data_addresses_are_given_by_name(machine, abi, bits, names):
    fields = perf.COMMON | perf.IP | perf.ADDR | perf.PERIOD | perf.CALLCHAIN | perf.REGS_INTR
    sampler = {"sample_type": fields, "regs_intr": sum(1 << bit for bit in bits)}
    made = MadeUp(machine=machine, sampler=sampler)
    values = [2**64 - 1 - bit for bit in bits]
    made.sample(5, 10, address=2**63 + 8, regs=[abi, *values], misc=perf.EXACT, weight=3)
    made.sample(6, 10)
    fields = ("regs", "data_address", "exact_ip", "weight")
    assert [[event[field] for field in fields] for event in events(made, "sample")] == [
        [{n: v for n, v in zip(names, values, strict=True) if n}, 2**63 + 8, True, 3],
        [None, None, False, 1],
    ]


def test_a_suspend_and_a_clock_step_are_marked_and_change_no_time():
    made = MadeUp()
    made.clock(0)
    made.clock(30, asleep_s=60)
    made.clock(60, asleep_s=60, stepped_s=-3600)
    made.clock(90, asleep_s=60, stepped_s=-3600)
    assert events(made, "suspend", "clock_step") == [
        {"type": "suspend", "time_ns": ns(30), "duration_ns": 60 * 10**9},
        {"type": "clock_step", "time_ns": ns(60), "step_ns": -3600 * 10**9},
    ]
    found = info(made)
    assert found["duration_s"] == 0.1
    assert "suspended for 60.0 s" in found["warnings"][0]
    assert "stepped" in found["warnings"][1]


def test_a_record_later_than_its_marker_is_kept_and_time_does_not_run_backwards(monkeypatch):
    made = MadeUp()
    made.sample(5, 10)
    made.sample(15, 11)
    frames = made.frames()
    late = next(frame for frame in frames if frame[0] == "data")
    frames.remove(late)
    frames.insert(-1, late)
    monkeypatch.setattr("gatorpy.read.reader.BATCH_BYTES", 0)
    found = events(encode(frames))
    assert [event["tid"] for event in found if event["type"] == "sample"] == [11, 10]
    assert [event["time_ns"] for event in found] == sorted(event["time_ns"] for event in found)


def test_a_held_workload_is_shown_counted_and_warned_of():
    made = MadeUp()
    made.add(5, "pause", duration_ns=2_000_000, tid=10)
    made.add(25, "pause", duration_ns=3_000_000, tid=11)
    assert events(made, "pause")[0] == {
        "type": "pause",
        "time_ns": ns(5),
        "duration_ns": 2e6,
        "tid": 10,
    }
    found = info(made)
    assert (found["pauses"], found["paused_s"]) == (2, 0.005)
    assert "the workload was slowed" in found["warnings"][0]


def test_losses_and_throttling_are_shown_counted_and_warned_of():
    made = MadeUp((0, 1))
    made.lost(5, 1200, cpu=1)
    made.lost(15, 34)
    made.throttle(25)
    assert without_time(events(made, "lost", "throttle")) == [
        {"type": "lost", "cpu": 1, "count": 1200},
        {"type": "lost", "cpu": 0, "count": 34},
        {"type": "throttle", "cpu": 0},
    ]
    found = info(made)
    assert found["lost"] == 1234
    assert "1,234 records" in found["warnings"][0] and "-m" in found["warnings"][0]
    assert "throttled" in found["warnings"][1]
