"""64-bit keys for words, and for runs of them."""

from __future__ import annotations

import numpy as np

from gatorpy.arrays.table import Array, groups, ragged, rows_at

_U = np.uint64
_WORDS_PER_MATRIX = 2000  # with fewer, numpy's cost for each call outweighs its work


def mix(values: Array) -> Array:
    """Spreads each bit over all 64. Among a million stacks, two collide once in 37 million runs."""
    mixed: Array = values.astype(_U)
    mixed += _U(1)
    mixed *= _U(0x9E3779B97F4A7C15)
    mixed ^= mixed >> _U(32)
    mixed *= _U(0xD6E8FEB86659FD93)
    mixed ^= mixed >> _U(29)
    return mixed


def salts(count: int) -> Array:
    """Odd factors, one for each place in a run."""
    return np.asarray(mix(np.arange(count)) | _U(1))


def hash_runs(words: Array, starts: Array, lengths: Array) -> Array:
    """A run has the same key whatever others are hashed with it."""
    factors, words = salts(int(lengths.max(initial=0))), np.ascontiguousarray(words, _U)
    keys: Array = lengths.astype(_U)
    if lengths.sum() < _WORDS_PER_MATRIX * len(factors):
        places, ends = ragged(np.zeros_like(starts), lengths), np.cumsum(lengths)
        terms = _folded(words[np.repeat(starts, lengths) + places]) * factors[places]
        sums = np.append(_U(0), np.cumsum(terms))
        return np.asarray(keys + sums[ends] - sums[ends - lengths])
    for length, runs in groups(lengths):  # those of one length are the rows of a matrix
        if length:
            rows = _folded(rows_at(words, starts[runs], length))
            keys[runs] += np.einsum("ij,j->i", rows, factors[:length])  # faster than @
    return keys


def _folded(words: Array) -> Array:
    """Mixes high bits into low ones, in place: a product carries a difference only upwards."""
    words ^= words >> _U(32)
    return words
