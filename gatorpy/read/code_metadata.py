"""What a capture says about the code that ran: which builds, and any names that it holds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import field
from functools import lru_cache
from itertools import starmap
from typing import Any

from gatorpy.formats.stream import limits
from gatorpy.formats.stream.compression import decompress
from gatorpy.formats.stream.framing import Body
from gatorpy.formats.stream.limits import (
    MAX_INLINED,
    MAX_KALLSYMS_BYTES,
    MAX_KALLSYMS_LINES,
    over_limit,
)
from gatorpy.frozen import mutable
from gatorpy.read.python_code import PythonCode
from gatorpy.read.values import binary_value, number, optional, task_id, word
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.jit import JitSymbols
from gatorpy.symbols.table import SourceLine

# A recorder remembers up to 65,536 of the files that it has written, and then starts again.
_REMEMBERED_FILES = (1 << 16) + 2
_FILE_BYTES = 512
NO_LINE = "its debug information does not cover those addresses"


@mutable
class PackedNames:
    """The names that a packed capture holds for one binary, by offset."""

    names: dict[int, str] = field(default_factory=dict)
    sources: dict[int, tuple[SourceLine, ...]] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)  # of the functions that have no name
    problem: str | None = None
    lines_problem: str | None = None
    has_lines: bool = False  # whether they were looked for
    was_found: bool = True
    is_unverified: bool = False


@mutable
class CodeMetadata:
    """What the capture says about code. Each `read_…` method takes the body of that kind of frame,
    and raises if it is malformed."""

    files: dict[tuple[bytes, int], list[tuple[int, Binary]]] = field(default_factory=dict)
    kallsyms: list[bytes] = field(default_factory=list)
    kallsyms_gaps: set[int] = field(default_factory=set)  # where in them lines may be missing
    modules: dict[str, tuple[int, int]] = field(default_factory=dict)
    extents: dict[int, int] = field(default_factory=dict)  # the sizes of BPF programs, by address
    vdso: bytes = b""
    vdso_32: bytes = b""
    jit: dict[int, JitSymbols] = field(default_factory=lambda: defaultdict(JitSymbols))  # by pid
    jit_frames: int = 0
    jit_times_ns: dict[int, int] = field(default_factory=dict)  # of each one's last frame
    bytes_read: int = 0  # roughly, of files and JIT maps
    packed: dict[Binary, PackedNames] = field(default_factory=lambda: defaultdict(PackedNames))
    python: PythonCode = field(default_factory=PythonCode)
    _kallsyms_bytes: int = 0
    _kallsyms_lines: int = 0
    _has_modules: bool = False  # which follow the last of the kernel's symbols

    def note_gap(self) -> None:
        """Frames of any kind may be missing here."""
        if self.kallsyms and not self._has_modules:
            self.kallsyms_gaps.add(self._kallsyms_bytes)

    def read_file(self, body: Body) -> None:
        binary = binary_of(body)
        key, version = (binary.path, word(body["inode"])), (number(body["time_ns"]), binary)
        versions = [*self.files.pop(key, ()), version]  # so that the newest is last
        self.files[key] = sorted(versions, key=lambda version: version[0])
        self.bytes_read += _FILE_BYTES

    def read_kallsyms(self, body: Body) -> None:
        self.kallsyms.append(lines := decompress(body["codec"], body["data"]))
        self._kallsyms_bytes += len(lines)
        self._kallsyms_lines += lines.count(b"\n")
        if self._kallsyms_bytes > MAX_KALLSYMS_BYTES:
            raise over_limit(f"the kernel's symbols take more than {MAX_KALLSYMS_BYTES >> 20} MiB")
        if self._kallsyms_lines > MAX_KALLSYMS_LINES:
            raise over_limit(f"the kernel has more than {MAX_KALLSYMS_LINES:,} symbols")

    def read_modules(self, body: Body) -> None:
        self.modules |= {str(name): (word(at), word(size)) for name, at, size in body["modules"]}
        self.extents |= {word(at): word(size) for at, size in body.get("extents", ())}
        self._has_modules = True

    def read_vdso(self, body: Body) -> None:
        self.vdso = decompress(body["codec"], body["data"])

    def read_vdso_32(self, body: Body) -> None:
        self.vdso_32 = decompress(body["codec"], body["data"])

    def read_jit(self, body: Body) -> None:
        pid, lines = task_id(body["pid"]), decompress(body["codec"], body["data"])
        self.jit_times_ns[pid] = number(body.get("time_ns") or 0)
        self.jit[pid].add(lines, optional(number, body.get("since_ns")), self.jit_times_ns[pid])
        self.bytes_read += len(lines)
        self.jit_frames += 1

    def read_names(self, body: Body) -> None:
        packed = self.packed[binary_of(body)]
        packed.problem = optional(str, body.get("problem"))
        packed.lines_problem = optional(str, body.get("lines_problem"))
        packed.has_lines = "lines_problem" in body
        packed.was_found = bool(body.get("found", True))
        packed.is_unverified = bool(body.get("unverified"))
        packed.starts |= {word(offset): word(start) for offset, start in body.get("starts", ())}
        source = lru_cache(None, typed=True)(_source)  # many addresses are of one line
        is_final = packed.lines_problem == NO_LINE  # then no file here knows more
        last, lines = None, tuple[SourceLine, ...]()
        for offset, name, sources in limits.unpack(decompress(body["codec"], body["data"])):
            offset = word(offset)
            if name is not None:
                packed.names[offset] = str(name)
            if sources != last:
                if len(sources or ()) > MAX_INLINED:
                    raise over_limit(f"an address is inside more than {MAX_INLINED:,} functions")
                last, lines = sources, tuple(starmap(source, sources or ()))
            if lines or is_final:
                packed.sources[offset] = lines

    def evict(self, pids: set[int], before_ns: int) -> None:
        """Drops what no record from `before_ns` on can need, if only `pids` are left by then."""
        self.python.evict(pids, before_ns)
        for pid, time_ns in list(self.jit_times_ns.items()):
            if pid not in pids and time_ns < before_ns:
                del self.jit[pid], self.jit_times_ns[pid]
        for key in list(self.files)[:-_REMEMBERED_FILES]:
            if self.files[key][-1][0] < before_ns:
                del self.files[key]
        for versions in self.files.values():
            while len(versions) > 1 and versions[1][0] < before_ns:
                del versions[0]


def binary_of(body: Body) -> Binary:
    return Binary(
        binary_value(body["path"]),
        optional(binary_value, body.get("build_id")),
        optional(number, body.get("size")),
        optional(int, body.get("mtime_ns")),
    )


def _source(function: Any, file: Any, line: Any) -> SourceLine:
    return SourceLine(optional(str, function), optional(str, file), optional(number, line))
