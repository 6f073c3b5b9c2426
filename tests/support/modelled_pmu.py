"""A PMU with the kernel's rules, behind gatorpy's perf_event binding.

Usage: python -m tests.support.modelled_pmu MODEL[@CORE,...] GATORPY_ARGUMENTS...

The CPUs take the cores' names in turn.

Each hardware event is really a cpu-clock, so it counts one each nanosecond and takes real samples.
The model decides whether it opens, and whether it has a counter; only then is the clock enabled.
The rules are those of Linux 6.12: a group is checked against an empty PMU, pinned groups are placed
first, a pinned one that does not fit reads as empty, and the others rotate.
"""

import errno
import fcntl
import os
import sys
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from gatorpy.cli.main import main
from gatorpy.formats.kernel.perf_abi import EventType, Flag
from gatorpy.linux import machine
from gatorpy.linux.perf import perf_event
from gatorpy.linux.perf.pmus import Pmu

_HARDWARE = (EventType.HARDWARE, EventType.HW_CACHE, EventType.RAW)


@dataclass(frozen=True)
class Model:
    name: str
    counters: int
    has_cycle_counter: bool = True
    cycles_need_it: bool = False
    has_watchdog: bool = False
    has_ibs: bool = False
    needs_exclude_guest: bool = False
    interrupts: bool = True


MODELS = {
    "armv7": Model("armv7_cortex_a7", 4, cycles_need_it=True),
    "pmuv3": Model("armv8_pmuv3_0", 6),
    "watchdog": Model("armv8_pmuv3_0", 3, has_watchdog=True),
    "held": Model("armv8_pmuv3_0", 6, has_watchdog=True),
    "amd": Model("cpu", 6, has_cycle_counter=False, has_ibs=True),
    "apple": Model("apple_firestorm_pmu", 8, needs_exclude_guest=True),
    "silent": Model("armv8_pmuv3_0", 6, interrupts=False),
}


@dataclass(eq=False)
class Group:
    pid: int
    cpu: int
    is_pinned: bool
    is_enabled: bool
    needs: list = field(default_factory=list)  # "cycles", "general" or "ibs"
    share: float = 1.0  # of the time for which it has its counters
    has_failed: bool = False


class Kernel:
    def __init__(self, model):
        self.model, self.groups, self.members = model, {}, {}  # by descriptor
        self._open, self._read = perf_event._open, perf_event.PerfEvent._read
        self._close = perf_event.PerfEvent.close
        perf_event._open = self.open
        perf_event.fcntl = SimpleNamespace(**vars(fcntl) | {"ioctl": self.ioctl})
        perf_event.PerfEvent._read = lambda event: self.read(event)
        perf_event.PerfEvent.close = lambda event: self.close(event)
        real = machine.read_pmus
        ours = Pmu(model.name, 10, is_core=True)
        machine.read_pmus = lambda root="": (ours, *(p for p in real(root) if not p.is_core))

    def open(self, attr, pid, cpu, leader):
        need = self._need(attr)
        is_pinned, is_enabled = bool(attr.flags & Flag.PINNED), not attr.flags & Flag.DISABLED
        group = self.groups[leader.fd] if leader else Group(pid, cpu, is_pinned, is_enabled)
        needs = [*group.needs, need] if need else group.needs
        if (leader and is_pinned) or not fits(self.model, needs) or ("ibs" in needs and needs[1:]):
            raise _error(errno.EINVAL)
        if need:
            period = attr.period * self.model.interrupts
            flags = attr.flags if period else attr.flags & ~Flag.FREQ
            attr = replace(attr, type=EventType.SOFTWARE, config=0, precise=0)
            attr = replace(attr, period=period, flags=flags)
        fd = self._open(attr, pid, cpu, leader)
        group.needs = needs
        if leader:
            self.members[fd] = group, need
        else:
            self.groups[fd] = group
        self._schedule()
        return fd

    def close(self, event):
        group, need = self.members.pop(event.fd, (None, None))
        if need:
            group.needs.remove(need)
        self.groups.pop(event.fd, None)
        self._close(event)
        self._schedule()

    def ioctl(self, fd, request, argument):
        if fd in self.groups and request in (perf_event.IOC_ENABLE, perf_event.IOC_DISABLE):
            self.groups[fd].is_enabled = request == perf_event.IOC_ENABLE
            self.groups[fd].has_failed = False
            if self.groups[fd].needs:
                return self._schedule()
        return fcntl.ioctl(fd, request, argument)

    def read(self, event):
        group = self.groups.get(event.fd) or self.members[event.fd][0]
        values = self._read(event)
        if group.has_failed:
            return ()
        if group.share == 1 or group.is_pinned or len(values) != 3:
            return values
        count, enabled_ns, running_ns = values
        return int(count * group.share), enabled_ns, int(running_ns * group.share)

    def _need(self, attr):
        model = self.model
        if attr.type not in _HARDWARE:
            return None
        if model.needs_exclude_guest and not attr.flags & Flag.EXCLUDE_GUEST:
            raise _error(errno.EOPNOTSUPP)
        is_cycles = (attr.type, attr.config) == (EventType.HARDWARE, 0)
        if attr.precise and model.has_ibs:
            if not (is_cycles and attr.period and attr.precise < 3):
                raise _error(errno.EOPNOTSUPP)
            return "ibs"
        return "cycles" if is_cycles else "general"

    def _schedule(self):
        """On each CPU, for each task: the CPU's own groups come before the task's."""
        enabled = [g for g in self.groups.values() if g.is_enabled and g.needs and not g.has_failed]
        for cpu, pid in {(group.cpu, group.pid) for group in enabled}:
            rivals = [g for g in enabled if g.cpu in (cpu, -1) and g.pid in (pid, -1)]
            rivals.sort(key=lambda group: group.pid != -1)
            taken = ["cycles"] * self.model.has_watchdog
            for group in (group for group in rivals if group.is_pinned):
                group.has_failed |= not fits(self.model, taken + group.needs)
                taken += [] if group.has_failed else group.needs
            flexible = [group for group in rivals if not group.is_pinned]
            slices = dict.fromkeys(flexible, 0)
            for first in range(len(flexible)):
                held = taken
                for group in flexible[first:] + flexible[:first]:
                    if not fits(self.model, held := held + group.needs):
                        break
                    slices[group] += 1
            for group, count in slices.items():
                group.share = min(group.share, count / len(flexible))  # as they were all on
        for fd, group in self.groups.items():
            if group.needs:
                is_on = group.is_enabled and not group.has_failed
                fcntl.ioctl(fd, perf_event.IOC_ENABLE if is_on else perf_event.IOC_DISABLE, 0)


def fits(model, needs):
    cycles = needs.count("cycles")
    spilt = cycles - min(cycles, model.has_cycle_counter)
    has_room = needs.count("general") + spilt <= model.counters and needs.count("ibs") <= 1
    return has_room and not (spilt and model.cycles_need_it)


def rename_cores(cores):
    real = machine._clustered
    machine._clustered = lambda cpus: real(
        [replace(cpu, name=cores[cpu.number % len(cores)], revision="r0p3") for cpu in cpus]
    )


def _error(code):
    return OSError(code, os.strerror(code))


if __name__ == "__main__":
    model, _, cores = sys.argv[1].partition("@")
    Kernel(MODELS[model])
    if cores:
        rename_cores(cores.split(","))
    sys.exit(main(sys.argv[2:]))
