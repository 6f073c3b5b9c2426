"""The filters, applied: which times, threads, CPUs and samples are looked at."""

from __future__ import annotations

import posixpath
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np

from gatorpy.arrays.table import Array, Schema, groups, ranked
from gatorpy.model.cgroups import matching_patterns
from gatorpy.read.events import Counting, Mark, MissedSpan, SideEvent
from gatorpy.read.filters import Filters
from gatorpy.read.metadata import Metadata
from gatorpy.read.spaces import FIRST_BINARY, GUEST, KERNEL, PYTHON, UNMAPPED
from gatorpy.read.stacks.names import Names
from gatorpy.read.stacks.stacks import Stacks
from gatorpy.read.tables import Samples, Switches, Timed, Wakeups
from gatorpy.read.tasks import Tasks
from gatorpy.read.windows import Windows
from gatorpy.text.cpu_list import name_cpus
from gatorpy.text.words import decode_name

_COMM_BYTES = 15  # all that the kernel keeps of a thread's name
_NAMES_OFFERED = 8
_LATEST_NS = 2**61


class Selection:
    def __init__(self, meta: Metadata, tasks: Tasks, stacks: Stacks, names: Names) -> None:
        self.filters = Filters()
        self.counting = Windows()
        self.windows = Windows()  # the part of those that is looked at
        self._meta, self._tasks, self._stacks, self._names = meta, tasks, stacks, names
        # A time, and the steps in the number of ranges and of phases that are open:
        self._edges: deque[tuple[int, int, int]] = deque()
        self._open_ranges = self._open_phases = 0
        self._has_phases = self._joined_late = False
        self.own_windows: dict[int, Windows] = {}  # by tid, where the phases are threads' calls
        self._met: set[tuple[str, object]] = set()  # each flag and value that has matched
        self._offered: dict[str, dict[str, None]] = {"--during": {}, "--binary": {}}

    def use_phases(self, phases: Iterable[tuple[int, int, int]]) -> None:
        """Takes the start, end and tid of each phase that is looked at, in order, from an earlier
        reading. A mark's tid is negative."""
        self._has_phases, edges, ends_ns = True, [], dict[int, int]()
        for start_ns, end_ns, tid in phases:
            if (start_ns := max(start_ns, ends_ns.get(tid, 0))) < end_ns:
                edges += [(start_ns, 0, 1), (end_ns, 0, -1)]
                own, ends_ns[tid] = self.own_windows.setdefault(tid, Windows()), end_ns
                own.switch(True, start_ns)
                own.switch(False, end_ns)
        self._edges = deque(sorted(edges))
        if min(self.own_windows, default=0) < 0:
            self.own_windows = {}

    def by_owner(self, labels: Array) -> Iterator[tuple[Windows, Array]]:
        """Yields the windows of each thread that has its own, with the places of its labels."""
        for tid, places in groups(self._tids(labels)) if len(self.own_windows) > 1 else ():
            if tid in self.own_windows:
                yield self.own_windows[tid], places

    def follow(self, events: list[SideEvent], until_ns: int | None) -> None:
        """Brings the windows up to the end of a batch, which is None for the last."""
        for event in events:
            self._joined_late |= isinstance(event, MissedSpan) and event.cause == "late"
            if not isinstance(event, Counting | Mark):
                continue
            self._pass_edges(event.time_ns)
            if isinstance(event, Mark):
                if not self._has_phases:
                    self._open_phases = self.is_phase(event.name)
            else:
                if event.on and not len(self.counting):
                    self._place_ranges(event.time_ns)
                self.counting.switch(event.on, event.time_ns)
            self._update_windows(event.time_ns)
        self._pass_edges(_LATEST_NS if until_ns is None else until_ns)

    def times(self, times_ns: Array) -> Array:
        return self.windows.hold(times_ns) if self.filters.by_time else _all(times_ns)

    def has_cpu(self, cpu: int) -> bool:
        return not self.filters.cpus or cpu in self.filters.cpus

    def cpus(self, cpus: Array) -> Array:
        return np.isin(cpus, list(self.filters.cpus)) if self.filters.cpus else _all(cpus)

    def labels(self, labels: Array) -> Array:
        if not self.filters.by_task:
            return _all(labels)
        distinct, repeats = np.unique(labels, return_inverse=True)
        found = list(map(self._is_task, distinct.tolist()))
        return np.array(found, bool)[repeats]

    def subject(self, labels: Array) -> Array:
        """Whose a report is about, short of --system: the tasks named, or those whose calls are
        looked at, or else the workload's."""
        if self.own_windows and not self.filters.by_task:
            return np.isin(self._tids(labels), list(self.own_windows))
        return self.labels(labels) if self.filters.by_task else self._tasks.in_workload(labels)

    def code(self, stacks: Array) -> Array:
        """A sample belongs to the code that it was taken in, and not to its callers'."""
        filters = self.filters
        if not filters.by_code or not len(stacks):
            return _all(stacks)
        leaves, repeats = np.unique(self._stacks.leaves_of(stacks), return_inverse=True)
        binaries = self._stacks.places_of(leaves).binary
        wanted = np.isin(binaries, (KERNEL, UNMAPPED, GUEST, PYTHON)) | (binaries >= FIRST_BINARY)
        if filters.mode:
            wanted &= (binaries == KERNEL) == (filters.mode == "kernel")
        if filters.binaries:
            titles = [
                self._names.functions[n][1] for n in self._names.functions_of(leaves).tolist()
            ]
            verdicts = {title: self._is_binary(title) for title in sorted(set(titles))}
            wanted &= np.array([verdicts[title] for title in titles], bool)
        return np.asarray(wanted[repeats])

    def samples(self, table: Schema) -> Array:
        """Which rows pass. `table` has time_ns, cpu, label and stack."""
        in_place = self.times(table["time_ns"]) & self.cpus(table["cpu"])
        for windows, places in self.by_owner(table["label"]):
            in_place[places] &= windows.hold(table["time_ns"][places])
        return np.asarray(in_place & self.labels(table["label"]) & self.code(table["stack"]))

    def rows(self, table: Timed) -> Timed:
        """The rows that pass, of any of a batch's tables. A switch passes for either thread."""
        if not self.filters:
            return table
        if isinstance(table, Samples):
            return table[self.samples(table)]
        kept = self.times(table.time_ns) & self.cpus(table.cpu)
        if isinstance(table, Switches):
            kept &= self.labels(table.prev_label) | self.labels(table.next_label)
        elif isinstance(table, Wakeups):
            kept &= self.labels(self._tasks.labels_of(table.tid, table.row))
        return table[kept]

    def warnings(self, end_ns: int) -> list[str]:
        """Warns of each value that matches nothing, since it is likely to be mistyped."""
        filters, found = self.filters, []
        if filters.by_task:
            self.labels(np.arange(len(self._tasks.labels)))
        for flag, lack, values in (
            ("--during", "is no mark", filters.during),
            ("--pid", "is no process", sorted(filters.pids)),
            ("--tid", "is no thread", sorted(filters.tids)),
            ("--comm", "is no thread named", filters.comms),
            ("--cgroup", "is no cgroup", filters.cgroups),
            ("--binary", "are no samples in", filters.binaries),
        ):
            if missing := [str(value) for value in values if (flag, value) not in self._met]:
                found.append(f"{flag}: there {lack} {', '.join(missing)}.{self._hint(flag)}")
        recorded = set(filter(self._meta.is_recorded, self._meta.cpus))
        if absent := filters.cpus - recorded:
            found.append(f"-C: {name_cpus(absent)} was not recorded, only {name_cpus(recorded)}.")
        length_s = max(0, end_ns - (self.counting.start_ns or end_ns)) / 1e9
        if filters.time_s and self._joined_late:
            found.append("--time counts from when this reader joined, not the recording's start.")
        elif filters.time_s and all(start_s >= length_s for start_s, _ in filters.time_s):
            found.append(
                f"--time counts from the capture's start, and it ends at {length_s:.3f} s."
            )
        return found

    def _hint(self, flag: str) -> str:
        if offered := list(self._offered.get(flag, ())):
            more = " and more" if len(offered) > _NAMES_OFFERED else ""
            return f" It has {', '.join(offered[:_NAMES_OFFERED])}{more}."
        if flag == "--during":
            return " Record with --marks or --time-calls."
        by = "cgroup" if flag == "--cgroup" else "thread"
        return f" See report --by {by} --system." if flag != "--binary" else ""

    def _place_ranges(self, start_ns: int) -> None:
        edges = list(self._edges)
        for first_s, last_s in self.filters.time_s:
            edges.append((min(start_ns + round(first_s * 1e9), _LATEST_NS), 1, 0))
            if last_s is not None:
                edges.append((min(start_ns + round(last_s * 1e9), _LATEST_NS), -1, 0))
        self._edges = deque(sorted(edges))

    def _pass_edges(self, until_ns: int) -> None:
        while self._edges and self._edges[0][0] <= until_ns:
            time_ns, ranges, phases = self._edges.popleft()
            self._open_ranges += ranges
            self._open_phases += phases
            self._update_windows(time_ns)

    def _update_windows(self, time_ns: int) -> None:
        in_range = self._open_ranges > 0 or not self.filters.time_s
        in_phase = self._open_phases > 0 or not self.filters.during
        self.windows.switch(self.counting.is_on and in_range and in_phase, time_ns)

    def _tids(self, labels: Array) -> Array:
        distinct, repeats = ranked(labels)
        tids = [
            self._tasks.labels[label][0].tid if label >= 0 else 0 for label in distinct.tolist()
        ]
        return np.array(tids, np.int64)[repeats]

    def is_phase(self, name: str | None) -> bool:
        if name is None:
            return False
        self._offer("--during", name)
        return self._note("--during", matching(name, self.filters.during))

    def _is_task(self, label: int) -> bool:
        filters, (thread, name) = self.filters, self._tasks.labels[label]
        cgroup = self._tasks.cgroups[label]
        groups = matching_patterns(cgroup, filters.cgroups) if cgroup else []
        named = [*matching(name, filters.comms), *(c for c in filters.comms if _is_cut(name, c))]
        verdicts = (
            not filters.pids or self._note("--pid", filters.pids & {thread.process.pid}),
            not filters.tids or self._note("--tid", filters.tids & {thread.tid}),
            not filters.comms or self._note("--comm", named),
            not filters.cgroups or self._note("--cgroup", groups),
        )
        return all(verdicts)

    def _is_binary(self, title: str) -> bool:
        name = posixpath.basename(title)
        self._offer("--binary", name)
        spellings = (title, name, name.partition(".so")[0], name.strip("[]"))
        typed = self.filters.binaries
        matches = [match for one in spellings for match in matching(one, typed)]
        matches += [one for one in typed if title.endswith(posixpath.normpath(f"/{one}"))]
        return self._note("--binary", matches)

    def _note(self, flag: str, matches: Iterable[object]) -> bool:
        met = {(flag, value) for value in matches}
        self._met |= met
        return bool(met)

    def _offer(self, flag: str, name: str) -> None:
        if len(self._offered[flag]) <= _NAMES_OFFERED:
            self._offered[flag][name] = None


def _all(values: Array) -> Array:
    return np.ones(len(values), bool)


def matching(name: str, typed: tuple[str, ...]) -> list[str]:
    """A name that has commas arrives as a list of its parts."""
    found = [one for one in typed if _is_like(name, one)]
    parts = [part.strip() for part in name.split(",") if part.strip()]
    for first in range(len(typed) - len(parts) + 1 if "," in name else 0):
        if all(map(_is_like, parts, run := typed[first : first + len(parts)])):
            found += run
    return found


def _is_like(name: str, typed: str) -> bool:
    """Brackets are common in names, so only * and ? are special."""
    return fnmatchcase(name.casefold(), typed.casefold().replace("[", "[[]"))


def _is_cut(name: str, typed: str) -> bool:
    return name.casefold() == decode_name(typed.encode(errors="replace")[:_COMM_BYTES]).casefold()
