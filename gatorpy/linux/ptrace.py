"""ptrace requests. Each must come from the one thread that seized the task."""

import ctypes
import os
import signal
import struct
from collections.abc import Callable
from functools import cache

from gatorpy.linux.syscalls import prepared, syscall

ALL_TASKS = 0x40000000  # __WALL, for waiting
EVENTS_OF_BIRTH = (1, 2, 3)  # fork, vfork and clone
EVENT_EXEC = 4
EVENT_EXIT = 6
EVENT_STOP = 128
INTERRUPTED = EVENT_STOP << 16 | signal.SIGTRAP << 8 | 0x7F  # a wait status
AT_CALL = (signal.SIGTRAP | 0x80) << 8 | 0x7F  # another, at a system call's entry or exit
_CONT = 7
_SYSCALL = 24
_DETACH = 17
_SETOPTIONS = 0x4200
_GETEVENTMSG = 0x4201
_GETSIGINFO = 0x4202
_GETREGSET = 0x4204
_SETREGSET = 0x4205
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_LISTEN = 0x4208
_TRACE_EXEC = 1 << EVENT_EXEC
_TRACE_CHILDREN = sum(1 << event for event in EVENTS_OF_BIRTH)
_TRACE_LIFE = _TRACE_EXEC | _TRACE_CHILDREN | 1 << EVENT_EXIT | 1  # and TRACESYSGOOD
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_NT_PRSTATUS = 1

_registers = ctypes.create_string_buffer(512)
_vector = (ctypes.c_size_t * 2)(ctypes.addressof(_registers), 0)


def seize_until_exec(pid: int) -> None:
    """Unlike an attach, this sends no SIGSTOP, so a dead tracer never leaves the task stopped."""
    syscall("ptrace", _SEIZE, pid, 0, _TRACE_EXEC)


def follow_children(pid: int) -> None:
    syscall("ptrace", _SETOPTIONS, pid, 0, _TRACE_EXEC | _TRACE_CHILDREN)


def seize_for_life(tid: int) -> None:
    """Attaches to a thread, and follows its children, execs and exit. It is not stopped or
    woken."""
    syscall("ptrace", _SEIZE, tid, 0, _TRACE_LIFE)


def follow_for_life(pid: int) -> None:
    syscall("ptrace", _SETOPTIONS, pid, 0, _TRACE_LIFE)


def interrupt(tid: int) -> None:
    """Asks a thread to stop before it next runs in user space. Any earlier stop stands in."""
    _request()(_INTERRUPT, tid, 0, 0)


def resume(pid: int) -> None:
    """Swallows the signal, if one stopped it."""
    _request()(_CONT, pid, 0, 0)


def is_job_stop(status: int) -> bool:
    return status >> 16 == EVENT_STOP and os.WSTOPSIG(status) in _STOP_SIGNALS


def signal_of(status: int) -> int:
    """The one that a stopped task is about to take, or 0."""
    return 0 if status >> 16 or status == AT_CALL else os.WSTOPSIG(status)


def carry_on(pid: int, status: int, stops_at_calls: bool = False) -> None:
    """Lets a stopped task do what it would untraced: take its signal, or stay in a job-control
    stop until SIGCONT."""
    if is_job_stop(status):
        _request()(_LISTEN, pid, 0, 0)
    else:
        _request()(_SYSCALL if stops_at_calls else _CONT, pid, 0, signal_of(status))


def next_change(tid: int | None = None) -> tuple[int, int | None] | None:
    """A task that has stopped, with its wait status, or has died, with None. Never blocks.

    The change is left in place. Collecting a stop would make the kernel forget its signal, which
    would then be lost if we died before passing it on.
    """
    options = os.WEXITED | os.WNOHANG | os.WNOWAIT | ALL_TASKS
    try:
        found = os.waitid(os.P_PID if tid else os.P_ALL, tid or 0, options)
    except ChildProcessError:
        return None
    if not found:
        return None
    return found.si_pid, found.si_status << 8 | 0x7F if found.si_code == os.CLD_TRAPPED else None


def read_registers(tid: int) -> bytes:
    """The general ones, in the layout of the task's own ABI, which their size tells."""
    _vector[1] = len(_registers)
    _request()(_GETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(_vector))
    return _registers[: _vector[1]]  # type: ignore[return-value]


def write_registers(tid: int, registers: bytes) -> None:
    _registers.raw, _vector[1] = registers, len(registers)
    _request()(_SETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(_vector))


def detach(pid: int, signal_number: int = 0) -> None:
    syscall("ptrace", _DETACH, pid, 0, signal_number)


def event_message(pid: int) -> int:
    return _fetch(_GETEVENTMSG, pid, "L")


def signal_code(pid: int) -> int:
    """`si_code` of the signal that stopped it, which says where that came from."""
    return _fetch(_GETSIGINFO, pid, "8xi")


def _fetch(request: int, pid: int, layout: str) -> int:
    answer = ctypes.create_string_buffer(128)
    syscall("ptrace", request, pid, 0, answer)
    return int(struct.unpack_from(layout, answer.raw)[0])


@cache
def _request() -> Callable[[int, int, int, int], int]:
    return prepared("ptrace", 4)
