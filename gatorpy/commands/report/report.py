"""`report`, as the JSON value that its `--json` prints."""

from __future__ import annotations

from collections.abc import Callable

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.energy.ledger import Ledger
from gatorpy.analysis.energy.summary import energy_summary, energy_warnings, has_energy
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.profile.quality import Quality, why_no_samples
from gatorpy.analysis.profile.shares import Shares
from gatorpy.analysis.query import Query, Subject, Time
from gatorpy.commands.info.facts import duration_s, workload_row
from gatorpy.commands.report.analyses import Analyses
from gatorpy.commands.report.call_tree import CallTree, TreeQuery
from gatorpy.commands.report.code_rows import CodeRows
from gatorpy.commands.report.cpu_rows import CpuRows
from gatorpy.commands.report.findings import findings
from gatorpy.commands.report.overview import Overview
from gatorpy.commands.report.task_rows import task_rows, with_energy_apart
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.roles import CallGraph, Scope
from gatorpy.model.rows import Report, Row
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import UNSAMPLED


def make_report(reader: Reader, query: Query, view: TreeQuery | bool = False) -> Report:
    """`view` is a graph to give in place of the rows, or else whether to add an overview."""
    report = plan_report(driver := Driver(reader), query, view)
    for _ in driver.batches():
        pass
    return report()


def plan_report(driver: Driver, query: Query, view: TreeQuery | bool) -> Callable[[], Report]:
    """Adds a report's analyses to a driver. Call the result once that has run."""
    chosen: list[Analyses] = []
    driver.on_start.append(lambda: chosen.append(Analyses(driver, query, view is True)))
    return lambda: _report(driver.reader, query, view, chosen[0])


def _report(reader: Reader, query: Query, view: TreeQuery | bool, analyses: Analyses) -> Report:
    meta, by, filters = reader.meta, query.by, reader.selection.filters
    profile, warnings = analyses.profiles.chosen(), reader.warnings() + analyses.profiles.warnings()
    subject = query.subject
    found = _quality(reader, profile, query, warnings) if subject is Subject.CODE else {}
    ledger = _energy(reader, analyses.ledger, query, found, warnings)
    if ledger and query.by_energy:
        ledger.weigh(profile)
    shares = Shares(reader, profile, query, ledger.by_stack.joules if ledger else None)
    if isinstance(view, TreeQuery):
        rows, found["pruned"] = CallTree(reader, shares, query, ledger).rows(view)
        warnings += _why_no_callers(reader)
    elif subject is Subject.CODE:
        code = CodeRows(reader, profile, query, ledger, shares)
        rows = code.rows()
        found |= {} if query.time is Time.RUNNING else {"waits": code.waits()}
    elif subject is Subject.TASK:
        rows = task_rows(reader, profile, analyses, ledger, by)
        warnings += _why_no_counts(reader, rows) + analyses.waits.warnings()
        if by == "cgroup" and not any(reader.tasks.cgroups):
            warnings.append("this capture does not say which cgroup each process was in.")
        rows = with_energy_apart(reader, rows, ledger, query) if ledger else rows
        shares.add_to_tasks(rows)
    else:
        cpus = CpuRows(reader, profile, analyses, ledger)
        rows, found["total"] = cpus.by_cpu() if by == "cpu" else cpus.by_cluster(), cpus.total()
        shares.add_to_cpus(rows)
        if not profile.knows_cpus:
            warnings.append(
                "the samples don't say which CPU they are from. Give perf --sample-cpu."
            )
    if subject is not Subject.CODE:
        warnings += _filter_warnings(reader, analyses, rows)
    if "energy" in found and not ledger and not isinstance(view, TreeQuery):
        rows = [row | {"joules": None, "watts": None} for row in rows]
    if query.system and (meta.scope is Scope.WORKLOAD or meta.is_workload_only):
        warnings.append("this capture holds only the workload, so --system shows no more.")
    weight = profile.event if query.time is Time.RUNNING else query.time.value
    report: Report = {
        "by": view.name if isinstance(view, TreeQuery) else by,
        "scope": "workload" if profile.workload_only and not filters.by_task else meta.scope.value,
        "filters": filters.typed(),
        "workload": workload_row(reader),
        "capture": reader.recording_id,
        "start_ns": reader.counting.start_ns,
        "duration_s": duration_s(reader),
        "weight": "energy" if query.by_energy else profile.event and weight,
        "samples": profile.samples,
        "effective_samples": shares.effective_samples,
        "total_weight": profile.weight,
        "unsampled_pct": _unsampled_pct(reader, profile),
        "rows": rows,
        **found,
        "throttled": reader.throttling.summary(reader.end_ns),
        "conditions": meta.conditions,
        "warnings": warnings,
    }
    if view is True:
        overview = report["overview"] = Overview(reader, analyses, profile, shares).figures()
        overview["findings"] = findings(report, meta)
    return report


def _quality(reader: Reader, profile: Profile, query: Query, warnings: list[str]) -> Report:
    quality = Quality(reader, profile)
    has_stacks = query.children and reader.meta.stacks.call_graph is not CallGraph.NONE
    warnings += quality.name_warnings() + (quality.stack_warnings() if has_stacks else [])
    warnings += why_no_samples(reader, profile, query.time)
    if query.by == "line":
        warnings += quality.line_warnings()
    return {
        "unnamed": quality.unnamed(),
        "broken_stacks_pct": quality.broken_pct() if has_stacks else None,
    }


def _energy(
    reader: Reader, ledger: Ledger | None, query: Query, found: Report, warnings: list[str]
) -> Ledger | None:
    """Adds to `found` and `warnings`. Gives the ledger only if it has something to share."""
    cause = "this capture has no energy."
    if ledger:
        found["energy"] = energy_summary(reader, ledger)
        warnings += energy_warnings(reader, ledger, query)
        if has_energy(ledger):
            return ledger
        cause = warnings[-1]
    if query.by_energy or (query.idle_power_w and not ledger):
        raise CaptureError(cause, f"Record with {'another ' * bool(ledger)}--sensor.")
    return None


def _unsampled_pct(reader: Reader, profile: Profile) -> float | None:
    stacks = profile.stacks(len(reader.stacks))
    leaves = reader.stacks.places_of(reader.stacks.leaves_of(stacks.stack))
    return profile.share(float(stacks.weight[leaves.binary == UNSAMPLED].sum()))


def _why_no_callers(reader: Reader) -> list[str]:
    if not reader.meta.sampling or reader.meta.stacks.call_graph is not CallGraph.NONE:
        return []
    return ["this capture has no call stacks. Record without --call-graph none."]


def _filter_warnings(reader: Reader, analyses: Analyses, rows: list[Row]) -> list[str]:
    found = []
    if reader.selection.filters.by_code:
        found.append("--binary, --user and --kernel narrow only samples, not times or counts.")
    has_counts = any(count for row in rows for count in row["counts"].values())
    busy_ns = sum(totals.busy_ns for totals in analyses.times.cpus.values())
    if has_counts and analyses.times.shared_ns > 0.01 * busy_ns:
        found.append(
            f"counts are estimates: {analyses.times.shared_ns / busy_ns:.0%} of the time is in"
            " time slices that cross an edge of --time or --during, and are split by time."
        )
    return found


def _why_no_counts(reader: Reader, rows: list[Row]) -> list[str]:
    meta = reader.meta
    totalled = [name for name in meta.totals if name in meta.asked and meta.is_per_thread(name)]
    missing = [name for name in totalled if any(row["counts"][name] is None for row in rows)]
    if meta.scope is Scope.SYSTEM or not missing:
        return []
    return [
        f"some rows lack {', '.join(missing)}: a recording of the workload alone has a thread's own"
        " count only if the kernel reported it at the thread's exit. See --by cluster for the"
        " totals, or record the whole system for exact counts by thread."
    ]
