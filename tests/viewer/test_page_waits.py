"""Finding a slow frame, and what it waited for, with the mouse alone."""

import itertools
import re

import pytest

from gatorpy.viewer.server import running
from tests.support.cli import wait_for

pytestmark = pytest.mark.slow


@pytest.mark.alone
def test_clicks_alone_find_the_slow_frame_and_its_cause(screen, root_cli, program):
    built = program("frame_loop", "-O2")
    root_cli("record", "--time-calls", f"frame@{built}", "--", "sh", "-c", f"{built} now; :")
    [phase] = root_cli.rows("phase")
    start, end = phase["max_start_s"], phase["max_start_s"] + phase["max_s"]
    with running(str(root_cli.folder / "capture.gpy")) as url:
        screen.open(url).click("Slowest phase")
        wait_for(lambda: "view" in screen.url() and "time" in screen.url())
        assert list(map(float, screen.url()["time"].split(","))) == pytest.approx([start, end])
        screen.settle().view = tuple(map(float, screen.url()["view"].split(",")))

        names = screen.page.locator("#labels :is(.process, .thread) .clipped").all_text_contents()
        assert names[:3] in (
            ["frame_loop", *one] for one in (("indexer", "frame_loop"), ("frame_loop", "indexer"))
        )
        assert "frame_loop now" in screen.page.locator(".process .label").first.get_attribute(
            "title"
        )

        middle = (start + end) / 2
        screen.hover("frame_loop", middle, nth=1)
        tip = wait_for(lambda: "woken by" in (text := screen.text("#tooltip")) and text)
        assert re.search(r"In futex: .*update_scene < frame < main", tip)
        assert re.search(r"Waited [\d.]+ m?s, woken by indexer", tip)
        # A span is told only if it fills the pixel, which some on a busy machine don't.
        places = itertools.cycle(middle + (end - start) * (n // 10) / 100 for n in range(200))
        wait_for(
            lambda: screen.hover("indexer", next(places)) and "For " in screen.text("#tooltip")
        )

        screen.click("Critical path")
        wait_for(lambda: screen.color("path") in screen.column("indexer", middle))
        assert screen.color("path") not in screen.column("frame_loop", middle, nth=1)

        wait = root_cli.json("report", "--waits", "--during", "frame", "--slowest", 1)["rows"][0]
        box = screen.lane("frame_loop", nth=1)
        screen.page.mouse.click(screen.x(middle), box["y"] + box["height"] / 2)
        wait_for(lambda: "woken by indexer" in screen.text("#chain"))
        woken = wait["start_s"] + wait["duration_s"]
        pixel_s = 1 / (screen.x(1) - screen.x(0))  # the arrow has one on each side of its moment
        wait_for(lambda: screen.color("ink") in screen.column("indexer", woken - pixel_s / 2))
        screen.click("Follow the chain")
        wait_for(lambda: "by frame_loop" in screen.text("#chain"))

        screen.click("indexer")
        assert next(iter(screen.functions())) == "rebuild_index"
