"""Divides a recording's frames among whole captures, with no gap and no overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.record.checkpoint import descriptions
from gatorpy.record.checkpoint.descriptions import Entry
from gatorpy.record.checkpoint.state import (
    CHANGES,
    FOREVER,
    NOT_KNOWN_OF_A_PART,
    OF_THE_WHOLE_RUN,
    Checkpoint,
    records_between,
)
from gatorpy.record.options import Cut

_MOST_HELD_BYTES = 32 << 20
_OF_ONE_MOMENT = (Kind.USAGE, Kind.CLOCK, Kind.NOTICE)  # among the descriptions


class Splitter:
    """Frames are not in order of time, so those after a cut are held until a flush passes it."""

    def __init__(self, give: Callable[[Kind, Body], None]) -> None:
        """Each capture that it gives begins with a header, and ends with a trailer."""
        self._give, self._checkpoint = give, Checkpoint()
        self._number = 1
        self._cut: Cut | None = None
        self._readings: dict[str, list[Entry]] = {}  # of the counters and the sensors, at the cut
        self._held: list[tuple[Kind, Body, bytes]] = []
        self._held_bytes = 0

    def cut(self, cut: Cut) -> None:
        if not self._cut:
            since = self._checkpoint.readings.since
            self._cut, self._readings = cut, {s: since(cut.start_ns, s) for s in ("on", "off")}
            measures = self._checkpoint.descriptions.bodies(Kind.MEASURES)
            self._readings["measures"] = [(Kind.MEASURES, body) for body in measures]

    def add(self, kind: Kind, body: Body, data: bytes) -> None:
        if self._cut and kind is not Kind.TRAILER:
            self._held.append((kind, body, data))
            self._held_bytes += len(data)
            is_settled = kind is Kind.FLUSH and body["time_ns"] >= self._cut.end_ns
            if is_settled or self._held_bytes > _MOST_HELD_BYTES:
                self._turn(self._cut, is_settled)
            return
        if self._cut:
            self._turn(self._cut, is_settled=True)
        if kind is Kind.FLUSH:
            self._checkpoint.advance(body["time_ns"])
        else:
            self._checkpoint.add(kind, body, data)
        if kind is Kind.HEADER:
            body = body | {"rotation": self._number}
        elif kind is Kind.TRAILER and self._number > 1:
            body = body | NOT_KNOWN_OF_A_PART
        if self._number == 1 or kind not in OF_THE_WHOLE_RUN:
            self._give(kind, body)

    def _turn(self, cut: Cut, is_settled: bool) -> None:
        checkpoint = self._checkpoint
        for kind, body, data in self._held:
            if kind not in _OF_ONE_MOMENT or body["time_ns"] < cut.start_ns:
                checkpoint.add(kind, body, data)
        checkpoint.advance(cut.start_ns)
        for entry in self._ending(cut, is_settled):
            self._give(*entry)
        self._number += 1
        for entry in self._beginning(cut):
            self._give(*entry)
        for kind, body, data in self._held:
            if kind in _OF_ONE_MOMENT and body["time_ns"] >= cut.start_ns:
                checkpoint.add(kind, body, data)
        self._cut, self._held, self._held_bytes = None, [], 0

    def _ending(self, cut: Cut, is_settled: bool) -> Iterator[Entry]:
        """The counters were read after the cut's start, so the switches go on up to its end."""
        described = self._checkpoint.descriptions
        events = (body for body in described.bodies(Kind.EVENT) if body["role"] == Role.SWITCH)
        switches, with_ip = {n for body in events for n in body["ids"]}, described.ids_with_ip()
        for kind, body, data in self._held:
            if kind is Kind.DATA:
                kept = records_between(data, 0, cut.start_ns, with_ip, with_later_loss=True)
                kept += records_between(data, cut.start_ns, cut.end_ns, with_ip, only=switches)
                yield from _with_records(body, kept)
            elif kind in (Kind.TOTALS, Kind.PACE):
                continue
            elif _is_timeless(kind, body) or body.get("time_ns", 0) < cut.start_ns:
                yield kind, body
        end = {"time_ns": cut.start_ns}
        if not is_settled:
            text = "the last records came too late for this capture, so some may be missing."
            yield Kind.NOTICE, end | {"code": "loss_uncounted", "text": text}
        yield from self._readings["off"]
        yield from [(Kind.COUNTING, end | {"on": False})] * self._checkpoint.is_counting
        yield Kind.FLUSH, {"time_ns": cut.end_ns}
        ending = {"time_ns": cut.end_ns, "reason": "rotation", "exit_code": None, "signal": None}
        yield Kind.TRAILER, ending | NOT_KNOWN_OF_A_PART

    def _beginning(self, cut: Cut) -> Iterator[Entry]:
        described = self._checkpoint.descriptions
        (_, header), *rest = described.after(0)
        yield Kind.HEADER, header | {"rotation": self._number}
        yield from (descriptions.without_start(one) for one in rest if one[0] is not Kind.MEASURES)
        yield from self._readings["measures"]
        yield from self._checkpoint.frames() + self._readings["on"]
        for body in described.bodies(Kind.CPU):
            if khz := cut.khz.get(body["cpu"]):
                yield Kind.CPU, body | {"time_ns": cut.end_ns, "khz": khz}
        for kind, body, data in self._held:
            if kind is Kind.DATA:
                kept = records_between(data, cut.start_ns, FOREVER, described.ids_with_ip())
                yield from _with_records(body, kept)
            elif kind in CHANGES or kind in OF_THE_WHOLE_RUN:
                continue
            elif kind in (Kind.MEASURES, Kind.PYTHON_STACKS) or (
                not _is_timeless(kind, body) and body.get("time_ns", 0) >= cut.start_ns
            ):
                yield kind, body


def _is_timeless(kind: Kind, body: Body) -> bool:
    is_snapshot = kind is Kind.SNAPSHOT_END or (kind is Kind.PROCESS and "since_ns" not in body)
    is_description = kind in descriptions.KINDS and kind not in _OF_ONE_MOMENT
    return is_snapshot or is_description or kind is Kind.PYTHON_STACKS


def _with_records(body: Body, records: bytes) -> Iterator[Entry]:
    if records:
        yield Kind.DATA, body | {"data": compression.compressor(body["codec"])(records)}
