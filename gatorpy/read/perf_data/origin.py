"""What on this machine is provably what a perf.data recorded, where that has no build ID for it.

A record has a file's inode, and a time since boot. Neither means anything on another machine.
"""

from __future__ import annotations

import os
import platform
import struct
import sys
import time
from contextlib import suppress
from functools import partial

from gatorpy.formats.elf import read_build_id
from gatorpy.frozen import frozen
from gatorpy.read.perf_data.maps import MappedFile
from gatorpy.symbols.files import Damaged, File, read
from gatorpy.symbols.search import Binary

_WALL_CLOCK_NS = 10**18  # no time since boot is this large
_MAX_JIT_BYTES = 32 << 20
_GET_GENERATION = 0x8000_7601 | struct.calcsize("l") << 16  # FS_IOC_GETVERSION


@frozen
class _FileHere:
    binary: Binary
    changed_ns: int  # by the inode's time, which can't be set back as the contents' can
    linked_ns: int  # when it last got or lost a name, or changed
    is_other_inode: bool
    has_same_generation: bool
    has_same_device: bool


@frozen
class Origin:
    hostname: str | None
    kernel: str | None
    written_ns: int | None  # the file's modification time; None for a pipe

    def is_this_boot(self, time_ns: int | None) -> bool:
        """`time_ns` is that of any record."""
        if sys.platform != "linux" or None in (self.hostname, self.kernel) or self._is_elsewhere():
            return False
        dates_ns = [date for date in (self.written_ns, _date(time_ns)) if date is not None]
        return bool(dates_ns) and all(
            _boot_ns() < d < time.time_ns() + _drift_ns() for d in dates_ns
        )

    def identify(self, mapped: MappedFile, time_ns: int | None) -> Binary | None:
        """The file here, if it is the same inode and has not changed since it was mapped."""
        here = self._look(mapped)
        if not here or here.is_other_inode or here.changed_ns > self._latest_ns(time_ns):
            return None
        # overlayfs and btrfs show another device than the one that the kernel maps.
        is_sure = here.has_same_generation or here.has_same_device or self.hostname is not None
        return here.binary if is_sure else None

    def is_successor(self, build_id: bytes, mapped: MappedFile, time_ns: int | None) -> bool:
        """Whether that is the ID of a file that took the mapped one's place before perf ended."""
        date_ns = _date(time_ns)
        here = self._look(mapped) if self.is_this_boot(time_ns) else None
        if not (here and here.is_other_inode and here.has_same_device and date_ns):
            return False
        is_meanwhile = date_ns - _drift_ns() < here.linked_ns <= (self.written_ns or 0)
        return is_meanwhile and here.binary.build_id == build_id

    def jit_map(self, pid: int, time_ns: int | None) -> bytes:
        """The lines of /tmp/perf-PID.map, if no earlier or later owner of that pid wrote them."""
        date_ns = _date(time_ns)
        if sys.platform != "linux" or not (date_ns and self.is_this_boot(time_ns)):
            return b""
        started_ns = _started_ns(pid)
        is_running = started_ns and started_ns <= date_ns
        if started_ns and is_running:
            earliest_ns, latest_ns = started_ns, time.time_ns()
        else:
            earliest_ns, latest_ns = date_ns - _drift_ns(), self.written_ns or 0
        with suppress(OSError, Damaged, ValueError):
            file = File.at(f"/tmp/perf-{pid}.map")
            status = os.lstat(file.path)
            # Anyone can write to /tmp, and a link there could bring any file into a packed capture.
            is_own = (status.st_dev, status.st_ino) == file.inode and status.st_nlink == 1
            is_own &= status.st_uid in (0, os.geteuid(), int(os.environ.get("SUDO_UID") or 0))
            if is_own and earliest_ns <= status.st_mtime_ns <= latest_ns:
                with file.open(least_bytes=0) as opened:
                    lines = opened.read(file.size) if file.size <= _MAX_JIT_BYTES else b""
                # A JIT that is still running may be halfway through its last line.
                return (
                    lines[: lines.rfind(b"\n") + 1] if is_running else lines + b"\n" * bool(lines)
                )
        return b""

    def _look(self, mapped: MappedFile) -> _FileHere | None:
        if sys.platform != "linux" or not mapped.inode or self._is_elsewhere():
            return None
        try:
            file = File.at(os.fsdecode(mapped.path))
            generation = _generation(file) if mapped.generation else None
            build_id = read_build_id(partial(_read, file))
            status = os.stat(file.path)
            file.check()
        except (OSError, Damaged):
            return None
        wanted = mapped.generation & 0xFFFFFFFF
        return _FileHere(
            Binary(mapped.path, build_id, file.size, file.mtime_ns),
            # perf's cache links to the files that it keeps, which counts as a change.
            status.st_mtime_ns if _is_in_perfs_cache(file, build_id) else status.st_ctime_ns,
            status.st_ctime_ns,
            is_other_inode=status.st_ino != mapped.inode or generation not in (None, wanted),
            has_same_generation=generation == wanted,
            has_same_device=(os.major(status.st_dev), os.minor(status.st_dev)) == mapped.device,
        )

    def _is_elsewhere(self) -> bool:
        here = platform.uname()
        return self.hostname not in (None, here.node) or self.kernel not in (None, here.release)

    def _latest_ns(self, time_ns: int | None) -> int:
        """The latest date that a record can have; 0 if there is no telling."""
        date_ns = _date(time_ns)
        if date_ns is not None and date_ns > time.time_ns() + _drift_ns():  # so, of an earlier boot
            return min(self.written_ns or 0, _boot_ns())
        if self.written_ns is None or date_ns is None:
            return self.written_ns or date_ns or 0
        return min(self.written_ns, date_ns + _drift_ns())


def _boot_ns() -> int:
    if sys.platform != "linux":
        return 0
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _drift_ns() -> int:
    """How far perf's clock, which NTP does not steer, may be from the one that is read here."""
    return 10**9 + (time.time_ns() - _boot_ns()) // 10_000


def _started_ns(pid: int) -> int | None:
    if sys.platform == "linux":
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
            return _boot_ns() + ticks * 10**9 // os.sysconf("SC_CLK_TCK")
    return None


def _date(time_ns: int | None) -> int | None:
    """Supposing that it is of this boot. A suspend can only make it too early."""
    if time_ns is None or time_ns > _WALL_CLOCK_NS:
        return time_ns
    return _boot_ns() + time_ns


def _is_in_perfs_cache(file: File, build_id: bytes | None) -> bool:
    """Whether perf's cache has the file as this build only. Another would mean it was
    overwritten."""
    folder = os.path.expanduser("~/.debug") + file.path
    builds = set()
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError):
                if File.at(os.path.join(folder, name, "elf")).inode == file.inode:
                    builds.add(name)
    return build_id is not None and builds == {build_id.hex()}


def _read(file: File, size: int, offset: int) -> bytes:
    return read(file, offset, size)


def _generation(file: File) -> int | None:
    """Tells the files apart that have had one inode number, on file systems that keep it."""
    if sys.platform == "linux":
        import fcntl

        with file.open() as opened, suppress(OSError):
            answer = fcntl.ioctl(opened.fileno(), _GET_GENERATION, bytes(8))
            return int.from_bytes(answer[:4], "little")
    return None
