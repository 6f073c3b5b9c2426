"""The zstd stream of `perf record -z`, which is flushed after each record and never ended."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gatorpy.errors import CaptureError
from gatorpy.formats.compression import INSTALL_ZSTD, zstd_module

_PIECE_BYTES = 1 << 20


class ZstdStream:
    def __init__(self) -> None:
        self._state: Any = None

    def feed(self, packed: bytes) -> Iterator[bytes]:
        """In pieces of bounded size. Raises ValueError if the stream is damaged."""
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
