"""The board's end: runs the recorder, carries its streams, and ends it all if the link drops."""

from __future__ import annotations

import os
import select
import signal
import sys
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NoReturn

import msgpack

from gatorpy import cache
from gatorpy.formats.elf import debug_paths, read_build_id, read_debug_link
from gatorpy.linux import own_process, processes
from gatorpy.linux.executables import Version, open_version, regular_status
from gatorpy.remote import wire
from gatorpy.remote.wire import MOST_PAYLOAD, Down, Up

# The arguments as typed, where to write the capture, and what to call that place.
Record = Callable[[list[str], str, str], int]

_READ_BYTES = 16 * wire.MOST_PAYLOAD
_PIPE_BYTES = 1 << 20  # the most that a pipe can hold
_MOST_WAITING = 64  # messages; beyond that the recorder and the workload wait, as for any pipe
_STARTING_S = 300
_RECORDER_GRACE_S = 8  # it gives the workload five
_GRACE_S = 2
_COMMANDS = (signal.SIGUSR1, signal.SIGUSR2)  # they would kill a recorder that is still starting
_CHUNK_BYTES = 16 * MOST_PAYLOAD


def lend(
    path: bytes, build_id: bytes | None, size: int, mtime_ns: int, kinds: list[str], room: int
) -> Iterator[tuple[Up, bytes]]:
    """A file larger than `room` is announced, but not sent."""
    with ExitStack() as descriptors:
        files = _find(path, build_id, size, mtime_ns, descriptors)
        for kind in kinds:
            if (fd := files.get(kind)) is not None:
                version = Version.of(os.fstat(fd))
                yield Up.FILE, b"%b %d" % (kind.encode(), version.size)
                if version.size <= room:
                    room -= version.size
                    yield from _parts(fd, version)
    yield Up.FETCHED, b""


def _parts(fd: int, version: Version) -> Iterator[tuple[Up, bytes]]:
    """Yields a file in parts. They end early, with an empty one, if it is rewritten meanwhile."""
    with suppress(OSError):
        for offset in range(0, version.size, _CHUNK_BYTES):
            part = os.pread(fd, _CHUNK_BYTES, offset)
            if Version.of(os.fstat(fd)) != version:
                break
            yield Up.PART, part
        else:
            return
    yield Up.PART, b""


def _find(
    path: bytes, build_id: bytes | None, size: int, mtime_ns: int, descriptors: ExitStack
) -> dict[str, int | None]:
    def first(paths: Iterable[bytes], is_right: Callable[[int], bool]) -> int | None:
        for candidate in paths:
            with suppress(OSError):
                if status := regular_status(candidate):
                    fd = open_version(candidate, Version.of(status))
                    descriptors.callback(os.close, fd)
                    if os.pread(fd, 4, 0) == b"\x7fELF" and is_right(fd):
                        return fd
        return None

    def is_same_build(fd: int) -> bool:
        return read_build_id(partial(os.pread, fd)) == build_id

    def is_same_file(fd: int) -> bool:
        status = os.fstat(fd)
        return (status.st_size, status.st_mtime_ns) == (size, mtime_ns) and is_same_build(fd)

    def is_linked(fd: int) -> bool:
        if binary is not None and os.path.sameopenfile(fd, binary):
            return False
        return is_same_build(fd) if build_id else bool(link and _checksum(fd) == link[1])

    key = cache.build_key(path, build_id, size, mtime_ns)
    kept = [os.fsencode(name) for name in cache.kept_files(path, build_id, size, mtime_ns)]
    kept_binary = [os.fsencode(name) for name in [cache.find(cache.BINARY, key, size)] if name]
    binary = first([path], is_same_file) or first(kept_binary, is_same_build)
    link = None if binary is None else read_debug_link(partial(os.pread, binary))
    debug = first([name for name in kept if name not in kept_binary], lambda _: True)
    debug = debug or first(debug_paths(path, build_id, link[0] if link else None, True), is_linked)
    return {cache.BINARY: binary, cache.DEBUG: debug}


def _checksum(fd: int) -> int:
    checksum = 0
    for offset in range(0, os.fstat(fd).st_size, _CHUNK_BYTES):
        checksum = zlib.crc32(os.pread(fd, _CHUNK_BYTES, offset), checksum)
    return checksum


class _Dropped(Exception):
    pass


class Agent:
    def __init__(self, mark: str, record: Record) -> None:
        self._mark, self._record = mark.encode(), record
        self._decoder = wire.DownDecoder()
        self._outbox: deque[bytes] = deque()
        self._patience_s: float = _STARTING_S
        self._heard_s = self._pinged_s = time.monotonic()
        self._recorder = 0  # its pid, while it runs
        self._is_recording = False
        self._toggles = 0  # of SIGUSR1, held until then
        self._sources: dict[int, Up] = {}
        self._input_fd: int | None = None
        self._input = b""
        self._loan: Iterator[tuple[Up, bytes]] | None = None

    def run(self) -> None:
        own_process.name_thread("gatorpy-link")
        processes.adopt()
        os.set_blocking(1, False)
        self._send(Up.READY)
        try:
            while True:
                self._turn()
        except (_Dropped, OSError):
            pass
        finally:
            if self._recorder:
                self._end_everything()

    def _send(self, kind: Up, payload: bytes = b"") -> None:
        self._outbox += wire.up(self._mark, kind, payload)

    def _turn(self) -> None:
        has_room = len(self._outbox) < _MOST_WAITING
        is_lending = has_room and self._loan
        readers = [0, *(self._sources if has_room else ())]
        writers = [1] * bool(self._outbox)
        writers += [self._input_fd] if self._input and self._input_fd else []
        readable, writable, _ = select.select(
            readers, writers, [], 0 if is_lending else wire.PING_S
        )
        now_s = time.monotonic()
        for fd in readable:
            if fd in self._sources:
                self._carry(fd, _READ_BYTES)
        if 0 in readable:
            self._heard_s = now_s
            self._listen()
        elif now_s > self._heard_s + self._patience_s:
            raise _Dropped
        if is_lending:
            self._lend()
        if self._input_fd in writable:
            self._pass_input()
        if self._recorder:
            self._watch_recorder()
        if now_s >= self._pinged_s + wire.PING_S and not self._outbox:
            self._pinged_s = now_s
            self._send(Up.PING)
        with suppress(BlockingIOError):
            while self._outbox:
                rest = self._outbox[0][os.write(1, self._outbox[0]) :]
                self._outbox.popleft()
                self._outbox.extendleft([rest] if rest else [])

    def _listen(self) -> None:
        if not (data := os.read(0, _READ_BYTES)):
            raise _Dropped
        for kind, payload in self._decoder.feed(data):
            if kind is Down.START:
                self._start(msgpack.unpackb(payload))
            elif kind is Down.SIGNAL:
                self._signal(signal.Signals[payload.decode()])
            elif kind is Down.INPUT and payload:
                self._input = payload
            elif kind is Down.INPUT:
                self._close_input()
            elif kind is Down.CLOSE:
                for fd in [fd for fd, source in self._sources.items() if source == payload]:
                    self._close(fd)
            elif kind is Down.FETCH:
                self._loan = lend(*msgpack.unpackb(payload))

    def _start(self, request: dict[str, Any]) -> None:
        self._patience_s = request["patience_s"]
        capture, stdin, stdout = os.pipe(), os.pipe(), os.pipe()
        # Where both go to one place, one pipe keeps their order.
        stderr = stdout if request["merged"] else os.pipe()
        self._recorder = os.fork()
        if not self._recorder:
            for number, fd in enumerate((stdin[0], stdout[1], stderr[1])):
                os.dup2(fd, number)
                with suppress(OSError):  # so that /dev/stdout opens under --user
                    os.fchmod(fd, 0o666)
            for fd in {capture[0], *stdin, *stdout, *stderr}:
                os.close(fd)
            self._become_recorder(request, capture[1])
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, _drop)
        for fd in {capture[1], stdin[0], stdout[1], stderr[1]}:
            os.close(fd)
        self._sources = {capture[0]: Up.CAPTURE, stdout[0]: Up.STDOUT, stderr[0]: Up.STDERR}
        self._input_fd = stdin[1]
        for fd in (*self._sources, stdin[1]):
            os.set_blocking(fd, False)

    def _become_recorder(self, request: dict[str, Any], capture: int) -> NoReturn:
        status = -1
        try:
            # Whatever the login left ignored or blocked, those that are passed on must arrive.
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, *_COMMANDS):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            typed = [os.fsdecode(word) for word in request["typed"]]
            status = self._record(typed, f"/dev/fd/{capture}", os.fsdecode(request["shown"]))
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            if status < 0:
                signal.raise_signal(signal.SIGKILL)
            os._exit(status)

    def _signal(self, number: int) -> None:
        if number in _COMMANDS and not self._is_recording:
            self._toggles += number == signal.SIGUSR1
        elif self._recorder:
            os.kill(self._recorder, number)

    def _carry(self, fd: int, size: int) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(fd, size)):
                return self._close(fd)
            self._send(self._sources[fd], data)
            if self._sources[fd] is Up.CAPTURE and not self._is_recording:
                self._is_recording = True
                if self._toggles % 2:
                    self._signal(signal.SIGUSR1)
        return None

    def _lend(self) -> None:
        if message := next(self._loan or iter(()), None):
            self._send(*message)
        else:
            self._loan = None

    def _pass_input(self) -> None:
        assert self._input_fd
        try:
            self._input = self._input[os.write(self._input_fd, self._input) :]
        except BrokenPipeError:
            return self._close_input()
        except BlockingIOError:
            return None
        return None if self._input else self._send(Up.INPUT_TAKEN)

    def _watch_recorder(self) -> None:
        status = processes.reap().get(self._recorder)
        if status is None and Up.CAPTURE not in self._sources.values():  # it is on its way out
            status = os.waitpid(self._recorder, 0)[1]
        if status is None:
            return
        self._recorder = 0
        # Not to their ends: what the workload chose to leave running may hold them open.
        for fd in list(self._sources):
            self._carry(fd, _PIPE_BYTES)
        self._close_all()
        if os.WIFSIGNALED(status):
            processes.end_descendants(_GRACE_S)
        self._send(Up.ENDED, b"%d" % os.waitstatus_to_exitcode(status))

    def _end_everything(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        # The recorder goes first, since only it can detach from a process that it has attached to.
        with suppress(ProcessLookupError):
            self._signal(signal.SIGTERM)
        self._close_all()
        deadline_s = time.monotonic() + _RECORDER_GRACE_S
        while self._recorder not in processes.reap() and time.monotonic() < deadline_s:
            time.sleep(0.05)
        processes.end_descendants(_GRACE_S)

    def _close(self, fd: int) -> None:
        del self._sources[fd]
        os.close(fd)

    def _close_input(self) -> None:
        fd, self._input_fd = self._input_fd, None
        if fd:
            os.close(fd)

    def _close_all(self) -> None:
        self._close_input()
        for fd in list(self._sources):
            self._close(fd)


def _drop(*_: object) -> None:
    raise _Dropped
