"""Each CPU's time slices for an export, from the start to the end with no moment left out."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.slices import FILTERED_OUT, LOST, NOT_RECORDED, OFFLINE, TimeSlices
from gatorpy.analysis.timeline.spans import Spans, inside, lengths_in
from gatorpy.arrays.table import Array, joined
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.batches import Batch
from gatorpy.read.tracepoints.switches import state_letters, tracepoint_field

NOBODY = {
    NOT_RECORDED: "[not recorded]",
    LOST: "[lost]",
    OFFLINE: "[offline]",
    FILTERED_OUT: "[filtered out]",
}
NOT_REPORTED = -1  # as a state or a priority
_DEAD = 0x10


class Tiles(Spans):
    label: Array  # or one of NOBODY
    state: Array  # the kernel's, as the thread left
    priority: Array
    counts: Array  # a column for each counter; NaN where it is not known


def state_name(state: int) -> str | None:
    """The letter that `ps` shows. A thread that leaves in state R was preempted, or yielded."""
    return None if state < 0 else chr(state_letters(np.array([state]))[0])


class Tiling:
    def __init__(self, driver: Driver) -> None:
        self.by_cpu: dict[int, Tiles] = {}  # the latest batch's, in order and filtered
        self._reader, self._slices = driver.reader, driver.need(TimeSlices)
        self._reached_ns: dict[int, int] = defaultdict(int)
        self._losses_ns: dict[int, Array] = defaultdict(lambda: np.zeros(0, np.int64))

    def add(self, batch: Batch) -> None:
        reader, meta, self.by_cpu = self._reader, self._reader.meta, {}
        if not meta.sees_switches:  # its slices are only estimates
            return
        states, priorities = _endings(batch)
        none = Tiles.of_rows().replace(counts=np.zeros((0, len(meta.counters))))
        for cpu in sorted(filter(reader.selection.has_cpu, filter(meta.is_recorded, meta.cpus))):
            tiles, losses = none, [self._losses_ns[cpu], batch.lost.time_ns[batch.lost.cpu == cpu]]
            if slices := self._slices.by_cpu.get(cpu):
                losses.append(slices.end_ns[slices.label == LOST])
                is_known = (slices.label >= 0) | (slices.label == OFFLINE)
                slices = slices[is_known & (slices.end_ns > slices.start_ns)]
                slices = slices[np.argsort(slices.start_ns, kind="stable")]
                is_counted = (slices.counts >= 0) & (meta.scope is Scope.SYSTEM)
                tiles = Tiles(
                    **slices[["start_ns", "end_ns", "label"]],
                    state=states[slices.switch],
                    priority=priorities[slices.switch],
                    counts=np.where(is_counted, slices.counts, np.nan),
                )
            self._losses_ns[cpu] = np.sort(np.concatenate(losses))
            if len(tiles := self._filtered(self._with_gaps(cpu, tiles, batch.is_last))):
                self.by_cpu[cpu] = tiles

    def _with_gaps(self, cpu: int, tiles: Tiles, is_last: bool) -> Tiles:
        """Gives each gap to nobody, and removes any overlap."""
        reached_ns = np.maximum.accumulate(np.append(self._reached_ns[cpu], tiles.end_ns))
        self._reached_ns[cpu] = int(reached_ns[-1])
        next_ns = np.append(tiles.start_ns, self._reader.end_ns if is_last else 0)
        is_gap, losses_ns = next_ns > reached_ns, self._losses_ns[cpu]
        starts_ns, ends_ns = reached_ns[is_gap], next_ns[is_gap]
        self._losses_ns[cpu] = losses_ns[losses_ns > reached_ns[-1]]
        before, after = (np.searchsorted(losses_ns, at, "right") for at in (starts_ns, ends_ns))
        gaps = Tiles(
            start_ns=starts_ns,
            end_ns=ends_ns,
            label=np.where(after > before, LOST, NOT_RECORDED),
            **dict.fromkeys(("state", "priority"), np.full(len(starts_ns), NOT_REPORTED)),
            counts=np.full((len(starts_ns), tiles.counts.shape[1]), np.nan),
        )
        tiles = joined([tiles.replace(start_ns=np.maximum(tiles.start_ns, reached_ns[:-1])), gaps])
        return tiles[np.argsort(tiles.start_ns, kind="stable")] if len(gaps) else tiles

    def _filtered(self, tiles: Tiles) -> Tiles:
        """A slice that crosses an edge of the times asked for has its counts shared by time."""
        reader = self._reader
        pieces = inside(tiles, reader.windows)
        whole = tiles[np.searchsorted(np.maximum.accumulate(tiles.end_ns), pieces.end_ns)]
        shares = (pieces.end_ns - pieces.start_ns) / lengths_in(whole, reader.counting).clip(min=1)
        pieces.counts = np.rint(pieces.counts * shares[:, np.newaxis])
        pieces.state[pieces.end_ns != whole.end_ns] = NOT_REPORTED
        threads = np.flatnonzero(pieces.label > 0)
        pieces.label[threads[~reader.selection.labels(pieces.label[threads])]] = FILTERED_OUT
        return pieces


def _endings(batch: Batch) -> tuple[Array, Array]:
    """The state and the priority of the thread that left at each switch, and last at NO_SWITCH."""
    switches, block = batch.switches, batch.block
    priorities = np.full(len(block.records), NOT_REPORTED)
    for event, records, fields in block.samples(Role.SWITCH):
        priorities[records.row] = tracepoint_field(block, event, fields, "prev_prio")
    # For a workload alone, a thread's exit stands for its last switch.
    states = np.where(block.records.type[switches.row] == Record.EXIT, _DEAD, switches.prev_state)
    return np.append(states, NOT_REPORTED), np.append(priorities[switches.row], NOT_REPORTED)
