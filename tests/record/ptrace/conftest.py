import pytest


@pytest.fixture
def traced(cli):
    """`traced(*words)` records with the ptrace engine."""
    return lambda *words, **options: cli("record", "--engine", "ptrace", *words, **options)
