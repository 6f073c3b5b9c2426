"""Streams: they grow, keep to their limits, and leave something to look at when they end."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

from gatorpy.read import eviction
from gatorpy.symbols.binaries import Places
from gatorpy.viewer import session
from gatorpy.viewer.server import running
from gatorpy.viewer.session import Options
from gatorpy.viewer.store.store import Limits, Store
from tests.analysis.test_energy import board, steady
from tests.support.made_up import CODE, frame
from tests.viewer.asking import Client

pytestmark = pytest.mark.slow


@contextmanager
def streaming(made, every=10, **limits):
    """Gives a client, and a function that sends what happened up to a time, and waits for it."""
    frames = list(enumerate(made.frames(every=every)))
    reading_end, writing_end = os.pipe()
    options = Options(Places(), ["."], limits=Limits(**limits))
    with (
        open(reading_end),
        open(writing_end, "wb", 0) as pipe,
        running(f"/dev/fd/{reading_end}", options=options) as url,
    ):
        ask, sent_ms = Client(url), [0]

        def send(until_ms, ends=False):
            while frames and sent_ms[0] < until_ms:
                number, (kind, body) = frames.pop(0)
                pipe.write(frame(kind, number, body))
                if kind == "flush":
                    sent_ms[0] += every
                    ask.when(lambda found: found["end"] >= min(sent_ms[0], made.length) / 1e3)
            if ends:
                pipe.close()
            return ask.at_end() if ends else ask("capture")

        yield ask, send


def test_what_is_still_going_on_is_shown_and_a_broken_stream_stays_usable():
    made = board((0, 1))
    made.describe_cpu(1, 0, khz=600_000)
    made.switch(5, 0, 10)
    made.add(6, "mark", name="load")
    made.hotplug(10, 1, online=False)
    made.sample(15, 10, CODE + 1)
    made.sample(35, 10, CODE + 2)
    made.reading(39.9, 0, "tick")  # as in a report, a broken stream is known up to its last
    with streaming(made) as (ask, send):
        assert ask("capture")["about"] == []
        assert send(20)["state"] == "live"
        assert ask.shares() == {"app+0x1": 100}
        found = ask("timeline", start=0, end=0.03, width=3, threads=[ask.ids()[10]])
        assert found["cpus"][0]["busy"] == found["threads"][0]["running"] == [50, 100, 0]
        assert found["cpus"][1]["offline"] == [0, 100, 0]
        assert found["tracks"][0]["mean"] == [6e8, 6e8, None]
        assert [(mark["name"], mark["end"]) for mark in found["marks"]] == [("load", 0.02)]
        found = send(40, ends=True)
        assert (found["state"], found["message"]) == ("ended", "The stream broke off.")
        assert ask.shares() == {"app+0x1": 50, "app+0x2": 50}
        assert ask("timeline", start=0, end=0.04, width=1)["cpus"][0]["busy"] == [87]


def jobs(count):
    """Each second a new process runs for a half, in a function of its own, at 2 W."""
    made = board(length=1000 * count)
    for number in range(count):
        ms, pid = 1000 * number + 100, 100 + number
        made.fork(ms - 1, 10, pid)
        made.wake(ms - 0.5, pid)
        made.switch(ms, 0, pid)
        made.sample(ms + 200, pid, CODE + number, CODE + 0x999)
        made.exit(ms + 499, pid)
        made.switch(ms + 500, pid, 0)
    steady(made, 2, step=500)
    return made


@pytest.mark.parametrize("limits", [{"window_ns": 3 * 10**9}, {"rows": 40}])
def test_only_the_newest_is_kept(limits):
    with streaming(jobs(12), every=1000, **limits) as (ask, send):
        found = send(13_000, ends=True)
        assert found["end"] == 12
        assert found["message"].endswith(f"the first {found['start']:.1f} s were dropped.")
        assert found["start"] == 9 if "window_ns" in limits else 6 < found["start"] < 11
        kept = [number for number in range(12) if number + 0.3 >= found["start"]]
        assert set(ask.shares()) == {f"app+{number:#x}" for number in kept}
        assert 100 not in ask.ids()


def test_names_and_figures_stay_right_when_the_reader_lets_go():
    stores, read = [], Store.read

    def note(store, on_batch):
        stores.append(store)
        read(store, on_batch)

    with (
        mock.patch.object(eviction, "SLACK_BYTES", 0),
        mock.patch.object(Store, "read", note),
        streaming(jobs(40), every=2000, window_ns=12 * 10**9, names=12_000) as (ask, send),
    ):
        assert send(42_000, ends=True)["state"] == "ended"
        assert len(stores[0].reader.tasks.labels) < 25 and len(stores[0].reader.stacks) < 25
        assert len(stores[0].history.roster.threads) < 35
        ids = ask.ids()
        for number in range(28, 40):
            assert ask.shares(threads=[ids[100 + number]]) == {f"app+{number:#x}": 100}
            lanes = ask(
                "timeline", start=number, end=number + 1, width=1, threads=[ids[100 + number]]
            )
            assert lanes["cpus"][0]["thread"] == [ids[100 + number]]
            assert lanes["threads"][0]["running"] == [50]
        energy = ask("functions", weight="energy", start=28)["total"]["weight"]
        assert energy == pytest.approx(24)


def test_other_processes_stacks_are_followed_once_they_are_asked_for():
    made = board()
    for ms, tid in ((5, 10), (6, 20), (25, 20)):
        made.sample(ms, tid, CODE + 1, CODE + 3)

    def depth(**selection):
        found = ask("flame", **selection)
        return found["depth"], found["total"]["text"].partition("; ")[2]

    with streaming(made) as (ask, send):
        send(10)
        assert depth() == (2, "")
        assert depth(system=1, start=0.0055) == (1, "other processes have no stacks before 0.1 s")
        send(30)
        assert depth(system=1, start=0.02) == (2, "")


def test_a_viewer_that_is_behind_says_how_far():
    now_s = [500.0]
    clock = mock.Mock(monotonic=lambda: now_s[0])
    with mock.patch.object(session, "time", clock), streaming(board()) as (_, send):
        assert send(10)["behind_s"] == 0
        now_s[0] += 7.01
        assert send(20)["behind_s"] == pytest.approx(7)
