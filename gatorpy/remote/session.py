"""This end of a remote run: the capture and the workload's streams, signals, and its status."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgpack

from gatorpy.frozen import frozen
from gatorpy.remote.ssh import Disconnected, Ssh, write_all
from gatorpy.remote.wire import Down, Up
from gatorpy.text.words import format_size

_INPUT_BYTES = 1 << 16
_MOST_HELD_BYTES = 256 << 20  # of the capture, while a binary is on its way
_MOST_SIGNALS = 3
_BACKGROUND_S = 0.5


@frozen
class Request:
    typed: list[str]  # the arguments of `record`
    shown: str  # what to call the capture's place
    patience_s: float
    has_command: bool
    stdout: int  # where the workload's goes
    most_bytes: int | None
    takes_dumps: bool = False  # on SIGUSR2


class RemoteSession:
    def __init__(
        self, ssh: Ssh, request: Request, on_message: Callable[[RemoteSession], None]
    ) -> None:
        self.status: int | None = None  # minus the signal, if the recorder was killed
        self.capture_bytes = 0
        self.target = ssh.target
        self.was_told_to_sudo = False
        self._ssh, self._request, self._on_message = ssh, request, on_message
        self._outputs = {Up.STDOUT: request.stdout, Up.STDERR: 2}
        self._held: deque[bytes] = deque()
        self._held_bytes = 0
        self._input_taken = threading.Semaphore(0)
        self._signals = 0
        self._is_started = self._is_toggled = False

    @contextmanager
    def taking_signals(self) -> Iterator[None]:
        """Passes them to the recorder. With none running, they raise KeyboardInterrupt."""
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        numbers += [n for n in (signal.SIGHUP, signal.SIGQUIT) if not _is_ignored(n)]
        numbers += [signal.SIGUSR2] * self._request.takes_dumps
        handlers = {number: signal.signal(number, self._forward) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def start(self) -> None:
        request = self._request
        merged = False
        with suppress(OSError):
            merged = os.path.sameopenfile(request.stdout, 2)
        start = {
            "typed": [os.fsencode(word) for word in request.typed],
            "shown": os.fsencode(request.shown),
            "patience_s": request.patience_s,
            "merged": merged,
        }
        self._ssh.send(Down.START, msgpack.packb(start))
        self._is_started = True
        if self._is_toggled:
            self._ssh.send(Down.SIGNAL, b"SIGUSR1")
        self._ssh.patience_s = request.patience_s
        self._ssh.keep_alive()
        threading.Thread(target=self._carry_input, daemon=True).start()

    def capture(self) -> Iterator[bytes]:
        """Yields the capture's bytes until the recorder has ended."""
        while self._held or self.status is None:
            if self._held:
                self._held_bytes -= len(self._held[0])
                yield self._held.popleft()
            elif self._receive():
                raise self._ssh.garbled()

    def fetch(self, request: list[object]) -> Iterator[tuple[Up, bytes]]:
        """FILE and PART messages. `request` has the arguments of `lending.lend`."""
        self._ssh.send(Down.FETCH, msgpack.packb(request))
        while (message := self._receive()) != (Up.FETCHED, b""):
            if message:
                yield message

    def garbled(self) -> Disconnected:
        return self._ssh.garbled()

    def _receive(self) -> tuple[Up, bytes] | None:
        """Deals with one message, unless it is part of a fetch."""
        kind, payload = self._ssh.receive()
        self._on_message(self)
        if kind in (Up.FILE, Up.PART, Up.FETCHED):
            return kind, payload
        if kind is Up.CAPTURE:
            self._hold(payload)
        elif kind in (Up.STDOUT, Up.STDERR):
            self._show(kind, payload)
        elif kind is Up.INPUT_TAKEN:
            self._input_taken.release()
        elif kind is Up.ENDED and payload.removeprefix(b"-").isdigit() and len(payload) <= 3:
            self.status = min(int(payload), 255)
        elif kind is not Up.PING:
            raise self._ssh.garbled()
        return None

    def _hold(self, data: bytes) -> None:
        self._held.append(data)
        self._held_bytes += len(data)
        self.capture_bytes += len(data)
        if self._held_bytes > _MOST_HELD_BYTES:
            raise Disconnected(
                f"{format_size(_MOST_HELD_BYTES)} of the capture came while one binary did.",
                "Record to a file, so that binaries are fetched afterwards.",
            )
        if (most := self._request.most_bytes) and self.capture_bytes > most:
            raise Disconnected(f"{self.target} sent far more than --max-size allows.")

    def _show(self, kind: Up, data: bytes) -> None:
        self.was_told_to_sudo |= b"gatorpy: " in data and b"with sudo" in data
        try:
            if kind in self._outputs:
                write_all(self._outputs[kind], data)
        except OSError:  # as in `| head`: the workload is to find that out, as it would here
            del self._outputs[kind]
            self._ssh.send(Down.CLOSE, kind.value)

    def _forward(self, number: int, _: object) -> None:
        if number not in (signal.SIGUSR1, signal.SIGUSR2):
            self._signals += 1
            if not self._is_started or self.status is not None or self._signals > _MOST_SIGNALS:
                raise KeyboardInterrupt
        if self._is_started:
            self._ssh.send(Down.SIGNAL, signal.Signals(number).name.encode())
        elif number == signal.SIGUSR1:
            self._is_toggled = not self._is_toggled

    def _carry_input(self) -> None:
        """A command gets all of it. Without one, Enter on a terminal stops the run."""
        # Signals are for the main thread, and a read from the background is to fail, not stop us.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        has_command = self._request.has_command
        while sys.__stdin__ and (has_command or os.isatty(0)) and self.status is None:
            try:
                select.select([0], [], [])
                data = os.read(0, _INPUT_BYTES) if self.status is None else b""
            except BlockingIOError:
                continue
            except OSError:
                if not os.isatty(0):
                    break
                time.sleep(_BACKGROUND_S)
                continue
            if not data:
                break
            if has_command:
                self._ssh.send(Down.INPUT, data)
                self._input_taken.acquire()
            elif b"\n" in data or b"\r" in data:
                self._ssh.send(Down.SIGNAL, b"SIGINT")
                break
        self._ssh.send(Down.INPUT)


def _is_ignored(number: int) -> bool:
    return signal.getsignal(number) == signal.SIG_IGN
