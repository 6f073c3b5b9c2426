"""What the unwinder needs of a binary. Addresses are the file's own, as it was linked."""

from __future__ import annotations

from functools import lru_cache
from typing import Protocol

from gatorpy.arrays.table import Array

_PAGE, _OVERLAP, _PAGES_KEPT = 32 << 10, 64, 16


class Code(Protocol):
    @property
    def is_found(self) -> bool: ...

    def addresses(self, offsets: Array) -> Array:
        """Converts file offsets to addresses. 0 outside the code."""

    def section(self, name: str) -> tuple[int, bytes] | None:
        """Returns a section's address and contents."""

    def read(self, address: int, size: int) -> bytes:
        """Shorter, or empty, where nothing is loaded."""

    def function_start(self, address: int) -> int | None:
        """Returns the start of the function at an address, with bit 0 set for Thumb."""


class PagedCode:
    """Keeps the pages that were read, since each read of a binary may open its file."""

    is_found = True

    def __init__(self, code: Code) -> None:
        self._code = code
        self._page = lru_cache(_PAGES_KEPT)(lambda n: code.read(n * _PAGE, _PAGE + _OVERLAP))

    def addresses(self, offsets: Array) -> Array:
        return self._code.addresses(offsets)

    def section(self, name: str) -> tuple[int, bytes] | None:
        return self._code.section(name)

    def function_start(self, address: int) -> int | None:
        return self._code.function_start(address)

    def read(self, address: int, size: int) -> bytes:
        if address < 0:
            return b""
        page, at = divmod(address, _PAGE)
        data: bytes = self._page(page)[at : at + size]
        return data if len(data) == size else self._code.read(address, size)


def read_before(code: Code, address: int, size: int) -> bytes:
    """The bytes that end at `address`, after zeros if the segment starts too near."""
    wanted = min(size, address)
    while wanted and len(data := code.read(address - wanted, wanted)) < wanted:
        wanted = wanted // 2 if wanted > 16 else wanted - 1
    return data.rjust(size, b"\0") if wanted else bytes(size)
