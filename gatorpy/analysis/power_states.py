"""A fold over idle and frequency events: how long each CPU spent in each state."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from gatorpy.analysis.batches import NOT_IDLE, Batch
from gatorpy.analysis.reader import Reader
from gatorpy.analysis.table import groups
from gatorpy.analysis.windows import Windows
from gatorpy.formats.records import Array
from gatorpy.formats.roles import Role

_NONE = NOT_IDLE  # in no state, or in one that is not known
_AWAITED = -2  # events are on, and the starting value has yet to be read
_Change = tuple[int, int, bool]  # time_ns, value, and whether it is a starting value


class _Residency:
    """The time that one CPU held each value."""

    def __init__(self) -> None:
        self.totals_ns: Counter[int] = Counter()
        self._last: _Change = (0, _NONE, False)

    def add(self, times_ns: Array, values: Array, marks: list[_Change], windows: Windows) -> None:
        events = np.column_stack((times_ns, values, np.zeros(len(values), np.int64)))
        changes = np.concatenate((np.array(marks, np.int64).reshape(-1, 3), events))
        changes = np.vstack((self._last, changes[np.argsort(changes[:, 0], kind="stable")]))
        times_ns, values = np.maximum.accumulate(changes[:, 0]), changes[:, 1]
        # With no event before it was read, a starting value has held since the start.
        held = np.where((values[:-1] == _AWAITED) & (changes[1:, 2] == 1), values[1:], values[:-1])
        lengths_ns = np.diff(windows.counted_by(times_ns))
        for value, indices in groups(held):
            if value >= 0:
                self.totals_ns[value] += int(lengths_ns[indices].sum())
        self._last = (int(times_ns[-1]), int(values[-1]), False)


class PowerStates:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._idle: dict[int, _Residency] = defaultdict(_Residency)
        self._frequency: dict[int, _Residency] = defaultdict(_Residency)

    def add(self, batch: Batch) -> None:
        resets: dict[int, list[_Change]] = defaultdict(list)
        starts: dict[int, list[_Change]] = defaultdict(list)
        for mark in batch.marks:
            fields = mark.fields
            if mark.type in ("counting", "hotplug"):
                # A CPU that comes online can change its frequency before its events are open.
                value = _AWAITED if fields.get("on") else _NONE
                for cpu in [fields["cpu"]] if "cpu" in fields else self._reader.facts.cpus:
                    resets[cpu].append((mark.time_ns, value, False))
            elif mark.type == "frequency":
                starts[fields["cpu"]].append((mark.time_ns, fields["khz"], True))
        idle, frequency, windows = batch.idle, batch.frequency, self._reader.windows
        for cpu in self._reader.facts.cpus:
            own = idle[idle.cpu == cpu]
            self._idle[cpu].add(own.time_ns, own.state, resets[cpu], windows)
            own = frequency[frequency.cpu == cpu]
            self._frequency[cpu].add(own.time_ns, own.khz, resets[cpu] + starts[cpu], windows)

    def finish(self) -> None:
        """In a capture that is cut short, each state is known to last up to the last marker."""
        none, end = np.zeros(0, np.int64), (self._reader.flushed_ns, _NONE, False)
        for residency in (*self._idle.values(), *self._frequency.values()):
            residency.add(none, none, [end], self._reader.windows)

    def idle_states_s(self, cpus: list[int]) -> dict[str, float] | None:
        totals: Counter[str] = Counter()
        for cpu in cpus:
            names = self._reader.facts.cpus[cpu].idle_states
            for state, length_ns in sorted(self._idle[cpu].totals_ns.items()):
                totals[names[state] if state < len(names) else f"state{state}"] += length_ns
        return self._seconds(totals, Role.IDLE)

    def frequency_s(self, cpus: list[int]) -> dict[str, float] | None:
        totals = sum((self._frequency[cpu].totals_ns for cpu in cpus), Counter[int]())
        return self._seconds({str(khz): totals[khz] for khz in sorted(totals)}, Role.FREQUENCY)

    def _seconds(self, totals_ns: dict[str, int], role: Role) -> dict[str, float] | None:
        # One lost event would stretch the state before it, and nothing shows which was lost.
        if not (self._reader.facts.has_role(role) and self._reader.has_every_record):
            return None
        return {name: length_ns / 1e9 for name, length_ns in totals_ns.items() if length_ns} or None
