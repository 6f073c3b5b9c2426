"""What the panels show of one selection. Each is worked out once, by the code of `report`."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.profile.quality import Quality
from gatorpy.analysis.profile.shares import Shares
from gatorpy.analysis.query import Query
from gatorpy.arrays.table import Table
from gatorpy.commands.report.call_tree import CallTree, TreeQuery
from gatorpy.commands.report.code_rows import CodeRows
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.model.rows import Row
from gatorpy.read.reader import Reader
from gatorpy.viewer.store.flames import Flames

Function = tuple[str, str]  # name and binary


class _Neighbours(CallTree):
    """The first level of `report --callers` or `--callees`, of a function that is named exactly."""

    def of(self, function: Function, graph: TreeQuery) -> list[Row]:
        if function not in self._functions:
            return []
        self._number = self._functions.index(function)
        return self.rows(graph)[0][1:]

    def _find(self, typed: str) -> int:
        return self._number

    def _paths(self, graph: TreeQuery) -> Table:
        paths = super()._paths(graph)
        return Table(**dict(paths) | {"length": paths.length.clip(max=2)})


class Panels:
    def __init__(self, reader: Reader, profile: Profile, by_energy: bool) -> None:
        self.profile = profile
        self._reader = reader
        self._query = Query("function", by_energy=by_energy)
        self._shares = Shares(reader, profile, self._query)
        self._flames: dict[bool, Flames] = {}

    @cached_property
    def functions(self) -> list[Row]:
        return CodeRows(self._reader, self.profile, self._query, None, self._shares).rows()

    @cached_property
    def warnings(self) -> list[str]:
        quality = Quality(self._reader, self.profile)
        has_stacks = self._reader.meta.stacks.call_graph is not CallGraph.NONE
        return quality.name_warnings() + (quality.stack_warnings() if has_stacks else [])

    def flames(self, inverted: bool) -> Flames:
        if inverted not in self._flames:
            stacks, counts = self._shares.stacks, self.profile.counts
            if counts and (for_ipc := counts.for_ipc(stacks.stack)) is not None:
                stacks = Table(**stacks, for_ipc=for_ipc.T)
            self._flames[inverted] = Flames(self._reader, stacks, inverted)
        return self._flames[inverted]

    def callers(self, function: Function) -> list[Row]:
        return self._neighbours.of(function, TreeQuery(callers=""))

    def callees(self, function: Function) -> list[Row]:
        return self._neighbours.of(function, TreeQuery(callees=""))

    def lines(self, function: Function) -> list[Row]:
        """The function's own, and then those of the code that is inlined in it."""
        names, stacks, shares = self._reader.names, self._shares.stacks, copy(self._shares)
        own = [row for row in self._lines if (row["function"], row["binary"]) == function]
        leaves = names.functions_of(self._reader.stacks.leaves_of(stacks.stack))
        wanted = [n for n in np.unique(leaves).tolist() if names.functions[n] == function]
        shares.stacks = stacks[np.isin(leaves, wanted)]
        rows = (
            CodeRows(self._reader, self.profile, Query("line"), None, shares).rows()
            if wanted
            else []
        )
        return own + [row for row in rows if row["self_pct"] and row["function"] != function[0]]

    def built_ns(self, binary: str) -> int | None:
        number = self._number(binary)
        return None if number is None else self._reader.lookup.binary(number).mtime_ns

    def why_no_lines(self, binary: str) -> str:
        if (number := self._number(binary)) is None:
            return "gatorpy has lines only for programs and libraries"
        return self._reader.lookup.lines_problem(number)

    def _number(self, binary: str) -> int | None:
        numbers = range(len(self._reader.tasks.binaries.all))
        return next((n for n in numbers if self._reader.lookup.title(n) == binary), None)

    @cached_property
    def _neighbours(self) -> _Neighbours:
        return _Neighbours(self._reader, self._shares, self._query, None)

    @cached_property
    def _lines(self) -> list[Row]:
        return CodeRows(self._reader, self.profile, Query("line"), None, self._shares).rows()
