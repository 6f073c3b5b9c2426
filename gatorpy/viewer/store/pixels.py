"""What one pixel says of all the spans that lie in it."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, Table, joined, ragged
from gatorpy.viewer.store.spans import SpanRows, SpanRun

NONE = -1
_PROBES = 16  # for each pixel, where there are more spans than that
# One in each step, at multiples of the golden ratio, which keep time with no workload.
_OFFSETS = np.arange(_PROBES) + np.arange(1, _PROBES + 1) * 0.6180339887 % 1


def percents(covered_ns: Array, edges_ns: Array) -> Array | None:
    """Converts times to percentages. Only nothing is 0 and only all is 100, so no gap vanishes."""
    if covered_ns.max() <= 0:
        return None
    lengths_ns = edges_ns[1:] - edges_ns[:-1]
    shares = np.rint(covered_ns * (100 / lengths_ns)).astype(np.int64)
    shares = np.minimum(np.maximum(shares, 1), 99) * (covered_ns > 0)
    return np.asarray(shares + (covered_ns >= lengths_ns))


def main_values(spans: SpanRows, row: int, edges_ns: Array) -> Array:
    """The value that held longest in each pixel, or NONE. In a crowded pixel it is the commonest
    at some moments that are spread evenly over the time that the spans take up."""
    found = np.full(len(edges_ns) - 1, NONE)
    runs = spans.runs(row, int(edges_ns[0]), int(edges_ns[-1]))
    if not (tables := [_votes(run, edges_ns) for run in runs]):
        return found
    votes = joined(tables)
    is_alone = np.bincount(votes.pixel)[votes.pixel] == 1
    found[votes.pixel[is_alone]] = votes.value[is_alone]
    votes = votes[~is_alone]
    keys = votes.pixel << 32 | votes.value
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if not len(firsts):
        return found
    keys, sums = keys[order[firsts]], np.add.reduceat(votes.weight[order], firsts)
    starts = np.flatnonzero(np.diff(keys >> 32, prepend=-1))
    most = np.repeat(np.maximum.reduceat(sums, starts), np.diff(starts, append=len(keys)))
    winners = keys[sums == most]
    found[winners >> 32] = winners & 0xFFFF_FFFF
    return found


def _votes(run: SpanRun, edges_ns: Array) -> Table:
    pixels, own_ns = run.pixels(edges_ns)
    places, gone_ns = run.passed(own_ns)
    # From here on, time is the spans' own, with the gaps between them closed up.
    edges = run.before_ns[places] + gone_ns
    counts, numbers = np.diff(places) + 1, np.arange(len(edges) - 1)
    is_crowded = counts > _PROBES
    few, many = numbers[~is_crowded], numbers[is_crowded]
    owners, each = np.repeat(few, counts[few]), ragged(places[few], counts[few])
    weights = np.minimum(run.before_ns[each + 1], edges[owners + 1])
    weights = weights - np.maximum(run.before_ns[each], edges[owners])
    steps = np.diff(edges)[many] / _PROBES
    moments = edges[many, np.newaxis] + (steps[:, np.newaxis] * _OFFSETS).astype(np.int64)
    met = np.searchsorted(run.before_ns[:-1], moments, side="right") - 1
    commonest, times = _commonest(run.value[met])
    votes = Table(
        pixel=np.append(owners, many) + pixels.start,
        value=np.append(run.value[each], commonest),
        weight=np.append(weights, steps * times),
    )
    return votes[votes.weight > 0]


def _commonest(values: Array) -> tuple[Array, Array]:
    """Returns each row's commonest value, and how often it occurs."""
    values, places = np.sort(values), np.arange(_PROBES, dtype=np.int8)
    firsts = np.maximum.accumulate(places * (np.diff(values, prepend=NONE) != 0), axis=1)
    repeats, rows = places - firsts + 1, np.arange(len(values))
    best = repeats.argmax(axis=1)
    return values[rows, best], repeats[rows, best]


def levels(spans: SpanRows, row: int, edges_ns: Array, extremes: bool = True) -> Table:
    """Returns, for each pixel: `known_ns`, the `area` under the values, and their `low` and
    `high`."""
    width = len(edges_ns) - 1
    found = Table(
        known_ns=np.zeros(width),
        area=np.zeros(width),
        low=np.full(width, np.inf),
        high=np.full(width, -np.inf),
    )
    for run in spans.runs(row, int(edges_ns[0]), int(edges_ns[-1])):
        pixels, own_ns = run.pixels(edges_ns)
        places, gone_ns = run.passed(own_ns)
        lengths_ns, values = np.diff(run.before_ns), run.value
        known_ns = np.diff(run.before_ns[places] + gone_ns)
        # Each pixel is summed by itself: in a running sum, a small value after large ones is lost.
        whole = np.add.reduceat(values * lengths_ns, places)[:-1] * (np.diff(places) > 0)
        found.area[pixels] += whole + np.diff(values[places] * gone_ns)
        found.known_ns[pixels] += known_ns
        if not extremes:
            continue
        firsts = (places + (gone_ns == lengths_ns[places]))[:-1]
        bounds = np.column_stack((firsts, (places + (gone_ns > 0))[1:])).ravel()
        padded = np.append(values, 0)
        for extreme, column in ((np.minimum, found.low), (np.maximum, found.high)):
            both = extreme(column[pixels], extreme.reduceat(padded, bounds)[::2])
            column[pixels] = np.where(known_ns > 0, both, column[pixels])
    return found
