"""What the recorder must know of a ring's bytes, found without a walk through its records."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator, Set
from functools import lru_cache

from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.kernel.sideband import HEADER, TRAILER_BYTES

WINDOW_BYTES = 128 << 10
_STRIPES = 32
_SIZE = struct.Struct("=6xH")
_LOST_BYTES = HEADER.size + 16 + TRAILER_BYTES
# Patterns, since `bytes.find` is several times slower among so many zeros.
_LOST = re.compile(re.escape(HEADER.pack(Record.LOST, 0, _LOST_BYTES)))
_THROTTLE = re.compile(re.escape(HEADER.pack(Record.THROTTLE, 0, HEADER.size + 24 + TRAILER_BYTES)))
_SAMPLE_START = re.escape(struct.pack("=I", Record.SAMPLE))
_SAMPLE_ID = re.compile(_SAMPLE_START + rb"(?=.{4}(.{8}))", re.DOTALL)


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
    """Samples of the events `ids`."""
    pattern = _samples_of(ids)
    if len(data) <= 4 * WINDOW_BYTES:
        return sum(map(ids.__contains__, pattern.findall(data)))
    # Stripes, shifted at random, since what follows a drain is unlike the rest.
    stripe, step = WINDOW_BYTES // _STRIPES, len(data) // _STRIPES
    found = 0
    for end in range(zlib.crc32(data[:64]) % step, len(data) + stripe, step):
        # A little more, for a match that starts at the stripe's very end.
        found += sum(map(ids.__contains__, pattern.findall(data, max(0, end - stripe), end + 15)))
    return found * step / stripe


def _samples_of(ids: Set[bytes]) -> re.Pattern[bytes]:
    """Returns a pattern that finds at least those events' samples, and captures each one's id."""
    return _only_samples_of(*ids) if len(ids) == 1 else _SAMPLE_ID


@lru_cache(maxsize=1024)
def _only_samples_of(event_id: bytes) -> re.Pattern[bytes]:
    """Returns a pattern that starts with the id, so that it skips other samples quickly."""
    return re.compile(b"(%b)(?<=%b.{12})" % (re.escape(event_id), _SAMPLE_START), re.DOTALL)


def shows_throttling(data: bytes) -> bool:
    return next(_find_records(data, _THROTTLE, WINDOW_BYTES), None) is not None


def _find_records(data: bytes, header: re.Pattern[bytes], end: int) -> Iterator[int]:
    """Walks only as far as the last match. A real LOST is the first record that found room."""
    position = 0
    while match := header.search(data, position, max(end, 0)):
        start = match.start()
        while position < start:
            position += _SIZE.unpack_from(data, position)[0] or len(data)
        if position == start:
            yield position
            position += _SIZE.unpack_from(data, position)[0]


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
