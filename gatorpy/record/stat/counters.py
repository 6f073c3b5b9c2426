"""The events of one `stat` run, open wherever they must be, and their running totals."""

from __future__ import annotations

import errno
import os
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace

from gatorpy.events.event import Event
from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.perf_abi import DUMMY, TIMES, Flag
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.linux.cgroups import mount_of
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine, read_machine
from gatorpy.linux.perf.perf_event import ANY, CgroupFd, Count, PerfEvent
from gatorpy.record.notices import Notices
from gatorpy.record.perf.opening import is_unsupported, open_event
from gatorpy.record.perf.probing import Prober
from gatorpy.record.perf.threads import attach_to_threads

# An event's place in the order typed. This one only times how long the tasks ran on each CPU.
_PRESENCE = -1
_PRESENCE_EVENT = Event("", "", {None: replace(DUMMY, flags=DUMMY.flags & ~Flag.DISABLED)})

Group = list[tuple[int, Event]]
Reading = dict[int, dict[int, Count]]  # by event, then by CPU or ANY


@frozen
class Counting:
    scope: Scope
    groups: list[Group]
    cpus: frozenset[int] | None
    by_cpu: bool  # whether the results must be told apart by CPU
    tids: frozenset[int] = frozenset()  # as in `Target`


@frozen
class _Counter:
    index: int
    tid: int
    cpu: int
    event: PerfEvent
    leads: bool


class Counters(AbstractContextManager["Counters"]):
    """Opens the counters. The kernel schedules each `{group}` whole or not at all."""

    def __init__(self, counting: Counting, machine: Machine, notices: Notices) -> None:
        self.machine = machine
        self.unsupported: set[tuple[int, int]] = set()  # event and CPU
        self._counting = counting
        self._notices = notices
        self._events = {index: event for group in counting.groups for index, event in group}
        self._opened: list[_Counter] = []
        self._kept: Reading = defaultdict(dict)  # from CPUs that have gone offline
        self._enabled_at_ns: int | None = None
        self._counted_ns = 0

    def __exit__(self, *_: object) -> None:
        for opened in self._opened:
            opened.event.close()

    @property
    def counted_ns(self) -> int:
        return self._counted_ns + (now_ns() - self._enabled_at_ns if self._enabled_at_ns else 0)

    def follow(self, pids: list[Pid], running: bool) -> None:
        for group in self._counting.groups:
            # These belong to no task or core. When their CPU leaves, the kernel moves them.
            outside = [member for member in group if member[1].uncore]
            for cpu in {cpu for _, event in outside if event.uncore for cpu in event.uncore.cpus}:
                self._open_group(outside, ANY, cpu)
        if self._counting.scope is Scope.WORKLOAD and running:
            each = sum(len(group) for group, _ in self._task_groups())
            attach_to_threads(pids, each, self._attach, None, self._notices, self._counting.tids)
        elif self._counting.scope is Scope.WORKLOAD:
            self._attach(*pids)
        self._notices.flush()

    def cpu_arrived(self, cpu: int, time_ns: int) -> None:
        if self._counting.scope is not Scope.SYSTEM or cpu not in (self._counting.cpus or [cpu]):
            return
        if cpu not in self.machine.online:
            self.machine = read_machine(earlier=self.machine)
        for group in self._core_groups():
            self._open_group(group, ANY, cpu)
        if self._enabled_at_ns:
            self._switch(self._on(cpu), on=True)

    def cpu_left(self, cpu: int, time_ns: int) -> None:
        for opened in self._on(cpu):
            kept = self._kept[opened.index]
            kept[cpu] = kept.get(cpu, Count()) + opened.event.read_count()
            opened.event.close()
        self._opened = [opened for opened in self._opened if opened.event.fd >= 0]

    def cpu_flickered(self, cpu: int, since_ns: int, until_ns: int) -> None:
        text = "{cpus} came and went too fast to be counted, so some counts are too low."
        if cpu in (self._counting.cpus or [cpu]):
            self._notices.add_for_cpu("flickered", text, cpu)

    def enable(self) -> None:
        self._enabled_at_ns = now_ns()
        self._switch(self._opened, on=True)

    def disable(self) -> None:
        self._switch(self._opened, on=False)
        self._counted_ns, self._enabled_at_ns = self.counted_ns, None

    def insist(self) -> bool:
        inherited = [opened for opened in self._opened if opened.tid != ANY]
        self._switch(inherited, on=bool(self._enabled_at_ns))
        return bool(inherited)

    def read(self) -> Reading:
        reading: Reading = defaultdict(dict, {i: kept.copy() for i, kept in self._kept.items()})
        ran_ns: dict[int, dict[int, int]] = defaultdict(dict)  # by event, then by first thread
        for opened in self._opened:
            count, cells = opened.event.read_count(), reading[opened.index]
            cells[opened.cpu] = cells.get(opened.cpu, Count()) + count
            if opened.tid != ANY and opened.cpu != ANY:
                times = ran_ns[opened.index]
                times[opened.tid] = min(times.get(opened.tid, count.enabled_ns), count.enabled_ns)
        presence = {cpu: count.running_ns for cpu, count in reading.pop(_PRESENCE, {}).items()}
        for index in ran_ns.keys() - {_PRESENCE}:
            reading[index] = _own_cpu_times(reading[index], sum(ran_ns[index].values()), presence)
        return reading

    def _switch(self, events: list[_Counter], on: bool) -> None:
        for opened in events:
            if opened.leads:
                (opened.event.enable if on else opened.event.disable)()

    def _on(self, cpu: int) -> list[_Counter]:
        bound = (opened for opened in self._opened if opened.cpu == cpu and opened.tid == ANY)
        return [opened for opened in bound if not self._events[opened.index].uncore]

    def _core_groups(self) -> list[Group]:
        groups = ([m for m in group if not m[1].uncore] for group in self._counting.groups)
        return [group for group in groups if group]

    def _task_groups(self) -> list[tuple[Group, int]]:
        """Bound to a task alone, a hardware event would count on one cluster and miss the rest.
        Bound to each CPU as well, it finds each cluster's PMU."""
        counting = self._counting
        placed: list[tuple[Group, int]] = []
        for group in self._core_groups():
            split = any(event.differs_by_cpu(self.machine) for _, event in group)
            if split or counting.by_cpu or counting.cpus:
                placed += [(group, cpu) for cpu in sorted(counting.cpus or self.machine.cpus)]
            else:
                placed.append((group, ANY))
        if any(cpu != ANY for _, cpu in placed):
            placed += [([(_PRESENCE, _PRESENCE_EVENT)], cpu) for cpu in self.machine.cpus]
        return placed

    def _attach(self, tid: int) -> None:
        for group, cpu in self._task_groups():
            self._open_group(group, tid, cpu)

    def _open_group(self, group: Group, tid: int, cpu: int) -> None:
        leader = None
        with ExitStack() as stack:
            opened = []
            for index, event in group:
                if member := self._open(index, event, tid, cpu, leader):
                    opened.append(
                        _Counter(index, tid, cpu, stack.enter_context(member), not leader)
                    )
                    leader = leader or member
            self._opened += opened
            stack.pop_all()

    def _open(
        self, index: int, event: Event, tid: int, cpu: int, leader: PerfEvent | None
    ) -> PerfEvent | None:
        attr = event.attr_on(self.machine, min(self.machine.cpus) if cpu == ANY else cpu)
        if not attr:
            self.unsupported.add((index, cpu))
            return None
        flags = attr.flags | Flag.INHERIT if tid != ANY else attr.flags
        attr = replace(attr, flags=flags if leader else flags | Flag.DISABLED, read_format=TIMES)
        try:
            with ExitStack() as folders:
                if event.cgroup:
                    folder = os.open(f"{mount_of('perf_event')}{event.cgroup}", os.O_RDONLY)
                    folders.callback(os.close, folder)
                return open_event(attr, CgroupFd(folder) if event.cgroup else tid, cpu, leader)
        except OSError as failure:
            if failure.errno == errno.ESRCH or (event is _PRESENCE_EVENT):
                raise
            if failure.errno == errno.ENODEV and tid == ANY and not event.uncore:
                return None  # it has left again, which its pulse will show
            why = Prober(self.machine).explain(failure, event, attr)
            if is_unsupported(failure):
                self.unsupported.add((index, cpu))
        where = "" if cpu == ANY else " on {cpus}"
        self._notices.add_for_cpu("no_event", f"not counting {event.text}{where}: {why}.", cpu)
        return None


def _own_cpu_times(
    cells: dict[int, Count], ran_ns: int, presence: dict[int, int]
) -> dict[int, Count]:
    """An event bound to a task and a CPU is "enabled" wherever the task runs. Scaling by that would
    make up counts for time spent elsewhere, so give each CPU only the time spent on it."""
    present_ns = sum(presence.values()) or 1
    due = {cpu: ran_ns * presence[cpu] // present_ns for cpu in cells}
    # Presence is timed by another clock, so where it must be relied on, allow for their drift.
    everywhere = all(cpu in cells or not time_ns for cpu, time_ns in presence.items())
    running_ns = sum(count.running_ns for count in cells.values())
    was_multiplexed = running_ns < sum(due.values()) * (0.999 if everywhere else 0.95)
    return {
        cpu: replace(count, enabled_ns=max(count.running_ns, due[cpu] * was_multiplexed))
        for cpu, count in cells.items()
    }
