"""Names from a JIT's map, /tmp/perf-PID.map: lines of a start, a size and a name."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.text.words import decode_name

_NUMBER = rb"(?:0[xX])?([0-9a-fA-F]{1,16})[ \t]+"
_LINE = re.compile(rb"^[ \t]*" + _NUMBER + _NUMBER + rb"([^\s\0][^\n\0]*)$", re.MULTILINE)
_BRIEF_NS, _NEVER = 20_000_000, 2**63 - 1
_ADDRESS_BITS = 48
_ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1
_NAMED, _UNNAMED = 0xFFFD, 0xFFFC  # the top bits of an offset from `dated`


class Runtime(NamedTuple):
    """What makes a JIT write its map, and keep frame pointers. None where that needs nothing."""

    name: str
    binary: bytes  # a pattern for the start of a file's name
    for_names: str | None
    for_stacks: str | None


_ERLANG, _RUBY = "add +JPperf true", "add --yjit-perf"
_RUNTIMES = (
    Runtime("Java", rb"libjvm\.so", None, "add -XX:+PreserveFramePointer"),
    Runtime(".NET", rb"libcoreclr\.so", "set DOTNET_PerfMapEnabled=1", None),
    Runtime("Erlang", rb"beam\.smp", _ERLANG, _ERLANG),
    Runtime("Ruby", rb"(lib)?ruby", _RUBY, _RUBY),
    Runtime("PHP", rb"(lib)?php", "add -d opcache.jit_debug=0x10", None),
)


def runtimes_among(paths: Iterable[bytes]) -> list[Runtime]:
    names = {path.rpartition(b"/")[2] for path in paths}
    return [one for one in _RUNTIMES if any(re.match(one.binary, name) for name in names)]


class JitSymbols:
    """A JIT may put new code where old code was. `dated` then decides by when each line was read.
    Where that can't tell, the address has no name."""

    def __init__(self) -> None:
        self.is_dated = False
        self._numbers: dict[bytes, int] = {}  # of each name
        # A start, an end, the name's number, and the first and last time of doubt:
        self._entries = array("Q")
        self._index: _Index | None = None

    def add(self, lines: bytes, since_ns: int | None = None, read_ns: int = 0) -> None:
        """The lines were written between those two times."""
        self._index, self.is_dated = None, self.is_dated or since_ns is not None
        if since_ns is None:
            since_ns, read_ns = 0, _NEVER
        elif read_ns - since_ns <= _BRIEF_NS:  # too brief for code to run, be freed and be replaced
            read_ns = since_ns
        for line in _LINE.finditer(lines):
            start, size = int(line[1], 16), int(line[2], 16)
            if size and start + size < 1 << 64:
                number = self._numbers.setdefault(line[3].rstrip(), len(self._numbers))
                self._entries.extend((start, start + size, number, since_ns, read_ns))

    def names(self, offsets: Array, is_own: bool = True) -> list[str | None]:
        """An offset is an address, or comes from `dated`. `is_own` is false for a forked child."""
        index, offsets = self._indexed(), np.asarray(offsets, np.uint64)
        numbers, is_reused = index.agreed(offsets)
        # An address that was not dated was sampled before its reuse was known, and so before that.
        for place in np.flatnonzero(is_reused & is_own & self.is_dated).tolist():
            first, second = index.covering(int(offsets[place]))[:2]
            numbers[place] = first[2] if first[4] <= second[3] else -1
        is_named = offsets >> np.uint64(_ADDRESS_BITS) == _NAMED
        numbers[is_named] = (offsets[is_named] & np.uint64(_ADDRESS_MASK)).astype(np.int64) >> 16
        return [
            decode_name(index.names[number]) if 0 <= number < len(index.names) else None
            for number in numbers.tolist()
        ]

    def are_reused(self, addresses: Array) -> Array:
        return self._indexed().agreed(addresses)[1]

    def dated(self, address: int, times_ns: Array) -> Array:
        """Returns an offset that stands for whatever code was at a reused address at each time."""
        _, _, numbers, since_ns, read_ns = self._indexed().covering(address).T.astype(np.int64)
        last = (np.searchsorted(np.maximum.accumulate(since_ns), times_ns, "right") - 1).clip(min=0)
        is_sure = (last == 0) | (times_ns >= read_ns[last])
        named = np.uint64(_NAMED << _ADDRESS_BITS | address & 0xFFFF) | numbers[last].astype(
            np.uint64
        ) << np.uint64(16)
        return np.where(
            is_sure, named, np.uint64(_UNNAMED << _ADDRESS_BITS | address & _ADDRESS_MASK)
        )

    def _indexed(self) -> _Index:
        if not self._index:
            entries = np.array(self._entries, np.uint64).reshape(-1, 5)
            self._index = _Index(entries, list(self._numbers))
        return self._index


def address_of(offset: int) -> int:
    """Returns the address that an offset with no name stands for."""
    return offset & _ADDRESS_MASK if offset >> _ADDRESS_BITS == _UNNAMED else offset


class _Index:
    def __init__(self, entries: Array, names: list[bytes]) -> None:
        self.names, self._entries = names, entries
        starts, ends, numbers = entries.T[:3]
        self._begun, self._ended = _Edges(starts, numbers), _Edges(ends, numbers)
        self._order = np.argsort(starts)
        self._starts, self._reaches = starts[self._order], np.maximum.accumulate(ends[self._order])

    def agreed(self, addresses: Array) -> tuple[Array, Array]:
        """Returns the name that all entries for each address share, or -1; and if they differ."""
        count, total, squares = self._begun.sums_up_to(addresses) - self._ended.sums_up_to(
            addresses
        )
        mean = total // np.maximum(count, np.uint64(1))
        agree = (total == count * mean) & (squares == total * mean)  # they have no variance
        return np.where(agree & (count > 0), mean.astype(np.int64), -1), ~agree

    def covering(self, address: int) -> Array:
        """Returns the entries for an address, in the order in which they were written."""
        first, end = (
            np.searchsorted(edges, np.uint64(address), "right")
            for edges in (self._reaches, self._starts)
        )
        entries = self._entries[np.sort(self._order[first:end])]
        return np.asarray(entries[entries[:, 1] > np.uint64(address)])


class _Edges:
    """The entries' starts, or their ends, with running sums of 1, the number and its square."""

    def __init__(self, addresses: Array, numbers: Array) -> None:
        order = np.argsort(addresses)
        self._addresses, numbers = addresses[order], numbers[order]
        self._sums = np.zeros((3, len(order) + 1), np.uint64)
        np.cumsum([np.ones_like(numbers), numbers, numbers * numbers], 1, out=self._sums[:, 1:])

    def sums_up_to(self, addresses: Array) -> Array:
        return self._sums[:, np.searchsorted(self._addresses, addresses, side="right")]
