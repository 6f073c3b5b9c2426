"""The frames that a reader needs before data: the header, and what each CPU and event is."""

from __future__ import annotations

import logging
import os
import struct
import sys
from dataclasses import asdict

from gatorpy.events.plan import Planned, Recording
from gatorpy.formats.roles import CallGraph
from gatorpy.formats.stream import FORMAT_NAME, FORMAT_VERSION, Body, Kind
from gatorpy.linux import own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, frequency_khz, idle_state_names
from gatorpy.linux.perf_event import deepest_chain
from gatorpy.linux.ring import PAGE_BYTES
from gatorpy.record.writer import Writer

log = logging.getLogger(__name__)


def write_header(
    writer: Writer, version: str, machine: Machine, recording: Recording, precise: int
) -> None:
    system, sampling = os.uname(), recording.sampling
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "recorder": version,
        "engine": "perf",
        "scope": recording.scope.value,
        "hostname": os.fsencode(system.nodename).decode(errors="replace"),
        "kernel": system.release,
        "machine": system.machine,
        "model": machine.model,
        "byte_order": sys.byteorder,
        "word_bytes": struct.calcsize("P"),
        "page_bytes": PAGE_BYTES,
        "clock": "monotonic_raw",
        "pid_namespace": own_process.in_pid_namespace(),
        "recorded_cpus": None if recording.cpus is None else sorted(recording.cpus),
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
        },
    }
    writer.put(Kind.HEADER, header)
    tracepoints = [*recording.tracepoints.values(), *(e.tracepoint for e in recording.counters)]
    for tracepoint in filter(None, tracepoints):
        writer.put(Kind.TRACEPOINT, {"name": tracepoint.name, "format": tracepoint.text})


def describe_cpu(writer: Writer, machine: Machine, number: int, starting: bool) -> None:
    """`starting` adds the values that events will only ever report changes to."""
    cpu = machine.cpus[number]
    body: Body = {"time_ns": now_ns(), "cpu": number, "name": cpu.name, "pmu": cpu.pmu}
    body |= {"capacity": cpu.capacity, "cluster": cpu.cluster}
    if starting:
        body |= {"idle_states": idle_state_names(number), "khz": frequency_khz(number)}
    writer.put(Kind.CPU, body)


def describe_event(
    writer: Writer, planned: Planned, cpu: int, ids: list[int], **extra: object
) -> None:
    log.info("CPU %d: opened %s as %s", cpu, planned.name, planned.role.value)
    body = {
        "name": planned.name,
        "role": planned.role.value,
        "cpu": cpu,
        "ids": ids,
        "attr": {name: int(value) for name, value in asdict(planned.attr).items() if value},
        "tracepoint": planned.tracepoint.name if planned.tracepoint else None,
    }
    writer.put(Kind.EVENT, body | extra)
