"""The events that open on this machine, each tried on each cluster, its metrics and sensors."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from gatorpy.errors import UsageError
from gatorpy.events import generic
from gatorpy.events.event import USER_ONLY, Event
from gatorpy.events.metric_groups import find_events
from gatorpy.events.names import EventNames, tabled_events
from gatorpy.formats.kernel.arm_events import core_events
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf.rights import probe_rights, tracefs_refusal
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.model.metrics import METRICS, formula_name
from gatorpy.record.doctor.checks import survey_sensors
from gatorpy.record.perf.probing import Prober

# fmt: off
_ABOUT = {  # the events that metrics use, by their names in formulas
    "cycles": "clock cycles of the core", "instructions": "instructions completed",
    "op_spec": "operations issued, right or wrong", "op_retired": "operations completed",
    "stall_slot": "issue slots left empty",
    "stall_slot_frontend": "slots empty for want of an instruction",
    "stall_slot_backend": "slots empty because the back end was full",
    "stall_frontend": "cycles with no instruction to issue",
    "stall_backend": "cycles in which the back end took nothing",
    "stall_frontend_flush": "cycles refilling the front end after a flush",
    "stall_frontend_membound": "front-end stalls for memory",
    "stall_backend_membound": "back-end stalls for memory",
    "stall_frontend_cache": "cycles waiting for an instruction cache miss",
    "stall_frontend_tlb": "cycles waiting for an instruction TLB miss",
    "stall_frontend_pderr": "cycles redoing a wrong pre-decode",
    "stall_frontend_other": "other cycles with no instruction, as after a misprediction",
    "stall_backend_ld": "cycles waiting for a load", "stall_backend_st": "cycles held by a store",
    "stall_backend_ilock": "cycles waiting for an earlier result",
    "stall_backend_ilock_agu": "cycles waiting for an address's operand",
    "stall_backend_ilock_fpu": "cycles waiting for a floating-point or SIMD result",
    "stall_backend_ilock_other": "cycles waiting for any other result",
    "br_pred": "branches predicted, also on wrong paths", "br_retired": "branches completed",
    "br_mis_pred": "branches mispredicted, also on wrong paths",
    "br_mis_pred_retired": "completed branches that were mispredicted",
    "ll_cache_rd": "reads of the last-level cache", "ll_cache_miss_rd": "last-level read misses",
    "dtlb_walk": "page walks for data", "itlb_walk": "page walks for instructions",
}
_STORES = {
    "l1d_cache": "L1 data cache", "l1i_cache": "L1 instruction cache", "l2d_cache": "L2 cache",
    "l3d_cache": "L3 cache", "l1d_tlb": "L1 data TLB", "l1i_tlb": "L1 instruction TLB",
    "l2d_tlb": "L2 TLB",
}
# fmt: on
_ABOUT |= {name: f"accesses to the {words}" for name, words in _STORES.items()}
_ABOUT |= {f"{name}_refill": f"misses of the {words}" for name, words in _STORES.items()}


class _NoTracepoints:
    names: ClassVar[list[str]] = []

    def get(self, name: str) -> None:
        return None


class Listing:
    """Lists what fits a pattern. On a machine that is only described, nothing can be tried."""

    def __init__(self, machine: Machine, pattern: str, is_here: bool) -> None:
        self._machine, self._pattern, self._prober = machine, pattern, Prober(machine)
        self._rights = probe_rights(min(machine.online)) if is_here else None
        self._names = EventNames(machine, _NoTracepoints())

    def events(self) -> tuple[list[dict[str, Any]], list[str]]:
        """Returns the events, and what could not be examined."""
        if not (rights := self._rights):
            return list(self._events([])), []
        with Tracefs() as tracefs:
            hidden = {
                "nothing opens": rights.own_tasks,
                "events of the kernel don't open": None if rights.own_tasks else rights.kernel,
                "tracepoints are not listed": tracefs_refusal(tracefs),
            }
            events = list(self._events([] if rights.kernel else tracefs.names))
        return events, [f"{what}: {why.cause}. {why.fix}" for what, why in hidden.items() if why]

    def metrics(self) -> list[dict[str, Any]]:
        """Has a row for each cluster's metric, with the cause if the cluster can't give it."""
        asked = [
            m for m in METRICS.values() if _fits(self._pattern, m.name, "metrics", m.group or "")
        ]
        if self._rights and asked:
            found = list(self._prober.metric_events(asked, self._names, self._limited).values())
        else:
            firsts = (cpus[0] for cpus in self._machine.clusters.values())
            found = [find_events(asked, cpu, self._names, lambda event: event) for cpu in firsts]
        return [
            {
                "name": one.metric.name,
                "group": one.metric.group,
                "cluster": one.cluster,
                "unit": one.metric.unit,
                "description": one.metric.about,
                "formula": one.formula and one.formula.text,
                "cause": one.cause,
            }
            for some in found
            for one in some
        ]

    def _limited(self, event: Event) -> Event:
        is_limited = self._rights and self._rights.kernel and not event.needs_kernel
        return event.excluding(USER_ONLY) if is_limited else event

    def _events(self, tracepoints: list[str]) -> Iterator[dict[str, Any]]:
        machine, prober = self._machine, self._prober
        cpus = [cpus[0].number for cpus in machine.clusters.values()]
        cpus = prober.one_cpu_per_cluster() if self._rights else cpus
        for name, kind, pmu in _candidates(machine, tracepoints):
            if not _fits(self._pattern, name, kind, pmu):
                continue
            row: dict[str, Any] = {"name": name, "kind": kind, "unit": None, "clusters": None}
            row["description"] = _ABOUT.get(formula_name(name))
            if kind == "tracepoint":  # closing each would take tens of milliseconds
                yield row
                continue
            try:
                event = self._limited(self._names.one(name))
            except UsageError:  # it needs a term that only the user can give
                continue
            found = [min(event.uncore.cpus)] if event.uncore else cpus
            if self._rights:
                found = [cpu for cpu in found if not prober.refusal(event, cpu)]
            else:
                found = [cpu for cpu in found if event.attr_on(machine, cpu) and kind != "cache"]
            if found:
                clusters = None if event.uncore else [machine.cpus[cpu].cluster for cpu in found]
                yield row | {"unit": event.unit or None, "clusters": clusters}


def list_sensors(pattern: str) -> list[dict[str, Any]]:
    sensors = survey_sensors(machine_root())
    return [row for row in sensors if _fits(pattern, row["name"], "sensors", "power", "energy")]


def _fits(pattern: str, *texts: str) -> bool:
    wanted = pattern.strip().lower()
    wanted = wanted if set(wanted) & set("*?[") else f"*{wanted}*"
    return any(fnmatchcase(text.lower(), wanted) for text in texts)


def _candidates(machine: Machine, tracepoints: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yields each event's name, its kind, and the PMUs that it comes from."""
    kinds = {"hardware": generic.HARDWARE, "cache": generic.CACHE, "software": generic.SOFTWARE}
    for kind, names in kinds.items():
        yield from ((name, kind, "") for name in names)
    cores = [pmu for pmu in machine.pmus if pmu.is_core]
    for name in sorted(
        {name for pmu in cores for name in pmu.events}.union(tabled_events(machine))
    ):
        if name not in generic.ALL and name.replace("_", "-") not in generic.ALL:
            tabled = {
                cpu.pmu or "" for cpu in machine.cpus.values() if name in core_events(cpu.name)
            }
            yield name, "core", " ".join(tabled.union(p.name for p in cores if name in p.events))
    for pmu in machine.pmus:
        if not pmu.is_core:
            yield from ((f"{pmu.name}/{name}/", "pmu", pmu.name) for name in pmu.events)
    yield from ((name, "tracepoint", "") for name in tracepoints)
