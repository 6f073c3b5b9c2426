"""The events of a workload alone: for each of its first threads, one on every CPU, inherited by
whatever those threads start. They belong to the tasks, so hotplug does not touch them."""

from __future__ import annotations

import errno
import os
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from itertools import groupby

from gatorpy.events.plan import CpuPlan, Planned
from gatorpy.formats.kernel.perf_abi import DUMMY, EventType, Flag, Sample
from gatorpy.formats.stream.framing import Body
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import frozen
from gatorpy.linux.perf.perf_event import ANY, PerfEvent
from gatorpy.linux.perf.tracefs import set_filter
from gatorpy.record.descriptions import describe_event
from gatorpy.record.perf.copy_sizes import CopySizes
from gatorpy.record.perf.drain import Drain
from gatorpy.record.perf.opening import open_event, open_members
from gatorpy.record.perf.probing import Shortfalls
from gatorpy.record.writer import Writer

_GROUPS_PER_DRAIN = 128  # switching thousands of threads takes long enough to fill a ring
# The kernel swaps no set of events that has an inherited one whose samples read it.
_NEVER_SWAPPED = replace(
    DUMMY, flags=DUMMY.flags | Flag.INHERIT, sample_type=Sample.TID | Sample.READ
)


@frozen
class _Opened:
    planned: Planned
    tid: int
    cpu: int
    event: PerfEvent
    members: list[str]


class TaskEvents(AbstractContextManager["TaskEvents"]):
    def __init__(
        self,
        plans: dict[int, CpuPlan],
        drain: Drain,
        sizes: CopySizes,
        writer: Writer,
        shortfalls: Shortfalls,
        with_sideband: bool,
    ) -> None:
        self._sizes = sizes
        self._plans = plans
        self._drain = drain
        self._writer = writer
        self._shortfalls = shortfalls
        self._opened: list[_Opened] = []
        self._described = 0
        self._is_on = False
        self._resources = ExitStack()
        self._events = {
            cpu: (*plan.separate, *[plan.sideband] * with_sideband) for cpu, plan in plans.items()
        }
        self._attrs = {
            (cpu, index): replace(planned.attr, flags=planned.attr.flags | Flag.INHERIT)
            for cpu, events in self._events.items()
            for index, planned in enumerate(events)
        }

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def descriptors_each(self) -> int:
        members = sum(len(one.members) for plan in self._plans.values() for one in plan.separate)
        return len(self._attrs) + members + 2 * bool(self._counters())

    def attach(self, tid: int) -> None:
        """Raises ProcessLookupError or PermissionError if the thread is not to be had."""
        opened = []
        with ExitStack() as stack:
            for cpu, plan in self._plans.items():
                for index, planned in enumerate(self._events[cpu]):
                    try:
                        event = stack.enter_context(open_event(self._attrs[cpu, index], tid, cpu))
                    except OSError as failure:
                        if not planned.event or isinstance(failure, ProcessLookupError):
                            raise
                        self._shortfalls.refused(planned, cpu, failure)
                        continue
                    if planned.condition:
                        set_filter(event.fd, planned.condition)
                    if planned is plan.sideband:
                        event.write_to(self._drain.rings[cpu].sideband.owner)
                    elif planned.role is Role.COUNTER:
                        event.write_to(self._drain.exit_ring(cpu, index).owner)
                    elif cpu in self._drain.rings:
                        self._drain.connect(planned, event, cpu)
                    members = open_members(planned.members, event, tid, cpu, stack)
                    opened.append(_Opened(planned, tid, cpu, event, [m.name for m, _ in members]))
            self._prevent_cloning(tid, opened, stack)
            self._keep_uprobes(tid, opened, stack)
            self._resources.enter_context(stack.pop_all())
        self._opened += opened

    def reconnect(self, cpu: int) -> None:
        """In a recording of the whole system, a CPU has new rings each time it comes online."""
        for opened in (one for one in self._opened if one.cpu == cpu):
            self._drain.connect(opened.planned, opened.event, cpu)

    def describe(self) -> None:
        """Call before the rings are next drained."""
        alike: dict[tuple[int, int], list[_Opened]] = defaultdict(list)
        for opened in self._opened[self._described :]:
            alike[opened.cpu, id(opened.planned)].append(opened)
        self._described = len(self._opened)
        for group in alike.values():
            planned, ids = group[0].planned, [opened.event.id() for opened in group]
            members = {"members": group[0].members, "group": ids[0]} if planned.members else {}
            describe_event(self._writer, planned, group[0].cpu, ids, **members)

    def enable(self) -> None:
        self._is_on = True
        self.reapply()

    def disable(self) -> None:
        self._is_on = False
        self.reapply()

    def reapply(self) -> None:
        """Enables or disables every event again."""
        # A thread's CPU at a time, so that a change of size leaves each the shortest gap.
        groups = groupby(self._opened, lambda opened: (opened.tid, opened.cpu))
        for count, (_, together) in enumerate(groups, 1):
            if self._is_on:
                self._sizes.enable([(opened.planned, opened.event) for opened in together])
            else:
                for opened in (one for one in together if one.planned.role is not Role.SIDEBAND):
                    opened.event.disable()
            if count % _GROUPS_PER_DRAIN == 0:
                self._drain.take_all()

    def totals(self) -> list[Body]:
        """Returns each first thread's counts, its descendants' included, and checks the
        sampler's."""
        alike: dict[tuple[Role, str], list[_Opened]] = defaultdict(list)
        for opened in self._opened:
            self._shortfalls.check_counter(opened.planned, opened.event, opened.cpu)
            if opened.planned.role in (Role.COUNTER, Role.SAMPLER):
                alike[opened.planned.role, opened.planned.name].append(opened)
        totals = []
        for (role, name), group in alike.items():
            counts = [(opened, opened.event.read_count()) for opened in group]
            # An event is enabled while its task runs anywhere, and runs only on its own CPU.
            # The longest time holds, since that of one which was refused a counter stops.
            by_time = sorted(counts, key=lambda one: one[1].enabled_ns)
            enabled = {(o.tid, _variant(o.planned)): count.enabled_ns for o, count in by_time}
            running_ns = sum(count.running_ns for _, count in counts)
            everywhere = {opened.cpu for opened in group} == set(self._plans)
            whole = not everywhere or self._shortfalls.check_share(
                group[0].planned, running_ns, sum(enabled.values())
            )
            if role is Role.COUNTER and whole:
                values = [(opened.tid, opened.cpu, count.value) for opened, count in counts]
                totals.append({"name": name, "values": values})
        return totals

    def _counters(self) -> list[Planned]:
        plans = self._plans.values()
        return [p for plan in plans for p in plan.separate if p.role is Role.COUNTER]

    def _prevent_cloning(self, tid: int, opened: list[_Opened], stack: ExitStack) -> None:
        """Opens events that stop the kernel from swapping counts between threads. When a parent and
        child have the same events, a switch between them just swaps the sets and then their values,
        pairing by position in lists that are in different orders. One event that is not inherited,
        in each of the kernel's two kinds of set, rules the swap out."""
        if not self._counters():
            return
        stack.enter_context(open_event(DUMMY, tid, ANY))
        for hardware in (one for one in opened if one.planned.is_hardware):
            with suppress(OSError):
                stack.enter_context(open_event(hardware.planned.attr, tid, hardware.cpu))
            break

    def _keep_uprobes(self, tid: int, opened: list[_Opened], stack: ExitStack) -> None:
        """The kernel takes a process's uprobes out once no event names one of its live threads.
        After two threads have swapped events, the end of either would bring that about."""
        uprobes = [one.planned for one in opened if one.planned.role in (Role.CALL, Role.RETURN)]
        if not uprobes:
            return
        try:
            stack.enter_context(open_event(_NEVER_SWAPPED, tid, ANY))
        except OSError as failure:
            if failure.errno != errno.EINVAL:
                raise
            # Before Linux 6.12, only a CPU's event keeps them in. It does so even while disabled.
            for tracepoint in {planned.attr.config for planned in uprobes}:
                idle = replace(DUMMY, type=EventType.TRACEPOINT, config=tracepoint)
                stack.enter_context(open_event(idle, ANY, min(os.sched_getaffinity(0))))


def _variant(planned: Planned) -> tuple[int, bool]:
    """Tells apart the events of one sampler, of which one is enabled at a time."""
    return planned.attr.stack_user, planned.is_fast
