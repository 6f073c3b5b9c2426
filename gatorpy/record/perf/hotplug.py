"""Follows CPUs as they leave and arrive."""

from __future__ import annotations

import errno
import logging
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Protocol

import trio

from gatorpy.formats.kernel.perf_abi import DUMMY, TIMES, Flag
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import online_cpus
from gatorpy.linux.perf.perf_event import ANY, PerfEvent
from gatorpy.linux.uevents import CpuUevents
from gatorpy.record.notices import Notices

POLL_S = 0.1
_BACKSTOP_S = 0.5  # a container's uevent socket opens, and then stays silent
_PULSE_S = 1.0  # taking one wakes the CPU, so only now and then
log = logging.getLogger(__name__)


class CpuFollower(Protocol):
    def cpu_left(self, cpu: int, time_ns: int) -> None: ...

    def cpu_arrived(self, cpu: int, time_ns: int) -> None:
        """Raises OSError with ENODEV if it has already left again."""

    def cpu_flickered(self, cpu: int, since_ns: int, until_ns: int) -> None:
        """Notes a CPU that came online in that time, and left before it could be followed."""


class Pulse(AbstractContextManager["Pulse"]):
    """An event whose clock stops for good when its CPU goes offline.

    The kernel kills a leaving CPU's events silently, and the CPU may be back before we look. A
    suspend does the same, with no uevent at all. This shows that it happened, and exactly when.
    """

    def __init__(self, cpu: int) -> None:
        attr = replace(DUMMY, flags=DUMMY.flags & ~Flag.DISABLED, read_format=TIMES)
        self._event = PerfEvent(attr, ANY, cpu)
        self._seen_ns, self._enabled_ns = now_ns(), 0

    def __exit__(self, *_: object) -> None:
        self._event.close()

    def stopped_at_ns(self) -> int | None:
        first, second = self._event.read_count().enabled_ns, self._event.read_count().enabled_ns
        if first == second:
            return min(self._seen_ns + second - self._enabled_ns, now_ns())
        self._seen_ns, self._enabled_ns = now_ns(), second
        return None


class Hotplug(AbstractContextManager["Hotplug"]):
    """`with_pulses` needs the right to watch whole CPUs."""

    def __init__(
        self, follower: CpuFollower, notices: Notices, with_pulses: bool, laziness: int = 1
    ) -> None:
        self._backstop_s = _BACKSTOP_S * laziness
        self._follower = follower
        self._notices = notices
        self._with_pulses = with_pulses
        self._online: dict[int, Pulse | None] = {}
        self._uevents: CpuUevents | None = None
        self._offline_at_ns: dict[int, int] = {}  # the last time that each was known to be
        self._unfollowed: Counter[int] = Counter()  # arrivals announced, less those we opened
        self._has_begun = False
        self._watching = trio.CancelScope()

    def __exit__(self, *_: object) -> None:
        for cpu in list(self._online):
            self._forget(cpu)

    async def watch(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Listens before it brings in the first CPU, so that no change is missed."""
        try:
            self._uevents = CpuUevents()
        except OSError as failure:
            self._notices.add(
                "no_uevents",
                f"polling for CPU hotplug every {POLL_S} s: {failure.strerror or failure}.",
            )
        self.look()
        self._has_begun = True
        task_status.started()
        next_pulse = trio.current_time() + _PULSE_S
        with self._watching:
            while True:
                announced = await self._next_chance()
                due = trio.current_time() >= next_pulse
                next_pulse = trio.current_time() + _PULSE_S if due else next_pulse
                if not self._watching.cancel_called:
                    self.look(take_pulses=announced or due)

    def finish(self) -> None:
        """A last look, for a CPU that left just before the end."""
        self._watching.cancel()
        self.look()

    def look(self, take_pulses: bool = True) -> None:
        announced = self._uevents.arrivals() if self._uevents else Counter()
        self._unfollowed.update(announced)
        online, time_ns = online_cpus(), now_ns()
        take_pulses |= bool(announced) or online != set(self._online)
        for cpu, pulse in list(self._online.items()):
            stopped_ns = pulse.stopped_at_ns() if pulse and take_pulses else None
            # A CPU that is on its way out is left until its pulse stops, which dates the leaving.
            if stopped_ns or (cpu not in online and not pulse):
                log.info("CPU %d went offline", cpu)
                self._forget(cpu)
                left_ns = max(stopped_ns or time_ns, self._offline_at_ns.get(cpu, 0))
                self._offline_at_ns[cpu] = left_ns
                self._follower.cpu_left(cpu, left_ns)
            if stopped_ns and cpu in online:
                # It came back unseen, so none of the time since is known to have been offline.
                self._arrive(cpu, self._offline_at_ns[cpu])
        for cpu in sorted({*online, *self._offline_at_ns} - set(self._online)):
            since_ns = self._offline_at_ns.get(cpu, time_ns)
            if self._unfollowed[cpu] > (cpu in online) and since_ns < time_ns:
                self._unfollowed[cpu] = cpu in online
                self._follower.cpu_flickered(cpu, since_ns, time_ns)
            # It may have left during this very look, and must not be said to return before that.
            self._offline_at_ns[cpu] = max(since_ns, time_ns)
            if cpu in online:
                self._arrive(cpu, self._offline_at_ns[cpu])
        self._notices.flush()

    def _arrive(self, cpu: int, time_ns: int) -> None:
        try:
            self._online[cpu] = Pulse(cpu) if self._with_pulses else None
            self._follower.cpu_arrived(cpu, time_ns)
        except OSError as failure:
            self._forget(cpu)
            if failure.errno != errno.ENODEV:
                raise
        else:
            self._unfollowed[cpu] -= self._has_begun

    async def _next_chance(self) -> bool:
        if not self._uevents:
            await trio.sleep(POLL_S)
            return False
        with trio.move_on_after(self._backstop_s):
            await trio.lowlevel.wait_readable(self._uevents.fileno())
            return True
        return False

    def _forget(self, cpu: int) -> None:
        if pulse := self._online.pop(cpu, None):
            pulse.__exit__()
