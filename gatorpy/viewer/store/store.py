"""Reads a capture into memory on one thread, while others ask about what it has so far."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from gatorpy.analysis.driver import Driver
from gatorpy.formats.stream.framing import Frame
from gatorpy.formats.stream.roles import Scope
from gatorpy.frozen import frozen
from gatorpy.read.batches import Batch
from gatorpy.read.reader import Reader
from gatorpy.read.samples import Depth
from gatorpy.read.source.source import Source
from gatorpy.symbols.binaries import Places
from gatorpy.viewer.store.history import History
from gatorpy.viewer.store.panels import Panels
from gatorpy.viewer.store.samples import Choice, StoredSamples

_SELECTIONS_KEPT = 2


class LateUnwinding(Reader):
    """Unwinds stacks only on request. A timeline needs only their leaves."""

    def __init__(self, source: Source, places: Places) -> None:
        super().__init__(source, places)
        # A tick can be decoded only once, since it may repeat the one before.
        self.depth = Depth.WHOLE if self.meta.is_ptrace else Depth.LEAVES
        # Of a stream, only once they are asked for: the browser's alone can leave us far behind.
        self.follows_others = not source.is_stream
        self.others_left_ns = 0  # up to when their stacks were not followed

    def unwound(self, batch: Batch) -> Batch:
        """Returns the latest batch with whole stacks."""
        if self.depth is Depth.WHOLE:
            return batch
        meta, decoder, depth = self.meta, self._maker.samples, Depth.WHOLE
        has_others = meta.workload and meta.scope is Scope.SYSTEM
        if has_others and not (self.follows_others or meta.is_packed):
            depth, self.others_left_ns = Depth.WORKLOAD, self.end_ns
        samples, chains = decoder.decode(batch.block, depth)
        sleeps = cache(partial(decoder.sleeps, batch.block, depth))
        of_events = cache(partial(decoder.of_events, batch.block, depth))
        return replace(
            batch, samples=samples, chains=chains, sleeps=sleeps, event_samples=of_events
        )


@frozen
class Limits:
    """Limits on what is kept of a stream."""

    window_ns: int = 300 * 10**9
    rows: int = 6_000_000  # spans and samples, of 16 to 38 bytes each
    names: int = 64 << 20  # bytes of stacks and threads, roughly


class _Patient(Source):
    """Releases a lock for as long as it waits for a frame."""

    def __init__(self, path: str, lock: threading.Lock) -> None:
        super().__init__(path)
        self._lock = lock

    def frames(self) -> Iterator[Frame]:
        frames = super().frames()
        while True:
            self._lock.release()
            try:
                frame = next(frames, None)
            finally:
                self._lock.acquire()
            if frame is None:
                return
            yield frame


class Store:
    """Hold `code_lock` to use the reader, `samples` or `panels`, and `time_lock` for `history`.

    They are two so that a timeline never waits while a large binary's names are being read."""

    def __init__(self, path: str, places: Places, event: str | None, limits: Limits) -> None:
        self.code_lock, self.time_lock = threading.Lock(), threading.Lock()
        self._source = _Patient(path, self.code_lock)
        with self.code_lock:
            self.reader = LateUnwinding(self._source, places)
        self._driver = Driver(self.reader)
        self.history = History(self._driver)
        self.samples = StoredSamples(self._driver, self.history.roster, event)
        self._limits = limits
        self._panels: dict[Choice, Panels] = {}
        self._kept_names = self._batches = 0

    def read(self, on_batch: Callable[[], None]) -> None:
        """`on_batch` is called with both locks held: when a batch's timeline can be shown, and
        again when its samples can."""
        with self.code_lock:
            for batch in self.reader.batches():
                with self.time_lock:
                    self._driver.add(batch)
                    self.history.add(batch)
                    on_batch()
                self._panels.clear()
                self.samples.add(self.reader.unwound(batch))
                with self.time_lock:
                    if self._source.is_stream and batch.block.end_ns:
                        self._keep_to_limits(batch.block.end_ns)
                    on_batch()

    def has_others(self, choice: Choice) -> bool:
        """Whether it takes in more than the workload."""
        threads = filter(None, map(self.history.roster.threads.get, choice.threads))
        if choice.threads:
            return not all(one.process.in_workload for one in threads)
        return choice.system

    def panels(self, choice: Choice) -> Panels:
        self.reader.follows_others |= self.has_others(choice)
        if self.history.start_ns > self.history.origin_ns:
            choice = replace(choice, start_ns=max(choice.start_ns or 0, self.history.start_ns))
        if choice not in self._panels:
            for old in list(self._panels)[: 1 - _SELECTIONS_KEPT]:
                del self._panels[old]
            profile = self.samples.profile(choice)
            self._panels[choice] = Panels(self.reader, profile, choice.weight == "energy")
        return self._panels[choice]

    def _keep_to_limits(self, now_ns: int) -> None:
        history, limits = self.history, self._limits
        start_ns = history.start_ns
        if history.end_ns - start_ns > limits.window_ns * 1.05:  # not at every batch
            self._forget(history.end_ns - limits.window_ns)
        while len(history) + len(self.samples) > limits.rows and history.start_ns < history.end_ns:
            self._forget(history.start_ns + (history.end_ns - history.start_ns + 3) // 4)
        self._batches += 1
        if self._name_bytes() - self._kept_names > limits.names:
            history.lanes.start_again(now_ns)
            self.samples.evict()
            history.roster.keep_only(history.lanes.threads()[0])
            self._batches = 0
            self._kept_names = self._name_bytes()

    def _forget(self, before_ns: int) -> None:
        self.history.forget(before_ns)
        self.samples.forget(before_ns)

    def _name_bytes(self) -> int:
        stacks, labels = self.reader.stacks, self.reader.tasks.labels
        calls = 128 * len(stacks) + 8 * len(stacks.frames) + 512 * len(stacks.frame_offsets)
        return calls + 1024 * len(labels) + 512 * self._batches
