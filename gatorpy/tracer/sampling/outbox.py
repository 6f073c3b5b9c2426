"""Records and messages on their way to the recorder, which is never waited for."""

from __future__ import annotations

import pickle
import socket
from collections import defaultdict, deque

from gatorpy.tracer.messages import Message
from gatorpy.tracer.sampling.messages import Records, Remark

_BATCH_BYTES = 56 << 10  # with one more record of any size, still a packet
_BACKLOG_BYTES = 8 << 20


class Outbox:
    def __init__(self, recorder: socket.socket) -> None:
        self.samples = 0
        self.backlog_bytes = 0
        self.is_closed = False  # the recorder has gone
        self._recorder = recorder
        self._sideband: list[bytes] = []
        self._by_cpu: defaultdict[int | None, list[bytes]] = defaultdict(list)
        self._open_bytes = 0
        self._packets: deque[bytes] = deque()
        self._remarks: set[str] = set()

    @property
    def is_full(self) -> bool:
        return self.backlog_bytes > _BACKLOG_BYTES

    def add_sideband(self, record: bytes) -> None:
        self._sideband.append(record)
        self._grow(record)

    def add(self, cpu: int | None, record: bytes) -> None:
        self._by_cpu[cpu].append(record)
        self._grow(record)

    def remark(self, code: str, text: str) -> None:
        """Sends a notice, unless one with that code was sent before."""
        if code not in self._remarks:
            self._remarks.add(code)
            self.post(Remark(code, text))

    def post(self, message: Message) -> None:
        self._packets.append(pickle.dumps(message))
        self.backlog_bytes += len(self._packets[-1])

    def seal(self, settled_ns: int | None = None) -> None:
        samples = {cpu: b"".join(records) for cpu, records in self._by_cpu.items()}
        self.post(Records(b"".join(self._sideband), samples, self.samples, settled_ns))
        self._sideband.clear()
        self._by_cpu.clear()
        self._open_bytes = 0

    def send(self) -> None:
        """Sends as much as the socket will take."""
        try:
            while self._packets:
                self._recorder.send(self._packets[0], socket.MSG_DONTWAIT)
                self.backlog_bytes -= len(self._packets.popleft())
        except BlockingIOError:
            pass
        except ConnectionError:
            self.is_closed = True

    def _grow(self, record: bytes) -> None:
        self._open_bytes += len(record)
        if self._open_bytes > _BATCH_BYTES:
            self.seal()
