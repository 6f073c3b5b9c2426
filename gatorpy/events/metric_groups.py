"""Chooses each metric's events on a core, and packs them into groups that fit its counters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field, replace

from gatorpy.events.event import Event
from gatorpy.events.names import EventNames
from gatorpy.frozen import frozen
from gatorpy.linux.machine import Cpu
from gatorpy.model.metrics import Formula, Metric, design_of

NO_EVENTS = "this core lacks the events"
NO_ROOM = "the events don't fit in the free counters"
Group = dict[str, Event]  # by name in formulas


@frozen
class PlannedMetric:
    metric: Metric
    cluster: int
    formula: Formula | None = None
    events: Group = field(default_factory=dict)
    cause: str | None = None  # of its not being counted


def find_events(
    metrics: Iterable[Metric], cpu: Cpu, names: EventNames, usable: Callable[[Event], Event | None]
) -> list[PlannedMetric]:
    """`usable` gives an event as it may be opened on that CPU, if it may."""
    metrics, spellings, events = list(metrics), names.of_core(cpu), {}
    for name in {name for one in metrics for formula in one.formulas for name in formula.events}:
        if name in spellings and (event := usable(names.one(spellings[name]))):
            events[name] = replace(event, cluster=cpu.cluster)
    planned = []
    for metric in metrics:
        if formula := metric.formula(design_of(cpu.name, cpu.revision), events):
            own = {name: events[name] for name in formula.events}
            planned.append(PlannedMetric(metric, cpu.cluster, formula, own))
        else:
            planned.append(PlannedMetric(metric, cpu.cluster, cause=NO_EVENTS))
    return planned


def pack(
    planned: list[PlannedMetric], fits: Callable[[list[Event]], bool]
) -> tuple[list[Group], list[PlannedMetric]]:
    """Keeps each formula's events in one group, since groups are multiplexed. Returns
    the groups, and the metrics with the events of their own group."""
    groups: list[Group] = []
    placed = {one.metric.name: one for one in planned}
    for one in sorted((one for one in planned if one.events), key=lambda one: -len(one.events)):
        nearest = sorted(groups, key=lambda group: len(one.events.keys() - group.keys()))
        for group in (*nearest, {}):
            new = {name: replace(event) for name, event in one.events.items() if name not in group}
            if not new or fits([*group.values(), *new.values()]):
                groups += [] if group else [group]
                group |= new
                events = {name: group[name] for name in one.events}
                placed[one.metric.name] = replace(one, events=events)
                break
        else:
            placed[one.metric.name] = replace(one, events={}, cause=NO_ROOM)
    return groups, list(placed.values())
