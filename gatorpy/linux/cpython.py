"""Reads the call stacks of a running CPython from outside, without stopping it.

Only code objects, frames and thread states are read, never variables. The process changes them as
we look, so each pointer is checked, and a chain of frames that does not fit together is dropped.
"""

from __future__ import annotations

import copy
import os
import struct
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice

from gatorpy.formats import cpython
from gatorpy.formats.elf import read_code_shift, read_exports
from gatorpy.frozen import frozen
from gatorpy.linux import processes
from gatorpy.linux.executables import FoundFile, open_version, regular_status
from gatorpy.linux.remote_memory import MOST_RANGES, RemoteMemory

_RUNTIME, _VERSION, _EVAL, _SINCE_3_10 = (
    b"_PyRuntime",
    b"Py_Version",
    b"PyEval_EvalCode",
    b"Py_NewRef",
)
_MOST_THREADS, _MOST_FRAMES, _MOST_CODES = 4096, 1024, 1 << 17
_LONGEST_TEXT, _LARGEST_SOURCE, _LARGEST_READ = 1024, 4 << 20, 1 << 16
_CHUNK_BYTES, _MARGIN_BYTES = 15 << 10, 1 << 10
_PTHREAD_BYTES = 1024  # the C library's record of a thread has its id within these
_BY_GENERATOR, _BY_INTERPRETER = 1, 3  # a frame's owner. From the second up, it marks a call from C
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_LOOK_BACK_BYTES, _PAGE_BYTES = 8192, 4096  # for a code object's header, from inside its bytecode
_POOL_BYTES = 16 << 10  # of the interpreter's allocator
_IS_FUNCTION = 1  # CO_OPTIMIZED
_TRIES = 3  # to read one stack
_INT = struct.Struct("=i")


@frozen
class Build:
    """An ELF file that holds an interpreter. Addresses are relative to its file offset 0."""

    word: int
    runtime: int | None
    version: int | None  # the address of Py_Version, which 3.11 added
    is_3_10: bool


@dataclass(slots=True, eq=False)
class Code:
    address: int
    name: str
    file: str
    start: int  # of its bytecode
    size: int
    offsets: list[int]  # at which each of `lines` begins
    lines: list[int]
    frame_bytes: int
    identity: tuple[int, ...]
    is_body: bool  # of a module or a class, which is freed soon after it has run
    seen_ns: int = 0  # when it was last known to be there
    function: int = 0  # for the caller to set

    @property
    def origin(self) -> tuple[int, str]:
        """The address and text of its file's name, which the code of one compilation shares."""
        return self.identity[1], self.file

    def line_at(self, offset: int) -> int:
        return self.lines[max(bisect_right(self.offsets, offset), 1) - 1]


Call = tuple[Code, int]  # and the offset of its current instruction
Segment = list[Call]  # the frames of one call of the evaluation loop, innermost first


class Torn(Exception):
    """What was read does not fit together."""


def find_build(found: FoundFile) -> Build | None:
    """Returns None for a file that is no Python interpreter."""
    with suppress(OSError), open(open_version(found.route, found.version), "rb", 0) as file:
        read = partial(os.pread, file.fileno())
        if read_exports(read, [_EVAL]) and (shift := read_code_shift(read)) is not None:
            exports = read_exports(read, (_RUNTIME, _VERSION, _SINCE_3_10))
            runtime, version = (
                exports[name] - shift if name in exports else None for name in (_RUNTIME, _VERSION)
            )
            return Build(4 * read(1, 4)[0], runtime, version, _SINCE_3_10 in exports)
    return None


class Interpreter:
    """Its methods raise PermissionError if the process may not be read."""

    def __init__(self, pid: int, build: Build, base: int, memory: RemoteMemory) -> None:
        """Raises ValueError for a build that we can't read, and Torn if it is not yet loaded."""
        self.pid, self._memory, self.word = pid, memory, build.word
        self.torn = 0
        self.on_code: Callable[[Code], None] = lambda _: None
        self.on_gone: Callable[[Code], None] = lambda _: None
        self.minor = 10 if build.is_3_10 else 0
        if build.version is not None:
            self.minor = self._read(base + build.version, 4)[2]
        if self.minor not in cpython.VERSIONS or build.runtime is None:
            first, *_, last = cpython.VERSIONS
            version = f"3.{self.minor}" if self.minor else "older than that"
            raise ValueError(f"gatorpy reads Python 3.{first} to 3.{last}, and it is {version}")
        self._runtime = base + build.runtime
        published = self._read(self._runtime, cpython.PUBLISHED_BYTES)
        self._layout = layout = cpython.layout_of(self.minor, build.word, published)
        self._pointer = struct.Struct("=Q" if build.word == 8 else "=I").unpack_from
        self._thread_bytes = max(layout.chunk, layout.thread_id) + 2 * build.word
        self._code_bytes = layout.line_table + build.word
        self._codes: dict[int, Code] = {}  # by address, the least recently checked first
        self._code_type = self._tid_at = 0
        self._tids: dict[int, int] = {}  # by the interpreter's own id of a thread
        self._parent: Callable[[], Interpreter | None] = lambda: None

    def forked(self, pid: int) -> Interpreter:
        """Returns a child's. It reads nothing, since the child may be gone already."""
        child = copy.copy(self)
        child.pid, child.torn, child._codes, child._tids = pid, 0, {}, {}
        child._parent = weakref.ref(self)
        return child

    def stacks(self, time_ns: int) -> Iterator[tuple[int, list[Segment]]]:
        """Yields each thread's id, or 0 if that is not known, and its segments, innermost first."""
        layout, pointer = self._layout, self._pointer
        with suppress(Torn):  # it is starting or ending, or a thread has just gone
            interpreter, left = self._follow(self._runtime + layout.interpreters), _MOST_THREADS
            while interpreter and (left := left - 1) > 0:
                address = self._follow(interpreter + layout.threads)
                while address and (left := left - 1) > 0:
                    for _ in range(_TRIES):
                        state, torn = self._read(address, self._thread_bytes), self.torn
                        segments = self._segments(address, state, time_ns)
                        if segments or self.torn == torn:
                            break
                    if segments:
                        yield self._tid(pointer(state, layout.thread_id)[0]), segments
                    address = pointer(state, layout.next_thread)[0]
                interpreter = self._follow(interpreter + layout.next_interpreter)

    def check_codes(self, time_ns: int) -> None:
        """Looks whether some of the known code objects have been freed and overwritten."""
        bodies = islice(self.bodies(), MOST_RANGES // 2)
        codes = list(islice(dict.fromkeys(chain(bodies, self._codes.values())), MOST_RANGES))
        size = self._code_bytes
        ranges = [number for code in codes for number in (code.address, size)]
        data = self._memory.read_together(self.pid, ranges)
        for place, code in enumerate(codes[: len(data) // size + 1]):
            header = data[place * size : (place + 1) * size]
            del self._codes[code.address]
            is_intact = len(header) == size and self._identity(header) == code.identity
            # Functions are freed mostly at the exit, when nothing takes their places.
            if is_intact and not (code.is_body and self._is_freed(code.address, header)):
                self._codes[code.address], code.seen_ns = code, time_ns
            elif self._memory.read(self.pid, self._runtime, 1):  # or else the process has ended
                self.on_gone(code)

    def bodies(self) -> Iterator[Code]:
        return (code for code in self._codes.values() if code.is_body)

    def find_code(self, pointer: int, time_ns: int) -> None:
        """Reads the code object whose bytecode has this address, if there is a new one. Before
        3.11, bytecode lies apart from its code object."""
        if self.minor == 10 or not self._code_type:
            return
        word = self.word
        for start in (max(0, pointer - _LOOK_BACK_BYTES), pointer & -_PAGE_BYTES):
            if data := self._memory.read(self.pid, start, pointer - start):
                break
        at = data.rfind(self._code_type.to_bytes(word, "little")) - word
        if at < 0 or start + at in self._codes or len(header := data[at:]) < self._layout.bytecode:
            return
        if pointer > start + at + self._layout.bytecode + 2 * self._pointer(header, 2 * word)[0]:
            return
        with suppress(Torn):
            # No frame vouches for it, and other data must not be taken for a name.
            if cpython.is_module_file(self._text(self._identity(header)[1])):
                self._load_code(start + at, time_ns)

    def _segments(self, thread: int, state: bytes, time_ns: int) -> list[Segment]:
        layout, pointer, word = self._layout, self._pointer, self.word
        top_at, start, chunk = thread + layout.top_frame, 0, b""
        if not (address := pointer(state, layout.top_frame)[0]):
            return []
        if layout.chunk:
            # Most frames lie in one chunk, which is copied within a microsecond of the top pointer.
            top_at = address + layout.cframe_top if self.minor < 13 else top_at
            first, end = pointer(state, layout.chunk)[0], pointer(state, layout.chunk + word)[0]
            start = max(first, end - _CHUNK_BYTES)
            size = max(0, end - start) + _MARGIN_BYTES if first else 0
            data = self._memory.read_together(self.pid, [top_at, word, start, size])
            address, chunk = pointer(data)[0] if len(data) >= word else 0, data[word:]
        segments: list[Segment] = []
        segment: Segment = []
        callee, is_torn, last = 0, False, len(chunk) - layout.frame_bytes
        try:
            for _ in range(_MOST_FRAMES):
                if not address:
                    break
                data, at = chunk, address - start
                if not (in_chunk := 0 <= at <= last):
                    data, at = self._read(address, layout.frame_bytes), 0
                owner = data[at + layout.owner] if layout.owner else 0
                if is_entry := owner >= _BY_INTERPRETER:
                    callee = 0
                else:
                    code, offset = self._call(data, at, time_ns)
                    # A callee that has returned leaves its frame behind, above another caller.
                    if (callee and in_chunk and callee != address + code.frame_bytes) or (
                        segment
                        and layout.stack_top
                        and _INT.unpack_from(data, at + layout.stack_top)[0] < 0
                    ):
                        segment, is_torn = [], True
                    if code.file != "__init__":  # the interpreter's own frame around a constructor
                        segment.append((code, offset))
                    is_entry = not layout.chunk or bool(
                        layout.is_entry and data[at + layout.is_entry]
                    )
                    callee = address if in_chunk and not is_entry and owner != _BY_GENERATOR else 0
                if is_entry and segment:
                    segments.append(segment)
                    segment = []
                address = pointer(data, at + layout.previous)[0]
        except Torn:
            is_torn = True
        self.torn += is_torn or bool(segment)
        return segments

    def _call(self, frame: bytes, at: int, time_ns: int) -> Call:
        layout = self._layout
        address = self._pointer(frame, at + layout.code)[0] & ~3  # 3.14 has flags in the low bits
        for is_fresh in (False, True):
            code = None if is_fresh else self._codes.get(address)
            if not code or code.is_body:  # the next module often takes the last one's place
                code = self._load_code(address, time_ns)
            if layout.chunk:
                offset = self._pointer(frame, at + layout.instruction)[0] - code.start
            else:
                offset = 2 * _INT.unpack_from(frame, at + layout.instruction)[0]
            if -2 <= offset < code.size:
                return code, offset
        raise Torn

    def _load_code(self, address: int, time_ns: int) -> Code:
        header, known = self._read(address, self._code_bytes), self._codes.get(address)
        identity = self._identity(header)
        if known and known.identity == identity:
            return known
        if len(self._codes) >= _MOST_CODES:
            raise Torn
        parent = self._parent()
        inherited = parent and parent._function_at(address, identity, time_ns)
        code = copy.copy(inherited) or self._read_code(address, header)
        if known:
            self.on_gone(known)
        self._codes[address], code.seen_ns = code, time_ns
        self.on_code(code)
        return code

    def _function_at(self, address: int, identity: tuple[int, ...], time_ns: int) -> Code | None:
        """Looks for what a child has met. Its brief siblings are then known to have that too."""
        code = self._codes.get(address)
        with suppress(Torn, PermissionError):
            if not code and self._identity(self._read(address, self._code_bytes)) == identity:
                code = self._load_code(address, time_ns)
        return code if code and code.identity == identity and not code.is_body else None

    def _read_code(self, address: int, header: bytes) -> Code:
        layout, word = self._layout, self.word
        kind, file, name, table, first_line = identity = self._identity(header)
        if kind != self._code_type and self._read(self._follow(kind + 3 * word), 5) != b"code\0":
            raise Torn
        self._code_type, start = kind, address + layout.bytecode
        size, frame_bytes = 2 * self._pointer(header, 2 * word)[0], 0
        if self.minor == 10:
            holder = self._pointer(header, layout.bytecode)[0]
            start, size = holder + 4 * word, self._follow(holder + 2 * word)
        elif self.minor == 11:
            counts = (
                _INT.unpack_from(header, at)[0] for at in (layout.variables, layout.stack_size)
            )
            frame_bytes = layout.frame_bytes + word * sum(counts)
        else:
            frame_bytes = word * _INT.unpack_from(header, layout.variables + 4)[0]
        table_bytes = min(self._follow(table + 2 * word), _LARGEST_READ)
        lines = cpython.line_starts(
            self.minor, self._read(table + 4 * word, table_bytes), first_line
        )
        code = Code(
            address,
            self._text(name),
            self._text(file),
            start,
            size,
            lines[::2],
            lines[1::2],
            frame_bytes,
            identity,
            not _INT.unpack_from(header, layout.flags)[0] & _IS_FUNCTION,
        )
        # Once it is freed, other strings can take the places of its names.
        header = self._read(address, self._code_bytes)
        is_same = self._identity(header) == identity and not self._is_freed(address, header)
        if not (is_same and 0 < size < 1 << 24 and first_line >= 0):
            raise Torn
        if self.minor == 10:
            source = _source_lines(b"/proc/%d/root" % self.pid, code.file)
            code.name = cpython.qualified_name(code.name, source, first_line)
        return code

    def _is_freed(self, address: int, header: bytes) -> bool:
        """Its count of references is then 0, or has made way for the pool's list of free blocks."""
        count = self._pointer(header)[0]
        return not count & 0xFFFFFFFF or count // _POOL_BYTES == address // _POOL_BYTES

    def _identity(self, header: bytes) -> tuple[int, ...]:
        layout, pointer = self._layout, self._pointer
        return (
            *pointer(header, self.word),
            *pointer(header, layout.file),
            *pointer(header, layout.name),
            *pointer(header, layout.line_table),
            *_INT.unpack_from(header, layout.first_line),
        )

    def _text(self, address: int) -> str:
        layout, word = self._layout, self.word
        header = self._read(address, 4 * word + 1)
        length, state = min(self._pointer(header, 2 * word)[0], _LONGEST_TEXT), header[4 * word]
        kind, is_compact, is_ascii = state >> 2 & 7, state & 32, state & 64
        if kind not in _ENCODINGS or not is_compact:
            raise Torn
        start = address + (layout.ascii_text if is_ascii else layout.other_text)
        return self._read(start, length * kind).decode(_ENCODINGS[kind], "backslashreplace")

    def _tid(self, own_id: int) -> int:
        """The interpreter's id may be that of another pid namespace, or in 3.10 a pthread_t."""
        if self.minor == 10 and own_id:
            record = self._memory.read(self.pid, own_id, _PTHREAD_BYTES)
            if not self._tid_at:
                self._tid_at = max(0, record.find(_INT.pack(processes.inner_id(self.pid))))
            is_known = 0 < self._tid_at <= len(record) - 4
            own_id = _INT.unpack_from(record, self._tid_at)[0] if is_known else 0
        if own_id and own_id not in self._tids:
            self._tids = {} if len(self._tids) > 4 * _MOST_THREADS else self._tids
            is_there = os.path.exists(f"/proc/{self.pid}/task/{own_id}")
            self._tids[own_id] = own_id if is_there and processes.inner_id(own_id) == own_id else 0
            if not self._tids[own_id] and processes.is_nested(self.pid):
                self._tids |= {processes.inner_id(t): t for t in processes.thread_ids(self.pid)}
        return self._tids.get(own_id, 0)

    def _follow(self, address: int) -> int:
        return int.from_bytes(self._read(address, self.word), "little")

    def _read(self, address: int, size: int) -> bytes:
        if not 0 < address < 1 << 8 * self.word:
            raise Torn
        if len(data := self._memory.read(self.pid, address, size) if size else b"") < size:
            raise Torn
        return data


@lru_cache(maxsize=32)
def _source_lines(root: bytes, file: str) -> list[bytes]:
    if file.startswith("/") and file.endswith(".py") and "\0" not in file:
        status = regular_status(path := root + os.fsencode(file))
        with suppress(OSError):
            if status and status.st_size <= _LARGEST_SOURCE:
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
                    return source.read(_LARGEST_SOURCE).splitlines()
    return []
