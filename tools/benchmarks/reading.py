"""What reading a capture costs, against what perf takes for its own capture of the same work."""

from __future__ import annotations

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from .bench import GATORPY, Bench, BenchError, Command
from .captures import Capture, Recipe, by_gatorpy, by_perf
from .figures import Figure, compared

_LARGE = Recipe(700_000, period_ns=20_000, call_graph="fp")
_TENFOLD = Recipe(7_000_000, period_ns=20_000, call_graph="fp")
_DWARF = Recipe(20_000, period_ns=250_000, call_graph="dwarf")
# The two tools spell some of the C library's names differently, so only these are compared.
_OWN_FUNCTION = re.compile(r"step_\d+|serve|finish")
_DRIFT = 0.05  # between two runs of the program, besides the sampling error


def flat(bench: Bench) -> Iterator[Figure]:
    """self shares of 700,000 samples, against perf report --no-children"""
    yield from _reports(bench, _LARGE, children=False, at_most=0.5)


def totals(bench: Bench) -> Iterator[Figure]:
    """self and total shares of the same, against perf report --children"""
    yield from _reports(bench, _LARGE, children=True, at_most=0.1)


def dwarf(bench: Bench) -> Iterator[Figure]:
    """self and total shares of 20,000 samples that must be unwound"""
    yield from _reports(bench, _DWARF, children=True, at_most=0.5)


def folded(bench: Bench) -> Iterator[Figure]:
    """folded stacks of 700,000 samples, against perf script, which has yet to fold them"""
    ours, theirs = by_gatorpy(bench, _LARGE), by_perf(bench, _LARGE)
    export = (*GATORPY, "export", ours.path, "--to", "folded", "--no-inline", "-o", "-")
    leaves: Counter[str] = Counter()
    lines = bench.run(*export).splitlines()
    for stack, _, count in (line.rpartition(" ") for line in lines):
        leaves[stack.rpartition(";")[2]] += int(count)
    yield Figure("distinct stacks of names", "", [len(lines)], digits=0)
    shares = {name: 100 * count / ours.samples for name, count in leaves.items()}
    yield from agreement(ours, theirs, shares, _perf_shares(bench, theirs, children=False))
    script = ("perf", "script", "-i", theirs.path, "--no-inline", "-F", "ip,sym")
    yield from compared(*bench.in_turn(export, script), wall=0.33)


def switches(bench: Bench) -> Iterator[Figure]:
    """self and total shares of one perf.data, with a million samples of sched_switch"""
    words = ("-q", "-a", "-g", "-m", "64M", "-e", "sched:sched_switch", "-o", "switches.data")
    bench.run("perf", "record", *words, "--", bench.build("pingpong"), 1_000_000)
    both = Capture(bench.folder / "switches.data", 1_000_000)
    yield from compared(*bench.in_turn(_report(both, True), _perf_report(both, True)), wall=0.25)


def tenfold(bench: Bench) -> Iterator[Figure]:
    """self and total shares of 7 million samples, against those of 700,000; one run"""
    large, small = by_gatorpy(bench, _TENFOLD), by_gatorpy(bench, _LARGE)
    yield Figure("samples, ratio", "\N{MULTIPLICATION SIGN}", [large.samples / small.samples])
    with large.path.open("rb") as file:  # into the page cache
        while file.read(1 << 20):
            pass
    bench.cost(*_report(small, children=True))
    once = replace(bench, runs=1)  # it lasts as long as ten of the others
    costs = once.in_turn(_report(large, children=True), _report(small, children=True))
    yield from compared(*costs, wall=11, names=("tenfold", "single"))
    yield Figure("peak memory", "MB", [cost.peak_mb for cost in costs[0]], under=1000, digits=0)


def start(bench: Bench) -> Iterator[Figure]:
    """gatorpy --help, against a Python that does nothing"""
    commands = (*GATORPY, "--help"), (sys.executable, "-c", "pass")
    bench.cost(*commands[0])
    rounds = [bench.in_turn(*commands) for _ in range(5)]  # they are short, and so are noisy
    ours, bare = ([1e3 * cost.wall_s for some in rounds for cost in some[n]] for n in (0, 1))
    yield Figure("wall time, gatorpy", "ms", ours)
    yield Figure("wall time, Python", "ms", bare)
    more = [one - other for one, other in zip(ours, bare, strict=True)]
    yield Figure("wall time, difference", "ms", more, at_most=60)


def _reports(bench: Bench, recipe: Recipe, children: bool, at_most: float) -> Iterator[Figure]:
    """The runs that check the answers also warm each tool's caches."""
    ours, theirs = by_gatorpy(bench, recipe), by_perf(bench, recipe)
    rows = json.loads(bench.run(*_report(ours, children), "--json"))["rows"]
    shares = {row["function"]: row["total_pct" if children else "self_pct"] for row in rows}
    yield from agreement(ours, theirs, shares, _perf_shares(bench, theirs, children))
    costs = bench.in_turn(_report(ours, children), _perf_report(theirs, children))
    yield from compared(*costs, wall=at_most)


def _report(capture: Capture, children: bool) -> Command:
    """Every row, as perf prints."""
    flags = ["--by", "function", "--limit", "0", "--no-inline"] + ["--no-children"] * (not children)
    return (*GATORPY, "report", capture.path, *flags)


def _perf_report(capture: Capture, children: bool) -> Command:
    """The same table. Call graphs under its rows, or inlined functions, would slow perf greatly."""
    flags = ("--stdio", "--sort", "dso,sym", "-g", "none", "--no-inline")
    return ("perf", "report", "-i", capture.path, *flags, f"--{'no-' * (not children)}children")


def _perf_shares(bench: Bench, capture: Capture, children: bool) -> dict[str, float]:
    """From its first column. Periods have more digits than its percentages."""
    fields = "overhead_children" if children else "period"
    said = bench.run(*_perf_report(capture, children), "--fields", f"{fields},dso,sym")
    rows = [line.split() for line in said.splitlines() if line.strip() and line[0] != "#"]
    amounts = [(row[-1], float(row[0].rstrip("%"))) for row in rows]
    scale = 1 if children else 100 / sum(amount for _, amount in amounts)
    return {name: amount * scale for name, amount in amounts}


def agreement(
    ours: Capture, theirs: Capture, our_shares: dict[str, float], their_shares: dict[str, float]
) -> Iterator[Figure]:
    """How much of the two profiles fails to overlap: 0 for the same, and 100% for nothing alike."""
    names = list(filter(_OWN_FUNCTION.fullmatch, {*our_shares, *their_shares}))
    pairs = [(our_shares.get(name, 0), their_shares.get(name, 0)) for name in names]
    apart = sum(abs(one - other) for one, other in pairs) / sum(map(sum, pairs)) if pairs else 1
    yield Figure("samples, gatorpy", "", [ours.samples], digits=0)
    yield Figure("samples, perf", "", [theirs.samples], digits=0)
    yield Figure(f"{len(names):,} functions differ by", "%", [100 * apart])
    if apart > _DRIFT + math.sqrt(len(names) / ours.samples):
        raise BenchError(f"the reports of {ours.path} and {theirs.path} don't agree.")
