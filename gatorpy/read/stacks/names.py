"""The functions and lines of each frame, looked up once, when something first asks."""

from __future__ import annotations

import posixpath
from array import array
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gatorpy.arrays.table import Array, groups, ragged, ranked
from gatorpy.frozen import frozen
from gatorpy.read.spaces import FIRST_BINARY, KERNEL, PYTHON
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.stacks.stacks import Stacks
from gatorpy.symbols.table import SourceLine


@frozen
class NamedStack:
    names: list[str]  # leaf first
    inlined: list[int]  # places among the names
    guessed: list[int]


class Names:
    def __init__(self, lookup: Lookup, stacks: Stacks) -> None:
        self._lookup = lookup
        self._stacks = stacks
        self.forget()

    def forget(self) -> None:
        self.functions: list[tuple[str, str]] = []  # name and binary
        self.languages: dict[str, str | None] = {}  # by binary; None for a stand-in
        self._function_ids: dict[tuple[str, str], int] = {}
        self._unnamed: set[int] = set()  # the functions that are only an address
        self._of_frame = array("q")
        self._sources: dict[int, tuple[SourceLine, ...]] = {}  # by frame
        self._anonymous: set[int] = set()  # the binaries that a JIT's map could name
        self._jit_frames = 0

    def functions_of(self, frames: Array) -> Array:
        """Indices into `functions`: of the function whose code it is, not of one inlined there."""
        self._of_frame.extend([-1] * (len(self._stacks.frame_offsets) - len(self._of_frame)))
        of_frame = np.frombuffer(self._of_frame, np.int64)
        if self._jit_frames != self._lookup.jit_frames:  # a map can come after its code has run
            self._jit_frames = self._lookup.jit_frames
            binaries = np.frombuffer(self._stacks.frame_binaries, np.int64)
            of_frame[np.isin(binaries, list(self._anonymous))] = -1
        for binary, new, offsets in self._by_binary(ranked(frames[of_frame[frames] < 0])[0]):
            of_frame[new] = self._look_up(binary, offsets)
        return of_frame[frames]

    def are_unnamed(self, frames: Array) -> Array:
        return np.isin(self.functions_of(frames), list(self._unnamed))

    def sources_of(self, frames: Array) -> list[tuple[SourceLine, ...]]:
        """Returns, for each frame, the functions inlined there, innermost first, and then its
        own."""
        asked = frames.tolist()
        unknown = np.array([frame for frame in set(asked) if frame not in self._sources], np.int64)
        for binary, new, offsets in self._by_binary(unknown):
            found = self._lookup.sources(binary, offsets)
            self._sources.update(zip(new.tolist(), found, strict=True))
        return [self._sources[frame] for frame in asked]

    def stacks(self, stacks: Array, inline: bool) -> list[NamedStack]:
        frames, lengths = self._stacks.frames_of(stacks)
        distinct, repeats = ranked(frames)
        sources = self.sources_of(distinct) if inline else [()] * len(distinct)
        chained = [
            [*(one.function for one in found[:-1] if one.function), self.functions[function][0]]
            for found, function in zip(sources, self.functions_of(distinct).tolist(), strict=True)
        ]
        counts = np.array(list(map(len, chained)), np.int64)
        words = np.array([name for some in chained for name in some], object)
        ends = np.cumsum(counts[repeats])
        names = words[ragged((np.cumsum(counts) - counts)[repeats], counts[repeats])].tolist()
        edges = np.append(0, ends[np.cumsum(lengths) - 1])
        named = [NamedStack(names[start:end], [], []) for start, end in pairwise(edges.tolist())]
        is_inlined: Array = np.ones(len(names), bool)
        is_inlined[ends - 1] = False
        is_guessed = np.repeat(self._stacks.places_of(frames).guessed, counts[repeats])
        for kind, flags in (("inlined", is_inlined), ("guessed", is_guessed)):
            places = np.flatnonzero(flags)
            owners = np.searchsorted(edges, places, side="right") - 1
            for owner, place in zip(
                owners.tolist(), (places - edges[owners]).tolist(), strict=True
            ):
                getattr(named[owner], kind).append(place)
        return named

    def _by_binary(self, frames: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yields each binary, with its frames and their offsets."""
        places = self._stacks.places_of(frames)
        for binary, indices in groups(places.binary):
            yield binary, frames[indices], places.offset[indices]

    def _look_up(self, binary: int, offsets: Array) -> list[int]:
        title = self._lookup.title(binary)
        if binary == KERNEL:
            return [self._id(one, "kernel") for one in self._lookup.kernel.names(offsets)]
        if binary == PYTHON:
            lines = self._lookup.sources(binary, offsets)
            return [self._id((one.function or "", one.file or ""), "python") for *_, one in lines]
        if binary < FIRST_BINARY:
            return [self._id((title, title), None)] * len(offsets)
        if is_jit := self._lookup.binary(binary).pid is not None:
            self._anonymous.add(binary)
        names = self._lookup.names(binary, offsets)
        starts = iter(self._lookup.starts(binary, offsets[[not name for name in names]]))
        ids = []
        for name in names:
            shown = name or f"{posixpath.basename(title)}+{next(starts):#x}"
            ids.append(self._id((shown, title), "jit" if is_jit else "native"))
            if not name:
                self._unnamed.add(ids[-1])
        return ids

    def _id(self, function: tuple[str, str], language: str | None) -> int:
        if function not in self._function_ids:
            self._function_ids[function] = len(self.functions)
            self.functions.append(function)
            self.languages[function[1]] = language
        return self._function_ids[function]
