"""The meter of `stat`, through all of its runs."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import trio

from gatorpy.linux.clocks import now_ns
from gatorpy.linux.sensors.sensor import POWER
from gatorpy.record.control import Switchable
from gatorpy.record.notices import Notices
from gatorpy.record.sensing.account import Account, Energy
from gatorpy.record.sensing.poller import Poller
from gatorpy.record.sensing.source import Announced, Source, read_now, total_of

_FOLD_S = 0.05
_COARSE_NS = 100_000_000
_NOTABLE_GAP = 0.01  # of the time


class Metering:
    def __init__(self, source: Source) -> None:
        self._source, self._feed = source, source.feed
        self._account = Account(source.quantity)
        self._owed: deque[tuple[Energy, Callable[[], None]]] = deque()

    def around(self, events: Switchable) -> Switchable:
        return Announced(events, self._switch)

    async def begin(self) -> None:
        self._feed.start()
        if isinstance(self._feed, Poller):
            await read_now(self._feed)

    async def run(self) -> None:
        while True:
            self._fold()
            await trio.sleep(_FOLD_S)

    def cut(self) -> Energy:
        self._feed.nudge()
        return self._account.cut(now_ns())

    def when_known(self, energy: Energy, then: Callable[[], None]) -> None:
        self._owed.append((energy, then))

    async def finish(self) -> None:
        await read_now(self._feed)
        self._fold()
        self._account.close()
        while self._owed:
            self._owed.popleft()[1]()

    def value(self, runs: Sequence[Energy]) -> dict[str, Any]:
        """As JSON gives it: the mean of `runs`."""
        account, whole = self._account, sum(runs, Energy())
        is_alive = account.has_moved or (self._source.quantity == POWER and account.first)
        totals = [run.joules for run in runs if run.measured_ns and is_alive]
        return {
            "total_j": statistics.mean(totals) if totals else None,
            "mean_w": whole.joules / whole.measured_ns * 1e9 if totals else None,
            "stddev_j": statistics.stdev(totals) if len(totals) > 1 else None,
            "source": "measured",
            "sensor": self._source.name,
            "gap_s": (whole.counted_ns - whole.measured_ns) / 1e9 / len(runs),
        }

    def tell_problems(self, runs: Sequence[Energy], notices: Notices) -> None:
        self._source.tell_problems(notices)
        account, whole = self._account, sum(runs, Energy())
        name, gap_ns = f"the sensor {self._source.name}", whole.counted_ns - whole.measured_ns
        if account.was_negative:
            text = f"{name} read less than 0 W, which is left out. Is its shunt reversed?"
            notices.add("sensor_negative", text)
        if not whole.counted_ns or account.first is None:
            return
        if self.value(runs)["total_j"] is None:
            why = "never moved" if whole.measured_ns else "gave too few readings"
            text = f"the energy is not known: {name} {why}. See others with gatorpy list."
            notices.add("sensor_still", text)
            return
        if not account.has_moved:
            text = f"{name} never moved from {account.first:g} W, so energy only follows time."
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

    def _fold(self) -> None:
        for row in self._feed.take():
            self._account.add(row[0], total_of(row))
        while self._owed and self._owed[0][0].end_ns <= self._account.heard_ns:
            self._owed.popleft()[1]()
