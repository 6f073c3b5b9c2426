"""What the flight recorder keeps of a recording whose contents are known."""

import tracemalloc

import pytest

from gatorpy.formats.stream.framing import Kind
from gatorpy.record.flight.history import FrameHistory
from gatorpy.record.options import Cut
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, encode, ns, packed
from tests.support.made_up_reading import events, info, rows

pytestmark = pytest.mark.slow
PASS = 100


def board(**options):
    made = MadeUp(length=3000, **options)
    made.workload(10)
    made.process(10, b"app")
    made.process(20, b"daemon", threads={21: b"helper"})
    return made


def flown(made, last, dumps=(), most_bytes=1 << 30, is_flushed=lambda ms: True):
    """A capture for each dump, and one for the end. It is cut in the middle of every pass."""
    cuts = list(range(PASS // 2, 3000, PASS))
    for ms in cuts if made.header["scope"] == "system" else ():
        made.reading(ms, 0, "tick")
    given, passes = [], 0
    history = FrameHistory(last * 1_000_000, most_bytes, given.append)
    for kind, body in made.frames(every=PASS):
        if cuts and cuts[0] // PASS == passes and kind in ("data", "flush"):
            ms = cuts.pop(0)
            history.cut(Cut(ns(ms), ns(ms)), dumps.index(ms) + 1 if ms in dumps else None)
        passes += kind == "flush"
        if kind != "flush" or is_flushed(passes * PASS):
            # A made-up ring has records of every kind.
            history.add(Kind(kind), body | {"ring": "sideband"} if kind == "data" else body)
    return [encode([(kind.value, body) for kind, body in one.frames()]) for one in given]


def sample_times(capture):
    return [event["time_ns"] for event in events(capture, "sample")]


@pytest.mark.parametrize("is_flushed", [lambda ms: True, lambda ms: ms % 700 == 0])
def test_each_capture_has_the_times_and_counts_of_its_own_stretch(is_flushed):
    made = board(rates={"cycles": 1000})
    made.slices(10, 500, 21, 1400, 10, 2000, 21, 2250, 0)
    for ms in (100, 549, 551, 1549, 1551, 1949, 1951):
        made.sample(ms, 10)
    first, second, last = flown(made, last=1000, dumps=(1550, 1650), is_flushed=is_flushed)
    for capture, times, duration_s, ms_by_thread in (
        (first, (551, 1549), 1, {10: 150, 21: 850}),
        (second, (1549, 1551), 1, {10: 250, 21: 750}),
        (last, (1951,), 1.05, {10: 50, 21: 250}),
    ):
        assert sample_times(capture) == list(map(ns, times))
        assert (info(capture)["duration_s"], info(capture)["complete"]) == (duration_s, True)
        found = rows(capture, "thread", "cpu_s", "counts", system=True)
        for tid, ms in ms_by_thread.items():
            assert found[tid] == (ms / 1000, {"cycles": ms * 1000})
    assert info(last)["warnings"] == ["this is the last 1.05 s of 3.00 s recorded."]


def test_what_began_long_before_has_its_names():
    made = board()
    made.add(-5, "kallsyms", **packed(b"%x T do_syscall\n" % KERNEL_TEXT))
    made.fork(100, 10, 11)
    made.exec(110, 11, b"shell")
    made.fork(200, 11, 12)
    made.exit(300, 11)
    made.mmap(400, 10, 0x7000_0000, b"//anon")
    made.add(410, "jit", pid=10, **packed(b"70000000 100 hot_loop\n"))
    made.add(500, "mark", name="solve")
    made.rename(1945, 10, b"before")
    made.rename(1970, 10, b"after")
    made.add(1975, "mark", name="save")
    made.sample(1960, 10, 0x7000_0010)
    made.sample(1980, 10, KERNEL_TEXT + 8, CODE + 4)
    made.sample(2000, 12, CODE + 0x10)
    [capture] = flown(made, last=1000)
    assert [(e["name"], *e["stack"]) for e in events(capture, "sample")] == [
        ("before", "hot_loop"),
        ("after", "do_syscall", "app+0x4"),
        ("shell", "shell+0x10"),
    ]
    assert rows(capture, "process", "samples") == {10: 2, 12: 1}
    marks = [(e["time_ns"], e["name"]) for e in events(capture, "mark")]
    assert marks == [(ns(1950), "solve"), (ns(1975), "save")]


def test_only_a_capture_of_the_whole_run_has_its_totals_and_losses():
    def made():
        one = board(scope="workload", rates={"cycles": 1000})
        one.slices(0, 100, 10, 2500, 0)
        one.add(3000.5, "totals", name="cycles", values=[(10, 0, 2_400_000)])
        one.lost(50, 7)
        one.trailer["lost"] = 7
        return one

    [part], [early, whole] = flown(made(), last=1000), flown(made(), last=9000, dumps=(1050,))
    assert rows(part, "thread", "cpu_s", "counts")[10] == (0.55, {"cycles": None})
    assert rows(whole, "thread", "counts")[10] == {"cycles": 2_400_000}
    assert [info(one)["lost"] for one in (part, early, whole)] == [0, 7, 7]
    assert [info(one)["duration_s"] for one in (early, whole)] == [1.05, 3]


def test_a_loss_that_is_told_just_after_a_dump_is_counted_in_it():
    made = board()
    made.lost(1560, 7)
    assert info(flown(made, last=1000, dumps=(1550,))[0])["lost"] == 7


def test_a_pause_keeps_what_came_before_it():
    made = board(scope="workload")
    made.sample(900, 10)
    made.counting(1000, False)
    dump, _ = flown(made, last=500, dumps=(2550,))
    assert (sample_times(dump), info(dump)["duration_s"]) == ([ns(900)], 0.55)


def test_the_cap_keeps_less_and_says_so():
    made = board()
    for ms in range(1, 3000, 10):
        made.sample(ms, 10)
    [capture] = flown(made, last=2000, most_bytes=10_000)
    summary = info(capture)
    assert 0.1 < summary["duration_s"] < 1
    assert summary["samples"] == round(summary["duration_s"] * 100)
    [warning] = summary["warnings"]
    assert f"only the last {summary['duration_s']:.2f} s fitted" in warning
    assert "--max-size" in warning


@pytest.mark.parametrize("since_ms", [2610, 2660], ids=["from before a cut", "from after it"])
def test_a_backlog_that_passes_the_cap_all_at_once_is_kept(since_ms):
    made = board()
    for number in range(5000):
        made.sample(since_ms + number / 500, 10)
    [capture] = flown(made, last=2000, most_bytes=20_000)
    assert info(capture)["samples"] == 5000
    assert info(capture)["duration_s"] < 1


def test_a_dump_whose_flush_never_comes_says_that_it_may_lack_records():
    dump, _ = flown(board(), 500, (1050,), most_bytes=4000, is_flushed=lambda ms: ms < 1000)
    assert any("some may be missing" in warning for warning in info(dump)["warnings"])


@pytest.mark.parametrize(("span_ns", "most_bytes"), [(10**8, 1 << 40), (10**15, 1 << 20)])
def test_memory_is_bounded_by_the_time_and_by_the_cap(span_ns, most_bytes):
    history, sizes = FrameHistory(span_ns, most_bytes, [].append), []
    history.add(Kind.COUNTING, {"time_ns": 1, "on": True})
    tracemalloc.start()
    try:
        for ms in range(1, 2001):
            history.add(Kind.DATA, {"cpu": 0, "ring": "data", "codec": "none", "data": bytes(5000)})
            history.add(Kind.FLUSH, {"time_ns": ns(ms)})
            if ms % 10 == 0:
                history.cut(Cut(ns(ms), ns(ms)))
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert 500_000 < max(sizes) < 1.1 * (1 << 20)
