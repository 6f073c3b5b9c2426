"""One perf_event descriptor."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import AbstractContextManager
from dataclasses import replace

from gatorpy.formats.kernel.perf_abi import TIMES, USUAL_CHAIN_FRAMES, Attr, Flag, ReadFormat
from gatorpy.frozen import frozen
from gatorpy.linux.files import kernel_setting
from gatorpy.linux.syscalls import syscall

ANY = -1  # as a pid, every task; as a CPU, wherever the task runs
SELF = 0
IOC_ENABLE = 0x2400
IOC_DISABLE = 0x2401
IOC_PERIOD = 0x40082404
IOC_SET_OUTPUT = 0x2405
IOC_ID = 0x80002407 | ctypes.sizeof(ctypes.c_void_p) << 16  # its size is a pointer's
_PID_CGROUP, _FD_CLOEXEC = 4, 8
_F_SETSIG, _F_SETOWN_EX, _F_OWNER_TID = 10, 15, 0


class CgroupFd(int):
    """A cgroup's open folder, in place of a pid."""


@frozen
class Count:
    value: int = 0
    enabled_ns: int = 0
    running_ns: int = 0

    def __add__(self, other: Count) -> Count:
        return Count(
            self.value + other.value,
            self.enabled_ns + other.enabled_ns,
            self.running_ns + other.running_ns,
        )

    def __sub__(self, other: Count) -> Count:
        return self + Count(-other.value, -other.enabled_ns, -other.running_ns)


class PerfEvent(AbstractContextManager["PerfEvent"]):
    def __init__(self, attr: Attr, pid: int, cpu: int, leader: PerfEvent | None = None) -> None:
        try:
            self.fd = _open(attr, pid, cpu, leader)
        except OSError as failure:
            if failure.errno != errno.EOPNOTSUPP or attr.flags & Flag.EXCLUDE_GUEST:
                raise
            # Apple's PMUs can't count in a guest, and refuse any event that does not say so.
            attr = replace(attr, flags=attr.flags | Flag.EXCLUDE_GUEST)
            self.fd = _open(attr, pid, cpu, leader)
        self.attr = attr
        self._first_member: PerfEvent | None = None
        if leader and attr.read_format == TIMES:
            leader._first_member = leader._first_member or self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def id(self) -> int:
        return int(struct.unpack("=Q", fcntl.ioctl(self.fd, IOC_ID, bytes(8)))[0])

    def enable(self) -> None:
        fcntl.ioctl(self.fd, IOC_ENABLE, 0)

    def disable(self) -> None:
        fcntl.ioctl(self.fd, IOC_DISABLE, 0)

    def set_period(self, period: int) -> None:
        fcntl.ioctl(self.fd, IOC_PERIOD, struct.pack("=Q", period))

    def signal_on_overflow(self, tid: int, number: int) -> None:
        fcntl.fcntl(self.fd, _F_SETOWN_EX, struct.pack("=ii", _F_OWNER_TID, tid))
        fcntl.fcntl(self.fd, _F_SETSIG, number)
        fcntl.fcntl(self.fd, fcntl.F_SETFL, os.O_ASYNC)

    def write_to(self, ring_owner: PerfEvent) -> None:
        fcntl.ioctl(self.fd, IOC_SET_OUTPUT, ring_owner.fd)

    def read_count(self) -> Count:
        """Reads an event that has both times in its read format, or else such a member of its
        group. 0 if pinned and given no counter."""
        if self.attr.read_format & ReadFormat.GROUP:
            return self._first_member.read_count() if self._first_member else Count()
        return Count(*self._read())

    def lacks_counter(self) -> bool:
        """Whether it is pinned, and has been refused a counter since it was last enabled."""
        return bool(self.attr.flags & Flag.PINNED) and not self._read()

    def is_dead(self) -> bool:
        """Whether an enabled event's CPU has gone offline since the event was opened."""
        return self.read_count().enabled_ns == self.read_count().enabled_ns

    def read_group(self) -> tuple[int, ...]:
        """The leader's count, then each member's. Empty if a pinned group lost its counters."""
        return self._read()[1:]

    def _read(self) -> tuple[int, ...]:
        data = os.read(self.fd, 16384)
        return struct.unpack(f"={len(data) // 8}Q", data)


def _open(attr: Attr, pid: int, cpu: int, leader: PerfEvent | None) -> int:
    # A writable copy: the kernel writes its own size back when it refuses ours.
    packed = ctypes.create_string_buffer(attr.pack())
    flags = _FD_CLOEXEC | _PID_CGROUP * isinstance(pid, CgroupFd)
    return syscall("perf_event_open", packed, pid, cpu, leader.fd if leader else -1, flags)


def deepest_chain() -> int:
    """The frames, kernel's and user's together, at which the kernel stops walking a stack."""
    return kernel_setting("perf_event_max_stack") or USUAL_CHAIN_FRAMES
