"""How much of the stack the kernel copies with each sample, for `--call-graph auto`.

An event's size is fixed when it is opened, and inherited events can't be replaced. So the sampler
is opened once for each of a few sizes, and one of them is enabled at a time. A larger copy reaches
the root of a deeper stack, but fewer samples fit in the ring while the recorder waits for a CPU.
A further event has a higher rate, for threads that are too brief for the usual one.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from gatorpy.events.plan import LEAF_BYTES, Planned, Recording, Sampling
from gatorpy.formats.kernel.perf_abi import LARGEST_COPY, USUAL_COPY
from gatorpy.formats.kernel.registers import chain_mask, unwinding_mask
from gatorpy.formats.stream.roles import CallGraph, Role
from gatorpy.frozen import mutable
from gatorpy.linux.perf.perf_event import PerfEvent

_LATENESS_S = 0.03  # a ring should hold this long of samples
_LEAST_SAMPLES = 32  # and this many
_FIRST_PATIENCE_NS = 1_000_000_000
_HEADROOM = 1.25
_SIZED_AS = {Role.EVENT_SAMPLER: Role.SAMPLER, Role.WAKER: Role.SLEEP}
_SPEEDUPS = {10: 6 << 10, 4: 4 << 10}  # of the rate, each with the least copy that it must allow
_BRIEF_FAULTS_HZ = 100_000  # on a CPU that runs one brief program after another


@mutable
class Demand:
    """The stack sizes that one event's samples needed in one drain of a ring."""

    first_ns: int
    last_ns: int = 0
    samples: int = 0
    deepest: int = 0  # the bytes that would have held every stack

    def add(self, other: Demand) -> None:
        self.first_ns = min(self.first_ns, other.first_ns)
        self.last_ns = max(self.last_ns, other.last_ns)
        self.samples += other.samples
        self.deepest = max(self.deepest, other.deepest)


class _Ladder:
    """Picks the size of stack copies. It goes up as soon as a stack does not fit, and down as soon
    as the ring is flooded. Otherwise it waits before it moves, and twice as long after each
    move."""

    def __init__(self, sizes: tuple[int, ...], first: int, ring_bytes: int) -> None:
        self.size = first
        self._sizes, self._ring_bytes = sizes, ring_bytes
        self._ceiling = sizes[-1]
        self._patience_ns = _FIRST_PATIENCE_NS
        self._since: Demand | None = None

    def note(self, demand: Demand, is_crowded: bool) -> bool:
        """Returns whether the size has changed."""
        since = self._since = self._since or Demand(demand.first_ns)
        since.add(demand)
        if is_crowded:
            self._ceiling = self._affordable(demand)
        size = min(max(self.size, self._holding(demand.deepest)), self._ceiling)
        if size == self.size and since.last_ns - since.first_ns >= self._patience_ns:
            self._ceiling, self._since = max(self.size, self._affordable(since)), None
            size = min(self._holding(int(since.deepest * _HEADROOM)), self._ceiling)
        if size == self.size:
            return False
        self.size, self._since = size, None
        self._patience_ns *= 2
        return True

    def _holding(self, depth: int) -> int:
        wanted = max(depth, USUAL_COPY)
        return next((size for size in self._sizes if size >= wanted), self._sizes[-1])

    def _affordable(self, demand: Demand) -> int:
        rate_hz = (demand.samples - 1) * 1e9 / max(demand.last_ns - demand.first_ns, 1)
        fitting = [size for size in self._sizes if size * rate_hz * _LATENESS_S <= self._ring_bytes]
        return max(fitting, default=self._sizes[0])


class CopySizes:
    def __init__(self, recording: Recording, is_blocking: bool) -> None:
        """`is_blocking` is for `--on-full block`."""
        self.on_change: Callable[[], None] = lambda: None
        samplings = filter(None, (recording.sampling, recording.sleeps))
        # Whether it is left to us, and not given by the user:
        self.are_ours = any(s.call_graph is CallGraph.AUTO and s.stack_sizes for s in samplings)
        self.speedup = 1  # of the fast sampler, if there is one
        self.is_fast = False
        self._is_blocking = is_blocking
        self._ladders: dict[Role, _Ladder] = {}

    def fitted(self, recording: Recording, ring_bytes: int) -> Recording:
        """Returns the recording with the copy sizes that rings of this size allow."""
        sampling = self._fit(Role.SAMPLER, recording.sampling, ring_bytes)
        return replace(
            recording,
            sampling=sampling and self._with_fast(sampling, ring_bytes),
            sleeps=self._fit(Role.SLEEP, recording.sleeps, ring_bytes),
        )

    def enable(self, events: list[tuple[Planned, PerfEvent]]) -> None:
        """Enables all events but the samplers of other sizes. Those go off first, so that nothing
        is sampled twice. But one stack stands for the whole of a sleep, however long, so there the
        new size comes on first."""
        others, chosen = [], []
        for planned, event in events:
            role = _SIZED_AS.get(planned.role, planned.role)
            ladder = self._ladders.get(role)
            is_other = ladder and planned.attr.stack_user not in (ladder.size, 0)
            if role is Role.SAMPLER and (self.is_fast or planned.is_fast):
                is_other = self.is_fast != planned.is_fast
            if is_other:
                others.append(event)
            elif ladder and role is Role.SLEEP:
                event.enable()
            else:
                chosen.append(event)
        for event in others:
            event.disable()
        for event in chosen:
            event.enable()

    def set_fast(self, is_fast: bool) -> None:
        if self.is_fast != (is_fast := is_fast and self.speedup > 1):
            self.is_fast = is_fast
            self.on_change()

    def note(self, demands: dict[Role, Demand], is_crowded: bool) -> None:
        shared: dict[Role, Demand] = {}
        for role, demand in demands.items():
            shared.setdefault(_SIZED_AS.get(role, role), Demand(demand.first_ns)).add(demand)
        for role, demand in shared.items():
            if role is Role.SAMPLER and self.is_fast:
                continue
            if role in self._ladders and self._ladders[role].note(demand, is_crowded):
                self.on_change()

    def _with_fast(self, sampling: Sampling, ring_bytes: int) -> Sampling:
        usual = min(max(sampling.stack_sizes, default=0), USUAL_COPY)
        for speedup, least in _SPEEDUPS.items():
            rate_hz = speedup * (sampling.rate_hz or _BRIEF_FAULTS_HZ / sampling.period)
            if rate_hz > sampling.most_rate_hz or sampling.call_graph is CallGraph.DWARF:
                continue
            if (room := int(ring_bytes / (rate_hz * _LATENESS_S)) & ~7) >= min(
                least, usual + LEAF_BYTES
            ):
                self.speedup = speedup
                return replace(sampling, fast=(speedup, min(room, usual)))
        return sampling

    def _fit(self, role: Role, sampling: Sampling | None, ring_bytes: int) -> Sampling | None:
        if not (sampling and self.are_ours):
            return sampling
        # Few workloads block or fault at anything like the highest rate, and a paused one floods
        # no ring.
        is_unsteady = role is Role.SLEEP or sampling.may_miss
        rate_hz = 0 if is_unsteady or self._is_blocking else sampling.highest_rate_hz
        most = int(ring_bytes / max(rate_hz * _LATENESS_S, _LEAST_SAMPLES)) & ~7
        machine = os.uname().machine
        if ring_bytes < _LEAST_SAMPLES * LEAF_BYTES:
            return replace(sampling, user_registers=chain_mask(machine), stack_sizes=())
        if most < 2 * LEAF_BYTES:
            return replace(sampling, user_registers=unwinding_mask(machine, leaf_only=True))
        largest = min(most, LARGEST_COPY)
        usual = min(largest, USUAL_COPY)
        if is_unsteady and not (self._is_blocking or sampling.event.is_breakpoint):
            sizes, first = tuple(sorted({LEAF_BYTES, usual, largest})), usual
        # A change of size misses a few events, which would spoil the exact count of -c. And each
        # breakpoint takes one of the core's few registers, even while it is disabled.
        elif sampling.period or sampling.event.is_breakpoint:
            return replace(sampling, stack_sizes=(largest if rate_hz else usual,))
        else:
            sizes, first = tuple(sorted({usual, largest})), largest
        self._ladders[role] = _Ladder(sizes, first, ring_bytes)
        return replace(sampling, stack_sizes=sizes)
