"""The metrics that follow from counts of events: one table, for `stat`, reports and the viewer.

The formulas for Neoverse cores are Arm's, and a test compares them with Arm's files. The grouping
of the Cortex-A53's stall events is ours.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from types import CodeType
from typing import NamedTuple

from gatorpy.errors import UsageError

GROUPS = ("topdown", "cache", "branch", "tlb")
PERCENT, RATIO, MPKI, IPC = "%", "ratio", "per 1000 instructions", "per cycle"
_SPELLINGS = {"cpu_cycles": "cycles", "inst_retired": "instructions"}
_SPELLINGS |= {"branch_instructions": "branches"}
_EARLY_N2, _N2 = "Neoverse N2 before r0p3", "Neoverse N2"
_A53 = ("Cortex-A53", "Cortex-A35", "Cortex-A34", "Cortex-A32")
_IN_ORDER = (*_A53, "Cortex-A55")


class Formula(NamedTuple):
    """Its last event is the one that the metric is a share or a rate of."""

    text: str
    cores: tuple[str, ...] = ()  # empty for any that has its events

    @property
    def events(self) -> tuple[str, ...]:
        return _compiled(self.text).co_names

    @property
    def base(self) -> str:
        return str(re.findall(r"[a-z]\w+", self.text)[-1])

    def of(self, counts: Mapping[str, float]) -> float | None:
        try:
            return float(eval(_compiled(self.text), {"__builtins__": {}}, counts))
        except ZeroDivisionError:
            return None


class Metric(NamedTuple):
    name: str
    group: str | None
    unit: str
    about: str
    formulas: tuple[Formula, ...]  # the best first

    def formula(self, design: str | None, events: Container[str]) -> Formula | None:
        """Returns the best formula that needs only those events."""
        for formula in self.formulas:
            is_for_it = design in formula.cores or not formula.cores
            if is_for_it and all(event in events for event in formula.events):
                return formula
        return None

    def value(self, formula: Formula, counts: Mapping[str, float]) -> float | None:
        value = formula.of(counts)
        # A share that is the difference of two counts can pass its ends a little.
        return min(max(value, 0.0), 100.0) if value and self.unit == PERCENT else value


@cache
def _compiled(text: str) -> CodeType:
    return compile(text, "formula", "eval")


def _by_slots() -> Iterator[Metric]:
    """Top-down in four parts. A flush is charged to bad speculation, and not to the stall."""
    flush, missed = "stall_frontend_flush", "br_mis_pred"
    designs = {  # slots a cycle, and the cycles that flushes cost the front end and the back end
        ("Neoverse V1",): (8, f"4 * {missed}", ""),
        (_N2,): (5, missed, f"3 * {missed}"),
        (_EARLY_N2,): (5, missed, f"3 * {missed}"),
        ("Neoverse V2",): (8, missed, f"3 * {missed}"),
        ("Neoverse N3",): (5, flush, ""),
        ("Neoverse V3", "Neoverse V3AE"): (10, flush, ""),
    }
    parts: dict[str, list[Formula]] = defaultdict(list)
    for cores, (slots, front, back) in designs.items():
        # An early N2 counts one stalled slot too many in each cycle.
        stalled, starved = (
            f"({event} - cycles)" if cores == (_EARLY_N2,) else event
            for event in ("stall_slot", "stall_slot_frontend")
        )
        used, flushes = (
            f"(1 - {stalled} / {slots} / cycles)",
            f"({front} + {back})" if back else front,
        )
        texts = {
            "backend_bound": f"(stall_slot_backend / {slots}{back and f' - {back}'}) / cycles",
            "frontend_bound": f"({starved} / {slots} - {front}) / cycles",
            "bad_speculation": f"((1 - op_retired / op_spec) * {used} + {flushes} / cycles)",
            "retiring": f"op_retired / op_spec * {used}",
        }
        for name, text in texts.items():
            parts[name].append(Formula(f"100 * {text}", cores))
    for name, about in {
        "backend_bound": "slots that waited for memory or for an execution unit",
        "frontend_bound": "slots that waited for instructions",
        "bad_speculation": "slots whose work was thrown away",
        "retiring": "slots that did useful work",
    }.items():
        yield Metric(name, "topdown", PERCENT, about, tuple(parts[name]))


def _stalls() -> Iterator[Metric]:
    def metric(name: str, about: str, *parts: tuple[str, tuple[str, ...]]) -> Metric:
        formulas = tuple(Formula(f"100 * {part} / cycles", cores) for part, cores in parts)
        return Metric(f"{name}_stalled_cycles", "topdown", PERCENT, f"cycles {about}", formulas)

    def added(stem: str, ends: str) -> str:
        return f"({' + '.join(f'{stem}_{end}' for end in ends.split())})"

    yield metric(
        "backend",
        "stalled in the back end",
        ("stall_backend", ()),
        (added("stall_backend", "ld st ilock_agu ilock_fpu ilock_other"), _A53),
        ("stalled_cycles_backend", ()),
    )
    yield metric(
        "frontend",
        "stalled in the front end",
        ("stall_frontend", ()),
        (added("stall_frontend", "cache tlb pderr other"), _A53),
        ("stalled_cycles_frontend", ()),
    )
    yield metric("load", "stalled on a load", ("stall_backend_ld", _IN_ORDER))
    yield metric("store", "stalled on a store", ("stall_backend_st", _IN_ORDER))
    yield metric(
        "interlock",
        "stalled for an earlier result",
        (added("stall_backend_ilock", "agu fpu other"), _A53),
        ("stall_backend_ilock", _IN_ORDER),
    )
    yield metric("fetch", "stalled on the instruction cache", ("stall_frontend_cache", _IN_ORDER))
    for end, words in (("backend", "back-end"), ("frontend", "front-end")):
        formula = Formula(f"100 * stall_{end}_membound / stall_{end}")
        about = f"{words} stalls that were for memory"
        yield Metric(f"{end}_mem_bound", "topdown", PERCENT, about, (formula,))


# fmt: off
# A group, the name's stem and its ratio's ending, what misses, and pairs of misses and accesses.
_MISSES = (
    ("cache", "l2_cache", "miss", "L2 misses", "l2d_cache_refill l2d_cache"),
    ("cache", "l1d_cache", "miss", "L1 data misses",
     "l1d_cache_refill l1d_cache, l1_dcache_load_misses l1_dcache_loads"),
    ("cache", "ll_cache_read", "miss", "last-level read misses",
     "ll_cache_miss_rd ll_cache_rd, llc_load_misses llc_loads, cache_misses cache_references"),
    ("cache", "l1i_cache", "miss", "L1 instruction misses",
     "l1i_cache_refill l1i_cache, l1_icache_load_misses l1_icache_loads"),
    ("cache", "l3_cache", "miss", "L3 misses", "l3d_cache_refill l3d_cache"),
    ("branch", "branch", "misprediction", "mispredicted branches",
     "br_mis_pred_retired br_retired, br_mis_pred br_pred, branch_misses branches"),
    ("tlb", "dtlb", "walk", "page walks for data",
     "dtlb_walk l1d_tlb, dtlb_load_misses dtlb_loads"),
    ("tlb", "itlb", "walk", "page walks for instructions",
     "itlb_walk l1i_tlb, itlb_load_misses itlb_loads"),
    ("tlb", "l1d_tlb", "miss", "L1 data TLB misses", "l1d_tlb_refill l1d_tlb"),
    ("tlb", "l1i_tlb", "miss", "L1 instruction TLB misses", "l1i_tlb_refill l1i_tlb"),
    ("tlb", "l2_tlb", "miss", "L2 TLB misses", "l2d_tlb_refill l2d_tlb"),
)
# fmt: on
ACCESSES = dict(pair.split() for *_, pairs in _MISSES for pair in pairs.split(","))  # by miss


def _misses() -> Iterator[Metric]:
    """The rates come first, since each needs only one more counter."""
    for is_rate in (True, False):
        for group, stem, ending, about, text in _MISSES:
            pairs = [pair.split() for pair in text.split(",")]
            if is_rate:
                formulas = tuple(Formula(f"1000 * {miss} / instructions") for miss, _ in pairs)
                yield Metric(f"{stem}_mpki", group, MPKI, about, formulas)
            else:
                formulas = tuple(Formula(" / ".join(pair)) for pair in pairs)
                yield Metric(f"{stem}_{ending}_ratio", group, RATIO, about, formulas)


_IPC = Metric("ipc", None, IPC, "instructions", (Formula("instructions / cycles"),))
METRICS = {metric.name: metric for metric in (_IPC, *_by_slots(), *_stalls(), *_misses())}


def named_metrics(lists: Iterable[str]) -> list[Metric]:
    """Resolves what was typed after -M. A group brings IPC with it."""
    found: dict[str, Metric] = {}
    for typed in (word for text in lists for word in text.split(",")):
        name = "_".join(typed.lower().replace("-", " ").split())
        group = (
            name.replace("_", "").removesuffix("l1").removesuffix("s").replace("branche", "branch")
        )
        if group in GROUPS:
            found |= {n: one for n, one in METRICS.items() if one.group in (group, None)}
        elif name in METRICS:
            found[name] = METRICS[name]
        elif name or not found:
            from difflib import get_close_matches

            near = get_close_matches(name[:80], [*GROUPS, *METRICS])
            raise UsageError(
                f"unknown metric {typed.strip()!r}.",
                *[f"Did you mean {' or '.join(near)}?"] * bool(near),
                f"The groups are {', '.join(GROUPS)}. `gatorpy list metric` shows this machine's.",
            )
    return list(found.values())


def design_of(core: str | None, revision: str | None) -> str | None:
    """Returns the name that formulas have for a core."""
    if core == _N2 and not revision:
        return None
    return _EARLY_N2 if core == _N2 and revision in ("r0p0", "r0p1", "r0p2") else core


def formula_name(event: str) -> str:
    """Returns the name that formulas have for an event that has no modifiers."""
    name = event.replace("-", "_").lower()
    return _SPELLINGS.get(name, name)


def meaning(name: str) -> tuple[str, str]:
    """Returns an event's name in formulas, and which of user and kernel it counts."""
    event, _, modifiers = name.strip().lower().partition(":")
    if of_a_pmu := re.fullmatch(r"\w+/([\w-]+)(?:,[^/]*)?/(\w*)", event):
        event, modifiers = of_a_pmu[1], of_a_pmu[2] + modifiers
    modes = "".join(mode for mode in "uk" if mode in modifiers or not set(modifiers) & set("ukh"))
    return formula_name(event), modes


def comparable(names: Iterable[str]) -> list[dict[str, str]]:
    """Sorts events into those that count in the same modes, each by its name in formulas."""
    by_modes: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        event, modes = meaning(name)
        by_modes[modes].setdefault(event, name)
    return list(by_modes.values())


def ipc(counts: Mapping[str, int | None]) -> float | None:
    for names in comparable(name for name, count in counts.items() if count is not None):
        if formula := _IPC.formula(None, names):
            value = formula.of({event: counts[name] or 0 for event, name in names.items()})
            return value and round(value, 4)
    return None


def format_value(name: str, value: float) -> str:
    unit = METRICS[name].unit
    if unit in (PERCENT, RATIO):
        return f"{value * (100 if unit == RATIO else 1):.1f}%"
    return f"{value:,.{2 if unit == IPC or value < 1 else 1}f}"
