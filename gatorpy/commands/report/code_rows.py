"""The report's rows by function, by binary and by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any, cast

import numpy as np

from gatorpy.analysis.energy.ledger import EnergySums, Ledger, energy_fields
from gatorpy.analysis.profile.call_paths import numbered
from gatorpy.analysis.profile.counts import no_counts
from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.profile.shares import AMOUNTS, NO_SHARE, Shares
from gatorpy.analysis.query import Query, Time
from gatorpy.arrays.table import Array, Table, distinct, ragged, ranked
from gatorpy.formats.kernel.syscall_names import syscall_name
from gatorpy.formats.stream.roles import CallGraph
from gatorpy.model.rows import Row, Wait
from gatorpy.read.reader import Reader
from gatorpy.symbols.table import SourceLine

_Heading = tuple[Any, ...]


class CodeRows:
    """A frame belongs to one row, and with the functions that are inlined there, to more."""

    def __init__(
        self, reader: Reader, profile: Profile, query: Query, ledger: Ledger | None, shares: Shares
    ) -> None:
        self._reader = reader
        self._profile = profile
        self._query = query
        has_stacks = reader.meta.stacks.call_graph is not CallGraph.NONE
        self._has_callers = query.children and has_stacks
        self._ledger = ledger
        self._shares = shares
        self._stacks = self._shares.stacks
        stacks, interned = self._stacks.stack, reader.stacks
        leaves = interned.leaves_of(stacks)
        callers = interned.frames_of(stacks[interned.alike(stacks, 0 * leaves)[1]])[0]
        used = ranked(np.append(callers, leaves))[0]
        places = np.zeros(used.max(initial=0) + 1, np.int64)
        places[used] = np.arange(len(used))

        self._numbers: dict[_Heading, int] = {}
        of_kinds, kinds = self._kinds(used)
        counts = np.array(list(map(len, of_kinds)), np.int64)
        firsts = np.cumsum(counts) - counts
        numbers = np.array([self._number(one) for some in of_kinds for one in some], np.int64)
        self._owners = set(numbers[firsts].tolist())
        self._leaves = numbers[firsts[kinds[places[leaves]]]]
        # Stacks that have the same rows are added up first.
        self._groups, chosen = interned.alike(stacks, kinds[places[leaves]])
        frames, lengths = interned.frames_of(stacks[chosen])
        repeats, self._guessed = kinds[places[frames]], interned.places_of(frames).guessed
        # For each row that each frame of each group belongs to:
        self._places = np.repeat(np.arange(len(lengths)), lengths)
        if len(numbers) > len(of_kinds):
            self._places = np.repeat(self._places, counts[repeats])
            self._guessed = np.repeat(self._guessed, counts[repeats])
            repeats = ragged(firsts[repeats], counts[repeats])
        self._rows = numbers[repeats]

    def rows(self) -> list[Row]:
        count, stacks, share = len(self._numbers), self._stacks, self._profile.share
        selves = Table(**{name: np.bincount(self._leaves, stacks[name], count) for name in AMOUNTS})
        wholes = Table(**{name: self._totals(stacks[name]) for name in AMOUNTS})
        own, totals = selves.weight.tolist(), wholes.weight.tolist()
        samples = np.bincount(self._leaves, stacks.samples, count).tolist()
        shares = self._shares.of(selves), self._shares.of(wholes)
        rows: list[Row] = []
        for number, (heading, own_share, total) in enumerate(
            zip(self._numbers, *shares, strict=True)
        ):
            is_sampled, is_owner = bool(wholes.sampled[number]), number in self._owners
            row = cast(Row, dict(zip(self._query.heading, heading, strict=True)))
            row["samples"] = int(samples[number])
            row |= own_share.as_self(with_error=is_sampled and is_owner)
            row |= (total if self._has_callers else NO_SHARE).as_total(with_error=is_sampled)
            if self._query.by == "function":
                row["inlined"] = not is_owner
            row["language"] = self._reader.names.languages.get(row["binary"])
            rows.append(row)
        if counts := self._profile.counts:
            found = counts.rows(stacks.stack, self._leaves, count, self._query.by == "line")
        else:
            found = [no_counts(self._reader) for _ in rows]
        for row, own_counts in zip(rows, found, strict=True):
            row |= cast(Row, own_counts)
        if self._reader.meta.stacks.scan:
            proven = self._totals(stacks.weight, ~self._guessed).tolist()
            for row, weight, sure in zip(rows, totals, proven, strict=True):
                row["guessed_pct"] = share(max(0.0, weight - sure))
        if self._query.time is not Time.RUNNING:
            self._add_times(rows, totals)
        if self._ledger:
            self._add_energy(rows, self._ledger.by_stack)
        names = [tuple(str(part) for part in heading) for heading in self._numbers]
        order = sorted(range(count), key=lambda n: (-own[n], -totals[n], names[n]))
        return [rows[number] for number in order]

    def waits(self) -> list[Wait]:
        """Blocked time by stack and system call, longest first."""
        waits_ns = self._profile.waits_ns
        stacks = np.array([key[0] for key in waits_ns], np.int64)
        named = self._reader.names.stacks(stacks, self._query.inline)
        totals: Counter[tuple[Any, ...]] = Counter()
        for ((_, state, *call), time_ns), stack in zip(waits_ns.items(), named, strict=True):
            totals[self._syscall(*call), chr(state) if state else None, tuple(stack.names)] += (
                time_ns
            )
        return [
            {"blocked_s": time_ns / 1e9, "syscall": call, "state": state, "stack": list(names)}
            for (call, state, names), time_ns in sorted(totals.items(), key=_longest_first)
        ]

    def _kinds(self, frames: Array) -> tuple[list[tuple[_Heading, ...]], Array]:
        """Returns the distinct sets of rows that the frames belong to, and each frame's set. The
        first row of a set gets its self time."""
        names, query = self._reader.names, self._query
        of_frames = names.functions_of(frames)
        if query.by == "binary" or (
            query.by == "function" and not (query.inline and self._has_callers)
        ):
            used, kinds = ranked(of_frames)
            functions = (names.functions[number] for number in used.tolist())
            return [(one[1:] if query.by == "binary" else one,) for one in functions], kinds
        headings: list[tuple[_Heading, ...]] = []
        for number, sources in zip(of_frames.tolist(), names.sources_of(frames), strict=True):
            name, binary = names.functions[number]
            *inlined, own = sources or [SourceLine(None, None, None)]
            if query.by == "function":
                found = [name, *(one.function for one in inlined if one.function)]
                headings.append(tuple((function, binary) for function in found))
            else:
                lines = [*(inlined if query.inline else ()), own._replace(function=name)]
                headings.append(
                    tuple((one.file, one.line, one.function or name, binary) for one in lines)
                )
        return numbered(headings)

    def _number(self, heading: _Heading) -> int:
        return self._numbers.setdefault(heading, len(self._numbers))

    def _totals(self, weights: Array, counted: Array | None = None) -> Array:
        """Adds each stack's weight to a row once, however often the row recurs in it."""
        places, rows = self._pairs if counted is None else self._distinct(counted)
        return np.bincount(rows, self._grouped(weights)[places], len(self._numbers))

    def _grouped(self, weights: Array) -> Array:
        return np.bincount(self._groups, weights)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        return self._distinct(slice(None))

    def _distinct(self, counted: Array | slice) -> tuple[Array, Array]:
        """Returns the distinct pairs of a group's place and one of its rows."""
        pairs = distinct(self._places[counted] << 32 | self._rows[counted])
        return pairs >> 32, pairs & 0xFFFFFFFF

    def _add_times(self, rows: list[Row], totals_ns: list[float]) -> None:
        by_call: dict[str | None, Array] = defaultdict(lambda: np.zeros(len(self._stacks)))
        for (stack, _, *call), time_ns in self._profile.waits_ns.items():
            place = np.searchsorted(self._stacks.stack, stack)
            if stack in self._stacks.stack[place : place + 1]:  # or no thread of the report had it
                by_call[self._syscall(*call)][place] += time_ns
        in_call = {
            call: self._totals(weights, self._grouped(weights)[self._places] > 0).tolist()
            for call, weights in by_call.items()
        }
        for number, row in enumerate(rows):
            own = {call: times[number] for call, times in in_call.items() if times[number]}
            row["blocked_s"] = sum(own.values()) / 1e9
            if self._query.time is Time.WALL:
                row["running_s"] = max(0.0, totals_ns[number] - sum(own.values())) / 1e9
            longest = sorted(own.items(), key=_longest_first)
            row["syscalls"] = {call: time_ns / 1e9 for call, time_ns in longest if call}

    def _add_energy(self, rows: list[Row], account: EnergySums) -> None:
        joules, seconds = (
            sums.first(len(self._reader.stacks))[self._stacks.stack]
            for sums in (account.joules, account.seconds)
        )
        own = (np.bincount(self._leaves, part, len(rows)).tolist() for part in (joules, seconds))
        totals = self._totals(joules).tolist()
        for row, total, *used in zip(rows, totals, *own, strict=True):
            row |= energy_fields(*used) | {"total_joules": total if self._has_callers else None}

    def _syscall(self, number: int, is_32_bit: int) -> str | None:
        return syscall_name(self._reader.meta.machine, bool(is_32_bit), number)


def _longest_first(item: tuple[object, float]) -> tuple[float, str]:
    return -item[1], str(item[0])
