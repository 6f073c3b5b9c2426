"""The events that open on this machine, each tried on each cluster, and its sensors."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from gatorpy.errors import UsageError
from gatorpy.events import generic
from gatorpy.events.event import USER_ONLY
from gatorpy.events.names import EventNames
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf.rights import probe_rights, tracefs_refusal
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.record.doctor.checks import survey_sensors
from gatorpy.record.perf.probing import Prober


def list_events(machine: Machine, pattern: str) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns the events whose name or kind fits `pattern`, and what could not be examined."""
    rights, prober = probe_rights(min(machine.online)), Prober(machine)
    cpus = prober.one_cpu_per_cluster()
    events: list[dict[str, Any]] = []
    with Tracefs() as tracefs:
        names = EventNames(machine, tracefs)
        for name, kind, pmu in _candidates(machine, tracefs.names):
            if not _fits(pattern, name, kind, pmu):
                continue
            row: dict[str, Any] = {"name": name, "kind": kind, "unit": None, "clusters": None}
            if kind == "tracepoint":  # closing each would take tens of milliseconds
                events += [row] * (not rights.kernel)
                continue
            try:
                event = names.one(name)
            except UsageError:  # it needs a term that only the user can give
                continue
            if rights.kernel and not event.needs_kernel:
                event = event.excluding(USER_ONLY)
            tried = [min(event.uncore.cpus)] if event.uncore else cpus
            opens_on = [cpu for cpu in tried if not prober.refusal(event, cpu)]
            if opens_on:
                clusters = None if event.uncore else [machine.cpus[cpu].cluster for cpu in opens_on]
                events.append(row | {"unit": event.unit or None, "clusters": clusters})
        hidden = {
            "nothing opens": rights.own_tasks,
            "events of the kernel don't open": None if rights.own_tasks else rights.kernel,
            "tracepoints are not listed": tracefs_refusal(tracefs),
        }
    return events, [f"{what}: {why.cause}. {why.fix}" for what, why in hidden.items() if why]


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
    for name in sorted({name for pmu in cores for name in pmu.events}):
        if name not in generic.ALL and name.replace("_", "-") not in generic.ALL:
            yield name, "core", " ".join(pmu.name for pmu in cores if name in pmu.events)
    for pmu in machine.pmus:
        if not pmu.is_core:
            yield from ((f"{pmu.name}/{name}/", "pmu", pmu.name) for name in pmu.events)
    yield from ((name, "tracepoint", "") for name in tracepoints)
