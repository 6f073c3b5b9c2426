"""Sound inputs, spoiled: each parser gives a result or our own error, and nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatorpy.formats.stream.framing import Kind
from tests.fuzz import boards, spoiling
from tests.fuzz.consumers import COMMANDS, consume
from tests.fuzz.seeded import seeded
from tests.fuzz.targets import PIECES, SHORTEST, TARGETS

pytestmark = pytest.mark.slow
WHOLE_CAPTURES = ("values", "records", "perf-data")
edits = st.tuples(
    st.integers(0, 1 << 16), st.booleans(), st.sampled_from(PIECES) | st.binary(max_size=4)
)


def test_the_sound_captures_have_every_kind_of_frame():
    kinds = {kind for n in range(boards.CAPTURES) for kind, _ in spoiling.frames_of(n)}
    assert kinds == {kind.value for kind in Kind}


def test_every_command_can_read_the_sound_capture():
    content = spoiling.encoded(spoiling.frames_of(2))
    assert [command for command in COMMANDS if consume(content, command)] == []


@pytest.mark.parametrize("name", WHOLE_CAPTURES)
@seeded(50)
@given(random=st.randoms(use_true_random=True), steps=st.integers(1, 12))
def test_no_wrong_value_breaks_a_command(name, random, steps):
    TARGETS[name].run(random.randbytes(2 + 4 * steps))


@pytest.mark.parametrize("name", [name for name in TARGETS if name not in WHOLE_CAPTURES])
@seeded(40)
@given(seed=st.integers(0, 255), changes=st.lists(edits, min_size=1, max_size=6))
def test_no_wrong_byte_breaks_a_parser(name, seed, changes):
    seeds = TARGETS[name].seeds()
    data = seeds[seed % len(seeds)]
    for at, is_inserted, piece in changes:
        at %= len(data) + 1
        data = data[:at] + piece + data[at + (0 if is_inserted else len(piece) or 1) :]
    TARGETS[name].run(data.ljust(SHORTEST))
