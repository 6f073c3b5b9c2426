"""The results of `stat` as the JSON value that docs/stat.md describes."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from gatorpy.events import generic
from gatorpy.events.estimates import Estimate, mean_of_runs
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.model.metrics import ACCESSES, formula_name
from gatorpy.record.options import Reason, StatOptions
from gatorpy.record.stat.metering import cgroup_fields
from gatorpy.record.stat.metrics import cluster_values, metric_values, summary
from gatorpy.record.stat.runs import Run, Stat, StatInterval

Value = dict[str, Any]
_CACHE = list(map(formula_name, generic.CACHE))
_MISSES = ACCESSES | dict(zip(_CACHE[1::2], _CACHE[::2], strict=True))
_CLOCKS = list(map(formula_name, generic.CLOCKS))


@frozen
class Derived:
    name: str  # ipc, ghz, cpus_used or miss_pct
    value: float
    of: Estimate  # the row that it stands beside


def derive(rows: Sequence[Estimate], elapsed_s: float, is_workload: bool) -> Iterator[Derived]:
    # Only counts of the same thing, on the same CPUs, may be divided.
    counts = {(_name(row), *_setting(row)): row.value for row in rows}
    clocks = {(r.place, r.event.cgroup): r.value for r in rows if _name(r) in _CLOCKS}
    for row in rows:
        name, alike = _name(row), _setting(row)
        # The clocks run on whatever is excluded, so only all of the cycles give a frequency.
        is_all = not (row.event.exclusions or row.only_on)
        if row.value is None:
            continue
        if name == "instructions" and (cycles := counts.get(("cycles", *alike))):
            yield Derived("ipc", row.value / cycles, row)
        elif name in _MISSES and (tries := counts.get((_MISSES[name], *alike))):
            yield Derived("miss_pct", 100 * row.value / tries, row)
        elif name in _CLOCKS and (is_workload or row.event.cgroup) and elapsed_s:
            yield Derived("cpus_used", row.value / 1e9 / elapsed_s, row)
        elif name == "cycles" and is_all and (time_ns := clocks.get((row.place, row.event.cgroup))):
            yield Derived("ghz", row.value / time_ns, row)


def _setting(row: Estimate) -> tuple[object, ...]:
    return row.event.exclusions, row.place, row.only_on, row.event.cgroup


def _name(row: Estimate) -> str:
    return formula_name(row.event.name)


def interval_value(interval: StatInterval, stat: Stat) -> Value:
    return {
        "time_s": interval.time_s,
        "elapsed_s": interval.elapsed_s,
        "counts": _counts(interval.rows, interval.elapsed_s, stat.scope),
        "metrics": metric_values(stat.metrics, interval.rows),
        "energy": stat.metering and stat.metering.value([interval.energy]),
    }


def stat_value(stat: Stat, options: StatOptions, runs: list[Run]) -> Value:
    last, target = runs[-1], options.target
    if len(runs) > 1 and last.reason is Reason.SIGNAL:
        runs = runs[:-1]  # part of a run would pull the mean down
    runs = [run for run in runs if run.elapsed_s] or runs  # as would one that ended before --delay
    codes = [run.exit.exit_code for run in (*runs, last) if run.exit]
    times_s = [run.elapsed_s for run in runs]
    elapsed_s = statistics.mean(times_s)
    rows = [mean_of_runs(same) for same in zip(*(run.rows for run in runs), strict=False)]
    usages = [asdict(run.exit.usage) for run in runs if run.exit]
    signal, clusters = stat.interrupts.signal, cluster_values(stat.machine)
    metrics = metric_values(stat.metrics, rows)
    return {
        "scope": stat.scope.value,
        "workload": {
            "argv": list(target.command.argv) if target.command else None,
            "pids": list(target.pids) or None,
            "exit_code": next(filter(None, reversed(codes)), 0) if codes else None,
        }
        if target.command or target.pids
        else None,
        "started": datetime.fromtimestamp(runs[0].started).astimezone().isoformat("T", "seconds"),
        "ended_by": Reason.SIGNAL.value if signal else last.reason.value,
        "signal": signal.name if signal else None,
        "runs": len(runs),
        "elapsed_s": elapsed_s,
        "elapsed_stddev_s": statistics.stdev(times_s) if len(runs) > 1 else None,
        "counts": _counts(rows, elapsed_s, stat.scope),
        "clusters": clusters,
        "metrics": metrics,
        "summary": summary(metrics, rows, clusters),
        "energy": stat.metering and stat.metering.value([run.energy for run in runs]),
        "intervals": [interval_value(interval, stat) for interval in last.intervals],
        "rusage": {key: _mean([usage[key] for usage in usages]) for key in usages[0]}
        if target.rusage and usages
        else None,
    }


def _mean(values: list[Any]) -> float | None:
    return None if None in values else statistics.mean(values)


def _counts(rows: list[Estimate], elapsed_s: float, scope: Scope) -> list[Value]:
    typed = [row for row in rows if row.event.cluster is None]
    derived = {id(one.of): one for one in derive(typed, elapsed_s, scope is Scope.WORKLOAD)}
    # Several groups can count one event for their metrics.
    once = {(r.event.text, r.event.cluster): r for r in rows if r.event.cluster is not None}
    return [
        {
            "event": row.event.text,
            **cgroup_fields(row.event.cgroup),
            "cpu": row.place.cpu,
            "cluster": row.place.cluster,
            "cpus": sorted(row.only_on or row.place.cpus),
            "for_metrics": row.event.cluster is not None,
            "partial": row.only_on is not None,
            "status": row.status.value,
            "value": row.value,
            "unit": row.event.unit or None,
            "running_pct": row.running_pct,
            "running_s": row.running_s,
            "stddev": row.stddev,
            "derived": {figure.name: figure.value} if (figure := derived.get(id(row))) else {},
        }
        for row in (*typed, *once.values())
    ]
