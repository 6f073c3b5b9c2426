"""The public API: what `gatorpy.open` returns. docs/python.md describes it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gatorpy.analysis.plain_events import plain_events
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.reports import BY_CODE, BY_CPU, BY_TASK, make_info, make_report
from gatorpy.analysis.table import Table, joined
from gatorpy.errors import CaptureError

_COLUMNS = {
    "samples": ["time_ns", "cpu", "pid", "tid", "weight", "stack"],
    "switches": ["time_ns", "cpu", "prev_tid", "next_tid"],
    "idle": ["time_ns", "cpu", "state"],
    "frequency": ["time_ns", "cpu", "khz"],
    "wakeups": ["time_ns", "cpu", "tid", "waker_tid"],
}


class Capture:
    """Each method reads the capture afresh, in bounded memory. Columns are read once, and kept."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._unread: Reader | None = Reader(self._path)  # so that a bad file fails here
        self._is_stream = self._unread.source.is_stream
        self._warnings: list[str] | None = None

    def info(self) -> dict[str, Any]:
        """As `gatorpy info --json`."""
        reader = self._reader(whole_stacks=False)
        info = make_info(reader)
        self._warnings = reader.warnings()
        return info

    def report(
        self, by: str = "function", *, system: bool = False, children: bool = True
    ) -> dict[str, Any]:
        """As `gatorpy report --json`."""
        choices = (*BY_CODE, *BY_TASK, *BY_CPU)
        if by not in choices:
            raise ValueError(f"by must be one of {', '.join(choices)}, not {by!r}")
        reader = self._reader(whole_stacks=children and by in BY_CODE)
        report = make_report(reader, by, system, children)
        self._warnings = reader.warnings()
        return report

    def events(self) -> Iterator[dict[str, Any]]:
        """As `gatorpy dump`: one map for each event, in time order."""
        reader = self._reader(whole_stacks=True)
        for events in plain_events(reader):
            yield from events
        self._warnings = reader.warnings()

    @property
    def warnings(self) -> list[str]:
        """What the capture lacks, and why."""
        if self._warnings is None:
            self._warnings = self.info()["warnings"]
        return self._warnings

    @property
    def samples(self) -> Table:
        return self._whole[1]["samples"]

    @property
    def switches(self) -> Table:
        return self._whole[1]["switches"]

    @property
    def idle(self) -> Table:
        return self._whole[1]["idle"]

    @property
    def frequency(self) -> Table:
        return self._whole[1]["frequency"]

    @property
    def wakeups(self) -> Table:
        return self._whole[1]["wakeups"]

    def stack(self, stack: int) -> list[str]:
        """The function names of one value of `samples.stack`, leaf first."""
        reader = self._whole[0]
        if not 0 <= stack < len(reader.stacks):
            raise IndexError(f"there is no stack {stack}")
        return reader.names.stack(int(stack))

    @cached_property
    def _whole(self) -> tuple[Reader, dict[str, Table]]:
        reader = self._reader(whole_stacks=True)
        parts: dict[str, list[Table]] = {name: [] for name in _COLUMNS}
        for batch in reader.batches():
            for name, columns in _COLUMNS.items():
                parts[name].append(getattr(batch, name)[columns])
            starts = [
                (mark.time_ns, mark.fields["cpu"], mark.fields["khz"])
                for mark in batch.marks
                if mark.type == "frequency"
            ]
            values = np.array(starts, np.int64).reshape(-1, 3).T
            parts["frequency"].append(
                Table(**dict(zip(_COLUMNS["frequency"], values, strict=True)))
            )
        tables = {name: joined(tables) for name, tables in parts.items()}
        tables["frequency"] = tables["frequency"][
            np.argsort(tables["frequency"].time_ns, kind="stable")
        ]
        self._warnings = reader.warnings()
        return reader, tables

    def _reader(self, whole_stacks: bool) -> Reader:
        reader, self._unread = self._unread, None
        if not reader and self._is_stream:
            raise CaptureError("a pipe can be read only once.", "Save the capture to a file first.")
        reader = reader or Reader(self._path)
        reader.whole_stacks = whole_stacks
        return reader
