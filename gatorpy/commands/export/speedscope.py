"""speedscope's own JSON, with a profile for each thread."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import call_paths, numbered
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Table, groups
from gatorpy.commands.export import captions
from gatorpy.commands.export.sample_sums import stack_runs
from gatorpy.text.words import printable

MOST_TURNS = 250_000  # each spells out its stack, and a browser must hold them all
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_NOT_IN_ORDER = (
    "there are too many samples for speedscope to show in time order, so equal stacks are added"
    " together and its Time Order view means nothing. Take a part with --time or --tid."
)


def write(weighing: Weighing, out: BinaryIO) -> None:
    rows, is_in_order = stack_runs(weighing, MOST_TURNS)
    if not is_in_order:
        weighing.notes.append(_NOT_IN_ORDER)
    stacks, repeats = np.unique(rows.stack, return_inverse=True)
    sites, paths = call_paths(weighing.reader, stacks, weighing.query.inline)
    functions, numbers = numbered((site.function, site.binary) for site in sites)
    chained = [_json(path) for path in paths.renumbered(numbers)]
    title = captions.title(weighing)
    if warnings := captions.warnings(weighing):
        title += f". Warnings: {' '.join(warnings)}"  # the format has no other place for them
    frames = [{"name": printable(name), "file": printable(binary)} for name, binary in functions]
    head = {"$schema": _SCHEMA, "exporter": "gatorpy", "name": title}
    out.write(_json(head | {"shared": {"frames": frames}})[:-1] + b',"profiles":[')
    for number, (thread, indices) in enumerate(_threads(weighing, rows)):
        weights = captions.whole_weights(weighing, rows.weight[indices]).tolist()
        profile = {
            "type": "sampled",
            "name": f"{thread}: {captions.weight_name(weighing)}",
            "unit": "nanoseconds" if weighing.unit == "nanoseconds" else "none",
            "startValue": 0,
            "endValue": sum(weights),
            "weights": weights,
        }
        out.write(b"," * bool(number) + _json(profile)[:-1] + b',"samples":[')
        out.write(b",".join([chained[stack] for stack in repeats[indices].tolist()]) + b"]}")
    out.write(b"]}\n")


def _threads(weighing: Weighing, rows: Table) -> Iterator[tuple[str, Array]]:
    """Busiest first: a name, and its rows in time order."""
    threads, numbers = numbered(thread for thread, _ in weighing.reader.tasks.labels)
    found = list(groups(numbers[rows.label]))
    for number, indices in sorted(found, key=lambda one: -rows.weight[one[1]].sum()):
        thread = threads[number]
        ids = f" (pid {thread.process.pid}, tid {thread.tid})" if thread.tid > 0 else ""
        yield printable(thread.name) + ids, indices[np.argsort(rows.time_ns[indices])]


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
