"""What the unwinder needs of a binary. Addresses are the file's own, as it was linked."""

from __future__ import annotations

from typing import Protocol

from gatorpy.formats.records import Array


class Code(Protocol):
    @property
    def is_found(self) -> bool: ...

    def addresses(self, offsets: Array) -> Array:
        """From offsets in the file; 0 outside the code."""

    def section(self, name: str) -> tuple[int, bytes] | None:
        """Its address and contents."""

    def read(self, address: int, size: int) -> bytes:
        """Shorter, or empty, where nothing is loaded."""

    def function_start(self, address: int) -> int | None:
        """With bit 0 set for Thumb."""


def read_before(code: Code, address: int, size: int) -> bytes:
    """The bytes that end at `address`, after zeros if the segment starts too near."""
    wanted = min(size, address)
    while wanted and len(data := code.read(address - wanted, wanted)) < wanted:
        wanted = wanted // 2 if wanted > 16 else wanted - 1
    return data.rjust(size, b"\0") if wanted else bytes(size)
