"""Turns readings of the counters into rows: for each CPU, for each cluster, or for all."""

from __future__ import annotations

from dataclasses import replace

from gatorpy.events.estimates import Estimate, Place, Status, estimate
from gatorpy.events.event import Event
from gatorpy.linux.perf_event import ANY, Count
from gatorpy.record.counters import Counters, Reading
from gatorpy.record.options import Split, StatOptions


class Tally:
    def __init__(
        self, options: StatOptions, events: list[Event], ruled_out: dict[int, Status]
    ) -> None:
        self._options = options
        self._events = events
        self._ruled_out = ruled_out

    def rows(
        self, counters: Counters, now: Reading, before: Reading, was_on: bool
    ) -> list[Estimate]:
        """What was counted between two readings. `was_on` is whether counting was, at all."""
        cpus = counters.machine.cpus

        def cluster_of(cpu: int) -> int:
            return cpus[cpu].cluster if cpu in cpus else ANY

        rows = []
        for index, event in enumerate(self._events):
            earlier = before.get(index, {})
            cells = {c: n - earlier.get(c, Count()) for c, n in now.get(index, {}).items()}
            for place in self._places(counters, event):
                mine = {cpu: count for cpu, count in cells.items() if cpu in {ANY, *place.cpus}}
                lacking = {c for c in (ANY, *place.cpus) if (index, c) in counters.unsupported}
                if mine and was_on:
                    row = estimate(event, place, mine, cluster_of)
                    missed = lacking or (place.cpus & counters.machine.online) - set(mine)
                    partial = ANY not in mine and missed and not event.uncore
                    rows.append(replace(row, only_on=frozenset(mine) if partial else None))
                else:
                    status = Status.NOT_SUPPORTED if lacking and not mine else Status.NOT_COUNTED
                    rows.append(Estimate(event, place, self._ruled_out.get(index, status)))
        return rows

    def _places(self, counters: Counters, event: Event) -> list[Place]:
        machine, split = counters.machine, self._options.split
        cpus = self._options.target.cpus or frozenset(machine.cpus)
        if event.uncore:  # it belongs to no cluster, and each of its CPUs reads a different part
            cpus, split = event.uncore.cpus, Split.CPU if split is Split.CPU else Split.NONE
        if split is Split.CPU:
            return [Place(frozenset([cpu]), cpu) for cpu in sorted(cpus)]
        if split is Split.CLUSTER:
            clusters = machine.clusters.items()
            members = {number: cpus & {cpu.number for cpu in all_} for number, all_ in clusters}
            return [Place(some, cluster=number) for number, some in members.items() if some]
        return [Place(cpus)]
