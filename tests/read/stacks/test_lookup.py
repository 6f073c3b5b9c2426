"""What a reader asks of the files here, beyond what a packed capture says."""

import shutil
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


@pytest.mark.slow
def test_a_program_that_was_packed_stripped_is_named_once_its_symbols_turn_up(cli, program):
    (cli.folder / "symbols").mkdir()
    full = shutil.copy(program("split", "-Wl,--build-id"), cli.folder / "symbols/app")
    cli.run("strip", "-o", "app", full)
    cli("record", "--workload-only", "--", "./app", 0.1)
    assert cli.rows("function")[0]["function"].startswith("app+0x")
    assert cli.rows("function", "--symbols", "symbols")[0]["function"] == "heavy"
