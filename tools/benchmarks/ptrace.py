"""What the ptrace engine costs a busy thread, by that thread's own clock."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from .bench import GATORPY, Bench
from .figures import Figure

_CALLS = 20_000


@dataclass(frozen=True)
class _Pair:
    """One run alone, and one sampled straight after it."""

    alone_gaps_pct: float
    gaps_pct: float
    slowed_pct: float
    rate_hz: float
    held_us: float


def one_busy_thread(bench: Bench) -> Iterator[Figure]:
    """1,000 samples a second asked of one busy thread"""
    pairs = _compare(bench, rate_hz=1000, sleepers=0)
    yield Figure("samples a second", "Hz", [pair.rate_hz for pair in pairs], at_least=950)
    yield Figure("gaps in its clock, sampled", "%", [pair.gaps_pct for pair in pairs], under=10)
    yield Figure("gaps in its clock, alone", "%", [pair.alone_gaps_pct for pair in pairs])
    yield Figure("held for each sample", "µs", [pair.held_us for pair in pairs])


def among_sleepers(bench: Bench) -> Iterator[Figure]:
    """100 ticks a second, for one busy thread among 64 that sleep"""
    pairs = _compare(bench, rate_hz=100, sleepers=64)
    yield Figure("samples a second, for each thread", "Hz", [pair.rate_hz for pair in pairs])
    yield Figure("slowed by", "%", [pair.slowed_pct for pair in pairs], under=5)
    yield Figure("gaps in its clock, sampled", "%", [pair.gaps_pct for pair in pairs])
    yield Figure("gaps in its clock, alone", "%", [pair.alone_gaps_pct for pair in pairs])


def many_calls(bench: Bench) -> Iterator[Figure]:
    """what each system call costs, in 20,000 reads and writes of a byte, beside strace"""
    copy = ("dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={_CALLS // 2}")
    timed = (bench.build("cost"), "workload.txt", *copy)
    sides = {"gatorpy": (*GATORPY, "record", "--engine", "ptrace", "--raw", "--")}
    sides |= {"strace": ("strace", "-f", "-o", "/dev/null")} if shutil.which("strace") else {}
    for name, side in sides.items():
        added_us = []
        for _ in range(bench.runs):
            bench.run(*side, *timed)
            wall_s = float((bench.folder / "workload.txt").read_text().split()[0])
            added_us.append((wall_s - bench.cost(*copy).wall_s) * 1e6 / _CALLS)
        yield Figure(f"added to each call by {name}", "µs", added_us, digits=0)


def _compare(bench: Bench, rate_hz: int, sleepers: int) -> list[_Pair]:
    command = (bench.build("gaps"), bench.seconds, sleepers)
    pairs = []
    for _ in range(bench.runs):
        alone_gaps, alone_steps = map(float, bench.run(*command).split())
        said = bench.gatorpy("record", "--engine", "ptrace", "-F", rate_hz, "--", *command)
        gaps, steps = map(float, said.split())
        info = json.loads(bench.gatorpy("info", "--json"))
        reached_hz = info["samples"] / (1 + sleepers) / info["duration_s"]
        held_us = (info["pace"]["held_per_sample_ns"] or 0) / 1e3
        slowed_pct = 100 * (alone_steps / steps - 1)
        pairs.append(_Pair(100 * alone_gaps, 100 * gaps, slowed_pct, reached_hz, held_us))
    return pairs
