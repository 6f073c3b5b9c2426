"""Shows the pictures of `gatorpy top`: on a screen that follows the keys, or one after another."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gatorpy.cli import terminal
from gatorpy.commands.top.picture import Picture
from gatorpy.commands.top.text import Line, View, clip, draw
from gatorpy.text.columns import table_width

if TYPE_CHECKING:
    from gatorpy.commands.top.screen import Screen

_PANELS = {"a": "all", "f": "functions", "t": "threads", "c": "cpus", "g": "cgroups"}
_HELP = "q quit  space pause  a all  f functions  t threads  c CPUs  up/down a thread"
_HELP_WITH_THREAD = "q quit  space pause  a f t c views  up/down pick  Enter functions  Esc all"
_LEAST_ROWS_FOR_HELP = 6
_PLAIN_ROWS = 40
_Cost = Callable[[], float | None]


def show_plainly(pictures: Iterator[Picture], view: View, cost_pct: _Cost) -> bool:
    """Returns whether the capture has ended, as does `show_on_screen`."""
    last = None
    try:
        for picture in pictures:
            terminal.show([""] if last else [])
            _print(last := picture, replace(view, own_pct=cost_pct()), _PLAIN_ROWS)
    finally:
        terminal.warn(last.warnings if last else ())
    return bool(last and last.is_last)


def show_on_screen(
    pictures: Iterator[Picture],
    view: View,
    pace_s: float | None,
    cost_pct: _Cost,
    on_panel: Callable[[str], None],
) -> bool:
    """Shows the pictures. With `pace_s` they are a replay, and each is shown for that long."""
    from gatorpy.commands.top.screen import open_screen

    with open_screen() as screen:
        if not screen:
            return show_plainly(pictures, view, cost_pct)
        top = _Top(screen, pictures, view, pace_s, cost_pct)
        try:
            top.run(on_panel)
        finally:
            screen.give_back()
            if last := top.picture:
                with suppress(OSError):  # the terminal has hung up
                    rows = screen.size[1] - 2 - 2 * len(last.warnings)
                    _print(replace(last, warnings=[]), top.view, max(rows, screen.size[1] // 2, 1))
                terminal.warn(last.warnings)
    return bool(last and last.is_last)


def _print(picture: Picture, view: View, rows: int) -> None:
    terminal.show(line.text for line in draw(picture, view, table_width() or 80, rows))


class _Top:
    """Another thread reads, so that keys work while a stream is silent."""

    def __init__(
        self,
        screen: Screen,
        pictures: Iterator[Picture],
        view: View,
        pace_s: float | None,
        cost_pct: _Cost,
    ) -> None:
        self.picture: Picture | None = None  # the one that is shown
        self.view = view
        self._screen, self._pictures, self._pace_s = screen, pictures, pace_s
        self._cost_pct = cost_pct
        self._newest: tuple[Picture, float | None] | None = None
        self._has_ended = False
        self._failure: BaseException | None = None
        self._unpaused = threading.Event()
        self._unpaused.set()

    def run(self, on_panel: Callable[[str], None]) -> None:
        """Runs until the pictures end, or the user quits."""
        threading.Thread(target=self._read, daemon=True).start()
        while True:
            has_ended = self._has_ended
            if self._unpaused.is_set() and self._newest:
                self.picture, own_pct = self._newest
                self.view = replace(self.view, own_pct=own_pct)
            if self._failure:
                raise self._failure
            if has_ended and self._unpaused.is_set():
                return
            self._screen.show(self._lines(*self._screen.size))
            for key in self._screen.await_keys():
                if key in ("q", "\x04"):
                    return
                self._press(key)
                on_panel(self.view.panel)

    def _read(self) -> None:
        try:
            for picture in self._pictures:
                if self._pace_s and self._newest:
                    time.sleep(self._pace_s)
                    self._unpaused.wait()
                self._newest = picture, self._cost_pct()
                self._screen.wake()
        except BaseException as failure:
            self._failure = failure
        self._has_ended = True
        self._screen.wake()

    def _press(self, key: str) -> None:
        view, panels = self.view, list(_PANELS.values())
        if key in (" ", "p"):
            (self._unpaused.clear if self._unpaused.is_set() else self._unpaused.set)()
        elif key in _PANELS:
            self.view = replace(view, panel=_PANELS[key])
        elif key == "tab":
            self.view = replace(view, panel=panels[(panels.index(view.panel) + 1) % len(panels)])
        elif key == "enter" and view.thread:
            self.view = replace(view, panel="functions")
        elif key == "escape":
            self.view = replace(view, thread=None)
        elif key in ("up", "k", "down", "j") and self.picture:
            threads = [None, *(row["thread"] for row in self.picture.threads())]
            place = threads.index(view.thread) if view.thread in threads else 0
            place += 1 if key in ("down", "j") else -1
            self.view = replace(view, thread=threads[max(0, min(place, len(threads) - 1))])

    def _lines(self, width: int, height: int) -> list[Line]:
        has_help = height >= _LEAST_ROWS_FOR_HELP
        lines = [Line(clip("Waiting for the first interval.", width))]
        if self.picture:
            status = "REPLAY" if self._pace_s else ""
            view = replace(self.view, status=status if self._unpaused.is_set() else "PAUSED")
            lines = draw(self.picture, view, width, height - has_help)
        lines += [Line("")] * (height - has_help - len(lines))
        help_text = clip(_HELP_WITH_THREAD if self.view.thread else _HELP, width)
        return lines + [Line(help_text)] * has_help
