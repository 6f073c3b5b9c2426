"""Finds a function's entry in .eh_frame or .debug_frame, and parses only what is asked for."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.symbols.unwind.cfi_rows import CfiRows, Common
from gatorpy.symbols.unwind.code import Code
from gatorpy.symbols.unwind.cursor import Cursor, DamagedTable
from gatorpy.symbols.unwind.machines import ARM, Architecture
from gatorpy.symbols.unwind.rule import Rule

_SORTED_TABLE = 0x3B  # signed 4-byte offsets from the header: the one encoding that linkers use
_MAX_COMMON_BYTES = 1 << 10
_MAX_ENTRY_BYTES = 1 << 18


# Its start and end, and its rows, which are worked out only if a rule is asked for.
_Function = tuple[int, int, Callable[[], CfiRows | None]]


class CallFrames:
    """Reads one section's unwind rules. A damaged entry is passed to `complain`, and skipped."""

    def __init__(
        self, code: Code, name: str, machine: Architecture, complain: Callable[[str], None]
    ) -> None:
        self._name, self._machine, self._complain = name, machine, complain
        self._is_debug = name == ".debug_frame"
        self._address, self._data = code.section(name) or (0, b"")
        self._commons: dict[int, Common] = {}
        self._functions: dict[int, _Function | None] = {}
        self._last: _Function | None = None  # addresses are mostly asked for in order
        self._last_end = 0  # or the next function's start, if that is sooner
        header = code.section(".eh_frame_hdr") if self._data and not self._is_debug else None
        starts, self._entries = (header and self._read_index(*header)) or self._make_index()
        self._starts = array("q", starts.tobytes())

    def rule(self, address: int) -> Rule | None:
        function = self._covering(address)
        try:
            rows = function and function[2]()
            return rows.rule(address) if rows else None
        except DamagedTable as damage:
            self._complain(f"in {self._name}, {damage}")
            return None

    def function_start(self, address: int) -> int | None:
        function = self._covering(address)
        return function and function[0]

    def extent(self, address: int) -> tuple[int, int] | None:
        function = self._covering(address)
        return function and function[:2]

    def forget(self) -> None:
        self._functions.clear()

    def _covering(self, address: int) -> _Function | None:
        if self._last and self._last[0] <= address < self._last_end:
            return self._last
        index = bisect_right(self._starts, address) - 1
        if index >= 0 and index not in self._functions:
            try:
                self._functions[index] = self._function(index)
            except DamagedTable as damage:
                self._functions[index] = None
                self._complain(f"in {self._name}, {damage}")
        function = self._functions.get(index)
        if not (function and function[0] <= address < function[1]):
            return None
        self._last = function
        self._last_end = min([function[1], *self._starts[index + 1 : index + 2]])
        return function

    def _function(self, index: int) -> _Function:
        common_at, cursor = self._entry(int(self._entries[index]))
        if common_at is None:
            raise DamagedTable("the index points to no function")
        common, start, end = self._extent(common_at, cursor)
        if start != self._starts[index]:
            raise DamagedTable("an entry and the index disagree")
        if cursor.end - cursor.at > _MAX_ENTRY_BYTES:
            raise DamagedTable("an entry is too long")
        if common.has_data:
            cursor.take(cursor.leb())
        made: list[CfiRows | None] = []

        def rows() -> CfiRows | None:
            if not made:
                made.append(None)  # so that damage is met only once
                made[0] = CfiRows(self._machine, common, cursor, start)
            return made[0]

        return start, end, rows

    def _read_index(self, address: int, header: bytes) -> tuple[Array, Array] | None:
        cursor = Cursor(header, 0, len(header), self._machine.word, address)
        try:
            version, pointer_encoding, count_encoding, table_encoding = cursor.take(4)
            if version != 1 or table_encoding != _SORTED_TABLE or address >> 62:
                return None
            cursor.pointer(pointer_encoding)
            table = cursor.take(8 * cursor.pointer(count_encoding))
        except DamagedTable:
            return None  # the entries themselves can still be indexed
        starts, entries = np.frombuffer(table, "<i4").reshape(-1, 2).T.astype(np.int64, order="C")
        if self._address >> 62 or (np.diff(starts) < 0).any():
            return None
        return starts + address, entries + (address - self._address)

    def _make_index(self) -> tuple[Array, Array]:
        found, at = [], 0
        while at + 4 <= len(self._data):
            entry, at = at, len(self._data)
            if self._data[entry : entry + 4] == bytes(4):  # ends one object's entries
                at = entry + 4
                continue
            try:
                common_at, cursor = self._entry(entry)
                at = cursor.end
                if common_at is not None:
                    _, start, end = self._extent(common_at, cursor)
                    # The linker leaves the entries of functions that it dropped, at 0 or -1.
                    if 0 < start < end < 1 << 62:
                        found.append((start, entry))
            except DamagedTable as damage:
                self._complain(f"in {self._name}, {damage}")
        starts, entries = np.array(sorted(found), np.int64).reshape(-1, 2).T.copy()
        return starts, entries

    def _entry(self, at: int) -> tuple[int | None, Cursor]:
        """Returns the offset of an entry's CIE, or None if it is one; and a cursor at its body."""
        cursor = Cursor(self._data, at, len(self._data), self._machine.word, self._address)
        length, size = cursor.fixed(4), 4
        if length == 0xFFFFFFFF:
            length, size = cursor.fixed(8), 8 if self._is_debug else 4
        if cursor.at + length > cursor.end:
            raise DamagedTable("an entry runs past the end")
        cursor.end = cursor.at + length
        here, pointer = cursor.at, cursor.fixed(size)
        if self._is_debug:
            return None if pointer == (1 << 8 * size) - 1 else pointer, cursor
        return here - pointer if pointer else None, cursor

    def _extent(self, common_at: int, cursor: Cursor) -> tuple[Common, int, int]:
        if common_at not in self._commons:
            self._commons[common_at] = self._common(common_at)
        common = self._commons[common_at]
        start = cursor.pointer(common.encoding)
        if self._machine is ARM and self._is_debug:
            start &= ~1
        return common, start, start + cursor.pointer(common.encoding & 0x0F)

    def _common(self, at: int) -> Common:
        pointer, cursor = self._entry(at)
        version = cursor.byte()
        if pointer is not None or version not in (1, 3, 4) or cursor.end - at > _MAX_COMMON_BYTES:
            raise DamagedTable("an entry has no valid header")
        letters = bytes(iter(cursor.byte, 0))
        if version == 4:
            cursor.take(2)  # the sizes of an address and a segment
        factors = cursor.leb(), cursor.leb(signed=True)
        common = Common(*factors, cursor.byte() if version == 1 else cursor.leb())
        common.is_signal = b"S" in letters
        common.has_data = letters.startswith(b"z")
        if letters.strip(b"zLPRSBG"):
            raise DamagedTable("an entry has an unknown augmentation")
        if common.has_data:
            data = cursor.take(cursor.leb())
            fields = Cursor(data, 0, len(data), cursor.word)
            for letter in letters.decode():
                if letter == "R":
                    common.encoding = fields.byte()
                elif letter == "P":
                    fields.pointer(fields.byte() & 0x0F)
                elif letter == "L":
                    fields.byte()
        common.first_row = CfiRows(self._machine, common, cursor, 0).last
        return common
