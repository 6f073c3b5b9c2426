"""A flame graph of a profile, or of the difference between two."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, Site, call_paths, numbered, sums
from gatorpy.analysis.profile.flame_tree import ROOT, FlameTree, lay_out
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table
from gatorpy.commands.export import captions
from gatorpy.commands.export.sample_sums import sums_by
from gatorpy.commands.export.svg_page import Box, FlameGraph, Name, write_page
from gatorpy.read.spaces import FIRST_BINARY, KERNEL

MOST_BOXES = 30_000
Stacks = dict[tuple[str, ...], float]
_Key = TypeVar("_Key", str, tuple[str, str, bool])

# Told apart by lightness, and along the axis from blue to yellow, which colour blindness spares.
_KINDS = {"program": "#f5ad52", "library": "#faeea6", "kernel": "#7db8e8", "other": "#dcdce0"}
_CHANGES = {
    "under half": "#5b9bd8",
    "less": "#a0caf0",
    "within 5%": "#e6e6e6",
    "more": "#fbd08a",
    "over double": "#e8872b",
}
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$|^\[vdso\]$")
PROCESS = "a process"
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"))


class Caption(NamedTuple):
    weight: str
    unit: str
    title: str
    warnings: list[str]
    kinds: dict[str, str]  # of each binary that is no program or library


def write(weighing: Weighing, out: BinaryIO) -> None:
    write_page(graph_of(weighing, sums_by(weighing, "stack", "label")), out)


def graph_of(weighing: Weighing, rows: Table) -> FlameGraph:
    name, title = captions.weight_name(weighing), captions.title(weighing)
    about = Caption(name, weighing.unit, title, captions.warnings(weighing), binary_kinds(weighing))
    return draw(*_paths(weighing, rows), rows.weight, about)


def draw(sites: list[Site], paths: Paths, weights: Array, about: Caption) -> FlameGraph:
    keys, paths = _in_order([(one.function, one.binary, one.is_inlined) for one in sites], paths)
    tree = FlameTree(paths)
    totals, own = tree.totals(weights), tree.own(weights)
    amount = _amounts(about.unit, about.weight)

    def share(weight: float) -> str:
        return _percent(weight / totals[ROOT])

    functions, of_keys = numbered(key[:2] for key in keys)
    places = paths.renumbered(of_keys).outermost()
    overall = sums(of_keys[paths.steps[places]], weights[paths.owners[places]], len(functions))

    def name(step: int) -> Name:
        function, binary, is_inlined = keys[step]
        where = f"inlined, in {binary}" if is_inlined else "" if binary == function else binary
        return Name(function, where, is_inlined, overall[of_keys[step]] / totals[ROOT])

    def describe(node: int) -> tuple[str, str]:
        step, text = tree.steps[node], f"{share(totals[node])} ({amount(totals[node])})"
        if node == ROOT:
            return "other", text
        text += f", self {share(own[node])}"
        if share(everywhere := overall[of_keys[step]]) != share(totals[node]):
            text += f"; {share(everywhere)} in the whole graph"
        binary = keys[step][1]
        return about.kinds.get(binary, "library" if _LIBRARY.search(binary) else "program"), text

    names, boxes, is_whole = _boxes(tree, totals, name, describe)
    caption = f"Width is {about.weight}, with each caller above what it calls."
    legend = {kind: fill for kind, fill in _KINDS.items() if any(b.kind == kind for b in boxes)}
    return FlameGraph(about.title, caption, about.warnings, legend, names, boxes, is_whole)


def write_differential(
    before: Stacks,
    after: Stacks,
    title: str,
    unit: str,
    out: BinaryIO,
    warnings: Sequence[str] = (),
) -> None:
    """Stacks are root first. Each is as wide as the larger of its two weights, so that one that
    went shows as well as one that came."""
    stacks = list(before | after)
    chained, steps = numbered(name for stack in stacks for name in stack)
    functions, paths = _in_order(chained, Paths(steps, np.array(list(map(len, stacks)), np.int64)))
    weights = [np.array([one.get(stack, 0) for stack in stacks], float) for one in (before, after)]
    tree, amount = FlameTree(paths), _amounts(unit, "" if unit == "count" else unit)
    old, new = map(tree.totals, weights)

    def describe(node: int) -> tuple[str, str]:
        was, now = float(old[node]), float(new[node])
        change = "new" if not was else "gone" if not now else f"{now / was - 1:+,.1%}"
        rank = sum((now >= was / 2, now >= was * 0.95, now > was * 1.05, now > was * 2))
        return list(_CHANGES)[rank], f"{amount(was)} before, {amount(now)} after ({change})"

    widths = tree.totals(np.maximum(*weights))
    names, boxes, is_whole = _boxes(tree, widths, lambda step: Name(functions[step]), describe)
    caption = "Each stack is as wide as its larger side."
    graph = FlameGraph(title, caption, warnings, _CHANGES, names, boxes, is_whole, "of the width")
    write_page(graph, out)


def _paths(weighing: Weighing, rows: Table) -> tuple[list[Site], Paths]:
    """Returns the call paths. Where several programs ran, each path begins with the name of its
    own."""
    reader = weighing.reader
    sites, paths = call_paths(reader, rows.stack, weighing.query.inline)
    processes, numbers = numbered(thread.process.name for thread, _ in reader.tasks.labels)
    if len(np.unique(numbers[rows.label])) > 1:
        paths = paths.under(len(sites) + numbers[rows.label])
        sites += [Site(process, PROCESS) for process in processes]
    return sites, paths


def _in_order(keys: list[_Key], paths: Paths) -> tuple[list[_Key], Paths]:
    """Renumbers the steps in the order of their keys, which is the order of the boxes."""
    distinct = sorted(set(keys))
    places = {key: place for place, key in enumerate(distinct)}
    return distinct, paths.renumbered(np.array([places[key] for key in keys], np.int64))


def _boxes(
    tree: FlameTree,
    widths: Array,
    name: Callable[[int], Name],
    describe: Callable[[int], tuple[str, str]],
) -> tuple[list[Name], list[Box], bool]:
    """The widest nodes, and whether they are all that there are."""
    laid_out = lay_out(tree, widths)
    kept = laid_out[:MOST_BOXES]
    steps, numbers = numbered(tree.steps[kept.node].tolist())
    columns = (numbers, kept.node, kept.depth, kept.start, kept.width)
    boxes = [
        Box(number, depth, start, width, *describe(node))
        for number, node, depth, start, width in zip(*(c.tolist() for c in columns), strict=True)
    ]
    names = [name(step) if step >= 0 else Name("all") for step in steps]
    return names, boxes, len(kept) == len(laid_out)


def binary_kinds(weighing: Weighing) -> dict[str, str]:
    reader = weighing.reader
    frames = np.flatnonzero(np.array(reader.stacks.frame_binaries) == KERNEL)
    in_kernel = np.unique(reader.names.functions_of(frames)).tolist()
    known = dict.fromkeys([PROCESS, *map(reader.lookup.title, range(FIRST_BINARY))], "other")
    return known | {reader.names.functions[function][1]: "kernel" for function in in_kernel}


def _amounts(unit: str, counted: str) -> Callable[[float], str]:
    scale, symbol = {"nanoseconds": (1e-9, "s"), "seconds": (1, "s"), "joules": (1, "J")}.get(
        unit, (1, "")
    )

    def amount(weight: float) -> str:
        value = float(f"{weight * scale:.4g}")
        # No kiloseconds, and no millicycles.
        usable = _PREFIXES[4:] if symbol else _PREFIXES[:5]
        size, prefix = next((one for one in usable if value >= one[0]), (1, ""))
        if symbol:
            return f"{value / size:g} {prefix}{symbol}"
        return f"{value / size:g}{prefix} {counted}".rstrip()

    return amount


def _percent(part: float) -> str:
    return "<0.01%" if 0 < part < 5e-5 else f"{part:.2%}"
