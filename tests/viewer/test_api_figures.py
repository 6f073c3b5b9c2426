"""The viewer's figures: the timeline's by construction, and the panels' against `report`."""

from unittest import mock

import numpy as np
import pytest

import gatorpy
from gatorpy.arrays.table import Table
from gatorpy.read import reader
from gatorpy.viewer.store import pixels, spans
from tests.analysis.test_energy import board, counter, run, sensor
from tests.support.cli import CHECKOUT
from tests.support.made_up import CODE, PREEMPTED, MadeUp, encode
from tests.support.made_up_traced import NAP, READ, Traced
from tests.viewer.asking import saved, viewing

pytestmark = pytest.mark.slow
FIXTURES = CHECKOUT / "tests/fixtures/format-1"
FIGURES = [f"{side}{end}_pct" for side in ("self", "total") for end in ("", "_low", "_high")]


@pytest.fixture(scope="module", params=[0, reader.BATCH_BYTES], ids=["in steps", "at once"])
def little_board(request, tmp_path_factory):
    rates = {"cycles": 1000, "instructions": 1500}
    made = MadeUp((0, 1, 2), rates=rates, clusters={2: 1})
    made.workload(10)
    made.process(10, b"app", threads={11: b"<script>"})
    made.process(20, b"cron")
    made.running({0: [10], 1: [20]})
    made.describe_cpu(1, 2, khz=1_000_000)
    made.frequency(45, 2_000_000, cpu=2)
    made.wake(10, 11, by=10)
    made.switch(23, 10, 11, state=PREEMPTED)
    made.slices(11, 40, 10, 70, 0)
    made.idle(70, 1)
    made.switch(50, 20, 0, cpu=1)
    made.hotplug(55, 1, online=False)
    made.hotplug(55.001, 1, online=True)
    made.slices(0, 60, 20, 61, 0, cpu=1)
    made.slices(0, 80, 20, cpu=2)
    made.switch(80.001, 20, 0, cpu=2, lost=True)
    made.lost(80.002, 1, cpu=2)
    made.switch(80.003, 0, 20, cpu=2)
    made.add(20, "mark", name="load")
    made.add(60, "mark", name=None)
    sensor(made, {0: 40, 50: 60, 100: 60}, "temperature", name="soc")
    path = saved(made, tmp_path_factory.mktemp("board"))
    with mock.patch.object(reader, "BATCH_BYTES", request.param), viewing(path) as ask:
        yield ask


def test_a_pixel_has_the_busy_share_and_the_main_thread(little_board):
    ids, lane = little_board.ids(), little_board("timeline", start=0, end=0.1, width=5)["cpus"][0]
    assert (lane["busy"], lane["idle"]) == ([100, 100, 100, 50, 0], [0, 0, 0, 50, 100])
    assert lane["thread"] == [ids[10], ids[11], ids[10], ids[10], -1]
    assert lane["idle_state"] == [-1, -1, -1, 1, 1]
    assert lane["offline"] is lane["lost"] is lane["unknown"] is None


def test_a_microsecond_of_loss_or_absence_shows_in_a_pixel_of_all_the_capture(little_board):
    _, replugged, lossy = little_board("timeline", start=0, end=0.1, width=1)["cpus"]
    assert (replugged["offline"], replugged["lost"]) == ([1], None)
    assert (lossy["offline"], lossy["lost"]) == (None, [1])


def test_a_threads_lane_has_its_three_states(little_board):
    number = little_board.ids()[11]
    found = little_board("timeline", start=0, end=0.05, width=5, threads=[number])
    assert found["threads"] == [
        {
            "id": number,
            "blocked": [100, 0, 0, 0, 100],
            "runnable": [0, 100, 30, 0, 0],
            "running": [0, 0, 70, 100, 0],
            "unknown": None,
        }
    ]
    assert found["names"][str(number)]["name"] == "<script>"


def test_tracks_and_marks(little_board):
    titles = {track["id"]: track["title"] for track in little_board("capture")["tracks"]}
    found = little_board("timeline", start=0, end=0.1, width=2)
    tracks = {titles[track["id"]]: track for track in found["tracks"]}
    frequency = tracks["Cortex-A72 frequency"]
    assert (frequency["mean"][0], frequency["low"][0], frequency["high"][0]) == (1.1e9, 1e9, 2e9)
    assert tracks["Cortex-A72 IPC"]["mean"][0] == 1.5
    assert tracks["Cortex-A53 cycles"]["mean"][0] == 2e6
    assert tracks["soc"]["mean"] == tracks["soc"]["low"] == tracks["soc"]["high"] == [40, 60]
    assert found["marks"] == [{"kind": "mark", "name": "load", "start": 0.02, "end": 0.06}]


def test_the_turn_at_a_moment_is_exact(little_board):
    def slice_at(cpu, time):
        found = little_board("slice", cpu=cpu, time=time)["slice"]
        return found and (found["name"], found["start"], found["end"])

    assert slice_at(0, 0.03) == ("<script>", 0.023, 0.04)
    assert slice_at(0, 0.08) == ("idle", 0.07, 0.1)
    assert slice_at(1, 0.0550005) == ("[offline]", 0.055, 0.055001)
    assert slice_at(0, 7) is slice_at(9, 0.03) is None


def test_threads_are_listed_busiest_first_and_by_the_page(little_board):
    def listed(**parameters):
        found = little_board("threads", **parameters)
        return found["total"], [(one["tid"], one["cpu_s"]) for one in found["threads"]]

    assert listed() == (2, [(10, 0.053), (11, 0.017)])
    assert listed(offset=1, limit=1) == (2, [(11, 0.017)])
    assert listed(system=1, search=" CRON")[0] == 1


def test_pixels_agree_with_a_count_of_every_nanosecond():
    dice, kept = np.random.default_rng(1), spans.SpanRows()
    times = np.cumsum(dice.integers(1, 9, 6000)).reshape(-1, 2)
    values = np.where(dice.random(len(times)) < 0.2, 9, times[:, 0] // 3000)
    table = Table(row=0 * values, start_ns=times[:, 0], end_ns=times[:, 1], value=values)
    with mock.patch.object(spans, "_LARGEST_CHUNK", 700):
        for first in range(0, len(table), 100):
            kept.add([table[first : first + 100]])
    each = np.full(30_000, -1)
    for (start, end), value in zip(times, values, strict=True):
        each[start:end] = value
    for step in (3, 100, 3000):  # the last has more spans in a pixel than are looked at
        edges, cut = np.arange(0, 30_001, step), np.ma.masked_less(each, 0).reshape(-1, step)
        found, known = pixels.levels(kept, 0, edges), cut.count(1) > 0
        assert (kept.covered(0, edges) == cut.count(1)).all()
        assert (found.area == cut.sum(1).filled(0)).all()
        assert (found.low[known] == cut.min(1)[known]).all()
        assert (found.high[known] == cut.max(1)[known]).all()
        lengths = np.stack([(cut == value).sum(1).filled(0) for value in range(10)])
        main = pixels.main_values(kept, 0, edges)
        assert (lengths[main, np.arange(len(main))] == lengths.max(0))[known].all()
        assert (main[~known] == -1).all()


def by_name(rows, fields=(*FIGURES, "samples")):
    return {(row["function"], row["binary"]): [row[key] for key in fields] for row in rows}


def assert_same(ask, path, selection, filters, **question):
    report = gatorpy.open(path).filtered(**filters).report("function", **question)
    found = ask("functions", limit=2000, **selection)
    assert any(row["self_pct"] for row in report["rows"])
    assert found["total"]["samples"] == report["samples"]
    ours, theirs = by_name(found["rows"]), by_name(report["rows"])
    assert ours == {name: pytest.approx(row, abs=2e-4) for name, row in theirs.items()}


@pytest.fixture(scope="module")
def big_little():
    with viewing(FIXTURES / "big-little.gpy") as ask:
        yield ask


@pytest.mark.parametrize(
    ("selection", "filters", "question"),
    [
        ({}, {}, {}),
        ({"system": 1}, {}, {"system": True}),
        ({"start": 3.1, "end": 3.6}, {"time": (3.1, 3.6)}, {}),
        (
            {"end": 2, "cpus": [0, 2], "system": 1},
            {"time": (0, 2), "cpu": [0, 2]},
            {"system": True},
        ),
    ],
)
def test_a_selection_has_the_figures_of_report(big_little, selection, filters, question):
    assert_same(big_little, FIXTURES / "big-little.gpy", selection, filters, **question)


def test_threads_have_the_times_and_the_samples_of_report(big_little):
    path = FIXTURES / "big-little.gpy"
    rows = gatorpy.open(path).report("thread", system=True)["rows"]
    theirs = {row["tid"]: row["cpu_s"] for row in rows if row["tid"] and row["cpu_s"]}
    ours = {t["tid"]: t["cpu_s"] for t in big_little("threads", system=1)["threads"] if t["cpu_s"]}
    assert ours == pytest.approx(theirs, abs=2e-3)
    tids = sorted(theirs, key=theirs.get)[-3:]
    selection = {"threads": [big_little.ids()[tid] for tid in tids]}
    assert_same(big_little, path, selection, {"tid": tids})


def test_callers_and_callees_are_those_of_report():
    with viewing(path := FIXTURES / "packed.gpy") as ask:
        [main] = [r for r in ask("functions", search="MAIN")["rows"] if r["function"] == "main"]
        found = ask("calls", function="main", binary=main["binary"])
        assert ask("calls", function="mai", binary=main["binary"])["callees"] == []
    for side in ("callers", "callees"):
        rows = [
            r for r in gatorpy.open(path).call_tree(**{side: "main"})["rows"] if r["depth"] == 1
        ]
        assert by_name(found[side], FIGURES[3:]) == by_name(rows, FIGURES[3:]) != {}


def test_a_ptrace_captures_blocked_time_is_that_of_report():
    with viewing(path := FIXTURES / "ptrace.gpy") as ask:
        assert_same(ask, path, {"weight": "blocked", "end": 1}, {"time": (0, 1)}, off_cpu=True)
        assert_same(ask, path, {}, {})
        assert "--sensor" in ask("functions", 400, weight="energy")["error"]


def test_a_sleep_counts_for_its_part_of_the_range(tmp_path):
    made = Traced()
    made.running({0: [10]})
    made.sleep(10, 10, 0, NAP)
    made.wake(40, 10)
    made.switch(40, 0, 10)
    made.sleep(50, 10, 0, READ)
    made.wake(90, 10)
    made.switch(90, 0, 10)
    with viewing(path := saved(made, tmp_path)) as ask:
        selection = {"weight": "blocked", "start": 0.03, "end": 0.08}
        assert_same(ask, path, selection, {"time": (0.03, 0.08)}, off_cpu=True)
        found = ask("functions", threads=[ask.ids()[10]], **selection)
    totals = {row["function"]: row["total_pct"] for row in found["rows"]}
    assert (found["total"]["weight"], totals["do_nanosleep"], totals["io_schedule"]) == (
        4e7,
        25,
        75,
    )


def test_energy_is_shared_as_in_report(tmp_path):
    made = board(length=60)
    run(made, 10, 0, 20, 0x10)
    run(made, 20, 30, 40, 0x20)
    run(made, 11, 40, 55, 0x30)
    counter(made, 1, 2, 3, 4, 5, 6)
    with viewing(path := saved(made, tmp_path)) as ask:
        assert ask("functions", weight="energy")["total"]["weight"] == pytest.approx(21)
        assert_same(ask, path, {"weight": "energy"}, {}, weight="energy")
        selection = {"weight": "energy", "start": 0.01, "end": 0.05, "system": 1}
        assert_same(ask, path, selection, {"time": (0.01, 0.05)}, weight="energy", system=True)


def test_a_flame_graph_is_zoomed_searched_and_inverted(tmp_path):
    made = board()
    for ms, weight, *chain in ((1, 600, 2, 1), (2, 299, 3, 1), (50, 100, 2, 3, 1), (51, 1, 4, 1)):
        made.sample(ms, 10, *(CODE + step for step in chain), weight=weight)

    def boxes(**parameters):
        found = ask("flame", **parameters)["boxes"]
        return {(b["depth"], b["function"][-1]): (b["x"], b["width"]) for b in found[1:]}

    with viewing(saved(made, tmp_path)) as ask:
        wide = {(1, "1"): (0, 1), (2, "2"): (0, 0.6), (2, "3"): (0.6, 0.399), (3, "2"): (0.6, 0.1)}
        assert boxes(width=100) == wide
        assert boxes(width=1000) == wide | {(2, "4"): (0.999, 0.001)}
        assert boxes(inverted=1)[1, "2"] == (0, 0.7)
        assert ask("flame", search="APP+0x2")["matched_pct"] == 70
        assert ask("flame", search="0x4", width=100)["matched_pct"] == 0.1
        [key] = [box["key"] for box in ask("flame")["boxes"] if box["pct"] == 39.9]
        assert boxes(zoom=key)[3, "2"] == (0, pytest.approx(100 / 399, abs=1e-6))
        assert boxes(zoom=key, start=0.04) == dict.fromkeys([(1, "1"), (2, "3"), (3, "2")], (0, 1))
        assert ask("flame", zoom=key, end=0.0015)["zoom"] is None
        ordered = ask("functions", sort="function", reverse=1, limit=2)
        assert [row["function"] for row in ordered["rows"]] == ["app+0x4", "app+0x3"]


@pytest.mark.parametrize("kind", ["workload", "cut", "empty", "no samples"])
def test_every_route_answers_for_a_capture_with_little_in_it(tmp_path, kind):
    options = {"workload": {"scope": "workload"}, "no samples": {"sampling": None}}.get(kind, {})
    made = board(**options)
    made.slices(0, 10, 10, 30, 0)
    path = saved(made, tmp_path, cut=45 if kind == "cut" else None)
    if kind == "empty":
        path.write_bytes(encode(made.frames()[:1]))
    with viewing(path) as ask:
        found = ask("capture")
        assert found["end"] == {"cut": 0.04, "empty": 0}.get(kind, 0.1)
        assert ("cut short" in str(found["warnings"])) == (kind in ("cut", "empty"))
        lanes = ask("timeline", start=0, end=0.04, width=2)["cpus"]
        assert [lane["busy"] for lane in lanes] == [[50, 50]] * (kind != "empty")
        assert ask("functions")["rows"] == ask("flame", inverted=1)["boxes"] == []
        assert ask("calls", function="f", binary="b")["callers"] == []
        assert ask("source", function="f", binary="b")["files"] == []
