"""A request's parameters, each checked as it is taken."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from gatorpy.errors import UsageError

_WHOLE = re.compile(r"[0-9]{1,9}")
_LATEST_S = 1e9


class Parameters:
    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._given = dict(pairs)
        if len(self._given) < len(pairs):
            raise UsageError("a parameter is given twice.")

    def check_all_taken(self) -> None:
        if self._given:
            raise UsageError(f"there is no parameter {next(iter(self._given))[:40]!r} here.")

    def text(self, name: str, default: str | None = None) -> str:
        """Returns a parameter. One with no default is required."""
        if (text := self._given.pop(name, default)) is None:
            raise UsageError(f"{name} is missing.")
        return text

    def word(self, name: str, words: Sequence[str]) -> str:
        """The first is the default."""
        if (word := self.text(name, words[0])) not in words:
            raise UsageError(f"{name} must be one of {', '.join(words)}.")
        return word

    def flag(self, name: str) -> bool:
        return self.word(name, ("0", "1")) == "1"

    def whole(self, name: str, least: int, most: int, default: int | None = None) -> int:
        text = self.text(name, None if default is None else str(default))
        if not (_WHOLE.fullmatch(text) and least <= int(text) <= most):
            raise UsageError(f"{name} must be a whole number from {least} to {most}.")
        return int(text)

    def search(self) -> Callable[[str, str], bool] | None:
        """Matches a function's name or its binary, as the SVG export's script also does."""
        if not (text := self.text("search", "").strip()):
            return None
        found = re.fullmatch(r"/(.+)/(i?)", text)
        try:
            pattern = re.compile(
                found[1] if found else re.escape(text), re.I * bool(not found or found[2])
            )
        except (re.error, RecursionError, OverflowError):
            raise UsageError("That pattern is not valid.") from None
        return lambda *names: any(map(pattern.search, names))

    def key(self, name: str) -> int | None:
        if not re.fullmatch(r"[0-9a-f]{0,16}", text := self.text(name, "")):
            raise UsageError(f"{name} must be the key of a box.")
        return int(text, 16) if text else None

    def seconds(self, name: str) -> float:
        try:
            if abs(seconds := float(self.text(name))) <= _LATEST_S:
                return seconds
        except ValueError:
            pass
        raise UsageError(f"{name} must be a time in seconds.")

    def seconds_if_given(self, name: str) -> float | None:
        return self.seconds(name) if name in self._given else None

    def names(self, name: str, most: int) -> list[str] | None:
        if name not in self._given:
            return None
        names = list(dict.fromkeys(filter(None, self.text(name).split(","))))
        if len(names) > most:
            raise UsageError(f"{name} can list at most {most:,}.")
        return names

    def numbers(self, name: str, most: int) -> list[int] | None:
        names = self.names(name, most)
        if not all(map(_WHOLE.fullmatch, names or ())):
            raise UsageError(f"{name} must be whole numbers, with commas between.")
        return None if names is None else list(map(int, names))
