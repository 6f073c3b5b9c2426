"""The public API: what `gatorpy.open` returns. docs/python.md describes it."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gatorpy.analysis.query import GROUPINGS, TIMED_GROUPINGS, Query, Subject, Time, Timing
from gatorpy.analysis.timeline.phases import select_phases
from gatorpy.arrays.table import Table, joined
from gatorpy.commands.info.facts import make_info
from gatorpy.commands.report.call_tree import TreeQuery
from gatorpy.commands.report.report import make_report
from gatorpy.errors import CaptureError
from gatorpy.read.events import FrequencyReading
from gatorpy.read.filters import NO_FILTERS, Filters, checked_filters
from gatorpy.read.reader import Reader
from gatorpy.read.samples import Depth
from gatorpy.read.stacks.names import NamedStack
from gatorpy.read.tables import FrequencyChanges
from gatorpy.symbols.binaries import Places
from gatorpy.symbols.places import StrPath, checked_places

_COLUMNS = {
    "samples": ["time_ns", "cpu", "pid", "tid", "weight", "stack", "event"],
    "switches": ["time_ns", "cpu", "prev_tid", "next_tid"],
    "idle": ["time_ns", "cpu", "state"],
    "frequency": ["time_ns", "cpu", "khz"],
    "wakeups": ["time_ns", "cpu", "tid", "waker_tid"],
}


class Capture:
    """An open capture. Each method reads it again, in bounded memory. Columns are read once."""

    def __init__(
        self,
        path: StrPath,
        places: Places,
        filters: Filters = NO_FILTERS,
        on_progress: Callable[[Reader | None], None] | None = None,
        is_one_of_many: bool = False,
    ) -> None:
        self._path, self._is_one_of_many = os.fspath(path), is_one_of_many
        self._places = places
        self._filters, self._on_progress = filters, on_progress
        # Opened now, so that a bad file fails here. Filtered copies share the list.
        self._unread = [Reader(self._path, self._places)]
        self._is_stream = self._unread[0].source.is_stream
        self._warnings: list[str] | None = None
        self._named_stacks: dict[bool, list[NamedStack]] = {}

    def filtered(
        self,
        *,
        time: tuple[float | None, float | None] | None = None,
        during: str | Iterable[str] = (),
        pid: int | Iterable[int] = (),
        tid: int | Iterable[int] = (),
        comm: str | Iterable[str] = (),
        cpu: int | Iterable[int] = (),
        binary: str | Iterable[str] = (),
        mode: str | None = None,
        frames: str = "mixed",
        slowest: int | None = None,
        cgroup: str | Iterable[str] = (),
    ) -> Capture:
        """The same capture, seen through these filters in place of any that it had."""
        other = copy.copy(self)
        given = time, during, pid, tid, comm, cpu, binary, mode, frames, slowest, cgroup
        other._filters = checked_filters(*given)
        other._warnings, other._named_stacks = None, {}
        other.__dict__.pop("_whole", None)
        return other

    def info(self) -> dict[str, Any]:
        """Returns what `gatorpy info --json` prints."""
        reader = self._reader(Depth.LEAVES, NO_FILTERS)  # it describes the whole capture
        info = make_info(reader)
        self._warnings = reader.warnings()
        return info

    def report(
        self,
        by: str = "function",
        *,
        system: bool = False,
        children: bool = True,
        event: str | None = None,
        off_cpu: bool = False,
        wall: bool = False,
        inline: bool = True,
        weight: str = "period",
        idle_power_w: float | None = None,
        overview: bool = True,
    ) -> dict[str, Any]:
        """Returns what `gatorpy report --json` prints."""
        if by in TIMED_GROUPINGS:
            return self._timings(Timing(by), system, inline)
        query = _query(by, inline, system, event, off_cpu, wall, weight, idle_power_w)
        query = replace(query, children=children)
        is_plain = query.time is Time.RUNNING and not query.by_energy and not idle_power_w
        return self._report(query, bool(overview and by == "function" and children and is_plain))

    def critical_path(self, *, system: bool = False) -> dict[str, Any]:
        """Returns what `gatorpy report --critical-path --json` prints."""
        return self._timings(Timing.CRITICAL_PATH, system, inline=False)

    def waits(self, *, system: bool = False, inline: bool = True) -> dict[str, Any]:
        """Returns what `gatorpy report --waits --json` prints."""
        return self._timings(Timing.WAITS, system, inline)

    def call_tree(
        self,
        *,
        callers: str | None = None,
        callees: str | None = None,
        percent_limit: float = 0,
        system: bool = False,
        event: str | None = None,
        off_cpu: bool = False,
        wall: bool = False,
        inline: bool = True,
        weight: str = "period",
        idle_power_w: float | None = None,
    ) -> dict[str, Any]:
        """Returns what `gatorpy report --json` prints with `--tree`, `--callers` or `--callees`."""
        if callers is not None and callees is not None:
            raise ValueError("callers and callees can't both be set")
        if not 0 <= percent_limit <= 100:
            raise ValueError(f"percent_limit must be from 0 to 100, not {percent_limit}")
        query = _query("function", inline, system, event, off_cpu, wall, weight, idle_power_w)
        return self._report(query, TreeQuery(callers, callees, percent_limit))

    def diff(
        self,
        after: Capture | Sequence[Capture],
        by: str = "function",
        *,
        noise_pct: float | None = None,
        fail_above_pct: float | None = None,
        gate: str = "cost",
        with_runs: Sequence[Capture] = (),
        inline: bool = True,
        **weights: Any,
    ) -> dict[str, Any]:
        """Compares this capture and `with_runs` with `after`, as `gatorpy diff --json` does."""
        if not all(0 <= pct < math.inf for pct in (noise_pct or 0, fail_above_pct or 0)):
            raise ValueError("noise_pct and fail_above_pct must be percentages, from 0 up")
        sides = [self, *with_runs], [after] if isinstance(after, Capture) else after
        if gate not in ("cost", "elapsed") or not sides[1]:
            raise ValueError("gate must be cost or elapsed, and after must have a capture")
        from gatorpy.commands.diff.runs import compare_runs

        openers = [[partial(run._reader, Depth.WHOLE) for run in side] for side in sides]
        query = _query(by, inline, **weights)
        return compare_runs(openers, query, noise_pct, fail_above_pct, gate)

    def annotate(
        self, function: str, *, source: StrPath | Iterable[StrPath] = (), **weights: Any
    ) -> dict[str, Any]:
        """Returns what `gatorpy annotate --json` prints."""
        from gatorpy.commands.annotate.annotation import make_annotation

        folders = [source] if isinstance(source, str | os.PathLike) else source
        query = _query("function", True, **weights)
        return make_annotation(self._reader(Depth.WHOLE), query, function, folders)

    def events(self, *, inline: bool = True) -> Iterator[dict[str, Any]]:
        """Yields the events of `gatorpy dump`, in time order."""
        from gatorpy.commands.dump.events import plain_events

        reader = self._reader(Depth.WHOLE)
        for events in plain_events(reader, inline):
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
    def sampled_events(self) -> list[str]:
        """What the values of `samples.event` stand for."""
        return self._whole[0].meta.sampled_events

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

    def stack(self, stack: int, *, inline: bool = True) -> list[str]:
        """The function names of one value of `samples.stack`, leaf first."""
        reader = self._whole[0]
        if not 0 <= stack < len(reader.stacks):
            raise IndexError(f"there is no stack {stack}")
        if inline not in self._named_stacks:  # all at once, which is far cheaper than one by one
            self._named_stacks[inline] = reader.names.stacks(np.arange(len(reader.stacks)), inline)
        return self._named_stacks[inline][stack].names.copy()

    @cached_property
    def _whole(self) -> tuple[Reader, dict[str, Table]]:
        reader = self._reader(Depth.WHOLE)
        parts: dict[str, list[Table]] = {name: [] for name in _COLUMNS}
        for batch in reader.batches():
            for name, columns in _COLUMNS.items():
                parts[name].append(reader.selection.rows(getattr(batch, name))[columns])
            read = [(-1, e.time_ns, e.cpu, e.khz) for e in batch.events_of(FrequencyReading)]
            starting = reader.selection.rows(FrequencyChanges.of_rows(read))
            parts["frequency"].append(starting[_COLUMNS["frequency"]])
        tables = {name: joined(tables) for name, tables in parts.items()}
        sampled = {name: place for place, name in enumerate(reader.meta.sampled_events)}
        places = np.array([sampled.get(d.name, -1) for d in reader.meta.descriptions], np.int64)
        tables["samples"].event[:] = places[tables["samples"].event]
        tables["frequency"] = tables["frequency"][
            np.argsort(tables["frequency"].time_ns, kind="stable")
        ]
        self._warnings = reader.warnings()
        return reader, tables

    def _report(self, query: Query, view: TreeQuery | bool) -> dict[str, Any]:
        depth = Depth.WHOLE if query.system or self._filters.by_task else Depth.WORKLOAD
        reader = self._reader(
            depth if query.children and query.subject is Subject.CODE else Depth.LEAVES
        )
        report = make_report(reader, query, view)
        self._warnings = reader.warnings()
        return dict(report)

    def _timings(self, timing: Timing, system: bool, inline: bool) -> dict[str, Any]:
        from gatorpy.commands.report.timings import make_timings

        reader = self._reader(Depth.LEAVES)
        # With ptrace, a wait's stack is a sample's.
        if timing is Timing.WAITS or reader.meta.is_ptrace:
            reader.depth = Depth.WHOLE if system or self._filters.by_task else Depth.WORKLOAD
        report = make_timings(reader, timing, Query("thread", system, inline=inline))
        self._warnings = reader.warnings()
        return report

    def _reader(self, depth: Depth, filters: Filters | None = None) -> Reader:
        if not self._unread and self._is_stream:
            raise CaptureError("a pipe can be read only once.", "Save the capture to a file first.")
        reader = self._unread.pop() if self._unread else Reader(self._path, self._places)
        reader.depth, reader.selection.filters = (
            depth,
            self._filters if filters is None else filters,
        )
        reader.on_progress = self._on_progress
        reader.lookup.has_plain_aliases = self._is_one_of_many
        select_phases(reader)
        return reader


def run_query(sql: str, paths: Iterable[StrPath], spark: str | None, system: bool) -> Any:
    from warnings import warn

    from gatorpy.analysis.weighing import Weighing
    from gatorpy.commands.many import Warnings
    from gatorpy.commands.query.converted import Conversion
    from gatorpy.commands.query.data_set import engine_over

    def weigh(path: str) -> Weighing:
        return Weighing(Reader(path, checked_places(None, ())), Query("function", system))

    conversion, warnings = Conversion(weigh, ascii({"system": True} if system else {})), Warnings()
    with engine_over([os.fspath(path) for path in paths], spark, conversion, warnings) as engine:
        table = engine.run(sql).read_all()
    for text in warnings.texts():
        warn(text, stacklevel=3)
    return table


def _query(
    by: str,
    inline: bool,
    system: bool = False,
    event: str | None = None,
    off_cpu: bool = False,
    wall: bool = False,
    weight: str = "period",
    idle_power_w: float | None = None,
) -> Query:
    if by not in GROUPINGS:
        raise ValueError(f"by must be one of {', '.join(GROUPINGS)}, not {by!r}")
    if off_cpu and wall:
        raise ValueError("off_cpu and wall can't both be set")
    if weight not in ("period", "energy"):
        raise ValueError(f"weight must be period or energy, not {weight!r}")
    if (off_cpu or wall) and (weight == "energy" or idle_power_w):
        raise ValueError("energy goes to threads that run, so not with off_cpu or wall")
    if idle_power_w and not 0 < idle_power_w < math.inf:
        raise ValueError(f"idle_power_w can't be {idle_power_w}")
    time = Time.WALL if wall else Time.BLOCKED if off_cpu else Time.RUNNING
    return Query(by, system, True, event, time, inline, weight == "energy", idle_power_w)
