"""A live stream asks for a few lines in every batch, and must not start a process each time."""

import subprocess
from unittest import mock

import pytest

from tests.symbols.building import symbols_of
from tests.symbols.test_lines import compiled, expected


@pytest.mark.slow
def test_later_requests_for_lines_share_one_child(tmp_path):
    binary, at = compiled(tmp_path / "app")
    symbols = symbols_of(binary)
    with mock.patch.object(subprocess, "Popen", wraps=subprocess.Popen) as started:
        assert symbols.sources(at[:1]) == expected()[:1]
        assert symbols.sources(at[1:2]) == expected()[1:2]
        for step in range(1, 6):
            assert symbols.sources(at[1:2] + at.dtype.type(step))[0][0].function == "main"
    assert started.call_count == 1
