"""The capture's framing: a sequence of `[sync, kind, sequence, checksum, body]` msgpack arrays.

docs/format.md is the specification.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

import msgpack

from gatorpy.formats.stream import limits
from gatorpy.formats.stream.limits import MAX_FRAME_BYTES, over_limit
from gatorpy.frozen import frozen

FORMAT_NAME = "gatorpy"
FORMAT_VERSION = 1
SYNC = b"\x89GPY\r\n\x1a\n"
FRAME_START = b"\x95\xc4\x08" + SYNC  # an array of five, then eight bytes of binary
_CHECKSUM = struct.Struct(">BI")
_UINT32 = 0xCE
_HEAD_BYTES = 256  # ample for all that comes before a body

Body = dict[str, Any]


class Kind(str, Enum):
    HEADER = "header"
    CPU = "cpu"
    EVENT = "event"
    TRACEPOINT = "tracepoint"
    WORKLOAD = "workload"
    COUNTING = "counting"
    DATA = "data"
    READING = "reading"
    TOTALS = "totals"
    HOTPLUG = "hotplug"
    CLOCK = "clock"
    PROCESS = "process"
    COMMAND = "command"
    CGROUP = "cgroup"
    USAGE = "usage"
    OOM_KILL = "oom_kill"
    RUNNING = "running"
    FILE = "file"
    KALLSYMS = "kallsyms"
    MODULES = "modules"
    VDSO = "vdso"
    VDSO_32 = "vdso_32"
    JIT = "jit"
    PYTHON_CODE = "python_code"
    PYTHON_STACKS = "python_stacks"
    NAMES = "names"
    SNAPSHOT_END = "snapshot_end"
    SENSOR = "sensor"
    MEASURES = "measures"
    ENERGY_MODEL = "energy_model"
    MARK = "mark"
    PAUSE = "pause"
    PACE = "pace"
    MISSED = "missed"
    NOTICE = "notice"
    FLUSH = "flush"
    TRAILER = "trailer"


@frozen
class Frame:
    kind: str
    sequence: int
    body: Body


def encode(kind: str, sequence: int, body: Body) -> bytes:
    label: bytes = msgpack.packb(kind) + msgpack.packb(sequence)
    content: bytes = msgpack.packb(body)
    checksum = _CHECKSUM.pack(_UINT32, zlib.crc32(content, zlib.crc32(label)))
    return b"".join((FRAME_START, label, checksum, content))


class Decoder:
    """Bytes in, frames out. Damage is skipped and counted; a cut end is left in `cut_bytes`.

    A frame that is over a limit, and whose checksum holds, raises CaptureError."""

    def __init__(self) -> None:
        self.damaged_bytes = 0
        self.cut_bytes = 0
        self.newest_start = self._sound_bytes = 0  # counting only the bytes of sound frames
        self._buffer = bytearray()  # from the start of the frame being parsed
        self._patience = 2 * MAX_FRAME_BYTES  # bytes that may yet be walked in vain
        self._skipped: _Skipped | None = None
        self._restart()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        self._patience += len(data)
        return self._frames()

    def finish(self) -> Iterator[Frame]:
        """End of input. A frame still open was cut, or a damaged length hides frames after it."""
        while self._buffer.find(FRAME_START, 1) > 0:
            self._skip_damage()
            yield from self._frames()
        if self._skipped:
            self._skipped.add(self._buffer, is_last=True)
        self.cut_bytes = len(self._buffer)

    def _restart(self) -> None:
        self._walker = msgpack.Unpacker(max_buffer_size=3 * MAX_FRAME_BYTES)
        self._origin = 0  # the walker's position at the start of the buffer
        self._fed = 0

    def _frames(self) -> Iterator[Frame]:
        while len(self._buffer) >= len(FRAME_START):
            try:
                frame = self._next_frame()
            except (ValueError, msgpack.UnpackException) as failure:
                if isinstance(failure, msgpack.StackError):
                    self._skipped = _Skipped(limits.TOO_DEEP)
                elif self._fed > MAX_FRAME_BYTES:
                    self._skipped = _Skipped(f"a frame is larger than {MAX_FRAME_BYTES >> 20} MiB")
                self._skip_damage()
                continue
            if frame is None:
                return
            yield frame

    def _next_frame(self) -> Frame | None:
        if not self._buffer.startswith(FRAME_START):
            raise ValueError("no sync value")
        if self._skipped:
            self._skipped.add(b"", is_last=True)
            self._skipped = None
        if (size := self._size()) is None:
            return None
        kind, sequence, checksum, label_crc, body_at = _head(self._buffer)
        with memoryview(self._buffer) as view:
            content = bytes(view[body_at:size])
        if zlib.crc32(content, label_crc) != checksum:
            raise ValueError("bad checksum")
        if not isinstance(body := limits.unpack(content), dict):
            raise ValueError("not a frame")
        del self._buffer[:size]
        self._origin += size
        self._fed -= size
        self.newest_start, self._sound_bytes = self._sound_bytes, self._sound_bytes + size
        return Frame(kind, sequence, body)

    def _size(self) -> int | None:
        """Returns the size of the first frame once it is complete. Nothing is decoded before its
        checksum is verified."""
        while True:
            try:
                self._walker.skip()
                break
            except msgpack.OutOfData:
                # Many bad lengths could each be followed for 64 MiB. So after a few, a sync value
                # ends the frame, though it could be part of a sound one's data.
                is_overrun = self._patience < 0 and self._buffer.find(FRAME_START, 1, self._fed) > 0
                if self._fed > MAX_FRAME_BYTES or is_overrun:
                    raise
                # Growing pieces, so that a restart after each of many bad frames stays linear.
                piece = self._buffer[self._fed : 2 * self._fed + 4096]
                if not piece:
                    return None
                self._walker.feed(piece)
                self._fed += len(piece)
        size: int = self._walker.tell() - self._origin
        if size > MAX_FRAME_BYTES:
            raise ValueError("too large")
        return size

    def _skip_damage(self) -> None:
        start = self._buffer.find(FRAME_START, 1)
        if start < 0:  # keep what could be the beginning of a sync value
            start = len(self._buffer) - len(FRAME_START) + 1
        if self._skipped:
            self._skipped.add(self._buffer[:start])
        self.damaged_bytes += start
        self._patience -= self._fed
        del self._buffer[:start]
        self._restart()


class _Skipped:
    """A frame that seems to be over a limit. Only its checksum tells that from damage."""

    def __init__(self, limit: str) -> None:
        self._limit = limit
        self._size = self._crc = 0
        self._checksum: int | None = None
        self._body_at = 0

    def add(self, data: bytes | bytearray, is_last: bool = False) -> None:
        if not self._size:
            with suppress(ValueError):
                _, _, self._checksum, self._crc, self._body_at = _head(data)
        self._crc = zlib.crc32(data[max(0, self._body_at - self._size) :], self._crc)
        self._size += len(data)
        if is_last and self._crc == self._checksum:
            raise over_limit(self._limit)


def _head(frame: bytes | bytearray) -> tuple[str, int, int, int, int]:
    """Returns a frame's kind, sequence and checksum, the CRC of the first two, and its body's
    offset."""
    unpacker = msgpack.Unpacker(max_buffer_size=_HEAD_BYTES)
    unpacker.feed(frame[len(FRAME_START) : _HEAD_BYTES])
    try:
        kind, sequence, checksum = unpacker.unpack(), unpacker.unpack(), unpacker.unpack()
    except (TypeError, msgpack.UnpackException):
        raise ValueError("not a frame") from None
    if not (isinstance(kind, str) and type(sequence) is int and isinstance(checksum, int)):
        raise ValueError("not a frame")
    label = msgpack.packb(kind) + msgpack.packb(sequence)
    return kind, sequence, checksum, zlib.crc32(label), len(FRAME_START + label) + _CHECKSUM.size
