"""Go's own table of functions, lines and frame sizes, `.gopclntab`, as of Go 1.18 and later.

The runtime needs it for its tracebacks, so stripping leaves it in. No offset in it is trusted.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from gatorpy.formats.stream.limits import MAX_INLINED
from gatorpy.symbols.elf import string_at
from gatorpy.text.words import decode_name

# The magic of 1.18 or of 1.20, two zeros, the size of the least instruction and that of a pointer.
_HEADER = re.compile(rb"[\xf0\xf1]\xff\xff\xff\0\0[\x01\x02\x04][\x04\x08]")
_FUNCTION = struct.Struct("<IIiIIIIII")
_TOP_FRAME, _WRITES_SP = 1, 2
_INLINE_INDEX, _INLINE_TREE = 2, 3  # among a function's tables by pc, and its other data
_NO_DATA = 0xFFFFFFFF
# Words of the runtime's `moduledata`. Go 1.20 put two more before the second.
_MODULE_TEXT, _MODULE_FUNCTION_DATA = 22, 38
_TABLES_KEPT, _LONGEST_TABLE = 256, 1 << 20

Line = tuple[str | None, str | None, int | None]  # a function, a file and a line


class Loaded(Protocol):
    def section(self, name: str) -> tuple[int, bytes] | None: ...

    def read(self, address: int, size: int) -> bytes: ...


class GoFunction(NamedTuple):
    start: int
    end: int
    name: str
    is_top_frame: bool  # a traceback ends here
    writes_sp: bool  # it moves to another stack, so its frame's size says nothing
    at: int  # where its entry is


class GoTable:
    def __init__(self, code: Loaded, address: int, data: bytes) -> None:
        """Raises ValueError or struct.error for a header that is damaged."""
        self._code, self._data = code, data
        self._is_old, self._quantum, word = data[0] == 0xF0, data[6], data[7]
        self._word = "Q" if word == 8 else "I"
        count, _, text, *offsets = struct.unpack_from(f"<8{self._word}", data, 8)
        if max(count, *offsets) > len(data):
            raise ValueError("an offset is past the end")
        self._names, self._units, self._files, self._by_pc, self._functions = offsets
        index = np.frombuffer(data, "<u4", 2 * count + 1, self._functions)
        self._starts, self._entries = index[::2].tolist(), index[1::2]
        module = self._module(address, word)
        # A position-independent program's header lacks the address, as does any from Go 1.26.
        self._text: int = text or (module and module[_MODULE_TEXT]) or self._text_section()
        self._function_data = module[-1] if module else 0
        self._steps = lru_cache(_TABLES_KEPT)(self._read_steps)

    def function(self, address: int) -> GoFunction | None:
        index = bisect_right(self._starts, address - self._text) - 1
        if not 0 <= index < len(self._entries):
            return None
        at = self._functions + int(self._entries[index])
        if at + self._fixed_bytes > len(self._data):
            return None
        _, name, _, _, frames, *_ = _FUNCTION.unpack_from(self._data, at)
        start, end = (self._text + offset for offset in self._starts[index : index + 2])
        if not start <= address < end:  # the index is out of order
            return None
        if not frames or self._value(frames, address - start) is None:  # C code, or padding
            return None
        flags = self._data[at + self._fixed_bytes - 3]
        is_top, writes_sp = bool(flags & _TOP_FRAME), bool(flags & _WRITES_SP)
        return GoFunction(start, end, self._text_at(self._names + name), is_top, writes_sp, at)

    def frame_bytes(self, function: GoFunction, address: int) -> int:
        """How far the stack pointer has moved since the function began."""
        table = _FUNCTION.unpack_from(self._data, function.at)[4]
        return self._value(table, address - function.start) or 0

    def lines(self, function: GoFunction, address: int) -> list[Line]:
        """Returns the functions inlined at an address, innermost first, and then this one."""
        *_, files, lines, tables, unit = _FUNCTION.unpack_from(self._data, function.at)
        found: list[Line] = []
        pc = address - function.start
        while len(found) < MAX_INLINED:
            number = self._value(files, pc)
            place = None if number is None else self._u32(self._units + 4 * (unit + number))
            file = None if place in (None, _NO_DATA) else self._text_at(self._files + (place or 0))
            line = max(self._value(lines, pc) or 0, 0) or None
            call = self._inlined_call(function, tables, pc)
            found.append((call[0] if call else function.name, file, line))
            if not call:
                return found
            pc = call[1]
        return []

    @property
    def _fixed_bytes(self) -> int:
        """Returns the size of a function's entry. The last four bytes have its flags and data
        count."""
        return _FUNCTION.size + (4 if self._is_old else 8)

    def _inlined_call(self, function: GoFunction, tables: int, pc: int) -> tuple[str, int] | None:
        """The name of the function that is inlined at `pc`, and a pc that has its call's line."""
        lists = function.at + self._fixed_bytes
        if tables <= _INLINE_INDEX or self._data[lists - 1] <= _INLINE_TREE:
            return None
        index = self._value(self._u32(lists + 4 * _INLINE_INDEX) or 0, pc)
        tree = self._u32(lists + 4 * (tables + _INLINE_TREE))
        if index is None or index < 0 or tree is None or not self._function_data:
            return None
        size, skipped = (20, 12) if self._is_old else (16, 4)
        entry = self._code.read(self._function_data + tree + index * size + skipped, 8)
        name, parent = struct.unpack("<II", entry.ljust(8, b"\xff"))
        # These fail where a later Go has laid out its `moduledata` in another way.
        is_name = self._data[self._names + name - 1 : self._names + name] == b"\0"
        if not (
            is_name and name < self._units - self._names and parent < function.end - function.start
        ):
            return None
        return self._text_at(self._names + name), parent

    def _value(self, table: int, pc: int) -> int | None:
        ends, values = self._steps(table) if table else ([], [])
        index = bisect_right(ends, pc)
        return values[index] if index < len(values) else None

    def _read_steps(self, table: int) -> tuple[list[int], list[int]]:
        """A table is pairs of varints: a zig-zag step of the value, and for how long that holds."""
        ends, values = [], []
        pc, value, number, shift, is_value = 0, -1, 0, 0, True
        start = self._by_pc + table
        for byte in memoryview(self._data)[start : start + _LONGEST_TABLE]:
            number |= (byte & 0x7F) << shift
            if byte & 0x80:
                if (shift := shift + 7) > 28:
                    break
                continue
            if not is_value:
                ends.append(pc := pc + number * self._quantum)
                values.append(value)
            elif number or not values:
                value += -(number & 1) ^ number >> 1
            else:
                break
            number, shift, is_value = 0, 0, not is_value
        return ends, values

    def _module(self, address: int, word: int) -> tuple[int, ...]:
        """The start of `moduledata`, known by its pointers to this table and to its names."""
        layout = struct.Struct(f"<{_MODULE_FUNCTION_DATA + (1 if self._is_old else 3)}{self._word}")
        pointers = b"".join(
            (at % (1 << 8 * word)).to_bytes(word, "little")
            for at in (address, address + self._names)
        )
        for name in (".go.module", ".noptrdata"):
            _, data = self._code.section(name) or (0, b"")
            if 0 <= (at := data.find(pointers)) <= len(data) - layout.size:
                return layout.unpack_from(data, at)
        return ()

    def _text_section(self) -> int:
        """Returns the address of .text, where Go's code starts unless C's was linked before it."""
        address, _ = self._code.section(".text") or (0, b"")
        if self._code.section(".init") or not address:
            raise ValueError("the start of the code is not known")
        return address

    def _u32(self, at: int) -> int | None:
        is_inside = 0 <= at <= len(self._data) - 4
        return int.from_bytes(self._data[at : at + 4], "little") if is_inside else None

    def _text_at(self, at: int) -> str:
        return decode_name(string_at(self._data, min(at, len(self._data))))


def read_go_table(code: Loaded) -> GoTable | None:
    """Reads .gopclntab. None if there is none, or it is too old or damaged."""
    if not code.section(".go.buildinfo"):
        return None
    # The system's linker merges a position-independent program's table into the last.
    for name in (".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"):
        address, data = code.section(name) or (0, b"")
        if header := _HEADER.search(data):
            try:
                return GoTable(code, address + header.start(), data[header.start() :])
            except (ValueError, struct.error):
                return None
    return None
