"""Who woke each thread: a task, or else what kind of interrupt."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, Table, empty_table, latest, merged
from gatorpy.formats.kernel.tracepoint import IN_INTERRUPT
from gatorpy.formats.stream.roles import Role
from gatorpy.read.ordering import Block
from gatorpy.read.stacks.kernel_frames import sources
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.read.tables import Wakeups
from gatorpy.read.tracepoints.switches import SwitchDecoder, tracepoint_field

_TOGETHER_NS = 1_000_000  # two events of one firing are written one after the other
_LAST_ROW = 1 << 30


class WakeupDecoder:
    def __init__(self, switches: SwitchDecoder, lookup: Lookup) -> None:
        self._switches, self._lookup = switches, lookup

    def decode(self, block: Block) -> Wakeups:
        found = self._firings(block, Role.WAKEUP)
        wakeups = Wakeups(
            **found[["row", "time_ns", "cpu"]],
            tid=found.woken,
            waker_tid=self._switches.running(found),
            by_interrupt=np.sign(found.flags.clip(min=0) & IN_INTERRUPT),
            stack_row=np.full(len(found), -1),
        )
        if len(wakeups) and len(stacks := self._firings(block, Role.WAKER)):
            places = _nearest(wakeups, stacks)
            wakeups.stack_row[places >= 0] = stacks.row[places[places >= 0]]
            some = np.flatnonzero((places >= 0) & (wakeups.by_interrupt > 0))
            chains = stacks.chain_start[places[some]], stacks.chain_length[places[some]]
            wakeups.by_interrupt[some] = sources(block.words, *chains, self._lookup)
        return wakeups

    def _firings(self, block: Block, role: Role) -> Table:
        tables = [empty_table("row time_ns cpu tid misc woken flags chain_start chain_length")]
        for event, records, fields in block.samples(role):
            table = Table(
                **records[["row", "time_ns", "cpu", "tid", "misc"]],
                woken=self._switches.local(tracepoint_field(block, event, fields, "pid")),
                flags=tracepoint_field(block, event, fields, "common_flags"),
                chain_start=fields.chain_start,
                chain_length=fields.chain_length,
            )
            tables.append(table)
        return merged(tables)


def _nearest(wakeups: Wakeups, stacks: Table) -> Array:
    """Returns the place among `stacks` of each wake-up's own, or -1."""
    woken, asked = stacks.woken.clip(min=0), wakeups.tid.clip(min=0)
    places = np.array(
        [
            latest(woken, stacks.row, asked, wakeups.row),
            latest(woken, _LAST_ROW - stacks.row, asked, _LAST_ROW - wakeups.row),
        ]
    )
    is_same = (places >= 0) & (stacks.cpu[places] == wakeups.cpu)
    apart_ns = np.where(is_same, abs(stacks.time_ns[places] - wakeups.time_ns), _TOGETHER_NS)
    nearer = np.take_along_axis(places, apart_ns.argmin(0)[np.newaxis], 0)[0]
    nearer[apart_ns.min(0) >= _TOGETHER_NS] = -1
    # Not every wake-up has a stack, so a stack goes only to the one that is nearest to it.
    order = np.argsort(apart_ns.min(0), kind="stable")
    firsts = order[np.unique(nearer[order], return_index=True)[1]]
    found = np.full(len(wakeups), -1)
    found[firsts] = nearer[firsts]
    return found
