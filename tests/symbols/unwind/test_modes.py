"""ARM or Thumb in a stripped C library, against objdump's reading of it before it was stripped."""

import re
import subprocess

import pytest

from gatorpy.symbols.unwind.code import PagedCode
from gatorpy.symbols.unwind.finder import RuleFinder
from gatorpy.symbols.unwind.machines import ARM
from gatorpy.symbols.unwind.modes import looks_like_thumb
from gatorpy.symbols.unwind.rule import NO_RULE
from tests.support import needs
from tests.symbols.unwind.stepping import build, code_of

pytestmark = pytest.mark.slow
TOOLS = "arm-linux-gnueabihf-"
# Its code is Thumb with many VFP loads and stores, which is what memcpy's could be taken for.
MATHS = "sin cos tan exp log pow erf tgamma lgamma j0 j1 jn cpow casinh ctanh fma".split()
INSTRUCTION = re.compile(r"(?m)^ +(\w+):\t(\w{8}|\w{4})(?: \w{4})? +\t(?!\.|nop|andeq)")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The stripped code, and for each function whether each of its instructions is Thumb."""
    program = tmp_path_factory.mktemp("modes") / "shapes"
    build(f"{TOOLS}gcc", "shapes.c", program, "-O2", "-static", *(f"-u{n}" for n in MATHS), "-lm")
    listing = subprocess.check_output([needs.program(f"{TOOLS}objdump"), "-d", program], text=True)
    subprocess.run([needs.program(f"{TOOLS}strip"), program], check=True)
    parts = re.split(r"(?m)^\w+ <(.*)>:$", listing)
    functions = [
        (name, {int(at, 16): len(first) == 4 for at, first in INSTRUCTION.findall(text)})
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    ]
    return PagedCode(code_of(program)), functions


def test_under_one_instruction_in_a_thousand_is_taken_for_the_other_kind(library):
    code, functions = library
    truth = {at: is_thumb for _, modes in functions for at, is_thumb in modes.items()}
    wrong = [at for at, is_thumb in truth.items() if looks_like_thumb(code, at) is (not is_thumb)]
    assert len(truth) > 50_000
    assert len(wrong) < len(truth) / 1000


@pytest.mark.parametrize("variant", ["neon", "vfp"])
def test_every_instruction_of_memcpy_has_a_rule(library, variant):
    code, functions = library
    modes = dict(functions)[f"__memcpy_{variant}"]
    finder = RuleFinder(code, ARM, pytest.fail)
    assert len(modes) > 200
    assert [hex(at) for at in modes if finder.find(at, True, False)[0] is NO_RULE] == []
