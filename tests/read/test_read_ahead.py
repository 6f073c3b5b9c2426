"""A large file is read on a thread, which must change nothing that its reader sees."""

import threading
import zlib

import pytest

import gatorpy
from gatorpy.errors import CaptureError
from gatorpy.formats.stream import compression
from gatorpy.read.source import read_ahead, source
from tests.support.made_up import MadeUp, encode


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_AHEAD_BYTES", 0)
    monkeypatch.setattr(source, "_READ_BYTES", 100)
    monkeypatch.setattr(read_ahead, "_RUN_BYTES", 200)
    monkeypatch.setattr("gatorpy.read.reader.BATCH_BYTES", 0)

    def open_capture(content):
        (tmp_path / "capture.gpy").write_bytes(content)
        return gatorpy.open(tmp_path / "capture.gpy")

    return open_capture


def frames(**third):
    """Four data frames of one sample each, at 5, 15, 25 and 35 ms."""
    made = MadeUp(length=40)
    for ms in (5, 15, 25, 35):
        made.sample(ms, 10)
    found = made.frames()
    [body for kind, body in found if kind == "data"][2].update(third)
    return found


def test_every_sample_comes_and_a_bad_frame_costs_only_itself(opened):
    info = opened(encode(frames())).info()
    assert (info["samples"], info["complete"]) == (4, True)
    for spoilt in ({"codec": "zlib", "data": b"no"}, {"codec": None}, {"data": 7}):
        info = opened(encode(frames(**spoilt))).info()
        assert (info["samples"], info["complete"]) == (3, False)


def test_damage_is_not_told_before_it_is_reached(opened, tmp_path):
    opened(encode(frames(data=b"victim")).replace(b"victim", b"damage"))
    read = source.Source(str(tmp_path / "capture.gpy"))
    assert [read.damaged for frame in read.frames() if frame.kind == "data"] == [False, False, True]


def test_a_limit_is_refused_after_what_came_before_it(opened, monkeypatch):
    monkeypatch.setattr(compression, "MAX_DATA_BYTES", 50_000)  # the thread starts with `open`
    events = opened(encode(frames(codec="zlib", data=zlib.compress(bytes(100_000))))).events()
    seen = []
    with pytest.raises(CaptureError):
        seen.extend(event["type"] for event in events)
    assert seen.count("sample") == 2


def test_a_reader_that_is_dropped_leaves_no_thread(opened, tmp_path):
    opened(encode(frames()))
    before = set(threading.enumerate())
    found = source.Source(str(tmp_path / "capture.gpy")).frames()
    next(found)
    [worker] = set(threading.enumerate()) - before
    del found
    assert not worker.is_alive()
