"""A chain that was seen before has the same stack only while its addresses mean the same."""

import pytest

from tests.support.made_up import MadeUp
from tests.support.made_up_reading import read

LIBRARY = 0x7F00_0000_0000


# A space with few regions is copied at each change, and one with many is changed in place.
@pytest.mark.parametrize("other_regions", [0, pytest.param(300, marks=pytest.mark.slow)])
def test_the_same_address_follows_what_is_mapped_there(other_regions):
    made = MadeUp()
    made.process(10, b"app")
    made.process(20, b"other")
    for number in range(1, 1 + other_regions):
        made.mmap(2, 10, LIBRARY + (number << 20), b"/lib/filler")
    made.sample(5, 10, LIBRARY + 1)
    for ms, path in ((20, b"/lib/a"), (40, b"/lib/b"), (60, b"/lib/c")):
        made.mmap(ms, 10, LIBRARY, path)
        made.sample(ms + 5, 10, LIBRARY + 1)
        made.sample(ms + 15, 10, LIBRARY + 1)
    made.sample(85, 20, LIBRARY + 1)

    def leaves(capture):
        """But for the first, which a change in place can reach back to."""
        return [event["stack"][0] for event in capture.events() if event["type"] == "sample"][1:]

    assert read(made, leaves) == [*(f"{name}+0x1" for name in "aabbcc"), "[unknown]"]
