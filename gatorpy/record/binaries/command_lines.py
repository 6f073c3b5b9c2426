"""Writes the command line of each of the workload's programs, and never another process's."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.sideband import Comm, Mapping, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import processes
from gatorpy.linux.clocks import now_ns
from gatorpy.record.binaries.files import Files
from gatorpy.record.runtimes import node
from gatorpy.record.writer import Writer

_TRIES, _REST_S = 4, 0.0002
_SOON_NS = 100_000_000  # no pid is used again so soon


def write_command(writer: Writer, time_ns: int, pid: int, argv: list[bytes]) -> bool:
    if argv:
        writer.put(Kind.COMMAND, {"time_ns": time_ns, "pid": pid, "argv": node.as_typed(argv)})
    return bool(argv)


class CommandLines:
    def __init__(self, writer: Writer, files: Files, is_in_workload: Callable[[Pid], bool]) -> None:
        self._writer, self._files, self._is_in_workload = writer, files, is_in_workload
        self._has_proc = processes.proc_is_ours()
        self._unread: set[Pid] = set()

    def write(self, pid: Pid) -> bool:
        """Call it from a thread that may block. Returns whether there was one."""
        if not (self._has_proc and self._is_in_workload(pid)):
            return False
        return write_command(self._writer, now_ns(), pid, processes.arguments(pid))

    def note_end(self, record: SideBand) -> None:
        self._unread.discard(record.pid)
        if isinstance(record, Comm) and self._is_in_workload(record.pid):
            self._unread.add(record.pid)
            self._files.do_soon(record.time_ns, partial(self._read, record, _TRIES))

    def note_mappings(self, mappings: list[Mapping]) -> None:
        for last in {one.pid: one for one in mappings if one.pid in self._unread}.values():
            self._files.do_soon(last.time_ns, partial(self._read, last, 1))

    def _read(self, record: SideBand, tries: int) -> None:
        """An exec is announced a moment before the new program has its arguments."""
        late_ns = now_ns() - record.time_ns
        if late_ns > _SOON_NS and (processes.age_ns(record.pid) or 0) < late_ns:
            return
        for left in reversed(range(tries)):
            if record.pid not in self._unread or self.write(record.pid):
                self._unread.discard(record.pid)
                return
            time.sleep(_REST_S * bool(left))
