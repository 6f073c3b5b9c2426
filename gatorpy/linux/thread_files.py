"""What /proc tells of one thread without stopping it, read many times a second."""

from __future__ import annotations

import os
import re
import signal
import socket
import struct
from itertools import islice
from typing import NamedTuple

from gatorpy.linux.files import read_bytes
from gatorpy.linux.syscalls import syscall

_NAMES = ("schedstat", "syscall", "stat")
DESCRIPTORS = len(_NAMES)
_MOST_DESCRIPTORS = 1024
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_IGNORED_BY_DEFAULT = sum(
    1 << number - 1 for number in (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
)
_MASK = re.compile(rb"\n(Sig...|ShdPnd):\t([0-9a-f]{1,32})(?=\n)")
_IO = re.compile(rb"(?:[rw]char|sysc[rw]): (\d{1,20})\n")
_FLAGS = re.compile(rb"flags:\t([0-7]{1,20})\n")
_TIMEVAL = struct.Struct("ll")
_SCHEDSTAT = re.compile(rb"(\d{1,19}) (\d{1,19}) (\d{1,19})\b")
_BLOCKED = re.compile(rb"-?\d{1,10}(?: 0x[0-9a-f]{1,16}){2,}\n")


class Times(NamedTuple):
    cpu_ns: int = 0
    runnable_ns: int = 0
    slices: int = 0  # how often it has been given a CPU


class ProcStat(NamedTuple):
    name: bytes
    state: int  # the letter
    cpu: int
    cpu_ns: int  # in whole clock ticks
    kernel_ticks: int
    first_sp: int  # of the process
    footprint: tuple[bytes, ...]  # page faults and size, which change before new code can run


class Blocked(NamedTuple):
    syscall: int  # -1 outside one, as in a page fault
    arguments: list[int]
    sp: int
    pc: int


class Signals(NamedTuple):
    """Masks, in which signal N is bit N - 1."""

    pending: int  # and not blocked
    ignored: int


class ThreadFiles:
    """Reads a thread's files in /proc. Each read gives nothing once the thread has exited."""

    def __init__(self, pid: int, tid: int, keep_open: bool) -> None:
        self._pid, self._folder = pid, f"/proc/{pid}/task/{tid}/"
        self._fds = [_open(self._folder + name) if keep_open else -1 for name in _NAMES]

    def close(self) -> None:
        for fd in self._fds:
            if fd >= 0:
                os.close(fd)
        self._fds = [-1] * DESCRIPTORS

    def schedstat(self) -> bytes:
        return self._read(0)

    def is_running(self) -> bool:
        return self._read(1) == b"running\n"

    def blocked(self) -> Blocked | None:
        """Returns where it is blocked, or None if it is running or has exited. Raises
        PermissionError if we may not know."""
        text = self._read(1)
        if not text and self._read(2):
            raise PermissionError
        return parse_blocked(text)

    def stat(self) -> ProcStat | None:
        return parse_stat(self._read(2))

    def signals(self) -> Signals:
        return parse_signals(read_bytes(self._folder + "status"))

    def transferred(self) -> tuple[int, int]:
        """The bytes that it has read and written, and the calls that it took."""
        counts = [*map(int, _IO.findall(read_bytes(self._folder + "io"))), 0, 0, 0, 0]
        return counts[0] + counts[1], counts[2] + counts[3]

    def path_of(self, name: bytes) -> bytes:
        """Returns our path to a file that the thread knows by that name."""
        return self._folder.encode() + (b"root" if name.startswith(b"/") else b"cwd/") + name

    def file_status(self, fd: int) -> os.stat_result | None:
        try:
            return os.stat(f"{self._folder}fd/{fd}")
        except OSError:
            return None

    def is_blocking(self, fd: int) -> bool:
        flags = _FLAGS.search(read_bytes(f"{self._folder}fdinfo/{fd}"))
        return bool(flags and not int(flags[1], 8) & os.O_NONBLOCK)

    def protocol(self, fd: int) -> bytes:
        """Returns a socket's protocol, such as `TCP` or `UNIX-STREAM`."""
        try:
            return os.getxattr(f"{self._folder}fd/{fd}", "system.sockprotoname").rstrip(b"\0")
        except OSError:
            return b""

    def socket_timeout_ns(self, fd: int, option: int) -> int:
        """0 for none, and where the kernel won't lend us the socket."""
        try:
            with open(os.pidfd_open(self._pid), "rb", buffering=0) as process:
                lent = syscall("pidfd_getfd", process.fileno(), fd, 0)
            with socket.socket(fileno=lent) as copy:
                value = copy.getsockopt(socket.SOL_SOCKET, option, _TIMEVAL.size)
        except OSError:
            return 0
        seconds, microseconds = _TIMEVAL.unpack(value)
        return int(seconds * 10**9 + microseconds * 1000)

    def maps(self) -> bytes:
        return read_bytes(self._folder + "maps")

    def is_32_bit(self) -> bool | None:
        """Whether its program is 32-bit. None if that can't be read."""
        try:
            with open(self._folder + "exe", "rb", buffering=0) as program:
                return program.read(5) == b"\x7fELF\x01"
        except OSError:
            return None

    def descriptor(self, fd: int) -> str:
        """A path, or such as `pipe:[123]`, `socket:[456]` or `anon_inode:[eventfd]`."""
        try:
            return os.readlink(f"{self._folder}fd/{fd}")
        except OSError:
            return ""

    def only_epoll(self) -> int | None:
        """Returns its process's epoll descriptor, if there is just one among a few descriptors."""
        try:
            with os.scandir(self._folder + "fd") as entries:
                fds = [int(entry.name) for entry in islice(entries, _MOST_DESCRIPTORS)]
        except OSError:
            return None
        if len(fds) == _MOST_DESCRIPTORS:
            return None
        found = [fd for fd in fds if self.descriptor(fd) == "anon_inode:[eventpoll]"]
        return found[0] if len(found) == 1 else None

    def _read(self, which: int) -> bytes:
        fd = self._fds[which]
        try:
            return os.pread(fd, 1024, 0) if fd >= 0 else read_bytes(self._folder + _NAMES[which])
        except OSError:
            return b""


def parse_times(schedstat: bytes) -> Times | None:
    match = _SCHEDSTAT.match(schedstat)
    return Times(*map(int, match.groups())) if match else None


def parse_blocked(text: bytes) -> Blocked | None:
    if not _BLOCKED.fullmatch(text):
        return None
    syscall, *words = text.split()
    *arguments, sp, pc = (int(word, 16) for word in words)
    return Blocked(int(syscall), arguments, sp, pc)


def parse_stat(line: bytes) -> ProcStat | None:
    head, _, tail = line.rpartition(b")")
    fields = tail.split(None, 37)
    try:
        cpu_ns = (int(fields[11]) + int(fields[12])) * _TICK_NS
        kernel_ticks, first_sp, cpu = int(fields[12]), int(fields[25]), int(fields[36])
    except (IndexError, ValueError):
        return None
    if (cpu_ns | first_sp | cpu) >> 64:
        return None
    name, footprint = head.partition(b" (")[2], (fields[7], fields[9], fields[20])
    return ProcStat(name, fields[0][0], cpu, cpu_ns, kernel_ticks, first_sp, footprint)


def has_schedstat() -> bool:
    """Whether schedstat works. It needs CONFIG_SCHED_INFO, and has only zeros if that is off."""
    return read_bytes("/proc/self/schedstat").split()[2:] not in ([], [b"0"])


def parse_signals(status: bytes) -> Signals:
    masks = {name: int(digits, 16) for name, digits in _MASK.findall(status)}
    own, shared, blocked, ignored, caught = (
        masks.get(name, 0) for name in (b"SigPnd", b"ShdPnd", b"SigBlk", b"SigIgn", b"SigCgt")
    )
    return Signals((own | shared) & ~blocked, ignored | _IGNORED_BY_DEFAULT & ~caught)


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return -1
