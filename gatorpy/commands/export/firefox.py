"""A profile in the Firefox Profiler's processed format, which it upgrades as it moves on."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import numbered
from gatorpy.analysis.profile.weights import is_narrowed
from gatorpy.analysis.query import Time
from gatorpy.analysis.timeline.episodes import Episode
from gatorpy.analysis.timeline.scenes import Timeline, Track
from gatorpy.analysis.timeline.spans import Edges, Levels, Spans, covered_by
from gatorpy.analysis.timeline.tiling import state_name
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table, empty_table, groups, joined
from gatorpy.commands.export import captions
from gatorpy.commands.export.captions import worst_miscount
from gatorpy.commands.export.firefox_tables import CATEGORIES, OTHER, Json, Tables, columns
from gatorpy.model.tasks import Process, Thread

_VERSION, _GECKO_VERSION = 63, 32
_RATE_STEP_NS = 10_000_000
_MOST_SLICES = 200_000  # each is an object in the browser
_THREADS_SHOWN = 12
_VALUES_AT_ONCE = 1 << 16
_INSTANT, _INTERVAL = 0, 1
_MACHINE = "machine"  # as the ids of the track that has what is no thread's
_MARKERS = [
    {
        "name": "TimeSlice",
        "display": ["marker-chart", "marker-table"],
        "tableLabel": "CPU {marker.data.cpu}",
        "chartLabel": "CPU {marker.data.cpu}",
        "fields": [
            {"key": "cpu", "label": "CPU", "format": "integer"},
            {"key": "state", "label": "State on leaving", "format": "string"},
        ],
    },
    {
        "name": "Episode",
        "display": ["marker-chart", "marker-table", "timeline-overview"],
        "fields": [{"key": "kind", "label": "Kind", "format": "string"}],
    },
]
_PICOWATT_HOURS_IN_A_JOULE = 1e12 / 3600
_COLORS = {"frequency": "purple", "counter": "blue", "sensor": "teal"}


def counter(track: Track, spans: Levels, start_ns: int) -> Json:
    """The profiler takes what each sample adds: it draws that over the time since the sample
    before, or draws the sum so far. A graph has no gaps, so it lies at 0 where nothing is known."""
    edges = Edges(Table(value=np.zeros(1)))
    steps, last = edges.add(spans), edges.last()
    times_ms = (np.append(steps.time_ns, last.time_ns) - start_ns) / 1e6
    label = track.title
    if track.unit == "W" or track.unit.endswith("/s"):
        counts = np.append(0, steps.value * np.diff(times_ms) / 1e3)
        graph = "line-rate"
        unit, rows = _POWER if track.unit == "W" else _BYTES if track.unit == "B/s" else _EVENTS
        counts *= _PICOWATT_HOURS_IN_A_JOULE if track.unit == "W" else 1
    else:
        # It joins samples with a slope, so a step takes two. It also measures from the lowest
        # sum, which the first sample makes 0.
        times_ms = np.repeat(times_ms, 2)[:-1]
        counts = np.diff(np.repeat(np.append(0, steps.value), 2)[1:], prepend=0)
        graph, unit = "line-accumulated", "bytes" if track.unit == "B" else track.unit
        label += f" ({track.unit})" if track.unit not in ("", "B") else ""
        rows = [_row("accumulated", label, "bytes" if track.unit == "B" else "number")]
    return {
        "name": track.title,
        "category": "power" if track.unit == "W" else track.kind,
        "description": label,
        "samples": columns(len(counts), time=times_ms, count=counts),
        "display": {
            "graphType": graph,
            "unit": unit,
            "color": _COLORS[track.kind],
            "markerSchemaLocation": None,
            "sortWeight": 50 + list(_COLORS).index(track.kind),
            "label": label,
            "tooltipRows": rows,
        },
    }


def _row(source: str, label: str, unit: str, **more: str) -> Json:
    row = {"type": "value", "source": source, "label": label, "format": {"unit": unit, **more}}
    return row | {"requiresPreviewSelection": source.startswith("selection")}


def _totals(unit: str, **more: str) -> list[Json]:
    return [
        _row("selection-total", "In the selection", unit, **more),
        _row("committed-range-total", "In view", unit, **more),
    ]


_POWER = (
    "pWh",
    [_row("count", "Power", "number", scale="power"), *_totals("number", scale="energy")],
)
_BYTES = "bytes", [_row("rate", "Rate", "bytes-per-second"), *_totals("bytes")]
_EVENTS = "", [_row("count", "Since the last point", "number"), *_totals("number")]


class _Contents:
    """The whole capture's: the format has each thread's columns in one piece."""

    def __init__(self, weighing: Weighing) -> None:
        reader, timeline = weighing.reader, weighing.driver.need(Timeline, _RATE_STEP_NS)
        samples, slices = [], [empty_table("start_ns end_ns label state cpu")]
        self.series: dict[Track, list[Levels]] = defaultdict(list)
        self.episodes: list[Episode] = []
        count = 0
        for _, some in weighing:
            samples.append(some[["time_ns", "label", "stack", "weight"]])
            for cpu, tiles in timeline.slices.by_cpu.items():
                own = tiles[["start_ns", "end_ns", "label", "state"]][tiles.label > 0]
                if is_narrowed(reader, weighing.query):
                    own = own[reader.selection.subject(own.label)]
                slices.append(Table(**own, cpu=np.full(len(own), cpu)))
                count += len(own)
            if count > _MOST_SLICES:
                del slices[1:]
            for track, spans in timeline.series.items():
                if track.kind != "idle":
                    self.series[track].append(spans)
            self.episodes += timeline.episodes.closed
        if count > _MOST_SLICES:
            weighing.notes.append(
                f"the threads' {count:,} time slices are left out, since more than"
                f" {_MOST_SLICES:,} markers are too slow to load. Use --time, or --to perfetto."
            )
        self.samples, self.slices, self.clocks = joined(samples), joined(slices), timeline.clocks


def write(weighing: Weighing, out: BinaryIO) -> None:
    reader, contents, tables = weighing.reader, _Contents(weighing), Tables()
    start_ns = reader.counting.start_ns or int(contents.samples.time_ns[:1].sum())
    stacks, places = np.unique(contents.samples.stack, return_inverse=True)
    rows = tables.add_stacks(reader, stacks, weighing.query.inline)
    samples = contents.samples.replace(stack=rows[places])
    threads = list(_threads(weighing, samples, contents.slices, tables, start_ns))
    if sum(one["samples"]["length"] > 0 for one in threads) > 1:
        _note_miscount(weighing)
    machine = _thread("Machine", "Machine", _MACHINE, _MACHINE, is_main=True)
    machine["samples"] = _samples(weighing, samples[:0], contents.slices[:0], start_ns)
    machine["markers"] = _episodes(contents.episodes, tables, start_ns)
    counters = [
        counter(track, joined(spans), start_ns) | {"pid": _MACHINE, "mainThreadIndex": len(threads)}
        for track, spans in sorted(contents.series.items(), key=lambda pair: pair[0].cpu or 0)
    ]
    wall_ns = contents.clocks.wall(np.array([start_ns]))
    meta = _meta(weighing, start_ns) | {
        "startTime": 0 if wall_ns is None else int(wall_ns[0]) / 1e6,
        "initialSelectedThreads": [0],
        "initialVisibleThreads": [*range(len(threads))[:_THREADS_SHOWN], len(threads)],
    }
    profile = {"meta": meta, "libs": tables.libs, "shared": tables.shared(), "pages": []}
    for text in _json(profile | {"threads": [*threads, machine], "counters": counters}):
        out.write(text.encode())


def _note_miscount(weighing: Weighing) -> None:
    if miscount := worst_miscount(weighing):
        weighing.notes.append(
            "select one thread at a time in the Firefox Profiler. With several it counts all"
            f" samples alike, and {miscount}."
        )


def _threads(
    weighing: Weighing, samples: Table, slices: Table, tables: Tables, start_ns: int
) -> Iterator[Json]:
    """The busiest first."""
    threads, of_label = numbered(thread for thread, _ in weighing.reader.tasks.labels)
    sampled, ran = (dict(groups(of_label[table.label])) for table in (samples, slices))
    weights = np.bincount(of_label[samples.label], samples.weight, len(threads))
    pids, tids, none = _Ids(), _Ids(), np.zeros(0, np.int64)
    for number in sorted({*sampled, *ran}, key=lambda number: (-weights[number], number)):
        thread, process = threads[number], threads[number].process
        pid, tid = str(pids.of(process, process.pid)), tids.of(thread, thread.tid)
        found = _thread(thread.name, process.name, pid, tid, thread.tid == process.pid)
        own = slices[ran.get(number, none)]
        found["samples"] = _samples(weighing, samples[sampled.get(number, none)], own, start_ns)
        found["markers"] = _turns(own, tables, start_ns)
        yield found


class _Ids:
    """The profiler tells tasks apart by id alone, and Linux uses ids again."""

    def __init__(self) -> None:
        self._given: dict[Thread | Process, int | str] = {}
        self._uses: Counter[int] = Counter()

    def of(self, task: Thread | Process, number: int) -> int | str:
        if task not in self._given:
            uses = self._uses[number]
            self._given[task] = f"{number}.{uses}" if uses else number
            self._uses[number] += 1
        return self._given[task]


def _thread(name: str, process: str, pid: str, tid: int | str, is_main: bool) -> Json:
    return {
        "name": name,
        "processName": process,
        "pid": pid,
        "tid": tid,
        "isMainThread": is_main,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": None,
        "registerTime": 0,
        "unregisterTime": None,
        "pausedRanges": [],
    }


def _samples(weighing: Weighing, samples: Table, slices: Table, start_ns: int) -> Json:
    """Builds the samples table. The format's only units are milliseconds, bytes and samples, so any
    other weight is scaled to an average of 1."""
    samples, profile = samples[np.argsort(samples.time_ns, kind="stable")], weighing.finish()
    is_time = weighing.unit == "nanoseconds"
    scale = 1e-6 if is_time else (profile.samples or 1) / (profile.weight or 1)
    table = columns(
        len(samples),
        stack=samples.stack,
        time=(samples.time_ns - start_ns) / 1e6,
        weight=samples.weight * scale,
    )
    # Without its CPU time since the sample before, a thread that mostly sleeps looks busy.
    if weighing.query.time is Time.RUNNING and len(slices):
        table["threadCPUDelta"] = np.diff(covered_by(Spans(**slices), samples.time_ns), prepend=0)
    elif weighing.query.time is Time.RUNNING and is_time:
        table["threadCPUDelta"] = samples.weight.astype(np.int64)
    return table | {"weightType": "tracing-ms" if is_time else "samples"}


def _turns(slices: Table, tables: Tables, start_ns: int) -> Json:
    slices = slices[np.argsort(slices.start_ns, kind="stable")]
    kinds, places = numbered(zip(slices.cpu.tolist(), slices.state.tolist(), strict=True))
    data: list[Json] = [{"type": "TimeSlice", "cpu": cpu} for cpu, _ in kinds]
    for fields, (_, state) in zip(data, kinds, strict=True):
        fields |= {"state": state_name(state)} if state_name(state) else {}
    return columns(
        len(slices),
        name=tables.string("Running"),
        startTime=(slices.start_ns - start_ns) / 1e6,
        endTime=(slices.end_ns - start_ns) / 1e6,
        phase=_INTERVAL,
        category=OTHER,
        data=[data[place] for place in places.tolist()],
    )


def _episodes(episodes: list[Episode], tables: Tables, start_ns: int) -> Json:
    episodes = sorted(episodes, key=lambda one: one.start_ns)
    titles = [one.name if one.cpu is None else f"CPU {one.cpu} {one.name}" for one in episodes]
    return columns(
        len(episodes),
        name=list(map(tables.string, titles)),
        startTime=[(one.start_ns - start_ns) / 1e6 for one in episodes],
        endTime=[(one.end_ns - start_ns) / 1e6 for one in episodes],
        phase=[_INTERVAL if one.end_ns > one.start_ns else _INSTANT for one in episodes],
        category=OTHER,
        data=[{"type": "Episode", "kind": one.kind} for one in episodes],
    )


def _meta(weighing: Weighing, start_ns: int) -> Json:
    meta, spans = weighing.reader.meta, weighing.reader.windows.spans(weighing.reader.end_ns)
    cores = dict.fromkeys(cpu.name for cpu in meta.cpus.values() if cpu.name)
    notes = [("Weight", f"{weighing.name} ({weighing.unit})"), ("Host", meta.host["hostname"])]
    notes += [("Warning", warning) for warning in captions.warnings(weighing)]
    entries = [{"label": label, "format": "string", "value": text} for label, text in notes if text]
    about = {
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _VERSION,
        "product": captions.title(weighing),
        "interval": 1e3 / ((meta.sampling or {}).get("rate_hz") or 1e3),
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": True,
        "symbolicationNotSupported": True,
        "usesOnlyOneStackType": True,
        "keepProfileThreadOrder": True,
        "sourceCodeIsNotOnSearchfox": True,
        "oscpu": f"Linux {meta.host['kernel'] or ''}".strip(),
        "abi": meta.host["machine"] or "",
        "logicalCPUs": len(meta.cpus),
        "CPUName": " + ".join(cores),
        "categories": [
            {"name": name, "color": color, "subcategories": ["Other"]}
            for name, color in CATEGORIES.items()
        ],
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
        "markerSchema": _MARKERS,
        "extra": [{"label": "gatorpy", "entries": entries}],
    }
    if spans:
        about["profilingStartTime"] = (spans[0][0] - start_ns) / 1e6
        # The range leaves out its end, where each counter has its last point.
        about["profilingEndTime"] = (spans[-1][1] + 1 - start_ns) / 1e6
    return about


def _json(value: Any) -> Iterator[str]:
    """Yields JSON in pieces, so that no long column becomes a list of Python numbers."""
    if isinstance(value, np.ndarray):
        yield from _numbers(value)
    elif isinstance(value, dict):
        for place, (key, item) in enumerate(value.items()):
            yield f'{"," if place else "{"}"{key}":'
            yield from _json(item)
        yield "}" if value else "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict) and "pid" in value[0]:
        for place, item in enumerate(value):
            yield "," if place else "["
            yield from _json(item)
        yield "]"
    else:
        yield json.dumps(value, separators=(",", ":"))


def _numbers(values: Array) -> Iterator[str]:
    for first in range(0, len(values), _VALUES_AT_ONCE):
        text = json.dumps(values[first : first + _VALUES_AT_ONCE].tolist(), separators=(",", ":"))
        yield ("," if first else "[") + text[1:-1]
    yield "]" if len(values) else "[]"
