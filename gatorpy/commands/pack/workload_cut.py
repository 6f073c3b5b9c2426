"""`pack --workload-only`: a capture that says nothing of any other process.

The times at which each CPU switched stay, so that the workload's waits, counts and joules are as
they were. Every other task becomes one with no id, no name and no samples.
"""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, ragged
from gatorpy.errors import CaptureError
from gatorpy.formats.ids import Pid
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.model.cgroups import lineage
from gatorpy.read.batches import Batch
from gatorpy.read.code_metadata import binary_of
from gatorpy.read.metadata import EventInfo
from gatorpy.read.reader import Reader
from gatorpy.read.records import decode_samples, low_half, record_words
from gatorpy.read.tasks import IDLE, UNKNOWN

_NOBODY = ~np.uint64(0)  # as a pid and a tid
_NO_TID = 2**31 - 1  # in a frame, where an id can't be -1
_OF_THE_MACHINE: tuple[Role, ...] = (
    Role.SWITCH,
    Role.SAMPLER_SWITCH,
    Role.IDLE,
    Role.FREQUENCY,
    Role.INTERRUPT,
)
_OF_THE_MACHINE += (Role.DEVICE_LOAD,)
_OF_A_PROCESS = (Kind.PROCESS, Kind.JIT, Kind.COMMAND, Kind.CGROUP, Kind.USAGE, Kind.OOM_KILL)
_WAKING = (Role.WAKEUP, Role.WAKER)
_OF_A_CPU = (
    *(Record.LOST, Record.LOST_SAMPLES, Record.THROTTLE, Record.UNTHROTTLE),
    Record.SWITCH_CPU_WIDE,
)
_KINDS = frozenset(kind.value for kind in Kind)


class WorkloadCut:
    """Made from a reader that has read the whole capture. It then `follow`s another."""

    def __init__(self, reader: Reader) -> None:
        self._reader = self._first = reader
        self._pids: set[Pid] = set()
        self._tids: set[int] = set()
        self._cgroups: set[str] = set()
        self._hidden_sensors: set[int] = set()  # of other cgroups' quotas

    def finish(self) -> None:
        if not self._first.meta.workload:
            raise CaptureError(
                "--workload-only needs a capture with a workload.", "Record with a command or -p."
            )
        threads = [thread for thread, _ in self._first.tasks.labels]
        ours = [thread for thread in threads if thread.process.in_workload]
        others = [thread for thread in threads if not thread.process.in_workload]
        # An id can have been both, one after the other.
        self._pids = {t.process.pid for t in ours} - {t.process.pid for t in others}
        self._cgroups = {one for thread in ours for one in lineage(thread.process.cgroup or "")}
        self._tids = {thread.tid for thread in ours}

    def follow(self, reader: Reader) -> None:
        self._reader = reader

    def frame(self, kind: str, body: Body) -> Body | None:
        """Returns the frame's new body, or None to leave it out."""
        if kind not in _KINDS or (
            kind in _OF_A_PROCESS and body["pid"] and body["pid"] not in self._pids
        ):
            return None
        if kind == Kind.SENSOR:
            is_others = body["quantity"] == "throttled" and body["name"] not in self._cgroups
            (self._hidden_sensors.add if is_others else self._hidden_sensors.discard)(body["id"])
        if body.get("id" if kind == Kind.SENSOR else "sensor") in self._hidden_sensors:
            return None
        if kind == Kind.FILE and binary_of(body) not in self._first.tasks.binaries.of_workload:
            return None
        if kind == Kind.RUNNING:
            threads = [(cpu, tid if tid in self._tids else _NO_TID) for cpu, tid in body["threads"]]
            return body | {"threads": threads}
        return body

    def records(self, batch: Batch) -> Array:
        """Which are kept."""
        records, descriptions = batch.block.records, batch.block.descriptions
        is_sample, is_kept = records.type == Record.SAMPLE, self._are_ours(batch)
        is_kept |= (
            is_sample & np.array([d.role in _OF_THE_MACHINE for d in descriptions])[records.event]
        )
        is_kept &= ~(is_sample & np.array(list(map(_names_tasks, descriptions)))[records.event])
        is_kept |= np.isin(records.type, _OF_A_CPU)
        wakeups = batch.wakeups[self._are_in_workload(batch.wakeups.tid, batch.wakeups.row)]
        is_kept &= ~(is_sample & np.array([d.role in _WAKING for d in descriptions])[records.event])
        is_kept[wakeups.row] = True
        is_shown = self._are_in_workload(wakeups.waker_tid, wakeups.row)
        is_shown |= wakeups.waker_tid == IDLE
        is_kept[wakeups.stack_row[is_shown & (wakeups.stack_row >= 0)]] = True
        for row, record in batch.tasks:
            is_kept[row] = self._are_in_workload(np.array([record.pid]), np.array([row]))[0]
        return np.asarray(is_kept)

    def scrub(self, batch: Batch, words: Array) -> None:
        """Takes other tasks' ids and names out of `words`, which begin with the block's."""
        block, tasks, switches = batch.block, self._reader.tasks, batch.switches
        records = block.records
        is_other = ~self._are_ours(batch) & (self._reader.switches.running(records) != IDLE)
        ends = records.start + record_words(block.words[records.start])
        after_id = records.start + 2 + block.index.has_ip[records.event]
        words[np.where(records.type == Record.SAMPLE, after_id, ends - 3)[is_other]] = _NOBODY

        wide = block.of_type(Record.SWITCH_CPU_WIDE)
        others = block.words[wide.start + 1]
        is_hidden = ~np.isin(low_half(others), list(self._pids)) & (others != 0)
        words[wide.start[is_hidden] + 1] = _NOBODY

        hidden = {"common_pid": is_other, "next_pid": np.ones(len(records), bool)}
        hidden["prev_pid"] = np.zeros(len(records), bool)
        for side in ("prev", "next"):
            is_ours = tasks.in_workload(switches[f"{side}_label"])
            hidden[f"{side}_pid"][switches.row] = ~is_ours & (switches[f"{side}_tid"] != IDLE)
        for event, description in enumerate(block.descriptions):
            rows = np.flatnonzero((records.event == event) & (records.type == Record.SAMPLE))
            if description.tracepoint and len(rows):
                fields = decode_samples(block.words, records.start[rows], description.attr)
                for name, field in description.tracepoint.fields.items():
                    fits = fields.whole & (field.offset + field.size <= fields.raw_length)
                    if name in hidden:
                        _fill(
                            words,
                            fields.raw_start[fits & hidden[name][rows]] + field.offset,
                            field.size,
                            0xFF,
                        )
                    elif name.endswith(("comm", "prio")):  # a thread's name is in its own records
                        _fill(words, fields.raw_start[fits] + field.offset, field.size, 0)

    def _are_ours(self, batch: Batch) -> Array:
        records = batch.block.records
        return self._are_in_workload(self._reader.switches.running(records), records.row)

    def _are_in_workload(self, tids: Array, rows: Array) -> Array:
        tasks = self._reader.tasks
        return tasks.in_workload(tasks.labels_at(np.full(len(tids), UNKNOWN), tids, rows))


def _names_tasks(description: EventInfo) -> bool:
    """Whether it is a tracepoint of the user's choice that can tell of another task."""
    fields = description.tracepoint.fields if description.tracepoint else {}
    named = (
        name
        for name in fields
        if name != "common_pid" and ("pid" in name or "comm" in name.replace("common", ""))
    )
    return description.role == Role.TRACEPOINT and any(named)


def _fill(words: Array, starts: Array, size: int, byte: int) -> None:
    words.view(np.uint8)[ragged(starts, np.full(len(starts), size))] = byte
