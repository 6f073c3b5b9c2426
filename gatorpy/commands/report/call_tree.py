"""A profile's stacks merged into a tree: from their roots, or up or down from one function."""

from __future__ import annotations

from typing import cast

import numpy as np

from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.profile.call_paths import Paths, call_paths, numbered
from gatorpy.analysis.profile.flame_tree import FlameTree
from gatorpy.analysis.profile.function_search import find_function
from gatorpy.analysis.profile.shares import AMOUNTS, Shares
from gatorpy.analysis.query import Query, Time
from gatorpy.arrays.table import Array, Table, ragged
from gatorpy.frozen import frozen
from gatorpy.model.rows import Row
from gatorpy.read.reader import Reader

_AMOUNTS = [*AMOUNTS, "samples"]


@frozen
class TreeQuery:
    """Which tree is asked for."""

    callers: str | None = None
    callees: str | None = None
    percent_limit: float = 0  # of the tree's own total

    @property
    def name(self) -> str:
        return (
            "callers" if self.callers is not None else "tree" if self.callees is None else "callees"
        )


class CallTree:
    """Merges stacks into a tree. Each stack takes one path from a root, so it counts once in a node
    however it recurses."""

    def __init__(self, reader: Reader, shares: Shares, query: Query, ledger: Ledger | None) -> None:
        stacks, extras = shares.stacks, {}
        if query.time is not Time.RUNNING:
            extras["blocked_s" if query.time is Time.BLOCKED else "wall_s"] = stacks.weight / 1e9
        if ledger:
            extras["total_joules"] = ledger.by_stack.joules.first(len(reader.stacks))[stacks.stack]
        self._shares, self._stacks = shares, Table(**stacks, **extras)
        self._extras = list(extras)
        sites, paths = call_paths(reader, stacks.stack, query.inline)
        self._functions, numbers = numbered((site.function, site.binary) for site in sites)
        functions, owners = numbers[paths.steps], paths.owners
        is_call = np.array([not site.is_inlined for site in sites], bool)[paths.steps]
        # A function that calls itself is one step, or each depth would be a branch of its own.
        firsts = np.flatnonzero(np.diff(owners * len(self._functions) + functions, prepend=-1))
        edges = np.append(firsts, len(owners))
        self._steps = Table(
            owner=owners[firsts],
            function=functions[firsts],
            calls=np.diff(np.append(0, np.cumsum(is_call))[edges]),
            repeats=np.diff(edges) - 1,
        )

    def rows(self, graph: TreeQuery) -> tuple[list[Row], int]:
        """Returns the nodes, each before its children and costliest first; and how many were
        pruned."""
        nodes = self._merge(self._paths(graph), upwards=graph.callers is not None)
        least = nodes.weight[nodes.depth == 0].sum() * graph.percent_limit / 100
        order = self._in_order(nodes, least * (1 - 1e-9))
        places = np.full(len(nodes) + 1, -1)
        places[order] = np.arange(len(order))
        shown, functions = nodes[order], self._functions
        columns = {
            "function": [functions[number][0] for number in shown.function.tolist()],
            "binary": [functions[number][1] for number in shown.function.tolist()],
            "depth": shown.depth.tolist(),
            "parent": [None if place < 0 else place for place in places[shown.parent].tolist()],
            "inlined": (shown.calls == 0).tolist(),
            "recursive": (shown.repeats > 0).tolist(),
            "samples": shown.own_samples.astype(np.int64).tolist(),
            "total_samples": shown.samples.astype(np.int64).tolist(),
            **{name: shown[name].tolist() for name in self._extras},
        }
        own = self._shares.of(Table(**{name: shown[f"own_{name}"] for name in AMOUNTS}))
        shares = own, self._shares.of(shown), (shown.sampled > 0).tolist()
        rows = [
            cast(Row, dict(zip(columns, values, strict=True)))
            | own_share.as_self(is_sampled)
            | total.as_total(is_sampled)
            for own_share, total, is_sampled, *values in zip(
                *shares, *columns.values(), strict=True
            )
        ]
        return rows, len(nodes) - len(rows)

    def _paths(self, graph: TreeQuery) -> Table:
        """Returns each stack's `owner`, `start` among the steps, `length` and `leaf`."""
        steps = self._steps
        edges = np.searchsorted(steps.owner, np.arange(len(self._stacks) + 1))
        typed = graph.callees if graph.callers is None else graph.callers
        found: Array = np.arange(len(steps))
        if typed is not None:
            found = np.flatnonzero(steps.function == self._find(typed))
        # Up from its innermost call and down from its outermost, so that no other is passed over.
        found = found if graph.callers is None else found[::-1]
        owners, firsts = np.unique(steps.owner[found], return_index=True)
        starts, leaves = found[firsts], edges[owners + 1] - 1
        lengths = 1 + (leaves - starts if graph.callers is None else starts - edges[owners])
        return Table(owner=owners, start=starts, length=lengths, leaf=leaves)

    def _find(self, typed: str) -> int:
        steps, functions = self._steps, self._functions
        weights = np.bincount(steps.function, self._stacks.weight[steps.owner], len(functions))
        hottest = np.argsort(-weights, kind="stable").tolist()
        return functions.index(find_function(typed, (functions[number] for number in hottest)))

    def _merge(self, paths: Table, upwards: bool) -> Table:
        """Upwards, a node's own weight is that of the root by way of it."""
        depths = ragged(0 * paths.start, paths.length)
        steps = self._steps[paths.start.repeat(paths.length) + (-depths if upwards else depths)]
        tree, amounts = FlameTree(Paths(steps.function, paths.length)), self._stacks[paths.owner]
        sums = {name: tree.totals(amounts[name]) for name in amounts if name != "stack"}
        for name in _AMOUNTS:
            in_root = amounts[name] * (paths.start == paths.leaf)
            sums[f"own_{name}"] = tree.totals(in_root) if upwards else tree.own(amounts[name])
        sums |= {
            name: np.bincount(tree.nodes, steps[name], len(tree)) for name in ("calls", "repeats")
        }
        return Table(parent=tree.parents - 1, function=tree.steps, depth=tree.depths - 1, **sums)[
            1:
        ]

    def _in_order(self, nodes: Table, least: float) -> Array:
        by_name = sorted(range(len(self._functions)), key=self._functions.__getitem__)
        ranks = np.argsort(np.array(by_name, np.int64))
        kept = np.flatnonzero(nodes.weight >= least)
        kept = kept[np.lexsort((-ranks[nodes.function[kept]], nodes.weight[kept]))]
        children: dict[int, list[int]] = {}
        for node, parent in zip(kept.tolist(), nodes.parent[kept].tolist(), strict=True):
            children.setdefault(parent, []).append(node)
        order, pending = [], children.get(-1, [])
        while pending:
            order.append(pending.pop())
            pending += children.get(order[-1], [])
        return np.array(order, np.int64)
