"""Sums over spans of time, against a count of their nanoseconds one by one."""

import numpy as np
import pytest

from gatorpy.analysis.timeline.spans import Spans, covered_by, overlaps, united
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.totals.wall_time import WallTime
from gatorpy.read.windows import Windows

MOMENTS = np.arange(120)
pytestmark = pytest.mark.parametrize("count", [0, 1, 2, 5, 12, 60])


def some_spans(count):
    chance = np.random.default_rng(count)
    starts_ns = np.sort(chance.integers(0, 100, count))
    return Spans(start_ns=starts_ns, end_ns=starts_ns + chance.integers(0, 12, count))


def depths(spans):
    return ((spans.start_ns[:, None] <= MOMENTS) & (spans.end_ns[:, None] > MOMENTS)).sum(axis=0)


def test_time_that_spans_cover(count):
    spans = some_spans(count)[::-1]
    expected = np.cumsum(depths(spans)) - depths(spans)
    assert covered_by(spans, MOMENTS).tolist() == expected.tolist()
    assert overlaps(spans, MOMENTS[:-9], MOMENTS[9:]).tolist() == [*expected[9:] - expected[:-9]]


def test_united_spans_cover_the_same_moments_once_and_do_not_touch(count):
    whole = united(spans := some_spans(count))
    assert depths(whole).tolist() == depths(spans).clip(max=1).tolist()
    assert (whole.start_ns[1:] > whole.end_ns[:-1]).all()


@pytest.mark.parametrize("step_ns", [7, 200])
def test_wall_time_is_that_of_the_most_active_state_however_the_spans_arrive(count, step_ns):
    spans, wall = some_spans(count), WallTime()
    states = np.random.default_rng(1).integers(0, State.UNBORN, count)
    for now_ns in range(0, 120 + step_ns, step_ns):
        new = (spans.end_ns <= now_ns) & (spans.end_ns > now_ns - step_ns)
        open_ns = np.append(spans.start_ns[spans.end_ns > now_ns].clip(max=now_ns), now_ns)
        wall.add(spans.start_ns[new], spans.end_ns[new], states[new], open_ns)
    running, awake, doubtful, alive = ((depths(spans[states <= n]) > 0).sum() for n in range(4))
    split = {name: round(time_s * 1e9) for name, time_s in wall.split(120).items()}
    assert (split["running_s"], split["runnable_s"]) == (running, awake - running)
    assert (split["blocked_s"], wall.life_ns) == (alive - doubtful, alive)


@pytest.mark.parametrize("first_ns", [0, 60, 115])
def test_counted_time_leaves_out_the_pauses(count, first_ns):
    spans, windows = united(some_spans(count)), Windows()
    for start_ns, end_ns in zip(spans.start_ns.tolist(), spans.end_ns.tolist(), strict=True):
        windows.switch(True, start_ns)
        windows.switch(False, end_ns)
    is_on, asked_ns = depths(spans), MOMENTS[first_ns:]
    assert windows.hold(asked_ns).tolist() == (is_on[asked_ns] > 0).tolist()
    assert windows.counted_by(asked_ns).tolist() == (np.cumsum(is_on) - is_on)[asked_ns].tolist()
