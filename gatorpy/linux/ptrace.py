"""ptrace requests. Each must come from the one thread that seized the task."""

import ctypes
import os
import signal
import struct

from gatorpy.linux.syscalls import syscall

EVENT_EXEC = 4
_EVENT_STOP = 128
_CONT = 7
_DETACH = 17
_SETOPTIONS = 0x4200
_GETEVENTMSG = 0x4201
_GETSIGINFO = 0x4202
_SEIZE = 0x4206
_LISTEN = 0x4208
_TRACE_EXEC = 1 << EVENT_EXEC
_TRACE_CHILDREN = 1 << 1 | 1 << 2 | 1 << 3  # fork, vfork and clone
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def seize_until_exec(pid: int) -> None:
    """Unlike an attach, this sends no SIGSTOP, so a dead tracer never leaves the task stopped."""
    syscall("ptrace", _SEIZE, pid, 0, _TRACE_EXEC)


def follow_children(pid: int) -> None:
    syscall("ptrace", _SETOPTIONS, pid, 0, _TRACE_EXEC | _TRACE_CHILDREN)


def resume(pid: int) -> None:
    """Swallows the signal, if one stopped it."""
    syscall("ptrace", _CONT, pid, 0, 0)


def carry_on(pid: int, status: int) -> None:
    """Lets a stopped task do what it would untraced: take its signal, or stay in a job-control
    stop until SIGCONT."""
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == _EVENT_STOP and number in _STOP_SIGNALS:
        syscall("ptrace", _LISTEN, pid, 0, 0)
    else:
        syscall("ptrace", _CONT, pid, 0, 0 if event else number)


def detach(pid: int) -> None:
    syscall("ptrace", _DETACH, pid, 0, 0)


def event_message(pid: int) -> int:
    return _fetch(_GETEVENTMSG, pid, "L")


def signal_code(pid: int) -> int:
    """`si_code` of the signal that stopped it, which says where that came from."""
    return _fetch(_GETSIGINFO, pid, "8xi")


def _fetch(request: int, pid: int, layout: str) -> int:
    answer = ctypes.create_string_buffer(128)
    syscall("ptrace", request, pid, 0, answer)
    return int(struct.unpack_from(layout, answer.raw)[0])
