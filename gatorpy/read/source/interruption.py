"""Lets Ctrl-C end the reading of a stream, so that a command can give its result so far."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gatorpy.frozen import mutable

_is_wanted = False


@mutable
class Interruption:
    at_s: float | None = None  # by `time.monotonic`


def end_streams_at_ctrl_c() -> None:
    """Makes Ctrl-C end the stream, not the command. `gatorpy.open` keeps its KeyboardInterrupt."""
    global _is_wanted
    _is_wanted = True


@contextmanager
def catching() -> Iterator[Interruption | None]:
    """Catches only the first, so a second ends the program as usual."""
    usual = signal.default_int_handler
    is_main = threading.current_thread() is threading.main_thread()
    if not (_is_wanted and is_main and signal.getsignal(signal.SIGINT) is usual):
        yield None
        return
    interruption = Interruption()

    def note(*_: object) -> None:
        interruption.at_s = time.monotonic()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, note)
    try:
        yield interruption
    finally:
        signal.signal(signal.SIGINT, usual)
