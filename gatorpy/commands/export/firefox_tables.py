"""The tables that a Firefox profile's threads share: stacks, frames, functions and strings."""

from __future__ import annotations

import posixpath
from typing import Any

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, numbered, sites_of
from gatorpy.arrays.table import Array
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import KERNEL, PYTHON

CATEGORIES = {"Other": "grey", "User": "yellow", "Kernel": "orange", "JIT": "green"}
OTHER, _USER, _KERNEL, _JIT = range(4)
_LIBRARY = 1  # as the type of a resource
Json = dict[str, Any]


def columns(length: int, **given: Any) -> Json:
    """A value that is no list or array is that of every row."""
    listed = {
        name: value if isinstance(value, list | np.ndarray) else [value] * length
        for name, value in given.items()
    }
    return listed | {"length": length}


class Tables:
    def __init__(self) -> None:
        self._strings: dict[str, int] = {}
        self._shared: Json = {}
        self.libs: list[Json] = []

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def shared(self) -> Json:
        return self._shared | {"stringArray": list(self._strings)}

    def add_stacks(self, reader: Reader, stacks: Array, inline: bool) -> Array:
        """The row of each in the table of stacks. Call once."""
        frames, lengths = reader.stacks.frames_of(stacks[::-1])
        distinct, repeats = np.unique(frames[::-1], return_inverse=True)
        of_frames = sites_of(reader, distinct, inline, lines=True)
        binaries = reader.stacks.places_of(distinct).binary.tolist()
        keys, rows = numbered(
            (site, depth, _category(reader, binary))
            for sites, binary in zip(of_frames, binaries, strict=True)
            for depth, site in enumerate(sites)
        )
        of_each = Paths(rows, np.array(list(map(len, of_frames)), np.int64)).chosen(repeats)
        ends = np.cumsum(of_each.lengths)[np.cumsum(lengths[::-1]) - 1]
        leaves = self._add_tree(Paths(of_each.steps, np.diff(ends, prepend=0)), len(keys))

        functions, of_frame = numbered(site[:2] for site, _, _ in keys)
        # The profiler knows one file for a function, so a line of another would be misplaced.
        files: dict[tuple[str, str], str] = {}
        for site, _, _ in keys:
            if site.file:
                files.setdefault(site[:2], site.file)
        self._add_functions(functions, files)
        self._shared["frameTable"] = columns(
            len(keys),
            address=-1,
            inlineDepth=[depth for _, depth, _ in keys],
            category=[category for _, _, category in keys],
            subcategory=0,
            func=of_frame,
            nativeSymbol=None,
            innerWindowID=0,
            line=[site.line if site.file == files.get(site[:2]) else None for site, _, _ in keys],
            column=None,
        )
        return leaves

    def _add_tree(self, paths: Paths, frame_count: int) -> Array:
        """A row is a frame under its prefix, which must come before it."""
        rows = np.full(len(paths.lengths), -1)
        going, starts = np.arange(len(rows)), paths.starts
        levels, count = [np.zeros(0, np.int64)], 0
        for depth in range(int(paths.lengths.max(initial=0))):
            going = going[paths.lengths[going] > depth]
            keys = (rows[going] + 1) * frame_count + paths.steps[starts[going] + depth]
            distinct, repeats = np.unique(keys, return_inverse=True)
            rows[going], count = count + repeats, count + len(distinct)
            levels.append(distinct)
        prefixes, frames = np.divmod(np.concatenate(levels), frame_count or 1)
        prefix = [row - 1 if row else None for row in prefixes.tolist()]
        self._shared["stackTable"] = columns(count, frame=frames, prefix=prefix)
        return rows

    def _add_functions(
        self, functions: list[tuple[str, str]], files: dict[tuple[str, str], str]
    ) -> None:
        binaries, resources = numbered(binary for _, binary in functions)
        sources = {file: row for row, file in enumerate(dict.fromkeys(files.values()))}
        self._shared["funcTable"] = columns(
            len(functions),
            name=[self.string(name) for name, _ in functions],
            isJS=False,
            relevantForJS=False,
            resource=resources,
            source=[sources.get(files.get(function, "")) for function in functions],
            lineNumber=None,
            columnNumber=None,
        )
        names = [posixpath.basename(binary) or binary for binary in binaries]
        self.libs = [
            {"name": name, "path": path, "debugName": name, "debugPath": path}
            | {"arch": "", "breakpadId": "", "codeId": None}
            for name, path in zip(names, binaries, strict=True)
        ]
        self._shared["resourceTable"] = columns(
            len(names),
            lib=np.arange(len(names)),
            name=list(map(self.string, names)),
            host=None,
            type=_LIBRARY,
        )
        self._shared["sources"] = columns(
            len(sources),
            id=None,
            filename=list(map(self.string, sources)),
            startLine=1,
            startColumn=1,
            sourceMapURL=None,
        )
        symbols = dict.fromkeys(("libIndex", "address", "name", "functionSize"))
        self._shared["nativeSymbols"] = columns(0, **symbols)


def _category(reader: Reader, binary: int) -> int:
    if binary < PYTHON:
        return _KERNEL if binary == KERNEL else OTHER
    return _USER if reader.lookup.binary(binary).pid is None else _JIT
