"""Whether the commands that never end keep to their memory while processes come and go."""

from __future__ import annotations

import re
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from .bench import GATORPY, Bench, BenchError
from .figures import Figure

# Each round builds a program that no other round has, and runs it among common ones.
_CHURN = """for n in $(seq 1000000); do
echo "int main(void) { for (volatile int i = 0; i < 3000000; i++); return $n * 0; }" >new.c
cc -g -frandom-seed=$n new.c -o new$n && ./new$n; rm new$n; /usr/bin/python3 -c 'import json'
for _ in $(seq 40); do ls / >/dev/null; sleep 0.01; done
done"""
_STREAM = "unix:churn.socket"
_READERS = (
    "top -b -g",
    "view --no-browser -w 30s",
    "dump",
    "dump --off-cpu",
    "dump --wall",
    "dump --weight energy",
)
_DUMP = ("dump", _STREAM)
_LOOKS, _RUNS_LONG = 60, 450
_PROGRAMS, _PARTS = 200_000, 8  # three times as many as a reader lists


def memory(bench: Bench) -> Iterator[Figure]:
    """the memory of top, view, dump and record --last under churn, for 450 times --seconds"""
    sensor = "cmd:while sleep 0.1; do echo 2; done:W"
    record = ("record", "--last", "30s", "--off-cpu", "--sensor", sensor, "--listen", _STREAM)
    length_s = _RUNS_LONG * bench.seconds
    with ExitStack() as running:
        commands = {"record --last": (*record, "-o", "churn.gpy", "--", "sh", "-c", _CHURN)}
        commands |= {reader: (*reader.split(), _STREAM) for reader in _READERS}
        children = {
            name: running.enter_context(bench.beside(*GATORPY, *words))
            for name, words in commands.items()
        }
        sizes: dict[str, list[float]] = {name: [] for name in children}
        for _ in range(_LOOKS):
            time.sleep(length_s / _LOOKS)
            for name, child in children.items():
                if child.poll() is not None:
                    raise BenchError(f"gatorpy {name} ended early, with {child.returncode}.")
                sizes[name].append(_resident_mb(child.pid))
    for name, seen in sizes.items():
        third = _LOOKS // 3
        middle, last = (statistics.median(seen[at : at + third]) for at in (third, 2 * third))
        yield Figure(name, "MB", seen[third:], digits=0)
        yield Figure("  growth in an hour", "MB", [(last - middle) * 3 * 3600 / length_s], digits=0)


def new_programs(bench: Bench) -> Iterator[Figure]:
    """the memory of dump and record --last while 200,000 new programs run, each once"""
    work = bench.build("new_programs", "-Wl,--build-id=sha1"), _PROGRAMS
    record = ("record", "-F", 99, "--last", "10s", "--listen", _STREAM, "-o", "churn.gpy", "--")
    (made := bench.folder / "made").write_text("")
    with bench.beside(*GATORPY, *record, *work) as ours, bench.beside(*GATORPY, *_DUMP) as dump:
        looks = []
        while (count := made.stat().st_size) < _PROGRAMS:
            if ours.poll() is not None or dump.poll() is not None:
                raise BenchError(f"gatorpy ended early, after {count:,} programs.")
            looks.append((count * _PARTS // _PROGRAMS, *map(_resident_mb, (ours.pid, dump.pid))))
            time.sleep(0.5)
    for place, name in enumerate(("record --last", "dump"), 1):
        for part in range(_PARTS):
            seen = [look[place] for look in looks if look[0] == part]
            yield Figure(
                f"{name}, up to {(part + 1) * _PROGRAMS // _PARTS:,}", "MB", seen, digits=0
            )


def _resident_mb(pid: int) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0
