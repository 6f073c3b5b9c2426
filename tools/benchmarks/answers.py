"""From the command to a printed report, with default flags and real programs, beside perf."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from .bench import GATORPY, Bench, BenchError, Command
from .figures import Figure, compared, ratio
from .recording_sides import DEFAULT, OURS, PERF_DWARF, THEIRS

_PYTHON = (
    "import json\nfor _ in range(40): json.loads(json.dumps([{'a': n} for n in range(50000)]))"
)
_CPP = "#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(s)); }\n"
_LIBRARIES = 500
_AFTER_A_PAUSE = ("sh", "-c", 'sleep "$0"; exec "$@"')
_REPORTS = (*GATORPY, "report", OURS), ("perf", "report", "--stdio", "--no-inline", "-i", THEIRS)


def programs(bench: Bench) -> Iterator[Figure]:
    """the time that recording with whole stacks and a report add, and the capture's size"""
    bench.run("sh", "-c", "seq 600000 >numbers")
    (bench.folder / "regex.cpp").write_text(_CPP)
    workloads: dict[str, Command] = {
        "xz": ("xz", "-T1", "-kf", "numbers"),
        "python3": ("/usr/bin/python3", "-c", _PYTHON),
        "g++": ("g++", "-O2", "-c", "regex.cpp"),
    }
    for name, work in workloads.items():
        _round(bench, work)  # for each tool's caches
        sizes = [[(bench.folder / path).stat().st_size / 1e6] for path in (OURS, THEIRS)]
        # perf ends a whole number of seconds after it starts. So that no length of program is
        # favoured, each run first sleeps for a different part of a second.
        pauses_s = [(run + 0.5) / bench.runs for run in range(bench.runs)]
        rounds = [_round(bench, (*_AFTER_A_PAUSE, pause_s, *work)) for pause_s in pauses_s]
        added = [list(side) for side in zip(*rounds, strict=True)]
        for what, unit, both, most in (("added", "s", added, 1), ("file", "MB", sizes, 0.5)):
            yield Figure(f"{name}: {what}, gatorpy", unit, both[0], digits=2)
            yield Figure(f"{name}: {what}, perf", unit, both[1], digits=2)
            yield ratio(f"{name}: {what}, ratio", both[0], both[1], most)


def switches(bench: Bench) -> Iterator[Figure]:
    """the same for a million switches, beside perf sched record and perf sched latency"""
    records = DEFAULT, ("perf", "sched", "record", "-q", "-m", "16M", "-o", THEIRS, "--")
    reports = _REPORTS[0], ("perf", "sched", "latency", "-i", THEIRS)
    work = bench.build("pingpong"), 1_000_000
    rounds = [_round(bench, work, records, reports) for _ in range(bench.runs)]
    ours, theirs = map(list, zip(*rounds, strict=True))
    yield Figure("added, gatorpy", "s", ours, digits=2)
    yield Figure("added, perf", "s", theirs, digits=2)
    yield ratio("added, ratio", ours, theirs)
    for who, path in (("gatorpy", OURS), ("perf", THEIRS)):
        yield Figure(f"file, {who}", "MB", [(bench.folder / path).stat().st_size / 1e6])


def _round(
    bench: Bench,
    work: Command,
    records: tuple[Command, Command] = (DEFAULT, PERF_DWARF),
    reports: tuple[Command, Command] = _REPORTS,
) -> list[float]:
    """What gatorpy and perf take besides the program's own time in that run. From one run to the
    next, that time can vary by more than all that they add."""
    added = []
    for record, report in zip(records, reports, strict=True):
        whole, own = bench.cost_around(record, work)
        added.append(whole.wall_s - own.wall_s + bench.cost(*report).wall_s)
    return added


def chromium(bench: Bench) -> Iterator[Figure]:
    """unwinding, naming and the first report of Chromium, as it prints a page"""
    if not shutil.which("chromium"):
        raise BenchError("this needs chromium.")
    (bench.folder / "page.html").write_text("<p>words " * 20_000)
    flags = "--headless --no-sandbox --disable-background-networking --user-data-dir=profile"
    work = ("chromium", *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND")
    yield from _first_report(bench, (*work, "--print-to-pdf=page.pdf", "page.html"), 4)


def libraries(bench: Bench) -> Iterator[Figure]:
    """the same of a program that calls 500 libraries, each built with -g"""
    (folder := bench.folder / "libraries").mkdir(exist_ok=True)
    for number in range(_LIBRARIES):
        spin = "for (volatile int step = 0; step < 6000000; step++) {}"
        (folder / f"{number}.c").write_text(f"void work{number}(void) {{ {spin} }}")
    calls = "".join(f"void work{n}(void); work{n}();" for n in range(_LIBRARIES))
    Path(folder, "main.c").write_text(f"int main(void) {{ {calls} }}")
    build = f"seq 0 {_LIBRARIES - 1} | xargs -P2 -I% cc -g -O2 -shared -o lib%.so %.c"
    bench.run("sh", "-c", f'cd libraries; {build}; cc main.c "$PWD"/lib*.so -o main')
    yield from _first_report(bench, (folder / "main",), 10)


def _first_report(bench: Bench, work: Command, at_most: float) -> Iterator[Figure]:
    """Each run has a new copy of the cache as the recording left it."""
    bench.run(*GATORPY, "record", "--raw", "-a", "-o", OURS, "--", *work)
    bench.run(*PERF_DWARF, *work)
    bench.run("sh", "-c", "rm -rf recorded; mv cache recorded")
    table = (*_REPORTS[1], "-g", "none")
    rounds = []
    for _ in range(bench.runs):
        bench.run("sh", "-c", "rm -rf cache; cp -al recorded cache")
        rounds.append((bench.cost(*_REPORTS[0], "--by", "function"), bench.cost(*table)))
    ours, theirs = map(list, zip(*rounds, strict=True))
    yield from compared(ours, theirs, wall=at_most)
