"""`diff` on made-up captures: its verdicts, and what it matches."""

import pytest

from gatorpy.commands.diff.builds import plain_function
from tests.commands.diff.profiles import (
    MS,
    PID,
    SLOWER,
    USUAL,
    by_name,
    flagged,
    interleaved,
    program,
    times,
)
from tests.support.made_up import CODE, KERNEL_TEXT, MadeUp, packed

pytestmark = pytest.mark.slow


def test_a_row_has_its_cost_and_share_by_itself_and_with_its_callees(diff):
    found = diff(USUAL, SLOWER)
    encode = found["rows"][0]
    assert (encode["function"], encode["change_pct"]) == ("encode", 100)
    assert encode["before"] == pytest.approx(
        {"samples": 400, "self_cost": 0.4, "self_pct": 40, "total_cost": 0.4, "total_pct": 40}
    )
    assert encode["after"]["self_pct"] == pytest.approx(100 * 8 / 14, abs=1e-3)
    assert flagged(found) == {"encode": "more"}  # though the others' shares fell
    assert by_name(found, "total_change_pct")["main"] == 40
    assert by_name(found, "total_verdict")["main"] == "more"
    assert (found["change_pct"], found["verdict"], found["before"]["unit"]) == (
        40,
        "more",
        "seconds",
    )
    back = diff(SLOWER, USUAL)
    assert flagged(back) == {"encode": "less"}
    assert (100 + found["noise_pct"]) * (100 - back["noise_pct"]) == pytest.approx(100**2, abs=2)


def test_recursion_counts_once(diff):
    found = diff({"walk<walk<walk<main": 50}, {"walk<walk<main": 50})
    assert by_name(found, "total_change_pct") == {"walk": 0, "main": 0}


def test_another_rate_changes_nothing(diff):
    found = diff(USUAL, program(times(USUAL, 0.25), every_ms=4))
    assert by_name(found, "change_pct") == {"parse": 0, "encode": 0, "store": 0, "main": None}
    assert (found["verdict"], flagged(found)) == ("noise", {})


def test_a_dozen_samples_do_not_read_like_hundreds(diff):
    assert flagged(diff(times(USUAL, 0.03), times(SLOWER, 0.03))) == {}


def test_functions_come_and_go_but_not_on_a_sample_or_two(diff):
    found = diff(USUAL | {"old<main": 60, "rare<main": 2}, USUAL | {"young<main": 60})
    assert flagged(found) == {"old": "gone", "young": "new"}


def test_a_burst_of_interrupts_is_not_the_programs_doing(diff):
    def interrupted(samples):
        made = program({"main": 1500})
        made.add(-5, "kallsyms", **packed(b"%x T handle_softirqs\n" % KERNEL_TEXT))
        for ms in range(samples):
            made.sample(ms * 5 + 1.5, PID, KERNEL_TEXT, weight=MS)
        return made

    assert flagged(diff({"main": 1500}, {"main": 1500, "young": 25})) == {"young": "new"}
    assert flagged(diff({"main": 1500}, interrupted(25))) == {}
    assert flagged(diff({"main": 1500}, interrupted(100))) == {"handle_softirqs": "new"}


def test_all_rows_moving_a_little_is_drift_and_moving_much_is_a_change(diff):
    found = diff(times(USUAL, 2), times(USUAL, 2.3))
    assert (found["verdict"], found["drift_pct"], flagged(found)) == ("drift", 15, {})
    found = diff(USUAL, times(USUAL, 2))
    assert (found["verdict"], set(flagged(found))) == ("more", {"parse", "encode", "store"})


def test_a_faster_machine_does_not_hide_a_slower_function(diff):
    found = diff(times(USUAL, 3), times(USUAL, 3 * 0.85) | {"encode<main": 1260})
    assert flagged(found) == {"encode": "share up"}


def test_the_floor_is_the_users_to_set(diff):
    before, after = {"main": 1000}, {"main": 1030}
    assert flagged(diff(before, after)) == {}
    assert flagged(diff(before, after, noise_pct=0.5)) == {"main": "more"}
    assert flagged(diff(USUAL, SLOWER, noise_pct=150)) == {}


@pytest.mark.parametrize(
    "arrange",
    [
        lambda counts: [stack for stack, count in counts.items() for _ in range(count)],
        lambda counts: [stack for stack, count in counts.items() for _ in range(count // 10)] * 10,
    ],
    ids=["phases", "ten rounds"],
)
def test_a_programs_own_rhythm_is_not_taken_for_noise(diff, arrange):
    before = {"parse": 1000, "encode": 1000, "store": 500}
    found = diff(program(arrange(before)), program(arrange(before | {"encode": 1200})))
    assert flagged(found) == {"encode": "more"}
    assert not [text for text in found["warnings"] if "unevenly" in text]


def test_the_size_of_a_batch_changes_nothing(diff, monkeypatch):
    whole = diff(USUAL, SLOWER)
    monkeypatch.setattr("gatorpy.read.reader.BATCH_BYTES", 0)
    assert diff(program(USUAL).bytes(every=137), program(SLOWER).bytes(every=211)) == whole


# Matching


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("parse.isra.0", "parse"),
        ("parse.constprop.12.part.0.cold", "parse"),
        ("parse.llvm.8147403919", "parse"),
        ("parse.__uniq.1234.llvm.99", "parse"),
        ("nested.2345", "nested"),
        ("a::b(int) [clone .cold]", "a::b(int)"),
        ("core::fmt::write::h0123456789abcdef", "core::fmt::write"),
        ("main.run.func1.2", "main.run.func1.2"),
        ("sort.partition", "sort.partition"),
    ],
)
def test_what_a_compiler_adds_to_a_name_is_dropped(name, plain):
    assert plain_function(name, "/bin/app") == plain


def test_a_rebuild_with_other_paths_versions_and_suffixes_has_the_same_rows(diff):
    before = {"parse.isra.0<main": 90, "parse.cold<main": 10, "zip@/a/libz.so.1.2<main": 50}
    after = {"parse.constprop.3<main": 100, "zip@/b/libz.so.1.3.1<main": 50}
    before["zip@/a/libmine-1.0.so<main"] = after["zip@/b/libmine-2.1.so<main"] = 70
    found = diff(program(before, path="/old/v1"), program(after, path="/new/next", build=2))
    assert {(r["function"], r["binary"], r["total_change_pct"]) for r in found["rows"]} == {
        ("main", "/new/next", 0),
        ("parse", "/new/next", 0),
        ("zip", "/b/libz.so.1.3.1", 0),
        ("zip", "/b/libmine-2.1.so", 0),
    }


def test_unnamed_addresses_match_only_within_one_build(diff):
    before, after = {"?16": 100, "?32": 100}, {"?16": 20, "?32": 180}
    assert flagged(diff(before, after)) == {"app+0x10": "less", "app+0x20": "more"}
    assert by_name(diff(before, program(after, build=2)), "change_pct") == {"[unnamed]": 0}


def test_a_build_that_lost_its_names_has_not_lost_its_functions(diff):
    found = diff({"parse": 100, "store": 100}, program({"?16": 200}, build=2))
    assert by_name(found, "change_pct") == {"[unnamed]": 0}
    assert [text for text in found["warnings"] if "/bin/app lacks names after" in text]


def test_a_function_that_is_now_inlined_keeps_its_time(diff):
    before, after = {"step:3<main:9": 300, "main:8": 100}, {"step^main:3": 300, "main:8": 100}
    found = diff(before, program(after, build=2))
    assert by_name(found, "change_pct") == {"step": 0, "main": 0}


def test_a_build_without_dwarf_has_not_lost_its_inlined_functions(diff):
    found = diff({"step^main:3": 300}, program({"main": 300}, build=2))
    assert by_name(found, "total_change_pct") == {"main": 0}
    found = diff({"step^main:3": 300}, program({"main:3": 300}, build=2))
    assert by_name(found, "total_verdict") == {"main": "noise", "step": "unknown"}


def test_lines_are_followed_past_an_edit_further_up(diff):
    before = {"f:10": 100, "f:11": 200, "f:14": 50, "g:30": 100}
    after = {"f:17": 100, "f:18": 500, "f:21": 50, "g:30": 100, "g:31": 90}
    found = diff(before, program(after, build=2), "line")
    assert by_name(found, "change_pct", "line") == {17: 0, 18: 150, 21: 0, 30: 0, 31: None}
    assert flagged(found, "line") == {18: "more"}
    assert {row["file"] for row in found["rows"]} == {"/src2/app.c"}


def threads(name, pid, counts):
    made = MadeUp((0, 1), length=sum(counts) + 2, clusters={1: 1})
    made.workload(pid, argv=[b"./" + name])
    made.process(pid, name, threads={pid + 1: b"worker", pid + 2: b"worker"})
    made.process(99, b"daemon")
    for ms, tid in enumerate(interleaved(dict(zip(range(pid, pid + 3), counts, strict=True))), 1):
        made.sample(ms, tid, cpu=int(tid != pid))
    made.sample(0.5, 99)
    return made


@pytest.mark.parametrize(
    ("by", "key", "expected"),
    [
        ("thread", "name", {"new": 0, "worker": 100}),
        ("process", "name", {"new": 50}),
        ("binary", "binary", {"/bin/new": 50}),
        ("cpu", "cpu", {0: 0, 1: 100}),
        ("cluster", "name", {"Cortex-A53": 0, "Cortex-A72": 100}),
    ],
)
def test_tasks_match_by_name_and_cpus_by_number(diff, by, key, expected):
    before, after = threads(b"old", 10, (100, 50, 50)), threads(b"new", 500, (100, 20, 180))
    assert by_name(diff(before, after, by), "change_pct", key) == expected


def test_the_system_has_other_processes_but_not_idle_time(diff):
    made = program({"main": 20})
    made.process(99, b"daemon")
    made.sample(0.5, 99, CODE, weight=MS)
    made.sample(0.7, 0, weight=MS)
    assert set(by_name(diff(made, made, "process"), "verdict", "name")) == {"app"}
    found = diff(made, made, "process", system=True)
    assert set(by_name(found, "verdict", "name")) == {"app", "daemon"}
