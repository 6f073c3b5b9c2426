"""`stat`: counts events over one run or several, with nothing sampled or stored."""

from __future__ import annotations

import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import trio

from gatorpy.errors import GatorpyError, UsageError
from gatorpy.events import generic
from gatorpy.events.estimates import Estimate, Place, Status, estimate, sum_of_intervals
from gatorpy.events.event import Event
from gatorpy.events.metric_groups import PlannedMetric, pack
from gatorpy.events.names import EventNames
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.linux import cgroups, own_process
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, read_machine
from gatorpy.linux.perf.perf_event import ANY, Count
from gatorpy.linux.perf.rights import tracefs_refusal
from gatorpy.linux.perf.tracefs import Tracefs
from gatorpy.linux.sensors.choice import machine_root
from gatorpy.linux.sensors.steal import read_stolen
from gatorpy.model.metrics import named_metrics
from gatorpy.record.access import settle_access
from gatorpy.record.control import Control, Signals
from gatorpy.record.loop import run_loop
from gatorpy.record.notices import Notices
from gatorpy.record.options import Reason, Split, StatOptions
from gatorpy.record.perf.hotplug import Hotplug
from gatorpy.record.perf.probing import Prober
from gatorpy.record.sensors.source import PowerSource
from gatorpy.record.stat.counters import Counters, Counting, Group, Reading
from gatorpy.record.stat.metering import Energy, Metering
from gatorpy.record.workload import Workload
from gatorpy.tracer.messages import Exited

_DEFAULT_EVENTS = (
    "{clock},context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"
)
_DETAILS = (  # what each -d adds
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
)


class Tally:
    def __init__(
        self, options: StatOptions, events: list[Event], ruled_out: dict[int, Status]
    ) -> None:
        self._options = options
        self._events = events
        self._ruled_out = ruled_out

    def rows(
        self, counters: Counters, now: Reading, before: Reading, was_on: bool
    ) -> list[Estimate]:
        """What was counted between two readings. `was_on` is whether counting was, at all."""
        cpus = counters.machine.cpus

        def cluster_of(cpu: int) -> int:
            return cpus[cpu].cluster if cpu in cpus else ANY

        rows = []
        for index, event in enumerate(self._events):
            earlier = before.get(index, {})
            cells = {c: n - earlier.get(c, Count()) for c, n in now.get(index, {}).items()}
            for place in self._places(counters, event):
                mine = {cpu: count for cpu, count in cells.items() if cpu in {ANY, *place.cpus}}
                lacking = {c for c in (ANY, *place.cpus) if (index, c) in counters.unsupported}
                if mine and was_on:
                    row = estimate(event, place, mine, cluster_of)
                    missed = lacking or (place.cpus & counters.machine.online) - set(mine)
                    partial = ANY not in mine and missed and not event.uncore
                    if event.is_unlisted and not row.value and row.running_s:
                        row = Estimate(event, place, Status.NOT_SUPPORTED)
                    rows.append(replace(row, only_on=frozenset(mine) if partial else None))
                else:
                    status = Status.NOT_SUPPORTED if lacking and not mine else Status.NOT_COUNTED
                    rows.append(Estimate(event, place, self._ruled_out.get(index, status)))
        return rows

    def _places(self, counters: Counters, event: Event) -> list[Place]:
        machine, split = counters.machine, self._options.split
        cpus = self._options.target.cpus or frozenset(machine.cpus)
        if event.uncore:  # it belongs to no cluster, and each of its CPUs reads a different part
            cpus, split = event.uncore.cpus, Split.CPU if split is Split.CPU else Split.NONE
        if event.cluster is not None:
            own = cpus & {cpu.number for cpu in machine.clusters.get(event.cluster, ())}
            return [Place(own, cluster=event.cluster)]
        if split is Split.CPU:
            return [Place(frozenset([cpu]), cpu) for cpu in sorted(cpus)]
        if split is Split.CLUSTER:
            clusters = machine.clusters.items()
            members = {number: cpus & {cpu.number for cpu in all_} for number, all_ in clusters}
            return [Place(some, cluster=number) for number, some in members.items() if some]
        return [Place(cpus)]


@frozen
class StatInterval:
    time_s: float  # of its end, since counting began
    elapsed_s: float
    rows: list[Estimate]
    energy: Energy


@frozen
class Run:
    started: float  # by the wall clock
    elapsed_s: float
    rows: list[Estimate]
    intervals: list[StatInterval]
    reason: Reason
    exit: Exited | None
    energy: Energy


class Stat:
    def __init__(self, options: StatOptions, notices: Notices) -> None:
        own_process.name_thread("gatorpy")
        own_process.raise_soft_limits()
        self.machine: Machine = read_machine()
        self.interrupts = Signals()
        self.metering: Metering | None = None
        self._options = options
        self._notices = notices
        flag = (
            "--by cgroup" if options.by_cgroup else "--cgroup" if options.target.cgroups else "-a"
        )
        self._access = access = settle_access(options.target, self.machine, notices, "count", flag)
        self.scope = access.scope
        clock = "cpu-clock" if self.scope is Scope.SYSTEM else "task-clock"
        with Tracefs() as tracefs:
            self._names = EventNames(self.machine, tracefs, tracefs_refusal(tracefs))
            named = options.events or [
                clock if options.metrics else _DEFAULT_EVENTS.format(clock=clock)
            ]
            typed = self._names.groups([*named, *_DETAILS[: options.detail]])
        self._paths = paths = self._cgroups()
        typed = [[replace(e, cgroup=path) for e in group] for path in paths for group in typed]
        events = [access.limited(event) or event for group in typed for event in group]
        numbered = iter(enumerate(events))
        groups: list[Group] = [[next(numbered) for _ in group] for group in typed]
        ruled_out = self._rule_out(groups)
        groups = [[member for member in group if member[0] not in ruled_out] for group in groups]
        self.metrics: list[PlannedMetric] = []
        for group in self._metric_groups(paths[0]) if options.metrics else ():
            groups.append(list(enumerate(group, len(events))))
            events += group
        by_cpu = options.split is not Split.NONE
        self._counting = Counting(
            self.scope, groups, options.target.cpus, by_cpu, options.target.tids
        )
        self._tally = Tally(options, events, ruled_out)

    def run(
        self,
        helper: socket.socket | None,
        show: Callable[[StatInterval], None],
        source: PowerSource | None,
    ) -> list[Run]:
        # The kernel's count of a cgroup's CPU time is of all CPUs.
        paths = [path for path in self._paths if path and not self._options.target.cpus]
        self.metering = Metering(source, paths) if source else None
        before = read_stolen(machine_root())
        runs = run_loop(lambda: self._run_all(helper, show))
        if (stolen := read_stolen(machine_root()).since(before)).is_notable:
            self._notices.add(
                "stolen",
                f"the hypervisor stole about {stolen.share:.0%} of the CPUs' busy time. The clocks"
                " and the elapsed time include that, and --rusage does not.",
            )
        if self.metering:
            self.metering.report_problems([run.energy for run in runs], self._notices)
        return runs

    def _cgroups(self) -> Sequence[str | None]:
        options = self._options
        if not (options.target.cgroups or options.by_cgroup):
            return [None]
        paths = cgroups.countable(options.target.cgroups, options.by_cgroup)
        if not paths:
            raise GatorpyError("no cgroup but the root has a process.", "Leave out --by cgroup.")
        if options.metrics and len(paths) > 1:
            raise UsageError("-M takes one cgroup at a time.", "Name one with --cgroup.")
        return paths

    def _metric_groups(self, cgroup: str | None) -> list[list[Event]]:
        prober, groups = Prober(self.machine, self._options.target.cpus), []
        asked = named_metrics(self._options.metrics)

        def usable(event: Event) -> Event | None:
            return self._access.limited(replace(event, cgroup=cgroup))

        for cpu, planned in prober.metric_events(asked, self._names, usable).items():
            own, planned = pack(planned, partial(prober.fits, cpu=cpu))
            self.metrics += planned
            groups += [list(group.values()) for group in own]
        return groups

    def _rule_out(self, groups: list[Group]) -> dict[int, Status]:
        """The events that can't be counted anywhere, with one line for each cause."""
        prober, rights = Prober(self.machine, self._options.target.cpus), self._access.rights
        cycles = self._access.limited(self._names.one("cycles"))
        hardware = [[member for member in group if member[1].is_hardware] for group in groups]
        dead = prober.dead_pmus(cycles if any(hardware) else None)
        crowded = [g for g in hardware if prober.is_too_large([event for _, event in g])]
        ruled_out, names = {}, dict[str, list[str]]()
        for index, event in (member for group in groups for member in group):
            typed_modifiers = event.exclusions and not rights.kernel
            if event.name in generic.CLOCKS and typed_modifiers:
                text = (
                    f"{event.text} is all of the time: a clock counts both u and k. See --rusage."
                )
                self._notices.add("clock_modifier", text)
            refusal = rights.system if event.uncore else event.needs_kernel and rights.kernel
            if refusal:
                ruled_out[index], why = Status.NOT_COUNTED, f"{refusal.cause}. {refusal.fix}"
            elif event.is_always_zero:
                ruled_out[index], why = Status.NOT_COUNTED, "that happens only in the kernel."
            elif cause := prober.refusal_everywhere(event, dead):
                is_held = cause.startswith("another program")
                ruled_out[index] = Status.NOT_COUNTED if is_held else Status.NOT_SUPPORTED
                why = f"{cause}."
            elif any((index, event) in group for group in crowded):
                ruled_out[index] = Status.NOT_COUNTED
                why = "their {group} has more events than the PMU has counters. Split it."
            else:
                continue
            names.setdefault(why, []).append(event.text)
        for why, texts in names.items():
            self._notices.add("no_event", f"not counting {', '.join(texts)}: {why}")
        return ruled_out

    async def _run_all(
        self, helper: socket.socket | None, show: Callable[[StatInterval], None]
    ) -> list[Run]:
        runs: list[Run] = []
        async with trio.open_nursery() as tasks:
            await tasks.start(self.interrupts.watch)
            while len(runs) < self._options.repeat:
                runs.append(run := await self._run_once(helper, show))
                has_gone = run.reason is Reason.EXIT and self._options.target.pids
                if run.reason is Reason.SIGNAL or has_gone:
                    break
            tasks.cancel_scope.cancel()
        return runs

    async def _run_once(
        self, helper: socket.socket | None, show: Callable[[StatInterval], None]
    ) -> Run:
        target, notices, metering = self._access.target, self._notices, self.metering
        workload = Workload(target.command, helper, notices) if target.command and helper else None
        with ExitStack() as resources:
            counters = resources.enter_context(Counters(self._counting, self.machine, notices))
            events = metering.around(counters) if metering else counters
            control = Control(target, events, self.interrupts, notices)
            hotplug = resources.enter_context(Hotplug(counters, notices, with_pulses=True))
            intervals = _Intervals(counters, self._tally, metering, show)
            async with trio.open_nursery() as tasks:
                if self.scope is Scope.SYSTEM:
                    await tasks.start(hotplug.watch)  # opens each CPU that is online
                if workload:
                    await workload.spawn()
                counters.follow([workload.pid] if workload else list(target.pids), not workload)
                if workload:
                    await workload.reach_start()
                if metering:
                    await metering.begin()
                    tasks.start_soon(metering.run)
                started, started_ns = time.time(), now_ns()
                control.begin()
                if workload:
                    await workload.resume()
                if self._options.interval_s:
                    origin_ns = started_ns + int(target.delay_s * 1e9)
                    tasks.start_soon(intervals.keep, origin_ns, self._options.interval_s, control)
                reason = await control.wait(workload)
                tasks.cancel_scope.cancel()
            reading = counters.read()
            rows = self._tally.rows(counters, reading, {}, counters.counted_ns > 0)
            if self._options.interval_s and counters.counted_ns:
                intervals.close(reading)
                rows = intervals.totals(rows)
            energies = [interval.energy for interval in intervals.closed]
            if metering:
                energies.append(metering.cut())
                await metering.finish()
            self.machine = counters.machine
            if workload:
                await control.end(workload)
        exited = workload.exit if workload else None
        # Ctrl-C reaches the command too, whose exit we may hear of first.
        if self.interrupts.signal or (exited and exited.signal == signal.SIGINT):
            reason = Reason.SIGNAL
        elapsed_s, energy = counters.counted_ns / 1e9, sum(energies, Energy())
        return Run(started, elapsed_s, rows, intervals.closed, reason, exited, energy)


class _Intervals:
    def __init__(
        self,
        counters: Counters,
        tally: Tally,
        metering: Metering | None,
        show: Callable[[StatInterval], None],
    ) -> None:
        self.closed: list[StatInterval] = []
        self._counters = counters
        self._tally = tally
        self._metering = metering
        self._show = show
        self._reading: Reading = {}
        self._counted_ns = 0
        self._origin_ns = now_ns()

    async def keep(self, origin_ns: int, length_s: float, control: Control) -> None:
        """Every deadline is a multiple of the length, so lateness never adds up."""
        self._origin_ns, length_ns = origin_ns, int(length_s * 1e9)
        while True:
            done = max(0, (now_ns() - origin_ns) // length_ns)
            deadline_ns = origin_ns + (done + 1) * length_ns
            while (left_ns := deadline_ns - now_ns()) > 0:  # noqa: ASYNC110
                await trio.sleep(left_ns / 1e9)
            if control.reason:  # the last is closed by the run, which would now find it empty
                return
            self.close(self._counters.read())

    def close(self, reading: Reading) -> None:
        elapsed_ns = self._counters.counted_ns - self._counted_ns
        rows = self._tally.rows(self._counters, reading, self._reading, elapsed_ns > 0)
        energy = self._metering.cut() if self._metering else Energy()
        interval = StatInterval((now_ns() - self._origin_ns) / 1e9, elapsed_ns / 1e9, rows, energy)
        self.closed.append(interval)
        self._reading, self._counted_ns = reading, self._counted_ns + elapsed_ns
        if self._metering:
            self._metering.when_known(energy, lambda: self._show(interval))
        else:
            self._show(interval)

    def totals(self, rows: list[Estimate]) -> list[Estimate]:
        if any(len(interval.rows) != len(rows) for interval in self.closed):
            return rows  # a new kind of core came online
        parts = zip(*(interval.rows for interval in self.closed), strict=True)
        return list(map(sum_of_intervals, rows, parts))
