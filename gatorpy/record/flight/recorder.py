"""Joins a history to a recording: cuts it on a timer, and writes it on SIGUSR2 and at the end."""

from __future__ import annotations

import itertools
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.spares import Encoder
from gatorpy.linux.clocks import now_ns
from gatorpy.record.destination import Destination, Written, create_private, write_all, write_error
from gatorpy.record.flight.excerpt import Excerpt
from gatorpy.record.flight.history import FrameHistory
from gatorpy.record.options import Cut, Cutter, FlightOptions
from gatorpy.record.outcome import Console, Kept
from gatorpy.record.writer import THREAD_LIMITS, Writer
from gatorpy.text.words import format_size

_CUTS, _LEAST_STEP_S = 10, 0.1  # each costs a reading of /proc
_MOST_DUMPS = 2  # on their way at once, each with its own hold on memory
_FOR_A_PIPE = "capture.gpy"


class DumpFailed(GatorpyError):
    """Which is no reason to stop recording."""


class DumpFiles:
    """Beside capture.gpy they are capture-1.gpy and so on, passing over any that exists."""

    def __init__(self, destination: Destination) -> None:
        self._stem, self._suffix = os.path.splitext(
            destination.path if destination.is_file else _FOR_A_PIPE
        )
        self._number = 1
        self._written = destination.written

    @property
    def pattern(self) -> str:
        return f"{self._stem}-N{self._suffix}"

    def write(self, frames: Iterable[tuple[str, Body]]) -> tuple[str, int]:
        """Returns its path and size."""
        fd = None
        try:
            while fd is None:
                path = f"{self._stem}-{self._number}{self._suffix}"
                with suppress(FileExistsError):
                    fd = create_private(path)
                self._number += 1
            try:
                size = write_capture(fd, frames)
                self._written.append(Written(path, os.fstat(fd).st_ino))
                return path, size
            finally:
                os.close(fd)
        except OSError as failure:
            error = write_error(path, failure)
            left = "What was written can be read."
            with suppress(OSError):
                if fd is not None and not os.path.getsize(path):
                    os.unlink(path)
            fixes = [left] * os.path.exists(path)
            raise DumpFailed(error.cause, *fixes, "The recording goes on.") from None


def write_capture(fd: int, frames: Iterable[tuple[str, Body]]) -> int:
    size, encoder = 0, Encoder()
    for kind, body in frames:
        write_all(fd, frame := encoder.encode(kind, body))
        size += len(frame)
    return size


class FlightRecorder:
    def __init__(
        self,
        options: FlightOptions,
        destination: Destination,
        writer: Writer,
        console: Console,
        resources: ExitStack,
    ) -> None:
        self.kept: Kept | None = None  # once it has finished
        self._options, self._writer, self._console = options, writer, console
        self._resources = resources
        self._destination = destination
        self._files = DumpFiles(self._destination)
        self._history = FrameHistory(int(options.last_s * 1e9), options.most_bytes, self._give)
        self._loop = trio.lowlevel.current_trio_token()
        self._excerpts, self._to_write = trio.open_memory_channel[Excerpt](_MOST_DUMPS + 1)
        self._numbers = itertools.count(1)
        self._dumps = 0  # asked for, and not yet written
        self._has_asked = False
        self._failure: GatorpyError | None = None
        self._done = trio.Event()
        self._cutter: Cutter
        writer.listeners.append(self._add)

    @property
    def size_bytes(self) -> int:
        return self.kept.size_bytes if self.kept else self._history.size_bytes

    async def run(self, cutter: Cutter, on_dump: Callable[[], None]) -> None:
        self._cutter = cutter
        signal.signal(signal.SIGUSR2, lambda *_: None)  # for one that comes after the end
        with trio.open_signal_receiver(signal.SIGUSR2) as received:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR2])
            self._begin()
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._keep_time)
                tasks.start_soon(self._write_each)
                async for _ in received:
                    if self._dumps >= _MOST_DUMPS:
                        self._console.announce(
                            f"ignored SIGUSR2, since {_MOST_DUMPS} dumps are still being written."
                        )
                        continue
                    self._dumps += 1
                    self._cut(next(self._numbers))
                    on_dump()

    async def finish(self) -> None:
        """Writes the last capture. Call it after the writer has finished."""
        await self._done.wait()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _begin(self) -> None:
        options = self._options
        how = f"For a copy as it runs, in {self._files.pattern}: kill -USR2 {os.getpid()}"
        self._console.announce(
            f"keeping the last {options.last_s:g} s in memory, up to"
            f" {format_size(options.most_bytes)}.",
            *[how] * (not options.dumps_inline),
        )
        if options.dumps_inline:  # the first bytes tell the other end that signals are safe
            with suppress(OSError):
                write_capture(self._fd, [(Kind.FLUSH.value, {"time_ns": now_ns()})])

    async def _keep_time(self) -> None:
        while True:
            await trio.sleep(max(self._options.last_s / _CUTS, _LEAST_STEP_S))
            if self._history.is_counting:
                self._cut()

    def _cut(self, dump: int | None = None) -> None:
        def take(cut: Cut) -> None:
            self._has_asked = False
            self._history.cut(cut, dump)

        self._cutter(lambda cut: self._writer.call(lambda: take(cut)))

    def _add(self, kind: Kind, body: Body, _: bytes) -> None:
        """Adds a frame. It runs on the writer's thread, like everything that touches the
        history."""
        self._history.add(kind, body)
        if self._history.wants_cut and not self._has_asked:
            self._has_asked = True
            with suppress(trio.RunFinishedError):
                self._loop.run_sync_soon(self._cut)

    def _give(self, excerpt: Excerpt) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(self._excerpts.send_nowait, excerpt)

    async def _write_each(self) -> None:
        while not self._done.is_set():
            await self._write(await self._to_write.receive())

    async def _write(self, excerpt: Excerpt) -> None:
        failure = None
        try:
            path, size = await trio.to_thread.run_sync(
                self._store, excerpt, thread_name="gatorpy-dump", abandon_on_cancel=True
            )
        except GatorpyError as error:
            failure = error
        except RuntimeError as error:  # as when no thread can be started
            failure = GatorpyError(f"can't write the capture: {error}.", THREAD_LIMITS)
        if excerpt.shortfall:
            self._console.announce(excerpt.shortfall)
        if not excerpt.closing:
            self._failure, self.kept = failure, None if failure else Kept(excerpt.kept_s, size)
            self._done.set()
            return
        self._dumps -= 1
        if failure:
            self._console.announce(failure.cause, *failure.fixes)
        elif path:
            kept = f"the last {excerpt.kept_s:.2f} s, {format_size(size)}"
            self._console.announce(f"wrote {kept}, to {path}.")

    def _store(self, excerpt: Excerpt) -> tuple[str | None, int]:
        frames: Iterator[tuple[str, Body]] = ((k.value, body) for k, body in excerpt.frames())
        if excerpt.closing and not self._options.dumps_inline:
            return self._files.write(frames)
        try:
            return None, write_capture(self._fd, frames)
        except OSError as failure:
            raise self._destination.error(failure) from None

    @cached_property
    def _fd(self) -> int:
        fd = self._destination.open()
        self._resources.callback(os.close, fd)
        return fd
