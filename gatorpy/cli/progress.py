"""A line that shows how far a long reading has come, on a terminal only."""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from gatorpy.formats.text import printable

if TYPE_CHECKING:
    from gatorpy.analysis.reader import Reader

_PATIENCE_S = 0.7  # a shorter reading shows nothing
_REFRESH_S = 0.1


def progress(doing: str) -> Callable[[Reader | None], None] | None:
    """To be called with the reader after each batch, and with None at the end."""
    line = _Line(_PATIENCE_S)

    def show(reader: Reader | None) -> None:
        if not reader:
            return line.show(None)
        fraction = reader.source.fraction_read
        so_far = f"{reader.counting.between(0, reader.end_ns) / 1e9:.1f} s"
        return line.show(f"{doing}, {so_far if fraction is None else f'{fraction:.0%}'}")

    return show if _has_terminal() else None


def fetching_progress() -> Callable[[str | None], None]:
    """It shows at once, since a server can be silent for seconds."""
    return _Line(0).show if _has_terminal() else lambda _: None


def _has_terminal() -> bool:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return bool(sys.stderr and sys.stderr.isatty() and not is_plain)


class _Line:
    def __init__(self, patience_s: float) -> None:
        self._due = time.monotonic() + patience_s
        self._is_shown = False

    def show(self, text: str | None) -> None:
        if text and time.monotonic() >= self._due:
            self._due, self._is_shown = time.monotonic() + _REFRESH_S, True
            _write(f"gatorpy: {printable(text)}"[: shutil.get_terminal_size().columns - 1])
        elif self._is_shown and not text:
            self._due, self._is_shown = 0, False
            _write("")


def _write(text: str) -> None:
    """The cursor is left at the line's start, for an error that comes before the reading ends."""
    with suppress(OSError):
        sys.stderr.write(f"\r{text}\x1b[K\r")
        sys.stderr.flush()
