"""Stacks of a real program, whose calls are known by construction."""

import re
from collections import Counter
from functools import cache

import pytest

import gatorpy
from tests.support import needs
from tests.support.cli import CHECKOUT, Cli
from tests.support.repeats import stacks_either_way

pytestmark = pytest.mark.slow
NO_FRAMES = ("-O2", "-fomit-frame-pointer")
FRAMES = ("-O2", "-momit-leaf-frame-pointer")
MODES = ("sort", "leaf", "deep", "signalled", "clocks", "inlining")
OURS = {*MODES, "main", "compare", "frameless", "bottom", "descend", "handler", "folded"}
MARKS = {"[cut]", "[missing frames]"}


@pytest.fixture(scope="module")
def recorded(program, tmp_path_factory):
    @cache
    def record(flags, call_graph, modes=MODES, rate_hz=997):
        needs.perf_event(as_root=True)
        cli = Cli(tmp_path_factory.mktemp("stacks"), is_root=False)
        options = ("--workload-only", "-e", "cpu-clock:u", "--call-graph", call_graph)
        cli("record", *options, "-F", rate_hz, "--", program("callback", *flags), 0.3, *modes)
        return cli

    return record


def stacks(cli, **options):
    capture = gatorpy.open(cli.folder / "capture.gpy")
    return [event["stack"] for event in capture.events(**options) if event["type"] == "sample"]


def shapes(cli, through):
    """Each stack that has one of those functions, as only the program's own and the marks."""
    found = [stack for stack in stacks(cli) if any(re.match(through, name) for name in stack)]
    assert len(found) > 10
    return Counter(tuple(name for name in stack if name in OURS | MARKS) for stack in found)


def test_a_callback_through_qsort_unwinds_to_main(recorded):
    found = stacks(recorded(NO_FRAMES, "dwarf", ("sort",)))
    assert sum(stack[0] == "compare" for stack in found) > 10
    assert sum([n for n in s if n in OURS][-2:] == ["sort", "main"] for s in found) >= 0.99 * len(
        found
    )
    assert all(stack[-1] == "_start" for stack in found if "main" in stack)


def test_unwinding_passes_through_a_signal_frame(recorded):
    assert set(shapes(recorded(NO_FRAMES, "dwarf"), "handler$")) == {
        ("handler", "signalled", "main")
    }


@pytest.mark.parametrize(("flags", "call_graph"), [(NO_FRAMES, "dwarf"), (FRAMES, "fp")])
def test_the_plt_and_the_vdso_keep_their_caller(recorded, flags, call_graph):
    # The PLT is one jump. Most runs have a sample in fifty there, but some layouts give none.
    for _ in range(8):
        cli = recorded.__wrapped__(flags, call_graph, ("clocks",), 9973)
        if in_plt := [stack for stack in stacks(cli) if stack[0] == "clock_gettime@plt"]:
            break
    found = shapes(cli, r"\w*clock_gettime|\[vdso")
    assert found["clocks", "main"] >= 0.99 * found.total()
    # The loop's own timer calls it too, now and then.
    callers = {tuple(stack[1 + (stack[1] == "seconds_on") :][:2]) for stack in in_plt}
    assert callers == {("clocks", "main")}
    assert "[vdso]" in [row["binary"] for row in cli.rows("binary") if row["self_pct"] > 5]


def test_a_leaf_with_no_frame_keeps_its_caller(recorded):
    assert set(shapes(recorded(FRAMES, "fp"), "frameless$")) == {("frameless", "leaf", "main")}


def test_frame_pointers_never_hang_a_function_from_the_wrong_caller_unmarked(recorded):
    cli = recorded(FRAMES, "fp")
    callers = {"compare": "sort", "handler": "signalled", "bottom": "descend"}
    for function, caller in callers.items():
        for shape in shapes(cli, f"{function}$"):
            assert shape[1] in (caller, *MARKS), shape


@pytest.mark.parametrize(("flags", "call_graph"), [(NO_FRAMES, "dwarf"), (FRAMES, "fp")])
def test_a_stack_deeper_than_what_was_captured_is_marked_as_cut(recorded, flags, call_graph):
    for shape in shapes(recorded(flags, call_graph), "bottom$"):
        assert shape[-1] == "[cut]"
        assert set(shape[1:-1]) == {"descend"}


def test_a_larger_copy_holds_the_deep_stack_whole(recorded):
    cli = recorded(NO_FRAMES, " DWARF, 64k", ("deep",))
    assert set(shapes(cli, "bottom$")) == {("bottom", *["descend"] * 151, "deep", "main")}


def test_cut_stacks_name_the_larger_copy(recorded):
    report = recorded(NO_FRAMES, "dwarf,1K", ("deep",)).json("report")
    assert report["broken_stacks_pct"] > 95
    assert any("--call-graph dwarf,64K" in warning for warning in report["warnings"])


def test_code_without_frame_pointers_names_the_flag(recorded):
    assert "--call-graph auto" in recorded(NO_FRAMES, "fp", ("sort",))("report").stderr
    assert "broken" not in recorded(NO_FRAMES, "dwarf", ("sort",))("report").stderr
    assert "broken" not in recorded(FRAMES, "fp", ("clocks",))("report").stderr


def test_an_inlined_function_is_on_the_stack_and_its_time_stays_its_hosts(recorded):
    cli = recorded(NO_FRAMES, "dwarf")
    hot = [event for event in cli.events("sample") if event["stack"][0] == "folded"]
    assert {(*event["stack"][:3], *event["inlined"][:1]) for event in hot} == {
        ("folded", "inlining", "main", 0)
    }
    rows = {row["function"]: row for row in cli.rows("function")}
    assert (rows["folded"]["inlined"], rows["folded"]["samples"]) == (True, 0)
    assert rows["folded"]["total_pct"] == pytest.approx(100 / len(MODES), abs=2)
    assert rows["inlining"]["self_pct"] == pytest.approx(100 / len(MODES), abs=2)
    assert "folded (inlined)" in cli("report", "--limit", 0).stdout
    assert "folded" not in cli("report", "--no-inline", "--json").stdout
    assert not any("folded" in stack for stack in stacks(cli, inline=False))


def test_lines_are_those_of_the_source(recorded):
    source = CHECKOUT / "tests/programs/callback.c"
    lines = list(enumerate(source.read_text().splitlines(), 1))
    [hot], [call] = ([n for n, text in lines if mark in text] for mark in ("hot line", "the call"))
    rows = recorded(NO_FRAMES, "dwarf").rows("line")
    found = {row["line"]: row for row in rows if row["file"] == str(source)}
    assert (found[hot]["function"], found[call]["function"]) == ("folded", "inlining")
    assert found[hot]["self_pct"] == pytest.approx(100 / len(MODES), abs=2)
    assert found[call]["total_pct"] == pytest.approx(100 / len(MODES), abs=2)
    assert sum(row["self_pct"] for row in rows) == pytest.approx(100, abs=0.1)


def test_a_stack_past_the_kernels_limit_names_that_limit(recorded):
    assert "kernel.perf_event_max_stack" in recorded(FRAMES, "fp", ("deep",))("report").stderr


def test_samples_that_differ_only_in_a_word_of_the_stack_keep_their_own_callers(cli, program):
    cli("record", "--workload-only", "-e", "cpu-clock:u", "-F", 2000, program("twins", "-O2"), 0.5)
    found = stacks_either_way(gatorpy.open(cli.folder / "capture.gpy"))
    callers = Counter(tuple(stack[1:3]) for stack in found if stack[0] == "leaf")
    assert set(callers) == {("left", "main"), ("right", "main")}
    assert callers["left", "main"] / callers.total() == pytest.approx(0.75, abs=0.1)


def test_a_walk_that_is_remembered_is_the_one_that_would_be_made(recorded):
    assert stacks_either_way(gatorpy.open(recorded(FRAMES, "fp").folder / "capture.gpy"))
