"""Spare copies of frames, so that damage costs no more than the samples or symbols that it hit.

Without its copy, one lost description, map or reading would make much else unreadable, or wrong.
The copies ride in later frames, under a key that a reader is free to skip.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

import msgpack

from gatorpy.errors import CaptureError
from gatorpy.formats.stream.compression import compressor, decompress
from gatorpy.formats.stream.framing import Body, Frame, Kind, encode
from gatorpy.formats.stream.limits import unpack
from gatorpy.frozen import frozen

KEY, COMPRESSED_KEY = "spares", "zlib_spares"
NEAREST_BYTES = 8 << 10  # from a frame to its copy, so that one bad sector can't take both
REACH_BYTES = 32 << 10  # the first frame that starts this far on has the copy, if none before has
SYMBOLS = (Kind.KALLSYMS, Kind.VDSO, Kind.VDSO_32, Kind.NAMES)
_LARGEST_BYTES = 1 << 20
_Copy = tuple[int, str, Body | None]


@frozen
class Lost(Frame):
    """A frame of which only the kind was kept."""


class Encoder:
    """Numbers the frames of one capture."""

    def __init__(self, compresses: bool = False) -> None:
        self._compress = compressor("zlib", is_thorough=True) if compresses else None
        self._sequence = self._position = 0
        self._copies: deque[tuple[int, _Copy]] = deque()  # each with where its frame ends

    def encode(self, kind: str, body: Body, sequence: int | None = None) -> bytes:
        sequence = self._sequence if sequence is None else sequence
        sent = body = _without_spares(body)
        if copies := self._due(is_last=kind == Kind.TRAILER):
            sent = body | {KEY: (sequence, copies)}
            if self._compress:
                sent = body | {COMPRESSED_KEY: self._compress(msgpack.packb(sent[KEY]))}
        frame = encode(kind, sequence, sent)
        self._sequence, self._position = sequence + 1, self._position + len(frame)
        is_bulk = kind in SYMBOLS or (kind == Kind.DATA and body.get("ring") != "sideband")
        copy = None if is_bulk or len(body.get("data") or b"") > _LARGEST_BYTES else body
        self._copies.append((self._position, (sequence, kind, copy)))
        return frame

    def _due(self, is_last: bool) -> list[_Copy]:
        waiting, due = self._copies, []
        if waiting and (is_last or self._position - waiting[0][0] >= REACH_BYTES):
            while waiting and (is_last or self._position - waiting[0][0] >= NEAREST_BYTES):
                due.append(waiting.popleft()[1])
        return due


class Repairer:
    """Frames in and out. After a step in the sequence they wait for the copies that may fill it."""

    def __init__(self) -> None:
        self.repaired = 0
        self._next_in = self._next_out = 0
        self._held: deque[tuple[int, Frame]] = deque()  # each with where it starts
        self._copies: list[tuple[int, int, Frame]] = []  # a heap, by sequence
        self._order = count()

    def feed(self, frame: Frame, start: int) -> Iterator[Frame]:
        """`start` counts the bytes of the sound frames before it."""
        body = _without_spares(frame.body)
        plain = frame if body is frame.body else replace(frame, body=body)
        if frame.sequence < self._next_in:  # another capture has begun
            yield from self.finish()
            self._next_out = frame.sequence
        self._next_in = frame.sequence + 1
        if self._held or frame.sequence > self._next_out:
            for copy in _copies(frame):
                heapq.heappush(self._copies, (copy.sequence, next(self._order), copy))
        self._held.append((start, plain))
        yield from self._release(None if frame.kind == Kind.TRAILER else start - REACH_BYTES)

    def finish(self) -> Iterator[Frame]:
        return self._release(None)

    def _release(self, hopeless: int | None) -> Iterator[Frame]:
        """Yields held frames. No spare copy can still come for a gap that starts by `hopeless`."""
        while self._held:
            start, frame = self._held[0]
            can_wait = hopeless is not None and start > hopeless
            while self._copies and (sequence := self._copies[0][0]) < frame.sequence:
                if can_wait and sequence > self._next_out:
                    return
                copy = heapq.heappop(self._copies)[-1]
                if sequence >= self._next_out:
                    self._next_out = sequence + 1
                    self.repaired += not isinstance(copy, Lost)
                    yield copy
            if can_wait and frame.sequence > self._next_out:
                return
            self._next_out = frame.sequence + 1
            yield self._held.popleft()[1]
        self._copies.clear()


def _without_spares(body: Body) -> Body:
    if KEY in body or COMPRESSED_KEY in body:
        return {key: value for key, value in body.items() if key not in (KEY, COMPRESSED_KEY)}
    return body


def _copies(carrier: Frame) -> Iterator[Frame]:
    with suppress(KeyError, TypeError, ValueError, CaptureError):
        body = carrier.body
        sequence, copies = body.get(KEY) or unpack(decompress("zlib", body[COMPRESSED_KEY]))
        # A program that passed the key on unread may have numbered the frames anew.
        for number, kind, body in copies if sequence == carrier.sequence else ():
            if type(number) is int and number < carrier.sequence and isinstance(kind, str):
                yield Frame(kind, number, body) if type(body) is dict else Lost(kind, number, {})
