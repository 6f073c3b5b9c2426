"""One reader's view of the stream: a capture of its own, of the stretches that it keeps up with.

A stretch begins and ends at a `Cut`. Records of both sides of one share frames until a flush
passes it. So those frames are trimmed, and the checkpoint for that moment is known only then.
"""

from __future__ import annotations

from enum import Enum, auto

from gatorpy.formats.stream.framing import Body, Kind
from gatorpy.record.checkpoint import descriptions
from gatorpy.record.checkpoint.descriptions import Entry
from gatorpy.record.checkpoint.state import (
    CHANGES,
    FOREVER,
    NOT_KNOWN_OF_A_PART,
    OF_THE_WHOLE_RUN,
    Bookmark,
    Checkpoint,
    records_between,
)
from gatorpy.record.live import outlet
from gatorpy.record.live.outlet import Outlet
from gatorpy.record.options import Cut


class _State(Enum):
    JOINING = auto()  # awaits a cut
    OPENING = auto()  # awaits the flush that passes it
    OPEN = auto()
    BEHIND = auto()  # awaits a cut
    CLOSING = auto()
    AWAY = auto()  # until the reader has taken all that it was sent


class ClientStream:
    def __init__(self, to: Outlet, checkpoint: Checkpoint, all_so_far: list[Entry] | None) -> None:
        self.outlet = to
        self._checkpoint = checkpoint
        self._state = _State.OPEN
        self._is_whole = all_so_far is not None
        self._start_ns, self._end_ns = 0, FOREVER
        self._described = 0
        self._bookmark: Bookmark | None = None
        self._held: list[Entry] = []
        self._held_bytes = 0
        if all_so_far is None:
            self._join()
        else:
            to.put(*all_so_far, is_checkpoint=True)

    @property
    def wants_cut(self) -> bool:
        return self._state in (_State.JOINING, _State.BEHIND)

    @property
    def turning_ns(self) -> int:
        """Returns the time at which the checkpoint must call `move_on`."""
        times_ns = {_State.OPENING: self._start_ns, _State.CLOSING: self._end_ns}
        return times_ns.get(self._state, FOREVER)

    def cut(self, cut: Cut) -> None:
        checkpoint = self._checkpoint
        if self._state is _State.JOINING:
            self._state, self._start_ns, self._end_ns = _State.OPENING, cut.start_ns, FOREVER
            self._held, self._held_bytes = checkpoint.readings.since(cut.start_ns, "on"), 0
            for body in checkpoint.descriptions.bodies(Kind.CPU):
                if khz := cut.khz.get(body["cpu"]):
                    self._held.append((Kind.CPU, body | {"time_ns": cut.end_ns, "khz": khz}))
        elif self._state is _State.BEHIND:
            self._state, self._end_ns, self._is_whole = _State.CLOSING, cut.end_ns, False
            self.outlet.put(*checkpoint.readings.since(cut.start_ns, "off"))

    def move_on(self, began_ns: int) -> None:
        checkpoint = self._checkpoint
        if self._state is _State.OPENING:
            missed = self._missed(began_ns, self._start_ns)
            self.outlet.put(missed, *checkpoint.frames(self._bookmark), is_checkpoint=True)
            self.outlet.put(*self._held)
            self._state, self._held, self._bookmark = _State.OPEN, [], None
            return
        end = {"time_ns": self._end_ns}
        if checkpoint.is_counting:
            self.outlet.put((Kind.COUNTING, end | {"on": False}))
        self.outlet.put((Kind.FLUSH, end))
        self._state, self._bookmark = _State.AWAY, checkpoint.bookmark()
        self._described = checkpoint.descriptions.count

    def add(self, kind: Kind, body: Body, data: bytes) -> None:
        """Adds a frame, after the checkpoint has had it."""
        state = self._state
        if state is _State.AWAY:
            if self.outlet.is_empty:
                self._join()
        elif kind in descriptions.KINDS:
            self.outlet.put((kind, body))
        elif state is _State.JOINING or (kind in OF_THE_WHOLE_RUN and not self._is_whole):
            pass
        elif state is _State.OPENING:
            if kind not in CHANGES and kind is not Kind.FLUSH:  # the checkpoint will give those
                self._hold(self._trimmed(kind, body, data))
        elif state is _State.CLOSING:
            self.outlet.put(*self._trimmed(kind, body, data))
        else:
            self.outlet.put((kind, body))
            if self._checkpoint.time_ns and self.outlet.is_behind:  # once the snapshot is in
                self._state = _State.BEHIND

    def end(self, began_ns: int, trailer: Body) -> None:
        if self._state in (_State.JOINING, _State.AWAY):
            self.outlet.put(self._missed(began_ns, trailer["time_ns"]))
        own = {} if self._is_whole else NOT_KNOWN_OF_A_PART
        self.outlet.put((Kind.TRAILER, trailer | own))
        self.outlet.end()

    def _join(self) -> None:
        self._state = _State.JOINING
        entries = self._checkpoint.descriptions.after(self._described)
        self.outlet.put(*map(descriptions.without_start, entries), is_checkpoint=True)

    def _hold(self, entries: list[Entry]) -> None:
        self._held += entries
        self._held_bytes += sum(map(outlet.cost, entries))
        if self._held_bytes > outlet.FAR_BEHIND_BYTES:  # flushes are held up, so try again later
            self._state, self._held = _State.JOINING, []

    def _trimmed(self, kind: Kind, body: Body, data: bytes) -> list[Entry]:
        start_ns, end_ns = self._start_ns, self._end_ns
        if kind is not Kind.DATA:
            return [(kind, body)] if start_ns <= body.get("time_ns", start_ns) < end_ns else []
        kept = records_between(data, start_ns, end_ns, self._checkpoint.descriptions.ids_with_ip())
        if len(kept) < len(data):
            body = body | {"codec": "none", "data": kept}
        return [(kind, body)] if kept else []

    def _missed(self, began_ns: int, until_ns: int) -> Entry:
        since_ns = self._bookmark.time_ns if self._bookmark else began_ns
        return Kind.MISSED, {
            "time_ns": since_ns if self._bookmark else until_ns,
            "duration_ns": max(0, until_ns - since_ns),
            "cause": "slow" if self._bookmark else "late",
        }
