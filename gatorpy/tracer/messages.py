"""What the recorder and its helper process say to each other, one message to a packet."""

from __future__ import annotations

from dataclasses import dataclass

MAX_BYTES = 4096


@dataclass(frozen=True)
class Spawn:
    """Fork the workload, and hold it before exec."""


@dataclass(frozen=True)
class Proceed:
    """Let it go on to its next step."""


@dataclass(frozen=True)
class Held:
    pid: int
    privileged: bool  # setuid or the like, so deliberately not traced
    ptrace_errno: int  # why it could not be traced, or 0


@dataclass(frozen=True)
class Executed:
    """Its exec succeeded. If it is traced, it is stopped before its first instruction."""


@dataclass(frozen=True)
class Failed:
    step: str  # "fork", "user", "pin" or "exec"
    errno: int


@dataclass(frozen=True)
class Usage:
    user_s: float
    system_s: float
    max_rss_kib: int
    minor_faults: int
    major_faults: int
    voluntary_switches: int
    involuntary_switches: int
    blocks_in: int
    blocks_out: int


@dataclass(frozen=True)
class Exited:
    exit_code: int  # as a shell gives it: 128 + N for signal N
    signal: int | None
    usage: Usage


Message = Spawn | Proceed | Held | Executed | Failed | Exited
