"""Spare copies of the small frames that many others depend on, so that damage to one costs nothing.

The copies ride in a later frame, under a key that a reader is free to skip.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gatorpy.formats.stream import Body, Frame, Kind, encode

KEY = "spares"
REACH_BYTES = 64 << 10  # the frame that begins this far on carries them, if none has before
_CARRIERS = (Kind.FLUSH, Kind.TRAILER)
# Each of these, like each that has `data`, speaks only for itself.
_UNSPARED = (*_CARRIERS, Kind.PROCESS, Kind.FILE, Kind.MEASURES, Kind.CLOCK, Kind.PAUSE)


class Encoder:
    """Numbers the frames of one capture."""

    def __init__(self) -> None:
        self._sequence = 0
        self._copies: list[tuple[int, str, Body]] = []
        self._distance = 0  # from the start of the oldest of them

    def encode(self, kind: str, body: Body, sequence: int | None = None) -> bytes:
        sequence = self._sequence if sequence is None else sequence
        self._sequence = sequence + 1
        sent = body = _without_spares(body)
        if self._copies and (kind in _CARRIERS or self._distance >= REACH_BYTES):
            sent = body | {KEY: [sequence, self._copies]}
            self._copies = []
        frame = encode(kind, sequence, sent)
        self._distance = len(frame) + (self._distance if self._copies else 0)
        if not (kind in _UNSPARED or "data" in body or body.get("state") == "tick"):
            self._copies.append((sequence, kind, body))
        return frame


class Mender:
    """Frames in and out. After a step in the sequence they wait for the copies that may fill it."""

    def __init__(self) -> None:
        self.mended = 0
        self._expected = 0
        self._held: list[Frame] = []
        self._first_missing = self._last_chance = 0

    def feed(self, frame: Frame, start: int) -> list[Frame]:
        """`start` counts the bytes of the sound frames before it."""
        is_carrier = KEY in frame.body or frame.kind in _CARRIERS
        plain = replace(frame, body=_without_spares(frame.body)) if is_carrier else frame
        expected, self._expected = self._expected, frame.sequence + 1
        if frame.sequence < expected or (frame.sequence == expected and not self._held):
            return [*self.finish(), plain]
        if not self._held:
            self._first_missing, self._last_chance = expected, start + REACH_BYTES
        self._held.append(plain)
        if is_carrier:
            self._fill_from(frame)
        return self.finish() if is_carrier or start >= self._last_chance else []

    def finish(self) -> list[Frame]:
        held, self._held = self._held, []
        return held

    def _fill_from(self, carrier: Frame) -> None:
        frames = {frame.sequence: frame for frame in self._held}
        for copy in _copies(carrier):
            if self._first_missing <= copy.sequence < carrier.sequence:
                self.mended += frames.setdefault(copy.sequence, copy) is copy
        self._held = [frames[sequence] for sequence in sorted(frames)]


def _without_spares(body: Body) -> Body:
    return {key: value for key, value in body.items() if key != KEY} if KEY in body else body


def _copies(carrier: Frame) -> Iterator[Frame]:
    with suppress(KeyError, TypeError, ValueError):
        sequence, copies = carrier.body[KEY]
        # A program that passed the key on unread may have numbered the frames anew.
        for number, kind, body in copies if sequence == carrier.sequence else ():
            if type(number) is int and isinstance(kind, str) and isinstance(body, dict):
                yield Frame(kind, number, body)
