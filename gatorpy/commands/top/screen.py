"""The whole terminal, for a live view: its keys, its size, and putting it back as it was."""

from __future__ import annotations

import os
import re
import select
import signal
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from gatorpy.commands.top.text import Line

# The other screen, with no cursor; and no wrapping, in case the terminal finds a name wider.
_TAKE, _GIVE_BACK = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l"
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|.", re.DOTALL)
_NAMES = {"\x1b[A": "up", "\x1bOA": "up", "\x1b[B": "down", "\x1bOB": "down", "\x1b": "escape"}
_NAMES |= {"\x1b[D": "escape", "\x1bOD": "escape", "\n": "enter", "\r": "enter", "\t": "tab"}
_BACKGROUND_S = 0.2  # a shell's `fg` sends no signal to a job that is running
_REST_OF_KEY_S = 0.05


class Screen:
    """The terminal, held only while we are in the foreground. Signals just wake `await_keys`."""

    def __init__(self, keyboard: int, waking: tuple[int, int]) -> None:
        self._keyboard = keyboard
        self._woken, self._waker = waking
        self._modes: list[Any] | None = None  # the terminal's own, while it is ours
        self._signals: set[int] = set()
        self._shown = ""

    @property
    def size(self) -> tuple[int, int]:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, rows or 24  # a serial console may not know

    def wake(self) -> None:
        """Ends a wait for keys. Any thread may call it."""
        with suppress(OSError):
            os.write(self._waker, b"!")

    def note(self, number: int, _: object) -> None:
        self._signals.add(number)
        self.wake()

    def await_keys(self) -> list[str]:
        """Waits until there is a key, or anything else has happened."""
        waited = [self._woken, self._keyboard] if self._modes else [self._woken]
        ready = select.select(waited, [], [], None if self._modes else _BACKGROUND_S)[0]
        if self._woken in ready:
            os.read(self._woken, 1024)
        signals, self._signals = self._signals, set()
        if signal.SIGTSTP in signals:
            self._suspend()
        elif signal.SIGCONT in signals:  # after SIGSTOP, a shell may have changed everything
            self.give_back()
        if signals:
            self._shown = ""
        if not (self._modes and self._keyboard in ready):
            return []
        if not (typed := os.read(self._keyboard, 1024)):
            return ["q"]
        is_begun = typed.endswith((b"\x1b", b"\x1b[", b"\x1bO"))  # a slow line splits an arrow
        if is_begun and select.select([self._keyboard], [], [], _REST_OF_KEY_S)[0]:
            typed += os.read(self._keyboard, 1024)
        return [_NAMES.get(key, key.lower()) for key in _KEY.findall(typed.decode("latin-1"))]

    def show(self, lines: Sequence[Line]) -> None:
        if not (self._modes or self._take()):
            return
        text = "\x1b[H" + "\r\n".join(f"\x1b[2K{_styled(line)}" for line in lines)
        if text != self._shown:
            self._shown = text
            _write(text)

    def give_back(self) -> None:
        if self._modes:
            with suppress(OSError, termios.error):  # it has hung up
                if self._is_in_foreground():
                    termios.tcsetattr(self._keyboard, termios.TCSANOW, self._modes)
                _write(_GIVE_BACK)
            self._modes, self._shown = None, ""

    def _take(self) -> bool:
        if not self._is_in_foreground():
            return False
        self._modes, modes = (termios.tcgetattr(self._keyboard) for _ in range(2))
        modes[3] &= ~(termios.ICANON | termios.ECHO)
        modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
        termios.tcsetattr(self._keyboard, termios.TCSANOW, modes)
        _write(_TAKE)
        return True

    def _suspend(self) -> None:
        self.give_back()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self.note)

    def _is_in_foreground(self) -> bool:
        return os.tcgetpgrp(self._keyboard) == os.getpgrp()


@contextmanager
def open_screen() -> Iterator[Screen | None]:
    """Yields the screen, or None if there is no terminal. Standard input may carry the capture."""
    with ExitStack() as stack:
        try:
            keyboard = os.open("/dev/tty", os.O_RDONLY)
        except OSError:
            yield None
            return
        stack.callback(os.close, keyboard)
        waking = os.pipe()  # left open, since another thread may yet write to it
        os.set_blocking(waking[1], False)
        # Another thread may get a signal, which would leave this one waiting.
        stack.callback(
            signal.set_wakeup_fd, signal.set_wakeup_fd(waking[1], warn_on_full_buffer=False)
        )
        screen = Screen(keyboard, waking)
        for number in (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT):
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, screen.note))
        stack.callback(screen.give_back)
        yield screen


def _styled(line: Line) -> str:
    style = "7" if line.is_chosen else "1" if line.is_heading else None
    return f"\x1b[{style}m{line.text}\x1b[m" if style and not os.getenv("NO_COLOR") else line.text


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "replace"))
    sys.stdout.buffer.flush()
