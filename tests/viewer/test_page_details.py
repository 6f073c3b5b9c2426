"""What the page shows of long names, other weights, sources and crowded graphs, and its keys."""

import os
from itertools import product

import pytest

from gatorpy.cli.main import main
from gatorpy.viewer.server import running
from gatorpy.viewer.store.flames import MOST_BOXES
from tests.analysis.test_energy import steady
from tests.commands.export.captures import Program
from tests.support import needs
from tests.support.cli import wait_for
from tests.support.made_up import MadeUp
from tests.support.made_up_counts import Counting
from tests.support.made_up_ticks import Ticks
from tests.support.made_up_traced import NAP, Traced
from tests.viewer.asking import saved, viewing
from tests.viewer.story import MARKUP, WHOLE

pytestmark = pytest.mark.slow
LONG = f"space::Holder<{', '.join(f'Argument{n}' for n in range(90))}>::method(int)"
HOT = "static inline void hot(void) {\n    for (volatile long n = 0; n < 300000000; n++) {}\n}\n"
UTIL = f"{HOT}int main(void) {{\n    hot();\n}}\n"


def program_of(tmp_path, stacks, **options):
    program = Program(**options)
    for stack in stacks:
        program.sample(*stack)
    return str(program.save(tmp_path / "made.gpy"))


def scroll_top(screen, selector):
    return screen.page.locator(selector).evaluate("(one) => one.scrollTop")


def test_threads_that_share_a_cpu_under_ptrace_never_run_at_once(screen, tmp_path):
    made = Ticks()
    for ms, tid in product(range(10, 101, 10), (10, 11)):
        made.tick(ms, tid, 0x10, 0x103, cpu_ms=5, cpu=0)
    with running(str(saved(made, tmp_path))) as url:
        screen.open(url, WHOLE)
        assert [screen.hover("CPU 0", at) for at in (0.042, 0.048)] == [
            "CPU 0: app",
            "CPU 0: waiter",
        ]


def test_an_inverted_graph_has_the_tables_self_shares(screen, story_url):
    screen.open(story_url, WHOLE).click("Inverted")
    assert screen.box(1, 0.3) == "parse" and "50.0% itself" in screen.text("#tooltip")
    assert screen.box(2, 0.3) == "main" and "0.0% itself" in screen.text("#tooltip")


def test_boxes_that_are_left_out_are_merged_into_a_marked_one(screen, tmp_path):
    stacks = [(f"a{n % 100:02}", f"b{n // 100}", "c", "d", "e", "f", "g") for n in range(1200)]
    path = program_of(tmp_path, [*stacks, *[("wide",)] * 10])
    with viewing(path) as ask:
        boxes = ask("flame", width=4000)["boxes"]
    merged = [box for box in boxes if box["function"].endswith(" more]")]
    assert merged and len(boxes) - len(merged) == MOST_BOXES
    for place, box in enumerate(boxes):
        below = [one["pct"] for one in boxes if one["parent"] == place] if box["depth"] == 5 else []
        assert not below or sum(below) == pytest.approx(box["pct"], abs=0.01)
    assert sum(box["pct"] for box in merged) + sum(
        box["self_pct"] for box in boxes
    ) == pytest.approx(100, abs=0.2)
    with running(program_of(tmp_path, [("main", f"f{n}") for n in range(3000)])) as url:
        assert screen.open(url).box(2, 0.5) == "[3,000 more]"


def test_a_long_name_keeps_its_method_and_is_searched_whole(screen, tmp_path):
    path = program_of(tmp_path, [("main", LONG), ("main", "other")])
    with running(path) as url:
        assert "space::Holder<...>::method(int)" in screen.open(url).functions()
    with viewing(path) as ask:
        assert ask("flame", width=600)["boxes"][-1]["label"].endswith("::method(int)")
    page = tmp_path / "a.html"
    assert main(["export", path, "-o", str(page)]) == 0
    screen.page.goto(page.as_uri())
    assert "method(int)" in screen.text("table")
    frame = screen.page.frame_locator("iframe")
    frame.locator("#search").wait_for()
    screen.page.keyboard.press("/")
    wait_for(lambda: frame.locator("#search:focus").count())
    screen.page.keyboard.type("Argument89>::method")
    assert frame.locator("#found").text_content() == "Matches: 50.00% of the total."


@pytest.mark.parametrize(
    ("typed", "names", "share"),
    [("PARSE", {"parse"}, 50), ("bin/app", {"parse", "solve"}, 100), ("/^s.*e$/", {"solve"}, 50)],
)
def test_the_table_the_graph_and_the_export_search_alike(screen, tmp_path, typed, names, share):
    path = program_of(tmp_path, [("main", "parse"), ("main", "solve")])
    with running(path) as url:
        screen.open(url).page.fill("#search", typed)
        assert set(screen.settle().functions()) == names
        assert screen.text("#flame-note") == f"{share}.0% matches"
    page = tmp_path / "a.svg"
    assert main(["export", path, "-o", str(page)]) == 0
    screen.page.goto(page.as_uri())
    screen.page.locator("#search").press_sequentially(typed)
    assert screen.page.locator("#found").text_content() == f"Matches: {share}.00% of the total."


def test_energy_and_blocked_time_are_shown_in_joules_and_seconds(screen, tmp_path):
    made = Traced()
    made.running({0: [10]})
    steady(made, 10)
    for ms in range(1, 40):
        made.sample(ms, 10)
    path = saved(made, tmp_path)
    with running(str(path)) as url:
        assert " mJ" in screen.open(url).click("Energy").text("#function-rows")
    made.sleep(40, 10, 0, NAP)
    with running(str(saved(made, tmp_path))) as url:
        assert "60 ms" in screen.open(url).click("Blocked time").text("#function-rows")
    overviews = []
    for flags in (["--off-cpu"], ["--weight", "energy"], []):
        page = tmp_path / "a.html"
        assert main(["export", str(path), "-o", str(page), *flags]) == 0
        screen.page.goto(page.as_uri())
        overviews.append(screen.text("pre"))
    assert len(set(overviews)) == 1 and "None" not in overviews[0]


def test_a_capture_with_no_waits_says_so(screen, tmp_path):
    made = Ticks()
    made.tick(10, 10, 0x10, 0x103, cpu_ms=9)
    with running(str(saved(made, tmp_path))) as url:
        said = screen.open(url).click("Blocked time").text("#functions .empty")
    assert said == "No thread was found waiting in this capture."


def test_inverting_resetting_and_sorting_scroll_to_what_changed(screen, tmp_path):
    deep = tuple(f"f{n:02}" for n in range(80))
    with running(program_of(tmp_path, [deep, deep[:1]])) as url:
        screen.open(url)
        for change in (lambda: screen.press("Escape"), lambda: screen.click("Inverted")):
            screen.page.locator("#flame-scroller").evaluate("(one) => { one.scrollTop = 1000 }")
            assert screen.settle().box(1, 0.1) > "f40"
            screen.page.mouse.down()
            screen.page.mouse.up()
            assert "zoom" in screen.settle().url() and scroll_top(screen, "#flame-scroller") > 900
            assert "zoom" not in change().url() and scroll_top(screen, "#flame-scroller") == 0
        screen.page.locator("#functions .body").evaluate("(one) => { one.scrollTop = 900 }")
        assert scroll_top(screen.click("Total"), "#functions .body") == 0


def test_phases_are_found_from_a_zoomed_view_after_a_reload(screen, story_url):
    screen.open(f"{story_url}#view=0.01,0.02&time=0.002,0.05").press("]")
    wait_for(lambda: f"{MARKUP} solve" in screen.text("#chips"))
    screen.page.reload()
    screen.settle().press("[")
    wait_for(lambda: screen.text("#chips").startswith("load"))


def test_enter_and_escape_in_the_filter(screen, story_url):
    screen.open(story_url).page.get_by_label("Filter threads").fill("work")
    screen.page.keyboard.press("Enter")  # before the server has answered
    assert "worker" in wait_for(lambda: screen.text("#chips"))
    screen.page.get_by_label("Filter threads").focus()
    screen.press("Escape")
    wait_for(lambda: screen.page.locator("#labels .thread").count() == 3)
    assert not screen.press("Escape").text("#chips")


def test_two_clusters_of_one_core_are_little_and_big(screen, tmp_path):
    made = MadeUp((0, 1))
    for cpu, capacity in enumerate((400, 1024)):
        made.add(-8, "cpu", cpu=cpu, name="Cortex-A53", pmu=None, capacity=capacity, cluster=cpu)
    with running(str(saved(made, tmp_path))) as url:
        titles = screen.open(url).page.locator("#labels .group .clipped").all_text_contents()
    assert titles[:2] == ["Cortex-A53 little", "Cortex-A53 big"]


def test_panels_are_resized_sideways_and_names_have_room_on_a_laptop(screen, story_url):
    def width(selector):
        return screen.page.locator(selector).bounding_box()["width"]

    assert screen.open(story_url) and width("#functions th.name") > 250
    before, splitter = width("#flame"), screen.page.get_by_label("Width of the flame graph")
    box = splitter.bounding_box()
    screen.page.mouse.move(box["x"] + 3, box["y"] + 60)
    screen.page.mouse.down()
    screen.page.mouse.move(box["x"] - 197, box["y"] + 60)
    screen.page.mouse.up()
    assert (
        width("#flame") == pytest.approx(before - 200, abs=3) and width("#functions th.name") > 330
    )
    before = width("#detail")
    screen.page.get_by_label("Width of the table").press("ArrowLeft")
    assert width("#detail") == pytest.approx(before + 30, abs=3)


@pytest.fixture
def inlined(cli):
    """A recording of lib/util.c, whose hot loop is inlined into main. It leaves out the kernel,
    whose share depends on how often other processes preempt the loop."""
    (cli.folder / "lib").mkdir()
    (cli.folder / "lib/util.c").write_text(UTIL)
    cli.run(needs.program("cc"), "-O2", "-g", "lib/util.c", "-o", "app")
    words = ("record", "--workload-only", "--sample", "cpu-clock:u", "./app")
    return lambda: cli(*words) and str(cli.folder / "capture.gpy")


def source_of(screen, path):
    with running(path) as url:
        return screen.open(f"{url}#tab=source").text("#detail-body")


def test_the_source_is_the_right_file_or_none_and_leads_to_the_hot_line(
    screen, cli, inlined, monkeypatch
):
    path, elsewhere = inlined(), cli.folder / "elsewhere"
    elsewhere.mkdir()
    for folder in (cli.folder, elsewhere):
        (folder / "util.c").write_text("int decoy;\n" * 9)
    monkeypatch.chdir(cli.folder)
    assert "newer" not in source_of(screen, path)
    own, *_, text = (
        screen.page.locator(".source tr", has_text="volatile").locator("td").all_text_contents()
    )
    assert float(own.rstrip("%")) > 90 and "for (" in text
    monkeypatch.chdir(elsewhere)
    assert "decoy" not in source_of(screen, path)
    (cli.folder / "lib").rename(cli.folder / "moved")
    assert "another file of that name" in source_of(screen, path)
    monkeypatch.chdir(cli.folder / "moved")
    assert "volatile" in source_of(screen, path)


def test_a_source_that_was_edited_before_the_recording_is_flagged(
    screen, cli, inlined, monkeypatch
):
    edited_ns = (cli.folder / "app").stat().st_mtime_ns + 1001
    os.utime(cli.folder / "lib/util.c", ns=(edited_ns, edited_ns))
    monkeypatch.chdir(cli.folder)
    assert "is newer than the binary" in source_of(screen, inlined())
    assert "is newer than the binary" in cli("annotate", "main").stderr


def test_counts_are_columns_and_the_flame_graph_is_coloured_by_ipc(screen, tmp_path):
    made = Counting()
    for offset, instructions in ((0x10, 100), (0x20, 2000)):
        for _ in range(50):
            made.run(10, offset, instructions=instructions)
    colours = """() => {
      const canvas = document.querySelector("#boxes"), pen = canvas.getContext("2d");
      const at = (x) => pen.getImageData(x * canvas.width, 28 * devicePixelRatio, 1, 1).data;
      return [0.45, 0.95].map((x) => at(x)[0] > at(x)[2] ? "warm" : "blue");
    }"""
    with running(str(saved(made, tmp_path))) as url:
        page = screen.open(url).page
        assert page.locator("#functions th.counted:visible").all_inner_texts() == ["IPC"]
        assert page.locator("td.counted").all_inner_texts() == ["0.10", "2.00"]
        assert page.evaluate(colours) == ["warm", "warm"]
        page.locator("#colors").get_by_text("IPC").click()
        wait_for(lambda: page.evaluate(colours) == ["warm", "blue"])
        page.locator("#functions").get_by_role("button", name="IPC").click()
        wait_for(lambda: page.locator("td.counted").all_inner_texts() == ["2.00", "0.10"])
