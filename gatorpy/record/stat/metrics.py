"""`stat -M`: each cluster's metrics, and the sentence that sums them up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gatorpy.events.estimates import Estimate, Status
from gatorpy.events.metric_groups import PlannedMetric
from gatorpy.linux.machine import Machine
from gatorpy.model.metrics import METRICS, format_value, formula_name
from gatorpy.text.cpu_list import name_cpus

Value = dict[str, Any]
NOTHING_RAN = "nothing ran there"
_STILL = "the events counted nothing"  # as those do that an emulator or a hypervisor lacks
_RECORD = "gatorpy record"
_VERDICTS = (  # for each way to tell: by metric, what its share is and what to look at next
    {
        "backend_bound": ("of slots stalled in the back end", "-M cache"),
        "frontend_bound": ("of slots stalled in the front end", "-M branch,cache"),
        "bad_speculation": ("of slots went to work that was thrown away", "-M branch"),
        "retiring": ("of slots did useful work, so only less work will help", _RECORD),
    },
    {
        "backend_stalled_cycles": ("of cycles stalled in the back end", "-M cache"),
        "frontend_stalled_cycles": ("of cycles stalled in the front end", "-M branch,cache"),
    },
)
_FEW_STALLS_PCT = 20


def metric_values(planned: Sequence[PlannedMetric], rows: Sequence[Estimate]) -> list[Value]:
    by_event = {id(row.event): row for row in rows}  # each group has events of its own
    return [_value(one, {n: by_event[id(e)] for n, e in one.events.items()}) for one in planned]


def _value(planned: PlannedMetric, rows: dict[str, Estimate]) -> Value:
    metric, formula, cause, value = planned.metric, planned.formula, planned.cause, None
    counts = {name: row.value or 0 for name, row in rows.items()}
    if formula and rows:
        if not any(row.running_s for row in rows.values()):
            was_due = any(row.running_pct == 0 for row in rows.values())
            cause = "the events never had counters" if was_due else NOTHING_RAN
        elif any(row.status is Status.NOT_SUPPORTED for row in rows.values()):
            cause = "this core was built without the events"
        elif not (counts[formula.base] and sum(counts.values()) > counts[formula.base]):
            cause = _STILL
        else:
            value = metric.value(formula, counts)
    return {
        "name": metric.name,
        "cluster": planned.cluster,
        "value": None if value is None else round(value, 6),
        "unit": metric.unit,
        "running_pct": None if value is None else min(r.running_pct or 0 for r in rows.values()),
        "cause": cause or (_STILL if value is None else None),
    }


def cluster_values(machine: Machine) -> list[Value]:
    return [
        {"cluster": cluster, "name": cpus[0].name, "cpus": [cpu.number for cpu in cpus]}
        for cluster, cpus in machine.clusters.items()
    ]


def summary(metrics: list[Value], rows: Sequence[Estimate], clusters: list[Value]) -> str | None:
    """Is about the cluster that ran the most cycles."""
    work = {
        row.event.cluster: row.value or 0
        for name in ("instructions", "cycles")
        for row in rows
        if formula_name(row.event.name) == name and row.value
    }
    known = [one for one in metrics if one["value"] is not None]
    if not known:
        return None
    cluster = max((one["cluster"] for one in known), key=lambda number: work.get(number, 0))
    values = {one["name"]: one["value"] for one in known if one["cluster"] == cluster}
    where = f"On {_cores(cluster, clusters)}"
    for verdicts in _VERDICTS:
        if told := [name for name in verdicts if name in values]:
            name = max(told, key=values.__getitem__)
            what, then = verdicts[name]
            if values[name] < _FEW_STALLS_PCT and len(told) == len(verdicts):
                return f"{where}, only {values[name]:.0f}% {what}. Next: {_RECORD}"
            return f"{where}, {values[name]:.0f}% {what}. Next: {then}"
    groups = list(dict.fromkeys(filter(None, (METRICS[one["name"]].group for one in metrics))))
    rates = [name for name in values if name.endswith("_mpki")]
    if rates:
        said = f"{format_value(rates[0], values[rates[0]])} {METRICS[rates[0]].about}"
        then = f"{_RECORD} -M {METRICS[rates[0]].group}"
        return f"{where}, there were {said} per thousand instructions. Next: {then}"
    if "topdown" in groups:
        return f"{where}, no event tells why cycles stalled. Next: -M cache,branch"
    return None


def _cores(number: int, clusters: list[Value]) -> str:
    [cluster] = [one for one in clusters if one["cluster"] == number]
    name = cluster["name"] or ""
    is_alone = sum(one["name"] == name for one in clusters) == 1
    if is_alone and name.startswith(("Cortex-", "Neoverse ")):
        return f"the {name.removeprefix('Cortex-')} cores"
    return name_cpus(cluster["cpus"])
