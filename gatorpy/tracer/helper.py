"""The helper process: the workload's parent, and its tracer up to exec or for life.

ptrace ties a tracee to one thread, and its stops can only be waited for by blocking, so it gets a
process of its own. That is forked before the recorder starts a thread or changes its priority,
limits or signal handlers, and so the workload inherits none of those changes.
"""

from __future__ import annotations

import os
import pickle
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from gatorpy.linux import own_process, ptrace
from gatorpy.linux.executables import gains_privilege
from gatorpy.tracer import child
from gatorpy.tracer.brake import Brakes
from gatorpy.tracer.command import Command
from gatorpy.tracer.messages import (
    MAX_BYTES,
    Brake,
    Executed,
    Exited,
    Failed,
    Held,
    Message,
    Proceed,
    Spawn,
    Usage,
)

_Waited = tuple[int, resource.struct_rusage]  # a wait status, and what it had used by then


@contextmanager
def start_helper(command: Command | None) -> Iterator[socket.socket]:
    """Yields the recorder's end of the conversation that `record.workload` holds."""
    _fill_closed_streams()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    recorder = os.getpid()
    # Signals sent to the whole process group are for the recorder and the workload to handle.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ignored = own_process.ignored_by_caller()
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN:
        ignored |= {signal.SIGCHLD}
    pid = os.fork()
    if pid == 0:
        try:
            ours.close()
            own_process.name_thread("gatorpy-tracer")
            own_process.die_with_parent(recorder)
            environment = own_process.original_environment() or dict(os.environb)
            inheritance = child.Inheritance(environment, blocked, ignored)
            with suppress(EOFError, ConnectionError):  # the recorder has gone
                _serve(theirs, command, inheritance)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _fill_closed_streams() -> None:
    """Opens any closed standard stream, or our descriptors would take its number. They close again
    at exec."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _serve(
    recorder: socket.socket, command: Command | None, inheritance: child.Inheritance
) -> None:
    while packet := recorder.recv(MAX_BYTES):
        request = pickle.loads(packet)
        if not isinstance(request, Spawn):
            _sample_running(recorder, request.pids, request.tids)
        assert command
        _run_once(recorder, command, inheritance, request.must_trace)


def _sample_running(
    recorder: socket.socket, pids: tuple[int, ...], tids: frozenset[int]
) -> NoReturn:
    from gatorpy.tracer.sampling.messages import Attached
    from gatorpy.tracer.sampling.session import Session
    from gatorpy.tracer.sampling.tracees import seize_trees

    seized, refused = seize_trees(pids, tids)
    recorder.send(pickle.dumps(Attached(refused)))
    Session(recorder, pickle.loads(recorder.recv(MAX_BYTES))).run_attached(seized)


def _run_once(
    recorder: socket.socket, command: Command, inheritance: child.Inheritance, must_trace: bool
) -> None:
    def send(message: Message) -> None:
        recorder.send(pickle.dumps(message))

    def ask(message: Message) -> object:
        send(message)
        return pickle.loads(recorder.recv(MAX_BYTES))  # EOFError if the recorder has gone

    gate_out, gate_in = os.pipe()
    failures_out, failures_in = os.pipe()
    try:
        pid = os.fork()
    except OSError as error:
        return send(Failed("fork", error.errno or 0))
    if pid == 0:
        os.close(gate_in)
        child.become(command, inheritance, gate_out, failures_in)
    os.close(failures_in)
    held = _seize(pid, command, must_trace)
    traced = not (held.privileged or held.ptrace_errno)
    ask(held)
    os.write(gate_in, b"g")
    at_exec = _run_to_exec(pid) if traced else None
    ending = at_exec if at_exec and not os.WIFSTOPPED(at_exec[0]) else None
    failure = os.read(failures_out, MAX_BYTES)  # closed by a successful exec
    for fd in (gate_in, gate_out, failures_out):
        os.close(fd)
    if failure:
        if not ending:
            os.waitpid(pid, 0)
        return send(pickle.loads(failure))
    if not traced:
        send(Executed())
    elif isinstance(answer := ask(Executed()), Brake) and not ending:
        with Brakes(answer, ask) as brakes:
            ending = brakes.follow(pid)
    elif not (isinstance(answer, Proceed) or ending):
        from gatorpy.tracer.sampling.messages import Plan
        from gatorpy.tracer.sampling.session import Session

        assert isinstance(answer, Plan)
        Session(recorder, answer).run_launched(pid, lambda waited: _exited(waited, at_exec))
    else:
        with suppress(ProcessLookupError):  # killed while it was stopped
            ptrace.detach(pid)
    return send(_exited(ending or os.wait4(pid, 0)[1:], at_exec))


def _seize(pid: int, command: Command, must_trace: bool) -> Held:
    if not must_trace and gains_privilege(os.fsencode(command.path)):
        return Held(pid, privileged=True, ptrace_errno=0)
    try:
        ptrace.seize_until_exec(pid)
    except OSError as failure:
        return Held(pid, privileged=False, ptrace_errno=failure.errno or 1)
    return Held(pid, privileged=False, ptrace_errno=0)


def _run_to_exec(pid: int) -> _Waited:
    """Returns with the task stopped at exec, or dead if it never got there."""
    while True:
        _, status, usage = os.wait4(pid, 0)
        if not os.WIFSTOPPED(status) or status >> 16 == ptrace.EVENT_EXEC:
            return status, usage
        with suppress(ProcessLookupError):
            ptrace.carry_on(pid, status)


def _exited(ending: _Waited, at_exec: _Waited | None) -> Exited:
    status, used = ending
    # Until exec it was a copy of this process, and the kernel's figures include that.
    before = at_exec[1] if at_exec else resource.getrusage(resource.RUSAGE_SELF)
    peak_kib = used.ru_maxrss if used.ru_maxrss > before.ru_maxrss else None
    if at_exec:
        used = resource.struct_rusage([max(0, a - b) for a, b in zip(used, before, strict=True)])
    usage = Usage(
        *(used.ru_utime, used.ru_stime, peak_kib, used.ru_minflt, used.ru_majflt),
        *(used.ru_nvcsw, used.ru_nivcsw, used.ru_inblock, used.ru_oublock),
    )
    if os.WIFSIGNALED(status):
        return Exited(128 + os.WTERMSIG(status), os.WTERMSIG(status), usage)
    return Exited(os.WEXITSTATUS(status), None, usage)
