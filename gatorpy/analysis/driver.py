"""Runs the analyses that a command needs, in one pass over a capture.

An analysis names its inputs by calling `Driver.need` in its constructor. They are then made once,
and get each batch before it does. What an analysis found in the latest batch is in its attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Concatenate, ParamSpec, Protocol, TypeVar, cast

from gatorpy.read.batches import Batch
from gatorpy.read.eviction import Pins
from gatorpy.read.reader import Reader


class Analysis(Protocol):
    def add(self, batch: Batch) -> None:
        """Takes the next batch. The last one also ends whatever is still open."""


_A = TypeVar("_A", bound=Analysis)
_P = ParamSpec("_P")


class Driver:
    def __init__(self, reader: Reader, earlier: Driver | None = None) -> None:
        """`earlier` has had each batch before this one gets it, and lends its analyses."""
        self.reader = reader
        # Called before the first batch is added. By then the events and sensors are described.
        self.on_start: list[Callable[[], None]] = []
        self._analyses: dict[Hashable, Analysis] = {}
        self._lent = earlier._analyses if earlier else {}

    def need(
        self, kind: Callable[Concatenate[Driver, _P], _A], *args: _P.args, **named: _P.kwargs
    ) -> _A:
        """Returns the one analysis of that kind that has those arguments."""
        key = (kind, *args, *named.items())
        if key not in self._lent and key not in self._analyses:
            self._analyses[key] = kind(self, *args, **named)
        return cast(_A, (self._lent if key in self._lent else self._analyses)[key])

    def drop(self, analysis: Analysis) -> None:
        for key in [key for key, one in self._analyses.items() if one is analysis]:
            del self._analyses[key]

    def add(self, batch: Batch) -> None:
        while self.on_start:
            self.on_start.pop(0)()
        for analysis in self._analyses.values():
            analysis.add(batch)

    def pin(self, pins: Pins) -> None:
        """For `Reader.evict`. An analysis that holds labels or stacks must have such a method."""
        for analysis in self._analyses.values():
            if pin := getattr(analysis, "pin", None):
                pin(pins)

    def batches(self) -> Iterator[Batch]:
        """Yields each of the reader's batches, once every analysis has had it."""
        for batch in self.reader.batches():
            self.add(batch)
            yield batch
