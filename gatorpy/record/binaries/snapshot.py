"""Reads what gives addresses their names: /proc, the kernel's symbols, and each executable.

All of it can block, so it runs on threads beside the drain.
"""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import kernel_code, own_process, processes, vdso
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.perf.rights import kallsyms_refusal
from gatorpy.linux.syscalls import release_free_memory
from gatorpy.record.binaries.caching import BinaryCache
from gatorpy.record.binaries.command_lines import CommandLines
from gatorpy.record.binaries.files import Files
from gatorpy.record.binaries.kallsyms import Kallsyms
from gatorpy.record.cgroups import Cgroups
from gatorpy.record.notices import Notices
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.runtimes.jit_maps import JitMaps
from gatorpy.record.runtimes.python_stacks import PythonStacks
from gatorpy.record.writer import THREAD_LIMITS, Writer

_LONGEST_HOLD_NS = 5_000_000_000  # a hung file system must not make readers buffer for ever
_PATIENCE_S = 60


class Snapshot:
    def __init__(
        self,
        writer: Writer,
        table: ProcessTable,
        notices: Notices,
        kernel: bool,
        cgroups: tuple[str, ...] = (),
        pass_s: float | None = None,
    ) -> None:
        self.kallsyms = Kallsyms()
        self._writer = writer
        self._table = table
        self._notices = notices
        self._kernel = kernel
        self._roots: list[Pid] | None = None
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._waiting_ns: deque[int] = deque()  # the time that each unfinished job speaks of
        self.binary_cache = BinaryCache()
        self.files = Files(writer, self.binary_cache, self._is_in_workload)
        self._commands = CommandLines(writer, self.files, self._is_in_workload)
        self.cgroups = Cgroups(writer, table, cgroups, self.files.do_soon)
        self.jit = JitMaps(writer, pass_s)
        self.python = PythonStacks(writer, pass_s)
        self._shapes: dict[int, tuple[bytes, ...]] = {}  # of each process, as last written
        self._refresh_is_due = self._running_is_due = False
        self._taken = False
        self.taken = trio.Event()  # follows `_taken`, on the loop's thread
        self._loop = trio.lowlevel.current_trio_token()
        self._closing = False
        self._done = trio.Event()
        table.on_mappings = self._note_mappings
        table.on_fork += [self.jit.note_fork, partial(self.files.in_turn, self.python.note_fork)]
        table.on_end += [self.jit.note_end, partial(self.files.in_turn, self.python.note_end)]

    def follow_execs(self) -> None:
        """For an engine that does not write command lines itself."""
        self._table.on_end.append(self._commands.note_end)

    def settled_ns(self) -> int | None:
        """The time up to which every name has been written."""
        if not self._taken:
            return None
        own_ns = min(self._waiting_ns.copy(), default=now_ns())
        settled_ns = min(own_ns, *(one.settled_ns() for one in (self.files, self.jit, self.python)))
        return max(settled_ns, now_ns() - _LONGEST_HOLD_NS)

    def note_running_threads(self) -> None:
        began_ns = now_ns()
        may_ask = self._taken and not own_process.in_pid_namespace()
        if may_ask and (own := processes.only_running_thread()):  # which spares the scan
            self._put_running(began_ns, [own] * (self._roots is None), self._roots is None)
        elif not self._running_is_due:  # or a machine that keeps losing records piles these up
            self._running_is_due = True
            self._queue(began_ns, self._write_running)

    def refresh(self, since_ns: int) -> None:
        """A CPU ran for a moment before its events were open, so look for what changed unseen."""
        if not self._refresh_is_due:  # one that has not begun will see this too
            self._refresh_is_due = True
            self._queue(since_ns, partial(self._write_changes, since_ns))

    async def run(self, roots: list[Pid] | None) -> None:
        """`roots` limits it to those processes and their descendants."""
        self._roots = roots
        if not processes.proc_is_ours():
            self._notices.add(
                "foreign_proc",
                "/proc belongs to another pid namespace, so processes that were already running"
                " have no names. Mount this namespace's own, as `unshare --mount-proc` does.",
            )
        if self._kernel and (refusal := kallsyms_refusal()):
            self._kernel = False
            text = f"kernel functions are shown as [kernel]: {refusal.cause}. {refusal.fix}"
            self._notices.add("no_kallsyms", text)
        try:
            await trio.to_thread.run_sync(
                self._work, thread_name="gatorpy-snap", abandon_on_cancel=True
            )
        except RuntimeError as failure:  # as when no thread can be started
            self._taken = True
            self.taken.set()
            self._notices.add("no_snapshot", f"names will be missing: {failure}. {THREAD_LIMITS}")
        self._done.set()

    async def caught_up(self) -> None:
        """Waits for the jobs that are queued now."""
        if self._waiting_ns:
            done = trio.Event()
            self._queue(now_ns(), partial(self._set_soon, done))
            await done.wait()

    async def close(self) -> None:
        self._jobs.put(None)
        with trio.move_on_after(_PATIENCE_S):
            await self._done.wait()
        self.binary_cache.tell(self._notices)
        self.jit.tell(self._notices)
        self.python.tell(self._notices)

    def _queue(self, time_ns: int, job: Callable[[], None]) -> None:
        self._waiting_ns.append(time_ns)
        self._jobs.put(job)

    def _set_soon(self, event: trio.Event) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(event.set)

    def _note_mappings(self, mappings: list[Mapping]) -> None:
        self._commands.note_mappings(mappings)
        self.files.write_soon(mappings)
        self.jit.note_mappings(mappings)

    def _is_in_workload(self, pid: Pid) -> bool:
        return self._roots is not None or self._table.is_in_workload(pid)

    def _work(self) -> None:
        self.files.start()
        # Newest first, since those are the likeliest to exit before we reach them.
        for pid in reversed(self._pids()):
            self._write_process(pid)
            self._do_queued(wait=False)
        if self._kernel:
            for body in self.kallsyms.take():
                self._writer.put(Kind.KALLSYMS, body)
                self._do_queued(wait=False)
            self._writer.put(
                Kind.MODULES,
                {"modules": kernel_code.read_modules(), "extents": kernel_code.program_extents()},
            )
            self._writer.call(release_free_memory)  # they lay among what the imports keep
        self._writer.put(Kind.VDSO, {"data": vdso.read_own()})
        self._writer.put(Kind.SNAPSHOT_END, {"time_ns": now_ns()})
        self._taken = True
        self._set_soon(self.taken)
        self._do_queued(wait=True)
        self.jit.finish()
        self.files.finish()
        self.python.finish()
        self.binary_cache.finish()

    def _do_queued(self, wait: bool) -> None:
        # Without `wait`, one job only, so that a fork storm can't starve the snapshot.
        while not self._closing and (wait or not self._jobs.empty()):
            job = self._jobs.get()
            if job is None:
                self._closing = True
                return
            job()
            self._waiting_ns.popleft()
            if not wait:
                return

    def _pids(self) -> list[Pid]:
        if self._roots is None or not processes.proc_is_ours():
            return processes.all_pids()
        return processes.with_descendants(self._roots)

    def _write_changes(self, since_ns: int) -> None:
        self._refresh_is_due = False
        # The workload's come first, since a slow board takes seconds over the rest.
        for pid in self._table.workload_processes():
            self._write_if_changed(pid, since_ns)
        pids = processes.with_descendants([0])[1:]  # parents first
        self._shapes = {pid: self._shapes[pid] for pid in pids if pid in self._shapes}
        for pid in pids:
            self._write_if_changed(pid, since_ns)

    def _write_if_changed(self, pid: Pid, since_ns: int) -> None:
        process = processes.read_process(pid)
        if not process or process.shape != self._shapes.get(pid):
            self._write_process(pid, since_ns=since_ns)

    def _write_process(self, pid: Pid, **extra: int) -> None:
        began_ns = now_ns()
        threads = processes.read_threads(pid)
        mappings = processes.read_maps(pid, began_ns)
        if not threads:
            return
        self._shapes[pid] = threads[0].shape
        self._table.add(pid, (thread.tid for thread in threads if thread.state not in "ZX"))
        cgroup = self.cgroups.read(pid)  # which can show that it is the workload's
        self.files.write(mappings)
        self.jit.note_mappings(mappings)
        body = {
            "time_ns": began_ns,
            "end_ns": now_ns(),
            "pid": pid,
            "parent_pid": threads[0].parent_pid,
            "cgroup": cgroup,
            "threads": [(thread.tid, thread.name) for thread in threads],
            "maps": [(m.start, m.end, m.offset, m.inode, m.path) for m in mappings],
        }
        self._writer.put(Kind.PROCESS, body | extra)
        self._commands.write(pid)

    def _write_running(self) -> None:
        """A thread that never leaves its CPU appears in no switch."""
        self._running_is_due = False
        began_ns, pids = now_ns(), self._pids()
        threads = [thread for pid in pids for thread in processes.read_running(pid)]
        sees_all = self._roots is None and 1 in pids and not own_process.in_pid_namespace()
        self._put_running(began_ns, threads, sees_all)

    def _put_running(
        self, began_ns: int, threads: list[processes.ThreadInfo], sees_all: bool
    ) -> None:
        body = {
            "time_ns": began_ns,
            "end_ns": now_ns(),
            "threads": [(thread.cpu, thread.tid) for thread in threads if thread.state == "R"],
            "complete": sees_all,
        }
        self._writer.put(Kind.RUNNING, body)
