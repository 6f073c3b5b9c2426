"""What a live view shows: the sums of the last few intervals. It has names, and no reader's ids."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import field

import numpy as np

from gatorpy.analysis.profile.shares import interval
from gatorpy.arrays.table import Array
from gatorpy.frozen import frozen, mutable
from gatorpy.model.cgroups import cgroup_name
from gatorpy.model.rows import Json
from gatorpy.model.tasks import Thread
from gatorpy.read.metadata import CpuInfo

Function = tuple[str, str]  # name and binary
BUSY, IDLE, OFFLINE = "busy", "idle", "offline"


@mutable
class Interval:
    start_ns: int
    end_ns: int
    counted_ns: int = 0  # less than its length if counting was off, or filters leave time out
    samples: int = 0
    lost: int = 0
    joules: float = 0.0
    metered_ns: int = 0
    names: dict[Thread, str] = field(default_factory=dict)
    thread_ns: Counter[Thread] = field(default_factory=Counter)
    thread_j: dict[Thread, float] = field(default_factory=lambda: defaultdict(float))
    cpu_ns: Counter[tuple[int, str]] = field(default_factory=Counter)  # by CPU and state
    # Samples, weight, the sum of the weights' squares, and the weight with that of callees:
    code: dict[tuple[Thread, Function], Array] = field(default_factory=dict)

    def add_code(self, key: tuple[Thread, Function], sums: Array) -> None:
        if (known := self.code.setdefault(key, sums)) is not sums:
            self.code[key] = known + sums

    def add(self, later: Interval) -> None:
        self.counted_ns += later.counted_ns
        self.samples += later.samples
        self.lost += later.lost
        self.joules += later.joules
        self.metered_ns += later.metered_ns
        self.names |= later.names
        self.thread_ns.update(later.thread_ns)
        self.cpu_ns.update(later.cpu_ns)
        for key, sums in later.code.items():
            self.add_code(key, sums)


@frozen
class CpuNow:
    info: CpuInfo
    is_online: bool
    khz: int | None
    khz_is_doubted: bool  # records were lost since, and a change may have been among them


@frozen
class Picture:
    window: Interval
    time_s: float  # of its end, since counting began
    is_counting: bool
    is_last: bool
    host: str
    subject: list[str]  # the workload and the filters; empty for everything
    event: str | None
    has_totals: bool
    times_threads: bool
    times_cpus: bool
    sees_idle: bool
    cpus: list[CpuNow]
    hottest_c: float | None
    warnings: list[str]
    cgroup_watts: dict[str | None, float] | None  # of a window that ended some seconds ago

    @property
    def watts(self) -> float | None:
        window = self.window
        return window.joules / window.metered_ns * 1e9 if window.metered_ns else None

    def functions(self, thread: Thread | None = None, most: int | None = None) -> list[Json]:
        """Shares of that thread's samples, or of all. The busiest is first. `error_pct` reaches the
        farther end of the 95% interval."""
        places: dict[Function, int] = {}
        own = [(f, sums) for (one, f), sums in self.window.code.items() if thread in (None, one)]
        numbers = [places.setdefault(function, len(places)) for function, _ in own]
        sums = np.zeros((len(places), 4))
        np.add.at(sums, numbers, np.array([some for _, some in own]).reshape(-1, 4))
        samples, weight, squares, total = sums.T
        if not (whole := float(weight.sum())):
            return []
        shares = weight / whole
        low, high = interval(shares, squares / whole**2, float(squares.sum()) / whole**2)
        errors = np.maximum(shares - low, high - shares)
        functions = list(places)
        return [
            {
                "function": functions[n][0],
                "binary": functions[n][1],
                "samples": round(samples[n]),
                "self_pct": 100 * float(shares[n]),
                "error_pct": 100 * float(errors[n]) if samples[n] else None,
                "total_pct": 100 * float(total[n]) / whole if self.has_totals else None,
            }
            for n in np.lexsort((-total, -weight))[:most].tolist()
        ]

    def threads(self) -> list[Json]:
        """`cpu_pct` is of one CPU, and `self_pct` of the samples. The busiest is first."""
        window, weights = self.window, defaultdict[Thread, float](float)
        for (thread, _), sums in window.code.items():
            weights[thread] += float(sums[1])
        whole = sum(weights.values())
        rows: list[Json] = [
            {
                "thread": thread,
                "name": window.names[thread],
                "cpu_pct": self._share(window.thread_ns[thread]) if self.times_threads else None,
                "self_pct": 100 * weights[thread] / whole if whole else None,
            }
            for thread in {*weights, *+window.thread_ns}
        ]
        return sorted(
            rows, key=lambda r: (-(r["cpu_pct"] or 0), -(r["self_pct"] or 0), r["thread"].tid)
        )

    def cgroups(self) -> list[Json]:
        """The rows of `threads`, added up by the cgroup that each is now in."""
        rows: dict[str | None, Json] = {}
        for one in self.threads():
            path = one["thread"].process.cgroup
            name = cgroup_name(path) if path else "[unknown]"
            row = rows.setdefault(path, {"cgroup": path, "name": name, "threads": 0})
            row["threads"] += 1
            row["watts"] = None if self.cgroup_watts is None else self.cgroup_watts.get(path, 0)
            for key in ("cpu_pct", "self_pct"):
                row[key] = None if one[key] is None else row.get(key, 0) + one[key]
        return sorted(rows.values(), key=lambda r: (-(r["cpu_pct"] or 0), -(r["self_pct"] or 0)))

    def load(self, cpus: list[int]) -> dict[str, float | None]:
        """Shares of those CPUs' time. Whatever is not accounted for is unknown, and not idle."""
        shares = {
            state: self._share(sum(self.window.cpu_ns[cpu, state] for cpu in cpus) / len(cpus))
            for state in (BUSY, IDLE, OFFLINE)
        }
        rest = 100 - sum(share or 0 for share in shares.values())
        return {
            BUSY: shares[BUSY] if self.times_cpus else None,
            IDLE: shares[IDLE] if self.sees_idle else None,
            OFFLINE: shares[OFFLINE],
            "unknown": max(0, rest) if self.window.counted_ns else None,
        }

    def _share(self, length_ns: float) -> float | None:
        return 100 * length_ns / self.window.counted_ns if self.window.counted_ns else None
