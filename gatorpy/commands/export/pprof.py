"""pprof's profile.proto, compressed with gzip."""

from __future__ import annotations

import gzip
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import Paths, numbered, sites_of
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table, groups
from gatorpy.commands.export import captions
from gatorpy.commands.export.sample_sums import sums_by
from gatorpy.read.spaces import KERNEL, PYTHON
from gatorpy.text.words import printable

# A file lies at another address in each process, so each is given one place of its own here.
_FILE_SPACING = 1 << 40
_CPU = ("_clock", "cpu_time")
_WHOLE, _DELIMITED = 0, 2


def varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return varint(number << 3 | _DELIMITED) + varint(len(value)) + value
    return varint(number << 3 | _WHOLE) + varint(value) if value else b""


def message(*values: int | bytes) -> bytes:
    """Encodes a message whose fields are numbered from 1. A 0 is left out."""
    return b"".join([field(number, value) for number, value in enumerate(values, 1)])


def packed(values: Iterable[int]) -> bytes:
    return b"".join(map(varint, values))


class _Profile(IntEnum):
    SAMPLE_TYPE = 1
    SAMPLE = 2
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING = 6
    TIME_NS = 9
    DURATION_NS = 10
    PERIOD_TYPE = 11
    PERIOD = 12
    COMMENT = 13
    DEFAULT_SAMPLE_TYPE = 14


_LABEL, _LINE = 3, 4  # the repeated fields of a sample and of a location


def write(weighing: Weighing, out: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", 6, out, mtime=0) as file:
        pending = bytearray()
        for number, value in _Encoder(weighing).fields():
            pending += field(number, value)
            if len(pending) > 1 << 16:
                file.write(pending)
                pending.clear()
        file.write(pending)


class _Encoder:
    def __init__(self, weighing: Weighing) -> None:
        self._weighing = weighing
        self._reader = weighing.reader
        self._rows = sums_by(weighing, "stack", "label", "cpu")
        self._strings = {"": 0}

    def fields(self) -> Iterator[tuple[int, int | bytes]]:
        weighing, reader, text = self._weighing, self._reader, self._text
        # Pyroscope makes a metric's name of this.
        name = re.sub(r"[^A-Za-z0-9]+", "_", captions.weight_name(weighing)).strip("_")
        unit, rows = captions.whole_unit(weighing), self._rows
        yield _Profile.SAMPLE_TYPE, message(text("samples"), text("count"))
        yield _Profile.SAMPLE_TYPE, message(text(name), text(unit))
        yield _Profile.DEFAULT_SAMPLE_TYPE, text(name)
        yield (
            _Profile.PERIOD_TYPE,
            message(text("cpu" if name.endswith(_CPU) else name), text(unit)),
        )
        whole = int(captions.whole_weights(weighing, rows.weight[rows["count"] > 0]).sum())
        yield _Profile.PERIOD, max(1, whole // max(1, int(rows["count"].sum())))
        if clock := reader.first_clock:
            since_ns = (reader.counting.start_ns or 0) - clock.time_ns
            yield _Profile.TIME_NS, max(0, clock.realtime_ns + since_ns)

        stacks, of_rows = np.unique(self._rows.stack, return_inverse=True)
        frames, lengths = reader.stacks.frames_of(stacks)
        distinct, repeats = np.unique(frames, return_inverse=True)
        yield from self._samples(Paths(repeats, lengths), of_rows, len(distinct))
        yield from self._code(distinct)

        if "no_times" not in reader.meta.notice_codes:
            yield _Profile.DURATION_NS, reader.windows.between(0, reader.end_ns)
        yield _Profile.COMMENT, text(captions.title(weighing))
        for warning in captions.warnings(weighing):
            yield _Profile.COMMENT, text(f"warning: {warning}")
        for string in self._strings:
            yield _Profile.STRING, string.encode()

    def _samples(self, stacks: Paths, of_rows: Array, count: int) -> Iterator[tuple[int, bytes]]:
        ids = [varint(number + 1) for number in range(count)]
        locations = [field(1, b"".join([ids[step] for step in stack])) for stack in stacks]
        rows, labels = self._rows, cache(self._labels)
        weights = captions.whole_weights(self._weighing, rows.weight)
        columns = (of_rows, rows.label, rows.cpu, rows["count"], weights)
        for stack, label, cpu, *values in zip(*(one.tolist() for one in columns), strict=True):
            yield _Profile.SAMPLE, locations[stack] + field(2, packed(values)) + labels(label, cpu)

    def _labels(self, label: int, cpu: int) -> bytes:
        (thread, name), text = self._reader.tasks.labels[label], self._text
        found = [message(text("thread"), text(name))]
        found.append(message(text("process"), text(thread.process.name)))
        for key, value in (("pid", thread.process.pid), ("tid", thread.tid), ("cpu", cpu)):
            if value >= 0:  # the key is also the unit, without which pprof would drop a 0
                found.append(message(text(key), 0, value, text(key)))
        return b"".join(field(_LABEL, one) for one in found)

    def _code(self, frames: Array) -> Iterator[tuple[int, bytes]]:
        """The mappings, a location for each frame, and the functions."""
        reader, text = self._reader, self._text
        of_frames = sites_of(reader, frames, self._weighing.query.inline, lines=True)
        places = reader.stacks.places_of(frames)
        keys = zip(places.binary.tolist(), (sites[0].binary for sites in of_frames), strict=True)
        binaries, numbers = numbered(keys)  # the kernel's modules share its number
        addresses = places.offset.copy()
        # Parca wants each mapping's id to be its place in the list.
        for number, (found, indices) in enumerate(self._program_first(places, numbers)):
            (binary, title), numbers[indices] = binaries[found], number
            start, build_id = int(addresses[indices].min()), reader.lookup.binary(binary).build_id
            if binary not in (KERNEL, PYTHON) and reader.lookup.binary(binary).pid is None:
                start = (number + 1) * _FILE_SPACING
                addresses[indices] += np.uint64(start)
            limit = min(int(addresses[indices].max()) + 1, 2**64 - 1)
            identity = text(title), text((build_id or b"").hex())
            # It has its functions, files, lines and inlining already: pprof need not look for them.
            yield _Profile.MAPPING, message(number + 1, start, limit, 0, *identity, 1, 1, 1, 1)

        functions: dict[tuple[str, str | None, str], int] = {}
        rows = zip(of_frames, numbers.tolist(), addresses.tolist(), strict=True)
        for location, (sites, number, address) in enumerate(rows, 1):
            encoded = message(location, number + 1, address)
            for site in reversed(sites):
                key = site.function, site.file, site.binary
                function = functions.setdefault(key, len(functions) + 1)
                encoded += field(_LINE, message(function, site.line or 0))
            yield _Profile.LOCATION, encoded
        for (name, file, _), function in functions.items():
            # With a system name, pprof would demangle again, and strip whatever is in brackets.
            yield _Profile.FUNCTION, message(function, text(name), 0, text(file or ""))

    def _program_first(self, places: Table, numbers: Array) -> list[tuple[int, Array]]:
        """pprof names the profile after the first mapping that is no library."""
        return sorted(
            groups(numbers), key=lambda one: (places.binary[one[1][0]] < PYTHON, -len(one[1]))
        )

    def _text(self, text: str) -> int:
        return self._strings.setdefault(printable(text), len(self._strings))
