"""One machine's rotated captures in a folder, which may hold other files too."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import time
from contextlib import suppress

from gatorpy.folders import draft_path, final_path, is_closed_draft
from gatorpy.record.destination import create_private, write_all

_FULL = (errno.ENOSPC, errno.EDQUOT)


class Folder:
    def __init__(self, path: str, keep_bytes: int | None) -> None:
        self.path, self.keep_bytes = path, keep_bytes
        self._host = re.sub(r"[^\w-]", "_", os.uname().nodename, flags=re.ASCII) or "host"
        self._own = re.compile(rf"{self._host}-\d{{8}}T\d{{6}}\.\d{{3}}Z\.gpy")

    def begin_draft(self) -> tuple[str, int]:
        """Returns its path, and a descriptor that holds its lock."""
        time_ms = time.time_ns() // 10**6
        while True:
            when = time.strftime("%Y%m%dT%H%M%S", time.gmtime(time_ms // 1000))
            path = os.path.join(self.path, f"{self._host}-{when}.{time_ms % 1000:03}Z.gpy")
            if not (os.path.lexists(path) or os.path.lexists(draft_path(path))):
                fd = create_private(draft_path(path))
                fcntl.flock(fd, fcntl.LOCK_EX)
                return draft_path(path), fd
            time_ms += 1

    def makes_room(self, failure: OSError) -> bool:
        """On a full disk, --keep gives up what is oldest."""
        return failure.errno in _FULL and bool(self.keep_bytes)

    def write(self, fd: int, data: bytes) -> None:
        start = os.lseek(fd, 0, os.SEEK_CUR)
        try:
            write_all(fd, data)
        except OSError as failure:
            if not self.makes_room(failure):
                raise
            captures = self._captures()
            self._trim(captures[:-1], sum(size for _, size in captures[:-1]) - len(data))
            write_all(fd, data[os.lseek(fd, 0, os.SEEK_CUR) - start :])

    def closed_drafts(self) -> list[str]:
        """Oldest first. An empty one may be about to be locked."""
        drafts = [path for path in self._own_files() if is_closed_draft(path)]
        return [path for path in drafts if os.path.getsize(path)]

    def publish(self, draft: str, finished: str | None = None) -> None:
        """Gives a draft, or the file that was made of it, its place."""
        source = finished or draft
        with open(source, "rb") as file:
            os.fsync(file.fileno())
        if self.keep_bytes:
            self._trim(self._captures(), self.keep_bytes - os.path.getsize(source))
        os.replace(source, final_path(draft))
        if finished:
            os.unlink(draft)

    def _own_files(self) -> list[str]:
        with os.scandir(self.path) as entries:
            own = (one for one in entries if self._own.fullmatch(final_path(one.name)))
            return sorted(one.path for one in own if one.is_file(follow_symlinks=False))

    def _captures(self) -> list[tuple[str, int]]:
        found = []
        for path in (path for path in self._own_files() if path == final_path(path)):
            with suppress(FileNotFoundError):  # as when it has been shipped
                found.append((path, os.path.getsize(path)))
        return found

    def _trim(self, captures: list[tuple[str, int]], most_bytes: int) -> None:
        excess = sum(size for _, size in captures) - most_bytes
        for path, size in captures:
            if excess <= 0:
                return
            with suppress(FileNotFoundError):
                os.unlink(path)
            excess -= size
