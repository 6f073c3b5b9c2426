"""Where CPython keeps its threads, frames and code objects, and how it encodes line numbers.

The offsets are from each version's headers, and a test compares them with those. From 3.13 on, the
interpreter publishes the ones that a patch release may change.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

VERSIONS = range(10, 15)  # minor versions of Python 3
COOKIE = b"xdebugpy"
PUBLISHED_BYTES = 256
# Of a table of locations: an entry, and those after it that can't change the line.
_ON_ONE_LINE = re.compile(rb"[\x80-\xff][^\xd8-\xf7]*(?:[\xe8-\xf7]\0[^\xd8-\xf7]*)*")
_CODE_BYTES = bytes(2 * (byte & 7) + 2 if byte & 128 else 0 for byte in range(256))  # of an entry
_DEFINITION = re.compile(rb"([ \t]*)(?:(class)|(?:async[ \t]+)?def)[ \t]+([^\s(:\[]+)")
_STATEMENT = re.compile(
    rb"([ \t]*)(?:if|elif|else|for|while|try|except|finally|with|case)\b.*:\s*$"
)


class Layout(NamedTuple):
    """Offsets in bytes. One that a version lacks is 0."""

    word: int
    interpreters: int  # in _PyRuntime
    next_interpreter: int
    threads: int
    next_thread: int  # in PyThreadState
    thread_id: int  # the kernel's; in 3.10, a pthread_t
    top_frame: int  # in 3.11 and 3.12, a _PyCFrame that has it
    chunk: int  # followed by the address of the chunk's first free byte
    cframe_top: int
    code: int  # in a frame
    previous: int
    instruction: int
    stack_top: int  # negative while the frame is the one that runs
    is_entry: int
    owner: int
    frame_bytes: int  # before its variables
    file: int  # in PyCodeObject
    name: int
    first_line: int
    line_table: int
    bytecode: int  # in 3.10, a pointer to a bytes object
    stack_size: int
    variables: int  # from 3.12 on, followed by the frame's size in words
    ascii_text: int  # in a string
    other_text: int

    @property
    def flags(self) -> int:
        """In PyCodeObject. Until 3.11 they came just before the first line."""
        return 6 * self.word if self.stack_size else self.first_line - 4


# fmt: off
_LAYOUTS = {
    (10, 8): Layout(8, 32, 0, 8, 8, 176, 24, 0, 0, 32, 24, 96, 0, 0, 0, 104,
                    104, 112, 40, 120, 48, 0, 0, 48, 72),
    (10, 4): Layout(4, 28, 0, 4, 4, 96, 12, 0, 0, 16, 12, 52, 0, 0, 0, 56,
                    64, 68, 32, 72, 36, 0, 0, 24, 36),
    (11, 8): Layout(8, 40, 0, 16, 8, 160, 56, 296, 8, 32, 48, 56, 64, 68, 69, 72,
                    112, 128, 72, 136, 184, 68, 76, 48, 72),
    (11, 4): Layout(4, 28, 0, 16, 4, 92, 40, 172, 4, 16, 24, 28, 32, 36, 37, 40,
                    80, 88, 48, 92, 116, 44, 52, 24, 36),
    (12, 8): Layout(8, 40, 0, 72, 8, 144, 56, 232, 0, 0, 8, 56, 64, 0, 70, 72,
                    112, 128, 68, 136, 192, 64, 72, 40, 56),
    (12, 4): Layout(4, 28, 0, 64, 4, 84, 40, 136, 0, 0, 4, 28, 32, 0, 38, 40,
                    80, 88, 44, 92, 124, 40, 48, 20, 28),
    (13, 8): Layout(8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 56, 64, 0, 70, 72,
                    112, 128, 68, 136, 200, 64, 72, 40, 56),
    (13, 4): Layout(4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 28, 32, 0, 38, 40,
                    80, 88, 44, 92, 124, 40, 48, 20, 28),
    (14, 8): Layout(8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 56, 0, 0, 74, 80,
                    112, 128, 68, 136, 208, 64, 72, 40, 56),
    (14, 4): Layout(4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 28, 0, 0, 38, 40,
                    80, 88, 44, 92, 128, 40, 48, 20, 28),
}
# fmt: on
# Where _Py_DebugOffsets has the fields of `Layout` from `interpreters` to `chunk`.
PUBLISHED_AT = {13: (40, 64, 72, 168, 200, 184, 208), 14: (40, 64, 72, 192, 224, 208, 232)}
FREE_THREADED_AT = 16


def layout_of(minor: int, word: int, runtime: bytes) -> Layout:
    """`runtime` is the start of _PyRuntime. Raises ValueError for a build that we can't read."""
    layout = _LAYOUTS[minor, word]
    if minor not in PUBLISHED_AT:
        return layout
    if not runtime.startswith(COOKIE) or len(runtime) < PUBLISHED_BYTES:
        raise ValueError("its table of offsets is not where it should be")
    if any(runtime[FREE_THREADED_AT : FREE_THREADED_AT + 8]):
        raise ValueError("it is a free-threaded build")
    published = (struct.unpack_from("=Q", runtime, at)[0] for at in PUBLISHED_AT[minor])
    return Layout._make((word, *published, *layout[8:]))


def is_module_file(name: str) -> bool:
    """False for `<string>` and the like, which code from many compilations has."""
    return name.endswith(".py") or name.startswith("<frozen ")


def line_starts(minor: int, table: bytes, first_line: int) -> list[int]:
    """Returns pairs, flattened: an offset in the bytecode, and the line that begins there."""
    starts, offset = [0, first_line], 0
    for size, line in (_old_lines if minor == 10 else _locations)(table, first_line):
        if size and line is not None and 0 < line != starts[-1]:
            starts += (offset, line)
        offset += size
    return starts


def _old_lines(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    for size, step in struct.iter_unpack("Bb", table[: len(table) & ~1]):
        line += 0 if step == -128 else step
        yield size, None if step == -128 else line


def _locations(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    """Only an entry's first byte has its top bit set. Columns are skipped."""
    for run in _ON_ONE_LINE.findall(table):
        kind = run[0] >> 3 & 15
        if kind in (11, 12):
            line += kind - 10
        elif kind in (13, 14):
            value = 0
            for place, byte in enumerate(run[1:7]):
                value |= (byte & 63) << 6 * place
                if not byte & 64:
                    break
            line += -(value >> 1) if value & 1 else value >> 1
        yield sum(run.translate(_CODE_BYTES)), line


def qualified_name(name: str, source: list[bytes], first_line: int) -> str:
    """Works out from indentation what Python 3.10's code objects don't hold."""
    if name == "<module>" or not 0 < first_line <= len(source):
        return name
    own = source[first_line - 1]
    if not (name.startswith("<") or own.lstrip().startswith(b"@") or name.encode() in own):
        return name  # the file has changed
    indent = len(own) - len(own.lstrip())
    for number in reversed(range(first_line - 1)):
        if not indent:
            break
        found = _DEFINITION.match(source[number]) or _STATEMENT.match(source[number])
        if found and len(found[1]) < indent:
            indent = len(found[1])
            if found.re is _DEFINITION:
                scope = found[3].decode(errors="replace")
                name = f"{scope}.{name}" if found[2] else f"{scope}.<locals>.{name}"
    return name
