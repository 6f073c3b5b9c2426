"""A report's `overview`: the figures that say why a run took as long as it did."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import Final, Literal

import numpy as np

from gatorpy.analysis.profile.call_sites import call_sites
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.profile.shares import AMOUNTS, NO_SHARE, Share, Shares
from gatorpy.arrays.table import Array, Sums, Table
from gatorpy.commands.report.analyses import Analyses
from gatorpy.commands.report.cpu_rows import CpuRows
from gatorpy.commands.report.resource_rows import device_use, memory_use
from gatorpy.commands.report.task_rows import task_rows
from gatorpy.commands.report.wait_rows import path_rows
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.rows import (
    BlockedIn,
    ClusterUse,
    Json,
    OtherProcess,
    OverviewRow,
    PathRow,
    Rival,
    Row,
    ThreadSums,
)
from gatorpy.model.tasks import Process
from gatorpy.read.filters import ShownFrames
from gatorpy.read.metadata import CLOCKS
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import KERNEL
from gatorpy.read.tasks import IDLE

_LISTED = 10
_MACHINE: Final = ("busy_s", "idle_s", "offline_s", "unknown_s")
_OF_TIME = re.compile(
    r"(?:^|/)(?:(?:cpu|task)-clock|(?:cpu[-_]|ref-)?cycles)(?![\w-])", re.IGNORECASE
)


def _with_quota(times: dict[str, float] | None, threads: ThreadSums) -> dict[str, float] | None:
    """Splits the wall time's wait for a CPU as the threads' own waits are split."""
    if not (times and (quota_s := threads["quota_s"])):
        return times
    held_s = times["runnable_s"] * quota_s / (quota_s + (threads["runnable_s"] or 0))
    return times | {"runnable_s": times["runnable_s"] - held_s, "quota_s": held_s}


class Overview:
    """Computes the overview of the workload, the tasks that the filters name, or the machine."""

    def __init__(
        self, reader: Reader, analyses: Analyses, profile: Profile, shares: Shares
    ) -> None:
        self._reader, self._analyses, self._profile, self._shares = (
            reader,
            analyses,
            profile,
            shares,
        )
        self._of_tasks = profile.workload_only or reader.meta.scope is Scope.WORKLOAD
        labels = reader.tasks.labels
        self._is_idle = np.array([thread.tid == IDLE for thread, _ in labels], bool)
        self._is_ours: Array = np.zeros(len(labels), bool)
        if self._of_tasks:
            self._is_ours = reader.selection.subject(np.arange(len(labels)))

    def figures(self) -> OverviewRow:
        reader, analyses, meta = self._reader, self._analyses, self._reader.meta
        cpus = CpuRows(reader, self._profile, analyses, None)
        total, clusters = cpus.total(), cpus.by_cluster()
        times = analyses.ticks if meta.is_ptrace else analyses.waits
        sees_others = meta.scope is Scope.SYSTEM
        machine: Json = {key: total[key] for key in _MACHINE}
        machine["cpus"] = sum(len(row["cpus"]) for row in clusters)
        idle_weight = self._profile.by_label.weight.first(len(self._is_idle))[self._is_idle].sum()
        threads = self._threads() if self._of_tasks else None
        quota_s = threads["quota_s"] if threads else None
        labels = (reader.tasks.labels[label] for label in np.flatnonzero(self._is_ours))
        # A shell's child has the shell's name until its exec, but its memory is the new program's.
        by_name = bool(reader.selection.filters.comms)
        ours = {one.process.pid for one, name in labels if name == one.name or not by_name}
        kernel, counts = self._kernel(float(idle_weight)), self._profile.counts
        stolen = analyses.profiles.stolen()
        return {
            "subject": "tasks" if self._of_tasks else "machine",
            "wall_time": _with_quota(times.wall_time(), threads) if threads else None,
            "life_s": analyses.waits.life_s() if self._of_tasks else None,
            "wall_time_notes": analyses.waits.warnings() if self._of_tasks else [],
            "threads": threads,
            "stolen_s": round(stolen.stolen_s, 3) if stolen else None,
            "ipc": total.get("ipc") or (counts.whole()["ipc"] if counts else None),
            "kernel_pct": kernel.pct,
            "kernel_low_pct": kernel.low_pct,
            "kernel_high_pct": kernel.high_pct,
            "idle_samples_pct": self._profile.share(float(idle_weight)),
            "clusters": self._clusters(clusters),
            "machine": machine if sees_others and meta.sees_switches else None,
            "others": self._others() if sees_others else None,
            "waited_behind": self._rivals() if self._of_tasks and not quota_s else None,
            "blocked_in": self._blocked_in() if self._of_tasks else None,
            "critical_path": self._path(),
            "memory": memory_use(reader, analyses.resources, ours),
            "devices": device_use(analyses.resources, analyses.saturation),
            "marks": analyses.phases.totals(),
            "quality": {
                "complete": bool(meta.trailer) and not reader.is_damaged,
                "lost": reader.lost or (None if "loss_uncounted" in meta.notice_codes else 0),
                "recorder_cpu_s": meta.trailer.recorder_cpu_s if meta.trailer else None,
                "held_s": self._held_s(),
            },
            "findings": [],
        }

    def _path(self) -> list[PathRow] | None:
        """Only where there is more than one thread to choose among."""
        path, tasks = self._analyses.path, self._reader.tasks
        threads = {one for one, _ in tasks.labels if one.process.in_workload and one.tid > 0}
        if not path or len(threads) < 2 or path.activities.why_not():
            return None
        return path_rows(self._reader, path)[:_LISTED]

    def _threads(self) -> ThreadSums:
        rows = task_rows(self._reader, self._profile, self._analyses, None, "thread")
        timed = [row for row in rows if row["cpu_s"] is not None]

        def total(key: Literal["cpu_s", "runnable_s", "quota_s", "blocked_s"]) -> float | None:
            values = [row[key] for row in timed]
            return sum(filter(None, values)) if values and None not in values else None

        return {
            "count": len(rows),
            "cpu_s": total("cpu_s"),
            "runnable_s": total("runnable_s"),
            "quota_s": total("quota_s"),
            "blocked_s": total("blocked_s"),
        }

    def _kernel(self, idle_weight: float) -> Share:
        """Returns the kernel's share of the weight, leaving out idle CPUs."""
        reader, stacks = self._reader, self._shares.stacks
        in_kernel = reader.stacks.places_of(reader.stacks.leaves_of(stacks.stack)).binary == KERNEL
        parts = Table(**{name: stacks[name][in_kernel].sum(keepdims=True) for name in AMOUNTS})
        parts.weight[:] = parts.sampled[:] = max(0.0, float(parts.weight[0]) - idle_weight)
        own = [d.attr for d in reader.meta.samplers_of(self._profile.event)]
        is_partial = any(attr.flags & (Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_USER) for attr in own)
        # A share of page faults or of instructions is no share of time.
        is_partial |= reader.selection.filters.frames is ShownFrames.PYTHON
        is_partial |= not _OF_TIME.search(self._profile.event or "")
        if is_partial or reader.meta.is_ptrace or reader.selection.filters.by_code:
            return NO_SHARE
        return self._shares.of(parts)[0]

    def _clusters(self, rows: list[Row]) -> list[ClusterUse]:
        meta, narrowed = self._reader.meta, self._profile.workload_only
        times_s = [row["workload_s" if narrowed else "busy_s"] for row in rows]
        whole_s = sum(time_s or 0 for time_s in times_s)
        is_clock = (self._profile.event or "").startswith(CLOCKS)
        self._shares.add_to_cpus(rows)
        found: list[ClusterUse] = []
        for row, time_s in zip(rows, times_s, strict=True):
            time_pct = row["self_pct"] if is_clock and time_s is None else None
            if whole_s:
                time_pct = round(100 * (time_s or 0) / whole_s, 4)
            found.append(
                {
                    "cluster": row["cluster"],
                    "name": row["name"],
                    "cpus": row["cpus"],
                    "self_pct": row["self_pct"],
                    "self_low_pct": row["self_low_pct"],
                    "self_high_pct": row["self_high_pct"],
                    "size": meta.cluster_sizes().get(row["cluster"]),
                    "cpu_s": time_s,
                    "time_pct": time_pct,
                    "announced_khz": row["workload_khz" if narrowed else "announced_khz"],
                    "true_khz": row["workload_true_khz" if narrowed else "true_khz"],
                }
            )
        return sorted(found, key=lambda row: -(row["time_pct"] or row["self_pct"] or 0))

    def _others(self) -> list[OtherProcess] | None:
        """Lists other processes by CPU time or, if that is not known, by samples."""
        counted = ~self._is_ours & ~self._is_idle
        if self._reader.meta.sees_switches:
            return [
                {"name": name, "processes": count, "cpu_s": time_ns / 1e9, "self_pct": None}
                for name, count, time_ns in self._by_name(self._analyses.times.cpu_ns, counted)
            ]
        if self._of_tasks:
            return None
        share = self._profile.share
        return [
            {"name": name, "processes": count, "cpu_s": None, "self_pct": share(weight)}
            for name, count, weight in self._by_name(self._profile.by_label.weight, counted)
        ]

    def _rivals(self) -> list[Rival] | None:
        """A name of None stands for the subject's own threads."""
        if not (self._analyses.rivals and self._analyses.waits.is_measured):
            return None
        waited_ns = self._analyses.rivals.waited_ns
        own_ns = float(waited_ns.first(len(self._is_ours))[self._is_ours].sum())
        found: list[tuple[str | None, float]] = [(None, own_ns)] if own_ns else []
        found += [(name, time_ns) for name, _, time_ns in self._by_name(waited_ns, ~self._is_ours)]
        found.sort(key=lambda entry: -entry[1])
        return [{"name": name, "runnable_s": time_ns / 1e9} for name, time_ns in found]

    def _by_name(self, sums: Sums, counted: Array) -> list[tuple[str, int, float]]:
        """The names of processes, how many have each, and their amount; largest first."""
        labels = self._reader.tasks.labels
        amounts = sums.first(len(labels)) * counted
        totals: Counter[str] = Counter()
        processes: dict[str, set[Process]] = defaultdict(set)
        for label in np.flatnonzero(amounts).tolist():
            process = labels[label][0].process
            totals[process.name] += amounts[label].item()
            processes[process.name].add(process)
        return [(name, len(processes[name]), total) for name, total in totals.most_common(_LISTED)]

    def _blocked_in(self) -> list[BlockedIn] | None:
        """Adds up blocked time by the innermost function outside the kernel and the C library."""
        if not self._analyses.blocked:
            return None
        reader = self._reader
        stacks = self._analyses.blocked.chosen().stacks(len(reader.stacks))
        stacks = stacks[stacks.samples > 0]
        functions, chosen = np.unique(call_sites(reader, stacks.stack), return_inverse=True)
        named = [reader.names.functions[function] for function in functions.tolist()]
        times_ns = np.bincount(chosen, stacks.weight, len(named))
        return [
            {"function": named[n][0], "binary": named[n][1], "blocked_s": float(times_ns[n]) / 1e9}
            for n in np.argsort(-times_ns, kind="stable")[:_LISTED].tolist()
            if times_ns[n]
        ]

    def _held_s(self) -> float | None:
        """Returns how long the recorder stopped the workload's threads."""
        if not self._reader.meta.is_ptrace:
            return self._reader.tally["paused_ns"] / 1e9
        held_ns = (self._reader.meta.pace or {}).get("held_ns")
        return None if held_ns is None else held_ns / 1e9
