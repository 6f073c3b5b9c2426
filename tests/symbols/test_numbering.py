"""The hash table behind frames, stacks and unwinding rules, against a dict."""

import numpy as np
import pytest

from gatorpy.arrays.numbering import Numbering

RANDOM = np.random.default_rng(1)
KEYS = {
    "random": RANDOM.integers(0, 2**64, 5000, np.uint64),
    "small, with zero": np.arange(5000, dtype=np.uint64),
    "alike but for the top bits": np.arange(4096, dtype=np.uint64) << np.uint64(52),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_keep_their_numbers_as_the_table_grows(kind):
    numbering, known = Numbering(), {}
    for count in (0, 1, 50, 3000, 0, 6000):
        keys = np.random.default_rng(count).choice(KEYS[kind], count)
        assert numbering.find(keys).tolist() == [known.get(key, -1) for key in keys.tolist()]
        new = sorted(set(keys.tolist()) - set(known))
        known |= {key: number for number, key in enumerate(new, len(known))}
        numbers, firsts = numbering.add(keys)
        assert numbers.tolist() == [known[key] for key in keys.tolist()]
        assert keys[firsts].tolist() == new
    assert numbering.keys.tolist() == list(known)
