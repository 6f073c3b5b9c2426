"""Reads which Python function a native frame of CPython's evaluation loop is running.

The loop's pointer to its next instruction is in a register or a stack slot that the compiler chose,
and around some calls it moves to another. Stale copies lie about too. So the true one is learnt, by
comparing what each column of `Frames.state` points to with what the recorder's polls saw.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from gatorpy.arrays.table import Array, Table, groups
from gatorpy.formats.stream.python_frames import UNKNOWN_FRAME
from gatorpy.read.python_code import PythonProcess, Sightings
from gatorpy.symbols.binaries import BinarySymbols

SLOTS = 48  # words of the loop's frame that may hold the pointer
_U = np.uint64
_NAME = "_PyEval_EvalFrameDefault"
_MOST_ROWS = 3000  # to learn from in one batch
_MOST_VALUES = 1000
_LEAST_AT_A_CALL = 3  # frames that must agree before another column is believed there
_NEARLY_ALWAYS, _ENOUGH_TO_SAY = 0.97, 30
_BRANCH = re.compile(rb"(?=\x0f[\x80-\x8f](....))", re.DOTALL)  # x86's, with a 32-bit distance
_ENTRY_BYTES = 192  # of the loop's first instructions, before it has taken up its function
_LEAST_BRANCHES, _LARGEST_LOOP = 10, 1 << 20


class _Evidence:
    """What each column has pointed to."""

    def __init__(self) -> None:
        self.frames = 0
        self.hits, self.likely = Counter[int](), Counter[int]()  # any code; one that polls saw run
        # The hits, each weighed by the part of its function's time that polls saw it running for:
        self.running: dict[int, float] = defaultdict(float)
        self.values: dict[int, set[int]] = defaultdict(set)  # on lines that polls saw running

    def add(self, process: PythonProcess, states: Array, codes: Array, seen: Sightings) -> None:
        self.frames += len(states)
        rows, columns = np.nonzero(codes >= 0)
        hits = zip(
            columns.tolist(),
            codes[rows, columns].tolist(),
            states[rows, columns].tolist(),
            strict=True,
        )
        for (column, index, pointer), count in Counter(hits).items():
            code = process.codes[index]
            if not (polled_ns := process.polled_ns[code.function]):  # nothing to compare with
                continue
            self.hits[column] += count
            self.likely[column] += count if code.function in seen.times_ns else 0
            self.running[column] += count * seen.times_ns[code.function] / polled_ns
            if code.frame(pointer) in seen.frames and len(self.values[column]) < _MOST_VALUES:
                self.values[column].add(pointer)

    def ranked(self) -> Iterator[int]:
        """Yields the plausible columns. The true one takes the most values, so it comes first. In a
        small program a stale one can take as many, but it points to callers, which seldom run."""

        def merit(column: int) -> float:
            return len(self.values[column]) * math.sqrt(self.running[column] / self.hits[column])

        order = sorted(self.values, key=lambda n: (-merit(n), -self.likely[n], n))
        return (column for column in order if 2 * self.likely[column] > self.hits[column])


class _Agreement:
    """How often each column has pointed into the same code as one that is trusted."""

    def __init__(self) -> None:
        self.compared, self.same = 0, Counter[int]()

    def add(self, codes: Array, trusted: int) -> None:
        codes = codes[codes[:, trusted] >= 0]
        self.compared += len(codes)
        self.same.update(np.nonzero(codes == codes[:, [trusted]])[1].tolist())

    def is_constant(self, column: int) -> bool:
        return self.same[column] >= max(_NEARLY_ALWAYS * self.compared, _ENOUGH_TO_SAY)

    def spare(self, trusted: int) -> int | None:
        """Returns a column that always has the function, as 3.11 keeps its first instruction."""
        others = (column for column, _ in self.same.most_common(2) if column != trusted)
        return next(filter(self.is_constant, others), None)


class EvalLoop:
    """What is known of one interpreter's loop. Its frames have state, site, depth and time_ns."""

    def __init__(self) -> None:
        self._is_loop: dict[int, bool] = {}  # by offset
        self.entry: set[int] = set()  # offsets of its first instructions
        self._extents: list[tuple[int, int]] = []  # the loop's, and its cold part's
        self._overall = _Evidence()
        self._by_call = defaultdict[int, _Evidence](_Evidence)  # where the usual column failed
        self._usual_hits = Counter[int]()  # by call
        # With the usual column. Only in a call is the loop sure to have set up its frame.
        self._anywhere, self._in_calls = _Agreement(), _Agreement()
        self._with_spare = defaultdict[int, _Agreement](_Agreement)  # by call
        self._code_votes = Counter[int]()

    def holds(self, code: BinarySymbols, offsets: Array) -> Array:
        """Whether each offset of the interpreter's binary is in the loop."""
        distinct, repeats = np.unique(offsets, return_inverse=True)
        new = np.array([at for at in distinct.tolist() if at not in self._is_loop], _U)
        self._extents = (first, _), (start, end) = self._extents or _extents(code)
        for offset, name, at in zip(
            new.tolist(), code.names(new), code.addresses(new).tolist(), strict=True
        ):
            self._is_loop[offset] = name.startswith(_NAME) if name else start <= at < end
            if 0 <= at - first < _ENTRY_BYTES:
                self.entry.add(offset)
        return np.array([self._is_loop[at] for at in distinct.tolist()], bool)[repeats]

    def learn(self, process: PythonProcess, frames: Table, is_innermost: Array) -> None:
        some, codes = _located(process, frames[is_innermost])
        self._overall.add(process, some.state, codes, process.leaves)
        if (usual := next(self._overall.ranked(), None)) is None:
            return
        self._anywhere.add(codes, usual)
        self._in_calls.add(codes[some.depth > 0], usual)
        if process.minor == 10:
            codes = _located(process, some, by_address=True)[1]
            self._code_votes.update(
                np.nonzero(_holds(process, codes, some.state[:, [usual]]))[1].tolist()
            )
        calls = frames[frames.depth > 0]
        is_found = process.locate(calls.state[:, usual], calls.time_ns) >= 0
        self._usual_hits.update(calls.site[is_found].tolist())
        some, codes = _located(process, calls[~is_found])
        spare = self._spare_in_calls(usual)
        for site, rows in groups(some.site):
            self._by_call[site].add(process, some.state[rows], codes[rows], process.heads)
            if spare is not None:
                self._with_spare[site].add(codes[rows], spare)

    def frames(self, process: PythonProcess, frames: Table) -> Array | None:
        """Returns the Python frame that each native one was running."""
        if (usual := next(self._overall.ranked(), None)) is None:
            return None
        columns, times_ns = np.full(len(frames), usual), frames.time_ns
        for site, rows in groups(frames.site * (frames.depth > 0)):
            if (other := self._column_at(site, frames.state.shape[1] - SLOTS)) is not None:
                columns[rows] = other
        pointers = frames.state[np.arange(len(frames)), columns]
        if self._code_votes:  # in 3.10, functions with the same bytecode share one copy of it
            column = max(sorted(self._code_votes), key=self._code_votes.__getitem__)
            codes = process.locate(frames.state[:, column], times_ns, by_address=True)
            has_line = _holds(process, codes, pointers)
            codes[~has_line & (frames.depth == 0)] = -1  # it may not have stored that yet
        else:
            codes = process.locate(pointers, times_ns)
            has_line = codes >= 0
            for spare, lost in (
                (self._anywhere.spare(usual), ~has_line & (frames.depth == 0)),
                (self._spare_in_calls(usual), ~has_line & (frames.depth > 0)),
            ):
                if spare is not None:
                    codes[lost] = process.locate(frames.state[lost, spare], times_ns[lost])
        pairs, repeats = np.unique(
            np.column_stack((codes, pointers * has_line)), return_inverse=True, axis=0
        )
        words = [
            process.codes[index].frame(at) if index >= 0 else UNKNOWN_FRAME
            for index, at in pairs.tolist()
        ]
        return np.array(words, np.int64)[repeats.ravel()]

    def _column_at(self, site: int, registers: int) -> int | None:
        """Returns the column that the pointer moves to around one call, if it moves."""
        evidence = self._by_call.get(site)
        if not evidence or 10 * self._usual_hits[site] > evidence.frames:
            return None
        for column in evidence.ranked():
            # Unlike a stale slot, one that the pointer is saved in mostly has the running function.
            is_fresh = (
                column < registers
                or 2 * self._anywhere.same[column] > self._anywhere.compared
                or self._with_spare[site].is_constant(column)
            )
            if is_fresh and evidence.hits[column] >= max(_LEAST_AT_A_CALL, evidence.frames / 2):
                return column
        return None

    def _spare_in_calls(self, usual: int) -> int | None:
        spare = self._anywhere.spare(usual)
        return self._in_calls.spare(usual) if spare is None else spare


def _located(
    process: PythonProcess, frames: Table, by_address: bool = False
) -> tuple[Table, Array]:
    """Returns enough of the frames to learn from, and the code that each column points into."""
    frames = frames[:: len(frames) // _MOST_ROWS + 1]
    times_ns = frames.time_ns.repeat(frames.state.shape[1])
    return frames, process.locate(frames.state.ravel(), times_ns, by_address).reshape(
        frames.state.shape
    )


def _holds(process: PythonProcess, codes: Array, pointers: Array) -> Array:
    starts, sizes = np.array([*((c.start, c.size) for c in process.codes), (0, -1)], np.int64).T
    return np.asarray((starts[codes] <= pointers) & (pointers <= starts[codes] + sizes[codes]))


def _extents(code: BinarySymbols) -> list[tuple[int, int]]:
    """GCC moves the loop's rare instructions into a function of their own, which has no name in a
    stripped file. It is where most of the loop's outward branches lead."""
    start, end = code.extent_of(_NAME) or (0, 0)
    body = code.read(start, min(end - start, _LARGEST_LOOP))
    targets = (
        start + one.end(1) + int.from_bytes(one[1], "little", signed=True)
        for one in _BRANCH.finditer(body)
    )
    outside = np.array([at for at in targets if at > 0 and not start <= at < end], _U)
    extents = Counter(filter(None, code.extents(outside))).most_common(1)
    cold = extents[0][0] if extents and extents[0][1] >= _LEAST_BRANCHES else (0, 0)
    return [(start, end), cold]
