"""The JSON that `report`, `diff` and `annotate` print. The docs say what each field means.

None stands for a value that was not measured.
"""

# Its annotations are not postponed, since TypedDict would compile each of them from its text.
from typing import Any, TypedDict

from gatorpy.formats.ids import Pid

Json = dict[str, Any]  # for values that only pass through, such as the viewer's private answers


class Heading(TypedDict, total=False):
    """The fields that identify a row. `GROUPINGS` lists which of them each `--by` key has."""

    function: str
    binary: str
    file: str | None
    line: int | None
    pid: int | None
    tid: int | None
    cgroup: str | None
    name: str | None
    cpu: int
    cpus: list[int]
    cluster: int
    pmu: str | None


class Latency(TypedDict):
    count: int
    median_s: float
    p99_s: float
    worst_s: float
    worst_time_ns: int
    worst_waker_tid: int | None
    worst_waker_name: str | None


class Interrupt(TypedDict):
    kind: str
    name: str
    count: int
    time_s: float


class Counts(TypedDict, total=False):
    """What a row counted. Only rows of code have the last two."""

    counts: dict[str, int | None]
    ipc: float | None
    metrics: dict[str, float]
    blurred: bool | None


class Row(Heading, Counts, total=False):
    """A row of a report. Its fields depend on `--by`, on the weight and on the capture."""

    samples: int | None
    self_pct: float | None
    self_low_pct: float | None
    self_high_pct: float | None
    joules: float | None
    watts: float | None
    # By code, and in call graphs:
    total_pct: float | None
    total_low_pct: float | None
    total_high_pct: float | None
    total_joules: float | None
    guessed_pct: float | None
    inlined: bool
    language: str | None
    running_s: float
    syscalls: dict[str, float]
    # In call graphs:
    depth: int
    parent: int | None
    recursive: bool
    total_samples: int
    wall_s: float
    # By thread, process or cgroup:
    cpu_s: float | None
    runnable_s: float | None
    quota_s: float | None
    blocked_s: float | None
    migrations: int | None
    wakeup_latency: Latency | None
    # By process:
    argv: list[str] | None
    parent_pid: int | None
    start_s: float | None
    end_s: float | None
    peak_rss_bytes: int | None
    peak_is_final: bool | None
    minor_faults: int | None
    major_faults: int | None
    gpu_s: float | None
    gpu_peak_bytes: int | None
    # Those, and by CPU or cluster:
    unknown_s: float | None
    switches: int | None
    # By CPU or cluster:
    busy_s: float | None
    idle_s: float | None
    offline_s: float | None
    workload_s: float | None
    idle_states_s: dict[str, float] | None
    idle_unknown_s: float | None
    frequency_s: dict[str, float] | None
    frequency_unknown_s: float | None
    announced_khz: int | None
    true_khz: int | None
    workload_khz: int | None
    workload_true_khz: int | None
    irq_s: float | None
    softirq_s: float | None
    interrupts: list[Interrupt] | None


class Wait(TypedDict):
    blocked_s: float
    syscall: str | None
    state: str | None
    stack: list[str]


class Phase(TypedDict):
    name: str
    count: int
    duration_s: float


class Lengths(TypedDict):
    count: int
    total_s: float | None
    median_s: float | None
    p99_s: float | None
    max_s: float | None
    max_start_s: float | None


NO_LENGTHS = Lengths(count=0, total_s=None, median_s=None, p99_s=None, max_s=None, max_start_s=None)


class PhaseRow(Lengths):
    name: str


class SyscallRow(PhaseRow):
    errors: int
    errnos: dict[str, int]


class CallSiteRow(Lengths):
    call_site: str | None
    binary: str | None
    syscall: str | None
    name: str  # of the thread that waited longest


class WaitRow(TypedDict):
    pid: int | None
    tid: int | None
    name: str
    start_s: float
    duration_s: float
    idle: bool
    call_site: str | None
    stack: list[str] | None
    syscall: str | None
    waker_tid: int | None
    waker_name: str | None
    waker_stack: list[str] | None
    waker_call_site: str | None
    waker_function: str | None


class HotFunction(TypedDict):
    function: str
    binary: str
    self_pct: float


class PathWaitRow(TypedDict):
    call_site: str | None
    waker_name: str | None
    followed: bool
    count: int
    blocked_s: float


class PathRow(TypedDict):
    pid: int | None
    tid: int | None
    name: str
    argv: list[str] | None
    running_s: float | None
    runnable_s: float | None
    blocked_s: float | None
    path_s: float
    functions: list[HotFunction]
    waits: list[PathWaitRow]


class Unnamed(TypedDict):
    binary: str
    self_pct: float
    cause: str


class Energy(TypedDict):
    total_j: float | None
    mean_w: float | None
    idle_j: float | None
    other_processes_j: float | None
    unseen_j: float | None
    baseline_j: float | None
    source: str
    sensor: str
    gap_s: float


class WorkloadRow(TypedDict):
    argv: list[str]
    pid: int
    pids: list[Pid]
    exit_code: int | None
    exact_start: bool


class ThreadSums(TypedDict):
    count: int
    cpu_s: float | None
    runnable_s: float | None
    quota_s: float | None
    blocked_s: float | None


class ClusterUse(Row):
    size: str | None
    time_pct: float | None


class OtherProcess(TypedDict):
    name: str
    processes: int
    cpu_s: float | None
    self_pct: float | None


class Rival(TypedDict):
    name: str | None
    runnable_s: float


class BlockedIn(TypedDict):
    function: str
    binary: str
    blocked_s: float


class CaptureQuality(TypedDict):
    complete: bool
    lost: int | None
    recorder_cpu_s: float | None
    held_s: float | None


class Victim(TypedDict):
    pid: int | None
    name: str | None
    in_workload: bool | None


class MemoryUse(TypedDict):
    largest: str | None  # the process that had the peak
    peak_rss_bytes: int | None
    peak_is_final: bool | None
    minor_faults: int | None
    major_faults: int | None
    swapped_in_bytes: int | None
    swapped_out_bytes: int | None
    pressure_pct: dict[str, float]
    oom_kills: list[Victim]


class DeviceUse(TypedDict):
    name: str
    mean: float
    unit: str
    blocked_while_saturated_s: float | None


class Finding(TypedDict):
    code: str
    text: str


class OverviewRow(TypedDict):
    subject: str
    wall_time: dict[str, float] | None
    life_s: float | None
    wall_time_notes: list[str]
    threads: ThreadSums | None
    stolen_s: float | None
    ipc: float | None
    kernel_pct: float | None
    kernel_low_pct: float | None
    kernel_high_pct: float | None
    idle_samples_pct: float | None
    clusters: list[ClusterUse]
    machine: Json | None
    others: list[OtherProcess] | None
    waited_behind: list[Rival] | None
    blocked_in: list[BlockedIn] | None
    critical_path: list[PathRow] | None
    memory: MemoryUse
    devices: list[DeviceUse]
    marks: list[Phase]
    quality: CaptureQuality
    findings: list[Finding]


# Of a row by process or by cgroup: those that add up, and then its peaks.
SUMS: tuple[str, ...] = ("cpu_s", "runnable_s", "quota_s", "blocked_s", "joules", "gpu_s")
SUMS += ("switches", "migrations", "minor_faults", "major_faults")
FIGURES = (*SUMS, "peak_rss_bytes", "gpu_peak_bytes")


class Report(TypedDict, total=False):
    by: str
    scope: str
    filters: list[str]
    workload: WorkloadRow | None
    start_ns: int | None
    duration_s: float | None
    weight: str | None
    samples: int
    effective_samples: float | None
    total_weight: float
    capture: str
    unsampled_pct: float | None
    rows: list[Row]
    throttled: Json | None
    conditions: list[str]
    warnings: list[str]
    # Only in some reports:
    unnamed: list[Unnamed]
    broken_stacks_pct: float | None
    energy: Energy
    captures: int  # of a folder
    pruned: int
    waits: list[Wait]
    total: Row
    overview: OverviewRow


class RowCost(Counts, total=False):
    samples: int
    self_cost: float | None
    self_pct: float | None
    total_cost: float | None
    total_pct: float | None


class DiffRow(Heading, total=False):
    before: RowCost
    after: RowCost
    change_pct: float | None
    noise_pct: float | None
    verdict: str
    changed: bool
    total_change_pct: float | None
    total_noise_pct: float | None
    total_verdict: str
    total_changed: bool


class AnnotatedRow(Counts, total=False):
    """A source line or an instruction. Its shares are of its function's."""

    samples: int
    self_pct: float | None
    total_pct: float | None
    file: str | None
    line: int | None
    inlined: list[Json]
    text: str | None
    address: int
    size: int | None
    target: int | None
    target_name: str | None
