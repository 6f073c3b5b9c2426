"""The capture's file: checked before anything starts, and replaced only once the run has."""

from __future__ import annotations

import errno
import os
import select
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NamedTuple

from gatorpy.errors import GatorpyError, UsageError

STANDARD_OUTPUT = "-"
_PRIVATE = 0o600  # a capture holds kernel addresses and other users' command lines


class Written(NamedTuple):
    """A capture's file, as the recorder made it."""

    path: str
    inode: int

    def is_in_place(self) -> bool:
        return os.path.isfile(self.path) and os.stat(self.path).st_ino == self.inode


class Destination:
    def __init__(self, path: str) -> None:
        self.path = path
        self.written: list[Written] = []  # its own file, and any dumps beside that
        if path == STANDARD_OUTPUT:
            if not sys.__stdout__:
                raise self.error(OSError(errno.EBADF, "it is closed"))
            if os.isatty(1):
                raise UsageError(
                    "won't write a binary capture to the terminal.", "Pipe it, or use -o FILE."
                )
            return
        try:
            check_writable(path)
            if not _is_stream(path):
                self._check_folder()
        except OSError as failure:
            raise self.error(failure) from None

    @property
    def is_file(self) -> bool:
        return self.path != STANDARD_OUTPUT and not _is_stream(self.path)

    @contextmanager
    def replacement(self, keep_old: bool) -> Iterator[BinaryIO]:
        """A file takes its place only once it is whole, so it can be made from the one there."""
        path, draft = os.path.realpath(self.path), None
        try:
            if self.is_file:
                draft = os.path.join(os.path.dirname(path), f".gatorpy-{os.getpid()}")
            with (
                _removed_if_ended(draft),
                open(create_private(draft) if draft else self.open(), "wb") as file,
            ):
                yield file
            if draft and keep_old:
                _set_aside(path)
            if draft:
                os.replace(draft, path)
        except BrokenPipeError:
            raise
        except OSError as failure:
            raise self.error(failure, is_recording=False) from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft or "")

    def open(self) -> int:
        if self.path == STANDARD_OUTPUT:
            return os.dup(1)
        if _is_stream(self.path):
            return os.open(self.path, os.O_WRONLY | os.O_APPEND)
        path = os.path.realpath(self.path)
        _set_aside(path)
        fd = create_private(path)
        self.written.insert(0, Written(self.path, os.fstat(fd).st_ino))
        return fd

    def error(self, failure: OSError, is_recording: bool = True) -> GatorpyError:
        return write_error(
            "standard output" if self.path == STANDARD_OUTPUT else self.path, failure, is_recording
        )

    def _check_folder(self) -> None:
        path = os.path.realpath(self.path)
        _try_creating_in(os.path.dirname(path))
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path + ".old").st_mode) and os.path.exists(path):
                raise OSError(errno.EISDIR, f"{self.path}.old is a directory")


def check_writable(path: str) -> None:
    """Raises the OSError that writing would, and changes nothing."""
    if not path:
        raise OSError(errno.ENOENT, "the name is empty")
    if os.path.isdir(path) or path.endswith("/"):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    try:
        os.stat(path)
    except FileNotFoundError:
        _try_creating_in(os.path.dirname(os.path.realpath(path)))
        return
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def write_error(name: str, failure: OSError, is_recording: bool = True) -> GatorpyError:
    fix = "Choose another place with -o."
    less = ", or record less, as with --max-size" if is_recording else ""
    if failure.errno in (errno.ENOSPC, errno.EDQUOT):
        fix = f"Make room{less}."
    elif failure.errno == errno.EFBIG:
        fix = f"Raise the limit on a file's size (ulimit -f){less}."
    return GatorpyError(f"can't write {name}: {failure.strerror}.", fix)


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # a pipe that its other user made non-blocking
            waiting = select.poll()
            waiting.register(fd, select.POLLOUT)
            waiting.poll()


def give_to_invoking_user(file: int | str) -> None:
    """Under sudo, gives the file to the invoking user, so that reading it needs no sudo."""
    with suppress(KeyError, ValueError, OSError, AttributeError):
        if os.geteuid() == 0:
            os.chown(file, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))


@contextmanager
def _removed_if_ended(draft: str | None) -> Iterator[None]:
    """Removes the draft if a signal that raises no exception ends us. We still die of it."""

    def end(number: int, _: object) -> None:
        with suppress(OSError):
            os.unlink(draft or "")
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP) if draft and os.name == "posix" else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                with suppress(ValueError):  # not the main thread
                    handlers.callback(signal.signal, number, signal.signal(number, end))
        yield


def _set_aside(path: str) -> None:
    with suppress(FileNotFoundError):
        if os.path.getsize(path):
            os.replace(path, path + ".old")
        else:
            os.unlink(path)


def create_private(path: str) -> int:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), _PRIVATE)
    with suppress(
        OSError, AttributeError
    ):  # some file systems have no modes or owners; nor Windows
        os.fchmod(fd, _PRIVATE)
    give_to_invoking_user(fd)
    return fd


def _try_creating_in(folder: str) -> None:
    probe = os.path.join(folder, f".gatorpy-{os.getpid()}")
    os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _PRIVATE))
    os.unlink(probe)


def _is_stream(path: str) -> bool:
    """A pipe, a device or an open descriptor: to be written to, never renamed."""
    descriptor = os.path.abspath(path).startswith(("/dev/fd/", "/dev/std", "/proc/"))
    return descriptor or (os.path.exists(path) and not os.path.isfile(path))
