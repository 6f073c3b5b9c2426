"""The workload's process between fork and exec, where it is given back the caller's state."""

from __future__ import annotations

import errno
import fcntl
import os
import pickle
import signal
from contextlib import suppress
from typing import NoReturn

from gatorpy.frozen import frozen
from gatorpy.linux.own_process import IGNORED_BY_PYTHON
from gatorpy.tracer.command import NOT_FOUND, Command, Output
from gatorpy.tracer.messages import Failed

_SHELL_DESCRIPTORS = range(3, 10)  # dash can redirect to no other


@frozen
class Inheritance:
    environment: dict[bytes, bytes]
    blocked: set[int | signal.Signals]
    ignored: frozenset[int]  # of those that Python or gatorpy has set otherwise


def become(command: Command, inheritance: Inheritance, gate: int, failures: int) -> NoReturn:
    """Waits for a byte on `gate`, then execs. A failure is written to `failures`."""
    step = "user"
    try:
        if command.marks:
            gate, failures = (_out_of_the_way(fd) for fd in (gate, failures))
        environment = inheritance.environment | _switch_user(command)
        step = "pin"
        if command.cpus:
            os.sched_setaffinity(0, command.cpus)
        step = "exec"
        _redirect(command.output)
        if command.marks:
            environment[b"GATORPY_MARK_FD"] = b"%d" % _hand_on(command.marks.theirs)
        _restore_signals(inheritance)
        if os.read(gate, 1):  # end of file: the run was called off
            _exec(command, environment)
    except OSError as failure:
        os.write(failures, pickle.dumps(Failed(step, failure.errno or errno.EINVAL)))
    finally:
        os._exit(NOT_FOUND)


def _out_of_the_way(fd: int) -> int:
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _SHELL_DESCRIPTORS.stop)


def _hand_on(fd: int) -> int:
    """Returns its number in the command: one that a shell can use, unless it inherits them all."""
    taken = set()
    for number in _SHELL_DESCRIPTORS:
        with suppress(OSError):
            taken |= {number} if os.get_inheritable(number) else set()
    fd = os.dup2(fd, min(set(_SHELL_DESCRIPTORS) - taken, default=fd))
    os.set_inheritable(fd, True)
    return fd


def _switch_user(command: Command) -> dict[bytes, bytes]:
    user = command.user
    if not user or user.pw_uid == os.geteuid():
        return {}
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    name = os.fsencode(user.pw_name)
    return {b"HOME": os.fsencode(user.pw_dir), b"USER": name, b"LOGNAME": name}


def _redirect(output: Output) -> None:
    if output is Output.TO_STDERR:
        os.dup2(2, 1)
    elif output is Output.DISCARDED:
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 1)
        os.dup2(null, 2)


def _restore_signals(inheritance: Inheritance) -> None:
    for number in (*IGNORED_BY_PYTHON, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN if number in inheritance.ignored else signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, inheritance.blocked)


def _exec(command: Command, environment: dict[bytes, bytes]) -> None:
    path, *argv = command.as_node or (command.path, *command.argv)
    try:
        os.execve(path, argv, environment)
    except OSError as failure:
        if failure.errno != errno.ENOEXEC:
            raise
        with open(command.path, "rb") as file:
            if b"\0" in file.read(256):
                raise
        # Text with no #! line is a shell script, to a shell and to execvp.
        os.execve("/bin/sh", ("/bin/sh", command.path, *command.argv[1:]), environment)
