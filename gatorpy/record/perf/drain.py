"""Copies the rings into the writer's queue: when one reaches its watermark, and on a timer."""

from __future__ import annotations

import mmap
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import trio

from gatorpy.events.plan import Planned
from gatorpy.formats.kernel import sideband
from gatorpy.formats.kernel.perf_abi import COMMON_FIELDS, DUMMY, Flag
from gatorpy.formats.kernel.sideband import Exit, Fork, SideBand
from gatorpy.formats.stream.framing import Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.linux import own_process, processes
from gatorpy.linux.clocks import now_ns
from gatorpy.linux.perf.perf_event import SELF, PerfEvent
from gatorpy.linux.priority import MOST_WEIGHT, Priority
from gatorpy.record.descriptions import describe_event
from gatorpy.record.notices import Notices
from gatorpy.record.perf.rings import CpuRings, OwnedRing
from gatorpy.record.perf.scanning import (
    count_lost,
    estimate_samples,
    id_bytes,
    shows_throttling,
    split_records,
)
from gatorpy.record.perf.stack_copies import StackCopies
from gatorpy.record.process_table import ProcessTable
from gatorpy.record.writer import Writer

PASS_S = 0.2
# A burst of execs then costs one wake-up, not hundreds, and a brief program is still seen alive.
_SIDEBAND_REST_S = 0.015
# While the workload starts programs, their command lines must be read before they are gone.
_EAGER_REST_S, _EAGER_NS = 0.002, 20_000_000
_ROOM_S = 0.01
_MOST_RIVALS = 4  # threads for each CPU. Among more, each of ours keeps the share that it has here
_CROWD_NS = 10_000_000  # between two counts of them
_SLACK_NS = 50_000_000  # for a record that has its time but is not yet in its ring
_FRAME_BYTES = 32 << 20  # well inside what readers accept
_SIDEBAND_FRAME_BYTES = 64 << 10
_OVERDRAFT_BYTES = 4 << 20
_DATA_MAPS = Flag(1 << 17)  # mmap_data


class Drain:
    def __init__(
        self,
        writer: Writer,
        table: ProcessTable,
        notices: Notices,
        copies: StackCopies,
        pass_s: float | None = None,
    ) -> None:
        self._copies = copies
        self._pass_s = pass_s or PASS_S
        self._slack_ns = min(_SLACK_NS, int(self._pass_s * 1e9 * 2 / 3))
        self.on_stacks: Callable[[bytes], None] = lambda _: None
        self.priority = Priority()
        self.lost = 0
        self.samples: Counter[int] = Counter()  # estimates, by CPU
        self.wakeups: Counter[int] = Counter()
        self.rings: dict[int, CpuRings] = {}
        self._most_running = _MOST_RIVALS * (os.cpu_count() or 1)
        self._new_threads = self._counted_ns = 0
        self._unwritten: dict[int, bytearray] = defaultdict(bytearray)  # side-band, by CPU
        self._early: list[SideBand] = []  # for the table, after the next take
        self._writer = writer
        self._table = table
        self._notices = notices
        self._burst_end = trio.Event()  # one ring's watcher follows a burst for them all
        self._burst_end.set()
        self._tasks: trio.Nursery

    async def run(
        self,
        settled_ns: Callable[[], int | None],
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """`settled_ns` gives the time up to which all context is written, or None for none yet."""
        async with trio.open_nursery() as self._tasks:
            self._tasks.start_soon(self._copies.run)
            task_status.started()
            while True:
                await trio.sleep(self._pass_s)
                began_ns, self._new_threads = now_ns(), self._new_threads // 2
                # Many CPUs can hold more than the queue does. The pass goes on from where it
                # stopped, or the last of them would never be drained.
                left = list(self.rings)
                while left := self._take_cpus(left, is_pass=True):  # noqa: ASYNC110
                    await trio.sleep(_ROOM_S)
                if settled := settled_ns():
                    flushed_ns = min(began_ns - self._slack_ns, settled)
                    self._writer.put(Kind.FLUSH, {"time_ns": flushed_ns})
                    self._table.forget_dead(flushed_ns)

    def add(self, cpu: int, rings: CpuRings) -> None:
        self.rings[cpu] = rings
        for ring in rings.of_data:
            self._tasks.start_soon(self._watch_data, ring, rings)
        self._tasks.start_soon(self._watch_sideband, rings.sideband)

    def connect(self, planned: Planned, event: PerfEvent, cpu: int) -> None:
        """Has an event write to the CPU's ring for its kind of record."""
        rings = self.rings[cpu]
        if planned.holds_data:
            assert rings.stacks
            self._copies.expect(planned, [event.id()])
            event.write_to(rings.stacks.owner)
            return
        if planned.role is Role.SAMPLER:
            rings.data.sampler_ids.add(id_bytes(event.id()))
        event.write_to(rings.data.owner)

    def exit_ring(self, cpu: int, counter: int) -> OwnedRing:
        """A ring for one inherited counter alone. An exiting thread writes its count for every CPU
        from the CPU that it is on. A ring can't take two CPUs' writes at once: its head sticks, and
        all that follows is lost uncounted. The kernel does serialise one counter's exits."""
        rings = self.rings[cpu]
        if counter not in rings.exits:
            rings.exits[counter] = rings.make_exit_ring()
            self._tasks.start_soon(self._watch_data, rings.exits[counter], rings)
        return rings.exits[counter]

    def remove(self, cpu: int) -> None:
        """Takes the last of a CPU's records, however full the queue is, and closes its rings."""
        if not self.rings[cpu].sideband.ring.is_empty():
            self.take_sideband()
        self._put_sideband()
        with self.rings.pop(cpu) as rings:
            for ring in rings.of_data:
                self._take_data(ring, rings)
            for ring in (*rings.of_data, rings.sideband):
                if ring.may_hide_loss:
                    self._reveal_loss(ring, rings)

    def take_all(self) -> bool:
        """Drains every ring. Returns False if the queue had no room. Records then wait in their
        rings, and the kernel drops and counts what won't fit."""
        return not self._take_cpus(list(self.rings), is_pass=False)

    def take_sideband(self) -> bool:
        """Returns whether there was any."""
        # All CPUs together: a fork on one and the exec on another must be seen in order.
        began_ns = now_ns()
        taken = [self._take(rings.sideband, "sideband") for rings in self.rings.values()]
        if not any(taken) and not self._early:
            self._match_crowd()
            return False
        records = [record for data in taken if data for record in sideband.decode_all(data)]
        kinds = Counter(map(type, records))
        self._new_threads = max(0, self._new_threads + kinds[Fork] - kinds[Exit])
        self._match_crowd()
        # What led to a newer one may have come to a ring that was already taken.
        due = self._early + [record for record in records if record.time_ns < began_ns]
        self._early = [record for record in records if record.time_ns >= began_ns]
        self._table.apply(sorted(due, key=lambda record: record.time_ns))
        return True

    def _take_cpus(self, cpus: list[int], is_pass: bool) -> list[int]:
        """Returns those that the queue had no room for."""
        if not self._has_room(sideband=True):
            return cpus
        self.take_sideband()
        if is_pass:
            self._put_sideband()
        for index, cpu in enumerate(cpus):
            if not self._has_room():
                return cpus[index:]
            if rings := self.rings.get(cpu):
                for ring in rings.of_data:
                    self._take_data(ring, rings)
        return []

    def _match_crowd(self) -> None:
        """New threads count even if they sleep. They often all set off at once, and it would then
        be too late to ask for a turn."""
        threads = self._new_threads
        if now_ns() > self._counted_ns + _CROWD_NS:
            self._counted_ns, threads = now_ns(), max(threads, processes.running_threads() or 0)
        self.priority.claim(threads / self._most_running)

    def _has_room(self, sideband: bool = False) -> bool:
        # Names are worth more than samples, so they may overdraw the queue a little.
        return self._writer.room > (-_OVERDRAFT_BYTES if sideband else 0)

    async def _watch_data(self, ring: OwnedRing, rings: CpuRings) -> None:
        while await _woken(ring):
            self._match_crowd()
            self.wakeups[ring.cpu] += 1
            if self._has_room():
                self._take_data(ring, rings, is_searched=False)  # throttling shows at a pass

    async def _watch_sideband(self, ring: OwnedRing) -> None:
        while await _woken(ring):
            if self._burst_end.is_set():
                self._burst_end = trio.Event()
                await self._follow_burst()
                self._burst_end.set()
            else:
                await self._burst_end.wait()

    async def _follow_burst(self) -> None:
        """A wake-up that fires during a rest is lost, so look again until nothing has come."""
        while self._has_room(sideband=True) and self.take_sideband():
            is_eager = now_ns() - self._table.changed_ns < _EAGER_NS
            await trio.sleep(_EAGER_REST_S if is_eager else _SIDEBAND_REST_S)

    def _take_data(self, ring: OwnedRing, rings: CpuRings, is_searched: bool = True) -> None:
        if ring is rings.stacks:
            data, is_searched = self._take_stacks(ring), True
        elif (data := self._take(ring, "data")) and ring.sampler_ids:
            self.samples[ring.cpu] += round(estimate_samples(data, ring.sampler_ids))
        else:
            return
        if is_searched and shows_throttling(data):
            self._notices.add(
                "throttled",
                "the kernel throttled the sampler, so some samples were never taken. Lower the"
                " rate, or raise kernel.perf_event_max_sample_rate.",
            )

    def _take_stacks(self, ring: OwnedRing) -> bytes:
        if ring.ring.is_empty():
            return b""
        with ring.ring.records() as records:
            self.take_sideband()  # whose each sample is follows from the forks before it
            data, demands = self._copies.cut(records)
        if Role.SAMPLER in demands:
            self.samples[ring.cpu] += demands[Role.SAMPLER].samples
        self.on_stacks(data)
        self._copies.sizes.note(demands, is_crowded=ring.was_crowded)
        return self._write(ring, "data", data)

    def _take(self, ring: OwnedRing, name: str) -> bytes:
        return self._write(ring, name, ring.ring.take())

    def _write(self, ring: OwnedRing, name: str, data: bytes) -> bytes:
        if not data:
            return data
        if ring.was_crowded:
            self.priority.claim(MOST_WEIGHT)
        # The kernel reports a loss with the next record that fits, and loses only when full.
        was_full = ring.ring.least_room < ring.largest_record
        if was_full or ring.may_hide_loss:
            self.lost += count_lost(data)
        ring.may_hide_loss = was_full
        if name != "sideband":
            self._put(ring.cpu, name, data)
        else:
            self._unwritten[ring.cpu] += data
            if len(self._unwritten[ring.cpu]) > _SIDEBAND_FRAME_BYTES:
                self._put_sideband()
        return data

    def _put_sideband(self) -> None:
        """It is taken a few records at a time, and a frame for each few would cost more than they
        do."""
        while self._unwritten:
            cpu, data = self._unwritten.popitem()
            self._put(cpu, "sideband", bytes(data))

    def _put(self, cpu: int, name: str, data: bytes) -> None:
        for piece in split_records(data, _FRAME_BYTES):
            self._writer.put(Kind.DATA, {"cpu": cpu, "ring": name, "data": piece})

    def _reveal_loss(self, ring: OwnedRing, rings: CpuRings) -> None:
        """Writes one record, which makes the kernel report a last loss. It is of a type that
        readers skip, or the recorder would seem a part of the workload."""
        flags = DUMMY.flags & ~Flag.DISABLED | _DATA_MAPS | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCKID
        attr = replace(DUMMY, flags=flags, sample_type=COMMON_FIELDS)
        with suppress(OSError), PerfEvent(attr, SELF, ring.cpu) as event:
            event.write_to(ring.owner)
            planned, in_stacks = Planned("flush", Role.SIDEBAND, attr), ring is rings.stacks
            describe_event(self._writer, planned, ring.cpu, [event.id()], stack_ring=in_stacks)
            with own_process.running_on(ring.cpu):
                mmap.mmap(-1, 1, mmap.MAP_PRIVATE).close()
        data = self._take_stacks(ring) if ring is rings.stacks else self._take(ring, "data")
        if not data and ring.ring.least_room < ring.ring.size // 8:
            self._notices.add_for_cpu(
                "loss_uncounted",
                "a ring of {cpus} was full when it closed, so more records may be lost.",
                ring.cpu,
            )


async def _woken(ring: OwnedRing) -> bool:
    """Waits for a ring's watermark. Returns False once the ring is closed."""
    if ring.owner.fd < 0:
        return False
    try:
        await trio.lowlevel.wait_readable(ring.owner.fd)
    except trio.ClosedResourceError:
        return False
    return ring.owner.fd >= 0
