"""The files behind executable maps, identified so that a reader never trusts another build."""

from __future__ import annotations

import os
import stat
import time
from dataclasses import dataclass
from functools import lru_cache, partial

from gatorpy.formats.build_id import read_build_id
from gatorpy.formats.sideband import Mapping
from gatorpy.linux.clocks import now_ns


@dataclass(frozen=True)
class Identity:
    build_id: bytes | None
    size: int
    mtime_ns: int


def identify(mapping: Mapping) -> Identity | None:
    """The file that was mapped, or None if it has since gone or been rewritten."""
    through_root = b"/proc/%d/root" % mapping.pid + mapping.path  # right in a container too
    for path in (mapping.path, through_root):
        try:
            status = os.stat(path)
            # Some overlay file systems show other inode numbers than the kernel maps. There, a
            # file in the process's own root that nothing has touched since must be the same one.
            same = status.st_ino == mapping.inode or (
                path == through_root and not _since(mapping, status.st_ctime_ns)
            )
            if same and stat.S_ISREG(status.st_mode) and not _since(mapping, status.st_mtime_ns):
                version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
                return Identity(_build_id(path, version), status.st_size, status.st_mtime_ns)
        except OSError:
            continue
    return None


def gains_privilege(path: bytes) -> bool:
    """Whether exec would raise its rights, which the kernel withholds from a traced task."""
    try:
        mode = os.stat(path).st_mode
        setgid = mode & stat.S_ISGID and mode & stat.S_IXGRP
        return bool(mode & stat.S_ISUID or setgid or os.getxattr(path, "security.capability"))
    except OSError:
        return False


def _since(mapping: Mapping, file_time_ns: int) -> bool:
    # A time in the future is no change: boards without a clock battery are full of them.
    return 0 <= time.time_ns() - file_time_ns < now_ns() - mapping.time_ns


@lru_cache(maxsize=4096)
def _build_id(path: bytes, _version: tuple[int, ...]) -> bytes | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        return None
    try:
        return read_build_id(partial(os.pread, fd))
    finally:
        os.close(fd)
