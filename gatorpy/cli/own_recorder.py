"""A `gatorpy record -o -` that runs as our child, for a live view of this machine."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

_LINES_KEPT, _LINE_BYTES = 200, 4096
_ENDING_S = 15  # it gives a command five seconds to end, and then kills it
_COST_READINGS = 5
_CPU_TIME = 2  # in the id of a process's clock: CPUCLOCK_SCHED
# Our own path, so that it is this very gatorpy, whatever the working folder holds.
_START = (
    "import sys; count = int(sys.argv.pop(1)); sys.path[:] = sys.argv[1:count + 1];"
    " del sys.argv[1:count + 1]; from gatorpy.cli.main import run; run()"
)


class OwnRecorder:
    """A recorder that runs as our child. Its standard error also carries the command's output,
    which is held until the screen is released."""

    def __init__(self, child: subprocess.Popen[bytes], holds_output: bool) -> None:
        assert child.stdout
        self.path = f"/dev/fd/{child.stdout.fileno()}"
        self._has_failed = False
        self._child = child
        self._holds_output = holds_output
        self._messages: deque[bytes] = deque(maxlen=_LINES_KEPT)
        self._output: deque[bytes] = deque(maxlen=_LINES_KEPT)
        self._dropped = 0
        self._costs: deque[tuple[float, float]] = deque(maxlen=_COST_READINGS + 1)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def cost_pct(self) -> float | None:
        """Returns the recent CPU use of both processes, as a share of one CPU."""
        with suppress(OSError):
            theirs_s = time.clock_gettime(~self._child.pid << 3 | _CPU_TIME)
            self._costs.append((time.monotonic(), time.process_time() + theirs_s))
        if len(self._costs) < 2:
            return None
        (start_s, before_s), (end_s, after_s) = self._costs[0], self._costs[-1]
        return 100 * (after_s - before_s) / (end_s - start_s)

    def await_end(self, expected: int = 0) -> int:
        """Once its stream has ended. Its own messages are shown only for another status."""
        status = self._child.wait()
        self._has_failed = status != expected
        return 128 - status if status < 0 else status

    def end(self) -> None:
        self._child.terminate()
        threading.Thread(target=self._discard_the_rest, daemon=True).start()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_ENDING_S)
        self._child.kill()
        self._child.wait()
        self._listener.join(0.5)  # whatever the command left running may hold the pipe open
        if self._dropped:
            _pass_on(b"gatorpy: only the end of the command's output was kept:\n")
        _pass_on(b"".join(self._output.copy()))
        _pass_on(b"".join(self._messages.copy()) * self._has_failed)

    def _discard_the_rest(self) -> None:
        """Reads the stream to its end, so that the recorder can finish writing."""
        assert self._child.stdout
        while os.read(self._child.stdout.fileno(), 1 << 16):
            pass

    def _listen(self) -> None:
        assert self._child.stderr
        is_message = False
        # Unbuffered, since Python can't exit while a thread holds a buffer's lock.
        for line in _lines(self._child.stderr.fileno()):
            is_message = line.startswith(b"gatorpy: ") or (is_message and line.startswith(b"  "))
            if is_message:
                self._messages.append(line)
            elif self._holds_output:
                self._dropped += len(self._output) == _LINES_KEPT
                self._output.append(line)
            else:
                _pass_on(line)


def own_command(*words: str) -> list[str]:
    path = [folder for folder in sys.path if folder]
    return [sys.executable, "-c", _START, str(len(path)), *path, *words]


@contextmanager
def own_recorder(words: Sequence[str], holds_output: bool) -> Iterator[OwnRecorder]:
    """Starts the recorder. If we are killed, it ends at its next write."""
    command = own_command("record", "-o", "-", *words)
    pipe = subprocess.PIPE
    # In a session of its own, neither it nor its command can take the keys or the screen.
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    recorder = OwnRecorder(child, holds_output)
    try:
        yield recorder
    finally:
        recorder.end()


def _lines(descriptor: int) -> Iterator[bytes]:
    rest = b""
    for piece in iter(partial(os.read, descriptor, 1 << 16), b""):
        *lines, rest = (rest + piece).split(b"\n")
        yield from (line + b"\n" for line in lines)
        if len(rest) > _LINE_BYTES:
            yield rest
            rest = b""
    if rest:
        yield rest + b"\n"


def _pass_on(data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]
