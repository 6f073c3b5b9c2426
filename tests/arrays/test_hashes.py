"""A chain is known again by its key, in whichever batch it comes."""

import numpy as np
import pytest

from gatorpy.arrays.hashes import hash_runs

KERNEL, TOP_BIT = 0xFFFF_8000_0000_1000, 1 << 63
RUNS = [[], [0], [0, 0], [1, 2], [2, 1], [KERNEL, 7], [KERNEL ^ TOP_BIT, 7 ^ TOP_BIT], [5] * 30]


@pytest.mark.parametrize("copies", [2, 5000])
def test_a_run_has_one_key_among_few_or_many_and_no_other_has_it(copies):
    def keys(runs):
        lengths = np.array(list(map(len, runs)))
        words = np.array([word for run in runs for word in run], np.uint64)
        return hash_runs(words, np.cumsum(lengths) - lengths, lengths).tolist()

    alone = [keys([run])[0] for run in RUNS]
    assert len(set(alone)) == len(RUNS)
    assert keys(RUNS * copies) == alone * copies
