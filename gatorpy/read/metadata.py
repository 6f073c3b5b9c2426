"""What a capture says about itself, apart from its events: checked, typed, and kept whole."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import field, fields, replace
from typing import Any

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel import tracepoint
from gatorpy.formats.kernel.perf_abi import USUAL_CHAIN_FRAMES, Attr, Flag
from gatorpy.formats.stream.framing import Body
from gatorpy.formats.stream.limits import MAX_COUNTS, MAX_SAMPLE_COUNTERS, over_limit
from gatorpy.formats.stream.roles import CallGraph, Role, Scope
from gatorpy.frozen import frozen, mutable
from gatorpy.read.code_metadata import CodeMetadata
from gatorpy.read.sensor_metadata import SensorMetadata
from gatorpy.read.task_metadata import TaskMetadata
from gatorpy.read.values import (
    amount,
    cpu_if_known,
    cpu_number,
    number,
    optional,
    task_id,
    word,
)
from gatorpy.text.words import decode_name

CLOCKS = ("cpu-clock", "task-clock", "cpu-time")  # the events whose weight is time
MOST_FRAMES = 2048  # of an unwound stack, which must fit in a record once it is packed
_ON_ONE_CLUSTER = re.compile(r"(?:armv\d|apple|cpu)_\w+/([^/:]+):?/?([a-zA-Z]*)/?")
# The notices that are standing facts about a machine or a user, and not faults of one recording;
# and for each, the few words that a report's heading needs, if any.
_STANDING = {
    "no_pmu": "no PMU",
    "no_kernel": "user space only",
    "no_tracepoints": "no tracepoints",
    "no_kallsyms": "no kernel names",
    "few_counters": "",
    "sensor_pace": "",
    **dict.fromkeys(
        ("no_system", "small_rings", "engine", "no_uevents", "own_registers", "node"), ""
    ),
}
_PACE = (
    "asked_hz reached_hz ticks missed_ticks stops calls held_ns held_per_sample_ns run_ns"
    " run_without_holds_ns"
)


@frozen
class CpuInfo:
    cpu: int
    name: str | None = None
    pmu: str | None = None
    capacity: int | None = None
    cluster: int = 0
    idle_states: tuple[str, ...] = ()
    revision: str | None = None

    def idle_state(self, number: int) -> str:
        return self.idle_states[number] if number < len(self.idle_states) else f"state{number}"


@frozen
class EventInfo:
    """Describes one event on one CPU."""

    name: str
    role: str
    cpu: int
    attr: Attr
    tracepoint: tracepoint.Tracepoint | None
    members: tuple[str, ...]
    group: int | None = None  # the id of the sampler whose group its samples read
    has_rises: bool = False  # in place of running totals
    also: tuple[str, ...] = ()  # further roles, which a perf.data's events have
    is_in_stack_ring: bool = False

    def has_role(self, role: str) -> bool:
        return role == self.role or role in self.also


@frozen
class WorkloadInfo:
    pids: list[Pid]
    argv: list[str]
    launched: bool
    exact_start: bool
    cgroups: tuple[str, ...] = ()  # patterns: whoever is in such a cgroup is in it too


@frozen
class StackSettings:
    call_graph: CallGraph = CallGraph.NONE
    max_stack: int = USUAL_CHAIN_FRAMES  # where the kernel's walk stops
    max_frames: int = MOST_FRAMES  # where ours is to
    scan: bool = False


@frozen
class Trailer:
    reason: str | None
    lost: int
    recorder_cpu_s: float | None
    exit_code: int | None
    faults: tuple[int, int]  # minor and major: the command's, with those of whom it waited for


@mutable
class Metadata:
    """What the capture says about the machine and the recording. Each `read_…` method takes the
    body of that kind of frame, and raises if it is malformed."""

    version: int = 0
    engine: str = ""
    scope: Scope = Scope.SYSTEM
    host: dict[str, str | int | None] = field(default_factory=dict)
    pid_namespace: bool = False
    recorded_cpus: frozenset[int] | None = None
    asked: list[str] = field(default_factory=list)  # the events to count, as they were typed
    counters: list[str] = field(default_factory=list)  # those that this machine has
    uncore: list[str] = field(default_factory=list)  # and of those, the ones outside the cores
    sampling: dict[str, Any] | None = None
    sample_counters: list[str] = field(default_factory=list)  # the events that functions have
    stacks: StackSettings = field(default_factory=StackSettings)
    off_cpu: bool = False  # stacks were taken at the switches
    starts_late: bool = False
    is_packed: bool = False
    is_workload_only: bool = False  # other processes were left out when it was packed
    cpus: dict[int, CpuInfo] = field(default_factory=dict)
    tracepoints: dict[str, tracepoint.Tracepoint] = field(default_factory=dict)
    strings: dict[int, str] = field(default_factory=dict)  # that payloads point to, by address
    descriptions: list[EventInfo] = field(default_factory=list)
    ids: dict[int, int] = field(default_factory=dict)  # an event's id to its description
    workload: WorkloadInfo | None = None
    calls: dict[str, bool] = field(default_factory=dict)  # those timed, and whether each loops
    tasks: TaskMetadata = field(default_factory=TaskMetadata)
    code: CodeMetadata = field(default_factory=CodeMetadata)
    sensors: SensorMetadata = field(default_factory=SensorMetadata)
    pace: dict[str, Any] | None = None  # how the ptrace engine kept up
    totals: dict[str, list[tuple[int | None, int, int]]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)  # those that are warnings
    notes: list[str] = field(default_factory=list)  # and the standing ones
    notice_codes: set[str] = field(default_factory=set)
    trailer: Trailer | None = None

    @property
    def machine(self) -> str:
        return str(self.host["machine"])

    @property
    def conditions(self) -> list[str]:
        return [words for code, words in _STANDING.items() if words and code in self.notice_codes]

    @property
    def is_ptrace(self) -> bool:
        return self.engine == "ptrace"

    @property
    def is_from_perf(self) -> bool:
        return self.engine == "perf.data"

    @property
    def has_wait_stacks(self) -> bool:
        return self.is_ptrace or self.off_cpu

    def cluster_sizes(self) -> dict[int, str]:
        """Calls the clusters of the least and the most capacity little and big."""
        capacities = {cpu.cluster: cpu.capacity for cpu in self.cpus.values() if cpu.capacity}
        least, most = (pick(capacities.values(), default=None) for pick in (min, max))
        sizes = {} if least == most else {least: "little", most: "big"}
        return {cluster: sizes[own] for cluster, own in capacities.items() if own in sizes}

    def whole_events(self) -> dict[str, str]:
        """Maps each sampled event that covers one cluster to the whole event. perf opens `cycles`
        once for each PMU, as `armv8_cortex_a53/cycles/` and the like."""
        parts = filter(None, map(_ON_ONE_CLUSTER.fullmatch, self.sampled_events))
        found = {part[0]: f"{part[1]}:{part[2]}".rstrip(":") for part in parts}
        counts = Counter(found.values())
        return {name: whole for name, whole in found.items() if counts[whole] > 1}

    def events_at_a_rate(self) -> list[str]:
        """Names the events that were sampled at a rate, though they need a period."""
        samplers = (d for d in self.descriptions if d.role in (Role.SAMPLER, Role.EVENT_SAMPLER))
        return sorted(
            {d.name for d in samplers if d.attr.flags & Flag.FREQ and d.attr.needs_period}
        )

    def samplers_of(self, event: str | None) -> list[EventInfo]:
        wholes = self.whole_events()
        samplers = (d for d in self.descriptions if d.role == Role.SAMPLER)
        return [d for d in samplers if event in (d.name, wholes.get(d.name))]

    @property
    def sampled_events(self) -> list[str]:
        named = [d.name for d in self.descriptions if d.role == Role.SAMPLER]
        return list(dict.fromkeys([self.sampling["event"], *named])) if self.sampling else []

    @property
    def sees_switches(self) -> bool:
        return self.has_role(Role.SWITCH) or self.has_role(Role.SWITCH_RECORDS)

    @property
    def sees_idle(self) -> bool:
        # In a pid namespace, only a tracepoint tells idle from a task outside.
        told_apart = not self.pid_namespace or "sched:sched_switch" in self.tracepoints
        return self.scope is Scope.SYSTEM and told_apart and self.sees_switches

    def has_role(self, role: Role) -> bool:
        return any(description.has_role(role) for description in self.descriptions)

    def is_per_thread(self, counter: str) -> bool:
        return counter not in self.uncore

    def is_recorded(self, cpu: int) -> bool:
        return self.recorded_cpus is None or cpu in self.recorded_cpus

    def read_header(self, body: Body) -> None:
        self.version, self.engine = body["version"], str(body["engine"])
        self.scope = Scope(body["scope"])
        self.host = {
            key: optional(str, body.get(key)) for key in ("hostname", "kernel", "machine", "model")
        }
        self.host |= {key: optional(number, body[key]) for key in ("word_bytes", "page_bytes")}
        self.pid_namespace = bool(body["pid_namespace"])
        self.starts_late = bool(body.get("starts_late"))
        self.recorded_cpus = optional(frozenset, body.get("recorded_cpus"))
        self.asked, self.counters, self.uncore = (
            [str(name) for name in body[key]] for key in ("asked", "counters", "uncore")
        )
        if sampling := body.get("sampling"):
            self._read_sampling(sampling)
        if off_cpu := body.get("off_cpu"):
            self.stacks = StackSettings(
                CallGraph(off_cpu["call_graph"]), number(off_cpu["max_stack"])
            )
        self.off_cpu, self.is_packed = bool(off_cpu), bool(body.get("packed"))
        self.is_workload_only = bool(body.get("workload_only"))
        self.calls = {str(one["name"]): bool(one["loops"]) for one in body.get("calls") or ()}

    def _read_sampling(self, sampling: Body) -> None:
        has_chains = bool(sampling.get("call_chains"))
        self.stacks = StackSettings(
            CallGraph(sampling.get("call_graph") or ("fp" if has_chains else "none")),
            number(sampling.get("max_stack") or USUAL_CHAIN_FRAMES),
            number(sampling.get("max_frames") or MOST_FRAMES),
            bool(sampling.get("scan_stack")),
        )
        if counted := [str(name) for name in sampling.get("counts") or ()]:
            if len(counted) > MAX_SAMPLE_COUNTERS:
                raise over_limit(f"its samples count more than {MAX_SAMPLE_COUNTERS} events")
            self.sample_counters = list(dict.fromkeys([str(sampling["event"]), *counted]))
        self.sampling = {
            "event": str(sampling["event"]),
            "rate_hz": optional(amount, sampling.get("rate_hz")),
            **{key: optional(number, sampling.get(key)) for key in ("period", "precise")},
            "call_chains": has_chains,
            "call_graph": self.stacks.call_graph.value,
        }

    def read_cpu(self, body: Body) -> None:
        cpu = cpu_number(body["cpu"])
        known = self.cpus.get(cpu, CpuInfo(cpu))
        self.cpus[cpu] = replace(
            known,
            name=optional(str, body.get("name")),
            pmu=optional(str, body.get("pmu")),
            capacity=optional(number, body.get("capacity")),
            cluster=cpu_number(body["cluster"]),
            revision=optional(str, body.get("revision")),
            idle_states=tuple(map(str, body.get("idle_states", known.idle_states))),
        )
        if len(self.cpus) * max(len(self.asked), len(self.counters)) > MAX_COUNTS:
            raise over_limit(f"its counters on its CPUs come to more than {MAX_COUNTS:,}")

    def read_tracepoint(self, body: Body) -> None:
        self.tracepoints[str(body["name"])] = tracepoint.parse(str(body["name"]), body["format"])
        self.strings |= {word(at): str(text) for at, text in body.get("strings", ())}

    def read_event(self, body: Body) -> None:
        values: dict[str, Any] = {f.name: word(body["attr"].get(f.name, 0)) for f in fields(Attr)}
        ids = [word(event_id) for event_id in body["ids"]]
        description = EventInfo(
            str(body["name"]),
            str(body["role"]),
            cpu_if_known(body["cpu"]),
            Attr(**values),
            self.tracepoints.get(body.get("tracepoint") or ""),
            tuple(map(str, body.get("members", ()))),
            optional(word, body.get("group")),
            bool(body.get("rises")),
            tuple(map(str, body.get("also", ()))),
            bool(body.get("stack_ring")),
        )
        self.ids.update(dict.fromkeys(ids, len(self.descriptions)))
        self.descriptions.append(description)

    def read_workload(self, body: Body) -> None:
        argv = [decode_name(argument) for argument in body["argv"]]
        pids = [task_id(body["pids"][0]), *map(task_id, body["pids"][1:])]
        flags, cgroups = (bool(body["launched"]), bool(body["exact_start"])), body.get("cgroups")
        self.workload = WorkloadInfo(pids, argv, *flags, tuple(map(str, cgroups or ())))

    def read_totals(self, body: Body) -> None:
        self.totals[str(body["name"])] = [
            (optional(task_id, tid), cpu_number(cpu), word(value))
            for tid, cpu, value in body["values"]
        ]

    def read_pace(self, body: Body) -> None:
        signals = {str(name): number(count) for name, count in body["signals"].items()}
        self.pace = {key: optional(amount, body.get(key)) for key in _PACE.split()}
        self.pace["signals"] = signals

    def read_notice(self, body: Body) -> None:
        (self.notes if body["code"] in _STANDING else self.notices).append(str(body["text"]))
        self.notice_codes.add(str(body["code"]))

    def read_trailer(self, body: Body) -> None:
        minor, major = map(number, body.get("faults") or (0, 0))
        self.trailer = Trailer(
            optional(str, body["reason"]),
            number(body["lost"]),
            optional(amount, body["recorder_cpu_s"]),
            optional(number, body.get("exit_code")),
            (minor, major),
        )
