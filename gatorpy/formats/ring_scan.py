"""What the recorder learns about ring bytes, as far as it can by searches that run in C.

Where a stack is shorter than the room that a sample has for it, the kernel skips the rest. Records
from the ring's earlier laps show through there, and only a walk tells them from real ones.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Set

from gatorpy.formats.perf_abi import Record
from gatorpy.formats.sideband import HEADER, TRAILER_BYTES

WINDOW_BYTES = 128 << 10
_STRIPES = 32
_STACK_SAMPLE_BYTES = 2048  # more than any call chain takes
_LOST_BYTES = HEADER.size + 16 + TRAILER_BYTES
_LOST = HEADER.pack(Record.LOST, 0, _LOST_BYTES)
_THROTTLE = HEADER.pack(Record.THROTTLE, 0, HEADER.size + 24 + TRAILER_BYTES)
_SAMPLE = int(Record.SAMPLE)
_SAMPLE_ID = re.compile(re.escape(struct.pack("=I", Record.SAMPLE)) + rb"(?=.{4}(.{8}))", re.DOTALL)


def id_bytes(event_id: int) -> bytes:
    return struct.pack("=Q", event_id)


def count_lost(data: bytes) -> int:
    """The sum of the LOST records in `data`."""
    lost = 0
    for position in _find_records(data, _LOST, len(data) - _LOST_BYTES + HEADER.size):
        first_id, count, last_id = struct.unpack_from("=QQ16xQ", data, position + HEADER.size)
        lost += count if first_id == last_id else 0
    return lost


def estimate_samples(data: bytes, ids: Set[bytes]) -> float:
    """Samples of the events `ids`. Small records are too many to walk, and hide no others."""
    found = position = 0
    steps = 64 + len(data) // 1024
    while steps and position + HEADER.size <= len(data):
        kind, _, size = HEADER.unpack_from(data, position)
        if kind == _SAMPLE:
            found += data[position + 8 : position + 16] in ids
            if size >= _STACK_SAMPLE_BYTES:
                steps = len(data)
        position += size or len(data)
        steps -= 1
    return found + _search_samples(memoryview(data)[position:], ids)


def _search_samples(data: memoryview, ids: Set[bytes]) -> float:
    """All of a small piece's, or some stripes' scaled to the whole."""
    if len(data) <= 4 * WINDOW_BYTES:
        return sum(map(ids.__contains__, _SAMPLE_ID.findall(data)))
    stripe, step = WINDOW_BYTES // _STRIPES, len(data) // _STRIPES
    found = 0
    for start in range(0, _STRIPES * step, step):
        # A little more, for the id of a record that starts at the stripe's very end.
        found += sum(map(ids.__contains__, _SAMPLE_ID.findall(data, start, start + stripe + 15)))
    return found * len(data) / WINDOW_BYTES


def shows_throttling(data: bytes) -> bool:
    return next(_find_records(data, _THROTTLE, WINDOW_BYTES), None) is not None


def _find_records(data: bytes, header: bytes, end: int) -> Iterator[int]:
    """Walks only as far as the last match. A real LOST is the first record that found room."""
    position = 0
    while (match := data.find(header, position, max(end, 0))) >= 0:
        while position < match:
            position += HEADER.unpack_from(data, position)[2] or len(data)
        if position == match:
            yield position
            position += HEADER.unpack(header)[2]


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
