"""How much a capture may ask of its reader. docs/limits.md lists these for users."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from typing import Any

import msgpack

from gatorpy.errors import CaptureError

MAX_FRAME_BYTES = 64 << 20
MAX_DATA_BYTES = 64 << 20  # of one value, once decompressed
MAX_ITEMS = 1 << 20  # of one array or map
MAX_VALUES = 1 << 22  # of a frame's arrays and maps together
MAX_NESTING = 32
MAX_HELD_BYTES = 4 << 30  # of records that wait for a marker
MAX_KALLSYMS_BYTES = 128 << 20
MAX_KALLSYMS_LINES = 1 << 21
MAX_NUMBER = 2**62 - 1  # a time or a count, so that the sum of two fits in an int64
MAX_COUNTS = 1 << 19  # counters times CPUs, which is the size of a table by CPU
MAX_SAMPLE_COUNTERS = 64
MAX_INLINED = 1024  # functions at one address
_ARRAYS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_MAPS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_OTHERS = bytes(set(range(256)) - _ARRAYS - _MAPS)
_SHORT_BYTES = 4096
TOO_DEEP = f"values are nested more than {MAX_NESTING} deep"


def unpack(data: bytes) -> Any:
    """Raises ValueError if `data` is not one whole value, and CaptureError past a limit."""
    try:
        # Most frames are too short, and have too few bytes that could open a level, to need a look.
        if len(data) <= _SHORT_BYTES and len(data.translate(None, _OTHERS)) <= MAX_NESTING:
            return msgpack.unpackb(data, strict_map_key=False)
        # A whole value has no more items than bytes, which leaves only its depth in doubt.
        if len(data) > MAX_ITEMS or not _is_whole(data):
            _measure(data)
        return _if_shallow(msgpack.unpackb(data, strict_map_key=False))
    except (TypeError, IndexError, msgpack.UnpackException):
        raise ValueError("not a whole value") from None


def _is_whole(data: bytes) -> bool:
    walker = msgpack.Unpacker(max_buffer_size=len(data))
    walker.feed(data)
    with suppress(ValueError, msgpack.UnpackException):
        walker.skip()
        return True
    return False


def _if_shallow(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        types = set(map(type, level))
        lists: list[Any] = [one for one in level if type(one) is list] if list in types else []
        lists += [one.values() for one in level if type(one) is dict] if dict in types else []
        if not lists:
            return value
        level = list(chain.from_iterable(lists))
    raise over_limit(TOO_DEEP)


def _measure(data: bytes) -> None:
    """Builds nothing, whereas unpacking makes room for an array as soon as it has the length."""
    walker = msgpack.Unpacker(max_buffer_size=len(data))
    walker.feed(data)
    left, values = [1], 0  # what is yet to come, at each level
    while left:
        if not left[-1]:
            left.pop()
            continue
        left[-1] -= 1
        first = data[walker.tell()]
        if first in _ARRAYS:
            items = count = walker.read_array_header()
        elif first in _MAPS:
            items = walker.read_map_header()
            count = 2 * items
        else:
            walker.skip()
            continue
        if count > len(data) - walker.tell():
            raise ValueError("an array or a map is cut short")
        values += count
        if items > MAX_ITEMS:
            raise over_limit(f"an array or a map has more than {MAX_ITEMS:,} items")
        if values > MAX_VALUES:
            raise over_limit(f"a frame has more than {MAX_VALUES:,} values")
        if len(left) > MAX_NESTING:
            raise over_limit(TOO_DEEP)
        if count:
            left.append(count)


def over_limit(what: str) -> CaptureError:
    """Returns the error for undamaged input that is over a limit."""
    return CaptureError(
        f"the capture is over a limit: {what}.",
        "No recorder is known to write that. If one did, please report it.",
    )
