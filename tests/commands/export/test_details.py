"""What pprof, callgrind and speedscope hold besides shares."""

import gzip
import re
from unittest import mock

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from gatorpy.commands.export import speedscope
from tests.commands.export import captures, consumers
from tests.commands.export.captures import BUILD_ID, Program

pytestmark = pytest.mark.slow
ODD_THREADS = ["<script>", "a;b", "=cmd()", r"two\nlines", "\"'\\x1b[31m]]>", r"bad\xff"]


def test_pprof_has_lines_and_knows_what_is_inlined(export, shapes_capture):
    path = export(shapes_capture, "pprof")
    lines = consumers.pprof_top(path, "-lines")
    assert lines["inner /src/app.c:41"] == (20, 20)
    assert lines["outer /src/app.c:32"] == (0, 20)
    assert lines["walk /src/app.c:12"] == (0, 45)
    own = consumers.pprof_top(path, "-noinlines")
    assert own == {name: pair for name, pair in captures.SHAPES.items() if name != "inner"}


def test_pprof_has_mappings_and_the_number_of_samples(export, shapes_capture):
    text = consumers.pprof(export(shapes_capture, "pprof"), "-top", "-sample_index=samples")
    assert f"File: app\nBuild ID: {BUILD_ID.hex()}\n" in text
    assert "Duration: 100ms, Total samples = 10 " in text


def test_pprof_keeps_the_rules_of_parca_and_pyroscope(export, split_capture):
    path = export(split_capture, "pprof", "--system")
    raw = consumers.pprof(path, "-raw")
    assert re.search(r"^PeriodType: \w+ \w+\nPeriod: [1-9]\d*\nTime: 20\d\d-", raw, re.MULTILINE)
    assert re.search(r"^samples/count \w+/\w+\[dflt\]$", raw, re.MULTILINE)
    fields = UnknownFieldSet(Empty.FromString(gzip.decompress(path.read_bytes())))
    mappings = [UnknownFieldSet(Empty.FromString(f.data)) for f in fields if f.field_number == 3]
    assert [mapping[0].data for mapping in mappings] == [*range(1, max(3, len(mappings) + 1))]


@pytest.mark.parametrize(
    ("label", "share"), [("cpu=0", 60), ("tid=11", 20), ("pid=10", 100), ("thread=worker", 20)]
)
def test_pprof_can_focus_on_a_label(export, shapes_capture, label, share):
    found = consumers.pprof_top(export(shapes_capture, "pprof"), f"-tagfocus={label}")
    assert sum(own for own, _ in found.values()) == share


def test_the_names_of_threads_and_files_stay_text(export, odd_capture):
    raw = consumers.pprof(export(odd_capture, "pprof"), "-raw")
    assert set(re.findall(r"thread:\[(.*)\]$", raw, re.M)) == set(ODD_THREADS)
    odd = "<script>;=cmd()\\n\"'\\x1b[31m]]>"
    for text in (raw, consumers.annotate(export(odd_capture, "callgrind"))):
        assert f"/src/{odd}.c" in text
        assert f"/bin/{odd}\\xff" in text
    profiles = consumers.speedscope_file(export(odd_capture, "speedscope"))["profiles"]
    expected = {f"{name} (pid 10, tid {tid}): cycles" for tid, name in enumerate(ODD_THREADS, 11)}
    assert {profile["name"] for profile in profiles} == expected


def test_callgrind_puts_weights_and_calls_on_their_lines(export, tmp_path):
    source = tmp_path / "app.c"
    source.write_text("one\ntwo\nthree\nfour\n")
    program = Program(source=str(source))
    program.sample(("main", 1), weight=100)
    program.sample(("main", 2), ("f::{lambda()#1}", 4), weight=300)
    program.sample(("main", 2), ("f::{lambda()#1}", 4), weight=600)
    path = export(program.save(tmp_path / "capture.gpy"), "callgrind")
    text = consumers.annotate(path, "--show-percs=no", "--auto=yes")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    call = f"900 => {source}:f::{{lambda()#1}} (2x)"
    assert lines[lines.index("100 one") :][:5] == ["100 one", ". two", call, ". three", "900 four"]


def test_callgrind_has_the_total_of_a_function_that_is_also_a_root(export, tmp_path):
    program = Program()
    program.sample("main", "work", weight=1)
    program.sample("work", weight=3)
    path = export(program.save(tmp_path / "capture.gpy"), "callgrind")
    assert consumers.callgrind_annotate(path) == {"main": (0, 25), "work": (100, 100)}


@pytest.fixture
def taking_turns(tmp_path):
    program = Program(threads={11: b"worker"})
    for function, tid in zip("aabaab", (10, 10, 10, 11, 10, 10), strict=True):
        program.sample(function, weight=tid, tid=tid)
    return program.save(tmp_path / "capture.gpy")


def profiles_in(path):
    content = consumers.speedscope_file(path)
    return {one["name"]: consumers.speedscope_stacks(content, one) for one in content["profiles"]}


def test_speedscope_has_each_thread_in_time_order_the_busiest_first(export, taking_turns):
    assert list(profiles_in(export(taking_turns, "speedscope")).items()) == [
        ("app (pid 10, tid 10): cycles", [(["a"], 20), (["b"], 10), (["a"], 10), (["b"], 10)]),
        ("worker (pid 10, tid 11): cycles", [(["a"], 11)]),
    ]


def test_speedscope_gives_up_the_order_of_too_many_samples_and_says_so(
    export, taking_turns, capsys
):
    with mock.patch.object(speedscope, "MOST_TURNS", 4):
        found = profiles_in(export(taking_turns, "speedscope"))
    assert found["app (pid 10, tid 10): cycles"] == [(["a"], 30), (["b"], 20)]
    assert "Time Order view means nothing" in capsys.readouterr().err
