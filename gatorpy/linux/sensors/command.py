"""A meter's own program, kept apart from the workload and ended whenever gatorpy ends.

A warden process is its parent. The warden waits for our end of a socket to close, as it does even
after SIGKILL, and then ends every descendant. It is forked twice, so that it is no descendant of
ours: `-p $$` follows everything below the shell that started us.
"""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import termios
import time
import tty
from contextlib import suppress

from gatorpy.errors import GatorpyError
from gatorpy.linux import own_process, processes
from gatorpy.linux.sensors.bench import split_unit
from gatorpy.linux.syscalls import syscall

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 0.2  # to put its instrument back as it was
_PATIENCE_S = 2.0


class MeterCommand:
    def __init__(self, text: str) -> None:
        self.command, self.unit = split_unit("cmd", text)
        self.name = f"cmd:{self.command}"

    def start(self) -> int:
        """Call it before any thread is started. Returns the descriptor of its output."""
        try:
            ours, theirs = _output()
            self._lifeline, held = socket.socketpair()
            child = os.fork()
        except OSError as failure:
            raise GatorpyError(f"can't start the sensor {self.name}: {failure.strerror}.") from None
        if child == 0:
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                if os.fork() == 0:
                    _keep(self.command, theirs, held.fileno())
            finally:
                os._exit(0)
        os.close(theirs)
        held.close()
        with suppress(ChildProcessError):  # SIGCHLD is ignored
            os.waitpid(child, 0)
        return ours

    def stop(self) -> None:
        with self._lifeline as lifeline, suppress(OSError):
            lifeline.shutdown(socket.SHUT_WR)
            lifeline.settimeout(_PATIENCE_S)
            lifeline.recv(1)


def _output() -> tuple[int, int]:
    """A terminal, since most programs hold their lines back from a pipe until they fill a block."""
    try:
        ours, theirs = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(theirs)
    return ours, theirs


def _keep(command: str, output: int, lifeline: int) -> None:
    own_process.name_thread("meter-warden")
    os.setsid()  # out of reach of Ctrl-C, so that there is a last reading
    with suppress(OSError):  # if the warden itself is killed, the meter then gets SIGHUP
        fcntl.ioctl(output, termios.TIOCSCTTY, 0)
    with suppress(OSError):
        syscall("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    lifeline = fcntl.fcntl(lifeline, fcntl.F_DUPFD_CLOEXEC, 3)
    os.dup2(output, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(3, lifeline)
    os.closerange(lifeline + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        own_process.original_environment() or os.environb,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGTERM),
    )
    os.dup2(0, 1)  # so that its output ends when it does
    os.dup2(0, 2)
    waiting = select.poll()
    waiting.register(lifeline, select.POLLIN)
    waiting.poll()
    _end_descendants(signal.SIGTERM, _GRACE_S)
    for _ in range(10):  # they may be forking
        _end_descendants(signal.SIGKILL, _GRACE_S / 2)


def _end_descendants(number: int, wait_s: float) -> None:
    """Exits once there are none."""
    if processes.proc_is_ours():
        for pid in processes.with_descendants([os.getpid()])[1:]:
            with suppress(OSError):
                os.kill(pid, number)
    else:
        os.killpg(0, number)
    deadline = time.monotonic() + wait_s
    while (left_s := deadline - time.monotonic()) > 0:
        try:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                signal.sigtimedwait([signal.SIGCHLD], left_s)
        except ChildProcessError:
            os._exit(0)
