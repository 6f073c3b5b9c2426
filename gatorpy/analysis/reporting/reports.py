"""`info` and `report`, as the JSON values that their `--json` prints."""

from __future__ import annotations

from dataclasses import asdict

from gatorpy.analysis.code.spaces import UNSAMPLED
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.energy.summary import energy_summary, energy_warnings, has_energy
from gatorpy.analysis.profile import Profile, Row
from gatorpy.analysis.question import BY_CODE, BY_TASK, Question, Time
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.reporting.call_tree import CallTree, Graph
from gatorpy.analysis.reporting.code_rows import CodeRows
from gatorpy.analysis.reporting.cpu_rows import CpuRows
from gatorpy.analysis.reporting.findings import findings
from gatorpy.analysis.reporting.folds import Folds
from gatorpy.analysis.reporting.overview import Overview
from gatorpy.analysis.reporting.phases import Phases
from gatorpy.analysis.reporting.quality import Quality, why_no_samples
from gatorpy.analysis.reporting.shares import Shares
from gatorpy.analysis.reporting.task_rows import task_rows, with_energy_apart
from gatorpy.errors import CaptureError
from gatorpy.formats.roles import CallGraph, Role, Scope


def make_info(reader: Reader) -> Row:
    events = dict.fromkeys(("switches", "idle", "frequency", "wakeups"), 0)
    phases, holds_stack_bytes = Phases(reader), False
    for batch in reader.batches():
        phases.add(batch)
        holds_stack_bytes = holds_stack_bytes or batch.block.holds_stack_bytes()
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
        "samples_by_event": dict(reader.samples_by_event),
        "switches": events["switches"] if facts.sees_switches else None,
        "idle_events": events["idle"] if facts.has_role(Role.IDLE) else None,
        "frequency_events": events["frequency"] if facts.has_role(Role.FREQUENCY) else None,
        "wakeups": events["wakeups"] if facts.has_role(Role.WAKEUP) else None,
        "lost": reader.lost,
        "pauses": reader.tally["pauses"],
        "paused_s": reader.tally["paused_ns"] / 1e9,
        "recorder_cpu_s": trailer.recorder_cpu_s if trailer else None,
        "ended_by": trailer.reason if trailer else None,
        "sampling": facts.sampling,
        "pace": facts.pace,
        "off_cpu": facts.off_cpu,
        "irq": facts.has_role(Role.INTERRUPT),
        "packed": facts.is_packed,
        "holds_stack_bytes": holds_stack_bytes,
        "sensors": [
            {
                key: getattr(sensor, key)
                for key in ("name", "quantity", "unit", "rate_hz", "is_total")
            }
            for sensor in facts.sensors.all.values()
        ],
        "energy_model": bool(facts.sensors.model),
        "throttled": reader.throttling.summary(reader.end_ns),
        "counters": facts.counters,
        "marks": phases.rows(),
        "workload": _workload(reader),
        "host": facts.host | {"pid_namespace": facts.pid_namespace},
        "cpus": [
            asdict(facts.cpus[cpu]) | {"idle_states": list(facts.cpus[cpu].idle_states)}
            for cpu in sorted(facts.cpus)
        ],
        "notes": facts.notes,
        "warnings": reader.warnings(),
    }


def make_report(reader: Reader, question: Question, view: Graph | bool = False) -> Row:
    """`view` is a graph to give in place of the rows, or else whether to add an overview."""
    facts, by, filters = reader.facts, question.by, reader.selection.filters
    folds = Folds(reader, question, for_overview=view is True)
    profile, warnings = folds.profiles.chosen(), reader.warnings() + folds.profiles.warnings()
    found = _quality(reader, profile, question, warnings) if by in BY_CODE else {}
    ledger = _energy(reader, folds.ledger, question, found, warnings)
    if ledger and question.by_energy:
        ledger.weigh(profile)
    shares = Shares(reader, profile, question, ledger)
    if isinstance(view, Graph):
        rows, found["pruned"] = CallTree(reader, shares, question, ledger).rows(view)
        warnings += _why_no_callers(reader)
    elif by in BY_CODE:
        code = CodeRows(reader, profile, question, ledger, shares)
        rows = code.rows()
        found |= {} if question.time is Time.RUNNING else {"waits": code.waits()}
    elif by in BY_TASK:
        rows = task_rows(reader, profile, folds, ledger, by == "thread")
        warnings += _why_no_counts(reader, rows) + folds.waits.warnings()
        rows = with_energy_apart(reader, rows, ledger, question) if ledger else rows
        shares.add_to_tasks(rows)
    else:
        cpus = CpuRows(reader, profile, folds, ledger)
        rows, found["total"] = cpus.by_cpu() if by == "cpu" else cpus.by_cluster(), cpus.total()
        shares.add_to_cpus(rows)
        if not profile.knows_cpus:
            warnings.append(
                "the samples don't say which CPU they are from. Give perf --sample-cpu."
            )
    if by not in BY_CODE:
        warnings += _filter_warnings(reader, folds, rows)
    if "energy" in found and not ledger and not isinstance(view, Graph):
        rows = [row | {"joules": None, "watts": None} for row in rows]
    if question.system and (facts.scope is Scope.WORKLOAD or facts.is_workload_only):
        warnings.append("this capture holds only the workload, so --system shows no more.")
    weight = profile.event if question.time is Time.RUNNING else question.time.value
    report = {
        "by": view.name if isinstance(view, Graph) else by,
        "scope": "workload" if profile.workload_only and not filters.by_task else facts.scope.value,
        "filters": filters.typed(),
        "workload": _workload(reader),
        "start_ns": reader.counting.start_ns,
        "duration_s": _duration_s(reader),
        "weight": "energy" if question.by_energy else profile.event and weight,
        "samples": profile.samples,
        "effective_samples": shares.effective_samples,
        "unsampled_pct": _unsampled_pct(reader, profile),
        "rows": rows,
        **found,
        "throttled": reader.throttling.summary(reader.end_ns),
        "conditions": facts.conditions,
        "warnings": warnings,
    }
    if view is True:
        overview = report["overview"] = Overview(reader, folds, profile, shares).figures()
        overview["findings"] = findings(report, facts)
    return report


def _quality(reader: Reader, profile: Profile, question: Question, warnings: list[str]) -> Row:
    quality = Quality(reader, profile)
    has_stacks = question.children and reader.facts.stacks.call_graph is not CallGraph.NONE
    warnings += quality.name_warnings() + (quality.stack_warnings() if has_stacks else [])
    warnings += why_no_samples(reader, profile, question.time)
    if question.by == "line":
        warnings += quality.line_warnings()
    return {
        "unnamed": quality.unnamed(),
        "broken_stacks_pct": quality.broken_pct() if has_stacks else None,
    }


def _energy(
    reader: Reader, ledger: Ledger | None, question: Question, found: Row, warnings: list[str]
) -> Ledger | None:
    """Adds to `found` and `warnings`. Gives the ledger only if it has something to share."""
    cause = "this capture has no energy."
    if ledger:
        found["energy"] = energy_summary(reader, ledger)
        warnings += energy_warnings(reader, ledger, question)
        if has_energy(ledger):
            return ledger
        cause = warnings[-1]
    if question.by_energy or (question.idle_power_w and not ledger):
        raise CaptureError(cause, f"Record with {'another ' * bool(ledger)}--sensor.")
    return None


def _unsampled_pct(reader: Reader, profile: Profile) -> float | None:
    stacks = profile.stacks(len(reader.stacks))
    leaves = reader.stacks.places_of(reader.stacks.leaves_of(stacks.stack))
    return profile.share(float(stacks.weight[leaves.binary == UNSAMPLED].sum()))


def _why_no_callers(reader: Reader) -> list[str]:
    if not reader.facts.sampling or reader.facts.stacks.call_graph is not CallGraph.NONE:
        return []
    return ["this capture has no call stacks. Record without --call-graph none."]


def _filter_warnings(reader: Reader, folds: Folds, rows: list[Row]) -> list[str]:
    found = []
    if reader.selection.filters.by_code:
        found.append("--binary, --user and --kernel narrow only samples, not times or counts.")
    has_counts = any(count for row in rows for count in row["counts"].values())
    busy_ns = sum(totals.busy_ns for totals in folds.schedule.cpus.values())
    if has_counts and folds.schedule.shared_ns > 0.01 * busy_ns:
        found.append(
            f"counts are estimates: {folds.schedule.shared_ns / busy_ns:.0%} of the time is in"
            " turns that cross an edge of --time or --during, whose counts are shared by time."
        )
    return found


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


def _duration_s(reader: Reader) -> float | None:
    if "no_times" in reader.facts.notice_codes:
        return None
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
