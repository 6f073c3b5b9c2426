"""Hypothesis, so that every run tries the same examples."""

from hypothesis import settings


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        max_examples=examples,
    )
