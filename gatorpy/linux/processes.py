"""Other processes, as /proc shows them. Any of them may vanish between two reads."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from gatorpy.formats.ids import Pid, Tid, as_pid
from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.frozen import frozen
from gatorpy.linux import processes
from gatorpy.linux.files import list_directory, parse_int, read_bytes
from gatorpy.linux.syscalls import syscall

_THREADS, _START = 17, 19  # places in stat, after the name
_THREADS_START_SIZE_CODE = (_THREADS, _START, 20, 23)
_ANONYMOUS_CODE = re.compile(rb"(?m)\n([0-9a-f]{1,16})-([0-9a-f]{1,16}) ..x. \S+ \S+ 0 *$")
_FILE_MAP = re.compile(
    rb"([0-9a-f]{1,16})-([0-9a-f]{1,16}) \S+ ([0-9a-f]{1,16}) (\S+ [1-9]\d* +/.*)"
)
_EXECUTABLE_MAP = re.compile(
    rb"\n([0-9a-f]{1,16})-([0-9a-f]{1,16}) ..x. ([0-9a-f]{1,16}) \S+ (\d{1,20}) *(.*)"
)
_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.05
LONGEST_COMMAND_LINE = 16 << 10


def adopt() -> None:
    """Keeps hold of every descendant, even a daemon, so that all can be ended."""
    with suppress(OSError):
        syscall("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> dict[int, int]:
    """The wait status of each child that has ended."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    return ended


def end_descendants(grace_s: float) -> None:
    own = os.getpid()
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline_s, signalled = time.monotonic() + grace_s, {own}
        while time.monotonic() < deadline_s:
            reap()
            if not (alive := set(processes.with_descendants([own])) - {own}):
                return
            for pid in alive - signalled:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
                    os.kill(pid, signal.SIGCONT)
            signalled |= alive
            time.sleep(_POLL_S)


@frozen
class ThreadInfo:
    tid: Tid
    name: bytes
    state: str
    parent_pid: int
    cpu: int
    cpu_ticks: int
    shape: tuple[bytes, ...]  # changes with an exec, a new thread or a new map


def parse_stat(line: bytes) -> ThreadInfo | None:
    # The name may hold anything, brackets too, but nothing after it holds a bracket.
    head, _, tail = line.rpartition(b")")
    tid, _, name = head.partition(b" (")
    fields = tail.split()
    if len(fields) < 37:
        return None
    shape = (name, *(fields[index] for index in _THREADS_START_SIZE_CODE))
    try:
        ticks, cpu = int(fields[11]) + int(fields[12]), int(fields[36])
        return ThreadInfo(
            Tid(int(tid)), name, fields[0].decode(), int(fields[1]), cpu, ticks, shape
        )
    except ValueError:
        return None


def with_moved_code(text: bytes) -> bytes:
    """A program that moves its code to huge pages leaves anonymous memory amid its file's maps.
    This gives those lines the file's name back."""
    for found in reversed(list(_ANONYMOUS_CODE.finditer(text))):
        line_before = text[text.rfind(b"\n", 0, found.start()) + 1 : found.start()]
        before, after = _FILE_MAP.match(line_before), _FILE_MAP.match(text, found.end() + 1)
        if before and after and (before[2], after[1], before[4]) == (found[1], found[2], after[4]):
            shifts = {int(line[1], 16) - int(line[3], 16) for line in (before, after)}
            if len(shifts) == 1:
                offset = int(found[1], 16) - shifts.pop()
                line = b"\n%b-%b r-xp %x %b" % (found[1], found[2], offset, before[4])
                text = text[: found.start()] + line + text[found.end() :]
    return text


def parse_maps(text: bytes, pid: int, time_ns: int) -> list[Mapping]:
    mappings = []
    for *hexadecimal, inode, path in _EXECUTABLE_MAP.findall(b"\n" + text):
        start, end, offset = (int(number, 16) for number in hexadecimal)
        if start < end:
            path = path.replace(b"\\012", b"\n") or b"//anon"
            mappings.append(Mapping(time_ns, as_pid(pid), start, end, offset, int(inode), path))
    return mappings


def proc_is_ours() -> bool:
    """Whether /proc is of our pid namespace. In another, its numbers mean other tasks."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def all_pids() -> list[Pid]:
    return list(map(as_pid, _numbers_in("/proc"))) if proc_is_ours() else []


def thread_ids(pid: int) -> list[int]:
    return _numbers_in(f"/proc/{pid}/task")


def read_process(pid: int) -> ThreadInfo | None:
    return parse_stat(read_bytes(f"/proc/{pid}/stat"))


def read_threads(pid: int) -> list[ThreadInfo]:
    lines = (read_bytes(f"/proc/{pid}/task/{tid}/stat") for tid in thread_ids(pid))
    return [thread for thread in map(parse_stat, lines) if thread]


def read_running(pid: int) -> list[ThreadInfo]:
    """Its threads that are running or waiting to. Most processes have one, which is asleep."""
    lines: Iterable[bytes] = [line := read_bytes(f"/proc/{pid}/stat")]
    if line.rpartition(b")")[2].split(None, _THREADS + 1)[_THREADS : _THREADS + 1] != [b"1"]:
        lines = (read_bytes(f"/proc/{pid}/task/{tid}/stat") for tid in thread_ids(pid))
    threads = (parse_stat(line) for line in lines if b") R " in line)
    return [thread for thread in threads if thread and thread.state == "R"]


def only_running_thread() -> ThreadInfo | None:
    """Returns the calling thread, if no other on the machine is running or waiting to."""
    return parse_stat(read_bytes("/proc/thread-self/stat")) if running_threads() == 1 else None


def running_threads() -> int | None:
    """Counts those on the whole machine that are running or waiting to, the caller included."""
    found = re.search(rb" (\d+)/", read_bytes("/proc/loadavg"))
    return int(found[1]) if found else None


def read_maps(pid: int, time_ns: int) -> list[Mapping]:
    text = read_bytes(f"/proc/{pid}/maps")
    # A leader that has exited shows no maps, though its other threads run on.
    for tid in [] if text else thread_ids(pid)[1:3]:
        text = text or read_bytes(f"/proc/{pid}/task/{tid}/maps")
    return parse_maps(with_moved_code(text), pid, time_ns)


def status_field(pid: int | str, name: str) -> str:
    # A newline in the task's name is escaped in this file, so lines can be trusted.
    for line in read_bytes(f"/proc/{pid}/status").split(b"\n"):
        key, _, value = line.partition(b":")
        if key == name.encode():
            return value.strip().decode(errors="replace")
    return ""


def inner_id(tid: int) -> int:
    """Returns the id that a task has in its own pid namespace."""
    return parse_int(status_field(tid, "NSpid").rpartition("\t")[2]) or tid


def is_nested(pid: int) -> bool:
    """Whether it is in a pid namespace inside ours."""
    return "\t" in status_field(pid, "NSpid")


def process_of(tid: int) -> Pid | None:
    """The live process that `tid` is a thread of."""
    pid = parse_int(status_field(tid, "Tgid"))
    # A leader that has exited stays a zombie, and is counted, while other threads run on.
    if pid and (status_field(pid, "State")[:1] not in "ZX" or _thread_count(pid) > 1):
        return as_pid(pid)
    return None


def age_ns(pid: int) -> int | None:
    """How long ago it started. Up to a clock tick too much."""
    fields = read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) <= _START or (ticks := parse_int(fields[_START])) is None:
        return None
    started_ns = ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) - started_ns


def descriptors(pid: int) -> list[bytes]:
    """A path to each file that it has open, up to a number that is quick to look through."""
    return [b"/proc/%d/fd/%d" % (pid, fd) for fd in _numbers_in(f"/proc/{pid}/fd")[:256]]


def arguments(pid: int) -> list[bytes]:
    """A kernel thread has none, and nor has a leader that has exited or is inside exec."""
    text = read_bytes(f"/proc/{pid}/cmdline")[:LONGEST_COMMAND_LINE].rstrip(b"\0")
    return text.split(b"\0") if text else []


def command_line(pid: int) -> list[bytes]:
    return arguments(pid) or [read_bytes(f"/proc/{pid}/comm")[:-1]]


def with_descendants(roots: Iterable[int]) -> list[Pid]:
    children: dict[int, list[Pid]] = {}
    for pid in all_pids():
        if process := read_process(pid):
            children.setdefault(process.parent_pid, []).append(pid)
    tree = list(map(as_pid, roots))
    for pid in tree:
        tree.extend(children.pop(pid, ()))
    return list(dict.fromkeys(tree))


def _thread_count(pid: int) -> int:
    return parse_int(status_field(pid, "Threads")) or 0


def _numbers_in(folder: str) -> list[int]:
    return sorted(int(name) for name in list_directory(folder) if name.isdigit())
