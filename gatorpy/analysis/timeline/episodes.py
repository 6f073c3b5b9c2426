"""Phases, lost records, offline time, pauses and suspends, each as a named span."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.coverage import CoverageGaps, Edge
from gatorpy.analysis.timeline.spans import Levels, inside
from gatorpy.read.batches import Batch
from gatorpy.read.events import Hotplug, Mark, Pause, SideEvent, Suspend
from gatorpy.text.words import count_of


class Episode(NamedTuple):
    kind: str  # mark, lost, offline, pause or suspend
    name: str
    start_ns: int
    end_ns: int  # the same for a suspend, in which the capture's clock stands still
    cpu: int | None = None
    amount: int | None = None  # records lost, or nanoseconds suspended


class Episodes:
    def __init__(self, driver: Driver) -> None:
        self.closed: list[Episode] = []  # by the latest batch, in the times and CPUs asked for
        self._reader, self._gaps = driver.reader, driver.need(CoverageGaps)
        self._open: dict[int | None, Episode] = {}  # the phase, and each offline CPU
        # By CPU:
        self._losing: dict[int, tuple[int, int]] = {}  # since when, and in how many ways
        self._lost: dict[int, list[tuple[int, int]]] = defaultdict(list)  # time_ns and count

    def open(self, until_ns: int) -> list[Episode]:
        return [one._replace(end_ns=until_ns) for one in self._open.values()]

    def add(self, batch: Batch) -> None:
        reader = self._reader
        columns = (batch.lost[name].tolist() for name in ("cpu", "time_ns", "count"))
        for cpu, time_ns, count in zip(*columns, strict=True):
            self._lost[cpu].append((time_ns, count))
        found = [one for edge in self._gaps.losses for one in self._lose(edge)]
        found += [one for event in batch.events for one in self._follow(event)]
        if batch.is_last:
            found += self.open(reader.end_ns)
            found += [self._loss(cpu, at, reader.end_ns) for cpu, (at, _) in self._losing.items()]
        found = [one for one in found if one.cpu is None or reader.selection.has_cpu(one.cpu)]
        times_ns = np.array([(one.start_ns, one.end_ns) for one in found], np.int64).reshape(-1, 2)
        is_instant = np.array([one.kind == "suspend" for one in found], bool)
        starts_ns, ends_ns = times_ns[:, 0], times_ns[:, 1] + is_instant
        spans = Levels(start_ns=starts_ns, end_ns=ends_ns, value=np.arange(len(found)))
        pieces = inside(spans, reader.windows)
        pieces.end_ns[is_instant[pieces.value]] -= 1
        self.closed = [
            found[place]._replace(start_ns=start_ns, end_ns=end_ns)
            for start_ns, end_ns, place in zip(*(pieces[n].tolist() for n in pieces), strict=True)
        ]

    def _lose(self, edge: Edge) -> list[Episode]:
        since_ns, ways = self._losing.pop(edge.cpu, (edge.time_ns, 0))
        if ways := ways + (-1 if edge.ends else 1):
            self._losing[edge.cpu] = since_ns, ways
        return [] if ways else [self._loss(edge.cpu, since_ns, edge.time_ns)]

    def _loss(self, cpu: int, start_ns: int, end_ns: int) -> Episode:
        reported = self._lost[cpu]
        due = bisect_right(reported, end_ns, key=lambda loss: loss[0])
        count = sum(count for _, count in reported[:due])
        del reported[:due]
        name = f"lost {count_of(count, 'record') if count else 'records'}"
        return Episode("lost", name, min(start_ns, end_ns - 1), end_ns, cpu, count or None)

    def _follow(self, event: SideEvent) -> list[Episode]:
        now_ns, ended = event.time_ns, None
        match event:
            case Mark():
                ended = self._open.pop(None, None)
                if event.name is not None:
                    self._open[None] = Episode("mark", event.name, now_ns, now_ns)
            case Hotplug(cpu=cpu, online=True):
                ended = self._open.pop(cpu, None)
            case Hotplug(cpu=cpu):
                self._open.setdefault(cpu, Episode("offline", "offline", now_ns, now_ns, cpu))
            case Pause():
                name = f"the recorder held thread {event.tid}"
                return [Episode("pause", name, now_ns, now_ns + event.duration_ns)]
            case Suspend():
                name = f"suspended for {event.duration_ns / 1e9:.1f} s"
                return [Episode("suspend", name, now_ns, now_ns, None, event.duration_ns)]
        return [ended._replace(end_ns=now_ns)] if ended else []
