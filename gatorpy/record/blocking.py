"""The recorder's half of `--on-full block`: sizes the brake, and drains at each pause."""

from __future__ import annotations

import trio

from gatorpy.events.plan import Recording
from gatorpy.formats.roles import CallGraph
from gatorpy.formats.stream import Kind
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.machine import Machine
from gatorpy.linux.perf_event import ANY, deepest_chain
from gatorpy.record.drain import Drain
from gatorpy.record.notices import Notices
from gatorpy.record.opening import with_instruction_length
from gatorpy.record.writer import Writer
from gatorpy.tracer.messages import Brake, Paused

_FIXED_WORDS = 19  # a sample's own fields, its chain's markers, and the switch records of a pause
_RETRY_S = 0.005


class Blocking:
    def __init__(self, drain: Drain, writer: Writer, notices: Notices) -> None:
        self.pauses = 0
        self.paused_ns = 0
        self._drain = drain
        self._writer = writer
        self._notices = notices

    async def relieve(self, paused: Paused) -> None:
        while not self._drain.take_all():  # noqa: ASYNC110 - the output is slow, so wait for it
            await trio.sleep(_RETRY_S)
        duration_ns = now_ns() - paused.time_ns
        self.pauses += 1
        self.paused_ns += duration_ns
        body = {"time_ns": paused.time_ns, "duration_ns": duration_ns, "tid": paused.tid}
        self._writer.put(Kind.PAUSE, body)
        if not paused.is_braked:
            self._notices.add(
                "no_brake",
                "some threads can't be paused, since there was no counter or descriptor left for"
                " them. Any samples that they lose are counted.",
            )


def plan_brake(recording: Recording, machine: Machine, ring_bytes: int) -> Brake:
    sampling = recording.sampling
    assert sampling
    depth = deepest_chain() * (sampling.call_graph is not CallGraph.NONE)
    registers = sampling.registers.bit_count() + sampling.user_registers.bit_count()
    largest_sample = 8 * (_FIXED_WORDS + depth + registers) + max(sampling.stack_sizes, default=0)
    attrs = {cpu: sampling.event.attr_on(machine, cpu) for cpu in machine.cpus}
    if not sampling.event.is_hardware:  # one will do, where no cluster has its own PMU for it
        attrs = {ANY: next(iter(attrs.values()))}
    usable = {cpu: with_instruction_length(attr) for cpu, attr in attrs.items() if attr}
    return Brake(usable, sampling.period, ring_bytes // 2 // largest_sample)
