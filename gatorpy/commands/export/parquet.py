"""One Parquet table, with a row for each sample, time slice, count and reading."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gatorpy.analysis.profile.call_paths import call_paths
from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.episodes import Episode
from gatorpy.analysis.timeline.scenes import Timeline, Track
from gatorpy.analysis.timeline.slices import FILTERED_OUT
from gatorpy.analysis.timeline.spans import Levels
from gatorpy.analysis.timeline.tiling import NOBODY, Tiles, state_name
from gatorpy.analysis.totals.cpu_times import ExitCounts
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table
from gatorpy.commands.export.sample_sums import spooled
from gatorpy.formats.stream.roles import Scope
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import public_id

_FRAMES_AT_ONCE = 1 << 17  # each is expanded in memory, and a name can be long
Columns = dict[str, Any]  # each an Arrow array, or one value for every row

# Spark reads neither unsigned numbers nor nanosecond timestamps. BINARY is a keyword in SQL.
SCHEMA = pa.schema(
    {
        "host": pa.string(),
        "capture": pa.string(),
        "type": pa.string(),
        "time_ns": pa.int64(),
        "time": pa.timestamp("us", "UTC"),
        "duration_ns": pa.int64(),
        "cpu": pa.int32(),
        "core": pa.string(),
        "pid": pa.int32(),
        "tid": pa.int32(),
        "process": pa.string(),
        "thread": pa.string(),
        "in_workload": pa.bool_(),
        "state": pa.string(),
        "name": pa.string(),
        "value": pa.float64(),
        "unit": pa.string(),
        "weight": pa.float64(),
        "samples": pa.int32(),
        "function": pa.string(),
        "binary_path": pa.string(),
        "stack": pa.list_(pa.string()),
    }
)
_TIMES = ("time_ns", "time")
_GROUP_ROWS, _GROUP_BYTES = 1 << 17, 32 << 20
_OVERHEAD_BYTES = 16 << 10  # of a table; a live source gives many of a row or two


def open_writer(out: Any) -> Any:
    return pq.ParquetWriter(
        out,
        SCHEMA,
        compression="zstd",
        use_dictionary=[f.name for f in SCHEMA if f.name not in _TIMES] + ["stack.list.element"],
        # Times rise slowly, so their high bytes repeat. Spark reads this since 3.3.
        column_encoding=dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
    )


class Rows:
    """A row group holds one type of row, so a query for another skips it unread."""

    def __init__(self, reader: Reader, clocks: Clocks, writer: Any) -> None:
        self._reader, self._clocks, self._writer = reader, clocks, writer
        self._waiting: dict[str, list[Any]] = defaultdict(list)
        self._sizes: dict[str, Array] = defaultdict(lambda: np.zeros(2, np.int64))
        self._capture: str | None = None

    def add(self, kind: str, times_ns: Array, cpus: Array | int | None, **columns: Any) -> None:
        if not len(times_ns):
            return
        meta, wall_ns = self._reader.meta, self._clocks.wall(times_ns)
        self._capture = self._capture or self._identity()
        columns |= {"host": meta.host["hostname"], "capture": self._capture, "type": kind}
        columns |= {"time_ns": times_ns, "time": None if wall_ns is None else wall_ns // 1000}
        if cpus is not None:
            distinct, places = np.unique(np.broadcast_to(cpus, len(times_ns)), return_inverse=True)
            numbers = distinct.tolist()
            cores = [meta.cpus[cpu].name if cpu in meta.cpus else None for cpu in numbers]
            columns["cpu"] = chosen("cpu", list(map(public_id, numbers)), places)
            columns["core"] = chosen("core", cores, places)
        arrays = [_array(columns.get(field.name), field.type, len(times_ns)) for field in SCHEMA]
        table = pa.Table.from_arrays(arrays, schema=SCHEMA)
        self._waiting[kind].append(table)
        self._sizes[kind] += (len(table), table.nbytes + _OVERHEAD_BYTES)
        if (self._sizes[kind] >= (_GROUP_ROWS, _GROUP_BYTES)).any():
            self._write(kind)

    def threads(self, labels: Array) -> Columns:
        distinct, places = np.unique(labels, return_inverse=True)
        rows = [self._thread(label) for label in distinct.tolist()]
        names = ("pid", "tid", "process", "thread", "in_workload")
        return {
            name: chosen(name, [row[n] for row in rows], places) for n, name in enumerate(names)
        }

    def finish(self) -> None:
        for kind in list(self._waiting):
            self._write(kind)

    def _write(self, kind: str) -> None:
        self._writer.write_table(pa.concat_tables(self._waiting.pop(kind)))
        del self._sizes[kind]

    def _thread(self, label: int) -> tuple[Any, ...]:
        if label < 0:
            return None, None, NOBODY[label], NOBODY[label], None
        thread, name = self._reader.tasks.labels[label]
        process = thread.process
        in_workload = process.in_workload if self._reader.meta.workload else None
        process_name = name if thread.tid == process.pid else process.name
        return public_id(process.pid), public_id(thread.tid), process_name, name, in_workload

    def _identity(self) -> str:
        """The same for every export of one recording, and for its packed copy."""
        meta, start_ns = self._reader.meta, self._reader.counting.start_ns
        marks = meta.host["hostname"], meta.host["kernel"], start_ns
        return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]


def chosen(name: str, values: Sequence[Any], places: Array) -> Any:
    return pa.array(values, SCHEMA.field(name).type).take(places)


def _array(column: Any, kind: Any, count: int) -> Any:
    if column is None:
        return pa.nulls(count, kind)
    if isinstance(column, np.ndarray):
        return pa.array(column).cast(kind)
    return column if isinstance(column, pa.Array) else pa.repeat(pa.scalar(column, kind), count)


def write(weighing: Weighing, out: BinaryIO) -> None:
    reader = weighing.reader
    timeline, exits = weighing.driver.need(Timeline, None), weighing.driver.need(ExitCounts)
    with spooled() as spool, open_writer(out) as writer:
        rows = Rows(reader, timeline.clocks, writer)
        for _, weighted in weighing:
            spool.add(weighted)
            for cpu, slices in timeline.slices.by_cpu.items():
                _add_slices(reader, rows, cpu, slices)
            for track, spans in timeline.series.items():
                _add_series(reader, rows, track, spans)
            _add_episodes(rows, timeline.episodes.closed)
        if reader.meta.scope is Scope.WORKLOAD:
            _add_totals(weighing, rows, exits)
        for samples in spool:
            depths = np.cumsum(reader.stacks.frames_of(samples.stack)[1])
            edges = [0, *map(int, _steps(depths // _FRAMES_AT_ONCE)), len(samples)]
            for start, end in pairwise(edges):
                _add_samples(weighing, rows, samples[start:end])
        rows.finish()
        about = {"filters": reader.selection.filters.typed(), "warnings": weighing.warnings()}
        writer.add_key_value_metadata({"gatorpy": json.dumps(about)})


def _steps(values: Array) -> Array:
    return np.flatnonzero(np.diff(values)) + 1


def _add_samples(weighing: Weighing, rows: Rows, samples: Table) -> None:
    reader = weighing.reader
    stacks, places = np.unique(samples.stack, return_inverse=True)
    sites, paths = call_paths(reader, stacks[::-1], weighing.query.inline)
    names = chosen("function", [site.function for site in sites], paths.steps[::-1])  # leaf first
    offsets = np.append(0, np.cumsum(paths.lengths[::-1])).astype(np.int32)
    functions = reader.names.functions_of(reader.stacks.leaves_of(stacks)).tolist()
    owners = [reader.names.functions[function] for function in functions]
    rows.add(
        "sample",
        samples.time_ns,
        samples.cpu,
        **rows.threads(samples.label),
        name=weighing.name,
        unit=weighing.unit,
        weight=samples.weight,
        samples=samples.count,
        function=chosen("function", [name for name, _ in owners], places),
        binary_path=chosen("binary_path", [binary for _, binary in owners], places),
        stack=pa.ListArray.from_arrays(offsets, names).take(places),
    )


def _add_slices(reader: Reader, rows: Rows, cpu: int, slices: Tiles) -> None:
    slices = slices[slices.label != FILTERED_OUT]
    if reader.selection.filters.by_task:
        slices = slices[slices.label > 0]
    states, places = np.unique(slices.state, return_inverse=True)
    rows.add(
        "switch",
        slices.start_ns,
        cpu,
        **rows.threads(slices.label),
        duration_ns=slices.end_ns - slices.start_ns,
        state=chosen("state", list(map(state_name, states.tolist())), places),
    )
    for name, counts in zip(reader.meta.counters, slices.counts.T, strict=True):
        own = slices[is_known := ~np.isnan(counts)]
        rows.add(
            "counter",
            own.start_ns,
            cpu,
            **(rows.threads(own.label) if reader.meta.is_per_thread(name) else {}),
            duration_ns=own.end_ns - own.start_ns,
            name=name,
            value=counts[is_known],
        )


def _add_totals(weighing: Weighing, rows: Rows, exits: ExitCounts) -> None:
    """A recording of the workload alone counts only each thread's whole life."""
    reader = weighing.reader
    filters, start_ns = reader.selection.filters, reader.counting.start_ns
    if not reader.meta.counters or start_ns is None:
        return
    if filters.by_time or filters.cpus:
        weighing.notes.append(
            "there are no counter rows: this capture has only each thread's totals, which can't be"
            " split by time or CPU."
        )
        return
    last_labels = {thread: label for label, (thread, _) in enumerate(reader.tasks.labels)}
    whole = {"duration_ns": reader.windows.between(0, reader.end_ns)}
    for name in reader.meta.counters:
        shares = [
            (np.array([last_labels[thread] for thread in threads], np.int64), count)
            for threads, count in exits.shares(name)
            if threads or count
        ]
        shares = [one for one in shares if reader.selection.labels(one[0]).all()]
        alone = np.array([(some[0], n) for some, n in shares if len(some) == 1], np.int64)
        labels, counts = alone.reshape(-1, 2).T
        together = np.array([count for some, count in shares if len(some) != 1], np.int64)
        for values, who in ((counts, rows.threads(labels)), (together, {"in_workload": True})):
            times_ns = np.full(len(values), start_ns)
            rows.add("counter", times_ns, None, **who, **whole, name=name, value=values * 1.0)


def _add_series(reader: Reader, rows: Rows, track: Track, spans: Levels) -> None:
    name = track.name if track.kind == "sensor" else None
    if track.kind == "idle":
        cpu = reader.meta.cpus[track.cpu or 0]
        states, places = np.unique(spans.value.astype(np.int64), return_inverse=True)
        name = chosen("name", list(map(cpu.idle_state, states.tolist())), places)
    rows.add(
        track.kind,
        spans.start_ns,
        track.cpu,
        duration_ns=spans.end_ns - spans.start_ns,
        name=name,
        value=spans.value,
        unit=track.unit or None,
    )


def _add_episodes(rows: Rows, episodes: list[Episode]) -> None:
    for kind in ("mark", "lost"):  # offline time is among the time slices
        own = [one for one in episodes if one.kind == kind]
        rows.add(
            kind,
            np.array([one.start_ns for one in own], np.int64),
            np.array([one.cpu for one in own], np.int64) if kind == "lost" else None,
            duration_ns=np.array([one.end_ns - one.start_ns for one in own], np.int64),
            name=pa.array([one.name for one in own], pa.string()) if kind == "mark" else None,
            value=pa.array([one.amount for one in own], pa.float64()),
        )
