"""Hypothesis, so that every run tries the same examples and none is timed."""

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        suppress_health_check=[HealthCheck.too_slow],
    )
