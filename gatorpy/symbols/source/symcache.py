"""Looks up lines with symbolic, as a process of its own: bad DWARF can crash or hang native code.

Each request is a line of JSON on standard input. A line with each address's frames answers it.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from gatorpy import cache
from gatorpy.symbols.files import File

_KIND = "line-index"
_LEAST_KEPT_BYTES = 32 << 10  # a smaller file is indexed sooner than its index is stored


def serve() -> None:
    importlib.import_module("symbolic")  # before the first request, which may be long in coming
    for request in map(json.loads, sys.stdin):
        path, size, mtime_ns, inode = request["file"]
        table = _table(File(path, size, mtime_ns, tuple(inode)), request["key"])
        print(json.dumps([_frames(table, address) for address in request["addresses"]]), flush=True)


@lru_cache(16)
def _table(file: File, key: str) -> Any:
    symbolic = importlib.import_module("symbolic")
    key = f"{key} {symbolic.SYMCACHE_LATEST_VERSION}"
    is_worth_keeping = file.size >= _LEAST_KEPT_BYTES
    if kept := is_worth_keeping and cache.find(_KIND, key):
        with suppress(symbolic.SymbolicError, UnicodeError):
            return symbolic.SymCache.open(kept)
    # Only here, since they import numpy, which takes longer than a lookup in a cached index.
    from gatorpy.symbols.elf import Elf
    from gatorpy.symbols.source.discarded import without_discarded_lines

    elf = Elf(file)
    with file.open() as stream:
        by_descriptor = f"/dev/fd/{stream.fileno()}"
        # symbolic itself passes over a discarded function's entry, but not over its lines.
        if image := without_discarded_lines(elf):
            archive = symbolic.Archive.from_bytes(image)
        else:
            archive = symbolic.Archive.open(
                by_descriptor if os.path.exists(by_descriptor) else file.path
            )
        table = next(archive.iter_objects()).make_symcache()
    if is_worth_keeping:
        cache.store(_KIND, key, table.dump_into)
    return table


def _frames(table: Any, address: int) -> list[tuple[str, str | None, int]]:
    if not 0 <= address < 1 << 32:  # it would drop the upper half
        return []
    return [(frame.symbol, frame.full_path, frame.line) for frame in table.lookup(address)]
