"""Tables that are put aside in a temporary file, so that a long capture needs no more memory."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

from gatorpy.errors import CaptureError

_IN_MEMORY_BYTES = 16 << 20
_T = TypeVar("_T")


class Spool(Generic[_T]):
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._starts: list[int] = []
        weakref.finalize(self, self._file.close)

    def add(self, item: _T) -> None:
        self._starts.append(self._file.seek(0, 2))
        try:
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as failure:
            raise CaptureError(
                f"can't write a temporary file: {failure.strerror}.",
                "Set TMPDIR to a folder that has room.",
            ) from None

    def __reversed__(self) -> Iterator[_T]:
        for start in reversed(self._starts):
            self._file.seek(start)
            yield pickle.load(self._file)
