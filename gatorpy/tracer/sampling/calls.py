"""Keeps each system call's result what it would be with no tracer.

To a call in progress, a request to stop looks like a signal: it can fail with EINTR, or return with
half of its bytes moved. So threads are *watched*: they stop at each call's entry and exit, and are
never interrupted in between. Three things can still leave a signal pending in a call:

- Our request meets the thread as it enters. A call that could be cut is then *diverted*: it fails
  harmlessly, for a bad first argument, and is made again.
- The thread gets a signal that it ignores, which the kernel drops only if there is no tracer.
- A thread that we attach to must be stopped once, to be watched.

After the last two, a call that failed is started again, and keeps its deadline. A transfer that was
cut is finished by further calls, and the program sees their total.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
from select import PIPE_BUF

from gatorpy.formats.kernel.register_sets import ARM, THUMB_CALL_INSTRUCTION, RegisterSet
from gatorpy.formats.kernel.traced_calls import CallKind
from gatorpy.formats.stream.ticks import NO_SYSCALL
from gatorpy.linux import processes, ptrace
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.executables import gains_privilege
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.linux.thread_files import Blocked, ProcStat
from gatorpy.tracer.sampling import transfers
from gatorpy.tracer.sampling.threads import SLEEPING, Call, Remainder, Tracee

_ERESTARTNOHAND = 514  # the kernel makes the call again, unless a handler runs
_CUT_SHORT = (-errno.EINTR, -512, -513, -_ERESTARTNOHAND, -516)
_LATENESS, _LEAST_LATENESS_NS = 0.01, 2_000_000  # how much a first stop may add to a timeout
_CALM_NS = 30_000_000
_RECENT_NS = 1_000_000_000  # within this, a process that ignores one signal is likely to get more
_LONGEST_PATH = 4096
_CLONE_UNTRACED = 0x800000
_TRACEME, _ATTACH, _SEIZE = 0, 16, 0x4206
_SIZED = ("read", "write", "pread64", "send", "sendto", "recv", "recvfrom")
_SOCKET_TIMEOUTS = {
    CallKind.READS: socket.SO_RCVTIMEO,
    CallKind.RECEIVES: socket.SO_RCVTIMEO,
    CallKind.WRITES: socket.SO_SNDTIMEO,
    CallKind.SENDS: socket.SO_SNDTIMEO,
}


class Stopped:
    """A thread's registers at its first stop, and the system call that it is leaving, if any."""

    __slots__ = ("layout", "pc", "sp", "syscall", "words")

    def __init__(self, tid: int, layout: RegisterSet, raw: bytes, memory: RemoteMemory) -> None:
        self.layout = layout
        self.words = words = layout.words.unpack(raw)
        self.pc: int = words[layout.pc]
        self.sp: int = words[layout.sp]
        self.syscall = _number(layout, words)
        if layout.abi.call_instruction:
            call = THUMB_CALL_INSTRUCTION if layout.is_thumb(words) else layout.abi.call_instruction
            try:
                code = memory.read(tid, self.pc - len(call), 2 * len(call))
            except PermissionError:
                code = b""
            # For a call that is to resume, the kernel has already stepped back.
            if not (code.startswith(call) or code.endswith(call)):
                self.syscall = NO_SYSCALL
            if not code.startswith(call):
                self.pc = 0


class Calls:
    def __init__(self) -> None:
        self.deadlines: dict[Tracee, int] = {}  # of waits that we must end, by an interrupt
        self.is_hurried = False  # a transfer that is cut now stays so
        self._memory = RemoteMemory()

    @staticmethod
    def of(layout: RegisterSet, words: tuple[int, ...], time_ns: int) -> Call:
        number = _number(layout, words)
        return Call(layout, words, number, layout.calls.get(number), time_ns)

    def enter(self, thread: Tracee, call: Call, was_interrupted: bool) -> None:
        thread.is_reentering = False
        if thread.restarted[0] == call.sp:
            call.deadline_ns, thread.restarted = thread.restarted[1], (0, 0)
            self.deadlines[thread] = call.deadline_ns
        if was_interrupted and call.known and transfers.can_be_cut(thread, call):
            # Seccomp filters kill for a call that is skipped, or replaced with another.
            first = call.layout.arguments[0]
            ptrace.write_registers(thread.tid, call.layout.with_word(call.words, first, -1))
            call.is_diverted = True
        call.is_interrupted = was_interrupted

    def leave(self, thread: Tracee, call: Call, words: tuple[int, ...]) -> bool:
        """Returns whether the call is over."""
        layout = call.layout
        result = layout.signed(words[layout.result])
        if call.deadline_ns:
            self.deadlines.pop(thread, None)
        if call.is_diverted:
            thread.restarted = (call.sp, call.deadline_ns) if call.deadline_ns else (0, 0)
            ptrace.write_registers(thread.tid, layout.calling(words, call.number, call.arguments))
            return False
        left = thread.remainders.get(call.sp) if thread.remainders else None
        if left and (left.number, left.arguments) == (call.number, call.arguments):
            return self._go_on(thread, call, left, result)
        if result in _CUT_SHORT:
            thread.is_reentering = result != -errno.EINTR
            self.true_call(thread, layout, call.number, call.sp)
        if result == -errno.EINTR:
            return self._restart(thread, call, words)
        if result <= 0 or not call.known:
            return True
        if call.known.name in _SIZED and result == call.words[layout.arguments[2]]:
            return True  # as nearly always
        left = transfers.remainder(thread, call, result, self._memory)
        if not (left and self._was_disturbed(thread, call)):
            return True
        left.final_words, thread.remainders[call.sp] = words, left
        ptrace.write_registers(thread.tid, layout.calling(words, left.number, left.arguments))
        return False

    def note_signal(self, thread: Tracee, number: int) -> bool:
        """Returns whether it is ignored."""
        if is_ignored := bool(thread.files.signals().ignored >> number - 1 & 1):
            thread.process.ignored_ns = now_ns()
        else:
            thread.restarted, thread.is_reentering = (0, 0), False
        return is_ignored

    def is_changed(self, thread: Tracee) -> bool:
        """Whether its registers are not the program's own."""
        return bool(thread.remainders or (thread.call and thread.call.is_diverted))

    def is_settled(self, thread: Tracee) -> bool:
        """Whether our exit would leave its calls alone."""
        can_enter = thread.is_watched and not (thread.call or thread.is_in_job_stop)
        return not (can_enter or self.is_changed(thread))

    def reason_to_part(self, thread: Tracee, call: Call) -> tuple[int, str] | None:
        """A thread whose being traced would change what the call does, and why."""
        assert call.known
        name, kind, place = call.known
        if kind is CallKind.TRACES:
            request, target = (word & 0xFFFFFFFF for word in call.arguments[:2])
            reason = "the workload traces it itself, as a debugger or LeakSanitizer does"
            if request & _CLONE_UNTRACED if name == "clone" else request == _TRACEME:
                return thread.tid, reason
            return (target, reason) if name == "ptrace" and request in (_ATTACH, _SEIZE) else None
        if kind is CallKind.EXECS and place is not None and os.geteuid():
            path = self._read(thread, call.arguments[place], _LONGEST_PATH).partition(b"\0")[0]
            if path and gains_privilege(thread.files.path_of(path)):
                reason = f"it ran {os.fsdecode(path)}, which would lose its privilege if traced"
                return thread.tid, reason
        return None

    def true_call(self, thread: Tracee, layout: RegisterSet, number: int, sp: int) -> int:
        """`number`, or for restart_syscall the call that it carries on, if we saw that."""
        if known := layout.calls.get(number):
            if known.kind is not CallKind.RESUMED:
                thread.last_wait = (sp, number)
            elif thread.last_wait[0] == sp:
                return thread.last_wait[1]
        return number

    def may_stop(
        self, thread: Tracee, layout: RegisterSet, blocked: Blocked, waited_ns: float
    ) -> bool:
        """Whether it is safe to stop an unwatched thread that has slept for at most `waited_ns`."""
        if not (known := layout.calls.get(blocked.syscall)):
            return False
        argument = 0 if known.argument is None else blocked.arguments[known.argument]
        if known.kind is CallKind.READS:
            # A device, even a terminal, can return early with what it has so far.
            kind = thread.files.descriptor(blocked.arguments[0] & 0xFFFFFFFF).partition(":")[0]
            return kind in ("pipe", "anon_inode", "socket")
        if known.kind is CallKind.RECEIVES:
            return not argument & socket.MSG_WAITALL
        if known.kind is CallKind.FAILS_MS:  # a negative time is no limit
            lateness_ns = max(_LATENESS * argument * 1e6, _LEAST_LATENESS_NS)
            return bool(argument >> 31 & 1) or waited_ns <= lateness_ns
        if known.kind is CallKind.FAILS:
            return not argument or waited_ns <= _LEAST_LATENESS_NS
        return known.kind in (CallKind.RESUMES, CallKind.RESUMED)

    def may_interrupt(self, thread: Tracee, layout: RegisterSet, stat: ProcStat) -> bool:
        """Whether it is safe to interrupt a running thread. Where a first stop hides a call's first
        argument, a transfer can't be finished. So there the thread must have kept out of the kernel
        for a while, or moved few bytes."""
        if thread.is_watched or _keeps_arguments(layout):
            return True
        now = (now_ns(), stat.kernel_ticks, *thread.files.transferred())
        thread.calm = thread.calm or now
        time_ns, ticks, size, calls = (a - b for a, b in zip(now, thread.calm, strict=True))
        if size > PIPE_BUF * calls or (ticks and not calls):
            thread.calm = now
            return False
        return time_ns >= _CALM_NS

    def first_stop(self, thread: Tracee, status: int, stopped: Stopped) -> None:
        """Handles the first stop of an unwatched thread: for us, for a signal or for job
        control."""
        layout, number, words = stopped.layout, stopped.syscall, list(stopped.words)
        signal_number = ptrace.signal_of(status)
        if number == NO_SYSCALL or ptrace.is_job_stop(status) or not stopped.pc:
            return
        self.true_call(thread, layout, number, stopped.sp)
        if signal_number and not self.note_signal(thread, signal_number):
            return
        if layout.abi.call_instruction:
            if (first := _first_argument(thread, stopped)) is None:
                return
            words[layout.result] = first
        call = self.of(layout, tuple(words), now_ns())
        call.is_interrupted = True
        is_failure = layout.signed(stopped.words[layout.result]) == -errno.EINTR
        if not (is_failure and layout.abi.call_instruction):
            self.leave(thread, call, stopped.words)
        elif call.known and call.known.kind is not CallKind.FINAL:  # the kernel is past deciding
            ptrace.write_registers(thread.tid, layout.calling(call.words, number, call.arguments))

    def _restart(self, thread: Tracee, call: Call, words: tuple[int, ...]) -> bool:
        is_final = call.number == NO_SYSCALL or (call.known and call.known.kind is CallKind.FINAL)
        if is_final or not self._was_disturbed(thread, call):
            return True
        layout, result = call.layout, -_ERESTARTNOHAND
        deadline_ns = call.deadline_ns or self._deadline_ns(thread, call)
        if deadline_ns and now_ns() >= deadline_ns:
            result = 0 if call.known and call.known.name.startswith("epoll") else -errno.EAGAIN
        else:
            thread.restarted = (call.sp, deadline_ns) if deadline_ns else (0, 0)
            thread.is_reentering = True
            ptrace.interrupt(thread.tid)  # so that the kernel is sure to look at that result
        ptrace.write_registers(thread.tid, layout.with_word(words, layout.result, result))
        return True

    def _deadline_ns(self, thread: Tracee, call: Call) -> int:
        """0 for none that we know."""
        if not call.known:
            return 0
        (name, kind, place), arguments, timeout_ns = call.known, call.arguments, 0
        argument = 0 if place is None else arguments[place]
        if kind is CallKind.FAILS_MS and not argument >> 31 & 1:
            timeout_ns = (argument & 0xFFFFFFFF) * 10**6
        elif kind is CallKind.FAILS and argument:
            is_narrow = call.layout.is_32_bit and not name.endswith(("time64", "pwait2"))
            timespec = struct.Struct("=ii" if is_narrow else "=qi")
            if len(data := self._read(thread, argument, timespec.size)) == timespec.size:
                seconds, nanoseconds = timespec.unpack(data)
                timeout_ns = seconds * 10**9 + nanoseconds
        elif kind in _SOCKET_TIMEOUTS and thread.files.protocol(fd := arguments[0] & 0xFFFFFFFF):
            timeout_ns = thread.files.socket_timeout_ns(fd, _SOCKET_TIMEOUTS[kind])
        return timeout_ns and call.entered_ns + timeout_ns

    def _go_on(self, thread: Tracee, call: Call, left: Remainder, result: int) -> bool:
        layout, is_whole = call.layout, result == left.arguments[left.size_at]
        has_more = transfers.advance(left, max(0, result))
        # A recvmmsg that was cut leaves its error on the socket, for the next call to return.
        call.is_interrupted |= left.unit_bytes > 1 and result in _CUT_SHORT
        was_cut = (result > 0 or result in _CUT_SHORT) and self._was_disturbed(thread, call)
        if has_more and (is_whole or was_cut) and not self.is_hurried:
            registers = layout.calling(left.final_words, left.number, left.arguments)
        else:
            del thread.remainders[call.sp]
            registers = layout.with_word(left.final_words, layout.result, left.done)
        ptrace.write_registers(thread.tid, registers)
        return call.sp not in thread.remainders

    def _was_disturbed(self, thread: Tracee, call: Call) -> bool:
        """Whether a signal was pending in the call, and none that it would have had untraced."""
        pending, ignored = thread.files.signals()
        if pending & ~ignored:
            return False
        if pending or call.is_interrupted:
            return True
        # A signal for the whole process can wake one thread, and be taken by another.
        tids = processes.thread_ids(thread.process.pid)
        if tids[1:] and thread.process.ignored_ns > call.entered_ns - _RECENT_NS:
            return True
        changes = filter(None, map(ptrace.next_change, tids))
        numbers = (ptrace.signal_of(status) for _, status in changes if status)
        return any(ignored >> number - 1 & 1 for number in numbers if number)

    def _read(self, thread: Tracee, address: int, size: int) -> bytes:
        try:
            return self._memory.read(thread.tid, address, size)
        except PermissionError:
            return b""


def _number(layout: RegisterSet, words: tuple[int, ...]) -> int:
    number = words[layout.syscall]
    return number if number < 1 << 15 else NO_SYSCALL


def _keeps_arguments(layout: RegisterSet) -> bool:
    """Elsewhere the result takes the first one's place, and the kernel's copy is out of reach."""
    return layout.abi is ARM or not layout.abi.call_instruction


def _first_argument(thread: Tracee, stopped: Stopped) -> int | None:
    """Returns a call's first argument, or None. EINTR does less harm than a wrong guess."""
    layout, words = stopped.layout, stopped.words
    if layout.abi is ARM:
        return int(words[layout.index["orig_r0"]])
    if thread.seen_wait:
        seen, slices = thread.seen_wait
        others = [words[place] for place in layout.arguments[1:]]
        is_alike = (seen.syscall, seen.pc, seen.sp) == (stopped.syscall, stopped.pc, stopped.sp)
        is_same = thread.pending and thread.pending[0].state == SLEEPING  # seen just now
        is_same = is_same or thread.files.schedstat().split()[2:] == [b"%d" % (slices + 1)]
        if is_alike and is_same and seen.arguments[1:] == others:
            return seen.arguments[0]
    known = layout.calls.get(stopped.syscall)
    return thread.files.only_epoll() if known and known.name.startswith("epoll") else None
