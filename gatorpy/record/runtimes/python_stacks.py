"""Polls the workload's Python interpreters, and writes their functions and call stacks.

A poll is not a sample. It supplies the address of each function's bytecode, and who calls it. The
reader finds which function a sample was in from the sample's own registers.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

import msgpack

from gatorpy.formats.cpython import is_module_file
from gatorpy.formats.kernel.sideband import Comm, Fork, Mapping, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.python_frames import (
    END_OF_SEGMENT,
    FIRST_FUNCTION,
    MOST_FUNCTIONS,
    UNKNOWN_FUNCTION,
    frame_word,
)
from gatorpy.linux import own_process, processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.cpython import Build, Code, Interpreter, Segment, Torn, find_build
from gatorpy.linux.executables import FoundFile
from gatorpy.linux.remote_memory import RemoteMemory
from gatorpy.record.notices import Notices
from gatorpy.record.runtimes.python_search import Finder, Search
from gatorpy.record.writer import THREAD_LIMITS, Writer
from gatorpy.text.words import decode_name

_SHORTEST_S, _LONGEST_S = 0.001, 0.2  # between two polls
_REST, _REST_ON_ONE_CPU = 15, 80  # times what a poll cost
# What may be spent besides on each new function, if a CPU is spare and if none is.
_REWARD_S, _BUSY_REWARD_S = 0.001, 0.0001
_MOST_CREDIT = 30  # of those that can be saved up
_WRITE_S = 0.1
_LEAD_NS = 30_000_000  # a sample waits this long for the poll that names its function
_FORBIDDEN = "its memory may not be read. Run with sudo, or launch it under gatorpy"
_Loaded = tuple[Build, int, bytes]  # and the address of its file offset 0, and its path


class _Process:
    """What has been read of one interpreter since the last frames were written."""

    def __init__(
        self, interpreter: Interpreter, path: bytes, number: Callable[[Code], int]
    ) -> None:
        self.interpreter, self._path, self._number = interpreter, path, number
        interpreter.on_code, interpreter.on_gone = self._add_code, self._add_gone
        self.finder = Finder(interpreter)
        self._files_ns: dict[tuple[int, str], int] = {}  # when code of each was first seen
        self._codes: list[object] = []
        self._gone: list[tuple[int, int]] = []
        self._runs: list[list[object]] = []  # first and last time, thread, and frames
        self._latest: dict[int, tuple[list[Segment], list[object]]] = {}  # by thread
        self._stacks: list[list[Segment]] = []  # of the last poll that saw any
        self._searched: set[Code] = set()  # what the search has found since the last poll
        self._module_ns = 0  # when a module was last met
        self._settled_ns = 0  # the same, as of the last poll
        self._reads = 0
        self._is_announced = False
        self._forked: dict[str, object] = {}

    def forked(self, fork: Fork) -> _Process:
        child = _Process(self.interpreter.forked(fork.pid), self._path, self._number)
        child._forked = {"forked": (fork.parent_pid, fork.time_ns)}
        return child

    def poll(self) -> None:
        time_ns = now_ns()
        stacks = list(self.interpreter.stacks(time_ns))
        self._stacks = [segments for _, segments in stacks] or self._stacks
        for tid, segments in stacks:
            self._reads += 1
            if (latest := self._latest.get(tid)) and latest[0] == segments:
                latest[1][1] = time_ns
                continue
            words = []
            for segment in segments:
                for code, offset in segment:
                    code.seen_ns = time_ns
                    if code in self._searched:  # it would have been met now, and dated earlier
                        self._searched.remove(code)
                        self._describe(code)
                    words.append(frame_word(code.function, code.line_at(offset)))
                words.append(END_OF_SEGMENT)
            self._runs.append([time_ns, time_ns, tid, words])
            self._latest[tid] = segments, self._runs[-1]
        self._settled_ns = self._module_ns
        self._searched.clear()

    def finish(self, writer: Writer, by_exec: bool) -> None:
        """It is too late to check whether other code has taken a body's place."""
        if self._forked and by_exec:  # many a child is only there for that
            self._is_announced = True
        running = {code for segments in self._stacks for segment in segments for code, _ in segment}
        for code in self.interpreter.bodies():
            if code not in running:
                self._add_gone(code)
        self.write(writer)

    def write(self, writer: Writer) -> None:
        interpreter = self.interpreter
        body = {"time_ns": now_ns(), "pid": interpreter.pid}
        if self._codes or self._gone or not self._is_announced:
            about = {"path": self._path, "version": [3, interpreter.minor], "gone": self._gone}
            data = {"data": msgpack.packb(self._codes)}
            writer.put(Kind.PYTHON_CODE, body | about | self._forked | data)
        if self._runs or interpreter.torn:
            counts = {"reads": self._reads, "torn": interpreter.torn}
            writer.put(Kind.PYTHON_STACKS, body | counts | {"data": msgpack.packb(self._runs)})
        self._codes, self._gone, self._runs, self._latest = [], [], [], {}
        self._reads, interpreter.torn, self._is_announced = 0, 0, True

    def _add_code(self, code: Code) -> None:
        self.finder.note_code(code)
        code.function = self._number(code)
        self._describe(code)
        if self.finder.is_looking:
            self._searched.add(code)
        if code.name == "<module>":
            self._module_ns = code.seen_ns
        self._files_ns.setdefault(code.origin, code.seen_ns)  # a file's code is made all at once

    def _since_ns(self, code: Code) -> int:
        """A function's bytecode may lie where a module's did, which is freed once it has run."""
        since_ns = code.seen_ns if self.finder.is_looking else self._settled_ns
        if code.name != "<module>" and is_module_file(code.file):
            return min(since_ns, self._files_ns.get(code.origin, since_ns))
        return since_ns

    def _describe(self, code: Code) -> None:
        places = code.address, code.start, code.size
        self._codes.append(
            (
                code.function,
                code.name,
                code.file,
                self._since_ns(code),
                code.seen_ns,
                *places,
                code.offsets,
                code.lines,
            )
        )

    def _add_gone(self, code: Code) -> None:
        self._gone.append((code.address, code.seen_ns))


class PythonStacks:
    """Most recordings have no interpreter, and so no thread. No `note` method waits for it."""

    def __init__(self, writer: Writer, pass_s: float | None) -> None:
        self.is_wanted: Callable[[], bool] = lambda: True  # counting is on
        self.tracers = 0
        self._writer, self._write_s = writer, min(_WRITE_S, pass_s or _WRITE_S)
        self._find_build = lru_cache(maxsize=4096)(find_build)
        self._lock = threading.Lock()
        self._loaded: dict[int, tuple[int, _Loaded]] = {}  # by pid, with since when
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._written_ns: int | None = None
        self._unmet_ns: list[int] = []  # the births of processes that this round may not have met
        self._search = Search(lambda pid: self._poll(self._processes[pid], writes=False))
        self._cpus = len(os.sched_getaffinity(0))  # before a tracer keeps us off the workload's
        self._failures: dict[str, bytes] = {}  # each cause, with an interpreter that it applies to
        # The thread's own:
        self._memory = RemoteMemory()
        self._starting: dict[int, _Loaded] = {}
        self._processes: dict[int, _Process] = {}
        self._codes_read = 0
        self._functions: dict[tuple[str, str, int], int] = {}

    def note_file(self, mapping: Mapping, found: FoundFile) -> None:
        """Takes an executable file of the workload. It reads that, so it can block."""
        if build := self._find_build(found):
            loaded = build, mapping.start - mapping.offset, mapping.path
            self._follow(mapping.pid, mapping.time_ns, loaded)

    def note_samples(self, records: bytes) -> None:
        if self._processes:
            self._search.offer(records)

    def note_fork(self, fork: Fork) -> None:
        self.note_end(fork)  # of an earlier one, if we missed it
        if parent := self._loaded.get(fork.parent_pid):
            self._follow(fork.pid, fork.time_ns, parent[1], fork)

    def note_end(self, record: SideBand) -> None:
        with self._lock:
            if self._loaded.get(record.pid, (record.time_ns,))[0] < record.time_ns:
                del self._loaded[record.pid]
                self._jobs.put(partial(self._end, record.pid, isinstance(record, Comm)))

    def settled_ns(self) -> int:
        return self._written_ns - _LEAD_NS if self._written_ns else now_ns()

    def finish(self) -> None:
        self._jobs.put(None)
        if self._thread:
            self._thread.join()

    def tell(self, notices: Notices) -> None:
        for cause, path in list(self._failures.items())[:3]:
            name = decode_name(os.path.basename(path))
            notices.add("no_python", f"Python functions of {name} are not shown: {cause}.")

    def _follow(self, pid: int, time_ns: int, loaded: _Loaded, fork: Fork | None = None) -> None:
        with self._lock:
            if self._loaded.get(pid, (0, None))[1] == loaded:
                return
            self._loaded[pid] = time_ns, loaded
            self._jobs.put(partial(self._add, pid, loaded, fork))
            try:
                if not self._thread:
                    (thread := threading.Thread(target=self._work, daemon=True)).start()
                    self._thread = thread
                self._written_ns = min(self._written_ns or time_ns, time_ns)
                self._unmet_ns.append(time_ns)
            except RuntimeError as failure:
                self._failures[f"{failure}. {THREAD_LIMITS.rstrip('.')}"] = loaded[2]

    def _work(self) -> None:
        own_process.name_thread("gatorpy-python")
        rest = _REST if self._cpus > 1 else _REST_ON_ONE_CPU
        rest_s, write_due_s, credit_s, spent_s = 0.0, 0.0, 0.0, time.thread_time()
        while self._do_jobs(rest_s):
            began_ns, known = now_ns(), self._codes_read
            is_spare = self._has_spare_cpu()
            reward_s = _REWARD_S if is_spare else _BUSY_REWARD_S
            is_due = time.monotonic() >= write_due_s
            self._start()
            for process in list(self._processes.values()):
                self._poll(process, is_due)
            if is_due:
                write_due_s = time.monotonic() + self._write_s
            self._settle(began_ns if is_due else None)
            credit_s = min(
                credit_s + (self._codes_read - known) * reward_s, _MOST_CREDIT * reward_s
            )
            credit_s -= time.thread_time() - spent_s
            cost_s, credit_s = max(0, -credit_s), max(0, credit_s)
            with suppress(PermissionError):  # which the next poll will meet
                self._search.run(self._finder_of, is_spare)
            spent_s = time.thread_time()
            # A new process has much code to read, and is soon gone, so one costly poll is forgiven.
            rest_s = min(
                max(_SHORTEST_S, (3 * rest_s + rest * cost_s) / 4), max(_LONGEST_S, cost_s)
            )
        for pid in list(self._processes):
            self._end(pid)

    def _settle(self, written_ns: int | None) -> None:
        """Ends a round. The rings can bring a fork late, and no flush may pass its child."""
        with self._lock:
            if written_ns:
                is_busy = self._loaded or self._unmet_ns
                self._written_ns = min([written_ns, *self._unmet_ns]) if is_busy else None
            self._unmet_ns = []

    def _has_spare_cpu(self) -> bool:
        """A tracer is no rival, since it runs while the workload waits for it."""
        return self._cpus > 1 and (processes.running_threads() or 0) <= self._cpus + self.tracers

    def _finder_of(self, pid: int) -> Finder | None:
        return process.finder if (process := self._processes.get(pid)) else None

    def _do_jobs(self, rest_s: float) -> bool:
        """Waits until the next poll is due. Returns False at the end of the recording."""
        due_s = time.monotonic() + rest_s
        with suppress(queue.Empty):
            while True:
                is_idle = not (self._processes or self._starting or self._written_ns)
                left_s = max(0, due_s - time.monotonic())
                if not (job := self._jobs.get(timeout=None if is_idle else left_s)):
                    return False
                job()
        return True

    def _add(self, pid: int, loaded: _Loaded, fork: Fork | None) -> None:
        if fork and fork.parent_pid in self._starting:  # a brief child is known only through it
            self._start()
        if fork and (parent := self._processes.get(fork.parent_pid)):
            self._processes[pid] = parent.forked(fork)
        else:
            self._starting[pid] = loaded

    def _start(self) -> None:
        for pid, (build, base, path) in list(self._starting.items()):
            try:
                interpreter = Interpreter(pid, build, base, self._memory)
                self._end(pid)
                self._processes[pid] = _Process(interpreter, path, self._number)
            except Torn:  # the loader has yet to map its data
                if os.path.exists(f"/proc/{pid}"):
                    continue
            except PermissionError:
                self._failures[_FORBIDDEN] = path
            except ValueError as failure:
                self._failures[str(failure)] = path
            self._starting.pop(pid, None)

    def _poll(self, process: _Process, writes: bool) -> None:
        pid = process.interpreter.pid
        try:
            if self.is_wanted() and self._writer.room > 0:
                process.poll()
            if writes:
                process.interpreter.check_codes(now_ns())
                process.write(self._writer)
        except PermissionError:  # it has changed its user, or is exiting
            self._end(pid)

    def _end(self, pid: int, by_exec: bool = False) -> None:
        self._starting.pop(pid, None)
        if process := self._processes.pop(pid, None):
            process.finish(self._writer, by_exec)

    def _number(self, code: Code) -> int:
        """A function has one number in all processes."""
        self._codes_read += 1
        number = FIRST_FUNCTION + len(self._functions)
        key = code.name, code.file, code.lines[0]
        if number >= MOST_FUNCTIONS:
            return self._functions.get(key, UNKNOWN_FUNCTION)
        return self._functions.setdefault(key, number)
