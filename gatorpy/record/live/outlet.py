"""One reader's queue, and the thread that alone waits for that reader."""

from __future__ import annotations

import socket
import threading
import time
from collections import deque
from contextlib import suppress

from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.spares import Encoder
from gatorpy.linux import own_process
from gatorpy.record.checkpoint.descriptions import Entry

BEHIND_BYTES = 4 << 20  # if the oldest of them has also waited `_BEHIND_S`
FAR_BEHIND_BYTES = 16 << 20
MOST_BYTES = 48 << 20  # beyond which the reader is dropped
_BEHIND_S = 1.0
_FRAME_BYTES = 512  # what a queued frame is reckoned to cost besides its data
_PIECE_BYTES = 32 << 10  # sent at once, so that a slow reader is seen to move


def cost(entry: Entry) -> int:
    # The checkpoint holds the kernel's symbols anyway.
    return 0 if entry[0] is Kind.KALLSYMS else _FRAME_BYTES + len(entry[1].get("data", b""))


class Outlet:
    """`put` never blocks."""

    def __init__(self, connection: socket.socket) -> None:
        self.is_closed = False
        self.moved_s = time.monotonic()  # when the reader last took anything
        self._connection = connection
        self._queue: deque[tuple[float, int, Entry]] = deque()
        self._bytes = 0
        self._is_ending = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_empty(self) -> bool:
        return not self._queue

    @property
    def is_behind(self) -> bool:
        with self._changed:
            if self._bytes <= BEHIND_BYTES:
                return False
            waited_s = time.monotonic() - self._queue[0][0]
            return self._bytes > FAR_BEHIND_BYTES or waited_s > _BEHIND_S

    def put(self, *entries: Entry, is_checkpoint: bool = False) -> None:
        """A checkpoint has bounds of its own, and must not make a new reader seem slow."""
        with self._changed:
            for entry in () if self.is_closed else entries:
                size = 0 if is_checkpoint else cost(entry)
                self._queue.append((time.monotonic(), size, entry))
                self._bytes += size
            self._changed.notify()
        if self._bytes > MOST_BYTES:
            self.hang_up()

    def end(self) -> None:
        """Closes once all is sent."""
        with self._changed:
            self._is_ending = True
            self._changed.notify()

    def hang_up(self) -> None:
        with self._changed, suppress(OSError):
            self.end()
            self._connection.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        own_process.name_thread("gatorpy-live")
        try:
            with suppress(OSError):
                self._send_all()
        finally:
            with self._changed:
                self.is_closed, self._bytes = True, 0
                self._queue.clear()
                self._connection.close()

    def _send_all(self) -> None:
        encoder, unsent = Encoder(), bytearray()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._is_ending)
                if not self._queue:
                    return
                _, size, (kind, body) = self._queue[0]
            unsent += encoder.encode(kind.value, body)
            while unsent and (len(unsent) >= _PIECE_BYTES or len(self._queue) == 1):
                del unsent[: self._connection.send(unsent[:_PIECE_BYTES], socket.MSG_NOSIGNAL)]
                self.moved_s = time.monotonic()
            with self._changed:
                self._queue.popleft()
                self._bytes -= size
