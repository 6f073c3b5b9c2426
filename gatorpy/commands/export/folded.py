"""Folded stacks: a line for each, root first, as in `main;caller;leaf 750`."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from gatorpy.analysis.profile.call_paths import call_paths, named_alike, numbered
from gatorpy.analysis.query import Time
from gatorpy.analysis.weighing import Weighing
from gatorpy.arrays.table import Array, Sums, Table
from gatorpy.commands.export import captions
from gatorpy.text.words import printable

# flamegraph.pl takes a line that ends in two numbers for a difference of two profiles.
_SPACE_BEFORE_NUMBER = re.compile(r" (?=\d+(\.\d*)?$)")


def write(weighing: Weighing, out: BinaryIO) -> None:
    reader = weighing.reader
    stacks = weighing.finish().stacks(len(reader.stacks))
    inline = weighing.query.inline
    alike, firsts = named_alike(reader, stacks.stack, inline)
    sites, paths = call_paths(reader, stacks.stack[firsts], inline)
    functions, of_sites = numbered(site.function for site in sites)
    names, of_functions = numbered(map(escaped, functions))  # two can be escaped alike
    paths, places = paths.renumbered(of_functions[of_sites]).merged()
    weights = Sums()
    weights.add(places[alike], _numbers(weighing, stacks))
    steps, ends = np.array(names, object)[paths.steps].tolist(), np.cumsum(paths.lengths).tolist()
    lines = (b";".join(steps[start:end]) for start, end in pairwise([0, *ends]))
    totals = dict(zip(lines, weights.first(len(ends)).tolist(), strict=True))
    out.writelines(b"%s %d\n" % (line, totals[line]) for line in sorted(totals) if totals[line])


def _numbers(weighing: Weighing, stacks: Table) -> Array:
    """The format has no unit, and its readers assume samples: so those, if the shares allow."""
    profile, query = weighing.finish(), weighing.query
    period = profile.weight / (profile.samples or 1)
    is_by_period = query.time is Time.RUNNING and not query.by_energy
    if is_by_period and np.allclose(stacks.weight, stacks.samples * period, rtol=1e-9, atol=0):
        return stacks.samples
    if len(stacks):
        unit = captions.whole_unit(weighing)
        unit = weighing.name if unit == "count" else unit
        weighing.notes.append(
            f"the numbers are {unit}, not samples. Tell flamegraph.pl so with --countname."
        )
    return captions.whole_weights(weighing, stacks.weight)


def escaped(name: str) -> bytes:
    return _SPACE_BEFORE_NUMBER.sub(r"\\x20", printable(name).replace(";", r"\x3b")).encode()
