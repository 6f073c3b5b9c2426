"""Describes a capture, as the JSON value that `info --json` prints."""

from __future__ import annotations

from dataclasses import asdict

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.totals.phases import Phases
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.model.rows import Json, WorkloadRow
from gatorpy.read.reader import Reader


def make_info(reader: Reader) -> Json:
    events = dict.fromkeys(("switches", "idle", "frequency", "wakeups"), 0)
    driver = Driver(reader)
    phases, holds_stack_bytes = driver.need(Phases), False
    for batch in driver.batches():
        holds_stack_bytes = holds_stack_bytes or batch.block.holds_stack_bytes()
        for name in events:
            events[name] += len(getattr(batch, name))
        if reader.meta.scope is Scope.WORKLOAD:  # a thread that comes in has not left a CPU
            events["switches"] -= int((batch.switches.prev_tid < 0).sum())
    meta, trailer, python = reader.meta, reader.meta.trailer, reader.meta.code.python
    return {
        "format_version": meta.version,
        "complete": bool(trailer) and not reader.is_damaged,
        "engine": meta.engine,
        "scope": meta.scope.value,
        "duration_s": duration_s(reader),
        "samples": reader.tally["samples"],
        "samples_by_event": dict(reader.samples_by_event),
        "switches": events["switches"] if meta.sees_switches else None,
        "idle_events": events["idle"] if meta.has_role(Role.IDLE) else None,
        "frequency_events": events["frequency"] if meta.has_role(Role.FREQUENCY) else None,
        "wakeups": events["wakeups"] if meta.has_role(Role.WAKEUP) else None,
        "lost": reader.lost,
        "pauses": reader.tally["pauses"],
        "paused_s": reader.tally["paused_ns"] / 1e9,
        "recorder_cpu_s": trailer.recorder_cpu_s if trailer else None,
        "ended_by": trailer.reason if trailer else None,
        "sampling": meta.sampling,
        "pace": meta.pace,
        "off_cpu": meta.off_cpu,
        "irq": meta.has_role(Role.INTERRUPT),
        "packed": meta.is_packed,
        "holds_stack_bytes": holds_stack_bytes,
        "sensors": [
            {
                key: getattr(sensor, key)
                for key in ("name", "quantity", "unit", "rate_hz", "is_total")
            }
            for sensor in meta.sensors.all.values()
        ],
        "energy_model": bool(meta.sensors.model),
        "throttled": reader.throttling.summary(reader.end_ns),
        "python": {"reads": python.reads, "torn": python.torn} if python.processes else None,
        "counters": meta.counters,
        "marks": phases.totals(),
        "workload": workload_row(reader),
        "host": meta.host | {"pid_namespace": meta.pid_namespace},
        "cpus": [
            asdict(meta.cpus[cpu]) | {"idle_states": list(meta.cpus[cpu].idle_states)}
            for cpu in sorted(meta.cpus)
        ],
        "notes": meta.notes,
        "warnings": reader.warnings(),
    }


def duration_s(reader: Reader) -> float | None:
    if "no_times" in reader.meta.notice_codes:
        return None
    return reader.windows.between(0, reader.end_ns) / 1e9


def workload_row(reader: Reader) -> WorkloadRow | None:
    workload, trailer = reader.meta.workload, reader.meta.trailer
    if not workload:
        return None
    return {
        "argv": workload.argv,
        "pid": workload.pids[0],
        "pids": workload.pids,
        "exit_code": trailer.exit_code if trailer else None,
        "exact_start": workload.exact_start,
    }
