"""What an export says of itself: whose samples it holds, and what its numbers are."""

from __future__ import annotations

import shlex

import numpy as np

from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array
from gatorpy.formats.stream.roles import Scope
from gatorpy.text.words import count_of, printable

_SUBJECT_LENGTH = 60
_NOTICEABLE_PCT = 0.5


def worst_miscount(weighing: Weighing) -> str | None:
    """Describes the worst error from counting all samples alike, or returns None if it is small."""
    reader = weighing.reader
    stacks = weighing.finish().stacks(len(reader.stacks))
    if not stacks.weight.any():
        return None
    functions = reader.names.functions_of(reader.stacks.leaves_of(stacks.stack))
    counted, weighed = (
        100 * np.bincount(functions, part) / (part.sum() or 1)
        for part in (stacks.samples, stacks.weight)
    )
    worst = int(np.argmax(abs(counted - weighed)))
    if abs(counted[worst] - weighed[worst]) < _NOTICEABLE_PCT:
        return None
    return (
        f"{reader.names.functions[worst][0]} has {counted[worst]:.1f}% of the samples, but"
        f" {weighed[worst]:.1f}% of the {weighing.name}"
    )


def subject(weighing: Weighing) -> str:
    meta = weighing.reader.meta
    if weighing.reader.selection.filters.by_task:
        return "Chosen threads"
    if weighing.finish().workload_only and meta.workload and meta.workload.argv:
        return shortened(printable(shlex.join(meta.workload.argv)), _SUBJECT_LENGTH)
    is_workload = weighing.finish().workload_only or meta.scope is Scope.WORKLOAD
    return "The workload" if is_workload else "The whole system"


def title(weighing: Weighing) -> str:
    samples = count_of(weighing.finish().samples, "sample")
    filters = " ".join(weighing.reader.selection.filters.typed())
    only = filters and f", only {printable(filters)}"
    weight = f"{weight_name(weighing)}, from " if weighing.finish().event else ""
    return f"{subject(weighing)}: {weight}{samples}{only}"


def weight_name(weighing: Weighing) -> str:
    return printable(weighing.name)


def warnings(weighing: Weighing) -> list[str]:
    return [printable(warning) for warning in weighing.warnings()]


def whole_unit(weighing: Weighing) -> str:
    return "microjoules" if weighing.unit == "joules" else weighing.unit


def whole_weights(weighing: Weighing, weights: Array) -> Array:
    """Rounds weights to `whole_unit`. Each remainder is carried on, so small ones keep their
    sum."""
    scaled = weights.astype(np.float64) * (1e6 if weighing.unit == "joules" else 1)
    floors = np.floor(scaled)
    carried = np.diff(np.rint(np.cumsum(scaled - floors)), prepend=0)
    return np.asarray(floors + carried).astype(np.int64)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
