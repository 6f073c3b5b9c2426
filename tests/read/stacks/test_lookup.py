"""What a reader asks of the files here, beyond what a packed capture says."""

from unittest import mock

import msgpack
import pytest

from gatorpy.read.code_metadata import NO_LINE
from gatorpy.symbols.binaries import BinarySymbols
from tests.support.made_up import CODE, MadeUp, packed
from tests.support.made_up_reading import rows


@pytest.mark.parametrize(("problem", "asks"), [(NO_LINE, False), ("it has no DWARF", True)])
def test_a_missing_line_is_looked_for_again_only_if_the_packer_had_no_dwarf(problem, asks):
    made = MadeUp()
    made.workload(10)
    made.process(10, b"app")
    entries = packed(msgpack.packb([(4, "stub", ())]))
    made.add(-4, "names", path=b"/bin/app", lines_problem=problem, **entries)
    made.sample(5, 10, CODE + 4)
    with mock.patch.object(BinarySymbols, "sources", return_value=[()]) as sources:
        assert rows(made, "function", "samples") == {"stub": 1}
    assert sources.called == asks
