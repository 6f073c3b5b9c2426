"""What a recording opens on each CPU."""

from __future__ import annotations

from dataclasses import field, replace

from gatorpy.events import generic
from gatorpy.events.event import USER_ONLY, Event
from gatorpy.formats.kernel.perf_abi import (
    COMMON_FIELDS,
    DUMMY,
    NO_FIELDS,
    TIMES,
    Attr,
    EventType,
    Flag,
    ReadFormat,
    Sample,
)
from gatorpy.formats.kernel.tracepoint import IN_INTERRUPT, Tracepoint
from gatorpy.formats.stream.roles import SCHEDULER_TRACEPOINTS, WAKING, CallGraph, Role, Scope
from gatorpy.frozen import frozen
from gatorpy.linux.machine import Machine

# These fire on other CPUs than the one that they are about, so -C can't limit them.
_EVERYWHERE = (Role.WAKEUP, Role.FREQUENCY, Role.DEVICE_LOAD)
_ASLEEP = "prev_state & 255"  # a higher bit marks preemption
_IN_INTERRUPT = f"common_flags & {IN_INTERRUPT}"
_MAY_BE_A_TASK = "common_pid != 0 && !(common_flags & 8)"  # not idle, and in no hard interrupt
# The recorder's threads pass the GIL to and fro. A stack for each pass would flood a ring.
_NOT_OURS = '!({}comm ~ "gatorpy-*")'
_IN_A_RING = Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID
LEAF_BYTES = 256  # of the stack: enough for the return address of nearly any frameless function
_MOST_HARDWARE_HZ, _MOST_SOFTWARE_HZ = 3e9, 1e6  # how often an event can happen, roughly
_EVENT_RATE_HZ = 499  # of a counted event's own samples, beside a sampler that has a period
_SIDEBAND = Flag.MMAP | Flag.MMAP2 | Flag.COMM | Flag.COMM_EXEC | Flag.TASK


@frozen
class Sampling:
    event: Event
    rate_hz: int = 0  # or else every `period` events
    period: int = 0
    call_graph: CallGraph = CallGraph.AUTO
    registers: int = 0
    data_address: bool = False
    user_registers: int = 0  # for the reader to unwind by
    stack_sizes: tuple[int, ...] = ()  # of the copy of the user's stack; an event for each
    precise: int = 0  # the level to ask the kernel for
    most_rate_hz: int = 0  # to which it may be raised for brief threads
    fast: tuple[int, int] | None = None  # by what factor, and the size of its copies
    members: tuple[Event, ...] = ()  # whose counts each sample reads
    samples_each: bool = False  # each of those has samples of its own instead
    may_miss: bool = False  # a few events of its period, as the copies change size

    @property
    def highest_rate_hz(self) -> float:
        """Returns the highest rate of samples on one CPU."""
        if self.rate_hz:
            return self.rate_hz
        most_hz = _MOST_HARDWARE_HZ if self.event.is_hardware else _MOST_SOFTWARE_HZ
        return (1e9 if self.event.name in generic.CLOCKS else most_hz) / self.period

    @property
    def holds_data(self) -> bool:
        """Whether samples have a process's memory or data registers in them."""
        return bool(self.stack_sizes or self.registers)


@frozen
class TimedCall:
    name: str
    entry: Tracepoint
    exits: Tracepoint
    loops: bool  # it can jump back to its entry


@frozen
class Recording:
    scope: Scope
    sampling: Sampling | None
    counters: tuple[Event, ...] = ()
    cpus: frozenset[int] | None = None  # None for all
    tracepoints: dict[str, Tracepoint] = field(
        default_factory=dict
    )  # the scheduler's, and devfreq's
    asked: tuple[str, ...] = ()  # the counters' names, with those that this machine lacks
    sleeps: Sampling | None = None  # of each thread as it leaves a CPU
    interrupts: dict[str, Tracepoint] = field(default_factory=dict)
    strings: dict[int, str] = field(default_factory=dict)  # that their payloads can point to
    starts_late: bool = False  # counting is off at first
    crowded_out: frozenset[tuple[str, int]] = frozenset()  # counters, with the cluster that is full
    probes: tuple[Planned, ...] = ()  # of timed calls and system calls
    calls: tuple[TimedCall, ...] = ()
    are_probes_inherited: bool = False  # by the command, though the whole system is recorded

    @property
    def sees_kernel(self) -> bool:
        """Whether samples can fall in the kernel, and so need its symbols."""
        samplings = filter(None, (self.sampling, self.sleeps))
        return any(not one.event.exclusions & Flag.EXCLUDE_KERNEL for one in samplings)

    @property
    def holds_data(self) -> bool:
        is_screened = self.scope is Scope.WORKLOAD and bool(self.sleeps or self.tracepoints)
        return is_screened or any(one.holds_data for one in (self.sampling, self.sleeps) if one)

    def covers(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus


@frozen
class Planned:
    name: str
    role: Role
    attr: Attr
    event: Event | None = None
    tracepoint: Tracepoint | None = None
    condition: str | None = None  # spares the ring the firings that readers would pass over
    is_fast: bool = False  # the sampler at its rate for brief threads
    members: tuple[Planned, ...] = ()  # of its group
    is_screened: bool = False  # what it says of tasks outside the workload is taken out

    @property
    def is_hardware(self) -> bool:
        return bool(self.event and self.event.is_hardware)

    @property
    def holds_data(self) -> bool:
        return bool(self.attr.stack_user or self.attr.regs_intr or self.is_screened)


# On from the moment it is opened, since the records of an exec come before the stop there.
SIDEBAND = Planned(
    "sideband",
    Role.SIDEBAND,
    replace(DUMMY, flags=USER_ONLY | _IN_A_RING | _SIDEBAND, sample_type=COMMON_FIELDS),
)


@frozen
class CpuPlan:
    """The events to open on one CPU. Only counting events join the leader: one that is throttled
    would silence the group."""

    sideband: Planned
    leader: Planned | None
    members: tuple[Planned, ...]
    separate: tuple[Planned, ...]
    lacking: tuple[Event, ...]  # asked for, but this CPU's PMU has no such event
    wide: tuple[Planned, ...] = ()  # on the whole CPU, though only a workload is recorded


def plan_cpu(recording: Recording, machine: Machine, cpu: int) -> CpuPlan:
    covered = recording.covers(cpu)
    system = recording.scope is Scope.SYSTEM
    leader = None
    members, separate, lacking = [], [], []
    for name, tracepoint in recording.tracepoints.items():
        role = SCHEDULER_TRACEPOINTS.get(name, Role.DEVICE_LOAD)
        attr = _tracing(tracepoint)
        if role is Role.SWITCH:
            leader = Planned(name, role, _leading(attr), None, tracepoint) if covered else None
        elif covered or role in _EVERYWHERE:
            separate.append(Planned(name, role, attr, None, tracepoint))
    if covered and not leader:
        attr = _writing(replace(DUMMY, flags=DUMMY.flags | Flag.CONTEXT_SWITCH))
        separate.append(Planned("switches", Role.SWITCH_RECORDS, attr))
        if system:  # this fires at each switch too, and needs no tracepoint rights
            attr = _writing(replace(generic.SOFTWARE["context-switches"], period=1))
            leader = Planned("context-switches", Role.SWITCH, _leading(attr))
    for name, tracepoint in recording.interrupts.items() if covered else ():
        separate.append(Planned(name, Role.INTERRUPT, _tracing(tracepoint), None, tracepoint))
    if recording.sleeps:
        sleeps = replace(_sleeps(recording.sleeps, system), is_screened=not system)
        separate += _in_each_size(sleeps, recording.sleeps)
    if (waking := recording.tracepoints.get(WAKING)) and covered and recording.sees_kernel:
        separate += _wakers(waking, recording.sleeps)
    separate += () if recording.are_probes_inherited else recording.probes

    sampling = recording.sampling
    if covered and sampling:
        event = sampling.event
        if found := event.attr_on(machine, cpu):
            separate += _samplers(sampling, found, system, machine, cpu)
        else:
            lacking.append(event)
    for event in recording.counters:
        if (event.text, machine.cpus[cpu].cluster) in recording.crowded_out:
            continue
        found = event.attr_on(machine, cpu)
        if found and event.uncore:
            attr = replace(found, flags=Flag.DISABLED, read_format=TIMES)
            separate.append(Planned(event.text, Role.COUNTER, attr, event))
        elif found and covered and system:
            attr = replace(found, flags=found.flags | Flag.USE_CLOCKID)  # a group shares one clock
            members.append(Planned(event.text, Role.COUNTER, attr, event))
        elif found and covered:  # each thread writes its own count as it exits
            attr = _writing(replace(found, flags=found.flags | Flag.INHERIT_STAT))
            separate.append(Planned(event.text, Role.COUNTER, attr, event))
        elif covered and not event.uncore:
            lacking.append(event)
        if found and covered and event.tracepoint:
            attr = _writing(replace(found, period=1), Sample.RAW | Sample.PERIOD)
            separate.append(Planned(event.text, Role.TRACEPOINT, attr, event, event.tracepoint))

    wide = [] if system else [one for one in separate if one.role in (Role.WAKEUP, Role.WAKER)]
    own = tuple(one for one in separate if one not in wide)
    return CpuPlan(
        SIDEBAND, leader, tuple(members), own, tuple(lacking), tuple(map(_screened, wide))
    )


def _screened(planned: Planned) -> Planned:
    attr = replace(planned.attr, sample_type=planned.attr.sample_type | Sample.IP)
    return replace(planned, attr=attr, is_screened=True)


def _samplers(
    sampling: Sampling, found: Attr, is_system: bool, machine: Machine, cpu: int
) -> list[Planned]:
    """The sampler has counters of its own. It can't join the switches' group, since Linux 6.16
    stops a whole group when it throttles one event."""
    attrs = [(one, attr) for one in sampling.members if (attr := one.attr_on(machine, cpu))]
    if sampling.samples_each:
        planned = _variants(sampling, Role.SAMPLER, found)
        for event, attr in attrs:
            share = max(2, len(attrs))
            rate_hz = max(1, sampling.rate_hz // share) if sampling.rate_hz else _EVENT_RATE_HZ
            period = event.default_period
            own = replace(sampling, event=event, rate_hz=0 if period else rate_hz, period=period)
            own = replace(own, registers=0, data_address=False, precise=0)
            planned += _variants(own, Role.EVENT_SAMPLER, attr)
        return planned
    members = [
        Planned(one.text, Role.COUNTER, replace(attr, flags=attr.flags | Flag.USE_CLOCKID), one)
        for one, attr in ((one, replace(attr, read_format=TIMES)) for one, attr in attrs)
    ]
    if members and is_system:  # a CPU's counts pass from thread to thread
        attr = _reading_group(_writing(replace(generic.SOFTWARE["context-switches"], period=1)))
        attr = replace(attr, flags=attr.flags & ~Flag.DISABLED)
        members.append(Planned("context-switches", Role.SAMPLER_SWITCH, attr))
    return _variants(sampling, Role.SAMPLER, found, tuple(members))


def _variants(
    sampling: Sampling, role: Role, found: Attr, members: tuple[Planned, ...] = ()
) -> list[Planned]:
    """Returns a sampler in each size of stack copy, and at its fast rate."""
    event, attr = sampling.event, sampler_attr(sampling, found)
    attr = _reading_group(attr) if members else attr
    # So that it has its counters before any other event of ours:
    if event.is_hardware or any(member.is_hardware for member in members):
        attr = replace(attr, flags=attr.flags | Flag.PINNED)
    sampler = Planned(event.text, role, attr, event, event.tracepoint, members=members)
    variants = _in_each_size(sampler, sampling)
    if sampling.fast:
        speedup, stack_bytes = sampling.fast
        pace = sampling.rate_hz * speedup or max(1, sampling.period // speedup)
        attr = replace(attr, period=pace, stack_user=stack_bytes)
        variants.append(replace(sampler, attr=attr, is_fast=True))
    return variants


def sampler_attr(sampling: Sampling, event: Attr) -> Attr:
    fields = Sample.IP
    # With PERIOD, the kernel samples every occurrence of a software event, whatever the period.
    if sampling.rate_hz or sampling.period == 1:
        fields |= Sample.PERIOD
    if sampling.call_graph is not CallGraph.NONE:
        fields |= Sample.CALLCHAIN
    if sampling.user_registers:
        fields |= Sample.REGS_USER
    if sampling.stack_sizes:
        fields |= Sample.STACK_USER
    if sampling.registers:
        fields |= Sample.REGS_INTR
    if sampling.data_address:
        fields |= Sample.ADDR
    flags = event.flags | Flag.FREQ if sampling.rate_hz else event.flags
    if flags & Flag.EXCLUDE_KERNEL:
        flags |= Flag.EXCLUDE_CALLCHAIN_KERNEL
    attr = replace(event, period=sampling.rate_hz or sampling.period, flags=flags)
    stack_bytes = max(sampling.stack_sizes, default=0)
    attr = replace(attr, regs_user=sampling.user_registers, stack_user=stack_bytes)
    return _writing(replace(attr, precise=sampling.precise, regs_intr=sampling.registers), fields)


def _in_each_size(planned: Planned, sampling: Sampling) -> list[Planned]:
    sizes = sampling.stack_sizes or (0,)
    return [replace(planned, attr=replace(planned.attr, stack_user=size)) for size in sizes]


def _sleeps(sleeps: Sampling, is_system: bool) -> Planned:
    event = sleeps.event
    attr = sampler_attr(sleeps, event.attrs[None])
    if not event.tracepoint:
        return Planned(event.text, Role.SLEEP, attr, event)
    attr = replace(attr, sample_type=attr.sample_type | Sample.RAW)
    condition = f"{_ASLEEP} && {_NOT_OURS.format('prev_')}" if is_system else _ASLEEP
    return Planned(event.text, Role.SLEEP, attr, event, event.tracepoint, condition)


def _wakers(waking: Tracepoint, sleeps: Sampling | None) -> list[Planned]:
    """An interrupt's own stack tells a timer from a device, and both from a sender on the loopback
    network. With `sleeps`, a task's whole stack is taken too."""
    fields, flags = Sample.IP | Sample.CALLCHAIN | Sample.RAW, Flag.EXCLUDE_CALLCHAIN_USER
    attr = _writing(replace(_tracing(waking), flags=flags), fields)
    own = Planned(waking.name, Role.WAKER, attr, None, waking, _IN_INTERRUPT)
    if not sleeps:
        return [own]
    attr = sampler_attr(sleeps, _tracing(waking))
    attr = replace(attr, sample_type=attr.sample_type | Sample.RAW)
    condition = f"{_MAY_BE_A_TASK} && {_NOT_OURS.format('')}"
    whole = _in_each_size(replace(own, attr=attr, condition=condition), sleeps)
    return [replace(own, condition=f"!({_MAY_BE_A_TASK})"), *whole]


def call_probes(call: TimedCall) -> list[Planned]:
    pairs = (Role.CALL, call.entry), (Role.RETURN, call.exits)
    return [Planned(call.name, role, _tracing(one), None, one) for role, one in pairs]


def syscall_probes(entry: Tracepoint, leaving: Tracepoint, registers: int) -> list[Planned]:
    """An entry's payload is left out, since it has the arguments. `registers` are kept only for
    their ABI, which says whose numbers the calls have."""
    fields = Sample.RAW | (Sample.REGS_USER if registers else NO_FIELDS)
    ending = _writing(replace(_tracing(leaving), regs_user=registers), fields)
    return [
        Planned(entry.name, Role.SYSCALL, _writing(_tracing(entry))),
        Planned(leaving.name, Role.SYSCALL_RETURN, ending, None, leaving),
    ]


def _tracing(tracepoint: Tracepoint) -> Attr:
    return _writing(Attr(EventType.TRACEPOINT, tracepoint.id, period=1), Sample.RAW)


def _writing(attr: Attr, fields: Sample = NO_FIELDS) -> Attr:
    flags = attr.flags | Flag.DISABLED | _IN_A_RING
    return replace(attr, sample_type=COMMON_FIELDS | fields, flags=flags, read_format=TIMES)


def _reading_group(attr: Attr) -> Attr:
    return replace(attr, sample_type=attr.sample_type | Sample.READ, read_format=ReadFormat.GROUP)


def _leading(attr: Attr) -> Attr:
    return replace(_reading_group(attr), flags=attr.flags | Flag.PINNED)
