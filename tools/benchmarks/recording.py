"""What a system-wide recording costs, beside `perf record`. All of it is measured from outside."""

from __future__ import annotations

import json
import os
import re
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from .bench import Bench, Command
from .figures import Figure, ratio
from .recording_sides import DEFAULT, OURS, PERF_DWARF, THEIRS, check_alike, same_recording

_MILLION = 1_000_000
_PTRACE = (*DEFAULT[:-1], "--engine", "ptrace", "--")
_SAMPLER_STATS = re.compile(r"stats:\s+SAMPLE events: +(\d+)(?:\s+LOST_SAMPLES events: +(\d+))?")
_BUILD_STEP = """echo "int main(void) { return 0; } int unique$$;" >step$1.c
cc -g step$1.c -o step$1 && ./step$1 && rm step$1
for _ in 1 2 3 4 5 6; do sed s/int/long/ step$1.c | grep -q long; done"""
_WHO = ("gatorpy", "perf")
# Run as the workload, whose parent is gatorpy's helper process.
_WITH_MAPS = """"$@"; cat /proc/$PPID/smaps_rollup > helper.txt
recorder=/proc/$(awk '/^PPid/ {print $2}' /proc/$PPID/status)
cat $recorder/smaps $recorder/status > recorder.txt"""


@dataclass(frozen=True)
class _Run:
    start_s: float  # the recorder's CPU time around a workload that does nothing
    cpu_s: float  # and around a million switches
    workload_s: float
    size_mb: float


@dataclass(frozen=True)
class _Memory:
    recorder_mb: float  # its peak
    helper_mb: float  # what it does not share with the recorder
    libraries_mb: float  # a part of the recorder's


def switches(bench: Bench) -> Iterator[Figure]:
    """a million switches, each tool compressing by zstd"""
    sides = same_recording(bench)
    rounds, alone = [], []
    for _ in range(bench.runs):
        rounds.append((_run(bench, sides.gatorpy, OURS), _run(bench, sides.perf, THEIRS)))
        check_alike(bench, _MILLION)
        alone.append(bench.cost(bench.build("pingpong"), _MILLION).wall_s)
    both = list(zip(*rounds, strict=True))
    for name, unit, values, target in (
        ("CPU, start-up alone", "s", [[r.start_s for r in runs] for runs in both], None),
        ("CPU with start-up", "s", [[r.cpu_s for r in runs] for runs in both], 1.0),
        ("CPU, further million", "s", [[r.cpu_s - r.start_s for r in runs] for runs in both], 0.7),
        ("workload's time", "s", [[r.workload_s for r in runs] for runs in both], 1.0),
        ("file", "MB", [[r.size_mb for r in runs] for runs in both], None),
    ):
        for who, side in zip(_WHO, values, strict=True):
            yield Figure(f"{name}, {who}", unit, side, digits=2)
        yield ratio(f"{name}, ratio", values[0], values[1], target)
    yield Figure("workload's time, alone", "s", alone, digits=2)


def spinning(bench: Bench) -> Iterator[Figure]:
    """the time that a spinning program loses to whole stacks, by the gaps in its own clock"""
    spin = (bench.build("gaps"), bench.seconds, 0)
    yield from _slowdowns(bench, spin, {"gatorpy": DEFAULT, "perf": PERF_DWARF}, 2)


def one_core(bench: Bench) -> Iterator[Figure]:
    """the same for 0.3 s, with the recorder on the same CPU"""
    spin, pinned = (bench.build("gaps"), 0.3, 0), ("taskset", "-c", 0)
    sides = {"gatorpy": (*pinned, *DEFAULT), "perf": (*pinned, *PERF_DWARF)}
    yield from _slowdowns(bench, spin, sides, 5)


def busy_machine(bench: Bench) -> Iterator[Figure]:
    """the same while two programs for each CPU spin, each in a session of its own"""
    spin = bench.build("gaps")
    sides = {"gatorpy": DEFAULT, "its ptrace engine": _PTRACE, "perf": PERF_DWARF}
    with ExitStack() as rivals:
        for _ in range(2 * (os.cpu_count() or 1)):
            rivals.enter_context(bench.beside("setsid", spin, 3600, 0))
        yield from _slowdowns(bench, (spin, bench.seconds, 0), sides, None)


def build(bench: Bench) -> Iterator[Figure]:
    """the time of a build that keeps every CPU busy with brief programs, some of them new"""
    jobs = ("sh", "-c", f'seq 120 | xargs -P{os.cpu_count()} -n1 sh -c "$0" sh', _BUILD_STEP)
    rounds = [
        [bench.cost_around(side, jobs)[1].wall_s for side in ((), DEFAULT, PERF_DWARF)]
        for _ in range(bench.runs)
    ]
    yield Figure("alone", "s", [times[0] for times in rounds], digits=2)
    for place, who in enumerate(_WHO, 1):
        yield Figure(f"slowed by {who}", "%", [100 * (t[place] / t[0] - 1) for t in rounds])


def crowd(bench: Bench) -> Iterator[Figure]:
    """the share of the samples that is lost while 400 processes pass messages"""
    work, ours, theirs = ("perf", "bench", "sched", "messaging", "-l", 400), [], []
    for _ in range(bench.runs):
        bench.run(*DEFAULT, *work)
        info = json.loads(bench.gatorpy("info", "--json", OURS))
        ours.append(100 * info["lost"] / (info["samples"] + info["lost"]))
        bench.run(*PERF_DWARF, *work)
        found = _SAMPLER_STATS.findall(bench.run("perf", "report", "--stats", "-i", THEIRS))
        samples, lost = (int(count or 0) for count in found[-1])
        theirs.append(100 * lost / (samples + lost))
    yield Figure("lost by gatorpy", "%", ours, at_most=0)
    yield Figure("lost by perf", "%", theirs)


def python(bench: Bench) -> Iterator[Figure]:
    """the same for a Python program, recorded with no flags, and by py-spy at its own 100 Hz"""
    spin = ("/usr/bin/python3", Path(__file__).with_name("gaps.py"), bench.seconds)
    # py-spy can fail as its child ends, and prints to the same output.
    spy = 'out=$("$0" record --native -o spied -- "$@"); echo "$out" | grep ^0'
    sides = {
        "gatorpy": DEFAULT,
        "py-spy --native": ("sh", "-c", spy, Path(sys.executable).with_name("py-spy")),
    }
    yield from _slowdowns(bench, spin, sides, 3)


def _slowdowns(
    bench: Bench, spin: Command, sides: dict[str, Command], target: float | None
) -> Iterator[Figure]:
    rounds = [
        [100 * float(bench.run(*side, *spin).split()[0]) for side in ((), *sides.values())]
        for _ in range(bench.runs)
    ]
    alone, *recorded = zip(*rounds, strict=True)
    yield Figure("lost alone", "%", list(alone), digits=2)
    for who, gaps, most in zip_longest(sides, recorded, [target]):
        slowed = [100 * ((100 - a) / (100 - b) - 1) for a, b in zip(alone, gaps, strict=True)]
        yield Figure(f"slowed by {who}", "%", slowed, at_most=most, digits=2)
        if bench.runs > 1:
            error = statistics.stdev(slowed) / bench.runs**0.5
            yield Figure("  standard error", "%", [error], digits=2)


def start_and_end(bench: Bench) -> Iterator[Figure]:
    """the wall time of recording `true`, system-wide"""
    sides, plain = same_recording(bench), ("perf", "record", "-a", "-o", THEIRS, "--")
    costs = bench.in_turn(*((*side, "true") for side in (sides.gatorpy, plain, sides.perf)))
    ours, theirs, hurried = ([cost.wall_s for cost in runs] for runs in costs)
    yield Figure("gatorpy", "s", ours, digits=2)
    yield Figure("perf record -a", "s", theirs, digits=2)
    yield ratio("ratio", ours, theirs, at_most=0.5)
    yield Figure("perf, same events, no BPF thread", "s", hurried, digits=2)
    yield ratio("ratio to that", ours, hurried)


def memory(bench: Bench) -> Iterator[Figure]:
    """the recorder's peak memory besides the rings, with its helper process"""
    record = (*same_recording(bench).gatorpy, "sh", "-c", _WITH_MAPS, "sh", bench.build("pingpong"))
    short, long = (
        [_memory(bench, (*record, count)) for _ in range(bench.runs)]
        for count in (_MILLION // 10, _MILLION)
    )
    totals = [[run.recorder_mb + run.helper_mb for run in runs] for runs in (short, long)]
    yield Figure("100,000 switches", "MB", totals[0], at_most=48)
    yield Figure("a million switches", "MB", totals[1], at_most=48)
    yield Figure("  of that, the helper process", "MB", [run.helper_mb for run in long])
    yield Figure("  and libraries' shared pages", "MB", [run.libraries_mb for run in long])
    yield ratio("ratio", totals[1], totals[0], at_most=1.1)


def _run(bench: Bench, record: Command, capture: str) -> _Run:
    start_s, _ = _own_cost(bench, record, capture, 0)
    cpu_s, workload_s = _own_cost(bench, record, capture, _MILLION)
    return _Run(start_s, cpu_s, workload_s, (bench.folder / capture).stat().st_size / 1e6)


def _own_cost(bench: Bench, record: Command, capture: str, count: int) -> tuple[float, float]:
    """The CPU time of the whole tree less the workload's, and the workload's wall time."""
    for old in bench.folder.glob(f"{capture}*"):  # or the recorder would pay to remove it
        old.unlink()
    whole, own = bench.cost_around(record, (bench.build("pingpong"), count))
    return whole.cpu_s - own.cpu_s, own.wall_s


def _memory(bench: Bench, command: Command) -> _Memory:
    def megabytes(pattern: str, name: str) -> float:
        return sum(map(int, re.findall(pattern, (bench.folder / name).read_text()))) * 1024 / 1e6

    peak_mb = bench.cost(*command).peak_mb
    # Only older kernels count the rings as resident.
    rings_mb = megabytes(r"\[perf_event\]\n(?:.*\n)*?Rss: +(\d+)", "recorder.txt")
    libraries_mb = megabytes(r"RssFile:\s+(\d+)", "recorder.txt") - rings_mb
    return _Memory(
        peak_mb - rings_mb, megabytes(r"Private_\w+: +(\d+)", "helper.txt"), libraries_mb
    )
