"""What `doctor` tries: each thing that a recording would use."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gatorpy.errors import GatorpyError
from gatorpy.events.event import USER_ONLY
from gatorpy.events.names import EventNames
from gatorpy.formats.stream.compression import best_codec
from gatorpy.formats.stream.roles import SCHEDULER_TRACEPOINTS
from gatorpy.frozen import frozen
from gatorpy.linux import own_process
from gatorpy.linux.machine import Machine, frequency_khz, idle_state_names
from gatorpy.linux.perf import rights
from gatorpy.linux.perf.ordering import memory_order
from gatorpy.linux.perf.rights import Refusal
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.linux.sensors import choice, devices, health, pi, rapl, steal
from gatorpy.linux.sensors.model import read_model
from gatorpy.linux.sensors.sensor import ENERGY, POWER, UNITS, Meter, Sensor
from gatorpy.linux.uevents import CpuUevents
from gatorpy.record.perf.probing import NO_PMU, Prober
from gatorpy.record.perf.rings import default_ring_bytes
from gatorpy.record.ptrace.preparing import unknown_machine
from gatorpy.record.sensors.poller import Poller
from gatorpy.text.cpu_list import name_cpus
from gatorpy.text.words import format_size

Value = dict[str, Any]
_PATIENCE_S = 1.0


def survey_sensors(root: str) -> list[Value]:
    default = None
    with suppress(GatorpyError):
        default = choice.choose_automatically(root)
    sensors, rows = [rail.sensor for rail in choice.find_rails(root)], []
    for name, quantity, find in (("pi", POWER, pi.find_meter), ("rapl", ENERGY, rapl.find_meter)):
        try:
            if meter := find(root):
                sensors += [*meter.parts, *meter.others]
        except GatorpyError as failure:
            problem = " ".join((failure.cause, *failure.fixes))
            rows.append(_row(Sensor(name, quantity, float), None) | {"problem": problem})
    tried = zip(sensors, _try(sensors), strict=True)
    rows = [_row(sensor, default) | outcome for sensor, outcome in tried] + rows
    with suppress(GatorpyError):
        read_model(root)
        rows.append(_row(Sensor("model", POWER, float), None) | {"source": "estimated"})
    return rows


def survey_devices(root: str) -> list[Value]:
    """Tries whatever else a recording reads."""
    sensors = health.find_throttles(root) + devices.find_devices(root, with_private=True)
    sensors += steal.find_steal(root)
    return [_row(one, None) | tried for one, tried in zip(sensors, _try(sensors), strict=True)]


def _row(sensor: Sensor, default: Meter | None) -> Value:
    return {
        "name": sensor.name,
        "source": "measured",
        "quantity": sensor.quantity,
        "unit": UNITS[sensor.quantity],
        "value": None,
        "rate_hz": sensor.rate_hz,
        "default": bool(default and sensor.name in (part.name for part in default.parts)),
        "problem": None,
    }


def _try(sensors: list[Sensor]) -> list[Value]:
    feeds = [Poller([sensor], rate_hz=1) for sensor in sensors]
    for feed in feeds:
        feed.start()
    deadline = time.monotonic() + _PATIENCE_S
    while not all(feed.asked_ns for feed in feeds) and time.monotonic() < deadline:
        time.sleep(0.002)
    outcomes = []
    for feed in feeds:
        value = next((values[0] for _, values in feed.take()), None)
        fix = " Run with sudo." if feed.problem == "Permission denied" else ""
        problem = f"{feed.problem or 'it did not answer in time'}.{fix}"
        outcomes.append({"value": value, "problem": problem if value is None else None})
        feed.stop()
    return outcomes


@frozen
class Check:
    name: str
    ok: bool
    cause: str | None = None
    fix: str | None = None


def run_checks(machine: Machine) -> list[Check]:
    own_process.raise_soft_limits()
    return [
        Check(name, False, refusal.cause, refusal.fix) if refusal else Check(name, True)
        for name, refusal in _findings(machine)
    ]


def _findings(machine: Machine) -> Iterator[tuple[str, Refusal | None]]:
    held = rights.probe_rights(min(machine.online))
    yield "perf_event", held.own_tasks
    yield "kernel samples", held.kernel
    yield "system-wide recording", held.system
    with Tracefs() as tracefs:
        yield "tracepoints", held.own_tasks or _tracepoints(tracefs, min(machine.online))
        yield from _hardware(machine, EventNames(machine, tracefs), held)
    yield "kernel symbols", rights.kallsyms_refusal()
    yield from _ptrace()
    yield "full-size rings", _locked_memory(machine)
    yield "memory barriers", _barriers()
    yield "hotplug uevents", _uevents()
    yield (
        "CPU frequency",
        _lacking(
            [cpu for cpu in machine.online if not frequency_khz(cpu)],
            "no cpufreq driver runs",
            "Load the board's driver (often cpufreq-dt). Virtual machines have none.",
        ),
    )
    yield (
        "idle state names",
        _lacking(
            [cpu for cpu in machine.online if not idle_state_names(cpu)],
            "no cpuidle driver runs",
            "Enable the board's driver. Idle time is recorded all the same.",
        ),
    )
    slower = Refusal("zstd is missing, so zlib is used", "Try: pip install backports.zstd")
    yield "zstd compression", None if best_codec() == "zstd" else slower


def _tracepoints(tracefs: Tracefs, cpu: int) -> Refusal | None:
    probe = rights.open_tracepoint_probe(tracefs, cpu)
    if isinstance(probe, Refusal):
        return probe
    probe.close()
    if missing := [name for name in SCHEDULER_TRACEPOINTS if not tracefs.get(name)]:
        return Refusal(f"this kernel has no {' or '.join(missing)}", "Use a newer kernel.")
    return None


def _hardware(
    machine: Machine, names: EventNames, held: rights.Rights
) -> Iterator[tuple[str, Refusal | None]]:
    prober = Prober(machine)
    cpus = prober.one_cpu_per_cluster()
    for cpu in cpus:
        cluster = machine.clusters[machine.cpus[cpu].cluster]
        where = f" on {name_cpus(member.number for member in cluster)}" if len(cpus) > 1 else ""
        for name in ("cycles", "instructions"):
            event = names.one(name).excluding(USER_ONLY) if held.kernel else names.one(name)
            cause = None if held.own_tasks else prober.refusal(event, cpu)
            cause = cause or (None if held.own_tasks else prober.standstill(event, cpu))
            fix = "`gatorpy list` shows the events that it has."
            if cause == NO_PMU:
                fix = "Samples use cpu-clock. A board needs a PMU in its device tree; a VM, a vPMU."
            yield name + where, Refusal(cause, fix) if cause else held.own_tasks
            if name == "cycles" and not (cause or held.own_tasks):
                cause = prober.silence(event, cpu)
                fix = "Samples use cpu-clock. Check the PMU's interrupts in the device tree."
                yield "sampling on cycles" + where, Refusal(cause, fix) if cause else None


def _ptrace() -> Iterator[tuple[str, Refusal | None]]:
    refusal = rights.probe_ptrace()
    yield "exact start (ptrace)", refusal
    refusal = refusal or unknown_machine()
    yield "ptrace engine", refusal
    yield "ptrace engine with -p", refusal or rights.yama_refusal()


def _locked_memory(machine: Machine) -> Refusal | None:
    limit = own_process.lockable_bytes(len(machine.online))
    needed = len(machine.cpus) * (default_ring_bytes(len(machine.cpus)) + (1 << 20))
    if limit is None or limit >= needed:
        return None
    cause = f"only {format_size(limit)} may be locked ({own_process.describe_lock_limit()})"
    return Refusal(cause, f"Run with sudo, or raise ulimit -l to {needed // 1024}.")


def _barriers() -> Refusal | None:
    try:
        memory_order()
    except GatorpyError as failure:
        return Refusal(failure.cause.rstrip("."), *failure.fixes)
    return None


def _uevents() -> Refusal | None:
    try:
        CpuUevents()
    except OSError as failure:
        fix = "Install libudev1 and ldconfig. Until then, CPUs are polled."
        return Refusal(str(failure.strerror or failure), fix)
    return None


def _lacking(cpus: list[int], cause: str, fix: str) -> Refusal | None:
    return Refusal(f"{cause} on {name_cpus(cpus)}", fix) if cpus else None
