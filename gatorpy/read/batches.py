"""A stretch of a capture, as columns in time order. Every analysis works on these."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TypeVar

import numpy as np

from gatorpy.arrays.table import Array, Table, empty_table, merged
from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import frozen
from gatorpy.read.events import SideEvent
from gatorpy.read.metadata import Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import high_half, low_half
from gatorpy.read.sample_counts import SampleCountDecoder
from gatorpy.read.samples import Depth, SampleDecoder
from gatorpy.read.tables import (
    ExitReadings,
    FrequencyChanges,
    IdleChanges,
    InterruptEdges,
    Losses,
    Samples,
    Switches,
    Ticks,
    Timed,
    Wakeups,
)
from gatorpy.read.tasks import UNKNOWN, Tasks
from gatorpy.read.tracepoints.interrupts import InterruptDecoder
from gatorpy.read.tracepoints.switches import SwitchDecoder, tracepoint_field
from gatorpy.read.tracepoints.wakeups import WakeupDecoder
from gatorpy.symbols.binaries import Places

_Event = TypeVar("_Event", bound=SideEvent)
NOT_IDLE = -1
_LEAVING_IDLE = 0xFFFFFFFF


@frozen
class Batch:
    block: Block
    samples: Samples
    chains: Array
    thread_ends: Ticks  # from the ptrace engine
    switches: Switches
    idle: IdleChanges
    frequency: FrequencyChanges
    lost: Losses
    throttles: Timed
    exit_counts: ExitReadings
    tasks: list[tuple[int, sideband.SideBand]]  # each with its row
    events: list[SideEvent]
    interrupts: InterruptEdges
    handlers: list[tuple[str, str]]  # the kind and name of each interrupt handler
    # The samples taken as threads left a CPU, and their chains. Few queries need them unwound.
    # Call it before the next batch is made.
    sleeps: Callable[[], tuple[Samples, Array]]
    event_samples: Callable[[], tuple[Samples, Array]]  # likewise, those of counted events
    wakers: Callable[[], tuple[Samples, Array]]  # and those taken at wake-ups
    sample_counts: Array  # for each of `samples`, the rise of each of `meta.sample_counters`
    _decode_wakeups: Callable[[], Wakeups]

    @cached_property
    def wakeups(self) -> Wakeups:
        """Packing and plain profiles need none. As with `sleeps`, ask before the next batch."""
        return self._decode_wakeups()

    @property
    def is_last(self) -> bool:
        return self.block.end_ns is None

    def events_of(self, kind: type[_Event]) -> list[_Event]:
        return [event for event in self.events if isinstance(event, kind)]


class BatchMaker:
    def __init__(self, meta: Metadata, places: Places) -> None:
        self.tasks = Tasks(meta)
        self.switches = SwitchDecoder(meta)
        self.samples = SampleDecoder(meta, self.tasks, self.switches, places)
        self.counts = SampleCountDecoder(meta)
        self._interrupts = InterruptDecoder(meta)
        self._wakeups = WakeupDecoder(self.switches, self.samples.lookup)

    def make(self, block: Block, events: list[SideEvent], depth: Depth) -> Batch:
        side = block.of_type(*sideband.TYPES)
        decoded = (sideband.decode(block.record_bytes(start)) for start in side.start.tolist())
        tasks = [(row, one) for row, one in zip(side.row.tolist(), decoded, strict=True) if one]
        self.tasks.apply(block, tasks)
        switches = self.switches.decode(block)
        samples, chains = self.samples.decode(block, depth)
        idle = IdleChanges(**self._power(block, Role.IDLE, "state"))
        idle.state[idle.state == _LEAVING_IDLE] = NOT_IDLE
        lost = block.of_type(Record.LOST, Record.LOST_SAMPLES)
        lost_at = lost.start + np.where(lost.type == Record.LOST, 2, 1)
        return Batch(
            block,
            samples,
            chains,
            self.samples.thread_ends(block),
            self._labelled(switches),
            idle,
            FrequencyChanges(**self._power(block, Role.FREQUENCY, "khz")),
            Losses(**lost[["row", "time_ns", "cpu"]], count=block.words.view(np.int64)[lost_at]),
            block.of_type(Record.THROTTLE),
            self._exit_counts(block),
            tasks,
            events,
            self._interrupts.decode(block),
            self._interrupts.handlers,
            cache(partial(self.samples.sleeps, block, depth)),
            cache(partial(self.samples.of_events, block, depth)),
            cache(partial(self.samples.wakers, block, depth)),
            self.counts.decode(block, samples),
            partial(self._wakeups.decode, block),
        )

    def _labelled(self, switches: Table) -> Switches:
        # In a workload's own records, the pid is that of whichever side is ours.
        next_pids = np.where(switches.prev_tid < UNKNOWN, switches.prev_pid, UNKNOWN)
        return Switches(
            **switches,
            prev_label=self.tasks.labels_at(switches.prev_pid, switches.prev_tid, switches.row),
            next_label=self.tasks.labels_at(next_pids, switches.next_tid, switches.row),
        )

    def _power(self, block: Block, role: Role, column: str) -> Table:
        tables = [empty_table(f"row time_ns cpu {column}")]
        for event, records, fields in block.samples(role):
            # One CPU can report another's change, so the CPU is the one in the payload.
            cpus = tracepoint_field(block, event, fields, "cpu_id")
            state = tracepoint_field(block, event, fields, "state") & 0xFFFFFFFF
            tables.append(Table(**records[["row", "time_ns"]], cpu=cpus, **{column: state}))
        return merged(tables)

    def _exit_counts(self, block: Block) -> ExitReadings:
        reads = block.of_type(Record.READ)
        tasks: Array = block.words[reads.start + 1]
        return ExitReadings(
            **reads[["row", "time_ns", "cpu", "event"]],
            label=self.tasks.labels_at(low_half(tasks), high_half(tasks), reads.row),
            value=block.words.view(np.int64)[reads.start + 2],
        )
