"""What a recording tells its caller, as it goes and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import trio

from gatorpy.frozen import frozen
from gatorpy.record.control import Control
from gatorpy.record.destination import Written
from gatorpy.record.notices import Notice
from gatorpy.record.options import Reason
from gatorpy.tracer.messages import Exited

if TYPE_CHECKING:
    from gatorpy.tracer.sampling.messages import Pace

_STATUS_S = 0.5


@frozen
class Progress:
    counting: bool
    counted_s: float
    samples: dict[int, int] | None  # estimates, by CPU; None without a sampler
    wakeups: dict[int, int]
    lost: int
    processes: int
    size_bytes: int
    pauses: int
    paused_s: float
    is_exact: bool = False  # the number of samples


@frozen
class Kept:
    """What `--last` left of a recording."""

    duration_s: float
    size_bytes: int


@frozen
class Outcome:
    progress: Progress
    reason: Reason
    signal: int | None
    exit: Exited | None
    recorder_cpu_s: float
    kept: Kept | None
    files: list[Written]
    is_system: bool
    pace: Pace | None = None  # from the ptrace engine
    ring_bytes: int = 0
    has_small_rings: bool = False  # for want of locked memory


class Console(Protocol):
    @property
    def shows_progress(self) -> bool: ...

    def notice(self, notice: Notice) -> None: ...

    def announce(self, *lines: str) -> None:
        """Unlike a notice, it is not kept in the capture."""

    def progress(self, progress: Progress) -> None: ...


async def show_progress(console: Console, control: Control, now: Callable[[], Progress]) -> None:
    while console.shows_progress and not control.reason:
        console.progress(now())
        await trio.sleep(_STATUS_S)
