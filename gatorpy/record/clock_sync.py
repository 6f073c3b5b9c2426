"""Pairs the capture's clock with the others, so that a reader can convert, and see them jump."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

import trio

from gatorpy.formats.stream import Kind
from gatorpy.linux.clocks import read_clocks
from gatorpy.record.writer import Writer

SYNC_S = 1.0


def write_clocks(writer: Writer) -> None:
    writer.put(Kind.CLOCK, asdict(read_clocks()))


async def sync_clocks(writer: Writer, read_counters: Callable[[], None]) -> None:
    while True:
        write_clocks(writer)
        await trio.sleep(SYNC_S)
        read_counters()
