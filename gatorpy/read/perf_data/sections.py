"""The header of perf.data's file form, and the sections that it points to."""

from __future__ import annotations

import struct
from collections.abc import Callable

from gatorpy.frozen import frozen
from gatorpy.read.perf_data.events import SMALLEST_ATTR_BYTES
from gatorpy.read.perf_data.metadata import MAX_EVENTS, MAX_IDS, Feature, PerfMetadata

HEADER_BYTES = 104
_HEADER = struct.Struct("<16xQQQQQ16x32s")
_SECTION = struct.Struct("<QQ")
_MAX_FEATURE_BYTES = 64 << 20
Read = Callable[[int, int], bytes]  # by size and offset; shorter where the file ends


@frozen
class Sections:
    data_start: int
    data_end: int
    is_finished: bool  # perf writes the data's size, and the features, as it ends
    is_cut: bool
    is_directory: bool  # the records are in other files beside this one


def read_sections(read: Read, file_bytes: int, metadata: PerfMetadata) -> Sections:
    """Fills in `metadata`. Raises ValueError if no record could be understood."""
    header = read(HEADER_BYTES, 0)
    if len(header) < HEADER_BYTES:
        raise ValueError("the header is cut short")
    entry_bytes, table_start, table_bytes, start, size, bitmap = _HEADER.unpack(header)
    if not SMALLEST_ATTR_BYTES + _SECTION.size <= entry_bytes <= 4096 or start < HEADER_BYTES:
        raise ValueError("the header is damaged")
    ids_left = 8 * MAX_IDS
    for index in range(min(table_bytes // entry_bytes, MAX_EVENTS + 1)):
        entry = read(entry_bytes, table_start + index * entry_bytes)
        if len(entry) < entry_bytes:
            metadata.is_damaged = True
            break
        ids_start, ids_bytes = _SECTION.unpack(entry[-_SECTION.size :])
        if ids_bytes > min(ids_left, file_bytes):
            metadata.is_damaged, ids_bytes = True, 0
        ids_left -= ids_bytes
        metadata.add_event(entry[: -_SECTION.size], read(ids_bytes, ids_start))
    if not metadata.events:
        raise ValueError("no event is described")
    features = [bit for bit in range(256) if int.from_bytes(bitmap, "little") >> bit & 1]
    is_whole = bool(size) and start + size <= file_bytes
    is_whole = is_whole and _read_features(read, file_bytes, start + size, features, metadata)
    end = min(start + size, file_bytes) if size else file_bytes
    return Sections(start, end, bool(size), not is_whole, Feature.DIRECTORY in features)


def _read_features(
    read: Read, file_bytes: int, table_start: int, features: list[int], metadata: PerfMetadata
) -> bool:
    """Whether all of them are there."""
    table = read(len(features) * _SECTION.size, table_start)
    if len(table) < len(features) * _SECTION.size:
        return False
    is_whole = True
    for feature, (start, size) in zip(features, _SECTION.iter_unpack(table), strict=True):
        if start + size > file_bytes:
            is_whole = False
        elif size > _MAX_FEATURE_BYTES and feature in list(Feature):
            metadata.is_damaged = True
        elif feature in list(Feature):
            metadata.read_feature(feature, read(size, start))
    return is_whole
