"""The conversation with the helper process while it samples, turned into frames."""

from __future__ import annotations

import pickle
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.ids import as_pid
from gatorpy.formats.kernel import sideband
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.perf.rights import attach_refusal, ptrace_refusal
from gatorpy.record.binaries.command_lines import write_command
from gatorpy.record.notices import Notices
from gatorpy.record.options import Cut, Reason
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.workload import Workload
from gatorpy.record.writer import Writer
from gatorpy.tracer.command import Command
from gatorpy.tracer.messages import MAX_BYTES, Exited, Held, Message, Spawn
from gatorpy.tracer.sampling import messages
from gatorpy.tracer.sampling.messages import Finished, Plan, Records

_ROOM_POLL_S = 0.02


class SampledCommand(Workload):
    """A launched command whose exit is heard of by the `HelperLink`."""

    def __init__(self, command: Command, helper: socket.socket, notices: Notices) -> None:
        super().__init__(command, helper, notices)
        self._has_exited = trio.Event()

    async def spawn(self) -> None:
        held = await self._ask(Spawn(must_trace=True))
        assert isinstance(held, Held)
        if held.ptrace_errno:
            refusal = ptrace_refusal(held.ptrace_errno)
            raise GatorpyError(f"can't use ptrace: {refusal.cause}.", refusal.fix)
        self.pid, self.exact_start = as_pid(held.pid), True

    def note_exit(self, exited: Exited) -> None:
        self.exit = exited
        self._has_exited.set()

    async def wait(self) -> Exited:
        await self._has_exited.wait()
        assert self.exit
        return self.exit


class HelperLink:
    """A `control.Switchable`."""

    def __init__(
        self, helper: socket.socket, writer: Writer, table: ProcessTable, notices: Notices
    ) -> None:
        self.on_stacks: Callable[[bytes], None] = lambda _: None
        self.samples = 0
        self.finished: Finished | None = None
        self.is_closed = trio.Event()  # the helper has gone, and so has detached from every thread
        self._helper = helper
        self._writer = writer
        self._table = table
        self._notices = notices
        self._is_on = self._has_begun = False
        self._on_cut: deque[Callable[[Cut], None]] = deque()
        self._counted_ns = 0
        self._on_since_ns: int | None = None

    @property
    def counted_s(self) -> float:
        so_far_ns = now_ns() - self._on_since_ns if self._on_since_ns else 0
        return (self._counted_ns + so_far_ns) / 1e9

    async def attach(self, pids: tuple[int, ...], tids: frozenset[int]) -> None:
        self._send(messages.Attach(pids, tids))
        attached = await self._receive()
        if not isinstance(attached, messages.Attached):
            raise GatorpyError("the helper process was killed while it was attaching.")
        for pid, code in sorted(attached.refused.items(), key=lambda item: item[0] not in pids):
            refusal = attach_refusal(pid, code)
            if pid in pids:
                raise GatorpyError(f"can't attach to process {pid}: {refusal.cause}.", refusal.fix)
            text = f"the descendant {pid} is left out: {refusal.cause}. {refusal.fix}"
            self._notices.add("not_attached", text)

    def begin(self, plan: Plan) -> None:
        self._send(replace(plan, is_on=self._is_on))
        self._has_begun = True

    def enable(self) -> None:
        self._switch(True)

    def disable(self) -> None:
        self._switch(False)

    def insist(self) -> bool:
        return False  # the helper sees every fork, so none can miss a switch

    def cut(self, pass_on: Callable[[Cut], None]) -> None:
        self._on_cut.append(pass_on)
        self._send(messages.Restate())

    def finish(self) -> None:
        self._send(messages.Finish())

    async def run(
        self,
        command: SampledCommand | None,
        settled_ns: Callable[[], int | None],
        stop: Callable[[Reason], None],
    ) -> None:
        """`settled_ns` gives the time up to which all context is written, or None for none yet."""
        while message := await self._receive():
            if isinstance(message, Records):
                self._write(message, settled_ns)
            elif isinstance(message, messages.Switched):
                self._note_switch(message.time_ns, message.is_on)
            elif isinstance(message, messages.Restating):
                self._on_cut.popleft()(Cut(message.time_ns, message.time_ns))
            elif isinstance(message, messages.CommandLine):
                write_command(self._writer, message.time_ns, message.pid, message.argv)
            elif isinstance(message, messages.Remark):
                self._notices.add(message.code, message.text)
            elif isinstance(message, messages.SampleLimitReached):
                stop(Reason.MAX_SAMPLES)
            elif isinstance(message, Exited) and command:
                command.note_exit(message)
            elif isinstance(message, Finished):
                self.finished = message
            await self._wait_for_room()
        self.is_closed.set()
        if not (self.finished or (command and command.exit)):
            stop(Reason.FAILURE)

    async def _wait_for_room(self) -> None:
        """Meanwhile the helper skips ticks. Once it is off, it has little more to say."""
        while self._is_on and self._writer.room <= 0:
            text = "the output is too slow, so ticks may be missed. Lower -F, or write elsewhere."
            self._notices.add("slow_output", text)
            await trio.sleep(_ROOM_POLL_S)

    def _switch(self, is_on: bool) -> None:
        self._is_on = is_on
        if self._has_begun:
            self._send(messages.Switch(is_on))

    def _note_switch(self, time_ns: int, is_on: bool) -> None:
        self._counted_ns += time_ns - (self._on_since_ns or time_ns)
        self._on_since_ns = time_ns if is_on else None
        self._writer.put(Kind.COUNTING, {"time_ns": time_ns, "on": is_on})

    def _write(self, batch: Records, settled_ns: Callable[[], int | None]) -> None:
        self.samples = batch.total_samples
        if batch.sideband:
            self._writer.put(Kind.DATA, {"cpu": None, "ring": "sideband", "data": batch.sideband})
            self._table.apply(list(sideband.decode_all(batch.sideband)))
        for cpu, data in batch.samples.items():
            self._writer.put(Kind.DATA, {"cpu": cpu, "ring": "data", "data": data})
            self.on_stacks(data)
        if batch.settled_ns and (context_ns := settled_ns()):
            flushed_ns = min(batch.settled_ns, context_ns)
            self._writer.put(Kind.FLUSH, {"time_ns": flushed_ns})
            self._table.forget_dead(flushed_ns)

    def _send(self, message: Message) -> None:
        with suppress(ConnectionError):  # it exits with the command, and `run` will find that out
            self._helper.send(pickle.dumps(message))

    async def _receive(self) -> Message | None:
        while True:
            await trio.lowlevel.wait_readable(self._helper)
            # If it exits with a request unread, we hear of that once, before its last packets.
            with suppress(ConnectionResetError):
                packet = self._helper.recv(MAX_BYTES)
                return pickle.loads(packet) if packet else None
