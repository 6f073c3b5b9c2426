"""What the user asked a run to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from enum import Enum

from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.perf_abi import LARGEST_COPY
from gatorpy.formats.stream.live import Address
from gatorpy.formats.stream.roles import CallGraph, Scope
from gatorpy.frozen import frozen
from gatorpy.tracer.command import Command

DEFAULT_RATE_HZ = 997  # a prime, so as not to run in step with timers
HIGHEST_RATE_HZ = 1 << 62  # stands for whatever the engine allows
DEFAULT_RING_BYTES = 4 << 20
LARGEST_RING_BYTES = 1 << 30
DEFAULT_STACK_BYTES = 8 << 10
DEFAULT_LIVE_S = 0.25
DEFAULT_FLIGHT_BYTES = 64 << 20
AUTO, NONE, MODEL = "auto", "none", "model"
DEFAULT_SENSOR_HZ = 100


@frozen
class Cut:
    """A moment at which a reader can begin or stop. Every CPU's counters were read between its
    times, and no record from after its start had been written by then."""

    start_ns: int
    end_ns: int
    khz: dict[int, int | None] = field(default_factory=dict)


Cutter = Callable[[Callable[[Cut], None]], None]  # makes a cut, now or soon, and passes it on


@frozen
class SensorOptions:
    spec: str = AUTO
    rate_hz: float | None = None  # None where it was not typed


class Reason(Enum):
    """Why a run ended."""

    EXIT = "exit"
    DURATION = "duration"
    MAX_SIZE = "max_size"
    MAX_SAMPLES = "max_samples"
    ENTER = "enter"
    SIGNAL = "signal"
    FAILURE = "failure"


@frozen
class Target:
    """What to watch and for how long. With no command and no pids, the system."""

    command: Command | None = None
    pids: tuple[Pid, ...] = ()
    scope: Scope | None = None  # None: the whole system where that is allowed
    cpus: frozenset[int] | None = None
    delay_s: float = 0.0
    duration_s: float | None = None
    paused: bool = False
    enter_stops: bool = False
    rusage: bool = False
    tids: frozenset[int] = frozenset()  # of `pids`, only these threads and what they start
    cgroups: tuple[str, ...] = ()  # patterns: whoever is in such a cgroup is the workload
    asks_jvms: bool = False  # to name their compiled code


@frozen
class LiveOptions:
    """Options for a capture that is read while it is made."""

    within_s: float = DEFAULT_LIVE_S  # from an event to its reader
    address: Address | None = None
    token: bytes = field(default=b"", repr=False)  # for TCP; empty to have one made

    @property
    def pass_s(self) -> float:
        """An event can wait for two passes, a JIT map's and the drain's, and then for a reader."""
        return 0.3 * self.within_s


@frozen
class FlightOptions:
    """Options for a recording of which only the newest part is kept."""

    last_s: float
    most_bytes: int = DEFAULT_FLIGHT_BYTES
    dumps_inline: bool = False  # all go to the output, end to end, for `--remote` to take apart


@frozen
class RotationOptions:
    folder: str
    interval_s: float
    keep_bytes: int | None
    packer: tuple[str, ...]  # the command that packs and publishes the folder's drafts, if any


@frozen
class RecordOptions:
    target: Target
    output: str
    version: str
    events: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    samples_each: bool = False  # every counted event, where otherwise a sample reads them
    sample: str | None = None
    rate_hz: int | None = None
    period: int | None = None
    call_graph: CallGraph = CallGraph.AUTO
    stack_bytes: int = DEFAULT_STACK_BYTES  # copied with each sample, for `CallGraph.DWARF`
    registers: int = 0  # a bit for each
    data_address: bool = False
    off_cpu: bool = False  # take a call chain at each switch
    irq: bool = False
    timed_calls: tuple[str, ...] = ()  # each FUNCTION[@BINARY]
    syscalls: bool = False
    ring_bytes: int | None = None
    watermark_bytes: int | None = None
    block: bool = False  # pause the command, where otherwise a full ring would lose records
    codec: str | None = None
    max_bytes: int | None = None
    sensor: SensorOptions = field(default_factory=SensorOptions)
    live: LiveOptions | None = None
    flight: FlightOptions | None = None
    rotation: RotationOptions | None = None


@frozen
class PtraceOptions:
    """`record` with the ptrace engine."""

    target: Target
    output: str
    version: str
    remarks: tuple[tuple[str, str], ...] = ()  # notices on how the engine was chosen
    rate_hz: float = DEFAULT_RATE_HZ
    randomize: bool = False
    stop_all: bool = False
    max_samples: int | None = None
    call_graph: CallGraph = CallGraph.AUTO
    stack_bytes: int = LARGEST_COPY
    scan_stack: bool = False
    max_frames: int | None = None
    isolate: bool = False
    real_time: tuple[int, int] | None = None  # policy and priority
    codec: str | None = None
    max_bytes: int | None = None
    sensor: SensorOptions = field(default_factory=SensorOptions)
    live: LiveOptions | None = None
    flight: FlightOptions | None = None
    rotation: RotationOptions | None = None


class Split(Enum):
    NONE = "none"
    CPU = "cpu"
    CLUSTER = "cluster"


@frozen
class StatOptions:
    target: Target
    events: tuple[str, ...] = ()
    split: Split = Split.NONE
    interval_s: float | None = None
    repeat: int = 1
    detail: int = 0
    by_cgroup: bool = False
    metrics: tuple[str, ...] = ()
