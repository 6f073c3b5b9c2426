"""What commands that read many captures share: one damaged file costs only itself."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from gatorpy.errors import CaptureError
from gatorpy.folders import present_path

_T = TypeVar("_T")
_MOST_KINDS = 20
_DAMAGE = ("parts of the capture are damaged", "the capture is cut short")


class Warnings:
    """Each damaged capture is named. Other warnings are given once for all that have them."""

    def __init__(self) -> None:
        self._errors: list[tuple[str, CaptureError]] = []
        self._damaged: list[str] = []
        self._kinds: dict[str, tuple[str, str]] = {}  # the first path and text of each
        self._counts: Counter[str] = Counter()
        self._read = 0
        self._recordings: dict[Hashable, str] = {}

    def leave_out(self, path: str, error: CaptureError) -> None:
        self._errors.append((path, error))

    def add(self, path: str, texts: Iterable[str]) -> None:
        self._read += 1
        for text in texts:
            if text.startswith(_DAMAGE):
                self._damaged.append(f"{path}: {text}")
            else:
                self._kinds.setdefault(kind := re.sub(r"\d[\d.,]*", "", text)[:60], (path, text))
                self._counts[kind] += 1

    def is_new(self, path: str, recording: Hashable) -> bool:
        """A recording that is there twice, as raw and packed, must count once."""
        if (first := self._recordings.setdefault(recording, path)) != path:
            self.leave_out(path, CaptureError(f"it is the same recording as {first}."))
        return first == path

    def check_any(self, count: int) -> None:
        if not count:
            raise self._errors.pop(0)[1]

    def each(self, paths: list[str], read: Callable[[str], _T]) -> Iterator[tuple[str, _T]]:
        """Yields what could be read, and raises if that is nothing."""
        count = 0
        for path in map(present_path, paths):
            try:
                result = read(path)
            except CaptureError as error:
                self.leave_out(path, error)
            else:
                count += 1
                yield path, result
        self.check_any(count)

    def commonest(self, by_weight: Mapping[tuple[str, str], list[str]]) -> tuple[str, str]:
        """Weights of different events can't be added, so the captures of all but one are left out.
        Each key is an event and its unit."""
        chosen = max(by_weight, key=lambda weight: (weight[0] != "samples", len(by_weight[weight])))
        for weight, paths in by_weight.items():
            if weight != chosen:
                others = f" and {len(paths) - 1:,} more" * (len(paths) > 1)
                cause = f"it has {weight[0]}, and the others have {chosen[0]}."
                self.leave_out(paths[0] + others, CaptureError(cause))
        return chosen

    def texts(self) -> list[str]:
        found = [f"left out {path}: {error.cause}" for path, error in self._errors] + self._damaged
        for kind, count in self._counts.most_common(_MOST_KINDS):
            path, text = self._kinds[kind]
            others = f" and {count - 1:,} more" * (count > 1)
            found.append(text if self._read == 1 else f"{path}{others}: {text}")
        return found
