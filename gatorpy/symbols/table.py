"""Address ranges with names. An address outside every range has no name, not the nearest one."""

from __future__ import annotations

import numpy as np

from gatorpy.formats.records import Array


def find_ranges(starts: Array, ends: Array, addresses: Array) -> Array:
    """For each address, the index of the range that holds it, or -1. `starts` is sorted."""
    if not len(starts):
        return np.full(len(addresses), -1)
    index = np.searchsorted(starts, addresses, side="right") - 1
    return np.where((index >= 0) & (addresses < ends[index]), index, -1)


def first_at_each_address(addresses: Array, *worse: Array) -> Array:
    """Indices in address order, one for each address: the alias that is least by `worse`."""
    order: Array = np.lexsort((*reversed(worse), addresses))
    return order[np.unique(addresses[order], return_index=True)[1]]
