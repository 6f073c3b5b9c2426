"""The reports of many captures, added up by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import field
from typing import Any, cast

import numpy as np

from gatorpy.analysis.profile.function_search import find_function
from gatorpy.analysis.profile.shares import interval
from gatorpy.analysis.query import GROUPINGS
from gatorpy.commands.many import Warnings
from gatorpy.commands.report.call_tree import TreeQuery
from gatorpy.frozen import mutable
from gatorpy.model.metrics import ipc
from gatorpy.model.rows import FIGURES, SUMS, Json, Report
from gatorpy.read.metadata import CLOCKS

MERGED_GROUPINGS = ("function", "binary", "line", "thread", "process", "cgroup")
KINDS = ("self", "total")
_SUMS = (*SUMS, "samples", "total_samples", "total_joules", "running_s", "wall_s")
_TIMES = (*CLOCKS, "cpu-time", "blocked-time", "wall-time")


@mutable
class Amount:
    """A weight in each capture. Its sums give the mean for each second, and that mean's spread."""

    weight: float = 0
    squares: float = 0
    times_seconds: float = 0

    def add(self, weight: float, duration_s: float) -> None:
        self.weight += weight
        self.squares += weight**2
        self.times_seconds += weight * duration_s


@mutable
class MergedRow:
    fields: Json
    amounts: dict[str, Amount] = field(default_factory=dict)  # by kind


class Merged:
    """The reports that have one weight. Ids differ between captures, so tasks go by name."""

    def __init__(self, first: Json) -> None:
        self.paths: list[str] = []
        self.rows: dict[Hashable, MergedRow] = {}
        self.whole, self.seconds = Amount(), Amount()
        self.samples, self.sample_squares = 0, 0.0
        self.first = {key: value for key, value in first.items() if key != "rows"}
        self._unsampled = 0.0
        self._conditions: dict[str, None] = {}

    def add(self, path: str, report: Json) -> None:
        whole, duration_s = report["total_weight"], report["duration_s"] or 0
        self.paths.append(path)
        self.whole.add(whole, duration_s)
        self.seconds.add(duration_s, duration_s)
        self.samples += report["samples"]
        self.sample_squares += whole**2 / (report["effective_samples"] or np.inf)
        self._unsampled += whole * (report["unsampled_pct"] or 0)
        self._conditions |= dict.fromkeys(report["conditions"])
        if (report["workload"] or {}).get("argv") != (self.first["workload"] or {}).get("argv"):
            self.first["workload"] = None
        self.first["scope"] = min(self.first["scope"], report["scope"])
        shares: dict[tuple[Hashable, str], float] = defaultdict(float)
        for key, row in zip(self._keys(report), report["rows"], strict=True):
            self._add_fields(key, row)
            for kind in (kind for kind in KINDS if row.get(f"{kind}_pct") is not None):
                shares[key, kind] += row[f"{kind}_pct"] / 100
        for (key, kind), share in shares.items():
            self.rows[key].amounts.setdefault(kind, Amount()).add(share * whole, duration_s)

    def report(self, graph: TreeQuery | None, warnings: list[str]) -> Report:
        whole = self.whole.weight
        keys = sorted(self.rows, key=lambda key: self._rank(key, bool(graph)))
        rows = [self.rows[key].fields.copy() for key in keys]
        for kind in KINDS[: 1 + any("total" in row.amounts for row in self.rows.values())]:
            self._add_shares(kind, [self.rows[key] for key in keys], rows)
        for row in rows:
            row |= {"ipc": ipc(row["counts"])} if "counts" in row else {}
        found = {key: self.first[key] for key in ("by", "scope", "filters", "workload", "weight")}
        found |= {
            "captures": len(self.paths),
            "start_ns": None,
            "duration_s": self.seconds.weight,
            "samples": self.samples,
            "effective_samples": round(whole**2 / self.sample_squares, 1)
            if self.sample_squares
            else None,
            "total_weight": whole,
            "unsampled_pct": round(self._unsampled / whole, 4) if whole else None,
            "rows": rows,
            "throttled": None,
            "conditions": list(self._conditions),
            "warnings": warnings,
        }
        if graph:
            found["rows"] = _as_tree(cast("list[_Path]", keys), rows, graph.percent_limit)
            found["pruned"] = len(rows) - len(found["rows"])
        return cast(Report, found)

    def _keys(self, report: Json) -> Iterator[Hashable]:
        if report["by"] in GROUPINGS:
            names = [n for n in GROUPINGS[report["by"]].heading if n not in ("pid", "tid")]
            yield from (tuple(row[name] for name in names) for row in report["rows"])
            return
        paths: list[_Path] = []
        for row in report["rows"]:
            above = () if row["parent"] is None else paths[row["parent"]]
            paths.append((*above, (row["function"], row["binary"])))
        yield from paths

    def _add_fields(self, key: Hashable, row: Json) -> None:
        if key not in self.rows:
            names = ("function", "binary", "file", "line", "name", "cgroup", "language", "inlined")
            fields = {name: row[name] for name in names if name in row}
            self.rows[key] = MergedRow(fields | {name: None for name in _SUMS if name in row})
        fields = self.rows[key].fields
        for name, value in row.items():
            if value is None:
                continue
            if name in _SUMS:
                fields[name] = (fields.get(name) or 0) + value
            elif name in FIGURES:
                fields |= {name: max(fields.get(name, 0), value), "peak_is_final": False}
            elif name in ("inlined", "recursive"):
                fields[name] = (all if name == "inlined" else any)([fields.get(name, value), value])
            elif name == "counts":
                counts = fields.setdefault(name, dict.fromkeys(value))
                counts |= {k: (counts.get(k) or 0) + n for k, n in value.items() if n is not None}

    def _rank(self, key: Hashable, is_tree: bool) -> tuple[Any, ...]:
        row = self.rows[key]
        weights = [-row.amounts.get(kind, Amount()).weight for kind in KINDS]
        is_idle = row.fields.get("name") == "[idle]"
        return is_idle, weights[::-1] if is_tree else weights, str(key)

    def _add_shares(self, kind: str, merged: list[MergedRow], rows: list[Json]) -> None:
        whole = self.whole.weight or 1
        shares = np.array([one.amounts.get(kind, Amount()).weight / whole for one in merged])
        squares = self.sample_squares / whole**2
        ends = interval(shares, shares * squares, squares)
        values = (100 * np.stack((shares, *ends))).round(4).T.tolist()
        for one, row, (pct, low, high) in zip(merged, rows, values, strict=True):
            is_known = kind in one.amounts
            is_sampled = is_known and squares and row.get("function") != "[unsampled]"
            row[f"{kind}_pct"] = pct if is_known else None
            row[f"{kind}_low_pct"], row[f"{kind}_high_pct"] = (
                (low, high) if is_sampled else [None] * 2
            )


_Path = tuple[tuple[str, str], ...]


def _as_tree(paths: list[_Path], rows: list[Json], least_pct: float) -> list[Json]:
    """Puts each row before its children. They come costliest first."""
    children: dict[_Path, list[tuple[_Path, Json]]] = defaultdict(list)
    for path, row in zip(reversed(paths), reversed(rows), strict=True):
        children[path[:-1]].append((path, row))
    least = sum(row["total_pct"] or 0 for _, row in children[()]) * least_pct / 100
    found, places, pending = list[Json](), dict[_Path, int](), children[()]
    while pending:
        path, row = pending.pop()
        if (row["total_pct"] or 0) >= least:
            places[path] = len(found)
            found.append(row | {"depth": len(path) - 1, "parent": places.get(path[:-1])})
            pending += children[path]
    return found


def unit_of(weight: str) -> str:
    return "joules" if weight == "energy" else "seconds" if weight.startswith(_TIMES) else "count"


def merge(paths: list[str], report_of: Callable[[str], Json], warnings: Warnings) -> Merged:
    by_weight: dict[tuple[str, str], Merged] = {}
    for path, report in warnings.each(paths, report_of):
        if not warnings.is_new(path, report["capture"]):
            continue
        warnings.add(path, report["warnings"])
        weight = report["weight"] or "samples"
        key = weight, unit_of(weight)
        by_weight.setdefault(key, Merged(report)).add(path, report)
    return by_weight[warnings.commonest({key: one.paths for key, one in by_weight.items()})]


def merge_graphs(
    paths: list[str], report_of: Callable[[str, TreeQuery | None], Json], graph: TreeQuery
) -> Report:
    """A function is looked up among those of all the captures, since any one may lack it.
    `report_of` gives the report by function where it is given no graph."""
    exact = TreeQuery()
    if (typed := graph.callees if graph.callers is None else graph.callers) is not None:
        functions = merge(paths, lambda path: report_of(path, None), Warnings()).report(None, [])
        name = "@".join(
            find_function(typed, ((r["function"], r["binary"]) for r in functions["rows"]))
        )
        exact = TreeQuery(*((None, name) if graph.callers is None else (name, None)))

    def graph_of(path: str) -> Json:
        if typed is not None:
            plain = report_of(path, None)
            if all(f"{row['function']}@{row['binary']}" != name for row in plain["rows"]):
                return plain | {"by": graph.name, "rows": []}
        return report_of(path, exact)

    warnings = Warnings()
    return merge(paths, graph_of, warnings).report(graph, warnings.texts())
