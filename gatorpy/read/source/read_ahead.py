"""Reads and decompresses a stored capture on another core, a little ahead of its reader."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gatorpy.errors import CaptureError
from gatorpy.formats.stream.compression import decompress
from gatorpy.formats.stream.framing import Frame, Kind
from gatorpy.read.records import SearchedFrame, likely_starts

_RUN_BYTES = 4 << 20
_RUNS_AHEAD = 7  # a little more than the largest batch


class SearchedData(NamedTuple):
    """A frame, and how things stood when it was read."""

    frame: Frame
    end: int  # in the file, to within a piece
    damaged_bytes: int
    repaired_frames: int


def read_ahead(found: Iterator[SearchedData]) -> Generator[SearchedData, None, None]:
    """A failure is raised in its place, after the frames that came before it."""
    from concurrent.futures import ThreadPoolExecutor  # small captures are spared the import

    def next_run() -> tuple[list[SearchedData], Exception | None]:
        run: list[SearchedData] = []
        plain_bytes = 0
        try:
            while not run or max(plain_bytes, run[-1].end - run[0].end) < _RUN_BYTES:
                one = next(found)
                if one.frame.kind == Kind.DATA:
                    # The reader meets any fault again, and knows what to make of it.
                    with suppress(CaptureError, KeyError, TypeError, ValueError):
                        one = one._replace(frame=_plain(one.frame))
                        plain_bytes += len(one.frame.body["data"])
                run.append(one)
        except Exception as ending:
            return run, ending
        return run, None

    worker = ThreadPoolExecutor(1)
    try:
        coming = deque(worker.submit(next_run) for _ in range(_RUNS_AHEAD))
        ending = None
        while not ending:
            run, ending = coming.popleft().result()
            coming.append(worker.submit(next_run))
            yield from run
    finally:
        worker.shutdown(cancel_futures=True)
    if not isinstance(ending, StopIteration):
        raise ending


def _plain(frame: Frame) -> Frame:
    """The search is made while the data is in this core's cache. The rest of finding records is
    many small steps, each of which would take the GIL from the reader."""
    if isinstance(frame, SearchedFrame):
        return frame
    data = decompress(frame.body["codec"], frame.body["data"])
    likely = likely_starts(np.frombuffer(data, np.uint64, len(data) // 8))
    body = frame.body | {"codec": "none", "data": data}
    return SearchedFrame(frame.kind, frame.sequence, body, likely)
