"""Turns raw counts into the rows of `stat`. Multiplexed ones are scaled, and none is a false 0."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum

from gatorpy.events.event import Event
from gatorpy.frozen import frozen
from gatorpy.linux.perf.perf_event import Count


class Status(Enum):
    COUNTED = "counted"
    NOT_COUNTED = "not counted"
    NOT_SUPPORTED = "not supported"


@frozen
class Place:
    """What one row covers: a CPU, a cluster, or with neither, everything."""

    cpus: frozenset[int]
    cpu: int | None = None
    cluster: int | None = None


@frozen
class Estimate:
    event: Event
    place: Place
    status: Status
    value: float | None = None  # in the event's unit
    running_pct: float | None = None
    only_on: frozenset[int] | None = None  # where only some of the place's CPUs have the event
    stddev: float | None = None
    running_s: float | None = None


def estimate(
    event: Event, place: Place, cells: dict[int, Count], cluster_of: Callable[[int], int]
) -> Estimate:
    """`cells` has the counts of the place's CPUs. Clusters are scaled apart, since they differ both
    in speed and in how many counters they have."""
    whole = sum(cells.values(), Count())
    if whole.enabled_ns and not whole.running_ns:
        return Estimate(event, place, Status.NOT_COUNTED, running_pct=0.0)
    clusters: dict[int, Count] = defaultdict(Count)
    for cpu, count in cells.items():
        clusters[cluster_of(cpu)] += count
    value = 0
    for count in clusters.values():
        rate = count if count.running_ns else whole  # a cluster where it never had a counter
        if count.enabled_ns > count.running_ns:
            value += round(rate.value * count.enabled_ns / rate.running_ns)
        else:
            value += count.value
    share = min(1.0, whole.running_ns / whole.enabled_ns) if whole.enabled_ns else 1.0
    scaled = value if event.scale == 1 else value * event.scale
    running_pct, running_s = round(100 * share, 2), whole.running_ns / 1e9
    return Estimate(event, place, Status.COUNTED, scaled, running_pct, running_s=running_s)


def sum_of_intervals(total: Estimate, parts: Sequence[Estimate]) -> Estimate:
    """Returns the sum of the intervals if none is missing. It is the better estimate, since each is
    scaled on its own."""
    values = [part.value for part in parts if part.running_pct is not None]
    if total.value is None or None in values:
        return total
    return replace(total, value=sum(value or 0 for value in values))


def mean_of_runs(runs: Sequence[Estimate]) -> Estimate:
    values = [run.value for run in runs if run.value is not None]
    if len(values) < len(runs) or len(runs) == 1:
        return next((run for run in runs if run.value is None), runs[0])
    return replace(
        runs[0],
        value=statistics.mean(values),
        stddev=statistics.stdev(values),
        running_pct=round(statistics.mean(run.running_pct or 0 for run in runs), 2),
    )
