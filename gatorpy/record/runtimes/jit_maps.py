"""Follows the map of each process that may be a JIT, and writes its lines into the capture."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections import Counter
from contextlib import suppress

from gatorpy.formats.kernel.sideband import ANONYMOUS, Fork, Mapping, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.linux import own_process, processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.executables import FoundFile
from gatorpy.linux.jit_map import JitMap
from gatorpy.linux.jvm import Jvm, Refused
from gatorpy.record.notices import Notices
from gatorpy.record.runtimes import node
from gatorpy.record.writer import THREAD_LIMITS, Writer
from gatorpy.text.words import format_size

_POLL_S = 0.1
_QUICK_POLL_S, _QUICK_NS = 0.002, 1_000_000_000  # while a map grows, to date its lines closely
_SOONEST_ASK_S, _LATEST_ASK_S = 0.2, 5  # between two requests to a JVM
_PROCESS_BYTES = 64 << 20
_TOTAL_BYTES = 256 << 20
_LINES_AT_ONCE = 4096


class _Java:
    def __init__(self, jvm: Jvm, command_line: bytes) -> None:
        self.jvm, self.command_line = jvm, command_line
        self.met_s = self.due_s = time.monotonic()
        self.asked_ns = 0
        self.lines: set[bytes] = set()  # of its last map


class JitMaps:
    """Most recordings have no such process, and so no thread. The `note` methods never block."""

    def __init__(self, writer: Writer, pass_s: float | None = None) -> None:
        self.poll_s = min(_POLL_S, pass_s or _POLL_S)
        self._writer = writer
        self._lock = threading.Lock()
        self._pids: dict[int, int] = {}  # and since when
        # A pid, and when it got anonymous code or None for its end.
        self._changes: queue.SimpleQueue[tuple[int, int | None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._read_ns: int | None = None  # every line from before this is written
        self._failure: str | None = None
        self._nodes: set[int] = set()  # whose maps we caused
        self._has_node = False
        self._jvms: dict[int, _Java] = {}
        self._refusal: str | None = None
        # The thread's own:
        self._grown_ns = 0
        self._maps: dict[int, JitMap] = {}
        self._bytes: Counter[int] = Counter()
        self._total_bytes = 0
        self._cut: list[int] = []

    def note_mappings(self, mappings: list[Mapping]) -> None:
        for mapping in mappings:
            if mapping.pid not in self._pids and mapping.path.startswith(ANONYMOUS):
                self._follow(mapping.pid, mapping.time_ns)

    def note_node(self, inode: int, mapping: Mapping, found: FoundFile) -> None:
        """Takes the workload's files. The first Node is the command, which has our options."""
        if found.version.inode == inode:
            if not self._has_node or node.has_options(processes.command_line(mapping.pid)):
                self._nodes.add(mapping.pid)
                self._follow(mapping.pid, mapping.time_ns)
            self._has_node = True

    def note_jvm(self, mapping: Mapping, _: FoundFile) -> None:
        if mapping.path.endswith(b"/libjvm.so") and mapping.pid not in self._jvms:
            self._jvms[mapping.pid] = _Java(
                Jvm(mapping.pid), b" ".join(processes.command_line(mapping.pid))
            )
            self._follow(mapping.pid, mapping.time_ns)

    def note_fork(self, fork: Fork) -> None:
        self.note_end(fork)  # of an earlier one, if we missed it
        if fork.parent_pid in self._pids:
            self._follow(fork.pid, fork.time_ns)

    def note_end(self, record: SideBand) -> None:
        with self._lock:
            # /proc may have shown us a program before the ring brings the exec that began it.
            if self._pids.get(record.pid, record.time_ns) < record.time_ns:
                del self._pids[record.pid]
                self._changes.put((record.pid, None))

    def settled_ns(self) -> int:
        return self._read_ns or now_ns()

    def finish(self) -> None:
        self._changes.put(None)
        if self._thread:
            self._thread.join()

    def tell(self, notices: Notices) -> None:
        if self._failure:
            notices.add("no_jit", f"JIT code has no names: {self._failure}. {THREAD_LIMITS}")
        if self._refusal:
            notices.add("no_java", f"a JVM's compiled code has no names: {self._refusal}.")
        if self._cut:
            notices.add(
                "jit_cut",
                f"the JIT map of process {self._cut[0]} was cut short, so some of its code has no"
                f" name, or an older one. A capture takes {format_size(_PROCESS_BYTES)} of each map"
                f" and {format_size(_TOTAL_BYTES)} in all. Have it write less, as"
                " `node --perf-basic-prof-only-functions` does.",
            )

    def _follow(self, pid: int, time_ns: int) -> None:
        with self._lock:
            if pid in self._pids or self._failure:
                return
            self._pids[pid] = time_ns
            self._changes.put((pid, time_ns))
            self._read_ns = min(self._read_ns or time_ns, time_ns)
            if not self._thread:
                try:
                    thread = threading.Thread(target=self._work, daemon=True)
                    thread.start()
                    self._thread = thread
                except RuntimeError as failure:
                    self._failure, self._read_ns = str(failure), None

    def _work(self) -> None:
        own_process.name_thread("gatorpy-jit")
        while self._take_changes():
            began_ns = now_ns()
            for jit_map in self._maps.values():
                self._ask(jit_map, is_last=False)
            is_whole = all(self._copy(jit_map, is_last=False) for jit_map in self._maps.values())
            with self._lock:
                if is_whole and self._changes.empty():
                    self._read_ns = began_ns if self._maps else None
        for pid, jit_map in list(self._maps.items()):
            self._ask(jit_map, is_last=True)
            self._end(pid)

    def _ask(self, jit_map: JitMap, is_last: bool) -> None:
        """Has a JVM write its map anew: often while it is young, since that is when it compiles."""
        if not (java := self._jvms.get(jit_map.pid)) or not (
            is_last or time.monotonic() >= java.due_s
        ):
            return
        began_ns, is_users = now_ns(), b"PerfMap" in java.command_line or jit_map.exists()
        try:
            is_written = java.jvm.write_map()
        except Refused as refusal:
            self._refusal, java.due_s = str(refusal), math.inf
            return
        wait_s = (time.monotonic() - java.met_s) / 8 if is_written else 0
        java.due_s = time.monotonic() + min(max(wait_s, _SOONEST_ASK_S * is_written), _LATEST_ASK_S)
        if is_written:
            lines = b"".join(iter(jit_map.read, b"")).splitlines(keepends=True)
            new, java.lines = [line for line in lines if line not in java.lines], set(lines)
            for first in range(0, len(new), _LINES_AT_ONCE):
                self._write(
                    jit_map.pid, b"".join(new[first : first + _LINES_AT_ONCE]), java.asked_ns
                )
            java.asked_ns = began_ns
        if not is_users:
            self._copy(jit_map, is_last=False)  # which opens any that it left as it exited
            jit_map.unlink()

    def _take_changes(self) -> bool:
        """Waits until the maps are due to be read. Returns False at the end of the recording."""
        poll_s = _QUICK_POLL_S if now_ns() < self._grown_ns + _QUICK_NS else self.poll_s
        due_s = None if self._read_ns is None else time.monotonic() + poll_s
        with suppress(queue.Empty):
            while due_s is None or time.monotonic() < due_s:
                left_s = None if due_s is None else max(0, due_s - time.monotonic())
                change = self._changes.get(timeout=left_s)
                if change is None:
                    return False
                pid, time_ns = change
                if time_ns is None:
                    self._end(pid)
                else:
                    self._maps[pid] = JitMap(pid, time_ns)
                due_s = due_s or time.monotonic()
        return True

    def _end(self, pid: int) -> None:
        jit_map = self._maps.pop(pid)
        self._copy(jit_map, is_last=True)
        jit_map.close()
        self._bytes.pop(pid, None)
        self._jvms.pop(pid, None)
        self._nodes.discard(pid)

    def _copy(self, jit_map: JitMap, is_last: bool) -> bool:
        """Copies a map's new lines. Returns False if some are left, because the output is slow."""
        pid, began_ns = jit_map.pid, now_ns()
        java = self._jvms.get(pid)
        while self._bytes[pid] <= _PROCESS_BYTES:
            if not is_last and self._writer.room <= 0:
                return False
            if not (lines := jit_map.read() or (jit_map.last_line() if is_last else b"")):
                break
            self._grown_ns = now_ns()
            self._write(pid, lines, java.asked_ns if java else jit_map.read_ns)
        jit_map.read_ns = began_ns
        if pid in self._nodes:
            jit_map.unlink()
        return True

    def _write(self, pid: int, lines: bytes, since_ns: int) -> None:
        self._bytes[pid] += len(lines)
        if self._bytes[pid] > _PROCESS_BYTES or self._total_bytes + len(lines) > _TOTAL_BYTES:
            self._bytes[pid] = _PROCESS_BYTES + 1
            self._cut[:] = self._cut or [pid]
        elif lines.endswith(b"\n"):
            self._total_bytes += len(lines)
            body = {"time_ns": now_ns(), "since_ns": since_ns, "pid": pid, "data": lines}
            self._writer.put(Kind.JIT, body)
