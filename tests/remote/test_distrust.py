"""A board that sends what it should not: made-up messages, with no connection."""

import os
from pathlib import Path

import pytest

from gatorpy import cache
from gatorpy.remote import agent, wire
from gatorpy.remote.fetching import Fetcher
from gatorpy.remote.ssh import Disconnected
from gatorpy.remote.wire import Up
from gatorpy.symbols.binaries import Binary

MARK = b"0123456789abcdef" * 2
ELF = b"\x7fELF".ljust(100, b"\0")
APP = Binary(b"/../../app", None, len(ELF), 1)
HONEST = [(Up.FILE, b"binary 100"), (Up.PART, ELF[:60]), (Up.PART, ELF[60:])]


class Answers:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def fetch(self, request):
        self.asked.append(request)
        return iter(self.answer(*request) if callable(self.answer) else self.answer)

    def garbled(self):
        return Disconnected("garbled")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GATORPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GATORPY_CACHE_SIZE", "150")


def fetched(answer, *binaries):
    fetcher = Fetcher(Answers(answer))
    for binary in binaries:
        fetcher.fetch(binary)
    return "".join(fetcher.warnings())


def kept(tmp_path):
    return [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("step", [1, 33, 1 << 20])
def test_messages_are_found_among_noise(step):
    long = bytes(range(256)) * 20 + MARK
    packets = [*wire.up(MARK, Up.CAPTURE, long), *wire.up(MARK, Up.PING)]
    data = b"".join(b"motd" + MARK[:-1] + b"\n" + packet for packet in packets)
    decoder = wire.UpDecoder(MARK)
    found = [one for at in range(0, len(data), step) for one in decoder.feed(data[at : at + step])]
    assert [kind for kind, _ in found] == [Up.CAPTURE, Up.CAPTURE, Up.PING]
    assert b"".join(payload for _, payload in found) == long
    assert max(map(len, packets)) == 4096


@pytest.mark.parametrize("head", [b"Cffff", b"C-001", b"Cxxxx", b"?0000"])
def test_a_message_that_is_too_long_or_unknown_is_refused(head):
    with pytest.raises(ValueError):
        list(wire.UpDecoder(MARK).feed(MARK + head))


def test_a_file_lands_in_the_cache_whatever_its_path_and_is_not_asked_for_again(tmp_path):
    assert not fetched(HONEST, APP)
    [path] = kept(tmp_path)
    assert path.parent == tmp_path / "cache/kept" and path.read_bytes() == ELF
    assert cache.kept_files(APP.path, None, 100, 1) == [str(path)]
    again = Answers([])
    Fetcher(again).fetch(APP)
    assert [request[4] for request in again.asked] == [["debug"]]


@pytest.mark.parametrize(
    "answer",
    [
        [(Up.FILE, b"../binary 100")],
        [(Up.FILE, b"binary -1")],
        [(Up.PART, ELF)],
        [(Up.FILE, b"binary 100"), (Up.PART, ELF + b"more")],
        [(Up.FILE, b"binary 100"), (Up.PART, ELF[:50])],
        [(Up.FILE, b"binary 1000000000000"), (Up.PART, ELF)],
    ],
)
def test_what_was_not_asked_for_ends_the_connection(answer, tmp_path):
    with pytest.raises(Disconnected):
        fetched(answer, APP)
    assert not kept(tmp_path)


@pytest.mark.parametrize(
    ("binary", "answer"),
    [
        (Binary(b"/app", b"another build", 100, 1), HONEST),
        (Binary(b"/app", None, 99, 1), HONEST),
        (APP, [(Up.FILE, b"binary 100"), (Up.PART, bytes(100))]),
        (APP, [*HONEST[:2], (Up.PART, b"")]),
    ],
)
def test_another_file_than_the_one_that_ran_is_not_kept(binary, answer, tmp_path):
    assert "no longer the file that ran" in fetched(answer, binary)
    assert not kept(tmp_path)


def test_a_capture_can_t_ask_for_binaries_without_end(monkeypatch):
    monkeypatch.setattr("gatorpy.remote.fetching._MOST_BINARIES", 3)
    fetcher = Fetcher(answers := Answers([]))
    for number in range(5):
        fetcher.fetch(Binary(b"/%d" % number, None, 1, 1))
    assert len(answers.asked) == 3 and "only the first 3 binaries" in fetcher.warnings()[0]


def test_a_run_fetches_no_more_than_the_cache_holds_and_no_rebuilt_file(tmp_path_factory, tmp_path):
    def lend(*request):
        return [message for message in agent.lend(*request) if message[0] is not Up.FETCHED]

    def binary(name):
        (path := tmp_path_factory.mktemp("board") / name).write_bytes(ELF)
        return Binary(os.fsencode(path), None, len(ELF), path.stat().st_mtime_ns)

    assert "second: the cache holds only 150 B" in fetched(lend, binary("first"), binary("second"))
    assert len(kept(tmp_path)) == 1
    rebuilt = binary("rebuilt")
    os.utime(Path(os.fsdecode(rebuilt.path)), ns=(1, 1))
    assert "rebuilt: it is gone, has changed" in fetched(lend, rebuilt)
