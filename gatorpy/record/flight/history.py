"""The newest frames of a stream, in stretches that each begin at a `Cut`.

A checkpoint follows behind them. It takes in each stretch as that is evicted, and so always knows
the processes, files and events as they were at the start of the oldest.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, islice

from gatorpy.formats.stream import compression
from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.record.checkpoint import descriptions
from gatorpy.record.checkpoint.descriptions import Entry
from gatorpy.record.checkpoint.state import Checkpoint, Readings
from gatorpy.record.flight.excerpt import Closing, Excerpt, Opening
from gatorpy.record.options import Cut

_FRAME_BYTES, _ITEM_BYTES = 512, 128  # what a frame, and each item of its lists, is reckoned at
_LEAST_STRETCHES = 16  # in a full history, so that letting one go loses little


@dataclass(eq=False)
class _Stretch:
    start_ns: int
    start: list[Entry]  # the counters and frequencies then
    entries: list[Entry] = field(default_factory=list)
    size_bytes: int = 0


class FrameHistory:
    def __init__(self, span_ns: int, most_bytes: int, give: Callable[[Excerpt], None]) -> None:
        self.size_bytes = 0
        self._span_ns, self._most_bytes, self._give = span_ns, most_bytes, give
        self._stretches = deque([_Stretch(0, [])])
        self._checkpoint = Checkpoint()
        self._ahead = 0  # kept frames whose changes the checkpoint has had already
        self._ahead_ns = 0  # the last flush that it has had
        self._readings = Readings()
        self._began_ns = 0
        self._off_ns: int | None = 0  # when counting stopped, unless it is on
        self._due: deque[Closing] = deque()

    @property
    def is_counting(self) -> bool:
        return self._off_ns is None

    @property
    def wants_cut(self) -> bool:
        return self._stretches[-1].size_bytes > self._most_bytes // _LEAST_STRETCHES

    def add(self, kind: Kind, body: Body) -> None:
        if kind is Kind.TRAILER:
            while self._due:
                self._excerpt(self._due.popleft())
            return self._excerpt(None, body)
        if kind is Kind.COUNTING:
            self._began_ns = self._began_ns or body["time_ns"]
            self._off_ns = None if body["on"] else body["time_ns"]
        elif kind is Kind.READING:
            self._readings.add(body)
        size = _cost(kind, body)
        self._stretches[-1].entries.append((kind, body))
        self._stretches[-1].size_bytes += size
        self.size_bytes += size
        while self._due and kind is Kind.FLUSH and body["time_ns"] >= self._due[0].end_ns:
            self._excerpt(self._due.popleft())
        # What is due is not evicted, so it can't wait for ever for its flush.
        while self._due and self.size_bytes > 2 * self._most_bytes:
            self._excerpt(self._due.popleft(), is_settled=False)
        return self._fit()

    def cut(self, cut: Cut, dump: int | None = None) -> None:
        """Notes a cut. With a `dump` number, the dump that ends here is made once all of it has
        come."""
        start = self._readings.since(cut.start_ns, "on")
        start += [
            (Kind.CPU, {"cpu": n, "time_ns": cut.end_ns, "khz": k}) for n, k in cut.khz.items()
        ]
        self._stretches.append(_Stretch(cut.start_ns, start))
        if dump is not None:
            end = self._readings.since(cut.start_ns, "off")
            end += [(Kind.COUNTING, {"time_ns": cut.end_ns, "on": False})] * self.is_counting
            last_ns = self._off_ns or cut.end_ns
            self._due.append(Closing(dump, cut.end_ns, last_ns, self._stretches[-1].entries, end))
        if not self._due:
            self._keep_from((self._off_ns or cut.end_ns) - self._span_ns)

    def _keep_from(self, time_ns: int) -> None:
        while len(self._stretches) > 1 and self._stretches[1].start_ns <= time_ns:
            self._evict()

    def _fit(self) -> None:
        """A backlog can pass the cap all at once, and can come after the cut that follows it. So
        the two oldest stretches stay until the others are worth having."""
        while self.size_bytes > self._most_bytes and not self._due:
            oldest_bytes = sum(stretch.size_bytes for stretch in islice(self._stretches, 2))
            if self.size_bytes - oldest_bytes < self._most_bytes // 2:
                return
            self._evict()

    def _evict(self) -> None:
        oldest = self._stretches.popleft()
        for number, (kind, body) in enumerate(oldest.entries):
            if kind in descriptions.KINDS:
                self._checkpoint.add(kind, body)
            elif number >= self._ahead:
                self._follow(kind, body)
        self._ahead = max(0, self._ahead - len(oldest.entries))
        self.size_bytes -= oldest.size_bytes

    def _follow(self, kind: Kind, body: Body) -> None:
        if kind is Kind.FLUSH:
            self._ahead_ns = body["time_ns"]
            self._checkpoint.advance(min(self._ahead_ns, self._stretches[0].start_ns))
        elif kind is not Kind.DATA:
            self._checkpoint.add(kind, body)
        elif body["ring"] == "sideband":
            self._checkpoint.add(kind, body, compression.decompress(body["codec"], body["data"]))

    def _excerpt(
        self, closing: Closing | None, trailer: Body | None = None, is_settled: bool = True
    ) -> None:
        last_ns = closing.last_ns if closing else self._off_ns or (trailer or {})["time_ns"]
        self._keep_from(last_ns - self._span_ns)
        opening = self._opening() if self._stretches[0].start_ns else None
        entries: list[Entry] = []
        closed_at = None
        for stretch in self._stretches:
            closed_at = len(entries) if closing and stretch.entries is closing.later else closed_at
            entries += stretch.entries
        start_ns = opening.start_ns if opening else self._began_ns or last_ns
        excerpt = Excerpt(
            opening,
            entries[:closed_at],
            entries[closed_at:] if closing else [],
            closing,
            trailer,
            is_settled,
            kept_s=max(0, last_ns - start_ns) / 1e9,
            recorded_s=(last_ns - (self._began_ns or last_ns)) / 1e9,
            cap_bytes=self._most_bytes if opening and last_ns - start_ns < self._span_ns else None,
        )
        self._give(excerpt)

    def _opening(self) -> Opening:
        """Changes from before a cut can come after it, up to the flush that passes it."""
        checkpoint, first = self._checkpoint, self._stretches[0]
        entries = chain.from_iterable(stretch.entries for stretch in self._stretches)
        for kind, body in islice(entries, self._ahead, None):
            if self._ahead_ns >= first.start_ns:
                break
            self._ahead += 1
            if kind not in descriptions.KINDS:
                self._follow(kind, body)
        checkpoint.advance(first.start_ns)
        cpus = {body["cpu"]: body for body in checkpoint.descriptions.bodies(Kind.CPU)}
        start = [
            (kind, cpus[body["cpu"]] | body if kind is Kind.CPU else body)
            for kind, body in first.start
            if kind is not Kind.CPU or (body["khz"] and body["cpu"] in cpus)
        ]
        described = checkpoint.descriptions.after(0)
        return Opening(first.start_ns, described, checkpoint.frames() + start, self._ahead)


def _cost(kind: Kind, body: Body) -> int:
    if kind is Kind.KALLSYMS:  # these stay, whatever else goes
        return 0
    items = sum(len(value) for value in body.values() if isinstance(value, list))
    return _FRAME_BYTES + _ITEM_BYTES * items + len(body.get("data", b""))
