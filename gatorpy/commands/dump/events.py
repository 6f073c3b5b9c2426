"""A batch as plain maps in time order, so that a visualiser needs nothing of perf's ABI."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from operator import itemgetter

import numpy as np

from gatorpy.analysis.weighing import TaskSamples, Weighing
from gatorpy.arrays.table import Array, Table
from gatorpy.commands.dump.samples import Event, Placed, PlainSamples, plain_rows
from gatorpy.formats.kernel.sideband import Comm, Exit, Fork
from gatorpy.formats.stream.roles import Role, Scope
from gatorpy.read.batches import NOT_IDLE, Batch
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import UNKNOWN, public_id
from gatorpy.read.tracepoints.interrupts import NO_HANDLER
from gatorpy.read.tracepoints.switches import NOT_COUNTED
from gatorpy.text.words import decode_name

_THREADS = ("tid", "prev_tid", "next_tid")
_TIME = itemgetter("time_ns")


def weighed_events(weighing: Weighing) -> Iterator[list[Event]]:
    """An event is held until every sample before it has its weight."""
    others, floor_ns = PlainEvents(weighing.reader, weighing.query.inline), 0
    held: list[Event] = []
    for batch, samples in weighing:
        held += others.of(replace(batch, samples=batch.samples[:0]))
        held += _samples(weighing, samples)
        if not batch.is_last and (owed := weighing.evict()) is not None:
            held += _samples(weighing, owed)
            others.evict()
        held.sort(key=_TIME)
        settled_ns = weighing.settled_ns
        due = len(held) if settled_ns is None else bisect_left(held, settled_ns, key=_TIME)
        events, held = held[:due], held[due:]
        for event in events:
            event["time_ns"] = floor_ns = max(floor_ns, event["time_ns"])
        yield events


def _samples(weighing: Weighing, samples: TaskSamples) -> Iterator[Event]:
    reader, distinct = weighing.reader, np.unique(samples.stack)
    named = reader.names.stacks(distinct, weighing.query.inline)
    stacks, name = dict(zip(distinct.tolist(), named, strict=True)), weighing.name
    in_unit = float if weighing.unit == "joules" else round
    names = ("time_ns", "cpu", "pid", "tid", "label", "stack", "weight")
    for time_ns, cpu, pid, tid, label, stack, weight in zip(
        *(samples[column].tolist() for column in names), strict=True
    ):
        event = {"type": "sample", "time_ns": time_ns, "cpu": cpu if cpu >= 0 else None}
        event |= {"event": name, "pid": public_id(pid), "tid": public_id(tid)}
        event |= {"name": reader.tasks.labels[label][1], "weight": in_unit(weight)}
        event["stack"] = stacks[stack].names.copy()
        for key in ("inlined", "guessed"):
            if places := getattr(stacks[stack], key):
                event[key] = places.copy()
        yield event


def filtered(
    reader: Reader, batch: Batch, placed: list[tuple[int, Event]]
) -> list[tuple[int, Event]]:
    """An event that names no CPU passes -C, and one that names no thread passes --pid."""
    selection = reader.selection
    if not selection.filters:
        return placed
    kept = selection.times(np.array([event["time_ns"] for _, event in placed], np.int64))
    if selection.filters.cpus:
        kept &= np.array(["cpu" not in e or selection.has_cpu(e["cpu"]) for _, e in placed], bool)
    if selection.filters.by_task:
        named = [
            (place, row, UNKNOWN if event[key] is None else event[key])
            for place, (row, event) in enumerate(placed)
            for key in _THREADS
            if key in event
        ]
        places, rows, tids = np.array(named, np.int64).reshape(-1, 3).T
        labels = reader.tasks.labels_of(tids, rows)
        concerned: Array = np.ones(len(placed), bool)
        concerned[places] = False
        concerned[places[selection.labels(labels)]] = True
        kept &= concerned
    left_out = set(batch.samples.row[~selection.code(batch.samples.stack)].tolist())
    return [
        (row, event)
        for row, event in compress(placed, kept.tolist())
        if row not in left_out or event["type"] != "sample"
    ]


def plain_events(reader: Reader, inline: bool) -> Iterator[list[Event]]:
    """Yields a list for each batch, in memory that does not grow with the capture's length."""
    events = PlainEvents(reader, inline)
    for batch in reader.batches():
        yield events.of(batch)
        if reader.evict():
            events.evict()


class PlainEvents:
    def __init__(self, reader: Reader, inline: bool) -> None:
        self._reader = reader
        self._samples = PlainSamples(reader, inline)
        self._floor_ns = 0
        self._entered: dict[tuple[int, int], int] = {}  # the handler, by CPU and is_soft

    def of(self, batch: Batch) -> list[Event]:
        reader = self._reader
        placed = [
            *((-1, event.plain()) for event in batch.events),
            *self._samples.of(batch),
            *_switches(reader, batch),
            *tracepoints(reader, batch),
            *self._samples.sleeps(batch),
            *self._interrupts(batch),
            *_tasks(batch),
            *_simple(batch),
        ]
        placed = filtered(reader, batch, placed)
        placed.sort(key=lambda pair: (pair[1]["time_ns"], pair[0]))
        for _, event in placed:
            # A CPU's going offline is dated when it is noticed, which can be after that batch.
            event["time_ns"] = self._floor_ns = max(self._floor_ns, event["time_ns"])
        return [event for _, event in placed]

    def evict(self) -> None:
        self._samples.evict()

    def _interrupts(self, batch: Batch) -> Placed:
        rows = plain_rows(batch.interrupts, "interrupt", "is_soft handler")
        for row, event, (is_soft, handler) in rows:
            key, is_entry = (event["cpu"], is_soft), handler != NO_HANDLER
            if is_entry:
                self._entered[key] = handler
            elif (handler := self._entered.pop(key, None)) is None:
                continue
            kind, name = batch.handlers[handler]
            yield row, event | {"kind": kind, "name": name, "entry": is_entry}


def _switches(reader: Reader, batch: Batch) -> Placed:
    labels, counters = reader.tasks.labels, reader.meta.counters
    names = "prev_tid next_tid prev_label next_label counts"
    is_system = reader.meta.scope is Scope.SYSTEM
    for row, event, (*tids, prev, following, counts) in plain_rows(batch.switches, "switch", names):
        for side, tid, label in zip(("prev", "next"), tids, (prev, following), strict=True):
            event[f"{side}_tid"] = public_id(tid)
            event[f"{side}_name"] = labels[label][1] if is_system or tid > 0 else None
        if is_system and counters:
            pairs = zip(counters, counts, strict=True)
            event["counts"] = {name: None if n == NOT_COUNTED else n for name, n in pairs}
        yield row, event


def tracepoints(reader: Reader, batch: Batch) -> Placed:
    data = batch.block.words.view("u1")
    for description, records, fields in batch.block.samples(Role.TRACEPOINT):
        known = description.tracepoint.fields if description.tracepoint else {}
        own = {name: field for name, field in known.items() if not name.startswith("common_")}
        table = Table(
            **records[["row", "time_ns", "cpu", "pid"]],
            tid=reader.switches.running(records),
            start=fields.raw_start,
            size=fields.raw_length,
        )
        for row, event, (pid, tid, start, size) in plain_rows(
            table, "tracepoint", "pid tid start size"
        ):
            payload = data[start : start + size].tobytes()
            event |= {"event": description.name, "pid": public_id(pid if tid > 0 else tid)}
            values = {name: field.decode(payload) for name, field in own.items()}
            yield row, event | {"tid": public_id(tid), "fields": values}


def _tasks(batch: Batch) -> Placed:
    for row, record in batch.tasks:
        if not isinstance(record, Comm | Fork | Exit) or record.pid <= 0:
            continue
        event = {"type": "exit", "time_ns": record.time_ns, "pid": record.pid, "tid": record.tid}
        if isinstance(record, Comm):
            event |= {
                "type": "exec" if record.is_exec else "rename",
                "name": decode_name(record.name),
            }
        elif isinstance(record, Fork):
            event |= {"type": "fork", "parent_tid": record.parent_tid or None}
        yield row, event


def _simple(batch: Batch) -> Placed:
    for row, event, (state,) in plain_rows(batch.idle, "idle", "state"):
        yield row, event | {"state": None if state == NOT_IDLE else state}
    for row, event, (khz,) in plain_rows(batch.frequency, "frequency", "khz"):
        yield row, event | {"khz": khz}
    names = "tid waker_tid by_interrupt"
    for row, event, (tid, waker, by_interrupt) in plain_rows(batch.wakeups, "wakeup", names):
        event |= {"tid": public_id(tid), "waker_tid": public_id(waker)}
        yield row, event | {"by_interrupt": True} if by_interrupt else event
    for row, event, (count,) in plain_rows(batch.lost, "lost", "count"):
        yield row, event | {"count": count}
    for row, event, _ in plain_rows(batch.throttles, "throttle", ""):
        yield row, event
