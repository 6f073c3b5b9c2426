"""CI must end within half an hour on two slow cores, so it runs each feature's main cases."""

import pytest


def thorough(*values):
    """Further values of one parameter, which only `tools/test --all` tries."""
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]
