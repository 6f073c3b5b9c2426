"""What the recorder's polls found in Python interpreters: their code, and who called what when."""

from __future__ import annotations

import copy
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from gatorpy.arrays.table import Array
from gatorpy.formats.stream import limits
from gatorpy.formats.stream.compression import decompress
from gatorpy.formats.stream.framing import Body
from gatorpy.formats.stream.limits import MAX_NUMBER
from gatorpy.formats.stream.python_frames import (
    END_OF_SEGMENT,
    FRAME_BITS,
    GIL,
    LINE_BITS,
    MOST_FUNCTIONS,
    UNKNOWN_FUNCTION,
    frame_word,
)
from gatorpy.read.values import binary_value, number, optional, task_id
from gatorpy.symbols.table import find_ranges

INTERPRETER = "[python]"  # the binary of what is no function of the program
Segment = tuple[int, ...]  # the frames of one call of the evaluation loop, innermost first
_MOST_LAYERS = 8
_POLL_NS = 1_000_000  # the least time that a poll stands for
_BRIEF_STACKS = 32  # a thread is brief if polls saw no more of its stacks
_LEAST_LENDERS = 4  # fewer brief threads say little about the others
_HEIR_NS = 1_000_000_000  # after a fork. By then the child's own polls have met what it runs
_GENERATIONS = 4


@dataclass(slots=True)
class CodeObject:
    function: int
    since_ns: int
    seen_ns: int
    address: int
    start: int  # of its bytecode
    size: int
    offsets: list[int]
    lines: list[int]
    until_ns: int = MAX_NUMBER

    def frame(self, pointer: int) -> int:
        """The evaluation loop's pointer is past the instruction that it is running."""
        place = bisect_left(self.offsets, pointer - self.start)
        return frame_word(self.function, self.lines[place - 1] if place else 0)


class _Timeline:
    """Values, each with the first and last time of a run of polls that saw it."""

    def __init__(self) -> None:
        self.times_ns: list[int] = []
        self.values: list[Any] = []  # one for each pair of times

    def add(self, first_ns: int, last_ns: int, value: object) -> None:
        self.times_ns += (first_ns, last_ns)
        self.values.append(value)

    def insert(self, time_ns: int, value: object) -> None:
        """For values that were each seen once, and come in any order."""
        place = bisect_right(self.times_ns, time_ns)
        self.times_ns[place:place] = time_ns, time_ns
        self.values.insert(place // 2, value)

    def around(self, time_ns: int) -> list[Any]:
        """Returns the value on each side of a time."""
        place = bisect_right(self.times_ns, time_ns)
        return self.values[max(place - 1, 0) // 2 : place // 2 + 1]

    def spanning(self, time_ns: int) -> list[Any]:
        """Returns up to two values on each side of a time, or none unless both sides have one."""
        place = bisect_right(self.times_ns, time_ns)
        if not 0 < place < len(self.times_ns):
            return []
        return self.values[max((place - 1) // 2 - 1, 0) : place // 2 + 2]

    def nearest(self, times_ns: Array) -> Array:
        """Returns indices into `values`."""
        known = np.array(self.times_ns)
        return np.asarray(np.searchsorted((known[1:-1:2] + known[2::2]) // 2, times_ns))

    def drop_before(self, time_ns: int) -> None:
        if (count := bisect_left(self.times_ns, time_ns) // 2 - 1) > 0:
            del self.times_ns[: 2 * count], self.values[:count]


def _is_brief(stacks: _Timeline | None) -> bool:
    return not stacks or len(stacks.values) <= _BRIEF_STACKS


class _Lenders:
    """The first callers that each brief thread had, in a process and those forked from it."""

    def __init__(self) -> None:
        # By the function that the loop was entered from, and function. With the thread's stacks.
        self.callers: dict[tuple[int, int], _Timeline] = defaultdict(_Timeline)
        self._dropped_ns = 0

    def drop_before(self, time_ns: int) -> None:
        for timeline in self.callers.values() if time_ns != self._dropped_ns else ():
            timeline.drop_before(time_ns)
        self._dropped_ns = time_ns


class Sightings:
    """The frames that polls found in one kind of place, and each function's time there."""

    def __init__(self) -> None:
        self.frames: set[int] = set()
        self.times_ns = Counter[int]()

    def add(self, frames: Sequence[int], length_ns: int) -> None:
        self.frames.update(frames)
        for function in {frame >> LINE_BITS for frame in frames}:
            self.times_ns[function] += length_ns


class PythonProcess:
    def __init__(self) -> None:
        self.path, self.minor, self.last_ns = b"", 0, 0
        self.codes: list[CodeObject] = []
        self.polled_ns = Counter[int]()  # by function: how long polls had it in their stacks
        self.leaves = Sightings()  # what polls found running
        self.heads = Sightings()  # that, and what they found in a call to C
        # By thread, the function that the evaluation loop was entered from, and function:
        self.callers: dict[tuple[int, int, int], _Timeline] = defaultdict(_Timeline)
        self.stacks = defaultdict[int, _Timeline](_Timeline)  # by thread; segments from the root
        self.forked: tuple[int, int] | None = None  # from which process, and when
        self.lenders = _Lenders()
        self._alive: dict[int, CodeObject] = {}

    def add_codes(self, codes: list[CodeObject], gone: list[tuple[int, int]]) -> None:
        changes = [(code.seen_ns, 0, code.address, code) for code in codes]
        for time_ns, _, address, code in sorted(
            [*changes, *((time_ns, 1, address, None) for address, time_ns in gone)],
            key=lambda change: change[:2],
        ):
            if earlier := self._alive.pop(address, None):
                earlier.until_ns = time_ns
            if code:
                self._alive[address] = code
        self.codes += codes

    def add_stack(self, first_ns: int, last_ns: int, tid: int, words: tuple[int, ...]) -> None:
        segments, calls = _split(words)
        (stacks := self.stacks[tid]).add(first_ns, last_ns, segments)
        length_ns = max(0, last_ns - first_ns) + _POLL_NS
        for function in {function for _, function, _ in calls}:
            self.polled_ns[function] += length_ns
        self.leaves.add(words[:1], length_ns)
        self.heads.add([segment[0] for segment in segments], length_ns)
        for entered_from, function, callers in calls:
            own = self.callers[tid, entered_from, function]
            if not own.values and _is_brief(stacks):
                self.lenders.callers[entered_from, function].insert(first_ns, (stacks, callers))
            own.add(first_ns, last_ns, callers)

    def borrow(self, tid: int, entered_from: int, function: int, time_ns: int) -> Segment | None:
        """Returns a function's callers in another brief thread of about that time. Where there is
        a thread or a fork for each request, polls see little of any one, and much of them all."""
        lent = self.lenders.callers.get((entered_from, function))
        if not lent or len(lent.values) < _LEAST_LENDERS or not _is_brief(self.stacks.get(tid)):
            return None
        near = [callers for lender, callers in lent.around(time_ns) if _is_brief(lender)]
        return near[0] if near else None

    def locate(self, pointers: Array, times_ns: Array, by_address: bool = False) -> Array:
        """Returns the index of the code whose bytecode each pointer was in at that time, or -1. Or
        with `by_address`, of the code object that it points to."""
        found, distances = np.full(len(pointers), -1), np.full(len(pointers), 2**63 - 1)
        rows = [
            (
                *((c.address, c.address + 1) if by_address else (c.start, c.start + c.size + 1)),
                c.since_ns,
                c.until_ns,
                c.seen_ns,
            )
            for c in self.codes
        ]
        starts, ends, since_ns, until_ns, seen_ns = np.array(rows, np.int64).reshape(-1, 5).T
        is_current = (until_ns >= times_ns.min(initial=MAX_NUMBER)) & (
            since_ns <= times_ns.max(initial=0)
        )
        left = np.flatnonzero(is_current)[np.argsort(starts[is_current], kind="stable")]
        for _ in range(_MOST_LAYERS):  # code that was freed lies under what took its place
            if not len(left):
                break
            is_clear = starts[left] >= np.append(0, np.maximum.accumulate(ends[left])[:-1])
            layer, left = left[is_clear], left[~is_clear]
            places = find_ranges(starts[layer], ends[layer], pointers)
            codes = layer[places]
            ages_ns = times_ns - seen_ns[codes]
            ages_ns = np.where(ages_ns < 0, MAX_NUMBER - ages_ns, ages_ns)
            is_better = (
                (places >= 0) & (since_ns[codes] <= times_ns) & (times_ns <= until_ns[codes])
            )
            is_better &= ages_ns < distances
            found[is_better], distances[is_better] = codes[is_better], ages_ns[is_better]
        return found

    def drop_before(self, time_ns: int) -> None:
        self.codes = [code for code in self.codes if code.until_ns >= time_ns]
        for timeline in (*self.callers.values(), *self.stacks.values()):
            timeline.drop_before(time_ns)
        self.lenders.drop_before(time_ns)


@lru_cache(maxsize=4096)
def _split(words: tuple[int, ...]) -> tuple[list[Segment], list[tuple[int, int, Segment]]]:
    """Returns a stack's segments from the root; and each function's entry and callers in them."""
    ends = [place for place, word in enumerate(words) if word == END_OF_SEGMENT]
    found = (words[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False))
    segments, entered_from = [segment for segment in found if segment][::-1], 0
    calls: dict[tuple[int, int], Segment] = {}
    for segment in segments:
        for place, word in enumerate(segment):  # of one that recurses, the innermost call
            if (key := (entered_from, word >> LINE_BITS)) not in calls:
                calls[key] = segment[place + 1 :]
        entered_from = segment[0] >> LINE_BITS
    return segments, [(*key, callers) for key, callers in calls.items()]


def _fork_of(value: Any) -> tuple[int, int]:
    parent, time_ns = value
    return task_id(parent), number(time_ns, MAX_NUMBER // 2)


class PythonCode:
    """Each `read_…` method takes the body of that kind of frame, and raises if it is malformed."""

    def __init__(self) -> None:
        self.functions = {  # by number: the name and the file
            UNKNOWN_FUNCTION: ("[unknown Python function]", INTERPRETER),
            GIL: ("[waiting for the GIL]", INTERPRETER),
        }
        self.processes: dict[int, PythonProcess] = defaultdict(PythonProcess)
        self.reads = self.torn = self.bytes_read = 0

    def read_python_code(self, body: Body) -> None:
        codes, process = [], self._process(body)
        for function, name, file, *numbers, offsets, lines in self._unpacked(body):
            self.functions[number(function, MOST_FUNCTIONS - 1)] = str(name), str(file)
            since_ns, seen_ns, address, start, size = (
                number(one, MAX_NUMBER // 2) for one in numbers
            )
            if len(lines) != len(offsets):
                raise ValueError("each line needs an offset")
            offsets, lines = list(map(number, offsets)), list(map(number, lines))
            codes.append(
                CodeObject(function, since_ns, seen_ns, address, start, size, offsets, lines)
            )
        process.path, process.minor = binary_value(body["path"]), number(body["version"][1])
        process.add_codes(codes, [(number(address), number(at)) for address, at in body["gone"]])
        if (forked := optional(_fork_of, body.get("forked"))) != process.forked:
            process.forked = forked
            process.lenders = self.processes[forked[0]].lenders if forked else _Lenders()

    def read_python_stacks(self, body: Body) -> None:
        process = self._process(body)
        self.reads, self.torn = self.reads + number(body["reads"]), self.torn + number(body["torn"])
        for first_ns, last_ns, tid, words in self._unpacked(body):
            if words and not (
                set(map(type, words)) == {int} and min(words) >= 0 and max(words) < 1 << FRAME_BITS
            ):
                raise ValueError("a frame is out of range")
            process.add_stack(number(first_ns), number(last_ns), task_id(tid), tuple(words))

    def with_inheritance(self, pid: int, since_ns: int) -> PythonProcess:
        """Returns a process for samples from that time on. A new child has its parent's code at the
        same addresses, and may be gone before any poll."""
        process = forebear = self.processes[pid]
        if not process.forked or since_ns > (until_ns := process.forked[1] + _HEIR_NS):
            return process
        heir, taken = copy.copy(process), {code.address: code for code in process.codes}
        heir.codes = process.codes.copy()
        for _ in range(_GENERATIONS):
            if not forebear.forked or forebear.forked[0] not in self.processes:
                break
            parent, fork_ns = forebear.forked
            forebear = self.processes[parent]
            for code in forebear.codes:
                own = taken.get(code.address, code)
                if code.since_ns <= fork_ns <= code.until_ns and own.function == code.function:
                    # As the last to be seen, it gives way to whatever the child has put there.
                    end_ns = until_ns if own is code else min(until_ns, own.until_ns)
                    heir.codes.append(replace(code, seen_ns=MAX_NUMBER // 2, until_ns=end_ns))
        return heir

    def name(self, word: int) -> tuple[str, str]:
        """Returns a frame's function and file."""
        return self.functions.get(word >> LINE_BITS, self.functions[UNKNOWN_FUNCTION])

    def evict(self, pids: set[int], before_ns: int) -> None:
        for pid, process in list(self.processes.items()):
            if pid not in pids and process.last_ns < before_ns:
                del self.processes[pid]
            process.drop_before(before_ns)
            gone = {tid for tid, one in process.stacks.items() if one.times_ns[-1] < before_ns}
            for key in [key for key in process.callers if key[0] in gone]:
                del process.callers[key]
            for tid in gone:
                del process.stacks[tid]

    def _process(self, body: Body) -> PythonProcess:
        time_ns, process = number(body["time_ns"]), self.processes[task_id(body["pid"])]
        process.last_ns = time_ns
        return process

    def _unpacked(self, body: Body) -> Any:
        self.bytes_read += 8 * len(data := decompress(body["codec"], body["data"]))
        return limits.unpack(data)
