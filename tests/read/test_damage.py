"""Captures that are cut, damaged, foreign or from the future."""

import json
import zlib
from random import Random

import msgpack
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gatorpy
from gatorpy.cli.main import main
from gatorpy.commands.info.text import format_info
from gatorpy.commands.report.tables import format_report
from tests.support import made_up
from tests.support.made_up import MadeUp, encode, packed
from tests.support.made_up_reading import EVERY_BY, busy_board, events, info, read, rows

FRAMES = busy_board().frames()
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def everything(capture):
    return capture.info(), [capture.report(by) for by in EVERY_BY], list(capture.events())


def samples_every_pass():
    made = MadeUp(length=40)
    for ms in (5, 15, 25, 35):
        made.sample(ms, 10)
    return made


def pieces(frames):
    return [made_up.frame(kind, number, body) for number, (kind, body) in enumerate(frames)]


def data_places(frames):
    return [place for place, (kind, _) in enumerate(frames) if kind == "data"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"hello\n", "is not a gatorpy capture"),
        (b"PERFILE2" + bytes(100), "perf.data"),
        (b"\x7fELF" + bytes(100), "gatorpy record -- "),
        (msgpack.packb([1, 2, 3, 4, 5]), "is not a gatorpy capture"),
        (encode(FRAMES)[:5], "cut off inside its header"),
        (encode(FRAMES)[:50], "cut off inside its header"),
        (encode(FRAMES).replace(b"board", b"bored", 1), "header .* is damaged"),
        (encode([("header", FRAMES[0][1] | {"scope": "galaxy"})]), "header .* is damaged"),
        (encode([("header", {"format": "gatorpy", "version": 2})]), "version 2.*\n.*Upgrade"),
        (encode([("header", FRAMES[0][1] | {"byte_order": "big"})]), "another byte order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_one_clear_error(tmp_path, capsys, content, message):
    path = tmp_path / "bad.gpy"
    path.write_bytes(content)
    with pytest.raises(gatorpy.CaptureError, match=message):
        gatorpy.open(path)
    for command in ("info", "report", "dump"):
        assert main([command, str(path)]) == 1
        out, err = capsys.readouterr()
        assert (out, err.count("gatorpy: ")) == ("", 1)


def test_a_missing_file_and_a_folder_get_clear_errors(tmp_path):
    with pytest.raises(gatorpy.CaptureError, match="there is no capture at"):
        gatorpy.open(tmp_path / "none")
    with pytest.raises(gatorpy.CaptureError, match="can't read"):
        gatorpy.open(tmp_path)


def test_a_capture_cut_in_any_frame_gives_what_came_before_with_a_warning():
    frames = samples_every_pass().frames()
    parts = pieces(frames)
    for count in range(1, len(parts)):
        found = info(b"".join(parts[:count]) + parts[count][:-1])
        assert (found["complete"], found["samples"]) == (False, len(data_places(frames[:count])))
        assert ["cut short" in warning for warning in found["warnings"]] == [True]


def test_a_cut_capture_reads_with_status_zero(tmp_path, capsys):
    (tmp_path / "cut.gpy").write_bytes(busy_board().bytes(cut=20))
    assert main(["report", str(tmp_path / "cut.gpy")]) == 0
    assert "warning: the capture is cut short" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spoil",
    [
        lambda place, body: made_up.frame("data", place, body)[:-1] + b"?",
        lambda place, body: b"",
        lambda place, body: made_up.frame("data", place, body | {"data": b"not zlib"}),
        lambda place, body: made_up.frame("data", place, body | packed(b"\xff" * 61)),
        lambda place, body: made_up.frame("data", place, body | {"cpu": "zero"}),
    ],
    ids=["checksum", "missing", "compression", "records", "body"],
)
def test_a_damaged_frame_costs_only_its_own_samples(spoil):
    frames = samples_every_pass().frames()
    parts, place = pieces(frames), data_places(frames)[1]
    parts[place] = spoil(place, frames[place][1])
    data = b"".join(parts)
    assert [e["time_ns"] for e in events(data, "sample")] == list(map(made_up.ns, (5, 25, 35)))
    assert not info(data)["complete"]
    assert "damaged" in info(data)["warnings"][0]


def test_a_workloads_turn_across_a_damaged_frame_is_not_credited():
    made = MadeUp(scope="workload")
    made.slices(0, 1, 10, 3, 0, 5, 10, 12, 0, 18, 10, 25, 0, 31, 10, 35, 0)
    frames = made.frames()
    parts = pieces(frames)
    del parts[data_places(frames)[1]]
    assert rows(b"".join(parts), "thread", "cpu_s") == {10: 0.006}


def test_of_two_captures_end_to_end_only_the_first_is_read():
    found = info(samples_every_pass().bytes() * 2)
    assert (found["samples"], found["complete"]) == (4, False)


def test_unknown_kinds_keys_and_record_types_change_nothing():
    made = busy_board()
    made._side(9, 0, 10, 99, bytes(16))
    newer = [(kind, body | {"added": [1]}) for kind, body in made.frames()]
    newer.insert(3, ("weather", {"time_ns": "any"}))
    assert read(encode(newer), everything) == read(encode(FRAMES), everything)


def survive(tmp_path_factory, frames):
    """Whatever it holds, a capture with a good header gives output that can be shown."""
    path = tmp_path_factory.getbasetemp() / "hostile.gpy"
    path.write_bytes(encode(frames))
    capture = gatorpy.open(path)
    summary, found = capture.info(), list(capture.events())
    reports = [capture.report(by) for by in ("function", "thread", "cluster")]
    lines = format_info(summary) + [line for r in reports for line in format_report(r, 0, 80)]
    assert all(line.isprintable() for line in lines)
    assert msgpack.unpackb(msgpack.packb(found)) == found
    assert json.dumps([summary, reports, found], allow_nan=False)
    times = [event["time_ns"] for event in found]
    assert times == sorted(times)


ODD = [None, True, -1, 0, 2**31, 2**63 - 1, 2**64 - 1, float("nan"), "x", b"", [], [[1]], {"a": {}}]
KEYS = sorted({(kind, key) for kind, body in FRAMES[1:] for key in body})


@pytest.mark.slow
@seeded
@example({("cpu", "cpu"): True, ("trailer", "recorder_cpu_s"): float("nan")})
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(ODD), min_size=1, max_size=6))
def test_frames_with_wrong_bodies_never_break_the_reader(tmp_path_factory, changes):
    frames = [
        (kind, {key: changes.get((kind, key), value) for key, value in body.items()})
        for kind, body in FRAMES
    ]
    survive(tmp_path_factory, frames)


@pytest.mark.slow
@seeded
@given(st.integers(), st.sampled_from(["system", "workload"]), st.booleans())
def test_garbage_in_the_rings_never_breaks_the_reader(tmp_path_factory, seed, scope, namespace):
    made, random = busy_board(), Random(seed)
    made.header |= {"scope": scope, "pid_namespace": namespace}
    frames = made.frames()
    for place in data_places(frames):
        data = bytearray(zlib.decompress(frames[place][1]["data"]))
        for _ in range(random.randrange(12)):
            at = random.randrange(len(data) // 4) * 4
            value = random.choice([0, 1, 9, 10, 2**31, 2**32 - 1, random.getrandbits(32)])
            data[at : at + 4] = value.to_bytes(4, "little")
        frames[place] = ("data", frames[place][1] | packed(bytes(data)))
    survive(tmp_path_factory, frames)
