"""Every CPU's events and rings, switched on and off together."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial

from gatorpy.events.plan import SIDEBAND, CpuPlan, Planned, Recording, plan_cpu
from gatorpy.formats.ids import Pid
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.linux import processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, read_machine
from gatorpy.linux.perf.ordering import memory_order
from gatorpy.linux.perf.perf_event import ANY, SELF, Count
from gatorpy.record.descriptions import describe_cpu
from gatorpy.record.notices import Notices
from gatorpy.record.options import RecordOptions
from gatorpy.record.perf.copy_sizes import CopySizes
from gatorpy.record.perf.cpu_group import CpuGroup
from gatorpy.record.perf.drain import Drain
from gatorpy.record.perf.hotplug_sideband import HotplugSideband
from gatorpy.record.perf.probing import Prober, Shortfalls
from gatorpy.record.perf.rings import RingMaker, default_ring_bytes
from gatorpy.record.perf.task_events import TaskEvents
from gatorpy.record.perf.threads import attach_to_threads
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.writer import Writer

log = logging.getLogger(__name__)


class Cpus(AbstractContextManager["Cpus"]):
    def __init__(
        self,
        options: RecordOptions,
        recording: Recording,
        machine: Machine,
        table: ProcessTable,
        drain: Drain,
        sizes: CopySizes,
        writer: Writer,
        notices: Notices,
    ) -> None:
        self.on_enable: Callable[[], None] = lambda: None
        self.on_coverage_gap: Callable[[int], None] = lambda _: None  # a CPU ran unwatched since
        self._seen: set[int] = set()
        self._recording = recording
        self._sizes, self._tids = sizes, options.target.tids
        self._is_ring_size_given = bool(options.ring_bytes)
        self._machine = machine
        self._table = table
        self._drain = drain
        self._hotplug_sideband = HotplugSideband(table, drain, writer, notices)
        self._writer = writer
        self._notices = notices
        self._shortfalls = Shortfalls(notices, Prober(machine))
        self._system = recording.scope is Scope.SYSTEM
        # A workload's rings hang on events of our own, which outlive any of its threads.
        owner = ANY if self._system else SELF
        has_large_samples = options.call_graph.copies_whole_stacks and not options.ring_bytes
        stacks_factor = (2 if has_large_samples else 1) if recording.holds_data else 0
        ring_bytes = options.ring_bytes or default_ring_bytes(len(machine.cpus), 1 + stacks_factor)
        has_rate = recording.sampling and recording.sampling.rate_hz
        is_steady = bool(has_rate and not (recording.sleeps or recording.probes))
        self._rings = RingMaker(
            owner, ring_bytes, options.watermark_bytes, notices, stacks_factor, is_steady
        )
        self._rings.fit(len(machine.cpus))
        self._groups: dict[int, CpuGroup] = {}
        self._tasks: TaskEvents | None = None
        self._wide: dict[int, TaskEvents] = {}  # by CPU: the wake-ups of a workload alone
        self._absent = set(machine.cpus) - machine.online
        self._totals: dict[tuple[Role, str], dict[int, Count]] = defaultdict(dict)
        self._planned: dict[tuple[Role, str], Planned] = {}
        self._enabled_at_ns: int | None = None
        self._counted_ns = 0
        self._arrivals = self._missed = 0
        log.info("ring access is ordered by %s", memory_order().name)
        for cpu in machine.cpus:
            describe_cpu(writer, machine, cpu, starting=False)
        for cpu in sorted(self._absent):
            self._write_hotplug(cpu, now_ns(), online=False)

    def __exit__(self, *_: object) -> None:
        with self._hotplug_sideband, ExitStack() as stack:
            for resource in (*self._drain.rings.values(), *self._all_events()):
                stack.enter_context(resource)

    @cached_property
    def recording(self) -> Recording:
        """Returns the plan, with its copy sizes. Ask only once the first rings are made."""
        return self._sizes.fitted(self._recording, self.sample_ring_bytes)

    @property
    def sample_ring_bytes(self) -> int:
        return self._rings.stacks_size or self._rings.size

    @property
    def ring_bytes(self) -> int:
        return self._rings.size

    @property
    def has_small_rings(self) -> bool:
        """Because of the locked-memory limit."""
        return self._rings.is_limited

    @property
    def counted_s(self) -> float:
        ongoing_ns = now_ns() - self._enabled_at_ns if self._enabled_at_ns else 0
        return (self._counted_ns + ongoing_ns) / 1e9

    def follow(self, pids: list[Pid], running: bool) -> None:
        """Opens a workload's own events, where the system's are not wanted or not allowed."""
        if self._system:
            self._add_workload(pids, running)
            for cpu in self._absent:
                self._hotplug_sideband.open(cpu)
            if self.recording.are_probes_inherited:
                plan = CpuPlan(SIDEBAND, None, (), self.recording.probes, ())
                self._tasks = self._task_events(dict.fromkeys(self._machine.cpus, plan))
                self._tasks.attach(*pids)
                self._tasks.describe()
        else:
            for cpu in self._machine.cpus:
                self._drain.add(cpu, self._rings.make(cpu))
            plans = {cpu: self._plan(cpu) for cpu in self._machine.cpus}
            self._tasks = tasks = self._task_events(plans, with_sideband=True)

            def inherited() -> Callable[[int, int], bool]:
                tasks.describe()
                self._drain.take_sideband()
                return self._table.knows

            if running:
                each = tasks.descriptors_each
                attach_to_threads(pids, each, tasks.attach, inherited, self._notices, self._tids)
            else:
                tasks.attach(*pids)
            tasks.describe()
            self._add_workload(pids, running)
            for cpu in set(self._machine.cpus) - self._absent:
                self._open_wide(cpu)
        self._rings.announce(self._is_ring_size_given)
        self._notices.flush()

    def _add_workload(self, pids: list[Pid], running: bool) -> None:
        family = processes.with_descendants(pids) if running else pids
        for pid in (pid for pid in family if pid != os.getpid()):
            self._table.add_workload(pid, processes.thread_ids(pid) if running else ())

    def _task_events(self, plans: dict[int, CpuPlan], with_sideband: bool = False) -> TaskEvents:
        shared = self._drain, self._sizes, self._writer, self._shortfalls
        return TaskEvents(plans, *shared, with_sideband)

    def _open_wide(self, cpu: int) -> None:
        if old := self._wide.pop(cpu, None):  # it died as its CPU left
            old.__exit__()
        plan = plan_cpu(self.recording, self._machine, cpu)
        events = self._task_events({cpu: replace(plan, separate=plan.wide)})
        with suppress(OSError):  # the CPU has left again
            events.attach(ANY)
            events.describe()
            self._wide[cpu] = events
            if self._enabled_at_ns:
                events.enable()

    def _all_events(self) -> list[CpuGroup | TaskEvents]:
        return [*self._groups.values(), *filter(None, [self._tasks]), *self._wide.values()]

    def enable(self) -> None:
        for events in self._all_events():
            events.enable()
        self._enabled_at_ns = now_ns()
        self._writer.put(Kind.COUNTING, {"time_ns": self._enabled_at_ns, "on": True})
        self.on_enable()

    def disable(self) -> None:
        time_ns = now_ns()
        self._counted_ns += time_ns - (self._enabled_at_ns or time_ns)
        self._enabled_at_ns = None
        self._writer.put(Kind.COUNTING, {"time_ns": time_ns, "on": False})
        for events in self._all_events():
            events.disable()

    def insist(self) -> bool:
        for events in filter(None, (self._tasks, *self._wide.values())):
            events.reapply()
        return bool(self._tasks)

    def resize_copies(self) -> None:
        for group in self._groups.values() if self._enabled_at_ns else ():
            self._sizes.enable(group.separate)
        self.insist()

    def read(self) -> None:
        for group in self._groups.values():
            group.read()
        # After events are missed, frequencies and who is asleep must be read as at the start.
        if self._enabled_at_ns and (missed := self._drain.lost + self._arrivals) > self._missed:
            self._missed = missed
            self.on_enable()
        self._notices.flush()

    def cpu_arrived(self, cpu: int, time_ns: int) -> None:
        # Nothing is seen there until its events are open, so unless its PMU is in doubt, that
        # comes before reading about it.
        is_known = cpu in self._machine.cpus and (self._machine.cpus[cpu].pmu or cpu in self._seen)
        # A resume brings every CPU back, and reading about them all for each would be slow.
        is_described = cpu in self._machine.cpus and self._machine.cpus[cpu].online
        if not (is_known or is_described):
            self._reread_machine()
        self._seen.add(cpu)
        if self._system:
            self._drain.add(cpu, self._rings.make(cpu))
            try:
                close_sideband = partial(self._hotplug_sideband.close, cpu)
                plan = self._plan(cpu)
                group = CpuGroup(
                    cpu,
                    plan,
                    self._drain,
                    self._sizes,
                    self._writer,
                    self._shortfalls,
                    close_sideband,
                )
            except OSError:
                self._drain.remove(cpu)
                self._hotplug_sideband.open(cpu)
                raise
            self._groups[cpu] = group
            if self._tasks:
                self._tasks.reconnect(cpu)
            if self._enabled_at_ns:
                group.enable()
            self._hotplug_sideband.release(cpu)
        elif self._tasks:
            self._open_wide(cpu)
        if cpu in self._absent:
            self._absent.discard(cpu)
            self._write_hotplug(cpu, time_ns, online=True)
            if self._system:
                self._arrivals += 1
                self.on_coverage_gap(time_ns)
            if is_known and not is_described:
                self._reread_machine()
        if self._enabled_at_ns:
            self.describe_start([cpu])

    def cpu_left(self, cpu: int, time_ns: int) -> None:
        self._absent.add(cpu)
        self._write_hotplug(cpu, time_ns, online=False)
        if cpu in self._groups:
            self._hotplug_sideband.open(cpu)
            self._drain.take_all()  # closing events is slow, and the other rings fill meanwhile
            self._close(cpu, time_ns)

    def cpu_flickered(self, cpu: int, since_ns: int, until_ns: int) -> None:
        self._absent.add(cpu)
        self._write_hotplug(cpu, since_ns, online=True)
        self._write_hotplug(cpu, until_ns, online=False)

    def describe_start(self, cpus: list[int] | None = None) -> None:
        """Records each CPU's starting state. Call it after the events are on, so no change is
        missed."""
        for cpu in cpus or set(self._machine.cpus) - self._absent:
            describe_cpu(self._writer, self._machine, cpu, starting=True)

    def finish(self) -> None:
        """Drains what is left, and writes the counts that no switch carries."""
        for cpu in list(self._groups):
            self._close(cpu)
        totals = self._tasks.totals() if self._tasks else []
        for key, counts in self._totals.items():
            whole = sum(counts.values(), Count())
            complete = self._shortfalls.check_share(
                self._planned[key], whole.running_ns, whole.enabled_ns
            )
            if key[0] is Role.COUNTER and complete:
                values = [(None, cpu, count.value) for cpu, count in counts.items()]
                totals.append({"name": key[1], "values": values})
        for cpu in list(self._drain.rings):
            self._drain.remove(cpu)
        for total in totals:
            self._writer.put(Kind.TOTALS, total)
        self._notices.flush()

    def _plan(self, cpu: int) -> CpuPlan:
        plan = plan_cpu(self.recording, self._machine, cpu)
        for event in plan.lacking:
            self._shortfalls.lacking(event, cpu)
        return plan

    def _close(self, cpu: int, time_ns: int | None = None) -> None:
        with self._groups.pop(cpu) as group:
            group.disable(time_ns)
            for planned, event in group.separate:
                self._shortfalls.check_counter(planned, event, cpu)
                if planned.role in (Role.SAMPLER, Role.COUNTER):
                    key = (planned.role, planned.name)
                    self._planned[key] = planned
                    self._totals[key][cpu] = (
                        self._totals[key].get(cpu, Count()) + event.read_count()
                    )
            self._drain.remove(cpu)

    def _reread_machine(self) -> None:
        before, self._machine = self._machine, read_machine(earlier=self._machine)
        self._absent |= set(self._machine.cpus) - set(before.cpus)
        for number, cpu in self._machine.cpus.items():
            if replace(cpu, online=True) != replace(before.cpus.get(number, cpu), online=True):
                describe_cpu(self._writer, self._machine, number, starting=False)

    def _write_hotplug(self, cpu: int, time_ns: int, online: bool) -> None:
        self._writer.put(Kind.HOTPLUG, {"time_ns": time_ns, "cpu": cpu, "online": online})
