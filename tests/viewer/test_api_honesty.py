"""Where the timeline and the panels have different sources, neither misleads."""

import struct
import threading
from unittest import mock

import pytest

from gatorpy.read.stacks.chains import Chains
from gatorpy.viewer.server import running
from tests.analysis.test_energy import board
from tests.support import made_up_records as perf
from tests.support.cli import PATIENCE_S
from tests.support.made_up import CODE
from tests.support.made_up_ticks import MS, Ticks
from tests.viewer.asking import Client, saved, viewing

pytestmark = pytest.mark.slow


class Starved(Ticks):
    """As the kernel has it, a wait for a CPU is counted when the thread gets one."""

    waited_ms = arrivals = 0

    def _payload(self, call, state, flags, cpu_ms, wall_ms=10):
        times = (0, wall_ms * MS, cpu_ms * MS, self.waited_ms * MS, self.arrivals)
        return perf.raw(struct.pack("<hBB5q", call, ord(state), flags, *times))


def test_a_thread_that_is_still_waiting_for_a_cpu_is_not_drawn_as_blocked(tmp_path):
    made = Starved()
    made.tick(10, 10, 0x10, 0x103, cpu_ms=4)
    made.tick(20, 10, 0x10)
    made.waited_ms, made.arrivals = 19, 1
    made.tick(30, 10, 0x10, 0x103, cpu_ms=7)
    made.waited_ms = 0
    made.tick(40, 10, 0x10, 0x103, cpu_ms=9)
    made.arrivals = 0
    made.tick(50, 10, 0x10, 0x103, cpu_ms=2, state="S")
    with viewing(saved(made, tmp_path)) as ask:
        [lane] = ask("timeline", start=0, end=0.05, width=5, threads=[ask.ids()[10]])["threads"]
    assert lane["running"] == [40, 0, 70, 90, 20]
    assert lane["runnable"] == [60, 100, 30, 0, 0]
    assert lane["unknown"] == [0, 0, 0, 10, 0]
    assert lane["blocked"] == [0, 0, 0, 0, 100]  # as in a report, a tick stands for its interval


def test_the_schedulers_time_is_given_where_the_samples_fall_well_short_of_it(tmp_path):
    sampling = {"event": "cpu-clock", "rate_hz": 1000, "period": None, "call_chains": True}
    made = board((0, 1), sampling=sampling | {"precise": 0})
    made.slices(0, 10, 10, 90, 0)
    made.slices(0, 10, 20, 20, 0, cpu=1)
    for ms in range(10, 40):
        made.sample(ms + 0.5, 10, CODE, weight=MS)
    with viewing(saved(made, tmp_path)) as ask:
        whole, system, early = (
            ask("functions", **selection)["total"]["text"]
            for selection in ({}, {"system": 1, "start": 0.015}, {"end": 0.042})
        )
    assert whole == "30.000 ms of CPU time in 30 samples, of 80.000 ms by the scheduler"
    assert system == "25.000 ms of CPU time in 25 samples, of 80.000 ms by the scheduler"
    assert early == "30.000 ms of CPU time in 30 samples"


def test_the_timeline_does_not_wait_for_stacks(tmp_path):
    made, may_unwind, build = board(), threading.Event(), Chains.build
    made.slices(0, 10, 10, 30, 0)
    made.sample(20, 10, CODE + 1, CODE + 3)

    def slowly(chains, block, samples, wanted, atlas):
        assert not wanted.any() or may_unwind.wait(PATIENCE_S)
        return build(chains, block, samples, wanted, atlas)

    with mock.patch.object(Chains, "build", slowly), running(str(saved(made, tmp_path))) as url:
        ask = Client(url)
        assert ask.when(lambda found: found["end"])["state"] == "reading"
        assert ask("timeline", start=0, end=0.04, width=2)["cpus"][0]["busy"] == [50, 50]
        may_unwind.set()
        assert [box["depth"] for box in ask("flame")["boxes"]] == [0, 1, 2]


def test_samples_with_no_cpu_are_not_said_to_be_absent_from_one(tmp_path):
    made = Ticks()
    made.tick(10, 10, 0x10, 0x103, cpu_ms=4)
    with viewing(saved(made, tmp_path)) as ask:
        assert "which CPU" in ask("functions", 400, cpus=[0])["error"]
