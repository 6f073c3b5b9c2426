"""Copies executables into the cache, so that a capture keeps its names after a rebuild.

The workload's are kept, and any that only their own process can reach. They are copied and never
linked, since `cp new old` rewrites a file in place. To copy a large one would take the disk and a
CPU from the workload as it starts, so one that is unlikely to change waits for the end.
"""

from __future__ import annotations

import errno
import heapq
import itertools
import os
import shutil
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from gatorpy import cache
from gatorpy.formats.elf import debug_paths, read_build_id, read_debug_link
from gatorpy.frozen import frozen
from gatorpy.linux import own_process
from gatorpy.linux.executables import FoundFile, Version, open_version, regular_status
from gatorpy.record.notices import Notices
from gatorpy.text.words import count_of, decode_name, format_size, printable

_CHUNK_BYTES = 1 << 20
_SMALL_BYTES = 8 << 20
_SETTLED_S = 24 * 3600  # since it was built
_SPARE_DISK_BYTES = 32 << 20  # the capture may be on the same disk, and matters more
_MOST_DESCRIPTORS = 256
_OTHERS_SHARE = 0.5  # of the cache, for processes outside the workload
_OTHERS_GRACE_S = 3  # and how long they may hold up the end
_RENEWAL_S = 600  # how often a recording with no end may fill the cache again
_MOST_LISTED = cache.MOST_ENTRIES  # more would push out the first, whatever their size


@frozen
class _Copy:
    kind: str
    key: str
    path: bytes  # as its process knows it
    found: FoundFile
    is_workloads: bool
    fd: int | None = None  # held, so that unlinking the file does no harm
    crc: int | None = None  # the proof, for a debug file with no build ID


class _Changed(Exception):
    """The file changed while it was copied. The report warns of that if it matters."""


class BinaryCache:
    def __init__(self) -> None:
        self.is_endless = False  # so its latest files matter more than its first
        self._began_s, self._renewed_s = time.time(), time.monotonic()
        self._bound = cache.bound_bytes()
        self._lock = threading.Condition()
        self._offered: dict[tuple[str, str, int], bool] = {}  # whether as the workload's
        # Small files and large, each with a thread, so that a program that is about to be rebuilt
        # never waits behind a browser. The threads stay, since a start or an exit wakes the drain.
        self._lanes: tuple[list[tuple[bool, int, int, _Copy]], ...] = ([], [])
        self._put_off: list[_Copy] = []
        self._has_thread, self._is_finishing = [False, False], False
        self._order = itertools.count()
        self._descriptors: int | None = None  # that may yet be held
        self._used_bytes = {True: 0, False: 0}  # the workload's, and others'
        self._unkept: dict[tuple[str, str], tuple[bytes, str]] = {}  # the path, and why
        self._others_end_s = float("inf")

    def offer(self, path: bytes, found: FoundFile, is_workloads: bool) -> None:
        if self._bound and (is_workloads or found.is_hidden):
            self._renew_if_due()
            identity = found.identity
            key = cache.build_key(path, identity.build_id, identity.size, identity.mtime_ns)
            self._add(_Copy(cache.BINARY, key, path, found, is_workloads))

    def finish(self) -> None:
        self._others_end_s = time.monotonic() + _OTHERS_GRACE_S
        with self._lock:
            self._is_finishing = True
            while self._put_off:
                self._queue(self._put_off.pop())
            self._lock.notify_all()
            self._lock.wait_for(lambda: not any(self._has_thread))

    def tell(self, notices: Notices) -> None:
        asked = os.environ.get("GATORPY_CACHE_SIZE", "")
        if asked.strip() and cache.parse_size(asked) is None:
            notices.add(
                "cache_size",
                f"GATORPY_CACHE_SIZE is {asked!r}, which is not a size, so the cache holds up to"
                f" {format_size(self._bound)}. Give one such as 500M or 2G, or 0 to turn it off.",
            )
        if unkept := list(self._unkept.copy().values()):
            path, reason = unkept[0]
            what = decode_name(os.path.basename(path))
            about = "at least " if len(unkept) >= _MOST_LISTED else ""
            what += f" and {about}{count_of(len(unkept) - 1, 'other file')}" if unkept[1:] else ""
            where = f" in {folder}" if (folder := cache.folder()) else ""
            setting = (
                "raise GATORPY_CACHE_SIZE" if reason == self._full else "set GATORPY_CACHE_DIR"
            )
            notices.add(
                "not_kept",
                printable(f"can't keep a copy of {what}{where}: {reason}.")
                + f" After a rebuild, annotate and a raw capture would lack it: {setting}.",
            )

    @property
    def _full(self) -> str:
        return f"the cache holds only {format_size(self._bound)}"

    def _renew_if_due(self) -> None:
        is_due = self.is_endless and time.monotonic() > self._renewed_s + _RENEWAL_S
        if is_due or len(self._offered) >= _MOST_LISTED:
            with self._lock:
                self._offered, self._used_bytes = {}, {True: 0, False: 0}
                self._renewed_s = time.monotonic()

    def _add(self, copy: _Copy) -> None:
        version = copy.found.version
        name = (copy.kind, copy.key, version.size)
        with self._lock:
            if self._offered.get(name) in (True, copy.is_workloads):
                return
            self._offered[name] = copy.is_workloads
            if self._descriptors is None:
                self._descriptors = min(_MOST_DESCRIPTORS, own_process.free_descriptors() // 4)
            may_hold = self._descriptors > (0 if copy.is_workloads else _MOST_DESCRIPTORS // 4)
        if may_hold:
            with suppress(OSError):
                copy = replace(copy, fd=open_version(copy.found.route, version))
        can_wait = not self.is_endless and _can_wait(copy, self._began_s)
        with self._lock:
            self._descriptors -= copy.fd is not None
            self._note(copy, "the copy was not finished in time")
            (self._put_off.append if can_wait and not self._is_finishing else self._queue)(copy)

    def _queue(self, copy: _Copy) -> None:
        """Call it with the lock held."""
        version = copy.found.version
        lane = version.size > _SMALL_BYTES
        # The newest is the likeliest to be rebuilt.
        rank = (not copy.is_workloads, -version.mtime_ns, next(self._order))
        heapq.heappush(self._lanes[lane], (*rank, copy))
        self._lock.notify_all()
        if not self._has_thread[lane]:
            try:
                threading.Thread(target=self._work, args=(lane,), daemon=True).start()
                self._has_thread[lane] = True
            except RuntimeError as failure:
                self._note(copy, str(failure))

    def _note(self, copy: _Copy, problem: str | None) -> None:
        is_listed = (copy.kind, copy.key) in self._unkept
        if not problem:
            self._unkept.pop((copy.kind, copy.key), None)
        elif copy.is_workloads and (is_listed or len(self._unkept) < _MOST_LISTED):
            self._unkept[copy.kind, copy.key] = (copy.path, problem)

    def _work(self, lane: int) -> None:
        own_process.name_thread("gatorpy-keep")
        while copy := self._next(lane):
            try:
                self._keep(copy)
                self._note(copy, None)
            except _Changed:
                self._note(copy, None)
                with self._lock:  # the same build may turn up again
                    self._offered.pop((copy.kind, copy.key, copy.found.version.size), None)
            except OSError as failure:
                reason = failure.strerror or str(failure)
                self._note(copy, reason[:1].lower() + reason[1:])

    def _next(self, lane: int) -> _Copy | None:
        with self._lock:
            self._lock.wait_for(lambda: self._lanes[lane] or self._is_finishing)
            if self._lanes[lane]:
                return heapq.heappop(self._lanes[lane])[-1]
            self._has_thread[lane] = False
            self._lock.notify_all()
            return None

    def _keep(self, copy: _Copy) -> None:
        version = copy.found.version
        try:
            fd = open_version(copy.found.route, version) if copy.fd is None else copy.fd
        except OSError:
            raise _Changed from None
        try:
            if copy.kind == cache.BINARY:
                for debug in _debug_files(copy, fd):
                    self._add(debug)
            self._reserve(copy)
            if not cache.find(copy.kind, copy.key, version.size):
                cache.put(copy.kind, copy.key, partial(self._write, copy, fd), version.size)
        finally:
            os.close(fd)
            with self._lock:
                self._descriptors = (self._descriptors or 0) + (copy.fd is not None)

    def _reserve(self, copy: _Copy) -> None:
        """A run that wanted more than the cache holds would push out its own first files."""
        size, used = copy.found.version.size, self._used_bytes
        with self._lock:
            too_much = not copy.is_workloads and used[False] + size > self._bound * _OTHERS_SHARE
            if too_much or sum(used.values()) + size > self._bound:
                raise OSError(errno.EFBIG, self._full)
            used[copy.is_workloads] += size

    def _write(self, copy: _Copy, fd: int, output: BinaryIO) -> None:
        version, build_id = copy.found.version, copy.found.identity.build_id
        disk = shutil.disk_usage(output.name)
        if disk.total and disk.free < version.size + _SPARE_DISK_BYTES:
            raise OSError(errno.ENOSPC, "its disk is nearly full")
        crc = 0
        for offset in range(0, version.size, _CHUNK_BYTES):
            if not copy.is_workloads and time.monotonic() > self._others_end_s:
                raise OSError(errno.ETIMEDOUT, "the recording has ended")
            chunk = os.pread(fd, _CHUNK_BYTES, offset)
            crc = crc if copy.crc is None else zlib.crc32(chunk, crc)
            output.write(chunk)
        same = Version.of(os.fstat(fd)) == version and output.tell() == version.size
        if copy.crc is None:
            same = same and read_build_id(partial(os.pread, fd)) == build_id
        if not same or copy.crc not in (None, crc):
            raise _Changed


def _can_wait(copy: _Copy, began_s: float) -> bool:
    """An installed program is replaced by a new file. It is the user's own that get written over:
    one that is new, in the working folder, or put there by the workload."""
    version = copy.found.version
    age_s = abs(time.time() - version.mtime_ns / 1e9)  # a board's clock can be years behind
    if copy.fd is None or not copy.is_workloads or version.size <= _SMALL_BYTES:
        return False
    with suppress(OSError):
        is_at_work = copy.path.startswith(os.path.join(os.getcwdb(), b""))
        if age_s > _SETTLED_S and not is_at_work and os.fstat(copy.fd).st_ctime < began_s:
            return own_process.can_hold_unnoticed(copy.fd)
    return False


def _debug_files(binary: _Copy, fd: int) -> Iterator[_Copy]:
    """Yields the debug files that a rebuild would replace, or that only the process's root
    holds."""
    found, build_id = binary.found, binary.found.identity.build_id
    name, crc = None, None
    with suppress(OSError):
        name, crc = read_debug_link(partial(os.pread, fd)) or (None, None)
    for path in debug_paths(binary.path, build_id, name, with_system=found.is_hidden):
        status = regular_status(found.root + path)
        if status and (version := Version.of(status)) != found.version:
            debug = replace(found, route=found.root + path, version=version)
            proof = None if build_id else crc
            yield _Copy(cache.DEBUG, binary.key, path, debug, binary.is_workloads, crc=proof)
