"""Puts Python's frames into unwound stacks, each beside the native frame that evaluates it.

CPython's evaluation loop keeps a pointer to its next instruction in a register or a stack slot,
which a sample holds. So the function that the loop was running, and its line, are exact. That
function's Python callers come from the recorder's nearest poll that saw it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from gatorpy.arrays.table import Array, Table, groups, joined
from gatorpy.formats.stream.python_frames import (
    FRAME_BITS,
    GIL,
    IN_CHAIN,
    LINE_BITS,
    UNKNOWN_FRAME,
    UNKNOWN_FUNCTION,
    frame_word,
)
from gatorpy.read.python_code import PythonCode, PythonProcess, Segment
from gatorpy.read.stacks.eval_loop import SLOTS, EvalLoop
from gatorpy.read.stacks.lookup import Lookup
from gatorpy.symbols.unwind.threads import Locate, Walks

if TYPE_CHECKING:
    from gatorpy.symbols.unwind.frames import Frames

_U = np.uint64
_MANY_SAMPLES = 200
# CPython's locks use semaphores. Only the GIL uses a condition variable.
_WAITS_FOR_GIL = re.compile(r"_*(?:GI_)?_*pthread_cond_(?:timed|clock)?wait(?:64|_time64)?(?:@.*)?")


class PythonFrames:
    def __init__(self, code: PythonCode, lookup: Lookup) -> None:
        self.code, self.lookup = code, lookup
        self.loops: dict[bytes, EvalLoop] = defaultdict(EvalLoop)  # by path
        self.unmatched: Counter[bytes] = Counter()  # samples that got no frames, by interpreter

    def are_in_python(self, pids: Array) -> Array:
        return np.isin(pids, list(self.code.processes))

    def warnings(self) -> list[str]:
        return [
            f"Python functions of {path.decode(errors='replace')} are not shown: its samples could"
            " not be matched with its bytecode."
            for path, count in self.unmatched.items()
            if count >= _MANY_SAMPLES
        ]


class Splice:
    """Watches one walk of some samples, which have pid, tid and time_ns."""

    def __init__(self, python: PythonFrames, samples: Table, locate: Locate) -> None:
        self._python, self._samples, self._locate = python, samples, locate
        self._is_python = python.are_in_python(samples.pid)
        self._paths = {process.path for process in python.code.processes.values()}
        self._evals: list[Table] = []
        self._gil_waits: list[Table] = []
        self._callees = np.zeros((2, len(samples)), np.int64)  # each one's last binary and offset

    def observe(
        self, frames: Frames, depth: int, who: Array, pcs: Array, interrupted: Array
    ) -> None:
        lookup, ours = self._python.lookup, self._is_python[who]
        who = who[ours]
        binaries, offsets = self._locate(who, (pcs - ~interrupted)[ours].view(_U))
        for binary, rows in groups(binaries):
            path = lookup.binary(binary).path if binary >= 0 else None
            if path and path in self._paths and (code := lookup.code(binary)):
                evals = rows[self._python.loops[path].holds(code, offsets[rows])]
                found, sites = who[evals], offsets[evals].astype(np.int64)
                depths = np.full(len(found), depth)
                self._evals.append(
                    Table(who=found, depth=depths, site=sites, state=frames.state(found, SLOTS))
                )
                if depth:
                    self._note_gil_waits(who[rows[self._callees[0, who[rows]] != binary]], depth)
        self._callees[:, who] = binaries, offsets.astype(np.int64)

    def _note_gil_waits(self, who: Array, depth: int) -> None:
        for binary, rows in groups(self._callees[0, who]):
            if binary >= 0:
                offsets, repeats = np.unique(self._callees[1, who[rows]], return_inverse=True)
                names = self._python.lookup.names(binary, offsets.astype(_U))
                waits = np.array([bool(_WAITS_FOR_GIL.fullmatch(name or "")) for name in names])
                found = who[rows[waits[repeats]]]
                self._gil_waits.append(Table(who=found, depth=np.full(len(found), depth)))

    def into(self, walks: Walks) -> Walks:
        """Returns the walks with Python's frames after those of the evaluation loop."""
        if not sum(map(len, self._evals)):
            return walks
        evals = joined(self._evals)
        evals = evals[np.lexsort((-evals.depth, evals.who))]  # each stack's from its root
        additions: list[tuple[Array, Array, list[Segment]]] = [
            (one.who, one.depth, [(frame_word(GIL),)] * len(one)) for one in self._gil_waits
        ]
        evals = Table(**evals, time_ns=self._samples.time_ns[evals.who])
        queue = [(pid, evals[rows], True) for pid, rows in groups(self._samples.pid[evals.who])]
        for pid, own, is_first_try in queue:
            process = self._python.code.with_inheritance(pid, int(own.time_ns.min()))
            is_innermost = np.diff(own.who, append=-1) != 0
            if is_first_try:
                self._python.loops[process.path].learn(process, own, is_innermost)
            if segments := self._segments(process, own):
                additions.append((own.who, own.depth, segments))
            elif is_first_try:  # a later process may show how the loop works
                queue.append((pid, own, False))
            else:
                self._python.unmatched[process.path] += int(is_innermost.sum())
        if not additions:
            return walks
        who, depths = (np.concatenate([one[column] for one in additions]) for column in (0, 1))
        segments = [segment for *_, some in additions for segment in some]
        counts = np.fromiter(map(len, segments), np.int64, len(segments))
        words = np.array([word for segment in segments for word in segment], _U)
        places = ((np.cumsum(walks.lengths) - walks.lengths)[who] + depths + 1).repeat(counts)
        return replace(
            walks,
            lengths=walks.lengths + np.bincount(who, counts, len(walks.lengths)).astype(np.int64),
            addresses=np.insert(walks.addresses, places, words | _U(IN_CHAIN << FRAME_BITS)),
            interrupted=np.insert(walks.interrupted, places, False),
            guessed=np.insert(walks.guessed, places, walks.guessed[places - 1]),
        )

    def _segments(self, process: PythonProcess, evals: Table) -> list[Segment]:
        loop, samples = self._python.loops[process.path], self._samples[evals.who]
        is_outermost = np.diff(evals.who, prepend=-1) != 0
        if (words := loop.frames(process, evals)) is None:
            return []
        # In its first and last instructions, the loop still has the registers of the one outside.
        # That time is part of the call, and so the caller's.
        is_entering = (words == UNKNOWN_FRAME) & np.isin(evals.site, list(loop.entry))
        is_call = (evals.depth == 0) & ~is_outermost & (is_entering | (words == np.roll(words, 1)))
        functions = words >> LINE_BITS
        entered_from = np.roll(functions, 1) * ~is_outermost
        places = np.arange(len(evals))
        levels = places - np.maximum.accumulate(places * is_outermost)
        segments: list[Segment] = [(word,) for word in words.tolist()]
        for row in np.flatnonzero(is_call).tolist():
            segments[row] = ()
        if process.minor == 10:  # each of its frames has a loop of its own
            return segments
        keys = np.column_stack((samples.tid, entered_from, functions))
        distinct, repeats = np.unique(keys, return_inverse=True, axis=0)
        for number, rows in groups(repeats.ravel()):
            tid, outer, function = key = distinct[number].tolist()
            if seen := process.callers.get(tuple(key)) or process.callers.get((0, outer, function)):
                callers = [seen.values[n] for n in seen.nearest(samples.time_ns[rows]).tolist()]
            else:
                moments = zip(samples.time_ns[rows].tolist(), levels[rows].tolist(), strict=True)
                callers = [_unseen_callers(process, tid, outer, function, *one) for one in moments]
            for row, found in zip(rows.tolist(), callers, strict=True):
                segments[row] += found if segments[row] else ()
        return segments


def _unseen_callers(
    process: PythonProcess, tid: int, outer: int, function: int, time_ns: int, level: int
) -> Segment:
    """Returns what is known of the callers of a function that no poll saw in this thread."""
    steady = _steady_callers(process, tid, outer, time_ns, level)
    if function == UNKNOWN_FUNCTION:
        return steady
    borrowed = process.borrow(tid, outer, function, time_ns)
    if borrowed is not None and borrowed[max(0, len(borrowed) - len(steady)) :] == steady:
        return borrowed
    return (UNKNOWN_FRAME, *steady)


def _steady_callers(
    process: PythonProcess, tid: int, outer: int, time_ns: int, level: int
) -> Segment:
    """Returns the calls in one segment that the polls before and after a sample all saw. `outer`
    is the function from which the sample's own segment was entered.

    It asks two stacks on each side: in a loop over brief calls, one pair often agrees by chance.
    """
    around = process.stacks[tid].spanning(time_ns) if tid in process.stacks else []
    if not around or any(
        len(stack) <= level or stack[:level] != around[0][:level] for stack in around
    ):
        return ()
    if level and around[0][level - 1][0] >> LINE_BITS != outer:
        return ()
    callers = (stack[level][:0:-1] for stack in around)  # from the root, without the leaf
    steady = takewhile(lambda frames: len(set(frames)) == 1, zip(*callers, strict=False))
    return tuple(frames[0] for frames in steady)[::-1]
