"""Stacks as runs of named steps from the root, with each inlined function a step of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gatorpy.analysis.code.hashes import hash_runs, mix
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.table import ranked
from gatorpy.formats.records import Array, ragged
from gatorpy.frozen import frozen
from gatorpy.symbols.lines import Source
from gatorpy.symbols.numbering import Numbering

_Key = TypeVar("_Key", bound=Hashable)


class Site(NamedTuple):
    function: str
    binary: str
    file: str | None = None
    line: int | None = None
    is_inlined: bool = False


@frozen
class Paths:
    """Path n is the next `lengths[n]` of `steps`, which are small whole numbers."""

    steps: Array
    lengths: Array

    @property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def leaves(self) -> Array:
        return np.asarray(self.steps[np.cumsum(self.lengths) - 1])

    @property
    def owners(self) -> Array:
        """The path of each step."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def __iter__(self) -> Iterator[list[int]]:
        for start, end in pairwise([0, *np.cumsum(self.lengths).tolist()]):
            yield self.steps[start:end].tolist()

    def chosen(self, paths: Array) -> Paths:
        lengths = self.lengths[paths]
        return Paths(self.steps[ragged(self.starts[paths], lengths)], lengths)

    def renumbered(self, numbers: Array) -> Paths:
        return Paths(numbers[self.steps], self.lengths)

    def merged(self) -> tuple[Paths, Array]:
        """The distinct ones, and the place among them of every one."""
        keys = hash_runs(
            mix(np.arange(self.steps.max(initial=0) + 1))[self.steps], self.starts, self.lengths
        )
        places, firsts = Numbering().add(keys)
        return self.chosen(firsts), places

    def under(self, roots: Array) -> Paths:
        """With one more step before each path."""
        return Paths(np.insert(self.steps, self.starts, roots), self.lengths + 1)

    def outermost(self) -> Array:
        """The places where a step first occurs in its path: recursion must count only once."""
        keys = self.owners * (int(self.steps.max(initial=0)) + 1) + self.steps
        return np.asarray(np.unique(keys, return_index=True)[1])


def sites_of(reader: Reader, frames: Array, inline: bool, lines: bool) -> list[list[Site]]:
    """For each frame, its own function and then those inlined there, from the outermost."""
    names = reader.names
    functions = [names.functions[number] for number in names.functions_of(frames).tolist()]
    if not (inline or lines):
        return [[Site(*function)] for function in functions]
    found = []
    for (function, binary), some in zip(functions, names.sources_of(frames), strict=True):
        own, *inlined = some[::-1] or [Source(None, None, None)]
        named = [one for one in inlined if inline and one.function]
        found.append([Site(function, binary, own.file, own.line)])
        found[-1] += [Site(one.function or "", binary, one.file, one.line, True) for one in named]
    return found


def call_paths(
    reader: Reader, stacks: Array, inline: bool, lines: bool = False
) -> tuple[list[Site], Paths]:
    """A path for each stack, whose steps are places in the list."""
    frames, lengths = reader.stacks.frames_of(stacks[::-1])
    frames, lengths = frames[::-1], lengths[::-1]
    distinct, repeats = ranked(frames)
    of_frames = sites_of(reader, distinct, inline, lines)
    counts = np.array(list(map(len, of_frames)), np.int64)
    sites = [site for some in of_frames for site in some]
    if len(sites) == len(distinct):
        return sites, Paths(repeats, lengths)
    of_each = Paths(np.arange(len(sites)), counts).chosen(repeats)
    ends = np.cumsum(of_each.lengths)[np.cumsum(lengths) - 1]
    return sites, Paths(of_each.steps, np.diff(ends, prepend=0))


def named_alike(reader: Reader, stacks: Array, inline: bool) -> tuple[Array, Array]:
    """Groups those that differ only in where their leaf's function had got to. Gives the group of
    each, and the place of each group's first."""
    leaves, repeats = ranked(reader.stacks.leaves_of(stacks))
    names = reader.names.functions_of(leaves)
    if inline:
        found = sites_of(reader, leaves, inline, lines=False)
        _, names = numbered(tuple(site[:2] for site in sites) for sites in found)
    return Numbering().add(reader.stacks.trunks_of(stacks) << 32 | names[repeats])


def numbered(keys: Iterable[_Key]) -> tuple[list[_Key], Array]:
    """The distinct keys, and the place among them of every one."""
    places: dict[_Key, int] = {}
    numbers = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    return list(places), numbers
