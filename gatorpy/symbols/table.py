"""What addresses are known by: tables of named ranges, demangled names and source lines."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gatorpy.arrays.table import Array, union

try:
    import multi_demangle
except ImportError:  # it has no wheel for some machines, where names then stay mangled
    multi_demangle = None  # type: ignore[assignment,unused-ignore]


class SourceLine(NamedTuple):
    function: str | None
    file: str | None
    line: int | None


def demangle(name: str, with_parameters: bool = False) -> str:
    """C++ and Rust names as their authors wrote them."""
    name = name.partition("@")[0] or name  # a symbol version
    if not multi_demangle or not name.startswith(("_Z", "_R")):
        return name
    options = multi_demangle.DemangleOptions(return_type=False, parameters=with_parameters)
    return str(multi_demangle.demangle_symbol(name, options=options) or name)


def find_ranges(starts: Array, ends: Array, addresses: Array) -> Array:
    """Returns the index of the range that holds each address, or -1. `starts` is sorted."""
    if not len(starts):
        return np.full(len(addresses), -1)
    index = np.searchsorted(starts, addresses, side="right") - 1
    return np.where((index >= 0) & (addresses < ends[index]), index, -1)


def flatten(starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Ranges that may nest, as `find_ranges` needs them, and the index that each piece came from.

    They are sorted by start, and then the longest first. An outer one resumes where an inner ends.
    """
    owners = np.arange(len(starts))
    overlaps = np.flatnonzero(np.maximum.accumulate(ends)[:-1] > starts[1:])
    if not len(overlaps):
        return starts, ends, owners
    involved = union(overlaps, overlaps + 1)
    resumed: list[tuple[int, int, int]] = []
    enclosing: list[tuple[int, int]] = []  # end and index, the innermost last
    rows = zip(starts[involved].tolist(), ends[involved].tolist(), involved.tolist(), strict=True)
    for start, end, index in (*rows, (1 << 64, 0, -1)):
        while enclosing and enclosing[-1][0] <= start:
            closed_at, _ = enclosing.pop()
            if enclosing:
                resumed.append((closed_at, *enclosing[-1]))
        while enclosing and enclosing[-1][0] <= end:
            enclosing.pop()
        enclosing.append((end, index))
    more = np.array(resumed, np.uint64).reshape(-1, 3)
    # Of pieces that start together the last is found, so a resumed one goes first.
    starts, ends = np.append(more[:, 0], starts), np.append(more[:, 1], ends)
    order = np.argsort(starts, kind="stable")
    return starts[order], ends[order], np.append(more[:, 2].astype(np.intp), owners)[order]
