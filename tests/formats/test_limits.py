"""A value's depth is judged alike, whatever its size."""

import msgpack
import pytest

from gatorpy.errors import CaptureError
from gatorpy.formats.stream.limits import MAX_ITEMS, MAX_NESTING, unpack


@pytest.mark.parametrize("size", [0, 5000, MAX_ITEMS])
@pytest.mark.parametrize("wrap", [lambda inner: [1, inner], lambda inner: {"key": inner}])
def test_the_deepest_value_is_read_and_one_deeper_is_refused(size, wrap):
    value = [bytes(size)]
    for _ in range(MAX_NESTING - 1):
        value = wrap(value)
    assert unpack(msgpack.packb(value)) == value
    with pytest.raises(CaptureError, match="nested"):
        unpack(msgpack.packb(wrap(value)))
    with pytest.raises(ValueError):
        unpack(msgpack.packb(value)[:-1])
