"""A perf.data's metadata, as the frames that describe a capture."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

from gatorpy.formats.kernel.perf_abi import USUAL_CHAIN_FRAMES, Flag, Sample
from gatorpy.formats.kernel.registers import kernel_family
from gatorpy.formats.stream.framing import FORMAT_NAME, FORMAT_VERSION, Body, Kind
from gatorpy.formats.stream.limits import MAX_SAMPLE_COUNTERS
from gatorpy.formats.stream.roles import CallGraph, Role, Scope
from gatorpy.read.perf_data.events import PerfDataEvent, sampled_groups
from gatorpy.read.perf_data.metadata import PerfMetadata
from gatorpy.read.perf_data.samples import rewritten_type
from gatorpy.read.perf_data.schedule import Schedule

Draft = tuple[Kind, Body]  # a frame that has no number yet
_CLOCKS = {0: "realtime", 1: "monotonic", 4: "monotonic_raw", 7: "boottime", 11: "tai"}
_SAME_FIELDS = (
    *("type", "config", "config1", "config2", "bp_type", "period", "precise"),
    *("regs_user", "regs_intr", "stack_user", "max_stack"),
)
_BRANCH_CALL_STACK = 1 << 11
_DEFERS_CALL_CHAIN = 1 << 38
# perf asks for all of a machine's registers, which tells the machine where nothing else does.
_MACHINES = {0xFF0FFF: "x86_64", 0xFFF: "i686", 0x1FFFFFFFF: "aarch64", 0xFFFF: "arm"}


def notice(code: str, text: str) -> Draft:
    return Kind.NOTICE, {"time_ns": 0, "code": code, "text": text}


def header(metadata: PerfMetadata, schedule: Schedule, is_of_pid_namespace: bool) -> Draft:
    index = next((at for at, event in enumerate(metadata.events) if not event.is_dummy), 0)
    first = metadata.events[index]
    machine = metadata.machine or _MACHINES.get(first.regs_user)
    is_narrow = kernel_family(machine or "") in ("arm", "i386") or machine == "armv8l"
    rate = "rate_hz" if first.flags & Flag.FREQ else "period"
    call_graph, groups = _call_graph(metadata.events), sampled_groups(metadata.events)
    counted = [metadata.name(at) for leader, some in groups.items() for at in (leader, *some)]
    stacks = {"call_graph": call_graph.value, "max_stack": first.max_stack or USUAL_CHAIN_FRAMES}
    return Kind.HEADER, {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "recorder": "perf",
        "engine": "perf.data",
        "scope": (Scope.SYSTEM if schedule.is_system_wide else Scope.WORKLOAD).value,
        "hostname": metadata.hostname,
        "kernel": metadata.kernel,
        "machine": machine,
        "byte_order": "little",
        "word_bytes": 4 if is_narrow else 8,
        "page_bytes": None,
        "clock": _CLOCKS.get(first.clock_id, "other") if first.flags & Flag.USE_CLOCKID else "perf",
        "pid_namespace": is_of_pid_namespace,
        "off_cpu": stacks if schedule.has(Role.SLEEP) else None,
        **{key: [] for key in ("asked", "counters", "uncore")},
        "sampling": {
            "event": metadata.name(index),
            rate: first.period if first.period <= sys.maxsize else None,
            "call_chains": call_graph is not CallGraph.NONE,
            "call_graph": call_graph.value,
            "max_stack": first.max_stack or None,
            "precise": first.precise,
            "counts": counted[:MAX_SAMPLE_COUNTERS],
        },
    }


def event(metadata: PerfMetadata, schedule: Schedule, index: int) -> Iterator[Draft]:
    """Describes an event. Its only id is its index."""
    one, name, roles = metadata.events[index], metadata.name(index), schedule.roles[index]
    if text := schedule.format_of(index):
        yield Kind.TRACEPOINT, {"name": name, "format": text}
    attr = {name: getattr(one, name) for name in _SAME_FIELDS}
    groups = sampled_groups(metadata.events)
    members = [metadata.name(at) for at in groups.get(index, ())]
    attr |= {"sample_type": rewritten_type(one, bool(members), roles), "flags": one.plain_flags}
    is_member = any(index in some for some in groups.values())
    yield (
        Kind.EVENT,
        {
            "name": name,
            "role": (Role.COUNTER if is_member else Role.SAMPLER).value,
            "cpu": None,
            "ids": [index],
            **({"also": [role.value for role in roles]} if roles else {}),
            **({"tracepoint": name} if text else {}),
            "attr": {name: value for name, value in attr.items() if value},
            **({"members": members, "rises": True} if members else {}),
        },
    )


def cpus(metadata: PerfMetadata, numbers: Iterable[int]) -> Iterator[Draft]:
    # perf names only the first core, which on ARM says nothing of the others.
    is_x86 = kernel_family(metadata.machine or "") in ("x86_64", "i386")
    pmus = list(metadata.core_pmus)
    for cpu in numbers:
        pmu = next((name for name in pmus if cpu in metadata.core_pmus[name]), None)
        body = {"time_ns": 0, "cpu": cpu, "name": metadata.cpu_name if is_x86 else None}
        yield Kind.CPU, body | {"pmu": pmu, "cluster": pmus.index(pmu) if pmu else 0}


def shortfalls(metadata: PerfMetadata) -> Iterator[Draft]:
    """What perf recorded, and would show, that is left out here."""
    events = metadata.events
    if metadata.is_stat:
        yield notice(
            "other_contents",
            "this file holds the counts of perf stat record, and no samples. Read it with perf stat"
            " report.",
        )
        return
    if metadata.has_trace:
        yield notice(
            "other_contents",
            "this file holds a hardware trace, such as CoreSight's, SPE's or Intel PT's, which"
            " gatorpy does not decode. To make samples of it: perf inject --itrace --strip.",
        )
    if not any(one.has(Sample.TIME) for one in events):
        yield notice(
            "no_times",
            "this perf.data has no times, so its duration is unknown, and each time_ns gives only"
            " the order. Record with perf record -T.",
        )
    elif not all(one.has(Sample.TIME) or one.is_dummy for one in events):
        yield notice(
            "some_times",
            "some events in this perf.data have no times, so each of their samples is dated just"
            " after the record before it.",
        )
    if any(
        one.branch_sample_type & _BRANCH_CALL_STACK or one.flags & _DEFERS_CALL_CHAIN
        for one in events
    ):
        yield notice(
            "no_user_chains",
            "stacks lack their user part, since LBR and deferred call chains are not read."
            " Record with --call-graph fp or dwarf.",
        )


def _call_graph(events: list[PerfDataEvent]) -> CallGraph:
    if any(one.has(Sample.REGS_USER) and one.has(Sample.STACK_USER) for one in events):
        return CallGraph.DWARF
    return CallGraph.FP if any(one.has(Sample.CALLCHAIN) for one in events) else CallGraph.NONE
