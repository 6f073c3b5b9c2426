"""Compresses, frames and writes the stream, on a thread of its own so that a slow disk stalls
nothing else."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.spares import Encoder
from gatorpy.record.destination import Destination, write_all

QUEUE_BYTES = 16 << 20
THREAD_LIMITS = "Raise the limit on processes (ulimit -u) or on memory (ulimit -v)."
_FRAME_BYTES = 256  # what a queued frame is reckoned to cost besides its data
# These go with the next flush, since each wake-up of the writer takes a turn from the workload.
_CAN_WAIT = (Kind.DATA, Kind.USAGE, Kind.COMMAND, Kind.CGROUP, Kind.FILE)
_MOST_WAITING_BYTES, _LONGEST_WAIT_S = 512 << 10, 0.9


class Writer:
    """`put` never blocks. The drain keeps the queue bounded, by taking no more than `room`."""

    def __init__(self, destination: Destination, codec: str | None, max_bytes: int | None) -> None:
        self.bytes_written = 0
        self.failure: GatorpyError | None = None
        # On the writer's thread: each body as it was written, and its data before compression.
        self.listeners: list[Callable[[Kind, Body, bytes], None]] = []
        self._destination = destination
        self._codec = codec or compression.best_codec()
        self._compress = compression.compressor(self._codec)
        self._max_bytes = max_bytes
        self._event_bytes = 0
        self._queue: deque[tuple[Kind, Body] | Callable[[], None] | None] = deque()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        self._done = trio.Event()

    @property
    def room(self) -> int:
        return QUEUE_BYTES - self._queued_bytes

    def put(self, kind: Kind, body: Body) -> None:
        """Queues a frame, from any thread. A `data` value with no `codec` is compressed as it is
        written."""
        self._account(body, +1)
        self._queue.append((kind, body))
        if kind not in _CAN_WAIT or self._queued_bytes > _MOST_WAITING_BYTES:
            self._bell.put(None)

    def call(self, function: Callable[[], None]) -> None:
        """Calls a function on the writer's thread, at this place among the frames."""
        self._queue.append(function)
        self._bell.put(None)

    async def run(self, on_full: Callable[[], None], on_failure: Callable[[], None]) -> None:
        token = trio.lowlevel.current_trio_token()
        try:
            await trio.to_thread.run_sync(
                self._write_all,
                lambda: token.run_sync_soon(on_full),
                thread_name="gatorpy-writer",
                abandon_on_cancel=True,
            )
        except OSError as failure:
            self.failure = self._destination.error(failure)
            on_failure()
        except RuntimeError as failure:  # as when no thread can be started
            self.failure = GatorpyError(f"can't write the capture: {failure}.", THREAD_LIMITS)
            on_failure()
        finally:
            self._done.set()

    async def drained(self) -> None:
        """Waits until what is queued now has been written."""
        token, passed = trio.lowlevel.current_trio_token(), trio.Event()

        def note() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(passed.set)

        self.call(note)
        await passed.wait()

    async def close(self) -> None:
        self._queue.append(None)
        self._bell.put(None)
        await self._done.wait()

    def _write_all(self, on_full: Callable[[], None]) -> None:
        fd, encoder = self._destination.open(), Encoder()
        try:
            for kind, body in self._frames():
                stored = body
                if "data" in body and "codec" not in body:
                    stored = body | {"codec": self._codec, "data": self._compress(body["data"])}
                frame = encoder.encode(kind.value, stored)
                write_all(fd, frame)
                for listener in self.listeners:
                    listener(kind, stored, body.get("data", b""))
                self._account(body, -1)
                self.bytes_written += len(frame)
                self._event_bytes += len(frame) if kind is Kind.DATA else 0
                if self._is_full():
                    self._max_bytes = None
                    on_full()
        finally:
            os.close(fd)

    def _frames(self) -> Iterator[tuple[Kind, Body]]:
        while True:
            while self._queue:
                if not (item := self._queue.popleft()):
                    return
                if isinstance(item, tuple):
                    yield item
                else:
                    item()
            with suppress(queue.Empty):
                self._bell.get(timeout=_LONGEST_WAIT_S)

    def _is_full(self) -> bool:
        # The kernel's symbols alone can pass a small limit, so they may take only half of it.
        limit = self._max_bytes
        return bool(limit and self.bytes_written >= limit and self._event_bytes >= limit / 2)

    def _account(self, body: Body, sign: int) -> None:
        with self._lock:
            self._queued_bytes += sign * (_FRAME_BYTES + len(body.get("data", b"")))
