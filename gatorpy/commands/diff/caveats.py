"""What keeps two captures from being compared as they are."""

from __future__ import annotations

import math
import re
from typing import Literal

from gatorpy.analysis.profile.quality import Quality
from gatorpy.analysis.profile.weights import is_narrowed
from gatorpy.analysis.query import Subject
from gatorpy.commands.diff.costs import Costs
from gatorpy.formats.kernel.perf_abi import Flag
from gatorpy.formats.stream.roles import Scope
from gatorpy.model.steal import Stolen

SIDES: tuple[Literal["before", "after"], ...] = ("before", "after")
_ALIASES = {"task-clock": "cpu-clock", "cpu-cycles": "cycles"}
_EVENT = re.compile(r"(?:[^/]*/)?([^/,]*?)(?:,[^/]*)?(?:/[a-z]*|:[ukhigpsdwe]+)?")
_STOPPED = ("duration", "max_size", "max_samples", "enter", "signal")
_BROKEN_POINTS = 10
_LONGEST_TICK_S = 0.01


class Caveats:
    def __init__(self, before: Costs, after: Costs) -> None:
        self._sides = sides = (before, after)
        self.unlike = _why_unlike(before, after)  # why no cost can be set against another
        # Two recordings that were both stopped hold no fixed amount of work.
        self.per_second = all(map(_was_stopped, sides)) and all(map(duration_s, sides))
        found = [self._gap(side) for side in sides]
        self.gaps = [gap for gap, _ in found]  # why each may lack some of its cost
        self.missing = [  # and the most weight that it can lack
            samples and samples * (side.squares / side.weight if side.squares else 1)
            for side, (_, samples) in zip(sides, found, strict=True)
        ]
        stolen = (side.weighing.stolen() or Stolen(0, 0) for side in sides)
        self.stolen = [one.share * one.is_notable for one in stolen]  # of each one's CPU time
        self.unlike_stacks = _why_unlike_stacks(before, after)

    def doubt(self) -> str | None:
        """Why the total can't be taken for the cost of the same work."""
        ends = [side.reader.meta.trailer for side in self._sides]
        old, new = (end.exit_code if end and end.reason == "exit" else None for end in ends)
        if None not in (old, new) and old != new:
            return f"the workload returned {old} before and {new} after"
        return None

    def warnings(self) -> list[str]:
        if self.unlike:
            return [f"costs can't be compared, so there are only shares: {self.unlike}."]
        found = [
            f"{name}: {gap}, so its costs may be too low. What that could explain is unknown."
            for name, gap in zip(SIDES, self.gaps, strict=True)
            if gap
        ]
        found += [
            f"{name}: the hypervisor stole about {share:.0%} of the CPU time, which slowed it."
            for name, share in zip(SIDES, self.stolen, strict=True)
            if share
        ]
        if self.per_second:
            found.append(
                "neither recording ran to a workload's end, so costs are for each second. Code that"
                " got slower shows only if it was given work at the same rate."
            )
        if doubt := self.doubt():
            found.append(f"{doubt}, so it may not have done the same work.")
        if self.unlike_stacks:
            found.append(f"totals with callees can't be compared: {self.unlike_stacks}.")
        old, new = ({cpu.name for cpu in side.reader.meta.cpus.values()} for side in self._sides)
        if old != new and None not in old | new:
            old_names, new_names = (", ".join(sorted(map(str, names))) for names in (old, new))
            found.append(f"the cores differ: {old_names} before, and {new_names} after.")
        return found

    def _gap(self, side: Costs) -> tuple[str | None, float]:
        """Returns what a capture is missing, and the most samples that this can have cost."""
        reader, meta = side.reader, side.reader.meta
        if not meta.trailer or meta.trailer.reason == "failure":
            return "it is cut short", math.inf
        if _was_stopped(side) and not self.per_second:
            return "it was stopped before its workload ended", math.inf
        if reader.is_damaged:
            return "it is damaged", math.inf
        if meta.notice_codes & {"loss_uncounted", "helper_lost"}:
            return "records were lost, uncounted", math.inf
        # Any lost record may have been a sample. A throttled sampler starts again at the next tick.
        if reader.tally["throttles"] or "throttled" in meta.notice_codes:
            rate_hz = (meta.sampling or {}).get("rate_hz") or 0
            missed = reader.tally["throttles"] * rate_hz * _LONGEST_TICK_S or math.inf
            return "its sampler was throttled", reader.lost + missed
        return "records were lost" if reader.lost else None, reader.lost


def duration_s(side: Costs) -> float | None:
    reader = side.reader
    has_times = "no_times" not in reader.meta.notice_codes
    return reader.windows.between(0, reader.end_ns) / 1e9 if has_times else None


def ran_to_its_end(side: Costs) -> bool:
    trailer = side.reader.meta.trailer
    return bool(trailer and trailer.reason != "failure" and not _was_stopped(side))


def scope(side: Costs) -> Scope:
    is_part = is_narrowed(side.reader, side.weighing.query)
    return Scope.WORKLOAD if is_part else side.reader.meta.scope


def _was_stopped(side: Costs) -> bool:
    """A phase that was marked is the same work, unless the recording ended in the middle of it."""
    reader = side.reader
    trailer = reader.meta.trailer
    phases, whole = (one.spans(reader.end_ns) for one in (reader.windows, reader.counting))
    if reader.selection.filters.during and phases and phases[-1][1] < whole[-1][1]:
        return False
    return bool(trailer and trailer.reason in _STOPPED)


def _why_unlike(before: Costs, after: Costs) -> str | None:
    empty = [name for name, side in zip(SIDES, (before, after), strict=True) if not side.samples]
    empty = empty or [n for n, side in zip(SIDES, (before, after), strict=True) if not side.weight]
    if empty:
        return f"there are no samples {' or '.join(empty)}"
    if _event(before) != _event(after):
        return f"the weight is {before.weighing.name} before, and {after.weighing.name} after"
    for describe in (_engine, _subject, _modes, _cpus, _energy_source):
        if (old := describe(before)) != (new := describe(after)):
            return f"it is {old} before, and {new} after"
    return None


def _event(side: Costs) -> str:
    """Returns the event's name without its PMU, terms and modifiers."""
    name = side.weighing.name.lower()
    bare = found[1] if (found := _EVENT.fullmatch(name)) else name
    return name if "=" in bare else _ALIASES.get(bare, bare)


def _engine(side: Costs) -> str:
    return f"the {'ptrace' if side.reader.meta.is_ptrace else 'perf'} engine"


def _subject(side: Costs) -> str:
    return "the whole system" if scope(side) is Scope.SYSTEM else "a workload"


def _modes(side: Costs) -> str:
    event, modes = side.weighing.finish().event, {"user", "kernel"}
    for one in side.reader.meta.samplers_of(event):
        modes -= {"kernel"} if one.attr.flags & Flag.EXCLUDE_KERNEL else set()
        modes -= {"user"} if one.attr.flags & Flag.EXCLUDE_USER else set()
    if mode := side.reader.selection.filters.mode:
        modes &= {mode}
    return " and ".join(sorted(modes, reverse=True)) + " code"


def _cpus(side: Costs) -> str:
    meta, chosen = side.reader.meta, side.reader.selection.filters.cpus
    cpus = sorted(filter(meta.is_recorded, chosen or meta.cpus))
    is_all = not chosen and len(cpus) == len(meta.cpus)
    return "every CPU" if is_all else f"CPU {','.join(map(str, cpus))}"


def _energy_source(side: Costs) -> str:
    is_estimate = side.weighing.query.by_energy and not side.reader.meta.sensors.total
    return "an estimate" if is_estimate else "a measurement"


def _why_unlike_stacks(before: Costs, after: Costs) -> str | None:
    if not all(map(has_callers, (before, after))):
        return None
    old, new = (side.reader.meta.stacks.call_graph.value for side in (before, after))
    if old != new:
        return f"stacks are by {old} before, and by {new} after"
    if before.reader.meta.engine != after.reader.meta.engine:
        return "only one capture is perf's, whose stacks can skip other callers than gatorpy's"
    was, now = (Quality(s.reader, s.weighing.finish()).broken_pct() or 0 for s in (before, after))
    if abs(was - now) > _BROKEN_POINTS:
        return f"{was:.0f}% of the stacks are broken before, and {now:.0f}% after"
    return None


def has_callers(side: Costs) -> bool:
    query = side.weighing.query
    has_chains = (side.reader.meta.sampling or {}).get("call_chains")
    return bool(has_chains and query.children and query.subject is Subject.CODE)
