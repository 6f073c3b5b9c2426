"""Follows a stream, and gives the frames with which another can begin or go on at some moment."""

from __future__ import annotations

import heapq
import itertools
import struct
from collections.abc import Container

from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import Record
from gatorpy.formats.kernel.sideband import HEADER, SideBand
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.frozen import frozen
from gatorpy.record.checkpoint import descriptions
from gatorpy.record.checkpoint.descriptions import Descriptions, Entry
from gatorpy.record.checkpoint.tasks import Census, LivingTasks

CHANGES = frozenset((Kind.PROCESS, Kind.CGROUP, Kind.COUNTING, Kind.HOTPLUG, Kind.MARK))
OF_THE_WHOLE_RUN = (Kind.TOTALS, Kind.PACE, Kind.SNAPSHOT_END)
NOT_KNOWN_OF_A_PART: Body = {"lost": 0, "recorder_cpu_s": None, "faults": None}  # in a trailer
_ID = struct.Struct("=Q")
FOREVER = 2**63
_SAMPLE, _LOST = int(Record.SAMPLE), int(Record.LOST)


def records_between(
    data: bytes,
    start_ns: int,
    end_ns: int,
    ids_with_ip: Container[int],
    with_later_loss: bool = False,
    only: Container[int] | None = None,
) -> bytes:
    """The records from `start_ns` to just before `end_ns`, or `only` the samples with those ids."""
    words, kept, at = memoryview(data).cast("Q"), [], 0
    while at < len(words):
        kind, _, size = HEADER.unpack_from(data, 8 * at)
        end = at + size // 8
        if not at < end <= len(words):
            break
        time_at = at + 3 + (words[at + 1] in ids_with_ip) if kind == _SAMPLE else end - 2
        until_ns = FOREVER if with_later_loss and kind == _LOST else end_ns
        if start_ns <= words[time_at] < until_ns and (
            only is None or (kind == _SAMPLE and words[at + 1] in only)
        ):
            kept.append(words[at:end])
        at = end
    return b"".join(kept)


@frozen
class Bookmark:
    """What a reader knew when it left off."""

    time_ns: int
    census: Census


class Readings:
    """The last of each CPU's counters."""

    def __init__(self) -> None:
        self._last: dict[int, Body] = {}

    def add(self, body: Body) -> None:
        self._last[body["cpu"]] = body

    def since(self, time_ns: int, state: str) -> list[Entry]:
        """Returns the readings from that time on, marked as the start or the end of a series."""
        fresh = [body for body in self._last.values() if body["time_ns"] >= time_ns]
        return [(Kind.READING, one | {"state": state}) for one in fresh if one["state"] != "off"]


class Checkpoint:
    """Frames are not in order of time, so changes wait until `advance` passes them."""

    def __init__(self) -> None:
        self.descriptions = Descriptions()
        self.time_ns = 0
        self.is_counting = False
        self._tasks = LivingTasks()
        self._snapshot: list[Body] | None = []  # None once it is taken in
        self._waiting: list[tuple[int, int, SideBand | Entry]] = []
        self._order = itertools.count()
        self._hotplug: dict[int, Body] = {}
        self._mark: Body | None = None
        self.readings = Readings()

    def add(self, kind: Kind, body: Body, data: bytes = b"") -> None:
        """`data` is the body's, before it was compressed."""
        if kind in descriptions.KINDS:
            self.descriptions.add(kind, body)
        elif kind is Kind.DATA and body["ring"] == "sideband":
            for record in sideband.decode_all(data):
                heapq.heappush(self._waiting, (record.time_ns, next(self._order), record))
        elif kind is Kind.PROCESS and "since_ns" not in body and self._snapshot is not None:
            self._snapshot.append(body)
        elif kind in CHANGES:
            heapq.heappush(self._waiting, (body["time_ns"], next(self._order), (kind, body)))
        elif kind is Kind.READING:
            self.readings.add(body)

    def advance(self, time_ns: int) -> None:
        """Applies the changes before a time that a flush has reached."""
        if self._snapshot is not None:
            early = [change for *_, change in self._waiting if not isinstance(change, tuple)]
            workload = next(self.descriptions.bodies(Kind.WORKLOAD), None)
            self._tasks.begin(workload, self._snapshot, early)
            self._snapshot = None
        while self._waiting and self._waiting[0][0] < time_ns:
            change = heapq.heappop(self._waiting)[2]
            if isinstance(change, tuple):
                self._apply(*change)
            else:
                self._tasks.apply(change)
        self.time_ns = max(self.time_ns, time_ns)
        self.descriptions.forget_code(self._tasks, time_ns)
        self.descriptions.forget_files(self._tasks.mapped_files(), time_ns)

    def bookmark(self) -> Bookmark:
        return Bookmark(self.time_ns, self._tasks.census())

    def frames(self, since: Bookmark | None = None) -> list[Entry]:
        """The state at `time_ns`, and the changes after it that have come as frames."""
        now = {"time_ns": self.time_ns}
        since_ns = since.time_ns if since else None
        found = self._turnover(since) if since else []
        found += [(Kind.PROCESS, body) for body in self._tasks.frames(self.time_ns - 1, since_ns)]
        if not since:
            found.append((Kind.SNAPSHOT_END, now))
        for body in self._hotplug.values():
            if body["time_ns"] >= since.time_ns if since else not body["online"]:
                found.append((Kind.HOTPLUG, body | now))
        if self._mark and self._mark["time_ns"] >= (since_ns or 0):
            found.append((Kind.MARK, self._mark | now))
        if self.is_counting:
            found.append((Kind.COUNTING, now | {"on": True}))
        return found + [change for *_, change in sorted(self._waiting) if isinstance(change, tuple)]

    def _turnover(self, since: Bookmark) -> list[Entry]:
        event_id = _ID.pack(self.descriptions.sideband_id() or 0)
        records = self._tasks.turnover(since.census, since.time_ns)
        data = b"".join(record[: -_ID.size] + event_id for record in records)
        body = {"cpu": None, "ring": "sideband", "codec": "none", "data": data}
        return [(Kind.DATA, body)] if data else []

    def _apply(self, kind: Kind, body: Body) -> None:
        if kind is Kind.PROCESS:
            self._tasks.refresh(body)
        elif kind is Kind.CGROUP:
            self._tasks.move(body["pid"], body["path"], body["time_ns"])
        elif kind is Kind.COUNTING:
            self.is_counting = body["on"]
        elif kind is Kind.HOTPLUG:
            self._hotplug[body["cpu"]] = body
        elif not self._mark or self._mark["time_ns"] <= body["time_ns"]:
            self._mark = body
