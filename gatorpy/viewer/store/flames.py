"""The boxes of a flame graph that a screen can show."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, call_paths
from gatorpy.analysis.profile.flame_tree import ROOT, FlameTree, lay_out
from gatorpy.arrays.table import Array, Table
from gatorpy.model.rows import Json
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import KERNEL
from gatorpy.text.names import shorten

Search = Callable[[str, str], bool]  # of a function's name and its binary
MOST_BOXES = 6000
_LETTER_PIXELS = 6.5
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Flames:
    """`stacks` has `stack`, `samples` and `weight`, and can have the columns `for_ipc`."""

    def __init__(self, reader: Reader, stacks: Table, inverted: bool) -> None:
        sites, paths = call_paths(reader, stacks.stack, inline=True)
        self._functions = sorted({(site.function, site.binary) for site in sites})
        places = {function: place for place, function in enumerate(self._functions)}
        paths = paths.renumbered(np.array([places[site[:2]] for site in sites], np.int64))
        if inverted:
            paths, stacks = Paths(paths.steps[::-1], paths.lengths[::-1]), stacks[::-1]
        self._paths, self._weights = paths, stacks.weight
        self._tree = tree = FlameTree(paths)
        self._totals, self._own = tree.totals(stacks.weight), tree.own(stacks.weight)
        if inverted:  # the leaves are then at the top
            self._own = self._totals * (tree.depths == 1)
        self._samples = tree.totals(stacks.samples)
        self._ipc: Array = np.full(len(tree), None)
        if "for_ipc" in stacks:
            instructions, cycles, *enough = map(tree.totals, stacks.for_ipc.T)
            is_known = (np.minimum(*enough).round(6) >= 1) & (np.minimum(instructions, cycles) > 0)
            self._ipc[is_known] = (instructions[is_known] / cycles[is_known]).round(3).tolist()
        self._boxes = lay_out(tree, self._totals)
        self._keys = self._make_keys()
        frames = np.unique(reader.stacks.frames_of(stacks.stack)[0])
        in_kernel = reader.names.functions_of(
            frames[reader.stacks.places_of(frames).binary == KERNEL]
        )
        self._kernel = {reader.names.functions[number] for number in np.unique(in_kernel).tolist()}

    def boxes(self, zoom: int | None, search: Search | None, width: int) -> Json:
        boxes, tree = self._boxes, self._tree
        found = np.flatnonzero(self._keys[boxes.node] == np.uint64(zoom or 0))[:1]
        if len(found):
            boxes = self._zoomed(boxes[found])
        boxes, rests = self._pruned(boxes, width)
        matches = np.array([bool(search and search(*one)) for one in self._functions], bool)
        is_matched = np.bincount(self._paths.owners, matches[self._paths.steps], len(self._weights))
        whole, nodes = float(self._totals[ROOT]) or 1, boxes.node
        places = np.full(len(tree), -1)
        places[nodes] = np.arange(len(nodes))
        functions = [
            self._functions[n] if n >= 0 else ("all", "") for n in tree.steps[nodes].tolist()
        ]
        columns = {
            "key": [f"{key:x}" for key in self._keys[nodes].tolist()],
            "function": [name for name, _ in functions],
            "label": list(map(_label, functions, (boxes.width * width).tolist())),
            "binary": [binary for _, binary in functions],
            "kernel": [function in self._kernel for function in functions],
            "depth": boxes.depth.tolist(),
            "parent": np.where(nodes == ROOT, -1, places[tree.parents[nodes]]).tolist(),
            "x": boxes.start.round(6).tolist(),
            "width": boxes.width.round(6).tolist(),
            "weight": self._totals[nodes].tolist(),
            "pct": (100 * self._totals[nodes] / whole).round(4).tolist(),
            "self_pct": (100 * self._own[nodes] / whole).round(4).tolist(),
            "samples": self._samples[nodes].astype(np.int64).tolist(),
            "ipc": self._ipc[nodes].tolist(),
            "match": np.append(matches, False)[tree.steps[nodes]].tolist(),
        }
        shown = [
            dict(zip(columns, one, strict=True)) for one in zip(*columns.values(), strict=True)
        ]
        for parent, start, part, weight, count in zip(
            *(rests[n].tolist() for n in rests), strict=True
        ):
            name, above = f"[{count:,} more]", shown[places[parent]]
            rest: Json = {
                "key": f"more-{above['key']}",
                "function": name,
                "label": name,
                "binary": "",
            }
            rest |= {"kernel": False, "depth": above["depth"] + 1, "parent": int(places[parent])}
            rest |= {"x": round(start, 6), "width": round(part, 6), "weight": weight, "samples": 0}
            rest["ipc"] = None
            shown.append(
                rest | {"pct": round(100 * weight / whole, 4), "self_pct": 0, "match": False}
            )
        matched = round(100 * float(self._weights[is_matched > 0].sum()) / whole, 4)
        return {
            "zoom": f"{zoom:x}" if zoom and len(found) else None,
            "depth": max((box["depth"] for box in shown), default=0),
            "matched_pct": matched if search else None,
            "has_ipc": self._ipc[ROOT] is not None,
            "boxes": shown,
        }

    def _pruned(self, boxes: Table, width: int) -> tuple[Table, Table]:
        """Keeps the boxes that can be seen. The others under each become one box after those."""
        tree, count = self._tree, min(MOST_BOXES, int((boxes.width * width >= 0.5).sum()))
        kept, left = boxes[:count], boxes[count:]
        starts, widths = np.zeros((2, len(tree)))
        widths[kept.node] = kept.width
        for level in tree.levels():
            parents, before = tree.parents[level], np.cumsum(widths[level]) - widths[level]
            starts[level] = starts[parents] + before - before[np.searchsorted(parents, parents)]
        above, taken = tree.parents[left.node], np.bincount(tree.parents[1:], widths[1:], len(tree))
        rests = Table(
            parent=np.arange(len(tree)),
            start=starts + taken,
            width=np.bincount(above, left.width, len(tree)),
            weight=np.bincount(above, self._totals[left.node], len(tree)),
            count=np.bincount(above, minlength=len(tree)),
        )
        return kept.replace(start=starts[kept.node]), rests[
            (widths > 0) & (rests.width * width >= 0.5)
        ]

    def _zoomed(self, top: Table) -> Table:
        """Returns one box at full width, with its ancestors and its descendants."""
        tree, boxes, node = self._tree, self._boxes, int(top.node[0])
        is_below, is_above = np.zeros((2, len(tree)), bool)
        is_below[node] = True
        for level in tree.levels():
            is_below[level] |= is_below[tree.parents[level]]
        while node != ROOT:
            is_above[node := int(tree.parents[node])] = True
        boxes = boxes[(is_below | is_above)[boxes.node]]
        return Table(
            **boxes[["node", "depth"]],
            start=((boxes.start - top.start) / top.width).clip(min=0) * is_below[boxes.node],
            width=(boxes.width / top.width).clip(max=1),
        )

    def _make_keys(self) -> Array:
        """A hash of the names on the way to each node, which is the same in every selection."""
        digests = (
            hashlib.blake2b(ascii(function).encode(), digest_size=8) for function in self._functions
        )
        own = np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")
        keys = np.ones(len(self._tree), np.uint64)
        for level in self._tree.levels():
            mixed = keys[self._tree.parents[level]] * _MIX
            keys[level] = (mixed ^ mixed >> np.uint64(29)) + own[self._tree.steps[level]]
        return keys


def _label(function: tuple[str, str], pixels: float) -> str:
    letters = int((pixels - 7) / _LETTER_PIXELS)
    return shorten(function[0], letters) if letters >= 8 else function[0].rpartition("::")[2][:8]
