"""Faults of a PMU that neither this machine nor the board can stage."""

import errno
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gatorpy.events.names import EventNames
from gatorpy.linux import own_process
from gatorpy.linux.perf.perf_event import Count
from gatorpy.record.perf import probing
from tests.support.sysroot import Tracepoints, two_clusters


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    machine = two_clusters(tmp_path)
    monkeypatch.setattr(own_process, "running_on", lambda cpu: nullcontext(True))

    def with_kernel(open_event):
        monkeypatch.setattr(probing, "open_event", open_event)
        prober, cycles = probing.Prober(machine), EventNames(machine, Tracepoints()).one("cycles")
        return prober.refusal_everywhere(cycles, prober.dead_pmus(cycles))

    return with_kernel


def test_a_pmu_that_opens_and_never_counts_is_found_out(refusal):
    still = SimpleNamespace(read_count=lambda: Count(0, 10**9, 10**9))
    assert refusal(lambda *_: nullcontext(still)) == "the PMU opens but never counts"


def test_ebusy_is_explained(refusal):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    assert "another program has the PMU to itself" in refusal(busy)
