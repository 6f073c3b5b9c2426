"""What a perf.data's tracepoints and switch records say of the schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gatorpy.arrays.table import Array, groups
from gatorpy.formats.kernel import tracepoint
from gatorpy.formats.kernel.perf_abi import EventType, Flag, Misc, Record, Sample
from gatorpy.formats.stream.framing import Body
from gatorpy.formats.stream.roles import SCHEDULER_TRACEPOINTS, SYSCALL_TRACEPOINTS, WAKING, Role
from gatorpy.read.perf_data.columns import Columns
from gatorpy.read.perf_data.events import ENABLE_ON_EXEC
from gatorpy.read.perf_data.metadata import PerfMetadata
from gatorpy.read.records import Layout, field_spans, low_half, raw_integers

_SYSCALLS = dict(zip(SYSCALL_TRACEPOINTS, (Role.SYSCALL, Role.SYSCALL_RETURN), strict=True))
_WITH_CHAINS = {Role.SWITCH: Role.SLEEP, Role.WAKEUP: Role.WAKER}
_STOPPING_NS = 5_000_000
_ORDER = Sample.TID | Sample.TIME


class Schedule:
    """Gives events their further roles, and numbers each CPU's switches as a capture does."""

    def __init__(self, metadata: PerfMetadata) -> None:
        self._metadata = metadata
        self._switches: Counter[int] = Counter()  # by CPU
        self._last_ns: dict[int, int] = {}
        self._opened = Counter(metadata.ids.values())
        self._has_waking = WAKING in map(metadata.name, range(len(metadata.events)))
        self.roles = [self._roles(index) for index in range(len(metadata.events))]
        if self.has(Role.SWITCH):
            self._drop(Role.SWITCH_RECORDS)
        else:
            self._drop(*SCHEDULER_TRACEPOINTS.values(), *_WITH_CHAINS.values())

    @property
    def is_system_wide(self) -> bool:
        if self._metadata.is_system_wide is None:  # an older perf does not say, but has habits
            events = self._metadata.events
            return all(one.has(Sample.CPU) and not one.flags & ENABLE_ON_EXEC for one in events)
        return self._metadata.is_system_wide

    @property
    def has_switches(self) -> bool:
        return self.has(Role.SWITCH) or self.has(Role.SWITCH_RECORDS)

    def has(self, role: Role) -> bool:
        return any(role in roles for roles in self.roles)

    def format_of(self, index: int) -> str | None:
        event = self._metadata.events[index]
        is_traced = event.type == EventType.TRACEPOINT and event.has(Sample.RAW)
        return self._metadata.formats.get(event.config) if is_traced else None

    def numbers(self, columns: Columns) -> Array:
        """Returns each switch's place on its CPU. A loss takes a place too."""
        is_switch = np.array([Role.SWITCH in roles for roles in self.roles])[columns.event]
        is_counted = is_switch & (columns.type == Record.SAMPLE) | (columns.type == Record.LOST)
        if self.has(Role.SWITCH_RECORDS):
            is_out = columns.words[columns.start] >> np.uint64(32) & np.uint64(Misc.SWITCH_OUT) != 0
            is_counted |= is_out & (columns.type == Record.SWITCH_CPU_WIDE)
        rows, numbers = np.flatnonzero(is_counted), np.zeros(len(is_counted), np.int64)
        for cpu, own in groups(columns.cpu[rows]):
            numbers[rows[own]] = self._switches[cpu] + 1 + np.arange(len(own))
            self._switches[cpu] += len(own)
            self._last_ns[cpu] = int(columns.time_ns[rows[own]].max())
        return numbers

    def whole_until_ns(self, end_ns: int) -> int:
        """perf goes to each CPU in turn to stop its events, so the last moment is seen in part."""
        lasts_ns = self._last_ns.values() if self.has_switches and self.is_system_wide else ()
        return min(
            (ns + 1 for ns in lasts_ns if end_ns - _STOPPING_NS < ns < end_ns), default=end_ns
        )

    def readings(self, time_ns: int, state: str) -> Iterator[Body]:
        is_wide = self.has_switches and self.is_system_wide
        for cpu in range(self._metadata.cpu_count) if is_wide else ():
            switches = self._switches[cpu] * (state == "off")
            yield {
                "time_ns": time_ns,
                "cpu": cpu,
                "state": state,
                "switches": switches,
                "counts": {},
            }

    def is_of_pid_namespace(self, columns: Columns) -> bool:
        """There, a switch's payload and its record have different ids for the same thread."""
        index = next((n for n, roles in enumerate(self.roles) if Role.SWITCH in roles), None)
        text = None if index is None else self.format_of(index)
        if index is None or not (field := tracepoint.parse("", text or "").fields.get("prev_pid")):
            return False
        is_own = (columns.event == index) & (columns.type == Record.SAMPLE) & columns.is_sound
        layout = Layout(*(getattr(self._metadata.events[index], name) for name in Layout._fields))
        starts = field_spans(columns.words, columns.start[is_own], layout)[0][Sample.RAW][0]
        outer = raw_integers(columns.words, 8 * starts + 4 + field.offset, 4, signed=True)
        local = low_half(columns.task[is_own] >> np.uint64(32))
        return bool(2 * ((outer != local) & (local >= 0)).sum() > (outer > 0).sum())

    def _roles(self, index: int) -> list[Role]:
        metadata, event = self._metadata, self._metadata.events[index]
        opened = self._opened[index] * (event.sample_type & _ORDER == _ORDER)
        # On only some CPUs, a thread that went elsewhere would seem to sleep.
        is_whole = event.has(Sample.CPU) and opened >= metadata.online_count > 0
        roles = [Role.SWITCH_RECORDS] * bool(event.flags & Flag.CONTEXT_SWITCH and is_whole)
        if not self.format_of(index):
            return roles
        name, roles = metadata.name(index), [*roles, Role.TRACEPOINT]
        if name == "sched:sched_wakeup" and not self._has_waking:
            name = WAKING
        if event.period != 1 or event.flags & Flag.FREQ or event.has(Sample.READ) or not opened:
            return roles
        if role := SCHEDULER_TRACEPOINTS.get(name) if is_whole and self.is_system_wide else None:
            has_chains = event.has(Sample.CALLCHAIN) and role in _WITH_CHAINS
            return [*roles, role, *([_WITH_CHAINS[role]] if has_chains else [])]
        return [*roles, _SYSCALLS[name]] if name in _SYSCALLS else roles

    def _drop(self, *dropped: Role) -> None:
        self.roles = [[role for role in roles if role not in dropped] for roles in self.roles]
