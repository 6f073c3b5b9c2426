"""The one reader: frames in, time-ordered batches out, for a file and a live stream alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from gatorpy import cache
from gatorpy.errors import CaptureError
from gatorpy.formats.stream.compression import decompress
from gatorpy.formats.stream.framing import Frame, Kind
from gatorpy.read.batches import Batch, BatchMaker
from gatorpy.read.events import (
    ClockReading,
    ClockStep,
    EventDecoder,
    Pause,
    SensorReading,
    SideEvent,
    Suspend,
)
from gatorpy.read.eviction import Eviction, Pins
from gatorpy.read.filters import NO_FILTERS, Filters
from gatorpy.read.metadata import Metadata
from gatorpy.read.ordering import Sorter
from gatorpy.read.records import SearchedFrame
from gatorpy.read.samples import Depth
from gatorpy.read.selection import Selection
from gatorpy.read.source.source import Source
from gatorpy.read.stacks.names import Names
from gatorpy.read.throttling import Throttling
from gatorpy.read.tracepoints.device_loads import device_loads
from gatorpy.read.values import cpu_if_known, number
from gatorpy.read.windows import Damage
from gatorpy.symbols.binaries import Places
from gatorpy.text.words import count_of

BATCH_BYTES = 8 << 20
# Each step has a cost, however few samples take it, and unwinding has many. So where records are
# large, batches are joined until they have about so many.
_MOST_JOINED, _AMPLE_RECORDS = 3, 80_000
LONGEST_WINDOW_S = 600  # so far back, `windows` stays exact after `evict`
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


class Reader:
    """Reads once. The header is read at once, and the tallies are whole after the last batch."""

    def __init__(self, path: str | Source, places: Places, filters: Filters = NO_FILTERS) -> None:
        self.depth = Depth.WHOLE
        self.on_progress: Callable[[Reader | None], None] | None = None  # with None at the end
        self.meta = meta = Metadata()
        self._path, self._places = path, places
        self.source = path if isinstance(path, Source) else Source(path)
        self._frames = self.source.frames()
        self.header = next(self._frames).body
        try:
            meta.read_header(self.header)
        except _MALFORMED:
            raise CaptureError(f"the header of {self.source.name} is damaged.") from None
        self._maker = BatchMaker(meta, places)
        self.tasks, self.stacks = self._maker.tasks, self._maker.samples.stacks
        self.switches = self._maker.switches
        self.lookup = self._maker.samples.lookup
        self.names = Names(self.lookup, self.stacks)
        self.selection = Selection(meta, self.tasks, self.stacks, self.names)
        self.selection.filters = filters
        # When counting was on, and the part of that which the filters leave:
        self.counting, self.windows = self.selection.counting, self.selection.windows
        self.throttling = Throttling(self.windows, self.counting)
        self.end_ns = 0  # the last moment that anything is known of
        self.flushed_ns = 0  # the last moment that everything is known of
        self.first_clock: ClockReading | None = None
        self.tally: Counter[str] = Counter()
        self.samples_by_event: Counter[str] = Counter()
        self.damage = Damage(lambda: self.lost_frames)
        self.wanted_ns = 0  # an eager batch waits for a marker this late, since each has a cost
        self._has_ended = False
        self._sorter = Sorter(meta)
        self._eviction = Eviction(meta, self._maker)
        self._event_decoder = EventDecoder(meta.sensors)
        self._events: list[SideEvent] = []

    def again(self, filters: Filters) -> Reader:
        """Returns another reader of the same file."""
        assert isinstance(self._path, str)
        reader = Reader(self._path, self._places, filters)
        reader.on_progress = self.on_progress
        return reader

    def batches(self) -> Iterator[Batch]:
        steps = self.steps(eagerly=self.source.is_stream, catching_up=True)
        try:
            for step in steps:
                if isinstance(step, Batch):
                    yield step
                    if self.on_progress:
                        self.on_progress(self)
        finally:
            if self.on_progress:
                self.on_progress(None)

    def steps(
        self, eagerly: bool, catching_up: bool = False, with_all_markers: bool = False
    ) -> Iterator[Batch | Frame]:
        """The batches, and between them each sound frame that is not data. A marker comes only
        after a batch, which `eagerly` makes at every one, or with `catching_up`, at every one that
        a stream has not yet overtaken. `with_all_markers` gives the others too, before their
        batch."""
        joined = _MOST_JOINED if self.meta.stacks.call_graph.copies_whole_stacks else 1
        faults = 0
        for frame in self._frames:
            if faults < (faults := self.lost_frames + self.source.missing_symbols):
                self.meta.code.note_gap()
            try:
                flushed_ns = self._take_in(frame)
            except _MALFORMED:
                self.tally["malformed"] += 1
                continue
            is_overtaken = catching_up and self.source.is_stream and self.source.has_later_flush
            is_wanted = eagerly and (flushed_ns or 0) >= self.wanted_ns and not is_overtaken
            if flushed_ns and (is_wanted or self._sorter.new_bytes >= joined * BATCH_BYTES):
                batch = self._batch(flushed_ns)
                ample = joined * _AMPLE_RECORDS // max(len(batch.block.records), 1)
                joined = min(max(ample, 1), _MOST_JOINED - (self.depth is Depth.LEAVES))
                yield batch
                del batch  # before the next is made
                yield frame
            elif frame.kind not in (Kind.DATA, Kind.FLUSH) or (flushed_ns and with_all_markers):
                yield frame
        self._has_ended = True
        if not self.meta.trailer:
            self.meta.code.note_gap()
        yield self._batch(None)

    def evict(self, pin: Callable[[Pins], None] = lambda _: None) -> bool:
        """Call it after each batch, and memory stays bounded however long the stream is.

        Now and then it drops whatever no later record needs, and returns True. All earlier ids are
        then void: of stacks, frames, functions, labels, binaries and events. So whoever keeps a
        window of the past names each batch at once, and keeps only names and `Thread` objects.
        Or `pin`, which is called first, names the labels and stacks that it holds.
        """
        if not self._eviction.is_due():
            return False
        self.selection.labels(np.arange(len(self.tasks.labels)))  # it notes which filters matched
        pin(pins := Pins())
        self._eviction.clear_out(self.end_ns, pins)
        self.names.forget()
        self.throttling.evict(self.end_ns)
        self.damage.evict()
        for windows in (self.counting, self.windows):
            windows.evict(self.end_ns - 2 * LONGEST_WINDOW_S * 10**9)
        return True

    @property
    def known_end_ns(self) -> int:
        """The end of the capture. One that is cut short is whole only up to its last marker."""
        return self.end_ns if self.meta.trailer else self.flushed_ns

    @property
    def recording_id(self) -> str:
        """The same for a recording and its packed copy, once counting has begun."""
        marks = self.meta.host["hostname"], self.meta.host["kernel"], self.counting.start_ns
        return cache.digest(ascii(marks))[:16]

    @property
    def lost(self) -> int:
        return max(self.tally["lost"], self.meta.trailer.lost if self.meta.trailer else 0)

    @property
    def lost_frames(self) -> int:
        """Counts the damaged frames that may have held records."""
        return self.source.missing_frames + self.source.missing_data + self.tally["malformed"]

    @property
    def is_damaged(self) -> bool:
        return self.source.damaged or self._has_unknown_damage

    @property
    def has_damaged_records(self) -> bool:
        return self._has_unknown_damage or bool(self.source.missing_data)

    @property
    def _has_unknown_damage(self) -> bool:
        is_malformed = self.tally["malformed"] or self._sorter.undecodable
        return self.source.has_unknown_damage or bool(is_malformed)

    @property
    def has_every_record(self) -> bool:
        """Whether no record is missing before the capture's end, which may be a cut."""
        is_uncounted = "loss_uncounted" in self.meta.notice_codes
        return not (self.lost or self.has_damaged_records or is_uncounted)

    def faults(self) -> list[str]:
        found = []
        if self._has_ended and not (self.meta.trailer or self.source.was_interrupted):
            found.append("the capture is cut short: it is read up to the cut, and has no ending.")
        if self._has_unknown_damage:
            found.append(
                "parts of the capture are damaged, and what they held is left out. It is not known"
                " what that was, so figures and names may be wrong."
            )
        elif self.is_damaged:
            found.append("parts of the capture are damaged, and what they held is left out.")
        elif self.source.repaired_frames:
            found.append("parts of the capture are damaged, and are read from spare copies.")
        return found

    def warnings(self) -> list[str]:
        found = self.faults() + self.source.warnings()
        if self.lost:
            found.append(
                f"lost {count_of(self.lost, 'record')} to full rings, so samples, times and counts"
                " are too low; record with larger rings (-m)."
            )
        if self.tally["throttles"] and "throttled" not in self.meta.notice_codes:
            found.append("the kernel throttled the sampler, so some samples were never taken.")
        if names := self.meta.events_at_a_rate():
            found.append(
                f"{', '.join(names)} had samples at a rate, which a burst of such events throws"
                " off, so its counts and shares can be far out. Record with a period (-c), not -F."
            )
        if pauses := self.tally["pauses"]:
            found.append(
                f"the workload was slowed: its threads were held {count_of(pauses, 'time')}, for"
                f" {self.tally['paused_ns'] / 1e9:.3f} s in all, to keep the rings from filling."
            )
        if asleep_ns := self.tally["suspend"]:
            found.append(
                f"the machine was suspended for {asleep_ns / 1e9:.1f} s, which all times leave out."
            )
        if self.tally["clock_step"]:
            found.append("the wall clock was stepped; the capture's own times are not affected.")
        found += self.throttling.warnings(self.end_ns) + self.selection.warnings(self.end_ns)
        return found + self.meta.notices + self.unwinding_warnings()

    def unwinding_warnings(self) -> list[str]:
        return self._maker.samples.chains.warnings()

    def _take_in(self, frame: Frame) -> int | None:
        """Takes in a frame. For a flush marker that may be acted on, returns its time."""
        kind, body = frame.kind, frame.body
        if kind == Kind.DATA:
            cpu, data = cpu_if_known(body["cpu"]), decompress(body["codec"], body["data"])
            self._sorter.add(cpu, data, frame.likely if isinstance(frame, SearchedFrame) else None)
        elif kind == Kind.FLUSH:
            time_ns = number(body["time_ns"])
            self.damage.marker(time_ns)
            self.flushed_ns = max(self.flushed_ns, time_ns)
            self.end_ns = max(self.end_ns, time_ns)
            return None if self.meta.tasks.splits_snapshot(time_ns) else time_ns
        elif kind != Kind.HEADER:
            meta = self.meta
            for part in (meta, meta.tasks, meta.code, meta.code.python, meta.sensors):
                getattr(part, f"read_{kind}", lambda _: None)(body)
            self._events += self._event_decoder.decode(kind, body)
        return None

    def _batch(self, before_ns: int | None) -> Batch:
        self._events.sort(key=lambda event: event.time_ns)
        due = sum(before_ns is None or event.time_ns < before_ns for event in self._events)
        events, self._events = self._events[:due], self._events[due:]
        self.stacks.shown = self.selection.filters.frames
        block = self._sorter.take(before_ns)
        if loads := device_loads(block, self.meta.sensors):
            events = sorted([*events, *loads], key=lambda event: event.time_ns)
        batch = self._maker.make(block, events, self.depth)
        self.selection.follow(events, before_ns)
        for event in events:
            match event:
                case SensorReading():
                    self.throttling.add(event)
                case Pause():
                    self.tally.update(pauses=1, paused_ns=event.duration_ns)
                case Suspend():
                    self.tally["suspend"] += event.duration_ns
                case ClockStep():
                    self.tally["clock_step"] += 1
                case ClockReading():
                    self.first_clock = self.first_clock or event
        last_ns = [*batch.block.records.time_ns[-1:].tolist(), *(e.time_ns for e in events[-1:])]
        self.end_ns = max(self.end_ns, *last_ns, 0)
        self.tally["samples"] += len(batch.samples)
        counts = np.bincount(batch.samples.event)
        for place in np.flatnonzero(counts).tolist():
            self.samples_by_event[self.meta.descriptions[place].name] += int(counts[place])
        self.tally["lost"] += int(batch.lost.count.sum())
        self.tally["throttles"] += len(batch.throttles)
        return batch
