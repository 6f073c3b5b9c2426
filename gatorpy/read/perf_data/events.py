"""An event as perf.data describes it, and the name that perf gives it."""

from __future__ import annotations

import struct

from gatorpy.formats.kernel.perf_abi import EventType, Flag, ReadFormat, Sample, Software
from gatorpy.formats.stream.limits import MAX_SAMPLE_COUNTERS
from gatorpy.frozen import frozen

SMALLEST_ATTR_BYTES = 64
ENABLE_ON_EXEC = 1 << 12
_EXCLUDE_HOST = 1 << 19
_PRECISE_SHIFT = 15
_ATTR = struct.Struct("<I4xQQQQQ4xIQQQQIiQ4xH")
_TRAILER = (Sample.TID, Sample.TIME, Sample.ID, Sample.STREAM_ID, Sample.CPU, Sample.IDENTIFIER)
_HARDWARE = (
    *("cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"),
    *("bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles"),
)
_SOFTWARE = (
    *("cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations"),
    *("minor-faults", "major-faults", "alignment-faults", "emulation-faults", "dummy"),
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = ("loads", "stores", "prefetches")
_MISSES = ("load-misses", "store-misses", "prefetch-misses")
_GENERIC: dict[tuple[int, int], str] = {
    **{(EventType.HARDWARE, config): name for config, name in enumerate(_HARDWARE)},
    **{(EventType.SOFTWARE, config): name for config, name in enumerate(_SOFTWARE)},
    **{
        (EventType.HW_CACHE, cache | operation << 8 | miss << 16): f"{cache_name}-{outcome}"
        for cache, cache_name in enumerate(_CACHES)
        for miss, outcomes in enumerate((_ACCESSES, _MISSES))
        for operation, outcome in enumerate(outcomes)
    },
}


@frozen
class PerfDataEvent:
    """The fields of `perf_event_attr` that matter to a reader."""

    type: int
    config: int
    period: int
    sample_type: int
    read_format: int
    flags: int
    bp_type: int
    config1: int
    config2: int
    branch_sample_type: int
    regs_user: int
    stack_user: int
    clock_id: int
    regs_intr: int
    max_stack: int

    @classmethod
    def parse(cls, attr: bytes) -> PerfDataEvent:
        """The structure grows with the kernel, and what an older one lacks is zero."""
        return cls(*_ATTR.unpack_from(attr.ljust(_ATTR.size, b"\0")))

    @property
    def precise(self) -> int:
        return self.flags >> _PRECISE_SHIFT & 3

    @property
    def plain_flags(self) -> int:
        return self.flags & ~(3 << _PRECISE_SHIFT)

    @property
    def is_dummy(self) -> bool:
        return (self.type, self.config) == (EventType.SOFTWARE, Software.DUMMY)

    def has(self, field: Sample) -> bool:
        return bool(self.sample_type & field)

    def place_in_sample(self, field: Sample) -> int | None:
        """Returns a field's offset in words from the header. Only for the fields up to PERIOD."""
        if not self.has(field):
            return None
        order = list(Sample)
        return 1 + sum(map(self.has, order[: order.index(field)]))

    def place_in_trailer(self, field: Sample) -> int | None:
        """Returns a field's offset in words from the end of any record but a sample."""
        if not (self.has(field) and self.flags & Flag.SAMPLE_ID_ALL):
            return None
        return sum(map(self.has, _TRAILER[_TRAILER.index(field) :]))

    def default_name(self) -> str:
        """Names the event, for a file that does not say what was typed."""
        if self.type == EventType.TRACEPOINT:
            return f"tracepoint {self.config}"
        unnamed = "raw" if self.type == EventType.RAW else f"type {self.type} config"
        name = _GENERIC.get((self.type, self.config), f"{unnamed} {self.config:#x}")
        levels = self._included(k=Flag.EXCLUDE_KERNEL, u=Flag.EXCLUDE_USER, h=Flag.EXCLUDE_HV)
        modifiers = ("" if levels == "kuh" else levels) + "p" * self.precise
        # perf spells out host and guest only where they differ from what it would have assumed.
        if self.flags & _EXCLUDE_HOST or bool(self.flags & Flag.EXCLUDE_GUEST) == bool(modifiers):
            modifiers += self._included(H=_EXCLUDE_HOST, G=Flag.EXCLUDE_GUEST)
        return f"{name}:{modifiers}" if modifiers else name

    def _included(self, **exclusions: int) -> str:
        return "".join(letter for letter, flag in exclusions.items() if not self.flags & flag)


def sampled_groups(events: list[PerfDataEvent]) -> dict[int, list[int]]:
    """Returns each `{a,b}:S` group's members, by leader. They follow it, with no period."""
    groups: dict[int, list[int]] = {}
    leader = None
    for index, event in enumerate(events):
        if event.period or event.is_dummy:
            is_leader = event.has(Sample.READ) and event.read_format & ReadFormat.GROUP
            leader = index if is_leader and not event.is_dummy else None
        elif leader is not None and index - leader < MAX_SAMPLE_COUNTERS:
            groups.setdefault(leader, []).append(index)
    return groups
