"""A batch's samples as plain maps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gatorpy.arrays.table import Schema, Table
from gatorpy.formats.kernel.perf_abi import Sample
from gatorpy.formats.kernel.registers import pc_and_sp_mask, register_names
from gatorpy.formats.kernel.syscall_names import syscall_name
from gatorpy.formats.stream.ticks import TickFlag
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import public_id
from gatorpy.read.tracepoints.switches import state_letters

Event = dict[str, Any]
Placed = Iterator[tuple[int, Event]]  # each with its row, which settles ties in time
_RETURN_REGISTERS = ("ax", "x0", "r0", "a0")


def plain_rows(table: Schema, kind: str, names: str) -> Iterator[tuple[int, Event, list[Any]]]:
    """Yields each row's place, the first keys of its event, and its values of `names`."""
    columns = [table[name].tolist() for name in f"row time_ns cpu {names}".split()]
    for row, time_ns, cpu, *rest in zip(*columns, strict=True):
        yield row, {"type": kind, "time_ns": time_ns, "cpu": cpu if cpu >= 0 else None}, rest


class PlainSamples:
    def __init__(self, reader: Reader, inline: bool) -> None:
        self._reader = reader
        self._inline = inline
        self._last_registers: dict[int, dict[str, int] | None] = {}  # by tid

    def of(self, batch: Batch) -> Placed:
        reader, samples = self._reader, batch.samples
        distinct = np.unique(samples.stack)
        named = reader.names.stacks(distinct, self._inline)
        stacks = dict(zip(distinct.tolist(), named, strict=True))
        ticks = self._ticks(batch) if reader.meta.is_ptrace else None
        names = "event pid tid label stack weight exact_ip address registers_abi registers_start"
        counters, rises = reader.meta.sample_counters, iter(batch.sample_counts.tolist())
        for row, event, values in plain_rows(samples, "sample", names):
            number, pid, tid, label, stack, weight, exact_ip, address, abi, start = values
            description, stack = batch.block.descriptions[number], stacks[stack]
            event |= {"event": description.name, "pid": public_id(pid), "tid": public_id(tid)}
            event |= {"name": reader.tasks.labels[label][1], "weight": weight}
            event |= {"exact_ip": exact_ip, "stack": stack.names.copy()}
            if counters:
                event["counts"] = {
                    n: c for n, c in zip(counters, next(rises), strict=True) if c >= 0
                }
            if stack.inlined:
                event["inlined"] = stack.inlined.copy()
            if stack.guessed:
                event["guessed"] = stack.guessed.copy()
            if description.attr.sample_type & Sample.ADDR:
                event["data_address"] = address or None  # an event that has none gives 0
            if mask := description.attr.regs_intr:
                event["regs"] = self._registers(batch, start, abi, mask, mask)
            yield row, event | next(ticks) if ticks else event

    def sleeps(self, batch: Batch) -> Placed:
        reader, sleeps = self._reader, batch.sleeps()[0]
        if not len(sleeps):
            return
        distinct, repeats = np.unique(sleeps.stack, return_inverse=True)
        named = reader.names.stacks(distinct, self._inline)
        table = Table(**sleeps, named=repeats, state=state_letters(sleeps.prev_state))
        for row, event, values in plain_rows(table, "sleep", "pid tid label named state"):
            pid, tid, label, stack, state = values
            event |= {"pid": public_id(pid), "tid": public_id(tid)}
            event |= {"name": reader.tasks.labels[label][1], "state": chr(state) if state else None}
            yield row, event | {"stack": named[stack].names.copy()}

    def evict(self) -> None:
        knows = self._reader.tasks.knows
        self._last_registers = {t: regs for t, regs in self._last_registers.items() if knows(t)}

    def _ticks(self, batch: Batch) -> Iterator[Event]:
        machine = self._reader.meta.machine
        names = "event tid ip state flags syscall cpu_total_ns wall_ns user_abi user_start"
        for _, _, values in plain_rows(batch.samples, "", names):
            number, tid, pc, state, flags, syscall, cpu_ns, wall_ns, abi, start = values
            is_still, mask = (
                bool(flags & TickFlag.STILL),
                batch.block.descriptions[number].attr.regs_user,
            )
            if not is_still:
                known = pc_and_sp_mask(machine) if flags & TickFlag.PC_AND_SP else mask
                self._last_registers[tid] = self._registers(batch, start, abi, mask, known)
            registers = self._last_registers.get(tid)
            returned = [registers[n] for n in _RETURN_REGISTERS if registers and n in registers]
            is_32_bit = bool(flags & TickFlag.IS_32_BIT)
            yield {
                "pc": pc or None,
                "state": chr(state),
                "syscall": syscall_name(machine, is_32_bit, syscall),
                "cpu_ns": cpu_ns,
                "wall_ns": wall_ns,
                "still": is_still,
                "return_register": returned[0] if returned else None,
                "regs": registers and registers.copy(),
            }

    def _registers(
        self, batch: Batch, start: int, abi: int, stored: int, known: int
    ) -> dict[str, int] | None:
        """`stored` and `known` have a bit for each register."""
        if not abi:
            return None
        names = register_names(self._reader.meta.machine, is_32_bit=abi == 1)
        bits = [bit for bit in range(64) if stored >> bit & 1]
        pairs = zip(bits, batch.block.words[start : start + len(bits)].tolist(), strict=False)
        return {names[bit]: value for bit, value in pairs if bit in names and known >> bit & 1}
