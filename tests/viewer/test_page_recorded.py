"""The page in Chromium, on what this kernel records, and on streams."""

import os
import re
from subprocess import PIPE

import pytest

import gatorpy
from gatorpy.symbols.binaries import Places
from gatorpy.viewer.server import running
from gatorpy.viewer.session import Options
from gatorpy.viewer.store.store import Limits
from tests.support.cli import CHECKOUT, wait_for
from tests.support.made_up import MadeUp, frame

pytestmark = pytest.mark.slow


def seconds(text):
    return [float(number) for number in re.findall(r"([\d.]+) s", text)]


def test_dragging_over_one_phase_leaves_only_its_function(screen, cli, program):
    cli("record", "--workload-only", "--marks", "--", program("marked"))
    path = cli.folder / "capture.gpy"
    events = list(gatorpy.open(path).events())
    began, ended = (e["time_ns"] for e in events if e["type"] == "counting")
    marks = [(e["time_ns"] - began) / 1e9 for e in events if e["type"] == "mark"]
    phases = {"load": marks[:2], "solve": marks[2:4]}
    ours = {"load", "between", "solve"}
    with running(str(path), source_dir=CHECKOUT) as url:
        screen.open(url, (0, (ended - began) / 1e9))
        assert ours <= set(screen.functions())
        for name, (start, end) in phases.items():
            # Its middle half, since a mark is timed when the recorder gets to read it.
            screen.drag(start + (end - start) / 4, end - (end - start) / 4)
            assert ours & set(screen.functions()) == {name}
            assert screen.text("#detail-title") == name
        screen.click("Source")
        assert "void solve(void)" in screen.text("#detail [data-hot=most]")


def test_a_real_live_capture_grows_and_outlasts_its_server(screen, cli, program):
    record = ("record", "--workload-only", "-o", "-", "--", program("split"), "100")
    with (
        cli.start(*record, text=False) as recorder,
        cli.start("view", "-", "--no-browser", stdin=recorder.stdout, stdout=PIPE) as server,
    ):
        screen.page.goto(server.stdout.readline().strip())

        def samples():
            found = re.search(r"([\d,]+) samples", screen.text("#total"))
            return int(found[1].replace(",", "")) if found else 0

        first = wait_for(samples)
        wait_for(lambda: samples() > first and "heavy" in screen.functions())
        assert "Live" in screen.text("#status")
        server.kill()
        wait_for(lambda: screen.text("#status") == "Disconnected")
    assert "The server has gone" in screen.text("#message")
    before = screen.text("#span")
    assert screen.press("w").text("#span") != before
    assert "heavy" in screen.functions()
    # What it can no longer work out, it doesn't pretend to.
    assert screen.press("r").functions() == {}
    assert "The server has gone" in screen.text("#functions .empty")
    assert "heavy" in screen.press("Escape").functions()


def sampled_every_100_ms():
    made = MadeUp(length=20_000)
    made.process(10, b"app")
    made.running({0: [10]})
    made.add(2, "snapshot_end")
    for ms in range(50, 20_000, 100):
        made.sample(ms, 10)
        made.slices(10, ms + 10, 0, ms + 20, 10)
    return made


class Feed:
    """A stream that is sent as far as the test says."""

    def __init__(self, out, made):
        self._frames, self._out, self._second = enumerate(made.frames(every=1000)), out, 0

    def until(self, second):
        while self._second < second:
            number, (kind, body) = next(self._frames)
            self._out.write(frame(kind, number, body))
            self._second += kind == "flush"


def test_a_stream_is_followed_paused_bounded_and_usable_when_it_ends(screen):
    def total_is(count):
        wait_for(lambda: screen.text("#total").endswith(f" {count} samples"))

    reading, writing = os.pipe()
    options = Options(Places(), [], limits=Limits(window_ns=8 * 10**9))
    with (
        open(reading, "rb"),
        running(f"/dev/fd/{reading}", options=options) as url,
        open(writing, "wb", buffering=0) as out,
    ):
        feed = Feed(out, sampled_every_100_ms())
        feed.until(2)
        screen.open(url, (0, 5))
        total_is(20)
        wait_for(lambda: any(screen.column("CPU 0", 1.52)))
        assert not any(screen.column("CPU 0", 2.52))
        feed.until(3)
        total_is(30)
        wait_for(lambda: any(screen.column("CPU 0", 2.52)))

        wait_for(lambda: seconds(screen.text("#kept")) == [0, 3])
        assert screen.click("Pause").text("#status") == "Paused"
        feed.until(7)
        wait_for(lambda: seconds(screen.text("#kept")) == [0, 7])
        assert screen.settle().text("#span") == "5 s in view"
        assert screen.text("#total").endswith(" 30 samples")
        screen.page.reload()
        assert screen.settle().text("#total").endswith(" 30 samples")
        assert screen.press("p").text("#span") == "7 s in view"
        total_is(70)

        feed.until(19)
        # Both ends: a batch is shown just before the window is trimmed.
        wait_for(lambda: seconds(screen.text("#kept")) == [11, 19])
        out.close()
        wait_for(lambda: screen.text("#status") == "Stream ended")
        assert "broke off" in screen.text("#message")
        screen.view = (11, 19)
        screen.settle().drag(16, 18)
        total_is(20)


def test_a_zoom_keeps_to_what_a_young_stream_has_so_far(screen):
    reading, writing = os.pipe()
    with open(reading, "rb"), running(f"/dev/fd/{reading}") as url, open(writing, "wb", 0) as out:
        Feed(out, sampled_every_100_ms()).until(1)
        screen.open(url)
        wait_for(lambda: screen.text("#total").endswith(" 10 samples"))
        screen.click("Zoom in").click("Zoom in").press("r")
        assert screen.text("#span") == "1.25 s in view"
        # A quarter of the view, about the middle of that second, begins at 0.375 s.
        wait_for(lambda: screen.text("#total").endswith(" 6 samples"))


def test_live_threads_stay_in_their_places_under_the_pointer(screen):
    made = MadeUp(length=9000)
    made.process(10, b"early", threads={11: b"late"})
    made.running({0: [10]})
    made.add(2, "snapshot_end")
    made.slices(10, 900, 11)

    def names():
        return screen.page.locator("#labels .thread .clipped").all_text_contents()

    reading, writing = os.pipe()
    with open(reading, "rb"), running(f"/dev/fd/{reading}") as url, open(writing, "wb", 0) as out:
        feed = Feed(out, made)
        feed.until(1)
        screen.open(url)
        wait_for(lambda: names() == ["early", "late"])
        box = screen.lane("late")
        screen.page.mouse.move(box["x"] + 30, box["y"] + 8)
        screen.page.mouse.down()
        feed.until(4)
        wait_for(lambda: "3.1 s" in screen.text("#labels"))
        screen.page.mouse.up()
        assert names() == ["early", "late"] and screen.settle().text("#chips").startswith("late")
        screen.page.mouse.move(0, 0)
        feed.until(5)
        wait_for(lambda: names() == ["late", "early"])
