"""The page in Chromium, on stored captures. story.py says what the made-up one holds."""

from itertools import pairwise

import pytest

import gatorpy
from gatorpy.cli.main import main
from gatorpy.viewer.server import running
from tests.support.cli import CHECKOUT, wait_for
from tests.support.made_up import MadeUp
from tests.viewer import story
from tests.viewer.screen import Screen
from tests.viewer.story import MARKUP, WHOLE
from tools.emulator.devicetree import CLUSTERS

pytestmark = pytest.mark.slow
BOARD = CHECKOUT / "tests/fixtures/format-1/big-little.gpy"
EVERYTHING = {"parse": "50.0%", "solve": "37.5%", "<script>": "12.5%"}


def painted(column):
    return [color for color in column if color]


def span(text):
    return tuple(map(float, text.split(",")))


def test_each_state_has_its_own_shape_and_says_what_it_is(screen, story_url):
    screen.open(story_url, WHOLE)
    moments = [("CPU 0", 0.045), ("CPU 0", 0.055), ("CPU 0", 0.095), ("CPU 1", 0.075)]
    moments += [("worker", 0.025), ("worker", 0.0575), ("worker", 0.095)]
    assert [screen.hover(*moment) for moment in moments] == [
        "CPU 0: app",
        "CPU 0: idle (state 1)",
        "CPU 0: worker",
        "CPU 1: lost records",
        "worker: blocked",
        "worker: runnable",
        "worker: running",
    ]
    screen.page.mouse.move(0, 0)
    screen.settle()
    app, idle, worker, lost, *states = (painted(screen.column(*moment)) for moment in moments)
    assert len(set(app)) == len(set(worker)) == 1 and app[0] != worker[0] == states[2][0]
    assert set(idle) == {screen.color("idle")} and len(idle) < len(app) / 2
    assert 0 < len(states[0]) < len(states[1]) < len(states[2])
    assert len(lost) == len(app) and len(set(lost)) > 1 and screen.color("idle") not in lost
    screen.hover("CPU 0", 0.045)
    wait_for(lambda: "For 48 ms" in screen.text("#tooltip"))


def test_a_board_shows_a_replugged_cpus_gap_and_both_clusters_frequencies(screen):
    events = list(gatorpy.open(BOARD).events())
    began, ended = (e["time_ns"] for e in events if e["type"] == "counting")
    left, back = ((e["time_ns"] - began) / 1e9 for e in events if e["type"] == "hotplug")
    with running(str(BOARD)) as url:
        screen.open(url, (0, (ended - began) / 1e9))
    offline = screen.color("offline")
    moments = (left - 0.05, left + 0.02, back - 0.02, back + 0.05)
    gaps = [[offline in screen.column(f"CPU {cpu}", at) for at in moments] for cpu in range(4)]
    assert gaps == [[False] * 4, [False, True, True, False], [False] * 4, [False] * 4]
    # Until its events are open again, nothing is known of it.
    assert screen.color("idle") not in screen.column("CPU 1", back + 0.05)
    assert screen.hover("CPU 1", back + 0.05) == "CPU 1: not recorded"
    assert screen.hover("CPU 1", (left + back) / 2) == "CPU 1: offline"

    heights = {}
    for number, cluster in enumerate(CLUSTERS):
        changes = [e for e in events if e["type"] == "frequency" and e["cpu"] == cluster.cpus[0]]
        for mhz in (min(cluster.millivolts_by_mhz), max(cluster.millivolts_by_mhz)):
            at = (middle_of_longest(changes, mhz * 1000) - began) / 1e9
            column = screen.column("frequency", at, number)
            heights[number, mhz] = len(column) - column.index(painted(column)[0])
            said = f"{mhz} MHz" if mhz < 1000 else f"{mhz / 1000} GHz"
            assert screen.hover("frequency", at, number).endswith(f"frequency: {said}")
    assert heights[0, 600] == heights[1, 600] < heights[0, 1400] < heights[1, 1800]


def middle_of_longest(changes, khz):
    spells = [(a, b) for a, b in pairwise(changes) if a["khz"] == khz]
    start, end = max(spells, key=lambda spell: spell[1]["time_ns"] - spell[0]["time_ns"])
    return (start["time_ns"] + end["time_ns"]) / 2


def test_names_are_text_wherever_they_are_shown(screen, story_url):
    page = screen.open(story_url, WHOLE).page
    assert screen.functions() == EVERYTHING
    assert "<script>" in {screen.box(2, across / 10) for across in range(1, 10)}
    assert screen.hover("CPU 1", 0.01) == f"CPU 1: {MARKUP}"
    assert "<i>app" in screen.text("#command")
    page.locator("#warnings summary").click()
    assert f"{MARKUP} is a warning." in screen.text("#warning-list")
    screen.click("Source")
    assert screen.text("#detail [data-hot=most] .text") == story.SOURCE[3]
    screen.click("Calls").click("work")
    assert "<script>" in screen.text("#detail-body")
    assert screen.click("<script>").text("#detail-title") == "<script>"
    screen.click(MARKUP)
    assert MARKUP in screen.text("#chips")
    assert page.locator("body script, i, img[src=x]").count() == 0


def test_the_panels_follow_phases_threads_and_cpus(screen, story_url):
    page = screen.open(story_url, WHOLE).page
    axis = page.locator("#axis").bounding_box()
    page.mouse.click(screen.x(0.02), axis["y"] + axis["height"] - 10)
    assert screen.settle().functions() == {"parse": "80.0%", "<script>": "20.0%"}
    assert screen.text("#chips").startswith("load")
    assert screen.click("CPU 1").functions() == {"<script>": "100.0%"}
    screen.click("worker")
    assert "Nothing was sampled in this selection" in screen.text("#flame .empty")
    assert screen.press("Escape").functions() == EVERYTHING
    screen.click("worker").click(MARKUP, modifiers=["Shift"])
    assert screen.functions() == {"solve": "75.0%", "<script>": "25.0%"}
    assert screen.click("Energy").functions() == {}
    assert "--sensor" in screen.text("#functions .empty")


def test_the_flame_graph_zooms_inverts_and_searches_and_the_table_sorts(screen, story_url):
    page = screen.open(story_url, WHOLE).page
    # Wilson's interval for 40 of 80, with its continuity correction.
    assert "38.7% to 61.3%" in page.locator("#function-rows .self").first.get_attribute("title")
    across = {screen.box(1, part): part for part in (0.25, 0.75)}
    screen.box(1, across["work"])
    page.mouse.down()
    page.mouse.up()
    screen.settle()
    assert {screen.box(2, part) for part in (0.1, 0.9)} == {"solve", "<script>"}
    assert screen.text("#detail-title") == "work"
    screen.click("Inverted")
    assert {screen.box(1, part) for part in (0.05, 0.3, 0.6, 0.95)} == set(EVERYTHING)
    assert list(screen.click("Self").functions()) == ["<script>", "solve", "parse"]
    assert list(screen.click("Function").functions()) == ["<script>", "parse", "solve"]
    assert screen.press("/", *"SOL").functions() == {"solve": "37.5%"}
    assert screen.text("#flame-note") == "37.5% matches"


def test_the_keyboard_alone_moves_reads_and_selects(screen, story_url):
    page = screen.open(story_url, WHOLE).page
    start, end = span(wait_for(lambda: screen.press("w").url().get("view")))
    assert 0 < start < end < 0.1 and start + end == pytest.approx(0.1)
    screen.press("0", "]", "]", "f")
    assert screen.functions() == {"solve": "100.0%"}
    assert span(screen.url()["time"]) == pytest.approx((0.05, 0.1))
    assert screen.text("#span") == "55 ms in view"
    assert span(screen.press("a", "r").url()["time"]) == pytest.approx((0.0395, 0.0945))

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return
        pytest.fail(f"Tab never reached {selector}")

    screen.press("0", "Escape")
    tab_to("#labels button")
    screen.press("ArrowDown", "ArrowDown", "ArrowLeft")
    assert screen.text("#spoken").startswith("CPU 0: app")
    assert screen.press("Enter").functions() == {"parse": "57.1%", "solve": "42.9%"}
    screen.press(*["Shift+ArrowLeft"] * 9)
    assert screen.functions() == {"parse": "100.0%"}
    tab_to("#boxes")
    assert screen.press("ArrowDown", "Enter").text("#detail-title") == "main"
    assert screen.press("Escape").functions() == {"parse": "100.0%"}  # the first only zooms out
    screen.press("Escape")
    tab_to("#function-rows button")
    assert screen.press("ArrowDown", "Enter").text("#detail-title") == "solve"
    assert "work" in screen.text("#detail-body")
    screen.press("?")
    assert page.get_by_role("dialog", name="Keys and mouse").is_visible()


def test_the_wheel_zooms_about_the_pointer_and_a_drag_with_shift_pans(screen, story_url):
    page = screen.open(story_url, WHOLE).page
    page.mouse.move(screen.x(0.075), page.locator("#axis").bounding_box()["y"] + 10)
    page.mouse.wheel(0, -100)
    start, end = screen.view = span(wait_for(lambda: screen.url().get("view")))
    assert start > 0 and (0.075 - start) / (end - start) == pytest.approx(0.75, abs=0.002)
    page.keyboard.down("Shift")
    screen.drag(0.04, 0.05)
    page.keyboard.up("Shift")
    moved = pytest.approx((start - 0.01, end - 0.01), abs=0.0002)
    wait_for(lambda: span(screen.url()["view"]) == moved)
    assert "time" not in screen.url()


def test_the_url_restores_the_selection_and_back_undoes_it(screen, story_url):
    page = screen.open(f"{story_url}#time=9,x&weight=no&cpus=-1&view=2,1", WHOLE).page
    assert screen.functions() == EVERYTHING
    screen.drag(0.001, 0.055)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    wait_for(lambda: "view" in screen.url())
    screen.click("CPU 1").click("Inverted")
    before = [screen.text(part) for part in ("#chips", "#span")]
    page.reload()
    assert screen.settle().functions() == {"<script>": "100.0%"}
    assert screen.box(1, 0.5) == "<script>"
    assert [screen.text(part) for part in ("#chips", "#span")] == before
    assert before[1] != "100 ms in view"
    page.go_back()
    page.go_back()
    assert screen.settle().functions() == {"parse": "80.0%", "<script>": "20.0%"}


def test_a_late_answer_is_never_shown_for_a_later_selection(screen, story_url):
    page, held = screen.open(story_url, WHOLE).page, []
    page.route("**/api/functions*", lambda route: held.append(route))
    for name in ("CPU 1", "CPU 0"):
        screen.button(name).click()
    held.pop(0).continue_()
    wait_for(lambda: screen.functions() and held)
    assert screen.functions() == EVERYTHING
    assert page.locator("#functions").get_attribute("aria-busy") == "true"
    held.pop().continue_()
    assert screen.settle().functions() == {"parse": "57.1%", "solve": "42.9%"}


def test_the_theme_follows_the_system_and_canvases_are_sharp(browser, story_url):
    with browser.new_context(color_scheme="dark", device_scale_factor=2) as context:
        screen = Screen(context.new_page()).open(story_url, WHOLE)
        dark = screen.color("idle")
        assert len(screen.column("CPU 0", 0.055)) == 2 * screen.lane("CPU 0")["height"]
        assert set(painted(screen.column("CPU 0", 0.055))) == {dark}
        light = screen.click("Light theme").color("idle")
        assert set(painted(screen.column("CPU 0", 0.055))) == {light} != {dark}
        screen.page.reload()
        assert screen.settle().color("idle") == light


def test_any_of_many_threads_can_be_found(screen, tmp_path):
    made = MadeUp(length=400)
    made.process(10, b"app", threads={tid: b"pool-%d" % tid for tid in range(100, 400)})
    for tid in range(100, 400):
        made.slices(0, tid, tid, tid + 0.9 - tid / 1000, 0)
    (tmp_path / "many.gpy").write_bytes(made.bytes())
    with running(str(tmp_path / "many.gpy")) as url:
        page = screen.open(url, (0, 0.4)).page
        screen.click("Show more").lane("pool-290")
        assert screen.settle().hover("pool-290", 0.35) == "pool-290: blocked"
        assert "no samples" in screen.text("#functions .empty")
        page.get_by_label("Filter threads").fill("POOL-399")
        wait_for(lambda: page.locator(".thread .clipped").all_text_contents() == ["pool-399"])


def test_the_html_export_needs_no_server(page, tmp_path):
    path = tmp_path / "story.html"
    assert main(["export", str(story.save(tmp_path)), "--to", "html", "-o", str(path)]) == 0
    page.goto(path.as_uri())
    assert "lost 2 records" in page.locator("ul").inner_text()
    assert "running" in page.locator("pre").inner_text()
    assert page.frame_locator("iframe").locator("text", has_text="<script>").first.is_visible()
    names = page.locator("tbody td:nth-last-child(2)")
    assert names.all_text_contents()[:3] == list(EVERYTHING)
    page.get_by_role("button", name="Self").click()
    assert names.all_text_contents()[-3:] == list(reversed(EVERYTHING))
