"""The estimate of what a stop costs a thread."""

import pytest

from gatorpy.linux.thread_files import Times
from gatorpy.tracer.sampling.charging import StopCost


@pytest.mark.parametrize("first_ns", [0, 50_000])
def test_a_start_that_is_unlike_the_rest_is_soon_forgotten(first_ns):
    cost = StopCost()
    for call in range(200):
        if cost.is_due():
            cost.note(Times(first_ns if call < 10 else 5_000), 20_000)
    assert cost.cpu_ns == pytest.approx(5_000, rel=0.15)
