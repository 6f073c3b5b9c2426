"""Compression of a frame's `data` value: zstd where it is installed, else zlib."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from gatorpy.errors import CaptureError, GatorpyError
from gatorpy.formats.stream.limits import MAX_DATA_BYTES, over_limit

INSTALL_ZSTD = "Install it with: pip install backports.zstd"


@cache
def zstd_module() -> Any:
    for name in ("compression.zstd", "backports.zstd"):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def best_codec() -> str:
    return "zstd" if zstd_module() else "zlib"


def compressor(codec: str, is_thorough: bool = False) -> Callable[[bytes], bytes]:
    """Beside a workload speed matters most. A thorough one is six times as slow."""
    if codec == "none":
        return bytes
    if codec == "zlib":
        return lambda data: zlib.compress(data, 6 if is_thorough else 1)
    if not zstd_module():
        raise GatorpyError("zstd is not installed.", INSTALL_ZSTD, "Or use --compress zlib.")
    state = zstd_module().ZstdCompressor(6 if is_thorough else -1)
    return lambda data: state.compress(data, state.FLUSH_FRAME)


def decompress(codec: str, data: bytes) -> bytes:
    """Raises ValueError if `data` is damaged, and CaptureError if it grows past the limit."""
    if codec == "none":
        return data if isinstance(data, bytes) else bytes(memoryview(data))
    if codec == "zlib":
        state, error = zlib.decompressobj(), zlib.error
    elif codec != "zstd":
        raise ValueError(f"unknown compression {codec!r}")
    elif zstd_module():
        state, error = zstd_module().ZstdDecompressor(), zstd_module().ZstdError
    else:
        raise CaptureError("this capture needs zstd, which is not installed.", INSTALL_ZSTD)
    try:
        plain = state.decompress(data, MAX_DATA_BYTES + 1)
    except error as failure:
        raise ValueError(str(failure)) from None
    if len(plain) > MAX_DATA_BYTES:
        raise over_limit(f"a value is larger than {MAX_DATA_BYTES >> 20} MiB once decompressed")
    if not state.eof:
        raise ValueError("compressed data is cut short")
    return plain
