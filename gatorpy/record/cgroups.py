"""Follows each process's cgroup, and the time that each CPU quota takes.

A child starts in its parent's cgroup, and a container's runtime or systemd moves it before its
exec. So the cgroup is read at each exec, and now and then for a process that is moved as it runs.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.sideband import Comm, Fork, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import cgroups, processes
from gatorpy.linux.clocks import now_ns
from gatorpy.model.cgroups import lineage, matching_patterns
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.writer import Writer
from gatorpy.text.words import decode_name

_SWEEP_S = 0.001  # of each call of `sweep`


class Cgroups:
    def __init__(
        self,
        writer: Writer,
        table: ProcessTable,
        patterns: tuple[str, ...],
        do_soon: Callable[[int, Callable[[], None]], None],
    ) -> None:
        """Whoever is in a cgroup that `patterns` mean is in the workload. `do_soon` runs a job
        that may block, and holds back the flush that would pass its time."""
        self._writer, self._table, self._patterns, self._do_soon = writer, table, patterns, do_soon
        self._paths: dict[Pid, bytes] = {}  # least lately read first
        self._lock = threading.Lock()
        self._checked: set[bytes] = set()  # for a quota
        self.on_new_cgroup: Callable[[], None] = lambda: None
        if processes.proc_is_ours():
            table.on_fork.append(self._note_fork)
            table.on_end.append(self._note_end)

    def read(self, pid: Pid) -> bytes | None:
        """Call it from a thread that may block."""
        path = cgroups.cgroup_of(pid)
        with self._lock:
            self._paths.pop(pid, None)
            self._paths |= {pid: path} if path else {}
        if path and path not in self._checked:
            self.on_new_cgroup()
        is_asked = path and matching_patterns(decode_name(path), self._patterns)
        if is_asked and not self._table.is_in_workload(pid):
            self._table.add_workload(pid, processes.thread_ids(pid))
        return path

    def sweep(self) -> None:
        """Looks again at as many processes as is cheap."""
        until_s = time.thread_time() + _SWEEP_S
        for pid in self._paths.copy():
            self._write_change(pid, now_ns())
            if time.thread_time() > until_s:
                return

    def with_quota(self) -> list[bytes]:
        self._checked = known = set(self._paths.copy().values())
        paths = {one for path in known for one in lineage(decode_name(path))}
        return sorted(filter(cgroups.has_quota, map(str.encode, paths)))

    def _note_fork(self, fork: Fork) -> None:
        with self._lock:
            self._paths[fork.pid] = self._paths.get(fork.parent_pid, b"")

    def _note_end(self, record: SideBand) -> None:
        if isinstance(record, Comm):
            self._do_soon(record.time_ns, partial(self._write_change, record.pid, record.time_ns))
        else:
            with self._lock:
                self._paths.pop(record.pid, None)

    def _write_change(self, pid: Pid, time_ns: int) -> None:
        known = self._paths.get(pid)
        # Under cgroups of version 1, a process that is exiting is shown in the root.
        if (path := self.read(pid)) not in (known, None) and (path != b"/" or not known):
            self._writer.put(Kind.CGROUP, {"time_ns": time_ns, "pid": pid, "path": path})
