"""The one reader: frames in, time-ordered batches out, for a file and a live stream alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from gatorpy.analysis.batches import Batch, BatchMaker
from gatorpy.analysis.code.names import Names
from gatorpy.analysis.facts import Facts
from gatorpy.analysis.forgetting import Forgetting
from gatorpy.analysis.gaps import Gaps
from gatorpy.analysis.marks import Mark, MarkReader
from gatorpy.analysis.ordering import Sorter
from gatorpy.analysis.question import NO_FILTERS, Filters
from gatorpy.analysis.read_ahead import SearchedFrame
from gatorpy.analysis.samples import Depth
from gatorpy.analysis.selection import Selection
from gatorpy.analysis.source import Source
from gatorpy.analysis.throttling import Throttling
from gatorpy.analysis.values import cpu_if_known, number
from gatorpy.errors import CaptureError
from gatorpy.formats.compression import decompress
from gatorpy.formats.stream import Frame, Kind
from gatorpy.formats.text import count_of
from gatorpy.symbols.binaries import Places

BATCH_BYTES = 8 << 20
# Each step has a cost, however few samples take it, and unwinding has many. So where records are
# large, batches are joined until they have about so many.
_MOST_JOINED, _AMPLE_RECORDS = 3, 80_000
LONGEST_WINDOW_S = 600  # so far back, `windows` stays exact after `let_go`
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


class Reader:
    """Reads once. The header is read at once, and the tallies are whole after the last batch."""

    def __init__(self, path: str | Source, places: Places, filters: Filters = NO_FILTERS) -> None:
        self.depth = Depth.WHOLE
        self.on_progress: Callable[[Reader | None], None] | None = None  # with None at the end
        self.facts = facts = Facts()
        self.source = path if isinstance(path, Source) else Source(path)
        self._frames = self.source.frames()
        self.header = next(self._frames).body
        try:
            facts.read_header(self.header)
        except _MALFORMED:
            raise CaptureError(f"the header of {self.source.name} is damaged.") from None
        self._maker = BatchMaker(facts, places)
        self.tasks, self.stacks = self._maker.tasks, self._maker.samples.stacks
        self.switches = self._maker.switches
        self.lookup = self._maker.samples.lookup
        self.names = Names(self.lookup, self.stacks)
        self.selection = Selection(facts, self.tasks, self.stacks, self.names)
        self.selection.filters = filters
        # When counting was on, and the part of that which the filters leave:
        self.counting, self.windows = self.selection.counting, self.selection.windows
        self.throttling = Throttling(self.windows, self.counting)
        self.end_ns = 0  # the last moment that anything is known of
        self.flushed_ns = 0  # the last moment that everything is known of
        self.tally: Counter[str] = Counter()
        self.samples_by_event: Counter[str] = Counter()
        self.gaps = Gaps(lambda: self.lost_frames)
        self.wanted_ns = 0  # an eager batch waits for a marker this late, since each has a cost
        self._has_ended = False
        self._sorter = Sorter(facts)
        self._forgetting = Forgetting(facts, self._maker)
        self._mark_reader = MarkReader()
        self._marks: list[Mark] = []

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
        joined = _MOST_JOINED if self.facts.stacks.call_graph.copies_whole_stacks else 1
        faults = 0
        for frame in self._frames:
            if faults < (faults := self.lost_frames + self.source.missing_symbols):
                self.facts.code.note_gap()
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
        if not self.facts.trailer:
            self.facts.code.note_gap()
        yield self._batch(None)

    def let_go(self) -> bool:
        """Call it after each batch, and memory stays bounded however long the stream is.

        Now and then it drops whatever no later record needs, and returns True. All earlier ids are
        then void: of stacks, frames, functions, labels, binaries and events. So whoever keeps a
        window of the past names each batch at once, and keeps only names and `Thread` objects.
        Or it puts its stacks in `stacks.pinned` first, and reads their new ids there afterwards.
        """
        if not self._forgetting.is_due():
            return False
        self.selection.labels(np.arange(len(self.tasks.labels)))  # it notes which filters matched
        self._forgetting.clear_out(self.end_ns)
        self.names.forget()
        self.throttling.let_go(self.end_ns)
        self.gaps.let_go()
        for windows in (self.counting, self.windows):
            windows.let_go(self.end_ns - 2 * LONGEST_WINDOW_S * 10**9)
        return True

    @property
    def lost(self) -> int:
        return max(self.tally["lost"], self.facts.trailer.lost if self.facts.trailer else 0)

    @property
    def lost_frames(self) -> int:
        """That may have held records."""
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
        """Up to its end, which may be a cut."""
        is_uncounted = "loss_uncounted" in self.facts.notice_codes
        return not (self.lost or self.has_damaged_records or is_uncounted)

    def faults(self) -> list[str]:
        found = []
        if self._has_ended and not (self.facts.trailer or self.source.was_interrupted):
            found.append("the capture is cut short: it is read up to the cut, and has no ending.")
        if self._has_unknown_damage:
            found.append(
                "parts of the capture are damaged, and what they held is left out. It is not known"
                " what that was, so figures and names may be wrong."
            )
        elif self.is_damaged:
            found.append("parts of the capture are damaged, and what they held is left out.")
        elif self.source.mended_frames:
            found.append("parts of the capture are damaged, and are read from spare copies.")
        return found

    def warnings(self) -> list[str]:
        found = self.faults() + self.source.warnings()
        if self.lost:
            found.append(
                f"lost {count_of(self.lost, 'record')} to full rings, so samples, times and counts"
                " are too low. Record with larger rings (-m)."
            )
        if self.tally["throttles"] and "throttled" not in self.facts.notice_codes:
            found.append("the kernel throttled the sampler, so some samples were never taken.")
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
        return found + self.facts.notices + self.unwinding_warnings()

    def unwinding_warnings(self) -> list[str]:
        return self._maker.samples.chains.warnings()

    def _take_in(self, frame: Frame) -> int | None:
        """For a marker that may be acted on, its time."""
        kind, body = frame.kind, frame.body
        if kind == Kind.DATA:
            cpu, data = cpu_if_known(body["cpu"]), decompress(body["codec"], body["data"])
            self._sorter.add(cpu, data, frame.likely if isinstance(frame, SearchedFrame) else None)
        elif kind == Kind.FLUSH:
            time_ns = number(body["time_ns"])
            self.gaps.marker(time_ns)
            self.flushed_ns = max(self.flushed_ns, time_ns)
            self.end_ns = max(self.end_ns, time_ns)
            return None if self.facts.splits_snapshot(time_ns) else time_ns
        elif kind == Kind.MEASURES:
            self._marks += self.facts.sensors.marks(body)
        elif kind != Kind.HEADER:
            for facts in (self.facts, self.facts.code, self.facts.sensors):
                getattr(facts, f"read_{kind}", lambda _: None)(body)
            self._marks += self._mark_reader.read(kind, body)
        return None

    def _batch(self, before_ns: int | None) -> Batch:
        self._marks.sort(key=lambda mark: mark.time_ns)
        due = sum(before_ns is None or mark.time_ns < before_ns for mark in self._marks)
        marks, self._marks = self._marks[:due], self._marks[due:]
        batch = self._maker.make(self._sorter.take(before_ns), marks, self.depth)
        self.selection.follow(marks, before_ns)
        for mark in marks:
            if mark.type == "sensor":
                self.throttling.add(mark)
            elif mark.type == "pause":
                self.tally.update(pauses=1, paused_ns=mark.fields["duration_ns"])
            elif mark.type in ("suspend", "clock_step"):
                self.tally[mark.type] += mark.fields.get("duration_ns", 1)
        last_ns = [*batch.block.records.time_ns[-1:].tolist(), *(m.time_ns for m in marks[-1:])]
        self.end_ns = max(self.end_ns, *last_ns, 0)
        self.tally["samples"] += len(batch.samples)
        counts = np.bincount(batch.samples.event)
        for event in np.flatnonzero(counts).tolist():
            self.samples_by_event[self.facts.descriptions[event].name] += int(counts[event])
        self.tally["lost"] += int(batch.lost.count.sum())
        self.tally["throttles"] += len(batch.throttles)
        return batch
