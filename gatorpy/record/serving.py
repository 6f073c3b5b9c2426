"""`--listen` and `--last`, which take parts of the stream, as either engine sees them.

A recording without them loads none of `record.live` and `record.flight`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import field

import trio

from gatorpy.frozen import frozen
from gatorpy.record.control import Interrupts
from gatorpy.record.destination import Destination
from gatorpy.record.ending import finish_writing
from gatorpy.record.options import PtraceOptions, RecordOptions
from gatorpy.record.outcome import Console, Kept
from gatorpy.record.snapshot import Snapshot
from gatorpy.record.writer import Writer


@frozen
class Cut:
    """Where a reader can begin or leave off. Every CPU's counters were read between its times,
    and no record from after its start had been written by then."""

    start_ns: int
    end_ns: int
    khz: dict[int, int | None] = field(default_factory=dict)


Cutter = Callable[[Callable[[Cut], None]], None]  # makes a cut, now or soon, and passes it on


class Serving:
    def __init__(
        self, options: RecordOptions | PtraceOptions, console: Console, resources: ExitStack
    ) -> None:
        self._server = self._flight = None
        self.destination = destination = Destination(options.output)
        if options.flight:
            from gatorpy.record.flight.recorder import FlightRecorder

            self.writer = writer = Writer(Destination(os.devnull), options.codec, None)
            self._flight = FlightRecorder(options.flight, destination, writer, console, resources)
        else:
            self.writer = Writer(destination, options.codec, options.max_bytes)
        if options.live and options.live.address:
            from gatorpy.record.live.server import Server

            self._server = Server(options.live, self.writer, resources)
            console.announce(*self._server.announcement())

    @property
    def size_bytes(self) -> int:
        return self._flight.size_bytes if self._flight else self.writer.bytes_written

    @property
    def kept(self) -> Kept | None:
        return self._flight.kept if self._flight else None

    async def run(self, cutter: Cutter, snapshot: Snapshot) -> None:
        async with trio.open_nursery() as tasks:
            if self._flight:
                tasks.start_soon(self._flight.run, cutter, snapshot.files.keep_now)
            if self._server:
                await self._server.run(cutter)

    async def finish(self, interrupts: Interrupts) -> None:
        if self._flight:
            await finish_writing(interrupts, self._flight.finish)
        if self._server:
            await self._server.finish()
        if self._flight:
            self._flight.check()
