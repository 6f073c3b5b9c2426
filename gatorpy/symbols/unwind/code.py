"""What the unwinder needs of a binary. Addresses are the file's own, as it was linked."""

from __future__ import annotations

from typing import Protocol

from gatorpy.arrays.table import Array

# A read ends with its segment. So code that begins within a large page is kept in small ones.
_PAGE_SIZES, _OVERLAP = (64 << 10, 4 << 10), 64
_PAGES_KEPT, _PAGES_KEPT_ALONE = 512, 4
Pages = dict[tuple[object, int, int], bytes]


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

    def __init__(self, code: Code, shared: Pages | None = None) -> None:
        """Binaries that share their pages have much room, which a large one can take most of."""
        self._code = code
        self._pages, self._room = (
            ({}, _PAGES_KEPT_ALONE) if shared is None else (shared, _PAGES_KEPT)
        )

    def addresses(self, offsets: Array) -> Array:
        return self._code.addresses(offsets)

    def section(self, name: str) -> tuple[int, bytes] | None:
        return self._code.section(name)

    def function_start(self, address: int) -> int | None:
        return self._code.function_start(address)

    def read(self, address: int, size: int) -> bytes:
        if address < 0:
            return b""
        for page_bytes in _PAGE_SIZES:
            at = address % page_bytes
            if (page := self._pages.get(key := (self._code, address - at, page_bytes))) is None:
                if len(self._pages) >= self._room:
                    del self._pages[next(iter(self._pages))]
                page = self._pages[key] = self._code.read(address - at, page_bytes + _OVERLAP)
            if len(data := page[at : at + size]) == size:
                return data
        return self._code.read(address, size)


def read_before(code: Code, address: int, size: int) -> bytes:
    """The bytes that end at `address`, after zeros if the segment starts too near."""
    wanted = min(size, address)
    while wanted and len(data := code.read(address - wanted, wanted)) < wanted:
        wanted = wanted // 2 if wanted > 16 else wanted - 1
    return data.rjust(size, b"\0") if wanted else bytes(size)
