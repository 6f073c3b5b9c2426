"""The search for functions, on a simulated CPU that is too slow to finish it."""

import struct
from types import SimpleNamespace

import pytest

from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.record.runtimes import python_search

PID = 7
SAMPLE = struct.pack("=IHH16xi4x", Record.SAMPLE, 0, 32, PID)


@pytest.mark.parametrize("poll_s", [0.003, 0.01])
def test_polls_get_a_third_of_a_long_search(monkeypatch, poll_s):
    spent = {"look": 0.0, "poll": 0.0}
    clock = SimpleNamespace(thread_time=lambda: sum(spent.values()), monotonic=lambda: 10.0)
    monkeypatch.setattr(python_search, "time", clock)

    def look(_):
        spent["look"] += 0.0001

    def poll(pid):
        assert pid == PID
        spent["poll"] += poll_s

    search = python_search.Search(poll)
    search.offer(SAMPLE * 5000)
    search.run(lambda _: SimpleNamespace(look=look), has_spare_cpu=True)
    assert clock.thread_time() == pytest.approx(0.125, abs=poll_s)
    assert spent["poll"] == pytest.approx(clock.thread_time() / 3, abs=poll_s)
