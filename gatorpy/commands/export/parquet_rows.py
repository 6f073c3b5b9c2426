"""The one schema of the Parquet export, and rows of any type on their way into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gatorpy.analysis.timeline.clocks import Clocks
from gatorpy.analysis.timeline.tiling import NOBODY
from gatorpy.arrays.table import Array
from gatorpy.model.cgroups import cgroup_name
from gatorpy.read.reader import Reader
from gatorpy.read.tasks import public_id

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
        "day": pa.string(),
        "cgroup": pa.string(),
        "counts": pa.map_(pa.string(), pa.int64()),
        "waker_tid": pa.int32(),
        "waker": pa.string(),
        "syscall": pa.string(),
        "numbers": pa.map_(pa.string(), pa.int64()),
        "texts": pa.map_(pa.string(), pa.string()),
        "figures": pa.map_(pa.string(), pa.float64()),
    }
)
_TIMES = ("time_ns", "time")
_NESTED_TEXTS = ["stack.list.element", *(f"{n}.key_value.key" for n in ("counts", "numbers"))]
_GROUP_ROWS, _GROUP_BYTES = 1 << 17, 32 << 20
_OVERHEAD_BYTES = 16 << 10  # of a table; a live source gives many of a row or two


def open_writer(out: Any) -> Any:
    return pq.ParquetWriter(
        out,
        SCHEMA,
        compression="zstd",
        use_dictionary=[f.name for f in SCHEMA if f.name not in _TIMES] + _NESTED_TEXTS,
        # A query over many files spends its time on their footers.
        write_statistics=["host", "type", "day", "name", "pid", *_TIMES],
        # Times rise slowly, so their high bytes repeat. Spark reads this since 3.3.
        column_encoding=dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
    )


class Rows:
    """A row group holds one type of row, so a query for another skips it unread."""

    def __init__(self, reader: Reader, clocks: Clocks, writer: Any) -> None:
        self._reader, self._clocks, self._writer = reader, clocks, writer
        self._waiting: dict[str, list[Any]] = defaultdict(list)
        self._sizes: dict[str, Array] = defaultdict(lambda: np.zeros(2, np.int64))
        self.identity: dict[str, str | None] = {}  # the columns that every row has

    def add(self, kind: str, times_ns: Array, cpus: Array | int | None, **columns: Any) -> None:
        if not len(times_ns):
            return
        meta, wall_ns = self._reader.meta, self._clocks.wall(times_ns)
        self.identity = self.identity or self.identify()
        columns |= self.identity | {"type": kind}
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
        names = ("pid", "tid", "process", "thread", "in_workload", "cgroup")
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
            return None, None, NOBODY[label], NOBODY[label], None, None
        thread, name = self._reader.tasks.labels[label]
        process = thread.process
        in_workload = process.in_workload if self._reader.meta.workload else None
        process_name = name if thread.tid == process.pid else process.name
        ids, path = map(public_id, (process.pid, thread.tid)), self._reader.tasks.cgroups[label]
        return *ids, process_name, name, in_workload, path and cgroup_name(path)

    def identify(self) -> dict[str, str | None]:
        host, start_ns = self._reader.meta.host, self._reader.counting.start_ns
        wall_ns = self._clocks.wall(np.array([start_ns or 0]))
        day = None if wall_ns is None else str(wall_ns.astype("M8[ns]").astype("M8[D]")[0])
        name = host["hostname"] and str(host["hostname"])
        return {"host": name or None, "capture": self._reader.recording_id, "day": day}


def column(name: str, values: Sequence[Any]) -> Any:
    return pa.array(values, SCHEMA.field(name).type)


def chosen(name: str, values: Sequence[Any], places: Array) -> Any:
    return column(name, values).take(places)


def _array(given: Any, kind: Any, count: int) -> Any:
    if given is None:
        return pa.nulls(count, kind)
    if isinstance(given, np.ndarray):
        return pa.array(given).cast(kind)
    return given if isinstance(given, pa.Array) else pa.repeat(pa.scalar(given, kind), count)
