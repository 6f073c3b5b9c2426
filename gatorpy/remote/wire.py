"""The messages between `record --remote` and its agent on the board. No I/O.

A login script can print at any time, into the pipe that the agent writes to. So each message from
the board starts with a mark that is new for each run, and is small enough to be written atomically.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

PIPE_BUF = 4096  # Linux's
_MARK_BYTES = 32
_HEAD_BYTES = _MARK_BYTES + 5  # then the kind, and the length in four hexadecimal digits
MOST_PAYLOAD = PIPE_BUF - _HEAD_BYTES
PING_S = 1.0


class Up(bytes, Enum):
    """Messages from the board. The first four are repeated in bootstrap.py and start.py."""

    NO_PYTHON = b"N"  # what `python3 -V` says
    LACKS_BUNDLE = b"L"
    HAS_BUNDLE = b"H"
    FAILED = b"F"  # why
    READY = b"R"
    PING = b"P"
    CAPTURE = b"C"
    STDOUT = b"1"
    STDERR = b"2"
    INPUT_TAKEN = b"T"
    ENDED = b"E"  # the exit status, or minus the signal that killed the recorder
    FILE = b"f"  # "binary SIZE" or "debug SIZE", and then its parts
    PART = b"p"
    FETCHED = b"e"  # all that the board has of that binary


class Down(bytes, Enum):
    """Messages to the board."""

    START = b"S"
    PING = b"P"
    SIGNAL = b"K"  # its name, since numbers differ between systems
    INPUT = b"I"  # empty at the end. One at a time, so that none holds up a signal
    CLOSE = b"X"  # STDOUT or STDERR has lost its reader
    FETCH = b"W"


def up(mark: bytes, kind: Up, payload: bytes = b"") -> Iterator[bytes]:
    for start in range(0, len(payload) or 1, MOST_PAYLOAD):
        part = payload[start : start + MOST_PAYLOAD]
        yield b"%b%b%04x%b" % (mark, kind.value, len(part), part)


def down(kind: Down, payload: bytes = b"") -> bytes:
    return b"".join((kind.value, len(payload).to_bytes(4, "big"), payload))


class UpDecoder:
    """Raises ValueError at what the agent would never send."""

    def __init__(self, mark: bytes) -> None:
        assert len(mark) == _MARK_BYTES
        self.noise_bytes = 0
        self._mark = mark
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Up, bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEAD_BYTES:
            if start := buffer.find(self._mark):
                noise = start if start > 0 else len(buffer) - _MARK_BYTES + 1
                self.noise_bytes += noise
                del buffer[:noise]
                continue
            kind = Up(bytes(buffer[_MARK_BYTES : _MARK_BYTES + 1]))
            end = _HEAD_BYTES + int(buffer[_MARK_BYTES + 1 : _HEAD_BYTES], 16)
            if not _HEAD_BYTES <= end <= PIPE_BUF:
                raise ValueError("a message is too long")
            if len(buffer) < end:
                return
            payload = bytes(buffer[_HEAD_BYTES:end])
            del buffer[:end]
            yield kind, payload


class DownDecoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Down, bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := 5 + int.from_bytes(buffer[1:5], "big")):
            message = Down(bytes(buffer[:1])), bytes(buffer[5:end])
            del buffer[:end]
            yield message
