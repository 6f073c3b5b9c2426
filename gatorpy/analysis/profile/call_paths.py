"""Stacks as runs of named steps from the root, with each inlined function a step of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gatorpy.arrays.hashes import hash_runs, mix
from gatorpy.arrays.numbering import Numbering
from gatorpy.arrays.table import Array, Table, ragged, ranked
from gatorpy.frozen import frozen
from gatorpy.read.reader import Reader
from gatorpy.symbols.table import SourceLine

_Key = TypeVar("_Key", bound=Hashable)


def calls(paths: Paths, functions: Array, samples: Array, weights: Array) -> Table:
    """The `samples` and `weight` from each `site` (-1 at the root) to each `function`, where
    `functions` has that of every site.

    A call into a function that is already on the path is left out, so the calls into a function
    add up to its total.
    """
    callees = paths.renumbered(functions)
    places = callees.outermost()
    owners = paths.owners[places]
    sites = np.where(places == paths.starts[owners], -1, paths.steps[places - 1])
    count = int(functions.max(initial=0)) + 1
    distinct, repeats = np.unique(sites * count + callees.steps[places], return_inverse=True)
    return Table(
        site=distinct // count,
        function=distinct % count,
        samples=sums(repeats, samples[owners], len(distinct)),
        weight=sums(repeats, weights[owners], len(distinct)),
    )


def sums(keys: Array, amounts: Array, count: int) -> Array:
    totals = np.zeros(count, amounts.dtype)
    np.add.at(totals, keys, amounts)
    return totals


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
        """Returns the paths with one more step at the start of each."""
        return Paths(np.insert(self.steps, self.starts, roots), self.lengths + 1)

    def outermost(self) -> Array:
        """The places where a step first occurs in its path: recursion must count only once."""
        keys = self.owners * (int(self.steps.max(initial=0)) + 1) + self.steps
        return np.asarray(np.unique(keys, return_index=True)[1])


def sites_of(reader: Reader, frames: Array, inline: bool, lines: bool) -> list[list[Site]]:
    """Returns, for each frame, its function and then those inlined there, outermost first."""
    names = reader.names
    functions = [names.functions[number] for number in names.functions_of(frames).tolist()]
    if not (inline or lines):
        return [[Site(*function)] for function in functions]
    found = []
    for (function, binary), some in zip(functions, names.sources_of(frames), strict=True):
        own, *inlined = some[::-1] or [SourceLine(None, None, None)]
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
    return reader.stacks.alike(stacks, names[repeats])


def numbered(keys: Iterable[_Key]) -> tuple[list[_Key], Array]:
    """The distinct keys, and the place among them of every one."""
    places: dict[_Key, int] = {}
    numbers = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    return list(places), numbers
