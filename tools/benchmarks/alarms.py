"""How often `diff`'s gate is wrong about real programs, with five runs on each side."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator

from .bench import GATORPY, Bench
from .figures import Figure

_RUNS, _MORE_WORK = 5, 1.2
_QUERY = (
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < {})"
    " select sum(length(printf('%d', i * i))) from n"
)
_PROGRAMS = {
    "gzip": (6_000_000, lambda size: ("sh", "-c", f"head -c {size} numbers | gzip >/dev/null")),
    "Python": (
        4_000_000,
        lambda size: ("python3", "-S", "-c", f"sum(i * i for i in range({size}))"),
    ),
    "sqlite3": (1_000_000, lambda size: ("sqlite3", ":memory:", _QUERY.format(size))),
}


def gate(bench: Bench) -> Iterator[Figure]:
    """--fail-above 5 between batches of five runs: alike, and with 20% more work"""
    bench.run("sh", "-c", "seq 1000000 2000000 >numbers")
    alarms, finds = [], []
    for name, (size, command) in _PROGRAMS.items():
        for batch in range(bench.runs):
            _record(bench, f"{batch}", command(size))
            if batch % 2:
                _record(bench, f"{batch}+", command(int(size * _MORE_WORK)))
        pairs = [(a, b) for a in range(bench.runs) for b in range(bench.runs) if a != b]
        wrong = [_fails(bench, f"{a}", f"{b}") for a, b in pairs]
        found = [_fails(bench, f"{a}", f"{b}+") for a, b in pairs if b % 2]
        yield Figure(f"{name}, false alarms in {len(wrong)}", "", [sum(wrong)], digits=0)
        yield Figure(f"{name}, found of {len(found)}", "", [sum(found)], digits=0)
        alarms, finds = alarms + wrong, finds + found
    yield Figure("false alarms", "%", [100 * sum(alarms) / max(1, len(alarms))], at_most=5)
    yield Figure("found", "%", [100 * sum(finds) / max(1, len(finds))], at_least=100)


def _record(bench: Bench, folder: str, command: tuple[str, ...]) -> None:
    shutil.rmtree(bench.folder / folder, ignore_errors=True)
    bench.gatorpy("record", "--repeat", _RUNS, "-o", folder, "--", *command)


def _fails(bench: Bench, before: str, after: str) -> bool:
    words = (*GATORPY, "diff", before, after, "--fail-above", 5, "--json")
    said = bench.run("sh", "-c", '"$@" || [ $? = 1 ]', "sh", *words)
    return bool(json.loads(said)["gate"]["result"] in ("fail", "unknown"))
