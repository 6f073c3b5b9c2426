"""What a capture says about the code that ran: which builds, and any names that it holds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgpack

from gatorpy.analysis.values import binary_value, number, optional, task_id, word
from gatorpy.formats.compression import decompress
from gatorpy.formats.stream import Body
from gatorpy.symbols.binaries import Binary
from gatorpy.symbols.jit import JitSymbols
from gatorpy.symbols.lines import Source


@dataclass
class PackedNames:
    """Of one binary, by offset."""

    names: dict[int, str] = field(default_factory=dict)
    sources: dict[int, tuple[Source, ...]] = field(default_factory=dict)
    problem: str | None = None
    lines_problem: str | None = None
    was_found: bool = True


@dataclass
class CodeFacts:
    """Each `read_…` method takes the body of that kind of frame, and raises if it is malformed."""

    files: dict[tuple[bytes, int], list[tuple[int, Binary]]] = field(default_factory=dict)
    kallsyms: list[bytes] = field(default_factory=list)
    modules: dict[str, tuple[int, int]] = field(default_factory=dict)
    vdso: bytes = b""
    vdso_32: bytes = b""
    jit: dict[int, JitSymbols] = field(default_factory=lambda: defaultdict(JitSymbols))  # by pid
    jit_frames: int = 0
    packed: dict[Binary, PackedNames] = field(default_factory=lambda: defaultdict(PackedNames))

    def read_file(self, body: Body) -> None:
        binary = _binary(body)
        versions = self.files.setdefault((binary.path, word(body["inode"])), [])
        versions.append((number(body["time_ns"]), binary))
        versions.sort(key=lambda version: version[0])

    def read_kallsyms(self, body: Body) -> None:
        self.kallsyms.append(decompress(body["codec"], body["data"]))

    def read_modules(self, body: Body) -> None:
        self.modules |= {str(name): (word(at), word(size)) for name, at, size in body["modules"]}

    def read_vdso(self, body: Body) -> None:
        self.vdso = decompress(body["codec"], body["data"])

    def read_vdso_32(self, body: Body) -> None:
        self.vdso_32 = decompress(body["codec"], body["data"])

    def read_jit(self, body: Body) -> None:
        self.jit[task_id(body["pid"])].add(decompress(body["codec"], body["data"]))
        self.jit_frames += 1

    def read_names(self, body: Body) -> None:
        packed = self.packed[_binary(body)]
        packed.problem = optional(str, body.get("problem"))
        packed.lines_problem = optional(str, body.get("lines_problem"))
        packed.was_found = bool(body.get("found", True))
        for offset, name, sources in msgpack.unpackb(decompress(body["codec"], body["data"])):
            if name is not None:
                packed.names[word(offset)] = str(name)
            if sources:
                packed.sources[word(offset)] = tuple(_source(*source) for source in sources)


def _binary(body: Body) -> Binary:
    return Binary(
        binary_value(body["path"]),
        optional(binary_value, body.get("build_id")),
        optional(number, body.get("size")),
        optional(int, body.get("mtime_ns")),
    )


def _source(function: Any, file: Any, line: Any) -> Source:
    return Source(optional(str, function), optional(str, file), optional(number, line))
