"""One Parquet table, with a row for each sample, time slice, wait, count, reading and process."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gatorpy.analysis.profile.call_paths import call_paths
from gatorpy.analysis.query import Query, Time
from gatorpy.analysis.timeline.activity import Activities, waker_of
from gatorpy.analysis.timeline.episodes import Episode
from gatorpy.analysis.timeline.phases import Occurrences
from gatorpy.analysis.timeline.scenes import Timeline, Track
from gatorpy.analysis.timeline.slices import FILTERED_OUT
from gatorpy.analysis.timeline.spans import Levels, inside
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.timeline.tiling import Tiles, state_name
from gatorpy.analysis.totals.cpu_times import ExitCounts
from gatorpy.analysis.weighing import TaskSamples, Weighing
from gatorpy.arrays.table import Array, Table, latest_at
from gatorpy.commands.dump.events import filtered, tracepoints
from gatorpy.commands.export.parquet_rows import Rows, chosen, column, open_writer
from gatorpy.commands.export.sample_sums import spooled
from gatorpy.commands.report.report import plan_report
from gatorpy.commands.report.wait_rows import stack_names, syscall_names
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.rows import FIGURES, Json, Report
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.tracepoints.switches import NOT_COUNTED
from gatorpy.text.words import format_command

_FRAMES_AT_ONCE = 1 << 17  # each is expanded in memory, and a name can be long
_WAITS_AT_ONCE = 1 << 14


def write(weighing: Weighing, out: BinaryIO) -> Json:
    """Returns the `host`, `capture` and `day` of every row."""
    reader, driver = weighing.reader, weighing.driver
    reader.lookup.has_plain_aliases = True
    timeline, exits = driver.need(Timeline, None), driver.need(ExitCounts)
    reports = [plan_report(driver, Query(by, system=True), False) for by in ("process", "cgroup")]
    later: list[tuple[Activities, Occurrences]] = []
    driver.on_start.append(
        lambda: later.append((driver.need(Activities, stacks=True), driver.need(Occurrences)))
    )
    with spooled() as spool, open_writer(out) as writer:
        rows = Rows(reader, timeline.clocks, writer)
        for batch, weighted in weighing:
            spool.add(weighted, _counts(weighing, batch, weighted))
            for cpu, slices in timeline.slices.by_cpu.items():
                _add_slices(reader, rows, cpu, slices)
            for track, spans in timeline.series.items():
                _add_series(reader, rows, track, spans)
            _add_episodes(rows, timeline.episodes.closed)
            _add_waits(weighing, rows, later[0][0])
            _add_calls(reader, rows, later[0][1])
            _add_tracepoints(reader, rows, batch)
        if reader.meta.scope is Scope.WORKLOAD:
            _add_totals(weighing, rows, exits)
        for samples in spool:
            depths = np.cumsum(reader.stacks.frames_of(samples.stack)[1])
            edges = [0, *map(int, _steps(depths // _FRAMES_AT_ONCE)), len(samples)]
            for start, end in pairwise(edges):
                _add_samples(weighing, rows, samples[start:end])
        for report in reports:
            _add_tasks(reader, rows, report())
        about = {"filters": reader.selection.filters.typed(), "warnings": weighing.warnings()}
        _add_capture(reader, rows, about["warnings"])
        rows.finish()
        writer.add_key_value_metadata({"gatorpy": json.dumps(about)})
    return rows.identity or rows.identify()


def _counts(weighing: Weighing, batch: Batch, rows: TaskSamples) -> Array:
    """Returns what each counter rose by, for the rows that are samples of running threads."""
    taken, query = batch.samples, weighing.query
    if query.time is not Time.RUNNING or query.by_energy or not len(taken):
        return np.full((len(rows), batch.sample_counts.shape[1]), NOT_COUNTED)
    found = latest_at(taken.cpu + 1, taken.time_ns, rows.cpu + 1, rows.time_ns)
    is_own = (found >= 0) & (taken.time_ns[found] == rows.time_ns) & (rows["count"] > 0)
    return np.where(is_own[:, np.newaxis], batch.sample_counts[found], NOT_COUNTED)


def _count_maps(names: list[str], counts: Array) -> Any:
    is_known = counts != NOT_COUNTED
    offsets = np.append(0, np.cumsum(is_known.sum(axis=1))).astype(np.int32)
    keys = pa.array(names, pa.string()).take(np.nonzero(is_known)[1])
    return pa.MapArray.from_arrays(offsets, keys, counts[is_known])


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
        counts=_count_maps(reader.meta.sample_counters, samples.counts),
    )


def _add_waits(weighing: Weighing, rows: Rows, activities: Activities) -> None:
    reader, spans = weighing.reader, activities.closed
    if activities.why_not():
        return
    spans = spans[(spans.state == State.BLOCKED) & reader.selection.labels(spans.label)]
    spans = inside(spans, reader.windows)
    for start in range(0, len(spans), _WAITS_AT_ONCE):
        waits = spans[start : start + _WAITS_AT_ONCE]
        stacks, of_stacks = np.unique(waits.stack, return_inverse=True)
        wakers, of_wakers = np.unique(waits.waker, return_inverse=True)
        tids, names = zip(*(waker_of(reader, one) for one in wakers.tolist()), strict=True)
        rows.add(
            "wait",
            waits.start_ns,
            None,
            **rows.threads(waits.label),
            duration_ns=waits.end_ns - waits.start_ns,
            stack=chosen("stack", stack_names(reader, stacks, weighing.query.inline), of_stacks),
            syscall=column("syscall", syscall_names(reader, waits))
            if reader.meta.has_wait_stacks
            else None,
            waker_tid=chosen("waker_tid", tids, of_wakers),
            waker=chosen("waker", names, of_wakers),
        )


def _add_calls(reader: Reader, rows: Rows, phases: Occurrences) -> None:
    calls = phases.closed[phases.closed.label >= 0]
    calls = inside(calls[reader.selection.labels(calls.label)], reader.windows)
    lengths = {"duration_ns": calls.end_ns - calls.start_ns}
    names = chosen("name", phases.names, calls.name)
    rows.add("call", calls.start_ns, None, **rows.threads(calls.label), **lengths, name=names)


def _add_tracepoints(reader: Reader, rows: Rows, batch: Batch) -> None:
    if not (placed := filtered(reader, batch, list(tracepoints(reader, batch)))):
        return
    events = [event for _, event in placed]
    tids = np.array([-1 if one["tid"] is None else one["tid"] for one in events])
    fields = [one["fields"].items() for one in events]
    # Spark has no unsigned numbers.
    numbers = [{k: (v + 2**63) % 2**64 - 2**63 for k, v in f if type(v) is int} for f in fields]
    rows.add(
        "tracepoint",
        np.array([one["time_ns"] for one in events]),
        np.array([-1 if one["cpu"] is None else one["cpu"] for one in events]),
        **rows.threads(reader.tasks.labels_of(tids, np.array([row for row, _ in placed]))),
        name=column("name", [one["event"] for one in events]),
        numbers=column("numbers", numbers),
        texts=column("texts", [{k: v for k, v in f if type(v) is str} for f in fields]),
    )


def _add_tasks(reader: Reader, rows: Rows, report: Report) -> None:
    """Adds the rows of `report --system`, by process or by cgroup."""
    tasks: list[Any] = report["rows"]
    if (start_ns := report["start_ns"]) is None:
        return
    figures = [{key: one[key] for key in FIGURES if one.get(key) is not None} for one in tasks]
    columns: dict[str, list[Any]] = {
        "counts": [{k: n for k, n in one["counts"].items() if n is not None} for one in tasks],
        "figures": figures,
    }
    if report["by"] == "process":
        latest = {thread.process.pid: n for n, (thread, _) in enumerate(reader.tasks.labels)}
        labels = np.array([latest.get(one["pid"], 0) for one in tasks], np.int64)
        known = rows.threads(labels) if reader.tasks.labels else {}
        columns["process"], columns["pid"] = ([one[k] for one in tasks] for k in ("name", "pid"))
        columns["name"] = [one.get("argv") and format_command(one["argv"]) for one in tasks]
        others = {key: known.get(key) for key in ("in_workload", "cgroup")}
    else:
        columns["cgroup"], columns["name"] = ([t[k] for t in tasks] for k in ("name", "cgroup"))
        others = {}
    times_ns = np.array([start_ns + round((one.get("start_s") or 0) * 1e9) for one in tasks])
    made = {name: column(name, values) for name, values in columns.items()}
    rows.add(report["by"], times_ns, None, **made, **others)


def _add_capture(reader: Reader, rows: Rows, warnings: list[str]) -> None:
    meta, start_ns = reader.meta, reader.counting.start_ns
    if start_ns is None:
        return
    texts: Json = {key: meta.host[key] for key in ("kernel", "model", "machine")}
    texts["command"] = meta.workload and format_command(meta.workload.argv)
    texts["warnings"] = "\n".join(warnings)
    rows.add(
        "capture",
        np.array([start_ns]),
        None,
        duration_ns=reader.windows.between(0, reader.end_ns),
        texts=column("texts", [{key: str(text) for key, text in texts.items() if text}]),
        numbers=column("numbers", [{"cpus": len(meta.cpus), "lost": reader.lost}]),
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
