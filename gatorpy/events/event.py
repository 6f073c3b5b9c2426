"""An event as the user named it, resolved for one machine."""

from __future__ import annotations

from dataclasses import replace

from gatorpy.events import generic
from gatorpy.formats.kernel.perf_abi import Attr, EventType, Flag, Software
from gatorpy.formats.kernel.tracepoint import Tracepoint
from gatorpy.frozen import frozen
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf.pmus import Pmu

BEST_PRECISE = -1
USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV
KERNEL_ONLY = Flag.EXCLUDE_USER | Flag.EXCLUDE_HV
_GENERIC = (EventType.HARDWARE, EventType.HW_CACHE)
_FAULTS = [(EventType.SOFTWARE, one) for one in (Software.PAGE_FAULTS, Software.PAGE_FAULTS_MIN)]
# They can come a million times a second. A prime keeps step with few loops, and a tenth and a
# quarter of this one, for brief threads, are primes too.
_FAULT_PERIOD = 71


@frozen
class Event:
    text: str  # as typed: the key of its counts
    name: str  # without modifiers, in its usual spelling
    attrs: dict[str | None, Attr]  # by core's name or PMU's, or under None for any CPU
    is_hardware: bool = False  # takes one of a core's counters
    needs_kernel: bool = False
    precise: int = 0
    scale: float = 1.0
    unit: str = ""
    tracepoint: Tracepoint | None = None
    uncore: Pmu | None = None
    cluster: int | None = None  # if it is to be counted only there
    cgroup: str | None = None  # likewise, by its path
    is_unlisted: bool = False  # Arm lists it for the core, and the core says that it lacks it

    @property
    def exclusions(self) -> Flag:
        return next(iter(self.attrs.values())).flags

    @property
    def is_always_zero(self) -> bool:
        return self.name in generic.KERNEL_ONLY and bool(self.exclusions & Flag.EXCLUDE_KERNEL)

    @property
    def is_breakpoint(self) -> bool:
        return any(attr.type == EventType.BREAKPOINT for attr in self.attrs.values())

    @property
    def default_period(self) -> int:
        """Returns 0 for an event that is sampled at a rate."""
        attr = next(iter(self.attrs.values()))
        return _FAULT_PERIOD if (attr.type, attr.config) in _FAULTS else int(attr.needs_period)

    def differs_by_cpu(self, machine: Machine) -> bool:
        """Whether one event bound only to a task would miss some clusters, or be wrong there."""
        several_pmus = sum(pmu.is_core for pmu in machine.pmus) > 1
        attrs = {self.attr_on(machine, cpus[0].number) for cpus in machine.clusters.values()}
        return self.is_hardware and (several_pmus or len(attrs) > 1)

    def excluding(self, flags: Flag) -> Event:
        attrs = {pmu: replace(a, flags=a.flags | flags) for pmu, a in self.attrs.items()}
        return replace(self, attrs=attrs)

    def attr_on(self, machine: Machine, cpu: int) -> Attr | None:
        """What to open on `cpu`, or None if this event is not to be had there."""
        if self.uncore:
            return self.attrs[None] if cpu in self.uncore.cpus else None
        pmu = machine.core_pmu(cpu)
        if self.cluster not in (None, machine.cpus[cpu].cluster):
            return None
        keys = (pmu.name if pmu else None, machine.cpus[cpu].name, None)
        attr = next(filter(None, map(self.attrs.get, keys)), None)
        if not (attr and pmu and pmu.name.startswith("cpu_")):
            return attr
        # On ARM, an event bound to a CPU finds that CPU's PMU. Intel's hybrids must be told.
        if attr.type in _GENERIC:
            return replace(attr, config=attr.config | pmu.type << 32)
        return replace(attr, type=pmu.type) if attr.type == EventType.RAW else attr
