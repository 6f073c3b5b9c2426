"""The files behind executable maps, identified so that a reader never trusts another build."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter

from gatorpy.formats.elf import read_build_id
from gatorpy.formats.kernel.sideband import Mapping
from gatorpy.frozen import frozen
from gatorpy.linux import processes
from gatorpy.linux.clocks import now_ns

_REMEMBERED_ROOTS = 16
_REMEMBERED_FILES = 4096
_version_of = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns")


@frozen
class Identity:
    build_id: bytes | None
    size: int
    mtime_ns: int


@frozen
class Version:
    """A file's contents, as far as `stat` tells."""

    device: int
    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Version:
        return cls(*_version_of(status))


@frozen
class FoundFile:
    route: bytes  # a path that leads to it, for now
    root: bytes  # what goes before the paths of its process
    version: Version
    identity: Identity
    is_elf: bool  # and readable
    is_hidden: bool  # its own path leads elsewhere, or nowhere


class ExecutableFinder:
    def __init__(self) -> None:
        self._has_proc = processes.proc_is_ours()
        self._insides: dict[tuple[Version, int], tuple[bool, bytes | None]] = {}
        self._in_plain_view: dict[tuple[object, ...], FoundFile] = {}  # as every process's libc is
        # A brief process is gone before we look, but its root is often one that we have seen.
        # Paths, since a descriptor would keep the workload from unmounting it.
        self._roots: deque[bytes] = deque(maxlen=_REMEMBERED_ROOTS)

    def find(self, mapping: Mapping) -> FoundFile | None:
        """The file that was mapped, or None if it has since gone or been rewritten."""
        plain = regular_status(mapping.path)
        for root, route, status in self._candidates(mapping, plain):
            is_hidden = not (plain and os.path.samestat(plain, status))
            key = (mapping.path, *_version_of(status), status.st_ctime_ns)
            if not is_hidden and (known := self._in_plain_view.get(key)):
                return known
            version = Version.of(status)
            try:
                is_elf, build_id = self._look_inside(route, version, status.st_ctime_ns)
            except OSError:
                continue
            if is_hidden and not is_elf:  # such as a JIT's memory
                return None
            if is_hidden and root not in self._roots:
                self._remember(root)
            if not is_hidden:
                root, route = b"", mapping.path  # which outlives the process
            identity = Identity(build_id, version.size, version.mtime_ns)
            found = FoundFile(route, root, version, identity, is_elf, is_hidden)
            if is_elf and not is_hidden:
                if len(self._in_plain_view) >= _REMEMBERED_FILES:
                    self._in_plain_view.clear()
                self._in_plain_view[key] = found
            return found
        return None

    def _candidates(
        self, mapping: Mapping, plain: os.stat_result | None
    ) -> Iterator[tuple[bytes, bytes, os.stat_result]]:
        """A root, a route and its status, for each file that must be the mapped one."""
        path, own = mapping.path, b"/proc/%d/root" % mapping.pid
        # Its own root is slow to ask, and can add nothing if the device agrees too.
        is_plain = plain and (os.major(plain.st_dev), os.minor(plain.st_dev)) == mapping.device
        if plain and is_plain and plain.st_ino == mapping.inode and _is_untouched(plain, mapping):
            yield b"", path, plain
        inside = regular_status(own + path) if self._has_proc else None
        for root, status in ((own, inside), (b"", plain)):
            if status and status.st_ino == mapping.inode and _is_untouched(status, mapping):
                yield root, root + path, status
        # Unlinking changes a file's ctime, so for one that is still held, mtime has to do.
        for route in _held_by_process(mapping) if self._has_proc else ():
            status = regular_status(route)
            if status and status.st_ino == mapping.inode and _is_unwritten(status, mapping):
                yield own, route, status
        for root in self._roots.copy():
            status = regular_status(root + path)
            if status and status.st_ino == mapping.inode and _is_untouched(status, mapping):
                yield root, root + path, status
        # Some overlay file systems show other inode numbers than the kernel maps. There, a
        # file in the process's own root that nothing has touched since must be the same one.
        if inside and _is_untouched(inside, mapping):
            yield own, own + path, inside

    def _look_inside(
        self, route: bytes, version: Version, ctime_ns: int
    ) -> tuple[bool, bytes | None]:
        """Whether it is ELF, and its build ID."""
        if known := self._insides.get((version, ctime_ns)):
            return known
        try:
            fd = open_version(route, version)
        except PermissionError:
            return False, None
        try:
            inside = os.pread(fd, 4, 0) == b"\x7fELF", read_build_id(partial(os.pread, fd))
            if Version.of(os.fstat(fd)) != version:
                raise OSError(errno.ESTALE, "it has changed")
        finally:
            os.close(fd)
        if len(self._insides) >= _REMEMBERED_FILES:
            self._insides.clear()
        self._insides[version, ctime_ns] = inside
        return inside

    def _remember(self, root: bytes) -> None:
        with suppress(OSError):
            target = os.readlink(root)  # a chroot's own path; "/" for another mount namespace
            root = target if target != b"/" and os.path.samefile(target, root) else root
        if root not in self._roots:
            self._roots.appendleft(root)


def regular_status(path: bytes) -> os.stat_result | None:
    """Opening a pipe can block, and opening a device can do anything, so this comes first."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def open_version(route: bytes, version: Version) -> int:
    fd = os.open(route, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if Version.of(os.fstat(fd)) != version:
        os.close(fd)
        raise OSError(errno.ESTALE, "it has changed")
    return fd


def gains_privilege(path: bytes) -> bool:
    """Whether exec would raise its rights, which the kernel withholds from a traced task."""
    try:
        mode = os.stat(path).st_mode
        setgid = mode & stat.S_ISGID and mode & stat.S_IXGRP
        return bool(mode & stat.S_ISUID or setgid or os.getxattr(path, "security.capability"))
    except OSError:
        return False


def _held_by_process(mapping: Mapping) -> Iterator[bytes]:
    yield b"/proc/%d/map_files/%x-%x" % (mapping.pid, mapping.start, mapping.end)  # root only
    yield b"/proc/%d/exe" % mapping.pid
    if mapping.path.endswith(b" (deleted)"):
        for route in processes.descriptors(mapping.pid):
            with suppress(OSError):
                if os.readlink(route) == mapping.path:
                    yield route


def _is_untouched(status: os.stat_result, mapping: Mapping) -> bool:
    # `cp -p` brings an old mtime with it, and a new file often gets the old one's inode.
    return _is_unwritten(status, mapping) and not _since(mapping, status.st_ctime_ns)


def _is_unwritten(status: os.stat_result, mapping: Mapping) -> bool:
    return not _since(mapping, status.st_mtime_ns)


def _since(mapping: Mapping, file_time_ns: int) -> bool:
    # A file may be mapped microseconds after it is written, and we may be preempted between the
    # two clocks. That only ever makes the file seem newer, so one reading to the contrary decides.
    # A time in the future is no change: boards without a clock battery are full of them.
    return all(0 <= time.time_ns() - file_time_ns < now_ns() - mapping.time_ns for _ in range(3))
