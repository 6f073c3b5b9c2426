"""The line that shows how far a long reading has come."""

import io
import re
import sys

import pytest

from gatorpy.cli import reading
from gatorpy.cli.main import main
from gatorpy.read import reader
from tests.commands.export import captures


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """What a command leaves on standard error, when every reading counts as long."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(reading, "_PATIENCE_S", 0)
    monkeypatch.setattr(reader, "BATCH_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    captures.shapes(length=4).save(tmp_path / "capture.gpy", every=2)

    def run(*words, is_terminal=True):
        monkeypatch.setattr(sys, "stderr", screen := Screen())
        screen.is_terminal = is_terminal
        main(list(words))
        return screen.getvalue()

    return run


@pytest.mark.parametrize("words", [("export", "-o", "a.svg"), ("report",), ("dump",)])
def test_each_is_written_over_by_what_follows_and_the_last_is_wiped(shown, words):
    lines = r"(\rgatorpy: reading, \d+%\x1b\[K\r)+\r\x1b\[K\r"
    assert re.fullmatch(rf"{lines}[^\r\x1b]*", shown(*words))


def test_there_is_none_off_a_terminal_with_no_color_or_in_a_short_reading(shown, monkeypatch):
    words = "export", "-o", "a.svg"
    assert "reading" not in shown(*words, is_terminal=False)
    with monkeypatch.context() as patch:
        patch.setenv("NO_COLOR", "1")
        assert "reading" not in shown(*words)
    monkeypatch.setattr(reading, "_PATIENCE_S", 3600)
    assert "reading" not in shown(*words)
