"""What a report is asked."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

BY_CODE = ("function", "binary", "line")
BY_TASK = ("thread", "process")
BY_CPU = ("cpu", "cluster")


class Time(Enum):
    """What a sample weighs. Only the ptrace engine samples threads that are not running."""

    RUNNING = "running"  # its period
    BLOCKED = "blocked-time"
    WALL = "wall-time"


@dataclass(frozen=True)
class Question:
    by: str
    system: bool = False
    children: bool = True
    event: str | None = None
    time: Time = Time.RUNNING
    inline: bool = True
    by_energy: bool = False  # shares are of the energy, not of the samples' weight
    idle_power_w: float | None = None
