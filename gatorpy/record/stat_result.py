"""The results of `stat` as the JSON value that docs/stat.md describes."""

from __future__ import annotations

import statistics
from dataclasses import asdict
from datetime import datetime
from typing import Any

from gatorpy.events.derived import derive
from gatorpy.events.estimates import Estimate, mean_of_runs
from gatorpy.formats.roles import Scope
from gatorpy.record.options import Reason, StatOptions
from gatorpy.record.stat import Interval, Run, Stat

Value = dict[str, Any]


def interval_value(interval: Interval, stat: Stat) -> Value:
    return {
        "time_s": interval.time_s,
        "elapsed_s": interval.elapsed_s,
        "counts": _counts(interval.rows, interval.elapsed_s, stat.scope),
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
    signal = stat.interrupts.signal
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
        "energy": stat.metering and stat.metering.value([run.energy for run in runs]),
        "intervals": [interval_value(interval, stat) for interval in last.intervals],
        "rusage": {key: _mean([usage[key] for usage in usages]) for key in usages[0]}
        if target.rusage and usages
        else None,
    }


def _mean(values: list[Any]) -> float | None:
    return None if None in values else statistics.mean(values)


def _counts(rows: list[Estimate], elapsed_s: float, scope: Scope) -> list[Value]:
    derived = {id(figure.of): figure for figure in derive(rows, elapsed_s, scope is Scope.WORKLOAD)}
    return [
        {
            "event": row.event.text,
            "cpu": row.place.cpu,
            "cluster": row.place.cluster,
            "cpus": sorted(row.only_on or row.place.cpus),
            "partial": row.only_on is not None,
            "status": row.status.value,
            "value": row.value,
            "unit": row.event.unit or None,
            "running_pct": row.running_pct,
            "running_s": row.running_s,
            "stddev": row.stddev,
            "derived": {figure.name: figure.value} if (figure := derived.get(id(row))) else {},
        }
        for row in rows
    ]
