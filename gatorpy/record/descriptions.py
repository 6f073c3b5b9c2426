"""The frames that a reader needs before data: the header, and what each CPU and event is."""

from __future__ import annotations

import logging
import os
import struct
import sys

from gatorpy.events.plan import Planned, Recording
from gatorpy.formats.ids import Pid
from gatorpy.formats.stream.framing import FORMAT_NAME, FORMAT_VERSION, Body, Kind
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.linux import own_process, processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, announced_khz, idle_state_names
from gatorpy.linux.perf.perf_event import deepest_chain
from gatorpy.linux.perf.ring import PAGE_BYTES
from gatorpy.record.workload import Workload
from gatorpy.record.writer import Writer

log = logging.getLogger(__name__)


def describe_host(version: str, machine: Machine) -> Body:
    """The part of the header that no engine has a say in."""
    system = os.uname()
    return {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "recorder": version,
        "hostname": os.fsencode(system.nodename).decode(errors="replace"),
        "kernel": system.release,
        "machine": system.machine,
        "model": machine.model,
        "byte_order": sys.byteorder,
        "word_bytes": struct.calcsize("P"),
        "page_bytes": PAGE_BYTES,
        "clock": "monotonic_raw",
        "pid_namespace": own_process.in_pid_namespace(),
    }


def write_header(
    writer: Writer, version: str, machine: Machine, recording: Recording, precise: int
) -> None:
    sampling = recording.sampling
    header = describe_host(version, machine) | {
        "engine": "perf",
        "scope": recording.scope.value,
        "recorded_cpus": None if recording.cpus is None else sorted(recording.cpus),
        "starts_late": recording.starts_late,
        "asked": recording.asked,
        "counters": [event.text for event in recording.counters],
        "uncore": [event.text for event in recording.counters if event.uncore],
        "sampling": sampling
        and {
            "event": sampling.event.text,
            "rate_hz": sampling.rate_hz or None,
            "period": sampling.period or None,
            "call_chains": sampling.call_graph is not CallGraph.NONE,
            "call_graph": sampling.call_graph.value,
            "max_stack": deepest_chain(),
            "precise": precise,
            "counts": list(dict.fromkeys(event.text for event in sampling.members)),
        },
    }
    tracepoints = [*recording.tracepoints.values(), *(e.tracepoint for e in recording.counters)]
    if sleeps := recording.sleeps:
        header["off_cpu"] = {"call_graph": sleeps.call_graph.value, "max_stack": deepest_chain()}
        tracepoints.append(sleeps.event.tracepoint)
    tracepoints += [probe.tracepoint for probe in recording.probes]
    if recording.calls:
        header["calls"] = [{"name": one.name, "loops": one.loops} for one in recording.calls]
    writer.put(Kind.HEADER, header)
    texts = {one.name: one.text for one in (*tracepoints, *recording.interrupts.values()) if one}
    for name, text in texts.items():
        body: Body = {"name": name, "format": text}
        if name in recording.interrupts and "const char *" in text:
            body["strings"] = list(recording.strings.items())
        writer.put(Kind.TRACEPOINT, body)


def describe_workload(
    writer: Writer, pids: list[Pid], workload: Workload | None, cgroups: tuple[str, ...]
) -> None:
    argv = workload.command.argv if workload else processes.command_line(pids[0])
    body = {
        "time_ns": now_ns(),
        "pids": pids,
        "argv": [os.fsencode(word) for word in argv],
        "launched": bool(workload),
        "exact_start": bool(workload and workload.exact_start),
    }
    writer.put(Kind.WORKLOAD, body | ({"cgroups": cgroups} if cgroups else {}))


def describe_cpu(writer: Writer, machine: Machine, number: int, starting: bool) -> None:
    """`starting` adds the values that events will only ever report changes to."""
    cpu = machine.cpus[number]
    body: Body = {"time_ns": now_ns(), "cpu": number, "name": cpu.name, "pmu": cpu.pmu}
    body |= {"capacity": cpu.capacity, "cluster": cpu.cluster, "revision": cpu.revision}
    if starting:
        body |= {"idle_states": idle_state_names(number), "khz": announced_khz(number)}
    writer.put(Kind.CPU, body)


def describe_event(
    writer: Writer, planned: Planned, cpu: int | None, ids: list[int], **extra: object
) -> None:
    if cpu is not None:
        log.info("CPU %d: opened %s as %s", cpu, planned.name, planned.role.value)
    body = {
        "name": planned.name,
        "role": planned.role.value,
        "cpu": cpu,
        "ids": ids,
        "attr": {name: int(value) for name, value in vars(planned.attr).items() if value},
        "tracepoint": planned.tracepoint.name if planned.tracepoint else None,
    }
    if planned.holds_data and cpu is not None:
        body["stack_ring"] = True
    writer.put(Kind.EVENT, body | extra)
