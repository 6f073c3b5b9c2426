"""One run of the user's own ssh, and the messages that pass through it."""

from __future__ import annotations

import logging
import os
import queue
import select
import shlex
import signal
import subprocess
import termios
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.remote import wire
from gatorpy.remote.wire import Down, Up
from gatorpy.text.words import decode_name

_READ_BYTES = 1 << 16
_MOST_NOISE_BYTES = 16 << 20
_CLOSING_S = 15  # the agent may have a stubborn workload to end
_SSH_FAILED = 255


class Disconnected(GatorpyError):
    """The connection is of no more use."""


class Dropped(Disconnected):
    """The connection was lost through no fault of the board's, so another may work."""


class Ssh(AbstractContextManager["Ssh"]):
    """The login shell is asked only to run `sh`, which means the same in every shell."""

    def __init__(self, target: str, command: str, options: Sequence[str] = ()) -> None:
        self.target = target
        self.mark = os.urandom(16).hex()
        self.patience_s: float | None = None  # none while ssh may be asking for a password
        self.on_error_text: Callable[[bytes], bytes] = bytes  # gives what is to be shown
        self._decoder = wire.UpDecoder(self.mark.encode())
        self._inbox: deque[tuple[Up, bytes]] = deque()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._ping_s: float | None = None
        self._last_said = b""
        self._is_heard = False
        self._terminal = _terminal_modes()
        argv = [*_words(command), *options, "-T", "-o", "RemoteCommand=none"]
        argv += ["--", target, "exec sh"]
        logging.info("running %s", shlex.join(argv))
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, preexec_fn=_shield
            )
        except OSError as failure:
            raise GatorpyError(
                f"can't run {argv[0]}: {failure.strerror}.",
                "Install OpenSSH's client, or name another with --ssh.",
            ) from None
        assert self._process.stdout and self._process.stderr
        self._output, self._errors = self._process.stdout, self._process.stderr
        threading.Thread(target=self._write_all, daemon=True).start()

    def __exit__(self, kind: object, failure: object, _: object) -> None:
        self._outbox.put(None)
        self._output.close()
        try:
            if self._is_heard and not isinstance(failure, Disconnected | KeyboardInterrupt):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_CLOSING_S)
        finally:
            self._process.kill()
            self._process.wait()
            self._errors.close()
            if not self._is_heard:  # killed at its prompt, ssh leaves echo off
                _terminal_modes(self._terminal)

    @property
    def has_command_ended(self) -> bool:
        """Whether the remote command ended by itself, and not because ssh failed."""
        return self._process.returncode in range(_SSH_FAILED)

    @property
    def last_said(self) -> str:
        """The last line on standard error, or else how ssh ended."""
        line = self._last_said.strip().rpartition(b"\n")[2]
        return decode_name(line).rstrip(".") or self._describe_end()

    def write(self, data: bytes) -> None:
        """Never blocks, and is safe in a signal handler."""
        self._outbox.put(data)

    def send(self, kind: Down, payload: bytes = b"") -> None:
        self.write(wire.down(kind, payload))

    def keep_alive(self) -> None:
        self._ping_s = wire.PING_S
        self.send(Down.PING)

    def receive(self) -> tuple[Up, bytes]:
        deadline_s = self._deadline_s()
        while not self._inbox:
            pipes = [pipe for pipe in (self._output, self._errors) if not pipe.closed]
            wait_s = deadline_s and max(0, deadline_s - time.monotonic())
            ready = select.select(pipes, [], [], wait_s)[0]
            if self._errors in ready and self._relay_errors():
                deadline_s = self._deadline_s()  # a password may have been typed meanwhile
            if self._output in ready:
                self._take(self._output.read(_READ_BYTES))
            if not self._inbox and deadline_s and time.monotonic() >= deadline_s:
                raise Dropped(
                    f"lost {self.target}: it has been silent for {self.patience_s:g} s.",
                    "If it is only slow, raise --remote-timeout.",
                )
        self._is_heard = True
        return self._inbox.popleft()

    def garbled(self) -> Disconnected:
        return Disconnected(f"{self.target} sent something that gatorpy never would.")

    def _deadline_s(self) -> float | None:
        return self.patience_s and time.monotonic() + self.patience_s

    def _take(self, data: bytes) -> None:
        if not data:
            raise self._ending()
        try:
            self._inbox += self._decoder.feed(data)
        except ValueError:
            raise self.garbled() from None
        if not self._is_heard and self._decoder.noise_bytes > _MOST_NOISE_BYTES:
            raise Disconnected(
                f"the login to {self.target} prints without end.", "Check its rc files."
            )

    def _relay_errors(self) -> bool:
        """Whether any of it was for us."""
        if not (text := self._errors.read(_READ_BYTES)):
            self._errors.close()
        shown = self.on_error_text(text)
        self._last_said = (self._last_said + shown)[-400:]
        with suppress(OSError):
            write_all(2, shown)
        return shown != text

    def _ending(self) -> Disconnected:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        # Not to its end: a shared connection's master keeps the pipe open.
        for _ in range(16):
            if not self._errors.closed and select.select([self._errors], [], [], 0)[0]:
                self._relay_errors()
        if self._is_heard:
            return Dropped(f"lost {self.target}: {self._describe_end()}.")
        trial = f"Check that this works: ssh {shlex.quote(self.target)} sh -c true"
        doing = "run sh on" if self.has_command_ended else "connect to"
        return Disconnected(f"can't {doing} {self.target}: {self.last_said}.", trial)

    def _describe_end(self) -> str:
        if (status := self._process.returncode) is None:
            return "the connection has closed"
        return "ssh was killed" if status < 0 else f"ssh ended with status {status}"

    def _write_all(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while True:
                try:
                    data = self._outbox.get(timeout=self._ping_s)
                except queue.Empty:
                    data = wire.down(Down.PING)
                if data is None:
                    return
                write_all(pipe.fileno(), data)


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _words(command: str) -> list[str]:
    try:
        return [os.path.expanduser(word) for word in shlex.split(command)] or ["ssh"]
    except ValueError as failure:
        raise UsageError(f"can't read the ssh command {command!r}: {failure}.") from None


def _shield() -> None:
    """Ctrl-C goes to ssh too, which must stay in the foreground to ask for passwords. Ignoring it
    is not enough: on a shared connection, ssh sets a handler regardless."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGQUIT])


def _terminal_modes(restored: int | None = None) -> int | None:
    """The terminal's local modes, if it is ours to change."""
    with suppress(OSError, termios.error), open("/dev/tty", "rb", 0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            modes = termios.tcgetattr(terminal)
            if restored not in (None, modes[3]):
                modes[3] = restored
                termios.tcsetattr(terminal, termios.TCSAFLUSH, modes)
            return int(modes[3])
    return None
