"""The report's rows by thread, by process and by cgroup."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from gatorpy.analysis.energy.ledger import APART, Ledger, energy_fields
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.query import Query
from gatorpy.analysis.totals.waits import Waits
from gatorpy.arrays.table import Array, Sums
from gatorpy.commands.report.analyses import Analyses
from gatorpy.commands.report.resource_rows import usage_fields
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.cgroups import cgroup_name
from gatorpy.model.metrics import ipc
from gatorpy.model.rows import Latency, Row
from gatorpy.model.tasks import NO_PARENT, Process, Thread
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import IDLE_TIME
from gatorpy.read.tasks import IDLE, public_id


class Cgroup(NamedTuple):
    path: str | None


Task = Thread | Process | Cgroup
_NO_WAITS: Row = {
    "runnable_s": None,
    "quota_s": None,
    "blocked_s": None,
    "unknown_s": None,
    "migrations": None,
    "wakeup_latency": None,
}


def task_rows(
    reader: Reader, profile: Profile, analyses: Analyses, ledger: Ledger | None, by: str
) -> list[Row]:
    cpu_times, exits, waits = analyses.times, analyses.exits, analyses.waits
    ticks = analyses.ticks if reader.meta.is_ptrace else None

    by_thread = by == "thread"

    def task_of(thread: Thread, cgroup: str | None = None) -> Task:
        if by == "cgroup" and thread.process.pid > 0:
            return Cgroup(cgroup or thread.process.cgroup)
        return thread if by_thread else thread.process

    labels, filters = reader.tasks.labels, reader.selection.filters
    is_shown = reader.selection.subject(np.arange(len(labels))) | (not profile.workload_only)
    owners = [
        task_of(thread, cgroup) if shown else None
        for (thread, _), cgroup, shown in zip(labels, reader.tasks.cgroups, is_shown, strict=True)
    ]

    def by_task(sums: Sums | Array) -> Counter[Task]:
        totals: Counter[Task] = Counter()
        amounts = sums.first(len(labels)) if isinstance(sums, Sums) else sums
        for task, amount in zip(owners, amounts.tolist(), strict=True):
            if amount and task:
                totals[task] += amount
        return totals

    samples, weights = by_task(profile.by_label.samples), by_task(profile.by_label.weight)
    times = ticks or cpu_times
    cpu_ns, switches, timed = map(by_task, (times.cpu_ns, times.switches, times.slices))
    knows_switches = ticks.knows_waits if ticks else reader.meta.sees_switches
    waited = [by_task(sums) for sums in (ticks or waits).totals()]
    runnable = (ticks or waits).totals()[:1]
    held = (analyses.resources.quota_ns(sums.first(len(labels))) for sums in runnable)
    quota_ns = next((by_task(one) for one in held if one is not None), None)
    life_ns, migrations = by_task(waits.life_ns), by_task(waits.migrations)
    latencies = _latencies(reader, waits, owners)
    joules, seconds = (
        (by_task(ledger.by_label.joules), by_task(ledger.by_label.seconds))
        if ledger
        else (Counter[Task](), Counter[Task]())
    )
    tasks = list({**samples, **joules, **cpu_ns, **switches, **(timed if ticks else {})})
    # One that never ran is of interest where it is among those asked about, or is what is weighed.
    idlers = [task for task in (life_ns if waited else ()) if profile.workload_only]
    tasks = list(dict.fromkeys([*tasks, *idlers, *weights]))
    counts: dict[str, dict[Task, int | None]] = {}
    for name in filter(reader.meta.is_per_thread, reader.meta.counters):
        if reader.meta.scope is Scope.SYSTEM:
            counted = by_task(cpu_times.counts[name])
            counts[name] = {task: counted[task] for task in timed}
        elif filters.by_time or filters.cpus or (not by_thread and (filters.tids or filters.comms)):
            counts[name] = {}  # they are of whole runs
        else:
            counts[name] = _split(exits.shares(name), task_of)
        counts[name] |= dict.fromkeys(by_task(cpu_times.uncounted[name]))
    tasks.sort(key=lambda task: (_id(task) == IDLE, -weights[task], -cpu_ns[task], _id(task)))

    def waiting(task: Task) -> Row:
        row = _NO_WAITS.copy()
        if waited and (task in timed or task in life_ns) and _id(task) > 0:
            runnable_ns, blocked_ns = (totals[task] for totals in waited)
            row |= {"runnable_s": runnable_ns / 1e9, "blocked_s": blocked_ns / 1e9}
            if quota_ns is not None:
                row["runnable_s"] = (runnable_ns - quota_ns[task]) / 1e9
                row["quota_s"] = quota_ns[task] / 1e9
            if not ticks:
                unknown_ns = max(0, life_ns[task] - cpu_ns[task] - runnable_ns - blocked_ns)
                row |= {"unknown_s": unknown_ns / 1e9, "migrations": migrations[task]}
                row["wakeup_latency"] = latencies.get(task)
        return row

    def never_ran(task: Task) -> bool:
        return bool(waited) and 0 < life_ns[task] == sum(totals[task] for totals in waited)

    def counting(task: Task) -> Row:
        own = {name: counts.get(name, {}).get(task) for name in reader.meta.asked}
        return {"counts": own, "ipc": ipc(own)}

    rows: list[Row] = [
        {
            **_heading(task, by),
            **(_life(reader, task, analyses) if by == "process" else Row()),
            "samples": samples[task] if reader.meta.sampling else None,
            "self_pct": profile.share(weights[task]),
            "cpu_s": cpu_ns[task] / 1e9 if task in timed or never_ran(task) else None,
            **waiting(task),
            "switches": switches[task] if knows_switches else None,
            **counting(task),
        }
        for task in tasks
    ]
    for row, task in zip(rows, tasks, strict=True) if ledger else ():
        row |= energy_fields(joules[task], seconds[task])
    return rows


def _life(reader: Reader, process: Task, analyses: Analyses | None) -> Row:
    """A time is None where the process was there before the recording, or after it."""
    assert isinstance(process, Process)
    origin_ns, workload = reader.counting.start_ns or 0, reader.meta.workload
    is_launched = bool(workload and workload.launched and process.pid == workload.pids[0])
    born_ns = origin_ns if is_launched else process.fork and process.fork.time_ns
    return {
        "argv": reader.tasks.argv(process),
        "parent_pid": process.parent_pid if process.parent_pid > 0 else None,
        "start_s": max(0, born_ns - origin_ns) / 1e9 if born_ns else None,
        "end_s": max(0, process.exit_ns - origin_ns) / 1e9 if process.exit_ns else None,
        **usage_fields(analyses.resources.used.get(process) if analyses else None),
    }


def with_energy_apart(reader: Reader, rows: list[Row], ledger: Ledger, query: Query) -> list[Row]:
    """Adds the energy that is no thread's, each kind in a row of its own."""
    for stand_in in APART:
        joules, seconds = ledger.apart.of([stand_in])
        if not joules:
            continue
        idle = (row for row in rows if (row.get("pid", IDLE), row["name"]) == (IDLE, "[idle]"))
        row = next(idle, None) if stand_in == IDLE_TIME else None
        if not row:
            row = cast(Row, dict.fromkeys(query.heading)) | {"name": reader.lookup.title(stand_in)}
            row |= {"samples": None, "self_pct": None, "cpu_s": None, **_NO_WAITS, "switches": None}
            row |= {"counts": dict.fromkeys(reader.meta.asked), "ipc": None}
            row |= _life(reader, Process(NO_PARENT), None) if query.by == "process" else {}
            row |= {"samples": 0, "self_pct": 0.0} if reader.meta.sampling else {}
            rows = [*rows, row]
        row |= energy_fields(joules, seconds)
        row |= {"self_pct": round(100 * joules / ledger.total_j, 4)} if query.by_energy else {}
    return sorted(rows, key=lambda row: -(row["joules"] or 0)) if query.by_energy else rows


def _latencies(
    reader: Reader, waits: Waits, owners: list[Task | None]
) -> dict[Task | None, Latency]:
    tasks = list(dict.fromkeys(owners))
    numbers = {task: number for number, task in enumerate(tasks)}
    of_label = np.array([numbers[task] for task in owners], np.int64)
    summaries = waits.latencies(of_label)
    return {tasks[number]: summary for number, summary in summaries}


def _split(
    shares: list[tuple[set[Thread], int]], task_of: Callable[[Thread], Task]
) -> dict[Task, int | None]:
    counts: dict[Task, int] = defaultdict(int)
    inseparable: set[Task] = set()
    for threads, count in shares:
        tasks = set(map(task_of, threads))
        if len(tasks) == 1:
            counts[tasks.pop()] += count
        else:
            inseparable |= tasks
    return {**counts, **dict.fromkeys(inseparable)}


def _id(task: Task) -> int:
    return task.tid if isinstance(task, Thread) else task.pid if isinstance(task, Process) else 1


def _heading(task: Task, by: str) -> Row:
    if isinstance(task, Cgroup):
        return {"cgroup": task.path, "name": cgroup_name(task.path) if task.path else "[unknown]"}
    if isinstance(task, Thread):
        return {"pid": public_id(task.process.pid), "tid": public_id(task.tid), "name": task.name}
    if by == "cgroup":
        return {"cgroup": None, "name": task.name}
    return {"pid": public_id(task.pid), "name": task.name}
