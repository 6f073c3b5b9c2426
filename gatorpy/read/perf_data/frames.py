"""A perf.data as the frames of a capture, so that the one reader serves both."""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import field
from functools import cached_property

import numpy as np

from gatorpy.arrays.table import Array, groups
from gatorpy.errors import CaptureError
from gatorpy.formats.kernel.perf_abi import Misc, Record
from gatorpy.formats.stream.framing import Body, Frame, Kind
from gatorpy.formats.stream.roles import Role
from gatorpy.frozen import mutable
from gatorpy.read.perf_data import descriptions as describe
from gatorpy.read.perf_data.binaries import PerfBinaries, replaced_paths
from gatorpy.read.perf_data.columns import NO_CPU, Columns, Layouts
from gatorpy.read.perf_data.descriptions import Draft
from gatorpy.read.perf_data.events import sampled_groups
from gatorpy.read.perf_data.input import PerfInput
from gatorpy.read.perf_data.maps import MMAP, Map, MappedFile, decode_map
from gatorpy.read.perf_data.origin import Origin
from gatorpy.read.perf_data.rounds import Backlog, RecordTimes
from gatorpy.read.perf_data.samples import GroupRises, rewrite_samples
from gatorpy.read.perf_data.schedule import Schedule
from gatorpy.read.perf_data.walk import HEADER, RecordRun
from gatorpy.read.records import SearchedFrame, low_half

_CHUNK_BYTES = 2 << 20
_COUNTS_ITS_LOSSES = 1 << 4  # in `read_format`
MAPS = (MMAP, Record.MMAP2)
# The others that a capture has, with the length of their fixed fields.
_FIXED_BYTES: dict[int, int] = {
    Record.LOST: 16,
    Record.COMM: 8,
    Record.EXIT: 24,
    Record.FORK: 24,
    Record.THROTTLE: 24,
    Record.LOST_SAMPLES: 8,
    Record.SWITCH: 0,
    Record.SWITCH_CPU_WIDE: 8,
}
TYPES = (*MAPS, *_FIXED_BYTES)
_SWITCHES = (Record.SWITCH, Record.SWITCH_CPU_WIDE)
_TRAILER = struct.Struct("<QQQ")
_IDS = struct.Struct("<ii")
_MADE_UP_FORK = 1 << 13
_FILTERED = 1 << 15  # samples that a BPF filter dropped, as it was asked to
_LONGEST_BODY = 8192  # a path has at most 4096 bytes


def own_fields(record: bytes) -> bytes | None:
    """Returns the fields of a record of `TYPES` other than a map, or None if it is not about the
    host's real events. Raises ValueError if it is damaged."""
    kind, misc, _ = HEADER.unpack_from(record)
    end = HEADER.size + _FIXED_BYTES[kind]
    if kind == Record.COMM:
        end = record.index(b"\0", end) + 1
    if len(record) < end:
        raise ValueError("the record is too short")
    fields = record[HEADER.size : end]
    # perf makes up a fork for each task that it finds running, which would bring the wrong maps.
    is_made_up = kind == Record.FORK and (misc & _MADE_UP_FORK or not any(fields[16:]))
    is_filtered = kind == Record.LOST_SAMPLES and misc & _FILTERED
    return None if is_made_up or is_filtered or misc & Misc.CPUMODE_MASK > Misc.USER else fields


def lost_count(fields: bytes) -> int:
    count = int.from_bytes(fields[-8:], "little")
    if count >= 2**40:
        raise ValueError("no recording loses so much")
    return count


def capture_record(kind: int, misc: int, fields: bytes, trailer: tuple[int, int, int]) -> bytes:
    """`trailer` is the task, the time and the event's id."""
    if len(fields) > _LONGEST_BODY:
        raise ValueError("the record is too long")
    body = fields + bytes(-len(fields) % 8) + _TRAILER.pack(*trailer)
    return HEADER.pack(kind, misc, HEADER.size + len(body)) + body


@mutable
class TaskRecord:
    """The processes that perf found in /proc as it began, as `process` frames."""

    _bodies: dict[int, Body] = field(default_factory=dict)

    def add_name(self, fields: bytes) -> None:
        pid, tid = _IDS.unpack_from(fields)
        if pid > 0 and tid > 0:
            self._body(pid)["threads"].append([tid, fields[_IDS.size : -1]])

    def add_parent(self, record: bytes) -> None:
        """From the fork that perf makes up. It tells the kernel's threads from the rest."""
        pid, parent_pid, tid = struct.unpack_from("<3i", record, HEADER.size)
        if pid == tid > 0 and parent_pid > 0:
            self._body(pid)["parent_pid"] = parent_pid

    def add_map(self, mapped: Map, inode: int) -> None:
        end = min(mapped.start + mapped.length, 2**64 - 1)
        if mapped.pid > 0:
            entry = [mapped.start, end, mapped.offset, inode, mapped.file.path]
            self._body(mapped.pid)["maps"].append(entry)

    def take(self) -> list[Body]:
        bodies, self._bodies = self._bodies, {}
        return [body for body in bodies.values() if body["threads"] or body["maps"]]

    def _body(self, pid: int) -> Body:
        empty = {"time_ns": 0, "end_ns": 0, "pid": pid, "parent_pid": 0, "threads": [], "maps": []}
        return self._bodies.setdefault(pid, empty)


class PerfFrames:
    def __init__(self, perf: PerfInput) -> None:
        self._perf = perf
        self._metadata = perf.metadata
        self._timeline = RecordTimes()
        self._found = TaskRecord()
        self._layouts: Layouts | None = None
        self._schedule = Schedule(self._metadata)
        self._groups: dict[int, GroupRises] = {}  # by leader
        self._tally: Counter[str] = Counter()
        self._cpus = {NO_CPU}  # those that need no more describing
        self._backlog = Backlog()
        self._is_counting = False

    def frames(self) -> Iterator[Frame]:
        for sequence, (kind, body) in enumerate(self._drafts()):
            if kind is Kind.DATA:
                yield SearchedFrame(kind.value, sequence, body, body.pop("starts"))
            else:
                yield Frame(kind.value, sequence, body)

    def _drafts(self) -> Iterator[Draft]:
        for runs in self._chunks():
            yield from self._descriptions(runs)
            if runs and self._layouts:
                yield from self._translate(self._layouts.columns(runs))
        if not self._layouts:
            raise CaptureError(
                f"{self._perf.name} is a perf.data file that can't be read: no event is described.",
                "Record it again.",
            )
        yield from self._ending()

    def _chunks(self) -> Iterator[list[RecordRun]]:
        """The piped form describes itself among its first records, so those wait for a sample."""
        runs: list[RecordRun] = []
        size, has_begun = 0, False
        for item in self._perf.items():
            if isinstance(item, RecordRun):
                runs.append(item)
                size += len(item.data)
                has_begun = has_begun or bool((_types(item) == Record.SAMPLE).any())
            elif item:
                self._metadata.read_record(item.type, item.data)
            if size >= _CHUNK_BYTES or (item is None and has_begun):
                self._perf.is_damaged |= not self._metadata.events
                yield runs
                runs, size = [], 0
        yield runs

    def _descriptions(self, runs: list[RecordRun]) -> Iterator[Draft]:
        metadata, known = self._metadata, len(self._layouts.events) if self._layouts else 0
        if len(metadata.events) > known:
            self._layouts, roles = Layouts(metadata), self._schedule.roles[:known]
            if known:  # the header has said what the schedule is made from
                self._schedule.roles = roles + [[] for _ in metadata.events[known:]]
            else:
                self._schedule = schedule = Schedule(metadata)
                is_apart = bool(runs) and schedule.is_of_pid_namespace(self._layouts.columns(runs))
                yield describe.header(metadata, schedule, is_apart)
                yield from self._new_cpus(range(metadata.cpu_count))
                yield Kind.SNAPSHOT_END, {"time_ns": 0}
            for index in range(known, len(metadata.events)):
                yield from describe.event(metadata, self._schedule, index)
            for leader, members in sampled_groups(metadata.events).items():
                if leader >= known:
                    self._groups[leader] = GroupRises(metadata.events[leader], len(members))

    def _new_cpus(self, cpus: Iterable[int]) -> Iterator[Draft]:
        new = sorted(set(cpus) - self._cpus)
        self._cpus.update(new)
        return describe.cpus(self._metadata, new)

    @cached_property
    def _binaries(self) -> PerfBinaries:
        metadata, perf = self._metadata, self._perf
        origin = Origin(metadata.hostname, metadata.kernel, perf.written_ns)
        can_look_ahead = metadata.build_ids and not perf.is_live
        replaced = replaced_paths(self._mapped_files()) if can_look_ahead else set()
        return PerfBinaries(metadata, origin, replaced)

    def _mapped_files(self) -> Iterator[MappedFile]:
        for run in (item for item in self._perf.items() if isinstance(item, RecordRun)):
            for start in run.starts[_types(run) == Record.MMAP2].tolist():
                record = bytes(run.data[start : start + HEADER.unpack_from(run.data, start)[2]])
                with suppress(ValueError):
                    if mapped := decode_map(record):
                        yield mapped.file

    def _translate(self, columns: Columns) -> Iterator[Draft]:
        # simpleperf dates the maps that it finds in /proc long before the recording.
        times_ns = self._timeline.advance(columns, self._metadata.is_simpleperf)
        is_wanted = np.isin(columns.type, TYPES)
        if not self._schedule.has(Role.SWITCH_RECORDS):
            is_wanted &= ~np.isin(columns.type, _SWITCHES)
        is_sample, numbers = columns.type == Record.SAMPLE, self._schedule.numbers(columns)
        self._perf.is_damaged |= bool((~columns.is_sound & (is_wanted | is_sample)).any())
        # By CPU: pieces of whole records, and the length of each record in words.
        records: dict[int, list[tuple[bytes | memoryview, Array | list[int]]]] = defaultdict(list)
        for row in np.flatnonzero(is_wanted & columns.is_sound).tolist():
            try:
                if record := self._other_record(columns, row, int(times_ns[row])):
                    records[int(columns.cpu[row])].append((record, [len(record) // 8]))
            except ValueError:
                self._perf.is_damaged = True
        rows = np.flatnonzero(is_sample & columns.is_sound)
        for event, indices in groups(columns.event[rows]):
            for cpu, piece in self._samples(columns, rows[indices], times_ns, event, numbers):
                records[cpu].append(piece)
        yield from self._new_cpus(records)
        yield from self._binaries.take_drafts()
        yield from ((Kind.PROCESS, body) for body in self._found.take())
        rows = np.flatnonzero((is_wanted | is_sample) & columns.is_sound)
        for cpu, indices in groups(columns.cpu[rows]):
            if cpu in records:
                earliest_ns = int(times_ns[rows[indices]].min())
                pieces, parts = zip(*records[cpu], strict=True)
                lengths = np.concatenate(parts)
                starts = np.cumsum(lengths) - lengths
                yield from self._backlog.add(cpu, earliest_ns, b"".join(pieces), starts)
        if self._timeline.complete_ns > self._backlog.flushed_ns:
            yield from self._start_counting()
            yield from self._backlog.flush(self._timeline.complete_ns)

    def _samples(
        self, columns: Columns, rows: Array, times_ns: Array, index: int, numbers: Array
    ) -> Iterator[tuple[int, tuple[memoryview, Array]]]:
        rows = rows[np.argsort(columns.cpu[rows], kind="stable")]
        event, group = self._metadata.events[index], self._groups.get(index)
        roles = self._schedule.roles[index]
        samples = rewrite_samples(columns, rows, times_ns[rows], event, group, roles, numbers)
        self._perf.is_damaged |= samples.is_damaged
        if samples.in_kernel:
            self._binaries.need_kernel(self._timeline.first_ns)
        edges = np.append(0, np.cumsum(samples.lengths))
        for cpu, indices in groups(columns.cpu[samples.rows]):
            words = samples.words[edges[indices[0]] : edges[indices[-1] + 1]]
            yield cpu, (words.data, samples.lengths[indices])

    def _other_record(self, columns: Columns, row: int, time_ns: int) -> bytes | None:
        record = columns.record_bytes(row)
        kind, misc, _ = HEADER.unpack_from(record)
        trailer = int(columns.task[row]), time_ns, int(columns.event[row])
        has_time = columns.time_ns[row] > 0
        if kind in MAPS:
            if (mapped := decode_map(record)) is None:
                return None
            if mapped.in_kernel:
                self._binaries.kernel.add(mapped)
                return None
            inode = self._binaries.number(mapped, time_ns if has_time else self._timeline.first_ns)
            if not time_ns:
                self._found.add_map(mapped, inode)
                return None
            return capture_record(Record.MMAP2, Misc.USER, mapped.record_body(inode), trailer)
        if (fields := own_fields(record)) is None:
            if kind == Record.FORK and not time_ns:
                self._found.add_parent(record)
            return None
        if kind == Record.COMM and not time_ns:
            self._found.add_name(fields)
            return None
        if kind == Record.LOST:
            self._tally["lost_in_rings"] += lost_count(fields)
        elif kind == Record.LOST_SAMPLES:
            # As it ends, perf adds each event's own total of what full rings cost it.
            event = self._metadata.events[trailer[2]]
            if event.read_format & _COUNTS_ITS_LOSSES and not has_time:
                self._tally["lost_by_events"] += lost_count(fields)
                return None
            self._tally["lost_by_hardware"] += lost_count(fields)
        return capture_record(kind, misc, fields, trailer)

    def _start_counting(self) -> Iterator[Draft]:
        if self._timeline.first_ns and not self._is_counting:
            self._is_counting = True
            yield from self._switch_counting(
                self._timeline.first_ns - self._schedule.has_switches, True
            )

    def _switch_counting(self, time_ns: int, is_on: bool) -> Iterator[Draft]:
        at_ns = time_ns if is_on else self._schedule.whole_until_ns(time_ns)
        yield Kind.COUNTING, {"time_ns": at_ns, "on": is_on}
        for body in self._schedule.readings(time_ns, "on" if is_on else "off"):
            yield Kind.READING, body

    def _ending(self) -> Iterator[Draft]:
        perf, tally, end_ns = self._perf, self._tally, self._timeline.last_ns
        yield from self._start_counting()
        if self._is_counting:
            yield from self._switch_counting(end_ns, False)
        yield from self._backlog.release_all(self._timeline.complete_ns if perf.is_cut else end_ns)
        yield from describe.shortfalls(self._metadata)
        yield from self._binaries.notices()
        if not perf.is_finished:
            yield describe.notice(
                "unfinished",
                "perf never finished this file, so it lacks build IDs and the events' names as"
                " typed. End perf with Ctrl-C, not SIGKILL.",
            )
        if not perf.is_cut:
            lost = max(tally["lost_in_rings"], tally["lost_by_events"]) + tally["lost_by_hardware"]
            unknown = dict.fromkeys(("reason", "recorder_cpu_s"))
            yield Kind.TRAILER, {"time_ns": end_ns, "lost": lost} | unknown


def _types(run: RecordRun) -> Array:
    return low_half(np.frombuffer(run.data, np.uint64)[run.starts // 8])
