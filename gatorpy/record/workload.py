"""The launched command, driven through the helper process."""

from __future__ import annotations

import errno
import os
import pickle
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from gatorpy.errors import GatorpyError, LaunchError
from gatorpy.formats.ids import Pid, as_pid
from gatorpy.linux import processes
from gatorpy.linux.files import read_text
from gatorpy.linux.perf.rights import ptrace_refusal
from gatorpy.record.notices import Notices
from gatorpy.text.cpu_list import name_cpus
from gatorpy.tracer.command import NOT_FOUND, NOT_RUNNABLE, Command
from gatorpy.tracer.messages import (
    MAX_BYTES,
    Brake,
    Exited,
    Failed,
    Held,
    Message,
    Paused,
    Proceed,
    Spawn,
)


class Workload:
    """Call `spawn`, `reach_start` and `resume` in that order, then `wait`."""

    def __init__(self, command: Command, helper: socket.socket, notices: Notices) -> None:
        self.command = command
        self.pid = as_pid(0)
        self.exact_start = False
        self.privileged = False
        self.exit: Exited | None = None
        self.on_pause: Callable[[Paused], Awaitable[None]] | None = None
        self.orphaned = False  # it was ended before it could reap its children
        self._descendants: list[Pid] = []
        self._helper = helper
        self._notices = notices

    async def spawn(self) -> None:
        """Forks the workload's process, which waits before it calls exec."""
        held = await self._ask(Spawn())
        assert isinstance(held, Held)
        self.pid, self.privileged = as_pid(held.pid), held.privileged
        self.exact_start = not (held.privileged or held.ptrace_errno)
        if not self.exact_start:
            cause = (
                f"{self.command.argv[0]} is setuid or the like, and would lose that under ptrace"
                if held.privileged
                else ptrace_refusal(held.ptrace_errno).cause
            )
            self._notices.add(
                "inexact_start",
                f"the start is not exact, since counting began before exec: {cause}.",
            )

    async def reach_start(self) -> None:
        """Runs the workload to where counting begins: its exec or, without ptrace, just before
        that."""
        if self.exact_start:
            await self._ask(Proceed())

    async def resume(self, brake: Brake | None = None) -> None:
        if self.exact_start:
            self._helper.send(pickle.dumps(brake or Proceed()))
        else:
            await self._ask(Proceed())

    async def wait(self) -> Exited:
        """A braked command runs only while something waits here."""
        while not self.exit:
            message = await self._receive()
            if isinstance(message, Exited):
                self.exit = message
            elif isinstance(message, Paused):
                try:
                    if self.on_pause:
                        await self.on_pause(message)
                finally:
                    self._helper.send(pickle.dumps(Proceed()))
        return self.exit

    def survivors(self) -> list[Pid]:
        """What is left of its tree as it stood at the first call, though parents exit first. Empty
        if it had exited by then: what it chose to leave running is its own affair."""
        alive = [pid for pid in self._descendants if processes.process_of(pid)]
        roots = alive if self.exit else [self.pid, *alive]
        tree = processes.with_descendants(roots) if roots else []
        tree = [pid for pid in tree if pid == self.pid or processes.process_of(pid)]
        self._descendants = [pid for pid in tree if pid != self.pid]
        self.orphaned |= bool(self._descendants)
        return tree

    def signal(self, number: int, pids: list[Pid]) -> None:
        waiting, seen, listed = list(pids), set(pids), set(pids)
        for pid in waiting:
            # Listing them took a while, in which it may have forked. Newcomers' own children wait
            # for the next call, or a storm of forks would keep us here.
            late = set(_children(pid)) - seen if pid in listed else set()
            seen |= late
            waiting += late
            self._descendants += late
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
                os.kill(pid, signal.SIGCONT)  # a stopped process would never act on it

    async def _ask(self, request: Message) -> Message:
        self._helper.send(pickle.dumps(request))
        reply = await self._receive()
        if isinstance(reply, Failed):
            raise self._error(reply)
        return reply

    async def _receive(self) -> Message:
        await trio.lowlevel.wait_readable(self._helper)
        packet = self._helper.recv(MAX_BYTES)
        if not packet:
            raise GatorpyError("the helper process that runs the command was killed.")
        message: Message = pickle.loads(packet)
        return message

    def _error(self, failure: Failed) -> GatorpyError:
        name, reason = self.command.argv[0], os.strerror(failure.errno)
        if failure.step == "pin":
            return GatorpyError(
                f"can't pin {name} to {name_cpus(self.command.cpus or ())}.",
                "Choose CPUs that are online, and in this process's cpuset.",
            )
        if failure.step != "exec":
            doing = "switch user for" if failure.step == "user" else "fork"
            return GatorpyError(f"can't {doing} {name}: {reason}.")
        if failure.errno == errno.ENOENT and os.path.exists(self.command.path):
            return LaunchError(
                NOT_RUNNABLE,
                f"can't run {name}: its interpreter is missing.",
                "Check its #! line (and that it has Unix line ends), or its architecture.",
            )
        missing = failure.errno in (errno.ENOENT, errno.ENOTDIR)
        return LaunchError(NOT_FOUND if missing else NOT_RUNNABLE, f"can't run {name}: {reason}.")


def _children(pid: Pid) -> list[Pid]:
    """Returns the children of a process's first thread, if the kernel lists them."""
    path = f"/proc/{pid}/task/{pid}/children"
    return [as_pid(int(one)) for one in read_text(path).split()] if processes.proc_is_ours() else []
