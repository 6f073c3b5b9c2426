"""Stands in for perf_event on a machine of any size, and counts what is asked of it."""

import ctypes
import mmap
import os
import struct
from types import SimpleNamespace

from gatorpy.linux.perf import perf_event, ring
from gatorpy.linux.perf.ordering import Plain


class FakeKernel(Plain):
    """Its events are eventfds, which never wake anyone, and its rings are plain memory."""

    def __init__(self, monkeypatch):
        self.calls = self.barriers = 0
        self.events = set()
        self.maps = {}
        close = perf_event.PerfEvent.close

        def closing(event):
            self.events.discard(event.fd)
            close(event)

        monkeypatch.setattr(perf_event, "syscall", self._open)
        monkeypatch.setattr(perf_event, "fcntl", SimpleNamespace(ioctl=self._ioctl))
        monkeypatch.setattr(perf_event.PerfEvent, "close", closing)
        monkeypatch.setattr(perf_event.PerfEvent, "_read", lambda _: self._answer((1, 1, 1)))
        monkeypatch.setattr(ring, "mmap", SimpleNamespace(mmap=self._map))
        monkeypatch.setattr(ring, "memory_order", lambda: self)

    @property
    def locked_bytes(self):
        return sum(len(memory) for memory in self.maps.values() if not memory.closed)

    def write(self, owned_ring, records):
        """Into a ring that is far from its end."""
        memory = self.maps[owned_ring.owner.fd]
        head = ctypes.c_uint64.from_buffer(memory, ring.HEAD_OFFSET)
        start = ring.PAGE_BYTES + head.value
        memory[start : start + len(records)] = records
        head.value += len(records)

    def load_acquire(self, address):
        self.barriers += 1
        return super().load_acquire(address)

    def _open(self, *_):
        self.events.add(fd := os.eventfd(0))
        return self._answer(fd)

    def _ioctl(self, fd, *_):
        return self._answer(struct.pack("=Q", fd))

    def _map(self, fd, size):
        self.maps[fd] = mmap.mmap(-1, size)
        return self._answer(self.maps[fd])

    def _answer(self, value):
        self.calls += 1
        return value
