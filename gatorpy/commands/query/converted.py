"""Captures as Parquet files, each converted once and then kept in the cache."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gatorpy import cache
from gatorpy.commands.many import Warnings
from gatorpy.errors import CaptureError
from gatorpy.folders import present_path

if TYPE_CHECKING:
    from gatorpy.analysis.weighing import Weighing

SHELF = "tables"
_LAYOUT = 1  # of the rows; a change converts every capture again
_INSTALLED = os.path.getmtime(__file__)  # as does an upgrade
_WORTH_WORKERS, _MOST_WORKERS = 4, 8
_ABANDONED_S = 3600


class Conversion(NamedTuple):
    weigh: Callable[[str], Weighing]  # of a path; workers get it by pickle
    settings: str  # whatever it does that changes the rows


class Converted(NamedTuple):
    name: str  # of its file on the shelf
    size: int
    source: str
    version: list[int]  # of the source
    host: str | None
    capture: str
    day: str | None
    warnings: list[str]


def converted(
    paths: list[str],
    shelf: str,
    conversion: Conversion,
    warnings: Warnings,
    on_progress: Callable[[str | None], None] | None = None,
) -> list[Converted]:
    """Of two copies of a recording, the larger is taken. With `on_progress`, it uses each CPU."""
    found = {path: _cached(shelf, _name(path, conversion), path) for path in paths}
    if missing := [path for path, entry in found.items() if not entry]:
        _prune(shelf)
        results = _each(partial(_convert, shelf, conversion), missing, bool(on_progress))
        for number, (path, result) in enumerate(zip(missing, results, strict=True), 1):
            if on_progress:
                on_progress(f"converting {number:,} of {len(missing):,}")
            if isinstance(result, CaptureError):
                warnings.leave_out(path, result)
            else:
                found[path] = result
        if on_progress:
            on_progress(None)
    entries = [(path, entry) for path, entry in found.items() if entry]
    largest_first = sorted(entries, key=lambda pair: -pair[1].size)
    kept = {path for path, entry in largest_first if warnings.is_new(path, entry.capture)}
    for path, entry in (pair for pair in entries if pair[0] in kept):
        warnings.add(path, entry.warnings)
    return [entry for path, entry in entries if path in kept]


def _each(
    convert: Callable[[str], Converted | CaptureError], paths: list[str], may_fork: bool
) -> Iterator[Converted | CaptureError]:
    if not (may_fork and hasattr(os, "sched_getaffinity") and len(paths) >= _WORTH_WORKERS):
        yield from map(convert, paths)
        return
    import multiprocessing
    import signal
    from concurrent.futures import ProcessPoolExecutor

    count, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    quiet = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    workers = ProcessPoolExecutor(min(count, _MOST_WORKERS), context, quiet)
    try:
        yield from workers.map(convert, paths)
    finally:
        workers.shutdown(cancel_futures=True)


def _version(path: str) -> list[int]:
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return []


def _name(path: str, conversion: Conversion) -> str:
    key = os.path.abspath(path), conversion.settings, _LAYOUT, _INSTALLED
    return f"{cache.digest(ascii(key))[:32]}.parquet"


def _cached(shelf: str, name: str, path: str | None = None) -> Converted | None:
    with suppress(OSError, ValueError, TypeError), open(f"{shelf}/{name}.json", "rb") as file:
        entry = Converted(*json.load(file))
        is_current = entry.version and entry.version == _version(path or entry.source)
        return entry if is_current and entry.size == os.path.getsize(f"{shelf}/{name}") else None
    return None


def _convert(shelf: str, conversion: Conversion, listed: str) -> Converted | CaptureError:
    from gatorpy.commands.export.parquet import write

    path, name = present_path(listed), _name(listed, conversion)
    version = _version(path)
    try:
        weighing = conversion.weigh(path)
        with cache.new_entry(shelf, name) as file:
            identity = write(weighing, file)
    except CaptureError as error:
        return error
    source = os.path.getsize(f"{shelf}/{name}"), os.path.abspath(path), version
    entry = Converted(name, *source, **identity, warnings=weighing.warnings())
    with cache.new_entry(shelf, f"{name}.json") as file:
        file.write(json.dumps(entry).encode())
    return entry


def _prune(shelf: str) -> None:
    """Drops what was made of captures that have since gone or changed."""
    for name in os.listdir(shelf):
        with suppress(OSError):
            path = os.path.join(shelf, name)
            is_old = time.time() - os.path.getmtime(path) > _ABANDONED_S
            if is_old and not _cached(shelf, name.removesuffix(".json")):
                os.unlink(path)
