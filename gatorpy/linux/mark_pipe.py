"""The pipe on which a workload names its phases, and when each piece was written to it."""

from __future__ import annotations

import fcntl
import os
import select
from collections.abc import Iterator
from contextlib import suppress

from gatorpy.frozen import frozen
from gatorpy.linux.clocks import now_ns

_CAPACITY = 1 << 20


@frozen
class MarkPipe:
    ours: int
    theirs: int


def open_mark_pipe() -> MarkPipe:
    ends = os.pipe()
    try:
        # So that /dev/fd/N can be opened under --user too. It can't be reached by any other path.
        os.fchmod(ends[0], 0o666)
        with suppress(OSError):
            fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, _CAPACITY)
        # As its own reader, and never waiting, the workload outlives us with no SIGPIPE or hang.
        return MarkPipe(_reopen(ends[0], os.O_RDONLY), _reopen(ends[0], os.O_RDWR))
    finally:
        for fd in ends:
            os.close(fd)


def pieces(pipe: MarkPipe, stop: int) -> Iterator[tuple[int, bytes]]:
    """Yields data with its time until `stop` is readable. It blocks, so give it a thread."""
    waiting = select.poll()
    for fd in (pipe.ours, stop):
        waiting.register(fd, select.POLLIN)
    with _RunQueue() as queue:
        while True:
            waited_ns, since_ns = queue.waited_ns(), now_ns()
            ready = dict(waiting.poll())
            # A pipe keeps no times. The write woke us, so take off what we then waited for a CPU.
            time_ns = max(since_ns, now_ns() - (queue.waited_ns() - waited_ns))
            with suppress(BlockingIOError):
                yield time_ns, os.read(pipe.ours, _CAPACITY)
            if stop in ready:
                return


def _reopen(fd: int, mode: int) -> int:
    opened = os.open(f"/proc/self/fd/{fd}", mode | os.O_NONBLOCK)
    if opened > 2:
        return opened
    try:  # a standard stream was closed
        return fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(opened)


class _RunQueue:
    """How long the thread that enters has waited for a CPU, or 0 if the kernel won't say."""

    def __enter__(self) -> _RunQueue:
        self._fd = -1
        with suppress(OSError):
            self._fd = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        return self

    def __exit__(self, *_: object) -> None:
        if self._fd >= 0:
            os.close(self._fd)

    def waited_ns(self) -> int:
        return int(os.pread(self._fd, 96, 0).split()[1]) if self._fd >= 0 else 0
