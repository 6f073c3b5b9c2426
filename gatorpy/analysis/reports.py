"""`info` and `report`, as the JSON values that their `--json` prints."""

from __future__ import annotations

from dataclasses import asdict

from gatorpy.analysis.cpu_rows import CpuRows
from gatorpy.analysis.exit_counts import ExitCounts
from gatorpy.analysis.power_states import PowerStates
from gatorpy.analysis.profile import Profile, Row
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.schedule import Schedule
from gatorpy.analysis.task_rows import task_rows
from gatorpy.analysis.waits import Waits
from gatorpy.formats.roles import Role, Scope

BY_CODE = ("function", "binary")
BY_TASK = ("thread", "process")
BY_CPU = ("cpu", "cluster")


def make_info(reader: Reader) -> Row:
    events = dict.fromkeys(("switches", "idle", "frequency", "wakeups"), 0)
    for batch in reader.batches():
        for name in events:
            events[name] += len(getattr(batch, name))
        if reader.facts.scope is Scope.WORKLOAD:  # a thread that comes in has not left a CPU
            events["switches"] -= int((batch.switches.prev_tid < 0).sum())
    facts, trailer = reader.facts, reader.facts.trailer
    return {
        "format_version": facts.version,
        "complete": bool(trailer) and not reader.is_damaged,
        "engine": facts.engine,
        "scope": facts.scope.value,
        "duration_s": _duration_s(reader),
        "samples": reader.tally["samples"],
        "switches": events["switches"],
        "idle_events": events["idle"] if facts.has_role(Role.IDLE) else None,
        "frequency_events": events["frequency"] if facts.has_role(Role.FREQUENCY) else None,
        "wakeups": events["wakeups"] if facts.has_role(Role.WAKEUP) else None,
        "lost": reader.lost,
        "pauses": reader.tally["pauses"],
        "paused_s": reader.tally["paused_ns"] / 1e9,
        "recorder_cpu_s": trailer.recorder_cpu_s if trailer else None,
        "ended_by": trailer.reason if trailer else None,
        "sampling": facts.sampling,
        "counters": facts.counters,
        "workload": _workload(reader),
        "host": facts.host | {"pid_namespace": facts.pid_namespace},
        "cpus": [
            asdict(facts.cpus[cpu]) | {"idle_states": list(facts.cpus[cpu].idle_states)}
            for cpu in sorted(facts.cpus)
        ],
        "warnings": reader.warnings(),
    }


def make_report(reader: Reader, by: str, system: bool, children: bool) -> Row:
    profile = Profile(reader, workload_only=not system)
    schedule, exits = Schedule(reader), ExitCounts(reader)
    waits, power = Waits(reader), PowerStates(reader)
    for batch in reader.batches():
        profile.add(batch)
        if by not in BY_CODE:
            schedule.add(batch)
        if by in BY_TASK:
            exits.add(batch)
            waits.add(batch)
        elif by in BY_CPU:
            power.add(batch)
    schedule.finish()
    facts, warnings = reader.facts, reader.warnings()
    extra = {}
    if by in BY_CODE:
        has_chains = bool(facts.sampling and facts.sampling["call_chains"])
        rows = profile.code_rows(by == "function", children and has_chains)
        warnings += profile.name_warnings() + _why_no_samples(reader, profile)
    elif by in BY_TASK:
        rows = task_rows(reader, profile, schedule, exits, waits, by == "thread")
        warnings += _why_no_counts(reader, rows)
    else:
        power.finish()
        cpus = CpuRows(reader, profile, schedule, power)
        rows, extra = cpus.by_cpu() if by == "cpu" else cpus.by_cluster(), {"total": cpus.total()}
    if system and facts.scope is Scope.WORKLOAD:
        warnings.append("this capture holds only the workload, so --system shows no more.")
    return {
        "by": by,
        "scope": "workload" if profile.workload_only else facts.scope.value,
        "workload": _workload(reader),
        "duration_s": _duration_s(reader),
        "weight": facts.sampling["event"] if facts.sampling else None,
        "samples": profile.samples,
        "rows": rows,
        **extra,
        "warnings": warnings,
    }


def _why_no_samples(reader: Reader, profile: Profile) -> list[str]:
    if not reader.facts.sampling:
        return ["there are no samples, since this was recorded with -F 0. Try --by thread."]
    if profile.samples:
        return []
    others = " Others did: see --system." if reader.tally["samples"] else ""
    subject = "the workload" if profile.workload_only else "nothing"
    verb = "did not run" if profile.workload_only else "ran"
    return [f"there are no samples: {subject} {verb} long enough to be sampled.{others}"]


def _why_no_counts(reader: Reader, rows: list[Row]) -> list[str]:
    facts = reader.facts
    totalled = [name for name in facts.totals if name in facts.asked and facts.is_per_thread(name)]
    missing = [name for name in totalled if any(row["counts"][name] is None for row in rows)]
    if facts.scope is Scope.SYSTEM or not missing:
        return []
    return [
        f"some rows lack {', '.join(missing)}: a recording of the workload alone has a thread's own"
        " count only if the kernel reported it at the thread's exit. See --by cluster for the"
        " totals, or record the whole system for exact counts by thread."
    ]


def _duration_s(reader: Reader) -> float:
    return reader.windows.between(0, reader.end_ns) / 1e9


def _workload(reader: Reader) -> Row | None:
    workload, trailer = reader.facts.workload, reader.facts.trailer
    if not workload:
        return None
    return {
        "argv": workload.argv,
        "pid": workload.pids[0],
        "pids": workload.pids,
        "exit_code": trailer.exit_code if trailer else None,
        "exact_start": workload.exact_start,
    }
