"""The report's rows by thread and by process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from gatorpy.analysis.energy.ledger import APART, Ledger, energy_fields
from gatorpy.analysis.folds import Folds
from gatorpy.analysis.profile import Profile, Row
from gatorpy.analysis.question import Question
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.spaces import IDLE_TIME
from gatorpy.analysis.table import Sums
from gatorpy.analysis.tasks import IDLE, Process, Thread, public_id
from gatorpy.formats.roles import Scope

Task = Thread | Process


def task_rows(
    reader: Reader,
    profile: Profile,
    folds: Folds,
    ledger: Ledger | None,
    by_thread: bool,
) -> list[Row]:
    schedule, exits, waits = folds.schedule, folds.exits, folds.waits
    ticks = folds.ticks if reader.facts.is_ptrace else None

    def task_of(thread: Thread) -> Task:
        return thread if by_thread else thread.process

    labels = reader.tasks.labels

    def by_task(sums: Sums) -> Counter[Task]:
        totals: Counter[Task] = Counter()
        for (thread, _), amount in zip(labels, sums.first(len(labels)).tolist(), strict=True):
            if amount and (thread.process.in_workload or not profile.workload_only):
                totals[task_of(thread)] += amount
        return totals

    samples, weights = by_task(profile.by_label.samples), by_task(profile.by_label.weight)
    times = ticks or schedule
    cpu_ns, switches, timed = map(by_task, (times.cpu_ns, times.switches, times.turns))
    knows_switches = ticks.knows_waits if ticks else reader.facts.sees_switches
    waited = [by_task(sums) for sums in (ticks or waits).totals()]
    joules, seconds = (
        (by_task(ledger.by_label.joules), by_task(ledger.by_label.seconds))
        if ledger
        else (Counter[Task](), Counter[Task]())
    )
    tasks = list({**samples, **joules, **cpu_ns, **switches, **(timed if ticks else {})})
    counts: dict[str, dict[Task, int | None]] = {}
    for name in filter(reader.facts.is_per_thread, reader.facts.counters):
        if reader.facts.scope is Scope.SYSTEM:
            counted = by_task(schedule.counts[name])
            counts[name] = {task: counted[task] for task in timed}
        else:
            counts[name] = _split(exits.shares(name), task_of)
        counts[name] |= dict.fromkeys(by_task(schedule.uncounted[name]))
    tasks.sort(key=lambda task: (_id(task) == IDLE, -weights[task], -cpu_ns[task], _id(task)))

    def waiting(task: Task) -> Row:
        values: list[float | None] = [None, None]
        if waited and task in timed and _id(task) > 0:
            values = [totals[task] / 1e9 for totals in waited]
        return dict(zip(("runnable_s", "blocked_s"), values, strict=True))

    return [
        _heading(task)
        | {
            "samples": samples[task] if reader.facts.sampling else None,
            "self_pct": profile.share(weights[task]),
            "cpu_s": cpu_ns[task] / 1e9 if task in timed else None,
            **waiting(task),
            "switches": switches[task] if knows_switches else None,
            "counts": {name: counts.get(name, {}).get(task) for name in reader.facts.asked},
            **(energy_fields(joules[task], seconds[task]) if ledger else {}),
        }
        for task in tasks
    ]


def with_energy_apart(
    reader: Reader, rows: list[Row], ledger: Ledger, question: Question
) -> list[Row]:
    """Adds the energy that is no thread's, each kind in a row of its own."""
    ids = ("pid", "tid") if question.by == "thread" else ("pid",)
    for stand_in in APART:
        joules, seconds = ledger.apart.of([stand_in])
        if not joules:
            continue
        row = next((row for row in rows if stand_in == IDLE_TIME and row["pid"] == IDLE), None)
        if not row:
            row = dict.fromkeys(ids) | {"name": reader.lookup.title(stand_in)}
            row |= dict.fromkeys(
                ("samples", "self_pct", "cpu_s", "runnable_s", "blocked_s", "switches")
            )
            row |= {"counts": dict.fromkeys(reader.facts.asked)}
            row |= {"samples": 0, "self_pct": 0.0} if reader.facts.sampling else {}
            rows = [*rows, row]
        row |= energy_fields(joules, seconds)
        row |= {"self_pct": round(100 * joules / ledger.total_j, 4)} if question.by_energy else {}
    return sorted(rows, key=lambda row: -row["joules"]) if question.by_energy else rows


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
    return task.tid if isinstance(task, Thread) else task.pid


def _heading(task: Task) -> Row:
    if isinstance(task, Process):
        return {"pid": public_id(task.pid), "name": task.name}
    return {"pid": public_id(task.process.pid), "tid": public_id(task.tid), "name": task.name}
