"""Finds the Parquet files behind what a user names, and writes them as a data set."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote

from gatorpy import cache
from gatorpy.commands.many import Warnings
from gatorpy.commands.query import converted, engines
from gatorpy.commands.query.converted import Conversion
from gatorpy.errors import CaptureError
from gatorpy.folders import captures_in, files_in, is_folder

_Progress = Callable[[str | None], None] | None
_NONE = "__HIVE_DEFAULT_PARTITION__"
_MAGIC = b"PAR1"


@contextmanager
def engine_over(
    named: list[str],
    spark: str | None,
    conversion: Conversion,
    warnings: Warnings,
    on_progress: _Progress = None,
) -> Iterator[engines.Engine]:
    """`named` has captures, folders of them, data sets and exported files."""
    captures, ready = list[str](), list[str]()
    for path in dict.fromkeys(named):
        if spark and "://" in path:
            ready.append(path)
        elif path.lower().endswith(".parquet") and not is_folder(path):
            ready += _whole([path], warnings)
        elif files := _data_set(path):
            whole = _whole(files, warnings)
            ready += [path] if spark and whole == files else whole  # Spark prunes partitions
        else:
            captures += captures_in(path) if is_folder(path) else [path]
    with cache.own_shelf(converted.SHELF) as shelf:
        entries = converted.converted(captures, shelf, conversion, warnings, on_progress)
        ready += [os.path.join(os.path.realpath(shelf), entry.name) for entry in entries]
        warnings.check_any(len(ready))
        with engines.opened(ready, spark) as engine:
            yield engine


def write_data_set(
    captures: list[str], top: str, conversion: Conversion, warnings: Warnings, progress: _Progress
) -> tuple[int, int]:
    """Returns how many were added, and how many were there already."""
    added = 0
    with cache.own_shelf(converted.SHELF) as shelf:
        entries = converted.converted(captures, shelf, conversion, warnings, progress)
        warnings.check_any(len(entries))
        for entry in entries:
            host, day = (quote(one or _NONE, safe="") for one in (entry.host, entry.day))
            folder, name = (
                os.path.join(top, f"host={host}", f"day={day}"),
                f"{entry.capture}.parquet",
            )
            path, draft = os.path.join(folder, name), os.path.join(folder, f".{name}")
            if not (os.path.exists(path) and os.path.getsize(path) == entry.size):
                os.makedirs(folder, exist_ok=True)
                shutil.copy(os.path.join(shelf, entry.name), draft)
                os.replace(draft, path)
                added += 1
    return added, len(entries) - added


def _data_set(path: str) -> list[str]:
    if not (is_folder(path) and any(n.startswith(("host=", "day=")) for n in os.listdir(path))):
        return []
    files = (one for one in files_in(path) if not os.path.basename(one).startswith("."))
    return [one for one in files if one.endswith(".parquet")]


def _whole(paths: list[str], warnings: Warnings) -> list[str]:
    """Leaves out those that are cut short, which would fail the query."""
    found = []
    for path in paths:
        try:
            with open(path, "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - len(_MAGIC)))
                problem = "" if file.read() == _MAGIC else "it is not a whole Parquet file"
        except OSError as failure:
            problem = str(failure.strerror)
        if problem:
            warnings.leave_out(path, CaptureError(f"can't read {path}: {problem}."))
        else:
            found.append(path)
    return found
