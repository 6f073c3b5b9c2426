"""The meter of `stat`, through all of its runs."""

from __future__ import annotations

import os
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

import trio

from gatorpy.frozen import mutable
from gatorpy.linux import cgroups
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.sensor import ENERGY, POWER
from gatorpy.model.cgroups import cgroup_name, lineage
from gatorpy.model.energy import Integrator
from gatorpy.record.control import Switchable
from gatorpy.record.notices import Notices
from gatorpy.record.sensors.poller import Poller
from gatorpy.record.sensors.source import Announced, PowerSource, read_now, total_of
from gatorpy.text.words import decode_name

_READ_S, _READ_S_PER_CGROUP = 0.05, 0.005
_COARSE_NS = 100_000_000
_PATIENCE_NS = 2_000_000_000  # for a counter to rise, before an interval is printed without it
_NOTABLE_GAP = 0.01  # of the time
_OPEN = 2**63


def cgroup_fields(path: str | None) -> dict[str, Any]:
    text = path and decode_name(os.fsencode(path))
    return {"cgroup": text, "name": text and cgroup_name(text)}


@mutable
class Energy:
    """The energy of one interval or run. It is final once readings have passed its end."""

    joules: float = 0.0
    measured_ns: int = 0
    counted_ns: int = 0
    end_ns: int = _OPEN
    by_cgroup: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def __add__(self, other: Energy) -> Energy:
        both = Energy(
            self.joules + other.joules,
            self.measured_ns + other.measured_ns,
            self.counted_ns + other.counted_ns,
        )
        for path, joules in (*self.by_cgroup.items(), *other.by_cgroup.items()):
            both.by_cgroup[path] += joules
        return both


@mutable
class _Window:
    start_ns: int
    energy: Energy
    end_ns: int = _OPEN
    shares: dict[str, float] = field(default_factory=dict)  # each cgroup's, once it has ended
    unshared_j: float = 0.0

    def share_out(self) -> None:
        if self.end_ns != _OPEN:
            for path, share in self.shares.items():
                self.energy.by_cgroup[path] += share * self.unshared_j
            self.unshared_j = 0.0


class CgroupShares:
    """Each cgroup's part of the energy of a brief stretch, by the kernel's count of CPU time. As
    in a report, the threads that run share the power, and time in which none does is nobody's."""

    def __init__(
        self, paths: Sequence[str], read: Callable[[str], float | None] = cgroups.cpu_time_s
    ) -> None:
        self.paths = [path for path in paths if read(path) is not None]
        self._outermost = [one for one in self.paths if len(set(lineage(one)) & set(paths)) == 1]
        self._read = read
        self._totals_s: dict[str, float] = {}

    def since_last(self, length_s: float) -> dict[str, float]:
        before = self._totals_s
        now = {path: self._read(path) for path in ("/", *self.paths) if self.paths}
        self._totals_s = {path: time_s or 0 for path, time_s in now.items()}
        ran_s = {path: max(0, s - before.get(path, s)) for path, s in self._totals_s.items()}
        whole_s = max(length_s, ran_s.pop("/", 0), sum(ran_s[path] for path in self._outermost))
        return {path: time_s / whole_s for path, time_s in ran_s.items() if time_s}


class Account:
    """Shares the sensor's power among the windows in which counting was on."""

    def __init__(self, quantity: str, shares: CgroupShares | None = None) -> None:
        self.shares = shares or CgroupShares(())
        self.meter = Integrator(is_counter=quantity == ENERGY)
        self.known_ns = 0  # no later reading changes the energy before this
        self.longest_step_ns = 0  # that a counter stood still for, before it rose
        self._is_counter = quantity == ENERGY
        self._began_ns = self._ended_ns = _OPEN
        self._energy = Energy()
        self._windows: deque[_Window] = deque()
        self._is_on = False

    def switch(self, is_on: bool, time_ns: int) -> None:
        if is_on:
            self._began_ns, self._ended_ns = min(self._began_ns, time_ns), _OPEN
            self._windows.append(_Window(time_ns, self._energy))
            self.shares.since_last(0)
        else:
            self._close_window(time_ns)
            self._ended_ns = time_ns
        self._is_on = is_on

    def split(self, time_ns: int) -> None:
        """Begins a stretch that the cgroups share afresh."""
        if self._is_on and self.shares.paths:
            self._close_window(time_ns)
            self._windows.append(_Window(time_ns, self._energy))

    def _close_window(self, time_ns: int) -> None:
        window = self._windows[-1]
        window.end_ns, length_ns = time_ns, time_ns - window.start_ns
        self._energy.counted_ns += length_ns
        window.shares = self.shares.since_last(length_ns / 1e9)
        window.share_out()

    def cut(self, time_ns: int) -> Energy:
        """Ends an interval, and begins the next."""
        if was_on := self._is_on:
            self.switch(False, time_ns)
        ended, self._energy = self._energy, Energy()
        ended.end_ns = time_ns
        if was_on:
            self.switch(True, time_ns)
        return ended

    def add(self, time_ns: int, value: float | None) -> None:
        counted = (
            (self._began_ns, min(self._ended_ns, time_ns)) if time_ns > self._began_ns else None
        )
        heard_ns, span = self.meter.heard_ns, self.meter.add(time_ns, value, counted)
        self.known_ns = span.end_ns if span else max(self.known_ns, time_ns - _PATIENCE_NS)
        if not span:
            return
        if self._is_counter:
            self.longest_step_ns = max(self.longest_step_ns, heard_ns - span.start_ns)
        for window in self._windows:
            shared_ns = min(span.end_ns, window.end_ns) - max(span.start_ns, window.start_ns)
            if shared_ns > 0 and span.watts is not None:
                window.energy.measured_ns += shared_ns
                window.energy.joules += (joules := span.watts * shared_ns / 1e9)
                window.unshared_j += joules
                window.share_out()
        while self._windows and self._windows[0].end_ns <= time_ns:
            self._windows.popleft()


class Metering:
    def __init__(self, source: PowerSource, paths: Sequence[str]) -> None:
        """`paths` are of the cgroups that are counted."""
        self._source, self._feed = source, source.feed
        self._account = Account(source.quantity, CgroupShares(paths))
        self._owed: deque[tuple[Energy, Callable[[], None]]] = deque()

    def around(self, events: Switchable) -> Switchable:
        return Announced(events, self._switch)

    async def begin(self) -> None:
        self._feed.start()
        if isinstance(self._feed, Poller):
            await read_now(self._feed)

    async def run(self) -> None:
        while True:
            self._take_readings()
            await trio.sleep(_READ_S + _READ_S_PER_CGROUP * len(self._account.shares.paths))
            self._account.split(now_ns())

    def cut(self) -> Energy:
        self._feed.nudge()
        return self._account.cut(now_ns())

    def when_known(self, energy: Energy, then: Callable[[], None]) -> None:
        self._owed.append((energy, then))

    async def finish(self) -> None:
        await read_now(self._feed)
        self._take_readings()
        while self._owed:
            self._owed.popleft()[1]()

    def value(self, runs: Sequence[Energy]) -> dict[str, Any]:
        """Returns the mean of `runs`, as the JSON output has it."""
        meter, whole = self._account.meter, sum(runs, Energy())
        is_alive = meter.has_moved or (self._source.quantity == POWER and meter.first)
        known = [run for run in runs if run.measured_ns and is_alive]
        totals = [run.joules for run in known]
        return {
            "total_j": statistics.mean(totals) if totals else None,
            "mean_w": whole.joules / whole.measured_ns * 1e9 if totals else None,
            "stddev_j": statistics.stdev(totals) if len(totals) > 1 else None,
            "source": "measured",
            "sensor": self._source.name,
            "gap_s": (whole.counted_ns - whole.measured_ns) / 1e9 / len(runs),
            "cgroups": [
                cgroup_fields(path) | {"total_j": statistics.mean(r.by_cgroup[path] for r in known)}
                for path in self._account.shares.paths
                if known
            ],
        }

    def report_problems(self, runs: Sequence[Energy], notices: Notices) -> None:
        self._source.report_problems(notices)
        account, meter, whole = self._account, self._account.meter, sum(runs, Energy())
        name, gap_ns = f"the sensor {self._source.name}", whole.counted_ns - whole.measured_ns
        if meter.was_negative:
            text = f"{name} read less than 0 W, which is left out. Is its shunt reversed?"
            notices.add("sensor_negative", text)
        if not whole.counted_ns or meter.first is None:
            return
        if self.value(runs)["total_j"] is None:
            why = (
                "never moved"
                if meter.readings > 1 and not meter.has_moved
                else "gave too few readings"
            )
            text = f"the energy is not known: {name} {why}. See others with gatorpy list."
            notices.add("sensor_still", text)
            return
        if not meter.has_moved:
            text = f"{name} never moved from {meter.first:g} W, so energy only follows time."
            notices.add("sensor_still", text)
        elif account.longest_step_ns > max(_COARSE_NS, _NOTABLE_GAP * whole.counted_ns):
            text = f"{name} rises in steps of up to {account.longest_step_ns / 1e9:.1f} s,"
            notices.add("sensor_coarse", f"{text} so the energy can be off by one step.")
        if gap_ns > _NOTABLE_GAP * whole.counted_ns:
            text = f"{name} has gaps: the energy of {gap_ns / 1e9:.3f} s is left out."
            notices.add("sensor_gaps", text)

    def _switch(self, is_on: bool) -> None:
        self._account.switch(is_on, now_ns())
        if not is_on:
            self._feed.nudge()

    def _take_readings(self) -> None:
        for row in self._feed.take():
            self._account.add(row[0], total_of(row))
        while self._owed and self._owed[0][0].end_ns <= self._account.known_ns:
            self._owed.popleft()[1]()
