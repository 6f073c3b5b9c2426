"""A line of progress at the foot of the terminal, out of the way of the workload's output."""

from __future__ import annotations

import os
import select
import signal
import termios
from contextlib import AbstractContextManager, suppress

_STDERR = 2
_SAVE, _RESTORE, _ERASE, _ERASE_BELOW = "\x1b7", "\x1b8", "\x1b[2K", "\x1b[J"
_MAKE_ROOM = "\x1bD\x1b[A"  # down a line, scrolling if need be, and back up


class StatusLine(AbstractContextManager["StatusLine"]):
    """The last row is kept out of the scrolling region, so that no output is ever overwritten."""

    def __init__(self) -> None:
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
        self.enabled = os.isatty(_STDERR) and not plain
        self._row = 0

    def __enter__(self) -> StatusLine:
        if self.enabled and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            signal.signal(signal.SIGTSTP, self._suspend)
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        if signal.getsignal(signal.SIGTSTP) == self._suspend:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)

    def show(self, text: str) -> None:
        with suppress(OSError, termios.error):
            # A workload that takes the keyboard, such as an editor or a shell, wants every row.
            is_ours = os.tcgetpgrp(_STDERR) == os.getpgrp()
            if not (is_ours and termios.tcgetattr(_STDERR)[3] & termios.ICANON):
                return self.clear()
            columns, rows = os.get_terminal_size(_STDERR)
            if rows > 2:
                room = _MAKE_ROOM if rows != self._row else ""
                if room and self._row:  # resized, which leaves the old line somewhere below
                    room = _ERASE_BELOW + room
                self._row = rows
                line = f"\x1b[1;{rows - 1}r\x1b[{rows};1H{_ERASE}{text[: columns - 1]}"
                _write(f"{room}{_SAVE}{line}{_RESTORE}")
        return None

    def clear(self) -> None:
        if self._row:
            with suppress(OSError):
                _write(f"{_SAVE}\x1b[r\x1b[{self._row};1H{_ERASE}{_RESTORE}")
            self._row = 0

    def _suspend(self, *_: object) -> None:
        """Ctrl-Z hands the terminal to the shell, which must get every row back."""
        self.clear()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._suspend)


def _write(text: str) -> None:
    # Output held by Ctrl-S must not hold up the drain, so skip a line that would block.
    if select.select([], [_STDERR], [], 0)[1]:
        os.write(_STDERR, text.encode(errors="replace"))
