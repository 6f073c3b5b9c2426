"""The command line of `tools/bench`."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from . import alarms, answers, churn, exact, fleet, intervals, ptrace, reading, recording, view
from .bench import Bench, BenchError

# What comes before a hyphen names the group.
MEASURES = {
    "record-switches": recording.switches,
    "record-spinning": recording.spinning,
    "record-python": recording.python,
    "record-true": recording.start_and_end,
    "record-one-core": recording.one_core,
    "record-busy": recording.busy_machine,
    "record-build": recording.build,
    "record-crowd": recording.crowd,
    "record-memory": recording.memory,
    "exact": exact.starts,
    "answer-programs": answers.programs,
    "answer-switches": answers.switches,
    "answer-chromium": answers.chromium,
    "answer-libraries": answers.libraries,
    "read-flat": reading.flat,
    "read-totals": reading.totals,
    "read-folded": reading.folded,
    "read-dwarf": reading.dwarf,
    "read-switches": reading.switches,
    "read-tenfold": reading.tenfold,
    "read-help": reading.start,
    "fleet-always-on": fleet.always_on,
    "fleet-queries": fleet.queries,
    "view": view.large,
    "churn-readers": churn.memory,
    "churn-programs": churn.new_programs,
    "diff": alarms.gate,
    "intervals": intervals.tight_loops,
    "ptrace-rate": ptrace.one_busy_thread,
    "ptrace-calls": ptrace.many_calls,
    "ptrace-crowd": ptrace.among_sleepers,
}


def main(argv: list[str]) -> int:
    """0 if every target is met, 1 if one is missed, 2 if a measure could not be taken."""
    parser = argparse.ArgumentParser(
        "tools/bench",
        description="Measure gatorpy against its speed targets. Run it on a quiet machine, with a"
        " Python that has gatorpy's dependencies.",
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="MEASURE",
        help=f"of {', '.join(MEASURES)}; or a group, such as ptrace (default: all)",
    )
    parser.add_argument("--runs", type=int, default=5, help="of each (default: 5)")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each run (default: 2)")
    parser.add_argument(
        "--captures",
        type=Path,
        default=Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gatorpy-bench",
        metavar="DIR",
        help="where captures are kept between runs; empty it to record anew (default: %(default)s)",
    )
    given = parser.parse_args(argv)
    if unknown := [name for name in given.names if not _named([name])]:
        parser.error(f"there is no measure {unknown[0]}; there are {', '.join(MEASURES)}")
    if given.runs < 1 or not given.seconds > 0:
        parser.error("--runs and --seconds must be above zero")

    cpus, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{cpus} CPUs, load {load:.1f}. Medians of {given.runs} runs, with the least and most.")
    is_met = True
    with tempfile.TemporaryDirectory(prefix="gatorpy-bench-") as folder:
        bench = Bench(Path(folder), given.captures.resolve(), given.runs, given.seconds)
        for name in _named(given.names) or MEASURES:
            print(f"{name}: {MEASURES[name].__doc__}", flush=True)
            try:
                for figure in MEASURES[name](bench):
                    print(figure.line(), flush=True)
                    is_met &= figure.is_met
            except BenchError as failure:
                print(f"tools/bench: {failure}", file=sys.stderr)
                return 2
    return 0 if is_met else 1


def _named(words: list[str]) -> list[str]:
    return [name for word in words for name in MEASURES if word in (name, name.split("-")[0])]
