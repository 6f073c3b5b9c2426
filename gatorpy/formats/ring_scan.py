"""What the recorder learns about ring bytes without walking them: searches that run in C."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Set

from gatorpy.formats.perf_abi import Record
from gatorpy.formats.sideband import HEADER, TRAILER_BYTES

WINDOW_BYTES = 128 << 10
_STRIPES = 32
_LOST_BYTES = HEADER.size + 16 + TRAILER_BYTES
_LOST = HEADER.pack(Record.LOST, 0, _LOST_BYTES)
_THROTTLE = HEADER.pack(Record.THROTTLE, 0, HEADER.size + 24 + TRAILER_BYTES)
_SAMPLE_ID = re.compile(re.escape(struct.pack("=I", Record.SAMPLE)) + rb"(?=.{4}(.{8}))", re.DOTALL)


def id_bytes(event_id: int) -> bytes:
    return struct.pack("=Q", event_id)


def count_lost(data: bytes) -> int:
    """The sum of the LOST records in `data`."""
    lost = 0
    position = data.find(_LOST)
    while 0 <= position <= len(data) - _LOST_BYTES:
        # A real one is aligned, and has the event's id both first and last.
        last = position + _LOST_BYTES - 8
        if position % 8 == 0 and data[position + 8 : position + 16] == data[last : last + 8]:
            lost += struct.unpack_from("=Q", data, position + 16)[0]
        position = data.find(_LOST, position + 1)
    return lost


def estimate_samples(data: bytes, ids: Set[bytes]) -> float:
    """Samples of the events `ids`: all of a small piece's, or some stripes' scaled to the whole."""
    if len(data) <= 4 * WINDOW_BYTES:
        return sum(map(ids.__contains__, _SAMPLE_ID.findall(data)))
    stripe, step = WINDOW_BYTES // _STRIPES, len(data) // _STRIPES
    found = 0
    for start in range(0, _STRIPES * step, step):
        # A little more, for the id of a record that starts at the stripe's very end.
        found += sum(map(ids.__contains__, _SAMPLE_ID.findall(data, start, start + stripe + 15)))
    return found * len(data) / WINDOW_BYTES


def shows_throttling(data: bytes) -> bool:
    return data.find(_THROTTLE, 0, WINDOW_BYTES) >= 0


def split_records(data: bytes, limit: int) -> Iterator[bytes]:
    """Pieces of whole records, none over `limit`. Only a backlog that large pays for the walk."""
    start = position = 0
    while len(data) - start > limit:
        size = HEADER.unpack_from(data, position)[2]
        if not size:
            break
        if position + size - start > limit:
            yield data[start:position]
            start = position
        position += size
    yield data[start:]
