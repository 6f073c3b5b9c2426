"""All that a timeline draws, and what it comes to at a given width. Times are given in seconds."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.episodes import Episode, Episodes
from gatorpy.analysis.timeline.phases import Occurrences
from gatorpy.arrays.table import Array, Table, joined
from gatorpy.model.rows import Json
from gatorpy.read.batches import Batch
from gatorpy.viewer.store.lanes import Lanes
from gatorpy.viewer.store.pixels import NONE
from gatorpy.viewer.store.roster import Roster
from gatorpy.viewer.store.samples import Choice
from gatorpy.viewer.store.spans import SpanRows
from gatorpy.viewer.store.tracks import Cluster, Graph, Graphs, clusters

_MARKS = ("mark", "pause", "suspend")
_SCALE_PIXELS, _MOST_MARKS = 1024, 20_000
_QUOTA_REACH_NS = 10**9  # a quota's total is read too seldom to be set against a brief view


class History:
    """The stored timeline. Its answers don't use the reader, which can go on reading meanwhile."""

    def __init__(self, driver: Driver) -> None:
        self._reader = reader = driver.reader
        self.origin_ns = self.start_ns = self.end_ns = 0
        self.clusters: list[Cluster] = []
        self.roster = Roster(reader.tasks)
        self.lanes = Lanes(driver, self.roster)
        self._tracks, self._episodes = Graphs(driver, self.lanes.offline_ns), driver.need(Episodes)
        self._listed: list[Graph] = []
        self._marks = SpanRows()
        self._occurrences = driver.need(Occurrences)
        self._phases: list[Table] = []  # those that have ended, each with its thread or NONE
        self._all_spans = [*self.lanes.all_spans, self._tracks.spans, self._marks]

    def __len__(self) -> int:
        return sum(map(len, self._all_spans)) + sum(map(len, self._phases))

    def add(self, batch: Batch) -> None:
        """Call it after the driver has had the batch."""
        reader, now_ns, episodes = self._reader, batch.block.end_ns, self._episodes.closed
        self.lanes.add(now_ns)
        self.lanes.add_losses([one for one in episodes if one.kind == "lost"])
        self._tracks.add(now_ns)
        self._marks.add(_mark_rows(episodes))
        self._marks.show_open(_mark_rows(self._episodes.open(now_ns) if now_ns else []))
        if len(found := self._occurrences.closed):
            threads = np.where(found.label < 0, NONE, self.roster.numbers(found.label.clip(min=0)))
            self._phases.append(Table(**found[["start_ns", "end_ns", "name"]], thread=threads))
        self.clusters, self._listed = clusters(reader.meta), self._tracks.listed()
        if counted := reader.counting.spans(now_ns or reader.known_end_ns or reader.end_ns):
            self.origin_ns = counted[0][0]
            self.start_ns = max(self.start_ns, self.origin_ns)
            self.end_ns = max(self.start_ns, counted[-1][1])
        for spans in self._all_spans if now_ns is None else ():
            spans.settle()

    def forget(self, before_ns: int) -> None:
        self.start_ns = before_ns
        self._phases = list(filter(len, (one[one.end_ns > before_ns] for one in self._phases)))
        for spans in self._all_spans:
            spans.forget(before_ns)

    def seconds(self, time_ns: int) -> float:
        return (time_ns - self.origin_ns) / 1e9

    def time_ns(self, seconds: float) -> int:
        return self.origin_ns + round(seconds * 1e9)

    def tracks(self) -> list[Json]:
        edges_ns = _edges(self.start_ns, max(self.end_ns, self.start_ns + 10**6), _SCALE_PIXELS)
        tables = self._tracks.pixels(self._listed, edges_ns)
        tops = (one["high" if "high" in one else "mean"] for one in tables)
        highest = [top[np.isfinite(top)].max(initial=0) for top in tops]
        return [
            {name: getattr(track, name) for name in ("id", "kind", "title", "unit", "cluster")}
            | {"max": float(high)}
            for track, high in zip(self._listed, highest, strict=True)
        ]

    def timeline(
        self,
        range_s: tuple[float, float],
        width: int,
        threads: Collection[int],
        tracks: Collection[str] | None,
        cpus: Collection[int] | None,
    ) -> Json:
        """The range has at least a nanosecond for each pixel."""
        edges_ns = _edges(self.time_ns(range_s[0]), self.time_ns(range_s[1]), width)
        shown_ns = np.diff(edges_ns.clip(self.start_ns, self.end_ns))
        every = (cpu for cluster in self.clusters for cpu in cluster.cpus)
        lanes = [self.lanes.cpu(n, edges_ns, shown_ns) for n in every if cpus is None or n in cpus]
        named = set(threads).union(*(lane["thread"].tolist() for lane in lanes)) - {NONE}
        chosen = [track for track in self._listed if tracks is None or track.id in tracks]
        around_ns = edges_ns[[0, -1]] + (-_QUOTA_REACH_NS, _QUOTA_REACH_NS)
        quotas = self.lanes.quota_shares(self._tracks.throttled_s(around_ns), around_ns)
        return {
            "cpus": lanes,
            "threads": [self.lanes.thread(n, edges_ns, quotas.get(n, 0)) for n in threads],
            "tracks": [
                {"id": track.id} | {name: _numbers(table[name]) for name in table}
                for track, table in zip(chosen, self._tracks.pixels(chosen, edges_ns), strict=True)
            ],
            "marks": [
                *(mark for kind in _MARKS for mark in self._marks_in(kind, edges_ns)),
                *self._calls_in(edges_ns),
            ],
            "names": {str(number): self.roster.described(number) for number in named},
        }

    def ran_ns(self, choice: Choice) -> int:
        """Returns the selection's CPU time by the scheduler's account, which misses no tick."""
        threads: Collection[int] | None = choice.threads or None
        if not (threads or choice.system) and self._reader.meta.workload:
            threads = [n for n, one in self.roster.threads.items() if one.process.in_workload]
        cpus = choice.cpus or [cpu for cluster in self.clusters for cpu in cluster.cpus]
        start_ns = max(choice.start_ns or 0, self.start_ns)
        return self.lanes.ran_ns(cpus, threads, start_ns, choice.end_ns or self.end_ns)

    def slice_at(self, cpu: int, time_s: float) -> Json | None:
        time_ns = self.time_ns(time_s)
        is_there = any(cpu in cluster.cpus for cluster in self.clusters)
        if not (is_there and self.start_ns <= time_ns < self.end_ns):
            return None
        start_ns, end_ns, whose = self.lanes.slice_at(cpu, time_ns, self.start_ns, self.end_ns)
        return {
            "start": self.seconds(start_ns),
            "end": self.seconds(end_ns),
            "thread": NONE if isinstance(whose, str) else whose,
            "name": whose if isinstance(whose, str) else self.roster.described(whose)["name"],
        }

    @property
    def has_phases(self) -> bool:
        return bool(self._phases)

    def slowest(self, is_wanted: Callable[[str], bool], count: int) -> list[Json]:
        if not self._phases:
            return []
        names, phases = self._occurrences.names, joined(self._phases)
        phases = phases[np.array(list(map(is_wanted, names)), bool)[phases.name]]
        phases = phases[np.argsort(phases.start_ns - phases.end_ns, kind="stable")[:count]]
        return [
            {"name": names[name], "start": self.seconds(start_ns), "end": self.seconds(end_ns)}
            | {"kind": "mark" if thread == NONE else "call", "thread": thread}
            for start_ns, end_ns, name, thread in zip(
                *(phases[n].tolist() for n in phases), strict=True
            )
        ]

    def _calls_in(self, edges_ns: Array) -> list[Json]:
        parts = [
            one[(one.thread != NONE) & (one.end_ns > edges_ns[0]) & (one.start_ns < edges_ns[-1])]
            for one in self._phases
        ]
        if not any(map(len, parts)):
            return []
        calls = joined(parts)
        calls = calls[np.argsort(calls.start_ns, kind="stable")]
        names = np.array(self._occurrences.names, object)[calls.name]
        return self._merged("call", calls.replace(name=names), edges_ns)

    def _marks_in(self, kind: str, edges_ns: Array) -> list[Json]:
        runs = list(self._marks.runs(_MARKS.index(kind), int(edges_ns[0]), int(edges_ns[-1])))
        if not runs:
            return []
        starts_ns, ends_ns, names = (
            np.concatenate([getattr(run, name) for run in runs])
            for name in ("start_ns", "end_ns", "value")
        )
        marks = Table(start_ns=starts_ns, end_ns=ends_ns, name=names, thread=0 * ends_ns + NONE)
        return self._merged(kind, marks, edges_ns)

    def _merged(self, kind: str, marks: Table, edges_ns: Array) -> list[Json]:
        """Those narrower than a pixel that begin in the same one are merged."""
        is_wide = marks.end_ns - marks.start_ns >= edges_ns[1] - edges_ns[0]
        pixels = np.searchsorted(edges_ns, marks.start_ns, side="right")
        firsts = np.flatnonzero((np.diff(pixels, prepend=-1) != 0) | is_wide | np.roll(is_wide, 1))
        counts, ends_ns = (
            np.diff(firsts, append=len(marks)),
            np.maximum.reduceat(marks.end_ns, firsts),
        )
        return [
            {
                "kind": kind,
                "name": marks.name[first] if count == 1 else f"{count:,} {kind}s",
                "start": self.seconds(int(marks.start_ns[first])),
                "end": self.seconds(end_ns),
            }
            | ({"thread": int(marks.thread[first])} if kind == "call" and count == 1 else {})
            for first, count, end_ns in zip(
                firsts.tolist(), counts.tolist(), ends_ns.tolist(), strict=True
            )
        ][:_MOST_MARKS]


def _edges(start_ns: int, end_ns: int, width: int) -> Array:
    whole, rest = divmod(max(end_ns - start_ns, width), width)
    return np.asarray(
        start_ns + np.arange(width + 1) * whole + np.arange(width + 1) * rest // width
    )


def _mark_rows(episodes: list[Episode]) -> list[Table]:
    if not (marks := [one for one in episodes if one.kind in _MARKS]):
        return []
    columns = [(_MARKS.index(m.kind), m.start_ns, max(m.end_ns, m.start_ns + 1)) for m in marks]
    rows, starts_ns, ends_ns = np.array(columns, np.int64).T
    names = np.array([mark.name for mark in marks], object)
    return [Table(row=rows, start_ns=starts_ns, end_ns=ends_ns, value=names)]


def _numbers(values: Array) -> list[float | None]:
    """Whole where they are large, and otherwise short, which makes them much quicker to write."""
    is_known = np.isfinite(values)
    values = np.where(is_known, values, 0)
    largest = abs(values).max()
    short = np.rint(values).astype(np.int64) if 1e5 <= largest < 1e18 else values.round(4)
    shown: Array = short.astype(object)
    shown[~is_known] = None
    return list(shown.tolist())
