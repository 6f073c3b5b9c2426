"""Go's own table, against the DWARF of the same build."""

import os
import re
import subprocess

import numpy as np
import pytest

from tests.fuzz import binaries
from tests.support import needs
from tests.support.cli import CHECKOUT
from tests.symbols.building import as_recorded, output, symbols_of

TRIPLETS = {"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu", "arm": "arm-linux-gnueabihf"}


def test_a_table_made_by_hand_is_read():
    [seed] = binaries.go_seeds()
    assert binaries.go_table(seed) == [[("main.f", "f.go", 7)]] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "flags"),
    [
        pytest.param("amd64", (), marks=pytest.mark.thorough),
        pytest.param("amd64", ("-buildmode=pie",), marks=pytest.mark.thorough),
        ("arm64", ()),
        pytest.param("arm", (), marks=pytest.mark.thorough),
    ],
    ids=str,
)
def test_a_stripped_program_has_the_lines_and_inlined_functions_of_its_dwarf(
    tmp_path, tmp_path_factory, architecture, flags
):
    full, stripped = tmp_path / "full", tmp_path / "stripped"
    settings = {"GOARCH": architecture, "CGO_ENABLED": "0"}
    settings["GOCACHE"] = str(tmp_path_factory.getbasetemp() / "go")
    command = [needs.program("go"), "build", *flags, "-o", full]
    source = CHECKOUT / "tests/programs/go_callers.go"
    subprocess.run([*command, source], env=os.environ | settings, check=True)
    output(f"{TRIPLETS[architecture]}-strip", "-o", stripped, full)

    listed = output("llvm-nm", "-S", full)
    [(start, size)] = re.findall(r"(\w+) (\w+) [tT] runtime\.mallocgc$", listed, re.MULTILINE)
    addresses = np.arange(int(start, 16), int(start, 16) + int(size, 16) * 3 // 4, 12, np.uint64)
    symbols = symbols_of(as_recorded(stripped))
    ours = symbols.sources(symbols.offsets(addresses))
    words = ("--output-style=GNU", "--addresses", f"--exe={full}", *map(hex, addresses.tolist()))
    answers = re.split(r"(?m)^0x\w+\n", output("llvm-symbolizer", *words))[1:]
    theirs = [re.findall(r"(.+)\n(.+):(\d+)\n", answer) for answer in answers]
    assert [[(name, file, str(line)) for name, file, line in found] for found in ours] == theirs
    assert max(map(len, ours)) > 1
