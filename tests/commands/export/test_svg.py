"""The flame graph, in Chromium."""

import inspect
import io
import itertools
import re
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

import gatorpy
from gatorpy.commands.export import svg
from tests.commands.export import captures
from tests.commands.export.consumers import SVG
from tests.support import browser as chromium

pytestmark = pytest.mark.slow
_BOXES = """groups => groups.map(group => [
    group.querySelector("title").textContent, group.querySelector("rect").getBBox().width + 1])"""
# One for all, since each test loads its own file, and a new page costs more than the test.
page = pytest.fixture(scope="module")(inspect.unwrap(chromium.page))


def boxes(page, selector="#boxes g"):
    """The name of each, and its width in percent of the widest on the page."""
    whole = max(width for _, width in page.eval_on_selector_all("#boxes g", _BOXES))
    found = page.eval_on_selector_all(selector, _BOXES)
    return sorted((tip.split("\n")[0], round(100 * width / whole, 1)) for tip, width in found)


def box(page, name):
    """The widest of that name."""
    return page.locator("#boxes g", has_text=re.compile(f"^{re.escape(name)}\n")).first


def search(page, text):
    page.fill("#search", text)
    return page.text_content("#found")


def differential(before, after, path, **options):
    with open(path, "wb") as out:
        svg.write_differential(before, after, "<b> to a", "nanoseconds", out, **options)
    return path


def test_the_75_25_program_is_drawn_with_the_shares_of_its_report(page, export, split_capture):
    report = gatorpy.open(split_capture).report()
    totals = {row["function"]: row["total_pct"] for row in report["rows"]}
    page.goto(export(split_capture, "svg").as_uri())
    assert report["weight"] in page.text_content("#title")
    for name in ("heavy", "light"):
        drawn = sum(width for function, width in boxes(page) if function == name)
        assert drawn == pytest.approx(totals[name], abs=0.15)
        said = re.fullmatch(r"Matches: (.*)% of the total.", search(page, f"/^{name}$/"))
        assert float(said[1]) == pytest.approx(totals[name], abs=0.006)


def test_a_click_zooms_in_and_there_are_three_ways_back(page, export, shapes_capture):
    page.goto(export(shapes_capture, "svg").as_uri())
    whole = boxes(page)
    assert len(whole) == 14
    box(page, "walk").hover()
    assert page.text_content("#details") == "walk: 45.00% (45k cycles), self 0.00%"
    box(page, "inner").hover()
    assert "inlined, in /bin/app" in box(page, "inner").text_content()
    for back in (
        lambda: page.keyboard.press("Escape"),
        lambda: page.click("#reset"),
        lambda: box(page, "all").click(),
    ):
        box(page, "outer").click()
        assert boxes(page) == [("all", 100), ("inner", 66.7), ("main", 100), ("outer", 100)]
        back()
        assert boxes(page) == whole


def test_a_search_marks_boxes_and_counts_recursion_once(page, export, shapes_capture):
    page.goto(export(shapes_capture, "svg").as_uri())
    page.keyboard.press("/")
    page.keyboard.type("WALK")
    assert page.text_content("#found") == "Matches: 45.00% of the total."
    assert boxes(page, ".match") == [("walk", width) for width in (10, 10, 30, 45)]
    assert search(page, "/^(visit|do_.*)$/") == "Matches: 55.00% of the total."
    assert search(page, "all") == "Matches: 20.00% of the total."  # do_syscall, not the root
    assert search(page, "(") == "Nothing matches."
    assert search(page, "/(/") == "That pattern is not valid."
    page.keyboard.press("Escape")
    assert (page.text_content("#found"), boxes(page, ".match")) == ("", [])


def test_names_stay_text_and_nothing_else_is_loaded(page, export, odd_capture):
    asked, address = [], export(odd_capture, "svg").as_uri()
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    names = [one.replace("\n", r"\n").replace("\x1b", r"\x1b") for one in captures.ODD_FUNCTIONS]
    assert [name for name, _ in boxes(page)] == sorted(["all", "main", *names])
    assert search(page, "=cmd()") == "Matches: 100.00% of the total."  # the binary's name
    assert search(page, "&amp;") == f"Matches: {6 / 66:.2%} of the total."
    box(page, names[1]).click()
    assert page.locator("#boxes text").all_text_contents() == ["all", "main", names[1]]
    assert "<script>;=cmd()" in page.title()
    assert (page.locator("script").count(), asked) == (2, [address])


def test_a_narrow_box_gives_up_namespaces_before_its_own_name(page, tmp_path):
    stacks = {("engine::Parser<std::string>::parse(std::string const&)",): 1, ("rest",): 14}
    path = differential(stacks, stacks, tmp_path / "a.svg")
    still = ElementTree.parse(path).findall(f".//{SVG}g[@id='boxes']//{SVG}text")
    page.goto(path.as_uri())
    for labels in ([text.text for text in still], page.locator("#boxes text").all_text_contents()):
        assert labels == ["all", "rest", "parse(…)"]


def test_several_programs_each_get_a_box(export, tmp_path):
    program = captures.shapes()
    program.made.process(20, b"<cron>")
    program.made.sample(9, 20, weight=25_000)
    path = export(program.save(tmp_path / "capture.gpy"), "svg", "--system")
    tips = [title.text for title in ElementTree.parse(path).iter(f"{SVG}title")]
    assert "app\na process\n80.00% (100k cycles), self 0.00%" in tips
    assert "<cron>\na process\n20.00% (25k cycles), self 0.00%" in tips


def test_with_boxes_left_out_a_search_claims_no_more_than_it_knows(page, export, shapes_capture):
    with mock.patch.object(svg, "MOST_BOXES", 4):
        page.goto(export(shapes_capture, "svg").as_uri())
    assert boxes(page) == [("all", 100), ("main", 80), ("visit", 35), ("walk", 45)]
    assert "Only the 4 widest boxes" in page.text_content("#notes")
    assert search(page, "visit") == "Matches: at least 40.00% of the total."
    assert search(page, "outer") == "None of the boxes here matches."


def test_a_difference_shows_what_came_went_grew_and_shrank(page, tmp_path):
    before = {("main", "gone"): 1e9, ("main", "same"): 2e9, ("main", "<less>"): 4e9}
    after = {("main", "new"): 3e9, ("main", "same"): 2e9, ("main", "<less>"): 3e9}
    page.goto(differential(before, after, tmp_path / "a.svg", warnings=["<odd>"]).as_uri())
    widths = {"all": 100, "main": 100, "gone": 10, "same": 20, "<less>": 40, "new": 30}
    assert dict(boxes(page)) == widths
    assert (page.title(), page.text_content("#notes").strip()) == ("<b> to a", "Warning: <odd>")
    for name, figures, legend in (
        ("gone", "1 s before, 0 s after (gone)", "under half"),
        ("<less>", "4 s before, 3 s after (-25.0%)", "less"),
        ("same", "2 s before, 2 s after (+0.0%)", "within 5%"),
        ("main", "7 s before, 8 s after (+14.3%)", "more"),
        ("new", "0 s before, 3 s after (new)", "over double"),
    ):
        assert box(page, name).locator("title").text_content() == f"{name}\n{figures}"
        key = page.locator(f"xpath=//*[text()='{legend}']/preceding-sibling::*[1]")
        assert box(page, name).locator("rect").get_attribute("fill") == key.get_attribute("fill")


def test_a_very_deep_stack_is_drawn_to_its_end(page, tmp_path):
    stack = (*["again"] * 3000, "end")
    page.goto(differential({stack: 1}, {}, tmp_path / "a.svg").as_uri())
    assert page.locator("#boxes g").count() == 3002
    assert page.locator("#boxes text").last.text_content() == "end"


def test_the_size_is_bounded():
    stacks = {tuple(map(str, path)): 1 for path in itertools.product(range(40), repeat=3)}
    out = io.BytesIO()
    svg.write_differential(stacks, stacks, "", "count", out)
    assert out.tell() < 3 << 20
    assert b"Only the 30,000 widest boxes" in out.getvalue()


# Viénot, Brettel and Mollon (1999), on linear RGB.
_SIGHTS = {
    "protanopia": [[0.1124, 0.8876, 0], [0.1124, 0.8876, 0], [0.004, -0.004, 1]],
    "deuteranopia": [[0.2928, 0.7072, 0], [0.2928, 0.7072, 0], [-0.0223, 0.0223, 1]],
}


@pytest.mark.parametrize("sight", _SIGHTS)
def test_the_legends_colours_differ_to_a_colour_blind_reader(sight, export, tmp_path):
    program = captures.shapes()
    program.made.mmap(2.5, 10, 0x7000_0000, b"/lib/libc.so.6")
    program.sample(0x7000_0010)
    profile = export(program.save(tmp_path / "capture.gpy"), "svg")
    for path, count in ((profile, 4), (differential({}, {}, tmp_path / "a.svg"), 5)):
        keys = ElementTree.parse(path).findall(f".//{SVG}g[@id='head']/{SVG}rect")[1:]
        colours = np.array([list(bytes.fromhex(key.get("fill")[1:])) for key in keys]) / 255
        seen = 255 * (colours**2.2 @ np.array(_SIGHTS[sight]).T).clip(0) ** (1 / 2.2)
        assert len(seen) == count
        assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 40
