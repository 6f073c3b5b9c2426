"""Every wait, with its stack and whoever ended it; and the critical path through them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gatorpy.analysis.profile.call_sites import call_sites
from gatorpy.analysis.timeline.activity import Activity, waker_of
from gatorpy.analysis.timeline.chains import NOBODY, Stretches, Walk, follow
from gatorpy.analysis.timeline.thread_events import NOTHING
from gatorpy.analysis.timeline.thread_states import State
from gatorpy.analysis.totals.critical_path import are_followed
from gatorpy.arrays.table import Array, Table, joined
from gatorpy.commands.report.wait_rows import stack_names, syscall_names
from gatorpy.model.rows import Json
from gatorpy.read.reader import Reader
from gatorpy.read.stacks.kernel_frames import of_the_interrupt
from gatorpy.viewer.store.roster import Roster

STACKS = ("stack", "waker_stack")
_LARGEST_CHUNK = 1 << 18
_FRAMES = 8


class StoredWaits:
    """Here `thread` and `waker` are the roster's numbers. Births and unknown spans are kept too."""

    def __init__(self, reader: Reader, roster: Roster) -> None:
        self.chunks: list[Table] = []
        self._reader, self._roster = reader, roster

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def add(self, spans: Activity) -> None:
        if not len(spans := spans[(spans.state > State.UNKNOWN) | spans.ends_chain]):
            return
        numbers, wakers = self._roster.numbers, spans.waker.clip(min=0)
        kinds = sum(
            are_followed(self._reader, is_of_all).astype("i1") for is_of_all in (False, True)
        )
        chunk = Table(
            **spans[["start_ns", "end_ns", "woken_ns", "ends_chain"]],
            **{name: spans[name].astype("i4") for name in (*STACKS, "call")},
            state=spans.state.astype("i1"),
            thread=numbers(spans.label),
            waker=np.where(spans.waker >= 0, numbers(wakers), spans.waker).astype("i4"),
            # 2 where a path follows it, and 1 where only a path of the whole system does:
            reach=np.where(spans.waker >= 0, np.asarray(kinds)[wakers], 0).astype("i1"),
        )
        if self.chunks and len(self.chunks[-1]) + len(chunk) <= min(_LARGEST_CHUNK, 8 * len(chunk)):
            chunk = joined([self.chunks.pop(), chunk])
        self.chunks.append(chunk)

    def forget(self, before_ns: int) -> None:
        kept = (
            one if one.end_ns.min() > before_ns else one[one.end_ns > before_ns]
            for one in self.chunks
        )
        self.chunks = list(filter(len, kept))

    def at(self, thread: int, time_ns: int) -> Table | None:
        """Returns the wait that a thread was in then."""
        for own in self._of(thread):
            is_there = (own.start_ns <= time_ns) & (time_ns < own.end_ns)
            if len(found := own[is_there & (own.state == State.BLOCKED)]):
                return Table(**found[:1])
        return None

    def before(self, thread: int, time_ns: int) -> Table | None:
        """Returns a thread's last wait that had ended by then, or else its birth."""
        if not (parts := [own[own.woken_ns <= time_ns] for own in self._of(thread)]):
            return None
        found = joined(parts)
        last = found[np.argsort(found.woken_ns, kind="stable")][-1:]
        return Table(**last) if len(last) and last.state[0] != State.UNKNOWN else None

    def described(self, wait: Table) -> Json:
        reader, waker = self._reader, int(wait.waker[0])
        [stack], [woken_from] = (self._from_call_site(wait[name]) for name in STACKS)
        if waker < 0 and woken_from:
            [woken_from] = stack_names(reader, wait.waker_stack, inline=False)
            woken_from = of_the_interrupt(woken_from or [])[:_FRAMES]
        described = self._roster.described(waker) | {"id": waker} if waker >= 0 else None
        return {
            "state": "blocked" if wait.state[0] == State.BLOCKED else "born",
            "syscall": syscall_names(reader, wait)[0],
            "stack": stack,
            "waker": described,
            "source": None if described else waker_of(reader, waker)[1],
            "waker_stack": woken_from,
        }

    def path(self, thread: int, start_ns: int, end_ns: int, is_of_all: bool) -> Stretches:
        parts = [one[(one.end_ns > start_ns) & (one.start_ns <= end_ns)] for one in self.chunks]
        ends = Stretches.of_rows([(start_ns, end_ns, thread)])
        if not parts:
            return ends
        spans = joined(parts)
        wakers = np.where(spans.reach + is_of_all >= 2, spans.waker, NOTHING)
        path = follow(Activity(**spans), wakers, ends, [Walk()])[0][::-1]
        return path[np.flatnonzero(path.thread != NOBODY)]

    def _of(self, thread: int) -> Iterator[Table]:
        return (chunk[chunk.thread == thread] for chunk in self.chunks)

    def _from_call_site(self, stacks: Array) -> list[list[str] | None]:
        """Names a stack from the call that the program's own code made."""
        [names] = stack_names(self._reader, stacks, inline=False)
        if not names:
            return [None]
        site = self._reader.names.functions[call_sites(self._reader, stacks)[0]][0]
        return [names[max(0, names.index(site) - 1) :][:_FRAMES]]
