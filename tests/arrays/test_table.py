"""The operations on columns give what numpy's own, or plain loops, do."""

import numpy as np
import pytest

from gatorpy.arrays.table import among, copy_runs, distinct, union


@pytest.mark.parametrize("counts", [(0, 0), (0, 9), (9, 0), (200, 30)])
def test_sets_of_addresses(counts):
    pool = np.array([0, 1, 2**63, 2**64 - 1, *range(2**63 + 5, 2**63 + 60)], np.uint64)
    keys, members = (np.random.default_rng(count).choice(pool, count) for count in counts)
    assert distinct(keys).tolist() == np.unique(keys).tolist()
    assert union(keys, members).tolist() == np.union1d(keys, members).tolist()
    assert among(keys, members).tolist() == np.isin(keys, members).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_runs_of_any_length_are_copied_to_their_places(seed):
    random = np.random.default_rng(seed)
    words, lengths = random.integers(1, 2**64, 90, np.uint64), random.integers(0, 30, 200)
    starts = random.integers(0, len(words) - lengths + 1)
    places = np.cumsum(lengths + 1) - lengths
    target = np.zeros(places[-1] + lengths[-1], np.uint64)
    copy_runs(target, places, words, starts, lengths)
    runs = (
        [0, *words[start : start + n].tolist()] for start, n in zip(starts, lengths, strict=True)
    )
    assert target.tolist() == [word for run in runs for word in run]
