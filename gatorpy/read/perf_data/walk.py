"""Finds the records in perf.data's stream: bytes in, records out, past damage and through zstd."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.compression import INSTALL_ZSTD, zstd_module
from gatorpy.formats.stream.limits import over_limit
from gatorpy.frozen import frozen
from gatorpy.read.records import find_records, low_half, record_words

HEADER = struct.Struct("<IHH")
_FIRST_TOOL_TYPE = 64
_TYPES_END = 128  # of any type that the kernel or perf is likely to add
_LAST_KERNEL_TYPE = 22
_MAX_UNPACKED_BYTES = 256 << 20  # from one compressed record, which holds at most 64 KiB
_LIKELY_HEADER = re.compile(rb"[\x01-\x16\x44\x51\x53]\0\0\0(?!..\0\0)", re.DOTALL)
_STEPS = 16
_SMALL_RECORD_BYTES = 1024  # below this, a look at every word costs less than a step by hand
_HEADERS_TO_TRUST = 4  # in a row, before a place after damage is taken for a record's start
_PIECE_BYTES = 1 << 20
_MOST_TRACING_BYTES = 16 << 20


class ZstdStream:
    def __init__(self) -> None:
        self._state: Any = None

    def feed(self, packed: bytes) -> Iterator[bytes]:
        """Decompresses, in pieces of bounded size. Raises ValueError if the stream is damaged."""
        zstd = zstd_module()
        if not zstd:
            raise CaptureError("this perf.data needs zstd, which is not installed.", INSTALL_ZSTD)
        while True:
            self._state = self._state or zstd.ZstdDecompressor()
            try:
                plain = self._state.decompress(packed, _PIECE_BYTES)
            except zstd.ZstdError as failure:
                raise ValueError(str(failure)) from None
            yield plain
            packed = b""
            if self._state.eof:
                packed, self._state = self._state.unused_data, None
            if not packed and (not self._state or self._state.needs_input):
                return


class Tool(IntEnum):
    """The records that perf itself writes."""

    ATTR = 64
    EVENT_TYPE = 65
    TRACING_DATA = 66
    BUILD_ID = 67
    FINISHED_ROUND = 68
    AUXTRACE_INFO = 70
    AUXTRACE = 71
    THREAD_MAP = 73
    STAT_CONFIG = 75
    STAT = 76
    EVENT_UPDATE = 78
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


_FINISHED_ROUND = int(Tool.FINISHED_ROUND)  # an enum's member is slow to fetch and to compare


@frozen
class RecordRun:
    """Records end to end, each of whole words: the kernel's types, and ends of rounds."""

    data: memoryview
    starts: Array  # in bytes


@frozen
class ToolRecord:
    type: int
    data: bytes


Item = RecordRun | ToolRecord


class Walker:
    """Splits one stream into records. Compressed records are passed on as they are."""

    def __init__(self) -> None:
        self.is_damaged = False
        self._rest = b""
        self._payload_bytes = 0  # yet to be skipped
        self._run_bytes = 0  # of the last run
        self._is_lost = False

    @property
    def is_inside_record(self) -> bool:
        return bool(self._rest or self._payload_bytes) and not self._is_lost

    def feed(self, piece: bytes, is_last: bool = False) -> Iterator[Item]:
        data, position = self._rest + piece, 0
        while True:
            skipped = min(self._payload_bytes, len(data) - position)
            position, self._payload_bytes = position + skipped, self._payload_bytes - skipped
            if self._is_lost:
                position = self._find_records(data, position, is_last)
            if self._is_lost:
                break
            starts, end = _run(data, position, self._run_bytes)
            if len(starts):
                self._run_bytes = end - position
                yield RecordRun(memoryview(data)[position:end], starts)
            position = end
            is_record = _is_record(data, position, is_last)
            if is_record is None:
                break
            if not is_record:
                self.is_damaged = self._is_lost = True
                position += 1
                continue
            kind, _, size = HEADER.unpack_from(data, position)
            payload_bytes = _payload_bytes(kind, data[position : position + size])
            if kind == Tool.TRACING_DATA and payload_bytes <= _MOST_TRACING_BYTES:
                size, payload_bytes = size + payload_bytes, 0
                if position + size > len(data):
                    break
            record, position = data[position : position + size], position + size
            self._payload_bytes = payload_bytes
            yield ToolRecord(kind, record)
        self._rest = data[position:]

    def _find_records(self, data: bytes, position: int, is_last: bool) -> int:
        for match in _LIKELY_HEADER.finditer(data, position):
            end, count = match.start(), 0
            while count < _HEADERS_TO_TRUST and (size := _likely_size(data, end)):
                end, count = end + size, count + 1
            ran_out = count < _HEADERS_TO_TRUST and end + HEADER.size > len(data)
            if ran_out and not is_last:
                return match.start()
            if count == _HEADERS_TO_TRUST or end == len(data):
                self._is_lost = False
                return match.start()
        return max(position, len(data) - HEADER.size)


class Unpacker:
    """A walker that looks inside compressed records. Together they are one zstd stream, so a
    record can span several, and none can be read after a damaged one."""

    def __init__(self) -> None:
        self._outer, self._inner = Walker(), Walker()
        self._stream = ZstdStream()
        self._is_broken = False

    @property
    def is_damaged(self) -> bool:
        return self._is_broken or self._outer.is_damaged or self._inner.is_damaged

    @property
    def is_inside_record(self) -> bool:
        return self._outer.is_inside_record or self._inner.is_inside_record

    def feed(self, piece: bytes, is_last: bool = False) -> Iterator[Item]:
        for item in self._outer.feed(piece, is_last):
            if isinstance(item, RecordRun) or item.type not in (Tool.COMPRESSED, Tool.COMPRESSED2):
                yield item
            elif not self._is_broken:
                yield from self._unpack(item)
        if is_last:
            yield from self._inner.feed(b"", is_last)

    def _unpack(self, record: ToolRecord) -> Iterator[Item]:
        packed = record.data[HEADER.size :]
        if record.type == Tool.COMPRESSED2:  # padded, so it says how much is data
            packed = packed[8 : 8 + int.from_bytes(packed[:8], "little")]
        total = 0
        try:
            for plain in self._stream.feed(packed):
                total += len(plain)
                if total > _MAX_UNPACKED_BYTES:
                    most = f"{_MAX_UNPACKED_BYTES >> 20} MiB"
                    raise over_limit(f"a record is larger than {most} once decompressed")
                yield from self._inner.feed(plain)
        except ValueError:
            self._is_broken = True


def _run(data: bytes, begin: int, last_bytes: int) -> tuple[Array, int]:
    """Returns where each record of a run starts within it, and where the run ends."""
    parts, position = [], begin
    while True:
        starts, end = _step(data, position)
        parts.append(np.array(starts, np.int64))
        if len(starts) < _STEPS:
            return np.concatenate(parts) - begin, end
        if end - position < _STEPS * _SMALL_RECORD_BYTES:
            # No further than this run and the last make likely, so that short runs stay cheap.
            reach = 32 * (end - begin) + last_bytes
            starts_ahead, end = _leap(data, end, min(len(data), end + reach))
            parts.append(starts_ahead)
        position = end


def _step(data: bytes, position: int) -> tuple[list[int], int]:
    starts: list[int] = []
    while len(starts) < _STEPS and position + HEADER.size <= len(data):
        kind, _, size = HEADER.unpack_from(data, position)
        if not (_is_in_runs(kind, size) and size and size % 8 == 0) or position + size > len(data):
            break
        starts.append(position)
        position += size
    return starts, position


def _leap(data: bytes, position: int, limit: int) -> tuple[Array, int]:
    """Does what `_step` does, in numpy."""
    words = np.frombuffer(data, np.uint64, (limit - position) // 8, position)
    starts, _ = find_records(words)
    sizes = 8 * record_words(words[starts])
    count = int(np.argmin(np.append(_is_in_runs(low_half(words[starts]), sizes), False)))
    return position + 8 * starts[:count], position + int(sizes[:count].sum())


def _is_in_runs(kind: Array | int, size: Array | int) -> Array | bool:
    ends_round = (kind == _FINISHED_ROUND) & (size == HEADER.size)
    return (kind > 0) & (kind < _FIRST_TOOL_TYPE) | ends_round


def _likely_size(data: bytes, position: int) -> int:
    """0 unless there is a header here that needs no second look."""
    if position + HEADER.size > len(data):
        return 0
    kind, _, size = HEADER.unpack_from(data, position)
    is_likely = 0 < kind < _TYPES_END and (kind >= _FIRST_TOOL_TYPE or not size % 8)
    return size if is_likely and size >= HEADER.size else 0


def _is_record(data: bytes, position: int, is_last: bool) -> bool | None:
    """Whether a record starts here; None if more bytes are needed. An unknown type is accepted if
    its size leads to another record."""
    if position + HEADER.size > len(data):
        return None
    kind, _, size = HEADER.unpack_from(data, position)
    end = position + size
    if _likely_size(data, position):
        return True if end <= len(data) else None
    if size < HEADER.size or kind <= _LAST_KERNEL_TYPE:
        return False
    if end + HEADER.size > len(data):
        return end == len(data) if is_last else None
    return bool(_likely_size(data, end)) or abs(HEADER.unpack_from(data, end)[0] - kind) < 16


def _payload_bytes(kind: int, record: bytes) -> int:
    """Two types are followed by data that their header's size leaves out."""
    if kind == Tool.TRACING_DATA and len(record) in (12, 16):
        return int.from_bytes(record[8:12], "little")
    if kind == Tool.AUXTRACE and len(record) == 48:
        return int.from_bytes(record[8:16], "little")
    return 0
