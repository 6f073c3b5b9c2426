"""ptrace requests. Each must come from the one thread that seized the task."""

from gatorpy.linux.syscalls import syscall

EVENT_EXEC = 4
EVENT_STOP = 128
_CONT = 7
_DETACH = 17
_SEIZE = 0x4206
_LISTEN = 0x4208
_TRACE_EXEC = 1 << EVENT_EXEC


def seize_until_exec(pid: int) -> None:
    """Unlike an attach, this sends no SIGSTOP, so a dead tracer never leaves the task stopped."""
    syscall("ptrace", _SEIZE, pid, 0, _TRACE_EXEC)


def resume(pid: int, signal: int = 0) -> None:
    syscall("ptrace", _CONT, pid, 0, signal)


def stay_stopped(pid: int) -> None:
    """Leaves a task in its job-control stop, to be woken by SIGCONT as if it were untraced."""
    syscall("ptrace", _LISTEN, pid, 0, 0)


def detach(pid: int) -> None:
    syscall("ptrace", _DETACH, pid, 0, 0)
