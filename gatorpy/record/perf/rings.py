"""Each CPU's rings, and how large the locked-memory limit lets them be."""

from __future__ import annotations

import errno
import logging
from contextlib import AbstractContextManager, ExitStack
from dataclasses import field, replace

import trio

from gatorpy.errors import GatorpyError
from gatorpy.formats.kernel.perf_abi import DUMMY, Flag
from gatorpy.frozen import frozen
from gatorpy.linux import own_process
from gatorpy.linux.machine import online_cpus
from gatorpy.linux.perf.perf_event import SELF, PerfEvent
from gatorpy.linux.perf.ring import PAGE_BYTES, Ring
from gatorpy.record.notices import Notices
from gatorpy.record.options import DEFAULT_RING_BYTES
from gatorpy.text.words import format_size

_SIDEBAND_BYTES = 512 << 10
_WAKING_BYTES = 1 << 20
_AMPLE_BYTES = 1 << 20
_EXIT_RECORD_BYTES = 256  # a thread's count, with room to spare
log = logging.getLogger(__name__)
_ALL_DATA_BYTES = 128 << 20  # as far as rings of the least size allow
_LEAST_BYTES = 1 << 20


def default_ring_bytes(cpus: int, rings: int = 1) -> int:
    """Locked memory is taken from the workload, so many CPUs get smaller rings. Each CPU is to
    have `rings` times this size."""
    share = 1 << (_ALL_DATA_BYTES // max(1, cpus * rings)).bit_length() - 1
    return max(_LEAST_BYTES >> (rings - 1), min(DEFAULT_RING_BYTES, share))


class OwnedRing(AbstractContextManager["OwnedRing"]):
    """A ring and the dummy event that owns it. Other events join it with `write_to`."""

    def __init__(
        self, pid: int, cpu: int, size: int, watermark: int, largest_record: int = 1 << 16
    ) -> None:
        flags = DUMMY.flags | Flag.WATERMARK | Flag.USE_CLOCKID
        with ExitStack() as stack:
            attr = replace(DUMMY, flags=flags, watermark=watermark)
            self.owner = stack.enter_context(PerfEvent(attr, pid, cpu))
            self.ring = stack.enter_context(Ring(self.owner.fd, size))
            self._resources = stack.pop_all()
        self.cpu = cpu
        self.largest_record = largest_record
        self.may_hide_loss = False
        self.sampler_ids: set[bytes] = set()

    @property
    def was_crowded(self) -> bool:
        return self.ring.least_room < self.ring.size // 2

    def __exit__(self, *_: object) -> None:
        trio.lowlevel.notify_closing(self.owner.fd)
        self._resources.close()


@frozen
class CpuRings(AbstractContextManager["CpuRings"]):
    data: OwnedRing
    sideband: OwnedRing
    # For samples with registers or a stack, so that they can be walked without the switches, and
    # can't crowd those out.
    stacks: OwnedRing | None = None
    exits: dict[int, OwnedRing] = field(default_factory=dict)  # see `Drain.exit_ring`

    @property
    def of_data(self) -> list[OwnedRing]:
        """Returns every ring but the side-band ring."""
        return [ring for ring in (self.data, self.stacks, *self.exits.values()) if ring]

    def __exit__(self, *_: object) -> None:
        with self.sideband, ExitStack() as stack:
            for ring in self.of_data:
                stack.enter_context(ring)

    def make_exit_ring(self) -> OwnedRing:
        # In proportion, so that these fit in what the locked-memory limit has left.
        size = max(PAGE_BYTES, self.sideband.ring.size // 8)
        while True:
            try:
                return OwnedRing(SELF, self.data.cpu, size, size // 4, _EXIT_RECORD_BYTES)
            except OSError as failure:
                size = _halved(size, failure)


class RingMaker:
    def __init__(
        self,
        pid: int,
        size: int,
        watermark: int | None,
        notices: Notices,
        stacks_factor: int = 0,
        is_steady: bool = False,
    ) -> None:
        """The ring for stacks is `stacks_factor` times the data ring's size. It `is_steady` if its
        samples come at a set rate, and never in bursts."""
        self._stacks_factor, self._is_steady = stacks_factor, is_steady
        self._pid = pid
        self._wanted = max(PAGE_BYTES, 1 << (size - 1).bit_length())
        self.size = self._wanted
        self._watermark = watermark
        self._notices = notices

    @property
    def is_limited(self) -> bool:
        return self.size < self._wanted

    @property
    def stacks_size(self) -> int:
        return self.size * self._stacks_factor

    def fit(self, cpus: int) -> None:
        """Shares the limit out, so that the first CPUs don't take all of it."""
        limit = own_process.lockable_bytes(len(online_cpus()))
        while limit is not None and self.size > PAGE_BYTES:
            exits = 4 * (self._sideband_size // 8 + PAGE_BYTES)  # room for four counters
            data = self.size + self.stacks_size + self._sideband_size
            if cpus * (data + 3 * PAGE_BYTES + exits) <= limit:
                break
            self.size //= 2

    def make(self, cpu: int) -> CpuRings:
        while True:
            try:
                return self._make(cpu)
            except OSError as failure:
                self.size = _halved(self.size, failure)

    def announce(self, was_asked: bool) -> None:
        """Most users' limits allow a little less than the default, which does no harm."""
        if self.is_limited and (was_asked or self.size < _AMPLE_BYTES):
            self._notices.add(
                "small_rings",
                f"rings are {format_size(self.size)} a CPU, not {format_size(self._wanted)}, to fit"
                f" the locked-memory limit ({own_process.describe_lock_limit()}).",
            )

    @property
    def _sideband_size(self) -> int:
        # A small -m is no reason to lose names, but a small limit binds both rings.
        if not self.is_limited:
            return _SIDEBAND_BYTES
        return max(PAGE_BYTES, min(_SIDEBAND_BYTES, self.size // 2))

    def _make(self, cpu: int) -> CpuRings:
        with ExitStack() as stack:
            data = stack.enter_context(self._data_ring(cpu, "data", self.size))
            stacks = None
            if self.stacks_size:
                stacks = stack.enter_context(self._data_ring(cpu, "stacks", self.stacks_size))
            sideband = OwnedRing(self._pid, cpu, self._sideband_size, 1)
            stack.pop_all()
        log.info("CPU %d: side-band ring of %s", cpu, format_size(self._sideband_size))
        return CpuRings(data, sideband, stacks)

    def _data_ring(self, cpu: int, name: str, size: int) -> OwnedRing:
        # A wake-up that fires while we are not waiting is lost. At a quarter, two more follow.
        usual = min(size // 4, _WAKING_BYTES)
        if name == "stacks" and self._is_steady:  # most of its room is never read
            eighths = (
                3 if own_process.has_one_cpu() else 2
            )  # there, each wake-up stops the workload
            usual = min(size // 8, _WAKING_BYTES) * eighths
        watermark = min(self._watermark or usual, size * 3 // 4)
        ring = OwnedRing(self._pid, cpu, size, watermark)
        log.info(
            "CPU %d: %s ring of %s waking at %s", cpu, name, *map(format_size, (size, watermark))
        )
        return ring


def _halved(size: int, failure: OSError) -> int:
    """The size to try next. The allowance is per user, so another profiler may hold some of it."""
    if failure.errno not in (errno.EPERM, errno.ENOMEM):
        raise failure
    if size == PAGE_BYTES:
        raise GatorpyError(
            "can't map even the smallest rings: the locked-memory limit is used up"
            f" ({own_process.describe_lock_limit()}).",
            "End other profilers, raise ulimit -l, or run with sudo.",
        ) from None
    return size // 2
