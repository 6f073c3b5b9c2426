"""Which part of a capture the user asked for."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from enum import Enum

from gatorpy.frozen import frozen


class ShownFrames(Enum):
    MIXED = "mixed"  # Python's in place of the interpreter's own
    NATIVE = "native"
    PYTHON = "python"
    ALL = "all"  # only for `pack`, which must name both kinds


@frozen
class Filters:
    """Which part of a capture to look at. One that is empty lets everything through."""

    time_s: tuple[tuple[float, float | None], ...] = ()  # from the moment that counting began
    during: tuple[str, ...] = ()
    pids: frozenset[int] = frozenset()
    tids: frozenset[int] = frozenset()
    comms: tuple[str, ...] = ()
    cpus: frozenset[int] = frozenset()
    binaries: tuple[str, ...] = ()
    mode: str | None = None  # "user" or "kernel"
    frames: ShownFrames = ShownFrames.MIXED
    slowest: int | None = None  # of the phases that `during` names, only so many
    cgroups: tuple[str, ...] = ()

    @property
    def by_time(self) -> bool:
        return bool(self.time_s or self.during)

    @property
    def by_task(self) -> bool:
        return bool(self.pids or self.tids or self.comms or self.cgroups)

    @property
    def by_code(self) -> bool:
        return bool(self.binaries or self.mode)

    def __bool__(self) -> bool:
        return self.by_time or self.by_task or self.by_code or bool(self.cpus)

    def typed(self) -> list[str]:
        """Returns the filters as flags, for a title."""
        ranges = [f"{start:g}-{'' if end is None else f'{end:g}'}" for start, end in self.time_s]
        lists: dict[str, Iterable[object]] = {
            "--during": self.during,
            "--pid": sorted(self.pids),
            "--tid": sorted(self.tids),
            "--comm": self.comms,
            "--cgroup": self.cgroups,
            "-C": sorted(self.cpus),
            "--binary": self.binaries,
        }
        flags = [f"--time {one}" for one in ranges]
        flags += [f"{flag} {','.join(map(str, some))}" for flag, some in lists.items() if some]
        if self.slowest:
            flags.append(f"--slowest {self.slowest}")
        if self.frames is not ShownFrames.MIXED:
            flags.append(f"--frames {self.frames.value}")
        return [*flags, f"--{self.mode}"] if self.mode else flags


NO_FILTERS = Filters()


def checked_filters(
    time: tuple[float | None, float | None] | None,
    during: str | Iterable[str],
    pid: int | Iterable[int],
    tid: int | Iterable[int],
    comm: str | Iterable[str],
    cpu: int | Iterable[int],
    binary: str | Iterable[str],
    mode: str | None,
    frames: str,
    slowest: int | None,
    cgroup: str | Iterable[str],
) -> Filters:
    """Validates the Python API's arguments, each of which is one value or several."""

    def names(given: str | Iterable[str]) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) else tuple(given)

    def numbers(given: int | Iterable[int]) -> frozenset[int]:
        return frozenset(map(operator.index, given if isinstance(given, Iterable) else [given]))

    start_s, end_s = time or (None, None)
    end_s = None if end_s == math.inf else end_s
    if not 0 <= (start_s or 0) < (math.inf if end_s is None else end_s):
        raise ValueError(f"time must be a start and a later end, in seconds, not {time!r}")
    if mode not in (None, "user", "kernel"):
        raise ValueError(f"mode must be user or kernel, not {mode!r}")
    if frames not in ("mixed", "native", "python") or (mode and frames == "python"):
        raise ValueError(f"frames must be mixed, native or, without a mode, python; not {frames!r}")
    if slowest is not None and not (during and operator.index(slowest) > 0):
        raise ValueError(f"slowest must go with during, and be above 0; not {slowest!r}")
    ranges = ((start_s or 0, end_s),) if time else ()
    tasks = numbers(pid), numbers(tid), names(comm)
    return Filters(
        ranges,
        names(during),
        *tasks,
        numbers(cpu),
        names(binary),
        mode,
        ShownFrames(frames),
        slowest,
        names(cgroup),
    )
