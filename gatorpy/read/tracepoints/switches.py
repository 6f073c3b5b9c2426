"""Context switches in one form, from whichever of three sources a recording was allowed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gatorpy.arrays.table import Array, Table, empty_table, groups, joined, latest, merged
from gatorpy.formats.kernel.perf_abi import Misc, Record
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.metadata import EventInfo, Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import SampleFields, high_half, raw_integers
from gatorpy.read.tables import Records, Samples
from gatorpy.read.tasks import IDLE, OUTSIDE, UNKNOWN, UNSEEN

NOT_COUNTED = -1
SLEEPING_STATES = 0xFF  # of prev_state; a higher bit, which varies by kernel, marks preemption
_LETTERS = "SDTtXZPI"  # of its bits
# Older kernels have x for a dead thread, and N beside D for an idle one.
_STATE_BITS = {letter: 1 << bit for bit, letter in enumerate(_LETTERS)} | {"x": 16, "N": 128}
_PREEMPTED = 1 << 14  # in the `misc` of a switch record, since Linux 4.17
_MOST_OUTSIDERS = 1 << 16  # nothing tells of their exits
_LEAVING_NS = 1_000_000  # for which a thread can still be sampled after the record of its leaving
_CAME_IN = ["row", "time_ns", "cpu", "next_tid"]


def tracepoint_field(block: Block, event: EventInfo, fields: SampleFields, name: str) -> Array:
    field = event.tracepoint.fields.get(name) if event.tracepoint else None
    if not field or not field.is_integer:
        return np.full(len(fields.raw_start), UNKNOWN)
    return raw_integers(block.words, fields.raw_start + field.offset, field.size, field.signed)


def prev_states(block: Block, event: EventInfo, fields: SampleFields) -> Array:
    """Converts `prev_state` to the bits that Linux has used since 4.14."""
    raw = tracepoint_field(block, event, fields, "prev_state")
    table = event.tracepoint.task_states() if event.tracepoint else {}
    if all(_STATE_BITS.get(letter) == bit for bit, letter in table.items()):
        return raw
    states = np.where(raw > sum(table), SLEEPING_STATES + 1, 0)  # it was preempted
    for bit, letter in sorted(table.items()):
        if letter in _STATE_BITS:
            states = np.where(raw & bit, _STATE_BITS[letter], states)
    return np.where(raw < 0, raw, states)


def state_letters(prev_states: Array) -> Array:
    """Converts states to the codes of the letters in /proc; 0 for an unknown state."""
    letters = np.frombuffer(f"R{_LETTERS}".encode(), np.uint8).astype(np.int64)
    lowest_bit = prev_states & -prev_states & SLEEPING_STATES
    return np.where(prev_states < 0, 0, letters[np.frexp(lowest_bit)[1]])


class SwitchDecoder:
    """Gives the columns of `Switches`, apart from the labels."""

    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        self._local_tids = {0: IDLE}  # in a pid namespace, by the id that tracepoints give
        self._last_switch = empty_table(" ".join(_CAME_IN))  # of each CPU, in earlier blocks
        self._last_reading = self._no_readings()[["row", "cpu", "sequence", "counts"]]
        self._sequences: dict[int, int] = {}
        self._known = self._last_switch  # those, and the present block's
        self._present = self._no_readings()

    def decode(self, block: Block) -> Table:
        if self._meta.scope is Scope.WORKLOAD:
            switches = self._from_task_records(block)
        elif self._meta.has_role(Role.SWITCH_RECORDS):
            switches = self._from_cpu_records(block)
        else:
            switches = self._from_tracepoint(block)
        self._known = joined([self._last_switch, switches[_CAME_IN]])
        self._last_switch = _last_of_each_cpu(self._known)
        self._present = switches
        return switches

    def evict(self, knows: Callable[[int], bool]) -> None:
        pairs = self._local_tids.items()
        outside = [pair for pair in pairs if pair[1] == OUTSIDE][-_MOST_OUTSIDERS:]
        self._local_tids = dict(outside) | {o: tid for o, tid in pairs if tid >= 0 and knows(tid)}

    def local(self, tids: Array) -> Array:
        """A tracepoint's task ids, as the recorder's pid namespace knows them."""
        if not self._meta.pid_namespace:
            return tids
        distinct, repeats = np.unique(tids, return_inverse=True)
        local = [self._local_tids.get(tid, UNKNOWN) for tid in distinct.tolist()]
        return np.array(local, np.int64)[repeats]

    def running(self, records: Table | Records) -> Array:
        """The thread of each record of the present block. Its own word for that is -1 for a thread
        that is exiting, and in a pid namespace, 0 both for idle and for any task outside."""
        tids = records.tid.astype(np.int64)
        is_zero = (tids == 0) & self._meta.pid_namespace
        doubtful = np.flatnonzero((tids < 0) | is_zero)
        cpus, rows = records.cpu[doubtful], records.row[doubtful]
        before = latest(self._known.cpu, self._known.row, cpus, rows)
        last = 1 << 30
        after = latest(self._present.cpu, last - self._present.row, cpus, last - rows)
        by_next = np.append(self._present.prev_tid, UNSEEN)[after]
        found = np.where(before >= 0, np.append(self._known.next_tid, UNSEEN)[before], by_next)
        in_user_mode = records.misc[doubtful] & Misc.CPUMODE_MASK == Misc.USER
        unsure = np.where(in_user_mode | (found > 0) | (found == UNKNOWN), OUTSIDE, found)
        tids[doubtful] = np.where(is_zero[doubtful], unsure, np.where(found > 0, found, UNKNOWN))
        tids[doubtful[(found == OUTSIDE)]] = OUTSIDE
        return tids

    def unannounced(self, samples: Samples) -> Array:
        """The places of the present block's samples whose thread was not seen to come in: the last
        switch of their CPU was to another."""
        known = self._known
        last = latest(known.cpu, known.row, samples.cpu, samples.row)
        some = np.flatnonzero(
            (np.append(known.next_tid, UNSEEN)[last] != samples.tid) & (last >= 0)
        )
        is_late = samples.time_ns[some] >= known.time_ns[last[some]] + _LEAVING_NS
        return np.asarray(some[is_late & (samples.cpu[some] >= 0)])

    def _no_readings(self) -> Table:
        table = empty_table("row time_ns cpu prev_pid prev_tid next_tid prev_state sequence")
        return Table(**table, counts=np.zeros((0, len(self._meta.counters)), np.int64))

    def _readings(self, block: Block) -> Table:
        """The samples of each CPU's group leader."""
        tables = [self._no_readings()]
        for event, records, fields in block.samples(Role.SWITCH):
            values = block.words.view(np.int64)
            counts = np.full((len(records), len(self._meta.counters)), NOT_COUNTED)
            whole = fields.group_length == 1 + len(event.members)
            for place, name in enumerate(event.members, 1):
                if name in self._meta.counters:
                    column = values.take(fields.group_start + place, mode="clip")
                    counts[whole, self._meta.counters.index(name)] = column[whole]
            table = Table(
                **records[["row", "time_ns", "cpu"]],
                prev_pid=records.pid,
                prev_tid=tracepoint_field(block, event, fields, "prev_pid"),
                next_tid=tracepoint_field(block, event, fields, "next_pid"),
                prev_state=prev_states(block, event, fields),
                sequence=values.take(fields.group_start, mode="clip"),
                counts=counts,
            )
            tables.append(table)
        return merged(tables)

    def _from_tracepoint(self, block: Block) -> Table:
        switches = self._readings(block)
        if self._meta.pid_namespace:
            self._learn_local_tids(block, switches)
            own = block.records.tid[switches.row]
            switches.prev_tid[:] = np.where(own > 0, own, self.local(switches.prev_tid))
            switches.next_tid[:] = self.local(switches.next_tid)
        return switches

    def _learn_local_tids(self, block: Block, switches: Table) -> None:
        """A switch names the thread that leaves in both ways. One that exits in its first slice no
        longer has a local id by then, but its exit record, just before, does."""
        exits = block.of_type(Record.EXIT)
        last = 1 << 30
        following = latest(switches.cpu, last - switches.row, exits.cpu, last - exits.row)
        local = np.concatenate((exits.tid[following >= 0], block.records.tid[switches.row]))
        outer = np.concatenate((switches.prev_tid[following[following >= 0]], switches.prev_tid))
        telling = np.flatnonzero((local >= 0) & (outer > 0))[::-1]
        distinct, newest = np.unique(outer[telling], return_index=True)
        tids = np.where(local > 0, local, OUTSIDE)[telling[newest]]
        self._local_tids.update(zip(distinct.tolist(), tids.tolist(), strict=True))

    def _from_cpu_records(self, block: Block) -> Table:
        """Decodes SWITCH_CPU_WIDE records. Each record comes just after the leader's sample, which
        has the counts."""
        records = block.of_type(Record.SWITCH_CPU_WIDE, Record.LOST)
        is_out = (records.misc & Misc.SWITCH_OUT != 0) | (records.type == Record.LOST)
        records, numbers = self._numbered(records[is_out])
        readings = joined([self._last_reading, self._readings(block)[self._last_reading.keys()]])
        self._last_reading = _last_of_each_cpu(readings)
        found = latest(readings.cpu, readings.row, records.cpu, records.row)
        has_leader = self._meta.has_role(Role.SWITCH)  # a perf.data has none
        none = np.full((1, len(self._meta.counters)), NOT_COUNTED)
        prev, following = records.tid.astype(np.int64), high_half(block.words[records.start + 1])
        following = following.astype(np.int64)
        if self._meta.pid_namespace:
            prev[prev == 0], following[following == 0] = UNSEEN, UNSEEN
        # A thread that has been reaped has no id, but it is the one that last came in.
        known = Table(**records[["row", "time_ns", "cpu"]], next_tid=following)
        known = joined([self._last_switch, known])
        before = latest(known.cpu, known.row, records.cpu, records.row - 1)
        came_in = np.append(known.next_tid, UNKNOWN)[before]
        return Table(
            **records[["row", "time_ns", "cpu"]],
            prev_pid=records.pid,
            prev_tid=np.where((prev == UNKNOWN) & (came_in > 0), came_in, prev),
            next_tid=following,
            prev_state=_states(records),
            sequence=np.append(readings.sequence, -1)[found] if has_leader else numbers,
            counts=np.concatenate((readings.counts, none))[found],
        )

    def _numbered(self, records: Records) -> tuple[Records, Array]:
        """Numbers each CPU's records, and takes out the losses, which so leave a gap."""
        sequence = np.zeros(len(records), np.int64)
        for cpu, indices in groups(records.cpu):
            sequence[indices] = self._sequences.get(cpu, 0) + 1 + np.arange(len(indices))
            self._sequences[cpu] = int(sequence[indices[-1]])
        real = np.flatnonzero(records.type != Record.LOST)
        return records[real], sequence[real]

    def _from_task_records(self, block: Block) -> Table:
        """Decodes SWITCH records. Only our own threads' side of each switch is seen, and an exit
        stands for the last."""
        records = block.of_type(Record.SWITCH, Record.EXIT, Record.LOST)
        # Exits are seen on every CPU, even one where no coming in is.
        recorded = [d.cpu for d in block.descriptions if d.has_role(Role.SWITCH_RECORDS)]
        is_recorded = np.isin(records.cpu, recorded) | (-1 in recorded)  # in a perf.data, any
        records, sequence = self._numbered(records[is_recorded])
        leaves = (records.type == Record.EXIT) | (records.misc & Misc.SWITCH_OUT != 0)
        # The counts come from each thread as it exits; here they only show which CPUs had them.
        counts = np.full((len(records), len(self._meta.counters)), NOT_COUNTED)
        for event in block.descriptions:
            if event.role == Role.COUNTER and event.name in self._meta.counters:
                counts[records.cpu == event.cpu, self._meta.counters.index(event.name)] = 0
        return Table(
            **records[["row", "time_ns", "cpu"]],
            prev_pid=records.pid,
            prev_tid=np.where(leaves, records.tid, UNSEEN).astype(np.int64),
            next_tid=np.where(leaves, UNSEEN, records.tid).astype(np.int64),
            prev_state=_states(records),
            sequence=sequence,
            counts=counts,
        )


def _states(records: Records) -> Array:
    return np.asarray(records.misc & _PREEMPTED == 0, np.int64)


def _last_of_each_cpu(table: Table) -> Table:
    """Returns each CPU's last row, to carry into the next block."""
    last = table[np.array([indices[-1] for _, indices in groups(table.cpu)], np.int64)]
    last.row[:] = -1
    return last
