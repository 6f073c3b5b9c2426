"""Keeps a stop from cutting a thread's wait short.

A stop wakes a blocked thread as a signal would. Most calls then resume by themselves, but some fail
with EINTR and some return with half their work done. A thread that is seen in one of those is read
without a stop. One that enters it just as we interrupt, or is woken by a signal that it ignores
(which only a traced thread is), has its registers set so that it makes the call again.
"""

from __future__ import annotations

import errno
import os
import socket

from gatorpy.formats.register_sets import ARM, THUMB_CALL_INSTRUCTION, RegisterSet
from gatorpy.formats.ticks import NO_SYSCALL
from gatorpy.formats.waiting_calls import Wait, WaitingCall, waiting_calls
from gatorpy.linux import ptrace, thread_files
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.thread_files import Blocked
from gatorpy.tracer.sampling.threads import SLEEPING, Thread

_ERESTARTNOHAND = 514
_CUT_SHORT = (-errno.EINTR, -512, -513, -_ERESTARTNOHAND, -516)
_LATENESS = 0.01  # of its timeout: how much longer a wait may get for the sake of a whole stack
_MOST_RESTARTS = 8  # of one wait. Each starts its timeout anew, which must not go on for ever
_REMEMBERED_SIGNALS = 64


class Stopped:
    """A stopped thread's registers, and the system call that it is leaving, if any."""

    __slots__ = ("is_cut_short", "layout", "pc", "raw", "sp", "syscall", "words")

    def __init__(self, tid: int, layout: RegisterSet, raw: bytes, memory: RemoteMemory) -> None:
        self.layout, self.raw = layout, raw
        self.words = words = layout.words.unpack(raw)
        self.pc: int = words[layout.pc]
        self.sp: int = words[layout.sp]
        self.syscall = layout.signed(words[layout.syscall])
        self.is_cut_short = layout.signed(words[layout.result]) in _CUT_SHORT
        if not 0 <= self.syscall < 1 << 15:
            self.syscall = NO_SYSCALL
        elif layout.abi.call_instruction:
            call = self.call_instruction
            try:
                code = memory.read(tid, self.pc - len(call), 2 * len(call))
            except PermissionError:
                code = b""
            # For a call that is to resume, the kernel has already stepped back.
            self.is_cut_short |= code.endswith(call)
            if not (code.startswith(call) or code.endswith(call)):
                self.syscall = NO_SYSCALL

    @property
    def call_instruction(self) -> bytes:
        is_thumb = self.layout.is_thumb(self.words)
        return THUMB_CALL_INSTRUCTION if is_thumb else self.layout.abi.call_instruction


class Restarts:
    def __init__(self, layouts: list[RegisterSet]) -> None:
        self._calls = {layout: waiting_calls(layout.abi.name) for layout in layouts}

    def call(self, layout: RegisterSet, number: int) -> WaitingCall | None:
        return self._calls[layout].get(number)

    def true_call(self, thread: Thread, layout: RegisterSet, number: int, sp: int) -> int:
        """`number`, or for restart_syscall the call that it carries on, if we saw that."""
        if call := self.call(layout, number):
            if call.wait is not Wait.RESUMED:
                thread.last_wait = (sp, number)
            elif thread.last_wait[0] == sp:
                return thread.last_wait[1]
        return number

    def may_stop(
        self, thread: Thread, layout: RegisterSet, blocked: Blocked, waited_ns: float
    ) -> bool:
        """For a thread that has been asleep for at most `waited_ns`."""
        call = self.call(layout, blocked.syscall)
        if call and call.name in ("write", "writev"):
            thread.waits.finished_writes = thread.files.finished_writes()
        if not call or call.wait is Wait.UNSAFE:
            return False
        argument = 0 if call.argument is None else blocked.arguments[call.argument]
        # Whether a socket has a timeout shows only in the EINTR, which must then be undone.
        is_socket_safe = _keeps_arguments(layout) and not thread.waits.has_socket_timeout
        if call.wait is Wait.READS:
            # A device, even a terminal, can return early with what it has so far.
            kind = thread.files.descriptor(blocked.arguments[0] & 0xFFFFFFFF).partition(":")[0]
            return is_socket_safe if kind == "socket" else kind in ("pipe", "anon_inode")
        if call.wait is Wait.RECEIVES:
            return is_socket_safe and not argument & socket.MSG_WAITALL
        if call.wait in (Wait.RESUMES, Wait.RESUMED):
            return True
        if call.wait is Wait.FAILS_MS:  # a negative time is no limit
            return bool(argument >> 31 & 1) or waited_ns <= _LATENESS * argument * 1e6
        return not argument

    def is_still_writing(self, thread: Thread) -> bool:
        """A long write wakes whenever there is room. A stop just then would cut it short."""
        waits = thread.waits
        if waits.finished_writes and waits.finished_writes != thread.files.finished_writes():
            waits.finished_writes = b""
        return bool(waits.finished_writes)

    def mend(self, thread: Thread, status: int, stopped: Stopped) -> None:
        """At a stop of ours, or one for a signal or for job control."""
        layout, waits, number = stopped.layout, thread.waits, os.WSTOPSIG(status)
        call = self.call(layout, stopped.syscall)
        if not (call and stopped.is_cut_short):
            return
        self.true_call(thread, layout, stopped.syscall, stopped.sp)
        is_signal = not status >> 16 and not thread_files.ignores(thread.tid, number)
        if is_signal or ptrace.is_job_stop(status):
            # The program is owed this EINTR, though we may meet it again as it is continued or,
            # except on x86, as its handler returns. There it looks like a new one.
            if len(waits.signalled_at) >= _REMEMBERED_SIGNALS:
                waits.signalled_at.clear()
            if layout.abi.call_instruction or ptrace.is_job_stop(status):
                waits.signalled_at.add(stopped.sp)
            if waits.undo and waits.undo[0] == stopped.raw:
                ptrace.write_registers(thread.tid, waits.undo[1])
        elif layout.signed(stopped.words[layout.result]) == -errno.EINTR:
            waits.has_socket_timeout |= call.wait in (Wait.READS, Wait.RECEIVES)
            waits.restarts += not status >> 16
            if waits.restarts > _MOST_RESTARTS:
                waits.restarts = 0
            elif stopped.sp not in waits.signalled_at and (again := _again(thread, call, stopped)):
                ptrace.write_registers(thread.tid, again)
                waits.undo = (again, stopped.raw)


def _keeps_arguments(layout: RegisterSet) -> bool:
    """Elsewhere the result takes the first one's place, and the kernel's copy is out of reach."""
    return layout.abi is ARM or not layout.abi.call_instruction


def _again(thread: Thread, call: WaitingCall, stopped: Stopped) -> bytes | None:
    """The registers with which a call that has failed is made again."""
    layout, words = stopped.layout, list(stopped.words)
    if not layout.abi.call_instruction:  # x86 looks at the result after the stop
        words[layout.result] = (1 << 8 * layout.abi.word_bytes) - _ERESTARTNOHAND
    elif (first := _first_argument(thread, call, stopped)) is not None:
        words[layout.result] = first
        words[layout.pc] -= len(stopped.call_instruction)
    else:
        return None
    return layout.words.pack(*words)


def _first_argument(thread: Thread, call: WaitingCall, stopped: Stopped) -> int | None:
    """None rather than a guess: EINTR does less harm than a wait on the wrong descriptor."""
    layout, words = stopped.layout, stopped.words
    if layout.abi is ARM:
        return int(words[layout.index["orig_r0"]])
    if thread.waits.seen and call.wait in (Wait.FAILS, Wait.FAILS_MS):
        seen, slices = thread.waits.seen
        others = list(words[layout.result + 1 : layout.result + 6])
        is_alike = (seen.syscall, seen.pc, seen.sp) == (stopped.syscall, stopped.pc, stopped.sp)
        is_same = thread.pending and thread.pending[0].state == SLEEPING  # seen just now
        is_same = is_same or thread.files.schedstat().split()[2:] == [b"%d" % (slices + 1)]
        if is_alike and is_same and seen.arguments[1:] == others:
            return seen.arguments[0]
    return thread.files.only_epoll() if call.name.startswith("epoll") else None
