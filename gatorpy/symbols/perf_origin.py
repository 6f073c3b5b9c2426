"""What on this machine is provably what a perf.data recorded, where that has no build ID for it.

A record has a file's inode, and a time since boot. Neither means anything on another machine.
"""

from __future__ import annotations

import os
import struct
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from gatorpy.formats.build_id import read_build_id
from gatorpy.formats.perf_data.maps import MappedFile
from gatorpy.symbols.files import Damaged, File, read
from gatorpy.symbols.search import Binary

_WALL_CLOCK_NS = 10**18  # no time since boot is this large
_DRIFT_NS = 10**9  # between perf's clock and the one that is read here
_GET_GENERATION = 0x8000_7601 | struct.calcsize("l") << 16  # FS_IOC_GETVERSION


@dataclass(frozen=True)
class _FileHere:
    binary: Binary
    changed_ns: int  # unlike the modification time, this one can't be set back
    is_other_inode: bool
    has_same_generation: bool
    has_same_device: bool


@dataclass(frozen=True)
class Origin:
    hostname: str | None
    kernel: str | None
    written_ns: int | None  # the file's modification time; None for a pipe

    def is_this_boot(self, time_ns: int | None) -> bool:
        """`time_ns` is that of any record."""
        if sys.platform != "linux" or None in (self.hostname, self.kernel) or self._is_elsewhere():
            return False
        dates_ns = [date for date in (self.written_ns, _date(time_ns)) if date is not None]
        return bool(dates_ns) and all(_boot_ns() < d < time.time_ns() + _DRIFT_NS for d in dates_ns)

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
        is_meanwhile = date_ns - _DRIFT_NS < here.changed_ns <= (self.written_ns or 0)
        return is_meanwhile and here.binary.build_id == build_id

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
            status.st_ctime_ns,
            is_other_inode=status.st_ino != mapped.inode or generation not in (None, wanted),
            has_same_generation=generation == wanted,
            has_same_device=(os.major(status.st_dev), os.minor(status.st_dev)) == mapped.device,
        )

    def _is_elsewhere(self) -> bool:
        here = os.uname()
        return self.hostname not in (None, here.nodename) or self.kernel not in (None, here.release)

    def _latest_ns(self, time_ns: int | None) -> int:
        """The latest date that a record can have; 0 if there is no telling."""
        date_ns = _date(time_ns)
        if date_ns is not None and date_ns > time.time_ns() + _DRIFT_NS:  # so, of an earlier boot
            return min(self.written_ns or 0, _boot_ns())
        if self.written_ns is None or date_ns is None:
            return self.written_ns or date_ns or 0
        return min(self.written_ns, date_ns + _DRIFT_NS)


def _boot_ns() -> int:
    if sys.platform != "linux":
        return 0
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _date(time_ns: int | None) -> int | None:
    """Supposing that it is of this boot. A suspend can only make it too early."""
    if time_ns is None or time_ns > _WALL_CLOCK_NS:
        return time_ns
    return _boot_ns() + time_ns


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
