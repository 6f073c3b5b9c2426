"""Reads the numbers that unwind tables are made of."""

from __future__ import annotations

_FIXED = {2: (2, False), 3: (4, False), 4: (8, False), 10: (2, True), 11: (4, True), 12: (8, True)}
_PC_RELATIVE, _DATA_RELATIVE = 0x10, 0x30


class DamagedTable(Exception):
    """An unwind table is damaged. The message is a clause that says how."""


class Cursor:
    """Over `data[at:end]`, where `data` is loaded at `address`."""

    def __init__(self, data: bytes, at: int, end: int, word: int, address: int = 0) -> None:
        if not 0 <= at <= end <= len(data):
            raise DamagedTable("an entry lies outside the table")
        self.data, self.at, self.end, self.word, self.address = data, at, end, word, address

    def take(self, size: int) -> bytes:
        start = self.at
        self.at += size
        if self.at > self.end:
            raise DamagedTable("an entry is cut short")
        return self.data[start : self.at]

    def byte(self) -> int:
        if self.at >= self.end:
            raise DamagedTable("an entry is cut short")
        self.at += 1
        return self.data[self.at - 1]

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        if not signed and self.at < self.end and (value := self.data[self.at]) < 0x80:
            self.at += 1
            return value
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise DamagedTable("a number is too long")

    def pointer(self, encoding: int) -> int:
        """Reads a pointer in one of the DW_EH_PE encodings."""
        here, form, relation = self.address + self.at, encoding & 0x0F, encoding & 0x70
        if form in _FIXED:
            value = self.fixed(*_FIXED[form])
        elif form in (1, 9):
            value = self.leb(signed=form == 9)
        elif form == 0:
            value = self.fixed(self.word)
        else:
            raise DamagedTable("a pointer has an unknown encoding")
        if relation == _PC_RELATIVE:
            value += here
        elif relation == _DATA_RELATIVE:
            value += self.address
        elif relation:
            raise DamagedTable("a pointer has an unknown encoding")
        return value & ((1 << 8 * self.word) - 1)
