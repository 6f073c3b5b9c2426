"""The report's rows by CPU and by cluster, and their total."""

from __future__ import annotations

from collections import defaultdict

from gatorpy.analysis.energy.ledger import Ledger, energy_fields
from gatorpy.analysis.power_states import PowerStates
from gatorpy.analysis.profile import Profile, Row
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.schedule import Schedule
from gatorpy.formats.roles import Scope


class CpuRows:
    """Times are the machine's. Samples and counts are the workload's, unless all was asked for."""

    def __init__(
        self,
        reader: Reader,
        profile: Profile,
        schedule: Schedule,
        power: PowerStates,
        ledger: Ledger | None,
    ) -> None:
        self._reader = reader
        self._profile = profile
        self._schedule = schedule
        self._power = power
        self._ledger = ledger
        self._length_ns = reader.windows.between(0, reader.end_ns)
        self._cpus = sorted(filter(reader.facts.is_recorded, reader.facts.cpus))

    def by_cpu(self) -> list[Row]:
        cpus = self._reader.facts.cpus
        return _busiest_first(
            [
                {"cpu": cpu, "name": cpus[cpu].name, "cluster": cpus[cpu].cluster}
                | self._sum([cpu])
                for cpu in self._cpus
            ]
        )

    def by_cluster(self) -> list[Row]:
        facts = self._reader.facts.cpus
        clusters = defaultdict(list)
        for cpu in self._cpus:
            clusters[facts[cpu].cluster].append(cpu)
        rows = []
        for cluster, cpus in clusters.items():
            name = next((facts[cpu].name for cpu in cpus if facts[cpu].name), None)
            heading = {"cluster": cluster, "name": name, "pmu": facts[cpus[0]].pmu, "cpus": cpus}
            rows.append(heading | self._sum(cpus))
        return _busiest_first(rows)

    def total(self) -> Row:
        return self._sum(self._cpus)

    def _sum(self, cpus: list[int]) -> Row:
        facts, profile = self._reader.facts, self._profile
        totals = [self._schedule.cpus[cpu] for cpu in cpus]
        busy, idle, offline = (
            sum(getattr(total, name) for total in totals)
            for name in ("busy_ns", "idle_ns", "offline_ns")
        )
        length = self._length_ns * len(cpus)
        known = max(cpus, default=0) + 1
        samples = int(profile.by_cpu.samples.first(known)[cpus].sum())
        share = profile.share(float(profile.by_cpu.weight.first(known)[cpus].sum()))
        timed, ours = facts.sees_switches, sum(total.workload_ns for total in totals)
        return {
            "samples": samples if facts.sampling and profile.knows_cpus else None,
            "self_pct": share if profile.knows_cpus else None,
            "busy_s": busy / 1e9 if timed else None,
            "idle_s": idle / 1e9 if facts.sees_idle else None,
            "offline_s": offline / 1e9 if timed else None,
            "unknown_s": max(0, length - busy - idle - offline) / 1e9,
            "workload_s": ours / 1e9 if facts.workload and timed else None,
            "idle_states_s": self._power.idle_states_s(cpus),
            "frequency_s": self._power.frequency_s(cpus),
            "switches": sum(total.switches for total in totals) if timed else None,
            "counts": {name: self._count(name, cpus) for name in facts.asked},
            **(energy_fields(*self._ledger.by_cpu.of(cpus)) if self._ledger else {}),
        }

    def _count(self, name: str, cpus: list[int]) -> int | None:
        """None unless it was counted wherever there was something to count."""
        facts, ours = self._reader.facts, self._profile.workload_only
        counts: dict[int, int] = defaultdict(int)
        if not facts.is_per_thread(name):
            read = [value for _, cpu, value in facts.totals.get(name, ()) if cpu in cpus]
            return sum(read) if read else None
        for _, cpu, value in facts.totals.get(name, ()):
            counts[cpu] += value
        found = []
        for cpu in cpus:
            totals = self._schedule.cpus[cpu]
            count = counts.get(cpu)
            if facts.scope is Scope.SYSTEM:
                count = (totals.workload_counts if ours else totals.counts).get(name)
            if name in (totals.workload_uncounted if ours else totals.uncounted):
                return None
            if count is not None:
                found.append(count)
            elif totals.workload_ns if ours else totals.offline_ns < self._length_ns:
                return None
        return sum(found) if found else None


def _busiest_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-(row["self_pct"] or 0), -(row["busy_s"] or 0)))
