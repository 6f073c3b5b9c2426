"""What perf.data says of the recording, in sections or, in the piped form, in records."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import field
from enum import IntEnum
from itertools import islice

from gatorpy.formats.kernel.perf_abi import EventType, Misc
from gatorpy.frozen import mutable
from gatorpy.read.perf_data.events import SMALLEST_ATTR_BYTES, PerfDataEvent
from gatorpy.read.perf_data.walk import HEADER, Tool
from gatorpy.text.cpu_list import MAX_CPU, parse_cpu_list
from gatorpy.text.words import decode_name

MAX_EVENTS = 1 << 14
MAX_IDS = 1 << 22
_HAS_BUILD_ID_SIZE = 1 << 15
_NAME_UPDATE = 2
_LISTED_EVENT = re.compile(rb"(?m)^([^,\n]+),(\d{1,10}),(\d{1,20})$")
_FORMAT = re.compile(rb"name: \w{1,200}\nID: (\d{1,9})\nformat:\n")
_LONGEST_FORMAT = 1 << 14
_EVERY_TASK = (2**32 - 1, 2**64 - 1)


class Feature(IntEnum):
    TRACING_DATA = 1
    BUILD_ID = 2
    HOSTNAME = 3
    OS_RELEASE = 4
    ARCH = 6
    CPU_COUNT = 7
    CPU_NAME = 8
    EVENT_NAMES = 12
    STAT = 19
    SAMPLE_TIMES = 21
    DIRECTORY = 24
    HYBRID_TOPOLOGY = 30
    SIMPLEPERF_INFO = 129


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def __bool__(self) -> bool:
        return self._position < len(self._data)

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise ValueError("a field runs past the end")
        self._position += size
        return self._data[self._position - size : self._position]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def text(self) -> str:
        return _text(self.take(self.number(4)))


@mutable
class PerfMetadata:
    events: list[PerfDataEvent] = field(default_factory=list)
    ids: dict[int, int] = field(default_factory=dict)  # the kernel's id to an index of `events`
    hostname: str | None = None
    kernel: str | None = None
    machine: str | None = None
    cpu_count: int = 0
    online_count: int = 0
    formats: dict[int, str] = field(default_factory=dict)  # of tracepoints, by their ids
    cpu_name: str | None = None
    core_pmus: dict[str, frozenset[int]] = field(default_factory=dict)  # if there are several
    sample_times_ns: tuple[int, int] | None = None  # the first and the last
    is_system_wide: bool | None = None
    build_ids: dict[bytes, set[bytes]] = field(default_factory=dict)  # by path
    kernel_build_ids: dict[bytes, bytes] = field(default_factory=dict)  # its modules' too
    is_damaged: bool = False
    is_simpleperf: bool = False
    has_trace: bool = False  # from hardware, such as CoreSight's or SPE's
    is_stat: bool = False
    _listed_names: dict[tuple[int, int], str] = field(default_factory=dict)  # by type and config
    _names: dict[int, str] = field(default_factory=dict)
    _tracepoint_names: dict[int, str] = field(default_factory=dict)

    def name(self, index: int) -> str:
        event = self.events[index]
        traced = event.type == EventType.TRACEPOINT and self._tracepoint_names.get(event.config)
        listed = self._listed_names.get((event.type, event.config))
        return self._names.get(index) or traced or listed or event.default_name()

    def add_event(self, attr: bytes, ids: bytes) -> None:
        is_full = len(self.events) >= MAX_EVENTS or len(self.ids) + len(ids) // 8 > MAX_IDS
        if len(attr) < SMALLEST_ATTR_BYTES or len(ids) % 8 or is_full:
            self.is_damaged = True
            return
        self.ids.update((one, len(self.events)) for (one,) in struct.iter_unpack("<Q", ids))
        self.events.append(PerfDataEvent.parse(attr))

    def read_feature(self, feature: int, data: bytes) -> None:
        self._guarded(self._feature, feature, data)

    def read_record(self, kind: int, record: bytes) -> None:
        """Takes in one of perf's own records, with its header."""
        self._guarded(self._record, kind, record)

    def _guarded(self, read: Callable[[int, _Cursor], None], kind: int, data: bytes) -> None:
        try:
            read(kind, _Cursor(data))
        except ValueError:
            self.is_damaged = True

    def _record(self, kind: int, data: _Cursor) -> None:
        if kind == Tool.BUILD_ID:
            self._build_id(data)
            return
        data.take(HEADER.size)
        self.has_trace |= kind == Tool.AUXTRACE_INFO
        self.is_stat |= kind in (Tool.STAT_CONFIG, Tool.STAT)
        if kind == Tool.ATTR:
            body = data.rest()
            size = int.from_bytes(body[4:8], "little") or SMALLEST_ATTR_BYTES
            self.add_event(body[:size], body[size:])
        elif kind == Tool.TRACING_DATA:
            self._tracing_data(data.rest())
        elif kind == Tool.FEATURE:
            self._feature(data.number(8), data)
        elif kind == Tool.EVENT_TYPE:
            config = data.number(8)
            self._tracepoint_names[config] = _text(data.rest())
        elif kind == Tool.EVENT_UPDATE and data.number(8) == _NAME_UPDATE:
            if (index := self.ids.get(data.number(8))) is not None:
                self._names[index] = _text(data.rest())
        elif kind == Tool.THREAD_MAP and data.number(8):
            self.is_system_wide = data.number(8) in _EVERY_TASK

    def _feature(self, feature: int, data: _Cursor) -> None:
        self.is_stat |= feature == Feature.STAT
        if not data:  # perf could not find it out
            return
        if feature == Feature.BUILD_ID:
            while data:
                self._build_id(data)
        elif feature == Feature.TRACING_DATA:
            self._tracing_data(data.rest())
        elif feature == Feature.HOSTNAME:
            self.hostname = data.text() or None
        elif feature == Feature.OS_RELEASE:
            self.kernel = data.text() or None
        elif feature == Feature.ARCH:
            self.machine = data.text() or None
        elif feature == Feature.CPU_NAME:
            self.cpu_name = data.text() or None
        elif feature == Feature.CPU_COUNT:
            counts = data.number(4), data.number(4)  # those present, and those online
            if max(counts) > MAX_CPU + 1:
                raise ValueError("too many CPUs")
            self.cpu_count, self.online_count = max(counts), min(counts)
        elif feature == Feature.EVENT_NAMES:
            self._event_names(data)
        elif feature == Feature.SAMPLE_TIMES:
            first_ns, last_ns = data.number(8), data.number(8)
            self.sample_times_ns = (first_ns, last_ns) if 0 < first_ns <= last_ns else None
        elif feature == Feature.SIMPLEPERF_INFO:
            self.is_simpleperf = True
            events = data.rest().partition(b"event_type_info\0")[2].partition(b"\0")[0]
            for name, kind, config in _LISTED_EVENT.findall(events)[:MAX_EVENTS]:
                self._listed_names[int(kind), int(config)] = decode_name(name)
        elif feature == Feature.HYBRID_TOPOLOGY:
            for _ in range(min(data.number(4), 16)):
                pmu = data.text()
                self.core_pmus[pmu] = parse_cpu_list(data.text()[:4096])

    def _tracing_data(self, data: bytes) -> None:
        """Among much else, it has each tracepoint's `format` file, after that file's size."""
        for found in islice(_FORMAT.finditer(data), MAX_EVENTS):
            size = int.from_bytes(data[max(0, found.start() - 8) : found.start()], "little")
            text = data[found.start() : found.start() + min(size, _LONGEST_FORMAT)]
            if len(text) >= len(found[0]):
                self.formats[int(found[1])] = decode_name(text)

    def _event_names(self, data: _Cursor) -> None:
        count, attr_bytes = data.number(4), data.number(4)
        for place in range(min(count, MAX_EVENTS)):
            data.take(attr_bytes)
            id_count, name = data.number(4), data.text()
            ids = data.take(8 * id_count)
            index = self.ids.get(int.from_bytes(ids[:8], "little")) if ids else place
            if index is not None:
                self._names[index] = name

    def _build_id(self, data: _Cursor) -> None:
        _, misc, size = HEADER.unpack(data.take(HEADER.size))
        entry = _Cursor(data.take(size - HEADER.size))
        _, padded, path = entry.take(4), entry.take(24), entry.rest().partition(b"\0")[0]
        if misc & _HAS_BUILD_ID_SIZE:
            build_id = padded[: min(padded[20], 20)]
        else:  # an older perf pads the shorter kinds with zeros, and does not say so
            build_id = padded[: next(n for n in (0, 8, 16, 20) if not any(padded[n:20]))]
        if build_id and misc & Misc.CPUMODE_MASK == Misc.KERNEL:
            self.kernel_build_ids[path] = build_id
        elif build_id and misc & Misc.CPUMODE_MASK == Misc.USER:
            self.build_ids.setdefault(path, set()).add(build_id)


def _text(padded: bytes) -> str:
    return decode_name(padded.partition(b"\0")[0])
