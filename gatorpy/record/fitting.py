"""Finds, before a recording starts, which of its hardware events can have a counter at once.

That an event opens proves nothing: the kernel checks a group against an empty PMU, and the NMI
watchdog or another program may hold some of it. So the events are run together, pinned, on one CPU
of each cluster. The sampler comes first, and a counted event that gets no counter is left out.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from gatorpy.events import generic
from gatorpy.events.event import Event
from gatorpy.events.plan import Recording, Sampling, sampler_attr
from gatorpy.formats.cpu_list import name_cpus
from gatorpy.formats.perf_abi import TIMES, Attr, EventType, Flag
from gatorpy.linux import own_process
from gatorpy.linux.perf_event import SELF
from gatorpy.record.notices import Notices
from gatorpy.record.opening import open_event
from gatorpy.record.probing import HELD, TOO_MANY, Prober

# ARMv7's driver gives `cycles` only its one cycle counter. This event takes a general one.
_ARMV7_CPU_CYCLES = 0x11


def fit_to_counters(recording: Recording, prober: Prober, notices: Notices) -> Recording:
    machine, sampling, counters = prober.machine, recording.sampling, list(recording.counters)
    sampled = [sampling.event] if sampling and sampling.event.is_hardware else []
    if not (sampled or any(event.is_hardware for event in counters)):
        return recording
    cpus, crowded_out = prober.one_cpu_per_cluster(), set[tuple[str, int]]()
    for cpu in cpus:
        cluster, placed = machine.cpus[cpu].cluster, sampled.copy()
        with own_process.running_on(cpu) as is_there, ExitStack() as held:
            if not is_there:
                continue
            if sampling and sampled and (attr := sampling.event.attr_on(machine, cpu)):
                _runs(sampler_attr(_plain(sampling), attr), cpu, held)
            for index, event in enumerate(counters):
                if found := _place(event, prober, cpu, held) if event.is_hardware else None:
                    counters[index] = found
                    placed.append(found)
                elif event.is_hardware and not prober.refusal(event, cpu):
                    crowded_out.add((event.text, cluster))
                    why = TOO_MANY if prober.is_too_large([*placed, event]) else HELD
                    members = name_cpus(one.number for one in machine.clusters[cluster])
                    where = f" on {members}" if len(cpus) > 1 else ""
                    notices.add("no_event", f"not counting {event.text}{where}: {why}.")
    clusters = {machine.cpus[cpu].cluster for cpu in cpus}
    kept = [e for e in counters if not all((e.text, one) in crowded_out for one in clusters)]
    return replace(recording, counters=tuple(kept), crowded_out=frozenset(crowded_out))


def _plain(sampling: Sampling) -> Sampling:
    return Sampling(sampling.event, sampling.rate_hz, sampling.period, precise=sampling.precise)


def _place(event: Event, prober: Prober, cpu: int, held: ExitStack) -> Event | None:
    """The event in a form that has got a counter."""
    attr, pmu = event.attr_on(prober.machine, cpu), prober.machine.core_pmu(cpu)
    if not attr:
        return None
    if _runs(attr, cpu, held):
        return event
    is_cycles = replace(attr, flags=Flag(0)) == generic.HARDWARE["cycles"]
    general = replace(attr, type=EventType.RAW, config=_ARMV7_CPU_CYCLES)
    if is_cycles and pmu and pmu.name.startswith("armv7") and _runs(general, cpu, held):
        return replace(event, attrs=event.attrs | {pmu.name: general})
    return None


def _runs(attr: Attr, cpu: int, held: ExitStack) -> bool:
    attr = replace(attr, flags=attr.flags & ~Flag.DISABLED | Flag.PINNED, read_format=TIMES)
    try:
        return held.enter_context(open_event(attr, SELF, cpu)).read_count().running_ns > 0
    except OSError:
        return False
