"""The profile samples of a block, each with its thread and its stack."""

from __future__ import annotations

import math
from enum import Enum

import numpy as np

from gatorpy.arrays.table import Array, Table, empty_table, latest, merged
from gatorpy.formats.kernel.perf_abi import Misc
from gatorpy.formats.kernel.registers import kernel_family
from gatorpy.formats.stream import ticks
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.formats.stream.ticks import TickFlag
from gatorpy.read.metadata import Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import SampleFields, raw_integers
from gatorpy.read.spaces import GUEST
from gatorpy.read.stacks.chains import Chains
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.stacks.stacker import Stacker
from gatorpy.read.stacks.stacks import Stacks
from gatorpy.read.tables import Records, Samples, Ticks
from gatorpy.read.tasks import UNKNOWN, Tasks
from gatorpy.read.tracepoints.switches import SwitchDecoder, prev_states
from gatorpy.symbols.binaries import Places

RUNNING = ord("R")  # as the state of a tick
_FIELDS = (
    "ip address chain_start chain_length user_abi user_start stack_start stack_bytes"
    " registers_abi registers_start"
)
_KEPT = "row time_ns cpu event weight ip address user_abi user_start registers_abi registers_start"
_TICK_LAYOUT = np.dtype(list(ticks.FIELDS.items()))


class Depth(Enum):
    """Which stacks are wanted whole. The others keep only their leaf, which is faster."""

    LEAVES = "leaves"
    WORKLOAD = "workload"
    WHOLE = "whole"
    WITH_CHAINS = "with chains"  # whole, and each sample's chain is given too


class SampleDecoder:
    def __init__(
        self, meta: Metadata, tasks: Tasks, switches: SwitchDecoder, places: Places
    ) -> None:
        self.stacks = Stacks(kernel_family(meta.machine), tasks.binaries)
        self.lookup = Lookup(meta, tasks.binaries, places)
        self.chains = Chains(meta, self.lookup)
        self._meta = meta
        self._tasks = tasks
        self._switches = switches
        self._last_stacks = empty_table("tid ip stack")  # of each thread, in earlier blocks
        self._stacker = Stacker(tasks, self.chains, self.stacks, self.lookup)

    def decode(self, block: Block, depth: Depth) -> tuple[Samples, Array]:
        """Returns the samples, and the words that hold their chains."""
        found = block.samples(Role.SAMPLER, by_layout=True)
        for process in self._meta.code.python.processes.values() if len(block.records) else ():
            process.drop_before(int(block.records.time_ns[0]))
        parts = [self._columns(block, records, fields) for _, records, fields in found]
        return self._decode(block, parts, depth, are_sleeps=False)

    def of_events(self, block: Block, depth: Depth) -> tuple[Samples, Array]:
        """Decodes the samples of counted events, which are no part of the profile."""
        found = block.samples(Role.EVENT_SAMPLER, by_layout=True)
        parts = [self._columns(block, records, fields) for _, records, fields in found]
        return self._decode(block, parts, depth, are_sleeps=False)

    def sleeps(self, block: Block, depth: Depth) -> tuple[Samples, Array]:
        """Decodes the samples that were taken as threads left a CPU."""
        parts = [
            Table(
                **self._columns(block, records, fields),
                prev_state=prev_states(block, event, fields),
            )
            for event, records, fields in block.samples(Role.SLEEP)
        ]
        # Even the leaf is known only from the chain.
        depth = Depth.WHOLE if depth is Depth.LEAVES else depth
        return self._decode(block, parts, depth, are_sleeps=True)

    def wakers(self, block: Block, depth: Depth) -> tuple[Samples, Array]:
        """Decodes the samples that were taken as threads were woken."""
        parts = []
        for _, records, fields in block.samples(Role.WAKER, by_layout=True):
            if self._meta.scope is Scope.WORKLOAD:  # where any new process is taken for its own
                is_ours = self._tasks.in_workload(self._tasks.labels_of(records.tid, records.row))
                records = records.replace(pid=np.where(is_ours, records.pid, UNKNOWN))
            columns = self._columns(block, records, fields)
            parts.append(Table(**columns, prev_state=np.zeros(len(records), np.int64)))
        depth = depth if depth is Depth.WITH_CHAINS else Depth.WHOLE
        return self._decode(block, parts, depth, are_sleeps=True)

    def evict(self, pinned: Array) -> Array:
        """Drops every stack that no later sample can repeat, but the pinned ones. Returns the new
        ids of those."""
        for part in (self._stacker, self.chains, self.lookup):
            part.forget()
        last = self._last_stacks
        last = last[np.array([self._tasks.knows(tid) for tid in last.tid.tolist()], bool)]
        kept = self.stacks.keep_only(np.append(pinned, last.stack))
        self._last_stacks = Table(**last[["tid", "ip"]], stack=kept[len(pinned) :])
        return kept[: len(pinned)]

    def _decode(
        self, block: Block, parts: list[Table], depth: Depth, are_sleeps: bool
    ) -> tuple[Samples, Array]:
        kept = [*_KEPT.split(), "prev_state"] if are_sleeps else _KEPT.split()
        if not any(map(len, parts)):
            return Samples.of_rows(), block.words[:0]
        samples = merged(parts)
        tids = self._switches.running(samples)
        labels = self._tasks.labels_at(samples.pid, tids, samples.row)
        pids = np.where(tids > 0, samples.pid, tids)
        for index in np.flatnonzero((tids > 0) & (samples.pid <= 0)).tolist():
            pids[index] = self._tasks.labels[labels[index]][0].process.pid

        wanted: Array = np.full(len(samples), depth is not Depth.LEAVES)
        if depth is Depth.WORKLOAD and self._meta.workload:
            wanted = self._tasks.in_workload(labels)
        if self._meta.code.python.processes:  # the function that they are in is not their leaf
            wanted |= self.chains.python.are_in_python(pids)
        modes = samples.misc & Misc.CPUMODE_MASK
        in_guest, in_kernel = modes >= Misc.HYPERVISOR, modes < Misc.USER
        wanted &= ~in_guest
        placed = Table(
            **samples, space=self._tasks.spaces_at(pids, samples.row), in_kernel=in_kernel
        )
        words, chained = block.words[:0], Table()
        if are_sleeps or depth is Depth.WITH_CHAINS:
            words, chains = self._stacker.with_chains(block, placed, wanted, are_sleeps)
            stacks = chains.stack
            chained = (
                chains[["chain_start", "chain_length"]] if depth is Depth.WITH_CHAINS else chained
            )
        else:
            stacks = self._stacker.stacks(block, placed, wanted)
        if any(jit.is_dated for jit in self._meta.code.jit.values()):
            stacks = self._stacker.dated(stacks, samples.time_ns)
        if in_guest.any():  # its addresses are its own, and would get the host's names
            stacks[in_guest] = self.stacks.stand_in(GUEST)
        decoded = Samples(
            **samples[[*kept, *ticks.FIELDS] if self._meta.is_ptrace else kept],
            **chained,
            pid=pids,
            tid=tids,
            label=labels,
            stack=stacks,
            exact_ip=samples.misc & Misc.EXACT_IP != 0,
        )
        if self._meta.is_ptrace:
            self._repeat_still_stacks(decoded)
            decoded.seen_ns = self._time_seen(decoded)
        return decoded, words

    def thread_ends(self, block: Block) -> Ticks:
        tables = [Ticks.of_rows()]
        for _, records, fields in block.samples(Role.THREAD_END):
            table = Ticks(
                **records[["row", "time_ns", "cpu"]],
                label=self._tasks.labels_at(records.pid, records.tid, records.row),
                weight=fields.period.astype(np.int64),
                **_tick(block, fields),
            )
            tables.append(table)
        return merged(tables)

    def _columns(self, block: Block, records: Records, fields: SampleFields) -> Table:
        columns = {name: getattr(fields, name) for name in _FIELDS.split()}
        columns["unstopped"] = np.zeros(len(records), bool)  # only its pc and sp are known
        if self._meta.is_ptrace:
            columns |= _tick(block, fields)
            columns["unstopped"] = columns["flags"] & TickFlag.PC_AND_SP != 0
        return Table(**records, **columns, weight=fields.period.astype(np.int64))

    def _time_seen(self, ticks: Samples) -> Array:
        """The wall time that each sample stands for. A sampler that is starved of a CPU tends to
        get one as the thread falls asleep, and the ticks that it missed are not that sleep's."""
        rate_hz = (self._meta.sampling or {}).get("rate_hz") or math.inf
        longest_gap_ns = int(min(2e9 / rate_hz, 1 << 60))  # between two ticks that are on time
        awake_ns = (ticks.cpu_ns + ticks.runnable_ns) * (ticks.state != RUNNING)
        missed_ns = np.minimum(awake_ns, ticks.wall_ns) - longest_gap_ns
        return np.asarray(ticks.wall_ns - missed_ns.clip(min=0))

    def _repeat_still_stacks(self, samples: Samples) -> None:
        """A thread that has not run is not stopped again, and is where it last was."""
        is_still = samples.flags & TickFlag.STILL != 0
        # It repeats a tick. A late one can be dated before a sample that came between ticks.
        is_fresh = ~is_still & ((samples.wall_ns != 0) | (samples.weight == 0))
        fresh, still = samples[["tid", "row", "ip", "stack"]][is_fresh], np.flatnonzero(is_still)
        last = self._last_stacks
        tids, stacks = np.append(last.tid, fresh.tid), np.append(last.stack, fresh.stack)
        ips = np.append(last.ip.astype(np.uint64), fresh.ip)
        rows = np.append(np.full(len(last), -1), fresh.row)
        found = latest(tids, rows, samples.tid[still], samples.row[still])
        still, found = still[found >= 0], found[found >= 0]
        same = ips[found] == samples.ip[still]  # or else damage took the sample that it repeats
        samples.stack[still[same]] = stacks[found[same]]
        newest = len(tids) - 1 - np.unique(tids[::-1], return_index=True)[1]
        self._last_stacks = Table(tid=tids, ip=ips, stack=stacks)[newest]


def _tick(block: Block, fields: SampleFields) -> dict[str, Array]:
    return {
        name: raw_integers(block.words, fields.raw_start + offset, kind.itemsize, kind.kind == "i")
        for name, (kind, offset, *_) in (_TICK_LAYOUT.fields or {}).items()
    }
