"""What a profile's names and stacks lack, what that costs, and what would fix it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gatorpy.analysis.profile.profiles import Profile
from gatorpy.analysis.query import Time
from gatorpy.arrays.table import Array, Table
from gatorpy.formats.kernel.perf_abi import USUAL_COPY
from gatorpy.formats.stream.roles import CallGraph, Role, Scope
from gatorpy.model.rows import Unnamed
from gatorpy.read.metadata import MOST_FRAMES
from gatorpy.read.reader import Reader
from gatorpy.read.spaces import CUT, GAP, PYTHON

_BINARIES_NAMED = 5
_LEAST_BROKEN_SAMPLES = 10  # a program's first moments are in the loader
_BROKEN_WORTH_A_WARNING_PCT = 10
_WORTH_A_WARNING_PCT = 5
_NO_SYMBOL = "no symbol covers those addresses"


class Quality:
    def __init__(self, reader: Reader, profile: Profile) -> None:
        self._reader = reader
        self._profile = profile
        stacks = profile.stacks(len(reader.stacks))
        leaves = reader.stacks.leaves_of(stacks.stack)
        binaries = reader.stacks.binaries_of(leaves)
        self._leaves = Table(frame=leaves, binary=binaries, weight=stacks.weight)
        # Of a leaf, only its binary tells whether the stack is sound.
        groups, firsts = reader.stacks.alike(stacks.stack, binaries)
        self._weights = np.bincount(groups, stacks.weight, len(firsts))
        frames, self._lengths = reader.stacks.frames_of(stacks.stack[firsts])
        self._places = reader.stacks.places_of(frames)

    def unnamed(self) -> list[Unnamed]:
        """Lists each binary with samples that have no name, costliest first."""
        lookup, leaves = self._reader.lookup, self._leaves
        lacks = self._reader.names.are_unnamed(leaves.frame)
        own = np.bincount(leaves.binary[lacks], leaves.weight[lacks])
        weights: Counter[tuple[str, str]] = Counter()
        for binary in np.flatnonzero(own).tolist():
            weights[lookup.title(binary), lookup.problem(binary) or _NO_SYMBOL] += own[binary]
        return [
            {"binary": binary, "self_pct": self._profile.share(weight) or 0.0, "cause": cause}
            for (binary, cause), weight in sorted(weights.items(), key=lambda w: (-w[1], w[0]))
        ]

    def broken_pct(self) -> float | None:
        """Returns the share of stacks that are broken, among those that reach user code."""
        weights = self._weights
        total = float(weights[self._count(self._places.binary >= PYTHON) > 0].sum())
        return round(100 * float(weights[self._broken()].sum()) / total, 4) if total else None

    def name_warnings(self) -> list[str]:
        unnamed = self.unnamed()
        minor = [row for row in unnamed if row["self_pct"] < _WORTH_A_WARNING_PCT]
        if sum(row["self_pct"] for row in minor) < 2 * _WORTH_A_WARNING_PCT:
            unnamed = unnamed[: len(unnamed) - len(minor)]
        shown = _BINARIES_NAMED if len(unnamed) > _BINARIES_NAMED + 1 else len(unnamed)
        warnings = [
            f"no names for {row['binary']} ({row['self_pct']:.1f}% of the samples): {row['cause']}."
            for row in unnamed[:shown]
        ]
        if rest := unnamed[shown:]:
            share = sum(row["self_pct"] for row in rest)
            warnings.append(
                f"no names for {len(rest)} more binaries ({share:.1f}% of the samples)."
            )
        lookup = self._reader.lookup
        if unverified := list(filter(lookup.is_unverified, self._binaries())):
            warnings.append(
                "names are unverified, since perf noted no build ID to check the given files by:"
                f" {self._titles(unverified)}."
            )
        return warnings

    def line_warnings(self) -> list[str]:
        """Warns of each binary that has many samples and no source lines."""
        lookup, leaves = self._reader.lookup, self._leaves
        sources = self._reader.names.sources_of(leaves.frame)
        lacks = np.array([not found or found[0].line is None for found in sources], bool)
        own = np.bincount(leaves.binary[lacks], leaves.weight[lacks])
        return [
            f"no lines for {lookup.title(binary)} ({share:.1f}% of the samples):"
            f" {lookup.lines_problem(binary)}."
            for binary in np.argsort(-own, kind="stable").tolist()
            if (share := self._profile.share(float(own[binary])) or 0) >= _WORTH_A_WARNING_PCT
        ]

    def stack_warnings(self) -> list[str]:
        warnings = []
        broken_pct = self.broken_pct() or 0
        are_many = broken_pct / 100 * self._profile.samples > _LEAST_BROKEN_SAMPLES
        if are_many and broken_pct >= _BROKEN_WORTH_A_WARNING_PCT:
            warnings.append(
                f"{broken_pct:.0f}% of the stacks are broken, so callers are missing and totals are"
                f" too low. {self._stack_fix()}"
            )
        if not (are_many and broken_pct > 50):
            warnings += self._absences()
        guessed = float(self._weights[self._count(self._places.guessed) > 0].sum())
        if guessed:
            warnings.append(
                f"{self._profile.share(guessed):.1f}% of the stacks have callers that are guesses,"
                " from --scan-stack. They can be calls that have already returned."
            )
        return warnings

    def _broken(self) -> Array:
        """The stacks that reach user code, and are cut, have a gap, or have one frame there."""
        in_user = self._count(self._places.binary >= PYTHON)
        marked = self._count((self._places.binary == CUT) | (self._places.binary == GAP)) > 0
        # Where we unwind, a stack of one frame that is not marked is known to be whole.
        unwinds = self._reader.meta.stacks.call_graph.copies_whole_stacks
        return np.asarray((in_user > 0) & (marked | ((in_user == 1) & (not unwinds))))

    def _absences(self) -> list[str]:
        lookup, binaries = self._reader.lookup, self._places.binary
        absent = list(filter(lookup.is_absent, self._binaries()))
        if not absent:
            return []
        through = self._count(np.isin(binaries, absent)) > 0
        share = self._profile.share(float(self._weights[through].sum())) or 0
        if share < _WORTH_A_WARNING_PCT:
            return []
        return [
            f"{share:.0f}% of the stacks pass through code that was not available, so they were"
            f" followed by frame pointer and can skip callers: {self._titles(absent)}."
        ]

    def _binaries(self) -> list[int]:
        return list(np.flatnonzero(np.bincount(self._places.binary)).tolist())

    def _titles(self, binaries: list[int]) -> str:
        names = sorted(set(map(self._reader.lookup.title, binaries)))
        names[_BINARIES_NAMED:] = ["and others"] * (len(names) > _BINARIES_NAMED)
        return ", ".join(names)

    def _stack_fix(self) -> str:
        meta, lookup = self._reader.meta, self._reader.lookup
        cuts = np.flatnonzero(self._places.binary == CUT)
        owners = np.searchsorted(np.cumsum(self._lengths), cuts, side="right")
        is_fp = meta.stacks.call_graph is CallGraph.FP
        by_kernel = is_fp and not meta.is_ptrace
        limit = meta.stacks.max_stack if by_kernel else min(meta.stacks.max_frames, MOST_FRAMES)
        too_deep = owners[self._lengths[owners] >= limit]
        if 2 * self._weights[too_deep].sum() > self._weights[self._broken()].sum():
            fix = " Raise kernel.perf_event_max_stack, or record with --call-graph dwarf,64K."
            return f"Most are deeper than the limit of {limit:,} frames.{fix * by_kernel}"
        if is_fp:
            has_auto = meta.workload and not meta.is_from_perf
            return (
                "The code keeps no frame pointers, as in most optimised builds and in all Thumb-2."
                f" Record with --call-graph {'auto, the default' if has_auto else 'dwarf'}."
            )
        is_auto = meta.stacks.call_graph is CallGraph.AUTO
        if is_auto and meta.workload and (meta.sampling or {}).get("period"):
            copies = [d.attr.stack_user for d in meta.descriptions if d.role == Role.SAMPLER]
            if max(copies, default=0) < USUAL_COPY:
                return (
                    "Such frequent events leave room for little of each stack. Add --call-graph"
                    " dwarf, with --on-full block if records are then lost."
                )
        if is_auto and meta.scope is Scope.SYSTEM and not self._is_of_workload():
            return (
                "Only a workload's stacks are unwound, and the others need frame pointers. Record a"
                " command or -p; or add --call-graph dwarf, which copies every process's stack."
            )
        last = int(np.bincount(self._places.binary[cuts - 1], self._weights[owners], 1).argmax())
        if lookup.is_absent(last):
            return f"Most end in {lookup.title(last)}: {lookup.problem(last)}."
        if lookup.binary(last).pid is not None:
            runtimes = (one for one in lookup.runtimes(last) if one.for_stacks)
            cause = (
                "Most end in a JIT's code, which has no unwind tables and keeps no frame pointer."
            )
            return cause + "".join(f" For {one.name}, {one.for_stacks}." for one in runtimes)
        scan = " Or have callers guessed, with --scan-stack." if meta.is_ptrace else ""
        deeper = "record with --call-graph dwarf,64K"
        if is_auto:
            deeper = "build with -fno-omit-frame-pointer, since no copy is over 62K"
            if meta.off_cpu and self._profile.waits_ns:
                deeper = "record with larger rings (-m 32M), since frequent waits shrink the copies"
            if "small_rings" in meta.notice_codes:
                deeper = "raise ulimit -l or use sudo, since small rings allow only small copies"
        return (
            f"If they are deeper than what was copied, {deeper}. If the"
            " code has no unwind tables, build it with -g or"
            f" -funwind-tables.{scan * (not meta.stacks.scan)}"
        )

    def _is_of_workload(self) -> bool:
        return self._profile.workload_only and not self._reader.selection.filters.by_task

    def _count(self, flags: Array) -> Array:
        """How many frames of each stack have that flag."""
        starts = np.cumsum(self._lengths) - self._lengths  # no stack is empty
        return np.asarray(np.add.reduceat(flags, starts, dtype=np.int32))


def why_no_samples(reader: Reader, profile: Profile, time: Time) -> list[str]:
    if reader.meta.off_cpu and time is not Time.RUNNING:
        return [] if profile.weight else ["no thread was ever found waiting."]
    if not reader.meta.sampling:
        return ["there are no samples, since this was recorded with -F 0. Try --by thread."]
    if profile.samples or "other_contents" in reader.meta.notice_codes:
        return []
    if reader.selection.filters and reader.tally["samples"]:
        return [f"no sample passes {' '.join(reader.selection.filters.typed())}."]
    if reader.meta.is_ptrace and reader.tally["samples"]:
        if time is Time.BLOCKED:
            return ["no thread was ever found waiting."]
        return ["no thread was ever found running. To see where they waited, use --off-cpu."]
    if reader.meta.is_ptrace:
        return ["there are no samples: the recording ended before its first tick. Raise -F."]
    has_others = profile.workload_only and reader.samples_by_event[profile.event or ""]
    others = " Others did: see --system." if has_others else ""
    samplers = reader.meta.samplers_of(profile.event)
    if any(one.attr.needs_period and one.attr.period > 1 for one in samplers):
        return [f"there are no samples: too few {profile.event}. To sample each, use -c 1.{others}"]
    subject = "the workload" if profile.workload_only else "nothing"
    verb = "did not run" if profile.workload_only else "ran"
    return [f"there are no samples: {subject} {verb} long enough to be sampled.{others}"]
