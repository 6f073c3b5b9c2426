"""What the recorder and the ptrace engine say to each other."""

from __future__ import annotations

from gatorpy.frozen import frozen


@frozen
class Attach:
    """Replaces `Spawn`: seize these processes and their descendants. A `Plan` comes next."""

    pids: tuple[int, ...]
    tids: frozenset[int]  # only these threads, if any are named


@frozen
class Attached:
    refused: dict[int, int]  # the errno, for each process that could not be seized


@frozen
class RealTime:
    policy: int
    workload_priority: int
    sampler_priority: int


@frozen
class Plan:
    """Replaces `Proceed`: stay attached after exec, and sample."""

    is_on: bool
    rate_hz: float
    follows_program: bool  # in how much of `stack_bytes` it copies
    stack_bytes: int
    randomize: bool
    stop_all: bool
    max_samples: int | None
    own_cpu: int | None
    real_time: RealTime | None
    bell_path: str | None = None  # a pipe: a byte in it makes the recorder read its sensor
    flush_ns: int = 200_000_000  # between two batches


@frozen
class Switch:
    is_on: bool


@frozen
class Restate:
    """Give each thread's next sample a stack, even an unchanged one, since there is a new
    reader."""


@frozen
class Restating:
    time_ns: int


@frozen
class Finish:
    """Send what is left, and detach from every thread."""


@frozen
class Switched:
    time_ns: int
    is_on: bool


@frozen
class Records:
    sideband: bytes
    samples: dict[int | None, bytes]  # by CPU
    total_samples: int
    settled_ns: int | None  # every older record has been sent


@frozen
class CommandLine:
    time_ns: int
    pid: int
    argv: list[bytes]


@frozen
class Remark:
    code: str
    text: str


@frozen
class SampleLimitReached:
    """The sampler has taken `max_samples`."""


@frozen
class Pace:
    asked_hz: float
    reached_hz: float | None
    ticks: int
    missed_ticks: int
    stops: int
    calls: int
    held_ns: int
    held_per_sample_ns: int | None
    run_ns: int
    run_without_holds_ns: int
    signals: dict[str, int]


@frozen
class Finished:
    pace: Pace
    cpu_s: float  # the helper's own


Request = Attach | Plan | Switch | Restate | Finish
Report = (
    Attached | Switched | Restating | Records | CommandLine | Remark | SampleLimitReached | Finished
)
