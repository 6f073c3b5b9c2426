"""The report's rows by CPU and by cluster, and their total."""

from __future__ import annotations

from collections import Counter, defaultdict

from gatorpy.analysis.energy.ledger import Ledger, energy_fields
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.totals.residency import Use
from gatorpy.commands.report.analyses import Analyses
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.model.metrics import ipc, meaning
from gatorpy.model.rows import Row
from gatorpy.read.metadata import Metadata
from gatorpy.read.reader import Reader

_NEARLY_ALL = 0.9
_SHORTEST_NS = 1_000_000  # counters and clock are read some microseconds apart


class CpuRows:
    """Times are the machine's. Samples and counts are the workload's, unless all was asked for."""

    def __init__(
        self, reader: Reader, profile: Profile, analyses: Analyses, ledger: Ledger | None
    ) -> None:
        self._reader = reader
        self._profile = profile
        self._times = analyses.times
        self._idle, self._frequency = analyses.idle, analyses.frequency
        self._interrupts = analyses.interrupts
        self._ledger = ledger
        self._length_ns = reader.windows.between(0, reader.end_ns)
        recorded = filter(reader.meta.is_recorded, reader.meta.cpus)
        self._cpus = sorted(filter(reader.selection.has_cpu, recorded))

    def by_cpu(self) -> list[Row]:
        cpus = self._reader.meta.cpus
        rows: list[Row] = [
            {"cpu": cpu, "name": cpus[cpu].name, "cluster": cpus[cpu].cluster, **self._sum([cpu])}
            for cpu in self._cpus
        ]
        return _busiest_first(rows)

    def by_cluster(self) -> list[Row]:
        meta = self._reader.meta.cpus
        clusters = defaultdict(list)
        for cpu in self._cpus:
            clusters[meta[cpu].cluster].append(cpu)
        rows = []
        for cluster, cpus in clusters.items():
            name = next((meta[cpu].name for cpu in cpus if meta[cpu].name), None)
            row: Row = {"cluster": cluster, "name": name, "pmu": meta[cpus[0]].pmu, "cpus": cpus}
            rows.append(row | self._sum(cpus))
        return _busiest_first(rows)

    def total(self) -> Row:
        return self._sum(self._cpus)

    def _sum(self, cpus: list[int]) -> Row:
        meta, profile = self._reader.meta, self._profile
        totals = [self._times.cpus[cpu] for cpu in cpus]
        busy, idle, offline = (
            sum(getattr(total, name) for total in totals)
            for name in ("busy_ns", "idle_ns", "offline_ns")
        )
        idle += self._further_idle_ns(cpus) if meta.sees_idle else 0
        length = self._length_ns * len(cpus)
        known = max(cpus, default=0) + 1
        samples = int(profile.by_cpu.samples.first(known)[cpus].sum())
        share = profile.share(float(profile.by_cpu.weight.first(known)[cpus].sum()))
        timed, ours = meta.sees_switches, sum(total.workload_ns for total in totals)
        has_subject = timed and bool(meta.workload or self._reader.selection.filters.by_task)
        states, frequencies = self._idle_states_ns(cpus), self._frequency.times_ns(cpus)
        counts = {name: self._count(name, cpus) for name in meta.asked}
        row: Row = {
            "samples": samples if meta.sampling and profile.knows_cpus else None,
            "self_pct": share if profile.knows_cpus else None,
            "busy_s": busy / 1e9 if timed else None,
            "idle_s": idle / 1e9 if meta.sees_idle else None,
            "offline_s": offline / 1e9 if timed else None,
            "unknown_s": max(0, length - busy - idle - offline) / 1e9,
            "workload_s": ours / 1e9 if has_subject else None,
            "idle_states_s": {name: ns / 1e9 for name, ns in states.items()} if states else None,
            "idle_unknown_s": max(0, idle - states.total()) / 1e9 if states else None,
            **_frequency_fields(frequencies, length - offline),
            "announced_khz": self._mean_khz(cpus, Use.BUSY, busy),
            "true_khz": self._true_khz(cpus, Use.BUSY, busy),
            "workload_khz": self._mean_khz(cpus, Use.OURS, ours),
            "workload_true_khz": self._true_khz(cpus, Use.OURS, ours),
            **self._interrupts.fields(cpus),
            "switches": sum(total.switches for total in totals) if timed else None,
            "counts": counts,
            "ipc": ipc(counts),
        }
        return row | energy_fields(*self._ledger.by_cpu.of(cpus)) if self._ledger else row

    def _idle_states_ns(self, cpus: list[int]) -> Counter[str]:
        totals: Counter[str] = Counter()
        for cpu in cpus:
            for state, length_ns in sorted((self._idle.times_ns([cpu]) or {}).items()):
                totals[self._reader.meta.cpus[cpu].idle_state(state)] += length_ns
        return totals

    def _further_idle_ns(self, cpus: list[int]) -> int:
        """The time in an idle state where the switches leave it unknown what ran."""
        totals = (self._idle.times_ns(cpus, use) for use in (Use.ANY, Use.IDLE, Use.BUSY))
        whole_ns, idle_ns, busy_ns = (one.total() if one else 0 for one in totals)
        return whole_ns - idle_ns - busy_ns

    def _mean_khz(self, cpus: list[int], use: Use, length_ns: int) -> int | None:
        """Returns the mean frequency, or None unless it is known for nearly all of that time."""
        times_ns = self._frequency.times_ns(cpus, use)
        if not times_ns or times_ns.total() < _NEARLY_ALL * length_ns:
            return None
        return round(sum(khz * time_ns for khz, time_ns in times_ns.items()) / times_ns.total())

    def _true_khz(self, cpus: list[int], use: Use, length_ns: int) -> int | None:
        """Cycles are also counted in the idle task, which are left out as its time is."""
        reader, name = self._reader, _every_cycle(self._reader.meta)
        if not name or length_ns < _SHORTEST_NS:
            return None
        totals = [self._times.cpus[cpu] for cpu in cpus]
        if reader.meta.scope is not Scope.SYSTEM:
            # Its total has the cycles of slices that were lost, too.
            cycles = self._count(name, cpus) if reader.has_every_record else None
        elif any(
            name in (t.uncounted if use is Use.BUSY else t.workload_uncounted) for t in totals
        ):
            cycles = None
        else:
            sums = (t.busy_counts if use is Use.BUSY else t.workload_counts for t in totals)
            cycles = sum(counts.get(name, 0) for counts in sums)
        return round(cycles * 1e6 / length_ns) if cycles else None

    def _count(self, name: str, cpus: list[int]) -> int | None:
        """Returns an event's count, or None unless it was counted wherever something ran."""
        meta, ours = self._reader.meta, self._profile.workload_only
        counts: dict[int, int] = defaultdict(int)
        filters, is_alone = self._reader.selection.filters, meta.scope is not Scope.SYSTEM
        is_total = is_alone or not meta.is_per_thread(name)  # of the whole run
        if (is_total and filters.by_time) or (is_alone and filters.by_task):
            return None
        if not meta.is_per_thread(name):
            read = [value for _, cpu, value in meta.totals.get(name, ()) if cpu in cpus]
            return sum(read) if read else None
        for _, cpu, value in meta.totals.get(name, ()):
            counts[cpu] += value
        found = []
        for cpu in cpus:
            totals = self._times.cpus[cpu]
            count = counts.get(cpu)
            if meta.scope is Scope.SYSTEM:
                count = (totals.workload_counts if ours else totals.counts).get(name)
            if name in (totals.workload_uncounted if ours else totals.uncounted):
                return None
            if count is not None:
                found.append(count)
            elif totals.workload_ns if ours else totals.offline_ns < self._length_ns:
                return None
        return sum(found) if found else None


def _frequency_fields(times_ns: Counter[int] | None, online_ns: int) -> Row:
    if not times_ns:
        return {"frequency_s": None, "frequency_unknown_s": None}
    return {
        "frequency_s": {str(khz): times_ns[khz] / 1e9 for khz in sorted(times_ns)},
        "frequency_unknown_s": max(0, online_ns - times_ns.total()) / 1e9,
    }


def _busiest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-(row["self_pct"] or 0), -(row["busy_s"] or 0)))


def _every_cycle(meta: Metadata) -> str | None:
    """Finds the counter that has the kernel's cycles as well as the user's, as busy time does."""
    partial = {
        description.name
        for description in meta.descriptions
        if description.role == Role.COUNTER
        and description.attr.flags & int(Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_USER)
    }
    whole = (name for name in meta.counters if meaning(name) == ("cycles", "uk"))
    return next((name for name in whole if name not in partial), None)
