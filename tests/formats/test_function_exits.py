"""A probe inside an instruction corrupts the program, so the search is checked against objdump."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest

from gatorpy.formats.elf import ElfFunctions
from gatorpy.formats.function_exits import Way, steps_of
from tests.support import needs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("prefix", "library"),
    [("x86_64", "libc.so.6"), ("x86_64", "libm.so.6"), ("aarch64", "libc.so.6")],
)
def test_every_function_of_a_library_has_objdumps_instructions_and_returns(prefix, library):
    compiler, objdump = (needs.program(f"{prefix}-linux-gnu-{tool}") for tool in ("gcc", "objdump"))
    path = subprocess.check_output([compiler, f"-print-file-name={library}"], text=True).strip()
    listing = subprocess.check_output([objdump, "-dz", "--no-show-raw-insn", path], text=True)
    theirs = {int(at, 16): text for at, text in re.findall(r"(?m)^ +(\w+):\t(.*)", listing)}
    refused = 0
    with Path(path).open("rb") as file:
        elf = ElfFunctions(partial(os.pread, file.fileno()))
        pieces = {piece for _, piece in elf.symbols}
        for piece in pieces:
            try:
                steps = list(steps_of(elf, piece))
            except ValueError:
                refused += 1
                continue
            # objdump shows an fwait and the instruction after it as one.
            waits = {
                s.address + 1 for s in steps if elf.code(range(s.address, s.address + 1)) == b"\x9b"
            }
            steps = [step for step in steps if step.address in theirs or step.address not in waits]
            assert [step.address for step in steps] == [at for at in piece if at in theirs]
            for address, way, target in steps:
                assert (way is Way.RETURN) == bool(re.match(r"(repz |bnd )?ret", theirs[address]))
                if way in (Way.JUMP, Way.BRANCH):
                    assert f"{target:x} <" in theirs[address]
    assert len(pieces) > 300
    assert refused < 0.03 * len(pieces)
