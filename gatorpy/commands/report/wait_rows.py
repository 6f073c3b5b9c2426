"""The rows of `report --critical-path` and `report --waits`."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from gatorpy.analysis.profile.call_sites import by_function, call_sites
from gatorpy.analysis.timeline.activity import waker_of
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.totals.critical_path import CriticalPath
from gatorpy.analysis.totals.single_waits import SingleWaits, longest_first
from gatorpy.arrays.table import Array, Table, joined
from gatorpy.formats.kernel.syscall_names import syscall_name
from gatorpy.model.rows import CallSiteRow, HotFunction, PathRow, PathWaitRow, WaitRow
from gatorpy.read.reader import Reader
from gatorpy.read.stacks.kernel_frames import of_the_interrupt, system_calls
from gatorpy.read.tasks import public_id

UNKNOWN, RECORDER = "[unknown]", "[recorder]"
_LISTED = 5
_KNOWN = (State.RUNNING, State.RUNNABLE, State.BLOCKED)
_Site = tuple[str | None, str | None]  # a function and its binary


def path_rows(reader: Reader, path: CriticalPath) -> list[PathRow]:
    path.finish()
    labels = reader.tasks.labels
    states_ns = np.array([sums.first(len(labels)) for sums in path.state_ns])
    weights: dict[int, dict[int, int]] = defaultdict(dict)
    for (first, stack), weight in path.weights.items():
        weights[first][stack] = weight
    waits, rows = _path_waits(reader, path), []
    for first in np.flatnonzero(states_ns.sum(axis=0)).tolist():
        thread, known_ns = labels[first][0], states_ns[_KNOWN, first].tolist()
        row: PathRow = {
            "pid": public_id(thread.process.pid),
            "tid": public_id(thread.tid),
            "name": thread.name,
            "argv": reader.tasks.argv(thread.process),
            "running_s": known_ns[0] / 1e9,
            "runnable_s": known_ns[1] / 1e9,
            "blocked_s": known_ns[2] / 1e9,
            "path_s": sum(known_ns) / 1e9,
            "functions": _hottest(reader, weights[first]),
            "waits": waits[first],
        }
        rows.append(row)
    left_ns = path.total_ns - int(states_ns[_KNOWN, :].sum())
    rows.append(_no_thread(RECORDER, held_ns := min(left_ns, path.held_ns())))
    unknown = _no_thread(UNKNOWN, left_ns - held_ns)
    unknown["running_s"] = unknown["runnable_s"] = unknown["blocked_s"] = None
    return sorted(
        (row for row in (*rows, unknown) if row["path_s"] > 0), key=lambda r: -r["path_s"]
    )


def _no_thread(name: str, time_ns: int) -> PathRow:
    return {
        "pid": None,
        "tid": None,
        "name": name,
        "argv": None,
        "running_s": 0.0,
        "runnable_s": 0.0,
        "blocked_s": time_ns / 1e9,
        "path_s": time_ns / 1e9,
        "functions": [],
        "waits": [],
    }


def _hottest(reader: Reader, weights: dict[int, int]) -> list[HotFunction]:
    total = sum(weights.values())
    return [
        {"function": function, "binary": binary, "self_pct": round(100 * weight / total, 4)}
        for (function, binary), weight in by_function(reader, weights)[:_LISTED]
    ]


def _path_waits(reader: Reader, path: CriticalPath) -> dict[int, list[PathWaitRow]]:
    """Returns each thread's longest, added up by call site and waker."""
    sites = _sites(reader, np.array([wait.stack for wait in path.waits_ns], np.int64))
    times_ns, counts = (Counter[tuple[int, str | None, str | None, bool]]() for _ in range(2))
    for (wait, time_ns), (function, _) in zip(path.waits_ns.items(), sites, strict=True):
        key = wait.thread, function, waker_of(reader, wait.waker)[1], wait.is_followed
        times_ns[key] += time_ns
        counts[key] += path.wait_counts[wait]
    found: dict[int, list[PathWaitRow]] = defaultdict(list)
    for key, time_ns in sorted(times_ns.items(), key=lambda one: (-one[1], str(one[0]))):
        if len(own := found[key[0]]) < _LISTED:
            row: PathWaitRow = {
                "call_site": key[1],
                "waker_name": key[2],
                "followed": key[3],
                "count": max(1, counts[key]),
                "blocked_s": time_ns / 1e9,
            }
            own.append(row)
    return found


def wait_rows(reader: Reader, found: SingleWaits, inline: bool) -> list[WaitRow]:
    waits, origin_ns = joined([found.longest, longest_first(found.idle)]), reader.counting.start_ns
    stacks, wakers = (stack_names(reader, waits[n], inline) for n in ("stack", "waker_stack"))
    sites, calls = _sites(reader, waits.stack), syscall_names(reader, waits)
    waker_sites = _sites(reader, np.where(waits.waker >= 0, waits.waker_stack, NOTHING))
    first_ns = np.maximum(
        waits.start_ns, reader.windows.when(reader.windows.counted_by(waits.start_ns))
    )
    rows: list[WaitRow] = []
    for place, weights in enumerate(found.waker_weights(waits)):
        thread, name = reader.tasks.labels[waits.label[place]]
        waker, waker_stack = int(waits.waker[place]), wakers[place]
        waker_tid, waker_name = waker_of(reader, waker)
        row: WaitRow = {
            "pid": public_id(thread.process.pid),
            "tid": public_id(thread.tid),
            "name": name,
            "start_s": (int(first_ns[place]) - (origin_ns or 0)) / 1e9,
            "duration_s": int(waits.length_ns[place]) / 1e9,
            "idle": place >= len(found.longest),
            "call_site": sites[place][0],
            "stack": stacks[place],
            "syscall": calls[place],
            "waker_tid": waker_tid,
            "waker_name": waker_name,
            "waker_stack": of_the_interrupt(waker_stack)
            if waker_stack and waker < 0
            else waker_stack,
            "waker_call_site": waker_sites[place][0],
            "waker_function": next((one[0][0] for one in by_function(reader, weights, True)), None),
        }
        rows.append(row)
    return rows


def call_site_rows(reader: Reader, found: SingleWaits) -> list[CallSiteRow]:
    """Waits that have no stack are grouped by their thread's name."""
    worst = found.by_place.worst
    if worst is None:
        return []
    waits = Table(call=worst.call, stack=np.where(worst.key & 1, worst.key >> 1, NOTHING))
    names = [reader.tasks.labels[label][1] for label in worst.label.tolist()]
    every = zip(_sites(reader, waits.stack), syscall_names(reader, waits), names, strict=True)
    numbers: dict[tuple[_Site, str | None, str], int] = {}
    owners = [numbers.setdefault((s, c, n * (not s[0])), len(numbers)) for s, c, n in every]
    keys, rows = list(numbers), []
    for owner, lengths in found.by_place.summaries(np.array(owners, np.int64)):
        (function, binary), call, _ = keys[owner]
        row: CallSiteRow = {
            "call_site": function,
            "binary": binary,
            "syscall": call,
            "name": reader.tasks.labels[lengths.worst["label"]][1],
            **lengths.fields(reader.counting.start_ns),
        }
        rows.append(row)
    return sorted(rows, key=lambda row: -(row["total_s"] or 0))


def stack_names(reader: Reader, stacks: Array, inline: bool) -> list[list[str] | None]:
    named = iter(reader.names.stacks(stacks[stacks >= 0], inline) if (stacks >= 0).any() else [])
    return [next(named).names if stack >= 0 else None for stack in stacks.tolist()]


def syscall_names(reader: Reader, waits: Table) -> list[str | None]:
    """The ptrace engine says which call it is. Otherwise the stack does."""
    calls, machine = waits.call.astype(np.int64), reader.meta.machine
    if not reader.meta.is_ptrace and len(some := np.flatnonzero(waits.stack >= 0)):
        calls[some] = 2 * system_calls(waits.stack[some], reader.stacks, reader.lookup, machine)
    return [syscall_name(machine, bool(call & 1), call >> 1) for call in calls.tolist()]


def _sites(reader: Reader, stacks: Array) -> list[_Site]:
    found = iter(call_sites(reader, stacks[stacks >= 0]).tolist() if (stacks >= 0).any() else [])
    return [reader.names.functions[next(found)] if one >= 0 else (None, None) for one in stacks]
