"""Entries to interrupt handlers and exits from them, from whichever tracepoint reports each."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, merged
from gatorpy.formats.stream.roles import Role
from gatorpy.read.metadata import EventInfo, Metadata
from gatorpy.read.ordering import Block
from gatorpy.read.records import SampleFields, raw_integers
from gatorpy.read.tables import InterruptEdges
from gatorpy.read.tracepoints.switches import tracepoint_field
from gatorpy.text.words import decode_name

NO_HANDLER = -1
_SOFTIRQS = "HI TIMER NET_TX NET_RX BLOCK IRQ_POLL TASKLET SCHED HRTIMER RCU"
_LONGEST_NAME = 64


class InterruptDecoder:
    def __init__(self, meta: Metadata) -> None:
        self.handlers: list[tuple[str, str]] = []  # kind and name
        self._numbers: dict[tuple[str, str], int] = {}
        self._meta = meta

    def decode(self, block: Block) -> InterruptEdges:
        tables = [InterruptEdges.of_rows()]
        for event, records, fields in block.samples(Role.INTERRUPT):
            is_soft = event.name.startswith("irq:softirq")
            handlers: Array = np.full(len(records), NO_HANDLER)
            if event.name.endswith("_entry"):
                names, repeats = self._names(block, event, fields)
                numbers = [self._number("softirq" if is_soft else "irq", name) for name in names]
                handlers = np.array(numbers, np.int64)[repeats]
            table = InterruptEdges(
                **records[["row", "time_ns", "cpu"]],
                is_soft=np.full(len(records), int(is_soft)),
                handler=handlers,
            )
            tables.append(table)
        return merged(tables)

    def _number(self, kind: str, name: str) -> int:
        # Since Linux 5.10, ARM runs each IPI inside a handler of this name, which says less.
        if name == "IPI" and "ipi:ipi_entry" in self._meta.tracepoints:
            return NO_HANDLER
        if (kind, name) not in self._numbers:
            self._numbers[kind, name] = len(self.handlers)
            self.handlers.append((kind, name))
        return self._numbers[kind, name]

    def _names(
        self, block: Block, event: EventInfo, fields: SampleFields
    ) -> tuple[list[str], Array]:
        """The distinct ones, and which of them each entry has."""
        stem = event.name.partition(":")[2].removesuffix("_entry")
        if stem == "irq_handler":
            return _strings(block, event, fields)
        values = tracepoint_field(block, event, fields, "vec" if stem == "softirq" else "reason")
        distinct, repeats = np.unique(values.view(np.uint64), return_inverse=True)
        if stem == "softirq":
            known = dict(enumerate(_SOFTIRQS.split()))
            return [known.get(number, f"softirq{number}") for number in distinct.tolist()], repeats
        return [self._meta.strings.get(at, stem) for at in distinct.tolist()], repeats


def _strings(block: Block, event: EventInfo, fields: SampleFields) -> tuple[list[str], Array]:
    field = event.tracepoint.fields.get("name") if event.tracepoint else None
    if not field:
        return ["irq"], np.zeros(len(fields.raw_start), np.int64)
    where = raw_integers(block.words, fields.raw_start + field.offset, 4, signed=False)
    offsets = where & 0xFFFF
    lengths = np.minimum(where >> 16, fields.raw_length - offsets).clip(0, _LONGEST_NAME)
    places = np.arange(max(1, int(lengths.max(initial=0))))
    letters = block.words.view(np.uint8).take(
        (fields.raw_start + offsets)[:, None] + places, mode="clip"
    )
    letters[places >= lengths[:, None]] = 0
    distinct, repeats = np.unique(letters.view(f"S{len(places)}")[:, 0], return_inverse=True)
    return [decode_name(name.partition(b"\0")[0]) for name in distinct.tolist()], repeats
