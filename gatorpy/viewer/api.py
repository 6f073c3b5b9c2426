"""The routes under api/. They are the page's alone, and change with it."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gatorpy.analysis.profile.function_search import bare_name
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.commands.report.about import is_time, weight_title
from gatorpy.commands.report.count_fields import count_field, count_names
from gatorpy.commands.report.fields import Fields, amount
from gatorpy.errors import CaptureError, UsageError
from gatorpy.model.cgroups import matching_patterns
from gatorpy.model.rows import Json, Row
from gatorpy.read.selection import matching
from gatorpy.symbols.source.text import SourceText, candidates, read_source
from gatorpy.text.names import shorten
from gatorpy.text.words import count_of
from gatorpy.viewer.parameters import Parameters
from gatorpy.viewer.session import ViewerSession
from gatorpy.viewer.store.panels import Function, Panels
from gatorpy.viewer.store.samples import WEIGHTS, Choice
from gatorpy.viewer.store.store import Store

_WIDEST, _MOST_LANES, _MOST_LISTED, _MOST_ROWS, _MOST_CALLS = 8192, 200, 8192, 2000, 100
_LARGEST, _MOST_STRETCHES = 999_999_999, 50_000
_SORTS = {"self": "self_pct", "total": "total_pct", "samples": "samples"}
_NAMES = ("function", "binary")
_COLUMNS = ("count0", "count1", "count2")  # of counts or metrics, where there are any
_CALL = (*_NAMES, "total_pct", "total_low_pct", "total_high_pct")
_WELL_UNDER = 0.8
_SIGMAS = 4  # so that chance alone makes no shortfall
_MOST_FILES, _MOST_LINES, _LONGEST_LINE = 20, 3000, 400
_AROUND, _LONGEST_GAP = 5, 40


def source_files(
    rows: list[Row], folders: Sequence[str], ran_ns: int | None, built_ns: int | None
) -> list[Json]:
    """`rows` are those of `report --by line`. The times are by the wall clock."""
    by_file: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in rows[:_MOST_LINES]:
        if row["file"] and row["line"]:
            by_file[row["file"]].setdefault(row["line"], row)
    found = []
    for name, lines in list(by_file.items())[:_MOST_FILES]:
        text = _read(name, folders, {row["function"] for row in lines.values()})
        found.append(_file(name, lines, text, text.problem or text.staleness(ran_ns, built_ns)))
    return found


def _file(name: str, rows: dict[int, Row], text: SourceText, message: str | None) -> Json:
    if text.path and max(rows) > len(text.lines):
        message = f"{text.path} has no line {max(rows)}, so it is not what was built"
        text = SourceText()
    numbers = set(rows)
    for number, following in zip(sorted(rows), [*sorted(rows)[1:], 0], strict=True):
        end = following if 0 < following - number <= _LONGEST_GAP else number + _AROUND
        if len(numbers) < _MOST_LINES:
            numbers.update(range(max(1, number - _AROUND), min(end, len(text.lines)) + 1))
    lines = [
        {
            "line": number,
            "text": text.lines[number - 1][:_LONGEST_LINE] if text.path else None,
            "samples": rows.get(number, Row()).get("samples", 0),
            **{key: rows.get(number, Row()).get(key) for key in ("self_pct", "total_pct")},
        }
        for number in sorted(numbers)
    ]
    return {"file": name, "message": message, "lines": lines}


def _read(name: str, folders: Sequence[str], functions: set[str]) -> SourceText:
    """A capture can name any file at all, so nothing outside the folders is ever opened. With no
    folders, that is the working folder, where a file of the same name may be another."""
    shown = folders or [os.getcwd()]
    roots = tuple(os.path.join(os.path.realpath(folder), "") for folder in shown)
    absent = f"it is not under {' or '.join(shown)}; give --source DIR"
    if "\0" in name:
        return SourceText(problem=absent)
    paths = list(candidates(name, roots, None))
    if name in paths and os.path.isabs(name):  # it is on this machine, or else it has moved
        paths = [name] if not folders and os.path.exists(name) else [name, *paths]
    elif not folders:
        paths = paths[:1]
    text = read_source(
        (one for one in map(os.path.realpath, paths) if one.startswith(roots)), absent
    )
    is_guess = not folders and text.path != os.path.realpath(paths[0] if paths else name)
    words = set(re.findall(r"\w+", "\n".join(text.lines).casefold()))
    if is_guess and text.path and not any(_identifier(one) in words for one in functions):
        return SourceText(problem=f"{text.path} is another file of that name; give --source DIR")
    return text


def _identifier(function: str) -> str:
    """The word that a function's definition must have."""
    return ["", *re.findall(r"\w+", bare_name(function.partition(" (")[0]))][-1]


def total(store: Store, choice: Choice, profile: Profile) -> Json:
    """Call it with the code's lock."""
    weight, meta = choice.weight, store.reader.meta
    title = weight_title(weight, profile.event)
    samples = count_of(profile.samples, "wait" if profile.is_exact else "sample")
    if weight == "energy":
        unit, text = "joules", f"{amount(profile.weight)} J, {samples}"
        text = text if meta.sensors.total else f"an estimated {text}"
    elif weight == "blocked":
        unit, text = "nanoseconds", f"{_length(profile.weight)} of blocked time, {samples}"
    elif is_time(profile.event):
        unit, text = "nanoseconds", f"{_length(profile.weight)} of CPU time in {samples}"
        text += _shortfall(store, choice, profile)
    else:
        unit, text = "count", f"{profile.weight:,.0f} {title} in {samples}"
    left_ns = min(store.reader.others_left_ns, store.history.end_ns)
    if left_ns > max(choice.start_ns or 0, store.history.start_ns) and store.has_others(choice):
        left_s = store.history.seconds(left_ns)
        text += f"; other processes have no stacks before {math.ceil(left_s * 10) / 10} s"
    return {
        "weight": profile.weight,
        "unit": unit,
        "name": {"cpu": profile.event, "blocked": "blocked-time", "energy": "energy"}[weight],
        "samples": profile.samples,
        "text": text if profile.weight else "no samples",
    }


def _shortfall(store: Store, choice: Choice, profile: Profile) -> str:
    """Describes CPU time that the samples miss, as when ticks were lost."""
    meta = store.reader.meta
    if meta.is_ptrace or not meta.sees_switches or not profile.samples:
        return ""
    with store.time_lock:
        ran_ns = store.history.ran_ns(choice)
    most_ns = profile.weight * max(1 / _WELL_UNDER, 1 + _SIGMAS / math.sqrt(profile.samples))
    return f", of {_length(ran_ns)} by the scheduler" if ran_ns > most_ns else ""


def _length(time_ns: float) -> str:
    return f"{amount(time_ns / 1e9)} s" if time_ns >= 1e9 else f"{amount(time_ns / 1e6)} ms"


class Api:
    def __init__(self, session: ViewerSession) -> None:
        self._session = session
        self._overall: tuple[int, Json] = (0, {"tracks": [], "thread_count": 0})
        routes = (self.capture, self.timeline, self.slice, self.span, self.path, self.slowest)
        self.routes: dict[str, Callable[[Parameters], Json]] = {
            route.__name__: route
            for route in (
                *routes,
                self.threads,
                self.functions,
                self.flame,
                self.calls,
                self.source,
            )
        }

    def capture(self, given: Parameters) -> Json:
        given.check_all_taken()
        summary, store = self._session.summary, self._session.store
        if store and self._overall[0] != summary["version"]:
            with store.time_lock:
                summary, history = self._session.summary, store.history
                found = {
                    "tracks": history.tracks(),
                    "thread_count": len(history.lanes.threads()[0]),
                }
            self._overall = summary["version"], found
        return summary | self._overall[1]

    def timeline(self, given: Parameters) -> Json:
        start_s, end_s = given.seconds("start"), given.seconds("end")
        width, threads = given.whole("width", 1, _WIDEST), given.numbers("threads", _MOST_LANES)
        tracks, cpus = given.names("tracks", _MOST_LISTED), given.numbers("cpus", _MOST_LISTED)
        given.check_all_taken()
        if end_s <= start_s:
            raise UsageError("end must be after start.")
        end_s, store = max(end_s, start_s + width / 1e9), self._store()
        with store.time_lock:
            found = store.history.timeline((start_s, end_s), width, threads or [], tracks, cpus)
            return found | self._version() | {"start": start_s, "end": end_s, "width": width}

    def slice(self, given: Parameters) -> Json:
        cpu, time_s = given.whole("cpu", 0, _LARGEST), given.seconds("time")
        given.check_all_taken()
        with (store := self._store()).time_lock:
            return {"slice": store.history.slice_at(cpu, time_s)}

    def span(self, given: Parameters) -> Json:
        """What a thread was doing at a time; or with `before`, its last wait up to then."""
        thread, time_s = given.whole("thread", 0, _LARGEST), given.seconds("time")
        is_before = given.flag("before")
        given.check_all_taken()
        with (store := self._store()).code_lock, store.time_lock:
            history, waits = store.history, store.samples.waits
            time_ns = history.time_ns(time_s)
            if wait := (waits.before if is_before else waits.at)(thread, time_ns):
                times = {
                    n: history.seconds(int(wait[f"{n}_ns"][0])) for n in ("start", "end", "woken")
                }
                return {"span": {"thread": thread} | times | waits.described(wait)}
            if is_before or not (found := history.lanes.span_at(thread, time_ns)):
                return {"span": None}
            times = dict(zip(("start", "end"), map(history.seconds, found[1:]), strict=True))
            return {"span": {"thread": thread, "state": found[0].name.lower()} | times}

    def path(self, given: Parameters) -> Json:
        """The critical path of a stretch, as much of it as is in view."""
        times_s = [given.seconds(name) for name in ("start", "end", "left", "right")]
        threads, width = given.numbers("threads", _MOST_LISTED), given.whole("width", 1, _WIDEST)
        is_system = given.flag("system")
        given.check_all_taken()
        with (store := self._store()).code_lock, store.time_lock:
            history, has_workload = store.history, bool(store.reader.meta.workload)
            start_ns, end_ns, left_ns, right_ns = map(history.time_ns, times_s)
            everyone = history.roster.threads
            ours = [n for n, one in everyone.items() if one.process.in_workload or not has_workload]
            last = history.lanes.last_awake(threads or ours, start_ns, end_ns)
            if last is None and not threads:
                return {"path": []}
            is_of_all = is_system or not set(threads or ()) <= set(ours) or not has_workload
            last = (threads or [0])[0] if last is None else last
            path = store.samples.waits.path(last, start_ns, end_ns, is_of_all)
        path = path[np.flatnonzero((path.end_ns > left_ns) & (path.start_ns < right_ns))]
        # Of those that are narrower than a pixel, one for each thread and pixel is enough.
        pixel_ns = max(1, (right_ns - left_ns) // width)
        keys = np.column_stack((path.thread, path.start_ns // pixel_ns, path.end_ns // pixel_ns))
        path = path[np.sort(np.unique(keys, axis=0, return_index=True)[1])[:_MOST_STRETCHES]]
        columns = (path[name].tolist() for name in ("thread", "start_ns", "end_ns"))
        return {
            "path": [
                {"thread": thread, "start": history.seconds(first), "end": history.seconds(last)}
                for thread, first, last in zip(*columns, strict=True)
            ]
        }

    def slowest(self, given: Parameters) -> Json:
        given.check_all_taken()
        filters = self._session.options.filters
        with (store := self._store()).time_lock:
            found = store.history.slowest(
                lambda name: not filters.during or bool(matching(name, filters.during)),
                min(filters.slowest or _MOST_CALLS, _MOST_ROWS),
            )
        return {"phases": found}

    def threads(self, given: Parameters) -> Json:
        is_system, search = given.flag("system"), given.text("search", "").strip().casefold()
        offset, limit = given.whole("offset", 0, _LARGEST, 0), given.whole("limit", 0, 1000, 200)
        ids, end_s = given.numbers("ids", _MOST_LISTED), given.seconds_if_given("end")
        cgroups = self._session.options.filters.cgroups * given.flag("in_cgroups")
        given.check_all_taken()
        with (store := self._store()).time_lock:
            meta, roster = store.reader.meta, store.history.roster
            end_ns = None if end_s is None else store.history.time_ns(end_s)
            numbers, ran_ns = (column.tolist() for column in store.history.lanes.threads(end_ns))
            is_timed = meta.sees_switches or meta.is_ptrace
            rows = [
                {"id": number, "cpu_s": time_ns / 1e9 if is_timed else None}
                | roster.described(number)
                for number, time_ns in zip(numbers, ran_ns, strict=True)
            ]
        if ids is not None:
            wanted = set(ids)
            rows = [row for row in rows if row["id"] in wanted]
        elif cgroups:
            rows = [row for row in rows if matching_patterns(row["cgroup"] or "", cgroups)]
        elif meta.workload and not is_system:
            rows = [row for row in rows if row["workload"]]
        if search:
            keys = ("name", "process", "tid", "pid", "command", "cgroup", "cgroup_name")
            rows = [
                row
                for row in rows
                if any(search in str(row[k]).casefold() for k in keys if row[k] is not None)
            ]
        return {"total": len(rows), "threads": rows[offset : offset + limit]}

    def functions(self, given: Parameters) -> Json:
        sort, is_reversed = given.word("sort", (*_SORTS, *_NAMES, *_COLUMNS)), given.flag("reverse")
        search, labelled = given.search(), _labeller(given)
        limit = given.whole("limit", 0, _MOST_ROWS, 200)
        with self._selected(given) as (panels, found):
            rows: list[Fields] = [*panels.functions]
            self._session.judge_now_and_then(self._store())
        names = count_names(rows, panels.profile.event)[0]
        fields = list(map(count_field, names))
        rows = [row for row in rows if not search or search(row["function"], row["binary"])]
        if sort in _NAMES:
            rows.sort(key=lambda row: row[sort].casefold(), reverse=is_reversed)
        elif name := dict(zip(_COLUMNS, names, strict=False)).get(sort):
            values = [(row["metrics"].get(name, row["counts"].get(name)), row) for row in rows]
            values.sort(key=lambda one: (one[0] is None, (one[0] or 0) * (2 * is_reversed - 1)))
            rows = [row for _, row in values]
        else:
            rows.sort(
                key=lambda row: -(row[_SORTS.get(sort, "self_pct")] or 0), reverse=is_reversed
            )
        return found | {
            "count": len(rows),
            "columns": [field.column.title for field in fields],
            "rows": [
                labelled(row) | {"cells": [f.cell(row) for f in fields]} for row in rows[:limit]
            ],
        }

    def flame(self, given: Parameters) -> Json:
        is_inverted, search = given.flag("inverted"), given.search()
        zoom, width = given.key("zoom"), given.whole("width", 1, _WIDEST, 1500)
        with self._selected(given) as (panels, found):
            flames = panels.flames(is_inverted)
        return found | flames.boxes(zoom, search, width)

    def calls(self, given: Parameters) -> Json:
        function, labelled = _function(given), _labeller(given)
        with self._selected(given) as (panels, found):
            sides: dict[str, Sequence[Fields]] = {
                "callers": panels.callers(function),
                "callees": panels.callees(function),
            }
        return found | {
            side: [labelled({key: row[key] for key in _CALL}) for row in rows[:_MOST_CALLS]]
            for side, rows in sides.items()
        }

    def source(self, given: Parameters) -> Json:
        function, message = _function(given), None
        with self._selected(given) as (panels, found):
            if not (rows := panels.lines(function)):
                message = "This function has no samples in the selection."
            elif not any(row["file"] and row["line"] for row in rows):
                message = f"No lines: {panels.why_no_lines(function[1])}."
            built_ns = panels.built_ns(function[1])
        clock = self._store().reader.first_clock
        ran_ns = clock.realtime_ns if clock else None
        files = source_files(rows, self._session.options.sources, ran_ns, built_ns)
        return found | {"message": message, "files": files}

    @contextmanager
    def _selected(self, given: Parameters) -> Iterator[tuple[Panels, Json]]:
        """Takes the last of the parameters, and holds the lock."""
        start_s, end_s = given.seconds_if_given("start"), given.seconds_if_given("end")
        threads, cpus = (
            frozenset(given.numbers(n, _MOST_LISTED) or ()) for n in ("threads", "cpus")
        )
        is_system, weight = given.flag("system"), given.word("weight", WEIGHTS)
        given.check_all_taken()
        if start_s is not None and end_s is not None and end_s < start_s:
            raise UsageError("end must be after start.")
        with (store := self._store()).code_lock:
            if weight != "cpu" and (why := store.samples.why_not(weight)):
                raise UsageError(f"This capture has no {weight_title(weight, None).lower()}.", why)
            if cpus and store.samples.lacks_cpus:
                fix = "Press Esc to clear the selection, or use perf record --sample-cpu."
                raise UsageError("These samples do not say which CPU they are from.", fix)
            times_ns = [None if s is None else store.history.time_ns(s) for s in (start_s, end_s)]
            choice = Choice(times_ns[0], times_ns[1], threads, cpus, is_system, weight)
            panels = store.panels(choice)
            yield panels, self._version() | {"total": total(store, choice, panels.profile)}

    def _store(self) -> Store:
        """A request that comes before the header waits a little for it."""
        self._session.opened.wait(2)
        if not self._session.store:
            raise CaptureError("Nothing of the capture has come yet.")
        return self._session.store

    def _version(self) -> Json:
        return {"version": self._session.summary["version"]}


def _labeller(given: Parameters) -> Callable[[Fields], Json]:
    """Adds to a row its function's name, shortened to the letters that its column has room for."""
    letters = given.whole("letters", 8, _WIDEST, 60)
    return lambda row: {**row, "label": shorten(row["function"], letters)}


def _function(given: Parameters) -> Function:
    return given.text("function"), given.text("binary")
