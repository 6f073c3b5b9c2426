"""gatorpy and perf, set to record the same things, and the check that they did."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from .bench import GATORPY, Bench, BenchError, Command

OURS, THEIRS = "recorded.gpy", "recorded.data"
DEFAULT = (*GATORPY, "record", "-o", OURS, "--")
PERF_DWARF = (
    "perf",
    "record",
    "-q",
    "-a",
    "-z",
    "-F",
    997,
    "--call-graph",
    "dwarf",
    "-o",
    THEIRS,
    "--",
)
_OPENED = re.compile(r"opened (\S+) as (\w+)")
_MOST_UNLIKE = 0.1  # the rest of the machine is recorded too


@dataclass(frozen=True)
class Sides:
    """Two commands, each of which takes a workload after it."""

    gatorpy: Command
    perf: Command


def same_recording(bench: Bench) -> Sides:
    """perf is given what `gatorpy record -g` opens here. This also warms both programs' caches."""
    ours = (*GATORPY, "record", "--raw", "-g", "-a", "-o", OURS, "--compress", "zstd")
    said = bench.run("sh", "-c", '"$@" 2>&1', "sh", *ours, "-v", "--", "true")
    roles = dict(_OPENED.findall(said))
    if roles.get("sched:sched_switch") != "switch":
        raise BenchError("recording is compared with tracepoints. Run this with sudo.")
    info = json.loads(bench.gatorpy("info", "--json", OURS))
    group = ",".join(["sched:sched_switch", *info["counters"]])
    sampling = info["sampling"]
    events = [
        f"{{{group}}}:SD" if info["counters"] else f"{group}:SD",
        *(name for name, role in roles.items() if role in ("wakeup", "idle", "frequency")),
        f"{sampling['event']}/freq={sampling['rate_hz']},call-graph=fp/",
    ]
    # perf's thread for BPF events delays its exit by up to a second, and for build IDs it would
    # read its whole file again. It is spared both.
    theirs = ["perf", "record", "-q", "-a", "-o", THEIRS, "--no-bpf-event", "-B", "-N"]
    theirs += ["-m", "4M", "-k", "monotonic_raw", "-z1"]
    theirs += [word for event in events for word in ("-e", event)]
    bench.run(*theirs, "--", "true")
    return Sides((*ours, "--"), (*theirs, "--"))


def check_alike(bench: Bench, switches: int) -> None:
    """Of the newest two captures."""
    info = json.loads(bench.gatorpy("info", "--json", OURS))
    stats = bench.run("perf", "report", "--stats", "-i", THEIRS)
    found = re.search(r"sched_switch stats:\s+SAMPLE events:\s+(\d+)", stats)
    ours, theirs = info["switches"], int(found[1]) if found else 0
    if info["lost"] or "LOST" in stats:
        loser = "gatorpy" if info["lost"] else "perf"
        raise BenchError(f"{loser} lost records, so the costs can't be compared.")
    if min(ours, theirs) < switches * 0.99 or abs(ours - theirs) > switches * _MOST_UNLIKE:
        raise BenchError(
            f"of {switches:,} switches, gatorpy has {ours:,} and perf {theirs:,}."
            " Is the machine quiet?"
        )
