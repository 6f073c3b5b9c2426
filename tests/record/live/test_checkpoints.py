"""What a reader that joins late or falls behind makes of a recording whose contents are known."""

import tracemalloc

import pytest

from gatorpy.formats.stream.framing import Kind
from gatorpy.record.checkpoint import descriptions, tasks
from gatorpy.record.live.server import Hub
from tests.record.live.serving import Taker, feed, served
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, ns, packed
from tests.support.made_up_reading import events, info, rows, stacks

pytestmark = pytest.mark.slow


def board(**options):
    made = MadeUp(length=3000, **options)
    made.workload(10)
    made.process(10, b"app")
    made.process(20, b"daemon", threads={21: b"helper"})
    return made


def sampled_processes(capture):
    """Of the workload."""
    return {pid: count for pid, count in rows(capture, "process", "samples").items() if count}


def test_a_reader_that_comes_in_the_first_second_gets_the_whole_capture():
    made, taker, hub = board(), Taker(), Hub(list)
    made.sample(5, 10)
    frames = made.frames(every=100)
    for kind, body in frames:
        if body.get("time_ns") == ns(900):
            hub.admit(taker)
        feed(hub, kind, body)
    assert [kind for kind, _ in taker.frames] == [kind for kind, _ in frames]
    assert taker.frames[-1] == frames[-1]


def test_a_late_reader_has_the_times_and_counts_of_its_own_stretch():
    made = board(rates={"cycles": 1000})
    made.slices(10, 500, 21, 1400, 10, 2000, 21, 2250, 0)
    for ms in (100, 1549, 1551, 1900):
        made.sample(ms, 10)
    capture = served(made, join=1550).bytes()
    found = rows(capture, "thread", "name", "samples", "cpu_s", "counts", system=True)
    assert found[10] == ("app", 2, 0.45, {"cycles": 450_000})
    assert found[21] == ("helper", 0, 0.25, {"cycles": 250_000})
    assert rows(capture, "cpu", "busy_s", "idle_s", "unknown_s") == {0: (0.7, 0.75, 0)}
    summary = info(capture)
    assert (summary["duration_s"], summary["complete"]) == (1.45, True)
    assert (summary["recorder_cpu_s"], summary["workload"]["exact_start"]) == (None, False)
    assert any("joined 1.55 s into" in warning for warning in summary["warnings"])


def test_a_late_reader_is_not_given_the_counts_or_losses_of_the_whole_run():
    made = board(scope="workload", rates={"cycles": 1000})
    made.slices(0, 100, 10, 2000, 0)
    made.add(3000.5, "totals", name="cycles", values=[(10, 0, 1_900_000)])
    made.lost(50, 7)
    made.trailer["lost"] = 7
    capture = served(made, join=1550).bytes()
    assert rows(capture, "thread", "cpu_s", "counts")[10] == (0.45, {"cycles": None})
    assert info(capture)["lost"] == 0


def test_a_late_reader_knows_threads_maps_and_the_workload_as_they_then_were():
    made = board()
    made.add(-5, "kallsyms", **packed(b"%x T do_syscall\n" % KERNEL_TEXT))
    made.fork(100, 10, 11)
    made.exec(110, 11, b"shell")
    made.fork(200, 11, 12)  # to be an orphan
    made.exit(300, 11)
    made.fork(400, 20, 11)  # its parent's id, for a stranger
    made.fork(410, 11, 13)
    made.fork(500, 10, 14, as_thread=True)
    made.rename(510, 14, b"worker")
    made.mmap(600, 10, CODE + 0x1000, b"/lib/patch", size=0x1000)
    made.rename(1545, 10, b"before")
    made.rename(1570, 10, b"after")
    for ms, tid, at in ((1560, 10, 0x10), (1580, 10, 0x1010), (1700, 14, 0x2010), (1800, 12, 0x10)):
        made.sample(ms, tid, CODE + at)
    made.sample(1900, 11, KERNEL_TEXT + 8, CODE + 4)
    made.sample(1910, 13)
    capture = served(made, join=1550).bytes()
    assert [(e["name"], e["stack"]) for e in events(capture, "sample")] == [
        ("before", ["app+0x10"]),
        ("after", ["patch+0x10"]),
        ("worker", ["app+0x2010"]),
        ("shell", ["shell+0x10"]),
        ("daemon", ["do_syscall", "daemon+0x4"]),
        ("daemon", ["daemon+0x0"]),
    ]
    assert sampled_processes(capture) == {10: 3, 12: 1}


def test_a_late_reader_gets_descriptions_first_and_the_present_state_of_everything():
    made = board(cpus=(0, 1))
    made.describe_cpu(1, 0, idle_states=["WFI"], khz=600_000)
    made.hotplug(700, 1, online=False)
    made.add(-5, "sensor", id=0, name="soc", quantity="temperature", unit="C")
    made.add(900, "measures", sensor=0, times_ns=[ns(800), ns(900)], values=[40, 50])
    made.mmap(10, 10, 0x7000_0000, b"//anon")
    made.add(20, "jit", pid=10, **packed(b"70000000 100 hot_loop\n"))
    for ms, name in ((100, "load"), (1000, "solve"), (2000, "save")):
        made.add(ms, "mark", name=name)
    made.idle(2000, 0)
    made.sample(1560, 10, 0x7000_0010)
    taker = served(made, join=1550, khz={0: 1_400_000})
    kinds, capture = [kind for kind, _ in taker.frames], taker.bytes()
    assert kinds[0] == "header"
    assert {"tracepoint", "event", "process"}.isdisjoint(kinds[kinds.index("data") :])
    assert stacks(capture) == [["hot_loop"]]
    marks = [(e["time_ns"], e["name"]) for e in events(capture, "mark")]
    assert marks == [(ns(1550), "solve"), (ns(2000), "save")]
    assert [e["value"] for e in events(capture, "sensor")] == [50]
    found = rows(capture, "cpu", "offline_s", "frequency_s", "idle_states_s")
    assert found[0] == (0, {"1400000": 1.45}, {"WFI": 1.0})
    assert found[1][0] == 1.45


def test_a_reader_that_joins_a_pause_counts_nothing_until_it_ends():
    made = board(scope="workload")
    made.counting(1000, False)
    made.counting(2500, True)
    assert info(served(made, join=1550).bytes())["duration_s"] == 0.5


@pytest.mark.parametrize("scope", ["system", "workload"])
def test_what_a_slow_reader_misses_is_told_and_is_in_no_total(scope):
    made = board(scope=scope)
    made.slices(0, 100, 10, 1200, 0, 2000, 10, 2500, 0)
    for ms in (500, 1049, 1051, 2100, 2249, 2251):
        made.sample(ms, 10)
    capture = served(made, stall=1050, resume=2250).bytes()
    assert [e["time_ns"] for e in events(capture, "sample")] == [ns(500), ns(1049), ns(2251)]
    assert rows(capture, "thread", "cpu_s")[10] == 1.2
    assert rows(capture, "cpu", "idle_s") == {0: 0.6 if scope == "system" else None}
    assert events(capture, "missed") == [
        {"type": "missed", "time_ns": ns(1050), "duration_ns": 1_200_000_000, "cause": "slow"}
    ]
    summary = info(capture)
    assert (summary["duration_s"], summary["complete"], summary["lost"]) == (1.8, True, 0)
    assert any("missed 1.20 s (1.05 to 2.25 s)" in warning for warning in summary["warnings"])
    assert not any("damage" in warning for warning in summary["warnings"])


def test_a_slow_reader_has_the_right_names_afterwards():
    made = board()
    made.fork(100, 10, 11)
    made.fork(110, 20, 22)
    made.fork(120, 10, 15)
    made.exit(1100, 11)
    made.exit(1110, 22)
    made.fork(1200, 20, 11)  # the two swap ids
    made.fork(1210, 10, 12)
    made.exec(1220, 12, b"shell")
    made.fork(1230, 12, 22)
    made.exit(1240, 12)
    made.exec(1300, 15, b"tool")
    made.add(1310, "jit", pid=15, **packed(b"70000000 100 hot_loop\n"))
    made.mmap(1310, 15, 0x7000_0000, b"//anon")
    for ms, tid in ((2260, 11), (2270, 22), (2280, 15)):
        made.sample(ms, tid)
    made.sample(2900, 15, 0x7000_0010)
    capture = served(made, stall=1050, resume=2250).bytes()
    assert [(e["tid"], e["name"], *e["stack"]) for e in events(capture, "sample")] == [
        (11, "daemon", "daemon+0x0"),
        (22, "shell", "shell+0x0"),
        (15, "tool", "tool+0x0"),
        (15, "tool", "hot_loop"),
    ]
    assert sampled_processes(capture) == {15: 2, 22: 1}
    exits = [(e["time_ns"], e["tid"]) for e in events(capture, "exit")]
    assert exits == [(ns(1100), 11), (ns(1110), 22)]


def test_a_reader_that_is_still_behind_at_the_end_is_told_so():
    capture = served(board(), stall=1050).bytes()
    [missed] = events(capture, "missed")
    assert missed["time_ns"] + missed["duration_ns"] > ns(3000)
    assert (info(capture)["duration_s"], info(capture)["complete"]) == (1.05, True)


@pytest.mark.parametrize("exits_are_lost", [False, True])
def test_the_checkpoint_does_not_grow_with_the_run(monkeypatch, exits_are_lost):
    monkeypatch.setattr(descriptions, "REMEMBERED_FILES", 16)
    monkeypatch.setattr(tasks, "_MOST_PROCESSES", 32)
    made = board()
    for number in range(1000):
        ms, pid = 3 * number, 100 + number
        made.fork(ms, 10, pid)
        made.exec(ms + 1, pid, b"tool%d" % number)
        made.add(ms + 1, "file", path=b"/bin/tool%d" % number, inode=7)
        made.add(ms + 1, "jit", pid=pid, **packed(b"0 1 name\n"))
        made.add(ms + 1, "mark", name="phase")
        made.clock(ms)
        if not exits_are_lost:
            made.exit(ms + 2, pid)
    hub, sizes, frames = Hub(list), {}, made.frames(every=10)
    tracemalloc.start()
    try:
        for kind, body in frames:
            feed(hub, kind, body)
            if kind == Kind.FLUSH and body["time_ns"] in (ns(1500), ns(3000)):
                sizes[body["time_ns"]] = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert sizes[ns(3000)] - sizes[ns(1500)] < 500 * 100  # far less than any one thing kept


def test_a_checkpoint_keeps_only_the_files_that_a_map_from_then_on_can_need(monkeypatch):
    monkeypatch.setattr(descriptions, "REMEMBERED_FILES", 4)
    kept = descriptions.Descriptions()
    for time_ns in range(100):
        kept.add(Kind.FILE, {"time_ns": time_ns, "path": b"/%d" % time_ns, "inode": 1})
    kept.forget_files(iter([(b"/3", 1)]), before_ns=60)
    assert [body["time_ns"] for body in kept.bodies(Kind.FILE)] == [3, *range(55, 100)]
