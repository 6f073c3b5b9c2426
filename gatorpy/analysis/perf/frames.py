"""A perf.data as the frames of a capture, so that the one reader serves both."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from gatorpy.analysis.perf import descriptions as describe
from gatorpy.analysis.perf.binaries import PerfBinaries, replaced_paths
from gatorpy.analysis.perf.descriptions import Draft
from gatorpy.analysis.perf.input import PerfInput
from gatorpy.analysis.table import groups
from gatorpy.errors import CaptureError
from gatorpy.formats.perf_abi import Misc, Record
from gatorpy.formats.perf_data import tasks
from gatorpy.formats.perf_data.columns import NO_CPU, Columns, Layouts
from gatorpy.formats.perf_data.maps import MappedFile, decode_map
from gatorpy.formats.perf_data.samples import rewrite_samples
from gatorpy.formats.perf_data.timeline import Timeline
from gatorpy.formats.perf_data.walk import HEADER, Run
from gatorpy.formats.records import Array, low_half
from gatorpy.formats.stream import Frame, Kind
from gatorpy.symbols.perf_origin import Origin

_CHUNK_BYTES = 2 << 20
_COUNTS_ITS_LOSSES = 1 << 4  # in `read_format`


class PerfFrames:
    def __init__(self, perf: PerfInput) -> None:
        self._perf = perf
        self._metadata = perf.metadata
        self._timeline = Timeline()
        self._found = tasks.Found()
        self._layouts: Layouts | None = None
        self._tally: Counter[str] = Counter()
        self._cpus = {NO_CPU}  # those that need no more describing
        self._flushed_ns = 0
        self._is_counting = False

    def frames(self) -> Iterator[Frame]:
        for sequence, (kind, body) in enumerate(self._drafts()):
            yield Frame(kind.value, sequence, body)

    def _drafts(self) -> Iterator[Draft]:
        for runs in self._chunks():
            yield from self._descriptions()
            if runs and self._layouts:
                yield from self._translate(self._layouts.columns(runs))
        if not self._layouts:
            raise CaptureError(
                f"{self._perf.name} is a perf.data file that can't be read: no event is described.",
                "Record it again.",
            )
        yield from self._ending()

    def _chunks(self) -> Iterator[list[Run]]:
        """The piped form describes itself among its first records, so those wait for a sample."""
        runs: list[Run] = []
        size, has_begun = 0, False
        for item in self._perf.items():
            if isinstance(item, Run):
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

    def _descriptions(self) -> Iterator[Draft]:
        metadata, known = self._metadata, len(self._layouts.events) if self._layouts else 0
        if len(metadata.events) > known:
            if not known:
                yield describe.header(metadata)
                yield from self._new_cpus(range(metadata.cpu_count))
                yield Kind.SNAPSHOT_END, {"time_ns": 0}
            yield from (describe.event(metadata, at) for at in range(known, len(metadata.events)))
            self._layouts = Layouts(metadata)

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
        for run in (item for item in self._perf.items() if isinstance(item, Run)):
            for start in run.starts[_types(run) == Record.MMAP2].tolist():
                record = run.data[start : start + HEADER.unpack_from(run.data, start)[2]]
                with suppress(ValueError):
                    if mapped := decode_map(record):
                        yield mapped.file

    def _translate(self, columns: Columns) -> Iterator[Draft]:
        # simpleperf dates the maps that it finds in /proc long before the recording.
        times_ns = self._timeline.advance(columns, self._metadata.is_simpleperf)
        is_wanted = np.isin(columns.type, tasks.TYPES)
        is_sample = columns.type == Record.SAMPLE
        self._perf.is_damaged |= bool((~columns.is_sound & (is_wanted | is_sample)).any())
        records: dict[int, list[bytes]] = defaultdict(list)  # by CPU
        for row in np.flatnonzero(is_wanted & columns.is_sound).tolist():
            try:
                if record := self._other_record(columns, row, int(times_ns[row])):
                    records[int(columns.cpu[row])].append(record)
            except ValueError:
                self._perf.is_damaged = True
        rows = np.flatnonzero(is_sample & columns.is_sound)
        for event, indices in groups(columns.event[rows]):
            for cpu, data in self._samples(columns, rows[indices], times_ns, event):
                records[cpu].append(data)
        yield from self._new_cpus(records)
        yield from self._binaries.take_drafts()
        yield from ((Kind.PROCESS, body) for body in self._found.take())
        for cpu, parts in records.items():
            body = {"cpu": None if cpu == NO_CPU else cpu, "ring": "data", "codec": "none"}
            yield Kind.DATA, body | {"data": b"".join(parts)}
        if self._timeline.complete_ns > self._flushed_ns:
            self._flushed_ns = self._timeline.complete_ns
            yield from self._start_counting()
            yield Kind.FLUSH, {"time_ns": self._flushed_ns}

    def _samples(
        self, columns: Columns, rows: Array, times_ns: Array, index: int
    ) -> Iterator[tuple[int, bytes]]:
        rows = rows[np.argsort(columns.cpu[rows], kind="stable")]
        samples = rewrite_samples(columns, rows, times_ns[rows], self._metadata.events[index])
        self._perf.is_damaged |= samples.is_damaged
        if samples.in_kernel:
            self._binaries.need_kernel(self._timeline.first_ns)
        edges = np.append(0, np.cumsum(samples.lengths))
        for cpu, indices in groups(columns.cpu[samples.rows]):
            yield cpu, samples.words[edges[indices[0]] : edges[indices[-1] + 1]].tobytes()

    def _other_record(self, columns: Columns, row: int, time_ns: int) -> bytes | None:
        record = columns.record_bytes(row)
        kind, misc, _ = HEADER.unpack_from(record)
        trailer = int(columns.task[row]), time_ns, int(columns.event[row])
        has_time = columns.time_ns[row] > 0
        if kind in tasks.MAPS:
            if (mapped := decode_map(record)) is None:
                return None
            if mapped.in_kernel:
                self._binaries.kernel.add(mapped)
                return None
            inode = self._binaries.number(mapped, time_ns if has_time else self._timeline.first_ns)
            if not time_ns:
                self._found.add_map(mapped, inode)
                return None
            return tasks.capture_record(Record.MMAP2, Misc.USER, mapped.record_body(inode), trailer)
        if (fields := tasks.own_fields(record)) is None:
            return None
        if kind == Record.COMM and not time_ns:
            self._found.add_name(fields)
            return None
        if kind == Record.LOST:
            self._tally["lost_in_rings"] += tasks.lost_count(fields)
        elif kind == Record.LOST_SAMPLES:
            # As it ends, perf adds each event's own total of what full rings cost it.
            event = self._metadata.events[trailer[2]]
            if event.read_format & _COUNTS_ITS_LOSSES and not has_time:
                self._tally["lost_by_events"] += tasks.lost_count(fields)
                return None
            self._tally["lost_by_hardware"] += tasks.lost_count(fields)
        return tasks.capture_record(kind, misc, fields, trailer)

    def _start_counting(self) -> Iterator[Draft]:
        if self._timeline.first_ns and not self._is_counting:
            self._is_counting = True
            yield Kind.COUNTING, {"time_ns": self._timeline.first_ns, "on": True}

    def _ending(self) -> Iterator[Draft]:
        perf, tally, end_ns = self._perf, self._tally, self._timeline.last_ns
        yield from self._start_counting()
        if self._is_counting:
            yield Kind.COUNTING, {"time_ns": end_ns, "on": False}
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


def _types(run: Run) -> Array:
    return low_half(np.frombuffer(run.data, np.uint64)[run.starts // 8])
