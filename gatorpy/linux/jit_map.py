"""One process's /tmp/perf-PID.map, in which a JIT names its code, read as it grows."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from gatorpy.linux import processes
from gatorpy.linux.clocks import now_ns

PIECE_BYTES = 1 << 20
_TAIL_BYTES = 1024
_BUFFER_BYTES = 4096
_TICK_NS = 10_000_000  # a file's time lags by up to this
_OLD_NS = 10_000_000_000


class JitMap:
    """A process's perf map. Whatever needs the process alive is read at once, since Java writes its
    map only as it exits."""

    def __init__(self, pid: int, mapped_ns: int) -> None:
        self.pid = pid
        self._has_proc = processes.proc_is_ours()
        age_ns = processes.age_ns(pid) if self._has_proc else None
        self._is_old = (age_ns or 0) > _OLD_NS
        self._started_ns = mapped_ns if age_ns is None else min(mapped_ns, now_ns() - age_ns)
        self._owners = {0, *(self._uids() or [os.geteuid()])}
        self._path = f"/tmp/perf-{processes.inner_id(pid) if self._has_proc else pid}.map"
        self._folder: int | None = None  # its own /tmp, where that is not ours
        if self._has_proc:
            self._find_folder()
        self.read_ns = self._started_ns  # when it was last read to its end
        self._fd: int | None = None
        self._offset = 0
        self._tail = b""  # what lies before the offset, unless the file has been rewritten

    def close(self) -> None:
        for fd in (self._fd, self._folder):
            if fd is not None:
                os.close(fd)

    def read(self) -> bytes:
        """The next piece of whole lines. Empty if there is none yet."""
        with suppress(OSError):
            # What is open comes first: it may have been unlinked since its last lines.
            return self._read_on() or (self._read_on() if self._open_new() else b"")
        return b""

    def unlink(self) -> None:
        """Removes the file if it is open, and so was checked. Its writer and we can go on."""
        with suppress(OSError):
            status = os.stat(self._path, dir_fd=self._folder, follow_symlinks=False)
            if self._fd is not None and os.path.samestat(status, os.fstat(self._fd)):
                os.unlink(self._path, dir_fd=self._folder)

    def exists(self) -> bool:
        return os.access(self._path, os.F_OK, dir_fd=self._folder)

    def last_line(self) -> bytes:
        """What follows the last newline, once all else is read, unless a buffer ended there."""
        with suppress(OSError):
            rest = b"" if self._fd is None else os.pread(self._fd, PIECE_BYTES, self._offset)
            if rest and b"\n" not in rest and (self._offset + len(rest)) % _BUFFER_BYTES:
                self._offset += len(rest)
                self._tail = (self._tail + rest)[-_TAIL_BYTES:]
                return rest + b"\n"
        return b""

    def _read_on(self) -> bytes:
        if self._fd is None:
            return b""
        data = os.pread(self._fd, len(self._tail) + PIECE_BYTES, self._offset - len(self._tail))
        if not data.startswith(self._tail):
            self._offset, self._tail = 0, b""
            return self._read_on()
        lines = data[len(self._tail) : data.rfind(b"\n") + 1]
        if not lines and len(data) - len(self._tail) == PIECE_BYTES:
            lines = data[len(self._tail) :]  # no line is so long, and it must not block the rest
        self._offset += len(lines)
        self._tail = (self._tail + lines)[-_TAIL_BYTES:]
        return lines

    def _open_new(self) -> bool:
        status = os.stat(self._path, dir_fd=self._folder, follow_symlinks=False)
        if self._fd is not None and os.path.samestat(status, os.fstat(self._fd)):
            return False
        # Anyone can write to /tmp, and a link there could bring any file into the capture.
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            return False
        if status.st_uid not in self._owners:
            self._owners.update(self._uids())  # it may have changed its user since
            if status.st_uid not in self._owners:
                return False
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        fd = os.open(self._path, flags, dir_fd=self._folder)
        if not os.path.samestat(status, os.fstat(fd)):
            os.close(fd)
            return False
        if self._fd is not None:
            os.close(self._fd)
        self._fd, self._offset, self._tail = fd, 0, b""
        if self._is_left_over(status):  # ours may yet add to it, as Python does, or rewrite it
            self._offset = status.st_size
            size = min(_TAIL_BYTES, status.st_size)
            self._tail = os.pread(fd, size, status.st_size - size)
        return True

    def _is_left_over(self, status: os.stat_result) -> bool:
        file_age_ns = time.time_ns() - status.st_mtime_ns
        if 0 <= file_age_ns <= now_ns() - self._started_ns + _TICK_NS:
            return False
        # The clock may have been set since a service wrote it, as on a board soon after boot.
        for route in processes.descriptors(self.pid) if self._is_old else ():
            with suppress(OSError):
                if os.readlink(route).endswith(b".map") and os.path.samestat(
                    os.stat(route), status
                ):
                    return False
        return True

    def _uids(self) -> list[int]:
        uids = processes.status_field(self.pid, "Uid") if self._has_proc else ""
        return [int(uid) for uid in uids.split()]

    def _find_folder(self) -> None:
        root = f"/proc/{self.pid}/root"
        folder = f"{root}/tmp"
        with suppress(OSError):  # the kernel would follow an absolute link from our own root
            if (target := os.readlink(folder)).startswith("/"):
                folder = root + target
        with suppress(OSError):
            fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            if os.path.isdir("/tmp") and os.path.samestat(os.fstat(fd), os.stat("/tmp")):
                os.close(fd)
            else:
                self._folder, self._path = fd, os.path.basename(self._path)
            return
        # Its /tmp is out of reach, and in ours its inner number may be another process's.
        self._path = f"/tmp/perf-{self.pid}.map"
