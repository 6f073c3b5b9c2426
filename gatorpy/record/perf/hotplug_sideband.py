"""Keeps the workload's forks, execs and maps in view on a CPU that is coming back online.

A CPU's own events can be opened only once it is running, and the scheduler hands a new, idle CPU
the very next fork. Events bound to tasks can be opened while it is away, so they bridge the gap.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from gatorpy.errors import GatorpyError
from gatorpy.events.plan import SIDEBAND
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.linux import own_process
from gatorpy.linux.perf.perf_event import SELF, PerfEvent
from gatorpy.linux.perf.ring import PAGE_BYTES
from gatorpy.record.descriptions import describe_event
from gatorpy.record.notices import Notices
from gatorpy.record.perf.drain import Drain
from gatorpy.record.perf.rings import RingMaker
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.writer import Writer

_INHERITED = replace(
    SIDEBAND, attr=replace(SIDEBAND.attr, flags=SIDEBAND.attr.flags | Flag.INHERIT)
)


class HotplugSideband(AbstractContextManager["HotplugSideband"]):
    """Best effort: whatever one misses is looked for in /proc afterwards."""

    def __init__(self, table: ProcessTable, drain: Drain, writer: Writer, notices: Notices) -> None:
        self._table = table
        self._drain = drain
        self._writer = writer
        self._rings = RingMaker(SELF, PAGE_BYTES, None, notices)
        self._events: dict[int, list[PerfEvent]] = {}

    def __exit__(self, *_: object) -> None:
        for cpu in list(self._events):
            self.close(cpu)

    def open(self, cpu: int) -> None:
        self._drain.take_sideband()
        tids = self._table.workload_threads()
        if cpu in self._events or not 0 < len(tids) < own_process.free_descriptors() // 4:
            return
        self._events[cpu] = events = []
        key = ~cpu  # beside the CPU's own rings
        with suppress(OSError, GatorpyError):
            if key not in self._drain.rings:
                self._drain.add(key, self._rings.make(cpu))
            for tid in tids:
                with suppress(ProcessLookupError):
                    events.append(PerfEvent(_INHERITED.attr, tid, cpu))
                    events[-1].write_to(self._drain.rings[key].sideband.owner)
        describe_event(self._writer, _INHERITED, cpu, [event.id() for event in events])

    def close(self, cpu: int) -> None:
        for event in self._events.pop(cpu, ()):
            event.close()

    def release(self, cpu: int) -> None:
        """Drains and frees its rings, which is slower than `close` and can wait."""
        if ~cpu in self._drain.rings:
            self._drain.remove(~cpu)
