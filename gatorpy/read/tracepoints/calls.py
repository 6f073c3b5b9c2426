"""Entries to timed functions and system calls, and exits from them."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, merged
from gatorpy.formats.stream.roles import Role
from gatorpy.read.metadata import Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import low_half
from gatorpy.read.tables import Calls, Records
from gatorpy.read.tasks import Tasks
from gatorpy.read.tracepoints.switches import tracepoint_field

_ABI_32 = 1


def function_calls(meta: Metadata, tasks: Tasks, block: Block) -> Calls:
    tables, names = [Calls.of_rows()], list(meta.calls)
    for role in (Role.CALL, Role.RETURN):
        for event, records, fields in block.samples(role):
            if event.name in meta.calls:
                what, sp = names.index(event.name), tracepoint_field(block, event, fields, "sp")
                tables.append(_calls(tasks, records, role is Role.RETURN, what, sp))
    return merged(tables)


def system_calls(tasks: Tasks, block: Block) -> Calls:
    tables = [Calls.of_rows()]
    tables += [_calls(tasks, records, False, 0, 0) for _, records, _ in block.samples(Role.SYSCALL)]
    for event, records, fields in block.samples(Role.SYSCALL_RETURN):
        number, result = (tracepoint_field(block, event, fields, name) for name in ("id", "ret"))
        is_32_bit = fields.user_abi == _ABI_32
        result = np.where(is_32_bit, low_half(result), result)
        tables.append(_calls(tasks, records, True, 2 * number + is_32_bit, result))
    return merged(tables)


def _calls(
    tasks: Tasks, records: Records, is_exit: bool, what: Array | int, value: Array | int
) -> Calls:
    calls = Calls(
        **records[["row", "time_ns", "cpu"]],
        label=tasks.labels_at(records.pid, records.tid, records.row),
        is_exit=np.full(len(records), int(is_exit)),
        what=np.full(len(records), what, np.int64),
        value=np.full(len(records), value, np.int64),
    )
    return calls[records.tid > 0]
