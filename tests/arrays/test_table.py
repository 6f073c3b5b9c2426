"""The set operations give what numpy's own do."""

import numpy as np
import pytest

from gatorpy.arrays.table import among, distinct, union


@pytest.mark.parametrize("counts", [(0, 0), (0, 9), (9, 0), (200, 30)])
def test_sets_of_addresses(counts):
    pool = np.array([0, 1, 2**63, 2**64 - 1, *range(2**63 + 5, 2**63 + 60)], np.uint64)
    keys, members = (np.random.default_rng(count).choice(pool, count) for count in counts)
    assert distinct(keys).tolist() == np.unique(keys).tolist()
    assert union(keys, members).tolist() == np.union1d(keys, members).tolist()
    assert among(keys, members).tolist() == np.isin(keys, members).tolist()
