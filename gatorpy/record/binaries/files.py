"""Writes which file lies behind each map, and offers it to the binary cache.

A brief program, or its container, is soon gone. So this has a thread that waits for nothing else.
"""

from __future__ import annotations

import queue
import re
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.sideband import Mapping, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import own_process, vdso
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.executables import ExecutableFinder, FoundFile, Identity
from gatorpy.record.binaries.caching import BinaryCache
from gatorpy.record.writer import Writer

REMEMBERED_FILES = 1 << 12  # each checkpoint holds as many, and repeats them in every capture
_MOST_UNOFFERED = 4096
_Record = TypeVar("_Record", bound=SideBand)
_SHARED_MEMORY = re.compile(rb"/(dev/zero|SYSV[0-9a-f]{8}) \(deleted\)")  # each has a new inode


def _has_file(mapping: Mapping) -> bool:
    return mapping.is_file and not _SHARED_MEMORY.fullmatch(mapping.path)


class Files:
    def __init__(
        self, writer: Writer, binary_cache: BinaryCache, is_in_workload: Callable[[Pid], bool]
    ) -> None:
        self.is_sparing_disk = False  # then the cache gets files only at `keep_now` and the end
        self.on_workload_file: list[Callable[[Mapping, FoundFile], None]] = []
        self._unoffered: dict[tuple[bytes, int, bool], FoundFile] = {}
        self._writer = writer
        self._binary_cache = binary_cache
        self._is_in_workload = is_in_workload
        self._finder = ExecutableFinder()
        self._written: dict[tuple[bytes, int], tuple[int, Identity | None]] = {}
        self._has_foreign_vdso = False
        self._lock = threading.Lock()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._waiting_ns: deque[int] = deque()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self.keep_now()
        self._jobs.put(None)
        self._thread.join()

    def keep_now(self) -> None:
        self._jobs.put(self._offer_all)

    def settled_ns(self) -> int:
        return min(self._waiting_ns.copy(), default=now_ns())

    def write_soon(self, mappings: list[Mapping]) -> None:
        if files := [mapping for mapping in mappings if _has_file(mapping) or self._lacks(mapping)]:
            self.do_soon(files[0].time_ns, partial(self.write, files))

    def do_soon(self, time_ns: int, job: Callable[[], None]) -> None:
        """No flush passes `time_ns` until the job is done."""
        self._waiting_ns.append(time_ns)
        self._jobs.put(partial(self._do_waiting, job))

    def in_turn(self, listener: Callable[[_Record], None], record: _Record) -> None:
        """Tells a listener of a record once it has heard of the files that were mapped before."""
        if self._waiting_ns:
            self.do_soon(record.time_ns, partial(listener, record))
        else:
            listener(record)

    def write(self, mappings: list[Mapping]) -> None:
        """Identifies the mapped files. Call it from a thread that may block."""
        for mapping in mappings:
            if _has_file(mapping):
                found = self._finder.find(mapping)
                if found and found.is_elf:
                    self._offer(mapping, found)
                self._write_frame(mapping, found.identity if found else None)
            elif self._lacks(mapping) and (image := vdso.read_foreign(mapping)):
                self._has_foreign_vdso = True
                self._writer.put(Kind.VDSO_32, {"data": image})

    def _do_waiting(self, job: Callable[[], None]) -> None:
        job()
        self._waiting_ns.popleft()

    def _offer(self, mapping: Mapping, found: FoundFile) -> None:
        is_workloads = self._is_in_workload(mapping.pid)
        for listener in self.on_workload_file if is_workloads else ():
            listener(mapping, found)
        if not self.is_sparing_disk:
            self._binary_cache.offer(mapping.path, found, is_workloads)
        elif is_workloads or found.is_hidden:
            key = (mapping.path, mapping.inode, is_workloads)
            with self._lock:
                self._unoffered.pop(key, None)
                self._unoffered[key] = found
                if len(self._unoffered) > _MOST_UNOFFERED:
                    del self._unoffered[next(iter(self._unoffered))]

    def _offer_all(self) -> None:
        with self._lock:
            unoffered, self._unoffered = self._unoffered, {}
        for (path, _, is_workloads), found in unoffered.items():
            self._binary_cache.offer(path, found, is_workloads)

    def _lacks(self, mapping: Mapping) -> bool:
        is_new = vdso.is_foreign(mapping) and not self._has_foreign_vdso
        return is_new and self._is_in_workload(mapping.pid)

    def _write_frame(self, mapping: Mapping, identity: Identity | None) -> None:
        key = (mapping.path, mapping.inode)
        with self._lock:
            if len(self._written) > REMEMBERED_FILES:
                self._written.clear()
            # The two threads can see maps out of order, and a frame speaks only for later ones.
            since_ns, written = self._written.get(key, (0, None))
            if 0 < since_ns <= mapping.time_ns and written == identity:
                return
            if since_ns <= mapping.time_ns or written == identity:
                self._written[key] = (mapping.time_ns, identity)
            body = {"time_ns": mapping.time_ns, "path": mapping.path, "inode": mapping.inode}
            self._writer.put(Kind.FILE, body | (vars(identity) if identity else {}))

    def _work(self) -> None:
        own_process.name_thread("gatorpy-files")
        for job in iter(self._jobs.get, None):
            job()
