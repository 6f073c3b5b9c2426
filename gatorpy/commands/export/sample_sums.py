"""Holds an export's samples until the capture ends: as sums, or spooled to disk."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from gatorpy.analysis.profile.weights import Weighted
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table, empty_table, joined

_ROW = np.dtype(
    [
        ("time_ns", "i8"),
        ("weight", "f8"),
        *((name, "i4") for name in ("cpu", "label", "stack", "count")),
    ]
)
_IN_MEMORY_BYTES = 8 << 20
_ROWS_AT_ONCE = 1 << 16


class Spool:
    """Keeps samples on disk, since a JIT's names can come after its samples."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._row = file, _ROW

    def add(self, samples: Weighted, counts: Array | None = None) -> None:
        """`counts` has the same columns each time."""
        if not len(samples):
            return
        if counts is not None:
            self._row = np.dtype([*_ROW.descr, ("counts", "i8", counts.shape[1:])])
        rows = np.empty(len(samples), self._row)
        for name in self._row.names or ():
            rows[name] = counts if name == "counts" else samples[name]
        self._file.write(rows.tobytes())

    def __iter__(self) -> Iterator[Table]:
        self._file.seek(0)
        while data := self._file.read(_ROWS_AT_ONCE * self._row.itemsize):
            rows = np.frombuffer(data, self._row)
            whole = (name for name in self._row.names or () if name != "weight")
            yield Table(weight=rows["weight"], **{n: rows[n].astype(np.int64) for n in whole})


@contextmanager
def spooled() -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        yield Spool(file)


def sums_by(weighing: Weighing, *keys: str) -> Table:
    """A row for each combination of those columns, with the sums of its `count` and `weight`."""
    return _collect(weighing, keys, lambda table: _runs(table, keys, keys))


def stack_runs(weighing: Weighing, most: int) -> tuple[Table, bool]:
    """The same by `label` and `stack`, but with a row for each unbroken run of a label's samples
    in one stack, and the `time_ns` of its first. Past `most` rows it gives only the sums, and
    False."""
    keys, is_in_order = ("label", "stack"), True

    def shrink(table: Table) -> Table:
        nonlocal is_in_order
        if is_in_order:
            table = _runs(table, ("label", "time_ns"), keys)
            is_in_order = len(table) <= most
        return table if is_in_order else _runs(table, keys, keys)

    return _collect(weighing, (*keys, "time_ns"), shrink), is_in_order


def _collect(weighing: Weighing, kept: tuple[str, ...], shrink: Callable[[Table], Table]) -> Table:
    columns = [*kept, "count", "weight"]
    tables, waiting = [empty_table(" ".join(columns))], 0
    for _, samples in weighing:
        if len(samples):
            tables.append(samples[columns])
            waiting += len(samples)
        if waiting > len(tables[0]):  # only as it doubles, so that many batches cost no more
            tables, waiting = [shrink(joined(tables))], 0
    return shrink(joined(tables))


def _runs(table: Table, order: tuple[str, ...], keys: tuple[str, ...]) -> Table:
    """Sorts by `order`, and adds up neighbours that agree in `keys`."""
    if not len(table):
        return table
    table = table[np.lexsort([table[name] for name in reversed(order)])]
    changes = np.any([table[name][1:] != table[name][:-1] for name in keys], axis=0)
    firsts = np.flatnonzero(np.append(True, changes))
    columns = {name: table[name][firsts] for name in table}
    columns["count"] = np.add.reduceat(table["count"].astype(np.int64), firsts)
    columns["weight"] = np.add.reduceat(table["weight"], firsts)
    return Table(**columns)
