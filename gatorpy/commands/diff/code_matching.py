"""The stacks of two captures, with the same code under the same name in both."""

from __future__ import annotations

import posixpath
from collections import defaultdict

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, Site, call_paths
from gatorpy.arrays.table import Table
from gatorpy.commands.diff.builds import (
    Functions,
    builds_of,
    is_unnamed,
    pair_binaries,
    plain_function,
    program_of,
)
from gatorpy.read.reader import Reader

_UNNAMED = "[unnamed]"
_NAMELESS_POINTS = 0.05
_WORTH_A_WARNING = 0.01
_LINES_TRIED = 8
_Text = tuple[str, str, str]  # a binary, a function, and a file's name


class CodeMatching:
    """`sites` and `paths` have an entry for each capture. Names are as they are after."""

    def __init__(
        self, readers: list[Reader], stacks: list[Table], inline: bool, lines: bool
    ) -> None:
        """`stacks` has a table of `stack` and `weight` for each reader."""
        self.warnings: list[str] = []
        found = [
            call_paths(r, s.stack, inline, lines) for r, s in zip(readers, stacks, strict=True)
        ]
        self.sites = [[_plain(site) for site in sites] for sites, _ in found]
        self.paths = [paths for _, paths in found]
        self._shares: list[list[float]] = [
            (
                np.bincount(paths.steps, table.weight[paths.owners], len(sites))
                / (table.weight.sum() or 1)
            ).tolist()
            for (sites, paths), table in zip(found, stacks, strict=True)
        ]
        self.rebuilt = self._pair_binaries(readers)  # those whose addresses and lines can differ
        self._pool_unnamed()
        if inline or lines:
            self._level_dwarf(lines)
        if lines:
            self._follow_lines()

    def _pair_binaries(self, readers: list[Reader]) -> set[str]:
        old, new = (self._functions(side) for side in (0, 1))
        pairs = pair_binaries(old, new, (program_of(readers[0]), program_of(readers[1])))
        were, are = map(builds_of, readers)
        same = {now for was, now in pairs.items() if were[was] == are[now] and len(are[now]) == 1}

        def moved(site: Site) -> Site:
            binary, function = pairs.get(site.binary, site.binary), site.function
            if is_unnamed(function, site.binary) and "+" in function:
                function = f"{posixpath.basename(binary)}+{function.rpartition('+')[2]}"
            return site._replace(function=function, binary=binary)

        self.sites[0] = list(map(moved, self.sites[0]))
        return {site.binary for sites in self.sites for site in sites} - same

    def _pool_unnamed(self) -> None:
        """An address means nothing in another build. And where one capture lacks names that the
        other has, those functions would seem to have come or gone."""
        known = [self._functions(side) for side in (0, 1)]
        whole: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
        nameless: list[dict[str, float]] = [defaultdict(float), defaultdict(float)]
        for side in (0, 1):
            for site, share in zip(self.sites[side], self._shares[side], strict=True):
                whole[side][site.binary] += share
                nameless[side][site.binary] += share * is_unnamed(site.function, site.binary)
        lacking: dict[str, int] = {}  # the side that lacks the binary's names
        for binary in sorted(whole[0].keys() & whole[1].keys()):
            parts = [nameless[side][binary] / (whole[side][binary] or 1) for side in (0, 1)]
            if max(parts) > 2 * min(parts) + _NAMELESS_POINTS:
                side = lacking[binary] = int(parts[1] > parts[0])
                if nameless[side][binary] >= _WORTH_A_WARNING:
                    self.warnings.append(
                        f"{binary} lacks names {('before', 'after')[side]}, so the functions that"
                        f" only the other capture names are in {_UNNAMED}."
                    )

        def pooled(site: Site) -> Site:
            if is_unnamed(site.function, site.binary):
                is_pooled = site.binary in self.rebuilt or site.binary in lacking
            else:
                side = lacking.get(site.binary)
                is_pooled = side is not None and site.function not in known[side][site.binary]
            return Site(_UNNAMED, site.binary, is_inlined=site.is_inlined) if is_pooled else site

        self.sites = [list(map(pooled, sites)) for sites in self.sites]

    def _level_dwarf(self, lines: bool) -> None:
        """Lines and inlined functions are of use only where both captures have them."""
        seen = [{site.binary for site in sites} for sites in self.sites]
        lined = [{site.binary for site in sites if site.line} for sites in self.sites]
        uneven = (lined[0] ^ lined[1]) & seen[0] & seen[1]
        for side, (sites, paths) in enumerate(zip(self.sites, self.paths, strict=True)):
            kept = np.array([not (s.is_inlined and s.binary in uneven) for s in sites], bool)
            counts = np.bincount(paths.owners[kept[paths.steps]], minlength=len(paths.lengths))
            self.paths[side] = Paths(paths.steps[kept[paths.steps]], counts)
            sites[:] = [
                s._replace(file=None, line=None) if s.binary in uneven else s for s in sites
            ]
        for binary in sorted(uneven) if lines else ():
            self.warnings.append(f"only one capture has lines for {binary}, so none are shown.")

    def _follow_lines(self) -> None:
        """An edit further up its file moves all of a function's lines by the same number."""
        weights: list[dict[_Text, dict[int, float]]] = [{}, {}]
        for side in (0, 1):
            for site, share in zip(self.sites[side], self._shares[side], strict=True):
                if site.line:
                    weights[side].setdefault(_text(site), defaultdict(float))[site.line] += share
        shifts = {
            text: _shift(lines, weights[1][text])
            for text, lines in weights[0].items()
            if text[0] in self.rebuilt and text in weights[1]
        }
        files = {_text(site): site.file for site in self.sites[1]}
        self.sites[0] = [
            s._replace(file=files.get(_text(s), s.file), line=s.line + shifts.get(_text(s), 0))
            if s.line
            else s
            for s in self.sites[0]
        ]
        if shifts:
            self.warnings.append(
                "lines are numbered as they are after. Within a function that was edited, they may"
                " be paired wrongly: check with --by function."
            )

    def _functions(self, side: int) -> dict[str, Functions]:
        found: dict[str, Functions] = {site.binary: defaultdict(float) for site in self.sites[side]}
        for site, share in zip(self.sites[side], self._shares[side], strict=True):
            if not is_unnamed(site.function, site.binary):
                found[site.binary][site.function] += share
        return found


def _plain(site: Site) -> Site:
    if is_unnamed(site.function, site.binary):
        return site
    return site._replace(function=plain_function(site.function, site.binary))


def _text(site: Site) -> _Text:
    return site.binary, site.function, posixpath.basename(site.file or "")


def _shift(before: dict[int, float], after: dict[int, float]) -> int:
    """The one that lays most lines, and most weight, on others. A tie goes to the shortest."""

    def likely(lines: dict[int, float]) -> list[int]:
        return sorted(lines, key=lambda line: -lines[line])[:_LINES_TRIED]

    def fit(shift: int) -> tuple[float, int]:
        laid = sum(min(share, after.get(line + shift, 0)) ** 0.25 for line, share in before.items())
        return round(laid, 9), -abs(shift)

    return max({0, *(new - old for old in likely(before) for new in likely(after))}, key=fit)
