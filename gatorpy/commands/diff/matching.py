"""The rows of a diff, and which of each capture's stacks, threads or CPUs belong to each."""

from __future__ import annotations

from dataclasses import field
from typing import Any, cast

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, Site, numbered
from gatorpy.analysis.query import GROUPINGS, Subject
from gatorpy.arrays.table import Array, Table
from gatorpy.commands.diff.code_matching import CodeMatching
from gatorpy.commands.diff.costs import Costs
from gatorpy.frozen import mutable
from gatorpy.model.cgroups import cgroup_name
from gatorpy.model.rows import DiffRow
from gatorpy.read.metadata import CpuInfo
from gatorpy.read.reader import Reader

# Ids differ between runs, so these groupings match by less than their whole heading.
_MATCHED_BY: dict[str, tuple[str, ...]] = {"thread": ("name",), "process": ("name",)}
_MATCHED_BY |= {"cgroup": ("name",)}
_MATCHED_BY |= {"cpu": ("cpu",), "cluster": ("cluster", "name")}
_NO_CODE = ("[cut]", "[missing frames]", "[unsampled]")  # these change with the recording
Stacks = dict[tuple[str, ...], float]


@mutable
class Matching:
    """The lists have an entry for each capture."""

    headings: list[DiffRow]
    rows: list[Array]  # of each key
    paths: list[Paths] | None = None  # for each key, the rows that it is under
    unsure: set[int] = field(default_factory=set)  # rows that one build may lack only in name
    warnings: list[str] = field(default_factory=list)


def match(sides: list[Costs], keys: list[Table]) -> Matching:
    query = sides[0].weighing.query
    by, subject = query.by, query.subject
    if subject is Subject.CODE:
        return _match_code(sides, keys)
    found: list[list[tuple[Any, ...]]] = []
    for side, table in zip(sides, keys, strict=True):
        if subject is Subject.TASK:
            found.append([(_task_name(side.reader, key, by),) for key in table.key.tolist()])
        else:
            found.append([_place(side.reader, key - 1, by) for key in table.key.tolist()])
    if (
        subject is Subject.TASK
    ):  # a program's name is its process's, and its threads' until they take others
        old, new = ((_root_name(side.reader),) for side in sides)
        if old[0] and new[0] and old not in found[1] and new not in found[0]:
            found[0] = [new if heading == old else heading for heading in found[0]]
    headings, rows = numbered(found[0] + found[1])
    return Matching(_as_fields(by, headings), np.split(rows, [len(found[0])]))


def named_stacks(sides: list[Costs]) -> list[Stacks]:
    """Returns each capture's stacks, root first, for a flame graph."""
    tables, inline = [side.stacks() for side in sides], sides[0].weighing.query.inline
    code = CodeMatching([side.reader for side in sides], tables, inline, lines=False)
    found: list[Stacks] = [{}, {}]
    for stacks, sites, paths, table in zip(found, code.sites, code.paths, tables, strict=True):
        for path, weight in zip(paths, table.weight.tolist(), strict=True):
            names = tuple(sites[step].function for step in path)
            stacks[names] = stacks.get(names, 0) + weight
    return found


def _match_code(sides: list[Costs], keys: list[Table]) -> Matching:
    query = sides[0].weighing.query
    by, stacks = query.by, [Table(stack=table.key, weight=table.weight) for table in keys]
    inline = query.inline and by != "binary"
    code = CodeMatching([side.reader for side in sides], stacks, inline, by == "line")
    headings, numbers = numbered(
        tuple(getattr(site, name) for name in GROUPINGS[by].heading)
        for sites in code.sites
        for site in sites
    )
    of_sites = np.split(numbers, [len(code.sites[0])])
    owns = [np.array([not site.is_inlined for site in sites], bool) for sites in code.sites]
    # An inlined function's time is its host's, as in a report. But if the other build calls it,
    # that would look like time that had moved from one to the other.
    called = [
        np.isin(np.arange(len(headings)), n[own]) for n, own in zip(of_sites, owns, strict=True)
    ]
    rows = []
    for paths, of_site, own in zip(code.paths, of_sites, owns, strict=True):
        is_owner = own | (called[0] != called[1])[of_site] | (by == "line")
        places = np.where(is_owner[paths.steps], np.arange(len(paths.steps)), 0)
        rows.append(
            of_site[paths.steps[np.maximum.accumulate(places)[np.cumsum(paths.lengths) - 1]]]
        )
    under = [paths.renumbered(n) for paths, n in zip(code.paths, of_sites, strict=True)]
    lone = set(of_sites[0].tolist()) ^ set(of_sites[1].tolist())
    # Which inlined functions its DWARF tells of is up to each compilation.
    unsure = {row for row in lone if not (called[0][row] or called[1][row])}
    if by == "line":
        unsure = _edited(code, of_sites, lone)
    unsure = {row for row in unsure if headings[row][-1] in code.rebuilt}
    unsure |= {row for row, heading in enumerate(headings) if heading[-1] in _NO_CODE}
    return Matching(_as_fields(by, headings), rows, under, unsure, code.warnings)


def _edited(code: CodeMatching, of_sites: list[Array], lone: set[int]) -> set[int]:
    """The lines that only one build has, of functions that both have."""

    def function(site: Site) -> tuple[str, str]:
        return site.function, site.binary

    shared = set(map(function, code.sites[0])) & set(map(function, code.sites[1]))
    return {
        row
        for sites, rows in zip(code.sites, of_sites, strict=True)
        for site, row in zip(sites, rows.tolist(), strict=True)
        if row in lone and function(site) in shared
    }


def _as_fields(by: str, headings: list[tuple[Any, ...]]) -> list[DiffRow]:
    fields = _MATCHED_BY.get(by, GROUPINGS[by].heading)
    return [cast(DiffRow, dict(zip(fields, heading, strict=True))) for heading in headings]


def _task_name(reader: Reader, label: int, by: str) -> str:
    thread = reader.tasks.labels[label][0]
    if by == "cgroup" and thread.process.pid > 0:
        return cgroup_name(path) if (path := reader.tasks.cgroups[label]) else "[unknown]"
    return thread.name if by == "thread" else thread.process.name


def _root_name(reader: Reader) -> str | None:
    pids = reader.meta.workload.pids[:1] if reader.meta.workload else []
    return next((t.process.name for t, _ in reader.tasks.labels if t.process.pid in pids), None)


def _place(reader: Reader, cpu: int, by: str) -> tuple[Any, ...]:
    if by == "cpu":
        return (cpu if cpu >= 0 else None,)
    meta = reader.meta.cpus.get(cpu, CpuInfo(cpu))
    return (meta.cluster if cpu >= 0 else None), meta.name
