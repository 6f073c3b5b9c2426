"""What each CPU and each thread was doing, summed up by pixel."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeVar

import numpy as np

from gatorpy.analysis.driver import Driver
from gatorpy.analysis.timeline.cpu_states import CpuStates
from gatorpy.analysis.timeline.episodes import Episode
from gatorpy.analysis.timeline.slices import OFFLINE, Slices, TimeSlices
from gatorpy.analysis.timeline.spans import Levels, Spans, inside
from gatorpy.analysis.timeline.thread_states import State, StateSpans, ThreadStates
from gatorpy.analysis.timeline.ticks import TickStates
from gatorpy.analysis.totals.resources import share_quotas
from gatorpy.arrays.table import Array, Table
from gatorpy.formats.stream.roles import Role
from gatorpy.model.cgroups import lineage
from gatorpy.model.rows import Json
from gatorpy.read.tasks import FIRST_THREAD_LABEL, IDLE_LABEL
from gatorpy.viewer.store.pixels import NONE, main_values, percents
from gatorpy.viewer.store.roster import Roster
from gatorpy.viewer.store.spans import SpanRows, in_row

_ROWS = 4  # for each CPU and thread
_SEEN, _OFFLINE, _LOST = range(3)  # idle time is what was seen, and not busy
_ALIVE = State.UNKNOWN  # in whose place it is: unknown time is what the other states leave
_IDLE_STATES = 16  # rows for each CPU; the kernel allows 10
_S = TypeVar("_S", bound=Spans)


class Lanes:
    def __init__(self, driver: Driver, roster: Roster) -> None:
        self._driver, self._reader, self._roster = driver, driver.reader, roster
        self._slices, self._idling = driver.need(TimeSlices), driver.need(CpuStates, Role.IDLE)
        self._states = self._need_states()
        self._busy = SpanRows()  # a row for each CPU, with the threads as values
        self._cpus, self._threads, self._idle_states = SpanRows(), SpanRows(), SpanRows()
        self._deepest = 0  # of the idle states
        self.all_spans = [self._busy, self._idle_states, self._cpus, self._threads]

    def add(self, now_ns: int | None) -> None:
        """Takes what the driver's latest batch ended, and what is open at `now_ns`."""
        for spans, closed, still_open in zip(
            self.all_spans,
            self._rows(self._slices.closed(), self._states.closed, self._idling.closed),
            self._open_rows(now_ns) if now_ns else [[]] * len(self.all_spans),
            strict=True,
        ):
            spans.add(closed)
            spans.show_open(still_open)

    def add_losses(self, losses: list[Episode]) -> None:
        every = list(self._reader.meta.cpus)
        found = [
            (cpu * _ROWS + _LOST, loss.start_ns, loss.end_ns)
            for loss in losses
            for cpu in (every if loss.cpu is None or loss.cpu < 0 else [loss.cpu])
        ]
        rows, starts_ns, ends_ns = np.array(found, np.int64).reshape(-1, 3).T
        self._cpus.add([Table(row=rows, start_ns=starts_ns, end_ns=ends_ns)])

    def start_again(self, now_ns: int) -> None:
        """Call it before the reader evicts its labels. Each thread's state is then unknown."""
        last = self._open_states(now_ns)
        ends = {"start_ns": last.end_ns, "end_ns": np.full(len(last), now_ns)}
        unsettled = last.replace(**ends, state=np.full(len(last), State.UNKNOWN))
        self._threads.add(self._thread_rows(last) + self._thread_rows(unsettled))
        self._threads.show_open([])
        self._driver.drop(self._states)
        self._states = self._need_states()

    def cpu(self, cpu: int, edges_ns: Array, shown_ns: Array) -> Json:
        """`shown_ns` is how much of each pixel lies in the capture."""
        busy_ns = self._busy.covered(cpu, edges_ns)
        seen_ns, offline_ns, lost_ns = (
            self._cpus.covered(cpu * _ROWS + row, edges_ns) for row in (_SEEN, _OFFLINE, _LOST)
        )
        rows = range(cpu * _IDLE_STATES, cpu * _IDLE_STATES + self._deepest + 1)
        idle_ns = np.array([self._idle_states.covered(row, edges_ns) for row in rows])
        states = np.where(idle_ns.any(axis=0), idle_ns.argmax(axis=0), NONE)
        return {
            "cpu": cpu,
            "busy": percents(busy_ns, edges_ns),
            "idle": percents(seen_ns - busy_ns, edges_ns),
            "offline": percents(offline_ns, edges_ns),
            "lost": percents(lost_ns, edges_ns),
            "unknown": percents(shown_ns - seen_ns - offline_ns - lost_ns, edges_ns),
            "thread": main_values(self._busy, cpu, edges_ns),
            "idle_state": states if (states != NONE).any() else None,
        }

    def offline_ns(self, cpu: int, edges_ns: Array) -> Array:
        return self._cpus.covered(cpu * _ROWS + _OFFLINE, edges_ns)

    def quota_shares(self, throttled_s: dict[str, float], edges_ns: Array) -> dict[int, float]:
        """Returns the part of each thread's waits for a CPU that a quota caused, between two
        moments."""
        if not throttled_s:
            return {}
        paths = {number: one.process.cgroup for number, one in self._roster.threads.items()}
        held = {path for path in set(paths.values()) if throttled_s.keys() & lineage(path or "")}
        paths = {number: path for number, path in paths.items() if path in held}
        rows = (number * _ROWS + State.RUNNABLE for number in paths)
        waits_ns = np.array([self._threads.covered(row, edges_ns)[0] for row in rows])
        shares = share_quotas(throttled_s, list(paths.values()), waits_ns) / waits_ns.clip(min=1)
        return dict(zip(paths, shares.tolist(), strict=True))

    def thread(self, number: int, edges_ns: Array, quota_share: float) -> Json:
        times_ns = {
            state.name.lower(): self._threads.covered(number * _ROWS + state, edges_ns)
            for state in (State.RUNNING, State.RUNNABLE, State.BLOCKED)
        }
        alive_ns = self._threads.covered(number * _ROWS + _ALIVE, edges_ns)
        times_ns["unknown"] = alive_ns - sum(times_ns.values())
        if quota_share:
            times_ns["quota"] = np.rint(times_ns["runnable"] * quota_share).astype(np.int64)
            times_ns["runnable"] -= times_ns["quota"]
        return {"id": number} | {name: percents(one, edges_ns) for name, one in times_ns.items()}

    def threads(self, until_ns: int | None = None) -> tuple[Array, Array]:
        """Returns each thread that has a lane, and how long it ran; the busiest first."""
        rows, lengths_ns = self._threads.totals(until_ns)
        numbers, repeats = np.unique(rows // _ROWS, return_inverse=True)
        ran_ns = np.bincount(repeats, lengths_ns * (rows % _ROWS == State.RUNNING), len(numbers))
        order = np.argsort(-ran_ns, kind="stable")
        return numbers[order], ran_ns[order]

    def ran_ns(
        self, cpus: Iterable[int], threads: Collection[int] | None, start_ns: int, end_ns: int
    ) -> int:
        total_ns = 0
        for run in (run for cpu in cpus for run in self._busy.runs(cpu, start_ns, end_ns)):
            lengths_ns = run.end_ns.clip(max=end_ns) - run.start_ns.clip(min=start_ns)
            is_chosen = True if threads is None else np.isin(run.value, list(threads))
            total_ns += int((lengths_ns * is_chosen).sum())
        return total_ns

    def slice_at(
        self, cpu: int, time_ns: int, start_ns: int, end_ns: int
    ) -> tuple[int, int, int | str]:
        """The start and end of what the CPU was doing then, and the thread or else a name."""
        kinds = (
            (self._busy, cpu, None),
            (self._cpus, cpu * _ROWS + _OFFLINE, "[offline]"),
            (self._cpus, cpu * _ROWS + _SEEN, "idle"),
            (self._cpus, cpu * _ROWS + _LOST, "[lost]"),
        )
        for spans, row, name in kinds:
            for run in spans.runs(row, time_ns, time_ns + 1):
                start_ns = max(start_ns, int(run.start_ns[0]))
                return start_ns, min(end_ns, int(run.end_ns[0])), name or int(run.value[0])
            for run in spans.runs(row, start_ns, end_ns):  # it lies between two of these
                place = int(run.start_ns.searchsorted(time_ns))
                if place < len(run.start_ns):
                    end_ns = min(end_ns, int(run.start_ns[place]))
                if place:
                    length_ns = run.before_ns[place] - run.before_ns[place - 1]
                    start_ns = max(start_ns, int(run.start_ns[place - 1] + length_ns))
        return start_ns, end_ns, "[not recorded]"

    def span_at(self, number: int, time_ns: int) -> tuple[State, int, int] | None:
        """What a thread was doing then, with its start and end."""
        for state in (State.RUNNING, State.RUNNABLE, State.BLOCKED):
            for run in self._threads.runs(number * _ROWS + state, time_ns, time_ns + 1):
                return state, int(run.start_ns[0]), int(run.end_ns[0])
        return None

    def last_awake(self, numbers: Iterable[int], start_ns: int, end_ns: int) -> int | None:
        """Returns the thread that ran last in that time."""
        ends = [
            (min(end_ns, int(run.end_ns[-1])), -number)
            for number in numbers
            for run in self._threads.runs(number * _ROWS + State.RUNNING, start_ns, end_ns)
        ]
        return -max(ends)[1] if ends else None

    def _need_states(self) -> ThreadStates | TickStates:
        need = self._driver.need
        return need(TickStates) if self._reader.meta.is_ptrace else need(ThreadStates)

    def _open_states(self, now_ns: int) -> StateSpans:
        states = self._states
        return states.open(now_ns) if isinstance(states, ThreadStates) else StateSpans.of_rows()

    def _open_rows(self, now_ns: int) -> list[list[Table]]:
        idling = {cpu: self._idling.open(cpu, now_ns) for cpu in self._idling.closed}
        return self._rows(self._slices.open(now_ns), self._open_states(now_ns), idling)

    def _rows(
        self, slices: Slices, states: StateSpans, idling: dict[int, Levels]
    ) -> list[list[Table]]:
        """Returns the rows for each of `all_spans`. As in a report, time slices say when a thread
        ran."""
        meta, numbers = self._reader.meta, self._roster.numbers
        if meta.recorded_cpus is not None:
            slices = slices[
                np.isin(slices.cpu, list(meta.recorded_cpus)) | (slices.label == OFFLINE)
            ]
        slices = self._counted(slices)
        ran = slices[slices.label >= (FIRST_THREAD_LABEL if meta.sees_switches else 1)]
        threads = [
            *self._thread_rows(states),
            in_row(ran, numbers(ran.label) * _ROWS + State.RUNNING),
        ]
        if not (meta.sees_switches or meta.is_ptrace):
            threads.append(in_row(ran, numbers(ran.label) * _ROWS + _ALIVE))
        slices = slices[slices.cpu >= 0]
        busy = slices[slices.label > IDLE_LABEL]
        seen = in_row(
            slices, slices.cpu * _ROWS + np.where(slices.label == OFFLINE, _OFFLINE, _SEEN)
        )
        idle = [self._idle_rows(cpu, self._counted(spans)) for cpu, spans in idling.items()]
        return [[in_row(busy, busy.cpu, numbers(busy.label))], idle, [seen], threads]

    def _thread_rows(self, states: StateSpans) -> list[Table]:
        states = self._counted(StateSpans(**states[StateSpans.of_rows().keys()]))
        rows = self._roster.numbers(states.label) * _ROWS
        is_waiting = np.isin(states.state, (State.RUNNABLE, State.BLOCKED))
        is_life = ~is_waiting if self._reader.meta.is_ptrace else slice(None)
        return [
            in_row(states, rows + states.state)[is_waiting],
            in_row(states, rows + _ALIVE)[is_life],
        ]

    def _idle_rows(self, cpu: int, spans: Levels) -> Table:
        states = spans.value.clip(max=_IDLE_STATES - 1)
        self._deepest = int(states.max(initial=self._deepest))
        return in_row(spans, cpu * _IDLE_STATES + states)

    def _counted(self, spans: _S) -> _S:
        """Returns the parts in which counting was on, which as a rule is all of them."""
        counting = self._reader.counting
        if len(spans):
            first_ns, last_ns = int(spans.start_ns.min()), int(spans.end_ns.max())
            if counting.between(first_ns, last_ns) < last_ns - first_ns:
                return inside(spans, counting)
        return spans
