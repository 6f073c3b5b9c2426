"""What the recorder and its helper process say to each other, one message to a packet."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from gatorpy.formats.kernel.perf_abi import Attr
from gatorpy.frozen import frozen

if TYPE_CHECKING:  # only the ptrace engine pays for these
    from gatorpy.tracer.sampling.messages import Report, Request

MAX_BYTES = 1 << 17


@frozen
class Spawn:
    """Fork the workload, and hold it before exec."""

    must_trace: bool = False  # even a setuid one


@frozen
class Proceed:
    """Let it go on to its next step."""


@frozen
class Brake:
    """Replaces `Proceed`: stay attached after exec, and pause each thread."""

    attrs: dict[int, Attr]  # the sampled event, by CPU or for any
    period: int
    samples: int  # how many all threads together may take between two drains


@frozen
class Paused:
    """A thread is held until the recorder has drained the rings and says `Proceed`."""

    tid: int
    time_ns: int
    is_braked: bool


@frozen
class Held:
    pid: int
    privileged: bool  # setuid or the like, so deliberately not traced
    ptrace_errno: int  # why it could not be traced, or 0


@frozen
class Executed:
    """The exec succeeded. If the process is traced, it is stopped before its first instruction."""


@frozen
class Failed:
    step: str  # "fork", "user", "pin" or "exec"
    errno: int


@frozen
class Usage:
    """Resource usage from exec on. The kernel's peak memory spans exec, so a lower one is
    hidden."""

    user_s: float
    system_s: float
    max_rss_kib: int | None
    minor_faults: int
    major_faults: int
    voluntary_switches: int
    involuntary_switches: int
    blocks_in: int
    blocks_out: int


@frozen
class Exited:
    exit_code: int  # as a shell gives it: 128 + N for signal N
    signal: int | None
    usage: Usage


Message: TypeAlias = (
    "Spawn | Proceed | Brake | Paused | Held | Executed | Failed | Exited | Request | Report"
)
