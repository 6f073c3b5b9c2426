"""A fold over the ptrace engine's ticks: each thread's times, as the scheduler kept them."""

from __future__ import annotations

from gatorpy.analysis.batches import Batch
from gatorpy.analysis.samples import RUNNING
from gatorpy.analysis.table import Sums
from gatorpy.formats.ticks import TickFlag


class TickTimes:
    """By label, as in `Schedule`."""

    def __init__(self) -> None:
        self.cpu_ns, self.turns, self.switches = Sums(), Sums(), Sums()
        self.knows_waits = True
        self._runnable_ns, self._blocked_ns = Sums(), Sums()

    def add(self, batch: Batch) -> None:
        for ticks in (batch.samples, batch.thread_ends):
            self.knows_waits &= not (ticks.flags & TickFlag.NO_WAITS).any()
            self.turns.add(ticks.label)
            self.cpu_ns.add(ticks.label, ticks.cpu_ns)
            self.switches.add(ticks.label, ticks.switches)
            self._runnable_ns.add(ticks.label, ticks.runnable_ns)
        # Not as what is left of the wall time, which would take in the sampler's own holds.
        blocked = batch.samples[batch.samples.state != RUNNING]
        self._blocked_ns.add(blocked.label, blocked.seen_ns)

    def totals(self) -> tuple[Sums, ...]:
        """Runnable and blocked time, or nothing where they are not known."""
        return (self._runnable_ns, self._blocked_ns) if self.knows_waits else ()
