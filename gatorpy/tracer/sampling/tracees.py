"""The threads that are traced, kept current through their births, execs and deaths."""

from __future__ import annotations

import errno
import os
import resource
import signal
from collections import Counter

from gatorpy.formats.stream import ticks
from gatorpy.linux import own_process, processes, ptrace, thread_files
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.executables import gains_privilege
from gatorpy.linux.thread_files import ThreadFiles, Times
from gatorpy.text.words import decode_name
from gatorpy.tracer.sampling.calls import Calls
from gatorpy.tracer.sampling.ledger import SampleWriter
from gatorpy.tracer.sampling.maps import Maps
from gatorpy.tracer.sampling.messages import CommandLine
from gatorpy.tracer.sampling.outbox import Outbox
from gatorpy.tracer.sampling.placement import Placement
from gatorpy.tracer.sampling.sampler import Sampler
from gatorpy.tracer.sampling.threads import Recorded, TracedProcess, Tracee

_SPARE_DESCRIPTORS = 16
_PARTING_NS = 1_000_000_000  # for how long a thread waits while others are detached


def seize_trees(
    roots: tuple[int, ...], only: frozenset[int]
) -> tuple[dict[int, int], dict[int, int]]:
    """Returns the process of each seized thread, and the errno of each refused process.

    A task that a seized one starts is seized by the kernel, but any other can start one unseen, so
    the search is repeated until it finds nothing new.
    """
    seized: dict[int, int] = {}
    refused: dict[int, int] = {}
    ours = (os.getpid(), os.getppid())  # descendants too, if the target is our own shell
    known = -1
    while known != len(seized):
        known = len(seized)
        for pid in processes.with_descendants(roots):
            tids = [] if pid in ours or pid in refused else processes.thread_ids(pid)
            for tid in (tid for tid in tids if tid not in seized and (not only or tid in only)):
                try:
                    ptrace.seize_for_life(tid)
                    seized[tid] = pid
                except OSError as failure:
                    if not _is_excused(tid):
                        refused[pid] = failure.errno or errno.EPERM
                        break
            if pid in refused and pid in roots:
                return seized, refused
    return seized, refused


def _is_excused(tid: int) -> bool:
    """Whether a failed attach is harmless: the thread has exited, or is already ours."""
    has_exited = processes.status_field(tid, "State")[:1] in "ZX"
    return has_exited or processes.status_field(tid, "TracerPid") == str(os.getpid())


class Tracees:
    def __init__(
        self,
        sampler: Sampler,
        calls: Calls,
        ledger: SampleWriter,
        outbox: Outbox,
        placement: Placement,
    ) -> None:
        self.threads: dict[int, Tracee] = {}
        self.signals: Counter[str] = Counter()
        self.launched: int | None = None
        self.ending: tuple[int, resource.struct_rusage] | None = None  # of `launched`
        self._sampler, self._calls = sampler, calls
        self._ledger = ledger
        self._outbox = outbox
        self._placement = placement
        self._processes: dict[int, TracedProcess] = {}
        self._unannounced: set[int] = set()  # met before their parent's stop reported them
        self._leaving: set[int] = set()  # past their exit stop
        spare = own_process.free_descriptors() - _SPARE_DESCRIPTORS
        self._most_open = spare // thread_files.DESCRIPTORS

    def add_running(self, pid: int, tid: int) -> Tracee:
        self._placement.place(tid)
        parent = "" if pid in self._processes else processes.status_field(pid, "PPid")
        return self._add(pid, tid, int(parent or 0))

    def add_launched(self, pid: int) -> None:
        """Adds the command, which is stopped at exec."""
        self.launched = pid
        thread = self.add_running(pid, pid)
        self._announce_exec(pid, now_ns(), thread.name)

    def _announce_exec(self, pid: int, time_ns: int, name: bytes) -> None:
        self._outbox.add_sideband(ticks.comm(pid, pid, time_ns, name, is_exec=True))
        self._outbox.post(CommandLine(time_ns + 1, pid, processes.arguments(pid)))

    def handle(self, tid: int, status: int | None) -> None:
        """A change that `ptrace.next_change` has found."""
        if status is None:
            self._bury(tid)
            return
        try:
            if status == ptrace.AT_CALL and (thread := self.threads.get(tid)):
                self._at_call(thread)
            else:
                self._at_event(tid, status)
        except ProcessLookupError:  # killed while it was stopped
            pass

    def _at_event(self, tid: int, status: int) -> None:
        event = status >> 16
        if event == ptrace.EVENT_EXEC:
            # The id may now be another thread's, and is refused until this stop is collected.
            os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | ptrace.ALL_TASKS)
            self._exec(tid, ptrace.event_message(tid))
        if tid not in self.threads and tid not in self._leaving:
            self._unannounced.add(tid)
            self._adopt(tid, None)
        if not (thread := self.threads.get(tid)):
            ptrace.carry_on(tid, status)
            return
        if event in ptrace.EVENTS_OF_BIRTH:
            self._announce(ptrace.event_message(tid), thread)
        elif event == ptrace.EVENT_EXIT:
            self._before_exit(thread)
        if thread.is_unwanted and not thread.call:
            self._detach(thread, status)
            return
        self._sampler.release(thread, status)
        if event == ptrace.EVENT_EXIT:
            self._leaving.add(tid)
            self._remove(thread)
        elif not event:
            self.signals[_signal_name(os.WSTOPSIG(status))] += 1

    def _at_call(self, thread: Tracee) -> None:
        if not thread.call:
            call = self._sampler.enter_call(thread)
            if call.known and (reason := self._calls.reason_to_part(thread, call)):
                self._part(thread, *reason)
                if thread.tid not in self.threads:
                    return
        elif self._sampler.leave_call(thread) and thread.is_unwanted:
            self._detach(thread, ptrace.AT_CALL)
            return
        self._sampler.resume(thread, ptrace.AT_CALL)

    def _part(self, caller: Tracee, tid: int, reason: str) -> None:
        """Detaches from that thread's process, before the caller's system call would fail."""
        if not (target := self.threads.get(tid)):
            return
        name, until_ns = decode_name(target.name), now_ns() + _PARTING_NS
        self._outbox.remark("let_go", f"{name} was not sampled to its end, since {reason}.")
        leaving = [t for t in self.threads.values() if t.process is target.process]
        for thread in leaving:
            thread.is_unwanted = True
            if thread is not caller:
                self._sampler.interrupt(thread)
        while now_ns() < until_ns and (
            others := [t for t in leaving if t is not caller and self.threads.get(t.tid) is t]
        ):
            for change in filter(None, (ptrace.next_change(thread.tid) for thread in others)):
                self.handle(*change)
            signal.sigtimedwait([signal.SIGCHLD], 0.001)
        if caller.is_unwanted and self.threads.get(caller.tid) is caller:
            self._detach(caller, ptrace.AT_CALL)

    def _detach(self, thread: Tracee, status: int) -> None:
        self._before_exit(thread)
        ptrace.detach(thread.tid, ptrace.signal_of(status))
        self._remove(thread)
        if thread.tid == thread.process.pid:
            self._processes.pop(thread.tid, None)

    def refresh_maps(self, time_ns: int | None = None) -> None:
        """Reads the maps of each process whose maps may have changed and, given the time, are
        due."""
        for process, thread in list(self._sampler.doubted.items()):
            if time_ns is None or process.maps.is_due(time_ns):
                self._send_maps(thread)

    def _send_maps(self, thread: Tracee) -> None:
        self._sampler.doubted.pop(thread.process, None)
        for mapping in thread.process.maps.refresh(thread.files):
            self._outbox.add_sideband(ticks.mmap(mapping))

    def _before_exit(self, thread: Tracee) -> None:
        """The last moment at which its maps can be read."""
        if thread.pending:
            thread.process.maps.note_sample(thread.pending[0].time_ns, 0, True)
        if thread.pending or self._sampler.doubted.get(thread.process) is thread:
            self._send_maps(thread)

    def _add(self, pid: int, tid: int, parent_pid: int) -> Tracee:
        files = ThreadFiles(pid, tid, keep_open=len(self.threads) < self._most_open)
        if pid not in self._processes:
            layout = self._sampler.layout_of(files)
            self._processes[pid] = TracedProcess(pid, parent_pid, Maps(pid), layout)
        stat, account = files.stat(), Recorded(now_ns(), Times(), 0)
        thread = Tracee(tid, self._processes[pid], files, stat.name if stat else b"", account)
        thread.cpu = stat.cpu if stat else None
        self.threads[tid] = thread
        return thread

    def _announce(self, tid: int, parent: Tracee) -> None:
        if tid in self._unannounced:
            self._unannounced.remove(tid)
        elif tid not in self.threads:
            self._adopt(tid, parent)

    def _adopt(self, tid: int, parent: Tracee | None) -> None:
        """A new task, which has not yet run."""
        if not (group := processes.status_field(tid, "Tgid")):
            return
        pid = int(group)
        if parent:
            parent_pid, parent_tid = parent.process.pid, parent.tid
        else:
            parent_pid = pid if pid != tid else int(processes.status_field(tid, "PPid") or 0)
            # Its parent is another's if it was cloned as a sibling, or is an orphan already.
            if parent_pid not in self._processes:
                parent_pid = next(iter(self._processes), parent_pid)
            parent_tid = parent_pid
        thread = self._add(pid, tid, parent_pid)
        self._ledger.start(thread)
        self._placement.inherit(tid, parent_tid)
        time_ns = thread.account.time_ns
        self._outbox.add_sideband(ticks.fork(pid, tid, time_ns, parent_pid, parent_tid))
        if not (named := self.threads.get(parent_tid)) or named.name != thread.name:
            self._outbox.add_sideband(ticks.comm(pid, tid, time_ns + 1, thread.name))

    def _exec(self, pid: int, former_tid: int) -> None:
        if former_tid != pid:  # it has taken its leader's id, and all other threads have gone
            self._placement.inherit(pid, former_tid)
            self._leaving.discard(pid)
            former = self.threads.get(former_tid)
            if leader := self.threads.get(pid):
                self._remove(leader, is_readable=False)
            if former:
                former.files.close()
                former.files = ThreadFiles(pid, pid, keep_open=False)
                self._remove(former)
            self._ledger.open(self._add(pid, pid, 0), now_ns())
        if not (thread := self.threads.get(pid)):
            return
        # A tick that found it inside exec gets the new program's first instruction.
        time_ns = thread.pending[0].time_ns - 2 if thread.pending else now_ns()
        process, stat = thread.process, thread.files.stat()
        process.maps, process.registers = Maps(pid), self._sampler.layout_of(thread.files)
        # Its first maps date from here, since a late tick can be dated before an earlier sample.
        process.maps.note_sample(time_ns + 2, 0, True)
        self._sampler.doubted[process] = thread
        thread.name, thread.place = stat.name if stat else thread.name, None
        process.first_sp = stat.first_sp if stat else 0
        process.ranges = thread.stack_range = None
        self._announce_exec(pid, time_ns, thread.name)
        if os.geteuid() and gains_privilege(b"/proc/%d/exe" % pid):
            self._outbox.remark(
                "privileged",
                f"{decode_name(thread.name)} is setuid or the like, and ran without that privilege"
                " because it was traced. Run with sudo.",
            )

    def _remove(self, thread: Tracee, is_readable: bool = True) -> None:
        process, time_ns = thread.process, now_ns()
        if self._sampler.doubted.get(process) is thread:
            self._send_maps(thread)
        if self._ledger.is_on:
            self._ledger.close(thread, time_ns, is_readable)
        record = ticks.leave(process.pid, thread.tid, time_ns + 1, process.parent_pid)
        self._outbox.add_sideband(record)
        self._sampler.forget(thread)
        self._placement.forget(thread.tid)
        thread.files.close()
        del self.threads[thread.tid]

    def _bury(self, tid: int) -> None:
        if thread := self.threads.get(tid):  # a fatal signal can skip the exit stop
            self._remove(thread)
        self._leaving.discard(tid)
        self._processes.pop(tid, None)
        _, status, usage = os.wait4(tid, ptrace.ALL_TASKS)
        if tid == self.launched:
            self.ending = (status, usage)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
