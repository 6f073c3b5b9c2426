"""The stacks of many captures, added up by name, as one flame graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, Site, call_paths, numbered
from gatorpy.analysis.weighing import Weighing
from gatorpy.commands.export import svg
from gatorpy.commands.export.folded import escaped
from gatorpy.commands.export.sample_sums import sums_by
from gatorpy.commands.export.svg_page import write_page
from gatorpy.commands.many import Warnings
from gatorpy.text.words import count_of, printable

_Stacks = dict[tuple[int, ...], float]  # places among the sites, with the process first


class MergedStacks:
    def __init__(self, paths: list[str], weigh: Callable[[str], Weighing], warnings: Warnings):
        self._warnings, self._kinds = warnings, dict[str, str]()
        self._sites: dict[Site, int] = {}
        by_weight: dict[tuple[str, str], _Stacks] = defaultdict(lambda: defaultdict(float))
        seconds: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
        for path, (weighing, stacks) in warnings.each(paths, lambda one: self._read(weigh(one))):
            if not warnings.is_new(path, weighing.reader.recording_id):
                continue
            warnings.add(path, weighing.warnings())
            reader, weight = weighing.reader, (weighing.name, weighing.unit)
            seconds[weight].append((path, reader.windows.between(0, reader.end_ns) / 1e9))
            for stack, amount in stacks:
                by_weight[weight][stack] += amount
        self._weight = warnings.commonest({k: [p for p, _ in v] for k, v in seconds.items()})
        self.unit, self._stacks = self._weight[1], by_weight[self._weight]
        self.captures = len(seconds[self._weight])
        self.duration_s = sum(length_s for _, length_s in seconds[self._weight])

    @property
    def whole_unit(self) -> str:
        return {"joules": "microjoules", "count": printable(self._weight[0])}.get(
            self.unit, self.unit
        )

    def by_name(self, scale: float = 1) -> svg.Stacks:
        names, totals = [site.function for site in self._sites], Counter[tuple[str, ...]]()
        for stack, weight in self._stacks.items():
            totals.update({tuple(names[step] for step in stack[1:]): weight * scale})
        return dict(totals)

    def write_folded(self, out: BinaryIO) -> None:
        totals = Counter[bytes]()
        for names, weight in self.by_name(1e6 if self.unit == "joules" else 1).items():
            totals[b";".join(map(escaped, names))] += round(weight)
        out.writelines(b"%s %d\n" % one for one in sorted(totals.items()) if one[1])

    def write_svg(self, out: BinaryIO) -> None:
        first = len({stack[0] for stack in self._stacks}) == 1  # one program needs no root
        steps = np.array([step for stack in self._stacks for step in stack[first:]], np.int64)
        lengths = np.array([len(stack) - first for stack in self._stacks], np.int64)
        name, warnings = printable(self._weight[0]), list(map(printable, self._warnings.texts()))
        title = f"{count_of(self.captures, 'capture')}: {name}, in {self.duration_s:,.1f} s"
        about = svg.Caption(name, self.unit, title, warnings, self._kinds)
        weights = np.array(list(self._stacks.values()), np.float64)
        write_page(svg.draw(list(self._sites), Paths(steps, lengths), weights, about), out)

    def _read(self, weighing: Weighing) -> tuple[Weighing, list[tuple[tuple[int, ...], float]]]:
        weighing.reader.lookup.has_plain_aliases = True
        reader, rows = weighing.reader, sums_by(weighing, "stack", "label")
        sites, paths = call_paths(reader, rows.stack, weighing.query.inline)
        processes, owners = numbered(thread.process.name for thread, _ in reader.tasks.labels)
        paths = paths.under(len(sites) + owners[rows.label])
        sites = [site._replace(file=None, line=None) for site in sites]
        sites += [Site(process, svg.PROCESS) for process in processes]
        numbers = [self._sites.setdefault(site, len(self._sites)) for site in sites]
        steps = np.array(numbers, np.int64)[paths.steps].tolist()
        stacks = (tuple(steps[a:b]) for a, b in pairwise([0, *np.cumsum(paths.lengths).tolist()]))
        self._kinds |= svg.binary_kinds(weighing)
        return weighing, list(zip(stacks, rows.weight.tolist(), strict=True))
