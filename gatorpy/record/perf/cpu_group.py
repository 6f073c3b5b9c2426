"""The events of one CPU in a system-wide recording."""

from __future__ import annotations

import errno
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace

from gatorpy.events.plan import CpuPlan, Planned
from gatorpy.formats.kernel.perf_abi import TIMES, Attr, Flag
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.files import kernel_setting
from gatorpy.linux.perf.perf_event import ANY, PerfEvent
from gatorpy.linux.perf.tracefs import set_filter
from gatorpy.record.descriptions import describe_event
from gatorpy.record.perf.copy_sizes import CopySizes
from gatorpy.record.perf.drain import Drain
from gatorpy.record.perf.opening import open_event, open_members
from gatorpy.record.perf.probing import Shortfalls
from gatorpy.record.writer import Writer


class CpuGroup(AbstractContextManager["CpuGroup"]):
    """Raises OSError with ENODEV if the CPU is offline."""

    def __init__(
        self,
        cpu: int,
        plan: CpuPlan,
        drain: Drain,
        sizes: CopySizes,
        writer: Writer,
        shortfalls: Shortfalls,
        on_sideband: Callable[[], None],
    ) -> None:
        self.separate: list[tuple[Planned, PerfEvent]] = []
        self._cpu = cpu
        self._plan = plan
        self._drain = drain
        self._sizes = sizes
        self._rings = rings = drain.rings[cpu]
        self._writer = writer
        self._shortfalls = shortfalls
        self._leader: PerfEvent | None = None
        self._members: list[Planned] = []
        self._group = ExitStack()
        self._counting = False
        with ExitStack() as stack:
            stack.enter_context(self._group)
            attr = replace(plan.sideband.attr, read_format=TIMES)
            self._sideband = sideband = stack.enter_context(open_event(attr, ANY, cpu))
            sideband.write_to(rings.sideband.owner)
            on_sideband()
            describe_event(writer, plan.sideband, cpu, [sideband.id()])
            for planned in plan.separate:
                self._open_separate(planned, stack)
            self._open_group(list(plan.members))
            self._resources = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def enable(self) -> None:
        self._counting = True
        self._sizes.enable(self.separate)
        self._start_group()

    def disable(self, time_ns: int | None = None) -> None:
        """`time_ns` is when the CPU went offline, if that is why."""
        if not self._counting:
            return
        self._counting = False
        if self._leader:
            self._leader.disable()
            self._write_reading("off", self._leader.read_group(), time_ns)
        for _, event in self.separate:
            event.disable()

    def read(self) -> None:
        if not (self._counting and self._leader):
            return
        if values := self._leader.read_group():
            self._write_reading("tick", values)
        elif self._shrink_group():
            self._start_group()

    def _start_group(self) -> None:
        while self._leader:
            self._write_reading("on", self._leader.read_group())
            self._leader.enable()
            if self._leader.read_group() or not self._shrink_group():
                return

    def _shrink_group(self) -> bool:
        """A pinned group that can't have its counters delivers nothing, not even switches."""
        self._write_reading("off", ())
        hardware = [member for member in self._members if member.is_hardware]
        if not hardware:
            return False
        self._shortfalls.crowded_out(hardware[-1], self._cpu, by_us=False)
        self._group.close()
        self._leader = None
        with suppress(OSError):  # the CPU is leaving, which hotplug will see
            self._open_group([member for member in self._members if member is not hardware[-1]])
        return True

    def _open_separate(self, planned: Planned, stack: ExitStack) -> None:
        try:
            event = stack.enter_context(self._open_within_rate(planned.attr))
        except OSError as failure:
            if failure.errno == errno.ENODEV and not planned.event:
                raise
            self._require_online()
            self._shortfalls.refused(planned, self._cpu, failure)
            return
        self.separate.append((planned, event))
        if planned.condition:
            set_filter(event.fd, planned.condition)
        if planned.attr.sample_type:
            self._drain.connect(planned, event, self._cpu)
            members = open_members(planned.members, event, ANY, self._cpu, stack)
            names = [one.name for one, _ in members if one.role is Role.COUNTER]
            group = {"members": names, "group": event.id()} if planned.members else {}
            describe_event(self._writer, planned, self._cpu, [event.id()], **group)
            for member, opened in members:
                if member.role is Role.SAMPLER_SWITCH:
                    self._drain.connect(member, opened, self._cpu)
                    describe_event(self._writer, member, self._cpu, [opened.id()], **group)

    def _open_within_rate(self, attr: Attr) -> PerfEvent:
        """The kernel lowers its limit by itself when sampling is slow, at any moment."""
        while True:
            try:
                return open_event(attr, ANY, self._cpu)
            except OSError:
                limit = kernel_setting("perf_event_max_sample_rate")
                if not (attr.flags & Flag.FREQ and limit and attr.period > limit):
                    raise
                attr = replace(attr, period=limit)
                self._shortfalls.rate_lowered(self._cpu)

    def _open_group(self, members: list[Planned]) -> None:
        if not self._plan.leader:
            return
        leader = self._group.enter_context(open_event(self._plan.leader.attr, ANY, self._cpu))
        leader.write_to(self._rings.data.owner)
        self._members = []
        for member in members:
            self._join(member, leader)
        self._leader = leader
        names = [member.name for member in self._members]
        describe_event(self._writer, self._plan.leader, self._cpu, [leader.id()], members=names)

    def _join(self, member: Planned, leader: PerfEvent) -> None:
        try:
            self._group.enter_context(open_event(member.attr, ANY, self._cpu, leader))
            self._members.append(member)
        except OSError:
            try:
                open_event(member.attr, ANY, self._cpu).close()
            except OSError as failure:
                self._require_online()
                self._shortfalls.refused(member, self._cpu, failure)
            else:
                self._require_online()
                self._shortfalls.crowded_out(member, self._cpu, by_us=True)

    def _require_online(self) -> None:
        """A CPU that has left refuses events too, and that must not be blamed on its PMU."""
        if self._sideband.is_dead():
            raise OSError(errno.ENODEV, "the CPU has gone offline")

    def _write_reading(
        self, state: str, values: tuple[int, ...], time_ns: int | None = None
    ) -> None:
        # The leader counts switches, which places a reading exactly among them. An offline CPU's
        # group has fallen apart, and gives the leader alone.
        whole = len(values) == 1 + len(self._members)
        names = (member.name for member in self._members)
        body = {
            "time_ns": time_ns or now_ns(),
            "cpu": self._cpu,
            "state": state,
            "switches": values[0] if values else None,
            "counts": dict(zip(names, values[1:], strict=True)) if whole else None,
        }
        self._writer.put(Kind.READING, body)
