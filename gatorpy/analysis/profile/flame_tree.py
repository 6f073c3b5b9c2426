"""Paths merged into a tree, a level at a time, so that no depth can exhaust Python's stack."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths
from gatorpy.arrays.table import Array, Table

ROOT = 0


def lay_out(tree: FlameTree, totals: Array) -> Table:
    """The `node`, `depth`, `start` and `width` of each node with any weight, as parts of the whole.
    They are widest first, and a parent is before its children, so any first few make a tree."""
    widths = totals / (totals[ROOT] or 1)
    starts = np.zeros(len(tree))
    for level in tree.levels():
        parents = tree.parents[level]
        before = np.cumsum(widths[level]) - widths[level]
        starts[level] = starts[parents] + (before - before[np.searchsorted(parents, parents)])
    order = np.argsort(-widths, kind="stable")
    boxes = Table(node=np.arange(len(tree)), depth=tree.depths, start=starts, width=widths)
    return boxes[order[widths[order] > 0]]


class FlameTree:
    """Nodes are numbered level by level, then by parent, then by step. The root is its own parent,
    and its step is -1."""

    def __init__(self, paths: Paths) -> None:
        count, starts = int(paths.steps.max(initial=0)) + 1, paths.starts
        self.ends: Array = np.full(len(starts), ROOT)  # the node where each path ends
        self.nodes: Array = np.zeros(len(paths.steps), np.int64)  # of each step of each path
        self._level_starts = [ROOT, ROOT + 1]
        parents: list[Array] = [np.array([ROOT])]
        steps: list[Array] = [np.array([-1])]
        going: Array = np.arange(len(starts))
        for depth in range(int(paths.lengths.max(initial=0))):
            going = going[paths.lengths[going] > depth]
            keys = self.ends[going] * count + paths.steps[starts[going] + depth]
            distinct, repeats = np.unique(keys, return_inverse=True)
            self.ends[going] = self.nodes[starts[going] + depth] = self._level_starts[-1] + repeats
            self._level_starts.append(self._level_starts[-1] + len(distinct))
            parents.append(distinct // count)
            steps.append(distinct % count)
        self.parents: Array = np.concatenate(parents)
        self.steps: Array = np.concatenate(steps)
        self.depths: Array = np.repeat(np.arange(len(steps)), np.diff(self._level_starts))

    def __len__(self) -> int:
        return len(self.parents)

    def levels(self) -> Iterator[slice]:
        """The nodes of each level but the root's."""
        return (slice(*bounds) for bounds in pairwise(self._level_starts[1:]))

    def own(self, weights: Array) -> Array:
        """Returns, for each node, the total weight of the paths that end there."""
        return np.bincount(self.ends, weights, len(self)).astype(np.float64)

    def totals(self, weights: Array) -> Array:
        """The same, with the paths that pass through it."""
        totals = self.own(weights)
        for level in reversed(list(self.levels())):
            np.add.at(totals, self.parents[level], totals[level].copy())
        return totals
